"""Samplers, behind one interface: each gives the next candidate and is told how each one did."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from fleetfit.errors import InputError, unknown_name
from fleetfit.search.samplers.adaptive import AutomaticSampler, EvolutionSampler
from fleetfit.search.samplers.base import Sampler
from fleetfit.search.samplers.nonadaptive import GridSampler, RandomSampler, ScikitLearnSampler, SobolSampler
from fleetfit.search.samplers.tpe import TPESampler
from fleetfit.search.space import Space

__all__ = ["SAMPLERS", "Sampler", "make_sampler", "own_copy"]


def _random(space: Space, seed: int, objectives: Sequence[str]) -> Sampler:
    return (ScikitLearnSampler if ScikitLearnSampler.suits(space) else RandomSampler)(space, seed, objectives)


SAMPLERS: dict[str, Callable[[Space, int, Sequence[str]], Sampler]] = {
    "auto": AutomaticSampler,
    "grid": GridSampler,
    "random": _random,
    "sobol": SobolSampler,
    "tpe": TPESampler,
    "de": EvolutionSampler,
}


def make_sampler(
    sampler: Any,
    space: Space,
    seed: int,
    n_trials: int | None = None,
    is_timed: bool = False,
    objectives: Sequence[str] = (),
) -> Sampler:
    """`sampler` is a name or an Optuna sampler. "auto" is a grid if `n_trials` covers the space."""
    if not isinstance(sampler, str):
        return _from_optuna(sampler, space, seed, objectives)
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if sampler == "auto" and n_trials is not None and space.size <= n_trials:
        sampler = "grid"
    return (
        AutomaticSampler(space, seed, objectives, True)
        if sampler == "auto" and is_timed
        else SAMPLERS[sampler](space, seed, objectives)
    )


def _from_optuna(sampler: Any, space: Space, seed: int, objectives: Sequence[str]) -> Sampler:
    from fleetfit.search.samplers.optuna_study import OptunaSampler

    return OptunaSampler(space, seed, own_copy(sampler), objectives)


def own_copy(sampler: Any) -> Any:
    """Of an Optuna sampler, so that a search leaves the user's as it was."""
    from optuna.samplers import BaseSampler

    if not isinstance(sampler, BaseSampler):
        raise InputError(
            f"sampler must be one of {', '.join(SAMPLERS)} or an Optuna sampler, not {sampler!r}."
        )
    with suppress(TypeError):  # Some, such as NSGA-II, hold a lock and cannot be copied.
        return deepcopy(sampler)
    return sampler
