"""What an `Encoder` makes of the rows, and nets on top of that."""

from collections.abc import Callable

import numpy as np

from fleetfit.data.encoding import Encoder
from fleetfit.data.scaling import ColumnScale, SharedScale
from fleetfit.data.targets import MAX_LOGARITHM, TargetScale
from fleetfit.models.net import NetPredictor
from fleetfit.models.onnx.graph import PRIMITIVES, Tensor
from fleetfit.models.onnx.inputs import Rows

# Runtimes are fastest with their own operators. Any other activation is traced from its formula.
_NATIVE_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": lambda x: x.then("Elu"),
    "gelu": lambda x: x.then("Gelu"),
    "hard_sigmoid": lambda x: x.then("HardSigmoid", alpha=1 / 6),
    "leaky_relu": lambda x: x.then("LeakyRelu"),
    "mish": lambda x: x.then("Mish"),
    "relu": lambda x: x.then("Relu"),
    "selu": lambda x: x.then("Selu"),
    "sigmoid": lambda x: x.then("Sigmoid"),
    "silu": lambda x: x * x.then("Sigmoid"),
    "softplus": lambda x: x.then("Softplus"),
    "softsign": lambda x: x.then("Softsign"),
    "tanh": lambda x: x.then("Tanh"),
}


def net_outputs(net: NetPredictor, rows: Rows) -> Tensor:
    (weights, bias), *later = net.layers
    values = encoded_product(net.encoder, rows, weights) + bias
    activate = _NATIVE_ACTIVATIONS.get(net.activation) or net.activation_in(PRIMITIVES)
    for weights, bias in later:
        values = activate(values) @ weights + bias
    values = values.cast(np.float64)
    return values.then("Softmax") if net.target is None else decoded(net.target, values)


def decoded(target: TargetScale, outputs: Tensor) -> Tensor:
    values = outputs * target.deviation + target.mean
    if target.link == "sqrt":
        values = (roots := values.then("Max", 0)) * roots + target.floor
    elif target.link != "identity":
        values = values.then("Min", MAX_LOGARITHM).then("Exp") - (target.link == "log1p")
    return values if target.floor is None else values.then("Max", target.floor)


def encoded_product(encoder: Encoder, rows: Rows, weights: np.ndarray) -> Tensor:
    """The inputs times a matrix, in its type. A category's one-hot block is a look-up of one of its rows."""
    terms, dtype = [], weights.dtype.type
    if rows.width:
        terms.append(_scaled(rows, encoder.numbers).cast(dtype) @ weights[: encoder.numbers.width])
    if rows.categories:
        by_slot = np.pad(weights[encoder.numbers.width :], [(0, 1), (0, 0)])  # slot -1 finds the zeros
        terms.append(_slots(encoder, rows).look_up(by_slot).summed(1))
    return terms[0].then("Sum", *terms[1:])


def encoded_columns(encoder: Encoder, rows: Rows, columns: np.ndarray, as_given: bool = False) -> Tensor:
    """Some of the inputs, in rising order, as float64. `as_given` leaves out the encoder's `scale`."""
    first_slot, one_hot, parts = encoder.numbers.width, encoder.categories, []
    if len(numbers := columns[columns < first_slot]):
        scale = SharedScale(first_slot, 1.0) if as_given and encoder.passes_through else encoder.numbers
        parts.append(_scaled(rows, scale).columns(numbers))
    if len(slots := columns[columns >= first_slot] - first_slot):
        distinct, places = np.unique(one_hot.slots, return_index=True)
        owners = one_hot.starts.searchsorted(places[distinct.searchsorted(slots)] + 1, "right") - 1
        parts.append(_slots(encoder, rows).columns(owners).equals(slots))
    return rows.numbers.graph.side_by_side([each.cast(np.float64) for each in parts] or [rows.zeros])


def _slots(encoder: Encoder, rows: Rows) -> Tensor:
    return (rows.codes() + encoder.categories.starts).look_up(encoder.categories.slots)


def _scaled(rows: Rows, scale: SharedScale | ColumnScale) -> Tensor:
    (numbers,) = rows.filled_columns
    if isinstance(scale, SharedScale):
        return (numbers.filled(0) * np.float32(scale.factor)).cast(np.float32)
    scaled = (numbers.filled(scale.fills) - scale.shifts) * scale.factors
    parts = [scaled if scale.clip is None else scaled / (scaled * scaled / scale.clip**2 + 1).then("Sqrt")]
    if len(scale.flagged_columns):
        parts.append(numbers.columns(scale.flagged_columns).is_missing())
    if len((ramps := scale.ramps).columns):
        lines = (scaled.cast(np.float32).columns(ramps.columns) - ramps.centres) * ramps.slopes
        parts.append(lines.then("Max", ramps.lows).then("Min", ramps.highs))
    return numbers.graph.side_by_side([part.cast(np.float32) for part in parts])
