"""Samplers, behind one interface: a proposer gives the next candidate and is told how each one did."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from fleetfit.errors import InputError, unknown_name
from fleetfit.search.proposers.automatic import AutomaticProposer
from fleetfit.search.proposers.base import Proposer
from fleetfit.search.proposers.blind import GridProposer, RandomProposer, ScikitLearnProposer, SobolProposer
from fleetfit.search.proposers.evolution import EvolutionProposer
from fleetfit.search.space import Space

__all__ = ["SAMPLERS", "Proposer", "make_proposer"]


def _random(space: Space, seed: int) -> Proposer:
    return (ScikitLearnProposer if ScikitLearnProposer.suits(space) else RandomProposer)(space, seed)


def _tpe(space: Space, seed: int) -> Proposer:
    from fleetfit.search.proposers.optuna_study import TPEProposer

    return TPEProposer(space, seed)


SAMPLERS: dict[str, Callable[[Space, int], Proposer]] = {
    "auto": AutomaticProposer,
    "grid": GridProposer,
    "random": _random,
    "sobol": SobolProposer,
    "tpe": _tpe,
    "de": EvolutionProposer,
}


def make_proposer(sampler: Any, space: Space, seed: int, n_trials: int | None = None) -> Proposer:
    """`sampler` is a name or an Optuna sampler. "auto" is a grid if `n_trials` covers the space."""
    if not isinstance(sampler, str):
        return _from_optuna(sampler, space, seed)
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if sampler == "auto" and n_trials is not None and space.size <= n_trials:
        sampler = "grid"
    return SAMPLERS[sampler](space, seed)


def _from_optuna(sampler: Any, space: Space, seed: int) -> Proposer:
    from optuna.samplers import BaseSampler

    from fleetfit.search.proposers.optuna_study import OptunaProposer

    if not isinstance(sampler, BaseSampler):
        raise InputError(
            f"sampler must be one of {', '.join(SAMPLERS)} or an Optuna sampler, not {sampler!r}."
        )
    with suppress(TypeError):  # Some, such as NSGA-II, hold a lock and cannot be copied.
        sampler = deepcopy(sampler)  # A fit leaves the user's sampler as it was.
    return OptunaProposer(space, seed, sampler)
