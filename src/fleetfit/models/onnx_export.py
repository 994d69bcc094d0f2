"""Nets with their preprocessing as an ONNX model, which runs without fleetfit."""

import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fleetfit.data.columns import Column
from fleetfit.data.scaling import ColumnScale, SharedScale
from fleetfit.data.schema import Schema
from fleetfit.data.targets import MAX_LOGARITHM
from fleetfit.models.net import NetPredictor
from fleetfit.models.onnx_graph import ML_DOMAIN, PRIMITIVES, Graph, Tensor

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
_SECONDS_PER_DAY = 86_400


def onnx_bytes(
    schema: Schema,
    weighted_nets: Sequence[tuple[float, NetPredictor]],
    classes: np.ndarray | None,
    lenient: bool = True,
    class_factors: np.ndarray | None = None,
) -> bytes:
    """The weighted sum of the nets' predictions. docs/export.md describes the inputs and outputs.

    `class_factors` multiply the probabilities when the label is chosen, as a tuned threshold does.
    """
    graph = Graph()
    codes: list[Tensor] = []
    if len(schema.numbers) == len(schema.columns):
        are_pixels = all(isinstance(net.encoder.numbers, SharedScale) for _, net in weighted_nets)
        numbers = [
            graph.input("X", np.float32 if are_pixels else np.float64, len(schema.columns) or schema.width)
        ]
    else:
        numbers, codes = _column_inputs(graph, schema, lenient)
    table = [graph.side_by_side(columns) if columns else None for columns in (numbers, codes)]
    first, *others = (_predictions(net, *table) * weight for weight, net in weighted_nets)
    _add_outputs(graph, first.then("Sum", *others), weighted_nets[0][1], classes, class_factors)
    names = [column.name for column in schema.columns] if schema.has_names else None
    described = {"columns": names, "classes": None if classes is None else classes.tolist()}
    return graph.serialize({name: json.dumps(value, default=str) for name, value in described.items()})


def _column_inputs(graph: Graph, schema: Schema, lenient: bool) -> tuple[list[Tensor], list[Tensor]]:
    """The columns of the table's numbers and codes."""
    inputs = {
        each.name: graph.input(
            "x" * (not schema.has_names) + each.name, object if each.kind == "category" else np.float64, 1
        )
        for each in schema.columns
    }
    numbers = [inputs[column.name] for column in schema.numbers]
    codes = [_level_codes(inputs[column.name], column, lenient) for column in schema.categories]
    for column in schema.dates:
        date_numbers, date_codes = _date_parts(inputs[column.name])
        numbers += date_numbers
        codes += date_codes
    return numbers, codes


def _level_codes(text: Tensor, column: Column, lenient: bool) -> Tensor:
    codes = dict.fromkeys(["", *column.missing], -1) | {
        level: code for code, level in enumerate(column.levels)
    }
    if lenient:
        codes = _other_spellings(codes) | codes
    return text.then(
        "LabelEncoder",
        dtype=np.int64,
        domain=ML_DOMAIN,
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=len(column.levels),
    )


def _other_spellings(codes: Mapping[str, int]) -> dict[str, int]:
    """ONNX cannot trim text or fold its case, so the usual variants are listed."""
    cases = (str.upper, str.lower, str.title, str.capitalize, str)  # the level as it is comes last, and wins
    forms = ("{}", " {}", "{} ", " {} ")
    return {form.format(case(text)): code for case in cases for form in forms for text, code in codes.items()}


def _date_parts(seconds: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Calendar fields by Howard Hinnant's civil_from_days, whose years begin in March."""
    seconds = seconds.then("Floor")
    whole_days = seconds // _SECONDS_PER_DAY
    day_of_era = (whole_days + 719_468) % 146_097
    year_of_era = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_of_year = day_of_era - (year_of_era * 365 + year_of_era // 4 - year_of_era // 100)
    month = (day_of_year * 5 + 2) // 153
    day = day_of_year - (month * 153 + 2) // 5 + 1
    codes = ((month + 2) % 12, (whole_days + 3) % 7, seconds % _SECONDS_PER_DAY // 3600)
    return [seconds / _SECONDS_PER_DAY, day], [code.filled(-1).cast(np.int64) for code in codes]


def _predictions(net: NetPredictor, numbers: Tensor | None, codes: Tensor | None) -> Tensor:
    values = _first_layer(net, numbers, codes)
    activate = _NATIVE_ACTIVATIONS.get(net.activation) or net.activation_in(PRIMITIVES)
    for weights, bias in net.layers[1:]:
        values = activate(values) @ weights + bias
    if net.target is None:
        return values.then("Softmax")
    target = net.target
    values = values.cast(np.float64) * target.deviation + target.mean
    if target.link != "identity":
        values = values.then("Min", MAX_LOGARITHM).then("Exp") - (target.link == "log1p")
    return values if target.floor is None else values.then("Max", target.floor)


def _first_layer(net: NetPredictor, numbers: Tensor | None, codes: Tensor | None) -> Tensor:
    """A category's one-hot block is a look-up of one row of the weights."""
    (weights, bias), encoder = net.layers[0], net.encoder
    terms = []
    if numbers is not None:
        terms.append(_scaled(numbers, encoder.numbers) @ weights[: encoder.numbers.width])
    if codes is not None:
        rows = np.vstack([weights[encoder.numbers.width :], np.zeros_like(bias)])  # slot -1 finds the zeros
        slots = (codes + encoder.categories.starts).look_up(encoder.categories.slots)
        axis = codes.graph.constant([1], np.int64)
        terms.append(slots.look_up(rows).then("ReduceSum", axis, dtype=np.float32, keepdims=0))
    return terms[0].then("Sum", *terms[1:]) + bias


def _scaled(numbers: Tensor, scale: SharedScale | ColumnScale) -> Tensor:
    if isinstance(scale, SharedScale):
        return numbers.filled(0).cast(np.float32) * scale.factor
    scaled = (numbers.filled(scale.fills) - scale.shifts) * scale.factors
    parts = [scaled if scale.clip is None else scaled / (scaled * scaled / scale.clip**2 + 1).then("Sqrt")]
    if len(scale.flagged_columns):
        parts.append(numbers.columns(scale.flagged_columns).is_missing())
    if len((ramps := scale.ramps).columns):
        lines = (scaled.cast(np.float32).columns(ramps.columns) - ramps.centres) * ramps.slopes
        parts.append(lines.then("Max", ramps.lows).then("Min", ramps.highs))
    return numbers.graph.side_by_side([part.cast(np.float32) for part in parts])


def _add_outputs(
    graph: Graph,
    predictions: Tensor,
    net: NetPredictor,
    classes: np.ndarray | None,
    class_factors: np.ndarray | None,
) -> None:
    if classes is not None:
        votes = predictions if class_factors is None else predictions * class_factors
        likeliest = votes.then("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        labels = classes if classes.dtype.kind in "biuf" else np.array(list(map(str, classes)), object)
        graph.output("prediction", likeliest.look_up(labels), ())
        graph.output("probabilities", predictions, (len(classes),))
    elif net.target is not None and net.target.is_vector:
        graph.output("prediction", predictions.columns(np.array(0)), ())
    else:
        graph.output("prediction", predictions, net.layers[-1][1].shape)
