"""How a first layer works on compressed rows. The bounds are measured, and no choice changes a result."""

from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.target import LANES


def staged_entries(inputs: Inputs, units: int, batch: int) -> int | None:
    """The most entries in a staged row, or None if the rows are staged dense.

    Compressed rows fetch each weight from wherever it lies. With a wide layer, a large batch and rows that
    are not too empty, `masked_products` does better on dense rows.
    """
    is_better_dense = units > 5 * LANES and batch >= 48 and inputs.density >= 0.15
    return None if is_better_dense else inputs.longest_row


def deferring_pays(inputs: Inputs, units: int) -> bool:
    """When the layer is too large for the second-level cache, and a batch touches little of it."""
    return inputs.width * units >= 1 << 18 and inputs.density <= 0.005
