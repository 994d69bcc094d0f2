"""The trade-offs of a search with several objectives."""

from itertools import combinations

import numpy as np

from fleetfit.records import Trial
from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.search import MAX_POINTS
from fleetfit.report.charts.style import Chart, axis, chart
from fleetfit.report.dimensions import looks_logarithmic
from fleetfit.report.findings import Findings

_UNITS = {"size": "size, bytes", "latency": "latency, seconds for 1,000 rows"}
_MAX_CHARTS, _MAX_PARAMETERS = 6, 8


def fronts(findings: Findings) -> dict[str, Chart]:
    """A chart for each pair of objectives."""
    if findings.front is None or not findings.front.trials:
        return {}
    pairs = list(combinations(range(len(findings.front.objectives)), 2))[:_MAX_CHARTS]
    return {"pareto" + f":{y}-{x}" * (len(pairs) > 1): _front(findings, x, y) for y, x in pairs}


def _front(findings: Findings, x: int, y: int) -> Chart:
    assert findings.front is not None
    names, signs = findings.front.objectives, findings.record.objectives
    on_front = {trial.number for trial in findings.front.trials}
    others = [each for each in findings.scored if each.number not in on_front]
    others = others[:: len(others) // MAX_POINTS + 1]
    kept = [findings.best] if findings.best and "winner" in findings.notes else []

    def trace(trials: list[Trial], name: str, marker: dict[str, object]) -> dict[str, object]:
        points = np.reshape([each.values(signs) for each in trials], (-1, len(names)))
        hovers = [
            _hover(each, dict(zip(names, point, strict=True)))
            for each, point in zip(trials, points, strict=True)
        ]
        return style.points(points[:, x], points[:, y], name, marker, text=hovers, hoverinfo="text")

    traces = [
        trace(
            [each for each in others if each.state == "pruned"],
            "pruned",
            {"color": style.FAINT, "size": 4, "opacity": 0.6},
        ),
        trace(
            [each for each in others if each.state == "complete"],
            "dominated",
            {"color": style.MUTED, "size": 5, "opacity": 0.6},
        ),
        trace(findings.front.trials, "front", {"color": style.BLUE, "size": 8}),
        trace(kept, "saved", style.BEST_MARKER),
    ]
    if len(names) == 2:  # The steps bound what the front dominates.
        traces[2] |= {"mode": "lines+markers", "line": {"color": style.BLUE, "width": 1.5, "shape": "vh"}}
    values = [trial.values(signs) for trial in findings.scored if trial.state == "complete"]
    x_axis, y_axis = (
        axis(
            _UNITS.get(names[at], names[at]),
            type="log" if looks_logarithmic(np.array(values)[:, at]) else "linear",
        )
        for at in (x, y)
    )
    return chart([each for each in traces if each["x"]], 380, xaxis=x_axis, yaxis=y_axis, showlegend=True)


def _hover(trial: Trial, values: dict[str, float]) -> str:
    lines = [f"trial {trial.number}", *(f"{name}: {wording.number(each)}" for name, each in values.items())]
    lines += [f"{name}: {wording.setting(each)}" for name, each in trial.params.items()][:_MAX_PARAMETERS]
    return "<br>".join(map(wording.in_chart, lines))
