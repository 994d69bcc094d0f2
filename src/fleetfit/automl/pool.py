"""The trials that may enter the blend: their fold models and out-of-fold predictions."""

import math
import timeit
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fleetfit.automl.ensemble import Entry, Penalties, bagged_weights, greedy_weights
from fleetfit.automl.objective import Objective
from fleetfit.automl.portfolio import Portfolio
from fleetfit.data.dataset import Dataset
from fleetfit.data.table import take_rows
from fleetfit.errors import InputError
from fleetfit.learners.time_views import clock_of
from fleetfit.models.blend import Member
from fleetfit.models.predictor import Predictor
from fleetfit.models.serialization import flatten
from fleetfit.models.storage import delete_model, load_model, save_model
from fleetfit.records import Result, Trial

_ROWS = 1000
_SAFETY_FACTOR = 1.5  # models are timed alone, with warm caches
MEMBERS_FOLDER = "members"

_MAX_MEMBERS = 32
_PICKS_WHILE_SEARCHING = 10


class Latency:
    """The bound on prediction time: seconds for 1,000 rows on one core of this machine."""

    def __init__(self, limit: float | None, data: Dataset) -> None:
        self.is_bounded = limit is not None
        self.seconds_for_models = math.inf
        self._limit, self._fastest = limit, math.inf
        if limit is not None:
            sample = take_rows(data.X, np.arange(_ROWS) % len(data))
            self._table = data.schema.transform(sample)
            self._seconds_for_table = _seconds(lambda: data.schema.transform(sample))
            self.seconds_for_models = limit - self._seconds_for_table
            if self.seconds_for_models <= 0:
                raise self.error("reading their columns alone", 0.0)

    def measure(self, model: Predictor) -> float:
        return _seconds(lambda: model.predict(self._table)) if self.is_bounded else 0.0

    def count_allowed(self, seconds: float, n_models: int) -> int:
        """How many of a trial's fold models stay within the bound."""
        self._fastest = min(self._fastest, seconds)
        return min(n_models, int(self.seconds_for_models / seconds)) if self.is_bounded else n_models

    def error(self, what: str = "the fastest model found", seconds: float | None = None) -> InputError:
        needed = self._seconds_for_table + (self._fastest if seconds is None else seconds)
        return InputError(
            f"--max-latency allows {self._limit:g} s for {_ROWS:,} rows, but {what} takes {needed:.2g} s."
        )


def _seconds(job: Callable[[], object]) -> float:
    with threadpool_limits(1, user_api="blas"):
        return _SAFETY_FACTOR * min(timeit.repeat(job, number=1, repeat=2))


