"""One net's training, which can pause after any batch."""

import math
import struct
from functools import cached_property
from typing import Any

import numpy as np

from fleetfit.engines.nets.blueprint import HISTORY_BYTES, Blueprint
from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.cpu.choices import staged_entries
from fleetfit.engines.nets.cpu.compilation import ensure_compiled
from fleetfit.engines.nets.cpu.fleet import CpuFleet
from fleetfit.engines.nets.cpu.layout import Planes, aligned_bytes, plan_for
from fleetfit.engines.nets.cpu.predictor import BATCH, run_forward
from fleetfit.engines.nets.examples import Split
from fleetfit.engines.nets.fleet import Fleet, prepare
from fleetfit.engines.nets.gpu.device import torch_device
from fleetfit.engines.nets.initialize import initial_layers
from fleetfit.engines.nets.race import Race
from fleetfit.engines.nets.recipe import Layer
from fleetfit.engines.nets.scorer import Scorer
from fleetfit.records import Checkpoints, Curves, Stop

_NEVER = Stop()
_PAUSE = struct.Struct("qddd")


def compile_engine(device: str) -> None:
    """Or loads it. Nets on any device start and predict on the CPU."""
    if device == "cuda":
        torch_device()
        from fleetfit.engines.nets.gpu.launches import compile_kernels

        compile_kernels()
    ensure_compiled()


def open_fleet(device: str) -> Fleet:
    if device != "cuda":
        return CpuFleet()
    torch_device()  # says what is missing before the import does
    from fleetfit.engines.nets.gpu.fleet import GpuFleet

    return GpuFleet()


