"""What a model keeps of how it was made, so that it can be trained again and scored honestly."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import bdtrc

_BITS_A_ROW, _MAX_SKETCHED_ROWS, _CHANCE_TO_BE_NOTED = 4.5, 200_000, 0.5
_CHANCE_OF_FALSE_ALARM = 1e-3


@dataclass(frozen=True)
class MemberRecipe:
    """One member of a blend. `params` are its trial's, as recorded."""

    trial: int
    family: str
    weight: float
    params: dict[str, Any]
    steps: int  # the mean best round or epoch of its folds
    seconds: float  # to train it once on as many rows as a fold has
    max_copies: int = 1  # each from another seed


@dataclass(frozen=True)
class BlendRecipe:
    """With the blend's own calibration and thresholds, all that it takes to train it again."""

    members: list[MemberRecipe]
    fold_rows: int
    seconds: float  # what a refit may take on one core, on as many rows as a fold has
    loss: tuple[str, float] = ("squared_error", 0.0)
    is_plain: bool = False  # whether nothing is wrapped around its nets


@dataclass(frozen=True, eq=False)
class RowSketch:
    """Tells what share of some rows were trained on, but not which.

    It is a Bloom filter of a random half of the rows, so small that a fifth of all possible rows seem to be
    in it. So it neither confirms nor rules out a guess at one row.
    """

    bits: np.ndarray
    step: int  # only the rows whose hash is a multiple of it are noted

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        step = math.ceil(len(hashes) / _MAX_SKETCHED_ROWS)
        noted = np.unique(hashes[hashes % step == 0] // step)
        # The same rows give the same draw, but it takes all of them to repeat it.
        noted = noted[np.random.default_rng(noted.sum()).random(len(noted)) < _CHANCE_TO_BE_NOTED]
        is_on = np.zeros(8 * math.ceil(_BITS_A_ROW * (len(noted) + 1) / 8), bool)
        is_on[noted % len(is_on)] = True
        return cls(np.packbits(is_on), step)

    def share_of(self, hashes: np.ndarray) -> float:
        """An estimate. 0 unless chance is ruled out."""
        is_on = np.unpackbits(self.bits)
        asked, counts = np.unique(hashes[hashes % self.step == 0] // self.step, return_counts=True)
        hits, by_chance = is_on[asked % len(is_on)], is_on.mean()
        if not hits.any() or bdtrc(int(hits.sum()) - 1, len(hits), by_chance) > _CHANCE_OF_FALSE_ALARM:
            return 0.0
        excess = (np.average(hits, weights=counts) - by_chance) / (1 - by_chance)
        return float(np.clip(excess / _CHANCE_TO_BE_NOTED, 0, 1))


@dataclass(frozen=True)
class Provenance:
    """The job that a model was made for. A model that knows less has the defaults.

    Attributes
    ----------
    roles : dict
        The names of the "target", "group", "time" and "weight" columns.
    target_rules : dict or None
        Those of the target's `Column`.
    metric, positive
        The metric's name, and the class that it measures.
    """

    roles: dict[str, str] = field(default_factory=dict)
    target_rules: dict[str, Any] | None = None
    metric: str | None = None
    positive: Any = None
    rows: RowSketch | None = None
    recipe: BlendRecipe | None = None
