"""One net's training on the CPU, which can pause after any batch."""

import ctypes
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof
from itertools import pairwise
from typing import Any

import numpy as np

from fleetfit.data.limits import check_memory
from fleetfit.nets.cpu import structs
from fleetfit.nets.cpu.compilation import kernels
from fleetfit.nets.cpu.inputs import padded_order
from fleetfit.nets.cpu.layout import Plan, Planes, widths_of
from fleetfit.nets.cpu.memory import CACHE_LINE
from fleetfit.nets.cpu.predictor import WORK_A_CALL, run_forward
from fleetfit.nets.cpu.target import LANES
from fleetfit.nets.examples import Examples
from fleetfit.nets.formulas.optimizers import RULES
from fleetfit.nets.recipe import Layer, Recipe

_LEAST_CAPACITY = 48
# Below this many multiply-adds of a forward pass for each thread, a team waits more than it gains.
_WORK_A_MEMBER = 2_000_000
# A step costs about this many forward passes of one row, besides three for each row of its batch.
_UPDATE_COST = 32
_BYTES_WORTH_CHECKING = 1 << 26


class StopFlag:
    """Like `threading.Event`, but kernels can poll it."""

    def __init__(self) -> None:
        self._raised = ctypes.c_int64(0)
        self.address = addressof(self._raised)

    def set(self) -> None:
        self._raised.value = 1

    def is_set(self) -> bool:
        return bool(self._raised.value)


_NEVER = StopFlag()


