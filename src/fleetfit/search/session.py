"""One run, from opening its record to saving its model. Every kind of search goes through a `Session`."""

import platform
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from fleetfit import __version__
from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold
from fleetfit.engines.threads import IdleCores
from fleetfit.errors import InputError
from fleetfit.evaluate.scoring import Scoring
from fleetfit.io.limits import count_workers
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.memory import release_free_memory
from fleetfit.learners.problem import Problem
from fleetfit.models.storage import MODEL_FOLDER, check_storable, is_intact, save_model
from fleetfit.records import RunRecord
from fleetfit.search.admission import admitted
from fleetfit.search.budget import Budget, check_limits
from fleetfit.search.loop import Loop, Sampling
from fleetfit.search.refit import GRACE_SECONDS, SECONDS_AFTER_CTRL_C
from fleetfit.store.fingerprint import Default, fingerprint, folds_fingerprint
from fleetfit.store.run import Folder, RunStore
from fleetfit.workers.base import Evaluator
from fleetfit.workers.choice import cores_each, open_workers

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "lightgbm", "optuna")
_SEED_LIMIT = 2**31
_NETS_IN_FIRST_WAVE = 256
_DEFAULT_FOLDS, _DEFAULT_HOLDOUT, _MAX_ROWS_FOR_TIMED_FOLDS = 5, 0.1, 100_000


