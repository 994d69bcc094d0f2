"""Charts of a search as a whole: its progress, and how the score depends on the parameters."""

from typing import Any

import numpy as np

from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.style import Chart, axis, chart, compact
from fleetfit.report.dimensions import Dimension
from fleetfit.report.findings import Findings

MAX_POINTS = 600  # A browser draws each as an element of the page.
_MAX_BARS = 10
_MIN_SHARE = 0.01
MANY_TRIALS = 30
_MAX_CELLS_A_SIDE = 30


def best_so_far(findings: Findings) -> tuple[np.ndarray, np.ndarray]:
    """When the lead changed, and to what score. The last step runs to the end of the search."""
    complete = sorted(
        (each for each in findings.scored if each.state == "complete"), key=lambda each: each.ended
    )
    moments = np.array([trial.ended for trial in complete])
    leads = np.maximum.accumulate([trial.score for trial in complete])
    changes = np.diff(leads, prepend=-np.inf) > 0
    last = max(trial.ended for trial in findings.record.trials)
    return np.append(moments[changes], last), findings.sign * np.append(leads[changes], leads[-1])


def time_title(findings: Findings) -> str:
    return findings.notes.get("clock", "seconds")


def progress(findings: Findings) -> Chart | None:
    if len(findings.scored) < 2 or not findings.complete.any():
        return None
    lead = style.line(*best_so_far(findings), "best so far", style.ORANGE, hoverinfo="skip")
    lead["line"]["shape"] = "hv"
    *others, best = _trial_points(findings, np.array([trial.ended for trial in findings.scored]))
    x_axis = axis(time_title(findings), rangemode="tozero")
    y_axis = axis(findings.metric, range=_range_of_the_race(findings))
    return chart([*others, lead, best], 320, xaxis=x_axis, yaxis=y_axis, showlegend=True)


def _range_of_the_race(findings: Findings) -> list[float] | None:
    """Among many trials, the better half: there the lead's last steps can be seen."""
    middle = float(np.median(findings.gains))
    is_zoomed = len(findings.gains) >= MANY_TRIALS and middle < findings.gains.max()
    return _score_range(findings, middle if is_zoomed else findings.floor)


def _score_range(findings: Findings, bottom: float) -> list[float] | None:
    top = findings.gains.max()
    margin = 0.06 * (top - bottom)
    return sorted(float(findings.sign * end) for end in (bottom - margin, top + margin)) if margin else None


def score_against(findings: Findings, dimension: Dimension) -> Chart:
    places = dimension.values
    if dimension.levels:
        places = places + np.random.default_rng(0).uniform(-0.2, 0.2, len(places))
    traces = _trial_points(findings, places, dimension)
    y_axis = axis(findings.metric, range=_score_range(findings, findings.floor))
    return chart(traces, 230, xaxis=style.dimension_axis(dimension), yaxis=y_axis)


def _trial_points(
    findings: Findings, x: np.ndarray, dimension: Dimension | None = None
) -> list[dict[str, Any]]:
    shown = _thinned(findings.gains, ~np.isnan(x))
    is_best = np.arange(len(x)) == findings.best_position
    groups = [
        ("pruned", shown & ~findings.complete, {"color": style.FAINT, "size": 5, "opacity": 0.7}),
        ("complete", shown & findings.complete, {"color": style.BLUE, "size": 6, "opacity": 0.6}),
        ("best", is_best & ~np.isnan(x), style.BEST_MARKER),
    ]
    return [
        style.points(
            *(x[chosen], findings.drawn_scores[chosen], name, marker),
            text=[_hover(findings, position, dimension) for position in np.flatnonzero(chosen).tolist()],
            hoverinfo="text",
            showlegend=name != "best" and bool(chosen.any()),
        )
        for name, chosen, marker in groups
    ]


def _thinned(gains: np.ndarray, active: np.ndarray) -> np.ndarray:
    """The best few, and an even sample of the rest."""
    positions = np.flatnonzero(active)
    if len(positions) <= MAX_POINTS:
        return active
    leaders = MAX_POINTS // 6
    ranked = positions[np.argsort(-gains[positions], kind="stable")]
    sample = np.random.default_rng(0).choice(ranked[leaders:], MAX_POINTS - leaders, replace=False)
    return np.isin(np.arange(len(gains)), [*ranked[:leaders], *sample])


def _hover(findings: Findings, position: int, dimension: Dimension | None) -> str:
    trial = findings.scored[position]
    lines = [
        f"trial {trial.number}",
        f"{findings.metric}: {wording.number(findings.sign * trial.estimate, 5)}",
    ]
    lines += [f"{dimension.name}: {dimension.text(dimension.values[position])}"] if dimension else []
    return "<br>".join(wording.in_chart(line, 100) for line in lines)


def importance(findings: Findings) -> Chart | None:
    leading = list(findings.importances.items())[:_MAX_BARS][::-1]
    if not leading or leading[-1][1] < _MIN_SHARE:
        return None
    names, shares = map(list, zip(*leading, strict=True))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": compact(shares),
        "y": list(range(len(names))),
        "text": [f"{share:.0%}" for share in shares],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": [wording.in_chart(name) for name in names],
        **style.hover("%{hovertext}", "share of the variation in rank: %{x:.1%}"),
        "marker": {"color": style.BLUE},
    }
    x_axis = axis("share of the variation in rank", tickformat=".0%", range=[0, max(*shares, 0.05) * 1.15])
    y_axis = style.labelled_axis("", names, ticklabelstandoff=6)
    return chart([bars], 320, xaxis=x_axis, yaxis=y_axis, bargap=max(0.35, 1 - len(names) / 10))


def heat_map(findings: Findings) -> Chart | None:
    """For a search over exactly two parameters that fills much of a grid."""
    varying = [each for each in findings.dimensions if len(each.distinct) > 1]
    if len(varying) != 2 or not all(each.active.all() for each in varying):
        return None
    shape = [len(each.distinct) for each in varying]
    is_grid = max(shape) <= _MAX_CELLS_A_SIDE and len(findings.scored) > max(*shape, shape[0] * shape[1] / 3)
    if not is_grid:
        return None
    colours, texts = np.full(shape, np.nan), np.full(shape, "", dtype=object)
    cells = tuple(np.searchsorted(each.distinct, each.values) for each in varying)
    colours[cells] = findings.drawn_scores
    marks = np.where(findings.complete, "", "≈")
    texts[cells] = [
        mark + wording.number(findings.sign * gain) for mark, gain in zip(marks, findings.gains, strict=True)
    ]
    trace = {
        "type": "heatmap",
        "z": [compact(row) for row in colours],
        "text": texts.tolist(),
        "texttemplate": "%{text}" if shape[1] <= 10 else "",
        **style.hover(
            *(
                f"{style.in_template(each.name)}: %{{{side}}}"
                for each, side in zip(varying, "yx", strict=True)
            ),
            f"{style.in_template(findings.metric)}: %{{text}}",
        ),
        "hoverongaps": False,
        "colorscale": style.score_colours(findings.sign),
        "colorbar": style.colour_bar(findings.metric),
        "xgap": 2,
        "ygap": 2,
    }
    y_axis, x_axis = (style.labelled_axis(each.name, [*map(each.text, each.distinct)]) for each in varying)
    return chart([trace], min(max(90 + 40 * shape[0], 240), 560), xaxis=x_axis, yaxis=y_axis)
