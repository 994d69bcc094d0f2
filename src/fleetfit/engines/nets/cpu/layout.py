"""Where everything lies in memory.

A *plane* holds one float for each weight. Each layer's matrix has the bias as its last row, is padded with
zero columns to a multiple of four, and is stored one panel after another. Kernels read its rows as whole
vectors all the same, and ignore the lanes past a row's end. Optimizer state lies in further planes.

The *workspace* holds a batch: staged inputs, and each layer's values and deltas, a row for each example.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from fleetfit.engines.nets.cpu import lazy_updates, masked_products, mixed, structs
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.memory import CACHE_LINE
from fleetfit.engines.nets.cpu.staging import ORDER_PADDING
from fleetfit.engines.nets.cpu.target import LANES, PANEL, QUAD
from fleetfit.engines.nets.cpu.update import GRADIENT_FLOATS, is_large, large_layer_floats
from fleetfit.engines.nets.formulas.activations import ACTIVATION_NUMBERS
from fleetfit.engines.nets.recipe import Layer

_LINE = CACHE_LINE // 4
_PAGE = 1024


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def address_of(array: np.ndarray) -> int:
    """Of a writable array. NumPy's own `ctypes` attribute takes four times as long."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))


def aligned_bytes(count: int, make: Callable[..., np.ndarray] = np.zeros) -> tuple[np.ndarray, int]:
    """An array that starts on a cache line's boundary, and its address."""
    memory = make(count + CACHE_LINE, np.uint8)
    address = address_of(memory)
    skip = -address % CACHE_LINE
    return memory[skip : skip + count], address + skip


def _row_stride(units: int) -> int:
    """Room for the bias input too. Long rows get an odd number of lines, so that they use every cache set."""
    stride = round_up(units + 1, LANES)
    return stride + _LINE if stride % (4 * _LINE) == 0 else stride


@lru_cache(256)
def plane_layout(widths: tuple[int, ...]) -> tuple[list[int], int]:
    """Where each layer starts in a plane, and the plane's size, in floats."""
    sizes = [round_up((inputs + 1) * round_up(outputs, QUAD), LANES) for inputs, outputs in pairwise(widths)]
    *offsets, used = accumulate(sizes, initial=0)
    # Whole vectors are read past the end. The odd size keeps planes out of each other's cache sets.
    return offsets, round_up(used + LANES * PANEL, _PAGE) + 11 * _LINE


class Planes:
    """Arrays in the layout of one net's weights, in `memory` if that is given."""

    def __init__(self, widths: Sequence[int], count: int, memory: np.ndarray | None = None) -> None:
        self.widths = tuple(widths)
        self.offsets, self.size = plane_layout(self.widths)
        memory = aligned_bytes(4 * count * self.size)[0] if memory is None else memory
        self.values = memory.view(np.float32).reshape(count, self.size)
        self._address = address_of(memory)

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


def widths_of(layers: Sequence[Layer]) -> tuple[int, ...]:
    return (layers[0][0].shape[0], *(weights.shape[1] for weights, _ in layers))


