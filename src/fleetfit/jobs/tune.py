"""`fleetfit tune`: search within limits, then score the winner once on rows that the search never saw."""

from dataclasses import replace
from typing import Any, NamedTuple

from fleetfit.data.features import Features
from fleetfit.data.splits import folds
from fleetfit.errors import InputError
from fleetfit.jobs.assessment import Judge
from fleetfit.jobs.baseline import allowance, suits_a_net, untuned_baseline
from fleetfit.jobs.dataset import DataOptions
from fleetfit.jobs.experiment import prepare_experiment, rows_of
from fleetfit.jobs.models import AUTO, BOOST, NET, USUAL_SPACES, named_estimator, prepare_model
from fleetfit.jobs.options import Config, Limits, Protocol, Resources
from fleetfit.jobs.run import Run, Say, Summary, opened_run
from fleetfit.jobs.searching import configured_estimator, search_for
from fleetfit.search.evaluators import check_estimator_and_names, compile_if_needed
from fleetfit.search.space import Space

_MOST_ROWS_FOR_FOLDS = 20_000


class _Found(NamedTuple):
    search: Any
    winner: Any
    features: Features | None
    params: dict[str, Any]


def tune(
    data: DataOptions, protocol: Protocol, config: Config, limits: Limits, resources: Resources, say: Say
) -> Summary:
    is_automatic = _is_automatic(config, limits, resources)
    name = config.model or (AUTO if is_automatic else NET)
    config = replace(config, model=name, space={} if is_automatic else _space(name, config))
    experiment = prepare_experiment(data, protocol, name)
    estimator = None if is_automatic else configured_estimator(experiment, name, config, resources)
    if estimator is not None:
        check_estimator_and_names(estimator, Space(config.space).names)
    identity = {"command": "tune", "--model": name, "--cv": protocol.cv}
    request = {"config": config, "limits": limits}
    with opened_run(experiment, resources, identity, config, say) as run:
        return run.finished_summary(request) or _tune(run, estimator, config, limits, resources, request)


def _tune(
    run: Run, estimator: Any, config: Config, limits: Limits, resources: Resources, request: Any
) -> Summary:
    """With no `estimator`, the search is the automatic one."""
    run.begin()
    if estimator is not None:
        run.say(f"Search: {config.model}, over {', '.join(Space(config.space).names)}.")
    compile_seconds = _compile(estimator, config)
    if run.judge is not None and run.remembered("baseline") is None:
        compile_seconds += _fit_baseline(run, run.judge, config, allowance(limits.timeout))
    spent = run.remembered("baseline_seconds") or 0.0
    remaining = replace(limits, seconds=limits.timeout and max(limits.timeout - spent, limits.timeout / 2))
    with run.searching():
        if estimator is None:
            found = _search_automatically(run, config, remaining, resources)
        else:
            found = _search_space(run, estimator, config, remaining, resources)
    n_trials, reason = len(found.search.record_.trials), run.store.get("stop_reason")
    version = [n_trials, limits.single, limits.max_latency]
    if reason == "interrupted" and version != run.remembered("delivered"):
        # A hurried model is replaced when the run is finished, even with no new trial.
        version.append(reason)
    return run.finish(
        request,
        run.deliver(found.winner, found.features, version),
        cv_score=run.experiment.metric.sign * found.search.best_score_,
        trials=n_trials,
        best_params=found.params,
        seconds=run.store.get("seconds") + spent,
        compile_seconds=compile_seconds,
        stop_reason=reason,
    )


def _is_automatic(config: Config, limits: Limits, resources: Resources) -> bool:
    """The automatic search chooses everything itself, so any setting of the user's rules it out."""
    has_settings = any([config.space, config.fixed, config.sampler, not config.prune, limits.trial_seconds])
    has_settings = has_settings or resources.tensorboard or resources.device not in (None, "cpu", "auto")
    is_automatic = config.model in (None, AUTO, NET, BOOST) and not has_settings
    if config.model == AUTO and not is_automatic:
        raise InputError('The model "auto" chooses its own settings. To give yours, name "net" or "boost".')
    if not is_automatic and limits.max_latency is not None:
        raise InputError("--max-latency is for the automatic search, which takes no space or settings.")
    return is_automatic


def _space(name: str, config: Config) -> Any:
    if not config.space and name not in USUAL_SPACES:
        named_estimator(name, True, {})  # A misspelt name is the first thing to correct.
        raise InputError(
            f"To tune {name}, give a [space] with --config. To fit it once, use `fleetfit train`."
        )
    if clashing := sorted(set(Space(config.space).names) & set(config.fixed)):
        raise InputError(f"The parameter {clashing[0]!r} is both fixed and in the space.")
    return config.space or {
        key: values for key, values in USUAL_SPACES[name].items() if key not in config.fixed
    }


def _compile(estimator: Any, config: Config) -> float:
    if estimator is not None:
        return compile_if_needed(estimator)
    from fleetfit.auto.estimators import compile_for

    return compile_for(str(config.model))


def _fit_baseline(run: Run, judge: Judge, config: Config, allowed: float) -> float:
    """Once in a run's life. Gives the seconds of compiling, which do not count against the limit."""
    is_images = config.model == AUTO and run.train.X.ndim > 2
    use_net = config.model == NET or is_images or suits_a_net(run.train, run.classes, allowed)
    compile_seconds = compile_if_needed(named_estimator(NET, True, {})) if use_net else 0.0
    baseline, seconds = untuned_baseline(use_net, run.train, judge, allowed, run.seed)
    run.remember(baseline=baseline, baseline_seconds=seconds)
    return compile_seconds


def _validation_folds(run: Run) -> Any:
    """Five shuffled folds, or for many rows one holdout, unless the user chose."""
    rows = rows_of(run.train, run.classes is not None)
    return folds(
        rows, run.experiment.protocol.folds or (5 if len(rows) <= _MOST_ROWS_FOR_FOLDS else 0.1), run.seed
    )


def _search_space(run: Run, estimator: Any, config: Config, limits: Limits, resources: Resources) -> _Found:
    model = prepare_model(estimator, run.train.X, may_use_blocks=not run.is_legacy)
    search = search_for(
        run,
        model,
        config.space,
        resources,
        sampler=config.sampler or "auto",
        n_trials=limits.trials,
        timeout=limits.seconds,
        trial_timeout=limits.trial_seconds,
        cv=_validation_folds(run),
        prune=config.prune,
    )
    search.fit(model.X, run.train.y, **run.train.fit_arguments(), **model.fit_params)
    if not hasattr(search, "best_estimator_"):  # Interrupted before any model was at hand.
        raise KeyboardInterrupt
    recorded = search.record_.trials[search.best_index_].params
    params = {name.removeprefix(model.prefix): value for name, value in recorded.items()}
    return _Found(search, search.best_estimator_, model.features, params)


def _search_automatically(run: Run, config: Config, limits: Limits, resources: Resources) -> _Found:
    from fleetfit.auto.estimators import AutoClassifier, AutoRegressor

    metric = run.experiment.metric
    search = (AutoRegressor if run.classes is None else AutoClassifier)(
        timeout=limits.seconds,
        scoring=metric.name if metric.positive is None else metric,
        out=run.store,
        n_jobs=resources.jobs,
        random_state=run.seed,
        model=str(config.model),
        n_trials=limits.trials,
        cv=run.experiment.protocol.folds,
        single=limits.single,
        max_latency=limits.max_latency,
        client=resources.scheduler,
        verbose=0 if resources.quiet else None,
    )
    search.fit(run.train.X, run.train.y, **run.train.fit_arguments())
    return _Found(search, search, None, search.best_params_)
