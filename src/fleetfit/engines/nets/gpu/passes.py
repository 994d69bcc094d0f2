"""One batch through one net, in tiles of ROWS rows, DEPTH inputs and UNITS outputs.

Weights and workspace lie as `cpu.layout` describes. Threads pass values through memory, so a barrier
follows each stage.
"""

import triton
import triton.language as tl

from fleetfit.engines.nets.cpu import target
from fleetfit.engines.nets.formulas import randomness
from fleetfit.engines.nets.gpu.bound import (
    ACTIVATION_COUNT,
    LAYER_WORDS,
    RULE_COUNT,
    Value,
    activation_formula,
    cell_bits,
    count,
    decayed,
    dropout_factor,
    floats,
    get,
    key_of,
    rule_states,
    single,
    update_formula,
)

_PANEL, _QUAD = tl.constexpr(target.PANEL), tl.constexpr(target.QUAD)
_FIRST_DROPOUT_STREAM = tl.constexpr(randomness.FIRST_DROPOUT_STREAM)


@triton.jit
def layer_at(member: Value, index: Value) -> Value:
    return get(member, "net.layers").to(tl.pointer_type(tl.int64)) + index * LAYER_WORDS


@triton.jit
def cells(member: Value, layer: Value, part: tl.constexpr, rows: Value, units: Value) -> Value:
    """Pointers into a layer's values or deltas."""
    return floats(member, "net.workspace") + get(layer, part) + rows * get(layer, "layer.stride") + units


@triton.jit
def source_cells(member: Value, layer: Value, rows: Value, inputs: Value) -> Value:
    start = floats(member, "net.workspace") + get(layer, "layer.source")
    return start + rows * get(layer, "layer.source_stride") + inputs


@triton.jit
def _load_sources(member: Value, layer: Value, rows: Value, inputs: Value, batch: Value) -> Value:
    """A layer's inputs, followed by the 1 that multiplies the bias."""
    width = count(layer, "layer.inputs")
    values = tl.load(source_cells(member, layer, rows, inputs), (rows < batch) & (inputs < width), 0.0)
    return tl.where(inputs == width, 1.0, values)


