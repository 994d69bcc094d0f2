"""Set up `SearchCV` for a run."""

from collections.abc import Mapping
from typing import Any

from fleetfit.errors import InputError
from fleetfit.jobs.experiment import Experiment
from fleetfit.jobs.models import Model, named_estimator
from fleetfit.jobs.options import Config, Resources, tupled
from fleetfit.jobs.paths import TENSORBOARD_FOLDER
from fleetfit.jobs.run import Run
from fleetfit.search.evaluators import is_net
from fleetfit.search.search_cv import SearchCV


def configured_estimator(experiment: Experiment, name: str, config: Config, resources: Resources) -> Any:
    estimator = named_estimator(name, experiment.dataset.is_classification, config.fixed)
    if experiment.metric.name in ("log_loss", "brier") and not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"{name} gives no probabilities. Choose a metric of labels, such as --metric accuracy."
        )
    if is_net(estimator):
        from fleetfit.nets.settings import NetSettings

        estimator.set_params(device=resources.device or estimator.device)
        # With a space, settings that depend on each other can be judged only in a trial.
        if not config.space:
            NetSettings.of(estimator.get_params(), experiment.dataset.is_classification, 0)
    elif resources.device not in (None, "cpu", "auto"):
        raise InputError(f"Only nets run on --device {resources.device}.")
    return estimator


def run_options(run: Run, resources: Resources) -> dict[str, Any]:
    """The arguments that tie a search or a sweep to its run."""
    return {
        "scoring": run.experiment.metric,
        "out": run.store,
        "n_jobs": resources.jobs,
        "verbose": 0 if resources.quiet else None,
        "random_state": run.seed,
        "client": resources.scheduler,
        "log_dir": run.folder / TENSORBOARD_FOLDER if resources.tensorboard else None,
    }


def search_for(run: Run, model: Model, space: Any, resources: Resources, **options: Any) -> SearchCV:
    shared = run_options(run, resources)
    if shared["log_dir"] and is_net(model.estimator):
        model.estimator.set_params(log_dir=shared["log_dir"])
    families = [space] if isinstance(space, Mapping) else space
    prefixed = [
        {
            model.prefix + name: values if run.is_legacy else _with_nones(values)
            for name, values in family.items()
        }
        for family in families
    ]
    return SearchCV(model.estimator, prefixed, **shared, **options)


def _with_nones(values: Any) -> Any:
    """TOML has no null, so in a list of choices the word "none" stands for it."""
    if not isinstance(values, list):
        return values
    return [tupled(each) if isinstance(each, str) else each for each in values]
