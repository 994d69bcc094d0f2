"""A trained net with its preprocessing: from a plain table to predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fleetfit.data.encoding import Encoder
from fleetfit.data.table import Table
from fleetfit.data.targets import TargetScale
from fleetfit.errors import InputError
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
        inputs = self.encoder.transform(table)
        if self.target is None:
            return _finite(self._network.probabilities(inputs))
        return _finite(self.target.decode(self._network.outputs(inputs)))

    @cached_property
    def _network(self) -> Network:
        (weights, bias), *later = self.layers
        return Network([(weights * np.float32(self.encoder.scale), bias), *later], self.activation)


def _finite(predictions: np.ndarray) -> np.ndarray:
    if not np.isfinite(predictions).all():
        row = (~np.isfinite(predictions)).nonzero()[0][0]
        raise InputError(
            f"The net's output overflows in row {row}, whose values lie far beyond the training rows."
        )
    return predictions
