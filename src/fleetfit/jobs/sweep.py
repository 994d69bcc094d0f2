"""`fleetfit sweep`: vary one factor at a time, then score the best values together on the test rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import clone

from fleetfit.data.splits import folds
from fleetfit.errors import InputError
from fleetfit.jobs.dataset import DataOptions
from fleetfit.jobs.experiment import prepare_experiment, rows_of
from fleetfit.jobs.models import AUTO, NET, Model, prepare_model
from fleetfit.jobs.options import Config, Protocol, Resources, parse_setting, tupled
from fleetfit.jobs.paths import TENSORBOARD_FOLDER
from fleetfit.jobs.run import Run, Say, Summary, opened_run
from fleetfit.jobs.searching import configured_estimator, run_options
from fleetfit.search import sweeps
from fleetfit.search.evaluators import compile_if_needed, is_net
from fleetfit.search.search_cv import SearchCV

USUAL_NET_FACTORS = {
    "width": [16, 64, 256],
    "depth": [1, 2, 4],
    "activation": ["relu", "tanh", "selu", "gelu"],
    "optimizer": ["adam", "nadam", "rmsprop", "sgd"],
    "dropout": [0.0, 0.1, 0.3],
}


def sweep(
    data: DataOptions,
    protocol: Protocol,
    config: Config,
    varied: Sequence[str],
    seeds: int,
    resources: Resources,
    say: Say,
) -> Summary:
    name = config.model or NET
    factors = _factors(name, config, varied)
    experiment = prepare_experiment(data, protocol, name)
    estimator = configured_estimator(experiment, name, config, resources)
    sweeps.check_sweep(estimator, factors, seeds)
    identity = {"command": "sweep", "--model": name, "--cv": protocol.cv, "--seeds": seeds}
    identity |= {"sweep": repr(factors), "base": repr(dict(config.fixed))}
    with opened_run(experiment, resources, identity, None, say) as run:
        if (summary := run.finished_summary({})) is not None:
            return summary
        run.begin()
        compile_seconds = compile_if_needed(estimator)
        model = prepare_model(estimator, run.train.X, may_use_blocks=not run.is_legacy)
        with run.searching():
            result = _sweep(run, model, factors, seeds, resources)
            final = _fit_best(run, model, result, resources)
        note = run.store.get("sweep")
        return run.finish(
            {},
            run.deliver(final.best_estimator_, model.features, "best values"),
            cv_score=note["combined"]["val_mean"],
            trials=len(result.record.trials),
            best_params={key.removeprefix(model.prefix): v for key, v in note["combined"]["params"].items()},
            sweep=note,
            seconds=run.store.get("seconds") + final.seconds_,
            compile_seconds=compile_seconds,
            stop_reason=run.store.get("stop_reason"),
        )


def _factors(name: str, config: Config, varied: Sequence[str]) -> dict[str, Any]:
    if name == AUTO:
        raise InputError('A sweep varies the parameters of one model. Name "net", "boost" or an estimator.')
    if not isinstance(config.space, Mapping):
        raise InputError("A sweep takes one [space], with a list of values for each parameter.")
    listed = {key: tupled(values) for key, values in config.space.items()}
    factors = listed | dict(map(_varied, varied))
    if not factors and name != NET:
        raise InputError(f"Say what to vary in {name}, such as --vary learning_rate=0.01,0.1.")
    return factors or dict(USUAL_NET_FACTORS)


def _varied(text: str) -> tuple[str, list[Any]]:
    """`name=a,b`, where each value is written as for --set. Lists stand in brackets."""
    name, is_pair, values = text.partition("=")
    if not (is_pair and name.strip() and values.strip()):
        raise InputError(f"--vary takes name=value,value,..., not {text!r}.")
    pieces = re.findall(r"\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*", values)
    return name.strip(), [tupled(parse_setting(f"{name}={piece}")[1]) for piece in pieces]


def _sweep(run: Run, model: Model, factors: Mapping[str, Any], seeds: int, resources: Resources) -> Any:
    return sweeps.sweep(
        model.estimator,
        {model.prefix + name: values for name, values in factors.items()},
        model.X,
        run.train.y,
        seeds=seeds,
        cv=run.experiment.protocol.folds or sweeps.USUAL_HOLDOUT,
        **run_options(run, resources),
        **run.train.fit_arguments(),
        **model.fit_params,
    )


def _fit_best(run: Run, model: Model, result: Any, resources: Resources) -> SearchCV:
    """A search of one candidate: its holdout tells the final fit how long to train."""
    best = clone(model.estimator).set_params(**result.best_params)
    if resources.tensorboard and is_net(best):
        best.set_params(log_dir=run.folder / TENSORBOARD_FOLDER / "best")
    cv = folds(rows_of(run.train, run.classes is not None), sweeps.USUAL_HOLDOUT, run.seed)
    search = SearchCV(best, {}, cv=cv, scoring=run.experiment.metric, verbose=0, random_state=run.seed)
    search.fit(model.X, run.train.y, **run.train.fit_arguments(), **model.fit_params)
    if search.stop_reason_ == "interrupted":
        raise KeyboardInterrupt
    return search
