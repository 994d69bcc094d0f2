"""Fits of scikit-learn estimators: in one go, or in stages where a warm start gives the very same model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fleetfit.data.table import take_rows
from fleetfit.evaluate.predictions import ModelPredictions, Predictions
from fleetfit.learners.base import Fit
from fleetfit.learners.early_stopping import Stopper, stopper_of
from fleetfit.learners.evaluator import WARM_UP_TRIALS
from fleetfit.learners.problem import Problem, on_rows
from fleetfit.records import FINAL, Stop, Task

# These repeat without a seed, and one of ours would give other scores than scikit-learn's search.
_SELF_SEEDED = ("lightgbm.", "xgboost.", "catboost.")
_STEPS_WORTH_STAGING = 40
_STEPS_ALWAYS_WORTH_STAGING = 200


@dataclass(frozen=True)
class Inputs:
    """What the last step of a pipeline is given, and the fitted steps that made it."""

    train: Any
    val: Any
    y: Any
    fit_params: Mapping[str, Any]
    steps: list[tuple[str, Any]] = field(default_factory=list)
    final_name: str | None = None  # None: the estimator is not a pipeline that was taken apart

    def assemble(self, final: Any) -> Any:
        return final if self.final_name is None else Pipeline([*self.steps, (self.final_name, final)])


class PlainFit(Fit):
    """`stopper` is that of an estimator whose `inputs` have rows to stop on."""

    def __init__(
        self, problem: Problem, task: Task, estimator: Any, inputs: Inputs, stopper: Stopper | None = None
    ) -> None:
        self._problem, self._task, self._estimator, self._inputs = problem, task, estimator, inputs
        self._stopper = stopper

    def advance(self, until: int | None, stop: Stop) -> None:
        self._fit()
        self.finished = True

    def predictions(self) -> Predictions:
        y = take_rows(self._problem.data.y, self._problem.folds[self._task.fold].val)
        return ModelPredictions(self._estimator, self._inputs.val, y, self._problem.data.classes)

    def model(self) -> Any:
        return self._inputs.assemble(self._estimator)

    def settled(self) -> Mapping[str, Any] | None:
        return None if self._stopper is None else self._stopper.settled(self._estimator)

    def _fit(self) -> None:
        data = (self._inputs.train,) if self._inputs.y is None else (self._inputs.train, self._inputs.y)
        self._estimator.fit(*data, **self._inputs.fit_params)
        if self._stopper is not None:
            self.best_step = self._stopper.best_round(self._estimator)
            self.step = self.step or self.best_step


class StagedFit(PlainFit):
    """An ensemble that grows by warm starts, so that it can be raced by rounds or trees."""

    size_name = "n_estimators"

    def __init__(
        self, problem: Problem, task: Task, estimator: Any, inputs: Inputs, stopper: Stopper | None = None
    ) -> None:
        super().__init__(problem, task, estimator, inputs, stopper)
        self.total_steps = getattr(estimator, self.size_name)

    def pauses(self) -> Sequence[int]:
        """Few, as a warm start checks its input and predicts on it anew."""
        return self.total_steps // 8, self.total_steps // 4

    def advance(self, until: int | None, stop: Stop) -> None:
        self.step = until or self.total_steps
        self._estimator.set_params(warm_start=True, **{self.size_name: self.step})
        self._fit()
        self._estimator.set_params(warm_start=False, **{self.size_name: self.total_steps})
        self.finished = self.step == self.total_steps


class HistogramBoostingFit(StagedFit):
    size_name = "max_iter"

    def advance(self, until: int | None, stop: Stop) -> None:
        super().advance(until, stop)
        self.step = self._estimator.n_iter_
        self.finished = self.finished or self._has_stopped_early()

    def curves(self) -> Mapping[str, np.ndarray]:
        if self._estimator.scoring != "loss":
            return {}
        scores = {"loss": self._estimator.train_score_, "val_loss": self._estimator.validation_score_}
        return {name: -values[1:] for name, values in scores.items() if len(values)}

    def _has_stopped_early(self) -> bool:
        """By the estimator's documented rule. `n_iter_` cannot tell, if it stopped just at the pause."""
        estimator = self._estimator
        scores = estimator.validation_score_ if len(estimator.validation_score_) else estimator.train_score_
        recent = scores[-estimator.n_iter_no_change - 1 :]
        return len(recent) > estimator.n_iter_no_change and not (recent[1:] > recent[0] + estimator.tol).any()


