"""`fleetfit train`: fit one configuration, and estimate its score on a holdout or by cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.splits import Fold, folds
from fleetfit.errors import InputError
from fleetfit.jobs.assessment import Answers, Judge
from fleetfit.jobs.dataset import DataOptions, Sample
from fleetfit.jobs.experiment import USUAL_TEST_SIZE, prepare_experiment, rows_of
from fleetfit.jobs.models import AUTO, NET, prepare_model
from fleetfit.jobs.options import Config, Protocol, Resources
from fleetfit.jobs.run import Run, Say, Summary, opened_run
from fleetfit.jobs.searching import configured_estimator, search_for


def train(data: DataOptions, protocol: Protocol, config: Config, resources: Resources, say: Say) -> Summary:
    """Every fit stops early on rows split from its own training part, so each score is an estimate."""
    name = config.model or NET
    if name == AUTO or config.space:
        raise InputError(
            "train fits one configuration. For a [space] or the automatic search, use `fleetfit tune`."
        )
    experiment = prepare_experiment(data, protocol, name, 0.0 if protocol.cv else USUAL_TEST_SIZE)
    if not (protocol.cv or experiment.protocol.test_size or experiment.dataset.test):
        raise InputError("With --test-size 0 no rows are left to score. Add --cv 5.")
    estimator = configured_estimator(experiment, name, config, resources)
    settings = {f"setting {key}": repr(value) for key, value in config.fixed.items()}
    identity = {"command": "train", "--model": name, "--cv": protocol.cv, "settings": str(sorted(settings))}
    with opened_run(experiment, resources, identity | settings, None, say) as run:
        if (summary := run.finished_summary({})) is not None:
            return summary
        run.begin()
        with run.searching():
            search, winner, features = _fit(run, estimator, resources)
        verdict = run.deliver(winner, features, run.store.get("stop_reason"))
        scores = _cross_validated(run, search) if protocol.cv else {"cv_score": None}
        return run.finish(
            {},
            verdict,
            **scores,
            trials=1,
            best_params=dict(config.fixed),
            seconds=search.seconds_,
            compile_seconds=search.compile_seconds_,
            stop_reason=search.stop_reason_,
        )


def _fit(run: Run, estimator: Any, resources: Resources) -> tuple[Any, Any, Any]:
    """The search of one trial, the model to keep, and its features."""
    cv = run.experiment.protocol.folds
    if cv:
        sample = run.train
        can_pool = run.classes is None or hasattr(estimator, "predict_proba")
        options = {
            "cv": folds(rows_of(sample, run.classes is not None), cv, run.seed),
            "keep_predictions": can_pool,
        }
    else:
        assert run.test is not None
        sample = _joined(run.train, run.test)
        run.train = sample.take(slice(len(run.train)))  # Frees the first copy.
        fold = Fold(*np.split(np.arange(len(sample)), [len(run.train)]))
        options = {"cv": [fold], "refit": False, "keep_fold_model": True}
    model = prepare_model(estimator, sample.X, may_use_blocks=not run.is_legacy)
    search = search_for(run, model, {}, resources, honest=True, prune=False, **options)
    search.fit(model.X, sample.y, **sample.fit_arguments(), **model.fit_params)
    winner = getattr(search, "best_estimator_" if cv else "fold_estimator_", None)
    if winner is None:
        raise KeyboardInterrupt
    return search, winner, model.features


def _joined(train: Sample, test: Sample) -> Sample:
    """Groups and times matter only within the training rows, so the test rows get stand-ins."""

    def padded(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.concatenate([values, values[:1].repeat(len(test))])

    if isinstance(train.X, pd.DataFrame):
        X = pd.concat([train.X, test.X], ignore_index=True)
    else:
        X = np.concatenate([train.X, test.X.reshape(-1, *train.X.shape[1:])])
    weights = None if train.weights is None else np.concatenate([train.weights, test.weights])
    return Sample(X, np.concatenate([train.y, test.y]), weights, padded(train.groups), padded(train.times))


def _cross_validated(run: Run, search: Any) -> dict[str, Any]:
    metric = run.experiment.metric
    by_fold = [metric.sign * fold.score for fold in search.record_.trials[0].folds]
    scores = {
        "cv_score": float(np.mean(by_fold)),
        "fold_scores": by_fold,
        "oof_score": None,
        "oof_interval": None,
    }
    if not hasattr(search, "oof_predictions_"):
        return scores
    predictions = search.oof_predictions_
    held = np.flatnonzero(~np.isnan(predictions.reshape(len(predictions), -1)[:, 0]))
    judge = Judge(metric, replace(run.train, X=None).take(held), run.classes)
    known = None if run.classes is None else np.unique(pd.unique(run.train.y))
    verdict = judge.verdict(Answers.of_array(predictions[held], known, run.classes))
    if run.test is None:
        baselines = [judge.constant_baseline(run.train)]
        run.store.put(test=verdict | {"origin": "out-of-fold", "times_scored": 1, "baselines": baselines})
    return scores | {"oof_score": verdict["score"], "oof_interval": verdict["interval"]}
