"""What becomes of a job's model: its intervals or threshold, saving, the test, and a refit on every row."""

from dataclasses import replace
from typing import Any

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import is_among, row_hashes
from fleetfit.errors import FleetfitError
from fleetfit.evaluate.thresholds import Floor
from fleetfit.explain.overview import overview
from fleetfit.learners.conformal import calibrate_intervals
from fleetfit.models.model import Model
from fleetfit.models.provenance import Provenance, RowSketch
from fleetfit.store.fingerprint import fingerprint
from fleetfit.workflows.assessment import HoldoutEvaluator, alert_of, beats_a_constant
from fleetfit.workflows.diagnostics import diagnostics
from fleetfit.workflows.job import Job
from fleetfit.workflows.retraining import joined_rows, retrained


def with_intervals(
    job: Job, model: Model, data: Dataset, predictions: np.ndarray | None, luck: float = 0.0
) -> Model:
    """From a prediction for each row of `data`, which is NaN unless the row was held out."""
    if predictions is None or model.classes is not None:
        return model
    rows = np.flatnonzero(~np.isnan(predictions.reshape(len(predictions), -1)[:, 0]))
    held = model.floored(predictions[rows])
    return replace(model, intervals=calibrate_intervals(data, rows, held, job.experiment.metric.loss, luck))


def with_floor(
    job: Job, model: Model, floor: Floor, held_out: np.ndarray | None
) -> tuple[Model, dict[str, Any]]:
    """With the threshold that the floor asks for, and the note on it."""
    if held_out is None:  # The search was interrupted before it had them.
        raise KeyboardInterrupt
    floor.check(model.classes)
    model = replace(model, provenance=replace(model.provenance, positive=job.experiment.positive))
    model, found = floor.applied(model, job.train, held_out)
    if found.shortfall:
        job.warn(found.shortfall)
    return model, {
        "value": found.value,
        "measure": floor.measure,
        "floor": floor.value,
        "is_met": found.shortfall is None,
        "validation_precision": found.precision,
        "validation_recall": found.recall,
    }


def deliver(job: Job, model: Model, version: Any, **notes: Any) -> dict[str, Any] | None:
    """Save the model, give its verdict on the test rows, refit it if that is asked, and stop the clock.

    A model whose `version` was delivered before is left as it is, and the test rows are not scored again.
    One that has to be made again does not count as a further look at them.
    """
    session, sign = job.session, job.experiment.metric.sign
    is_known, earlier = job.remembered("delivered") == version, job.store.get("test")
    is_as_asked = bool((earlier or {}).get("refitted_rows")) == job.experiment.refits
    if is_known and is_as_asked and session.has_model() and session.is_described_by(**notes):
        return earlier
    hashes = row_hashes(job.train)
    model = replace(
        model, spellings=job.experiment.inputs.spellings, provenance=_provenance(job, model, hashes)
    )
    model = model.summarising(job.train)
    job.model, verdict = model, None
    session.save(model)
    with session.budget.paused():
        explanation = _explanation(job, model)
    if job.evaluator is not None:
        with session.budget.paused():
            verdict = _verdict(job, model, job.evaluator, hashes)
        verdict["times_scored"] = (earlier or {}).get("times_scored", 0) + (not is_known)
        verdict["alert"] = alert_of(verdict, sign)
        if verdict["alert"]:
            job.warnings.insert(0, verdict["alert"])
        if not beats_a_constant(verdict, sign):
            job.warn(f"By test {verdict['metric']}, the model is not clearly better than a constant.")
        if job.experiment.refits:
            verdict["refitted_rows"] = _refit(job, model, job.evaluator.test)
    session.budget.note(job.store.get("stop_reason"))
    job.remember({"delivered": version}, test=verdict, explanation=explanation, **notes)
    return verdict


def _provenance(job: Job, model: Model, hashes: np.ndarray) -> Provenance:
    inputs, metric = job.experiment.inputs, job.experiment.metric
    target = inputs.columns.get(inputs.target or "")
    rules = None if target is None else target.rules()
    sketch = RowSketch.of(hashes)
    return Provenance(
        inputs.special, rules, metric.name, job.experiment.positive, sketch, model.provenance.recipe
    )


def _refit(job: Job, model: Model, test: Dataset) -> int | None:
    """Save the model of all rows in place of the one that was tested, and give their number."""
    rows, cause, refitted = joined_rows(job.train, test), "No time was left", None
    try:
        refitted = retrained(model, rows, job.session, job.session.seconds_to_refit())
    except KeyboardInterrupt:
        cause = "It was interrupted"
        job.store.put(stop_reason="interrupted")
    except FleetfitError as error:
        cause = error.for_shell().rstrip(".")
    if refitted is None:
        job.warn(f"The saved model has not learned from the test rows. {cause}. `fleetfit refit` does that.")
        return None
    job.model = refitted
    job.session.save(refitted)
    return len(rows)


def _verdict(job: Job, model: Model, evaluator: HoldoutEvaluator, hashes: np.ndarray) -> dict[str, Any]:
    predictions = evaluator.predictions_of(model)
    is_repeated = is_among(row_hashes(evaluator.test), hashes)
    return evaluator.verdict(predictions, model.has_probabilities) | {
        "origin": "given" if job.remembered("split") is None else "holdout",
        "baselines": [
            evaluator.constant_baseline(job.train),
            *filter(None, [job.remembered("baseline")]),
        ],
        "duplicates": evaluator.duplicates(predictions, is_repeated),
        "coverage": evaluator.coverage(model, predictions) if job.tests_intervals else None,
        "decisions": evaluator.decisions(model, predictions),
        "fingerprint": fingerprint((evaluator.test.y, job.remembered("split"))),
        **diagnostics(evaluator, predictions, job.experiment.positive, model.has_probabilities),
    }


def _explanation(job: Job, model: Model) -> dict[str, Any] | None:
    """A user's estimator that refuses shuffled rows must not cost the run."""
    if job.store.get("stop_reason") == "interrupted":
        return None
    try:
        found = overview(model, job.train if job.test is None else job.test, job.train)
    except ValueError as error:
        job.warn(f"The columns' importance could not be measured: {error}")
        return None
    return found and found | {"origin": "training" if job.test is None else "test"}
