"""The learner of any scikit-learn estimator. Leading steps that a candidate leaves alone are shared."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fleetfit.data.dataset import Dataset
from fleetfit.data.table import count_bytes, take_rows
from fleetfit.evaluate.metrics import WEIGHTS
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.estimator_fits import Inputs, configured, is_lightgbm, plain_or_staged_fit, seeded
from fleetfit.learners.mapped import FileCache, is_among_workers, release_search_pages
from fleetfit.learners.memory import FoldCache, release_free_memory
from fleetfit.learners.problem import Problem, on_rows
from fleetfit.records import FINAL, Task

Steps = list[tuple[str, Any]]


class _Shared(NamedTuple):
    """Fitted leading steps, and what they make of a fold's rows."""

    steps: Steps
    train: Any
    val: Any

    def count_bytes(self) -> int:
        return count_bytes((self.train, self.val))


class EstimatorLearner(Learner):
    """Clones of an estimator or pipeline, given each candidate's parameters."""

    interruptible = False

    def __init__(self, problem: Problem, estimator: Any) -> None:
        super().__init__(problem)
        self._estimator = clone(estimator)
        self._in_memory = FoldCache(problem.memory, _Shared.count_bytes)
        self._in_files = FileCache(problem.memory.cache_bytes)
        self._text_labels = _text_labels(problem.data)
        self._boosting: Any = None

    def folds_at_once(self) -> int:
        return self._in_memory.capacity()

    def start(self, task: Task) -> Fit:
        model, n_shared = self._configured(task)
        fold = self.problem.split(task)
        y = self._target(task, model, fold.train)
        fit_params = self._fit_params(model, fold.train)
        if not _can_take_apart(model, fit_params):
            raw = self._shared(task, [], y, fit_params)
            return self._fit(
                task,
                seeded(clone(model) if n_shared else model, task.seed),
                Inputs(raw.train, raw.val, y, fit_params),
                0,
            )
        *transformers, (name, final) = model.steps
        shared = self._shared(task, transformers[:n_shared], y, fit_params)
        own = _transform(_seeded_steps(transformers[n_shared:], task.seed), shared, y, fit_params)
        inputs = Inputs(own.train, own.val, y, _params_of(name, fit_params), own.steps, name)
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

    def _fit(self, task: Task, model: Any, inputs: Inputs, key: int | None) -> Fit:
        if not is_lightgbm(model):
            return plain_or_staged_fit(self.problem, task, model, inputs)
        from fleetfit.learners.lightgbm_estimator import LightGBMEstimatorLearner

        self._boosting = self._boosting or LightGBMEstimatorLearner(self.problem, model)
        return self._boosting.start_last_step(task, model, inputs, key)

    def _target(self, task: Task, model: Any, rows: np.ndarray) -> Any:
        data = self.problem.data
        if self._text_labels is None or task.fold == FINAL or not _is_all_scikit_learn(model):
            return take_rows(data.y, rows)
        return self._text_labels[data.encoded[rows]]

    def _features(self, task: Task, rows: np.ndarray) -> Any:
        features = self.problem.features(task, rows) if len(rows) else None
        if self._in_memory.is_strict():
            release_search_pages()
        return features

    def _shared(self, task: Task, steps: Steps, y: Any, fit_params: Mapping[str, Any]) -> _Shared:
        """The caller may write to the rows, since a later step may work in place."""

        def build() -> _Shared:
            rows = self.problem.split(task)
            return _transform(
                _seeded_steps(clone(steps, safe=False), self.problem.seed % 2**31),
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
        return _Shared(shared.steps, deepcopy(shared.train), deepcopy(shared.val))

    def _fit_params(self, model: Any, rows: np.ndarray) -> dict[str, Any]:
        """The user's fit parameters on these rows, and weights, groups and times for the last step."""
        data, given = self.problem.data, dict(self.problem.fit_params)
        if not is_routing():  # With it, those that were requested are among the fit parameters.
            prefix, final = final_step(model)
            for name, values in ((WEIGHTS, data.weights), ("groups", data.groups), ("times", data.times)):
                if values is not None and (name == WEIGHTS or has_fit_parameter(final, name)):
                    given.setdefault(prefix + name, values)
        return on_rows(given, rows, len(data))


def final_step(model: Any) -> tuple[str, Any]:
    """The estimator at the end of a pipeline, and the prefix of its parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return prefix, model


def is_routing() -> bool:
    return sklearn.get_config()["enable_metadata_routing"]


def _text_labels(data: Dataset) -> np.ndarray | None:
    """The classes as NumPy's text. Every fit of a classifier sorts its labels, and Python's sort slowly."""
    classes = data.classes
    if classes is None or np.ndim(data.y) != 1:
        return None
    return classes.astype(str) if all(isinstance(each, str) and len(each) <= 32 for each in classes) else None


def _is_all_scikit_learn(model: Any) -> bool:
    """Another library's estimator may rely on getting the target as the user gave it."""
    parts = (each for each in (model, *model.get_params().values()) if hasattr(each, "fit"))
    return all(type(each).__module__.startswith("sklearn.") for each in parts)


def _can_take_apart(model: Any, fit_params: Mapping[str, Any]) -> bool:
    """Whether fitting the steps one by one is just what the pipeline would do."""
    if (fit_params and is_routing()) or type(model) is not Pipeline or not hasattr(model.steps[-1][1], "fit"):
        return False
    prefixes = tuple(f"{name}__" for name, _ in model.steps)
    return all(name.startswith(prefixes) for name in fit_params)


def _count_untouched(steps: Steps, params: Mapping[str, Any]) -> int:
    positions = {name: position for position, (name, _) in enumerate(steps)}
    return min((positions.get(name.partition("__")[0], 0) for name in params), default=len(steps) - 1)


def _transform(steps: Steps, before: _Shared, y: Any, fit_params: Mapping[str, Any]) -> _Shared:
    """Fit more steps on the training rows, and pass both sets of rows through them."""
    earlier, train, val = before
    del before  # so that each step's input is freed once it is used
    for name, step in steps:
        if step is None or isinstance(step, str):  # "passthrough"
            continue
        params = _params_of(name, fit_params)
        if hasattr(step, "fit_transform"):
            train = step.fit_transform(train, y, **params)
        else:
            train = step.fit(train, y, **params).transform(train)
        val = None if val is None else step.transform(val)
    return _Shared([*earlier, *steps], train, val)


def _params_of(step_name: str, fit_params: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{step_name}__"
    return {name.removeprefix(prefix): value for name, value in fit_params.items() if name.startswith(prefix)}


def _seeded_steps(steps: Steps, seed: int) -> Steps:
    return [(name, seeded(step, seed)) for name, step in steps]
