"""What a search needs to know of the estimator that it is given, and the evaluator that suits it."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any, Protocol

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import get_tags

from fleetfit.data.targets import label_vector
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.fits import Family
from fleetfit.evaluate.pipelines import EstimatorFamily, final_step
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.scoring import classifies, own_score
from fleetfit.store.fingerprint import describe

_STOCK_PACKAGES = {"builtins", "fleetfit", "lightgbm", "numpy", "optuna", "scipy", "sklearn"}
_SETTINGS_THAT_LEAVE_SCORES_ALONE = {"n_jobs", "verbose", "verbosity", "device", "log_dir", "memory"}


class SearchedFamily(Family, Protocol):
    def folds_at_once(self) -> int:
        """How many folds can be in use at one time, within the limit on memory."""


def family_of(
    estimator: Any,
    problem: Problem,
    searched: Iterable[str],
    threads: int,
    cache_bytes: int | None = None,
    prune: bool = False,
) -> SearchedFamily:
    """`searched` are the names of the parameters that vary, and `threads` a worker's share of the cores."""
    if is_net(estimator) and not problem.fit_params:
        from fleetfit.evaluate.nets import NetFamily

        return NetFamily(estimator, problem, cache_bytes=cache_bytes)
    if _package_of(estimator) == "lightgbm":
        from fleetfit.evaluate.lightgbm_estimators import LightGBMFamily

        if LightGBMFamily.suits(estimator, problem, searched):
            return LightGBMFamily(estimator, problem, cache_bytes, prune, threads)
    return EstimatorFamily(estimator, problem, cache_bytes, stop_boosting=prune)


def is_stock(value: Any) -> bool:
    """Whether it is made of plain data and well-tried libraries alone, which will not end their process."""
    if value is None or isinstance(value, str | Number | slice):
        return True
    if isinstance(value, list | tuple | set | dict):
        return all(map(is_stock, value.values() if isinstance(value, dict) else value))
    has_parts = hasattr(value, "get_params") and not isinstance(value, type)
    return _package_of(value) in _STOCK_PACKAGES and (not has_parts or is_stock(value.get_params(deep=False)))


def _package_of(value: Any) -> str:
    """That of a class or function itself, and of any other object's class."""
    return (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]


def is_net(estimator: Any) -> bool:
    """Told by its module, so that a search over other models never imports the compiler."""
    return type(estimator).__module__ == "fleetfit.nets.estimators"


def compile_if_needed(estimator: Any) -> float:
    """Compile the engine if the estimator holds a net. Gives the seconds that this took."""
    if not any(map(is_net, (estimator, *estimator.get_params().values()))):
        return 0.0
    from fleetfit.nets.cpu.compilation import ensure_compiled

    return ensure_compiled()


def check_estimator_and_names(estimator: Any, names: Iterable[str]) -> None:
    """Refuse a misspelt parameter. Those of a step that is itself searched can be known only in the trial."""
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")) or isinstance(estimator, type):
        raise InputError(f"estimator must be an instance of a scikit-learn estimator, not {estimator!r}.")
    known, searched = estimator.get_params(), set(names)
    for name in sorted(searched - known.keys()):
        owner = known.get(name.rpartition("__")[0], estimator)
        is_of_searched_step = any(name.startswith(f"{other}__") for other in searched)
        if not is_of_searched_step and not _takes_unlisted(owner, name.rpartition("__")[2]):
            raise unknown_name(f"parameter of {type(estimator).__name__}", name, known)


def _takes_unlisted(estimator: Any, name: str) -> bool:
    """Boosting libraries have more parameters than `get_params` lists."""
    if _package_of(estimator) == "lightgbm":
        from fleetfit.evaluate.lightgbm_estimators import is_parameter

        return is_parameter(name)
    return _package_of(estimator) in ("xgboost", "catboost")


def is_pairwise(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def target_for(estimator: Any, y: Any) -> Any:
    """Nets take a one-hot target as labels."""
    if y is None and classifies(estimator) is not None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    is_net_classifier = is_net(final_step(estimator)[1]) and classifies(estimator)
    return label_vector(y) if is_net_classifier and np.ndim(y) != 1 else y


def usual_scoring(estimator: Any) -> Any:
    """What the estimator's `score` method computes."""
    final = final_step(estimator)[1]
    if is_net(final) and classifies(final):
        return "accuracy"
    method = getattr(type(final), "score", None)
    if method is None and not hasattr(estimator, "steps"):
        raise InputError(f"{type(estimator).__name__} has no score method, so the search needs `scoring`.")
    usual: dict[Any, str] = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
    return usual.get(method, own_score)


def fixed_settings(estimator: Any, searched: Iterable[str]) -> Mapping[str, str]:
    """The parameters that all candidates share, as text."""
    prefixes = tuple(f"{name}__" for name in searched)
    return {
        name: describe([step[0] for step in value] if name.endswith("steps") and _is_steps(value) else value)
        for name, value in estimator.get_params().items()
        if not f"{name}__".startswith(prefixes)
        and name.rpartition("__")[2] not in _SETTINGS_THAT_LEAVE_SCORES_ALONE
    }


def _is_steps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(step, tuple) for step in value)
