"""Pairs of bfloat16 numbers, each in the place of one float: how to make them, and how to multiply them."""

from typing import Any

from llvmlite import ir

from fleetfit.engines.nets.cpu.jit import inline, instruction, keep_apart, keep_rolled, kernel
from fleetfit.engines.nets.cpu.memory import first_lanes, load, load_masked, shift, store
from fleetfit.engines.nets.cpu.target import HAS_BFLOAT16, LANES
from fleetfit.engines.nets.cpu.vectors import (
    FLOATS_IR,
    INT32,
    WORDS_IR,
    Floats,
    emit_broadcast,
    emit_call,
    emit_float_call,
)
from fleetfit.engines.nets.formulas.primitives import Value


class _BFloat(ir.Type):
    """llvmlite has no type for it."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS_IR, _HALVES_IR = (ir.VectorType(each, 2 * LANES) for each in (_BFloat(), ir.IntType(16)))


def add_pair_products(builder: Any, sums: list[Any], pair: Any, vectors: list[Any]) -> None:
    """As `codegen.add_products`, but each lane gains the products of both numbers of its pairs."""
    factor = emit_broadcast(builder, pair)
    for slot, vector in zip(sums, vectors, strict=True):
        total = builder.load(slot)
        if HAS_BFLOAT16:
            pairs = (builder.bitcast(each, _PAIRS_IR) for each in (vector, factor))
            total = emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS_IR, total, *pairs)
        else:
            for numbers in zip(_unpacked(builder, vector), _unpacked(builder, factor), strict=True):
                total = emit_float_call(builder, "fmuladd", *numbers, total)
        builder.store(total, slot)


def _unpacked(builder: Any, pairs: Any) -> list[Any]:
    words = builder.bitcast(pairs, WORDS_IR)
    halves = builder.and_(words, WORDS_IR([-0x10000] * LANES)), builder.shl(words, WORDS_IR([16] * LANES))
    return [builder.bitcast(half, FLOATS_IR) for half in halves]


def _pairing(order: list[int]) -> Any:
    """An instruction that rounds two vectors to bfloat16, and takes their numbers in this order."""

    @instruction(Floats, Floats, Floats)
    def pair_up(builder: Any, *vectors: Any) -> Any:
        rounded = (
            builder.add(builder.bitcast(each, WORDS_IR), WORDS_IR([0x8000] * LANES)) for each in vectors
        )
        upper_halves = ir.VectorType(INT32, 2 * LANES)([2 * number + 1 for number in order])
        halves = builder.shuffle_vector(
            *(builder.bitcast(each, _HALVES_IR) for each in rounded), upper_halves
        )
        return builder.bitcast(halves, FLOATS_IR)

    return pair_up


_pair_neighbours = _pairing(list(range(2 * LANES)))
_pair_lanes = _pairing([lane + LANES * side for lane in range(LANES) for side in (0, 1)])


@inline
def _load_first(source: Value, offset: int, count: int) -> Value:
    return load_masked(source, offset, first_lanes(max(count, 0)), 0.0)


@kernel
def pack_along(out: Value, out_stride: int, source: Value, stride: int, rows: int, columns: int) -> None:
    """Pairs the neighbours in each row. Zeros fill the last vector."""
    keep_apart()
    whole, rest = columns & -2 * LANES, columns & 2 * LANES - 1
    for _ in range(rows):
        for column in range(0, whole, 2 * LANES):
            keep_rolled()
            store(out, column >> 1, _pair_neighbours(load(source, column), load(source, column + LANES)))
        if rest:
            first, second = _load_first(source, whole, rest), _load_first(source, whole + LANES, rest - LANES)
            store(out, whole >> 1, _pair_neighbours(first, second))
        out, source = shift(out, out_stride), shift(source, stride)


@kernel
def pack_across(out: Value, out_stride: int, source: Value, stride: int, rows: int, columns: int) -> None:
    """Pairs each even row with the next, or the last with zeros. Zeros fill the last vector."""
    keep_apart()
    for row in range(0, rows, 2):
        partners = columns if row + 1 < rows else 0
        for column in range(0, partners & -LANES, LANES):
            keep_rolled()
            store(out, column, _pair_lanes(load(source, column), load(source, stride + column)))
        for column in range(partners & -LANES, columns, LANES):
            keep_rolled()
            first = _load_first(source, column, columns - column)
            store(out, column, _pair_lanes(first, _load_first(source, stride + column, partners - column)))
        out, source = shift(out, out_stride), shift(source, 2 * stride)
