"""A classifier's labels and probabilities, from one pass over the rows where that is possible."""

from typing import Any

import numpy as np


def labels_and_probabilities(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    probabilities = np.asarray(model.predict_proba(X))
    if not type(model).__module__.startswith(("fleetfit.", "lightgbm.")):
        return np.asarray(
            model.predict(X)
        ), probabilities  # Others, such as SVC, need not pick the likeliest.
    factors = getattr(model, "class_factors_", None)
    weighed = probabilities if factors is None else (probabilities * factors).astype(probabilities.dtype)
    return model.classes_[weighed.argmax(axis=1)], probabilities
