"""The shared formulas and structs, as Triton sees them."""

import ctypes
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import triton
import triton.language as tl

from fleetfit.engines.nets import formulas
from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.formulas import losses, optimizers, racing, randomness
from fleetfit.engines.nets.formulas.binding import Binder
from fleetfit.engines.nets.gpu.device import is_interpreted

Value: TypeAlias = tl.tensor  # noqa: UP040 - Triton reads annotations, and needs the class itself


# Triton's interpreter swaps the functions in `tl` as a kernel starts, so each must be looked up when called.
@triton.jit
def _absolute(x: Value) -> Value:
    return tl.abs(x)


@triton.jit
def _cos(x: Value) -> Value:
    return tl.cos(x)


@triton.jit
def _exp(x: Value) -> Value:
    return tl.exp(x)


@triton.jit
def _expm1(x: Value) -> Value:
    series = x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return tl.where(tl.abs(x) < 0.25, series, tl.exp(x) - 1.0)


@triton.jit
def _log(x: Value) -> Value:
    return tl.log(x)


@triton.jit
def _maximum(value: Value, floor: Value) -> Value:
    return tl.where(value < floor, floor, value)


@triton.jit
def _minimum(value: Value, ceiling: Value) -> Value:
    return tl.where(value > ceiling, ceiling, value)


@triton.jit
def _sqrt(x: Value) -> Value:
    return tl.sqrt(x)


@triton.jit
def _to_float(x: Value) -> Value:
    return x.to(tl.float32)


@triton.jit
def _where(mask: Value, chosen: Value, otherwise: Value) -> Value:
    return tl.where(mask, chosen, otherwise)


_bind = Binder(
    {
        "Value": Value,
        "tl": tl,
        "absolute": _absolute,
        "cos": _cos,
        "exp": _exp,
        "expm1": _expm1,
        "log": _log,
        "maximum": _maximum,
        "minimum": _minimum,
        "sqrt": _sqrt,
        "to_float": _to_float,
        "where": _where,
    },
    triton.jit,
    # The interpreter cannot put a constexpr to the left of a tensor, and takes plain numbers.
    (lambda number: number) if is_interpreted() else tl.constexpr,
)


class _Uncopied(tuple[Any, ...]):
    """Triton copies what a kernel reads, to notice changes, and its own functions cannot be copied."""

    def __deepcopy__(self, memo: Any) -> Any:
        return self


def _table(values: Iterable[Any]) -> Any:
    """A function from a number that is known at compile time to one of the values."""
    listed = _Uncopied(values)

    @triton.constexpr_function
    def entry(number: int) -> Any:
        return listed[number]

    return entry


activation_formula = _table(_bind(entry.formula) for entry in formulas.ACTIVATIONS.values())
schedule_formula = _table(map(_bind, formulas.SCHEDULES.values()))
update_formula = _table(_bind(rule.update) for rule in optimizers.RULES)
factors_formula = _table(_bind(rule.factors) for rule in optimizers.RULES)
regression_formula = _table(map(_bind, losses.REGRESSION_LOSSES.values()))
ACTIVATION_COUNT = tl.constexpr(len(formulas.ACTIVATIONS))
SCHEDULE_COUNT = tl.constexpr(len(formulas.SCHEDULES))
REGRESSION_LOSS_COUNT = tl.constexpr(len(losses.REGRESSION_LOSSES))
RULE_COUNT = tl.constexpr(len(optimizers.RULES))

average_share = _bind(optimizers.average_share)
cell_bits = _bind(randomness.cell_bits)
class_term = _bind(racing.class_term)
error_term = _bind(racing.error_term)
falls_behind = _bind(racing.falls_behind)
score_of = _bind(racing.score_of)
cross_entropy = _bind(losses.cross_entropy)
decayed = _bind(optimizers.decayed)
dropout_factor = _bind(randomness.dropout_factor)
perturbed_input = _bind(randomness.perturbed_input)
shuffled_place = _bind(randomness.shuffled_place)
stream_key = _bind(randomness.stream_key)


LAYER_WORDS = tl.constexpr(ctypes.sizeof(structs.Layer) // 8)
PAUSE_WORDS = tl.constexpr(ctypes.sizeof(structs.Pause) // 8)


def _flattened(struct: Any, prefix: str = "", start: int = 0) -> Iterator[tuple[str, tuple[int, bool]]]:
    """For each field's dotted name: which word it is, and whether that holds a float."""
    for name, kind in struct._fields_:
        place = start + getattr(struct, name).offset // 8
        if issubclass(kind, ctypes.Structure):
            yield from _flattened(kind, f"{prefix}{name}.", place)
        else:
            yield prefix + name, (place, kind is ctypes.c_double)


_FIELDS = dict(
    [*_flattened(structs.Member), *_flattened(structs.Layer, "layer."), *_flattened(structs.Pause, "pause.")]
)


@triton.constexpr_function
def _place(name: str) -> int:
    return _FIELDS[name][0]


@triton.constexpr_function
def _is_real(name: str) -> bool:
    return _FIELDS[name][1]


@triton.jit
def get(row: Value, name: tl.constexpr) -> Value:
    """A field of a member, a layer or a pause, as int64 or float64."""
    value = tl.load(row + _place(name))
    if _is_real(name):
        value = value.to(tl.float64, bitcast=True)
    return value


@triton.jit
def put(row: Value, name: tl.constexpr, value: Value) -> None:
    if _is_real(name):
        tl.store(row + _place(name), tl.cast(value, tl.float64).to(tl.int64, bitcast=True))
    else:
        tl.store(row + _place(name), tl.cast(value, tl.int64))


@triton.jit
def count(row: Value, name: tl.constexpr) -> Value:
    """The low half of a whole number, which takes one register."""
    return tl.load(row.to(tl.pointer_type(tl.int32)) + 2 * _place(name))


@triton.jit
def quads(row: Value, name: tl.constexpr) -> Value:
    """A count that is a multiple of four. Knowing that, Triton moves four floats at a time."""
    return (count(row, name) >> 2) * 4


@triton.jit
def single(row: Value, name: tl.constexpr) -> Value:
    return get(row, name).to(tl.float32)


@triton.jit
def floats(row: Value, name: tl.constexpr) -> Value:
    return tl.multiple_of(get(row, name).to(tl.pointer_type(tl.float32)), 16)


@triton.jit
def doubles(row: Value, name: tl.constexpr) -> Value:
    return get(row, name).to(tl.pointer_type(tl.float64))


@triton.jit
def words(row: Value, name: tl.constexpr) -> Value:
    return get(row, name).to(tl.pointer_type(tl.int64))


@triton.jit
def ints(row: Value, name: tl.constexpr) -> Value:
    return get(row, name).to(tl.pointer_type(tl.int32))


@triton.jit
def only_if(condition: Value, mask: Value) -> Value:
    """`condition & mask`, which the interpreter gets wrong where the condition is a single value."""
    return mask & (tl.full(mask.shape, 1, tl.int32) == condition.to(tl.int32))


@triton.jit
def key_of(member: Value, stream: Value, time: Value) -> Value:
    seed = get(member, "job.seed").to(tl.uint32)
    return stream_key(seed, tl.cast(stream, tl.uint32), time.to(tl.uint32))
