"""Raw pointers for kernels. Unlike arrays they cost one register and no reference counting.

Nothing here checks bounds: `layout` sizes every buffer, and the Python callers check rows and columns.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from fleetfit.engines.nets.cpu.jit import inline, instruction
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.vectors import (
    FLOAT,
    FLOATS_IR,
    INT32,
    INT64,
    WORDS_IR,
    Floats,
    Mask,
    Words,
    emit_call,
    lane_numbers,
)
from fleetfit.engines.nets.formulas.primitives import Value

FloatPointer, IntPointer, LongPointer = map(types.CPointer, (types.float32, types.int32, types.int64))
_BYTE_POINTER = ir.IntType(8).as_pointer()
CACHE_LINE = 64


def _pointer_maker(element: Any, element_ir: Any) -> Any:
    @instruction(types.CPointer(element), types.intp)
    def pointer_at(builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, element_ir.as_pointer())

    return pointer_at


floats_at = _pointer_maker(types.float32, FLOAT)
doubles_at = _pointer_maker(types.float64, ir.DoubleType())
ints_at = _pointer_maker(types.int32, INT32)
longs_at = _pointer_maker(types.int64, INT64)


def struct_viewer(struct: type[ctypes.Structure]) -> Any:
    """A function `(address, index)` that gives a kernel one struct of an array of them, by reference."""
    size = ctypes.sizeof(struct)

    @instruction(from_dtype(np.dtype(struct)), types.intp, types.intp)
    def view(builder: Any, address: Any, index: Any) -> Any:
        pointer = builder.inttoptr(address, ir.ArrayType(ir.IntType(8), size).as_pointer())
        return builder.gep(pointer, [index])

    return view


@intrinsic
def shift(typing_context: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.intp), generate


@instruction(IntPointer, FloatPointer)
def as_ints(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, INT32.as_pointer())


@instruction(LongPointer, FloatPointer)
def as_longs(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, INT64.as_pointer())


def _vector_pointer(builder: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    offset = INT64(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def emit_load(builder: Any, pointer: Any, offset: Any, vector: Any = FLOATS_IR) -> Any:
    return builder.load(_vector_pointer(builder, pointer, offset, vector), align=4)


def emit_store(builder: Any, pointer: Any, offset: Any, value: Any) -> None:
    builder.store(value, _vector_pointer(builder, pointer, offset, value.type), align=4)


def _emit_masked_load(builder: Any, pointer: Any, offset: Any, mask: Any, fill: Any) -> Any:
    name = f"llvm.masked.load.v{LANES}{fill.type.element.intrinsic_name}.p0"
    place = _vector_pointer(builder, pointer, offset, fill.type)
    return emit_call(builder, name, fill.type, place, INT32(4), mask, fill)


load = instruction(Floats, FloatPointer, types.intp)(emit_load)
store = instruction(types.void, FloatPointer, types.intp, Floats)(emit_store)
store_words = instruction(types.void, IntPointer, types.intp, Words)(emit_store)
# Lanes outside the mask are not read, so these are safe at the end of a user's array.
load_masked = instruction(Floats, FloatPointer, types.intp, Mask, Floats)(_emit_masked_load)
load_words_masked = instruction(Words, IntPointer, types.intp, Mask, Words)(_emit_masked_load)


@instruction(Words, IntPointer, types.intp)
def load_words(builder: Any, pointer: Any, offset: Any) -> Any:
    return emit_load(builder, pointer, offset, WORDS_IR)


@inline
def first_lanes(count: int) -> Value:
    return lane_numbers() < count


@instruction(types.void, types.intp)
def prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, _BYTE_POINTER)
    read, keep_close, data = INT32(0), INT32(3), INT32(1)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)
