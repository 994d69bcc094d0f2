"""What a kernel needs from its thread: a flag to poll, a barrier, and a floating-point mode."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from fleetfit.engines.nets.cpu.jit import inline, instruction
from fleetfit.engines.nets.cpu.target import IS_X86
from fleetfit.engines.nets.cpu.vectors import INT32, INT64, emit_call

_SPINS_BEFORE_YIELDING = 20_000
_FLUSH_DENORMALS = 0x8040

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("fleetfit_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
_yield_processor = types.ExternalFunction("fleetfit_yield", types.int32())


@instruction(types.int64, types.intp)
def read_shared(builder: Any, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, INT64.as_pointer()), "acquire", 8)


@instruction(types.int64, types.intp)
def _take_ticket(builder: Any, address: Any) -> Any:
    return builder.atomic_rmw("add", builder.inttoptr(address, INT64.as_pointer()), INT64(1), "acq_rel")


@inline
def wait_for_team(counter: int, team: int) -> None:
    """Spins, because a step is shorter than a sleep, but yields in case a thread is waiting for this core."""
    if team > 1:
        everyone = (_take_ticket(counter) // team + 1) * team
        spins = 0
        while read_shared(counter) < everyone:
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                _yield_processor()


def _emit_mode_access(builder: Any, name: str, mode: Any) -> Any:
    slot = cgutils.alloca_once_value(builder, mode)
    if IS_X86:
        emit_call(builder, f"llvm.x86.sse.{name}", ir.VoidType(), slot)
    return builder.load(slot)


@instruction(types.int32)
def flush_denormals(builder: Any) -> Any:
    """The state of dead units decays into denormals, which slow x86 down. Returns the mode to restore."""
    mode = _emit_mode_access(builder, "stmxcsr", INT32(0))
    _emit_mode_access(builder, "ldmxcsr", builder.or_(mode, INT32(_FLUSH_DENORMALS)))
    return mode


@instruction(types.void, types.int32)
def restore_mode(builder: Any, mode: Any) -> None:
    _emit_mode_access(builder, "ldmxcsr", mode)
