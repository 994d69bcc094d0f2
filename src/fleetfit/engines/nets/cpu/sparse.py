"""The first layer's products, for staged rows that are compressed."""

from fleetfit.engines.nets.cpu.jit import inline, kernel
from fleetfit.engines.nets.cpu.memory import as_ints, floats_at, ints_at, load_words, shift, store
from fleetfit.engines.nets.cpu.products import tile_height, vectors_in
from fleetfit.engines.nets.cpu.staging import AHEAD, prefetch_sparse_row
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.tiles import SPARSE_ROWS, gather_tile, scatter_row
from fleetfit.engines.nets.cpu.vectors import leading_lanes
from fleetfit.engines.nets.formulas.primitives import Value


@kernel
def multiply_sparse(net: Value, out: Value, panel: Value, first: int, last: int, width: int) -> None:
    """out = staged sparse rows · a panel of the first layer."""
    layer, space = layer_at(net.layers, 0), floats_at(net.workspace)
    lengths, stride = as_ints(shift(space, net.staged_lengths)), layer.source_stride
    vectors = vectors_in(width)
    while first < last:
        height = tile_height(last - first, SPARSE_ROWS[vectors])
        depth = 0
        for row in range(first, first + height):
            depth = max(depth, lengths[row])
        values = shift(space, layer.source + first * stride)
        columns = as_ints(shift(space, net.staged_columns + first * stride))
        gather_tile(out, layer.stride, values, columns, stride, panel, width, height, vectors, depth)
        out = shift(out, height * layer.stride)
        first += height


@kernel
def sparse_gradient(
    net: Value, gradient: Value, cursors: Value, column: int, batch: int, first: int, last: int, width: int
) -> None:
    """Rows `first` to `last` of a first-layer panel's gradient. Call it for consecutive ranges, from 0.

    `cursors` has room for two numbers a staged row: where its entries in this range start and end.
    """
    layer, space = layer_at(net.layers, 0), floats_at(net.workspace)
    lengths, stride = as_ints(shift(space, net.staged_lengths)), layer.source_stride
    values, columns = shift(space, layer.source), as_ints(shift(space, net.staged_columns))
    starts, ends = cursors, shift(cursors, batch)
    # Finding all the ends first lets the cache misses overlap, and settles the loops below early.
    for row in range(batch):
        starts[row] = start = ends[row] if first else 0
        if last > layer.inputs:
            ends[row] = lengths[row]
        else:
            ends[row] = start + _count_below(shift(columns, row * stride + start), last)
    for offset in range(0, (last - first) * width, LANES):
        store(gradient, offset, 0.0)
    # The next batch's first rows are fetched between pieces of work, since a burst of requests would stall.
    upcoming = min(net.next_count, AHEAD) if first == 0 and column == 0 else 0
    for row in range(batch):
        if row < upcoming:
            prefetch_sparse_row(net, ints_at(net.next_rows), row)
        entry, count = row * stride + starts[row], ends[row] - starts[row]
        deltas = shift(space, layer.deltas + row * layer.stride + column)
        scatter_row(gradient, first, shift(values, entry), shift(columns, entry), count, deltas, width)


@inline
def _count_below(columns: Value, limit: int) -> int:
    """How many of these sorted columns are below `limit`. The last one, the bias, never is."""
    count = 0
    while True:
        # Two vectors at a time: most ranges end within them, so the branch is easy to predict.
        near = leading_lanes(load_words(columns, count) < limit)
        far = leading_lanes(load_words(columns, count + LANES) < limit)
        found = near + far * (near // LANES)
        count += found
        if found < 2 * LANES:
            return count
