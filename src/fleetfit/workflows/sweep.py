"""`fleetfit sweep`: vary one factor at a time, then score the best values together on the test rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from sklearn.base import clone

from fleetfit.errors import InputError
from fleetfit.estimators.named import AUTO, NET, Adapted
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.lookup import is_net
from fleetfit.learners.problem import make_folds
from fleetfit.models.model import Model
from fleetfit.report import wording
from fleetfit.search.session import Session
from fleetfit.search.space import Space
from fleetfit.search.space_search import SpaceSearch
from fleetfit.search.sweep import DEFAULT_HOLDOUT, check_sweep, run_sweep
from fleetfit.workflows.configuring import configured_estimator
from fleetfit.workflows.delivery import deliver, with_intervals
from fleetfit.workflows.experiment import prepare_experiment
from fleetfit.workflows.job import Job, opened_job
from fleetfit.workflows.options import Config, RunKeywords, RunOptions, parse_setting, tupled
from fleetfit.workflows.results import Run

_DEFAULT_NET_FACTORS = {
    "width": [16, 64, 256],
    "depth": [1, 2, 4],
    "activation": ["relu", "tanh", "selu", "gelu"],
    "optimizer": ["adam", "nadam", "rmsprop", "sgd"],
    "dropout": [0.0, 0.1, 0.3],
}


def sweep(
    data: Any, target: str | None, vary: Sequence[str], seeds: int, **options: Unpack[RunKeywords]
) -> Run:
    asked = RunOptions.of(data, target, options)
    config, name = asked.config, asked.config.model or NET
    factors = _factors(name, config, vary)
    experiment = prepare_experiment(asked, name)
    estimator = configured_estimator(experiment, name)
    check_sweep(estimator, factors, seeds)
    identity = {"command": "sweep", "--model": name, "--cv": asked.validation.cv, "--seeds": seeds}
    identity |= {"sweep": repr(factors), "base": repr(dict(config.fixed))}
    with opened_job(experiment, identity) as job:
        if (run := job.finished_run({})) is not None:
            return run
        job.begin()
        with job.searching():
            adapted = job.adapted(name, estimator, job.train)
            factors = {adapted.prefix + key: values for key, values in factors.items()}
            scoring, cv = Scoring.of(experiment.metric), asked.validation.folds or DEFAULT_HOLDOUT
            plan = run_sweep(
                job.session,
                adapted.estimator,
                factors,
                adapted.data,
                scoring,
                seeds,
                cv,
                fit_params=adapted.fit_params,
            )
            note = job.store.get("sweep")
            values = ", ".join(
                f"{key.removeprefix(adapted.prefix)}={wording.setting(value)}"
                for key, value in note["combined"]["params"].items()
            )
            saved = f"The saved model, which the test score is of, has the best values together: {values}."
            job.store.put(
                sweep=(note := note | {"findings": list(dict.fromkeys([*note["findings"], saved]))})
            )
            best = plan.params(note["combined"]["params"])
            model = _fit_best(job, adapted, best)
        return job.finish(
            {},
            deliver(job, model, "best values"),
            cv_score=note["combined"]["val_mean"],
            best_params={
                key.removeprefix(adapted.prefix): value for key, value in note["combined"]["params"].items()
            },
            sweep=note,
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
    return factors or dict(_DEFAULT_NET_FACTORS)


def _varied(text: str) -> tuple[str, list[Any]]:
    """`name=a,b`, where each value is written as for --set. Lists stand in brackets."""
    name, is_pair, values = text.partition("=")
    if not (is_pair and name.strip() and values.strip()):
        raise InputError(f"--vary takes name=value,value,..., not {text!r}.")
    pieces = re.findall(r"\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*", values)
    return name.strip(), [tupled(parse_setting(f"{name}={piece}")[1]) for piece in pieces]


def _fit_best(job: Job, adapted: Adapted, params: Mapping[str, Any]) -> Model:
    """A search of one candidate, outside the record: its holdout tells the final fit how long to train."""
    best = clone(adapted.estimator).set_params(**params)
    if is_net(best) and best.log_dir is not None:
        best.set_params(log_dir=best.log_dir / "best")
    problem = job.problem(adapted, make_folds(adapted.data, DEFAULT_HOLDOUT, job.seed))
    with Session(n_jobs=job.session.n_jobs, random_state=job.seed) as session:
        found = SpaceSearch(session, problem, best, Space({}), keep_predictions=job.classes is None).run()
    if found.reason == "interrupted":
        raise KeyboardInterrupt
    held_out = adapted.unshifted(found.predictions)
    return with_intervals(job, adapted.model(found.model, params, job.train), job.train, held_out)
