"""A sweep's charts: training and validation scores against each factor, with their spread over seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.style import Chart, axis, chart, compact
from fleetfit.report.dimensions import looks_logarithmic
from fleetfit.report.findings import Findings

Row = Mapping[str, Any]
_SIDES = (
    ("train", "training", style.FAINT, "rgba(140,150,165,0.16)"),
    ("val", "validation", style.BLUE, "rgba(31,95,191,0.13)"),
)
_MARKS = {
    "best": style.BEST_MARKER,
    "base": {"color": style.INK, "size": 16, "symbol": "circle-open"},
}


def factor_charts(findings: Findings) -> dict[str, Chart]:
    factors: dict[str, list[Row]] = {}
    sweep = findings.notes.get("sweep") or {}
    for row in sweep.get("rows", ()):
        factors.setdefault(row["parameter"], []).append(row)
    return {name: _factor_chart(name, rows, findings.metric, sweep["base"]) for name, rows in factors.items()}


def _factor_chart(name: str, rows: list[Row], metric: str, base: Row) -> Chart:
    is_numeric = all(type(row["value"]) in (int, float) for row in rows)
    if is_numeric:
        rows = sorted(rows, key=lambda row: row["value"])
        places = [row["value"] for row in rows]
        ticks = {"tickvals": places, "ticktext": [*map(wording.setting, places)]} if len(rows) <= 10 else {}
        x_axis = axis(name, type="log" if looks_logarithmic(places) else "linear", **ticks)
    else:
        places = list(range(len(rows)))
        x_axis = style.labelled_axis(name, [row["label"] for row in rows], range=[-0.5, len(rows) - 0.5])
    traces = [trace for side in _SIDES for trace in _spread(rows, places, side, is_numeric, metric)]
    for mark, marker in _MARKS.items():
        marked = [
            i for i, row in enumerate(rows) if (row["is_best"] if mark == "best" else row["verdict"] == mark)
        ]
        scores = [rows[i]["val_mean"] for i in marked]
        traces.append(style.points([places[i] for i in marked], scores, mark, marker, hoverinfo="skip"))
    if base["val_mean"] is not None:
        level = style.line(
            [places[0], places[-1]], [base["val_mean"]] * 2, "base", style.MUTED, hoverinfo="skip"
        )
        traces.insert(
            0, level | {"line": {"color": style.MUTED, "width": 1, "dash": "dot"}, "showlegend": False}
        )
    return chart(traces, 320, xaxis=x_axis, yaxis=axis(metric), showlegend=True)


def _spread(
    rows: list[Row], places: Sequence[float], side: tuple[str, ...], is_numeric: bool, metric: str
) -> list[Chart]:
    """The mean and one standard deviation either way: a band along numbers, bars for anything else."""
    key, name, colour, tint = side
    kept = [(place, row) for place, row in zip(places, rows, strict=True) if row[f"{key}_mean"] is not None]
    x = [place for place, _ in kept]
    means = [row[f"{key}_mean"] for _, row in kept]
    spreads = [row[f"{key}_std"] or 0 for _, row in kept]
    hover = {"text": [_hover(row, key, f"{name} {metric}") for _, row in kept], "hoverinfo": "text"}
    if not is_numeric:
        bars = {"array": compact(spreads), "color": colour, "thickness": 1.5, "width": 0}
        beside = [place - 0.18 * (key == "train") for place in x]
        return [style.points(beside, means, name, {"color": colour, "size": 7}, error_y=bars, **hover)]
    upper, lower = (
        [mean + sign * each for mean, each in zip(means, spreads, strict=True)] for sign in (1, -1)
    )
    band = style.line(x + x[::-1], upper + lower[::-1], name, tint, fill="toself", fillcolor=tint)
    band |= {"line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
    return [band, style.line(x, means, name, colour, mode="lines+markers", **hover)]


def _hover(row: Row, key: str, measure: str) -> str:
    score = f"{wording.number(row[f'{key}_mean'])} ± {wording.number(row[f'{key}_std'], 2)}"
    verdict = f"<br>{row['verdict']}" if key == "val" else ""
    setting = wording.in_chart(f"{row['parameter']}: {row['label']}")
    return f"{setting}<br>{wording.in_chart(measure)}: {score}{verdict}"
