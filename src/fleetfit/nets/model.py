"""A trained net with its preprocessing: from a plain table to predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fleetfit.data.encoding import Encoder, OneHot
from fleetfit.data.scaling import ColumnScale, SharedScale
from fleetfit.data.table import Table
from fleetfit.data.targets import TargetScale
from fleetfit.nets.network import Network
from fleetfit.nets.recipe import Layer

_ROWS_PER_BLOCK = 1 << 16


@dataclass(frozen=True, eq=False)
class NetModel:
    plain_kind: ClassVar[str] = "net"

    encoder: Encoder
    layers: list[Layer]
    activation: str
    target: TargetScale | None  # None for a classifier

    def predict(self, table: Table) -> np.ndarray:
        """Class probabilities, or quantities in the target's own units."""
        if len(table) > _ROWS_PER_BLOCK and not self.encoder.passes_through:
            starts = range(0, len(table), _ROWS_PER_BLOCK)
            return np.concatenate(
                [self.predict(table.take(slice(at, at + _ROWS_PER_BLOCK))) for at in starts]
            )
        inputs, scale = self.encoder.transform(table), self.encoder.scale
        if self.target is None:
            return self._network.probabilities(inputs, scale)
        return self.target.decode(self._network.outputs(inputs, scale))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @cached_property
    def _network(self) -> Network:
        return Network(self.layers, self.activation)


PARTS = (NetModel, Encoder, OneHot, ColumnScale, SharedScale, TargetScale)  # the classes in a stored net
