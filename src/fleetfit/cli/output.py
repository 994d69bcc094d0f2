"""Printing. Results go to standard output; everything else, to standard error."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

from fleetfit.errors import shell_word

if TYPE_CHECKING:
    from fleetfit.workflows.results import Run

INTERRUPTED = 130


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """On one line, and without the control codes that a file's text might send to the terminal."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.splitlines()))


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str))


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    from fleetfit.workflows.results import aligned

    print(*map(printable, aligned(rows)), sep="\n")


def print_run(run: "Run", as_json: bool) -> None:
    """After Ctrl-C the result is still printed, and the exit status says so."""
    if as_json:
        print_json(run.to_dict())
    else:
        print_rows(
            [
                *run.table(),
                ("To predict", f"fleetfit predict {shell_word(run.out)} new.csv --out predictions.csv"),
            ]
        )
    if run.stop_reason == "interrupted":
        raise typer.Exit(INTERRUPTED)
