"""What workers expect of an evaluator, and what the search loop expects of workers."""

from collections.abc import Sequence
from typing import Protocol

from fleetfit.records import Result, Stop, Task


class Evaluator(Protocol):
    """Turns tasks into results. It holds the data, is pickled once a process, and is shared by threads."""

    @property
    def interruptible(self) -> bool:
        """Whether it releases the GIL and heeds `stop` promptly, so that threads can run it."""

    def evaluate(self, task: Task, stop: Stop) -> Result:
        """A task's failure is a result, not an exception."""


class Workers(Protocol):
    """Runs an evaluator's tasks. All methods are called from one thread.

    Tasks are self-contained and no state outlives one, so a task that was lost can simply be run again.
    """

    def free(self) -> int:
        """How many more tasks could start about now. A trial's clock runs from `submit`."""

    def spare(self) -> int:
        """How many tasks could wait behind those, to save the cost of handing over each by itself."""

    def submit(self, tasks: Sequence[Task]) -> None:
        """Start at most `free() + spare()` tasks, without waiting for them."""

    def collect(self, timeout: float) -> list[Result]:
        """Results that are ready. Waits up to `timeout` seconds for one, or for a worker to become free.

        A task that killed its worker comes back as a failed result.
        """

    def cancel(self, trial: int) -> None:
        """Stop a trial's tasks, without waiting. They may still send results, or none."""

    def close(self) -> None:
        """Stop every task and release the workers, within a fraction of a second."""
