"""Racing: a candidate is dropped once the folds that it shares with the leader say that it will not win."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from scipy.special import stdtrit

from fleetfit.evaluate.costs import COSTS, SIZE
from fleetfit.evaluate.pareto import Front
from fleetfit.learners.evaluator import WARM_UP_TRIALS, score_at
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

    def fresh(self) -> "Pruner":
        """One for the same objectives that has seen no trial."""
        return Pruner()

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


class FrontPruner(Pruner):
    """For several objectives. A candidate is dropped only if one trial of the front beats it by them all.

    By epochs or rounds it is raced only where its size is known beforehand, and is the only other objective.
    """

    def __init__(self, objectives: Sequence[str]) -> None:
        super().__init__()
        self._front, self._context = Front(objectives), PruningContext()

    def fresh(self) -> "FrontPruner":
        return FrontPruner(self._front.objectives)

    def observe(self, trial: Trial) -> None:
        if trial.state == "failed":
            return
        for name in self._front.objectives:
            self._standings[name].add(_by(name, trial, self._front.objectives))
        is_settling = self._standings[self._front.objectives[0]].n_trials <= WARM_UP_TRIALS
        if (self._front.add(trial) or is_settling) and self._front.objectives[1:] == [SIZE]:
            self._context = PruningContext(
                by_size=tuple(map(self._rung, range(len(self._front.trials))))[::-1]
            )

    def is_on(self, candidate: Candidate) -> bool:
        return bool(self._front.trials)

    def context(self, candidate: Candidate, fold: int) -> PruningContext | None:
        return self._context if fold == 0 else None

    def is_lost(self, candidate: Candidate, outcomes: Sequence[FoldScore]) -> bool:
        return self._conqueror(outcomes) is not None

    def estimate(self, candidate: Candidate, outcomes: Sequence[FoldScore]) -> float:
        """Just behind the trial that it lost to, so that a sampler sees it as dominated."""
        size = outcomes[0].scores.get(SIZE, -math.inf)
        no_larger = (each for each in self._front.trials if each.folds[0].scores.get(SIZE, 0) >= size)
        rival = next(no_larger, None) if outcomes[0].state == "pruned" else self._conqueror(outcomes)
        if rival is None:
            return fmean(outcome.score for outcome in outcomes)
        return rival.score - abs(
            fmean(each.score - _score_beside(each, rival.folds[each.fold]) for each in outcomes)
        )

    def _conqueror(self, outcomes: Sequence[FoldScore]) -> Trial | None:
        for rival in self._front.trials:
            excesses = [
                fmean(rival.folds[each.fold].scores[name] - each.scores[name] for each in outcomes)
                - self._margin(name, rival, len(outcomes))
                for name in self._front.objectives
            ]
            if min(excesses) >= 0 < max(excesses):
                return rival
        return None

    def _margin(self, name: str, rival: Trial, n_seen: int) -> float:
        """The noise among the leaders by this objective, or the rival's own if that is more."""
        if len(rival.folds) < 2:
            return 0.0
        own = math.sqrt(_variance([fold.scores[name] for fold in rival.folds]))
        noise = own if name in COSTS else max(self._standings[name].noise, own)
        return noise * math.sqrt(1 / n_seen - 1 / len(rival.folds))

    def _rung(self, position: int) -> tuple[float, PruningContext]:
        """A trial of the front and the next smaller ones set the pace for all that are at least as large."""
        name, rivals = self._front.objectives[0], self._front.trials[position : position + _PACEMAKERS]
        margin, first = self._margin(name, rivals[0], 1), rivals[0].folds[0]
        leaders = tuple(
            (*each.folds[0].checkpoints, (each.folds[0].step, each.folds[0].score)) for each in rivals
        )
        return -first.scores[SIZE], PruningContext(
            leaders, first.score - margin, margin, self._standings[name].n_trials
        )


def _by(name: str, trial: Trial, objectives: Sequence[str]) -> Trial:
    """As if that objective were its only score."""
    score = float(trial.point(objectives)[objectives.index(name)])
    folds = tuple(replace(fold, score=fold.scores[name]) for fold in trial.folds)
    return replace(trial, score=score, estimate=score, folds=folds)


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