def _scratch_floats(widths: Sequence[int], capacity: int, mixes: bool) -> int:
    """One thread's scratch serves the loss, the backward pass, the update and `masked_products` in turn."""
    transposed_panel = _row_stride(max(widths[1:])) * PANEL  # also holds two transposed sets of outputs
    gradient = GRADIENT_FLOATS + LANES + 2 * capacity
    if any(is_large(*shape, capacity) for shape in pairwise(widths)):
        gradient = max(gradient, large_layer_floats(capacity))
    if mixes:
        transposed_panel += LANES * PANEL
        gradient = max(gradient, mixed.PIECE_FLOATS + capacity // 2 * PANEL)
    return round_up(
        max(transposed_panel, gradient, masked_products.scratch_floats(max(capacity, *widths))), _LINE
    )


def window_size(capacity: int) -> int:
    """How many places of an epoch's order are worked out at a time."""
    return 4 * capacity + 4096


class Plan:
    """The workspace's layout for `capacity` rows: dense, or sparse with at most `longest_row` entries.

    With `defers`, the first layer is updated as `lazy_updates` describes. The layers in `mixing` have room
    for what `mixed` packs.
    """

    def __init__(
        self,
        widths: tuple[int, ...],
        capacity: int,
        longest_row: int | None,
        team: int = 1,
        defers: bool = False,
        mixing: tuple[int, ...] = (),
    ) -> None:
        (offsets, _), capacity = plane_layout(widths), round_up(capacity, LANES)
        self.floats = 0
        sparse = longest_row is not None
        source_stride = _row_stride(widths[0] if longest_row is None else longest_row)
        source = self._reserve(capacity * source_stride)
        self.layers = (structs.Layer * len(offsets))()
        for index, weights in enumerate(offsets):
            inputs, outputs, stride = widths[index], widths[index + 1], _row_stride(widths[index + 1])
            values, deltas = self._reserve(capacity * stride), self._reserve(capacity * stride)
            self.layers[index] = structs.Layer(
                inputs, outputs, weights, source, source_stride, values, deltas, stride
            )
            source, source_stride = values, stride
        scratch_size = _scratch_floats(widths, capacity, bool(mixing))
        self.net = structs.Net(
            layers=ctypes.addressof(self.layers),
            layer_count=len(self.layers),
            sparse=sparse,
            capacity=capacity,
            staged_columns=self._reserve(capacity * self.layers[0].source_stride if sparse else 0),
            staged_lengths=self._reserve(capacity),
            staged_weights=self._reserve(capacity),
            staged_targets=self._reserve(capacity * widths[-1]),
            order=self._reserve(window_size(capacity) + ORDER_PADDING + LANES),
            tallies=self._reserve((team + 1) * _LINE),  # the barrier's line, and each thread's sums
            scratch=self._reserve(team * scratch_size),
            scratch_size=scratch_size,
        )
        if mixing:
            self._add_packed([self.layers[index] for index in mixing], capacity)
        if defers:
            self._add_bands(widths[0], widths[1], capacity * self.layers[0].source_stride)

    def _add_packed(self, layers: Sequence[structs.Layer], capacity: int) -> None:
        longest = max(max(layer.inputs + 1, layer.outputs) for layer in layers)
        self.net.packed_stride = _row_stride(longest // 2)
        self.net.packed_rows = self._reserve(capacity * self.net.packed_stride)
        for layer in layers:
            layer.packed_weights = self._reserve((layer.inputs // 2 + 1) * round_up(layer.outputs, PANEL))
            layer.packed_sources = self._reserve(round_up(layer.inputs + 1, mixed.BLOCK) * capacity // 2)
            layer.mixes_forward = layer.mixes_backward = True

    def _add_bands(self, inputs: int, units: int, staged_entries: int) -> None:
        net, rows = self.net, lazy_updates.BAND_FLOATS // min(PANEL, round_up(units, QUAD))
        net.band_bits = rows.bit_length() - 1
        net.bands = (inputs >> net.band_bits) + 1
        net.books = self._reserve(lazy_updates.book_floats(net.bands, staged_entries))

    def _reserve(self, floats: int) -> int:
        start = self.floats
        self.floats += round_up(floats, 2 * _LINE) + _LINE
        return start

    def bind(self, inputs: Inputs, activation: str) -> structs.Net:
        """A struct for one call, with a workspace of its own. It keeps alive all that it points to."""
        net = structs.Net.from_buffer_copy(self.net)
        workspace, net.workspace = aligned_bytes(4 * self.floats, np.empty)
        net.activation = ACTIVATION_NUMBERS[activation]
        net.input_values, net.input_columns, net.input_starts = inputs.addresses()
        net.keeps = (self, workspace, inputs)
        return net


plan_for = lru_cache(256)(Plan)  # Nothing changes a plan, so nets of one shape share it.
