"""Racing within one fit: where it pauses to be scored, and when it is given up."""

import math

from fleetfit.records import Checkpoints, Pace

# Until this many trials have ended, the leader is weak and few candidates are far behind it.
OPENING_TRIALS = 10


def pauses(first: int, total: int) -> list[int]:
    """The epochs or rounds after which a fit is scored. They double, and none is close to the end."""
    steps = (first << doublings for doublings in range(total.bit_length()))
    return [step for step in steps if step <= 0.75 * total]


def is_hopeless(pace: Pace, checkpoints: Checkpoints, total: int) -> bool:
    """Whether a fit trails every leader at this step, and would not reach the goal at its present pace.

    Both must hold, so that a slow starter that is still improving goes on. Learning curves flatten against
    the logarithm of the step, so a straight line on that scale is a generous forecast.
    """
    if len(checkpoints) < 2 or not pace.leaders:
        return False
    (earlier_step, earlier), (step, score) = checkpoints[-2:]
    if score + pace.margin >= min(score_at(leader, step) for leader in pace.leaders):
        return False
    if score == earlier and pace.n_trials < OPENING_TRIALS:
        return False  # accuracy can lie flat while a model gathers speed
    gain = max(score - earlier, 0.0) / math.log(step / earlier_step)
    return score + gain * math.log(total / step) < pace.goal


def score_at(checkpoints: Checkpoints, step: int) -> float:
    """The score at the last checkpoint up to `step`; minus infinity if there is none."""
    return next((score for at, score in reversed(checkpoints) if at <= step), -math.inf)
