"""A trained net, for prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetfit.engines.nets.cpu.choices import staged_entries
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.layout import Planes, plan_for, widths_of
from fleetfit.engines.nets.cpu.predictor import BATCH, run_forward
from fleetfit.engines.nets.recipe import Layer
from fleetfit.errors import InputError

# Rows are converted a block at a time, while the block is in the cache.
_BLOCK_CELLS = 1 << 19
_MAX_BLOCK_ROWS = 1 << 14


class Network:
    """Layers and an activation. A row's outputs do not depend on other rows. Threads may share one."""

    def __init__(self, layers: Sequence[Layer], activation: str) -> None:
        self.layers, self.activation = list(layers), activation
        self._planes = Planes(widths_of(layers), 1)
        self._planes.write(0, layers)
        self._dense_plan = plan_for(self._planes.widths, BATCH, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.layers, self.activation)

    def outputs(self, X: Any, scale: float = 1.0) -> np.ndarray:
        """The last layer's values, as float64, for the rows of `scale * X`, a dense or sparse matrix."""
        return self._run(X, scale, softmax=False)

    def probabilities(self, X: Any, scale: float = 1.0) -> np.ndarray:
        return self._run(X, scale, softmax=True)

    def _run(self, X: Any, scale: float, softmax: bool) -> np.ndarray:
        count, width = X.shape
        if width != self._planes.widths[0]:
            raise InputError(f"The net takes {self._planes.widths[0]} inputs, but the rows have {width}.")
        dense = isinstance(X, np.ndarray)
        rows = min(max(_BLOCK_CELLS // width, BATCH), _MAX_BLOCK_ROWS) if dense else _MAX_BLOCK_ROWS
        if count <= rows:
            return self._run_block(X, scale, softmax)
        X = X if dense else X.tocsr()
        outputs = np.empty((count, self._planes.widths[-1]))
        for first in range(0, count, rows):
            outputs[first : first + rows] = self._run_block(X[first : first + rows], scale, softmax)
        return outputs

    def _run_block(self, X: Any, scale: float, softmax: bool) -> np.ndarray:
        count, planes = X.shape[0], self._planes
        inputs, plan = Inputs(X, scale, may_compress=False), self._dense_plan
        if (entries := staged_entries(inputs, planes.widths[1], count)) is not None:
            plan = plan_for(planes.widths, BATCH, entries)
        outputs, finite = run_forward(plan, self.activation, planes, 0, inputs, np.arange(count), softmax)
        if not finite:
            raise InputError(
                "The net's outputs are not finite: an input is missing, infinite, or far larger than any "
                "that it was trained on."
            )
        return outputs