class Pool:
    """Keeps the most useful trials, in `folder` too if there is one, with rough weights for a blend."""

    def __init__(
        self, portfolios: Sequence[Portfolio], objective: Objective, latency: Latency, folder: Path | None
    ) -> None:
        self._stopping_early = {portfolio.label for portfolio in portfolios if portfolio.stops_early}
        self._objective, self._latency = objective, latency
        self._folder = None if folder is None else folder / MEMBERS_FOLDER
        self.entries: list[Entry] = []
        self.max_bytes = math.inf

    def restore(self, trials: Sequence[Trial]) -> None:
        """Take in those whose members are stored whole."""
        for trial in trials:
            if folder := self._folder_of(trial):
                with suppress(InputError):
                    self._admit(trial, load_model(folder))
        self._reweigh()

    def forget(self, trials: Sequence[Trial]) -> None:
        for folder in filter(None, map(self._folder_of, trials)):
            delete_model(folder)

    def add(self, trial: Trial, results: Sequence[Result]) -> None:
        if trial.state != "complete":
            return
        # Of repeated folds one cut's models are enough, and the trials take turns.
        count, cut = self._objective.n_folds, trial.number % self._objective.repeats
        models = [result.model for result in results[cut * count :][:count]]
        predictions = np.concatenate([result.predictions for result in results])
        if self._objective.classes is not None:  # with many classes, these outweigh the models
            predictions = predictions.astype(np.float32)
        member = Member(models, predictions, self._latency.measure(models[0]))
        self._admit(trial, member)
        self._reweigh()
        dropped = self._make_room()
        if (folder := self._folder_of(trial)) and any(entry.trial is trial for entry in self.entries):
            save_model(member, folder)
        self.forget([entry.trial for entry in dropped])

    def choose(self, by_clock: Mapping[str, float]) -> list[Entry]:
        """Set the final weights, and give the entries that have any, the heaviest first.

        For rows in time order, the entries with each view of the clocks get the share that `by_clock` names.
        """
        # Under a bound on latency, any blend of those with a weight is fast enough.
        entries = [entry for entry in self.entries if entry.weight or not self._latency.is_bounded]
        contests = [
            (share, [each for each in entries if clock_of(each.trial.params) == clock])
            for clock, share in by_clock.items()
        ]
        # The untuned trees see the clocks too, but alone they do not make up that view.
        contests = [each for each in contests if any("clock" in entry.trial.params for entry in each[1])] or [
            (1.0, entries)
        ]
        total = sum(share for share, _ in contests)
        for entry in entries:
            entry.weight = 0.0
        for share, rivals in contests:
            for entry, weight in zip(rivals, bagged_weights(*self._contest(rivals)), strict=True):
                entry.weight = float(weight) * share / total
        return sorted((entry for entry in entries if entry.weight), key=lambda entry: -entry.weight)

    def best_loss(self, family: str | None = None) -> float:
        return min(
            (each.loss for each in self.entries if family in (None, each.trial.family)), default=np.inf
        )

    def blended_loss(self) -> float:
        return self._objective.loss(
            np.sum([each.weight * each.predictions for each in self.entries if each.weight], axis=0)
        )

    def weight_of(self, family: str) -> float:
        return sum(entry.weight for entry in self.entries if entry.trial.family == family)

    def _admit(self, trial: Trial, member: Member) -> None:
        seconds = member.seconds or self._latency.measure(member.models[0])
        models = member.models[: self._latency.count_allowed(seconds, len(member.models))]
        if not models:
            return
        objective, predictions = self._objective, self._objective.by_row(member.predictions)
        residuals = objective.residuals(predictions)
        entry = Entry(
            trial,
            models,
            predictions,
            residuals,
            loss=objective.loss(predictions),
            handicap=objective.luck_of_stopping(residuals) if trial.family in self._stopping_early else 0.0,
            latency=seconds * len(models),
            nbytes=sum(each.nbytes for each in flatten(models).arrays.values()),
        )
        self.entries = sorted([*self.entries, entry], key=lambda each: each.trial.number)

    def _reweigh(self) -> None:
        if self.entries:
            weights = greedy_weights(
                *self._contest(self.entries),
                costs=np.array([entry.latency for entry in self.entries]),
                most_cost=self._latency.seconds_for_models,
                picks=_PICKS_WHILE_SEARCHING,
            )
            for entry, weight in zip(self.entries, weights, strict=True):
                entry.weight = float(weight)

    def _contest(self, entries: Sequence[Entry]) -> tuple[np.ndarray, np.ndarray, Penalties, np.ndarray]:
        """What a choice of weights goes by."""
        residuals, handicaps = (
            np.array([each.residuals for each in entries]),
            [each.handicap for each in entries],
        )
        return residuals, self._objective.importance, self._objective.penalties, np.array(handicaps)

    def _make_room(self) -> list[Entry]:
        """Drop those outside the blend that lag furthest behind their own family's best."""
        spare = [entry for entry in self.entries if not entry.weight]
        spare.sort(key=lambda entry: entry.loss - self.best_loss(entry.trial.family))
        dropped = []
        while spare and self._is_overfull():
            dropped.append(spare.pop())
            self.entries.remove(dropped[-1])
        return dropped

    def _is_overfull(self) -> bool:
        nbytes = sum(entry.nbytes + entry.predictions.nbytes for entry in self.entries)
        return len(self.entries) > _MAX_MEMBERS or nbytes > self.max_bytes

    def _folder_of(self, trial: Trial) -> Path | None:
        return None if self._folder is None else self._folder / str(trial.number)
