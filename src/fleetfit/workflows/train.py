"""`train`: fit one configuration, and estimate its score on a holdout or by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import is_among, row_hashes
from fleetfit.data.splits import Fold
from fleetfit.errors import InputError
from fleetfit.estimators.named import AUTO, NET
from fleetfit.evaluate.predictions import Predictions, for_all_classes
from fleetfit.learners.lookup import compile_for
from fleetfit.learners.problem import make_folds
from fleetfit.models.model import Model
from fleetfit.search.space import Space
from fleetfit.search.space_search import Found, SpaceSearch
from fleetfit.workflows.assessment import HoldoutEvaluator
from fleetfit.workflows.configuring import configured_estimator
from fleetfit.workflows.delivery import deliver, with_intervals
from fleetfit.workflows.diagnostics import diagnostics
from fleetfit.workflows.experiment import DEFAULT_TEST_SIZE, prepare_experiment
from fleetfit.workflows.job import Job, opened_job
from fleetfit.workflows.options import RunKeywords, RunOptions
from fleetfit.workflows.results import Run


def train(data: Any, target: str | None = None, **options: Unpack[RunKeywords]) -> Run:
    """Fit one configuration, and score it on a holdout or, with `cv`, on folds.

    Every fit stops early on rows split from its own training part, so each score is an estimate.

    Parameters
    ----------
    data : path, or a pandas, polars or Arrow table
    target : str, default=None
        The column to predict.
    model : str, default="net"
        "net", "boost", or an estimator's import path, such as "sklearn.svm.SVC".
    set : dict, default=None
        The model's parameters. A list of "name=value" texts will do too.
    config : path or dict, default=None
        A TOML file, or its keys: "model", "fixed", and for `tune` "space", "sampler" and "prune".
    metric : str, default=None
        Such as "accuracy", "auc", "f1" or "mae", or any scorer name of scikit-learn.
        None is log loss, or RMSE.
        A regression trains on the loss that goes with it: see `find_metric` for "poisson" and its kin.
    quantile : float, default=None
        Predict this quantile of the target, such as 0.9, and score by its pinball loss.
    refit : bool, default=None
        Once the test rows are scored, train the saved model again on every row, those of `test` included.
        None does so if there is a `time_column`.
    positive : label, default=None
        Of two classes, the one that f1, precision, recall, thresholds and explanations are about.
        None is a 1, yes or true, else the rarer.
    test : path or table, default=None
        Test rows of your own.
    test_size : float, default=None
        The share of rows that are locked away for the test. None is 0.2, or for `train` with `cv`, 0.
    cv : int or float, default=None
        A number of folds, or a share of rows for one holdout. With it, `train` fits its model on all rows.
        Without it, `tune` chooses from the number of rows and the time limit.
    seed : int, default=None
        None is the stored run's, or 0.
    out : path, default=None
        The run folder. None is one under `runs/`, named after the data and the settings.
    jobs : int, default=None
        Workers. None is one for each core.
    device : {"cpu", "cuda", "auto"}, default=None
        For nets.
    scheduler : str or distributed.Client, default=None
        Run the trials on this Dask cluster.
    tensorboard : bool, default=False
        Write logs to `tensorboard/` in the run folder.
    quiet : bool, default=False
        Show no progress bar.
    **options
        Those of `inspect`.

    Returns
    -------
    Run

    Examples
    --------
    >>> import fleetfit
    >>> run = fleetfit.train("sklearn:diabetes", set={"hidden": (32,), "dropout": 0.1}, cv=3)
    >>> len(run.fold_scores), run.metric
    (3, 'rmse')
    """
    asked = RunOptions.of(data, target, options)
    config, cv, name = asked.config, asked.validation.cv, asked.config.model or NET
    if name == AUTO or config.space:
        raise InputError("train fits one configuration. For a [space] or the automatic search, use `tune`.")
    experiment = prepare_experiment(asked, name, 0.0 if cv else DEFAULT_TEST_SIZE)
    if not (cv or experiment.test_size or experiment.inputs.test):
        raise InputError("With --test-size 0 no rows are left to score. Add --cv 5.")
    estimator = configured_estimator(experiment, name)
    settings = {f"setting {key}": repr(value) for key, value in config.fixed.items()}
    identity = {"command": "train", "--model": name, "--cv": cv, "settings": str(sorted(settings))}
    with opened_job(experiment, identity | settings) as job:
        return job.finished_run({}) or _train(job, name, estimator)


def _train(job: Job, name: str, estimator: Any) -> Run:
    """A search of one trial. With no folds of its own, the test rows are its one fold."""
    job.begin()
    session, cv, data = job.session, job.experiment.options.validation.folds, job.train
    session.compile(partial(compile_for, estimator))
    folds: Sequence[Fold]
    if cv:
        folds = make_folds(data, cv, job.seed)
        options = {"keep_predictions": job.classes is None or hasattr(estimator, "predict_proba")}
    else:
        assert job.test is not None
        data = _joined(data, job.test)
        raw = job.train.X if job.later_rows else None
        job.train = replace(job.train, X=raw, table=data.table.take(slice(len(job.train))))  # Frees a copy.
        job.tests_intervals = False
        folds = [Fold(*np.split(np.arange(len(data)), [len(job.train)]))]
        options = {"refit": False, "keep_fold_model": True, "keep_predictions": job.classes is None}
    with job.searching():
        adapted = job.adapted(name, estimator, data)
        problem = job.problem(adapted, folds, honest=True)
        found = SpaceSearch(session, problem, adapted.estimator, Space({}), prune=False, **options).run()
        session.budget.note(found.reason)
        if (fitted := found.model if cv else found.fold_model) is None:
            raise KeyboardInterrupt
        job.warn_of(found.surprises)
    held_out = adapted.unshifted(found.predictions)
    model = adapted.model(fitted, {}, job.train)
    if cv or job.test is None or held_out is None:
        model = with_intervals(job, model, data, held_out)
    else:
        model = with_intervals(job, model, job.test, held_out[len(job.train) :])
    verdict = deliver(job, model, found.reason)
    scores = _cross_validated(job, found, folds, held_out, model) if cv else {"cv_score": None}
    return job.finish({}, verdict, **scores, best_params=dict(job.experiment.options.config.fixed))


def _joined(train: Dataset, test: Dataset) -> Dataset:
    """Groups and times matter only within the training rows, so the test rows get stand-ins."""

    def padded(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.concatenate([values, values[:1].repeat(len(test))])

    table = train.table.followed_by(test.table)
    weights = None if train.weights is None else np.concatenate([train.weights, test.weights])
    both = replace(train, X=table.numbers, y=np.concatenate([train.y, test.y]), table=table, weights=weights)
    both = replace(both, groups=padded(train.groups), times=padded(train.times))
    return both.with_encoded_target(train.classes is not None)


def _cross_validated(
    job: Job, found: Found, folds: Sequence[Fold], held_out: np.ndarray | None, model: Model
) -> dict[str, Any]:
    metric, train = job.experiment.metric, job.train
    by_fold = [metric.sign * fold.score for fold in found.winner.folds]
    scores = {
        "cv_score": float(np.mean(by_fold)),
        "fold_scores": by_fold,
        "oof_score": None,
        "oof_interval": None,
    }
    hashes, rows = row_hashes(train), np.concatenate([fold.val for fold in folds])
    is_repeated = np.concatenate([is_among(hashes[fold.val], hashes[fold.train]) for fold in folds])
    evaluator = HoldoutEvaluator(metric, replace(train, X=None, table=None).take(rows), job.classes)  # type: ignore[arg-type]
    if held_out is None:
        return scores | {"duplicates": evaluator.duplicates(None, is_repeated)}
    outputs = model.floored(held_out[rows])
    if train.classes is not None and job.classes is not None:
        outputs = for_all_classes(outputs, train.classes, job.classes)
    predictions = Predictions(outputs, job.classes)
    verdict = evaluator.verdict(predictions) | {"duplicates": evaluator.duplicates(predictions, is_repeated)}
    if job.test is None:
        baselines = [evaluator.constant_baseline(train)]
        verdict |= diagnostics(evaluator, predictions, job.experiment.positive)
        job.store.put(test=verdict | {"origin": "out-of-fold", "times_scored": 1, "baselines": baselines})
    return scores | {
        "oof_score": verdict["score"],
        "oof_interval": verdict["interval"],
        "duplicates": verdict["duplicates"],
    }
