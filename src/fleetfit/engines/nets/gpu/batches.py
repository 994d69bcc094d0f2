"""The two ends of a batch: finding and copying its rows, and scoring its outputs."""

import triton
import triton.language as tl

from fleetfit.engines.nets.formulas import randomness
from fleetfit.engines.nets.gpu.bound import (
    REGRESSION_LOSS_COUNT,
    Value,
    cell_bits,
    count,
    cross_entropy,
    floats,
    get,
    ints,
    key_of,
    perturbed_input,
    regression_formula,
    shuffled_place,
    single,
)
from fleetfit.engines.nets.gpu.passes import cells, layer_at, source_cells

_SHUFFLE_STREAM, _INPUT_STREAM = (
    tl.constexpr(randomness.SHUFFLE_STREAM),
    tl.constexpr(randomness.INPUT_STREAM),
)


@triton.jit
def _staged_examples(member: Value) -> Value:
    """Where the batch's row numbers are kept."""
    return ints(member, "net.workspace") + get(member, "net.staged_lengths")


@triton.jit
def _examples_at(member: Value, places: Value, real: Value, step: Value) -> Value:
    """The examples at these places of the epoch's order. A `step` of 0 validates."""
    rows, bits = ints(member, "job.val_rows"), get(member, "job.shuffle_bits").to(tl.uint32)
    if step > 0:
        rows = ints(member, "job.train_rows")
        if bits > 0:
            key = key_of(member, _SHUFFLE_STREAM, get(member, "progress.epoch"))
            walk, outside = places.to(tl.uint32), real
            while tl.max(outside.to(tl.int32)) > 0:
                walk = tl.where(outside, shuffled_place(walk, key, (1 << bits) - 1, bits >> 1), walk)
                outside = real & (walk >= get(member, "job.train_count").to(tl.uint32))
            places = walk.to(tl.int32)
    return tl.load(rows + places, real, 0)


@triton.jit
def stage(member: Value, batch: Value, step: Value, ROWS: tl.constexpr, DEPTH: tl.constexpr) -> None:
    layer = layer_at(member, 0)
    width, rate = count(layer, "layer.inputs"), get(member, "job.input_dropout")
    deviation = single(member, "job.input_noise")
    for first_row in range(0, batch, ROWS):
        rows = first_row + tl.arange(0, ROWS)
        examples = _examples_at(member, count(member, "progress.cursor") + rows, rows < batch, step)
        tl.store(_staged_examples(member) + rows, examples, rows < batch)
        starts = floats(member, "net.input_values") + examples.to(tl.int64)[:, None] * width
        for first_input in range(0, width, DEPTH):
            inputs = first_input + tl.arange(0, DEPTH)[None, :]
            real = (rows[:, None] < batch) & (inputs < width)
            values = tl.load(starts + inputs, real, 0.0)
            if (step > 0) & ((rate > 0) | (deviation > 0)):
                key = key_of(member, _INPUT_STREAM, step)
                bits = cell_bits(key, rows[:, None].to(tl.uint32), inputs.to(tl.uint32))
                boost = (1.0 / (1.0 - rate)).to(tl.float32)
                values = perturbed_input(values, bits, rate.to(tl.float32), boost, deviation)
            tl.store(source_cells(member, layer, rows[:, None], inputs), values, real)
    tl.debug_barrier()


