"""The table of trials, as data for the page to sort, filter and show a part of."""

from typing import Any

from fleetfit.records import Trial
from fleetfit.report import wording
from fleetfit.report.charts.parallel import line_order
from fleetfit.report.charts.style import compact
from fleetfit.report.findings import Findings

_LONGEST_CAUSE = 160
_ROOM_FOR_TEXT = 1_000_000  # characters for one column's distinct texts


def trial_table(findings: Findings) -> dict[str, Any]:
    """Columns of numbers, or of positions in the column's `texts`. Rows come best first."""
    rank = {"complete": 0, "pruned": 1, "failed": 2}
    trials = sorted(
        findings.record.trials,
        key=lambda each: (
            each is not findings.best,
            rank[each.state],
            0 if each.state == "failed" else -each.estimate,
        ),
    )
    objectives = findings.record.objectives
    columns = [
        {"name": "trial", "values": [trial.number for trial in trials]},
        _texts("state", [trial.state for trial in trials]),
        {
            "name": findings.metric,
            "values": compact([findings.sign * trial.estimate for trial in trials], 5),
            "digits": 5,
        },
        *(
            {
                "name": name,
                "values": compact([trial.values(objectives)[at] for trial in trials], 5),
            }
            for at, name in enumerate(objectives)
            if at
        ),
        {"name": "seeds" if "sweep" in findings.notes else "folds", "values": [*map(_folds_done, trials)]},
        {"name": "seconds", "values": compact([trial.seconds for trial in trials], 2)},
    ]
    if "objective" in findings.notes:
        columns = [column for column in columns if column["name"] != "folds"]
    if len({trial.family for trial in trials}) > 1:
        columns.append(_texts("family", [trial.family for trial in trials]))
    names = list(dict.fromkeys(name for trial in trials for name in trial.params))
    for name, label in wording.short_names(names).items():
        columns.append(_parameter(label, name, [trial.params for trial in trials]))
    if findings.failures:
        causes = [trial.error and wording.shortened(trial.error, _LONGEST_CAUSE) for trial in trials]
        columns.append(_texts("cause", causes))
    lines = {findings.scored[position].number: line for line, position in enumerate(line_order(findings))}
    return {"columns": columns, "lines": [lines.get(trial.number) for trial in trials]}


def _folds_done(trial: Trial) -> int:
    return sum(fold.state == "complete" for fold in trial.folds)


def _parameter(label: str, name: str, params: list[Any]) -> dict[str, Any]:
    if all(type(each[name]) in (int, float) for each in params if name in each):
        values = [each.get(name) for each in params]
        return {"name": label, "values": [compact([v], 4)[0] if type(v) is float else v for v in values]}
    return _texts(label, [wording.setting(each[name]) if name in each else None for each in params])


def _texts(name: str, texts: list[Any]) -> dict[str, Any]:
    distinct = list(dict.fromkeys(text for text in texts if text is not None))
    positions = {text: position for position, text in enumerate(distinct)}
    length = max(_ROOM_FOR_TEXT // max(len(distinct), 1), 40)
    shown = [wording.shortened(text, length) for text in distinct]
    return {"name": name, "values": [positions.get(text) for text in texts], "texts": shown}
