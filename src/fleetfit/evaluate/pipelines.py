"""Any scikit-learn estimator as a model family. Leading steps that a candidate leaves alone are shared."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fleetfit.evaluate.cache import cache_for, cache_limit, count_bytes, release_free_memory
from fleetfit.evaluate.estimators import Inputs, configured, plain_or_staged_fit, seeded
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.mapped import FileCache, is_among_workers, release_search_pages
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
        self._in_memory = cache_for(problem.X, _Shared.count_bytes, self._cache_bytes)
        self._in_files = FileCache(self._cache_bytes)
        self._text_labels = _text_labels(problem)
        self._boosting: Any = None

    def folds_at_once(self) -> int:
        return self._in_memory.capacity()

    def start(self, task: Task) -> Fit:
        model, n_shared = self._configured(task)
        fold = self._problem.split(task)
        y = self._target(task, fold.train)
        fit_params = self._fit_params(model, fold.train)
        if not _can_take_apart(model, fit_params):
            raw = self._shared(task, [], y, fit_params)
            return self._fit(
                task,
                seeded(clone(model) if n_shared else model, task.seed),
                Inputs(raw.train, raw.held, y, fit_params),
                (),
            )
        *transformers, (name, final) = model.steps
        shared = self._shared(task, transformers[:n_shared], y, fit_params)
        own = _transform(_seeded_steps(transformers[n_shared:], task.seed), shared, y, fit_params)
        inputs = Inputs(own.train, own.held, y, _params_of(name, fit_params), own.steps, name)
        source_key = n_shared if n_shared == len(transformers) else None
        return self._fit(task, seeded(final, task.seed), inputs, source_key)

    def _configured(self, task: Task) -> tuple[Any, int]:
        """The candidate's model, and how many leading steps it shares. Those are not yet cloned."""
        estimator = self._estimator
        n_shared = (
            _count_untouched(estimator.steps, task.candidate.params) if type(estimator) is Pipeline else 0
        )
        if not n_shared:
            return configured(estimator, task), 0
        model = copy(estimator)
        model.steps = [*estimator.steps[:n_shared], *configured(estimator[n_shared:], task).steps]
        return model, n_shared

    def _fit(self, task: Task, model: Any, inputs: Inputs, source_key: Any) -> Fit:
        if type(model).__module__.startswith("lightgbm."):
            from fleetfit.evaluate.lightgbm_estimators import LightGBMStarter

            self._boosting = self._boosting or LightGBMStarter(
                self._problem, self._cache_bytes, self._stop_boosting
            )
            return self._boosting.start(task, model, inputs, source_key)
        return plain_or_staged_fit(self._problem, task, model, inputs)

    def _target(self, task: Task, rows: np.ndarray) -> Any:
        if self._text_labels is None or task.fold == FINAL:
            return take_rows(self._problem.y, rows)
        return self._text_labels[take_rows(self._problem.truth, rows)]

    def _features(self, task: Task, rows: np.ndarray) -> Any:
        features = self._problem.features(task, rows) if len(rows) else None
        if self._in_memory.is_strict():
            release_search_pages()
        return features

    def _shared(self, task: Task, steps: Steps, y: Any, fit_params: Mapping[str, Any]) -> _Shared:
        """The caller may write to the rows, since a later step may work in place."""

        def build() -> _Shared:
            rows = self._problem.split(task)
            return _transform(
                _seeded_steps(clone(steps, safe=False), self._problem.seed % 2**31),
                _Shared([], *(self._features(task, each) for each in rows)),
                y,
                fit_params,
            )

        key, is_large = (task.fold, task.candidate.share, len(steps)), self._in_memory.is_strict()
        if is_large:
            self._in_memory.clear()
            release_free_memory()
        if task.fold == FINAL or not (steps or (is_large and is_among_workers())):
            return build()
        if is_large or is_among_workers():
            return self._in_files.get(key, build, one_at_a_time=is_large)
        shared = self._in_memory.get(key, build)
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


def _text_labels(problem: Problem) -> np.ndarray | None:
    """The classes as NumPy's text. Every fit of a classifier sorts its labels, and Python's sort slowly."""
    classes = problem.classes
    if classes is None or np.ndim(problem.y) != 1:
        return None
    return classes.astype(str) if all(isinstance(each, str) and len(each) <= 32 for each in classes) else None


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
    earlier, train, held = before
    del before  # so that each step's input is freed once it is used
    for name, step in steps:
        if step is None or isinstance(step, str):  # "passthrough"
            continue
        params = _params_of(name, fit_params)
        if hasattr(step, "fit_transform"):
            train = step.fit_transform(train, y, **params)
        else:
            train = step.fit(train, y, **params).transform(train)
        held = None if held is None else step.transform(held)
    return _Shared([*earlier, *steps], train, held)


def _params_of(step_name: str, fit_params: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{step_name}__"
    return {name.removeprefix(prefix): value for name, value in fit_params.items() if name.startswith(prefix)}


def _seeded_steps(steps: Steps, seed: int) -> Steps:
    return [(name, seeded(step, seed)) for name, step in steps]
