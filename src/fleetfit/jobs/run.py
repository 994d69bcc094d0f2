"""What `tune` and `train` share: the run folder, resuming, the test score, and what is written at the end."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetfit import __version__
from fleetfit.data.features import Features
from fleetfit.data.parsed import ParsedModel
from fleetfit.errors import InputError, listed
from fleetfit.formats.model_files import MANIFEST, save_model
from fleetfit.jobs.assessment import Answers, Judge
from fleetfit.jobs.dataset import DROPPED, Sample
from fleetfit.jobs.experiment import Experiment
from fleetfit.jobs.leaks import leak_warnings, seen_in_training
from fleetfit.jobs.options import Resources
from fleetfit.jobs.paths import MODEL_FOLDER, REPORT_FILE, check_run_folder
from fleetfit.store.fingerprint import fingerprint
from fleetfit.store.run import LOCK_FILE, RECORD_FILE, RunStore

Say = Callable[[str], None]
Summary = dict[str, Any]


class Run:
    """A job at work in its locked folder. Get one from `opened_run`; its rows are there after `begin`."""

    def __init__(
        self, store: RunStore, experiment: Experiment, identity: Mapping[str, Any], say: Say
    ) -> None:
        assert store.folder is not None
        self.store, self.folder, self.experiment, self.say = store, store.folder, experiment, say
        # A folder with no trials holds nothing worth keeping, so a corrected command may start it afresh.
        self._earlier = store.get("job", {}) if store.has_trials() else {}
        seed = experiment.protocol.seed
        self.seed = self._earlier.get("seed", 0) if seed is None else seed
        self._job: dict[str, Any] = self._earlier | {"identity": identity, "seed": self.seed}
        # A run that 0.1.0 started goes on with the pipeline and the choices that its trials had.
        self.is_legacy = self._job.setdefault("version", "0.1.0" if self._earlier else __version__) == "0.1.0"
        if store.has_trials() and (change := self._first_change()):
            raise InputError(f"Cannot resume the run in {self.folder}: {change}. Use another --out folder.")

    def remembered(self, name: str) -> Any:
        return self._job.get(name)

    def remember(self, **values: Any) -> None:
        self._job |= values
        self.store.put(job=self._job)

    def finished_summary(self, request: Mapping[str, Any]) -> Summary | None:
        """The stored result, if this very request has already run to its end here."""
        is_same = self._job.get("finished") == repr(request) and self._has_model()
        if not is_same or self.store.get("stop_reason") is None:
            return None
        advice = " Give a larger limit to extend it." if request else ""
        self.say(f"The run in {self.folder} is already finished.{advice}")
        if not (self.folder / REPORT_FILE).exists():
            self.write_report()
        return self._job["summary"] | {"out": str(self.folder)}

    def begin(self) -> None:
        """Split the rows, say what was decided, and on a new run record it."""
        experiment, dataset = self.experiment, self.experiment.dataset
        self.train, self.test, self._job["split"] = experiment.split(self.seed, self._earlier.get("split"))
        pa.default_memory_pool().release_unused()  # It held the rows as they were read.
        self.classes = _classes_in(self.train, self.test) if dataset.is_classification else None
        self.judge = None if self.test is None else Judge(experiment.metric, self.test, self.classes)
        self.warnings = [*dataset.notes, *leak_warnings(dataset, self.train, self.test)]
        for line in self._decisions():
            self.say(line)
        if not self._earlier:
            described = {
                "source": experiment.options.source,
                "target": dataset.target,
                "task_reason": dataset.task_reason,
                "rows": dataset.n_rows,
                "train_rows": len(self.train),
                "test_rows": 0 if self.test is None else len(self.test),
                "columns": [vars(use) for use in dataset.uses],
            }
            command = self._job["identity"]["command"]
            self.store.put(
                job=self._job, command=command, dataset=described, warnings=self.warnings, test=None
            )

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

    def deliver(self, estimator: Any, features: Features | None, version: Any) -> dict[str, Any] | None:
        """Save the model and give its verdict on the test rows.

        A model whose `version` was delivered before is left as it is, and the test rows are not scored again.
        """
        if self._job.get("delivered") == version and self._has_model():
            return self.store.get("test")
        dataset, missing_words = self.experiment.dataset, list(self.experiment.options.reading.missing)
        model = ParsedModel(estimator, dataset.feature_columns(), missing_words, dataset.spellings, features)
        save_model(model if model.columns or features else estimator, self.folder / MODEL_FOLDER)
        verdict = None if self.judge is None else self._verdict(model, self.judge)
        if verdict is not None and not _beats_a_constant(verdict, self.experiment.metric.sign):
            self._warn(f"By test {verdict['metric']}, the model is not clearly better than a constant.")
        self._job["delivered"] = version
        self.store.put(job=self._job, test=verdict)
        return verdict

    def finish(
        self, request: Mapping[str, Any], verdict: Mapping[str, Any] | None, **outcome: Any
    ) -> Summary:
        experiment, verdict = self.experiment, verdict or {}
        timing = {
            "reading": experiment.reading_seconds,
            "compiling": outcome.pop("compile_seconds"),
            "baseline": self._job.get("baseline_seconds", 0.0),
        }
        summary = {
            "task": experiment.dataset.task,
            "target": experiment.dataset.target,
            "metric": experiment.metric.name,
            **outcome,
            "test_score": verdict.get("score"),
            "test_interval": verdict.get("interval"),
            "test_rows": verdict.get("rows", 0),
            "train_rows": len(self.train),
            "times_scored": verdict.get("times_scored", 0),
            "other_scores": verdict.get("other_scores", {}),
            "baselines": verdict.get("baselines", []),
            "duplicates": verdict.get("duplicates"),
            "dropped": [use.name for use in experiment.dataset.uses if use.role == DROPPED],
            "warnings": self.warnings,
            "seed": self.seed,
            "reading_seconds": timing["reading"],
            "compile_seconds": timing["compiling"],
            "out": str(self.folder),
        }
        is_whole = summary["stop_reason"] != "interrupted"
        self._job |= {"summary": summary, "finished": repr(request) if is_whole else None}
        self.store.put(job=self._job, warnings=self.warnings, timing=timing)
        self.write_report()
        return summary

    def write_report(self) -> None:
        from fleetfit.report.page import write_report

        write_report(self.store.read(), self.folder / REPORT_FILE)

    def _has_model(self) -> bool:
        return (self.folder / MODEL_FOLDER / MANIFEST).exists()

    def _decisions(self) -> Iterator[str]:
        dataset = self.experiment.dataset
        task = f"{dataset.task} of {dataset.target!r} ({dataset.task_reason})"
        yield f"Task: {task}, scored by {self.experiment.metric.name}."
        locked = "" if self.test is None else f", {len(self.test):,} locked away for the test"
        yield f"Rows: {len(self.train):,} to learn from{locked}."
        if dropped := [f"{use.name!r} ({use.why})" for use in dataset.uses if use.role == DROPPED]:
            yield f"Dropped: {listed(dropped, 8)}."
        yield from (f"Note: {warning}" for warning in self.warnings)

    def _warn(self, message: str) -> None:
        self.say(f"Note: {message}")
        self.warnings.append(message)

    def _verdict(self, model: ParsedModel, judge: Judge) -> dict[str, Any]:
        answers = Answers.of_model(model.model, model.model_input(judge.test.X), judge.classes)
        seen = seen_in_training(self.train, judge.test)
        duplicates = {"share": seen.mean(), "score_without": judge.score(answers, np.flatnonzero(~seen))}
        return judge.verdict(answers, hasattr(model.model, "predict_proba")) | {
            "origin": "given" if self._job["split"] is None else "holdout",
            "times_scored": (self.store.get("test") or {}).get("times_scored", 0) + 1,
            "baselines": [judge.constant_baseline(self.train), *filter(None, [self._job.get("baseline")])],
            "duplicates": duplicates if seen.any() else None,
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
        if target != self.experiment.dataset.target:  # which changes the metric and the data too
            return f"its --target is {target}, not {self.experiment.dataset.target}"
        if change.endswith("data"):
            return f"it was made on other {change}"
        was, given = (f"{side.get(change)}".removesuffix(".0") for side in (before, now))
        if now[change] is None:
            return f"it was started with {change} {was}"
        return f"it was started without {change}" if was == "None" else f"its {change} is {was}, not {given}"


def _classes_in(*samples: Sample | None) -> np.ndarray:
    return np.unique(np.concatenate([pd.unique(sample.y) for sample in samples if sample is not None]))


def _beats_a_constant(verdict: Mapping[str, Any], sign: int) -> bool:
    """Whether the whole interval does. Without one there is nothing to say against the model."""
    constant = verdict["baselines"][0]["score"]
    return constant is None or all(sign * (end - constant) > 0 for end in verdict["interval"] or ())


@contextmanager
def opened_run(
    experiment: Experiment, resources: Resources, identity: Mapping[str, Any], settings: Any, say: Say
) -> Iterator[Run]:
    """`identity` must not change when the run is resumed. With `settings` it names the usual folder."""
    identity = {**identity, "--metric": experiment.metric.name, **experiment.identity()}
    folder = resources.out or _usual_folder(experiment, (identity, settings, experiment.protocol.seed or 0))
    check_run_folder(folder)
    is_new = not folder.exists()
    with RunStore(folder) as store:
        if resources.device == "auto":
            say("Device: CPU.")
        try:
            yield Run(store, experiment, identity, say)
        except BaseException:
            if is_new and not store.has_trials():
                store.close()
                _remove_unused(folder)
            raise


def _remove_unused(folder: Path) -> None:
    """A job that failed before its first trial leaves no folder behind."""
    with suppress(OSError):
        for name in (RECORD_FILE, LOCK_FILE):
            (folder / name).unlink()
        folder.rmdir()


def _usual_folder(experiment: Experiment, settings: Any) -> Path:
    """One for each experiment, so that the same command resumes and a changed one starts anew."""
    stem = Path(experiment.options.source).name.rpartition(":")[2].partition(".")[0]
    name = re.sub(r"[^\w-]", "_", stem) or "data"
    return Path("runs") / f"{name}-{fingerprint(repr(settings))[:6]}"
