"""A linear model's predictions as features. They are the compact form in which trees get a text."""

from collections.abc import Iterator

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.learners.crossfit import CrossFit, target_columns
from fleetfit.learners.linear import Design, Ridges
from fleetfit.models.linear import Linear

_MAX_SCORES, _MAX_STEPS = 24, 20
_ALPHA_OF_ALL, _ALPHA_OF_TERMS = 2.0, 0.7


def learn_linear_scores(train: Dataset, cross: CrossFit) -> Iterator[tuple[Linear, np.ndarray]]:
    """Those of a model of all columns, and of one of the texts alone, with their values on these rows."""
    (encoder, inputs, penalties), targets = Design.of(train.table), target_columns(train, _MAX_SCORES)
    first_term = encoder.numbers.width + encoder.categories.width
    alphas = {first_term: _ALPHA_OF_TERMS} if first_term < encoder.width else {}
    if train.times is None:  # In time order its fits would differ so much that trees could tell the time.
        alphas[0] = _ALPHA_OF_ALL
    solutions = []
    for first, alpha in alphas.items():
        ridges = Ridges(
            inputs[:, first:] if first else inputs, alpha * penalties[first:], targets, cross.weights
        )
        for _ in range(_MAX_STEPS):
            if not ridges.has_converged:
                ridges.step()
        coefficients, intercepts, fitted = ridges.solution()
        solutions.append((np.pad(coefficients, [(first, 0), (0, 0)]), intercepts, cross.held_out(fitted)))
    if solutions:
        coefficients, intercepts, values = map(np.hstack, zip(*solutions, strict=True))
        yield Linear(encoder, coefficients, intercepts), values
