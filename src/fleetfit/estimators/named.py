"""An estimator that a command names, such as "boost" or "sklearn.svm.SVC", made to take raw tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if

from fleetfit.data.dataset import Dataset
from fleetfit.data.table import Table
from fleetfit.data.targets import TargetScale, unit_weights
from fleetfit.errors import InputError, unknown_name
from fleetfit.estimators.base import ModelClassifier, ModelEstimator
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.learners.early_stopping import stopper_of
from fleetfit.learners.estimator import final_step
from fleetfit.learners.estimator_fits import is_lightgbm
from fleetfit.learners.lookup import check_estimator_and_names, is_net
from fleetfit.models.blend import Rescaled
from fleetfit.models.model import Model
from fleetfit.models.predictor import Predictor
from fleetfit.models.third_party import EstimatorPredictor

AUTO, NET, BOOST = "auto", "net", "boost"
_CLASSES = {NET: "fleetfit.Net{}", BOOST: "lightgbm.LGBM{}"}
_STEP = "model"
STEP_PREFIX = f"{_STEP}__"  # before the user's parameter names, where the estimator ends a pipeline
_MAX_ONE_HOT_LEVELS = 100
_CELLS_AT_ONCE, _MIN_ROWS_LEARNED = 1_000_000, 2000
_MAX_OFFSET_IN_FLOAT32 = 1000  # deviations; LightGBM keeps targets to seven digits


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


@dataclass(frozen=True)
class Adapted:
    """An estimator and the rows in the form that it takes. Build it with `Adapted.of`."""

    name: str
    settings: Mapping[str, Any]
    estimator: Any
    data: Dataset
    fit_params: Mapping[str, Any]
    offset: float = 0.0  # taken off the target

    @classmethod
    def of(cls, name: str, estimator: Any, data: Dataset, in_blocks: bool, may_shift: bool = True) -> Self:
        """Nets take the table. LightGBM gets category codes; the rest, filled, scaled and one-hot columns."""
        if is_net(estimator):
            return cls(name, {}, estimator, data, {})
        usual = named_estimator(name, is_classifier(estimator), {}).get_params(deep=False)
        settings = {
            key: value
            for key, value in estimator.get_params(deep=False).items()
            if repr(value) != repr(usual.get(key))
        }
        table = data.table
        data = replace(data, X=table.matrix(), table=None, weights=unit_weights(data.weights))  # type: ignore[arg-type]
        if not is_lightgbm(estimator):
            steps = [("prepare", _preparation(table, in_blocks)), (_STEP, estimator)]
            return cls(name, settings, Pipeline(steps), data, {})
        offset, y = 0.0, data.encoded
        may_shift = may_shift and settings.get("objective") in (None, "l1", "l2", "quantile")
        if may_shift and data.classes is None and abs(y.mean()) > _MAX_OFFSET_IN_FLOAT32 * y.std():
            data = replace(data, y=y - (offset := float(y.mean())), encoded=y - offset)
        fit_params = {"categorical_feature": table.category_positions} if table.level_counts else {}
        return cls(name, settings, estimator, data, fit_params, offset)

    @property
    def prefix(self) -> str:
        """What stands before the user's parameter names."""
        return STEP_PREFIX if isinstance(self.estimator, Pipeline) else ""

    def unshifted(self, predictions: np.ndarray | None) -> np.ndarray | None:
        """The estimator's predictions, for the target as the user gave it."""
        return None if predictions is None else predictions + self.offset

    def model(self, fitted: Any, params: Mapping[str, Any], train: Dataset) -> Model:
        """From the estimator once it is fitted on `train`, with these further parameters."""
        if is_net(fitted):
            return fitted.to_model()
        classes = None if self.data.classes is None else np.asarray(fitted.classes_)
        classes = classes if classes is None or len(classes) < len(self.data.classes) else self.data.classes  # type: ignore[arg-type]
        predictor: Predictor = EstimatorPredictor(fitted)
        settings = {
            **self.settings,
            **{name.removeprefix(self.prefix): value for name, value in params.items()},
        }
        stopped = _stopped_settings(self.estimator, params, fitted)
        settings = {
            name: each for name, each in (settings | stopped).items() if stopped.get(name, 0) is not None
        }
        if hasattr(fitted, "booster_") and is_lightgbm(fitted):
            from fleetfit.learners.lightgbm import PATIENCE_NAMES, patience_in
            from fleetfit.models.trees import BoostedTrees

            if patience_in(settings):  # The settings must rebuild the model with no rows to stop on.
                settings = {name: each for name, each in settings.items() if name not in PATIENCE_NAMES}
                best = fitted.booster_.best_iteration
                settings["n_estimators"] = best if best > 0 else fitted.booster_.current_iteration()
            if BoostedTrees.can_hold(text := fitted.booster_.model_to_string()):
                predictor = BoostedTrees.of(text, classes)
        name = "NamedRegressor" if classes is None else "NamedClassifier"
        origin = {"name": name, "params": {"model": self.name, "settings": settings}}
        if self.offset:
            predictor = Rescaled(predictor, TargetScale(np.array([self.offset]), np.ones(1)))
        loss = (
            Loss("poisson") if settings.get("objective") in ("poisson", "tweedie", "gamma") else SQUARED_ERROR
        )
        floor = loss.floor(train.encoded) if classes is None else None
        return Model(self.data.schema, predictor, classes, origin=origin, floor=floor)


