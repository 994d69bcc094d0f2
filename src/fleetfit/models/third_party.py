"""Estimators of other libraries: as a model's predictor, and in a model file, where skops stores them."""

import io
import pickle
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.table import Table
from fleetfit.data.targets import class_positions
from fleetfit.errors import InputError
from fleetfit.models.predictor import Predictor

# Data holders and pure functions that fitted estimators contain, and that skops does not list itself.
_TRUSTED = re.compile(
    r"collections\.(OrderedDict|defaultdict)|functools\.partial|numpy\.(dtype|number|mean|median|max|min|sum)"
    r"|lightgbm\.(basic\.Booster|sklearn\.LGBM(Classifier|Regressor))|sklearn\.utils\.validation\.check_array"
    r"|scipy\.(interpolate\._\w+\.(BSpline|interp1d)|sparse\._\w+\.\w+_(array|matrix))"
)
# scikit-learn's own classes are trusted, but not those that fetch data, nor functions that are not formulas.
_SCIKIT_LEARN = re.compile(r"sklearn\.(?!datasets|externals|conftest)(?!.*(\.tests|_testing))[\w.]+")
_FORMULAS = ("sklearn.feature_selection.", "sklearn.metrics.", "sklearn.neighbors.")
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "lightgbm": "lightgbm", "numpy": "numpy", "skops": "skops"}


@dataclass(frozen=True, eq=False)
class EstimatorPredictor(Predictor):
    """An estimator that was fitted on a table's matrix."""

    estimator: Any

    def predict(self, table: Table) -> np.ndarray:
        method = "predict_proba" if hasattr(self.estimator, "classes_") else "predict"
        return np.asarray(getattr(self.estimator, method)(self.inputs(table)))

    def predict_labels(self, table: Table) -> np.ndarray:
        return class_positions(self.estimator.classes_, self.estimator.predict(self.inputs(table)))

    def inputs(self, table: Table) -> Any:
        return table.matrix()

    def useful_threads(self, n_rows: int) -> int:
        return 1  # It may start its own, and need not be safe to share.

    def block_rows(self, n_rows: int, threads: int) -> int:
        return 2**15


@dataclass(frozen=True)
class SkopsArchive:
    """With what is needed to fit the estimator again if the archive stops loading."""

    archive: bytes
    estimator: str
    parameters: dict[str, str]
    versions: dict[str, str]

    @classmethod
    def of(cls, estimator: Any) -> "SkopsArchive":
        import skops.io

        name = f"{type(estimator).__module__}.{type(estimator).__qualname__}"
        try:
            archive = skops.io.dumps(_storable(estimator))
        except Exception as error:  # the estimator's own __getstate__ may raise anything
            raise InputError(f"{name} cannot be saved: {error}.") from error
        parameters = {key: repr(value) for key, value in estimator.get_params().items()}
        loaded = {name: sys.modules.get(module) for module, name in _DISTRIBUTIONS.items()}
        return cls(
            archive, name, parameters, {name: each.__version__ for name, each in loaded.items() if each}
        )

    def load(self, trusted: Iterable[str] | None) -> Any:
        """None trusts everything, for an archive that this process has just made."""
        import skops.io

        needed = skops.io.get_untrusted_types(data=self.archive)
        unknown = set() if trusted is None else set(needed).difference(trusted)
        if untrusted := sorted(name for name in unknown if not _is_trusted(name)):
            raise InputError(
                f"Loading this model would import {', '.join(untrusted)}. "
                "If you trust that code, name each of them with --trust."
            )
        try:
            return skops.io.loads(self.archive, trusted=needed)
        except Exception as error:  # as may its __setstate__
            saved_under = ", ".join(f"{name} {number}" for name, number in self.versions.items())
            raise InputError(
                f"This {self.estimator} does not load here ({error}). It was saved under {saved_under}. "
                "Install those versions, or fit it again with the parameters listed in model.json."
            ) from error


def _is_trusted(name: str) -> bool:
    if not _SCIKIT_LEARN.fullmatch(name):
        return bool(_TRUSTED.fullmatch(name))
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError):
        return True  # Loading then fails, and names the versions to install.
    is_defined_there = getattr(found, "__module__", None) == module  # not something that it imports
    is_inert = isinstance(found, type) or name.startswith(_FORMULAS)
    return (is_defined_there and is_inert) or bool(_TRUSTED.fullmatch(name))


def _storable(estimator: Any) -> Any:
    """The estimator, or if it holds a pandas index, which skops cannot load, a copy with a list for that.

    A ColumnTransformer's columns are often one. Pickle's protocol serves only to walk through all parts.
    """
    kept: list[Any] = []

    class Copier(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            name = getattr(value, "__qualname__", "") if callable(value) else ""
            if "<" in name:
                raise TypeError(f"it holds {name}. Use a named, top-level function or class")
            if name or isinstance(value, pd.Index) or (type(value) is np.ndarray and value.dtype != object):
                kept.append(value.tolist() if isinstance(value, pd.Index) else value)
                return len(kept) - 1
            return None

    class Reader(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return kept[position]

    file = io.BytesIO()
    Copier(file).dump(estimator)
    has_index = any(isinstance(each, list) for each in kept)
    return Reader(io.BytesIO(file.getvalue())).load() if has_index else estimator


def lightgbm_estimator(text: str, classes: np.ndarray | None, settings: dict[str, Any]) -> Any:
    """A fitted `LGBMClassifier` or `LGBMRegressor` with these settings, around a booster's model text.

    LightGBM has no way to make one, so one is fitted on a few rows of zeros, and given the booster.
    """
    import lightgbm as lgb

    booster = lgb.Booster(model_str=text)
    y, names = np.ones(2) if classes is None else classes, booster.feature_name()
    X = np.zeros((len(y), len(names)))
    estimator = (lgb.LGBMRegressor if classes is None else lgb.LGBMClassifier)(
        n_estimators=1, verbose=-1, objective=settings.get("objective"), n_jobs=settings.get("n_jobs")
    ).fit(X if names[0] == "Column_0" else pd.DataFrame(X, columns=names), y)
    estimator._Booster = booster
    return estimator.set_params(**{name: each for name, each in settings.items() if name != "objective"})
