"""A trial from its start until it is recorded."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from fleetfit.records import Candidate, FoldScore, Result, Trial, TrialState, made


@dataclass
class LiveTrial:
    number: int
    candidate: Candidate
    started: float
    waiting: deque[int]  # folds not yet sent to a worker
    running: set[int] = field(default_factory=set)  # folds being evaluated
    seconds_running: float = 0.0  # not those spent waiting for a worker or a fold
    is_held: bool = False  # it waits for the rest of the warm-up trials
    results: list[Result] = field(default_factory=list)

    @property
    def can_go_on(self) -> bool:
        return bool(self.waiting) and not self.is_held

    @property
    def outcomes(self) -> list[FoldScore]:
        return sorted((result.outcome for result in self.results), key=lambda outcome: outcome.fold)

    @property
    def model(self) -> object | None:
        """Any fold model that came back."""
        return next((made(result.model) for result in self.results if result.model is not None), None)

    def score_to_lead(self, best: Trial | None) -> float:
        """The score above which the last fold may make this the best trial."""
        if best is None or self.running:
            return -math.inf
        needed = best.score * len(best.folds) - math.fsum(result.outcome.score for result in self.results)
        return needed - 1e-9 * (abs(needed) + abs(best.score)) - math.ulp(0)

    def ended_as(self, state: TrialState, moment: float, estimate: float | None, error: str | None) -> Trial:
        outcomes = self.outcomes
        score = math.nan if state == "failed" else _mean([outcome.score for outcome in outcomes])
        candidate, asked_for = self.candidate, self.results[-1].params if self.results else None
        return Trial(
            number=self.number,
            params=candidate.recorded if asked_for is None else asked_for,
            state=state,
            score=score,
            estimate=score if estimate is None else estimate,
            folds=tuple(outcomes),
            error=error,
            started=self.started,
            ended=moment,
            family=candidate.family,
            race=candidate.race,
            share=candidate.share,
        )


def _mean(scores: list[float]) -> float:
    """NumPy rounds the sum as scikit-learn does, so ties fall the same way."""
    return float(scores[0] if len(scores) == 1 else np.add.reduce(scores) / len(scores))
