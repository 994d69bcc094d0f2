"""The vectors, registers and bfloat16 products of the processor that Numba compiles for."""

import os

from llvmlite import binding
from numba import config

_PROBE = """
define <16 x float> @add(<16 x float> %a, <16 x float> %b) {
  %sum = fadd <16 x float> %a, %b
  ret <16 x float> %sum
}
"""


def _features() -> str:
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES
    return "" if config.CPU_NAME else binding.get_host_cpu_features().flatten()


def _lanes_on_x86() -> int:
    """Asks LLVM, so that a processor named in NUMBA_CPU_NAME gets its own width and not the host's."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(cpu=config.CPU_NAME or "", features=_features())
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE))
    return 16 if "zmm" in assembly else 8 if "ymm" in assembly else 4


IS_X86 = binding.get_process_triple().startswith("x86_64")
LANES = _lanes_on_x86() if IS_X86 else 4
REGISTERS = 16 if IS_X86 and LANES < 16 else 32

HAS_BFLOAT16 = LANES == 16 and "+avx512bf16" in _features()
# Only AMD's processors, which alone have SSE4a, do twice the multiply-adds in bfloat16. The variable is for
# tests: with it any processor mixes, and one that lacks the instruction does the same arithmetic slowly.
MIXES = (HAS_BFLOAT16 and "+sse4a" in _features()) or os.environ.get("FLEETFIT_ALWAYS_MIX") == "1"

# Weights are stored, multiplied and updated in panels of this many output units.
PANEL_VECTORS = REGISTERS // 8
PANEL = PANEL_VECTORS * LANES
# A panel's rows are padded to a multiple of this, not to whole vectors, which spares the optimizer work.
QUAD = 4
