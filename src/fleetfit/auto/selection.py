"""Greedy choice of a blend's weights (Caruana, Niculescu-Mizil, Crew and Ksikes, 2004)."""

import math
from collections.abc import Callable

import numpy as np

Penalties = Callable[[np.ndarray], np.ndarray]

_PICKS = 20
_MOST_BAGS = 16
_ROWS_IN_ALL_BAGS = 50_000
_LEAST_WEIGHT = 0.03


def greedy_weights(
    evidence: np.ndarray,
    importance: np.ndarray,
    penalties: Penalties,
    handicaps: np.ndarray | float = 0.0,
    costs: np.ndarray | None = None,
    most_cost: float = math.inf,
    picks: int = _PICKS,
) -> np.ndarray:
    """Add, with replacement, the model that lowers the loss most, and keep the best blend met on the way.

    `evidence` has a row for each model. Their `handicaps` add to the loss by their weights. The `costs` of
    the models in the blend stay within `most_cost`, which at least one of them must allow.
    """
    costs = np.zeros(len(evidence)) if costs is None else costs
    counts, total = np.zeros(len(evidence)), np.zeros_like(evidence[0])
    best_loss, best_counts = math.inf, counts
    for size in range(1, picks + 1):
        trial = evidence + total
        trial *= 1 / size
        losses = penalties(trial) @ importance + (np.sum(counts * handicaps) + handicaps) / size
        losses[(counts == 0) & (costs + costs[counts > 0].sum() > most_cost)] = np.inf
        pick = int(losses.argmin())
        counts[pick] += 1
        total += evidence[pick]
        if losses[pick] < best_loss or size == 1:
            best_loss, best_counts = losses[pick], counts.copy()
    return best_counts / best_counts.sum()


def bagged_weights(
    evidence: np.ndarray, importance: np.ndarray, penalties: Penalties, handicaps: np.ndarray | float = 0.0
) -> np.ndarray:
    """The mean of greedy choices on resampled rows, so that no model gets far on the luck of a few rows.

    Many rows leave little to luck, and get few resamples.
    """
    random = np.random.default_rng(0)
    bags = min(_ROWS_IN_ALL_BAGS // len(importance), _MOST_BAGS)
    draws = [random.exponential(size=len(importance)).astype(np.float32) for _ in range(bags)]
    weights = np.mean(
        [greedy_weights(evidence, importance * each, penalties, handicaps) for each in (1, *draws)], axis=0
    )
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0  # not worth their time in prediction
    return weights / weights.sum()
