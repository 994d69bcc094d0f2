"""A net with its preprocessing as a `torch.nn.Sequential` made of PyTorch's own classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetfit.data.encoding import Encoder
from fleetfit.data.scaling import ColumnScale, SharedScale
from fleetfit.data.targets import MAX_LOGARITHM, TargetScale
from fleetfit.errors import import_extra
from fleetfit.models.net import NetPredictor

torch: Any = import_extra("torch", "torch")

# What the nets' formulas are written in.
_PRIMITIVES = {
    name: getattr(torch, name) for name in ("absolute", "cos", "exp", "expm1", "log", "sqrt", "where")
} | {
    "maximum": lambda x, y: torch.where(x < y, y, x),
    "minimum": lambda x, y: torch.where(x > y, y, x),
    "to_float": lambda x: x.float(),
}
# Users expect PyTorch's own modules. Any other activation is traced from its formula.
_NATIVE_ACTIVATIONS = {
    "elu": "ELU",
    "gelu": "GELU",
    "hard_sigmoid": "Hardsigmoid",
    "leaky_relu": "LeakyReLU",
    "linear": "Identity",
    "mish": "Mish",
    "relu": "ReLU",
    "selu": "SELU",
    "sigmoid": "Sigmoid",
    "silu": "SiLU",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "tanh": "Tanh",
}


def torch_module(net: NetPredictor, dropout: Sequence[float] = ()) -> Any:
    """In evaluation mode. It gives a classifier's logits, or quantities in the target's own units."""
    *hidden, (weights, bias) = net.layers
    if net.target is not None:
        weights, bias = weights * net.target.deviation, bias * net.target.deviation + net.target.mean
    # Traced code is saved as text, so the saved module loads without fleetfit.
    modules = [torch.fx.symbolic_trace(_Preprocess(net.encoder))] if net.encoder.fills_missing else []
    for position, layer in enumerate(hidden):
        modules += [_linear(*layer), _activation(net)]
        if dropout and dropout[position]:
            modules.append(torch.nn.Dropout(dropout[position]))
    modules.append(_linear(weights, bias))
    if net.target is not None and net.target.floor is not None:
        modules.append(torch.fx.symbolic_trace(_Link(net.target)))
    return torch.nn.Sequential(*modules).eval()


def _activation(net: NetPredictor) -> Any:
    if net.activation in _NATIVE_ACTIVATIONS:
        return getattr(torch.nn, _NATIVE_ACTIVATIONS[net.activation])()
    traced = torch.fx.symbolic_trace(net.activation_in(_PRIMITIVES))
    traced.graph.eliminate_dead_code()  # the slope
    return torch.fx.GraphModule(traced, traced.graph, net.activation)


def _linear(weights: np.ndarray, bias: np.ndarray) -> Any:
    linear = torch.nn.utils.skip_init(torch.nn.Linear, *weights.shape)
    linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
    return linear


class _Preprocess(torch.nn.Module):
    """From number columns followed by category codes to the first layer's inputs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, rows: Any) -> Any:
        scale, categories = self.encoder.numbers, self.encoder.categories
        rows = rows.flatten(1)
        first_code = -len(categories.starts) or None
        numbers = rows[:, :first_code]
        if isinstance(scale, SharedScale):
            parts = [numbers.float().nan_to_num() * scale.factor]
        else:
            parts = self._scaled(numbers, scale)
        if categories.width:
            slots = categories.slots.astype(np.int64) + 1  # column 0 takes what turns nothing on
            positions = rows[:, first_code:].long() + _constant(categories.starts)
            turned_on = torch.index_select(_constant(slots), 0, positions.flatten()).view_as(positions)
            blank = parts[0].new_zeros((rows.size(0), categories.width + 1))
            parts.append(blank.scatter(1, turned_on, 1.0)[:, 1:])
        return torch.cat(parts, 1)

    def _scaled(self, numbers: Any, scale: ColumnScale) -> list[Any]:
        # Apple's GPUs have no float64, so the shift is kept as two float32 parts.
        coarse = scale.shifts.astype(np.float32)
        scaled = (numbers - _constant(coarse) - _constant(scale.shifts - coarse)) * _constant(scale.factors)
        missing = numbers.isnan()
        scaled = torch.where(missing, _constant((scale.fills - scale.shifts) * scale.factors), scaled.float())
        clipped = scaled if scale.clip is None else scaled / (1 + (scaled / scale.clip) ** 2).sqrt()
        flags = missing.index_select(1, _constant(scale.flagged_columns)).float()
        ramps = scale.ramps
        lines = (scaled.index_select(1, _constant(ramps.columns)) - _constant(ramps.centres)) * _constant(
            ramps.slopes
        )
        return [clipped, flags, lines.clamp(_constant(ramps.lows), _constant(ramps.highs))]


class _Link(torch.nn.Module):
    """What is left of decoding a target that has a floor, once the last layer has scaled it."""

    def __init__(self, target: TargetScale) -> None:
        super().__init__()
        self.link, self.floor = target.link, np.asarray(target.floor)

    def forward(self, values: Any) -> Any:
        if self.link != "identity":
            values = (torch.exp if self.link == "log" else torch.expm1)(values.clamp(max=MAX_LOGARITHM))
        return torch.maximum(values, _constant(self.floor))


def _constant(values: np.ndarray) -> Any:
    """The tracer turns each tensor that it meets into a buffer of the module."""
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else torch.int64)
