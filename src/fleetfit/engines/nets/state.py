"""What a training hands to an engine. It lives on the host, whichever engine advances it."""

import ctypes
from typing import NamedTuple

import numpy as np

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.cpu.layout import Planes
from fleetfit.engines.nets.examples import Examples


class StopFlag:
    """Like `threading.Event`, but kernels can poll it."""

    def __init__(self) -> None:
        self._raised = ctypes.c_int64(0)
        self.address = ctypes.addressof(self._raised)

    def set(self) -> None:
        self._raised.value = 1

    def is_set(self) -> bool:
        return bool(self._raised.value)


class State(NamedTuple):
    """An engine changes `planes`, `progress` and `history`. `job` holds addresses within the other parts."""

    planes: Planes
    progress: structs.Progress
    history: np.ndarray
    job: structs.Job
    examples: Examples
    rows: tuple[np.ndarray, ...]  # training, validation, and a window on this epoch's order
    activation: str
    dropout: tuple[float, ...]
    capacity: int  # the most rows in a batch, of training or validation


def is_paused(job: structs.Job, progress: structs.Progress) -> bool:
    return progress.phase >= structs.FINISHED or progress.epoch >= job.until_epoch
