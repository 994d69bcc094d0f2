"""Nets as a model family: the table is made once, and each fold is encoded once for all candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fleetfit.data.encoding import Encoder
from fleetfit.data.features import Features
from fleetfit.data.table import Table
from fleetfit.data.targets import quantity_array
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.cache import FoldCache, cache_for
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.nets.base import BaseNet
from fleetfit.nets.dataset import Dataset, Prepared
from fleetfit.nets.examples import Examples
from fleetfit.nets.fitting import Fitting
from fleetfit.nets.settings import NetSettings, seed_of
from fleetfit.nets.state import StopFlag
from fleetfit.records import FINAL, Task

_MOST_ENCODERS_KEPT = 32
_MOST_WATCHED_ROWS = 10_000


@dataclass(frozen=True)
class EncodedFold:
    """Row numbers here are positions in `prepared.examples`."""

    prepared: Prepared
    train: np.ndarray
    val: np.ndarray
    held: np.ndarray


class NetFamily:
    """Fits the nets that differ from `estimator` by a candidate's parameters.

    `prepared` is the problem's features and table, if the caller has made them already.
    `cache_bytes` limits the encoded folds, those in use included.
    """

    interruptible = True

    def __init__(
        self,
        estimator: BaseNet,
        problem: Problem,
        prepared: tuple[Features, Table] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        self._type, self._params = type(estimator), estimator.get_params(deep=False)
        self._problem = problem
        self._features, table = prepared or Features.learn(problem.X)
        self._dataset = Dataset(
            table, _truth(problem, is_classifier(estimator)), problem.classes, problem.weights
        )
        self._folds = cache_for(table, _size_of, cache_bytes)
        # These outlast the folds, so that one which was evicted is encoded again but not learned again.
        self._encoders: FoldCache[Encoder] = FoldCache(_MOST_ENCODERS_KEPT, _one)
        self._unencoded: dict[float, Examples] = {}  # by scale: inputs that are the table's own numbers

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unencoded": {}}

    def folds_at_once(self) -> int:
        return self._folds.capacity()

    def start(self, task: Task) -> "NetFit":
        settings = self.settings(task)
        fold = self.encoded_fold(task, settings)
        if task.fold == FINAL:
            return self._start_final(settings, fold, task.steps)
        is_only_fit = len(self._problem.folds) == 1 and not task.candidate.params
        log_dir = settings.params["log_dir"] if is_only_fit else None
        recipe, layers = (
            settings.recipe_for(fold.prepared, len(fold.train)),
            settings.initial_layers(fold.prepared),
        )
        fitting = Fitting(recipe, layers, fold.prepared, fold.train, fold.val, log_dir)
        return NetFit(self, settings, fold, fitting, recipe.epochs)

    def settings(self, task: Task) -> NetSettings:
        params = self._params | dict(task.candidate.params)
        if len(params) > len(self._params):
            raise unknown_name("net parameter", list(params)[len(self._params)], self._params)
        seed = task.seed if params["random_state"] is None else seed_of(params["random_state"])
        return NetSettings.of(params, self._dataset.classes is not None, seed)

    def encoded_fold(self, task: Task, settings: NetSettings) -> EncodedFold:
        splits_again = self._problem.honest and settings.recipe.patience is not None and task.fold != FINAL
        fraction = settings.params["validation_fraction"] if splits_again else None
        class_weight = repr(settings.params["class_weight"])
        key = task.fold, task.candidate.share, fraction, settings.encoding, class_weight
        return self._folds.get(key, lambda: self._encode(task, settings, fraction, key))

    def estimator(self, settings: NetSettings, fitting: Fitting) -> BaseNet:
        return self._type(**settings.params).adopt(self._features, self._dataset.classes, fitting)

    def _start_final(self, settings: NetSettings, fold: EncodedFold, best_epoch: int | None) -> "NetFit":
        """All rows train, for as long as was best on the folds.

        The last epoch may be an unlucky one, so the weights kept are those with the lowest loss on a sample
        of the rows.
        """
        stops_early = settings.recipe.patience is not None
        epochs = best_epoch if stops_early and best_epoch else settings.recipe.epochs
        patience, val = (epochs, fold.val) if stops_early else (None, None)
        recipe = settings.recipe_for(fold.prepared, len(fold.train), patience=patience, min_delta=0.0)
        layers, log_dir = settings.initial_layers(fold.prepared), settings.params["log_dir"]
        fitting = Fitting(recipe, layers, fold.prepared, fold.train, val, log_dir, val_rows_are_unseen=False)
        return NetFit(self, settings, fold, fitting, epochs)

    def _encode(
        self, task: Task, settings: NetSettings, stopping_fraction: float | None, key: Any
    ) -> EncodedFold:
        train, held = self._problem.split(task)
        val = train[:: -(-len(train) // _MOST_WATCHED_ROWS)] if task.fold == FINAL else held
        if stopping_fraction is not None:
            train, val = self._problem.stopping_split(task, stopping_fraction)
        dataset = self._dataset
        encoder = self._encoders.get(key, partial(Encoder.learn, dataset.table, train, settings.encoding))
        target = dataset.learn_target(train, settings.encoding)
        class_factors = dataset.class_factors(train, settings.params["class_weight"])
        if encoder.passes_through:
            prepared = dataset.prepare(encoder, target, class_factors, self._unencoded.get(encoder.scale))
            self._unencoded.setdefault(encoder.scale, prepared.examples)
            return EncodedFold(prepared, train, val, held)
        if task.candidate.share < 1:
            used = np.flatnonzero(np.bincount(np.concatenate([train, val, held])))
            dataset = dataset.take(used)
            train, val, held = (np.searchsorted(used, rows) for rows in (train, val, held))
        return EncodedFold(dataset.prepare(encoder, target, class_factors), train, val, held)


class NetFit(Fit):
    def __init__(
        self, family: NetFamily, settings: NetSettings, fold: EncodedFold, fitting: Fitting, epochs: int
    ) -> None:
        self._family, self._settings, self._fold, self._fitting = family, settings, fold, fitting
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
        return self._predictions_on(self._fold.held)

    def training_predictions(self) -> np.ndarray:
        """On the rows that `Problem.split` gives for training, unless the problem is `honest`."""
        return self._predictions_on(self._fold.train)

    def model(self) -> Any:
        return self._family.estimator(self._settings, self._fitting)

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fitting.history()

    def _predictions_on(self, rows: np.ndarray) -> np.ndarray:
        target = self._fold.prepared.target
        outputs = self._fitting.training.outputs(rows, softmax=target is None)
        return outputs if target is None else target.decode(outputs)


def _truth(problem: Problem, is_classification: bool) -> np.ndarray:
    if not is_classification:
        return quantity_array(problem.y)
    if problem.truth is None or problem.classes is None or len(problem.classes) < 2:
        raise InputError("A net classifier needs a target of one column with at least two classes.")
    return problem.truth.astype(np.int32, copy=False)


def _size_of(fold: EncodedFold) -> int:
    examples = fold.prepared.examples
    shared = examples.inputs.nbytes if fold.prepared.encoder.passes_through else 0
    return examples.nbytes - shared + fold.train.nbytes + fold.held.nbytes


def _one(encoder: Encoder) -> int:
    return 1
