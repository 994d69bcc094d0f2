"""The model families of the automatic search. A new one is a `Kind` in a file here, and an entry below."""

from fleetfit.auto.families.boosting import BoostKind
from fleetfit.auto.families.forests import ForestKind
from fleetfit.auto.families.kind import Kind
from fleetfit.auto.families.nets import NetKind

KINDS: tuple[type[Kind], ...] = (BoostKind, NetKind, ForestKind)
