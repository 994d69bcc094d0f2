"""An untuned model, to show what the search gained."""

import threading
import time
from typing import Any

from fleetfit.data.features import Features
from fleetfit.data.splits import holdout
from fleetfit.data.table import Table
from fleetfit.evaluate.fits import Family, Fit
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.evaluate.scoring import Scoring
from fleetfit.jobs.assessment import Answers, Judge
from fleetfit.jobs.dataset import Sample
from fleetfit.jobs.experiment import rows_of
from fleetfit.jobs.models import NET, named_estimator
from fleetfit.records import FINAL, Candidate, Task

_SECONDS_WITHOUT_A_LIMIT = 5.0
# Roughly how much can be prepared and learned from in a second. Nets take image bytes as they are.
_CELLS_A_SECOND, _PIXELS_A_SECOND = 2e6, 4e7
_FEWEST_ROWS = 2000


def allowance(timeout: float | None) -> float:
    """The seconds that the untuned model may take out of a run's limit."""
    return _SECONDS_WITHOUT_A_LIMIT if timeout is None else min(max(1.0, timeout / 20), timeout / 5)


def untuned_baseline(use_net: bool, train: Sample, judge: Judge, seconds: float, seed: int) -> dict[str, Any]:
    """The test score of a default net or LightGBM. Its label says so if it was cut short to fit the time."""
    deadline, is_classification = time.monotonic() + seconds, judge.classes is not None
    label = "untuned net" if use_net else "untuned LightGBM"
    rate = _PIXELS_A_SECOND if use_net and train.X.ndim > 2 else _CELLS_A_SECOND
    n_rows = max(_FEWEST_ROWS, int(seconds * rate * len(train) / train.X.size))
    if n_rows < len(train):
        train = train.take(
            holdout(rows_of(Sample(None, train.y), is_classification), n_rows / len(train), seed).held
        )
        label += f" on {len(train):,} rows"
    problem = Problem.of(
        train.X,
        train.y,
        is_classification=is_classification,
        scoring=Scoring.of("log_loss" if is_classification else "rmse"),
        cv=0.1,
        seed=seed,
        **train.fit_arguments(),
    )
    features, table = Features.learn(train.X)
    fit = _family(use_net, problem, features, table).start(
        Task(0, 0 if use_net else FINAL, Candidate({}, {}), seed)
    )
    _advance(fit, max(deadline - time.monotonic(), seconds / 2))
    if not fit.finished:
        label += f", stopped after {seconds:.2g} s"
    if use_net:
        answers = Answers.of_model(fit.model(), judge.test.X, judge.classes)
    else:
        outputs = fit.model().outputs(features.transform(judge.test.X).matrix())
        answers = Answers.of_array(outputs, problem.classes, judge.classes)
    return {"name": "untuned", "label": label, "score": judge.score(answers)}


def _family(use_net: bool, problem: Problem, features: Features, table: Table) -> Family:
    if use_net:
        from fleetfit.evaluate.nets import NetFamily

        return NetFamily(named_estimator(NET, problem.classes is not None, {}), problem, (features, table))
    from fleetfit.evaluate.boosting import BoostingFamily

    return BoostingFamily(problem, table.matrix(), table.category_positions)


def _advance(fit: Fit, seconds: float) -> None:
    stop = Stop()
    timer = threading.Timer(seconds, stop.set)
    timer.start()
    try:
        fit.advance(None, stop)
    finally:
        timer.cancel()