def _stopped_settings(estimator: Any, params: Mapping[str, Any], fitted: Any) -> dict[str, Any]:
    """If it was asked to stop early: those that rebuild the model with no rows to stop on."""
    asked, final = final_step(clone(estimator).set_params(**params))[1], final_step(fitted)[1]
    if (stopper := stopper_of(asked)) is None:
        return {}
    if stopper_of(final) is None:  # The final fit was told its rounds.
        before = asked.get_params()
        return {
            name: each for name, each in final.get_params().items() if repr(each) != repr(before.get(name))
        } | dict.fromkeys(before.keys() - final.get_params().keys())
    return stopper.fixed(final.get_params(), stopper.best_round(final)) | (stopper.settled(final) or {})


def _preparation(table: Table, in_blocks: bool) -> Any:
    from sklearn.compose import ColumnTransformer  # Nets start sooner without these imports.
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

    if table.is_image and not table.has_missing:
        return MaxAbsScaler()
    numbers = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
    levels = OneHotEncoder(
        handle_unknown="ignore", max_categories=_MAX_ONE_HOT_LEVELS, sparse_output=False, dtype=np.float32
    )
    steps = ColumnTransformer([("levels", levels, table.category_positions)], remainder=numbers)
    return InBlocks(steps) if in_blocks else steps


class InBlocks(TransformerMixin, BaseEstimator):
    """Learns from a sample of the rows, and transforms a block at a time.

    On all rows at once, scikit-learn's steps hold several copies of them. Stored models name this class.
    """

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        count = min(len(X), max(_MIN_ROWS_LEARNED, _CELLS_AT_ONCE // X.shape[1]))
        rows = np.sort(np.random.default_rng(0).choice(len(X), count, replace=False))
        self.transformer_ = clone(self.transformer)
        self.n_outputs_ = self.transformer_.fit_transform(X[rows]).shape[1]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        prepared = np.empty((len(X), self.n_outputs_), np.float32)
        step = max(_CELLS_AT_ONCE // self.n_outputs_, 1)
        for start in range(0, len(X), step):
            prepared[start : start + step] = self.transformer_.transform(X[start : start + step])
        return prepared


def _if_estimator_has(name: str) -> Any:
    def method(self: "BaseNamed", X: Any) -> np.ndarray:
        return getattr(self.estimator_, name)(self.features_.transform(X).matrix())

    method.__name__ = name
    return available_if(lambda self: hasattr(self.estimator_, name))(method)


class BaseNamed(ModelEstimator):
    """What `load` gives for a command's model that is neither a net nor a blend.

    Parameters
    ----------
    model : str, default="boost"
        "boost", or an estimator's import path.
    settings : dict, default=None
        Its parameters.
    """

    def __init__(self, model: str = BOOST, settings: Mapping[str, Any] | None = None) -> None:
        self.model = model
        self.settings = settings

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        estimator = named_estimator(self.model, is_classifier(self), self.settings or {})
        typed = Dataset.typed(X, y, is_classifier(self), sample_weight)
        adapted = Adapted.of(self.model, estimator, typed, typed.is_large)
        data = adapted.data
        weights = {} if data.weights is None else {f"{adapted.prefix}sample_weight": data.weights}
        return self.with_model(
            adapted.model(adapted.estimator.fit(data.X, data.y, **weights, **adapted.fit_params), {}, typed)
        )

    @property
    def estimator_(self) -> Any:
        """The fitted estimator or pipeline, which takes a matrix. Boosted trees are kept without theirs."""
        return self._model().predictor.estimator  # type: ignore[attr-defined]

    decision_function = _if_estimator_has("decision_function")
    predict_log_proba = _if_estimator_has("predict_log_proba")


class NamedClassifier(ModelClassifier, BaseNamed):
    __doc__ = BaseNamed.__doc__


class NamedRegressor(RegressorMixin, BaseNamed):
    __doc__ = BaseNamed.__doc__
