"""One batch through one net, a tile at a time.

Weights and workspace lie as `cpu.layout` describes, and are read and written four floats at a time. So each
row of inputs or values is followed by the 1 that multiplies the bias, and then by zeros up to a multiple of
four. Threads pass values through memory, so a barrier follows each stage.
"""

from typing import NamedTuple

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
    get,
    key_of,
    only_if,
    quads,
    update_formula,
)

_PANEL = tl.constexpr(target.PANEL)
_FIRST_DROPOUT_STREAM = tl.constexpr(randomness.FIRST_DROPOUT_STREAM)


class Batch(NamedTuple):
    """What the passes keep in registers.

    Row `i` of the first layer's inputs is row `examples[i]` of `inputs`, or if they are staged, row `i`.
    """

    member: Value
    layers: Value
    workspace: Value
    weights: Value
    inputs: Value
    examples: Value
    is_staged: Value
    size: Value
    step: Value  # 0 predicts


class Layer(NamedTuple):
    row: Value
    height: Value  # its inputs and the bias
    padded: Value  # its outputs, up to a multiple of four
    weights: Value
    stride: Value


@triton.jit
def padded(number: Value) -> Value:
    return ((number + 3) >> 2) * 4


@triton.jit
def layer_at(batch: Batch, index: Value) -> Layer:
    row = batch.layers + index * LAYER_WORDS
    height, outputs = count(row, "layer.inputs") + 1, count(row, "layer.outputs")
    return Layer(row, height, padded(outputs), quads(row, "layer.weights"), quads(row, "layer.stride"))


@triton.jit
def cells(batch: Batch, layer: Layer, part: tl.constexpr, rows: Value, units: Value) -> Value:
    """Pointers into a layer's values or deltas."""
    return batch.workspace + (quads(layer.row, part) + rows * layer.stride + units)


@triton.jit
def _source_rows(batch: Batch, layer: Layer, rows: Value, IS_FIRST: tl.constexpr) -> Value:
    if IS_FIRST:
        examples = tl.where(batch.is_staged, rows, tl.load(batch.examples + rows, rows < batch.size, 0))
        starts = batch.inputs + examples.to(tl.int64) * padded(layer.height)
    else:
        stride = quads(layer.row, "layer.source_stride")
        starts = batch.workspace + (quads(layer.row, "layer.source") + rows * stride)
    return starts


@triton.jit
def _load_sources(batch: Batch, layer: Layer, starts: Value, rows: Value, inputs: Value) -> Value:
    return tl.load(starts + inputs, (rows < batch.size) & (inputs < padded(layer.height)), 0.0)


@triton.jit
def _load_deltas(batch: Batch, layer: Layer, rows: Value, units: Value) -> Value:
    real = (rows < batch.size) & (units < layer.padded)
    return tl.load(cells(batch, layer, "layer.deltas", rows, units), real, 0.0)


@triton.jit
def _weight_places(layer: Layer, inputs: Value, units: Value) -> Value:
    """Offsets into a plane, and which of them exist."""
    column = units // _PANEL * _PANEL
    width = tl.minimum(_PANEL, layer.padded - column)
    places = layer.weights + column * (layer.height - 1) + units + inputs * width
    places = tl.max_contiguous(tl.multiple_of(places, (1, 4)), (1, 4))
    return places, (inputs < layer.height) & (units < layer.padded)


@triton.jit
def _multiply(left: Value, right: Value, total: Value, TILE: tl.constexpr) -> Value:
    return tl.dot(left, right, total, input_precision=TILE.precision)


@triton.jit
def forward(batch: Batch, TILE: tl.constexpr) -> None:
    last = count(batch.member, "net.layer_count") - 1
    _forward_layer(batch, 0, last > 0, TILE, TILE.first_depth, True)
    for index in range(1, last + 1):
        _forward_layer(batch, index, index < last, TILE, TILE.depth, False)


@triton.jit
def _forward_layer(
    batch: Batch,
    index: Value,
    is_hidden: Value,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    IS_FIRST: tl.constexpr,
) -> None:
    layer = layer_at(batch, index)
    for first_row in tl.range(0, batch.size, TILE.rows, disable_licm=True):
        rows = first_row + tl.arange(0, TILE.rows)[:, None]
        starts = _source_rows(batch, layer, rows, IS_FIRST)
        for first_unit in tl.range(0, layer.padded, TILE.units, disable_licm=True):
            units = first_unit + tl.arange(0, TILE.units)[None, :]
            values = tl.full((TILE.rows, TILE.units), 0.0, tl.float32)
            for first_input in range(0, layer.height, DEPTH):
                inputs = first_input + tl.arange(0, DEPTH)
                places, exist = _weight_places(layer, inputs[:, None], units)
                sources = _load_sources(batch, layer, starts, rows, inputs[None, :])
                values = _multiply(sources, tl.load(batch.weights + places, exist, 0.0), values, TILE)
            real = (rows < batch.size) & (units < layer.padded)
            if is_hidden:
                values, slopes = _activate(batch, layer, index, values, rows, units)
                tl.store(cells(batch, layer, "layer.deltas", rows, units), slopes, real)
            tl.store(cells(batch, layer, "layer.values", rows, units), values, real)
    tl.debug_barrier()


