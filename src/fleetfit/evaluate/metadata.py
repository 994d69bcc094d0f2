"""Which of the weights, groups, times and fit parameters a scorer is given."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any

import sklearn
from sklearn.utils.metadata_routing import get_routing_for_object

WEIGHTS = "sample_weight"


def is_routing() -> bool:
    return sklearn.get_config()["enable_metadata_routing"]


def taken_by(scorer: Callable[..., Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for a scorer or a `score` method. A value of None counts as not given."""
    given = {name: value for name, value in metadata.items() if value is not None}
    sources = _sources(scorer) if given else {}
    return {name: given[source] for name, source in sources.items() if source in given}


def _sources(scorer: Callable[..., Any]) -> dict[str, str]:
    """Each keyword that it takes, and the name of the metadata to pass for it."""
    if hasattr(scorer, "get_metadata_routing") and hasattr(
        routing := get_routing_for_object(scorer), "score"
    ):
        # Made by `make_scorer`, whose own signature says nothing of its metric's.
        requests = {
            name: request if is_routing() else None for name, request in routing.score.requests.items()
        }
        return {
            name: request if isinstance(request, str) else name
            for name, request in requests.items()
            if request or (request is None and name == WEIGHTS)
        }
    parameters = signature(scorer).parameters.values()
    names = [WEIGHTS if each.kind is Parameter.VAR_KEYWORD else each.name for each in parameters]
    return {name: name for name in names}
