"""`sweep`: vary one factor at a time around a base, over several seeds."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import pandas as pd
from sklearn.base import clone

from fleetfit.data.splits import Folds, folds
from fleetfit.errors import InputError
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.scoring import Scoring, classifies
from fleetfit.evaluate.sweeps import SweepEvaluator
from fleetfit.formats.tensorboard import write_hparams
from fleetfit.io.limits import count_workers
from fleetfit.records import RunRecord
from fleetfit.search import evaluators
from fleetfit.search.budget import Budget
from fleetfit.search.loop import Loop, fit_seed
from fleetfit.search.runs import claim, run_seed
from fleetfit.search.sweep_plan import SHAPE_FACTORS, SweepPlan
from fleetfit.search.sweep_summary import summarise
from fleetfit.store.fingerprint import describe
from fleetfit.store.run import Folder, RunStore, opened_store
from fleetfit.workers.choice import cores_each, open_workers

USUAL_HOLDOUT = 0.25


class SweepResult(pd.DataFrame):
    """A data frame with a row for each value of each factor. Scores are in the metric's natural sign.

    Its columns are `parameter`, `value`, `train_mean`, `train_std`, `val_mean`, `val_std`, `difference`
    (from the base's `val_mean`), `margin` (the noise in that difference), `verdict`, `is_best` and `error`.

    Attributes
    ----------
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
    cv: Any = USUAL_HOLDOUT,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
    out: Folder | RunStore | None = None,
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
    seeds : int
        How often each setting is fitted. Each seed draws its own split and starting weights, and all
        settings share them.
    cv : float, int, splitter or iterable
        For each seed: the share of rows to validate on, a number of folds, a splitter, or index pairs.
    scoring : str or callable, optional
        By default, the estimator's `score`.
    sample_weight, groups, times, out, n_jobs, verbose, client, log_dir, **fit_params
        As in `SearchCV`.
    random_state : int, optional
        By default the estimator's own, which the seeds then replace.

    Returns
    -------
    SweepResult
        A data frame, with `findings`, `best_params`, `figure()` and `report(path)`.
    """
    check_sweep(estimator, factors, seeds)
    given_seed = estimator.get_params().get("random_state") if random_state is None else random_state
    base = _unseeded(estimator)
    plan = SweepPlan(base, factors, seeds)
    evaluators.compile_if_needed(base)
    with opened_store(out) as store:
        budget = Budget(store)
        problem = _repeated_problem(
            X,
            evaluators.target_for(base, y),
            seeds,
            list(cv) if isinstance(cv, Iterator) else cv,
            is_classification=classifies(base),
            scoring=Scoring.of(scoring or evaluators.usual_scoring(base)).only_main(),
            seed=run_seed(store, given_seed),
            sample_weight=sample_weight,
            groups=groups,
            times=times,
            fit_params=fit_params,
        )
        settings = {**evaluators.fixed_settings(base, ()), "factors": repr(plan.describe())}
        claim(
            store,
            problem,
            estimator=describe(base),
            settings=settings,
            space=plan.describe(),
            sampler="sweep",
        )
        fold_seeds = [fit_seed(problem.seed, 0, fold) for fold in range(len(problem.folds))]
        family = evaluators.family_of(
            base, problem, factors, 1 if client else cores_each(count_workers(n_jobs))
        )
        evaluator = SweepEvaluator(problem, family, fold_seeds, plan.epochs_by_trial)
        with closing(open_workers(evaluator, n_jobs, client)) as workers:
            loop = Loop(
                plan,
                workers,
                store,
                budget,
                n_folds=len(fold_seeds),
                seed=problem.seed,
                folds_at_once=None if client else family.folds_at_once,
                verbose=verbose,
            )
            loop.run()
        if loop.reason == "interrupted":
            raise KeyboardInterrupt
        loop.require_best()
        store.put(sweep=summarise(plan, store.get("metric")))
        record = store.read()
    if log_dir is not None:
        write_hparams(record, log_dir)
    return _result(plan, record)


def check_sweep(estimator: Any, factors: Mapping[str, Any], seeds: int) -> None:
    if not isinstance(factors, Mapping) or not factors:
        raise InputError(f"A sweep needs a dict of parameters and their values, not {factors!r}.")
    shape_factors = SHAPE_FACTORS & factors.keys() if evaluators.is_net(estimator) else set()
    if shape_factors and "hidden" in factors:
        raise InputError("Vary either hidden, or width and depth, but not both.")
    evaluators.check_estimator_and_names(estimator, factors.keys() - shape_factors)
    if not isinstance(seeds, Integral) or seeds < 2:
        raise InputError(f"A sweep needs at least 2 seeds to measure the noise, not {seeds!r}.")


def _unseeded(estimator: Any) -> Any:
    seeded = [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]
    return clone(estimator).set_params(**dict.fromkeys(seeded))


def _repeated_problem(X: Any, y: Any, seeds: int, cv: Any, **options: Any) -> Problem:
    """Its folds are those of each seed in turn."""
    problem = Problem.of(X, y, cv=cv, **options)
    splits = [folds(problem.rows, cv, fit_seed(problem.seed, 1, each), X, y) for each in range(seeds)]
    return replace(problem, folds=Folds(fold for split in splits for fold in split))


def _result(plan: SweepPlan, record: RunRecord) -> SweepResult:
    note = record.notes["sweep"]
    result = SweepResult(pd.DataFrame(note["rows"]).drop(columns="label"))
    values = [plan.value(row["parameter"], row["value"]) for row in note["rows"]]
    result["value"] = pd.Series(values, dtype=object)
    result.findings, result.base, result.combined = note["findings"], note["base"], note["combined"]
    result.best_params, result.record = plan.params(note["combined"]["params"]), record
    return result
