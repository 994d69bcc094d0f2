import threading
import time
from contextlib import closing

from fleetfit.records import Candidate, FoldScore, Result, Task
from fleetfit.workers.threads import ThreadWorkers


class Gated:
    """Each task waits at a gate, deaf to any request to stop."""

    interruptible = True

    def __init__(self, gate):
        self.gate = gate

    def evaluate(self, task, stop):
        self.gate.wait(600)
        return Result(task.trial, FoldScore(task.fold, "stopped" if stop.is_set() else "complete"))


def tasks(count):
    return [Task(trial, 0, Candidate({}, {}), seed=0) for trial in range(count)]


def test_hundreds_of_tasks_run_at_once():
    with closing(ThreadWorkers(Gated(threading.Barrier(300)), 300)) as workers:
        workers.submit(tasks(300))
        assert workers.free() == 0
        results = []
        while workers.free() < 300:
            results += workers.collect(600)
    assert sorted(result.trial for result in results) == list(range(300))


def test_a_cancelled_task_frees_its_place_at_once_and_only_once():
    gate = threading.Event()
    with closing(ThreadWorkers(Gated(gate))) as workers:
        workers.submit(tasks(1))
        workers.cancel(0)
        assert workers.free() == 1
        gate.set()
        assert [result.outcome.state for result in workers.collect(600)] == ["stopped"]
        assert workers.free() == 1


class Uneven:
    """Takes no time, except on one trial."""

    interruptible = True

    def evaluate(self, task, stop):
        time.sleep(0.1 if task.trial == 2 else 0)
        return Result(task.trial, FoldScore(task.fold, "complete"))


def test_a_batch_that_takes_long_hands_back_its_other_tasks():
    with closing(ThreadWorkers(Uneven(), may_queue=True)) as workers:
        workers._task_seconds = 1e-3
        assert workers.free() + workers.spare() >= 6
        workers.submit(tasks(6))
        results = []
        while not workers.free():
            results += workers.collect(600)
    states = {result.trial: result.outcome.state for result in results}
    assert (
        len(results) == 6 and states[0] == "complete" and {states[each] for each in (3, 4, 5)} == {"stopped"}
    )
