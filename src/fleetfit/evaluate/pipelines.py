"""Any scikit-learn estimator as a model family. Leading steps that a candidate leaves alone are shared."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fleetfit.evaluate.cache import FoldCache, cache_limit, count_bytes
from fleetfit.evaluate.estimators import Inputs, plain_or_staged_fit
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.metadata import WEIGHTS, is_routing
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.records import FINAL, Task

Steps = list[tuple[str, Any]]


class _Shared(NamedTuple):
    """Fitted leading steps, and what they make of a fold's rows."""

    steps: Steps
    train: Any
    held: Any

    def count_bytes(self) -> int:
        return count_bytes((self.train, self.held))


class EstimatorFamily:
    """Clones of an estimator or pipeline, given each candidate's parameters.

    `cache_bytes` limits what is kept of the folds. `stop_boosting` stops long LightGBM fits early.
    """

    interruptible = False

    def __init__(
        self, estimator: Any, problem: Problem, cache_bytes: int | None = None, stop_boosting: bool = False
    ) -> None:
        self._estimator, self._problem, self._stop_boosting = clone(estimator), problem, stop_boosting
        self._cache_bytes = cache_limit(problem.X) if cache_bytes is None else cache_bytes
        self._cache = FoldCache(self._cache_bytes, _Shared.count_bytes)
        self._y = _quick_to_sort(problem)
        self._boosting: Any = None

    def start(self, task: Task) -> Fit:
        model = clone(self._estimator).set_params(**clone(dict(task.candidate.params), safe=False))
        fold = self._problem.split(task)
        y = take_rows(self._problem.y if task.fold == FINAL else self._y, fold.train)
        fit_params = self._fit_params(model, fold.train)
        if not _can_take_apart(model, fit_params):
            inputs = Inputs(*self._raw(task), y, fit_params)
            return self._fit(task, _seeded(model, task.seed), inputs, source_key=())
        *transformers, (name, final) = model.steps
        n_shared = _count_untouched(model.steps, task.candidate.params)
        shared = self._shared(task, transformers[:n_shared], y, fit_params)
        own = _transform(_seeded_steps(transformers[n_shared:], task.seed), shared, y, fit_params)
        inputs = Inputs(own.train, own.held, y, _params_of(name, fit_params), own.steps, name)
        source_key = n_shared if n_shared == len(transformers) else None
        return self._fit(task, _seeded(final, task.seed), inputs, source_key)

    def _fit(self, task: Task, model: Any, inputs: Inputs, source_key: Any) -> Fit:
        if type(model).__module__.startswith("lightgbm."):
            from fleetfit.evaluate.lightgbm_estimators import LightGBMStarter

            self._boosting = self._boosting or LightGBMStarter(
                self._problem, self._cache_bytes, self._stop_boosting
            )
            return self._boosting.start(task, model, inputs, source_key)
        return plain_or_staged_fit(self._problem, task, model, inputs)

    def _raw(self, task: Task) -> tuple[Any, Any]:
        train, held = self._problem.split(task)
        return self._problem.features(task, train), self._problem.features(task, held) if len(held) else None

    def _shared(self, task: Task, steps: Steps, y: Any, fit_params: Mapping[str, Any]) -> _Shared:
        def build() -> _Shared:
            raw = _Shared([], *self._raw(task))
            return _transform(_seeded_steps(steps, self._problem.seed % 2**31), raw, y, fit_params)

        if not steps or task.fold == FINAL:
            return build()
        shared = self._cache.get((task.fold, task.candidate.share, len(steps)), build)
        # Copies, since a later step may work in place.
        return _Shared(shared.steps, deepcopy(shared.train), deepcopy(shared.held))

    def _fit_params(self, model: Any, rows: np.ndarray) -> dict[str, Any]:
        """The user's fit parameters on these rows, and weights, groups and times for the last step."""
        problem = self._problem
        given = ({} if problem.weights is None else {WEIGHTS: problem.weights}) | dict(
            problem.groups_and_times
        )
        if is_routing():
            given |= problem.fit_params
            given = {name: given[name] for name in get_routing_for_object(model).consumes("fit", given)}
        else:
            prefix, final = final_step(model)
            taken = [name for name in given if name == WEIGHTS or has_fit_parameter(final, name)]
            given = {prefix + name: given[name] for name in taken} | dict(problem.fit_params)
        return problem.on_rows(given, rows)


def final_step(model: Any) -> tuple[str, Any]:
    """The estimator at the end of a pipeline, and the prefix of its parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def _quick_to_sort(problem: Problem) -> Any:
    """Every fit of a classifier sorts its labels, which is slow if they are Python strings."""
    classes = problem.classes
    is_short_text = classes is not None and all(isinstance(each, str) and len(each) <= 32 for each in classes)
    if classes is None or not is_short_text or np.ndim(problem.y) != 1:
        return problem.y
    return classes.astype(str)[problem.truth]


def _can_take_apart(model: Any, fit_params: Mapping[str, Any]) -> bool:
    """Whether fitting the steps one by one is just what the pipeline would do.

    Routed parameters, the only ones that its `transform_input` acts on, have no step's prefix.
    """
    if type(model) is not Pipeline or not hasattr(model.steps[-1][1], "fit"):
        return False
    prefixes = tuple(f"{name}__" for name, _ in model.steps)
    return all(name.startswith(prefixes) for name in fit_params)


def _count_untouched(steps: Steps, params: Mapping[str, Any]) -> int:
    positions = {name: position for position, (name, _) in enumerate(steps)}
    return min((positions.get(name.partition("__")[0], 0) for name in params), default=len(steps) - 1)


def _transform(steps: Steps, before: _Shared, y: Any, fit_params: Mapping[str, Any]) -> _Shared:
    """Fit more steps on the training rows, and pass both sets of rows through them."""
    train, held = before.train, before.held
    for name, step in steps:
        if step is None or isinstance(step, str):  # "passthrough"
            continue
        params = _params_of(name, fit_params)
        if hasattr(step, "fit_transform"):
            train = step.fit_transform(train, y, **params)
        else:
            train = step.fit(train, y, **params).transform(train)
        held = None if held is None else step.transform(held)
    return _Shared([*before.steps, *steps], train, held)


def _params_of(step_name: str, fit_params: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{step_name}__"
    return {name.removeprefix(prefix): value for name, value in fit_params.items() if name.startswith(prefix)}


def _seeded(model: Any, seed: int) -> Any:
    """Give the seed to every part that has none, so that a search can be repeated."""
    params = model.get_params() if hasattr(model, "get_params") else {}
    unset = [name for name, value in params.items() if value is None and name.endswith("random_state")]
    return model.set_params(**dict.fromkeys(unset, seed)) if unset else model


def _seeded_steps(steps: Steps, seed: int) -> Steps:
    return [(name, _seeded(step, seed)) for name, step in steps]
