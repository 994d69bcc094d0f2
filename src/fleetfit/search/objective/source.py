"""Where the values for an objective's trials come from."""

from abc import ABC, abstractmethod

from fleetfit.records import Trial
from fleetfit.search.objective.trial import Plan
from fleetfit.search.space import OpenSpace


class Source(ABC):
    @abstractmethod
    def plan(self, number: int, space: OpenSpace) -> Plan | None:
        """None: nothing for now."""

    def catch_up(self, number: int, space: OpenSpace) -> None:  # noqa: B027
        """Called before `tell`, with the space as it was before. The trial may be an earlier session's."""

    @abstractmethod
    def tell(self, trial: Trial, space: OpenSpace) -> None: ...
