"""What a saved model says of its target, whether it is a `Model` or a user's own estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fleetfit.data.targets import class_named
from fleetfit.models.model import Model


def classes_of(model: Any) -> np.ndarray | None:
    classes = model.classes if isinstance(model, Model) else getattr(model, "classes_", None)
    return None if classes is None else np.asarray(classes)


def spellings_of(model: Any) -> Mapping[int, str]:
    return model.spellings if isinstance(model, Model) else {}


def gives_probabilities(model: Any) -> bool:
    return model.has_probabilities if isinstance(model, Model) else hasattr(model, "predict_proba")


def class_of(model: Any, word: Any) -> Any:
    """The model's class that a user names."""
    classes = classes_of(model)
    return class_named(word, [] if classes is None else classes.tolist(), spellings_of(model))
