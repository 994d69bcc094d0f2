"""The innermost loops: tiles of a matrix product that live in registers, and a transpose.

Small generators write the LLVM IR of every tile shape, and a jump picks one at run time. All of them add
terms in order of depth, so sparse and dense products agree to the last bit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetfit.nets.cpu.jit import each_case, instruction
from fleetfit.nets.cpu.memory import FloatPointer, IntPointer, emit_load, emit_store
from fleetfit.nets.cpu.target import LANES, PANEL_VECTORS, REGISTERS
from fleetfit.nets.cpu.vectors import FLOATS_IR, INT64, WORDS_IR, emit_broadcast, emit_float_call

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


def _store_tile(builder: Any, rows: list[Any], tile: list[list[Any]]) -> None:
    for row, values in zip(rows, tile, strict=True):
        for vector, value in enumerate(values):
            emit_store(builder, row, vector * LANES, value)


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


@instruction(
    types.void,
    *(FloatPointer, _Size),
    *(FloatPointer, _Size, _Size),
    *(FloatPointer, _Size),
    *(_Size, _Size, _Size, types.boolean),
)
def multiply_tile(
    builder: Any,
    out: Any,
    out_stride: Any,
    left: Any,
    row_step: Any,
    depth_step: Any,
    right: Any,
    right_stride: Any,
    rows: Any,
    vectors: Any,
    depth: Any,
    gated: Any,
) -> None:
    """out = left · right, or if `gated`, out *= left · right. The two steps let `left` be transposed."""

    def emit(height: int, width: int) -> None:
        def terms(k: Any) -> Iterator[tuple[Any, list[Any]]]:
            shared = _load_row(builder, builder.gep(right, [builder.mul(k, right_stride)]), width)
            column = builder.gep(left, [builder.mul(k, depth_step)])
            return ((builder.load(cell), shared) for cell in _rows_of(builder, column, row_step, height))

        tile = _sum_products(builder, height, width, depth, terms)
        out_rows = _rows_of(builder, out, out_stride, height)
        with builder.if_else(gated) as (gate, overwrite):
            with gate:
                for row, sums in zip(out_rows, tile, strict=True):
                    _store_tile(
                        builder, [row], [list(map(builder.fmul, sums, _load_row(builder, row, width)))]
                    )
            with overwrite:
                _store_tile(builder, out_rows, tile)

    for shape in _each_shape(builder, rows, vectors, DENSE_ROWS):
        emit(*shape)


@instruction(
    types.void, FloatPointer, _Size, FloatPointer, IntPointer, _Size, FloatPointer, _Size, _Size, _Size
)
def gather_tile(
    builder: Any,
    out: Any,
    out_stride: Any,
    values: Any,
    columns: Any,
    stride: Any,
    panel: Any,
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
                weights = builder.gep(panel, [builder.mul(column, INT64(width * LANES))])
                yield builder.load(builder.gep(values, entry)), _load_row(builder, weights, width)

        tile = _sum_products(builder, height, width, depth, terms)
        _store_tile(builder, _rows_of(builder, out, out_stride, height), tile)

    for shape in _each_shape(builder, rows, vectors, SPARSE_ROWS):
        emit(*shape)


@instruction(types.void, FloatPointer, _Size, FloatPointer, IntPointer, _Size, FloatPointer, _Size)
def scatter_row(
    builder: Any, gradient: Any, first: Any, values: Any, columns: Any, count: Any, deltas: Any, vectors: Any
) -> None:
    """gradient[column - first] += value · deltas, for `count` entries of one sparse row (at least one)."""
    for width in each_case(builder, vectors, _WIDTHS):
        held = _load_row(builder, deltas, width)
        origin = builder.gep(gradient, [builder.mul(first, INT64(-width * LANES))])
        with _loop(builder, count) as k:
            column = builder.zext(builder.load(builder.gep(columns, [k])), INT64)
            row = builder.gep(origin, [builder.mul(column, INT64(width * LANES))])
            factor = emit_broadcast(builder, builder.load(builder.gep(values, [k])))
            pairs = zip(held, _load_row(builder, row, width), strict=True)
            _store_tile(
                builder, [row], [[emit_float_call(builder, "fmuladd", factor, *pair) for pair in pairs]]
            )


@instruction(types.void, FloatPointer, _Size, FloatPointer, _Size)
def transpose_square(builder: Any, out: Any, out_stride: Any, source: Any, source_stride: Any) -> None:
    """Transposes LANES × LANES floats, by interleaving the two halves of the rows log2(LANES) times."""
    half = LANES // 2
    low = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
    orders = WORDS_IR(low), WORDS_IR([lane + half for lane in low])
    rows = [emit_load(builder, row, 0) for row in _rows_of(builder, source, source_stride, LANES)]
    for _ in range(half.bit_length()):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders
        ]
    _store_tile(builder, _rows_of(builder, out, out_stride, LANES), [[row] for row in rows])
