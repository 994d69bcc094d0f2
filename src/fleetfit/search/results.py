"""A run's trials in the form of scikit-learn's `cv_results_`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fleetfit.records import Trial


def cv_results(
    trials: Sequence[Trial], params: Sequence[Mapping[str, Any]], n_folds: int, selecting: str
) -> dict[str, Any]:
    """Folds that a trial did not finish are NaN. A pruned trial's mean score is where it was heading."""
    states = np.array([trial.state for trial in trials])
    several = dict.fromkeys(name for trial in trials for fold in trial.folds for name in fold.scores)
    results: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # means of no folds
        for kind in ("fit", "score"):
            seconds = _by_fold(trials, n_folds, lambda fold, kind=kind: getattr(fold, f"{kind}_seconds"))
            results[f"mean_{kind}_time"] = np.nanmean(seconds, axis=1)
            results[f"std_{kind}_time"] = np.nanstd(seconds, axis=1)
        results |= _parameter_columns(params)
        results["params"] = [dict(each) for each in params]
        for name in several or ["score"]:
            scores = _by_fold(trials, n_folds, lambda fold, name=name: _finished_score(fold, name))
            means = np.where(states == "failed", np.nan, np.nanmean(scores, axis=1))
            if name == selecting or not several:
                means = np.array([trial.estimate for trial in trials])
            results |= {f"split{fold}_test_{name}": scores[:, fold] for fold in range(n_folds)}
            results[f"mean_test_{name}"] = means
            results[f"std_test_{name}"] = np.nanstd(scores, axis=1)
            results[f"rank_test_{name}"] = _ranks(means, states)
    return results | {"state": states}


def _finished_score(fold: Any, name: str) -> float:
    if fold.state != "complete":
        return np.nan
    return fold.scores.get(name, np.nan) if fold.scores else fold.score


def _by_fold(trials: Sequence[Trial], n_folds: int, value_of: Any) -> np.ndarray:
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
