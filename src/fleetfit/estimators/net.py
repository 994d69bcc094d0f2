"""Feed-forward nets as scikit-learn estimators."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils import Tags

from fleetfit.data.dataset import Dataset
from fleetfit.data.encoding import Encoder
from fleetfit.data.roles import Requested
from fleetfit.data.schema import Schema
from fleetfit.data.splits import holdout
from fleetfit.data.table import count_rows
from fleetfit.data.targets import TargetScale, class_positions, encode_labels, label_vector, regression_target
from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.examples import Split
from fleetfit.engines.nets.training import Training
from fleetfit.engines.threads import training_threads
from fleetfit.errors import InputError
from fleetfit.estimators.base import ModelClassifier, ModelEstimator, with_shared_docs
from fleetfit.learners.net_fitting import (
    Fitting,
    NetSettings,
    Prepared,
    class_factors,
    prepare,
    seed_of,
)
from fleetfit.learners.net_parameters import NetParameters
from fleetfit.models.model import Model
from fleetfit.models.net import NetPredictor

_MIN_ROWS_TO_SPLIT = 20


class BaseNet(NetParameters, ModelEstimator):
    history_: dict[str, np.ndarray]
    best_epoch_: int

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Train a new net.

        Parameters
        ----------
        X : frame, array or sparse matrix
            Arrays of images (N × H × W) are flattened.
        y : array
            Labels, a one-hot matrix, or quantities in one or more columns.
        sample_weight : array, optional
        X_val, y_val : optional
            Rows to validate on, in place of rows held back from `X`.
        groups, times : array, optional
            Rows held back then form whole groups, or are the latest.
        """
        settings, seed = self._settings(), seed_of(self.random_state)
        data = Dataset.typed(
            X, y, is_classifier(self), sample_weight, groups, times, requested=self._requested()
        )
        data.check_classes()
        if X_val is None and y_val is None:
            data, train, val = self._hold_back(data)
        else:
            data, train, val = _with_validation_rows(data, X_val, y_val)
        encoder = Encoder.learn(data.table, train, settings.encoding)
        target, factors = (
            settings.learn_target(data, train),
            class_factors(data, train, self.class_weight),
        )
        prepared = prepare(data, encoder, target, factors)
        recipe = settings.recipe_for(prepared, len(train), **({"patience": None} if val is None else {}))
        fitting = self._start(settings.blueprint(recipe, prepared), prepared, seed, train, val)
        fitting.advance()
        self._unfinished: Fitting | None = None
        return self.with_model(self.adopt(data, fitting).model_.summarising(data))

    def adopt(self, data: Dataset, fitting: Fitting) -> Self:
        """Become the fitted estimator of a net that was trained on these rows, as a search's are."""
        self.history_ = fitting.history()
        self.best_epoch_ = fitting.training.best_epoch or self.n_epochs_
        return self.with_model(Model(data.schema, fitting.model(), data.classes))

    @property
    def n_epochs_(self) -> int:
        return len(self.history_["loss"])

    @property
    def coefs_(self) -> list[np.ndarray]:
        return [weights for weights, _ in self._net().layers]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return [bias for _, bias in self._net().layers]

    def to_model(self) -> Model:
        params = self.get_params(deep=False) | {"log_dir": None}
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        params |= {name: tuple(value) for name, value in params.items() if isinstance(value, range)}
        model, attributes = self._model(), {"history_": self.history_, "best_epoch_": self.best_epoch_}
        return replace(
            model, origin={"name": type(self).__name__, "params": params, "attributes": attributes}
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = self.preprocess is not None
        return tags

    def _net(self) -> NetPredictor:
        return self._model().net  # type: ignore[return-value]

    def _dropout(self) -> tuple[float, ...]:
        return self._settings().recipe.dropout

    def _settings(self) -> NetSettings:
        return NetSettings.of(vars(self), is_classifier(self))

    def _start(
        self, blueprint: Blueprint, prepared: Prepared, seed: int, *rows: np.ndarray | None
    ) -> Fitting:
        training = Training(blueprint, Split(prepared.examples, *rows), seed, training_threads(self.n_jobs))
        return Fitting(training, prepared, self.log_dir)

    def _hold_back(self, data: Dataset) -> tuple[Dataset, np.ndarray, np.ndarray | None]:
        data = data.in_standard_order() if self.shuffle else data
        if self.patience is None or len(data) < _MIN_ROWS_TO_SPLIT:
            return data, np.arange(len(data)), None
        return data, *holdout(data.rows, self.validation_fraction, seed_of(self.random_state))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None) -> Self:
        if self.class_weight == "balanced":
            raise InputError("partial_fit cannot know the classes' shares: give class_weight as a dict.")
        settings, net = self._settings(), self._net() if hasattr(self, "model_") else None
        data = _like(
            self._requested() if net is None else self.features_,
            classes,
            X,
            y,
            is_classifier(self),
            sample_weight,
        )
        data.check_classes()
        rows = np.arange(len(data))
        encoder = Encoder.learn(data.table, rows, settings.encoding) if net is None else net.encoder
        target = settings.learn_target(data, rows)
        if target is not None and net is not None and net.target is not None:
            target = _carried_on(net.target, target)
        prepared = prepare(data, encoder, target, class_factors(data, rows, self.class_weight))
        return self.adopt(data, self._train_one_epoch(settings, prepared, net))

    def _train_one_epoch(
        self, settings: NetSettings, prepared: Prepared, model: NetPredictor | None
    ) -> Fitting:
        recipe = settings.recipe_for(
            prepared, len(prepared.examples), epochs=1, patience=None, schedule="constant"
        )
        seed = seed_of(self.random_state)
        # An epoch that fails or is interrupted leaves the last good weights to go on from.
        fitting, self._unfinished = getattr(self, "_unfinished", None), None
        if fitting is not None and fitting.trains_like(recipe, any_batch=self.batch_size == "auto"):
            fitting.train_once_on(prepared)
        else:
            blueprint = settings.blueprint(recipe, prepared, None if model is None else model.layers)
            fitting = self._start(blueprint, prepared, seed)
            fitting.earlier_history = {} if model is None else self.history_
            fitting.advance()
        self._unfinished = fitting
        return fitting