@triton.jit
def _weight_places(layer: Value, inputs: Value, units: Value) -> Value:
    """Offsets into a plane, and which of them exist. Input number `layer.inputs` is the bias."""
    height, outputs = count(layer, "layer.inputs") + 1, count(layer, "layer.outputs")
    column = units // _PANEL * _PANEL
    width = tl.minimum(_PANEL, (outputs - column + _QUAD - 1) // _QUAD * _QUAD)
    places = count(layer, "layer.weights") + column * height + inputs * width + units - column
    return places, (inputs < height) & (units < outputs)


@triton.jit
def _multiply(left: Value, right: Value, total: Value) -> Value:
    # Three tensor-core passes, which together keep the precision of float32.
    return tl.dot(left, right, total, input_precision="tf32x3")


@triton.jit
def forward(
    member: Value,
    weights: Value,
    batch: Value,
    step: Value,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """A `step` of 0 predicts, with no dropout."""
    layer_count = count(member, "net.layer_count")
    for index in range(layer_count):
        layer = layer_at(member, index)
        outputs = count(layer, "layer.outputs")
        for first_row in range(0, batch, ROWS):
            rows = first_row + tl.arange(0, ROWS)[:, None]
            for first_unit in range(0, outputs, UNITS):
                units = first_unit + tl.arange(0, UNITS)[None, :]
                values = tl.full((ROWS, UNITS), 0.0, tl.float32)
                for first_input in range(0, count(layer, "layer.inputs") + 1, DEPTH):
                    inputs = first_input + tl.arange(0, DEPTH)
                    places, exist = _weight_places(layer, inputs[:, None], units)
                    sources = _load_sources(member, layer, rows, inputs[None, :], batch)
                    values = _multiply(sources, tl.load(weights + places, exist, 0.0), values)
                real = (rows < batch) & (units < outputs)
                if index < layer_count - 1:
                    values, slopes = _activate(member, layer, index, step, values, rows, units)
                    tl.store(cells(member, layer, "layer.deltas", rows, units), slopes, real)
                tl.store(cells(member, layer, "layer.values", rows, units), values, real)
        tl.debug_barrier()


@triton.jit
def _activate(
    member: Value, layer: Value, index: Value, step: Value, sums: Value, rows: Value, units: Value
) -> Value:
    values, slopes = sums, sums
    activation = count(member, "net.activation")
    for number in tl.static_range(ACTIVATION_COUNT):
        if activation == number:
            values, slopes = activation_formula(number)(sums)
    rate = get(layer, "layer.dropout")
    if (step > 0) & (rate > 0):
        key = key_of(member, _FIRST_DROPOUT_STREAM + index, step)
        bits = cell_bits(key, rows.to(tl.uint32), units.to(tl.uint32))
        factor = dropout_factor(bits, rate.to(tl.float32), (1.0 / (1.0 - rate)).to(tl.float32))
        values, slopes = values * factor, slopes * factor
    return values, slopes


@triton.jit
def backward(member: Value, batch: Value, ROWS: tl.constexpr, UNITS: tl.constexpr) -> None:
    weights, last = floats(member, "job.weights"), count(member, "net.layer_count") - 1
    for steps_back in range(last):
        layer, below = layer_at(member, last - steps_back), layer_at(member, last - steps_back - 1)
        width, outputs = count(layer, "layer.inputs"), count(layer, "layer.outputs")
        for first_row in range(0, batch, ROWS):
            rows = first_row + tl.arange(0, ROWS)[:, None]
            for first_input in range(0, width, UNITS):
                inputs = first_input + tl.arange(0, UNITS)[None, :]
                total = tl.full((ROWS, UNITS), 0.0, tl.float32)
                for first_unit in range(0, outputs, UNITS):
                    units = first_unit + tl.arange(0, UNITS)
                    places, exist = _weight_places(layer, inputs, units[:, None])
                    deltas = _load_deltas(member, layer, rows, units[None, :], batch)
                    total = _multiply(deltas, tl.load(weights + places, exist, 0.0), total)
                slopes, real = (
                    cells(member, below, "layer.deltas", rows, inputs),
                    (rows < batch) & (inputs < width),
                )
                tl.store(slopes, total * tl.load(slopes, real, 0.0), real)
        tl.debug_barrier()


@triton.jit
def _load_deltas(member: Value, layer: Value, rows: Value, units: Value, batch: Value) -> Value:
    real = (rows < batch) & (units < count(layer, "layer.outputs"))
    return tl.load(cells(member, layer, "layer.deltas", rows, units), real, 0.0)


@triton.jit
def update(member: Value, batch: Value, ROWS: tl.constexpr, DEPTH: tl.constexpr, UNITS: tl.constexpr) -> None:
    """Each tile of the gradient goes from the registers straight into the optimizer."""
    for index in range(count(member, "net.layer_count")):
        layer = layer_at(member, index)
        for first_input in range(0, count(layer, "layer.inputs") + 1, DEPTH):
            inputs = first_input + tl.arange(0, DEPTH)[:, None]
            for first_unit in range(0, count(layer, "layer.outputs"), UNITS):
                units = first_unit + tl.arange(0, UNITS)[None, :]
                gradient = tl.full((DEPTH, UNITS), 0.0, tl.float32)
                for first_row in range(0, batch, ROWS):
                    rows = first_row + tl.arange(0, ROWS)
                    sources = _load_sources(member, layer, rows[None, :], inputs, batch)
                    gradient = _multiply(
                        sources, _load_deltas(member, layer, rows[:, None], units, batch), gradient
                    )
                places, exist = _weight_places(layer, inputs, units)
                _optimize(member, floats(member, "job.weights") + places, exist, gradient)
    tl.debug_barrier()


@triton.jit
def _optimize(member: Value, weights: Value, exist: Value, gradient: Value) -> None:
    rule, plane, rate = count(member, "job.rule"), get(member, "job.plane"), get(member, "job.step_rate")
    a, b, c = single(member, "job.factor_a"), single(member, "job.factor_b"), single(member, "job.factor_c")
    shrink = (1.0 - rate * get(member, "job.decoupled_decay")).to(tl.float32)
    weight, gradient = decayed(
        tl.load(weights, exist, 0.0), gradient, single(member, "job.coupled_decay"), shrink
    )
    change = gradient
    for number in tl.static_range(RULE_COUNT):
        if rule == number:
            first, second = gradient, gradient
            if rule_states(number) > 0:
                first = tl.load(weights + plane, exist, 0.0)
            if rule_states(number) > 1:
                second = tl.load(weights + 2 * plane, exist, 0.0)
            change, first, second = update_formula(number)(gradient, first, second, a, b, c)
            if rule_states(number) > 0:
                tl.store(weights + plane, first, exist)
            if rule_states(number) > 1:
                tl.store(weights + 2 * plane, second, exist)
    tl.store(weights, weight - rate.to(tl.float32) * change, exist)
