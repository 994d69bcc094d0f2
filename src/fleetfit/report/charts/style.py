"""The look that all charts share."""

from typing import Any

import numpy as np

from fleetfit.report import wording
from fleetfit.report.dimensions import Dimension

Chart = dict[str, Any]

INK, MUTED, GRID, FAINT = "#1c2430", "#5b6675", "#e8ebef", "#aeb7c2"
BLUE, ORANGE = "#1f5fbf", "#d9650f"
SERIES = (BLUE, ORANGE, "#12866f", "#9a4bb5", "#b8323f", "#7a6a1f", "#3d8fb0", MUTED)
FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif'
BEST_MARKER = {"color": ORANGE, "size": 11, "symbol": "diamond", "line": {"color": "white", "width": 1}}
_WORST_TO_BEST = ("#e0c987", "#a9c986", "#56b091", "#2f8fa8", "#25559b", "#1a1f5e")
# Most colours go to the good trials, which lie close together.
_SQUEEZED_STOPS = (0, 0.45, 0.7, 0.86, 0.95, 1)


def chart(traces: list[dict[str, Any]], height: int = 300, **layout: Any) -> Chart:
    shared = {
        "height": height,
        "font": {"family": FONT, "size": 12, "color": INK},
        "margin": {"l": 8, "r": 12, "t": 12, "b": 8},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "bordercolor": FAINT, "font": {"color": INK}, "align": "left"},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "font": {"color": MUTED}},
        "showlegend": False,
    }
    return {"data": traces, "layout": shared | layout}


def axis(title: str = "", **more: Any) -> dict[str, Any]:
    return {
        "title": {"text": wording.in_chart(title, 40), "standoff": 8, "font": {"size": 12, "color": MUTED}},
        "tickfont": {"size": 11, "color": MUTED},
        "gridcolor": GRID,
        "zeroline": False,
        "automargin": True,
        **more,
    }


def labelled_axis(title: str, labels: list[str], **more: Any) -> dict[str, Any]:
    """Places 0, 1, 2 and so on, so that labels which look alike, or like numbers, stay apart."""
    texts = [wording.in_chart(label, 22) for label in labels]
    return axis(title, tickvals=list(range(len(labels))), ticktext=texts, showgrid=False, **more)


def dimension_axis(dimension: Dimension) -> dict[str, Any]:
    ticks = dimension.ticks()
    texts = [wording.in_chart(dimension.text(tick), 18) for tick in ticks]
    scale = "log" if dimension.log else "linear"
    ends = {"range": [-0.6, len(dimension.levels) - 0.4]} if dimension.levels else {}
    return axis(dimension.name, type=scale, tickvals=ticks.tolist(), ticktext=texts, **ends)


def score_colours(sign: int) -> list[list[Any]]:
    """Dark is good, whichever way the metric points."""
    stops = [[stop, colour] for stop, colour in zip(_SQUEEZED_STOPS, _WORST_TO_BEST, strict=True)]
    return stops if sign > 0 else [[1 - stop, colour] for stop, colour in stops[::-1]]  # type: ignore[operator]


def colour_bar(title: str = "") -> dict[str, Any]:
    text = {"text": wording.in_chart(title, 24), "side": "right", "font": {"size": 12, "color": MUTED}}
    return {"title": text, "thickness": 10, "outlinewidth": 0, "tickfont": {"size": 11, "color": MUTED}}


def line(x: Any, y: Any, name: str, colour: str, **more: Any) -> dict[str, Any]:
    trace = {"type": "scatter", "mode": "lines", "x": compact(x), "y": compact(y), "name": name}
    return trace | {"line": {"color": colour, "width": 2}} | more


def points(x: Any, y: Any, name: str, marker: dict[str, Any], **more: Any) -> dict[str, Any]:
    trace = {"type": "scatter", "mode": "markers", "x": compact(x), "y": compact(y), "name": name}
    return trace | {"marker": marker} | more


def hover(*lines: str) -> dict[str, str]:
    """Lines of a Plotly template. A user's text must come through `in_template`, or as the trace's data."""
    return {"hovertemplate": "<br>".join(lines) + "<extra></extra>"}


def in_template(text: str) -> str:
    return wording.in_chart(text).replace("%", "&#37;")


def compact(values: Any, digits: int = 6) -> list[float | None]:
    """Few digits keep the page small. JSON has no NaN, and Plotly leaves a gap for None."""
    numbers = np.asarray(values, dtype=float)
    finite = np.isfinite(numbers).tolist()
    return [
        float(f"{each:.{digits}g}") if ok else None for each, ok in zip(numbers.tolist(), finite, strict=True)
    ]
