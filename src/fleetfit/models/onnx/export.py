"""A whole model as a graph. docs/export.md describes its inputs and outputs."""

import json
from dataclasses import replace

import numpy as np

from fleetfit.data.scaling import SharedScale
from fleetfit.models.intervals import Intervals
from fleetfit.models.model import Model
from fleetfit.models.net import NetPredictor
from fleetfit.models.onnx.graph import Graph, Tensor
from fleetfit.models.onnx.inputs import Rows, input_rows
from fleetfit.models.onnx.predictors import outputs


def onnx_bytes(model: Model, lenient: bool = True, interval: float | None = None) -> bytes:
    schema, classes, graph = model.schema, model.classes, Graph()
    schema.check_is_exportable()
    if interval is not None:
        model.check_level(interval)
    rows = input_rows(graph, schema, _takes_pixels(model), lenient)
    values = outputs(model.predictor, rows)
    if classes is not None:
        labels = classes if classes.dtype.kind in "biuf" else np.array(list(map(str, classes)), object)
        graph.output("prediction", _likeliest(model, values).look_up(labels), ())
        graph.output("probabilities", values.cast(np.float32), (len(classes),))
    else:
        _add_quantities(
            model, rows, values if model.floor is None else values.then("Max", model.floor), interval
        )
    described = {
        "columns": [column.name for column in schema.columns] if schema.has_names else None,
        "classes": None if classes is None else classes.tolist(),
        "threshold": model.cutoff,
        "interval": interval,
    }
    return graph.serialize({name: json.dumps(value, default=str) for name, value in described.items()})


def _takes_pixels(model: Model) -> bool:
    members = getattr(model.predictor, "models", [model.predictor])
    if all(isinstance(each, NetPredictor) for each in members):
        return all(isinstance(each.encoder.numbers, SharedScale) for each in members)
    return model.schema.pixel_peak is not None


def _likeliest(model: Model, probabilities: Tensor) -> Tensor:
    if model.threshold is not None and model.positive is not None:
        is_flagged = (probabilities.columns(model.positive) >= model.threshold).cast(np.int64)
        return is_flagged if model.positive else 1 - is_flagged
    votes = probabilities if model.class_factors is None else probabilities * model.class_factors
    return votes.then("ArgMax", dtype=np.int64, axis=1, keepdims=0)


def _add_quantities(model: Model, rows: Rows, values: Tensor, level: float | None) -> None:
    graph, shape = values.graph, model.predictor.predict(rows.example).shape[1:]
    graph.output("prediction", values if shape else values.columns(0), shape)
    if level is None:
        return
    for name, side in (("low", -1), ("high", 1)):
        ends = graph.side_by_side(
            [
                _end(each, rows, values.columns([at]), side * each.score_at(level))
                for at, each in enumerate(model.intervals)
            ]
        )
        ends = ends if model.floor is None else ends.then("Max", model.floor)
        graph.output(name, ends if shape else ends.columns(0), shape)


def _end(intervals: Intervals, rows: Rows, predictions: Tensor, distance: float) -> Tensor:
    scales = (predictions / intervals.least).then("Max", 1).then("Pow", intervals.exponent)
    if (difficulty := intervals.difficulty) is not None:
        seen = rows.narrowed(difficulty.numbers, difficulty.categories)
        seen = seen.with_numbers([predictions, *seen.filled_columns], seen.width + 1)
        if difficulty.recodings:
            codes = [seen.codes([at]).look_up(each) for at, each in enumerate(difficulty.recodings)]
            seen = replace(
                seen, all_codes=predictions.graph.side_by_side(codes), categories=tuple(range(len(codes)))
            )
        first, *others = (outputs(each, seen) for each in difficulty.trees)
        scales = scales * (first.then("Sum", *others) / len(difficulty.trees)).then("Pow", intervals.power)
    return predictions + scales * (intervals.centre + distance)
