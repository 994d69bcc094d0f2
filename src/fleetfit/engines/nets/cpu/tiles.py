"""The innermost loops: tiles of a matrix product that live in registers, and a transpose.

Small generators write the LLVM IR of every tile shape, and a jump picks one at run time. All of them add
terms in order of depth, so sparse and dense products agree to the last bit.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetfit.engines.nets.cpu.codegen import (
    add_products,
    load_row,
    loop,
    opaque,
    row_at,
    rows_of,
    store_row,
)
from fleetfit.engines.nets.cpu.jit import each_case, instruction
from fleetfit.engines.nets.cpu.memory import FloatPointer, IntPointer, emit_load, emit_store
from fleetfit.engines.nets.cpu.pairs import add_pair_products
from fleetfit.engines.nets.cpu.target import LANES, PANEL, PANEL_VECTORS, QUAD, REGISTERS
from fleetfit.engines.nets.cpu.vectors import (
    FLOAT,
    FLOATS_IR,
    INT32,
    INT64,
    WORDS_IR,
    emit_broadcast,
    emit_float_call,
)

_WIDTHS = range(1, PANEL_VECTORS + 1)
_Size = types.intp

# The most rows in a sparse tile, by its width in vectors. It is bound by its loads, and needs just enough
# rows to hide the latency of the multiply-adds.
SPARSE_ROWS = (0, *(max(2, 5 // vectors) for vectors in _WIDTHS))
# The low halves of two vectors' quads, lane by lane in turn, and their high halves.
_INTERLEAVINGS = [
    WORDS_IR([(lane & -QUAD) + half + lane % QUAD // 2 + LANES * (lane % 2) for lane in range(LANES)])
    for half in (0, 2)
]


def dense_rows(transposed: bool) -> tuple[int, ...]:
    """The most rows in a dense tile, by its width in vectors.

    It fills the vector registers, but for a row of the right matrix and a broadcast. Past ten rows the
    addresses of the left matrix's rows would spill; a transposed one needs only one address.
    """
    return (0, *(min(12 if transposed else 10, (REGISTERS - vectors - 1) // vectors) for vectors in _WIDTHS))


def _each_shape(
    builder: Any, rows: Any, vectors: Any, most_rows: tuple[int, ...]
) -> Iterator[tuple[int, int]]:
    shapes = {
        height * PANEL_VECTORS + width: (height, width)
        for width in _WIDTHS
        for height in range(1, most_rows[width] + 1)
    }
    selector = builder.add(builder.mul(rows, INT64(PANEL_VECTORS)), vectors)
    return (shapes[number] for number in each_case(builder, selector, shapes))


def _sum_products(
    builder: Any,
    height: int,
    width: int,
    depth: Any,
    terms: Callable[[Any], Iterator[tuple[Any, list[Any]]]],
    add: Callable[..., None] = add_products,
) -> list[list[Any]]:
    """Sums over depth. `terms(k)` gives, for each row, a number and the vectors that it multiplies."""
    sums = [
        [cgutils.alloca_once_value(builder, FLOATS_IR(None)) for _ in range(width)] for _ in range(height)
    ]
    with loop(builder, depth) as k:
        for row_sums, (number, vectors) in zip(sums, terms(k), strict=True):
            add(builder, row_sums, number, vectors)
    return [[builder.load(total) for total in row_sums] for row_sums in sums]


def dense_tile(transposed: bool, gated: bool, paired: bool) -> Any:
    """An instruction for out = left · right, with `left` transposed if asked; or if `gated`, out *= the same.

    Rows are stored in order, so `out_stride` may be less than the tile's width.
    If `paired`, both matrices hold `pairs` along the depth, and `depth` counts those.
    """
    add = add_pair_products if paired else add_products

    @instruction(types.void, *(FloatPointer, _Size) * 3, _Size, _Size, _Size)
    def multiply_tile(
        builder: Any,
        out: Any,
        out_stride: Any,
        left: Any,
        left_stride: Any,
        right: Any,
        right_stride: Any,
        rows: Any,
        vectors: Any,
        depth: Any,
    ) -> None:
        def emit(height: int, width: int) -> None:
            starts = [] if transposed else rows_of(builder, left, left_stride, height)

            def terms(k: Any) -> Iterator[tuple[Any, list[Any]]]:
                shared = load_row(builder, row_at(builder, right, k, right_stride), width)
                if transposed:
                    column = opaque(builder, row_at(builder, left, k, left_stride))
                    return ((builder.load(row_at(builder, column, row, 1)), shared) for row in range(height))
                return ((builder.load(row_at(builder, row, k, 1)), shared) for row in starts)

            tile = _sum_products(builder, height, width, depth, terms, add)
            for row, sums in zip(rows_of(builder, out, out_stride, height), tile, strict=True):
                _store_sums(builder, row, sums, gated)

        for shape in _each_shape(builder, rows, vectors, dense_rows(transposed)):
            emit(*shape)

    return multiply_tile


def shallow_tile(gated: bool) -> Any:
    """Like `dense_tile`, where rows of `out` and `left` are one vector each. `right` stays in registers."""

    @instruction(types.void, FloatPointer, FloatPointer, FloatPointer, _Size, _Size, _Size)
    def multiply_shallow(
        builder: Any, out: Any, left: Any, right: Any, right_stride: Any, rows: Any, depth: Any
    ) -> None:
        for terms in each_case(builder, depth, range(1, LANES + 1)):
            held = [load_row(builder, row, 1) for row in rows_of(builder, right, right_stride, terms)]
            with loop(builder, rows) as row:
                numbers, place = row_at(builder, left, row, LANES), row_at(builder, out, row, LANES)
                total = cgutils.alloca_once_value(builder, FLOATS_IR(None))
                for k, vectors in enumerate(held):
                    add_products(builder, [total], builder.load(row_at(builder, numbers, k, 1)), vectors)
                _store_sums(builder, place, [builder.load(total)], gated)

    return multiply_shallow


def _store_sums(builder: Any, place: Any, sums: list[Any], gated: bool) -> None:
    store_row(builder, place, map(builder.fmul, sums, load_row(builder, place, len(sums))) if gated else sums)


@instruction(
    types.void,
    *(FloatPointer, _Size),
    *(FloatPointer, IntPointer, _Size),
    *(FloatPointer, _Size),
    *(_Size, _Size, _Size),
)
def gather_tile(
    builder: Any,
    out: Any,
    out_stride: Any,
    values: Any,
    columns: Any,
    stride: Any,
    panel: Any,
    panel_stride: Any,
    rows: Any,
    vectors: Any,
    depth: Any,
) -> None:
    """out = sparse rows · panel. Each row has `depth` entries, padded with zeros."""

    def emit(height: int, width: int) -> None:
        def terms(k: Any) -> Iterator[tuple[Any, list[Any]]]:
            for row in range(height):
                entry = [builder.add(builder.mul(stride, INT64(row)), k)]
                column = builder.zext(builder.load(builder.gep(columns, entry)), INT64)
                weights = row_at(builder, panel, column, panel_stride)
                yield builder.load(builder.gep(values, entry)), load_row(builder, weights, width)

        tile = _sum_products(builder, height, width, depth, terms)
        for row, sums in zip(rows_of(builder, out, out_stride, height), tile, strict=True):
            store_row(builder, row, sums)

    for shape in _each_shape(builder, rows, vectors, SPARSE_ROWS):
        emit(*shape)


def _exact_pieces(floats: int) -> list[tuple[int, Any]]:
    """Offsets and vector types that cover just this many floats."""
    sizes = [LANES] * (floats // LANES) + [size for size in (8, QUAD) if floats % LANES & size]
    return [(sum(sizes[:i]), ir.VectorType(FLOAT, size)) for i, size in enumerate(sizes)]


@instruction(types.void, FloatPointer, _Size, FloatPointer, IntPointer, _Size, FloatPointer, _Size)
def scatter_row(
    builder: Any, gradient: Any, first: Any, values: Any, columns: Any, count: Any, deltas: Any, width: Any
) -> None:
    """gradient[column - first] += value · deltas, for `count` entries of one sparse row.

    It never touches the next gradient row: a load that overlaps a recent store has to wait for it.
    """
    for floats in each_case(builder, width, range(QUAD, PANEL + 1, QUAD)):
        held = {offset: emit_load(builder, deltas, offset, kind) for offset, kind in _exact_pieces(floats)}
        origin = row_at(builder, gradient, first, -floats)
        # A row's columns differ, so a few entries can all be loaded before any is stored.
        together = max(1, 4 // len(held))
        groups = builder.udiv(count, INT64(together))
        for size, start, repeats in (
            (together, INT64(0), groups),
            (1, *_remainder(builder, count, together)),
        ):
            with builder.if_then(builder.icmp_signed(">", repeats, INT64(0))), loop(builder, repeats) as k:
                entry = builder.add(start, builder.mul(k, INT64(size)))
                entries = [[builder.add(entry, INT64(i))] for i in range(size)]
                terms = [[builder.load(builder.gep(part, i)) for part in (columns, values)] for i in entries]
                _add_to_rows(builder, origin, floats, terms, held)


def _remainder(builder: Any, count: Any, size: int) -> tuple[Any, Any]:
    """Where the entries left over from whole groups start, and how many they are."""
    left = builder.urem(count, INT64(size))
    return builder.sub(count, left), left


def _add_to_rows(
    builder: Any, origin: Any, floats: int, terms: list[list[Any]], deltas: dict[int, Any]
) -> None:
    sums = []
    for column, value in terms:
        row = row_at(builder, origin, builder.zext(column, INT64), floats)
        for offset, delta in deltas.items():
            factor = emit_broadcast(builder, value, delta.type.count)
            total = emit_float_call(
                builder, "fmuladd", factor, delta, emit_load(builder, row, offset, delta.type)
            )
            sums.append((row, offset, total))
    for row, offset, total in sums:
        emit_store(builder, row, offset, total)


@instruction(types.void, *(FloatPointer, _Size) * 2, _Size, _Size)
def transpose_tile(
    builder: Any,
    out: Any,
    out_stride: Any,
    source: Any,
    source_stride: Any,
    row_quads: Any,
    column_quads: Any,
) -> None:
    """Transposes up to LANES rows, a square of QUAD × QUAD at a time. Lanes past the last row become zero."""
    quad = ir.VectorType(FLOAT, QUAD)
    for groups in each_case(builder, row_quads, range(1, LANES // QUAD + 1)):
        with loop(builder, column_quads) as column:
            places = rows_of(builder, row_at(builder, source, column, QUAD), source_stride, groups * QUAD)
            quads = [emit_load(builder, place, 0, quad) for place in places]
            quads += [quad(None)] * (LANES - len(quads))
            rows = [_joined(builder, quads[row::QUAD]) for row in range(QUAD)]
            for _ in range(2):
                pairs = zip(rows[:2], rows[2:], strict=True)
                rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in _INTERLEAVINGS]
            first = row_at(builder, out, builder.mul(column, INT64(QUAD)), out_stride)
            for place, row in zip(rows_of(builder, first, out_stride, QUAD), rows, strict=True):
                emit_store(builder, place, 0, row)


def _joined(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        lanes = 2 * vectors[0].type.count
        order = ir.VectorType(INT32, lanes)(list(range(lanes)))
        vectors = [builder.shuffle_vector(*vectors[i : i + 2], order) for i in range(0, len(vectors), 2)]
    return vectors[0]
