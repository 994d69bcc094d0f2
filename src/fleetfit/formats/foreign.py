"""A user's own estimator in a model file: through skops, or for LightGBM's, as its plain state."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

from fleetfit.errors import InputError

# Data holders and pure functions that fitted scikit-learn and LightGBM estimators contain, and that skops
# does not list itself. They are matched as text, so a name that a later release drops does no harm.
_TRUSTED = {
    "collections.OrderedDict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "numpy.number",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._mutual_info.mutual_info_regression",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
}
# What a fitted LightGBM estimator consists of, and where each class is. Importing skops takes over a second.
_STORED_BY_STATE = {
    "LGBMClassifier": "lightgbm",
    "LGBMRegressor": "lightgbm",
    "Booster": "lightgbm",
    "LabelEncoder": "sklearn.preprocessing",
}
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "lightgbm": "lightgbm", "numpy": "numpy", "skops": "skops"}


@dataclass(frozen=True)
class Foreign:
    """The skops archive, with what is needed to fit the estimator again if the archive stops loading."""

    plain_kind: ClassVar[str] = "skops"

    archive: bytes
    estimator: str
    parameters: dict[str, str]
    versions: dict[str, str]

    @classmethod
    def of(cls, estimator: Any) -> "Foreign":
        import skops.io

        name = f"{type(estimator).__module__}.{type(estimator).__qualname__}"
        try:
            archive = skops.io.dumps(estimator)
        except Exception as error:  # the estimator's own __getstate__ may raise anything
            raise InputError(f"{name} cannot be saved without pickling: {error}") from error
        if nameless := [each for each in skops.io.get_untrusted_types(data=archive) if "<" in each]:
            raise InputError(
                f"{name} cannot be saved: it holds {nameless[0]}. Use a named, top-level function."
            )
        parameters = {key: repr(value) for key, value in estimator.get_params().items()}
        return cls(archive, name, parameters, _versions())

    def load(self, trusted: Iterable[str]) -> Any:
        import skops.io

        needed = skops.io.get_untrusted_types(data=self.archive)
        if untrusted := sorted(set(needed) - _TRUSTED - set(trusted)):
            raise InputError(
                f"Loading this model would import {', '.join(untrusted)}. "
                f"If you trust that code, call load(..., trusted={untrusted!r}), or pass --trust NAME."
            )
        try:
            return skops.io.loads(self.archive, trusted=needed)
        except Exception as error:  # as may its __setstate__
            raise _not_loading(self.estimator, error, self.versions) from error


@dataclass(frozen=True)
class ByState:
    """An object of one of a few known classes, as the state that it gives for copying."""

    plain_kind: ClassVar[str] = "by_state"

    name: str
    state: dict[str, Any]
    versions: dict[str, str]

    @staticmethod
    def takes(value: Any) -> bool:
        name = type(value).__name__
        return type(value) is getattr(sys.modules.get(_STORED_BY_STATE.get(name, "")), name, None)

    @classmethod
    def of(cls, value: Any) -> "ByState":
        return cls(type(value).__name__, value.__getstate__(), _versions())

    def load(self) -> Any:
        known = getattr(import_module(_STORED_BY_STATE[self.name]), self.name)
        value = known.__new__(known)
        try:
            value.__setstate__(self.state)
        except Exception as error:
            raise _not_loading(self.name, error, self.versions) from error
        return value


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules.get(module) for module, name in _DISTRIBUTIONS.items()}
    return {name: module.__version__ for name, module in loaded.items() if module}


def _not_loading(name: str, error: Exception, versions: dict[str, str]) -> InputError:
    saved_under = ", ".join(f"{each} {number}" for each, number in versions.items())
    return InputError(
        f"This {name} does not load here ({error}). It was saved under {saved_under}. "
        "Install those versions, or fit it again with the parameters listed in model.json."
    )
