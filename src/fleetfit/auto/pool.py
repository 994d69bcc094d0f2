"""The trials that may enter the blend: their fold models and out-of-fold predictions."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fleetfit.auto.blend import Predictor
from fleetfit.auto.families import Kind, stored_classes
from fleetfit.auto.latency import Latency
from fleetfit.auto.objective import Objective
from fleetfit.auto.selection import Penalties, bagged_weights, greedy_weights
from fleetfit.formats.model_files import MANIFEST, read_model, save_model
from fleetfit.formats.plain import build_object, flatten, restore
from fleetfit.records import Result, Trial

MEMBERS_FOLDER = "members"

_MOST_MEMBERS = 32
_MOST_BYTES = 256 * 2**20
_PICKS_WHILE_SEARCHING = 10


@dataclass(frozen=True, eq=False)
class Member:
    """What is stored of a trial, so that a resumed run can still blend it."""

    plain_kind: ClassVar[str] = "member"

    models: list[Predictor]
    predictions: np.ndarray  # on the held rows of each fold in turn
    seconds: float  # for one of its models to predict; 0 if that was not measured


@dataclass(eq=False)
class Entry:
    trial: Trial
    models: list[Predictor]  # as many as the bound on latency allows
    predictions: np.ndarray
    evidence: np.ndarray
    loss: float
    handicap: float  # for having stopped early on the rows that judge it
    latency: float
    nbytes: int
    weight: float = 0.0


class Pool:
    """Keeps the most useful trials, in `folder` too if there is one, with rough weights for a blend."""

    def __init__(
        self, kinds: Sequence[Kind], objective: Objective, latency: Latency, folder: Path | None
    ) -> None:
        self._stopping_early = {kind.label for kind in kinds if kind.stops_early}
        self._objective, self._latency = objective, latency
        self._folder = None if folder is None else folder / MEMBERS_FOLDER
        self.entries: list[Entry] = []

    def restore(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            folder = self._folder_of(trial)
            if trial.state == "complete" and folder and (folder / MANIFEST).is_file():
                self._admit(trial, restore(read_model(folder), _build))
        self._reweigh()

    def add(self, trial: Trial, results: Sequence[Result]) -> None:
        if trial.state != "complete":
            return
        models = [result.model for result in results]
        predictions = np.concatenate([result.predictions for result in results])
        if self._objective.classes is not None:  # with many classes, these outweigh the models
            predictions = predictions.astype(np.float32)
        member = Member(models, predictions, self._latency.measure(models[0]))
        self._admit(trial, member)
        self._reweigh()
        dropped = self._make_room()
        if (folder := self._folder_of(trial)) and any(entry.trial is trial for entry in self.entries):
            save_model(member, folder)
        for entry in dropped:
            if folder := self._folder_of(entry.trial):
                shutil.rmtree(folder, ignore_errors=True)

    def choose(self) -> list[Entry]:
        """Set the final weights, and give the entries that the model may use."""
        entries = self.entries
        if self._latency.is_bounded:  # any blend of these is fast enough
            entries = [entry for entry in entries if entry.weight]
        weights = bagged_weights(*self._contest(entries))
        for entry, weight in zip(entries, weights, strict=True):
            entry.weight = float(weight)
        return entries

    def best_loss(self, family: str | None = None) -> float:
        return min(
            (each.loss for each in self.entries if family in (None, each.trial.family)), default=np.inf
        )

    def weight_of(self, family: str) -> float:
        return sum(entry.weight for entry in self.entries if entry.trial.family == family)

    def _admit(self, trial: Trial, member: Member) -> None:
        seconds = member.seconds or self._latency.measure(member.models[0])
        models = member.models[: self._latency.count_allowed(seconds, len(member.models))]
        if not models:
            return
        objective, predictions = self._objective, member.predictions
        evidence = objective.evidence(predictions)
        entry = Entry(
            trial,
            models,
            predictions,
            evidence,
            loss=objective.loss(predictions),
            handicap=objective.luck_of_stopping(evidence) if trial.family in self._stopping_early else 0.0,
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
        evidence, handicaps = (
            np.array([each.evidence for each in entries]),
            [each.handicap for each in entries],
        )
        return evidence, self._objective.importance, self._objective.penalties, np.array(handicaps)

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
        return len(self.entries) > _MOST_MEMBERS or nbytes > _MOST_BYTES

    def _folder_of(self, trial: Trial) -> Path | None:
        return None if self._folder is None else self._folder / str(trial.number)


def _build(kind: str, state: dict[str, Any]) -> Any:
    return build_object((stored_classes() | {Member.plain_kind: Member})[kind], state)
