"""Which of several runs is best, whether beyond noise, and how they differ."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fleetfit.errors import listed
from fleetfit.report import wording
from fleetfit.report.findings import Findings


def rows_of(run: Findings) -> Any:
    """Equal for runs that were scored on the same rows."""
    return run.test.get("fingerprint") or tuple(map(run.notes.get, ("data_fingerprint", "folds_fingerprint")))


def verdicts(runs: Mapping[str, Findings]) -> list[str]:
    """The leader against each of the others, among the runs that have one target and one metric."""
    comparable: dict[tuple[str, Any], list[str]] = {}
    for name, run in runs.items():
        if run.test.get("score") is not None:
            comparable.setdefault((run.metric, (run.notes.get("dataset") or {}).get("target")), []).append(
                name
            )
    found = []
    for names in comparable.values():
        leader, *others = sorted(names, key=lambda name: -runs[name].sign * runs[name].test["score"])
        found += [_verdict(leader, runs[leader], name, runs[name]) for name in others]
    if len(comparable) > 1:
        found.append(
            "Runs with another metric or target cannot be ranked. `fleetfit score` judges them alike."
        )
    if untested := [name for name, run in runs.items() if run.test.get("score") is None]:
        found.append(
            f"No test score: {listed(untested, 8)}. A score that was used for selection "
            "flatters the longer search, so it cannot tell which is better."
        )
    return found


def _verdict(name: str, run: Findings, other_name: str, other: Findings) -> str:
    lead, margin = abs(run.test["score"] - other.test["score"]), _paired_margin(run, other)
    basis = "on the same test rows"
    if margin is None:
        margin, basis = _unpaired_margin(run, other), "by each run's own interval"
    if not lead:
        return f"{name} and {other_name} have the same test {run.metric}."
    opening = f"{name} is ahead of {other_name} by {wording.number(lead, 3)} in test {run.metric}"
    if margin is None:
        return f"{opening}. The rows are too few to tell whether that is noise."
    interval = (
        f"95% interval {wording.number(lead - margin, 3)} to {wording.number(lead + margin, 3)}, {basis}"
    )
    return f"{opening}, which is {'beyond' if lead > margin else 'within'} noise ({interval})."


def _paired_margin(run: Findings, other: Findings) -> float | None:
    """By the jackknife over blocks of rows. Errors that both models share cancel."""
    first, second = (np.array(each.test.get("jackknife") or (), float) for each in (run, other))
    is_alike = rows_of(run) == rows_of(other) and all(
        run.role(each) == other.role(each) for each in ("group", "time")
    )
    if not (is_alike and len(first) == len(second) > 1 and np.isfinite(first - second).all()):
        return None
    return float(stdtrit(len(first) - 1, 0.975) * math.sqrt((len(first) - 1) * np.var(first - second)))


def _unpaired_margin(run: Findings, other: Findings) -> float | None:
    """From the halves of the two intervals that face each other."""
    if not all(each.test.get("interval") and None not in each.test["interval"] for each in (run, other)):
        return None
    worst, best = run.test["interval"][run.sign < 0], other.test["interval"][run.sign > 0]
    return math.hypot(run.test["score"] - worst, other.test["score"] - best)


def differences(runs: Mapping[str, Findings]) -> dict[str, list[str]]:
    """For each fact on which the runs differ, what it is in each."""
    used = [_columns(run) for run in runs.values()]
    shared = set.intersection(*map(set, used))
    facts = [
        _facts(run) | {"columns that not all use": listed([each for each in own if each not in shared], 12)}
        for run, own in zip(runs.values(), used, strict=True)
    ]
    table = {name: [each.get(name) or "–" for each in facts] for own in facts for name in own}
    return {name: cells for name, cells in table.items() if len(set(cells)) > 1}


def _columns(run: Findings) -> list[str]:
    uses = (run.notes.get("dataset") or {}).get("columns", ())
    return [use["name"] for use in uses if "feature" in use.get("role", "")]


def _facts(run: Findings) -> dict[str, str | None]:
    notes, dataset = run.notes, run.notes.get("dataset") or {}
    limits, threshold, weights = notes.get("limits") or {}, notes.get("threshold"), dict[str, float]()
    for member in notes.get("blend", ()):
        weights[member["family"]] = weights.get(member["family"], 0) + member["weight"]
    identity = (notes.get("job") or {}).get("identity", {})
    facts = {
        "command": notes.get("command"),
        "model": identity.get("--model") or notes.get("estimator"),
        "data": dataset.get("source"),
        "target": dataset.get("target"),
        "training rows": dataset.get("train_rows") or notes.get("n_rows"),
        "test rows": run.test.get("rows"),
        "split": run.split if run.test else None,
        "seed": notes.get("seed"),
        "folds": notes.get("n_folds"),
        "time limit": limits.get("timeout") and wording.duration(limits["timeout"]),
        "trial limit": limits.get("n_trials"),
        "sampler": notes.get("sampler"),
        "threshold": threshold
        and f"{threshold['value']:.3g}, for a {threshold['measure']} of {threshold['floor']:g}",
        "blend": ", ".join(f"{weight:.0%} {family}" for family, weight in weights.items()),
        "main columns": ", ".join(each["column"] for each in run.explanation.get("importance", ())[:3]),
        **{f"test {name}": wording.score(each) for name, each in run.test.get("other_scores", {}).items()},
    }
    settings = {} if weights or run.best is None else {**(notes.get("settings") or {}), **run.best.params}
    return {
        name: None if value is None else wording.setting(value) for name, value in (facts | settings).items()
    }
