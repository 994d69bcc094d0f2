"""Bringing back the members of a resumed run."""

import logging
from collections.abc import Callable, Container

from fleetfit.automl.pool import Pool
from fleetfit.records import Candidate, Trial
from fleetfit.search.refit import Refit
from fleetfit.store.run import RunStore

# Members of an earlier version read another table, or hold training rows, so they are trained again.
_MEMBERS_VERSION = 2

log = logging.getLogger("fleetfit")


def may_hold_training_rows(store: RunStore) -> bool:
    """Whether an earlier release made its blend, so that the members must be trained again."""
    return store.get("blend") is not None and store.get("members_version") is None


def restore_members(
    pool: Pool,
    store: RunStore,
    refit: Refit,
    families: Container[str],
    loss_of: Callable[[Trial], float],
    is_bounded: bool,
) -> None:
    """Trials that the blend may need are trained again if their models are gone or damaged."""
    trials = [trial for trial in store.trials() if trial.state == "complete"]
    if store.get("members_version") != _MEMBERS_VERSION:
        pool.forget(trials)
        store.put(members_version=_MEMBERS_VERSION, bounds=None)
    trials = [trial for trial in trials if trial.family in families]
    pool.restore(trials)
    needed = {member["trial"] for member in store.get("blend", ())}
    if not (needed and is_bounded):
        by_loss = sorted(trials, key=loss_of, reverse=True)
        needed |= set({trial.family: trial.number for trial in by_loss}.values())
    needed -= {entry.trial.number for entry in pool.entries}
    if lost := [trial for trial in trials if trial.number in needed]:
        store.put(bounds=None)  # The stored model is then no longer known to be this blend.
        log.info(f"Training {len(lost)} earlier trial(s) again, as the run has no usable model of them.")
    for trial in lost:
        # One that a time limit cut short gets about as long again.
        is_timed, longest = store.get("limits")["timeout"], max(fold.fit_seconds for fold in trial.folds)
        seconds = 0.5 + 1.5 * longest if is_timed else None
        candidate = Candidate(
            trial.params, trial.params, trial.family, share=trial.share, fold_seconds=seconds
        )
        pool.add(trial, list(filter(None, (refit.fit(trial, candidate, fold.fold) for fold in trial.folds))))
