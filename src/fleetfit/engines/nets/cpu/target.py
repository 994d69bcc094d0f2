"""The vector width and register count of the processor that Numba compiles for."""

from llvmlite import binding
from numba import config

_PROBE = """
define <16 x float> @add(<16 x float> %a, <16 x float> %b) {
  %sum = fadd <16 x float> %a, %b
  ret <16 x float> %sum
}
"""


def _lanes_on_x86() -> int:
    """Asks LLVM, so that a processor named in NUMBA_CPU_NAME gets its own width and not the host's."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = config.CPU_FEATURES
    if features is None:
        features = "" if config.CPU_NAME else binding.get_host_cpu_features().flatten()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(cpu=config.CPU_NAME or "", features=features)
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE))
    return 16 if "zmm" in assembly else 8 if "ymm" in assembly else 4


IS_X86 = binding.get_process_triple().startswith("x86_64")
LANES = _lanes_on_x86() if IS_X86 else 4
REGISTERS = 16 if IS_X86 and LANES < 16 else 32

# Weights are stored, multiplied and updated in panels of this many output units.
PANEL_VECTORS = REGISTERS // 8
PANEL = PANEL_VECTORS * LANES
# A panel's rows are padded to a multiple of this, not to whole vectors, which spares the optimizer work.
QUAD = 4
