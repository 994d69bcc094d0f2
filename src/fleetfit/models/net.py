"""A trained net with its preprocessing: from a plain table to predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from fleetfit.data.encoding import Encoder
from fleetfit.data.scaling import ColumnScale
from fleetfit.data.table import Table
from fleetfit.data.targets import TargetScale
from fleetfit.engines.nets.cpu.predictor import BATCH
from fleetfit.engines.nets.formulas.activations import ACTIVATIONS
from fleetfit.engines.nets.formulas.binding import Binder
from fleetfit.engines.nets.network import Network
from fleetfit.engines.nets.recipe import Layer
from fleetfit.models.predictor import Predictor

_MAX_ROWS_ENCODED_AT_ONCE = 1 << 14
_MAX_OUTPUTS_AT_ONCE = 1 << 18
_WORK_A_THREAD = 50_000_000  # multiply-adds, about half a millisecond


@dataclass(frozen=True, eq=False)
class NetPredictor(Predictor):
    encoder: Encoder
    layers: list[Layer]
    activation: str
    target: TargetScale | None  # None for a classifier

    def predict(self, table: Table) -> np.ndarray:
        network, inputs = self._network_and_inputs(table)
        if self.target is None:
            return network.probabilities(inputs, self.encoder.scale)
        return self.target.decode(network.outputs(inputs, self.encoder.scale))

    def predict_labels(self, table: Table) -> np.ndarray:
        network, inputs = self._network_and_inputs(table)
        logits = network.outputs(inputs, self.encoder.scale)
        # Along an axis of two, argmax is slow.
        return (logits[:, 1] > logits[:, 0]).view(np.uint8) if logits.shape[1] == 2 else logits.argmax(axis=1)

    def block_rows(self, n_rows: int, threads: int) -> int:
        most_rows = _MAX_OUTPUTS_AT_ONCE // len(self.layers[-1][1]) + BATCH
        return min(-(-n_rows // threads), most_rows, _MAX_ROWS_ENCODED_AT_ONCE)

    def useful_threads(self, n_rows: int) -> int:
        return max(n_rows * self._weight_count // _WORK_A_THREAD, 1)

    def activation_in(self, primitives: Mapping[str, Any]) -> Callable[[Any], Any]:
        """The activation, computed by an export's versions of `formulas.primitives`."""
        formula = Binder(primitives, lambda function: function)(ACTIVATIONS[self.activation].formula)
        return lambda values: formula(values)[0]

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _network_and_inputs(self, table: Table) -> tuple[Network, Any]:
        if self._folded_scale is not None and isinstance(table.numbers, np.ndarray):
            return self._folded_network, self._folded_scale.filled(table.numbers, table.has_missing)
        return self._network, self.encoder.transform(table)

    @cached_property
    def _weight_count(self) -> int:
        return sum(weights.size for weights, _ in self.layers)

    @cached_property
    def _network(self) -> Network:
        return Network(self.layers, self.activation)

    @cached_property
    def _folded_scale(self) -> ColumnScale | None:
        """The scaling, if it is all the preprocessing and the first layer can do it at no cost."""
        scale = self.encoder.numbers
        if isinstance(scale, ColumnScale) and scale.is_foldable and self.encoder.width == scale.width:
            return scale
        return None

    @cached_property
    def _folded_network(self) -> Network:
        scale, ((weights, bias), *later) = self._folded_scale, self.layers
        assert scale is not None
        scaled = weights * scale.factors[:, None]
        first = scaled.astype(np.float32), (bias - scale.shifts @ scaled).astype(np.float32)
        return Network([first, *later], self.activation)
