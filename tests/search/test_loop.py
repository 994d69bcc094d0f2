"""The loop under any order of results, and with as many tasks out at once as a GPU takes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fleetfit import Float
from fleetfit.records import FoldScore, Result
from fleetfit.search.budget import Budget
from fleetfit.search.loop import Loop
from fleetfit.search.pruning import Pruner
from fleetfit.search.samplers import make_sampler
from fleetfit.search.space import Space
from fleetfit.store.run import RunStore


class Shuffling:
    """Finishes some of its tasks at a time, in random order, and now and then loses one."""

    def __init__(self, capacity, seed):
        self.most_folds, self.cancelled = 0, set()
        self.capacity, self.random, self.tasks = capacity, np.random.default_rng(seed), []

    def free(self):
        return self.capacity - len(self.tasks)

    def spare(self):
        return 0

    def submit(self, tasks):
        assert len(tasks) <= self.free()
        self.tasks += tasks
        self.most_folds = max(
            self.most_folds, len({task.fold for task in self.tasks if task.trial not in self.cancelled})
        )

    def collect(self, timeout):
        if not self.tasks:
            return []
        self.random.shuffle(self.tasks)
        cut = self.random.integers(1, len(self.tasks) + 1)
        done, self.tasks = self.tasks[:cut], self.tasks[cut:]
        return list(map(self.evaluate, done))

    def cancel(self, trial):
        self.cancelled.add(trial)

    def evaluate(self, task):
        x = task.candidate.params["x"]
        if self.random.random() < 0.1:
            return Result(task.trial, FoldScore(task.fold, "stopped"))
        if x > 0.9 and task.fold == 0:
            return Result(task.trial, FoldScore(task.fold, "failed"), error="too large")
        score = x + 0.05 * np.sin(task.seed)
        return Result(
            task.trial, FoldScore(task.fold, "complete", score), model=x if score > task.keep_above else None
        )


@given(
    capacity=st.sampled_from([1, 2, 7, 500]),
    n_folds=st.integers(1, 4),
    seed=st.integers(0, 99),
    prune=st.booleans(),
    warm_up=st.sampled_from([0, 10, 40]),
    room=st.integers(1, 4),
)
def test_every_trial_ends_once_and_the_best_one_has_its_model(capacity, n_folds, seed, prune, warm_up, room):
    with RunStore() as store:
        sampler = make_sampler("random", Space({"x": Float(0, 1)}), seed)
        options = {"n_folds": n_folds, "seed": seed, "pruner": Pruner() if prune else None, "keep": "best"}
        workers, budget = Shuffling(capacity, seed), Budget(store, n_trials=30)
        loop = Loop(sampler, workers, store, budget, warm_up=warm_up, folds_at_once=lambda: room, **options)
        loop.run()
        record = store.read()
    assert [trial.number for trial in record.trials] == list(range(30))
    for trial in record.trials:
        assert trial.state != "complete" or [fold.fold for fold in trial.folds] == list(range(n_folds))
        assert trial.state != "complete" or trial.params["x"] <= 0.9
    assert workers.most_folds <= room
    assert loop.best == record.best
    assert loop.model_of(loop.best) == loop.best.params["x"]
    assert (loop.reason, record.notes["stop_reason"]) == ("n_trials", "n_trials")
