"""From a net's parameters and a data set to a net in training."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.table import take_rows
from fleetfit.data.targets import TargetScale, unit_weights, weight_vector
from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.cpu.layout import widths_of
from fleetfit.engines.nets.examples import Examples, Split
from fleetfit.engines.nets.initialize import Init
from fleetfit.engines.nets.recipe import DEVICES, Layer, Recipe, check_name
from fleetfit.engines.nets.training import Training
from fleetfit.errors import DivergedError, InputError, unknown_name
from fleetfit.evaluate.losses import Loss
from fleetfit.models.net import NetPredictor
from fleetfit.records import Stop

_RECIPE_PARAMETERS = (
    "activation",
    "optimizer",
    "learning_rate",
    "momentum",
    "beta2",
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
    "precision",
)
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 256
_STEPS_PER_EPOCH = 32
# So many inputs are mostly zeros, and then updating their weights costs far more than a batch's rows.
_MANY_INPUTS, _LARGEST_BATCH_OF_MANY_INPUTS = 8192, 1024


@dataclass(frozen=True, eq=False)
class Prepared:
    """All rows of a dataset as the engine takes them, and the way back from its outputs."""

    encoder: Encoder
    target: TargetScale | None
    output_count: int
    examples: Examples


@dataclass(frozen=True, eq=False)
class NetSettings:
    """Build it with `NetSettings.of`."""

    params: Mapping[str, Any]
    hidden: tuple[int, ...]
    encoding: EncodingOptions
    loss: Loss  # of a regressor
    recipe: Recipe  # its batch size is settled by `recipe_for`

    @classmethod
    def of(cls, params: Mapping[str, Any], is_classifier: bool) -> "NetSettings":
        check_name("device", params["device"], ("auto", *DEVICES))
        hidden = _widths(params["hidden"])
        _check_others(params, is_classifier)
        name = "squared_error" if params["loss"] == "auto" else params["loss"]
        loss = Loss(name, params["quantile" if name == "quantile" else "power"])
        recipe = Recipe(
            loss="cross_entropy" if is_classifier else loss.formula,
            loss_parameter=loss.parameter,
            dropout=_dropout_rates(params["dropout"], len(hidden)),
            batch_size=_SMALLEST_BATCH if params["batch_size"] == "auto" else params["batch_size"],
            # No measurement yet says where a GPU is faster.
            device="cpu" if params["device"] == "auto" else params["device"],
            **{name: params[name] for name in _RECIPE_PARAMETERS},
        )
        encoding = EncodingOptions(
            params["preprocess"],
            params["scaling"],
            params["clip"],
            params["embedding_bins"],
            params["max_terms"],
        )
        return cls(params, hidden, encoding, loss, recipe)

    def learn_target(self, data: Dataset, rows: np.ndarray) -> TargetScale | None:
        if data.classes is not None:
            return None
        self.loss.check(data.encoded)
        return self.loss.scale(data.encoded[rows], standardise=self.encoding.preprocess is not None)

    def batch_size(self, prepared: Prepared, row_count: int) -> int:
        if self.params["batch_size"] != "auto":
            return self.recipe.batch_size
        power_of_two = 2 ** round(math.log2(row_count / _STEPS_PER_EPOCH))
        largest = _LARGEST_BATCH if prepared.encoder.width <= _MANY_INPUTS else _LARGEST_BATCH_OF_MANY_INPUTS
        return min(max(power_of_two, _SMALLEST_BATCH), largest)

    def recipe_for(self, prepared: Prepared, row_count: int, **changes: Any) -> Recipe:
        if (batch_size := self.batch_size(prepared, row_count)) != self.recipe.batch_size:
            changes["batch_size"] = batch_size
        return replace(self.recipe, **changes) if changes else self.recipe

    def blueprint(self, recipe: Recipe, prepared: Prepared, layers: list[Layer] | None = None) -> Blueprint:
        """With `layers`, of a net that starts from those."""
        params, widths = self.params, (prepared.encoder.width, *self.hidden, prepared.output_count)
        if layers is not None:
            return Blueprint(recipe, widths_of(layers), Init(layers))
        return Blueprint(recipe, widths, Init(params["init"], params["init_std"], params["init_bias"]))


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
    if is_classifier and params["loss"] != "auto":
        raise InputError("loss is for regressors. A classifier trains on cross-entropy.")
    if params["quantile"] != 0.5 and params["loss"] == "auto":
        raise InputError('To predict a quantile, also set loss="quantile".')
    class_weight = params["class_weight"]
    if class_weight is not None and not is_classifier:
        raise InputError("class_weight is for classifiers. Give a regressor's fit a sample_weight.")
    if not (class_weight is None or isinstance(class_weight, Mapping) or str(class_weight) == "balanced"):
        raise InputError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}.')


def prepare(
    data: Dataset,
    encoder: Encoder,
    target: TargetScale | None,
    class_factors: np.ndarray | None,
    same_inputs: Examples | None = None,
) -> Prepared:
    """Encode all rows, unless `same_inputs` holds their inputs already."""
    weights = unit_weights(data.weights)
    if class_factors is not None:
        weights = class_factors[data.encoded] * (1 if weights is None else weights)
    targets = data.encoded if target is None else target.encode(data.encoded)
    if same_inputs is None:
        examples = Examples(encoder.transform(data.table), targets, weights, scale=encoder.scale)
    else:
        examples = same_inputs.with_targets(targets, weights)
    output_count = targets.shape[1] if data.classes is None else len(data.classes)
    return Prepared(encoder, target, output_count, examples)


def class_factors(data: Dataset, rows: np.ndarray, class_weight: Any) -> np.ndarray | None:
    """Each class's weight. "balanced" gives all classes the same total over `rows`."""
    if class_weight is None or data.classes is None:
        return None
    if isinstance(class_weight, Mapping):
        return _given_class_factors(class_weight, data.classes.tolist())
    totals = np.bincount(data.encoded[rows], take_rows(data.weights, rows), len(data.classes))
    return np.divide(totals.sum() / np.count_nonzero(totals), totals, np.ones(len(totals)), where=totals > 0)


