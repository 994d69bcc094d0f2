"""Whether shares of two samples differ by more than `chance` allows, and by enough to matter."""

import numpy as np
from scipy.special import ndtri, xlogy

_MIN_EFFECT = 0.2  # Cohen's h. It takes 50% to 60%, 10% to 17%, or none to 1%
_POINTS_APART = 16  # Neighbouring bins hold nearly the same evidence, and count as this many tests.

type _Numbers = np.ndarray | float


def have_shifted(
    new: np.ndarray, n_new: np.ndarray, old: np.ndarray, n_old: np.ndarray, chance: float
) -> np.ndarray:
    """For each column, from the shares of its values below some points."""
    at_a_point = is_significant(new, n_new, old, n_old, chance / _POINTS_APART).any(axis=0)
    return (at_a_point | _ranks_differ(new, n_new, old, n_old, chance)) & is_large(new, old).any(axis=0)


def has_risen(new: _Numbers, n_new: _Numbers, old: _Numbers, n_old: _Numbers, chance: float) -> np.ndarray:
    return (new > old) & is_large(new, old) & is_significant(new, n_new, old, n_old, chance)


def is_large(new: _Numbers, old: _Numbers) -> np.ndarray:
    first, second = (np.arcsin(np.sqrt(np.clip(each, 0, 1))) for each in (new, old))
    return 2 * np.abs(first - second) > _MIN_EFFECT


def is_significant(
    new: _Numbers, n_new: _Numbers, old: _Numbers, n_old: _Numbers, chance: float
) -> np.ndarray:
    """The likelihood-ratio test of two shares."""

    def likelihood(share: _Numbers) -> np.ndarray:
        share = np.clip(share, 0, 1)
        return xlogy(share, share) + xlogy(1 - share, 1 - share)

    pooled = (new * n_new + old * n_old) / (n_new + n_old)
    gain = n_new * likelihood(new) + n_old * likelihood(old) - (n_new + n_old) * likelihood(pooled)
    return 2 * gain > ndtri(chance / 2) ** 2


def _ranks_differ(
    new: np.ndarray, n_new: np.ndarray, old: np.ndarray, n_old: np.ndarray, chance: float
) -> np.ndarray:
    """Wilcoxon's test on the bins. It is the keener one for a shift of all values."""
    pooled = (new * n_new + old * n_old) / (n_new + n_old)
    shares = np.diff(pooled, axis=0, prepend=0, append=1)
    ranks = shares.cumsum(axis=0) - shares / 2 - 0.5
    gaps = (np.diff(new - old, axis=0, prepend=0, append=0) * ranks).sum(axis=0)
    variances = (shares * ranks**2).sum(axis=0) * (1 / n_new + 1 / n_old)
    return gaps**2 > ndtri(chance / 2) ** 2 * variances
