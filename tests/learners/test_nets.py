import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.datasets import load_digits, load_iris

from fleetfit import NetClassifier, NetRegressor, SearchCV
from fleetfit.data.dataset import Dataset
from fleetfit.errors import InputError
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.net import NetEstimatorLearner
from fleetfit.learners.problem import Problem, make_folds
from fleetfit.records import FINAL, Candidate, Stop, Task

X, y = load_iris(return_X_y=True)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(level=[f"v{row // 4}" for row in range(150)])
SMALL = {"hidden": (8,), "epochs": 12, "patience": 3, "learning_rate": 0.02}


def learner_for(estimator, X=FRAME, y=y, **options):
    scoring = Scoring.of("accuracy" if is_classifier(estimator) else "rmse")
    data = Dataset.typed(X, y, is_classifier(estimator))
    problem = Problem.of(data, scoring, make_folds(data, 3, 0, shuffle=False), **options)
    return NetEstimatorLearner(problem, estimator), problem


def task(fold=0, share=1.0, steps=None, **params):
    return Task(0, fold, Candidate(params, params, share=share), seed=7, steps=steps)


def finished(learner, task):
    fit = learner.start(task)
    fit.advance(None, Stop())
    assert fit.finished
    return fit


@pytest.mark.parametrize("share", [1.0, 0.5])
@pytest.mark.parametrize("net", [NetClassifier(**SMALL, class_weight="balanced"), NetRegressor(**SMALL)])
def test_a_fold_s_fit_is_the_estimator_s_own_on_those_rows(net, share):
    learner, problem = learner_for(net)
    fit = finished(learner, task(share=share, embedding_bins=4))
    train, held = problem.split(task(share=share))
    alone = type(net)(**net.get_params() | {"embedding_bins": 4, "random_state": 7})
    alone.fit(FRAME.iloc[train], y[train], X_val=FRAME.iloc[held], y_val=y[held])
    method = "predict_proba" if is_classifier(net) else "predict"
    assert (fit.step, fit.best_step) == (alone.n_epochs_, alone.best_epoch_)
    assert_allclose(fit.predictions(), getattr(alone, method)(FRAME.iloc[held]), atol=1e-5)
    assert_allclose(getattr(fit.model(), method)(FRAME.iloc[held]), fit.predictions(), atol=1e-5)


def test_pausing_and_pickling_the_learner_change_nothing():
    learner, _ = learner_for(NetClassifier(**SMALL))
    paused, stop = learner.start(task()), Stop()
    for epoch in (1, 2, 5, None):
        paused.advance(epoch, stop)
    assert_array_equal(
        paused.predictions(), finished(pickle.loads(pickle.dumps(learner)), task()).predictions()
    )


def test_a_request_to_stop_is_heeded():
    fit, stop = learner_for(NetClassifier(**SMALL))[0].start(task()), Stop()
    stop.set()
    fit.advance(None, stop)
    assert (fit.step, fit.finished) == (0, False)


def test_an_honest_fit_never_reads_the_held_targets():
    held = learner_for(NetRegressor())[1].folds[0].val
    spoiled = np.where(np.isin(np.arange(150), held), 99.0, y)
    learners = (learner_for(NetRegressor(**SMALL), y=target, honest=True)[0] for target in (y, spoiled))
    assert_array_equal(*(finished(learner, task()).predictions() for learner in learners))


def test_candidates_share_a_fold_and_folds_share_their_images():
    learner, _ = learner_for(NetClassifier(**SMALL), *load_digits(return_X_y=True))
    tasks = task(), task(hidden=(3,)), task(fold=1)
    first, same_fold, other_fold = (learner.start(each).training.split for each in tasks)
    assert first is same_fold
    assert first.examples.inputs is other_fold.examples.inputs


def test_the_final_fit_trains_on_all_rows_for_the_folds_best_length():
    model = finished(learner_for(NetClassifier(**SMALL))[0], task(FINAL, steps=5)).model()
    assert model.n_epochs_ == 5 and set(model.history_) == {"loss", "accuracy"}
    assert len(model.coefs_[0]) == 4 + FRAME["level"].nunique()


@pytest.mark.parametrize("final_rate", [1e-9, 1e9])
def test_a_final_fit_that_learns_nothing_or_diverges_gives_way_to_a_fold_s_model(monkeypatch, final_rate):
    start = NetEstimatorLearner.start

    def spoiled(learner, given):
        return start(
            learner,
            task(FINAL, steps=given.steps, learning_rate=final_rate) if given.fold == FINAL else given,
        )

    monkeypatch.setattr(NetEstimatorLearner, "start", spoiled)
    search = SearchCV(NetRegressor(optimizer="sgd", **SMALL), {}, cv=0.3, n_jobs=1, random_state=0)
    with pytest.warns(UserWarning, match="trained badly"):
        search.fit(X, y)
    assert not search.refitted_ and search.score(X, y) > 0.8


def test_a_class_absent_from_a_fold_still_has_its_column():
    learner, _ = learner_for(NetClassifier(**SMALL), y=np.append(y[:-1], 9))
    assert all(finished(learner, task(fold)).predictions().shape == (50, 4) for fold in range(3))


def test_an_unknown_parameter_is_named():
    with pytest.raises(InputError, match="'hidden'"):
        learner_for(NetClassifier())[0].start(task(hiden=(3,)))