@triton.jit
def _activate(batch: Batch, layer: Layer, index: Value, sums: Value, rows: Value, units: Value) -> Value:
    values, slopes = _activation(count(batch.member, "net.activation"), sums, 0, ACTIVATION_COUNT)
    rate = get(layer.row, "layer.dropout")
    if (batch.step > 0) & (rate > 0):
        key = key_of(batch.member, _FIRST_DROPOUT_STREAM + index, batch.step)
        bits = cell_bits(key, rows.to(tl.uint32), units.to(tl.uint32))
        factor = dropout_factor(bits, rate.to(tl.float32), 1.0 / (1.0 - rate).to(tl.float32))
        values, slopes = values * factor, slopes * factor
    outputs = count(layer.row, "layer.outputs")
    beyond = tl.where(units == outputs, 1.0, 0.0)
    return tl.where(units < outputs, values, beyond), tl.where(units < outputs, slopes, 0.0)


@triton.jit
def _activation(number: Value, sums: Value, LOW: tl.constexpr, HIGH: tl.constexpr) -> Value:
    """Finds the formula by halving."""
    if HIGH == LOW + 1:
        values, slopes = activation_formula(LOW)(sums)
    elif number < (LOW + HIGH) // 2:
        values, slopes = _activation(number, sums, LOW, (LOW + HIGH) // 2)
    else:
        values, slopes = _activation(number, sums, (LOW + HIGH) // 2, HIGH)
    return values, slopes


@triton.jit
def backward(batch: Batch, TILE: tl.constexpr) -> None:
    last = count(batch.member, "net.layer_count") - 1
    for steps_back in range(last):
        layer, below = layer_at(batch, last - steps_back), layer_at(batch, last - steps_back - 1)
        for first_row in tl.range(0, batch.size, TILE.rows, disable_licm=True):
            rows = first_row + tl.arange(0, TILE.rows)[:, None]
            for first_input in tl.range(0, below.padded, TILE.units, disable_licm=True):
                inputs = first_input + tl.arange(0, TILE.units)
                real = (rows < batch.size) & (inputs[None, :] < below.padded)
                places_below = cells(batch, below, "layer.deltas", rows, inputs[None, :])
                slopes = tl.load(places_below, real, 0.0)
                total = tl.full((TILE.rows, TILE.units), 0.0, tl.float32)
                for first_unit in range(0, layer.padded, TILE.depth):
                    units = first_unit + tl.arange(0, TILE.depth)[None, :]
                    places, exist = _weight_places(layer, inputs[:, None], units)
                    weights = tl.trans(tl.load(batch.weights + places, exist, 0.0))
                    total = _multiply(_load_deltas(batch, layer, rows, units), weights, total, TILE)
                tl.store(places_below, total * slopes, real)
        tl.debug_barrier()


@triton.jit
def update(batch: Batch, factors: Value, TILE: tl.constexpr) -> None:
    """`factors` points at this step's seven numbers: see `epochs._fill_factors`."""
    _update_layer(batch, 0, factors, TILE, TILE.first_depth, True)
    for index in range(1, count(batch.member, "net.layer_count")):
        _update_layer(batch, index, factors, TILE, TILE.depth, False)
    tl.debug_barrier()


@triton.jit
def _update_layer(
    batch: Batch,
    index: Value,
    factors: Value,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    IS_FIRST: tl.constexpr,
) -> None:
    """Each tile of the gradient goes from the registers straight into the optimizer."""
    layer, member = layer_at(batch, index), batch.member
    plane, states = quads(member, "job.plane"), count(member, "job.states")
    for first_input in tl.range(0, layer.height, DEPTH, disable_licm=True):
        inputs = first_input + tl.arange(0, DEPTH)
        for first_unit in tl.range(0, layer.padded, TILE.units, disable_licm=True):
            units = first_unit + tl.arange(0, TILE.units)[None, :]
            places, exist = _weight_places(layer, inputs[:, None], units)
            weights = batch.weights + places
            weight = tl.load(weights, exist, 0.0)
            first = tl.load(weights + plane, only_if(states > 0, exist), 0.0)
            second = tl.load(weights + 2 * plane, only_if(states > 1, exist), 0.0)
            gradient = tl.full((DEPTH, TILE.units), 0.0, tl.float32)
            for first_row in range(0, batch.size, TILE.rows):
                rows = first_row + tl.arange(0, TILE.rows)[:, None]
                starts = _source_rows(batch, layer, rows, IS_FIRST)
                sources = tl.trans(_load_sources(batch, layer, starts, rows, inputs[None, :]))
                gradient = _multiply(sources, _load_deltas(batch, layer, rows, units), gradient, TILE)
            weight, gradient = decayed(weight, gradient, tl.load(factors + 4), tl.load(factors + 5))
            a, b, c = tl.load(factors + 1), tl.load(factors + 2), tl.load(factors + 3)
            fade = tl.load(factors + 6)
            change, first, second = _change(
                count(member, "job.rule"), gradient, first, second, a, b, c, fade, 0, RULE_COUNT
            )
            tl.store(weights, weight - tl.load(factors) * change, exist)
            tl.store(weights + plane, first, only_if(states > 0, exist))
            tl.store(weights + 2 * plane, second, only_if(states > 1, exist))


@triton.jit
def _change(
    rule: Value,
    gradient: Value,
    first: Value,
    second: Value,
    a: Value,
    b: Value,
    c: Value,
    fade: Value,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
) -> Value:
    if HIGH == LOW + 1:
        change, first, second = update_formula(LOW)(gradient, first, second, a, b, c, fade)
    elif rule < (LOW + HIGH) // 2:
        change, first, second = _change(rule, gradient, first, second, a, b, c, fade, LOW, (LOW + HIGH) // 2)
    else:
        change, first, second = _change(rule, gradient, first, second, a, b, c, fade, (LOW + HIGH) // 2, HIGH)
    return change, first, second
