"""`tune`: search within limits, then score the winner once on rows that the search never saw."""

import logging
import time as clock
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from fleetfit.automl.objective import LUCK_OF_STOPPING
from fleetfit.automl.options import AutoOptions
from fleetfit.automl.search import AutoSearch, compile_kernels
from fleetfit.automl.validation import fallbacks, plan_forward_folds, planned_folds
from fleetfit.data.splits import Fold
from fleetfit.errors import InputError
from fleetfit.estimators.named import AUTO, BOOST, NET, named_estimator
from fleetfit.evaluate.scoring import Scoring
from fleetfit.evaluate.thresholds import Floor
from fleetfit.learners.conformal import seconds_to_calibrate
from fleetfit.learners.lookup import check_estimator_and_names, compile_for
from fleetfit.learners.problem import first_scorable, make_folds
from fleetfit.models.model import Model
from fleetfit.search.space import Space
from fleetfit.search.space_search import SpaceSearch
from fleetfit.workflows.baseline import allowance, fit_untuned, suits_a_net
from fleetfit.workflows.configuring import configured_estimator
from fleetfit.workflows.delivery import deliver, with_floor, with_intervals
from fleetfit.workflows.experiment import earlier_release_notes, prepare_experiment
from fleetfit.workflows.goal import Goal, front_of
from fleetfit.workflows.job import Job, opened_job
from fleetfit.workflows.options import (
    Config,
    Limits,
    Resources,
    RunKeywords,
    RunOptions,
    seconds_in,
    tupled,
)
from fleetfit.workflows.results import Run

# For a search that fixes some parameters or names a sampler, but gives no space.
_DEFAULT_SPACES: dict[str, dict[str, Any]] = {
    NET: {
        "hidden": {"depth": [1, 3], "width": [16, 256]},
        "learning_rate": {"low": 1e-4, "high": 3e-2, "log": True},
        "weight_decay": {"low": 1e-6, "high": 1e-2, "log": True},
        "dropout": [0.0, 0.1, 0.3],
    },
    BOOST: {
        "learning_rate": {"low": 0.01, "high": 0.3, "log": True},
        "n_estimators": {"low": 50, "high": 1000, "log": True},
        "num_leaves": {"low": 4, "high": 256, "log": True},
        "min_child_samples": {"low": 2, "high": 100, "log": True},
        "colsample_bytree": {"low": 0.4, "high": 1.0},
    },
}

log = logging.getLogger("fleetfit")


class _Winner(NamedTuple):
    model: Model
    score: float
    params: Mapping[str, Any]
    notes: Mapping[str, Any]
    held_out: np.ndarray | None


def tune(
    data: Any,
    target: str | None = None,
    *,
    time: float | str | None = None,
    trials: int | None = None,
    trial_time: float | str | None = None,
    single: bool = False,
    max_latency: float | None = None,
    sampler: str | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    objectives: str | Sequence[str] | None = None,
    pick: int | None = None,
    **options: Unpack[RunKeywords],
) -> Run:
    """Find the best model within a limit, and score it on rows that the search never saw.

    The same call on the same folder resumes, and a larger limit extends the run. After Ctrl-C it returns the
    best model so far.

    Parameters
    ----------
    data : path, or a pandas, polars or Arrow table
    target : str, default=None
        The column to predict.
    time : float or str, default=None
        Seconds in all, or a text such as "5m". It covers the baseline and the final fit, but not reading,
        the one-time compilation, the test score or the report. If `trials` is not given either it is 60,
        and the automatic search stops sooner once more time is unlikely to help.
    trials : int, default=None
        Trials in all.
    trial_time : float or str, default=None
        End a trial after this long, as failed.
    single : bool, default=False
        Keep one model, refitted on all training rows, in place of a blend.
    max_latency : float, default=None
        The most seconds that predicting 1,000 rows may take, on one core of this machine.
    sampler : {"auto", "grid", "random", "sobol", "tpe", "de"}, default=None
        How a search over a space chooses its candidates.
    min_precision, min_recall : float, default=None
        For two classes: choose the model's threshold out of fold, so that the positive class's precision or
        recall stays above this floor. The run's `threshold` says what it gave on the test rows.
    objectives : list of str, default=None
        Search one model for the trade-offs among metrics, "size" (bytes) and "latency" (seconds to predict
        1,000 rows). The run's `pareto_front` lists them. The first metric is the run's, unless `metric` names
        another.
    pick : int, default=None
        With `objectives`: the number of the trial to refit, test and save, in place of the best by the
        metric.
    **options
        Those of `train` and of `inspect`. Here `model` is "auto" by default, which blends nets and trees.
        A space or any other setting of your own (`set`, `sampler`, `trial_time`, a GPU) searches one model,
        by default a net.

    Returns
    -------
    Run
        With the `model`, its `test_score`, the `baselines` and `warnings`. A notebook shows it as a card.

    Examples
    --------
    >>> import fleetfit
    >>> from sklearn.datasets import load_wine
    >>> wines = load_wine(as_frame=True).frame
    >>> run = fleetfit.tune(wines, target="target", time=3, metric="accuracy")
    >>> run.test_score > run.baselines[0]["score"]
    True
    >>> run.model.predict(wines[:2])
    array([0, 0])
    """
    limits = Limits(seconds_in(time), trials, seconds_in(trial_time), bool(single), seconds_in(max_latency))
    floor = Floor.of(min_precision, min_recall)
    goal = Goal.of(objectives, pick)
    options["metric"] = options.get("metric") or goal.first_metric
    asked = RunOptions.of(data, target, options, sampler)
    config, resources = asked.config, asked.resources
    # Up to 0.2, TensorBoard ruled out the automatic search, and such a run goes on as it began.
    had_space = resources.tensorboard and earlier_release_notes(resources.out).get("space")
    is_automatic = _is_automatic(config, limits, resources, goal) and not had_space
    name = config.model or (AUTO if is_automatic else NET)
    config = replace(config, model=name, space={} if is_automatic else _space(name, config))
    experiment = prepare_experiment(replace(asked, config=config), name)
    estimator = None if is_automatic else configured_estimator(experiment, name)
    if estimator is not None:
        check_estimator_and_names(estimator, Space(config.space).names)
    identity = {"command": "tune", "--model": name, "--cv": asked.validation.cv}
    request: dict[str, Any] = {"config": config, "limits": limits}
    if goal.objectives:
        goal.scoring(experiment.metric)
        identity["--objectives"], request["pick"] = ",".join(goal.objectives), goal.pick
    if floor is not None:
        floor.check(np.unique(experiment.inputs.rows.y) if experiment.inputs.is_classification else None)
        if not (estimator is None or hasattr(estimator, "predict_proba")):
            raise InputError(f"--min-{floor.measure} needs probabilities, which {name} does not give.")
        request |= {"floor": floor, "positive": experiment.positive}
    with opened_job(experiment, identity, config, limits) as job:
        return job.finished_run(request) or _tune(job, name, estimator, limits, goal, request)


