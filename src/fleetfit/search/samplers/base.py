"""What all samplers share: no candidate is proposed twice, and a resumed search goes on as it would have."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from fleetfit.records import Candidate, Trial
from fleetfit.search.ranges import Range
from fleetfit.search.space import Record, Space

_DRAWS_BEFORE_LISTING = 20
_DRAWS_BEFORE_GIVING_UP = 1000

type Score = float | np.ndarray  # an array if there are several objectives


class Sampler:
    """Proposes candidates and learns from their scores. One thread drives it.

    A subclass yields its `_suggestions`, best first. If all were tried before, the candidate is drawn at
    random from the rest of the space. Randomness comes from the seed and the trial's number alone.
    """

    is_adaptive = True  # whether its candidates depend on the scores

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        """`objectives` names them if there are several."""
        self.space, self.objectives = space, objectives
        self.seed = seed
        self._tried: set[bytes] = set()
        self._proposed: set[int] = set()
        self._listing = chain.from_iterable(
            combinations({each.name: each.range for each in family}) for family in space.families
        )

    def ask(self, number: int) -> Candidate | None:
        """The candidate for trial `number`, or None once every candidate has been proposed."""
        record = self._first_new(chain(self._suggestions(number), self._spares(number)))
        if record is None:
            return None
        self._proposed.add(number)
        self._remember(record)
        return Candidate(self.space.params(record), record)

    def tell(self, trial: Trial) -> None:
        """Learn how a trial ended. It may come from an earlier session, another sampler or another space."""
        record = dict(trial.params)
        if trial.number in self._proposed:
            self._proposed.remove(trial.number)
        else:
            self._adopt(trial.number, record)
            Sampler._remember(self, record)
        if self.objectives:
            point = trial.point(self.objectives)
            self._learn(
                trial.number, record, point if np.isfinite(point).all() else np.full(len(point), -np.inf)
            )
        else:
            self._learn(trial.number, record, trial.estimate if math.isfinite(trial.estimate) else -math.inf)

    def _suggestions(self, number: int) -> Iterable[Record]:
        raise NotImplementedError

    def _adopt(self, number: int, record: Record) -> None:
        """Catch up on a trial that this sampler did not propose."""

    def _learn(self, number: int, record: Record, score: Score) -> None:
        """Higher is better. A pruned trial has its estimate, a failed one minus infinity."""

    def _remember(self, record: Record) -> None:
        if not self.space.is_open:
            self._tried.add(_digest(record))

    def _first_new(self, records: Iterable[Record]) -> Record | None:
        return next((each for each in records if not self._tried or _digest(each) not in self._tried), None)

    def _spares(self, number: int) -> Iterator[Record]:
        finite = self.space.size != math.inf
        rng = self._rng("spares", number)
        for _ in range(_DRAWS_BEFORE_LISTING if finite else _DRAWS_BEFORE_GIVING_UP):
            yield self.space.at(rng.random(len(self.space.axes)).tolist())
        if finite:
            yield from self._listing

    def _rng(self, purpose: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, index, *purpose.encode()])


def combinations(ranges: dict[str, Range]) -> Iterator[Record]:
    """Every combination in scikit-learn's order. Unlike `itertools.product`, it never lists a whole range."""
    if not ranges:
        yield {}
        return
    slowest = min(ranges)
    rest = {name: each for name, each in ranges.items() if name != slowest}
    for value in ranges[slowest].points():
        for others in combinations(rest):
            yield {name: value if name == slowest else others[name] for name in ranges}


def _digest(record: Record) -> bytes:
    return hashlib.blake2b(json.dumps(record, sort_keys=True).encode(), digest_size=12).digest()
