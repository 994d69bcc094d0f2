"""Starting a run, or checking that a stored one is the same experiment before it goes on."""

import platform
import secrets
import time
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from fleetfit import __version__
from fleetfit.errors import InputError
from fleetfit.evaluate.problem import Problem
from fleetfit.store.fingerprint import fingerprint, folds_fingerprint
from fleetfit.store.run import RunStore

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "lightgbm", "optuna")
_SEED_LIMIT = 2**31


def run_seed(store: RunStore, random_state: Any) -> int:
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


def claim(
    store: RunStore,
    problem: Problem,
    *,
    estimator: str,
    settings: Mapping[str, str] | None = None,
    **notes: Any,
) -> None:
    """Write the run's description, unless its recorded trials could not be compared with new ones.

    `settings` are the estimator's fixed parameters, as text. Further notes, such as the space, may change
    from one sitting to the next.
    """
    identity = _identity(problem, is_stored=store.folder is not None)
    identity |= {"estimator": estimator, "settings": dict(settings or {})}
    if store.has_trials() and (reason := _difference(store, identity)):
        raise InputError(
            f"Cannot resume the run in {store.folder}: {reason}. Use another folder for a new run."
        )
    if any(store.get(name) != value for name, value in notes.items()):
        notes["stop_reason"] = None
    classes = None if problem.classes is None else [_as_json(label) for label in problem.classes.tolist()]
    task = "classification" if classes else "other" if problem.truth is None else "regression"
    origin = {"versions": store.get("versions") or _versions(), "created": store.get("created", time.time())}
    store.put(**identity, **notes, task=task, classes=classes, n_rows=len(problem.rows), **origin)


def _identity(problem: Problem, is_stored: bool) -> dict[str, Any]:
    """A run that is not stored cannot be resumed, so it is spared the fingerprints."""
    data = problem.X, problem.y, problem.weights, problem.rows.groups, problem.rows.times, problem.fit_params
    return {
        "data_fingerprint": fingerprint(data) if is_stored else None,
        "seed": problem.seed,
        "n_folds": len(problem.folds),
        "folds_fingerprint": folds_fingerprint(problem.folds) if is_stored else None,
        "metric": problem.scoring.describe(),
        "honest": problem.honest,
    }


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
        if (old := store.get(name)) != identity[name]:
            return reason.format(old=_worded(old), new=_worded(identity[name]))
    before = store.get("settings", {})
    for name, new in identity["settings"].items():
        if before.get(name, new) != new:
            return f"its trials have {name}={before[name]}, not {new}"
    return None


def _worded(note: Any) -> Any:
    """A metric by its name and positive class; anything else as it is."""
    if not isinstance(note, dict):
        return note
    return note["name"] + (f" of {note['positive']!r}" if "positive" in note else "")


def _as_json(label: Any) -> Any:
    return label if isinstance(label, str | int | float) else str(label)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"fleetfit": __version__, "python": platform.python_version(), **libraries}
