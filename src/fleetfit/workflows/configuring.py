"""The estimator that a command names, set up by its options and its metric."""

from collections.abc import Collection

from sklearn.base import BaseEstimator

from fleetfit.errors import InputError
from fleetfit.estimators.named import named_estimator
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.learners.estimator_fits import is_lightgbm
from fleetfit.learners.lookup import is_net
from fleetfit.workflows.experiment import Experiment


def follow_loss(loss: Loss, estimator: BaseEstimator, given: Collection[str]) -> None:
    """Train a net or LightGBM on the metric's loss, unless the user has `given` one."""
    if loss == SQUARED_ERROR or {"loss", "objective"} & set(given):
        return
    params = loss.net_params() if is_net(estimator) else {}
    if is_lightgbm(estimator):
        # It has no log error of its own, and Tweedie's too measures ratios.
        params = (Loss("tweedie", 1.5) if loss.name == "squared_log_error" else loss).lightgbm_params()
    estimator.set_params(**{name: value for name, value in params.items() if name not in given})


def configured_estimator(experiment: Experiment, name: str) -> BaseEstimator:
    config, device = experiment.options.config, experiment.options.resources.device
    estimator = named_estimator(name, experiment.inputs.is_classification, config.fixed)
    if experiment.metric.name in ("log_loss", "brier") and not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"{name} gives no probabilities. Choose a metric of labels, such as --metric accuracy."
        )
    if is_net(estimator):
        from fleetfit.learners.net_fitting import NetSettings

        estimator.set_params(device=device or estimator.device)
        # With a space, settings that depend on each other can be judged only in a trial.
        if not config.space:
            NetSettings.of(estimator.get_params(), experiment.inputs.is_classification)
    elif device not in (None, "cpu", "auto"):
        raise InputError(f"Only nets run on --device {device}.")
    return estimator
