"""Cross-fitted target and count encodings, of columns and of the pairs and triples that add to them."""

from collections.abc import Iterator
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import at_most
from fleetfit.data.table import Table
from fleetfit.learners.crossfit import CrossFit, target_columns
from fleetfit.models.features import Discrete, LevelStatistics, Lookup, joint_codes

Key = tuple[Discrete, ...]
Codes = dict[Discrete, np.ndarray]

MIN_ROWS = 2  # The mean of one row would be its target.
MAX_LEVELS_KEPT = 32  # A category of more is seen through its encodings alone, since trees overfit it.
_MAX_TARGETS, _MAX_COMBINED, _MAX_ROWS_TO_CHOOSE_BY = 4, 10, 60_000
_USUAL_JOINT_COLUMNS, _JOINT_COLUMNS_A_CATEGORY, _JOINT_CELLS = 32, 16, 3_000_000
_MIN_LEVELS_ENCODED, _MAX_CANDIDATE_COLUMNS = 12, 100
_PRIOR_ROWS = 15.0  # of the mean target, added to each level
_MIN_EVIDENCE, _MIN_NEW_EVIDENCE = 3.5, 2.0  # in standard errors
_MIN_ROWS_A_VALUE = 10
_ALIKE_FOR_EACH_UNLIKE = 10


def discrete_columns(table: Table) -> Codes:
    """The categories, and the number columns whose values recur as levels do, with their codes."""
    found = [Discrete(column, count + 2) for column, count in enumerate(table.level_counts)]
    for column, numbers in enumerate(table.numbers.T):
        values, counts = np.unique(numbers[~np.isnan(numbers)].astype(np.float32), return_counts=True)
        if 1 < len(values) <= len(table) / _MIN_ROWS_A_VALUE:
            found.append(Discrete(column, np.sum(counts >= MIN_ROWS).item() + 2, values[counts >= MIN_ROWS]))
    return {each: each.codes(table) for each in found}


