"""Which family gets the next trial, with which configuration, and for how long."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fleetfit.auto.families.kind import Kind, Params
from fleetfit.auto.pool import Pool
from fleetfit.auto.schedule import Effort, Schedule
from fleetfit.records import Candidate, Trial
from fleetfit.search.ranges import Scalar

_FEWEST_ROWS_IN_A_SUBSET = 2000
_CHANCE_OF_CHANGE = 0.4
_CHANCE_OF_BEST_PARENT = 0.35
_STEP_IN_RANGE = 0.22
_TRAIT_LAG = 0.04
_SLOW_SETUP = 0.3  # seconds
_DRAWS = 3  # in search of a variation with no trait that lags


@dataclass
class _Account:
    """What a family has cost so far, and how its foreseen costs compare with the measured ones."""

    kind: Kind
    starts: list[Params]
    losses: dict[str, float] = field(default_factory=dict)  # the lowest, by trait
    proposed: int = 0
    ended: int = 0
    seconds: float = 0.0
    slowness: float = 1.0
    best_loss: float = math.inf
    prepared_share: float = 0.0  # of a large table's rows. A smaller one would only push it out of memory

    @property
    def is_done(self) -> bool:
        return self.proposed >= len(self.starts) and not self.kind.ranges()

    @property
    def effort(self) -> Effort:
        if not self.proposed:
            return "quick"
        return "probe" if 2 <= self.proposed < len(self.starts) else "full"

    @property
    def most_slices(self) -> float:
        """How far a trial may overstay: not at all if it only adds variety, and little on a first try."""
        if not self.kind.ranges():
            return 1
        return math.inf if self.proposed else 2

    def learn(self, params: Params, loss: float) -> None:
        """Note a trial's loss, and pass over the starts that it speaks against."""
        self.best_loss = min(self.best_loss, loss)
        for trait in self.kind.traits(params):
            self.losses[trait] = min(self.losses.get(trait, math.inf), loss)
        done, waiting = self.starts[: self.proposed], self.starts[self.proposed :]
        self.starts = done + [start for start in waiting if self.is_promising(start)]

    def is_promising(self, params: Params) -> bool:
        worst_allowed = self.best_loss * (1 + _TRAIT_LAG)
        return all(self.losses.get(trait, 0.0) <= worst_allowed for trait in self.kind.traits(params))

    def note_share(self, share: float) -> None:
        if self.kind.shape.is_large:
            self.prepared_share = max(self.prepared_share, share)

    def foreseen(self, params: Params, rows: int) -> float:
        return self.slowness * self.kind.steps(params, rows) * self.kind.step_seconds(params, rows)


