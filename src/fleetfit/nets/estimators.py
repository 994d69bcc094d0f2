"""Feed-forward nets as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from fleetfit.data.targets import Labels, label_vector, quantity_array
from fleetfit.errors import InputError
from fleetfit.nets.base import BaseNet
from fleetfit.nets.model import NetModel
from fleetfit.nets.parameters import NetParameters


def _with_shared_docs(summary: str) -> str:
    return summary + "\n" + (NetParameters.__doc__ or "").partition("\n")[2]


class NetClassifier(ClassifierMixin, BaseNet):
    __doc__ = _with_shared_docs(
        "A feed-forward net with one output a class, trained on softmax cross-entropy."
    )

    plain_kind: ClassVar[str] = "net_classifier"

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows, at a constant learning rate and with none held back.

        The first call learns the preprocessing, and the classes unless `classes` lists them.
        """
        given = None if classes is None else Labels.learn(classes)[0].classes
        known: Any = getattr(self, "classes_", given)
        if given is not None and not np.array_equal(given, known):
            raise InputError(f"classes is {given.tolist()}, but the net was started with {known.tolist()}.")
        return self._partial_fit(X, y, sample_weight, known)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self._predict(X, NetModel.likeliest)
        return self.classes_.take(likeliest)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (rows, classes), in the order of `classes_`."""
        return self._predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted correctly. `y` may be one-hot."""
        return super().score(X, label_vector(y), sample_weight)

    def _truth(self, y: Any, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if classes is not None:
            return Labels(classes).encode(y), classes
        labels, codes = Labels.learn(y)
        return codes, labels.classes


class NetRegressor(RegressorMixin, BaseNet):
    __doc__ = _with_shared_docs(
        "A feed-forward net for one or more quantities, trained on mean squared error."
    )

    plain_kind: ClassVar[str] = "net_regressor"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows, at a constant learning rate and with none held back.

        The first call learns the preprocessing.
        """
        return self._partial_fit(X, y, sample_weight, None)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the target's units, with as many dimensions as it had."""
        return self._predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _truth(self, y: Any, classes: np.ndarray | None) -> tuple[np.ndarray, None]:
        return quantity_array(y), None
