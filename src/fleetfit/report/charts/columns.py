"""Charts of what drives the model's predictions, in the user's own columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.style import Chart, axis, chart, compact, hover, in_template
from fleetfit.report.findings import Findings

_MAX_BARS = 15


def importance(findings: Findings) -> Chart | None:
    if not (rows := findings.explanation.get("importance", [])[:_MAX_BARS][::-1]):
        return None
    rise = f"rise in {findings.explanation['loss']}"
    sizes, lows, highs = (
        np.array([row[key] for row in rows], float) for key in ("importance", "low", "high")
    )
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": compact(sizes),
        "y": list(range(len(rows))),
        "error_x": {"array": compact(highs - sizes), "arrayminus": compact(sizes - lows), "color": style.INK}
        | {"thickness": 1, "width": 3},
        "marker": {"color": [style.BLUE if low > 0 else style.FAINT for low in lows]},
        "hovertext": [
            f"{wording.in_chart(row['column'])}<br>{rise}: {wording.number(row['importance'], 3)}"
            f"<br>95% interval: {wording.number(row['low'], 3)} to {wording.number(row['high'], 3)}"
            for row in rows
        ],
        "hoverinfo": "text",
    }
    y_axis = style.labelled_axis("", [row["column"] for row in rows], ticklabelstandoff=6)
    return chart([bars], 70 + 24 * len(rows), xaxis=axis(f"{rise} when shuffled"), yaxis=y_axis, bargap=0.3)


def effects(findings: Findings) -> dict[str, Chart]:
    """They share one scale, so that a flat curve looks flat."""
    curves = findings.explanation.get("effects", [])
    values = [value for curve in curves for line in curve["lines"].values() for value in line] or [0]
    margin = 0.06 * (max(values) - min(values)) or 1
    ends = [min(values) - margin, max(values) + margin]
    names = list(dict.fromkeys(name for curve in curves for name in curve["lines"]))
    colours = {name: style.SERIES[position % len(style.SERIES)] for position, name in enumerate(names)}
    return {
        curve["column"]: _effect(curve, findings.explanation["is_quantity"], ends, colours)
        for curve in curves
    }


def _effect(
    curve: Mapping[str, Any], is_quantity: bool, ends: list[float], colours: Mapping[str, str]
) -> Chart:
    column, places, lines = curve["column"], curve["places"], curve["lines"]
    x: list[Any]
    if is_levels := curve["kind"] == "category":
        x, texts = list(range(len(places))), [wording.in_chart(each) for each in places]
        x_axis = style.labelled_axis(column, places, range=[-0.6, len(places) - 0.4])
    elif curve["kind"] == "date":
        x = texts = [str(np.datetime64(round(days * 1440), "m")).replace("T", " ") for days in places]
        x_axis = axis(column, type="date")
    else:
        x, texts, x_axis = places, [wording.number(each) for each in places], axis(column)
    traces = []
    for name, values in lines.items():
        output = (
            f"mean prediction {in_template(name)}".strip()
            if is_quantity
            else f"mean probability of {in_template(name)}"
        )
        named = hover(
            f"{in_template(column)}: %{{text}}",
            f"{output}: %{{y:{',.4~g' if is_quantity else '.1%'}}}",
            "share of the rows: %{customdata:.1%}",
        )
        more = {
            "mode": "markers" if is_levels else "lines+markers",
            "text": texts,
            "customdata": compact(curve["shares"], 3),
        }
        marker = {"size": 9 if is_levels else 5, "color": colours[name]}
        traces.append(
            style.line([], values, wording.in_chart(name, 20), colours[name], **more, **named)
            | {"x": x, "marker": marker}
        )
    title = (
        "prediction"
        if is_quantity
        else f"probability of {next(iter(lines))}"
        if len(lines) == 1
        else "probability"
    )
    y_axis = axis(title, range=ends, **({} if is_quantity else {"tickformat": ".1~%"}))
    return chart(traces, 250, xaxis=x_axis, yaxis=y_axis, showlegend=len(lines) > 1)
