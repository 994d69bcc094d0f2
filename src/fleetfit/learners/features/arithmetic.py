"""Sums, products and ratios of numbers, and distances from a group's mean. Small trees choose among them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import lightgbm as lgb
import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import at_most
from fleetfit.data.table import Table, map_blocks
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.crossfit import target_columns
from fleetfit.learners.features.levels import Codes
from fleetfit.learners.lightgbm import LightGBMLearner, table_source
from fleetfit.learners.memory import MemoryBudget
from fleetfit.learners.problem import Problem
from fleetfit.models.features import (
    PRODUCT,
    RATIO,
    SUM,
    Arithmetic,
    Discrete,
    GroupDistances,
    LevelStatistics,
    Lookup,
)
from fleetfit.models.predictor import Predictor
from fleetfit.records import FINAL, Candidate, Stop, Task

_MAX_OPERANDS, _MAX_CHOSEN, _MAX_ROWS_TO_CHOOSE_BY = 10, 28, 4000
_MAX_GROUPINGS, _MAX_GROUPED, _MIN_GROUPS, _MIN_ROWS_A_GROUP = 4, 6, 4, 5
_SAME_UNIT = 5  # Columns whose spreads differ by less than this factor are also added as they are.
_MAX_TARGETS, _ROUNDS, _BLOCK_ROWS = 3, 36, 4096
_TREES = {
    "learning_rate": 0.15,
    "num_leaves": 14,
    "max_bin": 15,
    "min_data_in_leaf": 15,
    "bin_construct_sample_cnt": 400,
    "max_cat_threshold": 8,
}


def learn_arithmetic(
    train: Dataset, codes: Codes, most_columns: int, seed: int
) -> Iterator[tuple[Predictor, np.ndarray]]:
    """With their values on these rows."""
    some = train.take(at_most(np.arange(len(train)), _MAX_ROWS_TO_CHOOSE_BY, seed))
    table, width = replace(some.table, terms=()), train.table.numbers.shape[1]
    varied = [
        column
        for column, values in enumerate(table.numbers.T)
        if len(np.unique(values[values == values])) > 2
    ]
    if not varied:
        return
    gains = _gains(some, table, 0.7, seed)
    operands = sorted(varied, key=lambda column: -gains[column])[:_MAX_OPERANDS]
    groupings = sorted(
        (each for each in codes if each.size >= _MIN_GROUPS + 2),
        key=lambda each: -gains[each.column + width * (each.values is None)],
    )
    grouped = [
        (column, each)
        for each in groupings[:_MAX_GROUPINGS]
        for column in operands[:_MAX_GROUPED]
        if each.values is None or each.column != column
    ]
    formulas = _formulas(table.numbers, operands)
    means = [_group_means(train.table.numbers[:, column], each, codes[each]) for column, each in grouped]

    def features(is_kept: np.ndarray) -> Iterator[Predictor]:
        of_formulas, of_groups = map(np.flatnonzero, np.split(is_kept, [len(formulas)]))
        if len(of_formulas):
            yield Arithmetic(*map(np.array, zip(*(formulas[each] for each in of_formulas), strict=True)))
        if len(of_groups):
            columns = np.array([grouped[each][0] for each in of_groups])
            yield GroupDistances(columns, LevelStatistics([means[each] for each in of_groups]))

    if not (count := len(formulas) + len(grouped)):
        return
    numbers = np.hstack([table.numbers, *(each.predict(table) for each in features(np.ones(count, bool)))])
    gains = _gains(some, replace(table, numbers=numbers), 0.3, seed)[width : width + count]
    is_best = np.argsort(np.argsort(-gains, kind="stable")) < min(
        _MAX_CHOSEN, most_columns, 3 * len(operands)
    )
    for feature in features(is_best & (gains > 0)):
        yield feature, map_blocks(feature.predict, replace(train.table, terms=()), _BLOCK_ROWS, 1)


def _formulas(numbers: np.ndarray, operands: list[int]) -> list[tuple[int, int, int, float]]:
    spreads = {column: float(np.nanstd(numbers[:, column], dtype=np.float64)) or 1.0 for column in operands}
    formulas = []
    for left, right in combinations(operands, 2):
        ratio = spreads[left] / spreads[right]
        factors = (ratio, -ratio, *((1.0, -1.0) if 1 / _SAME_UNIT < ratio < _SAME_UNIT else ()))
        formulas += [(SUM, left, right, factor) for factor in factors]
        formulas += [(PRODUCT, left, right, 1 / spreads[right]), (RATIO, left, right, 1 / spreads[right])]
    return formulas


def _group_means(values: np.ndarray, grouping: Discrete, codes: np.ndarray) -> Lookup:
    is_known = ~np.isnan(values)
    counts, sums = (np.bincount(codes[is_known], each) for each in (None, values[is_known]))
    levels = np.flatnonzero(counts >= _MIN_ROWS_A_GROUP)
    return Lookup((grouping,), levels, np.append(sums[levels] / counts[levels], np.nan)[:, None])


def _gains(rows: Dataset, table: Table, share_of_columns: float, seed: int) -> np.ndarray:
    """How much each of the table's columns lowers the error of boosted trees."""
    targets, gains = target_columns(rows, _MAX_TARGETS).T, []
    params = _TREES | {"n_estimators": _ROUNDS // len(targets), "feature_fraction": share_of_columns}
    for target in targets:
        data = Dataset(None, None, target, table=table)
        problem = Problem(data, [], Scoring({}), seed, MemoryBudget.of(data, 0))
        learner, task = LightGBMLearner(problem), Task(0, FINAL, Candidate(params, {}), seed)
        fit = learner.boost(task, learner.params_of(task), table_source(problem), str)
        fit.advance(None, Stop())
        gains.append(lgb.Booster(model_str=fit.model()).feature_importance("gain"))
    return np.sum(gains, axis=0)
