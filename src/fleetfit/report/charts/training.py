"""Charts of the leading trial: its training, and its folds."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fleetfit.records import FoldScore
from fleetfit.report.charts import style
from fleetfit.report.charts.style import Chart, axis, chart
from fleetfit.report.findings import Findings

_MAX_FOLDS_DRAWN = 10
_MAX_STEPS_DRAWN = 400
_RIVALS = 4


def curves(findings: Findings, measure: str) -> Chart | None:
    """The heaviest trial's `measure` ("loss" or "accuracy") at each epoch or round, on each fold."""
    folds = findings.heaviest.folds[:_MAX_FOLDS_DRAWN] if findings.heaviest else ()
    traces = [trace for fold in folds for trace in _fold_curves(fold, measure)]
    if not traces:
        return None
    named = set()
    steps = "epoch" if "loss" in folds[0].curves else "boosting round"
    for trace in traces:
        trace |= style.hover(trace["name"], f"{steps}: %{{x}}", f"{measure}: %{{y:.4g}}")
        trace |= {"legendgroup": trace["name"], "showlegend": trace["name"] not in named}
        trace["opacity"] = 1 if len(folds) == 1 or trace["mode"] == "markers" else 0.65
        named.add(trace["name"])
    values = [value for trace in traces for value in trace["y"] if value is not None] or [0]
    scale = "log" if measure == "loss" and 0 < 20 * min(values) < max(values) else "linear"
    return chart(traces, xaxis=axis(steps), yaxis=axis(measure, type=scale), showlegend=True)


def _fold_curves(fold: FoldScore, measure: str) -> Iterator[dict[str, Any]]:
    shown = None
    for key, name, colour in (
        (measure, "training", style.FAINT),
        (f"val_{measure}", "validation", style.BLUE),
    ):
        values = np.asarray(fold.curves.get(key, ()), dtype=float)
        if np.isfinite(values).any():
            shown = values
            steps = np.unique(np.linspace(1, len(values), _MAX_STEPS_DRAWN).round().astype(int))
            mode = "lines" if len(values) > 1 else "lines+markers"
            yield style.line(steps, values[steps - 1], name, colour, mode=mode)
    if shown is not None:
        stop = min(fold.best_step or len(shown), len(shown))
        marker = {"color": style.ORANGE, "size": 9, "line": {"color": "white", "width": 1}}
        yield style.points([stop], [shown[stop - 1]], "stopping point", marker)


def fold_scores(findings: Findings) -> Chart | None:
    """The best trial beside its nearest rivals, which shows whether its lead is more than noise."""
    best = findings.best
    if best is None or len(best.folds) < 2:
        return None
    rivals = [each for each in findings.scored if each.state == "complete" and each is not best]
    rivals = sorted(rivals, key=lambda trial: -trial.score)[:_RIVALS]
    traces = []
    for trial in [*rivals, best]:
        colour, name = (style.ORANGE, "best") if trial is best else (style.FAINT, "runners-up")
        numbers = [fold.fold + 1 for fold in trial.folds]
        scores = [findings.sign * fold.score for fold in trial.folds]
        listed = trial is best or trial is rivals[0]
        more = {"mode": "lines+markers", "showlegend": listed, "legendgroup": name}
        hover = style.hover(
            f"trial {trial.number}", "fold %{x}", f"{style.in_template(findings.metric)}: %{{y:.4g}}"
        )
        traces.append(style.line(numbers, scores, name, colour, **hover, **more))
    x_axis = axis("fold", dtick=math.ceil(len(best.folds) / 10))
    return chart(traces, xaxis=x_axis, yaxis=axis(findings.metric), showlegend=bool(rivals))
