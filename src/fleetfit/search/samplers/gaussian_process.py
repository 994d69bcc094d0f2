"""Gaussian process regression with a Matérn 5/2 kernel and a length scale for each input.

scikit-learn's has no prior on the length scales, without which it overfits a few dozen trials of many
parameters, and it holds a matrix for each input while it fits them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

_MAX_ITERATIONS = 25
_LOG_BOUNDS = (-12.0, 8.0)


class Kernel(NamedTuple):
    lengths: np.ndarray
    variance: float
    noise: float

    def between(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariances, and their derivatives by minus half the squared distance."""
        distance = math.sqrt(5) * cdist(first / self.lengths, second / self.lengths)
        decay = self.variance * np.exp(-distance)
        return decay * (1 + distance + distance**2 / 3), decay * (1 + distance) * (5 / 3)

    def inverse(self, covariances: np.ndarray) -> tuple[np.ndarray, float]:
        """Of the covariances with the noise, and the logarithm of their determinant."""
        identity = np.eye(len(covariances))
        factor = cho_factor(covariances + self.noise * identity, check_finite=False)
        return cho_solve(factor, identity, check_finite=False), 2 * np.log(factor[0].diagonal()).sum()


def fit_kernel(X: np.ndarray, y: np.ndarray) -> Kernel:
    """The most probable one, for inputs in the unit cube and standardised targets."""
    means = _prior(X.shape[1])[0]
    bounds = [_LOG_BOUNDS] * len(means)
    options = {"maxiter": _MAX_ITERATIONS}
    return _kernel(
        minimize(negative_log_posterior, means, (X, y), jac=True, bounds=bounds, options=options).x
    )


def negative_log_posterior(logs: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Up to a constant, with its gradient. `logs` are the logarithms of a kernel's fields."""
    kernel, (means, variances) = _kernel(logs), _prior(X.shape[1])
    covariances, slopes = kernel.between(X, X)
    inverse, log_determinant = kernel.inverse(covariances)
    weights = inverse @ y
    by_covariance = (inverse - np.outer(weights, weights)) / 2
    by_distance, scaled = by_covariance * slopes, X / kernel.lengths
    by_lengths = 2 * (by_distance.sum(axis=0) @ scaled**2 - (scaled * (by_distance @ scaled)).sum(axis=0))
    gradient = [*by_lengths, (by_covariance * covariances).sum(), kernel.noise * by_covariance.trace()]
    pull = (logs - means) / variances
    return (y @ weights + log_determinant + pull @ (logs - means)) / 2, gradient + pull


def _prior(n_inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Log-normal. Length scales grow with the number of inputs, as Hvarfner and others (2024) advise."""
    return np.array([*[math.log(n_inputs) / 2] * n_inputs, 0, -4]), np.array([*[2.0] * n_inputs, 1, 2])


def _kernel(logs: np.ndarray) -> Kernel:
    return Kernel(np.exp(logs[:-2]), math.exp(logs[-2]), math.exp(logs[-1]))


class GaussianProcess:
    def __init__(self, kernel: Kernel, X: np.ndarray, y: np.ndarray) -> None:
        self._kernel, self._X = kernel, X
        self._inverse = kernel.inverse(kernel.between(X, X)[0])[0]
        self._weights = self._inverse @ y

    def predict(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of a new observation at each row."""
        covariances = self._kernel.between(X, self._X)[0]
        explained = ((covariances @ self._inverse) * covariances).sum(axis=1)
        unexplained = np.maximum(self._kernel.variance - explained, 0)
        return covariances @ self._weights, np.sqrt(unexplained + self._kernel.noise)
