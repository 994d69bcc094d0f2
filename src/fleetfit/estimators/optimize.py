"""`optimize`: tune any function that is written for Optuna."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import pandas as pd

from fleetfit.errors import InputError, unknown_name
from fleetfit.estimators.base import RecordViews
from fleetfit.records import RunRecord, Trial
from fleetfit.search.callbacks import Callbacks, FinishedTrial
from fleetfit.search.failures import failure_note
from fleetfit.search.objective.sampling import ObjectiveSampling
from fleetfit.search.objective.trial import ObjectiveEvaluator
from fleetfit.search.session import Session
from fleetfit.store.frames import pareto_frame, trials_frame

_SIGNS = {"minimize": -1, "maximize": 1}
_DEFAULT_TRIALS = 100


class Study(RecordViews):
    """The result of `optimize`. Values are as the objective returned them.

    Attributes
    ----------
    best_params, best_value, best_trial
        Those of the best complete trial. With several objectives there is none: see `pareto_front`.
    trials : data frame
        A row for each trial: its `number`, `state`, `value` (or `value_0`, `value_1`, ...), `seconds`, each
        `param_` and `user_attr_`, and the `error` of one that failed.
    pareto_front : data frame
        The trials that no other beats by every objective, the best by the first one first.
    stop_reason : {"n_trials", "timeout", "exhausted", "interrupted", "callback"}
    seconds : float
    """

    def __init__(self, record: RunRecord, signs: Mapping[str, int]) -> None:
        self.record_, self._signs = record, signs
        self.stop_reason: str = record.notes["stop_reason"]
        self.seconds: float = record.notes["seconds"]

    @property
    def best_trial(self) -> FinishedTrial:
        if len(self._signs) > 1:
            raise InputError(
                "A study of several objectives has no one best trial. Choose from its pareto_front."
            )
        best = self.record_.best
        assert best is not None
        return _view(self._signs, best)

    @property
    def best_params(self) -> dict[str, Any]:
        return self.best_trial.params

    @property
    def best_value(self) -> float | None:
        return self.best_trial.value

    @cached_property
    def trials(self) -> pd.DataFrame:
        frame = trials_frame(self.record_).drop(columns=["score", "estimate", "folds"])
        leading = ["number", "state", *self._signs]
        return frame[[*leading, *frame.columns.difference(leading, sort=False)]]

    @cached_property
    def pareto_front(self) -> pd.DataFrame:
        return pareto_frame(self.record_)

    def __repr__(self) -> str:
        several = len(self._signs) > 1
        outcome = (
            f"{len(self.pareto_front)} on the Pareto front"
            if several
            else f"best value {self.best_value:.6g}"
        )
        return f"<Study of {len(self.record_.trials):,} trials, {outcome}>"


def optimize(
    objective: Callable[[Any], Any],
    *,
    direction: str | None = None,
    directions: Sequence[str] | None = None,
    sampler: Any = "auto",
    n_trials: int | None = None,
    timeout: float | None = None,
    trial_timeout: float | None = None,
    prune: bool = True,
    n_jobs: int | None = 1,
    client: Any = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    random_state: Any = None,
    verbose: int | None = None,
) -> Study:
    """Search the parameters that a function asks for. After Ctrl-C it returns the trials so far.

    Parameters
    ----------
    objective : callable
        Takes a trial, as for Optuna, and returns a number, or one for each of `directions`.
    direction : {"minimize", "maximize"}, default=None
        None minimises.
    directions : list of str, default=None
        For several objectives.
    sampler : {"auto", "grid", "random", "sobol", "tpe", "de"} or Optuna sampler, default="auto"
    n_trials : int, default=None
        The total for the run, pruned and failed trials included. With no limit at all it is 100, or a whole
        grid.
    timeout : float, default=None
        Seconds for the whole run. A trial that is still running then is ended, and not recorded.
    trial_timeout : float, default=None
        Seconds after which a trial is ended and recorded as failed.
    prune : bool, default=True
        Whether `trial.should_prune()` ever says yes.
    n_jobs : int or None, default=1
        Trials at a time. None is one for each core. With several, or with a time limit, they run in
        processes.
    client : distributed.Client or str, default=None
        Run the trials on this Dask cluster, or on the one whose scheduler has this address.
    callbacks : list of callable, default=None
        Each is called with every `FinishedTrial`, once it is recorded. One that returns True ends the search.
    out : path, default=None
        A folder for the record. The same call on the same folder resumes.
    random_state : int or generator, default=None
        Seeds the sampler. None is the stored run's seed, or a fresh one.
    verbose : int, default=None
        Whether to show progress on standard error. By default, only on a terminal or in a notebook.

    Returns
    -------
    Study

    Examples
    --------
    >>> import fleetfit
    >>> def objective(trial):
    ...     return (trial.suggest_float("x", -5, 5) - 2) ** 2
    >>> round(fleetfit.optimize(objective, n_trials=60, random_state=0).best_params["x"])
    2
    """
    if not callable(objective):
        raise InputError(f"objective must be a function that takes a trial, not {objective!r}.")
    if not isinstance(prune, bool):
        raise InputError(f"prune is True or False, not {prune!r}. The rule is that of Optuna's MedianPruner.")
    signs = _signs(direction, directions)
    (name, sign), several = next(iter(signs.items())), list(signs) if len(signs) > 1 else []
    kind = sampler if isinstance(sampler, str) else type(sampler).__name__
    if n_trials is None and timeout is None and kind not in ("grid", "GridSampler", "BruteForceSampler"):
        n_trials = _DEFAULT_TRIALS
    limits: dict[str, Any] = {"n_trials": n_trials, "timeout": timeout, "trial_timeout": trial_timeout}
    with Session(
        out, **limits, n_jobs=n_jobs, client=client, verbose=verbose, random_state=random_state
    ) as session:
        after_trial = Callbacks(callbacks, partial(_view, signs), lambda: session.loop.best)
        sampling = ObjectiveSampling(
            sampler, session.store, session.seed, several, prune, timeout is not None
        )
        session.claim_objective(
            {"name": name, "sign": sign} | ({"objectives": signs} if several else {}),
            objective=getattr(objective, "__name__", type(objective).__name__),
            sampler=kind,
        )
        session.n_workers = min(session.n_workers, n_trials or session.n_workers)
        evaluator = ObjectiveEvaluator(objective, signs)
        loop = session.run_loop(
            evaluator, sampling, n_folds=1, on_trial=sampling.observe, after_trial=after_trial
        )
        study = Study(session.finish(loop.reason), signs)
    if session.store.trials_added and (note := failure_note(study.record_.trials)):
        warnings.warn(note, stacklevel=2)
    return study


def _signs(direction: Any, directions: Any) -> dict[str, int]:
    """Optuna's `StudyDirection` has the same names."""
    if direction is not None and directions is not None:
        raise InputError("Give direction or directions, not both.")
    given = [direction or "minimize"] if directions is None else directions
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f'directions must be a list such as ["maximize", "minimize"], not {given!r}.')
    words = [str(getattr(each, "name", each)).lower() for each in given]
    for word in words:
        if word not in _SIGNS:
            raise unknown_name("direction", word, _SIGNS)
    return {f"value_{at}" if len(words) > 1 else "value": _SIGNS[word] for at, word in enumerate(words)}


def _view(signs: Mapping[str, int], trial: Trial) -> FinishedTrial:
    params = {name: tuple(each) if isinstance(each, list) else each for name, each in trial.params.items()}
    return FinishedTrial.of(trial, params, signs)
