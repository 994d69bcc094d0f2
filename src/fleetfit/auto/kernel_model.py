"""A fitted kernel ridge regression. `families.kernel_ridge` makes one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from fleetfit.data.encoding import Encoder
from fleetfit.data.table import Table, row_blocks


@dataclass(frozen=True, eq=False)
class KernelRidge:
    plain_kind: ClassVar[str] = "kernel_ridge"

    encoder: Encoder
    centre: np.ndarray
    scales: np.ndarray
    points: np.ndarray  # the training rows, centred and scaled
    coefficients: np.ndarray  # a row for each
    base: np.ndarray  # the target's mean, or the classes' shares
    link: np.ndarray | None  # for classes: the weights of `link_terms`

    def predict(self, table: Table) -> np.ndarray:
        # Coefficients of both signs cancel, so in float32 a row's result would vary with its neighbours.
        inputs = (self.encoder.to_dense(table).astype(np.float64) - self.centre) * self.scales
        points, coefficients = self.points.astype(np.float64), self.coefficients.astype(np.float64)
        blocks = (inputs[rows] for rows in row_blocks(len(inputs), 2 * len(points)))
        sums = np.concatenate([matern(block, points)[0] @ coefficients for block in blocks])
        fitted = sums.reshape(len(table), *self.base.shape) + self.base
        return fitted if self.link is None else softmax(link_terms(fitted, self.base) @ self.link, axis=1)


def matern(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel (1 + d) exp(-d) of each pair's distance, and exp(-d), which gives its gradient."""
    distances = (-2 * rows) @ points.T
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", points, points)
    np.sqrt(np.abs(distances, out=distances), out=distances)
    decays = np.negative(distances)
    np.exp(decays, out=decays)
    distances += 1
    return np.multiply(distances, decays, out=distances), decays


def link_terms(fitted: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A class's logit is a weighted sum of these. A ridge fit of its indicator may lie outside 0 to 1."""
    shares = np.broadcast_to(shares + 1e-4, fitted.shape)
    return np.stack([fitted, np.log(fitted.clip(0, 1) + 0.1 * shares), np.log(shares)], axis=-1)
