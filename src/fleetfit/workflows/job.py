"""What `tune`, `train` and `sweep` share: the run folder, resuming, the rows, and the result."""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fleetfit import __version__
from fleetfit.automl.restoring import may_hold_training_rows
from fleetfit.automl.validation import DEFAULT_HORIZON
from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import column_warnings, split_warnings
from fleetfit.data.splits import Fold
from fleetfit.errors import InputError, listed
from fleetfit.estimators.named import Adapted
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.lookup import is_net
from fleetfit.learners.problem import Problem
from fleetfit.models.model import Model
from fleetfit.search.session import Session
from fleetfit.search.space import Space
from fleetfit.store.fingerprint import fingerprint
from fleetfit.store.run import LOCK_FILE, RECORD_FILE
from fleetfit.workflows.assessment import HoldoutEvaluator
from fleetfit.workflows.configuring import follow_loss
from fleetfit.workflows.experiment import Experiment
from fleetfit.workflows.inputs import DROPPED
from fleetfit.workflows.options import Limits, located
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
        if self.store.get("command") == "refit":
            raise InputError(
                f"{self.folder} holds a refit, which would be replaced. Use another --out folder."
            )
        # A folder with no trials holds nothing worth keeping, so a corrected command may start it afresh.
        self._earlier = self.store.get("job", {}) if self.store.has_trials() else {}
        seed = experiment.options.validation.seed
        session.seed = self.seed = self._earlier.get("seed", 0) if seed is None else seed
        self._job: dict[str, Any] = self._earlier | {"identity": identity, "seed": self.seed}
        self._job.setdefault("version", "0.1.0" if self._earlier else __version__)
        # The trials of earlier releases trained on squared error, whatever the metric.
        self._job.setdefault("loss_follows_metric", not self._earlier)
        self.model: Model | None = None
        if self.store.has_trials() and (change := self._first_change()):
            raise InputError(f"Cannot resume the run in {self.folder}: {change}. Use another --out folder.")
        session.checks_data = False
        self.tests_intervals = True  # False if they were calibrated on the test rows

    def remembered(self, name: str) -> Any:
        return self._job.get(name)

    def remember(self, values: Mapping[str, Any], **notes: Any) -> None:
        """The job's own `values` are recorded together with the run's `notes`, or neither is."""
        self._job |= values
        self.store.put(job=self._job, **notes)

    def finished_run(self, request: Mapping[str, Any]) -> Run | None:
        """The stored result, if this very request has already run to its end here, and its model is whole."""
        is_same = (
            self._job.get("finished") == self._text_of(request) and self.store.get("stop_reason") is not None
        )
        if not (is_same and self.session.has_model()) or may_hold_training_rows(self.store):
            return None
        advice = " Give a larger limit to extend it." if request else ""
        log.info(f"The run in {self.folder} is already finished.{advice}")
        if not (self.folder / REPORT_FILE).exists():
            self.write_report()
        return self._result(self._job["summary"] | {"out": str(self.folder)})

    def begin(self) -> None:
        """Split the rows, say what was decided, and on a new run record it.

        That counts as reading, except for cutting the training rows' texts into terms.
        """
        experiment, inputs = self.experiment, self.experiment.inputs
        with self.session.budget.paused():
            train, test, self._job["split"] = experiment.split(self.seed, self._earlier.get("split"))
        has_words = any(column.has_words for column in inputs.columns.values())
        with nullcontext() if has_words and not self._earlier else self.session.budget.paused():
            self.train = train = inputs.typed(train)
        with self.session.budget.paused():
            self.test = test = test and inputs.typed(test, train.schema)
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
            options = experiment.options
            described = {
                "source": options.data.label,
                "paths": [
                    located(each)
                    for each in (options.data.source, options.validation.test)
                    if each is not None
                ],
                "reading": options.data.stored_reading(),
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
        if self._job["loss_follows_metric"]:
            follow_loss(self.experiment.metric.loss, estimator, {*config.fixed, *Space(config.space).names})
        adapted = Adapted.of(name, estimator, data, in_blocks, may_shift)
        if adapted.prefix:
            self.session.check_storable([adapted.estimator, adapted.settings])
        return adapted

    @property
    def horizon(self) -> float:
        """How far ahead the test rows lie, as a share of the training rows."""
        return DEFAULT_HORIZON if self.test is None else len(self.test) / len(self.train)

    @property
    def later_rows(self) -> int:
        """Those of the refit that follows the test, if one does."""
        return len(self.train) + len(self.test) if self.test is not None and self.experiment.refits else 0

    def problem(
        self, adapted: Adapted, folds: Sequence[Fold], honest: bool = False, scoring: Scoring | None = None
    ) -> Problem:
        scoring = scoring or Scoring.of(self.experiment.metric)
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
            self.warn(message)

    def warn_of(self, surprises: Iterable[tuple[str, type[Warning]]]) -> None:
        for message, _ in surprises:
            self.warn(message)

    def finish(self, request: Mapping[str, Any], verdict: Mapping[str, Any] | None, **outcome: Any) -> Run:
        experiment, verdict, threshold = self.experiment, verdict or {}, self.store.get("threshold")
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
            "interval_coverage": verdict.get("coverage"),
            "threshold": threshold and threshold | verdict.get("decisions", {}),
            "importance": (self.store.get("explanation") or {}).get("importance", []),
            "alert": verdict.get("alert"),
            "refitted_rows": verdict.get("refitted_rows"),
            "dropped": [use.name for use in experiment.inputs.uses if use.role == DROPPED],
            "warnings": self.warnings,
            "seed": self.seed,
            "reading_seconds": timing["reading"],
            "compile_seconds": timing["compiling"],
            "out": str(self.folder),
        }
        is_whole = summary["stop_reason"] != "interrupted"
        finished = self._text_of(request) if is_whole else None
        self.remember({"summary": summary, "finished": finished}, warnings=self.warnings, timing=timing)
        if experiment.options.resources.tensorboard:
            from fleetfit.io.tensorboard import write_hparams

            write_hparams(self.store.read(), self.folder / TENSORBOARD_FOLDER)
        self.write_report()
        return self._result(self.store.get("job")["summary"])

    def write_report(self) -> None:
        from fleetfit.report.page import write_report

        write_report(self.store.read(), self.folder / REPORT_FILE)

    def _result(self, summary: Mapping[str, Any]) -> Run:
        return Run(summary, self.model, trusted=[self._job["identity"]["--model"]])

    def _text_of(self, request: Mapping[str, Any]) -> str:
        return repr({**request, "refit": True} if self.experiment.refits else request)

    def _decisions(self) -> Iterator[str]:
        inputs = self.experiment.inputs
        task = f"{inputs.task} of {inputs.target!r} ({inputs.task_reason})"
        yield f"Task: {task}, scored by {self.experiment.metric.name}."
        locked = "" if self.test is None else f", {len(self.test):,} locked away for the test"
        yield f"Rows: {len(self.train):,} to learn from{locked}."
        if dropped := [f"{use.name!r} ({use.why})" for use in inputs.uses if use.role == DROPPED]:
            yield f"Dropped: {listed(dropped, 8)}."
        yield from (f"Note: {warning}" for warning in self.warnings)

    def warn(self, message: str) -> None:
        log.info(f"Note: {message}")
        self.warnings.append(message)

    def _first_change(self) -> str | None:
        """How this command differs from the one that started the run."""
        if not self._earlier:
            return "it was not started by this command"
        before = self._earlier["identity"] | {"--seed": self._earlier["seed"]}
        now = self._job["identity"] | {"--seed": self.seed}
        change = next((name for name in now | before if before.get(name) != now.get(name)), None)
        if change is None:
            return None
        target = self.store.get("dataset")["target"]
        if target != self.experiment.inputs.target:  # which changes the metric and the data too
            return f"its --target is {target}, not {self.experiment.inputs.target}"
        if change.endswith("data"):
            return f"it was made on other {change}"
        was, given = (f"{side.get(change)}".removesuffix(".0") for side in (before, now))
        if now.get(change) is None:
            return f"it was started with {change} {was}"
        return f"it was started without {change}" if was == "None" else f"its {change} is {was}, not {given}"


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
        with removed_if_unused(session, is_new):
            session.check_storable(None)
            yield Job(session, experiment, identity)


@contextmanager
def removed_if_unused(session: Session, is_new: bool) -> Iterator[None]:
    """A job that fails before it has a trial or a model leaves no new folder behind."""
    try:
        yield
    except BaseException:
        if is_new and session.folder is not None and not (session.store.has_trials() or session.has_model()):
            session.store.close()
            with suppress(OSError):
                for name in (RECORD_FILE, LOCK_FILE):
                    (session.folder / name).unlink()
                session.folder.rmdir()
        raise


def _default_folder(experiment: Experiment, settings: Any) -> Path:
    """One for each experiment, so that the same command resumes and a changed one starts anew."""
    stem = Path(experiment.options.data.label).name.rpartition(":")[2].partition(".")[0]
    name = re.sub(r"[^\w-]", "_", stem) or "data"
    return Path("runs") / f"{name}-{fingerprint(repr(settings))[:6]}"
