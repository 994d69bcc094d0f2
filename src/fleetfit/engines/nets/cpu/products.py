"""Matrix products one panel wide, cut into tiles."""

from typing import Any

from fleetfit.engines.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel, pasted
from fleetfit.engines.nets.cpu.memory import load, shift, store
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES, PANEL, QUAD
from fleetfit.engines.nets.cpu.tiles import (
    dense_rows,
    dense_tile,
    shallow_tile,
    transpose_tile,
)
from fleetfit.engines.nets.formulas.primitives import Value


@inline
def panel_width(units: int, column: int) -> int:
    """The floats in one row of the panel that starts at `column`."""
    return min(PANEL, (units - column + QUAD - 1) & -QUAD)


@inline
def vectors_in(floats: int) -> int:
    return (floats + LANES - 1) // LANES


@inline
def panel_offset(layer: Value, column: int) -> int:
    return layer.weights + column * (layer.inputs + 1)


@inline
def is_sparse(net: Value, index: int) -> bool:
    return index == 0 and net.sparse != 0


@inline
def is_narrow(net: Value, index: int) -> bool:
    """Whether a layer's rows of inputs and of outputs are one vector each.

    Such a layer is less work than the loops over panels and tiles would be, so the passes go around those.
    """
    layer = layer_at(net.layers, index)
    return (layer.stride | layer.source_stride) == LANES and not is_sparse(net, index)


@inline
def tile_height(rows: int, most: int) -> int:
    """The last three tiles share their rows evenly, since a thin tile cannot keep the processor busy."""
    if rows <= most:
        return rows
    if rows <= 2 * most:
        return (rows + 1) >> 1
    return (rows + 2) // 3 if rows <= 3 * most else most


def dense_product(transposed: bool = False, gated: bool = False, paired: bool = False) -> Any:
    """`tiles.dense_tile` for any number of rows."""
    multiply_tile, most_rows = dense_tile(transposed, gated, paired), dense_rows(transposed)

    @pasted
    def multiply(
        out: Value,
        out_stride: int,
        left: Value,
        left_stride: int,
        right: Value,
        right_stride: int,
        rows: int,
        vectors: int,
        depth: int,
    ) -> None:
        while rows > 0:
            height = tile_height(rows, most_rows[vectors])
            multiply_tile(out, out_stride, left, left_stride, right, right_stride, height, vectors, depth)
            out, left = (
                shift(out, height * out_stride),
                shift(left, height * (1 if transposed else left_stride)),
            )
            rows -= height

    return multiply


multiply = dense_product()
multiply_gated = dense_product(gated=True)
multiply_transposed = dense_product(transposed=True)
multiply_shallow = shallow_tile(gated=False)
multiply_shallow_gated = shallow_tile(gated=True)


@kernel
def multiply_transposed_apart(
    out: Value, out_stride: int, left: Value, left_stride: int, right: Value, right_stride: int, shape: Value
) -> None:
    """One copy of the many tiles, for callers that would otherwise each compile their own."""
    keep_apart()
    rows, vectors, depth = shape
    multiply_transposed(out, out_stride, left, left_stride, right, right_stride, rows, vectors, depth)


@inline
def transpose(out: Value, out_stride: int, source: Value, stride: int, rows: int, columns: int) -> None:
    """Of at most LANES rows. Both counts are rounded up to whole quads."""
    transpose_tile(out, out_stride, source, stride, (min(rows, LANES) + 3) >> 2, (columns + 3) >> 2)


@kernel
def copy_rows(out: Value, out_stride: int, source: Value, stride: int, rows: int, vectors: int) -> None:
    """Rows are stored in order, so `out_stride` may be less than their length."""
    for row in range(rows):
        for lane in range(0, vectors * LANES, LANES):
            keep_rolled()
            store(out, row * out_stride + lane, load(source, row * stride + lane))