class AutoProposer:
    """Each family first gets one quick trial. After that, time goes where it gains most.

    A family's gain is taken to be in proportion to its weight in the blend, and to fall with the time that
    it has had. `loss_of` gives a trial's loss.
    """

    def __init__(
        self,
        kinds: Sequence[Kind],
        pool: Pool,
        schedule: Schedule,
        train_rows: int,
        seed: int,
        loss_of: Callable[[Trial], float],
    ) -> None:
        self._accounts = {kind.label: _Account(kind, kind.starts()) for kind in kinds}
        self._pool, self._schedule, self._rows, self._seed = pool, schedule, train_rows, seed
        self._loss_of = loss_of
        self._running: dict[int, float] = {}  # the seconds foreseen, by trial

    def propose(self, number: int) -> Candidate | None:
        for account in sorted((each for each in self._accounts.values() if not each.is_done), key=self._rank):
            if candidate := self._candidate(account, number):
                return candidate
        return None

    def observe(self, trial: Trial) -> None:
        account = self._accounts[trial.family]
        account.ended += 1
        account.proposed = max(account.proposed, account.ended)
        account.seconds -= self._running.pop(trial.number, 0.0)
        self._schedule.end(trial.number)
        rows, params = round(self._rows * trial.share), dict(trial.params)
        if trial.state == "failed":
            account.seconds += max(account.seconds, 0.1)
            return
        account.note_share(trial.share)
        account.learn(params, self._loss_of(trial))
        account.kind.observe(trial, rows)
        foreseen = sum(fold.step for fold in trial.folds) * account.kind.step_seconds(params, rows)
        # Without a time limit nothing may depend on the clock, so that a seed gives one result.
        account.seconds += trial.seconds if self._schedule.is_timed else foreseen
        if self._schedule.is_timed and foreseen:
            setup = account.kind.setup_seconds(params, rows) * len(trial.folds) * (account.ended == 1)
            slowness = trial.seconds / (foreseen + setup + 0.002 * len(trial.folds))
            trust = min(0.7, 4 * trial.seconds)
            account.slowness *= (slowness / account.slowness) ** trust

    def _rank(self, account: _Account) -> float:
        """The lowest goes next."""
        name = account.kind.label
        if not account.proposed:
            # A family that is slow to set up, as boosting is on a wide table, lets the others go first.
            rows = min(self._rows, _FEWEST_ROWS_IN_A_SUBSET)
            return -1 / max(account.kind.setup_seconds(account.starts[0], rows), _SLOW_SETUP)
        best = min(each.best_loss for each in self._accounts.values())
        ratio = best / account.best_loss if best < account.best_loss < math.inf else 1.0
        closeness = ratio ** (2 if account.kind.shape.is_classification else 4)  # an RMSE varies half as much
        share = self._pool.weight_of(name) * 0.6 + account.kind.least_share * closeness
        next_seconds = min(account.seconds / account.proposed * 2, self._schedule.slice_seconds)
        return (account.seconds + next_seconds) / (share + 1e-9)

    def _candidate(self, account: _Account, number: int) -> Candidate | None:
        aim, limit = self._schedule.fold_seconds(account.effort)
        wanted = self._configuration(account, np.random.default_rng([self._seed, number]))
        params, share, setup = self._fitted(account, wanted, aim)
        seconds = setup + account.foreseen(params, round(self._rows * share))
        most = min(limit, account.most_slices * self._schedule.full_fold_seconds)
        is_worthwhile = seconds <= most and limit >= self._schedule.least_fold_seconds
        if not is_worthwhile and (self._pool.entries or self._running):
            return None
        cap = max(min(2 * aim + setup, limit) - 1.5 * setup, 0.25 * aim)
        self._running[number] = self._schedule.begin(number, seconds, cap + setup)
        account.proposed += 1
        account.note_share(share)
        account.seconds += self._running[number]
        return Candidate(
            params, params, account.kind.label, "", share, cap if self._schedule.is_timed else None
        )

    def _fitted(self, account: _Account, wanted: Params, seconds: float) -> tuple[Params, float, float]:
        """The configuration and the share of the rows that fit in a fold's time, and the time to set up."""
        kind, share = account.kind, 1.0
        while True:
            rows = round(self._rows * share)
            is_prepared = share <= account.prepared_share
            setup = 0.0 if is_prepared else account.slowness * kind.setup_seconds(wanted, rows)
            params = kind.sized(wanted, rows, max(seconds - setup, seconds / 2) / account.slowness)
            is_in_time = setup + account.foreseen(params, rows) <= 1.5 * seconds
            if is_in_time or is_prepared or rows < 2 * _FEWEST_ROWS_IN_A_SUBSET:
                return params, share, setup
            share /= 2

    def _configuration(self, account: _Account, random: np.random.Generator) -> Params:
        if account.proposed < len(account.starts):
            params = dict(account.starts[account.proposed])
        else:
            drawn = [self._varied(account, random) for _ in range(_DRAWS)]
            params = next(filter(account.is_promising, drawn), drawn[0])
        if not account.kind.shape.is_skewed:
            params.pop("target", None)
        return params

    def _varied(self, account: _Account, random: np.random.Generator) -> Params:
        """A few changes to one of the family's best."""
        entries = [entry for entry in self._pool.entries if entry.trial.family == account.kind.label]
        entries.sort(key=lambda entry: entry.loss)
        parents = [account.kind.follow_up(entry.trial) for entry in entries] or account.starts
        params = dict(parents[min(random.geometric(_CHANCE_OF_BEST_PARENT), len(parents)) - 1])
        for name, choices in account.kind.ranges().items():
            if params[name] not in choices or random.random() < _CHANCE_OF_CHANGE:
                params[name] = _nudged(params[name], choices, random)
        if random.random() < _CHANCE_OF_CHANGE / 2 and not params.pop("target", None):
            params["target"] = "sqrt"
        return params


def _nudged(value: object, choices: Scalar, random: np.random.Generator) -> object:
    if choices.unordered_size or choices.size <= 3:
        return choices.from_unit(random.random())
    unit = choices.to_unit(value) if value in choices else 0.5
    moved = choices.from_unit(float(np.clip(unit + random.normal(0, _STEP_IN_RANGE), 0, 1)))
    return float(f"{moved:.3g}") if isinstance(moved, float) else moved
