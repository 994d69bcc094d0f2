"""The user's callbacks, and what they are shown of a trial."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np

from fleetfit.errors import InputError
from fleetfit.records import Trial, TrialState


@dataclass(frozen=True)
class FinishedTrial:
    """What a callback is given.

    Attributes
    ----------
    number : int
    params : dict
    state : {"complete", "pruned", "failed"}
    value : float or None
        What the objective returned or last reported. For `SearchCV`, the mean score in scikit-learn's sign.
    values : list of float or None
        With several objectives, each one's natural value. Otherwise just `value`.
    user_attrs : dict
    seconds : float
    error : str or None
    """

    number: int
    params: dict[str, Any]
    state: TrialState
    value: float | None
    values: list[float] | None
    user_attrs: dict[str, Any]
    seconds: float
    error: str | None

    @classmethod
    def of(cls, trial: Trial, params: dict[str, Any], signs: Mapping[str, int]) -> "FinishedTrial":
        point = trial.values(signs)
        values = None if np.isnan(point).any() else point.tolist()
        return cls(
            trial.number,
            params,
            trial.state,
            values and values[0],
            values,
            trial.detail("user_attrs"),
            trial.seconds,
            trial.error,
        )


class Callbacks:
    """Calls each with a finished trial.

    One that takes two arguments, as Optuna's do, is first given this object as its study. That offers `stop`,
    `best_trial`, `best_value` and `best_params`.
    """

    def __init__(
        self, callbacks: Any, view: Callable[[Trial], FinishedTrial], best: Callable[[], Trial | None]
    ) -> None:
        listed = [callbacks] if callable(callbacks) else [] if callbacks is None else callbacks
        if not (isinstance(listed, Iterable) and all(map(callable, listed := list(listed)))):
            raise InputError(f"callbacks must be a list of functions, not {callbacks!r}.")
        self._callbacks = [(each, _takes_a_study(each)) for each in listed]
        self._view, self._best, self._is_stopped = view, best, False

    def __call__(self, trial: Trial) -> bool:
        """Whether the search is to end."""
        for callback, takes_a_study in self._callbacks:
            answer = callback(*[self] * takes_a_study, self._view(trial))
            self._is_stopped |= answer is True or answer is np.True_
        return self._is_stopped

    def stop(self) -> None:
        self._is_stopped = True

    @property
    def best_trial(self) -> FinishedTrial:
        if (best := self._best()) is None:
            raise InputError("No trial is complete yet.")
        return self._view(best)

    @property
    def best_value(self) -> float | None:
        return self.best_trial.value

    @property
    def best_params(self) -> dict[str, Any]:
        return self.best_trial.params


def _takes_a_study(callback: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # Some built-in functions have no signature.
        try:
            signature(callback).bind(None)
        except TypeError:
            return True
    return False
