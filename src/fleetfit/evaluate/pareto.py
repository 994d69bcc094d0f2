"""Dominance among points with several scores, each higher when better."""

from collections.abc import Iterable, Sequence

import numpy as np

from fleetfit.records import Trial


def dominates(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether it is no worse by any score, and better by one. Scores lie along the last axis."""
    return np.all(first >= second, axis=-1) & np.any(first > second, axis=-1)


def is_on_front(points: np.ndarray) -> np.ndarray:
    return ~dominates(points[:, None], points).any(axis=0)


def best_first(points: np.ndarray) -> np.ndarray:
    """By front, and within a front the least crowded first, as in NSGA-II (Deb and others, 2002)."""
    beats = dominates(points[:, None], points)
    order, left = list[int](), np.ones(len(points), bool)
    while left.any():
        front = np.flatnonzero(left & ~beats[left].any(axis=0))
        order += front[np.argsort(-_room(points[front]), kind="stable")].tolist()
        left[front] = False
    return np.array(order, int)


def _room(front: np.ndarray) -> np.ndarray:
    """The sides of the box between each point's neighbours. A repeated point has none."""
    room = np.zeros(len(front))
    distinct, firsts = np.unique(np.nan_to_num(front, neginf=-1e300), axis=0, return_index=True)
    for scores in distinct.T:
        order = np.argsort(scores, kind="stable")
        room[firsts[order[1:-1]]] += (scores[order[2:]] - scores[order[:-2]]) / (np.ptp(scores) or 1)
        room[firsts[order[[0, -1]]]] = np.inf
    return room


class Front:
    """The complete trials that no other dominates, the best by the first objective first."""

    def __init__(self, objectives: Sequence[str], trials: Iterable[Trial] = ()) -> None:
        self.objectives = list(objectives)
        self.trials: list[Trial] = []
        self.points = np.empty((0, len(objectives)))
        for trial in trials:
            self.add(trial)

    def add(self, trial: Trial) -> bool:
        """Whether it joins the front."""
        if trial.state != "complete" or dominates(self.points, point := trial.point(self.objectives)).any():
            return False
        kept = np.flatnonzero(~dominates(point, self.points))
        trials, points = [*(self.trials[each] for each in kept), trial], np.vstack([self.points[kept], point])
        order = np.lexsort([[each.number for each in trials], *-points.T[::-1]])
        self.trials, self.points = [trials[each] for each in order], points[order]
        return True
