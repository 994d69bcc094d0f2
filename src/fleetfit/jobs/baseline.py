"""An untuned model, to show what the search gained."""

import threading
import time
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.features import Features
from fleetfit.data.table import Table
from fleetfit.evaluate.fits import Family, Fit
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.evaluate.scoring import Scoring
from fleetfit.jobs.assessment import Answers, Judge
from fleetfit.jobs.dataset import Sample
from fleetfit.jobs.models import NET, named_estimator
from fleetfit.records import FINAL, Candidate, Task

_SECONDS_WITHOUT_A_LIMIT = 5.0
# Roughly how many values can be prepared and learned from in a second. Nets take image bytes as they are.
_TREE_RATE, _NET_RATE, _IMAGE_NET_RATE = 2e6, 1e7, 4e7
_FEWEST_ROWS = 500
# Each round of LightGBM scans every column once for each class, however few the rows are.
_TREE_COLUMNS_A_SECOND = 2000


def allowance(timeout: float | None) -> float:
    """The seconds that the untuned model may take out of a run's limit."""
    return _SECONDS_WITHOUT_A_LIMIT if timeout is None else min(max(1.0, timeout / 20), timeout / 5)


def suits_a_net(train: Sample, classes: np.ndarray | None, seconds: float) -> bool:
    """Whether LightGBM is no fair baseline: it has one output, and needs time for some rounds."""
    trees_a_round = 1 if classes is None or len(classes) == 2 else len(classes)
    columns = train.X.size // len(train)
    return train.y.ndim > 1 or columns * trees_a_round > _TREE_COLUMNS_A_SECOND * max(seconds, 1.0)


def untuned_baseline(
    use_net: bool, train: Sample, judge: Judge, seconds: float, seed: int
) -> tuple[dict[str, Any], float]:
    """The test score of a default net or LightGBM, and the seconds that fitting it took.

    Its label says so if it was cut short to fit the time.
    """
    started, is_classification = time.monotonic(), judge.classes is not None
    label = "untuned net" if use_net else "untuned LightGBM"
    rate = _TREE_RATE if not use_net else _IMAGE_NET_RATE if train.X.ndim > 2 else _NET_RATE
    n_rows = max(_FEWEST_ROWS, int(seconds * rate * len(train) / train.X.size))
    if n_rows < len(train):
        train = _some_rows(train, n_rows, is_classification, seed)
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
    task = Task(0, 0 if use_net else FINAL, Candidate({}, {}), seed)
    fit = _family(use_net, problem, features, table).start(task)
    _advance(fit, max(started + seconds - time.monotonic(), seconds / 2))
    spent = time.monotonic() - started
    if not fit.finished:
        label += f", stopped after {seconds:.2g} s"
    if use_net:
        answers = Answers.of_model(fit.model(), judge.test.X, judge.classes)
    else:
        outputs = fit.model().outputs(features.transform(judge.test.X).matrix())
        answers = Answers.of_array(outputs, problem.classes, judge.classes)
    return {"name": "untuned", "label": label, "score": judge.score(answers)}, spent


def _some_rows(train: Sample, count: int, is_classification: bool, seed: int) -> Sample:
    """A random sample, and a row of each class that it would lack."""
    rows = np.random.default_rng(seed).choice(len(train), count, replace=False)
    if is_classification:
        firsts = pd.Series(train.y).drop_duplicates()
        rows = np.append(rows, firsts.index[~firsts.isin(train.y[rows])])
    return train.take(np.sort(rows))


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
