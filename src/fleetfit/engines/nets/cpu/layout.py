"""Where everything lies in memory.

A *plane* holds one float for each weight. Each layer's matrix has the bias as its last row, is padded with
zero columns to a multiple of four, and is stored one panel after another. Kernels read its rows as whole
vectors all the same, and ignore the lanes past a row's end. Optimizer state lies in further planes.

The *workspace* holds a batch: staged inputs, and each layer's values and deltas, a row for each example.
"""

import ctypes
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from fleetfit.engines.nets.cpu import lazy_updates, masked_products, structs
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.memory import CACHE_LINE
from fleetfit.engines.nets.cpu.target import LANES, PANEL, QUAD
from fleetfit.engines.nets.cpu.update import GRADIENT_FLOATS
from fleetfit.engines.nets.formulas import ACTIVATIONS
from fleetfit.engines.nets.recipe import Layer

_LINE = CACHE_LINE // 4
_PAGE = 1024


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(floats: np.ndarray) -> np.ndarray:
    """All but one cache line of a float32 array, starting on a line's boundary."""
    skip = -floats.ctypes.data % CACHE_LINE // 4
    return floats[skip : skip + len(floats) - _LINE]


def _row_stride(units: int) -> int:
    """Room for the bias input too. Long rows get an odd number of lines, so that they use every cache set."""
    stride = round_up(units + 1, LANES)
    return stride + _LINE if stride % (4 * _LINE) == 0 else stride


class Planes:
    """Arrays in the layout of one net's weights."""

    def __init__(self, widths: Sequence[int], count: int) -> None:
        self.widths = tuple(widths)
        sizes = [
            round_up((inputs + 1) * round_up(outputs, QUAD), LANES) for inputs, outputs in pairwise(widths)
        ]
        *self.offsets, used = accumulate(sizes, initial=0)
        # Whole vectors are read past the end. The odd size keeps planes out of each other's cache sets.
        self.size = round_up(used + LANES * PANEL, _PAGE) + 11 * _LINE
        self.values = aligned(np.zeros(count * self.size + _LINE, np.float32)).reshape(count, self.size)
        self._address = self.values.ctypes.data

    def address(self, plane: int) -> int:
        return self._address + 4 * self.size * plane

    def write(self, plane: int, layers: Sequence[Layer]) -> None:
        for index, columns, panel in self._panels(plane):
            weights, bias = layers[index]
            panel[:-1], panel[-1] = weights[:, columns], bias[columns]

    def read(self, plane: int) -> list[Layer]:
        matrices = [np.empty((inputs + 1, outputs), np.float32) for inputs, outputs in pairwise(self.widths)]
        for index, columns, panel in self._panels(plane):
            matrices[index][:, columns] = panel
        return [(matrix[:-1], matrix[-1]) for matrix in matrices]

    def _panels(self, plane: int) -> Iterator[tuple[int, slice, np.ndarray]]:
        values = self.values[plane]
        for index, (inputs, outputs) in enumerate(pairwise(self.widths)):
            for column in range(0, outputs, PANEL):
                units, start = min(PANEL, outputs - column), self.offsets[index] + column * (inputs + 1)
                panel = values[start : start + (inputs + 1) * round_up(units, QUAD)].reshape(inputs + 1, -1)
                yield index, slice(column, column + units), panel[:, :units]

    def __getstate__(self) -> list[list[Layer]]:
        """Plain matrices, because another processor has another layout."""
        return [self.read(plane) for plane in range(len(self.values))]

    def __setstate__(self, planes: list[list[Layer]]) -> None:
        Planes.__init__(self, widths_of(planes[0]), len(planes))
        for plane, layers in enumerate(planes):
            self.write(plane, layers)


def widths_of(layers: Sequence[Layer]) -> tuple[int, ...]:
    return (layers[0][0].shape[0], *(weights.shape[1] for weights, _ in layers))


def _scratch_floats(widths: Sequence[int], capacity: int) -> int:
    """One member's scratch serves the loss, the backward pass, the update and `masked_products` in turn."""
    transposed_panel = _row_stride(max(widths[1:])) * PANEL  # also holds two transposed sets of outputs
    gradient = GRADIENT_FLOATS + LANES + 2 * capacity
    return round_up(
        max(transposed_panel, gradient, masked_products.scratch_floats(max(capacity, *widths))), _LINE
    )


class Plan:
    """The workspace's layout for `capacity` rows: dense, or sparse with at most `longest_row` entries.

    With `defers`, the first layer is updated as `lazy_updates` describes.
    """

    def __init__(
        self,
        planes: Planes,
        activation: str,
        capacity: int,
        longest_row: int | None,
        dropout: Sequence[float] = (),
        team: int = 1,
        defers: bool = False,
    ) -> None:
        widths, capacity = planes.widths, round_up(capacity, LANES)
        self.floats = 0
        sparse = longest_row is not None
        source_stride = _row_stride(widths[0] if longest_row is None else longest_row)
        source = self._reserve(capacity * source_stride)
        self.layers = (structs.Layer * len(planes.offsets))()
        for index, rate in enumerate([*dropout, 0.0] if dropout else [0.0] * len(self.layers)):
            inputs, outputs, stride = widths[index], widths[index + 1], _row_stride(widths[index + 1])
            values, deltas = self._reserve(capacity * stride), self._reserve(capacity * stride)
            weights = planes.offsets[index]
            self.layers[index] = structs.Layer(
                inputs, outputs, weights, source, source_stride, values, deltas, stride, rate
            )
            source, source_stride = values, stride
        scratch_size = _scratch_floats(widths, capacity)
        self.net = structs.Net(
            layers=ctypes.addressof(self.layers),
            layer_count=len(self.layers),
            activation=list(ACTIVATIONS).index(activation),
            sparse=sparse,
            capacity=capacity,
            staged_columns=self._reserve(capacity * self.layers[0].source_stride if sparse else 0),
            staged_lengths=self._reserve(capacity),
            staged_weights=self._reserve(capacity),
            staged_targets=self._reserve(capacity * widths[-1]),
            scratch=self._reserve(team * scratch_size),
            scratch_size=scratch_size,
        )
        if defers:
            self._add_bands(widths[0], widths[1], capacity * self.layers[0].source_stride)

    def _add_bands(self, inputs: int, units: int, staged_entries: int) -> None:
        net, rows = self.net, lazy_updates.BAND_FLOATS // min(PANEL, round_up(units, QUAD))
        net.band_bits = rows.bit_length() - 1
        net.bands = (inputs >> net.band_bits) + 1
        net.books = self._reserve(lazy_updates.book_floats(net.bands, staged_entries))

    def _reserve(self, floats: int) -> int:
        start = self.floats
        self.floats += round_up(floats, 2 * _LINE) + _LINE
        return start

    def bind(self, inputs: Inputs) -> structs.Net:
        """A struct for one call, with a workspace of its own. It keeps alive all that it points to."""
        net = structs.Net.from_buffer_copy(self.net)
        workspace = np.empty(self.floats + _LINE, np.float32)
        net.workspace = round_up(workspace.ctypes.data, CACHE_LINE)
        net.input_values, net.input_columns, net.input_starts = inputs.addresses()
        net.keeps = (self, workspace, inputs)
        return net
