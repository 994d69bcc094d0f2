"""Racing: a candidate is dropped once the folds that it shares with the leader say that it will not win."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from scipy.special import stdtrit

from fleetfit.learners.evaluator import score_at
from fleetfit.records import Candidate, Checkpoints, FoldScore, PruningContext, Trial

_CONFIDENCE = 0.96  # one-sided: about two standard errors, and more while the noise is barely known
_RIVALS_POOLED = 8
_PACEMAKERS = 3


@dataclass
class _Standings:
    """The little that one race remembers, however many trials it has seen."""

    leader: Trial | None = None
    rivals: list[Trial] = field(default_factory=list)  # the best trials that finished two folds or more
    pacemakers: list[FoldScore] = field(default_factory=list)  # the best finished fits on the first fold
    noise: float = 0.0  # how far one good candidate may trail another on one fold, by chance
    n_trials: int = 0

    def add(self, trial: Trial) -> None:
        self.n_trials += 1
        finished = [fold for fold in trial.folds if fold.state == "complete"]
        if finished and finished[0].fold == 0 and finished[0].checkpoints:
            self.pacemakers = sorted([*self.pacemakers, finished[0]], key=_rank_of_fold)[:_PACEMAKERS]
        if trial.state == "complete":
            self.leader = max(filter(None, (self.leader, trial)), key=lambda each: (each.score, -each.number))
        if len(finished) > 1 and len(finished) == len(trial.folds):
            self.rivals = sorted([*self.rivals, trial], key=lambda rival: (-rival.estimate, rival.number))[
                :_RIVALS_POOLED
            ]
            self.noise = self._pooled_noise()

    def gaps(self, outcomes: Sequence[FoldScore]) -> list[float]:
        """How far ahead of the leader each fold is."""
        assert self.leader is not None
        return [outcome.score - self.leader.folds[outcome.fold].score for outcome in outcomes]

    def _pooled_noise(self) -> float:
        """Pooled across candidates, so that one fold can prune.

        The leader's own spread over the folds counts as one rival, and caps the others: an erratic candidate
        says nothing about the noise between good ones.
        """
        if self.leader is None:
            return 0.0
        own = _variance([fold.score for fold in self.leader.folds])
        others = [rival.folds for rival in self.rivals if rival is not self.leader]
        variances = [own, *(min(_variance(self.gaps(folds)), 2 * own) for folds in others)]
        freedoms = [1, *(len(folds) - 1 for folds in others)]
        quantile = stdtrit(sum(freedoms) + len(self.leader.folds) - 2, _CONFIDENCE)
        return float(quantile) * math.sqrt(fmean(variances, freedoms))


class Pruner:
    """Compares each candidate with the best complete trial of its race, on the same folds.

    On the first fold, a model that trains in steps must also keep pace with the best earlier fits there.
    """

    def __init__(self) -> None:
        self._standings: defaultdict[str | None, _Standings] = defaultdict(_Standings)

    def observe(self, trial: Trial) -> None:
        if trial.state != "failed" and trial.race is not None:
            self._standings[trial.race].add(trial)

    def is_on(self, candidate: Candidate) -> bool:
        """Whether there is anyone to race. If so, the candidate's folds are best run one after another."""
        return self._standings[candidate.race].leader is not None

    def context(self, candidate: Candidate, fold: int) -> PruningContext | None:
        if fold != 0 or candidate.race is None:
            return None
        standings = self._standings[candidate.race]
        if standings.leader is None:
            return PruningContext()
        margin = _margin(standings, n_seen=1)
        leaders = tuple((*each.checkpoints, (each.step, each.score)) for each in standings.pacemakers)
        return PruningContext(leaders, standings.leader.folds[0].score - margin, margin, standings.n_trials)

    def is_lost(self, candidate: Candidate, outcomes: Sequence[FoldScore]) -> bool:
        """Asked after each fold but the last."""
        standings = self._standings[candidate.race]
        if standings.leader is None:
            return False
        return fmean(standings.gaps(outcomes)) < -_margin(standings, len(outcomes))

    def estimate(self, candidate: Candidate, outcomes: Sequence[FoldScore]) -> float:
        """Where a pruned trial was heading: the leader's score, less the gap at equal folds and steps."""
        leader = self._standings[candidate.race].leader
        if leader is None:
            return fmean(outcome.score for outcome in outcomes)
        gaps = [outcome.score - _score_beside(outcome, leader.folds[outcome.fold]) for outcome in outcomes]
        return leader.score - abs(fmean(gaps))


def _rank_of_fold(fold: FoldScore) -> tuple[float, Checkpoints]:
    """Ties fall the same way in whatever order trials are met, as they are when a run resumes."""
    return -fold.score, fold.checkpoints


def _variance(values: Sequence[float]) -> float:
    """On a handful of values, NumPy's and the standard library's take ten times as long."""
    mean = fmean(values)
    return sum((value - mean) * (value - mean) for value in values) / (len(values) - 1)


def _margin(standings: _Standings, n_seen: int) -> float:
    """How far the mean gap on the folds seen may lie from the mean gap on all of them."""
    assert standings.leader is not None
    return standings.noise * math.sqrt(1 / n_seen - 1 / len(standings.leader.folds))


def _score_beside(outcome: FoldScore, rival: FoldScore) -> float:
    """The rival's score after as many steps as the outcome took."""
    if outcome.state == "complete" or outcome.step >= rival.step:
        return rival.score
    earlier = score_at(rival.checkpoints, outcome.step)
    return earlier if math.isfinite(earlier) else rival.score
