"""A model family is a `Portfolio` with its `Learner`, an entry in `PORTFOLIOS`, and a stored kind."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import Ridge

from fleetfit import AutoRegressor, load
from fleetfit.automl import portfolio
from fleetfit.automl.portfolio.base import Portfolio
from fleetfit.learners.base import Fit, Learner
from fleetfit.models import registry
from fleetfit.models.predictor import Predictor


@dataclass(frozen=True)
class Line(Predictor):
    slopes: np.ndarray
    intercept: float

    def predict(self, table):
        return table.numbers @ self.slopes + self.intercept


class LineFit(Fit):
    def __init__(self, problem, task):
        self.problem, self.table, self.task = problem, problem.data.table, task

    def advance(self, until, stop):
        rows = self.problem.split(self.task).train
        ridge = Ridge(**self.task.candidate.params).fit(
            self.table.numbers[rows], self.problem.data.encoded[rows]
        )
        self.line, self.finished = Line(ridge.coef_, ridge.intercept_), True

    def predictions(self):
        return self.line.predict(self.table.take(self.problem.split(self.task).val))

    def model(self):
        return self.line


class LineLearner(Learner):
    def start(self, task):
        return LineFit(self.problem, task)


class LinePortfolio(Portfolio):
    name, least_share = "line", 0.1

    def starts(self):
        return [{"alpha": 1e-6}]

    def steps(self, params, rows):
        return 1

    def step_seconds(self, params, rows):
        return rows * 1e-7

    def learner(self, problem):
        return LineLearner(problem)


def test_a_new_family_is_searched_blended_resumed_and_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr(portfolio, "PORTFOLIOS", (*portfolio.PORTFOLIOS, LinePortfolio))
    monkeypatch.setitem(registry.KINDS, "line", f"{__name__}.Line")
    X = np.random.default_rng(0).normal(size=(100, 3))
    for n_trials in (5, 6):
        model = AutoRegressor(None, n_trials=n_trials, cv=2, n_jobs=1, random_state=0, out=tmp_path)
        assert model.fit(X, X.sum(axis=1)).best_params_["blend"][0]["family"] == "line"
    np.testing.assert_allclose(load(tmp_path).predict(X), X.sum(axis=1), atol=1e-4)
