"""Draws a net's uniform starting weights: the very numbers of `numpy.random.default_rng(seed)`.

Seeding NumPy's generator takes longer than training a tiny net, and needs the GIL. This follows its
documented algorithms, `SeedSequence` and PCG64 (O'Neill, 2014), for a seed of 32 bits.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fleetfit.engines.nets.cpu.jit import inline, instruction, keep_rolled, kernel
from fleetfit.engines.nets.cpu.memory import LongPointer, shift
from fleetfit.engines.nets.cpu.products import panel_offset, panel_width
from fleetfit.engines.nets.cpu.structs import draw_at, layer_at
from fleetfit.engines.nets.cpu.target import PANEL
from fleetfit.engines.nets.cpu.vectors import INT64, emit_call
from fleetfit.engines.nets.formulas.primitives import Value

WORDS = 12  # of scratch: the generator's state and increment, two words each, then the seed's hashes

_WIDE = ir.IntType(128)
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_LOW_HALF = 0xFFFFFFFF


def _emit_wide(builder: Any, words: Any, index: int) -> Any:
    return builder.bitcast(builder.gep(words, [INT64(index)]), _WIDE.as_pointer())


def _emit_step(builder: Any, state: Any, increment: Any) -> Any:
    return builder.add(builder.mul(state, _WIDE(_MULTIPLIER)), increment)


@instruction(types.void, LongPointer)
def _start_generator(builder: Any, words: Any) -> None:
    """From a first state and the number of a stream, in the places of the state and the increment."""
    state, increment = (_emit_wide(builder, words, index) for index in (0, 2))
    odd = builder.or_(builder.shl(builder.load(increment, align=8), _WIDE(1)), _WIDE(1))
    builder.store(odd, increment, align=8)
    builder.store(_emit_step(builder, builder.add(odd, builder.load(state, align=8)), odd), state, align=8)


@instruction(types.int64, LongPointer)
def _next_bits(builder: Any, words: Any) -> Any:
    state, increment = (builder.load(_emit_wide(builder, words, index), align=8) for index in (0, 2))
    state = _emit_step(builder, state, increment)
    builder.store(state, _emit_wide(builder, words, 0), align=8)
    high = builder.trunc(builder.lshr(state, _WIDE(64)), INT64)
    folded = builder.xor(high, builder.trunc(state, INT64))
    return emit_call(builder, "llvm.fshr.i64", INT64, folded, folded, builder.lshr(high, INT64(58)))


@inline
def _hashed(value: int, factor: int, growth: int) -> tuple[int, int]:
    """The hash, and the factor for the next one."""
    grown = factor * growth & _LOW_HALF
    value = (value ^ factor) * grown & _LOW_HALF
    return value ^ value >> 16, grown


@kernel
def _seed(words: Value, seed: int) -> None:
    pool, hashes, factor = words, shift(words, 4), 0x43B0D7E5
    for place in range(4):
        pool[place], factor = _hashed(0 if place else seed, factor, 0x931E8875)
    for source in range(4):
        for place in range(4):
            if place != source:
                other, factor = _hashed(pool[source], factor, 0x931E8875)
                mixed = (0xCA01F9DD * pool[place] - 0x4973F715 * other) & _LOW_HALF
                pool[place] = mixed ^ mixed >> 16
    factor = 0x8B51F9DD
    for place in range(8):
        hashes[place], factor = _hashed(pool[place & 3], factor, 0x58F38DED)
    for place in range(4):  # The first of each pair of words is the more significant.
        words[place ^ 1] = hashes[2 * place] | hashes[2 * place + 1] << 32
    _start_generator(words)


@kernel
def draw_weights(plane: Value, layers: int, draws: int, count: int, words: Value, seed: int) -> None:
    _seed(words, seed)
    bits, has_spare_half = 0, False
    for index in range(count):
        draw = draw_at(draws, index)
        layer, spread = layer_at(layers, draw.layer), np.float32(draw.spread)
        for row in range(layer.inputs if draw.is_bias else 0, layer.inputs + draw.is_bias):
            for column in range(0, layer.outputs, PANEL):
                out = shift(plane, panel_offset(layer, column) + row * panel_width(layer.outputs, column))
                for unit in range(min(PANEL, layer.outputs - column)):
                    keep_rolled()
                    bits = bits >> 32 if has_spare_half else _next_bits(words)
                    has_spare_half = not has_spare_half
                    uniform = np.float32(bits >> 8 & 0xFFFFFF) * np.float32(2.0**-24)
                    out[unit] = (uniform - np.float32(0.5)) * spread
