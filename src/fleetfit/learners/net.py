"""The learner of nets. Each fold is encoded once for all candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from fleetfit.data.encoding import Encoder
from fleetfit.engines.nets.examples import Examples
from fleetfit.engines.nets.state import StopFlag
from fleetfit.errors import unknown_name
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.memory import FoldCache, remembering
from fleetfit.learners.net_fitting import (
    Fitting,
    NetSettings,
    Prepared,
    class_factors,
    prepare,
    seed_of,
)
from fleetfit.learners.net_parameters import NetParameters
from fleetfit.learners.problem import Problem
from fleetfit.records import FINAL, Stop, Task

_MAX_ENCODERS_KEPT = 32
_MAX_WATCHED_ROWS = 10_000


@dataclass(frozen=True)
class EncodedFold:
    """Row numbers here are positions in `prepared.examples`."""

    prepared: Prepared
    train: np.ndarray
    watched: np.ndarray  # for early stopping
    val: np.ndarray


class NetLearner(Learner):
    """Fits the nets that differ from `params`, or else from the defaults, by a candidate's parameters."""

    def __init__(self, problem: Problem, params: Mapping[str, Any] | None = None) -> None:
        super().__init__(problem)
        self._params = NetParameters().get_params(deep=False) | dict(params or {})
        self._folds = FoldCache(problem.memory, _size_of)
        # These outlast the folds, so that one which was evicted is encoded again but not learned again.
        self._encoders: FoldCache[Encoder] = remembering(_MAX_ENCODERS_KEPT)
        self._unencoded: dict[float, Examples] = {}  # by scale: inputs that are the table's own numbers

    def model(self, task: Task, settings: NetSettings, fitting: Fitting) -> Any:
        return fitting.model()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unencoded": {}}

    def folds_at_once(self) -> int:
        return self._folds.capacity()

    def start(self, task: Task) -> "NetFit":
        settings = self.settings(task)
        fold = self.encoded_fold(task, settings)
        if task.fold == FINAL:
            return self._start_final(task, settings, fold)
        is_only_fit = len(self.problem.folds) == 1 and not task.candidate.params
        log_dir = settings.params["log_dir"] if is_only_fit else None
        recipe, layers = (
            settings.recipe_for(fold.prepared, len(fold.train)),
            settings.initial_layers(fold.prepared),
        )
        fitting = Fitting(recipe, layers, fold.prepared, fold.train, fold.watched, log_dir)
        return NetFit(fold, fitting, recipe.epochs, partial(self.model, task, settings))

    def settings(self, task: Task) -> NetSettings:
        params = self._params | dict(task.candidate.params)
        if len(params) > len(self._params):
            raise unknown_name("net parameter", list(params)[len(self._params)], self._params)
        seed = task.seed if params["random_state"] is None else seed_of(params["random_state"])
        return NetSettings.of(params, self.problem.data.classes is not None, seed)

    def encoded_fold(self, task: Task, settings: NetSettings) -> EncodedFold:
        splits_again = self.problem.honest and settings.recipe.patience is not None and task.fold != FINAL
        fraction = settings.params["validation_fraction"] if splits_again else None
        class_weight = repr(settings.params["class_weight"])
        key = task.fold, task.candidate.share, fraction, settings.encoding, class_weight
        return self._folds.get((key, settings.loss), lambda: self._encode(task, settings, fraction, key))

    def _start_final(self, task: Task, settings: NetSettings, fold: EncodedFold) -> "NetFit":
        """All rows train, for as long as was best on the folds.

        The last epoch may be an unlucky one, so the weights kept are those with the lowest loss on a sample
        of the rows.
        """
        stops_early = settings.recipe.patience is not None
        epochs = task.steps if stops_early and task.steps else settings.recipe.epochs
        patience, val = (epochs, fold.watched) if stops_early else (None, None)
        recipe = settings.recipe_for(fold.prepared, len(fold.train), patience=patience, min_delta=0.0)
        layers, log_dir = settings.initial_layers(fold.prepared), settings.params["log_dir"]
        fitting = Fitting(recipe, layers, fold.prepared, fold.train, val, log_dir, val_rows_are_unseen=False)
        return NetFit(fold, fitting, epochs, partial(self.model, task, settings))

    def _encode(
        self, task: Task, settings: NetSettings, stopping_fraction: float | None, key: Any
    ) -> EncodedFold:
        data = self.problem.data
        train, val = self.problem.split(task)
        watched = train[:: -(-len(train) // _MAX_WATCHED_ROWS)] if task.fold == FINAL else val
        if stopping_fraction is not None:
            train, watched = self.problem.stopping_split(task, stopping_fraction)
        encoder = self._encoders.get(key, partial(Encoder.learn, data.table, train, settings.encoding))
        target = settings.learn_target(data, train)
        factors = class_factors(data, train, settings.params["class_weight"])
        if encoder.passes_through:
            prepared = prepare(data, encoder, target, factors, self._unencoded.get(encoder.scale))
            self._unencoded.setdefault(encoder.scale, prepared.examples)
            return EncodedFold(prepared, train, watched, val)
        if task.candidate.share < 1:
            used = np.flatnonzero(np.bincount(np.concatenate([train, watched, val])))
            data = replace(data, X=None, y=None).take(used)
            train, watched, val = (np.searchsorted(used, rows) for rows in (train, watched, val))
        return EncodedFold(prepare(data, encoder, target, factors), train, watched, val)


class NetFit(Fit):
    def __init__(
        self, fold: EncodedFold, fitting: Fitting, epochs: int, model_of: Callable[[Fitting], Any]
    ) -> None:
        self._fold, self._fitting, self._model_of = fold, fitting, model_of
        self.total_steps = epochs
        self._flag = StopFlag()
        self._heeded: Stop | None = None

    def advance(self, until: int | None, stop: Stop) -> None:
        if stop is not self._heeded:
            self._heeded = stop
            stop.on_set(self._flag.set)
        self._fitting.advance(min(until or self.total_steps, self.total_steps), self._flag)
        training = self._fitting.training
        self.step, self.best_step = training.epoch, training.best_epoch
        self.finished = training.finished or self.step >= self.total_steps

    def predictions(self) -> np.ndarray:
        return self._predictions_on(self._fold.val)

    def training_predictions(self) -> np.ndarray | None:
        """None if some of the training rows were kept back, to stop on."""
        return self._predictions_on(self._fold.train) if self._fold.watched is self._fold.val else None

    def model(self) -> Any:
        return self._model_of(self._fitting)

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fitting.history()

    def _predictions_on(self, rows: np.ndarray) -> np.ndarray:
        target = self._fold.prepared.target
        outputs = self._fitting.training.outputs(rows, softmax=target is None)
        return outputs if target is None else target.decode(outputs)


def _size_of(fold: EncodedFold) -> int:
    examples = fold.prepared.examples
    shared = examples.inputs.nbytes if fold.prepared.encoder.passes_through else 0
    return examples.nbytes - shared + fold.train.nbytes + fold.val.nbytes


class NetEstimatorLearner(NetLearner):
    """Its models are fitted clones of a `NetClassifier` or `NetRegressor`."""

    def __init__(self, problem: Problem, estimator: Any) -> None:
        super().__init__(problem, {name: getattr(estimator, name) for name in NetParameters().get_params()})
        self._estimator = clone(estimator)

    def model(self, task: Task, settings: NetSettings, fitting: Fitting) -> Any:
        return clone(self._estimator).set_params(**task.candidate.params).adopt(self.problem.data, fitting)