def _tune(job: Job, name: str, estimator: Any, limits: Limits, goal: Goal, request: Mapping[str, Any]) -> Run:
    """With no `estimator`, the search is the automatic one."""
    job.begin()
    floor: Floor | None = request.get("floor")
    with job.searching():
        # Each is set up first, so that what is wrong with it is said at once.
        search = (
            _automatic_search(job, name, limits)
            if estimator is None
            else _space_search(job, name, estimator, goal, floor)
        )
        if job.evaluator is not None and job.remembered("baseline_seconds") is None:
            _fit_baseline(job, name, allowance(limits.timeout))
        winner = search()
    version: list[Any] = [job.store.count_trials(), limits.single, limits.max_latency]
    version += [] if goal.pick is None else [goal.pick]
    model, threshold = winner.model, None
    if floor is not None:
        model, threshold = with_floor(job, model, floor, winner.held_out)
        version += [floor.measure, floor.value, model.positive]
    if job.store.get("stop_reason") == "interrupted" and version != job.remembered("delivered"):
        version.append(
            "interrupted"
        )  # A hurried model is replaced when the run is finished, even with no new trial.
    verdict = deliver(job, model, version, **winner.notes, threshold=threshold)
    front = {"pareto_front": front_of(job.store.read())} if goal.objectives else {}
    return job.finish(
        request,
        verdict,
        cv_score=job.experiment.metric.sign * winner.score,
        best_params=winner.params,
        **front,
    )


def _is_automatic(config: Config, limits: Limits, resources: Resources, goal: Goal) -> bool:
    """The automatic search chooses everything itself, so any setting of the user's rules it out."""
    has_settings = any([config.space, config.fixed, config.sampler, not config.prune, limits.trial_seconds])
    has_settings = has_settings or bool(goal.objectives) or resources.device not in (None, "cpu", "auto")
    is_automatic = config.model in (None, AUTO, NET, BOOST) and not has_settings
    if config.model == AUTO and not is_automatic:
        raise InputError('The model "auto" chooses its own settings. To give yours, name "net" or "boost".')
    if not is_automatic and limits.max_latency is not None:
        raise InputError("--max-latency is for the automatic search, which takes no space or settings.")
    return is_automatic


def _space(name: str, config: Config) -> Any:
    if not config.space and name not in _DEFAULT_SPACES:
        named_estimator(name, True, {})  # A misspelt name is the first thing to correct.
        raise InputError(f"To tune {name}, give a [space] with --config. To fit it once, use `train`.")
    if clashing := sorted(set(Space(config.space).names) & set(config.fixed)):
        raise InputError(f"The parameter {clashing[0]!r} is both fixed and in the space.")
    return config.space or {
        key: values for key, values in _DEFAULT_SPACES[name].items() if key not in config.fixed
    }


