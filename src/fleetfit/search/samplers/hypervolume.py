"""For several objectives: the candidate that a model of the trials expects to add most to the front."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fleetfit.evaluate.pareto import best_first, is_on_front
from fleetfit.search.range_forms import Drawn
from fleetfit.search.samplers.base import Sampler, Score
from fleetfit.search.samplers.gaussian_process import GaussianProcess, Kernel, fit_kernel
from fleetfit.search.space import Record, Space

_MAX_TRIALS, _LATEST_KEPT = 150, 50  # The model's cost grows with the cube of its trials.
_GROWTH_TO_REFIT = 1.1
_LEADERS = 20  # the best trials, from which candidates are bred
_MAX_OPTIONAL_AXES = 2
_ROUNDS, _BROOD, _SHORTLIST = 6, 48, 8
_RAYS, _DRAWS = 48, 12
_UNUSED = 0.5  # where the model puts an axis that a trial lacks, such as the width of a further layer
# How far behind the front the reference point lies, as a share of all scores' range. A far one rewards
# lengthening the front. With over two objectives it would draw nearly all trials to the front's edges.
_FAR_MARGINS, _NEAR_MARGINS = (0.4, 1.0), (0.05, 0.2)


class _Prior(NamedTuple):
    """What the first `n_trials` say of the axes that matter, and of each objective's smoothness."""

    n_trials: int
    axes: np.ndarray
    kernels: list[Kernel]


class HypervolumeSampler(Sampler):
    """Expected hypervolume improvement, with a Gaussian process for each objective.

    Like TPE's, its proposals depend on nothing but the trials, so that a resumed search repeats exactly.
    """

    def __init__(self, space: Space, seed: int, objectives: Sequence[str]) -> None:
        super().__init__(space, seed, objectives)
        self._units: list[np.ndarray] = []  # NaN on the axes that a trial lacks
        self._points: list[Score] = []
        self._prior = _Prior(0, np.empty(0, int), [])
        self._choices = np.array([axis.range.unordered_size for axis in space.axes], int)

    def _learn(self, number: int, record: Record, score: Score) -> None:
        if not np.isnan(units := self._place(record)).all():
            self._units.append(units)
            self._points.append(score)

    def _suggestions(self, number: int) -> Iterator[Record]:
        if not np.isfinite(np.array(self._points)).any():
            return
        rng, (units, points) = self._rng("hypervolume", number), self._history(len(self._points))
        _, axes, kernels = self._updated_prior()
        models = [
            GaussianProcess(kernel, self._features(units, axes), scores)
            for kernel, scores in zip(kernels, points.T, strict=True)
        ]
        improvement = _Improvement(models, points, rng)
        brood, gains = units[best_first(points)[:_LEADERS]], np.empty(0)
        records: list[Record] = []
        for _ in range(_ROUNDS):
            new_records, new = self._mutants(brood, axes, rng)
            records, brood = [*records, *new_records], np.vstack([brood[: len(records)], new])
            gains = np.append(gains, improvement(self._features(new, axes)))
            best = np.argsort(-gains, kind="stable")[:_SHORTLIST]
            records, brood, gains = [records[each] for each in best], brood[best], gains[best]
        yield from records

    def _place(self, record: Record) -> np.ndarray:
        units = np.full(len(self.space.axes), np.nan)
        for axis, value in self.space.locate(record) or ():
            units[axis.index] = np.nan if isinstance(axis.range, Drawn) else axis.range.to_unit(value)
        return units

    def _features(self, units: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Choices have no order, so each has a column of its own."""
        units, sizes = units[:, axes], self._choices[axes]
        choices = [
            np.floor(units[:, [at]] * size) == np.arange(size) for at, size in enumerate(sizes) if size
        ]
        return np.hstack([np.nan_to_num(units[:, sizes == 0], nan=_UNUSED), *choices], dtype=float)

    def _history(self, n_trials: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the first so many trials, the best and the latest."""
        units, points = np.array(self._units[:n_trials]), np.array(self._points[:n_trials])
        if n_trials > _MAX_TRIALS:
            best = best_first(points[:-_LATEST_KEPT])[: _MAX_TRIALS - _LATEST_KEPT]
            kept = np.r_[best, -_LATEST_KEPT:0]
            units, points = units[kept], points[kept]
        front = is_on_front(points)
        return units, np.column_stack([_standardised(scores, front) for scores in points.T])

    def _updated_prior(self) -> _Prior:
        """Fitting the kernels is dear, so it is done each time that the trials have grown by a share.

        Of the axes that only some trials have, those few are modelled that the leaders use most. Dozens of
        deep layers would otherwise drown the rest.
        """
        n_trials = 1
        while (more := max(int(n_trials * _GROWTH_TO_REFIT), n_trials + 1)) <= len(self._points):
            n_trials = more
        if self._prior.n_trials != n_trials:
            units, points = self._history(n_trials)
            is_used = ~np.isnan(units)
            uses = is_used[best_first(points)[:_LEADERS]].sum(axis=0) + is_used.mean(axis=0)
            count = min(is_used.all(axis=0).sum() + _MAX_OPTIONAL_AXES, np.count_nonzero(uses))
            axes = np.argsort(-uses, kind="stable")[:count]
            kernels = [fit_kernel(self._features(units, axes), scores) for scores in points.T]
            self._prior = _Prior(n_trials, axes, kernels)
        return self._prior

    def _mutants(
        self, parents: np.ndarray, axes: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Record], np.ndarray]:
        """With their places. Each changes a few of the axes or many, by a small step or a large one."""
        mutants = parents[rng.integers(len(parents), size=_BROOD)]
        before, shape = mutants[:, axes], (_BROOD, len(axes))
        is_changed = rng.random(shape) < rng.uniform(1 / max(len(axes), 2), 0.8, (_BROOD, 1))
        stepped = before + rng.normal(size=shape) * 10 ** rng.uniform(-1.5, 0.2, (_BROOD, 1))
        moved = np.where(self._choices[axes] > 0, rng.random(shape), stepped)
        mutants[:, axes] = np.clip(np.where(is_changed, moved, before), 0, 1 - 1e-9)
        is_unused = np.isnan(mutants)
        records = list(map(self.space.at, np.where(is_unused, rng.random(mutants.shape), mutants).tolist()))
        # Which axes an objective will ask for is not known. The best guess is those of the parent.
        return records, np.where(is_unused & self.space.is_open, np.nan, list(map(self._place, records)))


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
        margin = rng.uniform(*_FAR_MARGINS if len(models) == 2 else _NEAR_MARGINS)
        self._reference = points[is_on_front(points)].min(axis=0) - margin * self._spans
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
