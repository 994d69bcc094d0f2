"""The shapes that the kernel is compiled for. Any of them can train any net."""

from itertools import pairwise
from typing import Any, NamedTuple


class Tile(NamedTuple):
    """Products are made `rows` × `depth` × `units` at a time. The first layer has a depth of its own."""

    rows: int
    first_depth: int
    depth: int
    units: int
    warps: int
    registers: int  # the most for each thread
    precision: str = "tf32x3"  # three passes of the tensor cores, which keep the precision of float32

    @property
    def cost(self) -> float:
        """A guess for one product, from the floats that each thread moves and the registers that it holds."""
        floats = self.rows * self.depth + self.depth * self.units + self.rows * self.units
        return (16 + floats / (32 * self.warps)) * (self.warps * self.registers) ** 0.75

    @property
    def options(self) -> dict[str, Any]:
        """One stage, because loads must not be moved ahead of the barriers that they wait for."""
        return {"num_warps": self.warps, "maxnreg": self.registers, "num_stages": 1, "enable_fp_fusion": True}


# Each has about as many registers as keep its optimizer's values out of memory.
TILES = (
    Tile(8, 16, 16, 16, 1, 128, "ieee"),
    Tile(16, 64, 16, 16, 2, 168),
    Tile(32, 32, 32, 32, 2, 255),
    Tile(16, 16, 16, 128, 8, 128),
    Tile(64, 64, 64, 64, 8, 255),
)


def tile_products(tile: Tile, widths: tuple[int, ...], batch: int) -> float:
    """How many tile products one forward pass takes, counting each of the first layer by its size."""
    (inputs, outputs), *later = pairwise(widths)
    first = -((inputs + 1) // -tile.first_depth) * -(outputs // -tile.units)
    others = sum(-((inputs + 1) // -tile.depth) * -(outputs // -tile.units) for inputs, outputs in later)
    return (first * (tile.first_depth / tile.depth) ** 0.5 + others) * -(batch // -tile.rows)


def choose_tile(widths: tuple[int, ...], batch: int) -> Tile:
    """By the net alone, so that its rounding does not depend on the other nets in a launch."""
    return min(TILES, key=lambda tile: tile_products(tile, widths, batch) * tile.cost)
