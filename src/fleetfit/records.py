"""The small records that pass between the stages of a search. None is changed once made.

Every score here follows scikit-learn's sign: higher is better, so losses are negated.
Those that are made for every fit are not frozen, since freezing takes as long as training a tiny net.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

TrialState = Literal["complete", "pruned", "failed"]
FoldState = Literal["complete", "pruned", "failed", "stopped"]
Checkpoints = tuple[tuple[int, float], ...]

# The fold number of a fit on all rows.
FINAL = -1


@dataclass(frozen=True, slots=True)
class Candidate:
    """What a sampler asks to have evaluated."""

    params: Mapping[str, Any]  # as the model takes them
    recorded: Mapping[str, Any]  # the same, as JSON values
    family: str = ""  # which of the evaluator's learners fits it
    race: str | None = ""  # it is raced against candidates with the same label; None: never pruned
    share: float = 1.0  # of each fold's training rows
    fold_seconds: float | None = None  # a stepwise fit ends after this long, and counts as finished


@dataclass(frozen=True, slots=True)
class PruningContext:
    """What a stepwise fit must keep up with on its fold. See `learners.evaluator.race_of`."""

    leaders: tuple[Checkpoints, ...] = ()  # (step, score) of the best trials so far
    goal: float = -math.inf  # a final score below this loses the race
    margin: float = 0.0  # the noise in a comparison of two fits
    n_trials: int = 0  # that have been in the race
    # If size is an objective, a fit races those that are no larger: the last entry whose bytes it reaches.
    by_size: tuple[tuple[float, "PruningContext"], ...] = ()


@dataclass(slots=True)
class Task:
    """One candidate on one fold. It holds all that is needed, so any worker can run it, or run it again."""

    trial: int
    fold: int
    candidate: Candidate
    seed: int
    pruning: PruningContext | None = None  # None: train straight through
    keep_above: float = math.inf  # send back the model if the score exceeds this
    keep_predictions: bool = False
    steps: int | None = None  # for the FINAL fit: the mean best epoch or round over the folds
    may_defer: bool = False  # whether its model and predictions may come back as `Deferred`
    settled: Mapping[str, Any] | None = None  # for the FINAL fit: settings that a fold's fit chose for itself


class Curves(Mapping[str, np.ndarray]):
    """Arrays of one length, by name. They lie one after another in `data`, as the run record keeps them."""

    __slots__ = ("data", "names")
    TYPE = "<f4"

    def __init__(self, names: tuple[str, ...], data: bytes) -> None:
        self.names, self.data = names, data

    @classmethod
    def of(cls, curves: Mapping[str, Any]) -> "Curves":
        if type(curves) is cls:
            return curves
        return cls(tuple(curves), np.array(list(curves.values()), cls.TYPE).tobytes())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        return np.frombuffer(self.data, self.TYPE).reshape(len(self), -1 if self.data else 0)[
            self.names.index(name)
        ]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(slots=True)
class FoldScore:
    """How one candidate did on one fold."""

    fold: int
    state: FoldState
    score: float = math.nan  # by the metric that selects
    scores: Mapping[str, float] = field(default_factory=dict)  # by name: all metrics, if there are several
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    step: int = 0  # epochs or rounds trained; 0 for a model that has none
    best_step: int = 0
    checkpoints: Checkpoints = ()
    curves: Mapping[str, Any] = field(default_factory=dict)  # arrays of one length, a value for each step
    train_scores: Mapping[str, float] = field(default_factory=dict)  # by name, if they were asked for
    details: Mapping[str, Any] | None = None  # JSON: what a fit settled, or what an objective noted

    def __getstate__(self) -> list[Any]:
        """As a stored search holds it."""
        return [
            dict(self.curves) if each.name == "curves" else getattr(self, each.name) for each in fields(self)
        ]

    def __setstate__(self, values: list[Any]) -> None:
        self.details = None
        for each, value in zip(fields(self), values, strict=False):
            setattr(self, each.name, value)


@dataclass(slots=True)
class Result:
    """What became of a task."""

    trial: int
    outcome: FoldScore
    error: str | None = None
    done: float = 0.0  # for a stopped task, the share of its work that was done
    seconds_to_start: float = 0.0  # the part of its time that went into preparing the fold
    model: Any = None
    predictions: Any = None  # on the validation rows: class probabilities, or values
    params: Mapping[str, Any] | None = None  # those that an objective asked for, as JSON values
    ranges: Mapping[str, Any] | None = None  # and their ranges
    is_fatal: bool = False  # whether its error is one that further trials would only repeat


class Deferred:
    """A part of a result that is seldom wanted, and so is made only then. Pickling makes it."""

    __slots__ = ("make",)

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return made, (self.make(),)


def made(value: Any) -> Any:
    return value.make() if isinstance(value, Deferred) else value


@dataclass(frozen=True, slots=True)
class Trial:
    """A candidate whose evaluation is over. Only a complete one can win."""

    number: int
    params: Mapping[str, Any]  # as JSON values
    state: TrialState
    score: float = math.nan  # the mean over `folds`; NaN if it failed
    estimate: float = math.nan  # for samplers: the score, or where a pruned trial was heading
    folds: tuple[FoldScore, ...] = ()
    error: str | None = None
    started: float = 0.0  # seconds on the run's clock, which goes on across resumes
    ended: float = 0.0
    family: str = ""
    race: str | None = ""
    share: float = 1.0

    @property
    def seconds(self) -> float:
        """Time spent on it, summed over its folds."""
        return sum(fold.fit_seconds + fold.score_seconds for fold in self.folds)

    def detail(self, name: str) -> Any:
        """One of the things that an objective's trial noted. Empty if it did not."""
        return next((fold.details.get(name, {}) for fold in self.folds if fold.details), {})

    def point(self, objectives: Sequence[str]) -> np.ndarray:
        """Its mean score by each of several objectives. The first is its `estimate`."""
        others = ([fold.scores.get(name, math.nan) for fold in self.folds] for name in objectives[1:])
        return np.array(
            [self.estimate, *(math.fsum(each) / len(each) if each else math.nan for each in others)]
        )

    def values(self, signs: Mapping[str, int]) -> np.ndarray:
        """Its `point` in natural signs, given as in `RunRecord.objectives`."""
        return self.point(list(signs)) * list(signs.values())


@dataclass(frozen=True, slots=True)
class RunRecord:
    """Everything in a run's record. The notes are listed in docs/run-record.md."""

    notes: Mapping[str, Any]
    trials: tuple[Trial, ...]

    @property
    def objectives(self) -> dict[str, int]:
        """If there are several: each one's name, and the sign that makes its scores natural values."""
        return (self.notes.get("metric") or {}).get("objectives", {})

    @property
    def best(self) -> Trial | None:
        """The complete trial with the highest score; the earliest of equals."""
        complete = (trial for trial in self.trials if trial.state == "complete")
        return max(complete, key=lambda trial: (trial.score, -trial.number), default=None)


class Stop:
    """A request to stop, made by another thread. Kernels poll the number at its `address`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_set = ctypes.c_int64(0)
        self.address = ctypes.addressof(self._is_set)
        self._callbacks: list[Callable[[], object]] = []

    def is_set(self) -> bool:
        return self._is_set.value != 0

    def set(self) -> None:
        with self._lock:
            self._is_set.value = 1
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_set(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the request is made, or now if it has been."""
        with self._lock:
            if not self.is_set():
                self._callbacks.append(callback)
                return
        callback()
