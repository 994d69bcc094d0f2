"""A net's parameters, checked and sorted into what the encoder, the initialiser and the engine take."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fleetfit.data.encoding import EncodingOptions
from fleetfit.errors import InputError
from fleetfit.nets.dataset import Prepared
from fleetfit.nets.initialize import initial_layers
from fleetfit.nets.recipe import Layer, Recipe

_RECIPE_PARAMETERS = (
    "activation",
    "optimizer",
    "learning_rate",
    "momentum",
    "weight_decay",
    "input_dropout",
    "input_noise",
    "label_smoothing",
    "averaging",
    "epochs",
    "schedule",
    "patience",
    "min_delta",
    "shuffle",
    "device",
)
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 256
_STEPS_PER_EPOCH = 32
# So many inputs are mostly zeros, and then updating their weights costs far more than a batch's rows.
_MANY_INPUTS, _LARGEST_BATCH_OF_MANY_INPUTS = 8192, 1024


@dataclass(frozen=True, eq=False)
class NetSettings:
    """Build it with `NetSettings.of`."""

    params: Mapping[str, Any]
    hidden: tuple[int, ...]
    encoding: EncodingOptions
    recipe: Recipe  # its batch size is settled by `recipe_for`

    @classmethod
    def of(cls, params: Mapping[str, Any], is_classifier: bool, seed: int) -> "NetSettings":
        hidden = _widths(params["hidden"])
        _check_others(params, is_classifier)
        recipe = Recipe(
            loss="cross_entropy" if is_classifier else "squared_error",
            dropout=_dropout_rates(params["dropout"], len(hidden)),
            batch_size=_SMALLEST_BATCH if params["batch_size"] == "auto" else params["batch_size"],
            seed=seed,
            **{name: params[name] for name in _RECIPE_PARAMETERS},
        )
        encoding = EncodingOptions(
            params["preprocess"], params["scaling"], params["clip"], params["embedding_bins"]
        )
        return cls(params, hidden, encoding, recipe)

    def recipe_for(self, prepared: Prepared, row_count: int, **changes: Any) -> Recipe:
        if self.params["batch_size"] == "auto":
            power_of_two = 2 ** round(math.log2(row_count / _STEPS_PER_EPOCH))
            largest = (
                _LARGEST_BATCH if prepared.encoder.width <= _MANY_INPUTS else _LARGEST_BATCH_OF_MANY_INPUTS
            )
            changes["batch_size"] = min(max(power_of_two, _SMALLEST_BATCH), largest)
        return replace(self.recipe, **changes) if changes else self.recipe

    def initial_layers(self, prepared: Prepared) -> list[Layer]:
        widths = (prepared.encoder.width, *self.hidden, prepared.output_count)
        return initial_layers(
            widths,
            self.params["init"],
            self.recipe.activation,
            self.recipe.seed,
            self.params["init_std"],
            self.params["init_bias"],
        )


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    raise InputError(f"random_state must be None, a generator or an integer from 0 up, not {random_state!r}.")


def _widths(hidden: Any) -> tuple[int, ...]:
    widths = tuple(hidden) if isinstance(hidden, Iterable) else (hidden,)
    if not all(isinstance(width, Integral) and int(width) >= 1 for width in widths):
        raise InputError(f"Each width in hidden must be an integer of 1 or more, but hidden is {hidden!r}.")
    return tuple(map(int, widths))


def _dropout_rates(dropout: Any, depth: int) -> tuple[float, ...]:
    if isinstance(dropout, Real):
        return (float(dropout),) * depth if dropout else ()
    if isinstance(dropout, str) or not isinstance(dropout, Iterable) or len(rates := tuple(dropout)) != depth:
        raise InputError(
            f"dropout must be one rate, or one for each of {depth} hidden layers, not {dropout!r}."
        )
    return rates


def _check_others(params: Mapping[str, Any], is_classifier: bool) -> None:
    fraction = params["validation_fraction"]
    if not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
        raise InputError(
            f"validation_fraction must lie between 0 and 1, not {fraction!r}. "
            "To hold no rows back, set patience=None."
        )
    class_weight = params["class_weight"]
    if class_weight is not None and not is_classifier:
        raise InputError("class_weight is for classifiers. Give a regressor's fit a sample_weight.")
    if not (class_weight is None or isinstance(class_weight, Mapping) or str(class_weight) == "balanced"):
        raise InputError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}.')