class Training:
    """A net being trained. The result is the same however often it pauses, and on any number of threads.

    A pickled training holds no data: call `use` before advancing it.

    Parameters
    ----------
    layers : list of (weights, bias)
        The starting weights.
    train_rows, val_rows : arrays of row numbers of `examples`
        None means all rows for training, and none for validation. Early stopping watches the validation loss,
        or without validation rows the training loss.
    threads : int
        The most threads that share each step. Small nets use one.
    """

    def __init__(
        self,
        recipe: Recipe,
        layers: Sequence[Layer],
        examples: Examples,
        train_rows: np.ndarray | None = None,
        val_rows: np.ndarray | None = None,
        threads: int = 1,
    ) -> None:
        self.recipe, self.threads = recipe, threads
        optimizer_planes = 1 + recipe.rule.states
        self._averaged = optimizer_planes if recipe.averaging else 0
        count = optimizer_planes + bool(recipe.averaging) + (recipe.patience is not None)
        self._best = self._averaged if recipe.patience is None else count - 1
        _check_memory(widths_of(layers), count, min(recipe.batch_size, len(examples)))
        self._planes = Planes(widths_of(layers), count)
        self._planes.write(0, layers)
        self._copy_plane(0, to=(self._averaged, self._best))
        self._progress = structs.Progress(carry=1.0, best_loss=math.inf)
        self._history = np.zeros((0, len(structs.HISTORY_COLUMNS)))
        self._attach(examples, train_rows, val_rows, recipe.epochs)

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self._progress.epoch

    @property
    def best_epoch(self) -> int:
        """After how many epochs the weights that `layers` returns were reached."""
        return self._progress.best_epoch

    @property
    def finished(self) -> bool:
        """Whether it has run all its epochs, stopped early or diverged."""
        return self._progress.phase >= structs.FINISHED

    @property
    def diverged(self) -> bool:
        return self._progress.phase == structs.DIVERGED

    @property
    def history(self) -> dict[str, np.ndarray]:
        """A value for each epoch. Training figures are means over its batches, as the weights change."""
        classifies = self.recipe.loss == "cross_entropy"
        return {
            name: self._history[: self.epoch, column].copy()
            for column, name in enumerate(structs.HISTORY_COLUMNS)
            if (classifies or name.endswith("loss")) and (self._validates or not name.startswith("val"))
        }

    @property
    def nbytes(self) -> int:
        """The memory that it holds while paused, apart from the examples."""
        return self._planes.values.nbytes + sum(rows.nbytes for rows in self._rows)

    def layers(self) -> list[Layer]:
        """The best weights so far under early stopping, otherwise the latest."""
        return self._planes.read(self._result_plane())

    def latest_layers(self) -> list[Layer]:
        return self._planes.read(self._averaged)

    def outputs(self, rows: np.ndarray, softmax: bool = False) -> np.ndarray:
        """What the weights of `layers` give for these rows of the examples."""
        return self._forward(padded_order(self._examples.checked_rows(rows)), len(rows), softmax)[0]

    def advance(self, until_epoch: int | None = None, stop: StopFlag | None = None) -> None:
        """Trains until that many epochs are complete, training ends, or `stop` is set."""
        job, stop = self._job, stop or _NEVER
        job.until_epoch = job.last_epoch if until_epoch is None else until_epoch
        job.stop = stop.address
        net = self._plan.bind(self._examples.inputs)
        step_cost = self._planes.size * (3 * job.batch_size + _UPDATE_COST)
        while not (self.finished or self.epoch >= job.until_epoch or stop.is_set()):
            job.batches_left = max(1, job.team * WORK_A_CALL // step_cost)
            _run_team(job.team, addressof(net), addressof(job), addressof(self._progress))
        if self._progress.phase == structs.FINISHED and not self._validates:
            self._check_last_step()

    def use(
        self,
        examples: Examples,
        train_rows: np.ndarray | None = None,
        val_rows: np.ndarray | None = None,
        more_epochs: int = 1,
    ) -> None:
        """Goes on from the weights of `layers` with other rows. The optimizer keeps its state."""
        self._attach(examples, train_rows, val_rows, self.epoch + more_epochs)
        if self._result_plane() != self._averaged:
            self._copy_plane(self._best, to=(0, self._averaged))
        progress = self._progress
        progress.cursor, progress.loss, progress.correct, progress.best_loss = 0, 0.0, 0.0, math.inf
        if not self.diverged:
            progress.phase = structs.TRAINING

    def __getstate__(self) -> dict[str, Any]:
        attached = ("_examples", "_plan", "_job", "_rows", "_shared")
        return {name: value for name, value in vars(self).items() if name not in attached} | {"_rows": ()}

    def _result_plane(self) -> int:
        return self._best if self.best_epoch else self._averaged

    def _copy_plane(self, source: int, to: tuple[int, ...]) -> None:
        for plane in set(to) - {source}:
            self._planes.values[plane] = self._planes.values[source]

    def _forward(self, order: np.ndarray, count: int, softmax: bool) -> tuple[np.ndarray, bool]:
        plane, inputs = self._result_plane(), self._examples.inputs
        return run_forward(self._plan, self._planes, plane, inputs, order, count, softmax)

    def _check_last_step(self) -> None:
        """No loss has seen the last update, which can leave weights that are finite but overflow in use."""
        _, finite = self._forward(self._rows[0], self._job.batch_size, softmax=False)
        if not finite:
            self._progress.phase = structs.DIVERGED

    def _attach(
        self, examples: Examples, train_rows: np.ndarray | None, val_rows: np.ndarray | None, last_epoch: int
    ) -> None:
        recipe, planes = self.recipe, self._planes
        examples.check_fits(planes.widths, recipe.loss)
        train = examples.checked_rows(train_rows)
        val = train[:0] if val_rows is None else examples.checked_rows(val_rows)
        train_weight = examples.total_weight(train, "training")
        val_weight = examples.total_weight(val, "validation") if len(val) else 0.0
        batch = min(recipe.batch_size, len(train))
        team = max(1, min(self.threads, batch // LANES, batch * planes.size // _WORK_A_MEMBER))
        dropout, capacity = recipe.dropout_rates(len(planes.widths) - 2), max(batch, _LEAST_CAPACITY)
        self._plan = Plan(planes, recipe.activation, capacity, examples.inputs.longest_row, dropout, team)
        self._examples, self._validates = examples, len(val) > 0
        self._rows: tuple[np.ndarray, ...] = (padded_order(train), padded_order(val), padded_order(train))
        self._grow_history(last_epoch)
        # A cache line for the barrier, and one for each member's sums.
        self._shared = ctypes.create_string_buffer((team + 1) * CACHE_LINE)
        self._job = structs.Job(
            **recipe.settings(len(train)),
            weights=planes.address(0),
            plane=planes.size,
            averaged=planes.address(self._averaged),
            best=planes.address(self._best),
            targets=examples.targets.ctypes.data,
            target_width=examples.targets.shape[1],
            row_weights=0 if examples.weights is None else examples.weights.ctypes.data,
            train_rows=self._rows[0].ctypes.data,
            val_rows=self._rows[1].ctypes.data,
            order=self._rows[2].ctypes.data,
            train_count=len(train),
            val_count=len(val),
            train_weight=train_weight,
            val_weight=val_weight,
            history=self._history.ctypes.data,
            barrier=addressof(self._shared),
            tallies=addressof(self._shared) + CACHE_LINE,
            classifies=recipe.loss == "cross_entropy",
            rule=RULES.index(recipe.rule),
            patience=0 if recipe.patience is None else max(recipe.patience, 1),
            last_epoch=last_epoch,
            team=team,
        )

    def _grow_history(self, epochs: int) -> None:
        history = np.zeros((epochs, self._history.shape[1]))
        history[: self.epoch] = self._history[: self.epoch]
        self._history = history


def _check_memory(widths: tuple[int, ...], planes: int, batch: int) -> None:
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    needed = 4 * (planes * weights + 2 * batch * sum(widths[1:]))
    if needed > _BYTES_WORTH_CHECKING:
        check_memory(needed, "This net", "Use narrower layers or a smaller batch_size.")


def _run_team(team: int, net: int, job: int, progress: int) -> None:
    train = kernels().train
    if team == 1:
        train(net, job, progress, 0)
        return
    # Members wait for each other inside the kernel, so either all of them enter it or none does.
    all_started = threading.Barrier(team)

    def run(member: int) -> None:
        all_started.wait()
        train(net, job, progress, member)

    with ThreadPoolExecutor(team) as pool:
        try:
            list(pool.map(run, range(team)))
        finally:
            all_started.abort()
