"""The one search loop: ask, evaluate, prune, record."""

import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import count, islice
from typing import Literal, Protocol

from fleetfit.errors import InputError
from fleetfit.records import Candidate, FoldScore, PruningContext, Result, Task, Trial, TrialState
from fleetfit.search.budget import Budget
from fleetfit.search.failures import NoResultError, no_result
from fleetfit.search.live_trial import LiveTrial
from fleetfit.search.progress import open_progress
from fleetfit.search.pruning import Pruner
from fleetfit.store.run import RunStore
from fleetfit.workers.base import Workers

_POLL_SECONDS = 0.05
_FAILURES_TO_GIVE_UP = 100
_WAVE_GROWTH = 8  # live trials for each that has ended


class Sampling(Protocol):
    is_adaptive: bool  # whether a candidate may depend on how many trials have been told

    def ask(self, number: int) -> Candidate | None:
        """None: nothing for now. The search is exhausted if no running trial is left to change that."""

    def tell(self, trial: Trial) -> None: ...


class Loop:
    """Runs a search until a limit is reached, the sampler is exhausted or the user presses Ctrl-C.

    Only ended trials are recorded. One that is cut off leaves a gap in the numbers, for a resume to fill.

    Parameters
    ----------
    pruner : Pruner or None
        None evaluates every candidate in full.
    warm_up : int
        The first so many trials all run one fold before any but the first goes on, the most promising first.
        That saves finishing early leaders.
    first_wave : int, optional
        So many trials may be live at first, and more as trials end. Then the thousands that fill a GPU have
        leaders to race, and their sampler has scores to go by.
    folds_at_once : callable, optional
        Gives how many different folds may be running. If memory holds few, trials go through them in cohorts.
    keep : {"none", "best", "all"}
        Which fold models come back: one of the best trial's (see `model_of`), or all.
    keep_predictions : bool
        Whether each fold's predictions come back.
    on_trial : callable
        Given each trial and its folds' results, just before the trial is recorded.
    after_trial : callable
        Given each trial once it is recorded. If it gives true, the search ends.
    reserve : callable
        Gives the seconds of the time limit to leave for what follows the loop.

    Attributes
    ----------
    best : Trial or None
    reason : {"n_trials", "timeout", "exhausted", "interrupted", "failures", "callback"}
    counts : Counter
        Trials by state, those of earlier sessions too.
    """

    def __init__(
        self,
        sampler: Sampling,
        workers: Workers,
        store: RunStore,
        budget: Budget,
        *,
        n_folds: int,
        seed: int,
        pruner: Pruner | None = None,
        warm_up: int = 0,
        first_wave: int | None = None,
        folds_at_once: Callable[[], int] | None = None,
        keep: Literal["none", "best", "all"] = "none",
        keep_predictions: bool = False,
        on_trial: Callable[[Trial, Sequence[Result]], None] = lambda trial, results: None,
        after_trial: Callable[[Trial], bool] = lambda trial: False,
        reserve: Callable[[], float] = lambda: 0.0,
        verbose: int | None = 0,
    ) -> None:
        self._sampler, self._workers, self._store, self._budget = sampler, workers, store, budget
        self._n_folds, self._seed, self._pruner, self._keep = n_folds, seed, pruner, keep
        self._on_trial, self._reserve, self._verbose = on_trial, reserve, verbose
        self._warm_up, self._folds_at_once = warm_up, folds_at_once or (lambda: n_folds)
        self._first_only, self._keep_predictions = pruner and pruner.fresh(), keep_predictions
        self._first_wave, self._last_round = first_wave, 0.0
        self._after_trial, self._is_called_off = after_trial, False
        self._fatal: str | None = None
        self._live: dict[int, LiveTrial] = {}
        self._numbers: Iterator[int] = count()
        self._next_number = 0
        self._is_exhausted = self._is_cramped = False
        self._models: dict[int, object] = {}
        self._errors: Counter[str] = Counter()
        self._seconds_needed = self._seconds_reserved = 0.0
        self.best: Trial | None = None
        self.counts: Counter[TrialState] = Counter()
        self.reason = "interrupted"

    def run(self) -> None:
        try:
            self._restore()
            if (ending := self._budget.earlier_ending()) and self.best is not None:
                self.reason = ending
                return
            self._budget.open()
            self.reason = self._search()
        except KeyboardInterrupt:
            self.reason = "interrupted"
        self._cut_off()
        self._budget.note(self.reason)

    def model_of(self, trial: Trial) -> object | None:
        """One of the best trial's fold models, if it was evaluated in this session."""
        return self._models.get(trial.number)

    def contenders(self) -> Iterator[Sequence[FoldScore]]:
        """The finished folds of the best trial, and of each running trial that may yet replace it."""
        if self.best is not None:
            yield self.best.folds
        yield from (live.outcomes for live in self._live.values() if live.results)

    def require_best(self) -> Trial:
        """The best trial, or the one error that says why there is none, or why the search could not go on."""
        if self._fatal is not None:
            raise InputError(self._fatal)
        if self.best is not None:
            return self.best
        if self.reason == "interrupted":
            raise KeyboardInterrupt
        if self.counts["pruned"] and not self._errors:
            raise NoResultError(f"No trial finished: all {self.counts['pruned']} were pruned.")
        time_limit = self._budget.timeout if self.reason == "timeout" else None
        raise no_result(self._errors, time_limit, self._seconds_needed)

    def would_lead(self, trial: Trial) -> bool:
        """Of equal scores, the earliest trial leads."""
        if trial.state != "complete":
            return False
        return self.best is None or (trial.score, -trial.number) > (self.best.score, -self.best.number)

    def _restore(self) -> None:
        taken = set()
        for trial in self._store.trials():
            taken.add(trial.number)
            self._learn(trial)
        self._numbers = (number for number in count() if number not in taken)
        self._next_number = next(self._numbers)

    def _search(self) -> str:
        with closing(open_progress(self._verbose, self._budget, self._store.get("metric"))) as progress:
            while not (reason := self._reason_to_stop()):
                self._go_on_with_warm_up()
                if tasks := self._next_tasks():
                    self._workers.submit(tasks)
                if self._live or not self._is_exhausted:
                    results = self._workers.collect(min(_POLL_SECONDS, max(self._time_left(), 0)))
                    self._charge_running_trials()
                    for result in results:
                        self._receive(result)
                self._end_overdue()
                progress.show(self.counts, self.best)
        return reason

    def _time_left(self) -> float:
        return self._budget.left() - self._seconds_reserved

    def _may_start_trial(self) -> bool:
        return self.counts.total() + len(self._live) < (self._budget.n_trials or math.inf)

    def _reason_to_stop(self) -> str | None:
        if self._fatal is not None or self._is_called_off:
            return "callback" if self._fatal is None else "failures"
        if not self._live and not self._may_start_trial():
            return "n_trials"
        if not self._live and self._is_exhausted:
            return "exhausted"
        has_only_failed = self.best is None and self.counts["failed"] >= _FAILURES_TO_GIVE_UP
        if has_only_failed and self._budget.expected_trials is None:
            return "failures"
        if self._budget.timeout is not None:  # once a round, as it looks at every running trial
            self._seconds_reserved = self._reserve()
        return "timeout" if self._time_left() <= 0 else None

    def _next_tasks(self) -> list[Task]:
        """Only tasks that no result could change may wait behind others, so that a seeded search repeats."""
        if not (free := self._workers.free()):
            return []
        self._is_cramped = self._folds_at_once() < self._n_folds
        spare = 0 if self._pruner or self._is_cramped else self._workers.spare()
        if not self._sampler.is_adaptive:
            return list(islice(self._tasks(), free + spare))
        tasks = list(islice(self._tasks(), free))
        return tasks + list(islice(self._tasks_of_live_trials(), spare))

    def _tasks_of_live_trials(self) -> Iterator[Task]:
        for live in self._live.values():
            if live.waiting:
                yield from self._tasks_of(live)

    def _tasks(self) -> Iterator[Task]:
        """Most useful first: the oldest trials' folds, new trials, then folds that a race might spare."""
        yield from self._tasks_of_live_trials()
        while self._may_start_trial() and self._has_room_for_a_trial() and (new := self._start_trial()):
            yield from self._tasks_of(new)
        for live in self._live.values():
            yield from self._tasks_of(live, may_be_spared=True)

    def _tasks_of(self, live: LiveTrial, may_be_spared: bool = False) -> Iterator[Task]:
        while live.can_go_on and self._has_room_for(live.waiting[0]):
            if live.running and self._can_be_pruned(live) and not may_be_spared:
                return
            yield self._next_task(live)

    def _has_room_for(self, fold: int) -> bool:
        if not self._is_cramped:
            return True
        running = {each for live in self._live.values() for each in live.running}
        return fold in running or len(running) < self._folds_at_once()

    def _has_room_for_a_trial(self) -> bool:
        """Trials that wait for their next fold get it only if new ones stop coming for the first.

        A larger cohort keeps the workers busier, but the first result must come soon.
        """
        if self._first_wave and len(self._live) >= max(self._first_wave, _WAVE_GROWTH * self.counts.total()):
            return False
        if not self._is_cramped:
            return True
        n_running = sum(len(live.running) for live in self._live.values())
        n_stalled = sum(live.can_go_on and not live.running for live in self._live.values())
        return self._has_room_for(0) and n_stalled <= (0 if self.best is None else n_running)

    def _can_be_pruned(self, live: LiveTrial) -> bool:
        return self._pruner is not None and self._pruner.is_on(live.candidate)

    def _go_on_with_warm_up(self) -> None:
        """Once none of the warm-up trials is running or yet to start, drop the lost and release the best."""
        if not self._warm_up:
            return
        members = [self._live[number] for number in range(self._warm_up) if number in self._live]
        is_filling = self._next_number < self._warm_up and self._may_start_trial() and not self._is_exhausted
        if is_filling or not all(live.is_held for live in members):
            return
        for live in sorted(members, key=lambda live: -live.results[0].outcome.score):
            if self._pruner and self._pruner.is_lost(live.candidate, live.outcomes):
                self._end(live, "pruned")
                continue
            live.is_held = False
            if not self._is_cramped:  # If it is, all who are left make one cohort.
                return
        self._warm_up = 0

    def _start_trial(self) -> LiveTrial | None:
        if self._is_exhausted or self._time_left() <= 0:
            return None
        candidate = self._sampler.ask(self._next_number)
        if candidate is None:
            self._is_exhausted = True
            return None
        number, self._next_number = self._next_number, next(self._numbers)
        self._live[number] = LiveTrial(number, candidate, self._budget.elapsed(), deque(range(self._n_folds)))
        return self._live[number]

    def _next_task(self, live: LiveTrial) -> Task:
        fold = live.waiting.popleft()
        keep_above = -math.inf if self._keep == "all" else math.inf
        if self._keep == "best" and not live.waiting:
            keep_above = live.score_to_lead(self.best)
        live.running.add(fold)
        pruning = self._pruning_context(live, fold)
        seed = fit_seed(self._seed, live.number, fold)
        kept = keep_above, self._keep_predictions
        return Task(live.number, fold, live.candidate, seed, pruning, *kept, may_defer=self._keep != "all")

    def _pruning_context(self, live: LiveTrial, fold: int) -> PruningContext | None:
        """Warm-up trials keep pace with the first alone, so that a resumed run gives them the same fate."""
        pruner = self._first_only if live.number < self._warm_up else self._pruner
        return None if pruner is None else pruner.context(live.candidate, fold)

    def _receive(self, result: Result) -> None:
        live = self._live.get(result.trial)
        if live is None or self._is_called_off:
            return
        live.running.discard(result.outcome.fold)
        if result.outcome.state == "stopped":
            live.waiting.appendleft(result.outcome.fold)
            return
        live.results.append(result)
        if result.is_fatal:
            self._fatal = self._fatal or f"Trial {live.number} ended the search. {result.error}"
        if result.outcome.state != "complete":
            self._end(live, result.outcome.state, result.error)
        elif len(live.results) == self._n_folds:
            self._end(live, "complete")
        elif self._pruner and self._pruner.is_lost(live.candidate, live.outcomes):
            self._end(live, "pruned")
        elif live.number < self._warm_up and len(live.results) == 1 and not live.running:
            live.is_held = self._can_be_pruned(live)

    def _charge_running_trials(self) -> None:
        before, self._last_round = self._last_round, self._budget.elapsed()
        for live in self._live.values():
            if live.running:
                live.seconds_running += self._last_round - max(before, live.started)

    def _end_overdue(self) -> None:
        if (limit := self._budget.trial_timeout) is not None:
            for live in [each for each in self._live.values() if each.seconds_running > limit]:
                self._end(live, "failed", f"It took longer than the trial_timeout of {limit:g} s.")

    def _end(self, live: LiveTrial, state: TrialState, error: str | None = None) -> None:
        del self._live[live.number]
        if live.running:
            self._workers.cancel(live.number)
        estimate = (
            self._pruner.estimate(live.candidate, live.outcomes)
            if self._pruner and state == "pruned"
            else None
        )
        trial = live.ended_as(state, self._budget.elapsed(), estimate, error)
        self._on_trial(trial, sorted(live.results, key=lambda result: result.outcome.fold))
        if self._keep != "none" and self.would_lead(trial):
            self._models[trial.number] = live.model
        self._store.add(trial)
        self._learn(trial)
        self._is_exhausted = False
        if self.best is trial:  # only now, so that Ctrl-C at any moment finds the recorded best's model
            self._models = {trial.number: self._models.get(trial.number)}
        self._is_called_off |= self._after_trial(trial)

    def _learn(self, trial: Trial) -> None:
        if self.would_lead(trial):
            self.best = trial
        self.counts[trial.state] += 1
        if self.best is None and trial.error:
            self._errors[trial.error] += 1
        if self._pruner:
            self._pruner.observe(trial)
        if trial.number == 0 and self._first_only:
            self._first_only.observe(trial)
        self._sampler.tell(trial)

    def _cut_off(self) -> None:
        """Drop the running trials. If none has finished, see how long the first would have taken."""
        for number in self._live:
            self._workers.cancel(number)
        if self._live and self.best is None and self.reason == "timeout":
            first = next(iter(self._live.values()))
            last_words = [result for _ in range(3) for result in self._workers.collect(_POLL_SECONDS)]
            done = len(first.results) + sum(each.done for each in last_words if each.trial == first.number)
            if done:
                self._seconds_needed = (
                    first.started + (self._budget.elapsed() - first.started) * self._n_folds / done
                )
        self._live.clear()


def fit_seed(seed: int, trial: int, fold: int) -> int:
    """The seed of one fit, in the range that every library accepts."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {trial} {fold}".encode(), digest_size=4).digest()) >> 1
