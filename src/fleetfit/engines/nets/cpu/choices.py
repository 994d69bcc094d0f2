"""How a step is shared and multiplied. Only mixing changes a result, and only its bound is not measured."""

from itertools import pairwise

from fleetfit.engines.nets.cpu import mixed
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.target import LANES, MIXES

# Below this many multiply-adds in a step for each thread, a team waits more than it gains.
_WORK_A_THREAD = 6_000_000
# Updating a weight takes about as long as this many multiply-adds.
_UPDATE_COST = 16


def step_cost(widths: tuple[int, ...], plane_size: int, inputs: Inputs, batch: int) -> int:
    """In multiply-adds. A compressed input costs about three times what a dense one does."""
    skipped = widths[0] * widths[1] * max(0.0, 1 - 3 * inputs.density)
    return round(3 * batch * (plane_size - skipped)) + _UPDATE_COST * plane_size


def team_size(threads: int, step_cost: int, batch: int) -> int:
    return max(1, min(threads, batch // LANES, step_cost // _WORK_A_THREAD))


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


def mixing_layers(widths: tuple[int, ...], inputs: Inputs, batch: int) -> tuple[int, ...]:
    """Those that can gain from bfloat16. Compressed rows gain more from their zeros."""
    if not MIXES:
        return ()
    shapes = list(enumerate(pairwise(widths)))[inputs.starts is not None :]
    return tuple(index for index, shape in shapes if min(*shape, batch) >= mixed.SMALLEST)
