"""Other libraries' early stopping: folds stop on their validation rows, and the refit at their mean round."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np


class Stopper(ABC):
    """How one library is asked to stop, and told what to watch."""

    own_rows: tuple[str, ...] = ("eval_set",)  # the fit parameters with which users give rows of their own

    @abstractmethod
    def is_asked(self, settings: Mapping[str, Any]) -> bool: ...

    @abstractmethod
    def watching(
        self, estimator: Any, X: Any, y: Any, weights: np.ndarray | None, fit_params: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Further parameters for its `fit`."""

    @abstractmethod
    def best_round(self, fitted: Any) -> int:
        """Counted from 1."""

    @abstractmethod
    def fixed(self, settings: Mapping[str, Any], rounds: int) -> dict[str, Any]:
        """The settings that train just so many rounds."""

    def settled(self, fitted: Any) -> dict[str, Any] | None:
        """Settings that it chose by the number of rounds, and would choose otherwise for fewer."""
        return None


class _XGBoost(Stopper):
    def is_asked(self, settings: Mapping[str, Any]) -> bool:
        return bool(settings.get("early_stopping_rounds"))

    def watching(
        self, estimator: Any, X: Any, y: Any, weights: np.ndarray | None, fit_params: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {
            "eval_set": [(X, y)],
            "sample_weight_eval_set": None if weights is None else [weights],
            "verbose": False,
        }

    def best_round(self, fitted: Any) -> int:
        return int(fitted.best_iteration) + 1

    def fixed(self, settings: Mapping[str, Any], rounds: int) -> dict[str, Any]:
        return {"n_estimators": rounds, "early_stopping_rounds": None}


class _CatBoost(Stopper):
    _PATIENCE = ("early_stopping_rounds", "od_wait", "od_pval", "od_type")
    _ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")

    def is_asked(self, settings: Mapping[str, Any]) -> bool:
        return any(settings.get(name) for name in (*self._PATIENCE, "use_best_model"))

    def watching(
        self, estimator: Any, X: Any, y: Any, weights: np.ndarray | None, fit_params: Mapping[str, Any]
    ) -> dict[str, Any]:
        if weights is None:
            return {"eval_set": (X, y)}
        from catboost import Pool

        given = {**estimator.get_params(), **fit_params}
        kinds = {name: given.get(name) for name in ("cat_features", "text_features", "embedding_features")}
        return {"eval_set": Pool(X, y, weight=weights, **kinds)}

    def best_round(self, fitted: Any) -> int:
        return int(fitted.get_best_iteration()) + 1

    def fixed(self, settings: Mapping[str, Any], rounds: int) -> dict[str, Any]:
        name = next((each for each in self._ROUNDS if settings.get(each)), "iterations")
        return {name: rounds} | dict.fromkeys(settings.keys() & {*self._PATIENCE, "use_best_model"})

    def settled(self, fitted: Any) -> dict[str, Any] | None:
        is_given = any(fitted.get_params().get(name) for name in ("learning_rate", "eta"))
        return None if is_given else {"learning_rate": fitted.learning_rate_}


class _HistogramBoosting(Stopper):
    """With "auto" it splits off rows of its own, as it does in scikit-learn's searches."""

    own_rows = ("X_val",)

    def is_asked(self, settings: Mapping[str, Any]) -> bool:
        return settings["early_stopping"] is True and settings["validation_fraction"] is not None

    def watching(
        self, estimator: Any, X: Any, y: Any, weights: np.ndarray | None, fit_params: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {"X_val": X, "y_val": y, "sample_weight_val": weights}

    def best_round(self, fitted: Any) -> int:
        return max(int(np.argmax(fitted.validation_score_)), 1)  # The first score is before any round.

    def fixed(self, settings: Mapping[str, Any], rounds: int) -> dict[str, Any]:
        return {"max_iter": rounds, "early_stopping": False}


_BY_MODULE = {
    "xgboost.": _XGBoost(),
    "catboost.": _CatBoost(),
    "sklearn.ensemble._hist_gradient_boosting.": _HistogramBoosting(),
}


def stopper_of(estimator: Any) -> Stopper | None:
    """If it is asked to stop early. None of the libraries has to be imported."""
    modules = [each.__module__ for each in type(estimator).__mro__]
    found = (each for home, each in _BY_MODULE.items() if any(module.startswith(home) for module in modules))
    stopper = next(found, None)
    return stopper if stopper is not None and stopper.is_asked(estimator.get_params()) else None