def _given_class_factors(class_weight: Mapping[Any, float], classes: list[Any]) -> np.ndarray | None:
    for label in class_weight:
        if label not in classes:
            raise unknown_name("class in class_weight", label, classes)
    return weight_vector([class_weight.get(label, 1.0) for label in classes], len(classes), "class_weight")


class Fitting:
    """A training, with what turns it into a model."""

    def __init__(
        self, training: Training, prepared: Prepared, log_dir: Any = None, val_rows_are_unseen: bool = True
    ) -> None:
        self.training, self.recipe = training, training.recipe
        self._encoder, self._target = prepared.encoder, prepared.target
        self.earlier_history: dict[str, np.ndarray] = {}  # of the fit whose weights this one starts from
        self.log_dir, self._val_rows_are_unseen = log_dir, val_rows_are_unseen

    def advance(self, until_epoch: int | None = None, stop: Stop | None = None) -> None:
        if self.log_dir is None:
            self.training.advance(until_epoch, stop)
        else:
            self._advance_with_log(until_epoch, stop)
        if self.training.diverged:
            raise DivergedError(
                f"The net diverged: its loss stopped being finite (optimizer {self.recipe.optimizer}). "
                "Lower learning_rate."
            )

    def trains_like(self, recipe: Recipe, any_batch: bool) -> bool:
        batch_size = self.recipe.batch_size if any_batch else recipe.batch_size
        return replace(recipe, batch_size=batch_size) == self.recipe

    def train_once_on(self, prepared: Prepared) -> None:
        """One more epoch on other rows, with the optimizer's state kept."""
        self._target = prepared.target
        self.training.use(Split(prepared.examples), more_epochs=1)
        self.advance()

    def model(self) -> NetPredictor:
        return NetPredictor(self._encoder, self.training.layers(), self.recipe.activation, self._target)

    def history(self) -> dict[str, np.ndarray]:
        history = self.training.history
        if self.earlier_history:
            history = {
                name: np.append(self.earlier_history[name], values) for name, values in history.items()
            }
        if self._val_rows_are_unseen:
            return history
        return {name: values for name, values in history.items() if not name.startswith("val_")}

    def _advance_with_log(self, until_epoch: int | None, stop: Stop | None) -> None:
        from fleetfit.io.tensorboard import opened_log

        training = self.training
        with opened_log(self.log_dir) as log:
            if training.epoch == 0 and not self.earlier_history:
                log.start_net(training.layers(), self.recipe.activation)
            while not training.finished and training.epoch != until_epoch:
                epoch = training.epoch + 1
                training.advance(epoch, stop)
                if training.diverged or training.epoch < epoch:
                    return
                history = self.history()
                log.add_scalars(len(history["loss"]), {name: values[-1] for name, values in history.items()})
                log.add_layers(len(history["loss"]), training.latest_layers())
