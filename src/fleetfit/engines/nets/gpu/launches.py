"""Puts nets on the card, launches them together, and brings their state back."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from fleetfit.engines.nets.cpu.compilation import source_digest
from fleetfit.engines.nets.cpu.layout import Plan
from fleetfit.engines.nets.gpu import device
from fleetfit.engines.nets.gpu.bound import Member
from fleetfit.engines.nets.gpu.epochs import train
from fleetfit.engines.nets.state import State

# A launch gives each net this many tile products, so that all end at about the same time, and soon.
_TILES_A_LAUNCH = 20_000
_SOURCE = source_digest("cpu", "gpu", "formulas")


class Tile(NamedTuple):
    rows: int
    depth: int
    units: int
    warps: int

    @property
    def options(self) -> dict[str, Any]:
        """One stage, because loads must not be moved ahead of the barriers that they wait for."""
        return {"num_warps": self.warps, "num_stages": 1, "enable_fp_fusion": True}


# The kernel is compiled once for each. Any of them can train any net.
TILES = (
    Tile(16, 16, 16, 1),
    Tile(16, 64, 16, 2),
    Tile(32, 32, 32, 2),
    Tile(16, 64, 64, 4),
    Tile(64, 64, 64, 8),
)


def tile_products(tile: Tile, widths: Sequence[int], batch: int) -> int:
    """How many tile products one forward pass takes."""
    tiles = sum(
        -((inputs + 1) // -tile.depth) * -(outputs // -tile.units) for inputs, outputs in pairwise(widths)
    )
    return tiles * -(batch // -tile.rows)


def choose_tile(widths: Sequence[int], batch: int) -> Tile:
    """By the net alone, so that its rounding does not depend on the other nets in a launch."""
    return min(TILES, key=lambda tile: tile_products(tile, widths, batch) * (tile.warps + 1))


class Resident:
    """A training whose state is on the card."""

    def __init__(self, state: State) -> None:
        self.state = state
        planes, job, examples = state.planes, state.job, state.examples
        plan = Plan(planes, state.activation, state.capacity, None, state.dropout)
        self.tile = choose_tile(planes.widths, job.batch_size)
        self.member = Member(plan.net, job, state.progress)
        self._planes, self._history = device.upload(planes.values), device.upload(state.history)
        self._others: list[Any] = []
        net, job = self.member.net, self.member.job
        net.workspace = self._keep(torch.empty(plan.floats, dtype=torch.float32, device=self._planes.device))
        net.input_values = self._keep(device.resident_inputs(examples.inputs))
        net.layers = self._keep(device.upload(np.frombuffer(bytes(plan.layers), np.int64)))
        job.targets = self._keep(device.upload(examples.targets))
        job.row_weights = 0 if examples.weights is None else self._keep(device.upload(examples.weights))
        job.train_rows, job.val_rows = (self._keep(device.upload(rows)) for rows in state.rows[:2])
        moved = self._planes.data_ptr() - job.weights
        job.weights, job.averaged, job.best = job.weights + moved, job.averaged + moved, job.best + moved
        job.history = self._history.data_ptr()
        job.batches_left = max(
            1, _TILES_A_LAUNCH // (3 * tile_products(self.tile, planes.widths, job.batch_size))
        )

    def _keep(self, tensor: Any) -> int:
        self._others.append(tensor)
        return tensor.data_ptr()

    def download(self) -> None:
        state = self.state
        state.planes.values[:] = self._planes.cpu().numpy()
        state.history[:] = self._history.cpu().numpy()
        ctypes.pointer(state.progress)[0] = self.member.progress


def launch(residents: Sequence[Resident]) -> None:
    """Advances every net by its `batches_left`, in one launch for each tile, side by side."""
    groups: dict[Tile, list[Resident]] = defaultdict(list)
    for resident in residents:
        groups[resident.tile].append(resident)
    tables = {tile: device.upload(_table_of(group)) for tile, group in groups.items()}
    _synchronize()
    for tile, table in tables.items():
        with nullcontext() if device.is_interpreted() else torch.cuda.stream(_stream_of(tile)):
            train[(len(table),)](table, tile.rows, tile.depth, tile.units, _SOURCE, **tile.options)
    _synchronize()
    for tile, table in tables.items():
        for resident, row in zip(groups[tile], table.cpu().numpy(), strict=True):
            resident.member = Member.from_buffer_copy(row)


def _table_of(group: Sequence[Resident]) -> np.ndarray:
    return np.frombuffer(b"".join(bytes(resident.member) for resident in group), np.int64).reshape(
        len(group), -1
    )


@cache
def _stream_of(tile: Tile) -> Any:
    return torch.cuda.Stream()


def _synchronize() -> None:
    if not device.is_interpreted():
        torch.cuda.synchronize()
