"""How to train a net: every setting that an engine needs, checked once."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from fleetfit.engines.nets.formulas import ACTIVATIONS, OPTIMIZERS, SCHEDULES
from fleetfit.engines.nets.formulas.losses import LOSSES
from fleetfit.engines.nets.formulas.optimizers import DESCENT, RULES, Rule
from fleetfit.errors import InputError, unknown_name

# Weights (inputs × outputs) and bias.
Layer = tuple[np.ndarray, np.ndarray]

DEVICES = ("cpu", "cuda")
PRECISIONS = ("float32", "mixed")


@dataclass(frozen=True)
class Recipe:
    """Training settings. They mean what the `Net*` parameters of the same names mean.

    `dropout` has one rate for each hidden layer, or none. `averaging` is the span, in epochs, of an
    exponential average of the weights that is validated and returned in their place; 0 turns it off.
    `loss_parameter` is the quantile of "pinball", or the power of "tweedie".
    """

    loss: str = "cross_entropy"
    activation: str = "relu"
    optimizer: str = "adam"
    learning_rate: float | None = None
    momentum: float = 0.0
    weight_decay: float = 0.0
    dropout: tuple[float, ...] = ()
    input_dropout: float = 0.0
    input_noise: float = 0.0
    label_smoothing: float = 0.0
    averaging: float = 0.0
    batch_size: int = 32
    epochs: int = 1
    schedule: str = "constant"
    patience: int | None = None
    min_delta: float = 0.0
    shuffle: bool = True
    device: str = "cpu"
    loss_parameter: float = 0.0
    precision: str = "float32"
    beta2: float = 0.999

    def __post_init__(self) -> None:
        check_name("loss", self.loss, LOSSES)
        check_name("activation", self.activation, ACTIVATIONS)
        check_name("optimizer", self.optimizer, OPTIMIZERS)
        check_name("device", self.device, DEVICES)
        check_name("precision", self.precision, PRECISIONS)
        check_name("schedule", self.schedule, SCHEDULES)
        for name in ("momentum", "beta2", "input_dropout", "label_smoothing"):
            check_amount(name, getattr(self, name), below=1)
        for rate in self.dropout:
            check_amount("dropout", rate, below=1)
        for name in ("weight_decay", "input_noise", "averaging", "min_delta"):
            check_amount(name, getattr(self, name))
        check_amount("learning_rate", self.rate)
        check_count("batch_size", self.batch_size)
        check_count("epochs", self.epochs)
        if self.patience is not None:
            check_count("patience", self.patience, least=0)

    @property
    def rate(self) -> float:
        return OPTIMIZERS[self.optimizer].usual_rate if self.learning_rate is None else self.learning_rate

    @property
    def rule(self) -> Rule:
        return DESCENT if self.optimizer == "sgd" and not self.momentum else OPTIMIZERS[self.optimizer].rule

    def dropout_rates(self, hidden_layers: int) -> tuple[float, ...]:
        if self.dropout and len(self.dropout) != hidden_layers:
            raise InputError(f"dropout has {len(self.dropout)} rates for {hidden_layers} hidden layers.")
        return self.dropout or (0.0,) * hidden_layers

    def settings(self) -> dict[str, float]:
        """The recipe as the plain numbers that a kernel reads."""
        decoupled = OPTIMIZERS[self.optimizer].decouples_decay
        return {
            "loss": LOSSES.index(self.loss),
            "loss_parameter": self.loss_parameter,
            "rule": RULES.index(self.rule),
            "states": self.rule.states,
            "schedule": list(SCHEDULES).index(self.schedule),
            "schedule_epochs": self.epochs,
            "last_epoch": self.epochs,
            "patience": 0 if self.patience is None else max(self.patience, 1),
            "shuffles": bool(self.shuffle),
            "rate": self.rate,
            "momentum": self.momentum,
            "log_beta2": math.log(max(self.beta2, 1e-300)),
            "fade": 1.0 - self.beta2,
            "coupled_decay": 0.0 if decoupled else self.weight_decay,
            "decoupled_decay": self.weight_decay if decoupled else 0.0,
            "input_dropout": self.input_dropout,
            "input_noise": self.input_noise,
            "label_smoothing": self.label_smoothing,
            "averaging": self.averaging,
            "min_delta": self.min_delta,
        }


def check_name(what: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise unknown_name(what, name, known)


def check_amount(what: str, value: object, below: float = math.inf) -> None:
    if not (type(value) is float or isinstance(value, Real)) or not 0 <= value < below:  # type: ignore[operator]
        bound = "" if below == math.inf else f" and below {below}"
        raise InputError(f"{what} must be a number of at least 0{bound}, not {value!r}.")


def check_count(what: str, value: object, least: int = 1) -> None:
    if not (type(value) is int or isinstance(value, Integral)) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}.")
