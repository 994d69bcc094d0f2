"""Estimators for the search tests. They live here so that worker processes can import them."""

import os
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin

X = np.arange(60.0).reshape(30, 2)
y = np.arange(30.0)


class Probe(RegressorMixin, BaseEstimator):
    """Scores best at x = 0.3, misbehaves as `act` says, and appends each fit's x to the file `log`."""

    def __init__(self, x=0.0, act="well", seconds=0.0, log=None, random_state=None):
        self.x, self.act, self.seconds, self.log, self.random_state = x, act, seconds, log, random_state

    def fit(self, X, y):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(f"{self.x!r} {os.getpid()}\n")
        time.sleep(self.seconds)
        if self.act == "raise":
            raise RuntimeError("out of luck")
        if self.act == "die":
            os._exit(3)
        if self.act == "hang" or (self.act == "hang on all rows" and len(X) == 30):
            for _ in range(60_000):  # naps, as a signal raised in another thread does not end a sleep
                time.sleep(0.01)
        self.n_rows_ = len(X)
        return self

    def predict(self, X):
        return np.full(len(X), self.x)

    def score(self, X, y):
        if self.act in ("nan", "inf", "-inf"):
            return float(self.act)
        return -abs(self.x - 0.3) + 0.01 * np.sin(X[0, 0] * (1 + self.x))


class Counted(TransformerMixin, BaseEstimator):
    """Counts its fits in this process."""

    fits = 0

    def __init__(self, factor=1.0):
        self.factor = factor

    def fit(self, X, y=None):
        Counted.fits += 1
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return (X - self.mean_) * self.factor
