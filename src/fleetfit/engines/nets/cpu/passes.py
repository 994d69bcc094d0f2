"""The forward and the backward pass over rows `first` to `last` of the staged batch."""

from typing import Any

from fleetfit.engines.nets.cpu import mixed
from fleetfit.engines.nets.cpu.jit import (
    inline,
    keep_apart,
    keep_rolled,
    kernel,
    kernel_for,
    switch,
    variable,
)
from fleetfit.engines.nets.cpu.masked_products import skipping_pays, skipping_product
from fleetfit.engines.nets.cpu.memory import first_lanes, floats_at, load, shift, store
from fleetfit.engines.nets.cpu.products import (
    copy_rows,
    is_narrow,
    is_sparse,
    multiply,
    multiply_gated,
    multiply_shallow,
    multiply_shallow_gated,
    panel_offset,
    panel_width,
    transpose,
    vectors_in,
)
from fleetfit.engines.nets.cpu.sparse import multiply_sparse
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES, MIXES, PANEL
from fleetfit.engines.nets.cpu.vector_math import on_vectors
from fleetfit.engines.nets.cpu.vectors import as_floats, as_words, lane_numbers, where
from fleetfit.engines.nets.formulas import ACTIVATIONS, randomness
from fleetfit.engines.nets.formulas.primitives import Value
from fleetfit.engines.nets.formulas.randomness import FIRST_DROPOUT_STREAM

_cell_bits = on_vectors(randomness.cell_bits)
_dropout_factor = on_vectors(randomness.dropout_factor)
_stream_key = on_vectors(randomness.stream_key)
# So many rows of a panel are still in the first-level cache when their activation is applied.
_ROW_BLOCK = 48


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


@kernel
def forward(net: Value, weights: Value, scratch: Value, first: int, last: int, draw: Value) -> None:
    """`draw` is the seed and the step. Step 0 predicts."""
    space, rows = floats_at(net.workspace), last - first
    for index in range(net.layer_count if rows > 0 else 0):
        layer = layer_at(net.layers, index)
        if is_narrow(net, index):
            source = shift(space, layer.source + first * LANES)
            out = shift(space, layer.values + first * LANES)
            panel, width = shift(weights, layer.weights), panel_width(layer.outputs, 0)
            multiply_shallow(out, source, panel, width, rows, layer.inputs + 1)
            activate(net, index, draw, first, rows, variable(0))
        else:
            _forward_wide(net, index, weights, scratch, first, last, draw)


@kernel
def _forward_wide(
    net: Value, index: int, weights: Value, scratch: Value, first: int, last: int, draw: Value
) -> None:
    keep_apart()
    layer, space = layer_at(net.layers, index), floats_at(net.workspace)
    sparse = is_sparse(net, index)
    stride, rows = layer.source_stride, last - first
    source = shift(space, layer.source + first * stride)
    mixes = MIXES and layer.mixes_forward != 0 and draw[1] > 0
    if mixes:
        mixed.pack_sources(net, layer, first, last)
    elif not sparse and skipping_pays(source, stride, rows, layer.inputs, layer.outputs, False):
        out = net, index, weights, first, draw
        _skipping_forward(out, source, stride, (layer, weights), rows, layer.inputs, layer.outputs, scratch)
        return
    for column in range(0, layer.outputs, PANEL):
        panel, width = shift(weights, panel_offset(layer, column)), panel_width(layer.outputs, column)
        for row in range(first, last, _ROW_BLOCK):
            rows, out = min(_ROW_BLOCK, last - row), shift(space, layer.values + row * layer.stride + column)
            if sparse:
                multiply_sparse(net, out, panel, row, row + rows, width)
            elif mixes:
                mixed.multiply_panel(net, layer, out, row, rows, column)
            else:
                source = shift(space, layer.source + row * stride)
                vectors, depth = vectors_in(width), layer.inputs + 1
                multiply(out, layer.stride, source, stride, panel, width, rows, vectors, depth)
            for lane in range(0, width, LANES):
                activate(net, index, draw, row, rows, column + lane)


