"""Which parameters matter: an additive model of the trials' ranks.

Ranks keep a few diverged trials from deciding the answer. Fitting all effects together keeps a parameter from
taking credit for one that an adaptive sampler moved along with it.
"""

from collections.abc import Sequence

import numpy as np

from fleetfit.report.dimensions import Dimension

_FEWEST_TRIALS = 6
_MOST_BINS = 10
_TRIALS_PER_BIN = 8
_PASSES = 12


def importances(dimensions: Sequence[Dimension], gains: np.ndarray) -> dict[str, float]:
    """The share of the variance in rank that each dimension explains alone, beyond what chance would."""
    if len(gains) < _FEWEST_TRIALS or len(dimensions) < 2 or np.ptp(gains) == 0:
        return {}
    ordered = np.sort(gains)
    ranks = np.searchsorted(ordered, gains, "left") + np.searchsorted(ordered, gains, "right")
    residuals = (ranks - ranks.mean()) / ranks.std()
    bins = [_bins(each) for each in dimensions]
    effects = np.zeros((len(dimensions), len(gains)))
    for _ in range(_PASSES):
        for effect, bin_of in zip(effects, bins, strict=True):
            residuals += effect
            effect[:] = _bin_means(residuals, bin_of)
            residuals -= effect
    freedoms = np.array([len(np.unique(each)) - 1 for each in bins])
    noise = (residuals**2).sum() / max(len(gains) - 1 - freedoms.sum(), 1)
    shares = np.maximum(effects.var(axis=1) - noise * freedoms / len(gains), 0)
    shares /= max(shares.sum(), 1)
    return {dimensions[index].name: float(shares[index]) for index in np.argsort(-shares, kind="stable")}


def _bins(dimension: Dimension) -> np.ndarray:
    """Bin 0 holds the trials in which the dimension is inactive."""
    active = dimension.values[dimension.active]
    count = min(max(len(active) // _TRIALS_PER_BIN, 2), _MOST_BINS)
    is_grid = len(dimension.distinct) <= min(len(active) / 2, _MOST_BINS)
    if dimension.levels or is_grid:
        edges = dimension.distinct[1:]
    else:
        edges = np.quantile(active, np.arange(1, count) / count)
    return np.where(dimension.active, 1 + np.searchsorted(edges, dimension.values, "right"), 0)


def _bin_means(values: np.ndarray, bin_of: np.ndarray) -> np.ndarray:
    """Shrunk as if each bin had one more trial with no effect, which steadies a fit to few trials."""
    return (np.bincount(bin_of, values) / (np.bincount(bin_of) + 1))[bin_of]
