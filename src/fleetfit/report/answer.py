"""The top of a report: how good the model is, beside what, and how to use it."""

from dataclasses import dataclass
from pathlib import Path

from fleetfit.errors import shell_word
from fleetfit.report.findings import Findings


@dataclass(frozen=True)
class Standing:
    """A test score and its place on a scale shared with the others, in percent from the left."""

    label: str
    score: float
    place: float
    interval: tuple[float, float] | None = None


def standings(findings: Findings) -> list[Standing]:
    """The model, then its baselines. Further right is better."""
    test = findings.test
    baselines = [each for each in test.get("baselines", ()) if each.get("score") is not None]
    if test.get("score") is None or not baselines:
        return []
    interval = [end for end in test.get("interval") or () if end is not None]
    gains = [findings.sign * each for each in (test["score"], *interval, *(b["score"] for b in baselines))]

    def place(score: float) -> float:
        spread = max(gains) - min(gains)
        return round(100 * (findings.sign * score - min(gains)) / spread, 1) if spread else 50

    ends = (min(map(place, interval)), max(map(place, interval))) if interval else None
    others = sorted(baselines, key=lambda each: -findings.sign * each["score"])
    return [
        Standing("This model", test["score"], place(test["score"]), ends),
        *(
            Standing(each.get("label") or each["name"], each["score"], place(each["score"]))
            for each in others
        ),
    ]


def usage(findings: Findings, folder: Path) -> list[str]:
    """Lines of code that use the winner."""
    if findings.best is None and "refit" not in findings.notes:
        return []
    if "objective" in findings.notes:
        return []
    if findings.best is not None and "results_file" in findings.notes:
        return [f"estimator.set_params(**{dict(findings.best.params)!r}).fit(X, y)"]
    if (folder / "model").is_dir():
        return [
            f"fleetfit predict {shell_word(folder)} new.csv --out predictions.csv",
            f"fleetfit.load({folder.as_posix()!r}).predict(new_rows)",
        ]
    is_usable = findings.notes.get("stop_reason") and not {"command", "sweep"} & findings.notes.keys()
    return ["search.predict(new_rows)"] if is_usable else []
