"""Charts of the model on the scored rows: its decisions, its calibration and its errors."""

import numpy as np

from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.style import Chart, axis, chart, hover
from fleetfit.report.findings import Findings

_MAX_CLASSES_NUMBERED = 15
_GUIDE = {"line": {"color": style.MUTED, "width": 1, "dash": "dot"}, "hoverinfo": "skip"}


def precision_recall(findings: Findings) -> Chart | None:
    if not (curve := findings.test.get("precision_recall")):
        return None
    values = "precision: %{y:.1%}", "recall: %{x:.1%}", "rows flagged: %{customdata[1]:.1%}"
    named = hover("threshold: %{customdata[0]:.3g}", *values)
    extras = list(map(list, zip(curve["threshold"], curve["flagged"], strict=True)))
    traces = [
        style.line(
            curve["recall"], curve["precision"], "every threshold", style.BLUE, customdata=extras, **named
        )
    ]
    if (asked := findings.notes.get("threshold")) is not None:
        ends = [0, 1], [asked["floor"]] * 2
        x, y = ends if asked["measure"] == "precision" else ends[::-1]
        traces.append(style.line(x, y, f"the floor, {asked['floor']:g}", style.MUTED) | _GUIDE)
    if (used := findings.test.get("decisions") or {}).get("precision") is not None:
        name, extras = f"the model's, {used['value']:.3g}", [[used["value"], used["flagged"]]]
        traces.append(
            style.points(
                [used["recall"]], [used["precision"]], name, style.BEST_MARKER, customdata=extras, **named
            )
        )
    shares = {"tickformat": ".0%", "range": [-0.02, 1.02]}
    return chart(traces, xaxis=axis("recall", **shares), yaxis=axis("precision", **shares), showlegend=True)


def calibration(findings: Findings) -> Chart | None:
    if not (bins := findings.test.get("calibration")):
        return None
    is_quantity = "residuals" in findings.test
    names = ("mean prediction", "mean target") if is_quantity else ("mean probability", "observed share")
    form = ",.4~g" if is_quantity else ".1%"
    named = hover(f"{names[0]}: %{{x:{form}}}", f"{names[1]}: %{{y:{form}}}", "rows: %{customdata:,}")
    ends = [extreme(*bins["predicted"], *bins["observed"]) for extreme in (min, max)]
    traces = [
        style.line(ends, ends, "perfect", style.MUTED) | _GUIDE,
        style.line(
            *(bins["predicted"], bins["observed"], "the model", style.BLUE),
            **{"mode": "lines+markers", "customdata": bins["rows"], **named},
        ),
    ]
    ticks = {} if is_quantity else {"tickformat": ".1~%"}
    return chart(traces, xaxis=axis(names[0], **ticks), yaxis=axis(names[1], **ticks))


def over_time(findings: Findings) -> Chart | None:
    if not (bins := findings.test.get("over_time")):
        return None
    clock, scores = findings.role("time") or "time", bins["scores"]
    named = hover(
        f"{style.in_template(clock)}: about %{{x}}",
        f"{style.in_template(findings.metric)}: %{{y:.4g}}",
        "rows: %{customdata:,}",
    )
    line = style.line(
        [], scores, "each stretch", style.BLUE, mode="lines+markers", customdata=bins["rows"], **named
    )
    whole = style.line([], [findings.test["score"]] * 2, "all rows", style.MUTED) | _GUIDE
    traces = [line | {"x": bins["times"]}, whole | {"x": [bins["times"][0], bins["times"][-1]]}]
    return chart(traces, xaxis=axis(clock), yaxis=axis(findings.metric), showlegend=True)


def confusion(findings: Findings) -> Chart | None:
    matrix = findings.test.get("confusion")
    if not matrix:
        return None
    classes, counts = [str(each) for each in matrix["classes"]], np.array(matrix["counts"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [wording.in_chart(each) for each in classes]
    hovers = [
        [
            f"{counts[row, column]:,} of class {actual}<br>predicted as {said}"
            for column, said in enumerate(names)
        ]
        for row, actual in enumerate(names)
    ]
    trace = {
        "type": "heatmap",
        "z": shares.round(3).tolist(),
        "text": [[f"{count:,}" if count else "" for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}" if len(classes) <= _MAX_CLASSES_NUMBERED else "",
        "hovertext": hovers,
        "hovertemplate": "%{hovertext}<extra></extra>",
        "colorscale": [[0, "#f6f8fb"], [0.1, "#d3e1f5"], [1, style.BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    x_axis = style.labelled_axis("predicted", classes, constrain="domain")
    y_axis = style.labelled_axis("actual", classes, autorange="reversed", ticklabelstandoff=4)
    y_axis |= {"scaleanchor": "x", "scaleratio": 0.7, "constrain": "domain"}
    return chart([trace], min(max(120 + 20 * len(classes), 300), 760), xaxis=x_axis, yaxis=y_axis)


def residuals(findings: Findings) -> Chart | None:
    pairs = findings.test.get("residuals")
    if not pairs:
        return None
    actual, predicted = (np.array(pairs[key], dtype=float).ravel() for key in ("actual", "predicted"))
    marker = {"color": style.BLUE, "size": 5, "opacity": 0.45}
    named = hover("predicted: about %{x:,.4~g}", "actual − predicted: about %{y:,.3~g}")
    trace = style.points(predicted, actual - predicted, "test rows", marker, **named)
    y_axis = axis("actual − predicted") | {"zeroline": True, "zerolinecolor": style.MUTED}
    return chart([trace], xaxis=axis("predicted"), yaxis=y_axis)
