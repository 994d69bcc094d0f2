"""The parallel-coordinates chart of a search's trials.

Plotly takes an axis with `tickvals` for ordinal, and snaps every selection to its ticks. So the axes run from
0 to 1 with their own ticks hidden, and the true values are annotations. The layout's `meta` lists them again,
for the page's controls.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetfit.report import wording
from fleetfit.report.charts import style
from fleetfit.report.charts.style import Chart, chart
from fleetfit.report.dimensions import Dimension, round_ticks
from fleetfit.report.findings import Findings

_INACTIVE_PLACE = -0.14
_ROOM = 0.03  # beyond both ends of an axis, so that a drag can take in the lines at its ends
_HIDDEN = {"size": 1, "color": "rgba(0,0,0,0)", "shadow": "none"}
_HALO = "-1px -1px 1px white, 1px -1px 1px white, -1px 1px 1px white, 1px 1px 1px white, 0 0 3px white"


class _Axis(NamedTuple):
    name: str
    places: np.ndarray  # of the scored trials
    ticks: dict[float, str]  # by rising place

    @property
    def ends(self) -> list[float]:
        return [min([0, *self.ticks]) - _ROOM, 1 + _ROOM]


def parallel(findings: Findings) -> Chart | None:
    """A line for each scored trial, in `line_order`."""
    if len(findings.scored) < 2 or not findings.leading_dimensions:
        return None
    axes, order = (
        [*map(_parameter_axis, findings.leading_dimensions), _score_axis(findings)],
        line_order(findings),
    )
    drawn = [
        {
            "label": wording.in_chart(each.name, 19),
            "values": each.places[order].round(4).tolist(),
            "range": each.ends,
        }
        for each in axes
    ]
    bar = style.colour_bar() | {"showticklabels": False, "xpad": 0, "ypad": 0, "x": 1.012}
    colours = {"color": drawn[-1]["values"], "colorscale": style.score_colours(1), "cmin": 0, "cmax": 1}
    trace = {
        "type": "parcoords",
        "dimensions": drawn,
        "line": colours | {"showscale": True, "colorbar": bar},
        "unselected": {"line": {"color": style.FAINT, "opacity": 0.05}},
        "labelfont": {"size": 12, "color": style.INK},
        "tickfont": _HIDDEN,
        "rangefont": _HIDDEN,
    }
    longest_tick = min(max(map(len, axes[0].ticks.values()), default=0), 14)
    return chart(
        [trace],
        400,
        margin={"l": max(70, 8 * longest_tick), "r": 50, "t": 48, "b": 16},
        annotations=[label for at, each in enumerate(axes) for label in _labels(each, at / (len(axes) - 1))],
        meta=[{"name": each.name, "ticks": list(map(list, each.ticks.items()))} for each in axes],
    )


def line_order(findings: Findings) -> np.ndarray:
    """Plotly draws later lines on top, so the best come last."""
    return np.argsort(findings.gains, kind="stable")


def _labels(axis: _Axis, x: float) -> list[dict[str, Any]]:
    (low, high), font = axis.ends, {"size": 11, "color": style.INK, "shadow": _HALO}
    placed = {"xref": "paper", "yref": "paper", "x": x, "xanchor": "right", "yanchor": "middle", "xshift": -3}
    return [
        placed
        | {
            "y": (place - low) / (high - low),
            "text": wording.in_chart(text, 14),
            "font": font,
            "showarrow": False,
        }
        for place, text in axis.ticks.items()
    ]


def _parameter_axis(dimension: Dimension) -> _Axis:
    values = dimension.ticks()
    ticks = dict(zip(dimension.to_unit(values).round(4).tolist(), map(dimension.text, values), strict=True))
    places = np.where(dimension.active, dimension.to_unit(dimension.values), _INACTIVE_PLACE)
    return _Axis(
        dimension.name, places, ticks if dimension.active.all() else {_INACTIVE_PLACE: "not used"} | ticks
    )


def _score_axis(findings: Findings) -> _Axis:
    """The best is at the top, whichever way the metric points."""
    scores = Dimension(findings.metric, findings.drawn_scores)

    def heights(values: np.ndarray) -> np.ndarray:
        return (0.5 + findings.sign * (scores.to_unit(values) - 0.5)).round(4)

    values = round_ticks(*scores.span)
    ticks = dict(zip(heights(values).tolist(), (wording.number(each, 6) for each in values), strict=True))
    if findings.floor > findings.gains.min():
        ticks = {height: text for height, text in ticks.items() if height > 0.06} | {0.0: "worse"}
    return _Axis(findings.metric, heights(scores.values), dict(sorted(ticks.items())))
