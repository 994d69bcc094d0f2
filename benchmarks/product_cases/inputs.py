"""Generated inputs of awkward shapes. Each has a target that a model can learn, but not perfectly."""

import tempfile
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse


def _signal(numbers, generator):
    """Linear in up to 20 columns, with one interaction and one bend."""
    first = np.asarray(numbers[:, :20], np.float64)
    slopes = generator.normal(size=first.shape[1]) / np.sqrt(first.shape[1])
    return 1.5 * first @ slopes + first[:, 0] * first[:, 1] + np.abs(first[:, 2]) - 0.8


def _two_classes(signal, generator):
    return (signal + 0.5 * generator.logistic(size=len(signal)) > 0).astype(int)


def _table(rows, number_columns, level_counts, generator):
    numbers = generator.normal(size=(rows, number_columns))
    signal = _signal(numbers, generator)
    numbers = (numbers * generator.uniform(1, 50, number_columns) + 100).round(3)
    numbers[generator.random(rows) < 0.05, 3] = np.nan
    table = pd.DataFrame(numbers).add_prefix("number_")
    for column, count in enumerate(level_counts):
        codes = generator.integers(count, size=rows)
        signal += generator.normal(0, 0.5, count)[codes]
        table[f"kind_{column}"] = pd.array([f"level {code}" for code in range(count)], "str")[codes]
    return table, _two_classes(signal, generator)


def _mixed(rows):
    return lambda generator: _table(rows, 15, (2, 5, 8, 12, 40), generator)


def _many_classes(generator):
    labels = generator.integers(500, size=50_000)
    numbers = 0.7 * generator.normal(size=(500, 50))[labels] + generator.normal(size=(len(labels), 50))
    return pd.DataFrame(numbers.round(3)).add_prefix("number_"), labels


def _word_counts(generator):
    """Like a bag of words: a few columns are common, and most are rare."""
    rows, columns, words = 50_000, 20_000, 40
    places = np.repeat(np.arange(rows), words), (columns * generator.random(rows * words) ** 3).astype(int)
    counts = sparse.csr_matrix((np.ones(rows * words), np.array(places, np.int32)), shape=(rows, columns))
    signal = counts @ generator.normal(0, 0.3, columns)
    return counts, _two_classes(signal - np.median(signal), generator)


def _array(order):
    def make(generator):
        numbers = np.asarray(generator.normal(size=(200_000, 100)), order=order)
        return numbers, _two_classes(_signal(numbers, generator), generator)

    return make


INPUTS = {
    "tiny": _mixed(200),
    "usual": _mixed(20_000),
    "tenfold": _mixed(200_000),
    "long": _mixed(2_000_000),
    "wide": lambda generator: _table(4_000, 5_000, (), generator),
    "levels": lambda generator: _table(200_000, 10, (8, 50_000), generator),
    "classes": _many_classes,
    "sparse": _word_counts,
    "float64": _array("C"),
    "fortran": _array("F"),
}


@lru_cache(maxsize=len(INPUTS))
def generate(name):
    return INPUTS[name](np.random.default_rng(list(name.encode())))


class Data:
    """One input, made when it is first used. Jobs must not change it."""

    def __init__(self, name, files, work):
        self.name, self._files, self._work = name, files, work

    @property
    def X(self):
        return generate(self.name)[0]

    @property
    def y(self):
        return generate(self.name)[1]

    @cached_property
    def file(self):
        """A table as CSV with the column `target`, or an array as `.npz` with `X` and `y`."""
        is_table = isinstance(self.X, pd.DataFrame)
        path = self._files / f"{self.name}.{'csv' if is_table else 'npz'}"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            unfinished = self.new_path(path.name)
            if is_table:
                self.X.assign(target=self.y).to_csv(unfinished, index=False)
            else:
                np.savez(unfinished, X=self.X, y=self.y)
            unfinished.replace(path)
        return path

    def new_path(self, name="out"):
        """A path that does not exist yet, and is removed when the row is done."""
        return Path(tempfile.mkdtemp(dir=self._work)) / name
