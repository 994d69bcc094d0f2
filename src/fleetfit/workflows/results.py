"""What `tune`, `score` and their kin give: the keys of `--json` as attributes, a text table and a card."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

from fleetfit.errors import listed, with_keywords
from fleetfit.report import wording

_WIDEST_CELL = 40


class _Result:
    warnings: list[str]

    def __init__(self, summary: Mapping[str, Any]) -> None:
        self._summary = dict(summary)
        vars(self).update(summary, warnings=[with_keywords(each) for each in summary["warnings"]])

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return dict(self._summary)

    def table(self) -> list[Sequence[str]]:
        """The cells of the table that the command prints."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join([*aligned(self.table()), *(f"Note: {each}" for each in self.warnings)])


class Run(_Result):
    """The result of `tune`, `train` or `refit`. Scores have the metric's own sign, or are None.

    Attributes
    ----------
    model : estimator
        The saved model, as `fleetfit.load(run.out)` gives it.
    test_score, test_interval, test_rows, times_scored
        The score on rows that steered nothing, its 95% interval, their number, and how often they were
        scored.
    other_scores : dict
        The test score by other usual metrics.
    baselines : list of dict
        The `name`, `label` and test `score` of a constant, and for `tune` of an untuned model.
    duplicates : dict or None
        If scored rows also occur in training: their `share`, and the `score_without` them.
    interval_coverage : dict or None
        For a regression's prediction intervals on the test rows: their `level`, the `share` of targets that
        they held, and their `mean_width`.
    threshold : dict or None
        With `min_precision` or `min_recall`: its `value`, the `measure` and its `floor`, whether that
        `is_met` out of fold, and the `validation_precision` and `validation_recall`. From the test rows:
        `precision` and `recall` with their `_interval`, and the share `flagged` as the `positive` class.
    pareto_front : list of dict
        With `objectives`: for each trial that no other beats by all of them, its `number`, each objective's
        validation value, and its `params`.
    importance : list of dict
        The leading columns, largest first: `column`, `importance`, `low` and `high`, as `model.importance`
        gives them on a sample of the test rows.
    refitted_rows : int or None
        If the saved model was refitted after the test, on how many rows. The test score is from before that.
    alert : str or None
        Says so if the model is clearly worse than the untuned one.
    refit_of : str or None
        For `refit`, which has no scores: the run that it started from.
    warnings : list of str
    cv_score : float or None
        The validation score. For `tune` it was used for selection, so it flatters the model.
    fold_scores, oof_score, oof_interval
        For `train` with `cv`: each fold's score, and that of all out-of-fold predictions with its interval.
    trials, best_params, stop_reason, seconds, reading_seconds, compile_seconds
    task, target, metric, seed, train_rows, dropped
    out, report
        The run folder, and the report in it.
    """

    task: str
    target: str
    metric: str
    test_score: float | None = None
    test_interval: list[float] | None = None
    test_rows: int = 0
    times_scored: int = 0
    other_scores: Mapping[str, float | None] = MappingProxyType({})
    baselines: Sequence[dict[str, Any]] = ()
    duplicates: dict[str, Any] | None = None
    interval_coverage: dict[str, float] | None = None
    threshold: dict[str, Any] | None = None
    pareto_front: Sequence[dict[str, Any]] = ()
    importance: Sequence[dict[str, Any]] = ()
    refitted_rows: int | None = None
    alert: str | None = None
    refit_of: str | None = None
    cv_score: float | None = None
    fold_scores: list[float] | None = None
    oof_score: float | None = None
    oof_interval: list[float] | None = None
    trials: int = 0
    best_params: dict[str, Any]
    stop_reason: str | None = None
    seconds: float
    reading_seconds: float
    compile_seconds: float
    seed: int
    train_rows: int
    dropped: Sequence[str] = ()
    out: str

    def __init__(self, summary: Mapping[str, Any], model: Any = None, trusted: Sequence[str] = ()) -> None:
        super().__init__(summary)
        self._model, self._trusted, self._folder = model, trusted, Path(self.out).absolute()

    @cached_property
    def model(self) -> Any:
        from fleetfit.estimators.base import as_estimator, load

        return load(self._folder, self._trusted) if self._model is None else as_estimator(self._model)

    @property
    def report(self) -> Path:
        return Path(self.out, "report.html")

    def table(self) -> list[Sequence[str]]:
        alert = [("Warning", self.alert)] if self.alert else []
        return [
            *alert,
            *_test_rows(self),
            *_threshold_rows(self),
            *_column_rows(self),
            *_validation_rows(self),
            *_run_rows(self),
        ]

    def _repr_html_(self) -> str:
        return _card(self, self.alert)


