"""A fleet trains many nets at a time, in calls that need no GIL. Each engine has one of its own kind."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleetfit.engines.nets.cpu import entries
from fleetfit.engines.nets.cpu.compilation import compiled

if TYPE_CHECKING:
    from fleetfit.engines.nets.training import Training


class Fleet(ABC):
    """Nets join with `add`, and come back from `advance`. One thread uses it.

    It draws a new net's weights, trains it, and if it has entered a race, scores it and may give it up.
    A net that diverges or does not fit comes back like any other, and the rest go on.
    """

    device: str

    def nets_at_once(self) -> int:
        """How many nets train at the same moment, if they are like the recent ones. Any thread may ask."""
        return 1

    @abstractmethod
    def has_room(self) -> bool:
        """Whether one more net would be worth adding before the next `advance`."""

    @abstractmethod
    def add(self, training: "Training") -> None:
        """One that has been given its `aim`. Nothing else may use it until it is back."""

    def advance(self) -> list["Training"]:
        """Trains for a short while. Returns the nets that have arrived."""
        arrived = []
        for training in self._run():
            if training.has_arrived:
                arrived.append(training)
            else:
                self.add(training)
        return arrived

    @abstractmethod
    def _run(self) -> list["Training"]:
        """Returns the nets that have left, with their blocks up to date."""


def table_of(trainings: Sequence["Training"]) -> "array[int]":
    return array("q", [training.address for training in trainings])


def prepare(trainings: Sequence["Training"]) -> None:
    table = table_of(trainings)
    compiled(entries.prepare)(*table.buffer_info())
