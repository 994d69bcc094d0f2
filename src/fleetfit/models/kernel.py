"""The kernel family's fitted models. `learners.kernel` makes them."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fleetfit.data.encoding import Encoder
from fleetfit.data.table import Table, row_blocks
from fleetfit.models.linear import link_terms
from fleetfit.models.predictor import Predictor


@dataclass(frozen=True, eq=False)
class BasisModel(Predictor):
    """A weighted sum of basis functions of the centred and scaled inputs."""

    encoder: Encoder
    centre: np.ndarray
    scales: np.ndarray
    coefficients: np.ndarray  # a row for each basis function
    base: np.ndarray  # the target's mean, or the classes' shares
    link: np.ndarray | None  # for classes: the weights of `link_terms`

    @abstractmethod
    def basis(self, inputs: np.ndarray) -> np.ndarray: ...

    def predict(self, table: Table) -> np.ndarray:
        # Coefficients of both signs cancel, so in float32 a row's result would vary with its neighbours.
        inputs = (self.encoder.to_dense(table).astype(np.float64) - self.centre) * self.scales
        blocks = (inputs[rows] for rows in row_blocks(len(inputs), 2 * len(self.coefficients)))
        sums = np.concatenate([self.basis(block) @ self.coefficients for block in blocks])
        fitted = sums.reshape(len(table), *self.base.shape) + self.base
        return fitted if self.link is None else softmax(link_terms(fitted, self.base) @ self.link, axis=1)


@dataclass(frozen=True, eq=False)
class RandomFeatures(BasisModel):
    """Its basis functions are drawn without a look at the rows, so none of them marks a row's place."""

    planes: np.ndarray

    def basis(self, inputs: np.ndarray) -> np.ndarray:
        return random_features(inputs, self.planes)


@dataclass(frozen=True, eq=False)
class KernelRidge(BasisModel):
    """As fleetfit 0.2 stored a kernel model. It holds the training rows, so it is read but never made."""

    points: np.ndarray

    def basis(self, inputs: np.ndarray) -> np.ndarray:
        return matern(inputs, self.points.astype(np.float64))[0]


def random_features(inputs: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """A constant, the inputs, and the distance to each plane: a column of an offset and then a normal."""
    features = np.empty((len(inputs), sum(planes.shape)))
    linear, distances = np.hsplit(features, [len(planes)])
    linear[:, 0], linear[:, 1:] = 1, inputs
    np.abs(linear @ planes, out=distances)
    return features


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
