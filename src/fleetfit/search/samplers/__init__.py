"""Samplers, behind one interface: each gives the next candidate and is told how each one did."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from fleetfit.errors import InputError, unknown_name
from fleetfit.search.samplers.adaptive import AutomaticSampler, EvolutionSampler
from fleetfit.search.samplers.base import Sampler
from fleetfit.search.samplers.nonadaptive import GridSampler, RandomSampler, ScikitLearnSampler, SobolSampler
from fleetfit.search.samplers.tpe import TPESampler
from fleetfit.search.space import Space

__all__ = ["SAMPLERS", "Sampler", "make_sampler"]


def _random(space: Space, seed: int) -> Sampler:
    return (ScikitLearnSampler if ScikitLearnSampler.suits(space) else RandomSampler)(space, seed)


SAMPLERS: dict[str, Callable[[Space, int], Sampler]] = {
    "auto": AutomaticSampler,
    "grid": GridSampler,
    "random": _random,
    "sobol": SobolSampler,
    "tpe": TPESampler,
    "de": EvolutionSampler,
}


def make_sampler(
    sampler: Any, space: Space, seed: int, n_trials: int | None = None, is_timed: bool = False
) -> Sampler:
    """`sampler` is a name or an Optuna sampler. "auto" is a grid if `n_trials` covers the space."""
    if not isinstance(sampler, str):
        return _from_optuna(sampler, space, seed)
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if sampler == "auto" and n_trials is not None and space.size <= n_trials:
        sampler = "grid"
    return (
        AutomaticSampler(space, seed, True)
        if sampler == "auto" and is_timed
        else SAMPLERS[sampler](space, seed)
    )


def _from_optuna(sampler: Any, space: Space, seed: int) -> Sampler:
    from optuna.samplers import BaseSampler

    from fleetfit.search.samplers.optuna_study import OptunaSampler

    if not isinstance(sampler, BaseSampler):
        raise InputError(
            f"sampler must be one of {', '.join(SAMPLERS)} or an Optuna sampler, not {sampler!r}."
        )
    with suppress(TypeError):  # Some, such as NSGA-II, hold a lock and cannot be copied.
        sampler = deepcopy(sampler)  # A fit leaves the user's sampler as it was.
    return OptunaSampler(space, seed, sampler)
