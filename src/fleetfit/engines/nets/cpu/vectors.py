"""Numba types for one vector register, with Python's operators. Numbers that meet a vector are broadcast."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

from fleetfit.engines.nets.cpu.jit import instruction
from fleetfit.engines.nets.cpu.target import LANES

FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS_IR, WORDS_IR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)


class Vector(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Vector[{element}]")


Floats, Words, Mask = Vector(types.float32), Vector(types.uint32), Vector(types.boolean)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def emit_broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first_lane = ir.VectorType(INT32, lanes)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT32(0)), empty, first_lane)


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_float_call(builder: Any, name: str, *arguments: Any) -> Any:
    vector = arguments[0].type
    return emit_call(builder, f"llvm.{name}.v{vector.count}f32", vector, *arguments)


@lower_cast(types.Number, Vector)
def _number_to_vector(context: Any, builder: Any, number: Any, vector: Vector, value: Any) -> Any:
    return emit_broadcast(builder, context.cast(builder, value, number, vector.element))


def _define(function: Any, emitters: dict[Vector, Callable[..., Any]], result: Vector | None = None) -> None:
    """Teaches Numba a function of two operands, of which one may be a plain number."""

    def vector_among(*operands: Any) -> Any:
        return next((operand for operand in operands if operand in emitters), None)

    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: (vector := vector_among(left, right)) and (result or vector)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = vector_among(*signature.args)
        operands = zip(values, signature.args, strict=True)
        return emitters[vector](builder, *(context.cast(builder, *operand, vector) for operand in operands))

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(generate)


def _float_arithmetic(name: str) -> Callable[..., Any]:
    # Fusing multiplies with adds is the only liberty taken: NaN and infinity must stay visible.
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _comparisons(symbol: str) -> dict[Vector, Callable[..., Any]]:
    return {
        Floats: lambda builder, left, right: builder.fcmp_ordered(symbol, left, right),
        Words: lambda builder, left, right: builder.icmp_unsigned(symbol, left, right),
    }


_Builder = ir.IRBuilder
_define(operator.add, {Floats: _float_arithmetic("fadd"), Words: _Builder.add})
_define(operator.sub, {Floats: _float_arithmetic("fsub"), Words: _Builder.sub})
_define(operator.mul, {Floats: _float_arithmetic("fmul"), Words: _Builder.mul})
_define(operator.truediv, {Floats: _Builder.fdiv})
_define(operator.and_, {Words: _Builder.and_})
_define(operator.or_, {Words: _Builder.or_})
_define(operator.xor, {Words: _Builder.xor})
_define(operator.lshift, {Words: _Builder.shl})
_define(operator.rshift, {Words: _Builder.lshr})
_define(operator.lt, _comparisons("<"), Mask)
_define(operator.le, _comparisons("<="), Mask)
_define(operator.gt, _comparisons(">"), Mask)
_define(operator.ge, _comparisons(">="), Mask)
_define(operator.eq, _comparisons("=="), Mask)


@type_callable(operator.neg)
def _type_negation(context: Any) -> Any:
    return lambda operand: Floats if operand == Floats else None


@lower_builtin(operator.neg, Vector)
def _negate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.fneg(values[0])


@intrinsic
def where(typing_context: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector = Words if Words in (chosen, otherwise) else Floats

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(context.cast(builder, *side, vector) for side in sides))

    return vector(Mask, chosen, otherwise), generate


@instruction(Floats, Floats)
def as_floats(builder: Any, number: Any) -> Any:
    return number


@instruction(Words, Words)
def as_words(builder: Any, number: Any) -> Any:
    return number


@instruction(Words)
def lane_numbers(builder: Any) -> Any:
    return WORDS_IR(list(range(LANES)))


@instruction(Floats, Floats, Floats)
def maximum(builder: Any, value: Any, floor: Any) -> Any:
    """A NaN in `value` is kept. So it is in `minimum`."""
    return builder.select(builder.fcmp_ordered(">", floor, value), floor, value)


@instruction(Floats, Floats, Floats)
def minimum(builder: Any, value: Any, ceiling: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", ceiling, value), ceiling, value)


@instruction(Floats, Floats)
def absolute(builder: Any, value: Any) -> Any:
    return emit_float_call(builder, "fabs", value)


@instruction(Floats, Floats)
def sqrt(builder: Any, value: Any) -> Any:
    return emit_float_call(builder, "sqrt", value)


@instruction(Floats, Words)
def to_float(builder: Any, words: Any) -> Any:
    """For words below 2**31."""
    return builder.sitofp(words, FLOATS_IR)


@instruction(Words, Floats)
def bits_of(builder: Any, floats: Any) -> Any:
    return builder.bitcast(floats, WORDS_IR)


@instruction(Floats, Words)
def from_bits(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, FLOATS_IR)


@instruction(types.float32, Floats)
def lane_sum(builder: Any, floats: Any) -> Any:
    total = emit_call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", FLOAT, FLOAT(0), floats)
    total.fastmath.add("reassoc")
    return total


@instruction(types.boolean, Mask)
def any_lane(builder: Any, mask: Any) -> Any:
    return emit_call(builder, f"llvm.vector.reduce.or.v{LANES}i1", ir.IntType(1), mask)


def _emit_lane_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), INT64)


lane_bits = instruction(types.intp, Mask)(_emit_lane_bits)


@instruction(types.intp, Mask)
def leading_lanes(builder: Any, mask: Any) -> Any:
    """How many lanes are set before the first that is not."""
    return builder.cttz(builder.not_(_emit_lane_bits(builder, mask)), cgutils.true_bit)
