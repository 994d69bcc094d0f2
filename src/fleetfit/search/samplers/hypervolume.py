"""For several objectives: the candidate that a model of the trials expects to add most to the front."""

from collections.abc import Iterator, Sequence

import numpy as np

from fleetfit.evaluate.pareto import best_first, is_on_front
from fleetfit.search.range_forms import Drawn
from fleetfit.search.samplers.base import Sampler, Score
from fleetfit.search.samplers.gaussian_process import GaussianProcess, Kernel, fit_kernel
from fleetfit.search.space import Record, Space

_MAX_TRIALS, _LATEST_KEPT = 150, 50  # The model's cost grows with the cube of its trials.
_GROWTH_TO_REFIT = 1.25
_ROUNDS, _BROOD, _SHORTLIST = 3, 80, 8
_RAYS, _DRAWS = 48, 12
_INACTIVE = 0.5  # the place of an axis that a trial does not use, such as the width of a layer that it lacks
_REFERENCE_MARGIN = 0.2  # behind the front's worst, as a share of all scores' range


class HypervolumeSampler(Sampler):
    """Expected hypervolume improvement, with a Gaussian process for each objective.

    Like TPE's, its proposals depend on nothing but the trials, so that a resumed search repeats exactly.
    """

    def __init__(self, space: Space, seed: int, objectives: Sequence[str]) -> None:
        super().__init__(space, seed, objectives)
        self._units: list[np.ndarray] = []
        self._points: list[Score] = []
        self._kernels: tuple[int, list[Kernel]] = (
            0,
            [],
        )  # with the number of trials that they were fitted to
        self._choices = np.array([axis.range.unordered_size for axis in space.axes], int)
        self._drawn = np.array([isinstance(axis.range, Drawn) for axis in space.axes], bool)

    def _learn(self, number: int, record: Record, score: Score) -> None:
        if record and self.space.locate(record) is not None:
            self._units.append(self._place(record))
            self._points.append(score)

    def _suggestions(self, number: int) -> Iterator[Record]:
        if not np.isfinite(np.array(self._points)).any() or self._drawn.all():
            return
        rng, (units, points) = self._rng("hypervolume", number), self._history(len(self._points))
        models = [
            GaussianProcess(kernel, self._features(units), scores)
            for kernel, scores in zip(self._fitted_kernels(), points.T, strict=True)
        ]
        improvement = _Improvement(models, points, rng)
        brood = units[best_first(points)[: _BROOD // 4]]
        for _ in range(_ROUNDS):
            brood = np.vstack([brood, self._mutants(brood, rng)])
            brood = brood[np.argsort(-improvement(self._features(brood)), kind="stable")[:_SHORTLIST]]
        # Only now are values rounded, and the axes that a candidate does not use put back.
        records = [
            self.space.at(each) for each in np.where(self._drawn, rng.random(brood.shape), brood).tolist()
        ]
        gains = improvement(self._features(np.array([self._place(each) for each in records])))
        yield from (records[each] for each in np.argsort(-gains, kind="stable"))

    def _place(self, record: Record) -> np.ndarray:
        units = np.full(len(self.space.axes), _INACTIVE)
        for axis, value in self.space.locate(record) or ():
            units[axis.index] = axis.range.to_unit(value)
        return units

    def _features(self, units: np.ndarray) -> np.ndarray:
        """Choices have no order, so each has a column of its own."""
        choices = [
            (units[:, [axis]] * size).astype(int) == np.arange(size)
            for axis, size in enumerate(self._choices)
            if size
        ]
        return np.hstack([units[:, (self._choices == 0) & ~self._drawn], *choices], dtype=float)

    def _history(self, n_trials: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the first so many trials, the best and the latest."""
        units, points = np.array(self._units[:n_trials]), np.array(self._points[:n_trials])
        if n_trials > _MAX_TRIALS:
            best = best_first(points[:-_LATEST_KEPT])[: _MAX_TRIALS - _LATEST_KEPT]
            kept = np.r_[best, -_LATEST_KEPT:0]
            units, points = units[kept], points[kept]
        front = is_on_front(points)
        return units, np.column_stack([_standardised(scores, front) for scores in points.T])

    def _fitted_kernels(self) -> list[Kernel]:
        """Fitting them is the dear part, so it is done each time that the trials have grown by a share."""
        n_trials = 1
        while (more := max(int(n_trials * _GROWTH_TO_REFIT), n_trials + 1)) <= len(self._points):
            n_trials = more
        if self._kernels[0] != n_trials:
            units, points = self._history(n_trials)
            self._kernels = n_trials, [fit_kernel(self._features(units), scores) for scores in points.T]
        return self._kernels[1]

    def _mutants(self, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each changes a few axes or many, by a small step or a large one."""
        mutants = parents[rng.integers(len(parents), size=_BROOD)]
        is_used = (parents != _INACTIVE).any(axis=0)
        chances = np.where(is_used, 1, 0.1) * rng.uniform(1 / max(is_used.sum(), 2), 0.6, (_BROOD, 1))
        steps = rng.normal(size=mutants.shape) * 10 ** rng.uniform(-1.5, 0, (_BROOD, 1))
        moved = np.where(self._choices > 0, rng.random(mutants.shape), mutants + steps)
        return np.clip(np.where(rng.random(mutants.shape) < chances, moved, mutants), 0, 1 - 1e-9)


def _standardised(scores: np.ndarray, front: np.ndarray) -> np.ndarray:
    """Scores far below the front are drawn in, or a diverged fit would hide all other differences.

    A failed trial counts as the worst of the others.
    """
    if not (finite := scores[np.isfinite(scores)]).size or not np.ptp(finite):
        return np.where(np.isfinite(scores), 0.0, -1.0)
    scores = np.maximum(scores, finite.min())
    low = min(np.quantile(finite, 0.25), scores[front].min())
    spread = finite.max() - low or np.ptp(finite)
    scores = (np.maximum(scores, low) - low) / spread - np.log1p(np.maximum(low - scores, 0) / spread)
    return (scores - scores.mean()) / scores.std()


class _Improvement:
    """The hypervolume that a candidate is expected to add, up to a factor.

    A hypervolume is the mean, over rays from the reference point, of a power of the distance to the front
    (Golovin and Zhang, 2020). That serves for any number of objectives.
    """

    def __init__(self, models: list[GaussianProcess], points: np.ndarray, rng: np.random.Generator) -> None:
        self._models, self._spans = models, np.maximum(np.ptp(points, axis=0), 1e-9)
        self._reference = points[is_on_front(points)].min(axis=0) - _REFERENCE_MARGIN * self._spans
        rays = np.abs(rng.normal(size=(_RAYS, len(models))))
        self._rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
        self._draws = rng.normal(size=(_DRAWS, 1, len(models)))
        self._reached = self._reach(points).max(axis=0)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        means, deviations = np.transpose([model.predict(features) for model in self._models], (1, 2, 0))
        gains = self._reach(means + self._draws * deviations) - self._reached
        # Among those that no draw takes past the front, the nearest is the best.
        return np.maximum(gains, 0).mean(axis=(0, 2)) + 1e-9 * gains.max(axis=(0, 2))

    def _reach(self, points: np.ndarray) -> np.ndarray:
        sides = np.maximum(points - self._reference, 0) / self._spans
        along = [sides[..., [each]] / self._rays[:, each] for each in range(len(self._models))]
        return np.minimum.reduce(along) ** len(self._models)
