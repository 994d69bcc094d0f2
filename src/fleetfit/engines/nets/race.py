"""The terms on which a fit is given up."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Race(NamedTuple):
    """The numbers that `formulas.racing.falls_behind` takes. Each pause is an epoch, a bar and a reach."""

    pauses: Sequence[tuple[int, float, float]] = ()
    margin: float = 0.0
    goal: float = -math.inf
    is_settled: bool = False
