"""Kernel ridge regression that learns how much each input matters, for small tables.

It is the recursive feature machine of Radhakrishnan, Beaglehole, Pandit and Belkin (2024), with a diagonal
metric and a Matérn kernel. Its errors are unlike those of nets and trees, and it needs no early stopping.

A kernel model consists of its training rows. So what is kept is a model of random features that imitates it.
"""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.table import row_blocks
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.linear import fit_link
from fleetfit.learners.problem import Problem
from fleetfit.models.kernel import RandomFeatures, matern, random_features
from fleetfit.records import Stop, Task

_ENCODING = EncodingOptions(clip=3.0)
_WEIGHT_RANGE = (1e-9, 30)  # beyond it, float32 could not factor the matrix
_RELEVANCE_POWER = 0.35
_MAX_PLANES = 512
_OFFSET_SPREAD = 0.5  # of the planes from the centre, relative to the rows' own
_SAMPLES_PER_PLANE = 4
_JITTER = 0.3  # times the difference of two rows
_DISTILLATION_RIDGE = 0.04


def distillation_sizes(rows: int) -> tuple[int, int]:
    """How many planes, and made-up rows to fit them on. More planes than rows could trace single rows."""
    planes = min(rows, _MAX_PLANES)
    return planes, _SAMPLES_PER_PLANE * planes + rows


def _distil(
    points: np.ndarray, coefficients: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Random planes, and the coefficients with which their features imitate the kernel model.

    They are fitted on made-up rows, which are thrown away. Fitted on the real rows, the coefficients would
    satisfy equations that can be solved for some of those rows.
    """
    n_planes, n_samples = distillation_sizes(len(points))
    planes = random.standard_normal((1 + points.shape[1], n_planes), np.float32)
    planes[0] *= _OFFSET_SPREAD * np.sqrt(points.var(axis=0).sum())
    planes *= 2 / np.sqrt(n_planes)
    near, towards, away = random.integers(len(points), size=(3, n_samples))
    samples = points[near] + _JITTER * (points[towards] - points[away])
    blocks = (samples[rows] for rows in row_blocks(n_samples, len(points)))
    targets = np.concatenate([matern(block, points)[0] @ coefficients for block in blocks])
    features = random_features(samples, planes)
    gram = features.T @ features
    gram[np.diag_indices(len(gram))] += _DISTILLATION_RIDGE
    return planes, cho_solve((cholesky(gram), False), features.T @ targets)


class KernelFit(Fit):
    """A step solves the ridge regression, with each input scaled by the slopes of the step before."""

    _model: RandomFeatures

    def __init__(self, problem: Problem, task: Task) -> None:
        table = problem.data.table
        train, val = problem.split(task)
        weights = np.ones(len(train)) if problem.data.weights is None else problem.data.weights[train]
        self._weights = weights / weights.mean()
        self._val, self._params = table.take(val), task.candidate.params
        self._has_classes, targets = problem.data.classes is not None, problem.data.encoded[train]
        if problem.data.classes is not None:
            targets = np.eye(len(problem.data.classes))[targets]
        self._base = np.asarray(np.average(targets, axis=0, weights=weights))
        self._targets = (targets - self._base).reshape(len(train), -1)
        self._encoder = Encoder.learn(table, train, _ENCODING)
        inputs = self._encoder.to_dense(table.take(train))
        self._centre = inputs.mean(axis=0)
        self._inputs = inputs - self._centre
        self._random = np.random.default_rng(task.seed)
        self.total_steps = self._params["solves"]

    def advance(self, until: int | None, stop: Stop) -> None:
        relevance = np.ones(len(self._centre))
        while True:
            factor, decays = self._solve(relevance)
            self.step += 1
            if self.step == self.total_steps or stop.is_set():
                break
            relevance = self._squared_slopes(decays) ** _RELEVANCE_POWER
        link = self._link(factor) if self._has_classes else None
        planes, coefficients = _distil(self._points, self._coefficients, self._random)
        self._model = RandomFeatures(
            self._encoder, self._centre, self._scales, coefficients, self._base, link, planes
        )
        self.finished = self.step == self.total_steps

    def pauses(self) -> list[int]:
        return []

    def predictions(self) -> np.ndarray:
        return self._model.predict(self._val)

    def model(self) -> RandomFeatures:
        return self._model

    def _solve(self, relevance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fits the kernel model. Gives the kernel matrix's Cholesky factor, and its decays."""
        usual_distance = np.sqrt(2 * self._inputs.var(axis=0) @ relevance**2) or 1.0
        self._scales = (relevance / (usual_distance * self._params["bandwidth"])).astype(np.float32)
        self._points = points = self._inputs * self._scales
        kernel, decays = matern(points, points)
        kernel[np.diag_indices(len(points))] += self._params["ridge"] / self._weights.clip(*_WEIGHT_RANGE)
        factor = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        self._coefficients = cho_solve((factor, True), self._targets.astype(np.float32), check_finite=False)
        return factor, decays

    def _squared_slopes(self, decays: np.ndarray) -> np.ndarray:
        """Of the fitted function along each input, summed over the training rows and the outputs."""
        points, total = self._points, np.zeros(len(self._centre))
        for each in self._coefficients.T[: 1 if self._has_classes and len(self._base) == 2 else None]:
            slopes = decays @ (each[:, None] * points) - (decays @ each)[:, None] * points
            total += np.square(slopes, dtype=np.float64).sum(axis=0)
        return total * np.square(self._scales, dtype=np.float64)

    def _link(self, factor: np.ndarray) -> np.ndarray:
        """Fitted to what each training row would get if it were left out, which has a closed form."""
        inverse, _ = lapack.strtri(factor, lower=True, overwrite_c=True)
        indicators = self._targets + self._base
        left_out = indicators - self._coefficients / np.einsum("ij,ij->j", inverse, inverse)[:, None]
        return fit_link(left_out, self._base, indicators, self._weights)


class KernelLearner(Learner):
    def start(self, task: Task) -> Fit:
        return KernelFit(self.problem, task)
