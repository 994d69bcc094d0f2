"""Mixed precision: a wide layer's three products in bfloat16, with float32 sums, weights and optimizer.

The tiles are the dense ones, on operands that are packed in `pairs` along the depth. The forward pass packs a
layer's inputs along rows for itself, and across rows for the gradient. The update packs each piece of the
weights while it is in the cache, so the forward pass never reads them in float32. Only training mixes.
"""

from typing import Any

from fleetfit.engines.nets.cpu.jit import inline, keep_apart, kernel, variable
from fleetfit.engines.nets.cpu.masked_products import skipping_pays
from fleetfit.engines.nets.cpu.memory import floats_at, shift, store
from fleetfit.engines.nets.cpu.optimizing import optimize, step_factors
from fleetfit.engines.nets.cpu.pairs import pack_across, pack_along
from fleetfit.engines.nets.cpu.products import dense_product, panel_offset, panel_width, transpose, vectors_in
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES, MIXES, PANEL, QUAD
from fleetfit.engines.nets.formulas.primitives import Value

# With fewer inputs, outputs or rows than this, packing would cost most of what it saves.
SMALLEST = 32
# The gradient is made for so many inputs at a time, which lie together in the packed sources.
BLOCK = 3 * LANES
PIECE_FLOATS = BLOCK * PANEL + LANES

_ROWS_PACKED_TOGETHER = 8  # They stay in the cache from one way of packing to the other.
_STEPS_BETWEEN_CHOICES = 16
_CYCLES = 0.29  # for a vector's multiply-add: half those of float32, and a little for packing

_multiply = dense_product(paired=True)
_multiply_gated = dense_product(gated=True, paired=True)
_multiply_transposed = dense_product(transposed=True, paired=True)


@inline
def _do_nothing(*arguments: Value) -> None:
    pass


def _if_it_mixes(function: Any) -> Any:
    """Other processors are spared the compilation."""
    return kernel(function) if MIXES else _do_nothing


@inline
def pairs_in(count: int) -> int:
    return (count + 1) >> 1


@inline
def _packed_panel(net: Value, layer: Value, column: int) -> Value:
    return shift(floats_at(net.workspace), layer.packed_weights + column * pairs_in(layer.inputs + 1))


@inline
def _packed_block(net: Value, layer: Value, first_input: int) -> Value:
    return shift(floats_at(net.workspace), layer.packed_sources + first_input * pairs_in(net.capacity))


@inline
def _packed_row(net: Value, row: int) -> Value:
    """Each pass uses these rows in turn, for its left matrix."""
    return shift(floats_at(net.workspace), net.packed_rows + row * net.packed_stride)


@inline
def _pack_weights(net: Value, job: Value, layer: Value, column: int, first_input: int, inputs: int) -> None:
    width = panel_width(layer.outputs, column)
    weights = shift(floats_at(job.weights), panel_offset(layer, column) + first_input * width)
    out = shift(_packed_panel(net, layer, column), (first_input >> 1) * PANEL)
    pack_across(out, variable(PANEL), weights, width, inputs, width)


@inline
def _pack_layer(net: Value, job: Value, layer: Value) -> None:
    for column in range(0, layer.outputs, PANEL):
        _pack_weights(net, job, layer, column, 0, layer.inputs + 1)


@_if_it_mixes
def pack_all_weights(net: Value, job: Value) -> None:
    """For a new workspace."""
    keep_apart()
    for index in range(net.layer_count):
        if layer_at(net.layers, index).mixes_forward:
            _pack_layer(net, job, layer_at(net.layers, index))


@_if_it_mixes
def choose_products(net: Value, job: Value, step: int, batch: int) -> None:
    """After a step. Where most numbers are zeros, skipping those in float32 is the faster way.

    Unlike the engine's other choices this changes the rounding, so one thread makes it for all.
    """
    keep_apart()
    space = floats_at(net.workspace)
    for index in range(net.layer_count if step % _STEPS_BETWEEN_CHOICES == 1 else 0):
        layer = layer_at(net.layers, index)
        if layer.packed_weights:
            source, deltas = shift(space, layer.source), shift(space, layer.deltas)
            inputs, outputs, was_packed = layer.inputs, layer.outputs, layer.mixes_forward
            layer.mixes_forward = not skipping_pays(
                source, layer.source_stride, batch, inputs, outputs, False, _CYCLES
            )
            layer.mixes_backward = not skipping_pays(
                deltas, layer.stride, batch, outputs, inputs, False, _CYCLES
            )
            if layer.mixes_forward and not was_packed:
                _pack_layer(net, job, layer)


