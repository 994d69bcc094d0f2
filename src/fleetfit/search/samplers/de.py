"""Differential evolution in the unit cube, one offspring at a time. Scores are maximised.

"rand1bin" is the original of Storn and Price (1997). "shade" is Tanabe and Fukunaga's (2013): it moves
towards one of the best members, and learns its two rates from those that led to better offspring.

With several objectives, selection is DEMO's (Robic and Filipic, 2005): an offspring replaces a parent that it
dominates, and joins one that it is a match for. The most crowded member of the worst front then leaves.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.pareto import best_first

STRATEGIES = ("shade", "rand1bin")
_FIRST_SIZE, _LARGEST_SIZE = 8, 14
_CONTESTS_TO_GROW = 60
_FIRST_FRONT_SIZE, _LARGEST_FRONT_SIZE, _CONTESTS_TO_GROW_A_FRONT = 12, 40, 30
_CLASSIC_SIZE = 20
_MEMORY = 5  # Pairs of rates that SHADE remembers.
_ELITE_SHARE = 0.2
_CHOICE_RESET = 0.05  # Chance to try a choice that the whole population has lost.
_COLLAPSED = 1e-7  # A population no wider than this starts over.


@dataclass(frozen=True)
class Settings:
    strategy: str = "shade"
    population: int | None = None
    mutation: float = 0.5
    crossover: float = 0.9

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise unknown_name("strategy", self.strategy, STRATEGIES)
        if self.population is not None and self.population < 4:
            raise InputError(f"population must be at least 4, not {self.population}.")
        if not 0 < self.mutation <= 2:
            raise InputError(f"mutation must be above 0 and at most 2, not {self.mutation}.")
        if not 0 <= self.crossover <= 1:
            raise InputError(f"crossover must be from 0 to 1, not {self.crossover}.")


class Offspring(NamedTuple):
    genes: np.ndarray
    parent: int | None = None
    """The member that it competes with. A point that was not bred competes with the worst."""
    mutation: float = math.nan
    crossover: float = math.nan


class Evolution:
    """A population that any number of offspring can be bred from before their scores are known.

    `unordered_sizes` holds, for each gene, its number of choices, or 0 if its values have an order.
    """

    def __init__(
        self, settings: Settings, unordered_sizes: Sequence[int] = (), n_objectives: int = 1
    ) -> None:
        self._settings, self._n_objectives = settings, n_objectives
        self._unordered_sizes = np.array(unordered_sizes, dtype=int)
        self._start_over()

    def _start_over(self) -> None:
        self._members = np.empty((0, len(self._unordered_sizes)))
        self._scores = np.empty((0, self._n_objectives))
        self._ranking = np.empty(0, int)  # the best first
        self._archive = self._members.copy()
        self._rates = np.tile([self._settings.mutation, self._settings.crossover], (_MEMORY, 1))
        self._successes: list[tuple[float, float]] = []
        self._contests = 0

    @property
    def size(self) -> int:
        """SHADE's is small at first, since most searches are short. Random points fill its new places."""
        largest = min(6 + 2 * len(self._unordered_sizes), _LARGEST_SIZE)
        grown = min(_FIRST_SIZE + self._contests // _CONTESTS_TO_GROW, largest)
        if self._n_objectives > 1:
            grown = min(_FIRST_FRONT_SIZE + self._contests // _CONTESTS_TO_GROW_A_FRONT, _LARGEST_FRONT_SIZE)
        return self._settings.population or (grown if self._settings.strategy == "shade" else _CLASSIC_SIZE)

    def add_gene(self, unordered_size: int, rng: np.random.Generator) -> None:
        self._unordered_sizes = np.append(self._unordered_sizes, unordered_size)
        self._members = np.column_stack([self._members, rng.random(len(self._members))])
        self._archive = np.column_stack([self._archive, rng.random(len(self._archive))])

    def breed(self, turn: int, rng: np.random.Generator) -> Offspring:
        """A new point. Members take turns as the parent; points are random until the population is full."""
        length = len(self._unordered_sizes)
        if len(self._members) < self.size or length == 0:
            return Offspring(rng.random(length))
        parent = turn % len(self._members)
        mutation, crossover = self._draw_rates(rng)
        own = self._members[parent]
        mutant = self._mutate(parent, mutation, rng)
        # A gene that leaves the cube lands halfway between its parent and the wall.
        mutant = np.where(mutant < 0, own / 2, np.where(mutant > 1, (own + 1) / 2, mutant))
        crossed = rng.random(length) < crossover
        crossed[rng.integers(length)] = True
        return Offspring(np.where(crossed, mutant, own), parent, mutation, crossover)

    def _draw_rates(self, rng: np.random.Generator) -> tuple[float, float]:
        if self._settings.strategy == "rand1bin":
            return self._settings.mutation, self._settings.crossover
        usual_mutation, usual_crossover = self._rates[rng.integers(_MEMORY)]
        while (mutation := usual_mutation + 0.1 * rng.standard_cauchy()) <= 0:
            pass
        return min(mutation, 1.0), min(max(rng.normal(usual_crossover, 0.1), 0.0), 1.0)

    def _mutate(self, parent: int, mutation: float, rng: np.random.Generator) -> np.ndarray:
        members = self._members
        others = (parent + 1 + rng.permutation(len(members) - 1)[:3]) % len(members)
        first, second, start = members[others]
        guide = start
        if self._settings.strategy == "shade":  # current-to-pbest/1, with an archive of beaten parents
            elite = max(2, round(_ELITE_SHARE * self._n_objectives * len(members)))
            start, guide = (
                members[parent],
                members[self._ranking[rng.integers(min(elite, len(members)))]],
            )
            archived = rng.integers(len(members) + len(self._archive)) - len(members)
            second = self._archive[archived] if archived >= 0 else second
        mutant = start + mutation * (guide - start + first - second)
        sizes = self._unordered_sizes
        if not sizes.any():
            return mutant
        # Choices have no distance. One is taken from the guide, or drawn anew where the donors disagree.
        follow, explore, fresh = rng.random((3, len(sizes)))
        disagree = (first * sizes).astype(int) != (second * sizes).astype(int)
        inherited = np.where(follow < mutation, guide, start)
        chosen = np.where(explore < _CHOICE_RESET + disagree * mutation / 2, fresh, inherited)
        return np.where(sizes > 0, chosen, mutant)

    def select(self, offspring: Offspring, score: float | np.ndarray) -> None:
        """Let an offspring take its rival's place if it scored no worse."""
        if len(self._members) < self.size:
            self._join(offspring.genes, score)
            return
        rival, point = self._worst() if offspring.parent is None else offspring.parent, np.atleast_1d(score)
        is_better, is_worse = (point > self._scores[rival]).any(), (point < self._scores[rival]).any()
        if is_better and is_worse:
            self._join(offspring.genes, point)
            if (rival := self._worst()) == len(self._members) - 1:
                is_better = False
            self._members, self._scores = self._members[:-1], self._scores[:-1]
        if is_better and offspring.parent is not None:
            self._archive = np.vstack([self._archive, self._members[rival]])[-self.size :]
            self._successes.append((offspring.mutation, offspring.crossover))
        if is_better or not is_worse:
            self._members[rival], self._scores[rival] = offspring.genes, point
        self._rank()
        self._contests += 1
        if self._contests % self.size == 0:
            self._end_generation()

    def _join(self, genes: np.ndarray, score: float | np.ndarray) -> None:
        self._members, self._scores = np.vstack([self._members, genes]), np.vstack([self._scores, score])
        self._rank()

    def _rank(self) -> None:
        scores = self._scores
        self._ranking = (
            best_first(scores) if self._n_objectives > 1 else np.argsort(-scores[:, 0], kind="stable")
        )

    def _worst(self) -> int:
        return int(self._ranking[-1] if self._n_objectives > 1 else self._scores.argmin())

    def _end_generation(self) -> None:
        if self._successes:
            # Not weighted by the gain, as the paper's means are: over a failed parent that is infinite.
            mutations, crossovers = np.array(self._successes).T
            lehmer_mean = (mutations**2).sum() / mutations.sum()
            self._rates[self._contests // self.size % _MEMORY] = lehmer_mean, crossovers.mean()
            self._successes.clear()
        ordered = self._members[:, self._unordered_sizes == 0]
        if ordered.size and np.ptp(ordered, axis=0).max() < _COLLAPSED:
            self._start_over()
