"""What `tune`, `train` and `sweep` share: the run folder, resuming, the test score, and the result."""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fleetfit import __version__
from fleetfit.automl.search import may_hold_training_rows
from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import column_warnings, is_among, row_hashes, split_warnings
from fleetfit.data.splits import Fold
from fleetfit.errors import InputError, listed
from fleetfit.estimators.named import Adapted, named_estimator
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.lookup import is_net
from fleetfit.learners.problem import Problem
from fleetfit.models.model import Model
from fleetfit.search.session import Session
from fleetfit.store.fingerprint import fingerprint
from fleetfit.store.run import LOCK_FILE, RECORD_FILE
from fleetfit.workflows.assessment import HoldoutEvaluator
from fleetfit.workflows.experiment import Experiment
from fleetfit.workflows.inputs import DROPPED
from fleetfit.workflows.options import Limits
from fleetfit.workflows.paths import REPORT_FILE, TENSORBOARD_FOLDER, check_run_folder
from fleetfit.workflows.results import Run

_NO_LIMITS = Limits()

log = logging.getLogger("fleetfit")


class Job:
    """A command at work in its locked folder. Get one from `opened_job`; its rows are there after `begin`."""

    def __init__(self, session: Session, experiment: Experiment, identity: Mapping[str, Any]) -> None:
        assert session.folder is not None
        self.session, self.store, self.folder, self.experiment = (
            session,
            session.store,
            session.folder,
            experiment,
        )
        # A folder with no trials holds nothing worth keeping, so a corrected command may start it afresh.
        self._earlier = self.store.get("job", {}) if self.store.has_trials() else {}
        seed = experiment.options.validation.seed
        session.seed = self.seed = self._earlier.get("seed", 0) if seed is None else seed
        self._job: dict[str, Any] = self._earlier | {"identity": identity, "seed": self.seed}
        self._job.setdefault("version", "0.1.0" if self._earlier else __version__)
        self._model: Model | None = None
        if self.store.has_trials() and (change := self._first_change()):
            raise InputError(f"Cannot resume the run in {self.folder}: {change}. Use another --out folder.")
        session.checks_data = False

    def remembered(self, name: str) -> Any:
        return self._job.get(name)

    def remember(self, **values: Any) -> None:
        self._job |= values
        self.store.put(job=self._job)

    def finished_run(self, request: Mapping[str, Any]) -> Run | None:
        """The stored result, if this very request has already run to its end here, and its model is whole."""
        is_same = self._job.get("finished") == repr(request) and self.store.get("stop_reason") is not None
        if not (is_same and self.session.has_model()) or may_hold_training_rows(self.store):
            return None
        advice = " Give a larger limit to extend it." if request else ""
        log.info(f"The run in {self.folder} is already finished.{advice}")
        if not (self.folder / REPORT_FILE).exists():
            self.write_report()
        return self._result(self._job["summary"] | {"out": str(self.folder)})

    def begin(self) -> None:
        """Split the rows, say what was decided, and on a new run record it. It counts as reading."""
        experiment, inputs = self.experiment, self.experiment.inputs
        with self.session.budget.paused():
            self.train, self.test, self._job["split"] = experiment.split(
                self.seed, self._earlier.get("split")
            )
            pa.default_memory_pool().release_unused()  # It held the rows as they were read.
            self.classes, self.evaluator = self.train.classes, None
            self.warnings = [*inputs.notes, *column_warnings(self.train)]
            if self.test is not None:
                self.classes = None if self.classes is None else np.union1d(self.classes, self.test.classes)  # type: ignore[arg-type]
                self.evaluator = HoldoutEvaluator(experiment.metric, self.test, self.classes)
                self.warnings += split_warnings(self.train, self.test)
                if self.evaluator.constant_baseline(self.train)["score"] is None:
                    self.warnings.append(
                        f"The test rows cannot give a {experiment.metric.name}. Raise --test-size."
                    )
        for line in self._decisions():
            log.info(line)
        if not self._earlier:
            described = {
                "source": experiment.options.data.label,
                "target": inputs.target,
                "task_reason": inputs.task_reason,
                "rows": inputs.n_rows,
                "train_rows": len(self.train),
                "test_rows": 0 if self.test is None else len(self.test),
                "columns": [vars(use) for use in inputs.uses],
            }
            command = self._job["identity"]["command"]
            self.store.put(
                job=self._job, command=command, dataset=described, warnings=self.warnings, test=None
            )
        self.store.put(inputs=sorted({*self.store.get("inputs", ()), *experiment.options.input_files()}))

    def adapted(self, name: str, estimator: Any, data: Dataset) -> Adapted:
        """The named estimator with rows for it. A resumed run keeps the pipeline that its trials had."""
        stored = self.store.get("settings") if self.store.has_trials() else None
        in_blocks = data.is_large if stored is None else "prepare__transformer" in stored
        config = self.experiment.options.config
        may_shift = self.experiment.metric.needs == "values" and "objective" not in repr(
            (config.fixed, config.space)
        )
        if is_net(estimator) and self.experiment.options.resources.tensorboard:
            estimator.set_params(log_dir=self.folder / TENSORBOARD_FOLDER)
        adapted = Adapted.of(name, estimator, data, in_blocks, may_shift)
        if adapted.prefix:
            self.session.check_storable([adapted.estimator, adapted.settings])
        return adapted

    def problem(self, adapted: Adapted, folds: Sequence[Fold], honest: bool = False) -> Problem:
        scoring = Scoring.of(self.experiment.metric)
        problem = self.session.problem(
            adapted.data, scoring, folds, fit_params=adapted.fit_params, honest=honest
        )
        return self.session.admit(problem, in_processes=bool(adapted.prefix))

    @contextmanager
    def searching(self) -> Iterator[None]:
        """Warnings are said once each and kept for the report, which is written even if every trial fails."""
        with warnings.catch_warnings(record=True) as caught:
            try:
                yield
            except Exception:
                if self.store.trials_added:
                    self.write_report()
                raise
        for message in list(dict.fromkeys(" ".join(str(each.message).split()) for each in caught))[:5]:
            self._warn(message)

    def warn_of(self, surprises: Iterable[tuple[str, type[Warning]]]) -> None:
        for message, _ in surprises:
            self._warn(message)

    def deliver(self, model: Model, version: Any, **notes: Any) -> dict[str, Any] | None:
        """Save the model, stop the clock, and give the model's verdict on the test rows.

        A model whose `version` was delivered before is left as it is, and the test rows are not scored again.
        One that has to be made again does not count as a further look at them.
        """
        is_known, earlier = self._job.get("delivered") == version, self.store.get("test")
        if is_known and self.session.has_model() and self.session.is_described_by(**notes):
            return earlier
        self._model = model = replace(model, spellings=self.experiment.inputs.spellings)
        self.session.save(model)
        self.session.budget.note(self.store.get("stop_reason"))
        verdict = None if self.evaluator is None else self._verdict(model, self.evaluator)
        if verdict is not None:
            verdict["times_scored"] = (earlier or {}).get("times_scored", 0) + (not is_known)
            if not _beats_a_constant(verdict, self.experiment.metric.sign):
                self._warn(f"By test {verdict['metric']}, the model is not clearly better than a constant.")
        self._job["delivered"] = version
        self.store.put(job=self._job, test=verdict, **notes)
        return verdict

    def finish(self, request: Mapping[str, Any], verdict: Mapping[str, Any] | None, **outcome: Any) -> Run:
        experiment, verdict = self.experiment, verdict or {}
        timing = {
            "reading": experiment.reading_seconds,
            "compiling": self.session.compile_seconds,
            "baseline": self._job.get("baseline_seconds", 0.0),
        }
        summary = {
            "task": experiment.inputs.task,
            "target": experiment.inputs.target,
            "metric": experiment.metric.name,
            "trials": self.store.count_trials(),
            "seconds": self.store.get("seconds"),
            "stop_reason": self.store.get("stop_reason"),
            **outcome,
            "test_score": verdict.get("score"),
            "test_interval": verdict.get("interval"),
            "test_rows": verdict.get("rows", 0),
            "train_rows": len(self.train),
            "times_scored": verdict.get("times_scored", 0),
            "other_scores": verdict.get("other_scores", {}),
            "baselines": verdict.get("baselines", []),
            "duplicates": verdict.get("duplicates", outcome.get("duplicates")),
            "dropped": [use.name for use in experiment.inputs.uses if use.role == DROPPED],
            "warnings": self.warnings,
            "seed": self.seed,
            "reading_seconds": timing["reading"],
            "compile_seconds": timing["compiling"],
            "out": str(self.folder),
        }
        is_whole = summary["stop_reason"] != "interrupted"
        self._job |= {"summary": summary, "finished": repr(request) if is_whole else None}
        self.store.put(job=self._job, warnings=self.warnings, timing=timing)
        if experiment.options.resources.tensorboard:
            from fleetfit.io.tensorboard import write_hparams

            write_hparams(self.store.read(), self.folder / TENSORBOARD_FOLDER)
        self.write_report()
        return self._result(self.store.get("job")["summary"])

    def write_report(self) -> None:
        from fleetfit.report.page import write_report

        write_report(self.store.read(), self.folder / REPORT_FILE)

    def _result(self, summary: Mapping[str, Any]) -> Run:
        return Run(summary, self._model, trusted=[self._job["identity"]["--model"]])

    def _decisions(self) -> Iterator[str]:
        inputs = self.experiment.inputs
        task = f"{inputs.task} of {inputs.target!r} ({inputs.task_reason})"
        yield f"Task: {task}, scored by {self.experiment.metric.name}."
        locked = "" if self.test is None else f", {len(self.test):,} locked away for the test"
        yield f"Rows: {len(self.train):,} to learn from{locked}."
        if dropped := [f"{use.name!r} ({use.why})" for use in inputs.uses if use.role == DROPPED]:
            yield f"Dropped: {listed(dropped, 8)}."
        yield from (f"Note: {warning}" for warning in self.warnings)

    def _warn(self, message: str) -> None:
        log.info(f"Note: {message}")
        self.warnings.append(message)

    def _verdict(self, model: Model, evaluator: HoldoutEvaluator) -> dict[str, Any]:
        predictions = evaluator.predictions_of(model)
        is_repeated = is_among(row_hashes(evaluator.test), row_hashes(self.train))
        return evaluator.verdict(predictions, model.has_probabilities) | {
            "origin": "given" if self._job["split"] is None else "holdout",
            "baselines": [
                evaluator.constant_baseline(self.train),
                *filter(None, [self._job.get("baseline")]),
            ],
            "duplicates": evaluator.duplicates(predictions, is_repeated),
        }

    def _first_change(self) -> str | None:
        """How this command differs from the one that started the run."""
        if not self._earlier:
            return "it was not started by this command"
        before = self._earlier["identity"] | {"--seed": self._earlier["seed"]}
        now = self._job["identity"] | {"--seed": self.seed}
        change = next((name for name in now if before.get(name) != now[name]), None)
        if change is None:
            return None
        target = self.store.get("dataset")["target"]
        if target != self.experiment.inputs.target:  # which changes the metric and the data too
            return f"its --target is {target}, not {self.experiment.inputs.target}"
        if change.endswith("data"):
            return f"it was made on other {change}"
        was, given = (f"{side.get(change)}".removesuffix(".0") for side in (before, now))
        if now[change] is None:
            return f"it was started with {change} {was}"
        return f"it was started without {change}" if was == "None" else f"its {change} is {was}, not {given}"


