"""One net in training: the engine, with logging and errors that a user can act on."""

from dataclasses import replace
from typing import Any

import numpy as np

from fleetfit.errors import DivergedError
from fleetfit.nets.dataset import Prepared
from fleetfit.nets.model import NetModel
from fleetfit.nets.recipe import Layer, Recipe
from fleetfit.nets.state import StopFlag
from fleetfit.nets.training import Training


class Fitting:
    def __init__(
        self,
        recipe: Recipe,
        layers: list[Layer],
        prepared: Prepared,
        train_rows: np.ndarray | None = None,
        val_rows: np.ndarray | None = None,
        log_dir: Any = None,
        threads: int = 1,
        val_rows_are_unseen: bool = True,
    ) -> None:
        self.recipe = recipe
        self.training = Training(recipe, layers, prepared.examples, train_rows, val_rows, threads)
        self._encoder, self._target = prepared.encoder, prepared.target
        self.earlier_history: dict[str, np.ndarray] = {}  # of the fit whose weights this one starts from
        self._log_dir = log_dir
        self._val_rows_are_unseen = val_rows_are_unseen

    def advance(self, until_epoch: int | None = None, stop: StopFlag | None = None) -> None:
        if self._log_dir is None:
            self.training.advance(until_epoch, stop)
        else:
            self._advance_with_log(until_epoch, stop)
        if self.training.diverged:
            raise DivergedError(
                f"The net diverged: its loss stopped being finite (optimizer {self.recipe.optimizer}). "
                "Lower learning_rate."
            )

    def trains_like(self, recipe: Recipe, any_batch: bool) -> bool:
        batch_size = self.recipe.batch_size if any_batch else recipe.batch_size
        return replace(recipe, seed=self.recipe.seed, batch_size=batch_size) == self.recipe

    def train_once_on(self, prepared: Prepared) -> None:
        """One more epoch on other rows, with the optimizer's state kept."""
        self.training.use(prepared.examples, more_epochs=1)
        self.advance()

    def model(self) -> NetModel:
        return NetModel(self._encoder, self.training.layers(), self.recipe.activation, self._target)

    def history(self) -> dict[str, np.ndarray]:
        history = self.training.history
        if self.earlier_history:
            history = {
                name: np.append(self.earlier_history[name], values) for name, values in history.items()
            }
        if self._val_rows_are_unseen:
            return history
        return {name: values for name, values in history.items() if not name.startswith("val_")}

    def _advance_with_log(self, until_epoch: int | None, stop: StopFlag | None) -> None:
        from fleetfit.formats.tensorboard import opened_log

        training = self.training
        with opened_log(self._log_dir) as log:
            if training.epoch == 0 and not self.earlier_history:
                log.start_net(training.layers(), self.recipe.activation)
            while not training.finished and training.epoch != until_epoch:
                epoch = training.epoch + 1
                training.advance(epoch, stop)
                if training.diverged or training.epoch < epoch:
                    return
                history = self.history()
                log.add_scalars(len(history["loss"]), {name: values[-1] for name, values in history.items()})
                log.add_layers(len(history["loss"]), training.latest_layers())
