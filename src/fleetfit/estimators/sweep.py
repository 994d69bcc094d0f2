"""`sweep`: vary one factor at a time around a base, over several seeds."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pandas as pd

from fleetfit.estimators.routing import routed
from fleetfit.evaluate.scoring import Scoring
from fleetfit.io.tensorboard import write_hparams
from fleetfit.learners.lookup import default_scoring
from fleetfit.records import RunRecord
from fleetfit.search.session import Session
from fleetfit.search.sweep import DEFAULT_HOLDOUT, check_sweep, run_sweep
from fleetfit.search.sweep_plan import SHAPE_FACTORS, SweepPlan
from fleetfit.store.run import Folder


class SweepResult(pd.DataFrame):
    """A data frame with a row for each value of each factor. Scores are in the metric's natural sign.

    Attributes
    ----------
    parameter, value : column
    train_mean, train_std, val_mean, val_std : column
        The mean and the standard deviation of the training and validation scores over the seeds.
    difference, margin : column
        `val_mean` minus the base's, and the noise in that difference.
    verdict : column
        "better", "worse", "within noise", "base" or "failed".
    is_best, error : column
        Whether it is the factor's best listed value, and why it failed. A sweep goes on without such a value.
    findings : list of str
        A sentence or two for each factor, and for the best values together.
    best_params : dict
        The best values together, as the estimator's `set_params` takes them.
    base, combined : dict
        The scores of the base, and of the best values together.
    record : RunRecord
    """

    _metadata: ClassVar[list[str]] = ["findings", "best_params", "base", "combined", "record"]

    def figure(self) -> Any:
        """Training and validation scores with their spread, one panel a factor, as a Plotly figure."""
        from fleetfit.report.figures import sweep_figure

        return sweep_figure(self.record)

    def report(self, path: Folder) -> None:
        """Write the findings and plots as one HTML file."""
        from fleetfit.report.page import write_report

        write_report(self.record, path)


def sweep(
    estimator: Any,
    factors: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    seeds: int = 5,
    cv: Any = DEFAULT_HOLDOUT,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
    out: Folder | None = None,
    n_jobs: int | None = None,
    verbose: int | None = None,
    random_state: Any = None,
    client: Any = None,
    log_dir: Folder | None = None,
    **fit_params: Any,
) -> SweepResult:
    """Vary one parameter at a time around `estimator`, then try the best values together.

    Parameters
    ----------
    estimator : estimator
        The base: a net, or any scikit-learn estimator or pipeline.
    factors : dict
        Parameter names and lists of their values. A net also takes `width` and `depth`, which change
        its `hidden`, and its `epochs` are all read from one training.
    X, y : array-like
        The rows and their targets, as the estimator takes them.
    seeds : int, default=5
        How often each setting is fitted, at least 2. Each seed draws its own split and starting weights,
        and all settings share them.
    cv : float, int, splitter or iterable, default=0.25
        For each seed: the share of rows to validate on, a number of folds, a splitter, or index pairs.
    scoring : str or callable, default=None
        By default, the estimator's `score`.
    sample_weight, groups, times, out, n_jobs, verbose, client, log_dir : default=None
        As in `SearchCV` and its `fit`. The same sweep on the same `out` resumes.
    random_state : int, default=None
        By default the estimator's own, which the seeds then replace.
    **fit_params
        For the estimator's `fit`.

    Returns
    -------
    SweepResult
        A data frame, with `findings`, `best_params`, `figure()` and `report(path)`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fleetfit import NetClassifier, sweep
    >>> X, y = load_wine(return_X_y=True)
    >>> result = sweep(NetClassifier(hidden=(16,), epochs=20), {"width": [2, 16, 64]}, X, y, seeds=3)
    >>> result["value"].tolist()
    [2, 16, 64]
    """
    check_sweep(estimator, factors, seeds)
    seed = estimator.get_params().get("random_state") if random_state is None else random_state
    scorers = Scoring.of(scoring or default_scoring(estimator)).only_main()
    metadata = {"sample_weight": sample_weight, "groups": groups, "times": times, **fit_params}
    with Session(out, n_jobs=n_jobs, client=client, verbose=verbose, random_state=seed) as session:
        data, scorers, options = routed(
            estimator, factors.keys() - SHAPE_FACTORS, X, y, scorers, metadata, not scoring
        )
        plan = run_sweep(session, estimator, factors, data, scorers, seeds, cv, **options)
        record = session.store.read()
    if log_dir is not None:
        write_hparams(record, log_dir)
    return _result(plan, record)


def _result(plan: SweepPlan, record: RunRecord) -> SweepResult:
    note = record.notes["sweep"]
    result = SweepResult(pd.DataFrame(note["rows"]).drop(columns="label"))
    values = [plan.value(row["parameter"], row["value"]) for row in note["rows"]]
    result["value"] = pd.Series(values, dtype=object)
    result.findings, result.base, result.combined = note["findings"], note["base"], note["combined"]
    result.best_params, result.record = plan.params(note["combined"]["params"]), record
    return result
