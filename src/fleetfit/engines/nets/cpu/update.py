"""The weight update. Each piece of the gradient is used while in the first-level cache, and never kept."""

from fleetfit.engines.nets.cpu import mixed
from fleetfit.engines.nets.cpu.jit import inline, keep_apart, kernel, pasted, variable
from fleetfit.engines.nets.cpu.lazy_updates import update_bands
from fleetfit.engines.nets.cpu.masked_products import skipping_pays, skipping_product
from fleetfit.engines.nets.cpu.memory import as_ints, floats_at, shift, store
from fleetfit.engines.nets.cpu.optimizing import optimize, step_factors
from fleetfit.engines.nets.cpu.products import (
    copy_rows,
    is_narrow,
    is_sparse,
    multiply_transposed,
    multiply_transposed_apart,
    panel_offset,
    panel_width,
    transpose,
    vectors_in,
)
from fleetfit.engines.nets.cpu.sparse import sparse_gradient
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES, MIXES, PANEL, QUAD
from fleetfit.engines.nets.formulas.primitives import Value

# A piece of the gradient fills about half the first-level cache. A sparse panel that is not much larger is
# better left whole, since each piece has to find its own entries in every row.
_PIECE_FLOATS = 6144
GRADIENT_FLOATS = 13312
# How many rows fit, by a panel's width in quads. A multiple of four rows is a whole number of vectors.
_GRADIENT_ROWS = (0, *(_PIECE_FLOATS // width & -4 for width in range(QUAD, PANEL + 1, QUAD)))
_STRIP, _STRIP_STRIDE = 192, 208  # inputs that are copied together; an odd number of cache lines


def is_large(inputs: int, outputs: int, batch: int) -> bool:
    """Whether the gradient's operands would fall out of the cache where they lie."""
    return outputs >= 64 and min(inputs, batch) >= 128 and batch * inputs >= 1 << 16


_is_large = inline(is_large)


def large_layer_floats(batch: int) -> int:
    """Of scratch."""
    return _PIECE_FLOATS + PANEL + batch * (PANEL + _STRIP_STRIDE)


@kernel
def update_weights(net: Value, job: Value, scratch: Value, batch: int, thread: int) -> None:
    """Small layers lie side by side, so their gradients pile up and the optimizer takes them in one run."""
    space = floats_at(net.workspace)
    pile = variable(0), variable(0)  # the range of weights whose gradients are in `scratch`
    for index in range(net.layer_count):
        layer = layer_at(net.layers, index)
        if index == 0 and net.bands:
            update_bands(net, job, scratch, thread)
        elif not is_narrow(net, index):
            pile = _update_wide(net, job, index, scratch, pile, batch, thread)
        elif thread == 0:
            rows, width = layer.inputs + 1, panel_width(layer.outputs, 0)
            pile, gradient = _add_to_pile(job, scratch, pile, layer.weights, rows * width)
            source, deltas = shift(space, layer.source), shift(space, layer.deltas)
            multiply_transposed(gradient, width, source, LANES, deltas, LANES, rows, 1, batch)
    _apply_pile(job, scratch, pile)


@inline
def _add_to_pile(job: Value, scratch: Value, pile: Value, place: int, floats: int) -> tuple[Value, Value]:
    """Makes room for the gradient of so many weights. Returns the new pile, and where to write."""
    (start, end), size = pile, vectors_in(floats) * LANES
    if place != end or end + size - start > _PIECE_FLOATS:
        _apply_pile(job, scratch, pile)
        start = place
    store(scratch, place + size - LANES - start, 0.0)
    return (start, place + size), shift(scratch, place - start)


@inline
def _apply_pile(job: Value, scratch: Value, pile: Value) -> None:
    start, end = pile
    if start < end:
        optimize(job, step_factors(job), shift(floats_at(job.weights), start), scratch, end - start)


@kernel
def _update_wide(
    net: Value, job: Value, index: int, scratch: Value, pile: Value, batch: int, thread: int
) -> Value:
    keep_apart()
    layer, space = layer_at(net.layers, index), floats_at(net.workspace)
    sparse = is_sparse(net, index)
    source, stride, deltas = shift(space, layer.source), layer.source_stride, shift(space, layer.deltas)
    if MIXES and layer.mixes_forward:
        _apply_pile(job, scratch, pile)
        mixed.update_layer(net, job, layer, scratch, batch, thread)
        return 0, 0
    if not sparse and skipping_pays(source, stride, batch, layer.inputs, layer.outputs, True):
        _apply_pile(job, scratch, pile)
        first, last = _share_of_panel(layer, 0, False, thread, job.team)
        out, right = (job, layer, first, scratch), (deltas, layer.stride)
        left = shift(source, first)
        _skipping_gradient(out, left, stride, right, last - first, batch, layer.outputs, scratch)
        return 0, 0
    if not sparse and _is_large(layer.inputs, layer.outputs, batch):
        _apply_pile(job, scratch, pile)
        _update_large(job, layer, source, deltas, scratch, batch, thread)
        return 0, 0
    for column in range(0, layer.outputs, PANEL):
        width = panel_width(layer.outputs, column)
        row, last = _share_of_panel(layer, column, sparse, thread, job.team)
        while row < last:
            whole = sparse and last * width <= GRADIENT_FLOATS
            rows = last if whole else min(_GRADIENT_ROWS[width // QUAD], last - row)
            place = panel_offset(layer, column) + row * width
            pile, gradient = _add_to_pile(job, scratch, pile, place, rows * width)
            if sparse:
                cursors = as_ints(shift(scratch, GRADIENT_FLOATS + LANES))
                sparse_gradient(net, gradient, cursors, column, batch, row, row + rows, width)
            else:
                inputs, units = shift(source, row), shift(deltas, column)
                _dense_gradient(gradient, layer, inputs, units, (rows, width, batch), scratch)
            row += rows
    return pile


@pasted
def _update_large(
    job: Value, layer: Value, source: Value, deltas: Value, scratch: Value, batch: int, thread: int
) -> None:
    """From copies of a strip of inputs and of a panel of deltas, whose rows lie together."""
    right = shift(scratch, _PIECE_FLOATS + PANEL)
    left, stride = shift(right, batch * PANEL), variable(_STRIP_STRIDE)
    first, last = _share_of_panel(layer, 0, False, thread, job.team)
    for top in range(first, last, _STRIP):
        height = min(_STRIP, last - top)
        copy_rows(left, stride, shift(source, top), layer.source_stride, batch, vectors_in(height))
        for column in range(0, layer.outputs, PANEL):
            width = panel_width(layer.outputs, column)
            vectors, most = vectors_in(width), _GRADIENT_ROWS[width // QUAD]
            copy_rows(right, vectors * LANES, shift(deltas, column), layer.stride, batch, vectors)
            for row in range(0, height, most):
                rows, start = min(most, height - row), panel_offset(layer, column) + (top + row) * width
                shape = rows, vectors, batch
                multiply_transposed_apart(
                    scratch, width, shift(left, row), stride, right, vectors * LANES, shape
                )
                store(scratch, rows * width, 0.0)
                _apply_pile(job, scratch, (start, start + rows * width))


@pasted
def _dense_gradient(
    out: Value, layer: Value, source: Value, deltas: Value, size: Value, scratch: Value
) -> None:
    """Where few outputs would leave most lanes idle, the lanes hold inputs, and the result is transposed."""
    rows, width, batch = size
    stride, vectors = layer.source_stride, vectors_in(width)
    if 4 * width * vectors_in(rows) > 3 * rows * vectors or batch < LANES:
        multiply_transposed_apart(out, width, source, stride, deltas, layer.stride, (rows, vectors, batch))
        return
    turned = shift(scratch, _PIECE_FLOATS + PANEL * QUAD)
    for row in range(0, rows, PANEL):
        height = min(PANEL, rows - row)
        inputs, shape = shift(source, row), (width, vectors_in(height), batch)
        multiply_transposed_apart(turned, variable(PANEL), deltas, layer.stride, inputs, stride, shape)
        # The last vector of a row runs into the next row, so it is stored first.
        for lane in range((vectors - 1) * LANES, -1, -LANES):
            place, part = shift(out, row * width + lane), shift(turned, lane * PANEL)
            transpose(place, width, part, PANEL, width - lane, height)
    store(out, rows * width, 0.0)


@inline
def _share_of_panel(layer: Value, column: int, sparse: bool, thread: int, team: int) -> tuple[int, int]:
    """One thread's rows of a panel. A sparse layer is read in order, so its panels are handed out whole."""
    rows = layer.inputs + 1
    if team == 1:
        return 0, rows
    if sparse:
        return 0, rows if column // PANEL % team == thread else 0
    share = ((rows + team - 1) // team + 3) & -4
    return thread * share, min(rows, (thread + 1) * share)


@inline
def _copy_deltas(block: Value, right: Value, first: int, rows: int, column: int, vectors: int) -> None:
    deltas, stride = right
    copy_rows(block, vectors * LANES, shift(deltas, first * stride + column), stride, rows, vectors)


@inline
def _apply_gradient(sums: Value, out: Value, first: int, rows: int, column: int, vectors: int) -> None:
    """Its pieces take the place of the block, which is done with."""
    (job, layer, first_input, scratch), pile, length = out, (variable(0), variable(0)), vectors * LANES
    for lane in range(0, length, PANEL):
        width = panel_width(layer.outputs, column + lane)
        start = panel_offset(layer, column + lane) + (first_input + first) * width
        for row in range(0, rows, _GRADIENT_ROWS[width // QUAD]):
            height = min(_GRADIENT_ROWS[width // QUAD], rows - row)
            pile, gradient = _add_to_pile(job, scratch, pile, start + row * width, height * width)
            copy_rows(gradient, width, shift(sums, row * length + lane), length, height, vectors_in(width))
    _apply_pile(job, scratch, pile)


_skipping_gradient = skipping_product(_copy_deltas, _apply_gradient, transposed=True)
