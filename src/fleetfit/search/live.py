"""A trial while it is being evaluated."""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import fmean

from fleetfit.records import Candidate, FoldScore, Result, Trial, TrialState


@dataclass
class LiveTrial:
    number: int
    candidate: Candidate
    started: float
    waiting: deque[int]  # folds not yet sent to a worker
    n_out: int = 0  # folds being evaluated
    results: list[Result] = field(default_factory=list)

    @property
    def outcomes(self) -> list[FoldScore]:
        return sorted((result.outcome for result in self.results), key=lambda outcome: outcome.fold)

    def score_to_lead(self, best: Trial | None) -> float:
        """The score above which the last fold may make this the best trial."""
        if best is None or self.n_out:
            return -math.inf
        needed = best.score * len(best.folds) - math.fsum(result.outcome.score for result in self.results)
        return needed - 1e-9 * (abs(needed) + abs(best.score)) - math.ulp(0)

    def ended_as(self, state: TrialState, moment: float, estimate: float | None, error: str | None) -> Trial:
        outcomes = self.outcomes
        score = math.nan if state == "failed" else fmean(outcome.score for outcome in outcomes)
        candidate = self.candidate
        return Trial(
            *(self.number, candidate.recorded, state, score, score if estimate is None else estimate),
            *(
                tuple(outcomes),
                error,
                self.started,
                moment,
                candidate.family,
                candidate.race,
                candidate.share,
            ),
        )
