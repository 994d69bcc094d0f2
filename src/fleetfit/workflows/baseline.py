"""An untuned model, to show what the search gained."""

import math
import time
from dataclasses import replace

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import holdout
from fleetfit.engines.threads import IdleCores
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.base import Learner
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.problem import Problem
from fleetfit.models.model import Model
from fleetfit.records import FINAL, Candidate, Stop, Task

_SECONDS_WITHOUT_A_LIMIT = 5.0
# Roughly how many values can be prepared and learned from in a second. Nets take image bytes as they are.
_TREE_RATE, _NET_RATE, _IMAGE_NET_RATE = 2e6, 1e7, 4e7
_MIN_ROWS = 500
_ROWS_A_THREAD = 5000  # On fewer, LightGBM's threads spend their time waiting for each other.
# Each round of LightGBM scans every column once for each class, however few the rows are.
_TREE_COLUMNS_A_SECOND = 2000


def allowance(timeout: float | None) -> float:
    """The seconds that the untuned model may take out of a run's limit."""
    return _SECONDS_WITHOUT_A_LIMIT if timeout is None else min(max(1.0, timeout / 20), timeout / 5)


def suits_a_net(train: Dataset, seconds: float) -> bool:
    """Whether LightGBM is no fair baseline: it has one output, and needs time for some rounds."""
    trees_a_round = 1 if train.classes is None or len(train.classes) == 2 else len(train.classes)
    return train.y.ndim > 1 or train.schema.width * trees_a_round > _TREE_COLUMNS_A_SECOND * max(seconds, 1.0)


def fit_untuned(
    use_net: bool, train: Dataset, loss: Loss, seconds: float, seed: int, cores: IdleCores
) -> tuple[Model | None, str]:
    """A default net or LightGBM for the loss, unless it failed, and a label that says if it was cut short."""
    started, label = time.monotonic(), "untuned net" if use_net else "untuned LightGBM"
    rate = _TREE_RATE if not use_net else _IMAGE_NET_RATE if train.table.is_image else _NET_RATE
    if (n_rows := max(_MIN_ROWS, int(seconds * rate / train.schema.width))) < len(train):
        train = _some_rows(train, n_rows, seed)
        label += f" on {len(train):,} rows"
    scoring = Scoring.of("rmse" if train.classes is None else "log_loss")
    problem = Problem.of(train, scoring, [holdout(train.rows, 0.1, seed)], seed)
    evaluator = FitEvaluator(problem, {"": _learner(use_net, problem, loss, cores)})
    left = max(started + seconds - time.monotonic(), seconds / 2)
    params = {} if loss == SQUARED_ERROR else loss.net_params() if use_net else loss.lightgbm_params()
    params |= {} if use_net else {"num_threads": min(cores.count(), len(train) // _ROWS_A_THREAD + 1)}
    task = Task(
        0, 0 if use_net else FINAL, Candidate(params, {}, fold_seconds=left), seed, keep_above=-math.inf
    )
    result = evaluator.evaluate(task, Stop())
    if result.outcome.fit_seconds - result.seconds_to_start >= left:
        label += f", stopped after {seconds:.2g} s"
    return result.model and Model(train.schema, result.model, train.classes), label


def _some_rows(train: Dataset, count: int, seed: int) -> Dataset:
    """A random sample, and a row of each class that it would lack."""
    rows = np.random.default_rng(seed).choice(len(train), count, replace=False)
    if train.classes is not None:
        classes, firsts = np.unique(train.encoded, return_index=True)
        rows = np.append(rows, firsts[~np.isin(classes, train.encoded[rows])])
    return replace(train, X=None).take(np.sort(rows))


def _learner(use_net: bool, problem: Problem, loss: Loss, cores: IdleCores) -> Learner:
    if use_net:
        from fleetfit.learners.net import NetLearner

        return NetLearner(problem, cores=cores)
    from fleetfit.learners.derived import StandardisedLearner
    from fleetfit.learners.lightgbm import LightGBMLearner

    return StandardisedLearner(LightGBMLearner, problem, loss)
