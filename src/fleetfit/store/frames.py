"""A run's trials as a data frame."""

import numpy as np
import pandas as pd

from fleetfit.records import RunRecord


def trials_frame(record: RunRecord) -> pd.DataFrame:
    """A row for each trial. Scores have scikit-learn's sign; a parameter that a trial lacks is missing."""
    trials = record.trials
    columns = {
        "number": [trial.number for trial in trials],
        "state": [trial.state for trial in trials],
        "score": [trial.score for trial in trials],
        "estimate": [trial.estimate for trial in trials],
        "folds": [sum(fold.state == "complete" for fold in trial.folds) for trial in trials],
        "steps": [max((fold.step for fold in trial.folds), default=0) for trial in trials],
        "seconds": [trial.seconds for trial in trials],
        "ended": [trial.ended for trial in trials],
    }
    if any(trial.family for trial in trials):
        columns["family"] = [trial.family for trial in trials]
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        values = (trial.params.get(name, np.nan) for trial in trials)
        columns[f"param_{name}"] = [tuple(each) if isinstance(each, list) else each for each in values]
    return pd.DataFrame(columns | {"error": [trial.error for trial in trials]})
