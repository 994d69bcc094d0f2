"""What the net classifier and regressor share: fitting, storage and export."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fleetfit.data.features import Features
from fleetfit.data.splits import Rows, holdout
from fleetfit.data.table import Table
from fleetfit.data.targets import check_same_length, weight_vector
from fleetfit.errors import InputError
from fleetfit.io.writing import write_atomically
from fleetfit.nets.cores import prediction_threads, training_threads
from fleetfit.nets.dataset import Dataset, Prepared
from fleetfit.nets.fitting import Fitting
from fleetfit.nets.model import NetModel
from fleetfit.nets.parameters import NetParameters
from fleetfit.nets.settings import NetSettings, seed_of

_FEWEST_ROWS_TO_SPLIT = 20


class BaseNet(NetParameters, ABC):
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
        settings = self._settings()
        features, table = Features.learn(X)
        dataset = self._dataset(table, y, sample_weight, None)
        if X_val is None and y_val is None:
            dataset, train, val = self._hold_back(dataset, groups, times)
        else:
            dataset, train, val = self._add_validation(dataset, features, X_val, y_val)
        coding = dataset.learn_coding(train, settings.encoding)
        prepared = dataset.prepare(*coding, dataset.class_factors(train, self.class_weight))
        recipe = settings.recipe_for(prepared, len(train), **({"patience": None} if val is None else {}))
        layers = settings.initial_layers(prepared)
        fitting = Fitting(recipe, layers, prepared, train, val, self.log_dir, training_threads(self.n_jobs))
        fitting.advance()
        self._unfinished: Fitting | None = None
        return self.adopt(features, dataset.classes, fitting)

    def adopt(self, features: Features, classes: np.ndarray | None, fitting: Fitting) -> Self:
        """Become the fitted estimator of a net that was trained elsewhere, as a search's are."""
        best_epoch = fitting.training.best_epoch or fitting.training.epoch
        return self._set_fitted(features, classes, fitting.model(), fitting.history(), best_epoch)

    @property
    def coefs_(self) -> list[np.ndarray]:
        return [weights for weights, _ in self._fitted_model().layers]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return [bias for _, bias in self._fitted_model().layers]

    def to_torch(self) -> Any:
        """The net as a `torch.nn.Sequential` in evaluation mode, with its preprocessing.

        It takes rows of numbers, which for a frame with text or dates come from `to_numbers`.
        It gives a classifier's logits, or a regressor's predictions of shape (rows, outputs).
        """
        from fleetfit.formats.torch_export import torch_module

        return torch_module(self._fitted_model(), self._settings(seed=0).recipe.dropout)

    def to_numbers(self, X: Any) -> np.ndarray:
        """`X` as the input of `to_torch()`'s module: number columns, then the categories' codes."""
        self._fitted_model()
        return self.features_.transform(X).joined()

    def to_onnx(self, path: str | os.PathLike[str], lenient: bool = False) -> None:
        """Write the net with its preprocessing as an ONNX model.

        With `lenient`, it also knows each level in upper, lower or title case, and padded with a space.
        """
        from fleetfit.formats.onnx_export import onnx_bytes

        nets = [(1.0, self._fitted_model())]
        write_atomically(
            Path(path), onnx_bytes(self.features_, nets, getattr(self, "classes_", None), lenient)
        )

    def to_plain(self) -> dict[str, Any]:
        params = self.get_params(deep=False)
        params["log_dir"] = None
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        params |= {name: tuple(value) for name, value in params.items() if isinstance(value, range)}
        return {
            "params": params,
            "model": self._fitted_model(),
            "features": self.features_,
            "classes": getattr(self, "classes_", None),
            "history": self.history_,
            "best_epoch": self.best_epoch_,
        }

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        return cls(**state.pop("params"))._set_fitted(**state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.preprocess is not None
        return tags

    @abstractmethod
    def _truth(self, y: Any, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The target as codes or quantities, and the classes, which are learned if they are not given."""

    def _settings(self, seed: int | None = None) -> NetSettings:
        seed = seed_of(self.random_state) if seed is None else seed
        return NetSettings.of(vars(self), is_classifier(self), seed)

    def _dataset(self, table: Table, y: Any, sample_weight: Any, classes: np.ndarray | None) -> Dataset:
        truth, classes = self._truth(y, classes)
        check_same_length(len(table), truth)
        return Dataset(table, truth, classes, weight_vector(sample_weight, len(table)))

    def _hold_back(self, dataset: Dataset, groups: Any, times: Any) -> tuple[Dataset, np.ndarray, Any]:
        is_ordered = groups is not None or times is not None
        if self.shuffle and not is_ordered:
            dataset = dataset.in_standard_order()
        counted = dataset.counted_rows()
        if self.patience is None or len(counted) < _FEWEST_ROWS_TO_SPLIT:
            return dataset, counted if self.shuffle else np.arange(len(dataset)), None
        labels = None if dataset.classes is None else dataset.truth
        rows = Rows.of(len(dataset), labels=labels, groups=groups, times=times).only(counted)
        return dataset, *holdout(rows, self.validation_fraction, seed_of(self.random_state))

    def _add_validation(
        self, dataset: Dataset, features: Features, X_val: Any, y_val: Any
    ) -> tuple[Dataset, np.ndarray, np.ndarray]:
        if X_val is None or y_val is None:
            raise InputError("Give both X_val and y_val, or neither.")
        table, (truth, classes) = features.transform(X_val), self._truth(y_val, dataset.classes)
        check_same_length(len(table), truth, ("X_val", "y_val"))
        both = dataset.followed_by(Dataset(table, truth, classes, None))
        return both, np.arange(len(dataset)), np.arange(len(dataset), len(both))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None) -> Self:
        if self.class_weight == "balanced":
            raise InputError("partial_fit cannot know the classes' shares: give class_weight as a dict.")
        settings, model = self._settings(), getattr(self, "model_", None)
        if model is None:
            features, table = Features.learn(X)
        else:
            features, table = self.features_, self.features_.transform(X)
        dataset = self._dataset(table, y, sample_weight, classes)
        rows = np.arange(len(dataset))
        encoder, target = (
            dataset.learn_coding(rows, settings.encoding) if model is None else (model.encoder, model.target)
        )
        prepared = dataset.prepare(encoder, target, dataset.class_factors(rows, self.class_weight))
        fitting = self._train_one_epoch(settings, prepared, model)
        history = fitting.history()
        return self._set_fitted(features, dataset.classes, fitting.model(), history, len(history["loss"]))

    def _train_one_epoch(self, settings: NetSettings, prepared: Prepared, model: NetModel | None) -> Fitting:
        recipe = settings.recipe_for(
            prepared, len(prepared.examples), epochs=1, patience=None, schedule="constant"
        )
        # An epoch that fails or is interrupted leaves the last good weights to go on from.
        fitting, self._unfinished = getattr(self, "_unfinished", None), None
        if fitting is not None and fitting.trains_like(recipe, any_batch=self.batch_size == "auto"):
            fitting.train_once_on(prepared)
        else:
            layers = settings.initial_layers(prepared) if model is None else model.layers
            threads = training_threads(self.n_jobs)
            fitting = Fitting(recipe, layers, prepared, log_dir=self.log_dir, threads=threads)
            fitting.earlier_history = {} if model is None else self.history_
            fitting.advance()
        self._unfinished = fitting
        return fitting

    def _set_fitted(
        self,
        features: Features,
        classes: np.ndarray | None,
        model: NetModel,
        history: dict[str, np.ndarray],
        best_epoch: int,
    ) -> Self:
        self.features_, self.model_, self.history_ = features, model, history
        self.n_epochs_, self.best_epoch_ = len(history["loss"]), best_epoch
        self.n_features_in_ = len(features.kinds)
        if classes is not None:
            self.classes_ = classes
        if features.names is not None:
            self.feature_names_in_ = np.array(features.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _fitted_model(self) -> NetModel:
        try:
            return self.model_
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.") from None

    def _predict(self, X: Any, method: Callable[..., np.ndarray] = NetModel.predict) -> np.ndarray:
        model, table = self._fitted_model(), self.features_.transform(X)
        useful = model.useful_threads(len(table))
        return method(model, table, 1 if useful == 1 else min(useful, prediction_threads(self.n_jobs)))