class Training:
    """A net being trained. The result is the same however often it pauses, in any fleet, on any threads.

    Early stopping watches the validation loss, or without validation rows the training loss.
    A pickled training holds no data: call `use` before advancing it.

    Parameters
    ----------
    seed : int
        Of the starting weights, the shuffles and the dropout.
    threads : int
        The most threads that share each step. Small nets use one.

    Attributes
    ----------
    block : array of bytes
        All of its state, as `Blueprint` lays it out. `member` and its parts are views of the start.
    seconds : float
        Its share of its fleets' time so far.
    """

    scorer: Scorer | None = None
    error: Exception | None = None  # why its fleet could not train it

    def __init__(self, blueprint: Blueprint, split: Split, seed: int = 0, threads: int = 1) -> None:
        self.blueprint, self.recipe, self.threads, self.seconds = blueprint, blueprint.recipe, threads, 0.0
        blueprint.check_memory(min(self.recipe.batch_size, len(split.train)))
        self._allocate(blueprint.first_bytes)
        self._attach(split)
        self.job.seed = seed
        if not blueprint.draws:
            method, std, bias = blueprint.init
            layers = initial_layers(blueprint.widths, method, self.recipe.activation, seed, std, bias)
            self._planes.write(0, layers)

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self.progress.epoch

    @property
    def best_epoch(self) -> int:
        """After how many epochs the weights that `layers` returns were reached."""
        return self.progress.best_epoch

    @property
    def finished(self) -> bool:
        """Whether it has run all its epochs, stopped early, diverged or lost its race."""
        return self.progress.phase >= structs.FINISHED

    @property
    def diverged(self) -> bool:
        return self.progress.phase == structs.DIVERGED

    @property
    def pruned(self) -> bool:
        return self.progress.phase == structs.PRUNED

    @property
    def history(self) -> dict[str, np.ndarray]:
        """A value for each epoch. Training figures are means over its batches, as the weights change."""
        names, columns = self._history_columns()
        return dict(zip(names, columns.copy(), strict=True))

    @property
    def curves(self) -> Curves:
        """The history, as a run's record keeps it."""
        names, columns = self._history_columns()
        return Curves(names, columns.astype(Curves.TYPE).tobytes())

    @property
    def checkpoints(self) -> Checkpoints:
        """The epoch and the score at each pause of its race so far."""
        start = self.blueprint.block.pauses
        pauses = _PAUSE.iter_unpack(self.block[start : start + _PAUSE.size * self.progress.pauses].data)
        return tuple([(epoch, score) for epoch, _, _, score in pauses])

    @property
    def score(self) -> float | None:
        """By its scorer, if it has lost its race, or has ended and was to be scored then."""
        progress = self.progress
        is_scored = self.job.scores_end if progress.phase == structs.FINISHED else self.pruned
        return progress.score if is_scored else None

    def layers(self) -> list[Layer]:
        """The best weights so far under early stopping, otherwise the latest."""
        return self._started_planes().read(self._result_plane())

    def latest_layers(self) -> list[Layer]:
        return self._started_planes().read(self.blueprint.averaged)

    def outputs(self, rows: np.ndarray, softmax: bool = False) -> np.ndarray:
        """What the weights of `layers` give for these rows of the examples."""
        return self._forward(self.split.examples.checked_rows(rows), softmax)[0]

    def enter_race(self, scorer: Scorer, race: Race, scores_end: bool) -> None:
        """Before it trains. Its engine will score it at each pause, and give it up if it falls behind."""
        assert self.job.team == 1 and len(race.pauses) <= self.blueprint.most_pauses
        self.scorer, self.job.scores_end = scorer, scores_end
        if race.pauses:
            self.member.race = 0, race.is_settled, race.margin, race.goal
            pauses = b"".join([_PAUSE.pack(*pause, math.nan) for pause in race.pauses])
            start = self.blueprint.block.pauses
            self.block.data[start : start + len(pauses)] = pauses

    def aim(self, until_epoch: int | None, stop: Stop | None) -> None:
        """Says how far a fleet is to take it. None is to the end."""
        self._until_epoch = self.job.last_epoch if until_epoch is None else until_epoch
        self.stop = stop or _NEVER

    @property
    def has_arrived(self) -> bool:
        progress = self.progress
        if progress.phase >= structs.FINISHED or self.stop.is_set() or self.error is not None:
            return True
        return progress.epoch >= self._until_epoch and progress.phase != structs.SCORING

    def board(self) -> None:
        """For fleets. It may move to a larger block, and pause short of its aim when that one is full."""
        start = self.blueprint.block.history
        if start + HISTORY_BYTES * self.progress.epoch == len(earlier := self.block):
            self._allocate(2 * len(earlier) - start)
            self.block[: len(earlier)] = earlier
        job = self.job
        job.until_epoch = min(self._until_epoch, (len(self.block) - start) // HISTORY_BYTES)
        job.stop = self.stop.address

    def advance(self, until_epoch: int | None = None, stop: Stop | None = None) -> None:
        """Trains until that many epochs are complete, training ends, or `stop` is set."""
        self.aim(until_epoch, stop)
        if not self.has_arrived:
            fleet = open_fleet(self.recipe.device)
            fleet.add(self)
            while not fleet.advance():
                pass
        if self.error is not None:
            raise self.error
        if not self._validates and self.progress.phase == structs.FINISHED:
            self._check_last_step()

    def use(self, split: Split, more_epochs: int = 1) -> None:
        """Goes on from the weights of `layers` with other rows. The optimizer keeps its state."""
        planes, result = self._started_planes().values, self._result_plane()
        progress, seed = structs.Progress.from_buffer_copy(self.progress), self.job.seed
        self._attach(split)
        if result != self.blueprint.averaged:
            planes[0] = planes[self.blueprint.averaged] = planes[result]
        progress.cursor, progress.loss, progress.correct, progress.best_loss = 0, 0.0, 0.0, math.inf
        if progress.phase != structs.DIVERGED:
            progress.phase = structs.TRAINING
        self.member.progress, self.job.seed = progress, seed
        self.job.last_epoch = progress.epoch + more_epochs

    def __getstate__(self) -> dict[str, Any]:
        """Plain matrices, because another processor has another layout."""
        planes = self._started_planes()
        return {
            "attributes": (self.blueprint, self.threads, self.seconds, self._validates),
            "planes": [planes.read(plane) for plane in range(len(planes.values))],
            "history": self.block[self.blueprint.block.history :].copy(),
            "progress": bytes(self.progress),
            "seed": self.job.seed,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.blueprint, self.threads, self.seconds, self._validates = state["attributes"]
        self.recipe, start = self.blueprint.recipe, self.blueprint.block.history
        self._allocate(start + len(state["history"]))
        self.block[start:], self.job.seed = state["history"], state["seed"]
        self.member.progress = structs.Progress.from_buffer_copy(state["progress"])
        for plane, layers in enumerate(state["planes"]):
            self._planes.write(plane, layers)

    def _history_columns(self) -> tuple[tuple[str, ...], np.ndarray]:
        """Without accuracies for a regressor."""
        step = 1 if self.recipe.loss == "cross_entropy" else 2
        names = structs.HISTORY_COLUMNS[: 4 if self._validates else 2 : step]
        shape, start = (len(names), self.progress.epoch), self.blueprint.block.history
        return names, np.ndarray(shape, np.float64, self.block, start, (8 * step, HISTORY_BYTES))

    def _allocate(self, size: int) -> None:
        self.block, self.address = aligned_bytes(size)
        self.member = member = structs.Member.from_address(self.address)
        self.job, self.progress = member.job, member.progress
        vars(self).pop("_planes", None)

    def _attach(self, split: Split) -> None:
        memory, self.plan, self.step_cost = self.blueprint.header(split, self.threads)
        self.block[: len(memory)] = memory
        self.split, self._validates = split, len(split.val) > 0

    @cached_property
    def _planes(self) -> Planes:
        blueprint = self.blueprint
        memory = self.block[blueprint.block.weights : blueprint.block.history]
        return Planes(blueprint.widths, blueprint.plane_count, memory)

    def _started_planes(self) -> Planes:
        if not self.progress.has_started:
            self.job.split = self.split.record
            prepare([self])
        return self._planes

    def _result_plane(self) -> int:
        return self.blueprint.best if self.best_epoch else self.blueprint.averaged

    def _forward(self, rows: np.ndarray, softmax: bool) -> tuple[np.ndarray, bool]:
        inputs, widths = self.split.examples.inputs, self.blueprint.widths
        plan = plan_for(widths, BATCH, staged_entries(inputs, widths[1], BATCH))
        planes, plane = self._started_planes(), self._result_plane()
        return run_forward(plan, self.recipe.activation, planes, plane, inputs, rows, softmax)

    def _check_last_step(self) -> None:
        """No loss has seen the last update, which can leave weights that are finite but overflow in use."""
        _, finite = self._forward(self.split.train[: self.job.batch_size], softmax=False)
        if not finite:
            self.progress.phase = structs.DIVERGED
