"""A sweep's trials (the base, each change of one factor, the best values together), and what they show."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fleetfit.errors import InputError
from fleetfit.learners.lookup import is_net
from fleetfit.records import Candidate, Trial
from fleetfit.search.ranges import Choice

SHAPE_FACTORS = {"width", "depth"}  # of a net: they stand for its `hidden`

_BASE = 0  # the number of its trial
_FALSE_ALARM_RATE = 0.05  # for all of one factor's comparisons together
_SEEDS_TO_TRUST_AN_ORDER = 5  # Chance then parts two settings' scores once in 126 times.


@dataclass(frozen=True)
class Point:
    """Where a setting's scores are found: in which trial, and after which epoch (None: at the end)."""

    trial: int
    epoch: int | None = None


def score_name(part: str, epoch: int | None) -> str:
    """The key in `FoldScore.scores` of the "train" or "val" score, after that epoch or at the end."""
    return part if epoch is None else f"{part}_at_epoch_{epoch}"


class SweepPlan:
    """The sampler of a sweep. Values are named by their labels, as the run record keeps them."""

    is_adaptive = False  # Its last trial is not proposed until the others have ended.

    def __init__(self, estimator: Any, factors: Mapping[str, Any], seeds: int) -> None:
        self._base_params, self._seeds = estimator.get_params(), seeds
        self._base_widths = tuple(np.atleast_1d(estimator.hidden).tolist()) if is_net(estimator) else None
        self._choices = {name: _choice(name, values) for name, values in factors.items()}
        self._changes: list[dict[str, Any]] = [{}]  # of each trial
        self._trials: dict[int, Trial] = {}
        self.base = Point(_BASE)
        self.epochs_by_trial: dict[int, list[int]] = {}
        # A schedule stretches over all epochs: only at a constant rate is a short fit a long one's start.
        if "epochs" in factors and is_net(estimator) and estimator.schedule == "constant":
            epochs = _rising_epochs([estimator.epochs, *self._choices["epochs"].values])
            self.epochs_by_trial[_BASE] = epochs
            self.base = Point(_BASE, int(estimator.epochs))
        self.points = {
            name: [(label, self._point_of({name: label})) for label in choice.points()]
            for name, choice in self._choices.items()
        }
        self._first_round = len(self._changes)

    def describe(self) -> list[dict[str, Any]]:
        return [{name: choice.describe() for name, choice in self._choices.items()}]

    def ask(self, number: int) -> Candidate | None:
        if number >= self._first_round and len(self._trials) >= self._first_round:
            self.combined()
        if number >= len(self._changes):
            return None
        changes = self._changes[number]
        if number in self.epochs_by_trial:
            changes = {"epochs": self.epochs_by_trial[number][-1]}
        return Candidate(self.params(changes), changes, race=None)

    def tell(self, trial: Trial) -> None:
        self._trials[trial.number] = trial

    def params(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        params = {name: self.value(name, label) for name, label in labels.items()}
        if self._base_widths is not None and SHAPE_FACTORS & params.keys():
            params["hidden"] = _reshaped(
                self._base_widths, params.pop("width", None), params.pop("depth", None)
            )
        return params

    def value(self, name: str, label: Any) -> Any:
        return self._choices[name].live(label)

    def scores(self, point: Point, part: str) -> np.ndarray:
        """A "train" or "val" score for each seed, higher being better. NaN if the trial failed."""
        trial = self._trials[point.trial]
        if trial.state != "complete":
            return np.full(self._seeds, np.nan)
        folds = sorted(trial.folds, key=lambda each: each.fold)
        by_fold = [fold.scores[score_name(part, point.epoch)] for fold in folds]
        return np.reshape(by_fold, (self._seeds, -1)).mean(axis=1)

    def error(self, point: Point) -> str | None:
        return self._trials[point.trial].error

    def base_labels(self) -> dict[str, Any]:
        """The base's value of each factor."""
        params = dict(self._base_params)
        if (widths := self._base_widths) is not None:
            params |= {"depth": len(widths), "width": widths[0] if len(set(widths)) == 1 else widths}
        return {name: next(Choice([params[name]]).points()) for name in self.points if name in params}

    def best_labels(self) -> dict[str, Any]:
        """For each factor, the listed value with the best mean validation score; the first of equals."""
        best = {}
        for name, points in self.points.items():
            means = np.array([self.scores(point, "val").mean() for _, point in points])
            if not np.isnan(means).all():
                best[name] = points[int(np.nanargmax(means))][0]
        return best

    def combined(self) -> Point:
        return self._point_of(self.best_labels())

    def _point_of(self, labels: Mapping[str, Any]) -> Point:
        """Adds a trial unless one gives this setting's scores already."""
        changes = {name: label for name, label in labels.items() if not self._is_base(name, label)}
        if not changes:
            return self.base
        if self.epochs_by_trial and changes.keys() == {"epochs"}:
            return Point(_BASE, changes["epochs"])
        if changes not in self._changes:
            self._changes.append(changes)
        return Point(self._changes.index(changes))

    def _is_base(self, name: str, label: Any) -> bool:
        if self._base_widths is not None and name in SHAPE_FACTORS:
            return self.params({name: label})["hidden"] == self._base_widths
        if name not in self._base_params:
            return False
        return label == next(Choice([self._base_params[name]]).points())


def _choice(name: str, values: Any) -> Choice:
    if isinstance(values, Choice):
        return values
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InputError(f"A sweep needs a list of values for {name!r}, not {values!r}.")
    return Choice(listed)


def _reshaped(widths: tuple[int, ...], width: Any, depth: Any) -> tuple[int, ...]:
    """A deeper net repeats its last layer."""
    if not widths:
        raise InputError("To vary width or depth, the base needs a hidden layer.")
    if depth is not None:
        if not isinstance(depth, int) or depth < 0:
            raise InputError(f"A depth must be a whole number from 0 up, not {depth!r}.")
        widths = (widths + widths[-1:] * depth)[:depth]
    return widths if width is None else (width,) * len(widths)


def _rising_epochs(values: list[Any]) -> list[int]:
    if not all(isinstance(value, int | np.integer) and value >= 1 for value in values):
        raise InputError(f"epochs must be whole numbers of at least 1, not {values!r}.")
    return sorted(set(map(int, values)))


def summarise(plan: SweepPlan, metric: dict[str, Any]) -> dict[str, Any]:
    """The record's "sweep" note. Its scores are in the metric's natural sign."""
    sign, best = metric["sign"], plan.best_labels()
    base = {"params": plan.base_labels()} | _compared(plan, plan.base, sign, 1)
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
        findings.append(_finding(name, own, metric["name"], base))
    combined = {"params": best} | _compared(plan, plan.combined(), sign, max(len(rows), 1))
    findings.append(_combined_finding(combined, base, metric["name"]))
    seeds = len(plan.scores(plan.base, "val"))
    return {"seeds": seeds, "rows": rows, "base": base, "combined": combined, "findings": findings}


def _compared(plan: SweepPlan, point: Point, sign: int, comparisons: int) -> dict[str, Any]:
    """A paired t test against the base, with Bonferroni's correction for the number of comparisons.

    One wild seed can blind that test. So scores that all lie to one side of all the base's count too, if they
    are many enough that chance would seldom order them so.
    """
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
    usual = plan.scores(plan.base, "val")
    side = "better" if val.min() > usual.max() else "worse" if val.max() < usual.min() else None
    verdict = side if side and len(val) >= _SEEDS_TO_TRUST_AN_ORDER else _verdict(gains.mean(), margin)
    verdict = "failed" if plan.error(point) else "base" if point == plan.base else verdict
    plain = {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}
    return plain | {"verdict": verdict, "every_seed": side, "error": plan.error(point)}


def _verdict(gain: float, margin: float) -> str:
    if math.isnan(gain):  # only the base failed
        return "better"
    return "better" if gain > margin else "worse" if gain < -margin else "within noise"


def _finding(name: str, rows: list[dict[str, Any]], metric: str, base: dict[str, Any]) -> str:
    best = next((row for row in rows if row["is_best"]), None)
    if best is None:
        return f"{name}: every value failed. {rows[0]['error']}"
    openings = {"better": "Better than the base", "worse": "Worse than the base", "failed": "Failed"}
    labels = {verdict: [row["label"] for row in rows if row["verdict"] == verdict] for verdict in openings}
    sentences = [f"{name}: the best is {best['label']}, with {metric} {best['val_mean']:.4g}."]
    if name in base["params"] and base["val_mean"] is not None:
        sentences.append(f"The base has {_text(base['params'][name])}, with {base['val_mean']:.4g}.")
    unsure = [row for row in rows if row["every_seed"] and row["verdict"] == "within noise"]
    if not (labels["better"] or labels["worse"] or unsure):
        sentences.append("No difference from the base exceeds the noise.")
    sentences += [f"{openings[verdict]}: {', '.join(each)}." for verdict, each in labels.items() if each]
    sentences += [
        f"Every seed of {row['label']} is {row['every_seed']} than all of the base's, "
        "but it takes more seeds to rule out chance."
        for row in unsure
    ]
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