class Session:
    """A run's record, seed, clock and workers, for the time of a `with` block. Arguments are as in SearchCV.

    A search calls `problem`, `claim`, `search`, perhaps `save`, and `finish`, in that order.
    Inside the block, SIGTERM acts like Ctrl-C.

    Attributes
    ----------
    cores : IdleCores
        For a fit that runs alone on this machine.
    checks_data : bool
        False if the caller has made sure by itself that a resumed run has the same data.
    """

    store: RunStore
    budget: Budget
    seed: int
    loop: Loop

    def __init__(
        self,
        out: Folder | None = None,
        *,
        n_trials: int | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        n_jobs: int | None = None,
        client: Any = None,
        verbose: int | None = 0,
        random_state: Any = None,
    ) -> None:
        check_limits(n_trials, timeout, trial_timeout)
        self.folder = None if out is None else Path(out)
        self.n_jobs, self.n_workers, self.client = n_jobs, count_workers(n_jobs), client
        self._limits, self._verbose, self._random_state = (
            (n_trials, timeout, trial_timeout),
            verbose,
            random_state,
        )
        self.cores = IdleCores(1 if client else min(self.n_workers, cores_each(1)))
        self.compile_seconds, self.checks_data = 0.0, True

    def __enter__(self) -> Self:
        with ExitStack() as opened:
            opened.enter_context(sigterm_as_ctrl_c())
            self.store = opened.enter_context(RunStore(self.folder))
            self.seed = _seed(self.store, self._random_state)
            self.budget = Budget(self.store, *self._limits)
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    @property
    def threads_each(self) -> int:
        """A worker's share of the cores."""
        return 1 if self.client else cores_each(self.n_workers)

    def compile(self, kernels: Callable[[], object]) -> None:
        """Compile or load kernels, which no time limit counts."""
        started = time.monotonic()
        with self.budget.paused():
            kernels()
        self.compile_seconds += time.monotonic() - started

    def scoring(self, scoring: Scoring, data: Dataset) -> Scoring:
        """Suited to the target. A resumed run keeps its positive class."""
        is_settled = self.store.has_trials() and "positive" not in self.store.get("metric")
        return scoring.for_target(data, picks_positive=not is_settled)

    def problem(self, data: Dataset, scoring: Scoring, folds: Sequence[Fold], **options: Any) -> Problem:
        return Problem.of(data, self.scoring(scoring, data), folds, self.seed, **options)

    def default_cv(self, data: Dataset) -> int | float:
        """Five folds, or for many rows in a limited time one holdout. A resumed run keeps its own."""
        is_hurried = self.budget.timeout is not None and len(data) > _MAX_ROWS_FOR_TIMED_FOLDS
        has_one_fold = self.store.get("n_folds") == 1 if self.store.has_trials() else is_hurried
        return _DEFAULT_HOLDOUT if has_one_fold else _DEFAULT_FOLDS

    def admit(self, problem: Problem, in_processes: bool = False, is_automatic: bool = False) -> Problem:
        """The problem with a budget of memory that fits into what is free, or an error if there is none."""
        n_workers = 1 if self.client else self.n_workers
        n_processes = (
            n_workers if in_processes and not self.client and (n_workers > 1 or self.budget.is_timed) else 0
        )
        return replace(problem, memory=admitted(problem, n_workers, n_processes, is_automatic))

    def claim(self, problem: Problem, estimator: str, settings: Mapping[str, str], **notes: Any) -> None:
        """Write the run's description, unless its recorded trials could not be compared with new ones.

        `settings` are the estimator's fixed parameters, as text. Further notes, such as the space, may change
        from one session to the next.
        """
        data, self._problem = problem.data, problem
        classes = None if data.classes is None else [_as_json(label) for label in data.classes.tolist()]
        task = "classification" if classes else "other" if data.encoded is None else "regression"
        identity = self._identity(problem) | {"estimator": estimator, "settings": dict(settings)}
        self._claim(identity, notes, task=task, classes=classes, n_rows=len(data))

    def claim_objective(self, metric: Mapping[str, Any], **notes: Any) -> None:
        """As `claim`, for a user's own function, which has no data or folds that a session could see."""
        if self.store.has_trials() and self.store.get("objective") is None:
            raise InputError(f"{self.folder} holds another kind of run. Use another folder.")
        identity = {
            "seed": self.seed,
            "n_folds": 1,
            "metric": metric,
            "estimator": "objective",
            "settings": {},
        }
        self._claim(identity, notes, task="other")

    def _claim(self, identity: Mapping[str, Any], notes: dict[str, Any], **facts: Any) -> None:
        store = self.store
        if store.has_trials() and (reason := _difference(store, identity)):
            raise InputError(f"Cannot resume the run in {self.folder}: {reason}. Use another folder.")
        if not self.is_described_by(**notes):
            notes["stop_reason"] = None
        origin = {
            "versions": store.get("versions") or _versions(),
            "settings_release": _versions()["scikit-learn"],
            "created": store.get("created", time.time()),
        }
        store.put(**identity, **notes, **facts, **origin)

    def search(self, evaluator: FitEvaluator, sampler: Sampling, **options: Any) -> Loop:
        """Run the loop, with these `options`, on the problem that was claimed. Some trial must finish."""
        if self._problem.memory.is_tight:
            release_free_memory()  # that of splitting the rows
        if evaluator.device == "cuda" and self.client is None:
            from fleetfit.engines.nets.training import compile_engine

            self.compile(partial(compile_engine, "cuda"))
        if evaluator.device == "cuda" and (sampler.is_adaptive or options.get("pruner")):
            options["first_wave"] = max(_NETS_IN_FIRST_WAVE // len(self._problem.folds), 1)
        folds_at_once = None if self.client else evaluator.folds_at_once
        return self.run_loop(
            evaluator, sampler, n_folds=len(self._problem.folds), folds_at_once=folds_at_once, **options
        )

    def run_loop(self, evaluator: Evaluator, sampler: Sampling, **options: Any) -> Loop:
        budget = self.budget
        workers = open_workers(
            evaluator, self.n_workers, self.client, budget.is_timed, budget.trial_timeout is None
        )
        with closing(workers):
            self.loop = Loop(
                sampler, workers, self.store, budget, seed=self.seed, verbose=self._verbose, **options
            )
            self.loop.run()
        self.loop.require_best()
        return self.loop

    def seconds_to_refit(self, share: float = 1.0) -> float:
        """A share of what the limit leaves after the search. If an earlier session spent it, all of it."""
        if self.store.get("stop_reason") == "interrupted":
            return SECONDS_AFTER_CTRL_C
        left = self.budget.left() if self.store.trials_added else self.budget.left_in_this_session()
        return share * (max(left, 0) + GRACE_SECONDS)

    def check_storable(self, parts: Any) -> None:
        """Raise now what saving a model that holds these would raise after the search."""
        if self.folder is not None:
            with self.budget.paused():
                check_storable(parts, self.folder / MODEL_FOLDER)

    def has_model(self) -> bool:
        return self.folder is not None and is_intact(self.folder / MODEL_FOLDER)

    def is_described_by(self, **notes: Any) -> bool:
        return all(self.store.get(name) == value for name, value in notes.items())

    def save(self, model: Any, **notes: Any) -> None:
        """`notes` say which model this is. One that they describe already is left alone, unless damaged."""
        if self.folder is not None and not (notes and self.is_described_by(**notes) and self.has_model()):
            save_model(model, self.folder / MODEL_FOLDER)
        self.store.put(**notes)

    def finish(self, reason: str) -> RunRecord:
        """Stop the clock."""
        self.budget.note(reason)
        return self.store.read()

    def _identity(self, problem: Problem) -> dict[str, Any]:
        """A run that is not stored cannot be resumed, so it is spared the fingerprints."""
        data, is_stored = problem.data, self.folder is not None
        parts = data.X, data.y, data.weights, data.rows.groups, data.rows.times, problem.fit_params
        checked = (
            None if self.checks_data or not self.store.has_trials() else self.store.get("data_fingerprint")
        )
        return {
            "data_fingerprint": checked or (fingerprint(parts) if is_stored else None),
            "seed": problem.seed,
            "n_folds": len(problem.folds),
            "folds_fingerprint": folds_fingerprint(problem.folds) if is_stored else None,
            "metric": problem.scoring.describe(),
            "honest": problem.honest,
        }


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Docker and Slurm end a job with it. A handler of the caller's own is left in place."""
    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _seed(store: RunStore, random_state: Any) -> int:
    """The seed that was given; else the stored run's; else a fresh one."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return store.get("seed", int(random_state.randint(_SEED_LIMIT - 1)))
    if isinstance(random_state, np.random.Generator):
        return store.get("seed", int(random_state.integers(_SEED_LIMIT)))
    if random_state is not None:
        raise InputError(
            f"random_state must be a whole number from 0 up, a generator or None: {random_state!r}."
        )
    return store.get("seed", secrets.randbelow(_SEED_LIMIT))


def _difference(store: RunStore, identity: Mapping[str, Any]) -> str | None:
    reasons = {
        "data_fingerprint": "it was made on other data",
        "seed": "its seed is {old}, not {new}",
        "n_folds": "it has {old} folds, not {new}",
        "folds_fingerprint": "its folds hold other rows (a splitter that shuffles needs a random_state)",
        "metric": "its metric is {old}, not {new}",
        "honest": "its fits stop early on other rows",
        "estimator": "its estimator is {old}, not {new}",
    }
    for name, reason in reasons.items():
        if (old := store.get(name)) != identity.get(name):
            return reason.format(old=_worded(old), new=_worded(identity.get(name)))
    before = store.get("settings", {})
    # A new release of scikit-learn may change its defaults, which is no change by the user.
    release = store.get("settings_release") or store.get("versions", {}).get("scikit-learn")
    for name, new in identity["settings"].items():
        if before.get(name, new) != new and not (
            isinstance(new, Default) and release != _versions()["scikit-learn"]
        ):
            return f"its trials have {name}={before[name]}, not {new}"
    return None


def _worded(note: Any) -> Any:
    """A metric by its name and positive class; anything else as it is."""
    if not isinstance(note, dict):
        return note
    if "objectives" in note or note["name"] == "value":
        signs = note.get("objectives") or {"value": note["sign"]}
        return " and ".join(
            f"the {'highest' if sign > 0 else 'lowest'} {name}" for name, sign in signs.items()
        )
    return note["name"] + (f" of {note['positive']!r}" if "positive" in note else "")


def _as_json(label: Any) -> Any:
    return label if isinstance(label, str | int | float) else str(label)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"fleetfit": __version__, "python": platform.python_version(), **libraries}
