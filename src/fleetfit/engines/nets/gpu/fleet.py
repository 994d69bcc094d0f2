"""Keeps the card full of nets. While it trains them, the thread that feeds it deals with those that left."""

import time
from collections import Counter, deque
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.layout import Plan, round_up, window_size
from fleetfit.engines.nets.fleet import Fleet, prepare
from fleetfit.engines.nets.gpu import launches
from fleetfit.engines.nets.gpu.device import is_interpreted, torch_device
from fleetfit.engines.nets.gpu.epochs import FACTOR_FLOATS, LONGEST_STRETCH
from fleetfit.engines.nets.gpu.memory import Ferry, bytes_on_card, scorer_on_card, split_on_card
from fleetfit.engines.nets.gpu.tiles import Tile, choose_tile, tile_products
from fleetfit.errors import InputError
from fleetfit.io.limits import free_bytes

if TYPE_CHECKING:
    from fleetfit.engines.nets.training import Training

# More nets are aboard than the card holds, so that one which arrives is replaced at once.
_MOST_LOAD, _MOST_NETS = 1.25, 1 << 14
_SHARE_OF_CARD, _SHARE_OF_HOST = 0.8, 0.25  # of the memory that is free
_PRODUCTS_A_STRETCH = 300  # about a millisecond
_LARGEST_WORKSPACE = 2**31  # floats, since the kernel's offsets have 32 bits


class _Berth(NamedTuple):
    """What a net of some shape takes."""

    tile: Tile
    load: float  # its share of the card's multiprocessors
    workspace_bytes: int
    batches_a_stretch: int


class _Resident(NamedTuple):
    training: "Training"
    berth: _Berth
    block: Any  # on the card: a view, which also keeps the workspace that follows it
    address: int
    boarded: float


class GpuFleet(Fleet):
    """A net's state stays on the card until it arrives, through all the pauses of its race."""

    device = "cuda"

    def __init__(self) -> None:
        self._device, self._ferry, self._launcher = torch_device(), Ferry(), launches.Launcher(_MOST_NETS)
        self._launcher.outlive(self)
        self._berth = lru_cache(1024)(_berth)
        self._waiting: deque[tuple[Training, _Berth]] = deque()
        self._aboard: dict[Tile, list[_Resident]] = {}  # those of the launch that is under way
        self._inputs: Counter[Inputs] = Counter()  # how many nets, waiting or aboard, use each
        self._count, self._load, self._typical_load = 0, 0.0, 1 / launches.multiprocessors()
        self._card_bytes_left, self._host_bytes_left = (
            _SHARE_OF_CARD * _free_on_card(),
            _SHARE_OF_HOST * free_bytes(),
        )

    def nets_at_once(self) -> int:
        return min(round(_MOST_LOAD / self._typical_load), _MOST_NETS)

    def has_room(self) -> bool:
        has_memory = self._card_bytes_left > 0 and self._host_bytes_left > 0
        return not self._count or (has_memory and self._load < _MOST_LOAD and self._count < _MOST_NETS)

    def add(self, training: "Training") -> None:
        training.board()
        berth = self._berth(training.plan, training.blueprint.widths, training.job.batch_size)
        self._waiting.append((training, berth))
        self._account(training, berth, 1)
        self._typical_load += (berth.load - self._typical_load) / min(self._count, 64)

    def _run(self) -> list["Training"]:
        boarded, refused = self._admit()
        left = self._release()
        for resident in boarded:
            self._aboard.setdefault(resident.berth.tile, []).append(resident)
        if self._aboard:
            first = next(iter(self._aboard))
            self._aboard[first] = self._aboard.pop(first)  # so that no tile always comes last
            self._launcher.start(
                {tile: [each.address for each in group] for tile, group in self._aboard.items()}
            )
        return refused + left

    def _account(self, training: "Training", berth: _Berth, sign: int) -> None:
        inputs, size = training.split.examples.inputs, len(training.block)
        self._count, self._load = self._count + sign, self._load + sign * berth.load
        self._card_bytes_left -= sign * (size + berth.workspace_bytes)
        self._host_bytes_left -= sign * size
        self._inputs[inputs] += sign
        if self._inputs[inputs] == (sign > 0):  # its first user, or its last
            self._card_bytes_left -= sign * bytes_on_card(inputs)
            self._host_bytes_left -= sign * inputs.nbytes
            self._inputs = +self._inputs

    def _admit(self) -> tuple[list[_Resident], list["Training"]]:
        """Those that are now on the card, and those that never will be."""
        boarded, refused, now = list[_Resident](), [], time.perf_counter()
        while self._waiting:
            training, berth = self._waiting[0]
            try:
                boarded.append(self._allocated(training, berth, now))
            except torch.OutOfMemoryError:
                if boarded or self._aboard:
                    break
                training.error = InputError("This net and its data do not fit in the GPU's memory.")
                self._account(training, berth, -1)
                refused.append(training)
            self._waiting.popleft()
        prepare([each.training for each in boarded])
        self._ferry.upload([each.training.block for each in boarded], [each.block for each in boarded])
        return boarded, refused

    def _allocated(self, training: "Training", berth: _Berth, now: float) -> _Resident:
        if berth.workspace_bytes >= 4 * _LARGEST_WORKSPACE:
            raise torch.OutOfMemoryError
        member, job, size = training.member, training.job, round_up(len(training.block), 128)
        job.split = split_on_card(training.split)
        if training.scorer is not None:
            member.scorer = scorer_on_card(training.scorer)
        memory = torch.empty(size + berth.workspace_bytes, dtype=torch.uint8, device=self._device)
        member.block.address = address = memory.data_ptr()
        member.net.workspace, job.batches_a_call = address + size, berth.batches_a_stretch
        return _Resident(training, berth, memory[: len(training.block)], address, now)

    def _release(self) -> list["Training"]:
        """Waits for the launch, and brings back the nets that have arrived or were stopped."""
        if not self._aboard:
            return []
        arrivals = self._launcher.finish()
        launched, leaving = [each for group in self._aboard.values() for each in group], []
        self._aboard = {}
        for resident, has_arrived in zip(launched, arrivals, strict=True):
            if has_arrived or resident.training.stop.is_set():
                leaving.append(resident)
            else:
                self._aboard.setdefault(resident.berth.tile, []).append(resident)
        now = time.perf_counter()
        self._ferry.download([each.block for each in leaving], [each.training.block for each in leaving])
        for training, berth, _, _, boarded in leaving:
            training.seconds += now - boarded
            self._account(training, berth, -1)
        return [each.training for each in leaving]


def _berth(plan: Plan, widths: tuple[int, ...], batch: int) -> _Berth:
    tile, capacity = choose_tile(widths, batch), plan.net.capacity
    batches = min(
        int(_PRODUCTS_A_STRETCH / tile_products(tile, widths, batch)), window_size(capacity) // capacity
    )
    workspace_bytes = 4 * (plan.net.scratch + FACTOR_FLOATS)
    return _Berth(
        tile, 1 / launches.resident_nets(tile), workspace_bytes, min(max(batches, 1), LONGEST_STRETCH)
    )


def _free_on_card() -> float:
    if is_interpreted():
        return free_bytes()
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
