"""The automatic search's model: a weighted mean of fold models, all of which read one plain table."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from fleetfit.data.table import Table

# How a skewed target is evened out for training, and the way back.
TARGET_SCALES = {"sqrt": (np.sqrt, np.square), "log": (np.log1p, np.expm1)}


class Predictor(Protocol):
    def predict(self, table: Table) -> np.ndarray:
        """Probabilities of every class, or quantities in the target's units."""


@dataclass(frozen=True, eq=False)
class Rescaled:
    """A model that was trained on a transformed target."""

    plain_kind: ClassVar[str] = "rescaled"

    model: Predictor
    scale: str

    def predict(self, table: Table) -> np.ndarray:
        return in_target_units(self.model.predict(table), self.scale)


def in_target_units(outputs: np.ndarray, scale: str) -> np.ndarray:
    return TARGET_SCALES[scale][1](outputs.clip(0, 50 if scale == "log" else None))


@dataclass(frozen=True, eq=False)
class Blend:
    plain_kind: ClassVar[str] = "blend"

    models: list[Predictor]
    weights: list[float]

    def predict(self, table: Table) -> np.ndarray:
        parts = (
            weight * model.predict(table) for model, weight in zip(self.models, self.weights, strict=True)
        )
        return sum(parts, np.zeros(()))
