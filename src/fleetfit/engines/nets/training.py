"""One net's training, which can pause after any batch."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fleetfit.engines.nets.cpu import structs, trainer
from fleetfit.engines.nets.cpu.choices import deferring_pays, staged_entries
from fleetfit.engines.nets.cpu.compilation import ensure_compiled
from fleetfit.engines.nets.cpu.epochs import window_size
from fleetfit.engines.nets.cpu.inputs import padded_order
from fleetfit.engines.nets.cpu.layout import Plan, Planes, widths_of
from fleetfit.engines.nets.cpu.predictor import run_forward
from fleetfit.engines.nets.examples import Examples
from fleetfit.engines.nets.formulas.optimizers import RULES
from fleetfit.engines.nets.gpu.device import torch_device
from fleetfit.engines.nets.recipe import Layer, Recipe
from fleetfit.engines.nets.state import State, StopFlag
from fleetfit.io.limits import check_memory

_MIN_CAPACITY = 48
_FIRST_HISTORY = 1024  # epochs; `epochs` itself may be a limit that is never meant to be reached
_BYTES_WORTH_CHECKING = 1 << 26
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
        if recipe.device != "cuda":
            ensure_compiled()
        self._planes = Planes(widths_of(layers), count)
        self._planes.write(0, layers)
        self._copy_plane(0, to=(self._averaged, self._best))
        self._progress = structs.Progress(carry=1.0, best_loss=math.inf)
        self._history = np.zeros((min(recipe.epochs, _FIRST_HISTORY), len(structs.HISTORY_COLUMNS)))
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

    def layers(self) -> list[Layer]:
        """The best weights so far under early stopping, otherwise the latest."""
        return self._planes.read(self._result_plane())

    def latest_layers(self) -> list[Layer]:
        return self._planes.read(self._averaged)

    def outputs(self, rows: np.ndarray, softmax: bool = False) -> np.ndarray:
        """What the weights of `layers` give for these rows of the examples."""
        return self._forward(self.state.examples.checked_rows(rows), softmax)[0]

    def advance(self, until_epoch: int | None = None, stop: StopFlag | None = None) -> None:
        """Trains until that many epochs are complete, training ends, or `stop` is set."""
        job, stop = self.state.job, stop or _NEVER
        until_epoch = job.last_epoch if until_epoch is None else until_epoch
        while not (self.finished or self.epoch >= until_epoch or stop.is_set()):
            if self.epoch == len(self._history):
                self._grow_history()
            job.until_epoch = min(until_epoch, len(self._history))
            if self.recipe.device == "cuda":
                _advance_on_gpu(self.state, stop)
            else:
                trainer.advance(self.state, self._plan, stop)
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
        return {name: value for name, value in vars(self).items() if name not in ("state", "_plan")}

    def _result_plane(self) -> int:
        return self._best if self.best_epoch else self._averaged

    def _copy_plane(self, source: int, to: tuple[int, ...]) -> None:
        for plane in set(to) - {source}:
            self._planes.values[plane] = self._planes.values[source]

    def _forward(self, rows: np.ndarray, softmax: bool) -> tuple[np.ndarray, bool]:
        plane, inputs = self._result_plane(), self.state.examples.inputs
        return run_forward(self._plan, self._planes, plane, inputs, rows, softmax)

    def _check_last_step(self) -> None:
        """No loss has seen the last update, which can leave weights that are finite but overflow in use."""
        _, finite = self._forward(self.state.rows[0][: self.state.job.batch_size], softmax=False)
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
        team = trainer.team_size(self.threads, planes, examples.inputs, batch)
        dropout, capacity = recipe.dropout_rates(len(planes.widths) - 2), max(batch, _MIN_CAPACITY)
        entries = staged_entries(examples.inputs, planes.widths[1], batch // team)
        defers = deferring_pays(examples.inputs, planes.widths[1])
        self._plan = Plan(planes, recipe.activation, capacity, entries, dropout, team, defers)
        self._validates = len(val) > 0
        window = window_size(capacity)
        rows = train, val, padded_order(np.zeros(window, np.int32))
        job = structs.Job(
            **recipe.settings(len(train)),
            weights=planes.address(0),
            plane=planes.size,
            averaged=planes.address(self._averaged),
            best=planes.address(self._best),
            targets=examples.targets.ctypes.data,
            target_width=examples.targets.shape[1],
            row_weights=0 if examples.weights is None else examples.weights.ctypes.data,
            train_rows=rows[0].ctypes.data,
            val_rows=rows[1].ctypes.data,
            order=rows[2].ctypes.data,
            window=window,
            train_count=len(train),
            val_count=len(val),
            train_weight=train_weight,
            val_weight=val_weight,
            history=self._history.ctypes.data,
            rule=RULES.index(recipe.rule),
            patience=0 if recipe.patience is None else max(recipe.patience, 1),
            last_epoch=last_epoch,
            team=team,
        )
        self.state = State(
            planes, self._progress, self._history, job, examples, rows, recipe.activation, dropout, capacity
        )

    def _grow_history(self) -> None:
        self._history = np.concatenate([self._history, np.zeros_like(self._history)])
        self.state.job.history = self._history.ctypes.data
        self.state = self.state._replace(history=self._history)


def _check_memory(widths: tuple[int, ...], planes: int, batch: int) -> None:
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    needed = 4 * (planes * weights + 2 * batch * sum(widths[1:]))
    if needed > _BYTES_WORTH_CHECKING:
        check_memory(needed, "This net", "Use narrower layers or a smaller batch_size.")


def _advance_on_gpu(state: State, stop: StopFlag) -> None:
    torch_device()  # says what is missing before the import does
    from fleetfit.engines.nets.gpu.fleet import FLEET

    FLEET.advance(state, stop)
