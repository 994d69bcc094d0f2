"""What surrounds a member's epochs: setting it up, scoring it at its pauses, and giving it up."""

import numpy as np

from fleetfit.engines.nets.cpu.drawing import draw_weights
from fleetfit.engines.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel, pasted, variable
from fleetfit.engines.nets.cpu.memory import (
    CACHE_LINE,
    doubles_at,
    floats_at,
    ints_at,
    load,
    longs_at,
    shift,
    store,
)
from fleetfit.engines.nets.cpu.passes import forward
from fleetfit.engines.nets.cpu.products import panel_offset, panel_width
from fleetfit.engines.nets.cpu.scoring import exponentiate_outputs
from fleetfit.engines.nets.cpu.staging import stage_inputs
from fleetfit.engines.nets.cpu.structs import FINISHED, PRUNED, TRAINING, layer_at, member_at, pause_at
from fleetfit.engines.nets.cpu.target import LANES, PANEL
from fleetfit.engines.nets.cpu.vector_math import on_scalars
from fleetfit.engines.nets.formulas import racing
from fleetfit.engines.nets.formulas.primitives import Value

# Averaging after every step would cost a pass over the weights, and gains nothing.
_AVERAGINGS_PER_EPOCH = 16

_class_term, _error_term = on_scalars(racing.class_term), on_scalars(racing.error_term)
_score_of, _falls_behind = on_scalars(racing.score_of), on_scalars(racing.falls_behind)


@pasted
def prepare(address: int) -> None:
    """Readies the block at this address for an engine that will keep it at `block.address`."""
    member = member_at(address, 0)
    net, job, block = member.net, member.job, member.block
    if not member.progress.has_started:
        member.progress.has_started = 1
        _start_weights(address)
    job.weights, job.history = block.address + block.weights, block.address + block.history
    job.averaged, job.best = block.address + block.averaged, block.address + block.best
    net.layers, member.race.pauses = block.address + block.layers, block.address + block.pauses
    job.next_pause = pause_at(address + block.pauses, member.progress.pauses).epoch
    split = job.split
    net.input_values, net.input_columns = split.input_values, split.input_columns
    net.input_starts = split.input_starts
    job.shuffle_bits = 4 if job.shuffles else 0
    while job.shuffles and 1 << job.shuffle_bits < split.train_count:
        job.shuffle_bits += 1
    steps = (split.train_count + job.batch_size - 1) // job.batch_size
    job.average_every = (steps + _AVERAGINGS_PER_EPOCH - 1) // _AVERAGINGS_PER_EPOCH if job.averaging else 0
    job.average_span = job.averaging * steps / max(job.average_every, 1)


@inline
def _start_weights(address: int) -> None:
    """With no draws, the weights are there already."""
    member = member_at(address, 0)
    job, block = member.job, member.block
    weights, layers = floats_at(address + block.weights), address + block.layers
    if block.draw_count:
        words = longs_at(address + block.words)
        draw_weights(weights, layers, address + block.draws, block.draw_count, words, job.seed)
        for index in range(member.net.layer_count if job.init_bias else 0):
            layer = layer_at(layers, index)
            for unit in range(layer.outputs):
                keep_rolled()
                column = unit & -PANEL
                biases = panel_offset(layer, column) + layer.inputs * panel_width(layer.outputs, column)
                weights[biases + unit - column] += np.float32(job.init_bias)
    # The averaged and the best weights have planes of their own only where the recipe needs them.
    for place, earlier in ((block.averaged, block.weights), (block.best, block.averaged)):
        for i in range(0, job.plane if place != earlier else 0, LANES):
            keep_rolled()
            store(floats_at(address + place), i, load(weights, i))


@inline
def enter(member: Value, workspace: int) -> None:
    """For each call of the kernel, by all of a team's threads alike."""
    net, job = member.net, member.job
    net.workspace, job.order = workspace, workspace + 4 * net.order
    job.barrier, job.tallies = workspace + 4 * net.tallies, workspace + 4 * net.tallies + CACHE_LINE


@kernel
def predict_batch(net: Value, weights: int, order: Value, rows: int, softmax: bool) -> None:
    """Leaves the outputs in the last layer's values; with `softmax`, in proportion to the probabilities."""
    zero, scratch = variable(0), shift(floats_at(net.workspace), net.scratch)
    stage_inputs(net, order, zero, rows)
    forward(net, floats_at(weights), scratch, zero, rows, (zero, zero))
    if softmax:
        exponentiate_outputs(net, scratch, rows)


@kernel
def judge(member: Value) -> None:
    """Ends the phase of scoring."""
    keep_apart()
    job, progress, race = member.job, member.progress, member.race
    progress.score = _score(member.net, member.scorer, job.best if progress.best_epoch else job.averaged)
    if progress.has_ended:
        progress.phase = FINISHED
        return
    pause, earlier = (
        pause_at(race.pauses, progress.pauses),
        pause_at(race.pauses, max(progress.pauses - 1, 0)),
    )
    pause.score = progress.score
    progress.pauses += 1
    job.next_pause = pause_at(race.pauses, progress.pauses).epoch
    is_lost = _falls_behind(
        pause.score, earlier.score, pause.bar, pause.reach, race.margin, race.goal, race.is_settled
    )
    progress.phase = PRUNED if is_lost else TRAINING


@inline
def _score(net: Value, scorer: Value, weights: int) -> float:
    layer, truths = layer_at(net.layers, net.layer_count - 1), doubles_at(scorer.truths)
    classifies, total = scorer.metric <= racing.LOG_LOSS, 0.0
    for start in range(0, scorer.count, net.capacity):
        rows, subtotal = min(net.capacity, scorer.count - start), 0.0
        predict_batch(net, weights, shift(ints_at(scorer.rows), start), rows, classifies)
        for row in range(start, start + rows):
            keep_rolled()
            values = shift(floats_at(net.workspace), layer.values + (row - start) * layer.stride)
            if classifies:
                term = _term_of_classes(scorer.metric, values, layer.outputs, int(truths[row]))
            else:
                prediction = values[0] * scorer.scale + scorer.offset
                term = _error_term(scorer.metric, prediction, scorer.floor, truths[row])
            subtotal += term * doubles_at(scorer.weights)[row] if scorer.weights else term
        total += subtotal
    return _score_of(scorer.metric, total / scorer.total_weight, scorer.variance)


@inline
def _term_of_classes(metric: int, powers: Value, classes: int, label: int) -> float:
    total, guess = 0.0, 0
    for each in range(classes):
        keep_rolled()
        total += powers[each]
        guess = each if powers[each] > powers[guess] else guess
    return _class_term(metric, powers[label] * (1.0 / total), 1.0 if guess == label else 0.0)
