"""What a sweep found: each value's scores, and which differences exceed the noise."""

import json
import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fleetfit.search.sweep_plan import Point, SweepPlan

_FALSE_ALARM_RATE = 0.05  # for all of one factor's comparisons together


def summarise(plan: SweepPlan, metric: dict[str, Any]) -> dict[str, Any]:
    """The record's "sweep" note. Its scores are in the metric's natural sign."""
    sign, best = metric["sign"], plan.best_labels()
    rows, findings = [], []
    for name, points in plan.points.items():
        comparisons = sum(point != plan.base for _, point in points)
        own = [
            {"parameter": name, "value": label, "label": _text(label)}
            | _compared(plan, point, sign, comparisons)
            | {"is_best": name in best and label == best[name]}
            for label, point in points
        ]
        rows += own
        findings.append(_finding(name, own, metric["name"]))
    base = _compared(plan, plan.base, sign, 1)
    combined = {"params": best} | _compared(plan, plan.combined(), sign, max(len(rows), 1))
    findings.append(_combined_finding(combined, base, metric["name"]))
    seeds = len(plan.scores(plan.base, "val"))
    return {"seeds": seeds, "rows": rows, "base": base, "combined": combined, "findings": findings}


def _compared(plan: SweepPlan, point: Point, sign: int, comparisons: int) -> dict[str, Any]:
    """A paired t test against the base, with Bonferroni's correction for the number of comparisons."""
    train, val = plan.scores(point, "train"), plan.scores(point, "val")
    gains = val - plan.scores(plan.base, "val")
    quantile = stdtrit(len(gains) - 1, 1 - _FALSE_ALARM_RATE / (2 * max(comparisons, 1)))
    margin = quantile * gains.std(ddof=1) / math.sqrt(len(gains))
    figures = {
        "train_mean": sign * train.mean(),
        "train_std": train.std(ddof=1),
        "val_mean": sign * val.mean(),
        "val_std": val.std(ddof=1),
        "difference": sign * gains.mean(),
        "margin": margin,
    }
    verdict = (
        "failed" if plan.error(point) else "base" if point == plan.base else _verdict(gains.mean(), margin)
    )
    plain = {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}
    return plain | {"verdict": verdict, "error": plan.error(point)}


def _verdict(gain: float, margin: float) -> str:
    if math.isnan(gain):  # only the base failed
        return "better"
    return "better" if gain > margin else "worse" if gain < -margin else "within noise"


def _finding(name: str, rows: list[dict[str, Any]], metric: str) -> str:
    best = next((row for row in rows if row["is_best"]), None)
    if best is None:
        return f"{name}: every value failed. {rows[0]['error']}"
    openings = {"better": "Better than the base", "worse": "Worse than the base", "failed": "Failed"}
    labels = {verdict: [row["label"] for row in rows if row["verdict"] == verdict] for verdict in openings}
    sentences = [f"{name}: the best is {best['label']}, with {metric} {best['val_mean']:.4g}."]
    if not labels["better"] and not labels["worse"]:
        sentences.append("No difference from the base exceeds the noise.")
    sentences += [f"{openings[verdict]}: {', '.join(each)}." for verdict, each in labels.items() if each]
    return " ".join(sentences)


def _combined_finding(combined: dict[str, Any], base: dict[str, Any], metric: str) -> str:
    if combined["verdict"] == "failed":
        return f"The best values failed together. {combined['error']}"
    if combined["verdict"] == "base":
        return f"The base has the best value of every factor, with {metric} {base['val_mean']:.4g}."
    against = "" if base["val_mean"] is None else f" against the base's {base['val_mean']:.4g}"
    return (
        f"The best values together: {metric} {combined['val_mean']:.4g}{against} ({combined['verdict']}). "
        "They were chosen on these validation rows, so this is no test score."
    )


def _text(label: Any) -> str:
    return label if isinstance(label, str) else json.dumps(label)