def most_joint_columns(n_rows: int, level_counts: tuple[int, ...]) -> int:
    """Where levels are many, each pair's are rare, and it takes more pairs to cover the rows."""
    wanted = _JOINT_COLUMNS_A_CATEGORY * min(
        sum(count > MAX_LEVELS_KEPT for count in level_counts), _MAX_COMBINED
    )
    return max(_USUAL_JOINT_COLUMNS, min(wanted, _JOINT_CELLS // n_rows))


def learn_level_statistics(
    train: Dataset, cross: CrossFit, codes: Codes, most_columns: int
) -> Iterator[tuple[LevelStatistics, np.ndarray]]:
    """With their values on these rows."""
    if train.times is not None:  # Encodings lag behind new rows, so they serve only where levels cannot.
        codes = {
            each: own
            for each, own in codes.items()
            if each.values is None and each.size - 2 > MAX_LEVELS_KEPT
        }
    targets, some = (
        target_columns(train, _MAX_TARGETS),
        at_most(np.arange(len(train)), _MAX_ROWS_TO_CHOOSE_BY),
    )
    width = targets.shape[1] + 1
    choice = _Choice({each: own[some] for each, own in codes.items()}, cross.take(some), targets[some])
    keys = choice.keys(most_joint_columns(len(train), train.table.level_counts) // width)[
        : max(most_columns // width, 1)
    ]
    encoder = _TargetEncoder(cross, targets)
    if encoded := [encoder.lookup(key, codes) for key in keys]:
        yield LevelStatistics([lookup for lookup, _ in encoded]), np.hstack([values for _, values in encoded])


class _TargetEncoder:
    def __init__(self, cross: CrossFit, targets: np.ndarray) -> None:
        weights, self._fit_of_row = cross.weights[:, :, None], cross.fit_of_row
        # Each fit has its own mean, or in time order every level would show the drift.
        means = cross.weights.T @ targets / np.maximum(cross.weights.sum(axis=0), 1e-30)[:, None]
        self._summands = np.concatenate([weights > 0, weights, weights * (targets[:, None] - means)], axis=2)
        # Counts are scaled to all rows, or in time order they would be a clock.
        self._count_scales = len(targets) / np.maximum(np.count_nonzero(cross.weights, axis=0), 1)

    def held_out_means(self, levels: np.ndarray) -> np.ndarray:
        """`levels` number each row's from 0."""
        return _means(self._of_rows(self._sums(levels), levels))

    def lookup(self, key: Key, codes: Codes) -> tuple[Lookup, np.ndarray]:
        levels, known = pd.factorize(joint_codes(key, codes))
        sums = self._sums(levels)
        kept = np.flatnonzero(sums[:, -1, 0] >= MIN_ROWS)
        kept = kept[np.argsort(known[kept])]
        statistics = _statistics(np.pad(sums[kept, -1], [(0, 1), (0, 0)]), 1.0)
        values = _statistics(self._of_rows(sums, levels), self._count_scales[self._fit_of_row])
        return Lookup(key, known[kept], statistics), values

    def _sums(self, levels: np.ndarray) -> np.ndarray:
        """By level and fit: the rows, their weight, and their weighted targets."""
        members = sparse.csc_array((np.ones(len(levels), np.float32), levels, np.arange(len(levels) + 1)))
        return (members @ self._summands.reshape(len(levels), -1)).reshape(-1, *self._summands.shape[1:])

    def _of_rows(self, sums: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return sums.reshape(-1, sums.shape[2]).take(levels * sums.shape[1] + self._fit_of_row, axis=0)


def _means(sums: np.ndarray) -> np.ndarray:
    return sums[:, 2:] * ((sums[:, 0] >= MIN_ROWS) / (sums[:, 1] + np.float32(_PRIOR_ROWS)))[:, None]


def _statistics(sums: np.ndarray, count_scales: np.ndarray | float) -> np.ndarray:
    counts = np.log1p(np.where(sums[:, 0] >= MIN_ROWS, sums[:, 0] * count_scales, 0))
    return np.column_stack([_means(sums), counts.astype(np.float32)])


class _Choice:
    """Ranks keys by how surely their encodings explain what those taken so far have left of the target."""

    def __init__(self, codes: Codes, cross: CrossFit, targets: np.ndarray) -> None:
        self._codes, self._cross, self._residuals = codes, cross, targets.copy()
        self._encoder = _TargetEncoder(cross, targets)

    def keys(self, most_joint: int) -> list[Key]:
        """The most useful first."""
        alone = self._ranked([(each,) for each in list(self._codes)[:_MAX_CANDIDATE_COLUMNS]])
        singles = [
            (each,)
            for (each,), evidence in alone.items()
            if each.size > _MIN_LEVELS_ENCODED and (each.values is None or evidence > _MIN_EVIDENCE)
        ]
        singles += [(each,) for each in self._codes if (each,) not in alone and each.size > MAX_LEVELS_KEPT]
        leading = [each for (each,) in alone][:_MAX_COMBINED]
        for each in leading:
            self._take((each,), 0.0, 1.0)
        pairs = self._ranked(list(combinations(leading, 2)))
        triples = {
            tuple(each for each in leading if each in (*pair, third)): None
            for pair in list(pairs)[: most_joint // 4]
            for third in leading
            if third not in pair
        }
        joint = pairs | self._ranked([key for key in triples if prod(each.size for each in key) < 2**63])
        likely = sorted((key for key in joint if joint[key] > _MIN_EVIDENCE), key=lambda key: -joint[key])
        # Those that add to the better ones come first. The others are alike, but average out their noise.
        unlike = [key for key in likely[: 2 * most_joint] if self._take(key, _MIN_NEW_EVIDENCE, 0.5)]
        return (
            singles
            + list(dict.fromkeys(unlike + likely))[: min(most_joint, _ALIKE_FOR_EACH_UNLIKE * len(unlike))]
        )

    def _ranked(self, keys: list[Key]) -> dict[Key, float]:
        return dict(sorted(((key, self._fit(key)[0]) for key in keys), key=lambda pair: -pair[1]))

    def _take(self, key: Key, least_evidence: float, share: float) -> bool:
        evidence, explained = self._fit(key)
        if evidence > least_evidence:
            self._residuals -= share * explained
            self._encoder = _TargetEncoder(self._cross, self._residuals)
        return evidence > least_evidence

    def _fit(self, key: Key) -> tuple[float, np.ndarray]:
        levels = joint_codes(key, self._codes)
        is_compact = prod(each.size for each in key) <= len(levels)
        means = self._encoder.held_out_means(levels if is_compact else pd.factorize(levels)[0])
        agreement, size = float(np.vdot(means, self._residuals)), float(np.vdot(means, means)) + 1e-12
        noise = float(np.vdot(self._residuals, self._residuals)) / self._residuals.size + 1e-12
        return agreement / (size * noise) ** 0.5, means * min(agreement / size, 1.5)