def _carried_on(earlier: TargetScale, latest: TargetScale) -> TargetScale:
    """The earlier scale, without a floor that the latest targets lie below."""
    if earlier.link != latest.link:
        raise InputError("partial_fit cannot go on with a loss of another kind. Call fit.")
    if earlier.floor is None or latest.floor is None or len(earlier.floor) != len(latest.floor):
        return replace(earlier, floor=None)
    return replace(earlier, floor=np.minimum(earlier.floor, latest.floor))


def _like(
    schema: Schema | Requested,
    classes: np.ndarray | None,
    X: Any,
    y: Any,
    has_classes: bool,
    weights: Any = None,
) -> Dataset:
    """Rows by a schema and classes that are known already, where they are."""
    y = label_vector(y) if has_classes else regression_target(y)
    data = Dataset.of(X, y, None, weights).without_weightless_rows()
    schema, table = (
        Schema.learn(data.X, schema) if isinstance(schema, Requested) else (schema, schema.transform(data.X))
    )
    data = replace(data, schema=schema, table=table)
    if classes is None:
        return data.with_encoded_target(has_classes)
    return replace(data, classes=classes, encoded=class_positions(classes, data.y))


def _with_validation_rows(data: Dataset, X_val: Any, y_val: Any) -> tuple[Dataset, np.ndarray, np.ndarray]:
    if X_val is None or y_val is None:
        raise InputError("Give both X_val and y_val, or neither.")
    if (lengths := (count_rows(X_val), count_rows(y_val)))[0] != lengths[1]:
        raise InputError("Lengths differ: X_val has {} rows and y_val has {}.".format(*lengths))
    val = _like(data.schema, data.classes, X_val, y_val, data.classes is not None)
    if data.encoded[0].size != val.encoded[0].size:
        raise InputError(f"y has shape {data.encoded.shape}, but y_val has shape {val.encoded.shape}.")
    encoded = np.concatenate([data.encoded, val.encoded.reshape(-1, *data.encoded.shape[1:])])
    weights = (
        None if data.weights is None else np.append(data.weights, np.full(len(val), data.weights.mean()))
    )
    both = replace(data, table=data.table.followed_by(val.table), encoded=encoded, weights=weights)
    return both, np.arange(len(data)), np.arange(len(data), len(both))


class NetClassifier(ModelClassifier, BaseNet):
    __doc__ = with_shared_docs(
        NetParameters,
        "A feed-forward net with one output a class, trained on softmax cross-entropy.",
        """
        >>> from sklearn.datasets import load_digits
        >>> from fleetfit import NetClassifier
        >>> X, y = load_digits(return_X_y=True)
        >>> NetClassifier(hidden=(64,), dropout=0.1, random_state=0).fit(X, y).score(X, y) > 0.9
        True
        """,
    )

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows, at a constant learning rate and with none held back.

        The first call learns the preprocessing, and the classes unless `classes` lists them.
        """
        given = None if classes is None else encode_labels(classes)[0]
        known: Any = getattr(self, "classes_", given)
        if given is not None and not np.array_equal(given, known):
            raise InputError(f"classes is {given.tolist()}, but the net was started with {known.tolist()}.")
        return self._partial_fit(X, y, sample_weight, known)


class NetRegressor(RegressorMixin, BaseNet):
    __doc__ = with_shared_docs(
        NetParameters,
        "A feed-forward net for one or more regression targets. `loss` says what it trains on.",
        """
        >>> from sklearn.datasets import load_diabetes
        >>> from fleetfit import NetRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> NetRegressor(hidden=(32,), random_state=0).fit(X, y).predict(X[:2]).shape
        (2,)
        """,
    )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows, at a constant learning rate and with none held back.

        The first call learns the preprocessing.
        """
        return self._partial_fit(X, y, sample_weight, None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
