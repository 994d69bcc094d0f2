"""The report: one HTML file that holds all that it needs, and the short summary that a notebook shows."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from fleetfit import __version__
from fleetfit.io.writing import write_atomically
from fleetfit.records import RunRecord
from fleetfit.report import answer, wording
from fleetfit.report.charts.catalogue import charts_of
from fleetfit.report.charts.comparison import progress_by_metric
from fleetfit.report.charts.search import MANY_TRIALS, MAX_POINTS
from fleetfit.report.comparison import differences, rows_of, verdicts
from fleetfit.report.findings import Findings
from fleetfit.report.table import trial_table

FilePath = str | os.PathLike[str]
_MAX_LINES = 1000


def write_report(record: RunRecord, path: FilePath, folder: FilePath | None = None) -> Path:
    """Write a run's report. `folder` is where its model lies, if not beside the report."""
    findings = Findings(record)
    return _write(
        "run.html",
        path,
        run=findings,
        standings=answer.standings(findings),
        usage=answer.usage(findings, Path(path).parent if folder is None else Path(folder)),
        charts=charts_of(findings),
        table=trial_table(findings),
    )


def write_comparison(records: Mapping[str, RunRecord], path: FilePath) -> Path:
    """Write one page on several runs, given by name."""
    runs = {name: Findings(record) for name, record in records.items()}
    context = {
        "verdicts": verdicts(runs),
        "differences": differences(runs),
        "charts": progress_by_metric(runs),
    }
    return _write(
        "comparison.html", path, runs=runs, differ=len(set(map(rows_of, runs.values()))) > 1, **context
    )


def card_html(
    figure: str,
    caption: str,
    subtitle: str,
    rows: Sequence[Sequence[str]],
    notes: Sequence[str],
    alert: str | None = None,
) -> str:
    """A few lines with no script, for a notebook."""
    card = _templates().get_template("card.html")
    return card.render(figure=figure, caption=caption, subtitle=subtitle, rows=rows, notes=notes, alert=alert)


def summary_html(record: RunRecord) -> str:
    """The card of a search."""
    run = Findings(record)
    subtitle = " · ".join(filter(None, (run.tally, wording.duration(run.seconds), run.ending)))
    notes = [
        *run.edge_notes,
        *(f"Commonest failure: {wording.shortened(each[0], 300)}" for each in run.failures[:1]),
    ]
    if run.best is None or run.selection is None:
        return card_html("", "No trial has finished.", subtitle, (), notes)
    (subject, score), blend = run.selection, run.notes.get("blend", ())
    if len(blend) > 1:
        rows = [(f"{each['weight']:.0%}", f"{each['family']}, trial {each['trial']}") for each in blend]
    else:
        params = blend[0]["params"] if blend else run.best.params
        rows = [(name, wording.setting(value)) for name, value in params.items()]
    caption = f"the {subject}'s {run.metric}, the score used for selection"
    return card_html(wording.score(score), caption, subtitle, rows, notes)


def _write(template: str, path: FilePath, **context: Any) -> Path:
    from plotly.offline import get_plotlyjs

    library = get_plotlyjs() if context["charts"] else ""
    page = _templates().get_template(template).render(plotly=library, version=__version__, **context)
    write_atomically(Path(path), page.encode(errors="replace"))
    return Path(path)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("fleetfit.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.globals |= {"most_lines": _MAX_LINES, "most_points": MAX_POINTS, "many_trials": MANY_TRIALS}
    for name in ("number", "score", "setting", "duration", "counted", "shortened"):
        templates.filters[name] = getattr(wording, name)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates
