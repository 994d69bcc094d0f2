"""A run's trials in the form of scikit-learn's `cv_results_`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fleetfit.records import FoldScore, Trial


def cv_results(
    trials: Sequence[Trial], params: Sequence[Mapping[str, Any]], n_folds: int, selecting: str
) -> dict[str, Any]:
    """Folds that a trial did not finish are NaN. A pruned trial's mean score is where it was heading."""
    states = np.array([trial.state for trial in trials])
    folds = [fold for trial in trials for fold in trial.folds]
    several = dict.fromkeys(name for fold in folds for name in fold.scores)
    results: dict[str, Any] = {}
    for kind in ("fit", "score"):
        seconds = _by_fold(trials, n_folds, attrgetter(f"{kind}_seconds"))
        results[f"mean_{kind}_time"], results[f"std_{kind}_time"] = _mean_and_deviation(seconds)
    results |= _parameter_columns(params)
    results["params"] = [dict(each) for each in params]
    for name in several or ["score"]:
        results |= _score_columns(f"test_{name}", _by_fold(trials, n_folds, partial(_test_score, name)))
        means = results[f"mean_test_{name}"]
        if name == selecting or not several:
            means[:] = [trial.estimate for trial in trials]
        means[states == "failed"] = np.nan
        results[f"rank_test_{name}"] = _ranks(means, states)
    for name in dict.fromkeys(name for fold in folds for name in fold.train_scores):
        results |= _score_columns(f"train_{name}", _by_fold(trials, n_folds, partial(_train_score, name)))
    return results | {"state": states}


def _score_columns(name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
    mean, deviation = _mean_and_deviation(scores)
    splits = {f"split{fold}_{name}": column for fold, column in enumerate(scores.T)}
    return splits | {f"mean_{name}": mean, f"std_{name}": deviation}


def _mean_and_deviation(by_fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = np.ma.masked_invalid(by_fold)
    return known.mean(axis=1).filled(np.nan), known.std(axis=1).filled(np.nan)


def _train_score(name: str, fold: FoldScore) -> float:
    return fold.train_scores.get(name, np.nan)


def _test_score(name: str, fold: FoldScore) -> float:
    if fold.state != "complete":
        return np.nan
    return fold.scores.get(name, np.nan) if fold.scores else fold.score


def _by_fold(trials: Sequence[Trial], n_folds: int, value_of: Callable[[FoldScore], float]) -> np.ndarray:
    table = np.full((len(trials), n_folds), np.nan)
    for row, trial in enumerate(trials):
        for fold in trial.folds:
            table[row, fold.fold] = value_of(fold)
    return table


def _ranks(means: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Complete trials first, then pruned ones, then failures."""
    ranks = np.zeros(len(means), dtype=np.int32)
    for state in ("complete", "pruned", "failed"):
        some = states == state
        ranks[some] = np.count_nonzero(ranks) + rankdata(-np.nan_to_num(means[some], nan=-np.inf), "min")
    return ranks


def _parameter_columns(params: Sequence[Mapping[str, Any]]) -> dict[str, np.ma.MaskedArray]:
    columns = {}
    for name in dict.fromkeys(name for each in params for name in each):
        given = {row: each[name] for row, each in enumerate(params) if name in each}
        kinds = set(map(type, given.values()))
        is_numeric = kinds <= {int, float} or kinds == {bool}
        column = np.zeros(len(params), dtype=np.array(list(given.values())).dtype if is_numeric else object)
        for row, value in given.items():
            column[row] = value
        columns[f"param_{name}"] = np.ma.MaskedArray(column, mask=[name not in each for each in params])
    return columns
