"""What the exports need to know of a trained net."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from fleetfit.data.encoding import Encoder
from fleetfit.data.targets import TargetScale


class ExportedNet(Protocol):
    @property
    def encoder(self) -> Encoder: ...

    @property
    def layers(self) -> Sequence[tuple[np.ndarray, np.ndarray]]: ...

    @property
    def activation(self) -> str: ...

    @property
    def target(self) -> TargetScale | None: ...

    def activation_in(self, primitives: Mapping[str, Any]) -> Callable[[Any], Any]:
        """The activation, computed by these versions of `nets.formulas.primitives`."""
