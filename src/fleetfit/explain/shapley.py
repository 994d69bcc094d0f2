"""Shapley contributions, from walks that turn a background row into the explained one a column at a time.

Each background row has an order of its own, which is walked both ways. So interactions of two columns are
exact for that row, and higher ones average out over the rows. Contributions are linear in the model, so a
blend's members share out the background rows by their weights, and no walk runs the whole blend.
"""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.table import Table, map_blocks
from fleetfit.data.targets import class_positions
from fleetfit.engines.threads import prediction_threads, thread_pools
from fleetfit.errors import InputError
from fleetfit.explain.outputs import members, outputs_of
from fleetfit.explain.splicing import Inputs
from fleetfit.models.model import Model

MIN_BACKGROUND_ROWS, MAX_SAMPLES = 20, 4096
_SAMPLES_BY_COLUMNS = {8: 128, 32: 64, 128: 32}  # up to so many columns; 16 beyond
_STEPS_AT_ONCE = 1 << 19


class Explainer:
    """Explains any number of batches, each row on its own. `ModelEstimator.explain` describes the parameters.

    `first` is the first batch. It is the background only if there is no other, nor a summary to draw one
    from.
    """

    def __init__(
        self,
        model: Model,
        first: Table,
        background: Table | None = None,
        output: Any = None,
        samples: int | None = None,
    ) -> None:
        self._model, self._inputs = model, Inputs.of(model.schema)
        self._inputs.check_width()
        if samples is None:
            width = len(self._inputs)
            samples = next((count for most, count in _SAMPLES_BY_COLUMNS.items() if width <= most), 16)
        if not (isinstance(samples, Integral) and 2 <= samples <= MAX_SAMPLES):
            raise InputError(f"--samples must be a whole number from 2 to {MAX_SAMPLES:,}, not {samples!r}.")
        self._background: Table = _background(model, first, background, samples)
        at_start, count = outputs_of(model, self._background), len(self._background)
        self._base: np.ndarray = at_start.mean(axis=0)
        self._output: int | None = _position_of(output, model, at_start.shape[1])
        self._ranks: np.ndarray = np.random.default_rng(0).random((count, len(self._inputs))).argsort(axis=1)
        self._members: list[tuple[Model, np.ndarray, np.ndarray]] = [
            (member, rows, outputs_of(member, self._background.take(rows)))
            for member, rows in members(model, count)
        ]

    @property
    def names(self) -> list[str | int]:
        """The user's columns, and last the base."""
        base = "base"
        while base in self._inputs.names:
            base += "_"
        return [*self._inputs.names, base]

    def explain(self, table: Table, n_jobs: int | None = None) -> pd.DataFrame:
        steps_a_row = 2 * self._ranks.size
        useful = self._model.predictor.useful_threads(len(table) * steps_a_row)
        threads = min(useful, prediction_threads(n_jobs))
        block_rows = min(_STEPS_AT_ONCE // steps_a_row + 1, -(-len(table) // threads))
        with thread_pools().limit(limits=1, user_api="blas"):
            values = map_blocks(self._explain_block, table, block_rows, threads)
        return pd.DataFrame(values, columns=self.names)

    def _explain_block(self, table: Table) -> np.ndarray:
        outputs = outputs_of(self._model, table, 1)
        chosen = self._model.likeliest(outputs) if self._output is None else np.full(len(table), self._output)
        both = table.followed_by(self._background)
        shares = np.sum([self._walk(both, chosen, *member) for member in self._members], axis=0)
        shares /= 2 * len(self._ranks)
        # What the steps after a blend's mean add is shared out by size, so that each row sums exactly.
        rest = outputs[np.arange(len(table)), chosen] - self._base[chosen] - shares.sum(axis=1)
        sizes = np.abs(shares) + np.finfo(float).tiny
        shares += sizes / sizes.sum(axis=1, keepdims=True) * rest[:, None]
        return np.column_stack([shares, self._base[chosen]])

    def _walk(
        self, both: Table, chosen: np.ndarray, member: Model, starts: np.ndarray, at_start: np.ndarray
    ) -> np.ndarray:
        """The sum of each column's steps, from these background rows to each explained row."""
        inputs, n_rows, width = self._inputs, len(chosen), len(self._inputs)
        # When each column is taken over, on each way from each start.
        ranks = np.vstack([self._ranks[starts], width - 1 - self._ranks[starts]]).astype(np.int16)
        orders, origins = ranks.argsort(axis=1), n_rows + np.tile(starts, 2)
        differs = inputs.may_differ(
            both, np.arange(n_rows).repeat(len(starts)), np.tile(n_rows + starts, n_rows)
        )
        ways = np.arange(len(ranks))[:, None] % len(starts)
        rows, walks, steps = np.nonzero(differs.reshape(n_rows, -1, width)[:, ways, orders])
        values = np.empty(len(rows))
        for block in inputs.blocks(len(rows)):
            is_to_come = ranks[walks[block]] > steps[block, None].astype(np.int16)
            reached = outputs_of(
                member, inputs.spliced(both, rows[block], origins[walks[block]], is_to_come), 1
            )
            values[block] = reached[np.arange(len(reached)), chosen[rows[block]]]
        before, is_first = np.roll(values, 1), np.diff(rows * len(ranks) + walks, prepend=-1) > 0
        before[is_first] = at_start[walks[is_first] % len(starts), chosen[rows[is_first]]]
        return np.bincount(rows * width + orders[walks, steps], values - before, n_rows * width).reshape(
            -1, width
        )


def _background(model: Model, first: Table, given: Table | None, samples: int) -> Table:
    """Few rows are repeated, so that each gets several orders."""
    if given is None and model.summary is not None:
        return model.summary.draw(samples, first)
    if given is None and len(first) < MIN_BACKGROUND_ROWS:
        raise InputError(
            "This model has no summary of its training rows, so rows are explained against one another. "
            f"Give at least {MIN_BACKGROUND_ROWS}, or typical rows as background."
        )
    rows = (first if given is None else given).sample(samples)
    return rows.take(np.tile(np.arange(len(rows)), samples // len(rows)))


def _position_of(output: Any, model: Model, n_outputs: int) -> int | None:
    """None for each row's predicted class."""
    if model.classes is not None:
        return model.positive if output is None else int(class_positions(model.classes, [output])[0])
    if output is None and n_outputs == 1:
        return 0
    if output not in range(n_outputs):
        raise InputError(
            f"The model has {n_outputs} target(s). Choose one for `explain` with --output, from 0."
        )
    return int(output)
