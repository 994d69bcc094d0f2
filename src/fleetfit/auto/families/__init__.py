"""The model families of the automatic search. A new one is a `Kind` in a file here, and an entry below."""

from typing import Any

from fleetfit.auto.blend import Squared
from fleetfit.auto.families.boosting import BoostKind
from fleetfit.auto.families.forests import ForestKind
from fleetfit.auto.families.kernel_ridge import KernelKind
from fleetfit.auto.families.kind import Kind
from fleetfit.auto.families.nets import NetKind
from fleetfit.auto.screening import Screened
from fleetfit.auto.shape import Shape
from fleetfit.errors import InputError

KINDS: tuple[type[Kind], ...] = (BoostKind, NetKind, ForestKind, KernelKind)


def kinds_for(model: str, shape: Shape) -> list[Kind]:
    """The families that take part. Nets alone are meant for export, so they screen no columns."""
    shapes = [shape.screened(), shape] if shape.is_wide and model != "net" else [shape]
    kinds = [kind(each) for each in shapes for kind in KINDS if model in ("auto", kind.name)]
    if suited := [kind for kind in kinds if kind.starts()]:
        return suited
    raise InputError(f'The model {model!r} cannot predict a target of several columns. Use "auto" or "net".')


def stored_classes() -> dict[str, Any]:
    """Those that the families' models consist of, by their `plain_kind`."""
    classes: list[Any] = [Screened, Squared, *(part for kind in KINDS for part in kind.parts)]
    return {each.plain_kind: each for each in classes}
