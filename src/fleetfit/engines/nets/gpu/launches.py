"""Compiles the kernel, and launches it on the nets of several tiles side by side."""

import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
import triton

from fleetfit.engines.nets.cpu.compilation import source_digest
from fleetfit.engines.nets.cpu.layout import round_up
from fleetfit.engines.nets.gpu.device import is_interpreted, torch_device
from fleetfit.engines.nets.gpu.epochs import train
from fleetfit.engines.nets.gpu.tiles import TILES, Tile

SOURCE = source_digest("cpu", "gpu", "formulas")
NANOSECONDS_A_LAUNCH = 40_000_000
STRETCHES_A_LAUNCH = 1 << 20  # The interpreter has no clock.

_NETS_IN_THE_INTERPRETER = 2048
_PROGRAMS_A_MULTIPROCESSOR, _REGISTERS_A_MULTIPROCESSOR = 32, 65536
_WARP, _SHARED_BYTES_RESERVED = 32, 1024


def multiprocessors() -> int:
    return 1 if is_interpreted() else torch.cuda.get_device_properties().multi_processor_count


def compile_kernels() -> None:
    """Or loads them from Triton's cache."""
    if not is_interpreted():
        table = torch.zeros(2, dtype=torch.int64, device=torch_device())
        with ThreadPoolExecutor(len(TILES)) as pool, triton.AsyncCompileMode(pool):
            for tile in TILES:
                train.warmup(table, 0, 0, 0, tile, SOURCE, grid=(0,), **tile.options)


@cache
def resident_nets(tile: Tile) -> int:
    """How many programs the card holds at a time, by the registers and shared memory that they really use."""
    if is_interpreted():
        return _NETS_IN_THE_INTERPRETER
    table, card = torch.zeros(2, dtype=torch.int64, device=torch_device()), torch.cuda.get_device_properties()
    kernel = train[(0,)](table, 0, 0, 0, tile, SOURCE, **tile.options)  # which loads it, and runs nothing
    # Each quarter of a multiprocessor has its own registers, and gives them to a thread eight at a time.
    warps = 4 * (_REGISTERS_A_MULTIPROCESSOR // 4 // (_WARP * round_up(kernel.n_regs, 8)))
    warps = min(warps, card.max_threads_per_multi_processor // _WARP)
    by_memory = card.shared_memory_per_multiprocessor // (kernel.metadata.shared + _SHARED_BYTES_RESERVED)
    return multiprocessors() * max(min(warps // tile.warps, by_memory, _PROGRAMS_A_MULTIPROCESSOR), 1)


class Launcher:
    """Has at most one launch under way, on up to `most_nets`."""

    def __init__(self, most_nets: int) -> None:
        self._table = torch.empty(1 + most_nets, dtype=torch.int64, device=torch_device())
        self._streams: dict[Tile, Any] = {}
        self._count = 0

    def start(self, addresses: Mapping[Tile, Sequence[int]]) -> None:
        """The tiles that come first get room on the card first."""
        table = np.concatenate([[np.iinfo(np.int64).max], *addresses.values()])
        self._table[: len(table)] = torch.from_numpy(table)  # which waits for the blocks to arrive, too
        self._count, first = len(table), 1
        for tile, members in addresses.items():
            self._launch(tile, first, len(members))
            first += len(members)

    def finish(self) -> list[bool]:
        """Waits for the launch. Says for each of its nets, in order, whether it has arrived."""
        _wait_for(self._streams)
        return (self._table[1 : self._count].cpu().numpy() == 0).tolist()

    def outlive(self, owner: object) -> None:
        """Memory that `owner` holds is not freed under a running kernel, as after Ctrl-C it would be."""
        weakref.finalize(owner, _wait_for, self._streams)

    def _launch(self, tile: Tile, first: int, count: int) -> None:
        with self._on_stream_of(tile):
            limits = NANOSECONDS_A_LAUNCH, STRETCHES_A_LAUNCH
            train[(count,)](self._table, first, *limits, tile, SOURCE, **tile.options)

    def _on_stream_of(self, tile: Tile) -> Any:
        if is_interpreted():
            return nullcontext()
        if tile not in self._streams:
            self._streams[tile] = torch.cuda.Stream()
        self._streams[tile].wait_stream(torch.cuda.current_stream())
        return torch.cuda.stream(self._streams[tile])


def _wait_for(streams: Mapping[Tile, Any]) -> None:
    for stream in streams.values():
        stream.synchronize()
