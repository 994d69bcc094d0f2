"""The learner of nets. Each fold is encoded once for all candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone

from fleetfit.data.encoding import Encoder
from fleetfit.data.targets import TargetScale
from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.examples import Examples, Split
from fleetfit.engines.nets.formulas import racing
from fleetfit.engines.nets.race import Race
from fleetfit.engines.nets.scorer import Scorer
from fleetfit.engines.nets.training import Training
from fleetfit.engines.threads import IdleCores, training_threads
from fleetfit.errors import unknown_name
from fleetfit.evaluate.costs import BYTES_A_WEIGHT
from fleetfit.evaluate.metrics import METRICS, Metric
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
from fleetfit.records import FINAL, Candidate, Stop, Task

_MAX_ENCODERS_KEPT = 32
_MAX_CANDIDATES_KEPT = 256
_MAX_WATCHED_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class EncodedFold:
    """Row numbers here are positions in `prepared.examples`. The split's validation rows stop a net early."""

    prepared: Prepared
    split: Split
    val: np.ndarray
    watches_val: bool  # whether those are the rows of `val`
    scorer: Scorer | None  # if the engines can compute the selecting metric
    is_light: bool  # whether all folds of its size stay in the cache


class _Candidate:
    """What a candidate's folds share, since working it out takes longer than training a tiny net."""

    def __init__(self, candidate: Candidate, settings: NetSettings, is_honest: bool) -> None:
        self.candidate, self.settings, params = candidate, settings, settings.params
        splits_again = is_honest and settings.recipe.patience is not None
        self.stopping_fraction = params["validation_fraction"] if splits_again else None
        # Folds are found by these, and text hashes faster than the objects do.
        encoding = *vars(settings.encoding).values(), params["class_weight"]
        self.encoding = repr((candidate.share, self.stopping_fraction, encoding))
        self.loss = settings.loss.name, settings.loss.parameter
        self._blueprints: dict[tuple[int, int], Blueprint] = {}

    def blueprint(self, fold: EncodedFold) -> Blueprint:
        settings, prepared, rows = self.settings, fold.prepared, len(fold.split.train)
        key = prepared.encoder.width, settings.batch_size(prepared, rows)
        if (blueprint := self._blueprints.get(key)) is None:
            self._blueprints[key] = blueprint = settings.blueprint(
                settings.recipe_for(prepared, rows), prepared
            )
        return blueprint


class NetLearner(Learner):
    """Fits the nets that differ from `params`, or else from the defaults, by a candidate's parameters.

    A search's final fit, and its only one, may share each step among `cores`.
    """

    def __init__(
        self, problem: Problem, params: Mapping[str, Any] | None = None, cores: IdleCores | None = None
    ) -> None:
        super().__init__(problem)
        self._cores = cores or IdleCores()
        self._params = NetParameters().get_params(deep=False) | dict(params or {})
        self.device = "cuda" if self._params["device"] == "cuda" else "cpu"
        self._folds = FoldCache(problem.memory, _size_of)
        # These outlast the folds, so that one which was evicted is encoded again but not learned again.
        self._encoders: FoldCache[Encoder] = remembering(_MAX_ENCODERS_KEPT)
        self._unencoded: dict[float, Examples] = {}  # by scale: inputs that are the table's own numbers
        self._candidates: dict[int, _Candidate] = {}  # by identity, which each keeps from being reused

    def model(self, task: Task, fitting: Fitting) -> Any:
        return fitting.model()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unencoded": {}, "_candidates": {}}

    def folds_at_once(self) -> int:
        return self._folds.capacity()

    def start(self, task: Task) -> "NetFit":
        if task.fold == FINAL:
            return self._start_final(task)
        candidate = self._candidates.get(id(task.candidate)) or self._remembered(task.candidate)
        fold, params = self._encoded_fold(task, candidate), candidate.settings.params
        is_only_fit = not task.candidate.params and len(self.problem.folds) == 1
        threads = self._threads(params) if is_only_fit else 1
        training = Training(candidate.blueprint(fold), fold.split, _seed(task, params), threads)
        fitting = Fitting(training, fold.prepared, params["log_dir"] if is_only_fit else None)
        return NetFit(fold, fitting, training.recipe.epochs, partial(self.model, task))

    def _threads(self, params: Mapping[str, Any]) -> int:
        """A net's own `n_jobs` is a further limit."""
        idle = self._cores.count()
        return idle if params["n_jobs"] is None else min(idle, training_threads(params["n_jobs"]))

    def _settings(self, candidate: Candidate) -> NetSettings:
        params = {**self._params, **candidate.params}
        if len(params) > len(self._params):
            raise unknown_name("net parameter", list(params)[len(self._params)], self._params)
        return NetSettings.of(params, self.problem.data.classes is not None)

    def _remembered(self, candidate: Candidate) -> _Candidate:
        if len(self._candidates) >= _MAX_CANDIDATES_KEPT:
            self._candidates = {}
        settings = self._settings(candidate)
        self._candidates[id(candidate)] = shared = _Candidate(candidate, settings, self.problem.honest)
        return shared

    def _encoded_fold(self, task: Task, candidate: _Candidate) -> EncodedFold:
        key = task.fold, candidate.encoding
        encode = partial(self._encode, task, candidate.settings, candidate.stopping_fraction, key)
        return self._folds.get((key, candidate.loss), encode)

    def _start_final(self, task: Task) -> "NetFit":
        """All rows train, for as long as was best on the folds. One net is faster on the CPU.

        The last epoch may be an unlucky one, so the weights kept are those with the lowest loss on a sample
        of the rows.
        """
        settings = self._settings(task.candidate)
        settings = replace(settings, recipe=replace(settings.recipe, device="cpu"))
        fold = self._encoded_fold(task, _Candidate(task.candidate, settings, is_honest=False))
        stops_early, prepared, split = settings.recipe.patience is not None, fold.prepared, fold.split
        epochs = task.steps if stops_early and task.steps else settings.recipe.epochs
        patience = epochs if stops_early else None
        recipe = settings.recipe_for(prepared, len(split.train), patience=patience, min_delta=0.0)
        split = split if stops_early else Split(prepared.examples, split.train)
        seed, threads = _seed(task, settings.params), self._threads(settings.params)
        training = Training(settings.blueprint(recipe, prepared), split, seed, threads)
        fitting = Fitting(training, prepared, settings.params["log_dir"], val_rows_are_unseen=False)
        return NetFit(fold, fitting, epochs, partial(self.model, task))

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
        watches_val, truths, weights = watched is val, data.encoded[val], self.problem.weights_of(val)
        if encoder.passes_through:
            prepared = prepare(data, encoder, target, factors, self._unencoded.get(encoder.scale))
            self._unencoded.setdefault(encoder.scale, prepared.examples)
        else:
            if task.candidate.share < 1:
                used = np.flatnonzero(np.bincount(np.concatenate([train, watched, val])))
                data = replace(data, X=None, y=None).take(used)
                train, watched, val = (np.searchsorted(used, rows) for rows in (train, watched, val))
            prepared = prepare(data, encoder, target, factors)
        memory, examples = self.problem.memory, prepared.examples
        is_light = not memory.is_tight and 2 * examples.nbytes * len(self.problem.folds) <= memory.cache_bytes
        scorer = _scorer(self.problem.scoring.main, target, val, truths, weights) if len(val) > 1 else None
        return EncodedFold(prepared, Split(examples, train, watched), val, watches_val, scorer, is_light)


