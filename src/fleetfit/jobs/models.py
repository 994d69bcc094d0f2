"""From a model's name to an estimator that takes the data set's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from fleetfit.data.features import Features
from fleetfit.data.roles import CLASSIFICATION, REGRESSION
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.cache import is_large
from fleetfit.search.evaluators import check_estimator_and_names, is_net

AUTO, NET, BOOST = "auto", "net", "boost"

_CLASSES = {NET: "fleetfit.Net{}", BOOST: "lightgbm.LGBM{}"}
_STEP = "model"

# For a search that fixes some parameters or names a sampler, but gives no space.
USUAL_SPACES: dict[str, dict[str, Any]] = {
    NET: {
        "hidden": {"depth": [1, 3], "width": [16, 256]},
        "learning_rate": {"low": 1e-4, "high": 3e-2, "log": True},
        "weight_decay": {"low": 1e-6, "high": 1e-2, "log": True},
        "dropout": [0.0, 0.1, 0.3],
    },
    BOOST: {
        "learning_rate": {"low": 0.01, "high": 0.3, "log": True},
        "n_estimators": {"low": 50, "high": 1000, "log": True},
        "num_leaves": {"low": 4, "high": 256, "log": True},
        "min_child_samples": {"low": 2, "high": 100, "log": True},
        "colsample_bytree": {"low": 0.4, "high": 1.0},
    },
}


@dataclass(frozen=True)
class Model:
    """An estimator with the inputs for it. If `features` is set, they are that table's matrix."""

    estimator: Any
    X: Any
    features: Features | None = None
    fit_params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def prefix(self) -> str:
        """What stands before the user's parameter names."""
        return f"{_STEP}__" if isinstance(self.estimator, Pipeline) else ""


def named_estimator(name: str, is_classification: bool, fixed: Mapping[str, Any]) -> Any:
    path = (
        _CLASSES[name].format("Classifier" if is_classification else "Regressor")
        if name in _CLASSES
        else name
    )
    cls = _estimator_class(path)
    try:
        estimator = cls(verbose=-1) if path.startswith("lightgbm.") else cls()
    except TypeError as error:
        raise InputError(f"{path} cannot be built from its name alone: {error}") from None
    check_estimator_and_names(estimator, fixed)
    return estimator.set_params(**fixed)


def task_of_model(name: str | None) -> str | None:
    """The task that an estimator's import path implies."""
    if name is None or name == AUTO or name in _CLASSES:
        return None
    estimator = named_estimator(name, True, {})
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(f"{name} is neither a classifier nor a regressor.")
    return CLASSIFICATION if is_classifier(estimator) else REGRESSION


def prepare_model(estimator: Any, X: Any, may_use_blocks: bool) -> Model:
    """Nets take raw rows. LightGBM gets category codes; the rest, filled, scaled and one-hot columns."""
    if is_net(estimator):
        return Model(estimator, X)
    features, table = Features.learn(X)
    matrix = table.matrix()
    if type(estimator).__module__.startswith("lightgbm"):
        positions = [int(each) for each in table.category_positions]
        return Model(estimator, matrix, features, {"categorical_feature": positions} if positions else {})
    from fleetfit.jobs.preparation import preparation_for  # Nets start sooner without its imports.

    preparation = preparation_for(table, may_use_blocks and is_large(matrix.nbytes))
    return Model(Pipeline([("prepare", preparation), (_STEP, estimator)]), matrix, features)


def _estimator_class(path: str) -> Any:
    module_name, _, name = path.rpartition(".")
    if not module_name:
        raise _unknown_model(path)
    try:
        module = import_module(module_name)
    except (ImportError, TypeError) as error:
        raise InputError(f"Cannot import the model {path!r}: {error}.") from None
    if not hasattr(module, name):
        raise unknown_name(f"estimator in {module_name}", name, dir(module))
    cls = getattr(module, name)
    if not (isinstance(cls, type) and hasattr(cls, "fit") and hasattr(cls, "get_params")):
        raise InputError(f"{path} is not a scikit-learn estimator class.")
    return cls


def _unknown_model(name: str) -> InputError:
    from sklearn.utils import all_estimators

    for known, cls in all_estimators(["classifier", "regressor"]):
        if known.casefold() == name.casefold():
            package = cls.__module__.partition("._")[0]
            return InputError(f"Name the model by its import path: {package}.{known}.")
    example = "an estimator's import path, such as sklearn.svm.SVC"
    return unknown_name("model", name, [AUTO, *_CLASSES, example])