def configured(estimator: Any, task: Task) -> Any:
    """A clone with the candidate's parameters."""
    return clone(estimator).set_params(**clone(dict(task.candidate.params), safe=False))


def seeded(model: Any, seed: int) -> Any:
    """Give the seed to every part that has none, so that a search can be repeated."""
    params = model.get_params() if hasattr(model, "get_params") else {}
    unset = [name for name, value in params.items() if value is None and name.endswith("random_state")]
    owners = {name: params.get(name.rpartition("__")[0], model) for name in unset}
    unset = [name for name, owner in owners.items() if not is_from(owner, _SELF_SEEDED)]
    return model.set_params(**dict.fromkeys(unset, seed)) if unset else model


def is_from(value: object, packages: str | tuple[str, ...]) -> bool:
    """Whether its class, or one that this derives from, is theirs. None of them has to be imported."""
    return any(each.__module__.startswith(packages) for each in type(value).__mro__)


def with_rows_to_watch(
    problem: Problem, task: Task, inputs: Inputs
) -> tuple[Inputs, Any, Any, np.ndarray | None]:
    """For a fit that stops early: its own inputs, and the features, target and weights that it stops on."""
    given, (train, watched), X = problem.split(task).train, problem.stopping_split(task), inputs.val
    if problem.honest or task.fold == FINAL:
        X, kept = take_rows(inputs.train, within(given, watched)), within(given, train)
        fit_params = on_rows(inputs.fit_params, kept, len(given))
        inputs = replace(
            inputs, train=take_rows(inputs.train, kept), y=take_rows(inputs.y, kept), fit_params=fit_params
        )
    return inputs, X, take_rows(np.asarray(problem.data.y), watched), problem.weights_of(watched)


def is_lightgbm(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("lightgbm.")


def within(rows: np.ndarray, some: np.ndarray) -> np.ndarray:
    """The positions of some of the rows among them all."""
    order = np.argsort(rows)
    return order[np.searchsorted(rows, some, sorter=order)]


def plain_or_staged_fit(problem: Problem, task: Task, estimator: Any, inputs: Inputs) -> Fit:
    """Pauses take time. A short fit wins it back only once most candidates are far behind the leader."""
    stopper = stopper_of(estimator)
    if stopper is not None and inputs.fit_params.keys() & set(stopper.own_rows):
        stopper = None
    if stopper is not None and task.fold == FINAL and task.steps:
        # Built anew, since CatBoost cannot be cloned once `set_params` has unset a parameter.
        settings = estimator.get_params(deep=False)
        estimator = type(estimator)(
            **settings | stopper.fixed(settings, task.steps) | dict(task.settled or {})
        )
        stopper = None
    if stopper is not None:
        inputs, *rows = with_rows_to_watch(problem, task, inputs)
        watching = stopper.watching(estimator, rows[0], rows[1], rows[2], inputs.fit_params)
        inputs = replace(inputs, fit_params=watching | dict(inputs.fit_params))
    if task.pruning is not None and (staged := _staged_kind(estimator)):
        size = getattr(estimator, staged.size_name)
        fewest = (
            _STEPS_WORTH_STAGING if task.pruning.n_trials >= WARM_UP_TRIALS else _STEPS_ALWAYS_WORTH_STAGING
        )
        if isinstance(size, int) and size >= fewest:
            return staged(problem, task, estimator, inputs, stopper)
    return PlainFit(problem, task, estimator, inputs, stopper)


def _staged_kind(estimator: Any) -> type[StagedFit] | None:
    if not type(estimator).__module__.startswith("sklearn.ensemble.") or getattr(
        estimator, "warm_start", True
    ):
        return None
    kind = type(estimator).__name__.removesuffix("Classifier").removesuffix("Regressor")
    if kind == "HistGradientBoosting":
        return HistogramBoostingFit
    if kind == "GradientBoosting" and estimator.n_iter_no_change is None:
        return StagedFit
    if kind in ("RandomForest", "ExtraTrees") and not estimator.oob_score:
        return None if isinstance(estimator.class_weight, str) else StagedFit
    return None
