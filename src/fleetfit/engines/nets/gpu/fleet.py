"""Gathers the nets of all threads into shared launches.

A thread that advances a net on the GPU hands it to the fleet and waits. The fleet's own thread launches all
the nets that it holds, sends back those that are done, and admits waiting ones while the card has memory.
"""

import threading
from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

import torch

from fleetfit.engines.nets.gpu.launches import Resident, launch
from fleetfit.engines.nets.state import State, StopFlag, is_paused
from fleetfit.errors import InputError


@dataclass(eq=False)
class _Request:
    state: State
    stop: StopFlag
    done: Future[None] = field(default_factory=Future)
    withdrawn: bool = False

    @property
    def is_wanted(self) -> bool:
        return not (self.withdrawn or self.stop.is_set())


class Fleet:
    def __init__(self) -> None:
        self._waiting: deque[_Request] = deque()
        self._aboard: dict[_Request, Resident] = {}
        self._lock = threading.Lock()
        self._is_running = False

    def advance(self, state: State, stop: StopFlag) -> None:
        """Trains until `state.job.until_epoch`, and returns with the state back on the host."""
        request = _Request(state, stop)
        try:
            with self._lock:
                self._waiting.append(request)
                if not self._is_running:
                    self._is_running = True
                    threading.Thread(target=self._run, name="fleetfit-gpu").start()
            while not wait([request.done], timeout=0.5).done:  # on Windows an endless wait ignores Ctrl-C
                pass
        finally:
            request.withdrawn = True
        request.done.result()

    def _run(self) -> None:
        while self._has_work():
            try:
                self._admit()
                launch(list(self._aboard.values()))
                self._release()
            except Exception as error:
                while self._aboard:
                    self._aboard.popitem()[0].done.set_exception(error)

    def _has_work(self) -> bool:
        with self._lock:
            self._is_running = bool(self._waiting or self._aboard)
            return self._is_running

    def _admit(self) -> None:
        while self._waiting:
            request = self._waiting.popleft()
            try:
                if request.is_wanted:
                    self._aboard[request] = Resident(request.state)
                else:
                    request.done.set_result(None)
            except torch.OutOfMemoryError:
                if self._aboard:
                    self._waiting.appendleft(request)
                    return
                request.done.set_exception(
                    InputError("This net and its data do not fit in the GPU's memory.")
                )
            except Exception as error:
                request.done.set_exception(error)

    def _release(self) -> None:
        for request, resident in list(self._aboard.items()):
            if is_paused(resident.member.job, resident.member.progress) or not request.is_wanted:
                if not request.withdrawn:
                    resident.download()
                del self._aboard[request]
                request.done.set_result(None)


FLEET = Fleet()
