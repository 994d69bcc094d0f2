"""A linear model of a net's inputs. `learners.linear` makes it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fleetfit.data.encoding import Encoder
from fleetfit.data.table import Table
from fleetfit.models.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    encoder: Encoder
    coefficients: np.ndarray  # a row for each input, and a column for each output
    intercepts: np.ndarray  # of shape () for a target of one dimension
    shares: np.ndarray | None = None  # for classes: their shares of the training rows
    link: np.ndarray | None = None  # for classes: the weights of `link_terms`

    def predict(self, table: Table) -> np.ndarray:
        # In float32 a row's sum would vary with the size of its batch.
        sums = self.encoder.scale * (self.encoder.transform(table) @ self.coefficients.astype(np.float64))
        fitted = sums.reshape(len(table), *self.intercepts.shape) + self.intercepts
        return fitted if self.shares is None else softmax(link_terms(fitted, self.shares) @ self.link, axis=1)


def link_terms(fitted: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A class's logit is a weighted sum of these. A ridge fit of its indicator may lie outside 0 to 1."""
    shares = np.broadcast_to(shares + 1e-4, fitted.shape)
    return np.stack([fitted, np.log(fitted.clip(0, 1) + 0.1 * shares), np.log(shares)], axis=-1)
