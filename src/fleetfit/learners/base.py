"""The interface of a model family, which `SearchCV`, the automatic search and the baseline all use."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fleetfit.evaluate.predictions import Predictions
from fleetfit.learners.problem import Problem
from fleetfit.records import Stop, Task

if TYPE_CHECKING:
    from fleetfit.engines.nets.race import Race
    from fleetfit.engines.nets.training import Training


class Fit(ABC):
    """One candidate in training on one fold. A step is an epoch or a boosting round."""

    total_steps: int = 0  # the most it may take; 0 for a model that is fitted in one go
    step: int = 0
    best_step: int = 0
    finished: bool = False
    training: "Training | None" = None  # what a fleet may train, which leaves `advance` nothing to do
    is_light: bool = False  # whether keeping it for a while holds no memory that would otherwise be freed

    @abstractmethod
    def advance(self, until: int | None, stop: Stop) -> None:
        """Train up to step `until` (None: to the end), or less if it finishes or is stopped. May raise."""

    @abstractmethod
    def predictions(self) -> Predictions | np.ndarray:
        """On the task's validation rows. An array is values, or probabilities for all the classes."""

    @abstractmethod
    def model(self) -> Any:
        """A `Predictor` of the table, or for a learner of estimators, one of those. Made only on demand."""

    def enter_race(self, race: "Race", scores_end: bool) -> bool:
        """Whether its engine will score it and give it up by itself. `training` then tells how it fared."""
        return False

    def training_predictions(self) -> np.ndarray | None:
        """On the task's training rows, if that is quicker than through `model`."""
        return None

    def size(self) -> float | None:
        """Its model's bytes, if they are known before it trains."""
        return None

    def settled(self) -> Mapping[str, Any] | None:
        """Settings that it chose for itself, which a fit on all rows must be given."""
        return None

    def pauses(self) -> Sequence[int]:
        """The steps at which a score is worth its cost."""
        return pauses(1, self.total_steps)

    def curves(self) -> Mapping[str, np.ndarray]:
        return {}


class Learner(ABC):
    """One model family. It prepares each fold once and starts fits on it, from several threads."""

    interruptible = True  # whether its fits release the GIL and heed `stop` promptly
    device: str | None = None  # where its fits train in fleets, if they can

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def start(self, task: Task) -> Fit: ...

    def folds_at_once(self) -> int:
        """How many folds can be in use at one time, within the budget of memory."""
        return sys.maxsize


def pauses(first: int, total: int) -> list[int]:
    """The epochs or rounds after which a fit is scored. They double, and none is close to the end."""
    steps = (first << doublings for doublings in range(total.bit_length()))
    return [step for step in steps if step <= 0.75 * total]
