"""The forward and backward passes over rows `first` to `last` of the staged batch."""

from typing import Any

from fleetfit.nets.cpu.jit import inline, kernel, switch
from fleetfit.nets.cpu.memory import first_lanes, floats_at, load, shift, store
from fleetfit.nets.cpu.products import (
    multiply,
    multiply_gated,
    multiply_sparse,
    panel_offset,
    panel_width,
    transpose,
    vectors_in,
)
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.target import LANES, PANEL
from fleetfit.nets.cpu.vector_math import on_vectors
from fleetfit.nets.cpu.vectors import as_floats, as_words, lane_numbers, where
from fleetfit.nets.formulas import ACTIVATIONS, randomness
from fleetfit.nets.formulas.primitives import Value
from fleetfit.nets.formulas.randomness import FIRST_DROPOUT_STREAM

# A block of this many rows is still in the first-level cache when its activation is applied.
_ROW_BLOCK = 48

_cell_bits = on_vectors(randomness.cell_bits)
_dropout_factor = on_vectors(randomness.dropout_factor)
_stream_key = on_vectors(randomness.stream_key)


def _activation_loop(formula: Any) -> Any:
    @inline
    def activate(values: Value, slopes: Value, stride: int, rows: int, units: int) -> None:
        """Lanes past the last unit get the 1 that multiplies the next bias, and a slope of 0."""
        for lane in range(0, units, LANES):
            real = first_lanes(units - lane)
            for row in range(rows):
                value, slope = formula(load(values, row * stride + lane))
                store(slopes, row * stride + lane, where(real, slope, 0.0))
                store(values, row * stride + lane, where(real, value, 1.0))

    return activate


_activate = switch([_activation_loop(on_vectors(entry.formula)) for entry in ACTIVATIONS.values()])


@kernel
def set_bias_inputs(net: Value, rows: int) -> None:
    """Once for a new workspace: where a layer fills its last vector, no activation loop writes the 1."""
    for index in range(net.layer_count):
        layer = layer_at(net.layers, index)
        for row in range(rows):
            floats_at(net.workspace)[layer.values + row * layer.stride + layer.outputs] = 1.0


@kernel
def forward(net: Value, weights: Value, first: int, last: int, seed: int, step: int) -> None:
    """A `step` of 0 predicts: no dropout, and no slopes kept."""
    space, last_layer = floats_at(net.workspace), net.layer_count - 1
    for index in range(last_layer + 1):
        layer = layer_at(net.layers, index)
        stride, column = layer.stride, 0
        while column < layer.outputs:
            units, row = min(PANEL, layer.outputs - column), first
            while row < last:
                rows, place = min(_ROW_BLOCK, last - row), row * stride + column
                values = shift(space, layer.values + place)
                _weigh_inputs(net, layer, weights, values, row, rows, column, index == 0 and net.sparse != 0)
                if index < last_layer:
                    slopes = shift(space, layer.deltas + place) if step else values
                    _activate(net.activation, values, slopes, stride, rows, units)
                    if step and layer.dropout:
                        key = _stream_key(as_words(seed), FIRST_DROPOUT_STREAM + index, step)
                        _drop_out(layer, values, slopes, key, row, rows, column, units)
                row += rows
            column += PANEL


@inline
def _weigh_inputs(
    net: Value, layer: Value, weights: Value, out: Value, first: int, rows: int, column: int, sparse: bool
) -> None:
    panel, width = shift(weights, panel_offset(layer, column)), panel_width(layer.outputs, column)
    if sparse:
        multiply_sparse(net, out, panel, first, first + rows, width)
    else:
        stride, depth = layer.source_stride, layer.inputs + 1
        source = shift(floats_at(net.workspace), layer.source + first * stride)
        multiply(out, layer.stride, source, stride, panel, width, rows, vectors_in(width), depth)


@inline
def _drop_out(
    layer: Value, values: Value, slopes: Value, key: Value, first: int, rows: int, column: int, units: int
) -> None:
    rate, boost, stride = as_floats(layer.dropout), as_floats(1.0 / (1.0 - layer.dropout)), layer.stride
    for lane in range(0, units, LANES):
        real, columns = first_lanes(units - lane), lane_numbers() + (column + lane)
        for row in range(rows):
            factor = where(real, _dropout_factor(_cell_bits(key, first + row, columns), rate, boost), 1.0)
            store(values, row * stride + lane, load(values, row * stride + lane) * factor)
            store(slopes, row * stride + lane, load(slopes, row * stride + lane) * factor)


@kernel
def backward(net: Value, weights: Value, scratch: Value, first: int, last: int) -> None:
    """From the last layer's deltas, those of every other layer."""
    space = floats_at(net.workspace)
    for index in range(net.layer_count - 1, 0, -1):
        layer, below = layer_at(net.layers, index), layer_at(net.layers, index - 1)
        deltas, rows = shift(space, layer.deltas + first * layer.stride), last - first
        column = 0
        while column < layer.inputs:
            vectors = vectors_in(panel_width(layer.inputs, column))
            _transpose_weights(layer, weights, scratch, column, vectors)
            out, depth = shift(space, below.deltas + first * below.stride + column), layer.outputs
            multiply_gated(
                out, below.stride, deltas, layer.stride, scratch, vectors * LANES, rows, vectors, depth
            )
            column += PANEL


@inline
def _transpose_weights(layer: Value, weights: Value, out: Value, first_input: int, vectors: int) -> None:
    """One panel of the transposed weights. Lanes past the last input hold other weights; their slope is 0."""
    output = 0
    while output < layer.outputs:
        column = output & -PANEL
        width = panel_width(layer.outputs, column)
        source = shift(weights, panel_offset(layer, column) + first_input * width + output - column)
        for vector in range(vectors):
            square, rows = (
                shift(out, (output * vectors + vector) * LANES),
                shift(source, vector * LANES * width),
            )
            transpose(square, vectors * LANES, rows, width, layer.outputs - output)
        output += LANES
