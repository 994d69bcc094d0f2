"""Matrix products one panel wide, cut into tiles."""

from fleetfit.nets.cpu.jit import inline, kernel
from fleetfit.nets.cpu.memory import as_ints, floats_at, load_words, shift, store
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.target import LANES, PANEL_VECTORS
from fleetfit.nets.cpu.tiles import DENSE_ROWS, SPARSE_ROWS, gather_tile, multiply_tile, scatter_row
from fleetfit.nets.cpu.vectors import leading_lanes
from fleetfit.nets.formulas.primitives import Value


@inline
def panel_vectors(units: int, column: int) -> int:
    """How many vectors wide the panel that starts at `column` is."""
    return min(PANEL_VECTORS, (units - column + LANES - 1) // LANES)


@inline
def panel_offset(layer: Value, column: int) -> int:
    return layer.weights + column * (layer.inputs + 1)


@inline
def _tile_height(rows: int, most: int) -> int:
    """The last three tiles share their rows evenly, since a thin tile cannot keep the processor busy."""
    if rows <= most:
        return rows
    if rows <= 2 * most:
        return (rows + 1) >> 1
    return (rows + 2) // 3 if rows <= 3 * most else most


@kernel
def multiply(
    out: Value,
    out_stride: int,
    left: Value,
    row_step: int,
    depth_step: int,
    right: Value,
    right_stride: int,
    rows: int,
    vectors: int,
    depth: int,
    gated: bool,
) -> None:
    """`multiply_tile` for any number of rows."""
    while rows > 0:
        height = _tile_height(rows, DENSE_ROWS[vectors])
        multiply_tile(
            out, out_stride, left, row_step, depth_step, right, right_stride, height, vectors, depth, gated
        )
        out, left = shift(out, height * out_stride), shift(left, height * row_step)
        rows -= height


@kernel
def multiply_sparse(net: Value, out: Value, panel: Value, first: int, last: int, vectors: int) -> None:
    """out = staged sparse rows · a panel of the first layer."""
    layer, space = layer_at(net.layers, 0), floats_at(net.workspace)
    lengths, stride = as_ints(shift(space, net.staged_lengths)), layer.source_stride
    while first < last:
        height = _tile_height(last - first, SPARSE_ROWS[vectors])
        depth = 0
        for row in range(first, first + height):
            depth = max(depth, lengths[row])
        values = shift(space, layer.source + first * stride)
        columns = as_ints(shift(space, net.staged_columns + first * stride))
        gather_tile(out, layer.stride, values, columns, stride, panel, height, vectors, depth)
        out = shift(out, height * layer.stride)
        first += height


@kernel
def sparse_gradient(
    net: Value,
    gradient: Value,
    cursors: Value,
    deltas: Value,
    batch: int,
    first: int,
    last: int,
    vectors: int,
) -> None:
    """Rows `first` to `last` of a first-layer panel's gradient. Call it for consecutive ranges, from 0.

    `cursors` remembers how far each staged row has been read.
    """
    layer, space = layer_at(net.layers, 0), floats_at(net.workspace)
    lengths, stride = as_ints(shift(space, net.staged_lengths)), layer.source_stride
    for offset in range(0, (last - first) * vectors * LANES, LANES):
        store(gradient, offset, 0.0)
    for row in range(batch):
        start = cursors[row] if first else 0
        columns = as_ints(shift(space, net.staged_columns + row * stride + start))
        count = lengths[row] - start
        if last <= layer.inputs:
            count = _count_below(columns, last)
        if count:
            values = shift(space, layer.source + row * stride + start)
            scatter_row(gradient, first, values, columns, count, shift(deltas, row * layer.stride), vectors)
        cursors[row] = start + count


@inline
def _count_below(columns: Value, limit: int) -> int:
    """How many of these sorted columns are below `limit`. The last one, the bias, never is."""
    count = 0
    while True:
        found = leading_lanes(load_words(columns, count) < limit)
        count += found
        if found < LANES:
            return count
