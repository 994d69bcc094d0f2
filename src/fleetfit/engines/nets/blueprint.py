"""All that nets of one shape and recipe have in common, worked out once, so that each starts quickly."""

from ctypes import memmove, sizeof
from typing import Any, NamedTuple

import numpy as np

from fleetfit.engines.nets.cpu import choices, drawing, structs
from fleetfit.engines.nets.cpu.layout import Plan, plan_for, plane_layout, round_up, window_size
from fleetfit.engines.nets.cpu.memory import CACHE_LINE
from fleetfit.engines.nets.cpu.predictor import WORK_A_CALL
from fleetfit.engines.nets.examples import Split
from fleetfit.engines.nets.formulas.activations import ACTIVATION_NUMBERS
from fleetfit.engines.nets.initialize import Init, uniform_draws
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.io.limits import check_memory

HISTORY_BYTES = 8 * len(structs.HISTORY_COLUMNS)  # for each epoch

_MIN_CAPACITY = 48
_FIRST_HISTORY = 1024  # epochs; `epochs` itself may be a limit that is never meant to be reached
_BYTES_WORTH_CHECKING = 1 << 26
_LAYERS = round_up(sizeof(structs.Member), CACHE_LINE)


class Header(NamedTuple):
    """The start of a new net's block, the plan that it was made for, and a step's multiply-adds."""

    memory: np.ndarray
    plan: Plan
    step_cost: int


class Blueprint:
    """Lays out a net's block of memory: its `structs.Member`, small tables, planes, and last the history.

    The planes are the weights, the optimizer's state, and where the recipe needs them the averaged weights
    and the best so far. `widths` include the inputs and outputs.
    """

    def __init__(self, recipe: Recipe, widths: tuple[int, ...], init: Init | None = None) -> None:
        self.recipe, self.widths, self.init = recipe, widths, init or Init()
        self.init.check(widths)
        self.draws = uniform_draws(widths, self.init.method, recipe.activation)
        self._dropout = recipe.dropout_rates(len(widths) - 2)
        optimizer_planes = 1 + recipe.rule.states
        self.plane_count = optimizer_planes + bool(recipe.averaging) + (recipe.patience is not None)
        self.averaged = optimizer_planes if recipe.averaging else 0
        self.best = self.averaged if recipe.patience is None else self.plane_count - 1
        self.plane_size = plane_layout(widths)[1]
        self.most_pauses = int(recipe.epochs).bit_length()
        draws = _LAYERS + (len(widths) - 1) * sizeof(structs.Layer)
        words = draws + len(self.draws) * sizeof(structs.Draw)
        pauses = words + 8 * drawing.WORDS
        weights = round_up(pauses + (self.most_pauses + 1) * sizeof(structs.Pause), CACHE_LINE)
        averaged, best, history = (
            weights + 4 * self.plane_size * plane for plane in (self.averaged, self.best, self.plane_count)
        )
        self.block = structs.Block(
            0, _LAYERS, draws, len(self.draws), words, pauses, weights, averaged, best, history
        )
        self.first_bytes = history + HISTORY_BYTES * min(recipe.epochs, _FIRST_HISTORY)
        self._headers: dict[tuple[Any, ...], Header] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Blueprint, (self.recipe, self.widths)

    def header(self, split: Split, threads: int) -> Header:
        """For a net that trains on these rows, with up to so many threads sharing each step."""
        inputs, widths = split.examples.inputs, self.widths
        split.examples.check_fits(widths, self.recipe.loss)
        batch = min(self.recipe.batch_size, len(split.train))
        key = batch, threads, inputs.longest_row, inputs.density
        if (header := self._headers.get(key)) is None:
            step_cost = choices.step_cost(widths, self.plane_size, inputs, batch)
            team = choices.team_size(threads, step_cost, batch)
            capacity = max(batch, _MIN_CAPACITY)
            if self.recipe.device == "cuda":
                team, plan = 1, plan_for(widths, capacity, None)
            else:
                entries = choices.staged_entries(inputs, widths[1], batch // team)
                defers = choices.deferring_pays(inputs, widths[1])
                mixing = (
                    choices.mixing_layers(widths, inputs, batch) if self.recipe.precision == "mixed" else ()
                )
                plan = plan_for(widths, capacity, entries, team, defers, mixing)
            self._headers[key] = header = Header(self._filled(plan, batch, team, step_cost), plan, step_cost)
        return header

    def check_memory(self, batch: int) -> None:
        needed = self.first_bytes + 8 * batch * sum(self.widths[1:])
        if needed > _BYTES_WORTH_CHECKING:
            check_memory(needed, "This net", "Use narrower layers or a smaller batch_size.")

    def _filled(self, plan: Plan, batch: int, team: int, step_cost: int) -> np.ndarray:
        block, memory = self.block, bytearray(self.block.words)
        member = structs.Member.from_buffer(memory)
        member.net, member.block = plan.net, block
        member.net.activation = ACTIVATION_NUMBERS[self.recipe.activation]
        member.job = structs.Job(
            **self.recipe.settings(),
            plane=self.plane_size,
            window=window_size(plan.net.capacity),
            batch_size=batch,
            team=team,
            batches_a_call=max(1, team * WORK_A_CALL // step_cost),
            init_bias=self.init.bias if self.draws else 0.0,
        )
        member.progress = _FIRST_PROGRESS
        layers = type(plan.layers).from_buffer(memory, block.layers)
        memmove(layers, plan.layers, sizeof(layers))
        for layer, rate in zip(layers, self._dropout, strict=False):
            layer.dropout = rate
        (structs.Draw * len(self.draws)).from_buffer(memory, block.draws)[:] = self.draws  # type: ignore[assignment]
        return np.frombuffer(memory, np.uint8)


_FIRST_PROGRESS = structs.Progress(carry=1.0, best_loss=np.inf, score=np.nan)
