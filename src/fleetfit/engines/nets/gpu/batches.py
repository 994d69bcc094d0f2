"""The two ends of a batch: perturbing its inputs, and scoring its outputs."""

import triton
import triton.language as tl

from fleetfit.engines.nets.formulas import randomness
from fleetfit.engines.nets.gpu.bound import (
    REGRESSION_LOSS_COUNT,
    Value,
    cell_bits,
    class_term,
    count,
    cross_entropy,
    doubles,
    error_term,
    floats,
    get,
    key_of,
    only_if,
    perturbed_input,
    regression_formula,
    single,
)
from fleetfit.engines.nets.gpu.passes import Batch, Layer, cells, layer_at, padded

_INPUT_STREAM = tl.constexpr(randomness.INPUT_STREAM)
_LOWEST = tl.constexpr(-3e38)


@triton.jit
def stage_perturbed(batch: Batch, TILE: tl.constexpr) -> None:
    """Copies the batch's rows to `batch.inputs`, with noise and dropout."""
    member, height = batch.member, layer_at(batch, 0).height
    rate, deviation = single(member, "job.input_dropout"), single(member, "job.input_noise")
    key, stride = key_of(member, _INPUT_STREAM, batch.step), padded(height)
    for first_row in tl.range(0, batch.size, TILE.rows, disable_licm=True):
        rows = first_row + tl.arange(0, TILE.rows)[:, None]
        examples = tl.load(batch.examples + rows, rows < batch.size, 0).to(tl.int64)
        for first_input in range(0, height, TILE.first_depth):
            inputs = first_input + tl.arange(0, TILE.first_depth)[None, :]
            real = (rows < batch.size) & (inputs < stride)
            values = tl.load(floats(member, "net.input_values") + examples * stride + inputs, real, 0.0)
            bits = cell_bits(key, rows.to(tl.uint32), inputs.to(tl.uint32))
            noisy = perturbed_input(values, bits, rate, 1.0 / (1.0 - rate), deviation)
            tl.store(
                batch.inputs + (rows * stride + inputs), tl.where(inputs < height - 1, noisy, values), real
            )
    tl.debug_barrier()


@triton.jit
def score(batch: Batch, per_weight: Value, place: Value, TILE: tl.constexpr) -> Value:
    """Writes the last layer's deltas. Returns weighted sums of losses and right guesses, for a tile's rows.

    From a `place` of 0 up, the batch starts there among the scorer's rows, and its terms replace the losses.
    """
    member = batch.member
    layer = layer_at(batch, count(member, "net.layer_count") - 1)
    losses, hits = tl.full((TILE.rows, 1), 0.0, tl.float64), tl.full((TILE.rows, 1), 0.0, tl.float32)
    for first_row in tl.range(0, batch.size, TILE.rows, disable_licm=True):
        rows = first_row + tl.arange(0, TILE.rows)[:, None]
        real = rows < batch.size
        examples = tl.load(batch.examples + rows, real, 0).to(tl.int64)
        is_weighted = get(member, "job.split.row_weights") != 0
        weights = tl.load(floats(member, "job.split.row_weights") + examples, only_if(is_weighted, real), 1.0)
        targets = floats(member, "job.split.targets") + examples * count(member, "job.split.target_width")
        if count(member, "job.loss") == 0:
            labels = tl.load(targets, real, 0.0).to(tl.int32)
            loss, correct = _classify(batch, layer, rows, labels, weights * per_weight, TILE.units)
        else:
            loss, correct = _regress(batch, layer, rows, targets, weights * per_weight, TILE.units)
        if place < 0:
            terms = (loss * weights).to(tl.float64)
        else:
            terms = _terms(batch, layer, rows, place, loss, correct)
        losses += tl.where(real, terms, 0.0)
        hits += tl.where(real, correct * weights, 0.0)
    tl.debug_barrier()
    return losses, hits


