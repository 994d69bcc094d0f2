"""Matrix products that skip the zeros of their left matrix, such as pixels and the outputs of ReLU units.

The right matrix is copied a *block* at a time, DEPTH rows of a STRIP of columns, which then stays in the
first-level cache while up to _CHUNK rows pass over it. Terms are added in order of depth, as in `tiles`, so
the choice between the two changes no result.
"""

from typing import Any

from fleetfit.nets.cpu.jit import inline, kernel, kernel_for
from fleetfit.nets.cpu.masks import (
    DEPTH,
    STRIP_VECTORS,
    mask_columns,
    mask_rows,
    multiply_masked,
    sampled_density,
)
from fleetfit.nets.cpu.memory import as_longs, shift
from fleetfit.nets.cpu.products import vectors_in
from fleetfit.nets.cpu.target import LANES
from fleetfit.nets.formulas.primitives import Value

STRIP = STRIP_VECTORS * LANES
_FEWEST_UNITS = 3 * LANES + 1
_FEWEST_ROWS = 16
_CHUNK = 256
# The scratch holds the block, the sums and the masks. `finish` may use all that lies before the sums.
_SUMS = 8192
_MASKS = _SUMS + _CHUNK * STRIP


def scratch_floats(depth: int) -> int:
    return _MASKS + 2 * (_CHUNK * (depth // DEPTH + 1) + LANES)


@inline
def skipping_pays(matrix: Value, stride: int, batch: int, width: int, units: int, transposed: bool) -> bool:
    """For a product of `matrix`, which is batch × width, or of its transpose, that is `units` wide."""
    if units < _FEWEST_UNITS or min(batch, width) < _FEWEST_ROWS:
        return False
    rows, depth = (width, batch) if transposed else (batch, width)
    return _is_cheaper(sampled_density(matrix, stride, batch, width), rows, depth, vectors_in(units))


@kernel
def _is_cheaper(density: float, rows: int, depth: int, vectors: int) -> bool:
    """Compares the cycles that a row takes, as measured."""
    strips, blocks = (vectors + STRIP_VECTORS - 1) // STRIP_VECTORS, (depth + DEPTH - 1) // DEPTH
    terms = density * depth * (0.42 * vectors + 0.9 * strips)
    overhead = 25 * blocks * strips + 2 * (vectors + depth / LANES) + 1.5 * depth * vectors / rows
    return terms + overhead < 0.52 * depth * vectors


@inline
def _even_chunk(rows: int) -> int:
    chunks = (rows + _CHUNK - 1) // _CHUNK
    return vectors_in((rows + chunks - 1) // chunks) * LANES


def skipping_product(fill_block: Any, finish: Any, transposed: bool = False) -> Any:
    """A kernel that multiplies `left`, transposed if asked, by a matrix that is `units` wide.

    `fill_block(block, right, first_row, rows, column, vectors)` copies a part of that matrix, and
    `finish(sums, out, first_row, rows, column, vectors)` takes a part of the result.
    """
    find_masks = mask_columns if transposed else mask_rows

    @kernel_for(finish)
    def multiply(
        out: Value, left: Value, stride: int, right: Value, rows: int, depth: int, units: int, block: Value
    ) -> None:
        sums, masks = shift(block, _SUMS), as_longs(shift(block, _MASKS))
        row_step, step = (1, stride) if transposed else (stride, 1)
        chunk = _even_chunk(max(rows, 1))
        for row in range(0, rows, chunk):
            height, numbers = min(chunk, rows - row), shift(left, row * row_step)
            find_masks(masks, numbers, stride, height, depth)
            for column in range(0, units, STRIP):
                vectors = vectors_in(min(STRIP, units - column))
                for k in range(0, depth, DEPTH):
                    fill_block(block, right, k, min(DEPTH, depth - k), column, vectors)
                    part, part_masks = shift(numbers, k * step), shift(masks, k // DEPTH * height)
                    multiply_masked(sums, k > 0, part, row_step, step, part_masks, block, height, vectors)
                finish(sums, out, row, height, column, vectors)

    return multiply