def _fit_baseline(job: Job, name: str, seconds: float) -> None:
    """Once in a run's life."""
    assert job.evaluator is not None
    use_net = name == NET or (name == AUTO and job.train.table.is_image) or suits_a_net(job.train, seconds)
    job.session.compile(partial(compile_kernels, NET if use_net else BOOST))
    started = clock.monotonic()
    loss = job.experiment.metric.loss
    model, label = fit_untuned(use_net, job.train, loss, seconds, job.seed, job.session.cores)
    spent = clock.monotonic() - started
    with job.session.budget.paused():
        score = None if model is None else job.evaluator.score(job.evaluator.predictions_of(model))
    job.remember({"baseline": {"name": "untuned", "label": label, "score": score}, "baseline_seconds": spent})


def _automatic_search(job: Job, name: str, limits: Limits) -> Callable[[], _Winner]:
    experiment = job.experiment
    options = AutoOptions(
        name,
        experiment.metric,
        experiment.options.validation.folds,
        limits.single,
        limits.max_latency,
        stops_early=limits.seconds is None and limits.trials is None,
    )
    search = AutoSearch(job.session, job.train, options, job.horizon, job.later_rows)

    def run() -> _Winner:
        model = search.run()
        job.session.budget.note(search.reason)
        job.warn_of(search.surprises)
        attributes = model.origin["attributes"]
        return _Winner(
            model, attributes["best_score_"], attributes["best_params_"], search.notes, search.held_out
        )

    return run


def _space_search(
    job: Job, name: str, estimator: Any, goal: Goal, floor: Floor | None
) -> Callable[[], _Winner]:
    config = job.experiment.options.config
    log.info(f"Search: {name}, over {', '.join(Space(config.space).names)}.")
    job.session.compile(partial(compile_for, estimator))
    adapted = job.adapted(name, estimator, job.train)
    # Runs that 0.1.0 began took the word "none" among choices as it stands.
    values_of = (lambda values: values) if job.remembered("version") == "0.1.0" else _with_nones
    families = [config.space] if isinstance(config.space, Mapping) else config.space
    space = Space(
        [{adapted.prefix + key: values_of(values) for key, values in each.items()} for each in families]
    )
    problem = job.problem(adapted, _folds(job), scoring=goal.scoring(job.experiment.metric))

    def run() -> _Winner:
        found = SpaceSearch(
            *(job.session, problem, adapted.estimator, space, config.sampler or "auto", config.prune),
            keep_predictions=job.classes is None or floor is not None,
            pick=goal.pick,
            later_rows=job.later_rows,
            later_seconds=seconds_to_calibrate(job.train, sum(len(fold.val) for fold in problem.folds)),
        ).run()
        job.session.budget.note(found.reason)
        if found.model is None:  # Interrupted before any model was at hand.
            raise KeyboardInterrupt
        job.warn_of(found.surprises)
        params = {key.removeprefix(adapted.prefix): value for key, value in found.winner.params.items()}
        model = adapted.model(found.model, found.cv_results["params"][found.index], job.train)
        held_out = adapted.unshifted(found.predictions)
        model = with_intervals(job, model, job.train, held_out, LUCK_OF_STOPPING * len(problem.folds))
        if "n_estimators" in (settings := model.origin["params"].get("settings", {})):
            params["n_estimators"] = settings["n_estimators"]  # fewer than asked, if it stopped early
        job.store.put(winner={"number": found.winner.number, "refitted": found.is_refitted})
        return _Winner(model, found.winner.score, params, {}, held_out)

    return run


def _folds(job: Job) -> Sequence[Fold]:
    """Unless the user chose, they look as far ahead as the test, and a rare class may call for fewer."""
    asked = job.experiment.options.validation.folds
    train, store = job.train, job.store
    scoring = Scoring.of(job.experiment.metric).for_target(train)
    plan = None
    if store.has_trials():
        plan = store.get("fold_plan")
    elif train.times is not None and not asked:
        plan = plan_forward_folds(train.rows, job.horizon)
    if plan:
        plan, found = first_scorable(
            train, scoring, ((each, planned_folds(train.rows, job.seed, each)) for each in fallbacks(plan))
        )
        store.put(fold_plan=plan)
        return found
    cv = asked or job.session.default_cv(train)
    choices = [cv] if asked or isinstance(cv, float) else range(cv, 1, -1)
    return first_scorable(train, scoring, ((each, make_folds(train, each, job.seed)) for each in choices))[1]


def _with_nones(values: Any) -> Any:
    """TOML has no null, so in a list of choices the word "none" stands for it."""
    if not isinstance(values, list):
        return values
    return [tupled(each) if isinstance(each, str) else each for each in values]