@triton.jit
def _terms(batch: Batch, layer: Layer, rows: Value, place: Value, loss: Value, correct: Value) -> Value:
    member, real = batch.member, rows < batch.size
    metric = count(member, "scorer.metric")
    if count(member, "job.loss") == 0:
        terms = class_term(metric, tl.exp(-loss.to(tl.float64)), correct.to(tl.float64))
    else:
        output = tl.load(cells(batch, layer, "layer.values", rows, 0), real, 0.0).to(tl.float64)
        prediction = output * get(member, "scorer.scale") + get(member, "scorer.offset")
        truths = tl.load(doubles(member, "scorer.truths") + place + rows, real, 0.0)
        terms = error_term(metric, prediction, get(member, "scorer.floor"), truths)
    is_weighted = get(member, "scorer.weights") != 0
    return terms * tl.load(doubles(member, "scorer.weights") + place + rows, only_if(is_weighted, real), 1.0)


@triton.jit
def _load_outputs(batch: Batch, layer: Layer, rows: Value, units: Value) -> Value:
    return tl.load(
        cells(batch, layer, "layer.values", rows, units), (rows < batch.size) & (units < layer.padded), 0.0
    )


@triton.jit
def _store_slopes(batch: Batch, layer: Layer, rows: Value, units: Value, slopes: Value) -> None:
    tl.store(
        cells(batch, layer, "layer.deltas", rows, units), slopes, (rows < batch.size) & (units < layer.padded)
    )


@triton.jit
def _classify(
    batch: Batch, layer: Layer, rows: Value, labels: Value, scale: Value, UNITS: tl.constexpr
) -> Value:
    classes = count(layer.row, "layer.outputs")
    smoothing = tl.where(batch.step > 0, single(batch.member, "job.label_smoothing"), 0.0)
    top, total = tl.full(rows.shape, _LOWEST, tl.float32), tl.full(rows.shape, 0.0, tl.float32)
    loss, guess = tl.full(rows.shape, 0.0, tl.float32), tl.full(rows.shape, 0, tl.int32)
    for first_unit in tl.range(0, classes, UNITS, disable_licm=True):
        units = first_unit + tl.arange(0, UNITS)[None, :]
        logits = tl.where(units < classes, _load_outputs(batch, layer, rows, units), _LOWEST)
        highest = tl.max(logits, 1)[:, None]
        first_highest = tl.min(tl.where(logits == highest, units, classes), 1)[:, None]
        guess, highest = tl.where(highest > top, first_highest, guess), tl.maximum(top, highest)
        total = total * tl.exp(top - highest) + tl.sum(tl.exp(logits - highest), 1)[:, None]
        top = highest
    log_total, share = tl.log(total), 1.0 / total
    for first_unit in tl.range(0, classes, UNITS, disable_licm=True):
        units = first_unit + tl.arange(0, UNITS)[None, :]
        shifted = _load_outputs(batch, layer, rows, units) - top
        parts, slopes = cross_entropy(
            shifted - log_total,
            tl.exp(shifted) * share,
            units == labels,
            smoothing,
            1.0 / classes.to(tl.float32),
        )
        _store_slopes(batch, layer, rows, units, tl.where(units < classes, slopes * scale, 0.0))
        loss += tl.sum(tl.where(units < classes, parts, 0.0), 1)[:, None]
    return loss, (guess == labels).to(tl.float32)


@triton.jit
def _regress(
    batch: Batch, layer: Layer, rows: Value, targets: Value, scale: Value, UNITS: tl.constexpr
) -> Value:
    outputs, loss = count(layer.row, "layer.outputs"), tl.full(rows.shape, 0.0, tl.float32)
    per_output, parameter = 1.0 / outputs.to(tl.float32), single(batch.member, "job.loss_parameter")
    for first_unit in tl.range(0, outputs, UNITS, disable_licm=True):
        units = first_unit + tl.arange(0, UNITS)[None, :]
        values = _load_outputs(batch, layer, rows, units)
        wanted = tl.load(targets + units, (rows < batch.size) & (units < outputs), 0.0)
        parts, slopes = values, values
        for number in tl.static_range(REGRESSION_LOSS_COUNT):
            if count(batch.member, "job.loss") == number + 1:
                parts, slopes = regression_formula(number)(values, wanted, parameter)
        _store_slopes(batch, layer, rows, units, tl.where(units < outputs, slopes * per_output * scale, 0.0))
        loss += tl.sum(tl.where(units < outputs, parts * per_output, 0.0), 1)[:, None]
    return loss, tl.full(rows.shape, 0.0, tl.float32)
