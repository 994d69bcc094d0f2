"""Gives a formula another engine's primitives, and compiles it."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any


class Binder:
    """Compiles formulas, and the formulas that they call, for one engine.

    Parameters
    ----------
    primitives : mapping
        The engine's version of each name in `formulas.primitives`.
    compile_function : callable
        The engine's decorator.
    wrap_constant : callable
        Applied to each module-level number that a formula reads.
    """

    def __init__(
        self,
        primitives: Mapping[str, Any],
        compile_function: Callable[[Any], Any],
        wrap_constant: Callable[[float], Any] = lambda number: number,
    ) -> None:
        self._primitives = primitives
        self._compile_function = compile_function
        self._wrap_constant = wrap_constant
        self._compiled: dict[Any, Any] = {}

    def __call__(self, formula: Any) -> Any:
        if formula not in self._compiled:
            used = {name: formula.__globals__[name] for name in formula.__code__.co_names}
            rebound = {name: self._rebind(value) for name, value in used.items()}
            scope = {**formula.__globals__, **rebound, **self._primitives}
            self._compiled[formula] = self._compile_function(FunctionType(formula.__code__, scope))
        return self._compiled[formula]

    def _rebind(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self(value)
        return self._wrap_constant(value) if isinstance(value, int | float) else value
