"""Each kind of predictor in a graph. They give float64, with a column for each class or target."""

from functools import singledispatch

import numpy as np

from fleetfit.data.table import MAX_NUMBER
from fleetfit.errors import InputError
from fleetfit.models import features
from fleetfit.models.blend import Blend, Rescaled, Screened
from fleetfit.models.extrapolation import LEAST_GROWTH_FACTOR, Extrapolated, InTime
from fleetfit.models.kernel import BasisModel, KernelRidge, RandomFeatures
from fleetfit.models.linear import Linear
from fleetfit.models.net import NetPredictor
from fleetfit.models.onnx.encoding import decoded, encoded_columns, encoded_product, net_outputs
from fleetfit.models.onnx.graph import ML_DOMAIN, Tensor
from fleetfit.models.onnx.inputs import Rows
from fleetfit.models.onnx.trees import tree_sums
from fleetfit.models.predictor import Predictor
from fleetfit.models.trees import BoostedTrees, ExtraTrees


@singledispatch
def outputs(predictor: Predictor, rows: Rows) -> Tensor:
    name = type(getattr(predictor, "estimator", predictor)).__name__
    raise InputError(f"The model is another library's {name}, which fleetfit cannot write as ONNX.")


outputs.register(NetPredictor, net_outputs)


@outputs.register
def _(predictor: BoostedTrees, rows: Rows) -> Tensor:
    used, n_classes = predictor.trees.used, predictor.n_classes
    parts = [rows.numbers.columns(numbers)] if len(numbers := used[used < rows.width]) else []
    parts += [rows.codes(codes).cast(np.float64)] if len(codes := used[len(numbers) :] - rows.width) else []
    inputs = rows.numbers.graph.side_by_side(parts or [rows.zeros])
    sums = tree_sums(predictor.trees, inputs, n_classes if n_classes > 2 else 1)
    if n_classes:
        return (sums * [0, 1] if n_classes == 2 else sums).then("Softmax")
    return sums.then("Exp") if predictor.is_log else sums


@outputs.register
def _(predictor: ExtraTrees, rows: Rows) -> Tensor:
    inputs = encoded_columns(predictor.encoder, rows, predictor.trees.used, as_given=True)
    totals = tree_sums(predictor.trees, inputs, predictor.base.size) + predictor.base
    return totals / totals.summed(1, keepdims=True) if predictor.is_classifier else totals


@outputs.register
def _(predictor: Linear, rows: Rows) -> Tensor:
    sums = encoded_product(predictor.encoder, rows, predictor.coefficients.astype(np.float64))
    return _linked(sums + predictor.intercepts, predictor.shares, predictor.link)


@outputs.register(RandomFeatures)
@outputs.register(KernelRidge)
def _(predictor: BasisModel, rows: Rows) -> Tensor:
    inputs = encoded_columns(predictor.encoder, rows, np.arange(predictor.encoder.width))
    inputs = (inputs - predictor.centre) * predictor.scales
    if isinstance(predictor, RandomFeatures):
        linear = inputs.graph.side_by_side([rows.zeros + 1, inputs])
        basis = inputs.graph.side_by_side([linear, (linear @ predictor.planes).then("Abs")])
    else:
        points = predictor.points.astype(np.float64)  # type: ignore[attr-defined]
        squares = (
            inputs @ (-2 * points.T) + (inputs * inputs).summed(1, keepdims=True) + (points**2).sum(axis=1)
        )
        basis = ((distances := squares.then("Abs").then("Sqrt")) + 1) * (-distances).then("Exp")
    return _linked(basis @ predictor.coefficients + predictor.base, predictor.base, predictor.link)


def _linked(fitted: Tensor, shares: np.ndarray | None, link: np.ndarray | None) -> Tensor:
    """As `link_terms`."""
    if shares is None or link is None:
        return fitted
    shares = shares + 1e-4
    logs = (fitted.clipped(0, 1) + 0.1 * shares).then("Log")
    return (fitted * link[0] + logs * link[1] + np.log(shares) * link[2]).then("Softmax")


@outputs.register
def _(predictor: Rescaled, rows: Rows) -> Tensor:
    return decoded(predictor.target, outputs(predictor.model, rows))


@outputs.register
def _(predictor: Screened, rows: Rows) -> Tensor:
    return outputs(predictor.model, rows.narrowed(predictor.columns))


