"""Differential evolution over a space."""

from collections.abc import Iterator

from fleetfit.search.de import Evolution, Offspring, Settings
from fleetfit.search.proposers.base import Proposer
from fleetfit.search.range_forms import Drawn
from fleetfit.search.space import Record, Space

_ATTEMPTS = 8


class EvolutionProposer(Proposer):
    """A gene for each axis. The widths of layers that a member lacks lie dormant until its depth grows."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._evolution = Evolution(Settings(), [axis.range.unordered_size for axis in space.axes])
        self._drawn_genes = [axis.index for axis in space.axes if isinstance(axis.range, Drawn)]
        self._bred: dict[int, tuple[Record, Offspring]] = {}

    def _ideas(self, number: int) -> Iterator[Record]:
        rng = self._rng("evolution", number)
        for _ in range(_ATTEMPTS):
            offspring = self._evolution.breed(number, rng)
            offspring.genes[self._drawn_genes] = rng.random(len(self._drawn_genes))
            record = self.space.at(offspring.genes.tolist())
            self._bred[number] = record, offspring
            yield record

    def _adopt(self, number: int, record: Record) -> None:
        # Breeding it again recovers its dormant genes and its rates.
        self._first_new(EvolutionProposer._ideas(self, number))

    def _learn(self, number: int, record: Record, score: float) -> None:
        bred, offspring = self._bred.pop(number)
        if bred != record:
            located = self.space.locate(record)
            if located is None:
                return
            offspring = Offspring(offspring.genes)
            for axis, value in located:
                offspring.genes[axis.index] = axis.range.to_unit(value)
        self._evolution.select(offspring, score)
