"""Keeps a regression blend near its trees on rows unlike any that it was chosen on.

Nets extrapolate without bound, and held rows seldom show it: one far row can double the error on new data.
Trees do not. So where the two disagree by much more than they did out of fold, the trees are believed.
"""

from collections.abc import Sequence

import numpy as np

from fleetfit.auto.objective import Objective
from fleetfit.auto.pool import Entry

_SLACKS = (3, 4, 5, 7)  # times the usual disagreement
_MOST_LAG = 2.0  # beyond it, trees fit the data too badly to be believed
_MOST_HARM = 1.005


def choose_tether(
    objective: Objective, blended: np.ndarray, candidates: Sequence[Entry]
) -> tuple[dict[Entry, float], float]:
    """The weights of the trees to stay near, and the shortest distance that does no harm out of fold.

    No trees, if the blend is best left free.
    """
    boosted = [entry for entry in candidates if entry.trial.family.startswith("boost")]
    has_nets = any(entry.weight and entry.trial.family.startswith("net") for entry in candidates)
    if objective.classes is not None or not boosted or not has_nets:
        return {}, 0.0
    total = sum(entry.weight for entry in boosted)
    anchors = {entry: entry.weight / total for entry in boosted if entry.weight}
    anchors = anchors or {min(boosted, key=lambda entry: entry.loss): 1.0}
    anchor = sum((weight * entry.predictions for entry, weight in anchors.items()), np.zeros(()))
    loss, gaps = objective.loss(blended), np.abs(blended - anchor)
    if objective.loss(anchor) > _MOST_LAG * loss:
        return {}, 0.0
    for slack in np.sqrt(np.mean(gaps**2)) * np.array(_SLACKS):
        if objective.loss(blended.clip(anchor - slack, anchor + slack)) <= _MOST_HARM * loss:
            return anchors, float(slack)
    return anchors, float(gaps.max())