@outputs.register
def _(predictor: Blend, rows: Rows) -> Tensor:
    members = [outputs(each, rows) for each in predictor.models]

    def weighted(weights: list[float]) -> Tensor:
        first, *others = (each * weight for each, weight in zip(members, weights, strict=True))
        return first.then("Sum", *others)

    mean = weighted(predictor.weights)
    if predictor.anchor_weights is not None:
        anchor = weighted(predictor.anchor_weights)
        mean = mean.clipped(anchor - predictor.slack, anchor + predictor.slack)
    if (calibration := predictor.calibration) is None:
        return mean
    if not calibration.of_probabilities:
        return mean * calibration.slope + calibration.offset
    sharpened = mean.then("Pow", calibration.slope)
    smoothed = sharpened / sharpened.summed(1, keepdims=True) + calibration.offset
    return smoothed / smoothed.summed(1, keepdims=True)


@outputs.register
def _(predictor: Extrapolated, rows: Rows) -> Tensor:
    values = outputs(predictor.model, rows.clamped(predictor.lows, predictor.highs))
    if not len(columns := predictor.trending):
        return values
    numbers, lows, highs = rows.numbers.columns(columns), predictor.lows[columns], predictor.highs[columns]
    below, above = (numbers - lows).clipped(lows - highs, 0), (numbers - highs).clipped(0, highs - lows)
    slopes = predictor.slopes.reshape(2, len(columns), -1)
    return values + below.filled(0) @ slopes[0] + above.filled(0) @ slopes[1]


@outputs.register
def _(predictor: InTime, rows: Rows) -> Tensor:
    seen = rows.narrowed(predictor.numbers, predictor.categories).clamped(predictor.lows, predictor.highs)
    values = outputs(predictor.model, seen)
    if (trend := predictor.trend) is None:
        return values
    times = rows.numbers.columns([trend.column]).clipped(trend.low, trend.high)
    line = ((times - trend.centre) * trend.slope).filled(0)
    return values * (line + 1).then("Max", LEAST_GROWTH_FACTOR) if trend.is_growth else values + line


@outputs.register
def _(predictor: features.Generated, rows: Rows) -> Tensor:
    parts = [outputs(each, rows).cast(np.float32).cast(np.float64) for each in predictor.features]
    width = rows.width + sum(each.predict(rows.example).size for each in predictor.features)
    seen = rows.narrowed(np.arange(rows.width), predictor.categories)
    return outputs(predictor.model, seen.with_numbers([*rows.filled_columns, *parts], width))


@outputs.register
def _(predictor: features.LevelStatistics, rows: Rows) -> Tensor:
    found = []
    for lookup in predictor.lookups:
        codes = {each: _discrete_codes(each, rows) for each in lookup.columns}
        joint = features.joint_codes(lookup.columns, codes)
        found.append(_positions_in(lookup.levels, joint).look_up(lookup.statistics))
    return rows.numbers.graph.side_by_side(found).cast(np.float64)


def _discrete_codes(discrete: features.Discrete, rows: Rows) -> Tensor:
    if discrete.values is None:
        return rows.all_codes.columns(rows.categories[discrete.column]) + 1
    numbers = rows.numbers.columns(discrete.column).cast(np.float32)
    return _positions_in(discrete.values, numbers) + numbers.is_missing().cast(np.int64)


def _positions_in(known: np.ndarray, values: Tensor) -> Tensor:
    if not len(known):
        return values.cast(np.float64).is_missing().cast(np.int64) * 0
    keys = {"keys_floats": known.tolist()} if values.dtype == np.float32 else {"keys_int64s": known}
    positions = {"values_int64s": np.arange(len(known)), "default_int64": len(known)}
    return values.then("LabelEncoder", dtype=np.int64, domain=ML_DOMAIN, **keys, **positions)


@outputs.register
def _(predictor: features.GroupDistances, rows: Rows) -> Tensor:
    return _finite(rows.numbers.columns(predictor.columns) - outputs(predictor.means, rows))


@outputs.register
def _(predictor: features.Arithmetic, rows: Rows) -> Tensor:
    left, right = (
        rows.numbers.columns(predictor.lefts),
        rows.numbers.columns(predictor.rights) * predictor.factors,
    )
    results = left.graph.side_by_side(
        [left + right, left * right, left / right]
    )  # as `operations` numbers them
    count = len(predictor.operations)
    return _finite(results.columns(predictor.operations.astype(int) * count + np.arange(count)))


def _finite(values: Tensor) -> Tensor:
    return values.replaced(values.then("Abs") > MAX_NUMBER, np.nan)
