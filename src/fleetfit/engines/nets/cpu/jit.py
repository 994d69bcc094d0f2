"""How the engine's inner functions are compiled. None of them is called from Python."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# Left unset, `forceinline` would be inherited from the caller.
kernel: Callable[[Any], Any] = njit(forceinline=False, **_OPTIONS)
inline: Callable[[Any], Any] = njit(forceinline=True, **_OPTIONS)
# Numba optimizes a function together with all that it calls, so each level of calls adds to the compilation.
# This pastes a function into its caller before that.
pasted: Callable[[Any], Any] = njit(inline="always", **_OPTIONS)


def kernel_for(variant: Any) -> Callable[[Any], Any]:
    """`kernel`, for the closure that a factory makes from the function `variant`.

    Numba tells closures apart only by a count that starts afresh in each process. Code that two processes
    cached could then give different closures one symbol, and the linker would take the first for both.
    """

    def decorate(closure: Any) -> Any:
        closure.__qualname__ += f".{variant.__name__}"
        return kernel(closure)

    return decorate


def instruction(result: Any, *parameters: Any) -> Callable[[Any], Any]:
    """Makes `emit(builder, *values)`, which writes LLVM IR, callable from kernels with these Numba types."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], parameters, strict=True)
            value = emit(builder, *(context.cast(builder, *conversion) for conversion in given))
            return context.get_dummy_value() if result is types.void else value

        def typer(typing_context: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


@instruction(types.intp, types.intp)
def variable(builder: Any, number: Any) -> Any:
    """The number as a plain integer. Numba compiles a kernel again for each constant that it is given."""
    return number


@instruction(types.void)
def keep_rolled(builder: Any) -> None:
    """LLVM does not unroll a loop with this in it. Unrolling slows short loops, and the compilation."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@instruction(types.void)
def keep_apart(builder: Any) -> None:
    """LLVM does not inline a kernel with this in it, so its callers stay small and keep their registers."""
    builder.function.attributes.add("noinline")


def switch(cases: Sequence[Any]) -> Any:
    """A function `(number, *arguments)` for kernels, which calls the kernel `cases[number]`.

    It lets a setting choose a whole loop at run time, so that no setting causes a compilation.
    """

    @intrinsic
    def choose(typing_context: Any, number: Any, *arguments: Any) -> Any:
        given = tuple(types.unliteral(argument) for argument in arguments)
        functions = [types.Dispatcher(case) for case in cases]
        calls = [typing_context.resolve_function_type(function, given, {}) for function in functions]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
            unpacked = cgutils.unpack_tuple(builder, values[1])
            for index in each_case(builder, values[0], range(len(cases))):
                builder.store(context.get_function(functions[index], calls[index])(builder, unpacked), result)
            return builder.load(result)

        return calls[0].return_type(types.intp, types.StarArgTuple.from_types(given)), generate

    return choose


def each_case(builder: Any, selector: Any, numbers: Any) -> Any:
    """Emits a jump on `selector`. Yields each number with the builder placed in that number's branch."""
    done = builder.append_basic_block("switch.done")
    jump = builder.switch(selector, done)
    for number in numbers:
        block = builder.append_basic_block("switch.case")
        jump.add_case(selector.type(number), block)
        builder.position_at_end(block)
        yield number
        builder.branch(done)
    builder.position_at_end(done)
