"""The loss and its slopes. Outputs are transposed first, so that each lane holds one row."""

from fleetfit.engines.nets.cpu.jit import inline, keep_rolled, kernel
from fleetfit.engines.nets.cpu.memory import first_lanes, floats_at, load, shift, store
from fleetfit.engines.nets.cpu.products import transpose
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES, QUAD
from fleetfit.engines.nets.cpu.vector_math import exp, log, on_vectors
from fleetfit.engines.nets.cpu.vectors import as_floats, lane_sum, maximum, where
from fleetfit.engines.nets.formulas import losses
from fleetfit.engines.nets.formulas.primitives import Value

_cross_entropy = on_vectors(losses.cross_entropy)
_squared_error, _pinball, _tweedie = map(on_vectors, losses.REGRESSION_LOSSES.values())
_CROSS_ENTROPY, _SQUARED_ERROR, _PINBALL, _ = range(len(losses.LOSSES))


@inline
def _rows_to_lanes(lanes: Value, rows: Value, layer: Value) -> None:
    transpose(lanes, LANES, rows, layer.stride, LANES, layer.outputs)


@inline
def _lanes_to_rows(rows: Value, lanes: Value, layer: Value, count: int) -> None:
    for output in range(0, layer.outputs, LANES):
        transpose(
            shift(rows, output),
            layer.stride,
            shift(lanes, output * LANES),
            LANES,
            layer.outputs - output,
            min(count, LANES),
        )


@inline
def _exponentiate(logits: Value, powers: Value, classes: int) -> tuple[Value, Value, Value]:
    """Fills `powers` with exp(logit - top). Returns the top logit, its class, and the sum of the powers."""
    top, guess, total = load(logits, 0), as_floats(0.0), as_floats(0.0)
    for label in range(1, classes):
        keep_rolled()
        logit = load(logits, label * LANES)
        guess = where(logit > top, label, guess)
        top = maximum(top, logit)
    for label in range(classes):
        keep_rolled()
        power = exp(load(logits, label * LANES) - top)
        store(powers, label * LANES, power)
        total = total + power
    return top, guess, total


@inline
def _classify(
    lanes: Value, layer: Value, labels: Value, smoothing: Value, scale: Value
) -> tuple[Value, Value]:
    """Replaces logits with scaled slopes. Returns each row's loss, and 1 where its guess is right."""
    powers, per_output = shift(lanes, layer.stride * LANES), as_floats(1.0 / layer.outputs)
    top, guess, total = _exponentiate(lanes, powers, layer.outputs)
    log_total, share, loss = log(total), 1.0 / total, as_floats(0.0)
    for label in range(layer.outputs):
        keep_rolled()
        log_chance = load(lanes, label * LANES) - top - log_total
        chance = load(powers, label * LANES) * share
        part, slope = _cross_entropy(log_chance, chance, labels == label, smoothing, per_output)
        store(lanes, label * LANES, slope * scale)
        loss = loss + part
    return loss, where(guess == labels, 1.0, 0.0)


@inline
def _regress(
    job: Value, lanes: Value, layer: Value, targets: Value, capacity: int, scale: Value
) -> tuple[Value, Value]:
    per_output, parameter, loss = (
        as_floats(1.0 / layer.outputs),
        as_floats(job.loss_parameter),
        as_floats(0.0),
    )
    for output in range(layer.outputs):
        keep_rolled()
        value, target = load(lanes, output * LANES), load(targets, output * capacity)
        if job.loss == _SQUARED_ERROR:
            part, slope = _squared_error(value, target, parameter)
        elif job.loss == _PINBALL:
            part, slope = _pinball(value, target, parameter)
        else:
            part, slope = _tweedie(value, target, parameter)
        store(lanes, output * LANES, slope * per_output * scale)
        loss = loss + part * per_output
    return loss, as_floats(0.0)


@kernel
def score(net: Value, job: Value, lanes: Value, first: int, last: int, batch: int) -> tuple[float, float]:
    """The rows' weighted sums of losses and of right guesses.

    A `batch` above 0 trains: labels are smoothed, and the last layer's deltas are written. Row weights are
    divided by their mean over the training rows, not the batch, so that they count at any batch size.
    """
    layer, space = layer_at(net.layers, net.layer_count - 1), floats_at(net.workspace)
    per_weight = job.split.train_count / (job.split.train_weight * max(batch, 1))
    smoothing = as_floats(job.label_smoothing if batch else 0.0)
    loss_sum, correct_sum = 0.0, 0.0
    for row in range(first, last, LANES):
        _rows_to_lanes(lanes, shift(space, layer.values + row * layer.stride), layer)
        weights, targets = load(space, net.staged_weights + row), shift(space, net.staged_targets + row)
        if job.loss == _CROSS_ENTROPY:
            loss, correct = _classify(lanes, layer, load(targets, 0), smoothing, weights * per_weight)
        else:
            loss, correct = _regress(job, lanes, layer, targets, net.capacity, weights * per_weight)
        real = first_lanes(last - row)
        loss_sum += lane_sum(where(real, loss * weights, 0.0))
        correct_sum += lane_sum(where(real, correct * weights, 0.0))
        if batch:
            for padding in range(layer.outputs, layer.outputs + QUAD - 1):
                store(lanes, padding * LANES, 0.0)
            _lanes_to_rows(shift(space, layer.deltas + row * layer.stride), lanes, layer, last - row)
    return loss_sum, correct_sum


@kernel
def exponentiate_outputs(net: Value, lanes: Value, rows: int) -> None:
    """Replaces logits with numbers in proportion to their probabilities."""
    layer = layer_at(net.layers, net.layer_count - 1)
    for row in range(0, rows, LANES):
        values = shift(floats_at(net.workspace), layer.values + row * layer.stride)
        _rows_to_lanes(lanes, values, layer)
        _exponentiate(lanes, lanes, layer.outputs)
        _lanes_to_rows(values, lanes, layer, rows - row)
