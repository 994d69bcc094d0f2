"""Ridge regression on a net's inputs, for texts and for categories of many levels.

Classes are fitted as indicators, and a link that is fitted out of fold turns those into probabilities. On
text that does better than logistic regression, and all its fits share each pass over the rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.splits import at_most
from fleetfit.data.table import Matrix, Table
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.crossfit import CrossFit
from fleetfit.learners.problem import Problem
from fleetfit.models.linear import Linear, link_terms
from fleetfit.records import Stop, Task

LINK_FOLDS = 3
_ENCODING = EncodingOptions(clip=3.0, max_terms=1_000_000)
_PENALTY_OF_A_COLUMN = 4  # times that of a term, whose values are smaller
_PRECONDITIONING, _TOLERANCE = 0.1, 1e-5
_PLAIN_LINK = np.array([0.0, 1.0, 0.0])  # the fitted shares, as they are
_LINK_PENALTY = 0.3
_MAX_LINK_VALUES = 100_000


class Design(NamedTuple):
    """Training rows as a linear model's inputs, with each input's share of the penalty."""

    encoder: Encoder
    inputs: Matrix
    penalties: np.ndarray

    @classmethod
    def of(cls, table: Table) -> "Design":
        encoder = Encoder.learn(table, None, _ENCODING)
        is_term = np.arange(encoder.width) >= encoder.numbers.width + encoder.categories.width
        inputs = encoder.transform(table).astype(np.float32, copy=False)
        inputs = inputs if encoder.scale == 1 else inputs * np.float32(encoder.scale)
        return cls(encoder, inputs, np.where(is_term, 1, _PENALTY_OF_A_COLUMN).astype(np.float32))


class Ridges:
    """A ridge regression of each target under each column of weights, solved together by conjugate gradients.

    Attributes
    ----------
    coefficients : array of shape (inputs, fits × targets)
    """

    def __init__(
        self, inputs: Matrix, penalties: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> None:
        self._inputs, self._penalties, self._shape = (
            inputs,
            penalties[:, None],
            (weights.shape[1], targets.shape[1]),
        )
        self._weights, self._targets = (
            weights.repeat(targets.shape[1], axis=1),
            np.tile(targets, weights.shape[1]),
        )
        self._totals = np.maximum(self._weights.sum(axis=0, dtype=np.float64), 1e-30).astype(np.float32)
        squares = (inputs.power(2) if sparse.issparse(inputs) else inputs**2).T @ weights[:, -1]
        self._scales = 1 / (self._penalties + _PRECONDITIONING * squares[:, None])
        self._residuals = self._gathered(self._targets)
        self._directions = self._scales * self._residuals
        self._sizes = self._first_sizes = _dots(self._residuals, self._directions)
        self.coefficients = np.zeros_like(self._residuals)

    @property
    def has_converged(self) -> bool:
        return bool((self._sizes <= _TOLERANCE * self._first_sizes).all())

    def step(self) -> None:
        moved = self._gathered(self._inputs @ self._directions) + self._penalties * self._directions
        lengths = _ratios(self._sizes, _dots(self._directions, moved))
        self.coefficients += lengths * self._directions
        self._residuals -= lengths * moved
        scaled = self._scales * self._residuals
        earlier, self._sizes = self._sizes, _dots(self._residuals, scaled)
        self._directions = scaled + _ratios(self._sizes, earlier) * self._directions

    def solution(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last fit's coefficients and intercepts, and values of shape (rows, fits, targets)."""
        sums, last = self._inputs @ self.coefficients, slice(-self._shape[1], None)
        intercepts = _dots(self._weights, self._targets - sums) / self._totals
        fitted = (sums + intercepts).reshape(-1, *self._shape)
        return self.coefficients[:, last].copy(), intercepts[last].astype(np.float64), fitted

    def _gathered(self, values: np.ndarray) -> np.ndarray:
        """Centring the values stands for an intercept."""
        return self._inputs.T @ (self._weights * (values - _dots(self._weights, values) / self._totals))


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)


def _ratios(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 1e-30)


def fit_link(
    fitted: np.ndarray, shares: np.ndarray, indicators: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """From the classes' fitted indicators on rows that did not teach them."""
    terms = link_terms(fitted, shares)

    def loss_and_slope(link: np.ndarray) -> tuple[float, np.ndarray]:
        logs, departure = log_softmax(terms @ link, axis=1), link - _PLAIN_LINK
        loss = -weights @ (logs * indicators).sum(axis=1) + _LINK_PENALTY / 2 * departure @ departure
        slope = (weights[:, None] * (np.exp(logs) - indicators)).ravel() @ terms.reshape(-1, len(link))
        return loss, slope + _LINK_PENALTY * departure

    return minimize(loss_and_slope, _PLAIN_LINK, jac=True, method="L-BFGS-B").x


class LinearFit(Fit):
    """A step is one of conjugate gradients."""

    _model: Linear

    def __init__(self, problem: Problem, task: Task) -> None:
        data, params = problem.data, task.candidate.params
        train, val = problem.split(task)
        self._val, self._encoded, self._classes = data.table.take(val), data.encoded[train], data.classes
        n_folds = 0 if data.classes is None else LINK_FOLDS
        self._cross = CrossFit.of(data.rows.only(train), problem.weights_of(train), task.seed, n_folds)
        self._encoder, inputs, penalties = Design.of(data.table.take(train))
        if data.classes is None:
            targets, weights = self._encoded.reshape(len(train), -1), self._cross.weights[:, -1:]
        else:  # Of two classes, one says all.
            targets, weights = (
                self._indicators(slice(None))[:, int(len(data.classes) == 2) :],
                self._cross.weights,
            )
        self._ridges = Ridges(inputs, params["alpha"] * penalties, targets.astype(np.float32), weights)
        self.total_steps = params["max_iter"]

    def advance(self, until: int | None, stop: Stop) -> None:
        while not self.finished and not (self.step and stop.is_set()):
            self._ridges.step()
            self.step += 1
            self.finished = self.step >= self.total_steps or self._ridges.has_converged
        self._model = self._finished_model()

    def pauses(self) -> list[int]:
        return []

    def predictions(self) -> np.ndarray:
        return self._model.predict(self._val)

    def model(self) -> Linear:
        return self._model

    def _indicators(self, rows: np.ndarray | slice) -> np.ndarray:
        assert self._classes is not None
        return self._encoded[rows, None] == np.arange(len(self._classes))

    def _finished_model(self) -> Linear:
        coefficients, intercepts, fitted = self._ridges.solution()
        if self._classes is None:
            return Linear(self._encoder, coefficients, intercepts.reshape(self._encoded.shape[1:]))
        held_out, weights = self._cross.held_out(fitted), self._cross.weights[:, -1]
        if len(self._classes) == 2:
            coefficients, intercepts = (
                coefficients * np.array([-1, 1], np.float32),
                np.append(1 - intercepts, intercepts),
            )
            held_out = np.hstack([1 - held_out, held_out])
        shares = np.bincount(self._encoded, weights, len(self._classes)) / weights.sum(dtype=np.float64)
        taught = np.flatnonzero(self._cross.weights.sum(axis=0)[self._cross.fit_of_row])
        rows = at_most(taught, _MAX_LINK_VALUES // len(shares))
        link = fit_link(held_out[rows], shares, self._indicators(rows), weights[rows])
        return Linear(self._encoder, coefficients, intercepts, shares, link)


class LinearLearner(Learner):
    def start(self, task: Task) -> Fit:
        return LinearFit(self.problem, task)
