"""Printing. Results go to standard output; everything else, to standard error."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from fleetfit.errors import listed, shell_word
from fleetfit.report import wording

INTERRUPTED = 130
_WIDEST_CELL = 40


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """On one line, and without the control codes that a file's text might send to the terminal."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.splitlines()))


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str))


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    """In aligned columns."""
    widths = [min(_WIDEST_CELL, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            printable("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
        )


def print_summary(summary: Mapping[str, Any], as_json: bool) -> None:
    """The result of `tune` or `train`. After Ctrl-C it is still printed, and the exit status says so."""
    if as_json:
        print_json(summary)
    else:
        print_rows([*_test_rows(summary), *_validation_rows(summary), *_run_rows(summary)])
    if summary["stop_reason"] == "interrupted":
        raise typer.Exit(INTERRUPTED)


def _number(value: float | None) -> str:
    return "undefined" if value is None else wording.score(value)


def _with_interval(score: float | None, interval: Sequence[float] | None) -> str:
    return _number(score) + (
        f"  (95% interval {_number(interval[0])} to {_number(interval[1])})" if interval else ""
    )


def _test_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not summary["test_rows"]:
        return
    times = "once" if summary["times_scored"] == 1 else f"{summary['times_scored']} times"
    score = _with_interval(summary["test_score"], summary["test_interval"])
    yield (
        f"Test {summary['metric']}",
        f"{score} on {wording.counted(summary['test_rows'], 'row')}, scored {times}",
    )
    for baseline in summary["baselines"]:
        yield "  against", f"{_number(baseline['score'])}  for {baseline['label']}"
    if duplicates := summary["duplicates"]:
        share = f"{duplicates['share']:.1%} of test rows also occur in training"
        yield "  without repeats", f"{_number(duplicates['score_without'])}  ({share})"
    yield (
        "  other metrics",
        ", ".join(f"{name} {_number(value)}" for name, value in summary["other_scores"].items()),
    )


def _validation_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    metric = summary["metric"]
    if "fold_scores" in summary:
        if summary["oof_score"] is not None:
            yield f"Out-of-fold {metric}", _with_interval(summary["oof_score"], summary["oof_interval"])
        yield (
            "By fold",
            f"{', '.join(map(_number, summary['fold_scores']))}  (mean {_number(summary['cv_score'])})",
        )
    elif summary["cv_score"] is not None:
        yield (
            f"Validation {metric}",
            f"{_number(summary['cv_score'])}  (used for selection, so it flatters the model)",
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


def _run_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    params = summary["best_params"]
    if "blend" in params:
        yield "Model", _blend(params["blend"])
    elif params:
        yield "Settings", ", ".join(f"{name}={wording.setting(value)}" for name, value in params.items())
    before = f"reading {summary['reading_seconds']:.1f} s"
    before += (
        f" and compiling {summary['compile_seconds']:.1f} s" if summary["compile_seconds"] >= 0.05 else ""
    )
    yield (
        "Time",
        f"{wording.counted(summary['trials'], 'trial')} in {summary['seconds']:.1f} s, after {before}",
    )
    yield "Report", str(Path(summary["out"], "report.html"))
    yield "To predict", f"fleetfit predict {shell_word(summary['out'])} new.csv --out predictions.csv"
