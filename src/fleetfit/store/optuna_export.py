"""A run's record as an Optuna study."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState

from fleetfit.errors import InputError
from fleetfit.records import RunRecord, Trial

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def to_optuna(record: RunRecord, storage: Any = None, study_name: str | None = None) -> optuna.Study:
    """A run's trials as a study that maximises the score, in scikit-learn's sign.

    Layer lists become a depth and a width for each layer. A pruned trial's value is where it was heading. A
    study of `optimize`, or one with several objectives, has their own directions and natural values.

    Parameters
    ----------
    record : RunRecord
    storage : str or Optuna storage, default=None
        A URL such as "sqlite:///study.db". None keeps the study in memory.
    study_name : str, default="fleetfit"
    """
    study_name = study_name or "fleetfit"
    signs = record.objectives or {"": record.notes["metric"]["sign"] if "objective" in record.notes else 1}
    directions: list[Any] = ["maximize" if sign > 0 else "minimize" for sign in signs.values()]
    try:
        study = optuna.create_study(storage=storage, study_name=study_name, directions=directions)
    except optuna.exceptions.DuplicatedStudyError:
        raise InputError(f"That storage already has a study named {study_name!r}.") from None
    for name in ("metric", "estimator", "sampler", "seed"):
        study.set_user_attr(name, record.notes.get(name))
    study.add_trials(_frozen_trials(record, signs))
    return study


def _frozen_trials(record: RunRecord, signs: dict[str, int]) -> list[FrozenTrial]:
    ranges = {name: each for family in record.notes.get("space") or () for name, each in family.items()}
    params = [dict(_flat_params(trial.params, ranges)) for trial in record.trials]
    names = dict.fromkeys(name for each in params for name in each)
    spread = {
        name: _distribution([each[name] for each in params if name in each], ranges.get(name, {}))
        for name in names
    }
    began = datetime.fromtimestamp(record.notes.get("created", 0), UTC).astimezone().replace(tzinfo=None)
    return [
        _frozen(trial, each, spread, began, signs) for trial, each in zip(record.trials, params, strict=True)
    ]


def _frozen(
    trial: Trial, params: dict[str, Any], spread: Mapping[str, Any], began: datetime, signs: dict[str, int]
) -> FrozenTrial:
    details = {
        "trial": trial.number,
        "fold_scores": [each.score for each in trial.folds if each.state == "complete"],
    }
    values, (sign, *_) = trial.values(signs), signs.values()
    reports = trial.folds[0].checkpoints if len(trial.folds) == 1 else ()
    frozen = optuna.trial.create_trial(
        state=_STATES[trial.state],
        values=None if np.isnan(values).any() else values.tolist(),
        intermediate_values={step: sign * score for step, score in reports} if len(signs) == 1 else {},
        params=params,
        distributions={name: spread[name] for name in params},
        user_attrs=details
        | {name: text for name in ("error", "family") if (text := getattr(trial, name))}
        | trial.detail("user_attrs"),
    )
    frozen.datetime_start = began + timedelta(seconds=trial.started)
    frozen.datetime_complete = began + timedelta(seconds=trial.ended)
    return frozen


def _flat_params(params: Mapping[str, Any], ranges: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        if isinstance(value, list) and ranges.get(name, {}).get("kind") == "layers":
            yield f"{name}.depth", len(value)
            yield from ((f"{name}.width_{layer}", width) for layer, width in enumerate(value, 1))
        else:
            yield name, json.dumps(value) if isinstance(value, list | dict) else value


def _distribution(values: Sequence[Any], described: Mapping[str, Any]) -> distributions.BaseDistribution:
    """The declared range, widened to what was tried: the space may have changed during the run."""
    kinds = set(map(type, values))
    if described.get("kind") == "choice" or not kinds <= {int, float}:
        return distributions.CategoricalDistribution(list(dict.fromkeys(values)))
    ends = [*values, *(described[end] for end in ("low", "high") if end in described)]
    low, high = min(ends), max(ends)
    is_log = low > 0 and described.get("log", high > 100 * low)
    if kinds == {int}:
        return distributions.IntDistribution(int(low), int(high), log=is_log)
    return distributions.FloatDistribution(low, high, log=is_log)
