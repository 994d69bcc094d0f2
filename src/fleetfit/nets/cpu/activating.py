"""Turns a layer's weighted sums into its values, and keeps their slopes for the backward pass."""

from typing import Any

from fleetfit.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel, kernel_for, switch
from fleetfit.nets.cpu.memory import first_lanes, floats_at, load, shift, store
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.vector_math import on_vectors
from fleetfit.nets.cpu.vectors import as_floats, as_words, lane_numbers, where
from fleetfit.nets.formulas import ACTIVATIONS, randomness
from fleetfit.nets.formulas.primitives import Value
from fleetfit.nets.formulas.randomness import FIRST_DROPOUT_STREAM

_cell_bits = on_vectors(randomness.cell_bits)
_dropout_factor = on_vectors(randomness.dropout_factor)
_stream_key = on_vectors(randomness.stream_key)


def _activation_loop(formula: Any) -> Any:
    @kernel_for(formula)
    def activate_lanes(values: Value, slopes: Value, stride: int, end: int, units: int) -> None:
        """Lanes past the last unit get the 1 that multiplies the next bias, and a slope of 0."""
        keep_apart()
        real, place = first_lanes(units), 0
        while place < end:
            keep_rolled()
            value, slope = formula(load(values, place))
            store(slopes, place, where(real, slope, 0.0))
            store(values, place, where(real, value, 1.0))
            place += stride

    return activate_lanes


_activate_lanes = switch([_activation_loop(on_vectors(entry.formula)) for entry in ACTIVATIONS.values()])


@inline
def activate(net: Value, index: int, draw: Value, first: int, rows: int, column: int) -> None:
    """For one vector of units. `draw` is the seed and the step; step 0 keeps no slopes and drops nothing."""
    layer, space, step = layer_at(net.layers, index), floats_at(net.workspace), draw[1]
    if index < net.layer_count - 1:
        stride, place = layer.stride, first * layer.stride + column
        values = shift(space, layer.values + place)
        slopes = shift(space, layer.deltas + place) if step else values
        _activate_lanes(net.activation, values, slopes, stride, rows * stride, layer.outputs - column)
        if step and layer.dropout:
            _drop_out(layer, values, slopes, draw, index, first, rows, column)


@kernel
def _drop_out(
    layer: Value, values: Value, slopes: Value, draw: Value, index: int, first: int, rows: int, column: int
) -> None:
    keep_apart()
    key = _stream_key(as_words(draw[0]), FIRST_DROPOUT_STREAM + index, draw[1])
    rate, boost, stride = as_floats(layer.dropout), as_floats(1.0 / (1.0 - layer.dropout)), layer.stride
    real, columns = first_lanes(layer.outputs - column), lane_numbers() + column
    for row in range(rows):
        keep_rolled()
        factor = where(real, _dropout_factor(_cell_bits(key, first + row, columns), rate, boost), 1.0)
        store(values, row * stride, load(values, row * stride) * factor)
        store(slopes, row * stride, load(slopes, row * stride) * factor)


@kernel
def set_bias_inputs(net: Value, rows: int) -> None:
    """Once for a new workspace: where a layer fills its last vector, no activation loop writes the 1."""
    for index in range(net.layer_count):
        layer = layer_at(net.layers, index)
        for row in range(rows):
            keep_rolled()
            floats_at(net.workspace)[layer.values + row * layer.stride + layer.outputs] = 1.0
