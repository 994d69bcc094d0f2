import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from fleetfit import NetClassifier, SearchCV
from fleetfit.engines.nets.formulas.racing import falls_behind
from fleetfit.learners.base import pauses
from fleetfit.learners.evaluator import race_of
from fleetfit.records import Candidate, FoldScore, PruningContext, Trial
from fleetfit.search.pruning import Pruner

CANDIDATE = Candidate({}, {})


def replay(table):
    """Race the rows of a table of fold scores. Gives the best finisher's mean, and the folds used."""
    pruner, finished, n_folds_used = Pruner(), [], 0
    for number, scores in enumerate(table):
        folds = [FoldScore(fold, "complete", score) for fold, score in enumerate(scores)]
        seen = next((n for n in range(1, len(folds)) if pruner.is_lost(CANDIDATE, folds[:n])), len(folds))
        mean, is_complete = np.mean(scores[:seen]), seen == len(folds)
        estimate = mean if is_complete else pruner.estimate(CANDIDATE, folds[:seen])
        assert is_complete or estimate < max(finished)
        pruner.observe(
            Trial(number, {}, "complete" if is_complete else "pruned", mean, estimate, tuple(folds[:seen]))
        )
        finished += [mean] if is_complete else []
        n_folds_used += seen
    return max(finished), n_folds_used


@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-6, 1.0, 1e6]))
def test_a_race_finds_a_winner_within_the_noise_at_a_fraction_of_the_cost(seed, scale):
    random = np.random.default_rng(seed)
    quality, difficulty = -random.exponential(30, (60, 1)), random.normal(0, 3, 5)
    table = scale * (quality + difficulty + random.normal(0, 1, (60, 5)))
    best, n_folds_used = replay(table)
    assert best >= table.mean(axis=1).max() - 2 * scale
    assert n_folds_used < 0.5 * table.size


def test_a_race_keeps_the_winner_of_a_real_search(shared_data):
    table = pd.read_csv(shared_data / "randomized_search_results.csv").filter(like="split").to_numpy()
    best, n_folds_used = replay(table)
    assert best >= table.mean(axis=1).max() - 0.001
    assert n_folds_used < 0.3 * table.size


def test_races_with_different_labels_are_apart():
    pruner, behind = Pruner(), [FoldScore(0, "complete", 0.0)]
    folds = tuple(FoldScore(fold, "complete", 1.0) for fold in range(3))
    pruner.observe(Trial(0, {}, "complete", 1.0, 1.0, folds, race="trees"))
    lost = {label: pruner.is_lost(Candidate({}, {}, race=label), behind) for label in ("trees", "nets", None)}
    assert lost == {"trees": True, "nets": False, None: False}


@pytest.mark.parametrize(
    ("scores", "n_trials", "expected"),
    [
        ((0.50, 0.51), 1, True),
        ((0.50, 0.65), 1, False),  # behind, but gaining fast
        ((0.80, 0.80), 99, False),  # level with the leader
        ((0.50, 0.50), 1, False),  # perhaps not yet under way
        ((0.50, 0.50), 99, True),
    ],
)
def test_a_fit_is_given_up_only_if_it_is_behind_and_slow(scores, n_trials, expected):
    context = PruningContext((((1, 0.7), (2, 0.8), (16, 0.9)),), goal=0.9, n_trials=n_trials)
    (_, (_, bar, reach)), *terms = race_of(context, (1, 2), total=16)
    assert falls_behind(scores[1], scores[0], bar, reach, *terms) == expected


def test_pauses_double_and_leave_the_end_alone():
    assert (pauses(1, 20), pauses(12, 100), pauses(1, 1), pauses(1, 0)) == (
        [1, 2, 4, 8],
        [12, 24, 48],
        [],
        [],
    )


@pytest.mark.filterwarnings("ignore:.*trials failed")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_nets_are_raced_by_epoch_and_the_survivors_are_unchanged(n_jobs):
    X, y = load_digits(return_X_y=True)
    net = NetClassifier(hidden=(16,), optimizer="sgd", activation="linear", epochs=40, patience=None)
    space = {"learning_rate": [0.1, 0.05, 1e9, 0.08, 1e-6, 2e-6, 3e-6, 4e-6]}
    options = {"sampler": "grid", "cv": 2, "scoring": "log_loss", "n_jobs": n_jobs, "random_state": 0}
    raced, full = (SearchCV(net, space, prune=prune, **options).fit(X, y) for prune in (True, False))
    diverged = raced.record_.trials[2]
    assert diverged.state == "failed"
    assert "diverged" in diverged.error
    assert any(
        fold.state == "pruned" and fold.step < 40 for trial in raced.record_.trials for fold in trial.folds
    )
    assert raced.best_score_ == full.cv_results_["mean_test_score"][raced.best_index_]
    assert len(raced.record_.best.folds[0].curves["loss"]) == 40
    assert raced.score(X, y) > raced.best_score_