@_if_it_mixes
def pack_sources(net: Value, layer: Value, first: int, last: int) -> None:
    keep_apart()
    stride, height = layer.source_stride, layer.inputs + 1
    for row in range(first, last, _ROWS_PACKED_TOGETHER):
        rows = min(_ROWS_PACKED_TOGETHER, last - row)
        source = shift(floats_at(net.workspace), layer.source + row * stride)
        pack_along(_packed_row(net, row), net.packed_stride, source, stride, rows, height)
        for start in range(0, height, BLOCK):
            out = shift(_packed_block(net, layer, start), (row >> 1) * BLOCK)
            pack_across(out, variable(BLOCK), shift(source, start), stride, rows, min(BLOCK, height - start))


@_if_it_mixes
def multiply_panel(net: Value, layer: Value, out: Value, first: int, rows: int, column: int) -> None:
    """After `pack_sources`."""
    keep_apart()
    left, right = _packed_row(net, first), _packed_panel(net, layer, column)
    vectors, depth = vectors_in(panel_width(layer.outputs, column)), pairs_in(layer.inputs + 1)
    _multiply(out, layer.stride, left, net.packed_stride, right, PANEL, rows, vectors, depth)


@_if_it_mixes
def backward_layer(net: Value, index: int, weights: Value, scratch: Value, first: int, rows: int) -> None:
    keep_apart()
    layer, below, space = (
        layer_at(net.layers, index),
        layer_at(net.layers, index - 1),
        floats_at(net.workspace),
    )
    left, deltas = _packed_row(net, first), shift(space, layer.deltas + first * layer.stride)
    pack_along(left, net.packed_stride, deltas, layer.stride, rows, layer.outputs)
    right, depth = shift(scratch, LANES * PANEL), pairs_in(layer.outputs)
    for column in range(0, layer.inputs, PANEL):
        vectors = vectors_in(panel_width(layer.inputs, column))
        for unit in range(0, layer.outputs, PANEL):
            width = panel_width(layer.outputs, unit)
            for lane in range(0, vectors * LANES, LANES):
                # Lanes past the last input hold other weights; their slope is 0.
                inputs = min(LANES, (layer.inputs - column - lane + QUAD - 1) & -QUAD)
                some = shift(weights, panel_offset(layer, unit) + (column + lane) * width)
                pack_along(scratch, variable(PANEL), some, width, inputs, width)
                transpose(shift(right, (unit >> 1) * PANEL + lane), PANEL, scratch, PANEL, inputs, width >> 1)
        slopes = shift(space, below.deltas + first * below.stride + column)
        _multiply_gated(slopes, below.stride, left, net.packed_stride, right, PANEL, rows, vectors, depth)


@_if_it_mixes
def update_layer(net: Value, job: Value, layer: Value, gradient: Value, batch: int, thread: int) -> None:
    """A team's threads each take a run of the blocks."""
    keep_apart()
    right, height = shift(gradient, PIECE_FLOATS), layer.inputs + 1
    blocks = (height + BLOCK - 1) // BLOCK
    first, last = blocks * thread // job.team * BLOCK, blocks * (thread + 1) // job.team * BLOCK
    for column in range(0, layer.outputs, PANEL):
        width, deltas = (
            panel_width(layer.outputs, column),
            shift(floats_at(net.workspace), layer.deltas + column),
        )
        pack_across(right, variable(PANEL), deltas, layer.stride, batch, width)
        for start in range(first, last, BLOCK):
            inputs, left = min(BLOCK, height - start), _packed_block(net, layer, start)
            _multiply_transposed(
                gradient, width, left, BLOCK, right, PANEL, inputs, vectors_in(width), pairs_in(batch)
            )
            store(gradient, inputs * width, 0.0)
            weights = shift(floats_at(job.weights), panel_offset(layer, column) + start * width)
            optimize(job, step_factors(job), weights, gradient, inputs * width)
            _pack_weights(net, job, layer, column, start, inputs)
