"""Straight lines that go on where the training rows end. Each is fitted beside the table's other columns."""

import numpy as np

from fleetfit.data.splits import at_most
from fleetfit.data.table import Table, dense
from fleetfit.models.extrapolation import Extrapolated, Trend
from fleetfit.models.predictor import Predictor

_MAX_ROWS, _MIN_ROWS_AN_INPUT = 5000, 5
_MAX_NUMBERS, _MAX_TRENDING, _MAX_LEVELS = 64, 32, 200
_MAX_CELLS_RANKED = 2_000_000
_KNOTS = (0, 0.15, 0.5, 0.85, 1)
_STANDARD_ERRORS = 4.0
_MAX_BEND = 3.0  # the ratio of the slope at an end to the one further in
_CONTROL_RIDGE, _TIME_RIDGE = 0.01, 0.003


def extrapolated(model: Predictor, table: Table, y: np.ndarray, left_alone: np.ndarray) -> Extrapolated:
    """The model with the range and the clean trends of its training rows, in all columns but those named.

    A column's effect is fitted as four straight pieces. It goes on past an end if the two pieces nearest
    that end have about the same slope, and chance explains neither.
    """
    lows, highs = _ranges(table)
    lows[left_alone], highs[left_alone] = -np.inf, np.inf
    rows = at_most(np.arange(len(table)), _MAX_ROWS)
    targets = y[rows].reshape(len(rows), -1)
    numbers, columns = _leading_numbers(table, rows, targets[:, 0])
    pieces = {at: _pieces(numbers[:, at]) for at, column in enumerate(columns) if column not in left_alone}
    most = min(_MAX_TRENDING, len(rows) // (_MIN_ROWS_AN_INPUT * len(_KNOTS)))
    pieces = dict([(at, each) for at, each in pieces.items() if each.shape[1] > 1][:most])
    slopes = np.zeros((2, len(pieces), targets.shape[1]))
    if pieces:
        controls = _controls(np.delete(numbers, list(pieces), axis=1), table.codes[rows])
        fitted, errors = _regress(np.hstack(list(pieces.values())), controls, targets)
        ends = np.cumsum([each.shape[1] for each in pieces.values()])
        starts = np.append(0, ends[:-1])
        for side, (outer, inner) in enumerate([(starts, starts + 1), (ends - 1, ends - 2)]):
            slopes[side] = _slope_past_the_end(fitted[outer], errors[outer], fitted[inner], errors[inner])
    has_trend = slopes.any(axis=(0, 2))
    trending = columns[list(pieces)][has_trend]
    return Extrapolated(
        model, lows, highs, trending, slopes[:, has_trend].reshape(2, len(trending), *y.shape[1:])
    )


def time_trend(
    table: Table, others: Table, y: np.ndarray, rows: np.ndarray, clock: int, is_growth: bool
) -> Trend:
    """Along the number column `clock`, on these rows, with the `others` columns held equal."""
    times = table.numbers[rows, clock].astype(np.float64)
    low, high = float(np.nanmin(times)), float(np.nanmax(times))
    rows = at_most(rows[~np.isnan(times)], _MAX_ROWS)
    times, targets = (
        table.numbers[rows, clock].astype(np.float64),
        y[rows].reshape(len(rows), -1).mean(axis=1),
    )
    inputs = _standardised(
        np.column_stack([times, _controls(_leading_numbers(others, rows, targets)[0], others.codes[rows])])
    )
    ridge = len(rows) * np.append(_TIME_RIDGE, np.full(inputs.shape[1] - 1, _CONTROL_RIDGE))
    slope = np.linalg.solve(inputs.T @ inputs + np.diag(ridge), inputs.T @ (targets - targets.mean()))[0]
    slope /= (times.std() or 1.0) * ((targets.mean() or 1.0) if is_growth else 1.0)
    return Trend(int(clock), float(times.mean()), float(slope), 2 * low - high, 2 * high - low, is_growth)


def _ranges(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """A column with no values has no bounds."""
    numbers = table.numbers
    if isinstance(numbers, np.ndarray):
        lows, highs = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    else:
        lows, highs = (dense(each).ravel() for each in (numbers.nanmin(axis=0), numbers.nanmax(axis=0)))
    return np.where(np.isnan(lows), -np.inf, lows.astype(float)), np.where(
        np.isnan(highs), np.inf, highs.astype(float)
    )


def _leading_numbers(table: Table, rows: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that go most with the rows' target, with gaps filled, and their columns. None that are sparse."""
    if not isinstance(numbers := table.numbers, np.ndarray):
        return np.empty((len(rows), 0)), np.empty(0, int)
    some = slice(None, None, len(rows) * numbers.shape[1] // _MAX_CELLS_RANKED + 1)
    strengths = np.abs((target[some] - target[some].mean()) @ _standardised(_filled(numbers[rows[some]])))
    columns = np.argsort(-strengths, kind="stable")[
        : min(_MAX_NUMBERS, len(rows) // (2 * _MIN_ROWS_AN_INPUT))
    ]
    return _filled(numbers[np.ix_(rows, columns)]), columns


def _filled(numbers: np.ndarray) -> np.ndarray:
    is_known = ~np.isnan(numbers)
    means = np.where(is_known, numbers, 0).sum(axis=0, dtype=np.float64) / np.maximum(is_known.sum(axis=0), 1)
    return np.where(is_known, numbers, means)


def _standardised(inputs: np.ndarray) -> np.ndarray:
    deviations = inputs.std(axis=0)
    return (inputs - inputs.mean(axis=0)) / np.where(np.ptp(inputs, axis=0) > 0, deviations, np.inf)


def _controls(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The numbers, and a flag for each of the commonest levels."""
    counted = [
        (count, column, code - 1)
        for column, own in enumerate(codes.T)
        for code, count in enumerate(np.bincount(own + 1))
        if 2 * _MIN_ROWS_AN_INPUT <= count < len(codes)
    ]
    commonest = sorted(counted, reverse=True)[: min(_MAX_LEVELS, len(codes) // (2 * _MIN_ROWS_AN_INPUT))]
    return np.column_stack([numbers, *(codes[:, column] == code for _, column, code in commonest)])


def _pieces(values: np.ndarray) -> np.ndarray:
    knots = np.unique(np.quantile(values, _KNOTS, method="nearest"))
    return values[:, None].clip(knots[:-1], knots[1:])


def _regress(inputs: np.ndarray, controls: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inputs' slopes, and standard errors (HC3) that allow for uneven noise and for rows far out."""
    design, centred = _standardised(np.hstack([inputs, controls])), targets - targets.mean(axis=0)
    influence = design @ np.linalg.inv(design.T @ design + 1e-6 * len(design) * np.eye(design.shape[1]))
    slopes = influence.T @ centred
    leverage = np.einsum("ij,ij->i", influence, design) + 1 / len(design)
    left_out = (centred - design @ slopes) / np.maximum(1 - leverage, 1e-3)[:, None]
    errors = np.sqrt(np.square(influence.T) @ np.square(left_out))
    deviations = inputs.std(axis=0)[:, None]
    return slopes[: len(deviations)] / deviations, errors[: len(deviations)] / deviations


def _slope_past_the_end(
    outer: np.ndarray, outer_error: np.ndarray, inner: np.ndarray, inner_error: np.ndarray
) -> np.ndarray:
    """One that is clearly falling off goes on falling off."""
    is_clear = (np.abs(outer) > _STANDARD_ERRORS * outer_error) & (
        np.abs(inner) > _STANDARD_ERRORS * inner_error
    )
    bend = np.divide(outer, inner, out=np.zeros_like(outer), where=is_clear)
    is_bent = np.abs(outer - inner) > 2 * np.hypot(outer_error, inner_error)
    slope = np.where(is_bent, outer * np.minimum(bend, 1), (outer + inner) / 2)
    return np.where((bend > 1 / _MAX_BEND) & (bend < _MAX_BEND), slope, 0.0)
