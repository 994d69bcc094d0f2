"""What a search needs to know of the estimator that it is given, and the learner that suits it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import get_tags

from fleetfit.data.dataset import Dataset
from fleetfit.data.targets import label_vector
from fleetfit.engines.threads import IdleCores
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.scoring import classifies, own_score
from fleetfit.learners.base import Learner
from fleetfit.learners.estimator import EstimatorLearner, final_step
from fleetfit.learners.estimator_fits import is_lightgbm
from fleetfit.learners.net_parameters import NetParameters
from fleetfit.learners.problem import Problem

_BEHAVIOUR = {"fit", "predict", "predict_proba", "decision_function", "set_params"}


def learner_for(
    estimator: Any, problem: Problem, searched: Iterable[str], threads: int, cores: IdleCores | None = None
) -> Learner:
    """`searched` are the names of the parameters that vary.

    `threads` is a worker's share of the machine. `cores` are for a net that trains with no other beside it.
    """
    if problem.data.table is not None and is_net(estimator):
        from fleetfit.learners.net import NetEstimatorLearner

        return NetEstimatorLearner(problem, estimator, cores)
    if is_lightgbm(estimator):
        from fleetfit.learners.lightgbm_estimator import LightGBMEstimatorLearner

        if LightGBMEstimatorLearner.suits_threads(estimator, problem, searched):
            return LightGBMEstimatorLearner(problem, estimator, threads)
    return EstimatorLearner(problem, estimator)


def dataset_for(
    estimator: Any, searched: Iterable[str], X: Any, y: Any, has_fit_params: bool, **by_row: Any
) -> Dataset:
    """Typed if the net learner can take the search. Nets take a one-hot target as labels."""
    if y is None and classifies(estimator) is not None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if not has_fit_params and _trains_as_net(estimator, searched):
        data = Dataset.typed(X, y, bool(classifies(estimator)), **by_row, requested=estimator._requested())
        if not data.schema.texts:  # A vocabulary of all rows is not the one that a fold's own fit would have.
            return data
    return Dataset.of(X, target_for(estimator, y), classifies(estimator), **by_row)


def _trains_as_net(estimator: Any, searched: Iterable[str]) -> bool:
    """A subclass does too, unless it changes how a net fits or predicts."""
    foreign = (each for each in type(estimator).__mro__ if _package_of(each) not in ("fleetfit", "sklearn"))
    is_unchanged = all(_BEHAVIOUR.isdisjoint(vars(each)) for each in foreign)
    may_vary = NetParameters().get_params().keys() - {"text", "categorical"}
    return is_net(estimator) and is_unchanged and set(searched) <= may_vary


def _package_of(value: Any) -> str:
    """That of a class or function itself, and of any other object's class."""
    return (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]


def is_net(estimator: Any) -> bool:
    return isinstance(estimator, NetParameters)


def compile_for(estimator: Any) -> None:
    """Compile the engine if the estimator holds a net."""
    if any(map(is_net, (estimator, *estimator.get_params().values()))):
        from fleetfit.engines.nets.cpu.compilation import ensure_compiled

        ensure_compiled()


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
    if is_lightgbm(estimator):
        from fleetfit.learners.lightgbm_estimator import is_parameter

        return is_parameter(name)
    return _package_of(estimator) in ("xgboost", "catboost")


def is_pairwise(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def target_for(estimator: Any, y: Any) -> Any:
    is_net_classifier = is_net(final_step(estimator)[1]) and classifies(estimator)
    return label_vector(y) if is_net_classifier and np.ndim(y) != 1 else y


def default_scoring(estimator: Any) -> Any:
    """What the estimator's `score` method computes."""
    final = final_step(estimator)[1]
    method = getattr(type(final), "score", None)
    if is_net(final) and classifies(final) and _package_of(method) == "fleetfit":
        return "accuracy"
    if method is None and not hasattr(estimator, "steps"):
        raise InputError(f"{type(estimator).__name__} has no score method, so the search needs `scoring`.")
    usual: dict[Any, str] = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
    return usual.get(method, own_score)
