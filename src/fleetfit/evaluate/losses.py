"""The loss that a regression trains on. The engine's formulas compute it for the blend too."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from fleetfit.data.targets import TargetScale
from fleetfit.engines.nets.formulas.losses import REGRESSION_LOSSES
from fleetfit.errors import InputError, unknown_name

_FORMULAS = {
    "squared_error": "squared_error",
    "squared_log_error": "squared_error",
    "absolute_error": "pinball",
    "quantile": "pinball",
    "poisson": "tweedie",
    "tweedie": "tweedie",
    "gamma": "tweedie",
}
_FIXED_PARAMETERS = {"absolute_error": 0.5, "poisson": 1.0, "gamma": 2.0}
_LIGHTGBM_PARAMETERS = {"quantile": "alpha", "tweedie": "tweedie_variance_power"}
_LIGHTGBM_OBJECTIVES = {"squared_error": "l2", "squared_log_error": "l2", "absolute_error": "l1"}
_LEAST_SHARE_OF_MEAN = 1e-6
_WILD_SHARE, _MIN_WILD_ROWS, _RANGES_TO_BE_WILD = 0.002, 3, 10
_DEVIATIONS_A_MEAN_DISTANCE = 1.25  # in a normal distribution


@dataclass(frozen=True)
class Loss:
    """`parameter` is the quantile of "quantile", or the power of "tweedie". The others ignore it."""

    name: str = "squared_error"
    parameter: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in _FORMULAS:
            raise unknown_name("loss", self.name, _FORMULAS)
        is_number = isinstance(self.parameter, Real)
        if self.name == "quantile" and not (is_number and 0 < self.parameter < 1):
            raise InputError(f"A quantile lies between 0 and 1, such as 0.9, and not at {self.parameter!r}.")
        if self.name == "tweedie" and not (is_number and 1 < self.parameter < 2):
            raise InputError(f"The Tweedie power lies between 1 and 2, and not at {self.parameter!r}.")
        given = float(self.parameter) if self.name in _LIGHTGBM_PARAMETERS else 0.0
        object.__setattr__(self, "parameter", _FIXED_PARAMETERS.get(self.name, given))

    @property
    def formula(self) -> str:
        return _FORMULAS[self.name]

    @property
    def is_in_target_units(self) -> bool:
        """Whether it depends only on the differences of predictions and targets."""
        return self.name == "squared_error" or self.formula == "pinball"

    def net_params(self) -> dict[str, Any]:
        named = {"quantile": {"quantile": self.parameter}, "tweedie": {"power": self.parameter}}
        return {"loss": self.name, **named.get(self.name, {})}

    def lightgbm_params(self) -> dict[str, Any]:
        """For a log error, LightGBM must be given the target's log1p."""
        named = {_LIGHTGBM_PARAMETERS[self.name]: self.parameter} if self.name in _LIGHTGBM_PARAMETERS else {}
        return {"objective": _LIGHTGBM_OBJECTIVES.get(self.name, self.name), **named}

    def check(self, y: np.ndarray) -> None:
        if not self.is_in_target_units and (is_wrong := y <= 0 if self.name == "gamma" else y < 0).any():
            wanted = "positive" if self.name == "gamma" else "never negative"
            raise InputError(
                f"The loss {self.name} needs a target that is {wanted}, but {is_wrong.sum():,} of its values "
                f"are not, such as {y[is_wrong][0]:g}. Correct them, or choose another metric."
            )

    def floor(self, y: np.ndarray) -> np.ndarray | None:
        """The least prediction for each column: 0 if it is never negative, or for a deviance just above."""
        columns = y.reshape(len(y), -1)
        if self.formula == "tweedie":
            return _LEAST_SHARE_OF_MEAN * _positive_mean(columns)
        is_signed = (columns < 0).any(axis=0)
        return None if is_signed.all() else np.where(is_signed, -np.inf, 0.0)

    def scale(self, y: np.ndarray, standardise: bool = True) -> TargetScale:
        """From training rows. Without `standardise`, the target is changed only as the loss demands."""
        self.check(y)
        columns, is_vector = self.tamed(y).reshape(len(y), -1), y.ndim == 1
        mean, deviation = np.zeros(columns.shape[1]), np.ones(columns.shape[1])
        floor = self.floor(y) if standardise or not self.is_in_target_units else None
        if self.formula == "tweedie":
            mean = np.log(_positive_mean(columns)) if standardise else mean
            return TargetScale(mean, deviation, is_vector, "log", floor)
        if standardise and self.formula == "pinball":
            mean = np.median(columns, axis=0)
            deviation = _DEVIATIONS_A_MEAN_DISTANCE * np.abs(columns - mean).mean(axis=0)
        elif standardise:
            linked = columns if self.is_in_target_units else np.log1p(columns)
            mean, deviation = linked.mean(axis=0), linked.std(axis=0)
        return TargetScale(
            mean, deviation, is_vector, "identity" if self.is_in_target_units else "log1p", floor
        )

    def tamed(self, y: np.ndarray) -> np.ndarray:
        """For a quantile it matters only on which side a target lies, so a wild one is brought nearer."""
        n_wild = max(_MIN_WILD_ROWS, int(_WILD_SHARE * len(y)))
        if self.formula != "pinball" or len(y) <= 4 * n_wild:
            return y
        low, high = np.partition(y, [n_wild, len(y) - 1 - n_wild], axis=0)[[n_wild, -1 - n_wild]]
        reach = np.where(high > low, _RANGES_TO_BE_WILD * (high - low), np.inf)
        return y.clip(low - reach, high + reach)

    def penalties(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each prediction's loss."""
        if self.formula == "tweedie":
            predictions = np.log(predictions)
        elif not self.is_in_target_units:
            predictions, y = np.log1p(predictions), np.log1p(y)
        return REGRESSION_LOSSES[self.formula](predictions, y, y.dtype.type(self.parameter))[0]

    def best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if self.formula == "pinball":
            return np.quantile(y, self.parameter, axis=0, weights=weights, method="inverted_cdf")
        if self.name == "squared_log_error":
            return np.expm1(np.average(np.log1p(y), axis=0, weights=weights))
        return np.average(y, axis=0, weights=weights)


SQUARED_ERROR = Loss()


def _positive_mean(columns: np.ndarray) -> np.ndarray:
    means = columns.mean(axis=0)
    return np.where(means > 0, means, 1.0)