class Score(_Result):
    """The result of `score`. Scores have the metric's natural sign, and are None if undefined.

    Attributes
    ----------
    test_score, test_interval, test_rows, other_scores, interval_coverage, threshold
        As in `Run`.
    drifted : list of str
        The columns that have shifted, gone blank or left the training range, the important ones first.
    trained_share : float or None
        About what share of the rows the model was trained on. None if it keeps no sketch of its rows.
    task, target, metric : str
    warnings : list of str
    """

    task: str
    target: str
    metric: str
    test_score: float | None
    test_interval: list[float] | None
    test_rows: int
    other_scores: dict[str, float | None]
    interval_coverage: dict[str, float] | None
    threshold: dict[str, Any] | None
    drifted: list[str]
    trained_share: float | None

    def table(self) -> list[Sequence[str]]:
        score = _with_interval(self.test_score, self.test_interval)
        name = f"{'Training' if self.trained_share else 'Test'} {self.metric}"
        return [
            (name, f"{score} on {wording.counted(self.test_rows, 'row')}"),
            *_detail_rows(self),
            *_threshold_rows(self),
        ]

    def _repr_html_(self) -> str:
        return _card(self)


class Inspection(_Result):
    """The result of `inspect`.

    Attributes
    ----------
    columns : list of dict
        Each column's `name`, `type`, `missing` share and `role`, and `why`.
    rows, test_rows : int
    target, task, task_reason : str or None
    warnings : list of str
    """

    rows: int
    test_rows: int
    columns: list[dict[str, Any]]
    target: str | None
    task: str | None
    task_reason: str | None

    def table(self) -> list[Sequence[str]]:
        rows = [
            (each["name"], each["type"], _share(each["missing"]), each["role"], each["why"])
            for each in self.columns
        ]
        return [("Column", "Type", "Missing", "Role", "Why"), *rows]

    def _repr_html_(self) -> str:
        from fleetfit.report.page import card_html

        task = (
            f"{self.task} of {self.target!r} ({self.task_reason})"
            if self.task
            else "Name a target to see the task."
        )
        return card_html(f"{self.rows:,}", "rows", task, self.table(), self.warnings)


def _card(result: Run | Score, alert: str | None = None) -> str:
    from fleetfit.report.page import card_html

    (name, score), *others = result.table()[bool(alert) :]
    value, _, detail = score.partition(" ")
    notes = [each for each in result.warnings if each != alert]
    return card_html(value, f"{name} {detail}", f"{result.task} of {result.target!r}", others, notes, alert)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(_WIDEST_CELL, max(map(len, column))) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _share(share: float) -> str:
    return "" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"


def _duplicate_rows(run: Run, which: str) -> Iterator[tuple[str, str]]:
    if duplicates := run.duplicates:
        share = f"{duplicates['share']:.1%} of {which} rows also occur in training"
        yield "  without repeats", f"{_number(duplicates['score_without'])}  ({share})"


def _number(value: float | None) -> str:
    return "undefined" if value is None else wording.score(value)


def _with_interval(score: float | None, interval: Sequence[float] | None) -> str:
    return _number(score) + (
        f"  (95% interval {_number(interval[0])} to {_number(interval[1])})" if interval else ""
    )