@inline
def _copy_weights(block: Value, right: Value, first: int, rows: int, column: int, vectors: int) -> None:
    layer, weights = right
    for lane in range(0, vectors * LANES, PANEL):
        width = panel_width(layer.outputs, column + lane)
        panel = shift(weights, panel_offset(layer, column + lane) + first * width)
        copy_rows(shift(block, lane), vectors * LANES, panel, width, rows, vectors_in(width))


@inline
def _finish_units(sums: Value, out: Value, first: int, rows: int, column: int, vectors: int) -> None:
    """Adds the biases, and activates."""
    net, index, weights, first_row, draw = out
    layer, length = layer_at(net.layers, index), vectors * LANES
    biases = shift(sums, -length)  # the end of the block, which is done with
    _copy_weights(biases, (layer, weights), layer.inputs, 1, column, vectors)
    for start in range(0, rows, _ROW_BLOCK // 2):
        height, row = min(_ROW_BLOCK // 2, rows - start), first_row + first + start
        values = shift(floats_at(net.workspace), layer.values + row * layer.stride + column)
        for i in range(height):
            for lane in range(0, length, LANES):
                keep_rolled()
                total = load(sums, (start + i) * length + lane) + load(biases, lane)
                store(values, i * layer.stride + lane, total)
        for lane in range(0, length, LANES):
            activate(net, index, draw, row, height, column + lane)


_skipping_forward = skipping_product(_copy_weights, _finish_units)


@kernel
def backward(net: Value, weights: Value, scratch: Value, first: int, last: int) -> None:
    """From the last layer's deltas, those of every other layer."""
    space, rows = floats_at(net.workspace), last - first
    for index in range(net.layer_count - 1 if rows > 0 else 0, 0, -1):
        layer, below = layer_at(net.layers, index), layer_at(net.layers, index - 1)
        deltas = shift(space, layer.deltas + first * layer.stride)
        slopes = shift(space, below.deltas + first * below.stride)
        if is_narrow(net, index):
            panel, width = shift(weights, layer.weights), panel_width(layer.outputs, 0)
            transpose(scratch, LANES, panel, width, layer.inputs, layer.outputs)
            multiply_shallow_gated(slopes, deltas, scratch, LANES, rows, layer.outputs)
        elif MIXES and layer.mixes_backward:
            mixed.backward_layer(net, index, weights, scratch, first, rows)
        else:
            _backward_wide(layer, weights, scratch, deltas, slopes, rows)


@kernel
def _backward_wide(
    layer: Value, weights: Value, scratch: Value, deltas: Value, slopes: Value, rows: int
) -> None:
    keep_apart()
    stride, depth, right = layer.source_stride, layer.outputs, (layer, weights)
    if skipping_pays(deltas, layer.stride, rows, depth, layer.inputs, False):
        _skipping_backward((slopes, stride), deltas, layer.stride, right, rows, depth, layer.inputs, scratch)
        return
    for column in range(0, layer.inputs, PANEL):
        vectors, out = vectors_in(panel_width(layer.inputs, column)), shift(slopes, column)
        _transpose_weights(scratch, right, 0, depth, column, vectors)
        multiply_gated(out, stride, deltas, layer.stride, scratch, vectors * LANES, rows, vectors, depth)


@inline
def _transpose_weights(
    out: Value, right: Value, first: int, rows: int, first_input: int, vectors: int
) -> None:
    """A part of the transposed weights. Lanes past the last input hold anything; their slope is 0."""
    (layer, weights), length = right, vectors * LANES
    for row in range(0, rows, PANEL):
        width = panel_width(layer.outputs, first + row)
        panel = shift(weights, panel_offset(layer, first + row) + first_input * width)
        for lane in range(0, length, LANES):
            place, inputs = shift(out, row * length + lane), layer.inputs - first_input - lane
            transpose(place, length, shift(panel, lane * width), width, inputs, width)


@inline
def _multiply_slopes(sums: Value, out: Value, first: int, rows: int, column: int, vectors: int) -> None:
    (slopes, stride), length = out, vectors * LANES
    for row in range(rows):
        row_slopes = shift(slopes, (first + row) * stride + column)
        for lane in range(0, length, LANES):
            keep_rolled()
            store(row_slopes, lane, load(sums, row * length + lane) * load(row_slopes, lane))


_skipping_backward = skipping_product(_transpose_weights, _multiply_slopes)
