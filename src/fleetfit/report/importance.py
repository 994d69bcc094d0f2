"""Which parameters matter: an additive model of the trials' ranks.

Ranks keep a few diverged trials from deciding the answer. Two things allow for adaptive samplers. All effects
are fitted together, so a parameter takes no credit for one that was moved along with it. And each part of a
range counts alike, however soon the sampler left it.
"""

from collections.abc import Sequence

import numpy as np

from fleetfit.report.dimensions import Dimension

_TRIALS_PER_DIMENSION = 2
_MIN_TRIALS = 6
_MAX_BINS = 10
_TRIALS_PER_BIN = 8
_PASSES = 12


def importances(dimensions: Sequence[Dimension], gains: np.ndarray) -> dict[str, float]:
    """The share of the variance in rank that each dimension explains alone, beyond what chance would."""
    is_enough = len(gains) >= max(_MIN_TRIALS, _TRIALS_PER_DIMENSION * len(dimensions))
    if not is_enough or len(dimensions) < 2 or np.ptp(gains) == 0:
        return {}
    ordered = np.sort(gains)
    ranks = np.searchsorted(ordered, gains, "left") + np.searchsorted(ordered, gains, "right")
    bins = [_bins(each) for each in dimensions]
    effects, residuals = _backfit(ranks - ranks.mean(), bins)
    freedoms = sum(len(np.unique(each)) - 1 for each in bins)
    noise = (residuals**2).sum() / max(len(gains) - 1 - freedoms, len(gains) / 2)
    variances = np.array([_variance(*pair, noise) for pair in zip(effects, bins, strict=True)])
    shares = variances / (variances.sum() + noise)
    return {dimensions[index].name: float(shares[index]) for index in np.argsort(-shares, kind="stable")}


def _bins(dimension: Dimension) -> np.ndarray:
    """Equal parts of the range, or its few values. Bin 0 holds the trials in which it is inactive."""
    n_active = dimension.active.sum()
    if dimension.levels or len(dimension.distinct) <= min(n_active / 2, _MAX_BINS):
        bins = np.searchsorted(dimension.distinct, dimension.values)
    else:
        count = min(max(n_active // _TRIALS_PER_BIN, 2), _MAX_BINS)
        bins = np.searchsorted(np.arange(1, count) / count, dimension.to_unit(dimension.values))
    return np.where(dimension.active, 1 + bins, 0)


def _backfit(values: np.ndarray, bins: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each bin's effect, and the residuals. Effects shrink as if each bin had one more trial with none."""
    effects = [np.zeros(bin_of.max() + 1) for bin_of in bins]
    for _ in range(_PASSES):
        for effect, bin_of in zip(effects, bins, strict=True):
            values = values + effect[bin_of]
            effect[:] = np.bincount(bin_of, values) / (np.bincount(bin_of) + 1)
            values = values - effect[bin_of]
    return effects, values


def _variance(effect: np.ndarray, bin_of: np.ndarray, noise: float) -> float:
    counts = np.bincount(bin_of)
    inactive = counts[0] / len(bin_of)
    weights = np.append(inactive, (1 - inactive) * (counts[1:] > 0) / np.count_nonzero(counts[1:]))
    by_chance = noise * (weights * (1 - weights)) @ (counts / (counts + 1) ** 2)
    return max(float(weights @ (effect - weights @ effect) ** 2 - by_chance), 0.0)
