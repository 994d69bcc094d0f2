"""Where the objective runs: the trial that it is given, and the evaluator that calls it."""

import math
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from fleetfit.errors import InputError
from fleetfit.records import FoldScore, FoldState, Result, Stop, Task
from fleetfit.search.objective.rules import Rule
from fleetfit.search.ranges import Choice, Float, Int, Scalar, plain


class MisuseError(InputError):
    """A mistake in the objective that every later trial would make too."""


@dataclass(frozen=True)
class Plan:
    """All that a trial needs from the sampler, so that it can run anywhere without asking back.

    Attributes
    ----------
    values : dict
        One for each parameter that earlier trials asked for.
    kinds : dict
        The type of range that each of them had.
    fallback : callable or None
        Gives the value of any other parameter, from its name and range. By default it is drawn at random.
    """

    values: Mapping[str, Any]
    kinds: Mapping[str, type]
    rule: Rule | None = None
    fallback: Callable[[str, Scalar], Any] | None = None
    keeps_ranges: bool = False  # whether the record must hold each of its ranges


class ObjectiveTrial:
    """What an objective is given. Its methods are those of Optuna's trial."""

    def __init__(self, task: Task, signs: Sequence[int], stop: Stop) -> None:
        self.number = task.trial
        self.params: dict[str, Any] = {}
        self.user_attrs: dict[str, Any] = {}
        self._plan: Plan = task.candidate.params["plan"]
        self._seed, self._signs, self._stop = task.seed, signs, stop
        self._ranges: dict[str, Scalar] = {}
        self._recorded: dict[str, Any] = {}
        self._reports: dict[int, list[float]] = {}  # higher is better

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        return float(self._suggest(name, Float, low, high, log, step))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        return self._suggest(name, Int, low, high, log, step)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._suggest(name, Choice, list(choices))

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: Any, step: int) -> None:
        """The value so far; with several objectives, one for each. A step's first report counts."""
        if not (isinstance(step, Integral) and step >= 0):
            raise MisuseError(f"A report's step is a whole number from 0 up, not {step!r}.")
        self._reports.setdefault(int(step), scores_of(value, self._signs, "reported"))

    def should_prune(self) -> bool:
        """Also true once the search no longer waits for this trial."""
        rule = self._plan.rule
        return self._stop.is_set() or (
            rule is not None and bool(self._reports) and rule.is_lost(self._reports)
        )

    def set_user_attr(self, key: str, value: Any) -> None:
        self.user_attrs[key] = value

    def _suggest(self, name: str, kind: Callable[..., Scalar], *arguments: Any) -> Any:
        earlier = type(self._ranges[name]) if name in self._ranges else self._plan.kinds.get(name, kind)
        if earlier is not kind:
            was, now = (_CALLS[each] for each in (earlier, kind))
            raise MisuseError(
                f"The parameter {name!r} has changed its kind, from {was} to {now}. Rename one of them."
            )
        if name not in self._ranges:
            try:
                values = kind(*arguments)
            except InputError as error:  # It may hang on other parameters, so only this trial fails.
                raise InputError(f"Parameter {name!r}: {error}") from None
            value = self._plan.values.get(name, _UNKNOWN)
            if value is _UNKNOWN or value not in values:
                value = self._drawn(name, values)
            self._ranges[name], self._recorded[name], self.params[name] = values, value, values.live(value)
        return self.params[name]

    def _drawn(self, name: str, values: Scalar) -> Any:
        if self._plan.fallback is not None:
            return self._plan.fallback(name, values)
        return values.from_unit(np.random.default_rng([self._seed, *name.encode()]).random())


_UNKNOWN = object()
_CALLS: dict[Any, str] = {Float: "suggest_float", Int: "suggest_int", Choice: "suggest_categorical"}


def scores_of(answer: Any, signs: Sequence[int], verb: str) -> list[float]:
    """Higher is better. Anything that `float` takes is a number, such as a tensor of one element."""
    if answer is None:
        raise MisuseError(f"The objective {verb} nothing (None), where it must give {len(signs)} number(s).")
    is_several = isinstance(answer, list | tuple) or (getattr(answer, "ndim", 0) == 1)
    values = list(answer) if is_several else [answer]
    if len(values) != len(signs):
        raise MisuseError(
            f"The objective {verb} {len(values)} value(s), but the study has {len(signs)} direction(s)."
        )
    try:
        return [sign * float(each) for sign, each in zip(signs, values, strict=True)]
    except (TypeError, ValueError):
        raise MisuseError(f"The objective {verb} {answer!r:.80}, where a number is needed.") from None


class ObjectiveEvaluator:
    """`signs` has each objective's name, and whether it is maximised (1) or minimised (-1)."""

    interruptible = False

    def __init__(self, objective: Callable[[ObjectiveTrial], Any], signs: Mapping[str, int]) -> None:
        self._objective, self._names, self._signs = objective, list(signs), list(signs.values())

    def evaluate(self, task: Task, stop: Stop) -> Result:
        trial, started = ObjectiveTrial(task, self._signs, stop), time.perf_counter()
        state: FoldState = "complete"
        error, is_fatal, scores = None, False, [math.nan] * len(self._signs)
        try:
            scores = scores_of(self._objective(trial), self._signs, "returned")
            if any(map(math.isnan, scores)):
                raise InputError("The objective returned NaN.")
        except (Exception, SystemExit) as caught:
            if any(each.__name__ == "TrialPruned" for each in type(caught).__mro__):  # ours or Optuna's
                state, scores = "pruned", trial._reports[max(trial._reports)] if trial._reports else scores
            else:
                state, error, is_fatal = "failed", _cause(caught), isinstance(caught, MisuseError)
        outcome = FoldScore(0, state, scores[0], fit_seconds=time.perf_counter() - started)
        outcome.scores = dict(zip(self._names, scores, strict=True)) if len(scores) > 1 else {}
        outcome.step = max(trial._reports, default=0)
        reports = sorted(trial._reports.items())
        outcome.checkpoints = tuple((step, each[0]) for step, each in reports)
        details = {
            "user_attrs": {str(key): _as_json(value) for key, value in trial.user_attrs.items()},
            "reports": reports if len(scores) > 1 else None,
            "ranges": trial._plan.keeps_ranges
            and {name: each.describe() for name, each in trial._ranges.items()},
        }
        outcome.details = {name: each for name, each in details.items() if each}
        return Result(
            task.trial, outcome, error, params=trial._recorded, ranges=trial._ranges, is_fatal=is_fatal
        )


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return value if isinstance(value, float) else plain(value.tolist() if hasattr(value, "tolist") else value)


def _cause(error: BaseException) -> str:
    """A worker's traceback is lost, so the message says where the user's own code was."""
    if isinstance(error, InputError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
