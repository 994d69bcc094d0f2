"""Which family gets the next trial, with which configuration, and on how many rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fleetfit.automl.pool import Pool
from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.automl.portfolio.boosting import UNTUNED
from fleetfit.automl.schedule import Effort, Schedule
from fleetfit.learners.time_views import TimeView, clock_of
from fleetfit.records import Candidate, Trial

_MIN_ROWS_IN_A_SUBSET = 2000
_CHANCE_OF_BEST_PARENT = 0.35
_GAIN_TO_ENLARGE, _MAX_ENLARGEMENTS = 0.01, 4
_TRAIT_LAG = 0.04
_RIVALRY = 6  # how much more a lag counts between the variants of one model
_SLOW_SETUP = 0.3  # seconds
_TRIALS_TO_JUDGE_BY = 3
_DRAWS = 3  # in search of a variation with no trait that lags


@dataclass
class _Account:
    """What a family has cost so far, and how its foreseen costs compare with the measured ones."""

    portfolio: Portfolio
    starts: list[Params]
    losses: dict[str, float] = field(default_factory=dict)  # the lowest, by trait
    proposed: int = 0
    ended: int = 0
    seconds: float = 0.0
    slowness: float = 1.0
    best_loss: float = math.inf
    larger: list[Params] = field(default_factory=list)  # those of the starts that enlarge an earlier best
    largest_share: float = 0.0  # of the rows, in any of its trials

    @property
    def is_done(self) -> bool:
        return self.proposed >= len(self.starts) and not self.portfolio.ranges()

    @property
    def effort(self) -> Effort:
        if not self.proposed:
            return "quick"
        is_probe = 2 <= self.proposed < len(self.starts) and self.starts[self.proposed] not in self.larger
        return "probe" if is_probe else "full"

    @property
    def most_slices(self) -> float:
        """How far a trial may overstay: not at all if it only adds variety, and little on a first try."""
        if not self.portfolio.ranges():
            return 1
        return math.inf if self.proposed else 2

    def learn(self, trial: Trial, loss: float) -> None:
        """Note a trial's loss, and pass over the starts that it speaks against.

        A new best is tried larger next, for as long as that gains. If it does, the later starts grow too.
        """
        params, gains = dict(trial.params), loss < (1 - _GAIN_TO_ENLARGE) * self.best_loss
        self.best_loss = min(self.best_loss, loss)
        for trait in self.portfolio.traits(params):
            self.losses[trait] = min(self.losses.get(trait, math.inf), loss)
        done, waiting = self.starts[: self.proposed], self.starts[self.proposed :]
        waiting = [start for start in waiting if self.is_promising(start)]
        if gains and self.larger and done[-1] == self.larger[-1]:
            waiting = [self.portfolio.at_least_as_large(start, params) for start in waiting]
        if gains and len(self.larger) < _MAX_ENLARGEMENTS and (larger := self.portfolio.enlarged(trial)):
            self.larger.append(larger)
            waiting.insert(0, larger)
        self.starts = done + waiting

    def is_promising(self, params: Params) -> bool:
        worst_allowed = self.best_loss * (1 + _TRAIT_LAG)
        return all(self.losses.get(trait, 0.0) <= worst_allowed for trait in self.portfolio.traits(params))

    def note_share(self, share: float) -> None:
        self.largest_share = max(self.largest_share, share)

    def has_prepared(self, share: float) -> bool:
        """On a large table a family keeps to one preparation."""
        return self.portfolio.shape.is_large and share <= self.largest_share

    def foreseen(self, params: Params, rows: int) -> float:
        return self.slowness * self.portfolio.seconds(params, rows)


class Allocator:
    """Each family first gets one quick trial. After that, time goes where it gains most.

    A family's gain is taken to be in proportion to its weight in the blend, and to fall with the time that
    it has had. `loss_of` gives a trial's loss. `views` are the views of time to use, the best first.
    """

    is_adaptive = True

    def __init__(
        self,
        portfolios: Sequence[Portfolio],
        pool: Pool,
        schedule: Schedule,
        train_rows: int,
        seed: int,
        loss_of: Callable[[Trial], float],
        views: Sequence[TimeView] = (),
    ) -> None:
        self._accounts = {
            portfolio.label: _Account(portfolio, portfolio.starts()) for portfolio in portfolios
        }
        self._pool, self._schedule, self._rows, self._seed = pool, schedule, train_rows, seed
        self._loss_of, self._views = loss_of, views
        self._running: dict[int, float] = {}  # the seconds foreseen, by trial
        self._generated: set[tuple[str, float]] = set()  # the clocks and shares whose features are ready
        self.is_closed = False

    def ask(self, number: int) -> Candidate | None:
        if self.is_closed:
            return None
        for account in sorted((each for each in self._accounts.values() if not each.is_done), key=self._rank):
            if candidate := self._candidate(account, number):
                return candidate
        return None

    def tell(self, trial: Trial) -> None:
        if (account := self._accounts.get(trial.family)) is None:
            return  # An earlier release recorded it, and its family no longer takes part.
        account.ended += 1
        account.proposed = max(account.proposed, account.ended)
        account.seconds -= self._running.pop(trial.number, 0.0)
        self._schedule.end(trial.number)
        rows, params = round(self._rows * trial.share), dict(trial.params)
        if trial.state == "failed":
            account.seconds += max(account.seconds, 0.1)
            return
        account.note_share(trial.share)
        account.learn(trial, self._loss_of(trial))
        generating = self._generating_seconds(account, params, trial.share)
        setup = generating + account.portfolio.setup_seconds(params, rows) * (account.ended == 1)
        self._note_features(account, params, trial.share)
        account.portfolio.observe(trial, rows)
        foreseen = self._foreseen(trial)
        account.seconds += self.seconds_of(trial)
        if self._schedule.is_timed:  # Features are no part of what the family's next trial would cost.
            account.seconds -= min(account.slowness * generating * len(trial.folds), 0.75 * trial.seconds)
        if self._schedule.is_timed and foreseen:
            slowness = trial.seconds / (foreseen + (setup + 0.002) * len(trial.folds))
            trust = min(0.7, 4 * trial.seconds)
            account.slowness *= (slowness / account.slowness) ** trust

    @property
    def has_tried_the_starts(self) -> bool:
        """Those of each family that counts in the blend, or the first few of them."""
        return all(
            each.ended >= min(len(each.starts), _TRIALS_TO_JUDGE_BY if self._pool.weight_of(name) else 1)
            for name, each in self._accounts.items()
        )

    @property
    def seconds(self) -> float:
        """Those of all trials so far."""
        return sum(account.seconds for account in self._accounts.values())

    def seconds_of(self, trial: Trial) -> float:
        """Without a time limit nothing may depend on the clock, so that a seed gives one result."""
        return trial.seconds if self._schedule.is_timed else self._foreseen(trial)

    def _foreseen(self, trial: Trial) -> float:
        portfolio, rows = self._accounts[trial.family].portfolio, round(self._rows * trial.share)
        return sum(fold.step for fold in trial.folds) * portfolio.step_seconds(dict(trial.params), rows)

    def _rank(self, account: _Account) -> float:
        """The lowest goes next."""
        name = account.portfolio.label
        if not account.proposed:
            # A family that is slow to set up, as boosting is on a wide table, lets the others go first.
            rows = min(self._rows, _MIN_ROWS_IN_A_SUBSET)
            return -1 / max(account.portfolio.setup_seconds(account.starts[0], rows), _SLOW_SETUP)
        share = self._pool.weight_of(name) * 0.6 + self._least_share(account)
        next_seconds = min(account.seconds / account.proposed * 2, self._schedule.slice_seconds)
        return (account.seconds + next_seconds) / (share + 1e-9)

    def _least_share(self, account: _Account) -> float:
        """It falls with the lag behind the best family. Of one model's variants, the best gets most."""
        best = min(each.best_loss for each in self._accounts.values())

        def closeness(of: _Account) -> float:
            ratio = best / of.best_loss if best < of.best_loss < math.inf else 1.0
            return ratio ** (2 if of.portfolio.shape.is_classification else 4)  # an RMSE varies half as much

        claims = [
            closeness(each) ** _RIVALRY
            for each in self._accounts.values()
            if each.portfolio.name == account.portfolio.name
        ]
        own = closeness(account) ** _RIVALRY / (sum(claims) + 1e-300) * len(claims) ** 0.5
        return account.portfolio.least_share * closeness(account) * own

    def _candidate(self, account: _Account, number: int) -> Candidate | None:
        aim, limit = self._schedule.fold_seconds(account.effort)
        wanted = self._configuration(account, np.random.default_rng([self._seed, number]))
        params, share, setup = self._fitted(account, wanted, aim)
        seconds = setup + account.foreseen(params, round(self._rows * share))
        most = min(limit, account.most_slices * self._schedule.full_fold_seconds)
        is_worthwhile = seconds <= most and limit >= self._schedule.least_fold_seconds
        if not is_worthwhile and (self._pool.entries or self._running):
            return None
        cap = max(min(2 * max(aim, seconds - setup), limit - 1.5 * setup), 0.25 * aim)
        self._running[number] = self._schedule.begin(number, seconds, cap + setup)
        account.proposed += 1
        account.note_share(share)
        account.seconds += self._running[number]
        return Candidate(
            params, params, account.portfolio.label, "", share, cap if self._schedule.is_timed else None
        )

    def _fitted(self, account: _Account, wanted: Params, seconds: float) -> tuple[Params, float, float]:
        """The configuration and the share of the rows that fit in a fold's time, and the time to set up."""
        portfolio, share = account.portfolio, 1.0
        while True:
            rows = round(self._rows * share)
            is_prepared = account.has_prepared(share)
            setup = 0.0 if is_prepared else account.slowness * portfolio.setup_seconds(wanted, rows)
            params = portfolio.sized(wanted, rows, max(seconds - setup, seconds / 2) / account.slowness)
            # Features serve many trials, so they do not count against this one's time.
            generating = account.slowness * self._generating_seconds(account, wanted, share)
            is_in_time = setup + account.foreseen(params, rows) <= 1.5 * max(seconds, generating)
            is_in_time &= generating <= self._schedule.full_fold_seconds
            if is_in_time or share <= account.largest_share or rows < 2 * _MIN_ROWS_IN_A_SUBSET:
                return params, share, setup + generating
            share /= 2

    def _generating_seconds(self, account: _Account, params: Params, share: float) -> float:
        is_ready = (clock_of(params), share) in self._generated
        return 0.0 if is_ready else account.portfolio.generating_seconds(round(self._rows * share))

    def _note_features(self, account: _Account, params: Params, share: float) -> None:
        if account.portfolio.shape.source:
            self._generated.add((clock_of(params), share))

    def _configuration(self, account: _Account, random: np.random.Generator) -> Params:
        if account.proposed < len(account.starts):
            params = dict(account.starts[account.proposed])
        else:
            drawn = [self._varied(account, random) for _ in range(_DRAWS)]
            params = next(filter(account.is_promising, drawn), drawn[0])
        if not account.portfolio.shape.is_skewed:
            params.pop("target", None)
        if self._views and params != UNTUNED:
            turn = account.proposed - (account.starts[0] == UNTUNED)
            params |= self._views[turn % len(self._views)]._asdict()
        return params

    def _varied(self, account: _Account, random: np.random.Generator) -> Params:
        """A few changes to one of the family's best."""
        entries = [entry for entry in self._pool.entries if entry.trial.family == account.portfolio.label]
        entries.sort(key=lambda entry: entry.loss)
        parents = [account.portfolio.follow_up(entry.trial) for entry in entries] or account.starts
        parent = parents[min(random.geometric(_CHANCE_OF_BEST_PARENT), len(parents)) - 1]
        return account.portfolio.varied(parent, random)
