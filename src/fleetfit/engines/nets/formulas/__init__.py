"""The mathematics of training, written once for every engine.

Each formula is a plain function over arithmetic and the few names in `primitives`. As written it runs on
NumPy values. An engine compiles the same function with its own primitives, through `binding.Binder`.
"""

from fleetfit.engines.nets.formulas.activations import ACTIVATIONS
from fleetfit.engines.nets.formulas.optimizers import OPTIMIZERS
from fleetfit.engines.nets.formulas.schedules import SCHEDULES

__all__ = ["ACTIVATIONS", "OPTIMIZERS", "SCHEDULES"]
