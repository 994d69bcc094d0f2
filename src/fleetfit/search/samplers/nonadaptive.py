"""Grid, random and Sobol search: their candidates do not depend on any score."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from fleetfit.errors import InputError
from fleetfit.search.range_forms import Drawn
from fleetfit.search.ranges import Choice, Float, Range, plain
from fleetfit.search.samplers.base import Sampler, combinations
from fleetfit.search.space import Parameter, Record, Space

_BLOCK = 256  # Points drawn at a time. Sobol's balance needs a power of two.


class GridSampler(Sampler):
    """Every combination, in `GridSearchCV`'s order. A distribution that cannot be listed is drawn anew."""

    is_adaptive = False

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        super().__init__(space, seed, objectives)
        for parameter in (each for family in space.families for each in family):
            if parameter.range.size == math.inf and not _is_drawn_on_a_grid(parameter):
                raise InputError(
                    f"The grid sampler cannot list parameter {parameter.name!r}, which is continuous. "
                    "Give it a list of values or a step, or choose another sampler."
                )
        self._grid = self._walk()

    def _walk(self) -> Iterator[Record]:
        rng = self._rng("grid")
        for family in self.space.families:
            drawn = [each for each in family if _is_drawn_on_a_grid(each)]
            for record in combinations({each.name: each.range for each in family if each not in drawn}):
                yield record | {each.name: each.axes[0].range.from_unit(rng.random()) for each in drawn}

    def _suggestions(self, number: int) -> Iterable[Record]:
        return self._grid

    def _spares(self, number: int) -> Iterator[Record]:
        return iter(())


def _is_drawn_on_a_grid(parameter: Parameter) -> bool:
    return parameter.range.size == math.inf and hasattr(parameter.given, "rvs")


class RandomSampler(Sampler):
    """Independent uniform points of the unit cube."""

    is_adaptive = False

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        super().__init__(space, seed, objectives)
        self._block_number = -1
        self._block = np.empty((0, 0))
        self._never_repeats = all(any(_is_continuous(each.range) for each in f) for f in space.families)

    def _draw_block(self, number: int) -> np.ndarray:
        return self._rng("random", number).random((_BLOCK, len(self.space.axes)))

    def _suggestions(self, number: int) -> Iterable[Record]:
        block, row = divmod(number, _BLOCK)
        if block != self._block_number:
            self._block_number, self._block = block, self._draw_block(block)
        return [self.space.at(self._block[row].tolist())]

    def _remember(self, record: Record) -> None:
        if not self._never_repeats:  # Otherwise memory stays flat.
            super()._remember(record)


def _is_continuous(values: Range) -> bool:
    return isinstance(values, Float) and values.size == math.inf


class SobolSampler(RandomSampler):
    """A scrambled Sobol sequence, which covers the cube more evenly than random points."""

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        from scipy.stats import qmc

        super().__init__(space, seed, objectives)
        self._sequence = qmc.Sobol(max(len(space.axes), 1), rng=self._rng("sobol"))

    def _draw_block(self, number: int) -> np.ndarray:
        if number * _BLOCK < self._sequence.num_generated:
            self._sequence.reset()
        if skipped := number * _BLOCK - self._sequence.num_generated:
            self._sequence.fast_forward(skipped)
        return self._sequence.random(_BLOCK)


class ScikitLearnSampler(RandomSampler):
    """The very candidates that `RandomizedSearchCV` draws from this space with this seed."""

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        from sklearn.model_selection import ParameterSampler

        super().__init__(space, seed, objectives)
        self._sampler = ParameterSampler(space.given, sys.maxsize, random_state=seed % 2**32)
        self._draws, self._drawn = iter(self._sampler), 0

    @staticmethod
    def suits(space: Space) -> bool:
        """Whether the space is written for scikit-learn. (Its draws from lists alone depend on `n_iter`.)"""
        given = [each for family in space.given for each in family.values()]
        distributions = [hasattr(each, "rvs") for each in given]
        lists = [isinstance(each, list | tuple | range | np.ndarray) for each in given]
        return any(distributions) and all(map(max, distributions, lists))

    def _suggestions(self, number: int) -> Iterable[Record]:
        if number < self._drawn:
            self._draws, self._drawn = iter(self._sampler), 0
        params = next(islice(self._draws, number - self._drawn, None))
        self._drawn = number + 1
        families = [family for family in self.space.families if {e.name for e in family} == params.keys()]
        records = ({each.name: _label(each.range, params[each.name]) for each in f} for f in families)
        return (record for record in records if record in self.space)


def _label(values: Range, value: Any) -> Any:
    if isinstance(values, Drawn):
        return values.keep(value)
    if isinstance(values, Choice):
        listed = zip(values.values, values.points(), strict=True)
        return next((label for each, label in listed if each is value), plain(value))
    return plain(value)