def _seed(task: Task, params: Mapping[str, Any]) -> int:
    return task.seed if params["random_state"] is None else seed_of(params["random_state"])


def _scorer(
    metric: Any, target: TargetScale | None, rows: np.ndarray, truths: np.ndarray, weights: np.ndarray | None
) -> Scorer | None:
    """For the cases in which the engines give the metric's own value."""
    is_known = isinstance(metric, Metric) and metric.name in racing.METRICS
    if not is_known or metric.formula is not METRICS[metric.name].formula:
        return None
    if target is None:
        return None if metric.needs == "values" else Scorer(metric.name, rows, truths, weights)
    if target.link != "identity" or len(target.mean) > 1:
        return None
    floor = -np.inf if target.floor is None else target.floor[0]
    scorer = Scorer(metric.name, rows, truths, weights, target.deviation[0], target.mean[0], floor)
    return scorer if scorer.record.variance > 0 else None


class NetFit(Fit):
    def __init__(
        self, fold: EncodedFold, fitting: Fitting, epochs: int, model_of: Callable[[Fitting], Any]
    ) -> None:
        self._fold, self._fitting, self._model_of = fold, fitting, model_of
        self.total_steps, self.is_light = epochs, fold.is_light
        self.training = fitting.training if fitting.log_dir is None else None

    def enter_race(self, race: Race, scores_end: bool) -> bool:
        if self.training is None or self._fold.scorer is None or self.training.job.team > 1:
            return False
        self.training.enter_race(self._fold.scorer, race, scores_end)
        return True

    def advance(self, until: int | None, stop: Stop) -> None:
        self._fitting.advance(min(until or self.total_steps, self.total_steps), stop)
        training = self._fitting.training
        self.step, self.best_step = training.epoch, training.best_epoch
        self.finished = self.step >= self.total_steps or training.finished

    def size(self) -> float:
        layers = pairwise(self._fitting.training.blueprint.widths)
        return BYTES_A_WEIGHT * sum((inputs + 1) * outputs for inputs, outputs in layers)

    def predictions(self) -> np.ndarray:
        return self._predictions_on(self._fold.val)

    def training_predictions(self) -> np.ndarray | None:
        """None if some of the training rows were kept back, to stop on."""
        return self._predictions_on(self._fold.split.train) if self._fold.watches_val else None

    def model(self) -> Any:
        return self._model_of(self._fitting)

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fitting.training.curves if self._fold.val.size else self._fitting.history()

    def _predictions_on(self, rows: np.ndarray) -> np.ndarray:
        target = self._fold.prepared.target
        outputs = self._fitting.training.outputs(rows, softmax=target is None)
        return outputs if target is None else target.decode(outputs)


def _size_of(fold: EncodedFold) -> int:
    examples = fold.prepared.examples
    shared = examples.inputs.nbytes if fold.prepared.encoder.passes_through else 0
    return (
        examples.nbytes
        - shared
        + fold.split.train.nbytes
        + (1 if fold.scorer is None else 4) * fold.val.nbytes
    )


class NetEstimatorLearner(NetLearner):
    """Its models are fitted clones of a `NetClassifier` or `NetRegressor`."""

    def __init__(self, problem: Problem, estimator: Any, cores: IdleCores | None = None) -> None:
        params = {name: getattr(estimator, name) for name in NetParameters().get_params()}
        super().__init__(problem, params, cores)
        self._estimator = clone(estimator)

    def model(self, task: Task, fitting: Fitting) -> Any:
        return clone(self._estimator).set_params(**task.candidate.params).adopt(self.problem.data, fitting)
