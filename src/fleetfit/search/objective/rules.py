"""When `should_prune` says yes. A rule travels with its trial, so it needs no word from the coordinator."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from fleetfit.evaluate.pareto import Front, dominates
from fleetfit.records import Trial

type Reports = Mapping[int, list[float]]  # by step; higher is better

_TRIALS_BEFORE_PRUNING = 5
_TRIALS_REMEMBERED = 200  # so that a long study costs no more for each trial


@dataclass(frozen=True)
class MedianRule:
    """As Optuna's default: the trial's best so far is below the complete trials' median at this step."""

    medians: Mapping[int, float]

    def is_lost(self, reports: Reports) -> bool:
        best = max((each[0] for each in reports.values() if not math.isnan(each[0])), default=-math.inf)
        return best == -math.inf or best < self.medians.get(max(reports), -math.inf)


@dataclass(frozen=True)
class FrontRule:
    """The trial would be dominated even if it gained as much from here on as any complete trial has."""

    front: np.ndarray
    gains: Mapping[int, np.ndarray]

    def is_lost(self, reports: Reports) -> bool:
        if (step := max(reports)) not in self.gains:
            return False
        best = np.nan_to_num(np.fmax.reduce(list(reports.values())), nan=-np.inf)
        return bool(dominates(self.front, best + self.gains[step]).any())


type Rule = MedianRule | FrontRule


class History:
    """What the complete trials reported."""

    def __init__(self, objectives: Sequence[str]) -> None:
        self._front = Front(objectives) if objectives else None
        self._by_step: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_TRIALS_REMEMBERED))
        self._medians: dict[int, float] = {}
        self._gains: dict[int, np.ndarray] = {}
        self._n_complete = 0

    def observe(self, trial: Trial) -> None:
        if trial.state != "complete" or not (fold := trial.folds[0]).checkpoints:
            return
        self._n_complete += 1
        if self._front is None:
            for step, score in fold.checkpoints:
                if not math.isnan(score):
                    self._by_step[step].append(score)
                    self._medians[step] = median(self._by_step[step])
            return
        self._front.add(trial)
        steps, reports = zip(*trial.detail("reports"), strict=True)
        gains = trial.point(self._front.objectives) - np.fmax.accumulate(reports)
        for step, gain in zip(steps, np.nan_to_num(gains), strict=True):
            self._gains[step] = np.maximum(self._gains.get(step, 0), gain)

    def rule(self) -> Rule | None:
        if self._n_complete < _TRIALS_BEFORE_PRUNING:
            return None
        return (
            MedianRule(dict(self._medians))
            if self._front is None
            else FrontRule(self._front.points, dict(self._gains))
        )