@triton.jit
def score(member: Value, batch: Value, step: Value, ROWS: tl.constexpr, UNITS: tl.constexpr) -> Value:
    """Writes the last layer's deltas. Returns the weighted sums of losses and of right guesses."""
    layer = layer_at(member, count(member, "net.layer_count") - 1)
    per_weight = (get(member, "job.train_count") / (get(member, "job.train_weight") * batch)).to(tl.float32)
    smoothing = tl.where(step > 0, single(member, "job.label_smoothing"), 0.0)
    loss_sum, correct_sum = tl.full((), 0.0, tl.float64), tl.full((), 0.0, tl.float64)
    for first_row in range(0, batch, ROWS):
        rows = first_row + tl.arange(0, ROWS)[:, None]
        real = rows < batch
        examples = tl.load(_staged_examples(member) + rows, real, 0).to(tl.int64)
        weighted = rows < tl.where(get(member, "job.row_weights") != 0, batch, 0)
        weights = tl.load(floats(member, "job.row_weights") + examples, weighted, 1.0)
        targets = floats(member, "job.targets") + examples * get(member, "job.target_width")
        if get(member, "job.loss") == 0:
            labels = tl.load(targets, real, 0.0).to(tl.int32)
            loss, correct = _classify(
                member, layer, rows, real, labels, smoothing, weights * per_weight, UNITS
            )
        else:
            loss, correct = _regress(member, layer, rows, real, targets, weights * per_weight, UNITS)
        loss_sum += tl.sum(tl.where(real, loss * weights, 0.0)).to(tl.float64)
        correct_sum += tl.sum(tl.where(real, correct * weights, 0.0)).to(tl.float64)
    tl.debug_barrier()
    return loss_sum, correct_sum


@triton.jit
def _classify(
    member: Value,
    layer: Value,
    rows: Value,
    real: Value,
    labels: Value,
    smoothing: Value,
    scale: Value,
    UNITS: tl.constexpr,
) -> Value:
    classes = count(layer, "layer.outputs")
    top, total, loss = tl.full(rows.shape, -3e38, tl.float32), scale * 0.0, scale * 0.0
    guess = labels * 0
    for first_unit in range(0, classes, UNITS):
        units = first_unit + tl.arange(0, UNITS)[None, :]
        logits = tl.load(cells(member, layer, "layer.values", rows, units), real & (units < classes), -3e38)
        highest = tl.max(logits, 1)[:, None]
        guess = tl.where(
            highest > top, tl.min(tl.where(logits == highest, units, classes), 1)[:, None], guess
        )
        highest = tl.maximum(top, highest)
        total = total * tl.exp(top - highest) + tl.sum(tl.exp(logits - highest), 1)[:, None]
        top = highest
    for first_unit in range(0, classes, UNITS):
        units = first_unit + tl.arange(0, UNITS)[None, :]
        exist = real & (units < classes)
        shifted = tl.load(cells(member, layer, "layer.values", rows, units), exist, -3e38) - top
        chances, per_output = tl.exp(shifted) / total, 1.0 / classes.to(tl.float32)
        parts, slopes = cross_entropy(
            shifted - tl.log(total), chances, units == labels, smoothing, per_output
        )
        tl.store(cells(member, layer, "layer.deltas", rows, units), slopes * scale, exist)
        loss += tl.sum(tl.where(exist, parts, 0.0), 1)[:, None]
    return loss, (guess == labels).to(tl.float32)


@triton.jit
def _regress(
    member: Value, layer: Value, rows: Value, real: Value, targets: Value, scale: Value, UNITS: tl.constexpr
) -> Value:
    outputs, loss = count(layer, "layer.outputs"), scale * 0.0
    per_output, parameter = 1.0 / outputs.to(tl.float32), single(member, "job.loss_parameter")
    for first_unit in range(0, outputs, UNITS):
        units = first_unit + tl.arange(0, UNITS)[None, :]
        exist = real & (units < outputs)
        values = tl.load(cells(member, layer, "layer.values", rows, units), exist, 0.0)
        wanted = tl.load(targets + units, exist, 0.0)
        parts, slopes = values, values
        for number in tl.static_range(REGRESSION_LOSS_COUNT):
            if get(member, "job.loss") == number + 1:
                parts, slopes = regression_formula(number)(values, wanted, parameter)
        tl.store(cells(member, layer, "layer.deltas", rows, units), slopes * per_output * scale, exist)
        loss += tl.sum(tl.where(exist, parts * per_output, 0.0), 1)[:, None]
    return loss, scale * 0.0
