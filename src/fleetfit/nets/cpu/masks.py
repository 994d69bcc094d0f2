"""Bit masks that say which numbers of a matrix are not zero, and the loop that multiplies only those.

A mask covers up to DEPTH numbers of one row. The masks of all rows for the first DEPTH columns come first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetfit.nets.cpu.emitting import add_products, load_row, loop, row_at, store_row
from fleetfit.nets.cpu.jit import each_case, inline, instruction, keep_rolled, kernel
from fleetfit.nets.cpu.memory import FloatPointer, LongPointer, emit_store, first_lanes, load, shift
from fleetfit.nets.cpu.target import LANES
from fleetfit.nets.cpu.vectors import FLOATS_IR, INT64, Words, as_floats, as_words, lane_bits, lane_sum, where
from fleetfit.nets.formulas.primitives import Value

DEPTH = 64
# So many sums in flight hide the latency of the multiply-adds.
STRIP_VECTORS = 8

_Size = types.intp
_ROWS_SAMPLED = 4


@kernel
def sampled_density(matrix: Value, stride: int, rows: int, columns: int) -> float:
    """The share of numbers that are not zero, in a few rows."""
    counts, sampled = as_floats(0.0), min(rows, _ROWS_SAMPLED)
    for row in range(sampled):
        for column in range(0, columns, LANES):
            keep_rolled()
            counted = where(first_lanes(columns - column), 1.0, 0.0)
            counts = counts + where(load(matrix, row * stride + column) == 0.0, 0.0, counted)
    return lane_sum(counts) / (sampled * columns)


@kernel
def mask_rows(masks: Value, matrix: Value, stride: int, rows: int, depth: int) -> None:
    for row in range(rows):
        for start in range(0, depth, DEPTH):
            zeros = 0
            for lane in range(0, DEPTH, LANES):
                zeros |= lane_bits(load(matrix, row * stride + start + lane) == 0.0) << lane
            past_the_end = 0 if depth - start >= DEPTH else -1 << (depth - start)
            masks[start // DEPTH * rows + row] = ~(zeros | past_the_end)


@kernel
def mask_columns(masks: Value, matrix: Value, stride: int, columns: int, depth: int) -> None:
    """The masks of the transposed matrix. It writes up to LANES - 1 more than that."""
    half = DEPTH // 2
    for start in range(0, depth, DEPTH):
        for column in range(0, columns, LANES):
            top = shift(matrix, start * stride + column)
            low = _column_bits(top, stride, min(half, depth - start))
            high = _column_bits(shift(top, half * stride), stride, min(half, depth - start - half))
            _store_halves(masks, start // DEPTH * columns + column, low, high)


@inline
def _column_bits(top: Value, stride: int, rows: int) -> Value:
    bits, bit = as_words(0), as_words(1)
    for row in range(rows):
        bits = where(load(top, row * stride) == 0.0, bits, bits | bit)
        bit = bit + bit
    return bits


@instruction(types.void, LongPointer, _Size, Words, Words)
def _store_halves(builder: Any, masks: Any, offset: Any, low: Any, high: Any) -> None:
    longs = ir.VectorType(INT64, LANES)
    high = builder.shl(builder.zext(high, longs), longs([DEPTH // 2] * LANES))
    emit_store(builder, masks, offset, builder.or_(builder.zext(low, longs), high))


@instruction(
    types.void,
    *(FloatPointer, types.boolean),
    *(FloatPointer, _Size, _Size, LongPointer),
    *(FloatPointer, _Size, _Size),
)
def multiply_masked(
    builder: Any,
    sums: Any,
    adds: Any,
    left: Any,
    row_step: Any,
    step: Any,
    masks: Any,
    right: Any,
    rows: Any,
    vectors: Any,
) -> None:
    """sums = left · right, or if `adds`, sums += the same. Rows of `sums` and `right` are `vectors` long."""
    for width in each_case(builder, vectors, range(1, STRIP_VECTORS + 1)):
        totals = [cgutils.alloca_once(builder, FLOATS_IR) for _ in range(width)]
        with loop(builder, rows) as row:
            numbers, out = row_at(builder, left, row, row_step), row_at(builder, sums, row, width * LANES)
            mask = builder.load(builder.gep(masks, [row]))
            for total in totals:
                builder.store(FLOATS_IR(None), total)
            with builder.if_then(
                builder.or_(builder.icmp_unsigned("!=", mask, INT64(0)), builder.not_(adds))
            ):
                with builder.if_then(adds):
                    for total, earlier in zip(totals, load_row(builder, out, width), strict=True):
                        builder.store(earlier, total)
                with _each_set_bit(builder, mask) as k:
                    factors = load_row(builder, row_at(builder, right, k, width * LANES), width)
                    add_products(builder, totals, builder.load(row_at(builder, numbers, k, step)), factors)
                store_row(builder, out, map(builder.load, totals))


@contextmanager
def _each_set_bit(builder: Any, mask: Any) -> Iterator[Any]:
    remaining = cgutils.alloca_once_value(builder, mask)
    test, body, done = (builder.append_basic_block(f"bits.{name}") for name in ("test", "body", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    bits = builder.load(remaining)
    builder.cbranch(builder.icmp_unsigned("!=", bits, INT64(0)), body, done)
    builder.position_at_end(body)
    builder.store(builder.and_(bits, builder.sub(bits, INT64(1))), remaining)
    yield builder.cttz(bits, cgutils.true_bit)
    builder.branch(test)
    builder.position_at_end(done)
