"""The innermost loops: tiles of a matrix product that live in registers, and a transpose.

Small generators write the LLVM IR of every tile shape, and a jump picks one at run time. All of them add
terms in order of depth, so sparse and dense products agree to the last bit.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetfit.nets.cpu.jit import each_case, instruction
from fleetfit.nets.cpu.memory import FloatPointer, IntPointer, emit_load, emit_store
from fleetfit.nets.cpu.target import LANES, PANEL, PANEL_VECTORS, QUAD, REGISTERS
from fleetfit.nets.cpu.vectors import FLOAT, FLOATS_IR, INT64, WORDS_IR, emit_broadcast, emit_float_call

_WIDTHS = range(1, PANEL_VECTORS + 1)
_Size = types.intp

# The most rows in a tile, by its width in vectors. A dense tile fills the vector registers, but for a row
# of the right matrix and a broadcast; past ten rows the row addresses would spill. A sparse tile is bound by
# its loads, and needs just enough rows to hide the latency of the multiply-adds.
DENSE_ROWS = (0, *(min(10, (REGISTERS - vectors - 1) // vectors) for vectors in _WIDTHS))
SPARSE_ROWS = (0, *(max(2, 5 // vectors) for vectors in _WIDTHS))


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


@contextmanager
def _loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that runs at least once. LLVM must not unroll it: short loops would pay for the remainder."""
    before, body = builder.block, builder.append_basic_block("tile.body")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(INT64)
    yield index
    following = builder.add(index, INT64(1))
    index.add_incoming(INT64(0), before)
    index.add_incoming(following, builder.block)
    done = builder.append_basic_block("tile.done")
    repeat = builder.cbranch(builder.icmp_signed("<", following, count), body, done)
    no_unrolling = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    identity.operands = (identity, no_unrolling)
    repeat.set_metadata("llvm.loop", identity)
    builder.position_at_end(done)


def _rows_of(builder: Any, pointer: Any, stride: Any, height: int) -> list[Any]:
    return [builder.gep(pointer, [builder.mul(stride, INT64(row))]) for row in range(height)]


def _load_row(builder: Any, pointer: Any, width: int) -> list[Any]:
    return [emit_load(builder, pointer, vector * LANES) for vector in range(width)]


def _store_row(builder: Any, pointer: Any, values: Iterable[Any]) -> None:
    for vector, value in enumerate(values):
        emit_store(builder, pointer, vector * LANES, value)


def _sum_products(
    builder: Any, height: int, width: int, depth: Any, terms: Callable[[Any], Iterator[tuple[Any, list[Any]]]]
) -> list[list[Any]]:
    """Sums over depth. `terms(k)` gives, for each row, a number and the vectors that it multiplies."""
    sums = [
        [cgutils.alloca_once_value(builder, FLOATS_IR(None)) for _ in range(width)] for _ in range(height)
    ]
    with _loop(builder, depth) as k:
        for row_sums, (number, vectors) in zip(sums, terms(k), strict=True):
            factor = emit_broadcast(builder, number)
            for total, vector in zip(row_sums, vectors, strict=True):
                builder.store(emit_float_call(builder, "fmuladd", factor, vector, builder.load(total)), total)
    return [[builder.load(total) for total in row_sums] for row_sums in sums]


def dense_tile(transposed: bool, gated: bool) -> Any:
    """An instruction for out = left · right, with `left` transposed if asked; or if `gated`, out *= the same.

    Rows are stored in order, so `out_stride` may be less than the tile's width.
    """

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
            row_step, step = (INT64(1), left_stride) if transposed else (left_stride, INT64(1))
            starts = _rows_of(builder, left, row_step, height)

            def terms(k: Any) -> Iterator[tuple[Any, list[Any]]]:
                shared = _load_row(builder, builder.gep(right, [builder.mul(k, right_stride)]), width)
                return ((builder.load(builder.gep(row, [builder.mul(k, step)])), shared) for row in starts)

            tile = _sum_products(builder, height, width, depth, terms)
            for row, sums in zip(_rows_of(builder, out, out_stride, height), tile, strict=True):
                _store_row(
                    builder, row, map(builder.fmul, sums, _load_row(builder, row, width)) if gated else sums
                )

        for shape in _each_shape(builder, rows, vectors, DENSE_ROWS):
            emit(*shape)

    return multiply_tile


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
                weights = builder.gep(panel, [builder.mul(column, panel_stride)])
                yield builder.load(builder.gep(values, entry)), _load_row(builder, weights, width)

        tile = _sum_products(builder, height, width, depth, terms)
        for row, sums in zip(_rows_of(builder, out, out_stride, height), tile, strict=True):
            _store_row(builder, row, sums)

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
        origin = builder.gep(gradient, [builder.mul(first, INT64(-floats))])
        # A row's columns differ, so a few entries can all be loaded before any is stored.
        together = max(1, 4 // len(held))
        groups = builder.udiv(count, INT64(together))
        for size, start, repeats in (
            (together, INT64(0), groups),
            (1, *_remainder(builder, count, together)),
        ):
            with builder.if_then(builder.icmp_signed(">", repeats, INT64(0))), _loop(builder, repeats) as k:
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
        row = builder.gep(origin, [builder.mul(builder.zext(column, INT64), INT64(floats))])
        for offset, delta in deltas.items():
            factor = emit_broadcast(builder, value, delta.type.count)
            total = emit_float_call(
                builder, "fmuladd", factor, delta, emit_load(builder, row, offset, delta.type)
            )
            sums.append((row, offset, total))
    for row, offset, total in sums:
        emit_store(builder, row, offset, total)


@instruction(types.void, FloatPointer, _Size, FloatPointer, _Size, _Size)
def transpose_square(
    builder: Any, out: Any, out_stride: Any, source: Any, source_stride: Any, wanted: Any
) -> None:
    """Transposes LANES × LANES floats, by interleaving the two halves of the rows log2(LANES) times.

    Only the first `wanted` rows of the result are sure to be written, which spares the others' shuffles.
    """
    half = LANES // 2
    low = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
    orders = WORDS_IR(low), WORDS_IR([lane + half for lane in low])
    wanted = builder.select(builder.icmp_signed("<", wanted, INT64(LANES)), wanted, INT64(LANES))
    quads = builder.udiv(builder.add(wanted, INT64(QUAD - 1)), INT64(QUAD))
    for kept in each_case(builder, quads, range(1, LANES // QUAD + 1)):
        rows = [emit_load(builder, row, 0) for row in _rows_of(builder, source, source_stride, LANES)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
        for place, row in zip(_rows_of(builder, out, out_stride, kept * QUAD), rows, strict=False):
            emit_store(builder, place, 0, row)
