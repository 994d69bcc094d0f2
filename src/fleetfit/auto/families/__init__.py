"""The model families of the automatic search. A new one is a `Kind` in a file here, and an entry below."""

from typing import Any

from fleetfit.auto.blend import Squared
from fleetfit.auto.families.boosting import BoostKind
from fleetfit.auto.families.forests import ForestKind
from fleetfit.auto.families.kind import Kind
from fleetfit.auto.families.nets import NetKind

KINDS: tuple[type[Kind], ...] = (BoostKind, NetKind, ForestKind)


def stored_classes() -> dict[str, Any]:
    """Those that the families' models consist of, by their `plain_kind`."""
    classes: list[Any] = [Squared, *(part for kind in KINDS for part in kind.parts)]
    return {each.plain_kind: each for each in classes}
