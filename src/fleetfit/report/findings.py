"""What a run's record says, worked out once for the page, the figures and the notebook."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fleetfit.evaluate.pareto import Front
from fleetfit.records import RunRecord, Trial
from fleetfit.report import wording
from fleetfit.report.dimensions import Dimension, dimensions_of
from fleetfit.report.importance import importances

_EDGE = 0.05  # of a range, on its own scale
_TRIALS_TO_GUESS_A_RANGE = 30
_OUTLIER_SPREADS = 3
_MAX_AXES = 16
_MAX_AXES_OF_FAMILIES = 8


class Findings:
    """Scores here are in the metric's natural sign, except `gains`, for which higher is always better."""

    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self.notes = record.notes
        metric = self.notes.get("metric") or {}
        self.metric: str = metric.get("name", "score")
        self.sign: int = metric.get("sign", 1)
        self.test: Mapping[str, Any] = self.notes.get("test") or {}
        self.explanation: Mapping[str, Any] = self.notes.get("explanation") or {}
        self.counts = Counter(trial.state for trial in record.trials)
        self.scored = [
            each for each in record.trials if each.state != "failed" and math.isfinite(each.estimate)
        ]
        self.gains = np.array([trial.estimate for trial in self.scored])
        self.complete = np.array([trial.state == "complete" for trial in self.scored], dtype=bool)

    @cached_property
    def best(self) -> Trial | None:
        """The trial that the run chose, or that leads so far."""
        number = (self.notes.get("winner") or {}).get("number") if self.notes.get("stop_reason") else None
        return next((trial for trial in self.scored if trial.number == number), self.record.best)

    @cached_property
    def front(self) -> Front | None:
        objectives = list(self.record.objectives)
        return Front(objectives, self.scored) if objectives else None

    @cached_property
    def heaviest(self) -> Trial | None:
        """A blend's heaviest member, or else the best trial."""
        numbers = [member["trial"] for member in self.notes.get("blend", ())[:1]]
        return next((trial for trial in self.scored if trial.number in numbers), self.best)

    @property
    def selection(self) -> tuple[str, float] | None:
        """Whose validation score stands for the model, and that score. Runs of 0.2 kept none of a blend."""
        if self.notes.get("blend_score") is not None and self.notes.get("stop_reason"):
            return "blend" if len(self.notes["blend"]) > 1 else "model", self.sign * self.notes["blend_score"]
        return None if self.best is None else ("best trial", self.sign * self.best.score)

    def role(self, role: str) -> str | None:
        """The name of the "group" or "time" column."""
        uses = (self.notes.get("dataset") or {}).get("columns", ())
        return next((use["name"] for use in uses if use.get("role", "").partition(",")[0] == role), None)

    @property
    def split(self) -> str:
        """How the scored rows were set apart, in a sentence."""
        group, time, origin = self.role("group"), self.role("time"), self.test.get("origin")
        if origin == "given":
            return "The test rows were given separately."
        subject = "The folds are" if origin == "out-of-fold" else "The test rows are"
        if time is not None:
            whole = "" if group is None else f", and share no {group} with them"
            return f"{subject} later by {time} than the rows that were trained on{whole}."
        if group is not None:
            return f"{subject} a random split of whole groups by {group}, so the score is for new groups."
        return f"{subject} a random split, so the score is for new rows like these."

    @cached_property
    def best_position(self) -> int | None:
        return next((position for position, trial in enumerate(self.scored) if trial is self.best), None)

    @cached_property
    def dimensions(self) -> list[Dimension]:
        return dimensions_of(self.scored, self.notes.get("space"))

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each dimension's share of the variation in rank, largest first. Empty if the trials are too few."""
        return importances(self.dimensions, self.gains)

    @cached_property
    def leading_dimensions(self) -> list[Dimension]:
        """As many as a page has room for, in the order of the space: those that matter, then the winner's."""

        def priority(dimension: Dimension) -> tuple[bool, float, bool]:
            is_winners = self.best_position is not None and dimension.active[self.best_position]
            return dimension.name == "family", round(self.importances.get(dimension.name, 0), 2), is_winners

        room = _MAX_AXES_OF_FAMILIES if any(trial.family for trial in self.scored) else _MAX_AXES
        kept = {each.name for each in sorted(self.dimensions, key=priority, reverse=True)[:room]}
        return [each for each in self.dimensions if each.name in kept]

    @cached_property
    def floor(self) -> float:
        """Worse gains are drawn at this one, so that a few disasters don't flatten the rest."""
        worst, poor, top = np.quantile(self.gains, [0, 0.25, 1])
        return float(max(worst, top - _OUTLIER_SPREADS * (top - poor)) if top > poor else worst)

    @cached_property
    def drawn_scores(self) -> np.ndarray:
        return self.sign * np.maximum(self.gains, self.floor)

    @cached_property
    def failures(self) -> list[tuple[str, int]]:
        """Causes, the commonest first."""
        failed = (trial for trial in self.record.trials if trial.state == "failed")
        return Counter(trial.error or "No cause was recorded." for trial in failed).most_common()

    @cached_property
    def edge_notes(self) -> list[str]:
        if self.best_position is None or len(self.scored) < 3 or "sweep" in self.notes:
            return []
        notes = (self._edge_note(each, each.values[self.best_position]) for each in self.dimensions)
        return [note for note in notes if note]

    def _edge_note(self, dimension: Dimension, value: float) -> str | None:
        if dimension.levels or math.isnan(value) or not self._has_known_ends(dimension):
            return None
        low, high = dimension.span
        place = dimension.to_unit(value)
        has_room_below = low > (1 if dimension.is_whole else 0) or low < 0
        if not ((place <= _EDGE and has_room_below) or place >= 1 - _EDGE):
            return None
        side, values = ("low", "lower") if place <= _EDGE else ("high", "higher")
        return (
            f"The best {dimension.name}, {dimension.text(value)}, is at the {side} end of its range "
            f"({dimension.text(low)} to {dimension.text(high)}). A search over {values} values may do better."
        )

    def _has_known_ends(self, dimension: Dimension) -> bool:
        """A user's range says where it ends. In a file of results, a grid or many draws must show it."""
        if dimension.ends or "results_file" not in self.notes:
            return dimension.ends is not None and len(dimension.distinct) > 2
        is_grid = 2 < len(dimension.distinct) <= dimension.active.sum() / 2
        return is_grid or len(dimension.distinct) >= _TRIALS_TO_GUESS_A_RANGE

    @property
    def title(self) -> str:
        dataset = self.notes.get("dataset") or {}
        if dataset.get("target"):
            source = str(dataset.get("source", "")).replace("\\", "/").rstrip("/").rpartition("/")[2]
            return f"{dataset['target']} in {source}"
        return self.notes.get("results_file") or wording.shortened(
            self.notes.get("objective") or self.notes.get("estimator") or "Search", 80
        )

    @property
    def seconds(self) -> float:
        return max([self.notes.get("seconds") or 0.0, *(trial.ended for trial in self.record.trials)])

    @property
    def tally(self) -> str:
        """Such as "40 trials: 6 complete, 33 pruned, 1 failed"."""
        total = wording.counted(len(self.record.trials), "trial")
        if set(self.counts) <= {"complete"}:
            return total
        states = (
            f"{self.counts[each]:,} {each}" for each in ("complete", "pruned", "failed") if self.counts[each]
        )
        return f"{total}: {', '.join(states)}"

    @property
    def ending(self) -> str:
        if "results_file" in self.notes:
            return ""
        return _ENDINGS.get(self.notes.get("stop_reason"), "")


_ENDINGS = {
    None: "Not finished: still running, or cut off",
    "timeout": "Stopped at the time limit",
    "converged": "Stopped early, as more time was unlikely to help",
    "exhausted": "Every candidate was tried",
    "interrupted": "Interrupted",
    "callback": "Stopped by a callback",
    "failures": "Given up after repeated failures",
}
