"""Matrix products that skip the zeros of their left matrix, such as pixels and the outputs of ReLU units.

Bit masks say which numbers are not zero, and a loop multiplies only those. A mask covers up to DEPTH numbers
of one row. The masks of all rows for the first DEPTH columns come first.

The right matrix is copied a *block* at a time, DEPTH rows of a STRIP of columns, which then stays in the
first-level cache while up to _CHUNK rows pass over it. Terms are added in order of depth, as in `tiles`, so
the choice between the two changes no result.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetfit.engines.nets.cpu.codegen import add_products, load_row, loop, row_at, store_row
from fleetfit.engines.nets.cpu.jit import each_case, inline, instruction, keep_rolled, kernel, kernel_for
from fleetfit.engines.nets.cpu.memory import (
    FloatPointer,
    LongPointer,
    as_longs,
    emit_store,
    first_lanes,
    load,
    shift,
)
from fleetfit.engines.nets.cpu.products import vectors_in
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.vectors import (
    FLOATS_IR,
    INT64,
    Words,
    as_floats,
    as_words,
    lane_bits,
    lane_sum,
    where,
)
from fleetfit.engines.nets.formulas.primitives import Value

DEPTH = 64
# So many sums in flight hide the latency of the multiply-adds.
STRIP_VECTORS = 8

_Size = types.intp
_ROWS_SAMPLED = 4
STRIP = STRIP_VECTORS * LANES
_MIN_UNITS = 3 * LANES + 1
_MIN_ROWS = 16
_CHUNK = 256
# The scratch holds the block, the sums and the masks. `finish` may use all that lies before the sums.
_SUMS = 8192
_MASKS = _SUMS + _CHUNK * STRIP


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


def scratch_floats(depth: int) -> int:
    return _MASKS + 2 * (_CHUNK * (depth // DEPTH + 1) + LANES)


@inline
def skipping_pays(
    matrix: Value, stride: int, batch: int, width: int, units: int, transposed: bool, cycles: float = 0.52
) -> bool:
    """For a product of `matrix`, which is batch × width, or of its transpose, that is `units` wide.

    `cycles` is what the other way takes for each multiply-add of a vector.
    """
    if units < _MIN_UNITS or min(batch, width) < _MIN_ROWS:
        return False
    rows, depth = (width, batch) if transposed else (batch, width)
    return _is_cheaper(sampled_density(matrix, stride, batch, width), rows, depth, vectors_in(units), cycles)


@kernel
def _is_cheaper(density: float, rows: int, depth: int, vectors: int, cycles: float) -> bool:
    """Compares the cycles that a row takes, as measured."""
    strips, blocks = (vectors + STRIP_VECTORS - 1) // STRIP_VECTORS, (depth + DEPTH - 1) // DEPTH
    terms = density * depth * (0.42 * vectors + 0.9 * strips)
    overhead = 25 * blocks * strips + 2 * (vectors + depth / LANES) + 1.5 * depth * vectors / rows
    return terms + overhead < cycles * depth * vectors


@inline
def _even_chunk(rows: int) -> int:
    chunks = (rows + _CHUNK - 1) // _CHUNK
    return vectors_in((rows + chunks - 1) // chunks) * LANES


def skipping_product(fill_block: Any, finish: Any, transposed: bool = False) -> Any:
    """A kernel that multiplies `left`, transposed if asked, by a matrix that is `units` wide.

    `fill_block(block, right, first_row, rows, column, vectors)` copies a part of that matrix, and
    `finish(sums, out, first_row, rows, column, vectors)` takes a part of the result.
    """
    find_masks = mask_columns if transposed else mask_rows

    @kernel_for(finish)
    def multiply(
        out: Value, left: Value, stride: int, right: Value, rows: int, depth: int, units: int, block: Value
    ) -> None:
        sums, masks = shift(block, _SUMS), as_longs(shift(block, _MASKS))
        row_step, step = (1, stride) if transposed else (stride, 1)
        chunk = _even_chunk(max(rows, 1))
        for row in range(0, rows, chunk):
            height, numbers = min(chunk, rows - row), shift(left, row * row_step)
            find_masks(masks, numbers, stride, height, depth)
            for column in range(0, units, STRIP):
                vectors = vectors_in(min(STRIP, units - column))
                for k in range(0, depth, DEPTH):
                    fill_block(block, right, k, min(DEPTH, depth - k), column, vectors)
                    part, part_masks = shift(numbers, k * step), shift(masks, k // DEPTH * height)
                    multiply_masked(sums, k > 0, part, row_step, step, part_masks, block, height, vectors)
                finish(sums, out, row, height, column, vectors)

    return multiply
