"""Which columns of new rows have shifted, gone blank or left the training range.

A difference is named only if chance cannot explain it, with all columns tested at once, and if it is large.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fleetfit.data.summary import MIN_ROWS_A_BIN, Summary, count_below, sorted_columns
from fleetfit.data.table import Table, dense
from fleetfit.explain.outputs import sensitivities
from fleetfit.explain.shares import has_risen, have_shifted, is_large, is_significant
from fleetfit.explain.splicing import Inputs
from fleetfit.models.model import Model

MIN_ROWS, MAX_ROWS = 50, 2000
_MAX_CELLS, _MIN_SAMPLE = 100_000, 200
_FALSE_ALARM_RATE = 0.01  # for a file, by each of the tests
_USUAL_SHARE = 0.3  # of a column's least value, beyond which the others are tested by themselves too
_MAX_LEVELS, _ROWS_TO_RANK, _MAX_RANKED, _MAX_NAMED = 32, 32, 200, 10


@dataclass(frozen=True)
class Drift:
    """`text` goes on from the column's name."""

    column: str | int
    kind: Literal["blank", "range", "shift"]
    text: str


def find_drift(model: Model, table: Table) -> list[Drift]:
    """One finding for a column at most, those that sway the model most first."""
    if (summary := model.summary) is None or len(table) < MIN_ROWS:
        return []
    inputs = Inputs.of(model.schema)
    table = table.sample(min(max(_MAX_CELLS // len(inputs), _MIN_SAMPLE), MAX_ROWS))
    chance, found = _FALSE_ALARM_RATE / len(inputs), dict[int, Drift]()
    for owner, kind, text in (
        *_of_numbers(model, summary, table, inputs, chance),
        *_of_categories(model, summary, table, inputs, chance),
    ):
        found.setdefault(owner, Drift(inputs.names[owner], kind, text))
    columns = np.array(list(found), int)
    if 1 < len(columns) <= _MAX_RANKED:
        sways = sensitivities(model, summary.draw(_ROWS_TO_RANK, table), columns)
        columns = columns[np.argsort(-sways, kind="stable")]
    return [found[each] for each in columns]


def drift_notes(found: list[Drift]) -> list[str]:
    notes = [f"Drift: {each.column!r} {each.text}." for each in found[:_MAX_NAMED]]
    return notes + [f"Drift: {len(found) - _MAX_NAMED:,} more columns have changed."] * (
        len(found) > _MAX_NAMED
    )


class RunningSample:
    """A uniform sample of all the batches so far, as large as `find_drift` needs."""

    def __init__(self) -> None:
        self.table: Table | None = None
        self._keys, self._random = np.empty(0), np.random.default_rng(0)

    def add(self, batch: Table) -> None:
        keys = self._random.random(len(batch))
        rows = np.argsort(keys)[:MAX_ROWS]
        both = batch.take(rows) if self.table is None else self.table.followed_by(batch.take(rows))
        keys = np.append(self._keys, keys[rows])
        kept = np.argsort(keys)[:MAX_ROWS]
        self.table, self._keys = both.take(kept), keys[kept]


type _Findings = Iterator[tuple[int, Literal["blank", "range", "shift"], str]]


def _of_numbers(model: Model, summary: Summary, table: Table, inputs: Inputs, chance: float) -> _Findings:
    """Dates and the time column are meant to move on, so they can only go blank."""
    schema, ordered = model.schema, sorted_columns(dense(table.numbers))
    owners = inputs.of_numbers.tolist()
    counts, known = (~np.isnan(ordered)).sum(axis=1), summary.n_rows * (1 - summary.blank_shares)
    blanks = 1 - counts / len(table)
    for at in np.flatnonzero(has_risen(blanks, len(table), summary.blank_shares, summary.n_rows, chance)):
        yield owners[at], "blank", f"is blank {_in_rows(blanks[at], summary.blank_shares[at])}"
    is_tested = np.arange(len(owners)) < (len(schema.numbers) if schema.columns else schema.width)
    is_tested &= np.array([inputs.names[each] != model.provenance.roles.get("time") for each in owners], bool)
    is_tested &= (counts > 0) & ~np.isnan(summary.means[0])
    counts, known = np.maximum(counts, 1), np.maximum(known, 1)
    slack = 1e-6 * np.maximum(np.abs(summary.lows), np.abs(summary.highs))
    outside = ((summary.lows - slack > ordered.T) | (summary.highs + slack < ordered.T)).sum(axis=0) / counts
    for at in np.flatnonzero(is_tested & has_risen(outside, counts, 0.0, known, chance)):
        ends = f"{summary.lows[at]:.10g} to {summary.highs[at]:.10g}"
        yield (
            owners[at],
            "range",
            f"is outside its training range, {ends}, in {outside[at]:.0%} of its values",
        )
    fractions = (ordered > np.floor(ordered)).sum(axis=1) / counts
    for at in np.flatnonzero(
        is_tested & summary.are_whole & has_risen(fractions, counts, 0.0, known, chance)
    ):
        yield owners[at], "shift", f"had only whole numbers in training, but {fractions[at]:.0%} are not"
    old, new = summary.shares_below, count_below(ordered, summary.means) / counts
    # A column that is mostly zeros shows a change of unit only among its other values.
    old_rest, new_rest = (np.maximum(1 - each[0], 1e-9) for each in (old, new))
    rest = (new - new[0]) / new_rest, counts * new_rest, (old - old[0]) / old_rest, known * old_rest
    has_rest = (old[0] > _USUAL_SHARE) & (np.minimum(rest[1], rest[3]) >= 2 * MIN_ROWS_A_BIN)
    is_shifted = have_shifted(new, counts, old, known, chance) | (has_rest & have_shifted(*rest, chance))
    for at in np.flatnonzero(is_tested & is_shifted):
        now, then = (
            f"{each.mean():.4g} ± {(each - each[0]).std():.3g}"
            for each in (ordered[at, : counts[at]], summary.means[:, at])
        )
        yield owners[at], "shift", f"has shifted to {now}, from {then} in training"


def _of_categories(model: Model, summary: Summary, table: Table, inputs: Inputs, chance: float) -> _Findings:
    sizes = len(table), summary.n_rows
    for at, column in enumerate(model.schema.categories):
        owner, old = int(inputs.of_codes[at]), summary.level_shares[at]
        new = np.bincount(table.codes[:, at] + 1, minlength=len(old)) / len(table)
        if has_risen(new[0], sizes[0], old[0], sizes[1], chance):
            yield owner, "blank", f"is blank {_in_rows(new[0], old[0])}"
        # Values that the sample seldom held stand for those that it lacked.
        is_rare = np.append(old[1:-1] * summary.n_rows < MIN_ROWS_A_BIN - 0.5, True)
        rare = old[1:][is_rare].sum()
        if column.has_words:
            continue
        if has_risen(new[-1], sizes[0], rare, sizes[1], chance):
            yield owner, "range", f"has values that training never saw in {new[-1]:.0%} of the rows"
        common = 1 + np.argsort(-old[1:-1], kind="stable")[: min(_MAX_LEVELS, np.count_nonzero(~is_rare))]
        differs = is_significant(new[common], sizes[0], old[common], sizes[1], chance / max(len(common), 1))
        if (differs := differs & is_large(new[common], old[common])).any():
            level = max(common[differs], key=lambda each: abs(new[each] - old[each]))
            yield (
                owner,
                "shift",
                f"has shifted: it is {column.levels[level - 1]!r} {_in_rows(new[level], old[level])}",
            )


def _in_rows(new: float, old: float) -> str:
    return f"in {new:.0%} of the rows, against {old:.0%} in training"
