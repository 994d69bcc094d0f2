"""Pieces of LLVM IR that the innermost loops share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from fleetfit.engines.nets.cpu.memory import emit_load, emit_store
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.vectors import INT64, emit_broadcast, emit_float_call


@contextmanager
def loop(builder: Any, count: Any) -> Iterator[Any]:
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


def opaque(builder: Any, value: Any) -> Any:
    """The same value, which LLVM can learn nothing about.

    Otherwise it works out the addresses for every shape of tile ahead of the loops that pick one, which takes
    longer than a small tile does.
    """
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=True)


def row_at(builder: Any, pointer: Any, row: Any, stride: Any) -> Any:
    row, stride = (INT64(number) if isinstance(number, int) else number for number in (row, stride))
    return builder.gep(pointer, [builder.mul(row, stride)])


def rows_of(builder: Any, pointer: Any, stride: Any, height: int) -> list[Any]:
    rows = [opaque(builder, pointer)]
    while len(rows) < height:
        rows.append(opaque(builder, builder.gep(rows[-1], [stride])))
    return rows


def load_row(builder: Any, pointer: Any, width: int) -> list[Any]:
    return [emit_load(builder, pointer, vector * LANES) for vector in range(width)]


def store_row(builder: Any, pointer: Any, values: Iterable[Any]) -> None:
    for vector, value in enumerate(values):
        emit_store(builder, pointer, vector * LANES, value)


def add_products(builder: Any, sums: list[Any], number: Any, vectors: list[Any]) -> None:
    """sums += number · vectors. Each of `sums` is a stack slot, which LLVM keeps in a register."""
    for total, vector in zip(sums, vectors, strict=True):
        factor = emit_broadcast(builder, number, vector.type.count)
        builder.store(emit_float_call(builder, "fmuladd", factor, vector, builder.load(total)), total)
