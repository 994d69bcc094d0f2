"""The backward pass over rows `first` to `last` of the staged batch."""

from fleetfit.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel
from fleetfit.nets.cpu.memory import floats_at, load, shift, store
from fleetfit.nets.cpu.products import (
    is_narrow,
    multiply_gated,
    multiply_shallow_gated,
    panel_offset,
    panel_width,
    transpose,
    vectors_in,
)
from fleetfit.nets.cpu.skipping import skipping_pays, skipping_product
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.target import LANES, PANEL
from fleetfit.nets.formulas.primitives import Value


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
