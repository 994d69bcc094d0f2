"""The forward pass over rows `first` to `last` of the staged batch."""

from fleetfit.nets.cpu.activating import activate
from fleetfit.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel, variable
from fleetfit.nets.cpu.memory import floats_at, load, shift, store
from fleetfit.nets.cpu.products import (
    copy_rows,
    is_narrow,
    is_sparse,
    multiply,
    multiply_shallow,
    panel_offset,
    panel_width,
    vectors_in,
)
from fleetfit.nets.cpu.skipping import skipping_pays, skipping_product
from fleetfit.nets.cpu.sparse import multiply_sparse
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.target import LANES, PANEL
from fleetfit.nets.formulas.primitives import Value

# So many rows of a panel are still in the first-level cache when their activation is applied.
_ROW_BLOCK = 48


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
    if not sparse and skipping_pays(source, stride, rows, layer.inputs, layer.outputs, False):
        out = net, index, weights, first, draw
        _skipping_forward(out, source, stride, (layer, weights), rows, layer.inputs, layer.outputs, scratch)
        return
    for column in range(0, layer.outputs, PANEL):
        panel, width = shift(weights, panel_offset(layer, column)), panel_width(layer.outputs, column)
        for row in range(first, last, _ROW_BLOCK):
            rows, out = min(_ROW_BLOCK, last - row), shift(space, layer.values + row * layer.stride + column)
            if sparse:
                multiply_sparse(net, out, panel, row, row + rows, width)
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
