"""From the chosen trials to the finished model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fleetfit.auto.blend import Blend
from fleetfit.auto.calibration import calibrate
from fleetfit.auto.objective import Objective
from fleetfit.auto.pool import Entry
from fleetfit.auto.tethering import choose_tether
from fleetfit.auto.thresholds import choose_class_factors


@dataclass(frozen=True)
class Assembled:
    blend: Blend
    class_factors: np.ndarray | None
    score: float  # out of fold, of the model as it will predict
    members: list[dict[str, Any]]


def assemble(objective: Objective, candidates: Sequence[Entry], is_plain: bool) -> Assembled:
    """Blend the candidates by their weights. A plain blend is their mean and nothing more."""
    mean = sum((entry.weight * entry.predictions for entry in candidates if entry.weight), np.zeros(()))
    anchors, slack = ({}, 0.0) if is_plain else choose_tether(objective, mean, candidates)
    entries = [entry for entry in candidates if entry.weight or entry in anchors]
    entries.sort(key=lambda entry: -entry.weight)
    shares = [(entry, model, 1 / len(entry.models)) for entry in entries for model in entry.models]
    blend = Blend(
        models=[model for _, model, _ in shares],
        weights=[entry.weight * share for entry, _, share in shares],
        anchor_weights=[anchors.get(entry, 0.0) * share for entry, _, share in shares] if anchors else None,
        slack=slack,
    )
    predictions = blend.combine(entry.predictions for entry, _, _ in shares)
    if not is_plain and (calibration := calibrate(objective, predictions)):
        blend, predictions = replace(blend, calibration=calibration), calibration.apply(predictions)
    factors = choose_class_factors(objective, predictions)
    score = objective.score(predictions if factors is None else predictions * factors)
    return Assembled(blend, factors, score, [_describe(entry) for entry in entries if entry.weight])


def _describe(entry: Entry) -> dict[str, Any]:
    trial = entry.trial
    return {
        "trial": trial.number,
        "family": trial.family,
        "weight": entry.weight,
        "params": dict(trial.params),
    }
