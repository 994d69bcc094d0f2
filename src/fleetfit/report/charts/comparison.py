"""Several runs in one chart."""

from collections.abc import Mapping
from itertools import cycle

from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.search import best_so_far, time_title
from fleetfit.report.charts.style import Chart, axis, chart
from fleetfit.report.findings import Findings


def progress_by_metric(runs: Mapping[str, Findings]) -> dict[str, Chart]:
    """Best score against time. Only runs with the same metric share a chart."""
    charts: dict[str, Chart] = {}
    for (name, findings), colour in zip(runs.items(), cycle(style.SERIES)):
        if not findings.complete.any():
            continue
        axes = {"xaxis": axis(time_title(findings), rangemode="tozero"), "yaxis": axis(findings.metric)}
        shared = charts.setdefault(findings.metric, chart([], 380, showlegend=True, **axes))
        trace = style.line(*best_so_far(findings), wording.in_chart(name), colour, mode="lines+markers")
        values = (
            f"{time_title(findings)}: %{{x:.3g}}",
            f"best {style.in_template(findings.metric)}: %{{y:.4g}}",
        )
        trace |= style.hover(style.in_template(name), *values)
        trace["line"]["shape"] = "hv"
        shared["data"].append(trace)
    return charts