def _test_rows(run: Run) -> Iterator[tuple[str, str]]:
    if not run.test_rows:
        return
    times = "once" if run.times_scored == 1 else f"{run.times_scored} times"
    score = _with_interval(run.test_score, run.test_interval)
    yield (
        f"Test {run.metric}",
        f"{score} on {wording.counted(run.test_rows, 'row')}, scored {times}",
    )
    for baseline in run.baselines:
        yield "  against", f"{_number(baseline['score'])}  for {baseline['label']}"
    yield from _duplicate_rows(run, "test")
    yield from _detail_rows(run)
    if run.refitted_rows:
        tested = f"The test score is that of the model before, trained on {run.train_rows:,}."
        yield "Saved model", f"refitted on all {run.refitted_rows:,} rows. {tested}"


def _detail_rows(result: Run | Score) -> Iterator[tuple[str, str]]:
    yield (
        "  other metrics",
        ", ".join(f"{name} {_number(value)}" for name, value in result.other_scores.items()),
    )
    if coverage := result.interval_coverage:
        held = f"held {coverage['share']:.1%} of the targets, and were {_number(coverage['mean_width'])} wide"
        yield f"  {coverage['level']:.0%} intervals", f"{held} on average"


def _threshold_rows(result: Run | Score) -> Iterator[tuple[str, str]]:
    if not (found := result.threshold):
        return
    asked = f", for a {found['measure']} of at least {found['floor']:g}" if "floor" in found else ""
    yield "Threshold", f"{found['value']:.4g}{asked}" + " (not met)" * (found.get("is_met") is False)
    if "flagged" in found:
        yield "  flags", f"{found['flagged']:.1%} of the test rows as {found['positive']!r}"
        for name in ("precision", "recall"):
            yield f"  test {name}", _with_interval(found[name], found.get(f"{name}_interval"))


def _column_rows(run: Run) -> Iterator[tuple[str, str]]:
    if leading := [
        wording.shortened(each["column"], _WIDEST_CELL) for each in run.importance if each["low"] > 0
    ]:
        yield "Main columns", ", ".join(leading[:5])


def _validation_rows(run: Run) -> Iterator[tuple[str, str]]:
    metric = run.metric
    if run.fold_scores is not None:
        if run.oof_score is not None:
            yield f"Out-of-fold {metric}", _with_interval(run.oof_score, run.oof_interval)
        if not run.test_rows:
            yield from _duplicate_rows(run, "held-out")
        yield (
            "By fold",
            f"{', '.join(map(_number, run.fold_scores))}  (mean {_number(run.cv_score)})",
        )
    elif run.cv_score is not None:
        yield (
            f"Validation {metric}",
            f"{_number(run.cv_score)}  (used for selection, so it flatters the model)",
        )


def _blend(members: Sequence[Mapping[str, Any]]) -> str:
    """Each family's share, such as "70% net (trials 3, 8), 30% boost (trial 0)"."""
    families: dict[str, list[Mapping[str, Any]]] = {}
    for member in members:
        families.setdefault(member["family"], []).append(member)
    return ", ".join(
        f"{sum(each['weight'] for each in own):.0%} {family} "
        f"(trial{'s' * (len(own) > 1)} {listed([each['trial'] for each in own], 5)})"
        for family, own in families.items()
    )


def _run_rows(run: Run) -> Iterator[tuple[str, str]]:
    params = run.best_params
    if run.refit_of:
        yield (
            "Refitted on",
            f"{wording.counted(run.train_rows, 'row')}, from {run.refit_of}. It has no test score.",
        )
    if "blend" in params:
        yield "Model", _blend(params["blend"])
    elif params:
        yield "Settings", ", ".join(f"{name}={wording.setting(value)}" for name, value in params.items())
    for position, point in enumerate(run.pareto_front):
        values = (
            f"{name} {wording.score(each)}"
            for name, each in point.items()
            if name not in ("number", "params")
        )
        yield "" if position else "Pareto front", f"trial {point['number']}: {', '.join(values)}"
    before = f"reading {run.reading_seconds:.1f} s"
    before += f" and compiling {run.compile_seconds:.1f} s" if run.compile_seconds >= 0.05 else ""
    yield (
        "Time",
        f"{wording.counted(run.trials, 'trial')} in " * (not run.refit_of)
        + f"{run.seconds:.1f} s, after {before}",
    )
    if run.stop_reason == "converged":
        yield "Stopped", "Early, as more time was unlikely to help. With a time limit it uses all of that."
    yield "Report", str(run.report)