def _beats_a_constant(verdict: Mapping[str, Any], sign: int) -> bool:
    """Whether the whole interval does, or without one, the score."""
    constant = verdict["baselines"][0]["score"]
    return constant is None or all(
        sign * (end - constant) > 0 for end in verdict["interval"] or filter(None, [verdict["score"]])
    )


def configured_estimator(experiment: Experiment, name: str) -> Any:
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
            NetSettings.of(estimator.get_params(), experiment.inputs.is_classification, 0)
    elif device not in (None, "cpu", "auto"):
        raise InputError(f"Only nets run on --device {device}.")
    return estimator


@contextmanager
def opened_job(
    experiment: Experiment, identity: Mapping[str, Any], settings: Any = None, limits: Limits = _NO_LIMITS
) -> Iterator[Job]:
    """`identity` must not change when the run is resumed. With `settings` it names the default folder."""
    resources, seed = experiment.options.resources, experiment.options.validation.seed
    identity = {**identity, "--metric": experiment.metric.name, **experiment.identity()}
    folder = resources.out or _default_folder(experiment, (identity, settings, seed or 0))
    check_run_folder(folder)
    is_new = not folder.exists()
    with Session(
        folder,
        n_trials=limits.trials,
        timeout=None if limits is _NO_LIMITS else limits.timeout,
        trial_timeout=limits.trial_seconds,
        n_jobs=resources.jobs,
        client=resources.scheduler,
        verbose=0 if resources.quiet else None,
    ) as session:
        if resources.device == "auto":
            log.info("Device: CPU.")
        try:
            session.check_storable(None)
            yield Job(session, experiment, identity)
        except BaseException:
            if is_new and not session.store.has_trials():
                session.store.close()
                _remove_unused(folder)
            raise


def _remove_unused(folder: Path) -> None:
    """A job that failed before its first trial leaves no folder behind."""
    with suppress(OSError):
        for name in (RECORD_FILE, LOCK_FILE):
            (folder / name).unlink()
        folder.rmdir()


def _default_folder(experiment: Experiment, settings: Any) -> Path:
    """One for each experiment, so that the same command resumes and a changed one starts anew."""
    stem = Path(experiment.options.data.label).name.rpartition(":")[2].partition(".")[0]
    name = re.sub(r"[^\w-]", "_", stem) or "data"
    return Path("runs") / f"{name}-{fingerprint(repr(settings))[:6]}"
