"""The kernel: each program takes its net through a number of batches, and keeps the books as the CPU does.

A member's row is read by all of a program's threads, so barriers part every change to it from the reads.
"""

import triton
import triton.language as tl

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.gpu.batches import score, stage
from fleetfit.engines.nets.gpu.bound import (
    MEMBER_WORDS,
    RULE_COUNT,
    SCHEDULE_COUNT,
    Value,
    average_share,
    count,
    factors_formula,
    floats,
    get,
    put,
    schedule_formula,
)
from fleetfit.engines.nets.gpu.passes import backward, forward, update

_TRAINING, _VALIDATING = tl.constexpr(structs.TRAINING), tl.constexpr(structs.VALIDATING)
_FINISHED, _DIVERGED = tl.constexpr(structs.FINISHED), tl.constexpr(structs.DIVERGED)
_HISTORY_WIDTH = tl.constexpr(len(structs.HISTORY_COLUMNS))
_RUN = tl.constexpr(256)  # the floats of a plane that are handled at once


@triton.jit
def train(
    table: Value, ROWS: tl.constexpr, DEPTH: tl.constexpr, UNITS: tl.constexpr, SOURCE: tl.constexpr
) -> None:
    """`SOURCE` only keys Triton's cache, which does not see into the tables of formulas and fields."""
    member = table + tl.program_id(0) * MEMBER_WORDS
    batches_left = count(member, "job.batches_left")
    while (batches_left > 0) & _is_unfinished(member):
        training, cursor = get(member, "progress.phase") == _TRAINING, count(member, "progress.cursor")
        if training:
            left, most = count(member, "job.train_count") - cursor, count(member, "job.batch_size")
            step, weights = count(member, "progress.step") + 1, floats(member, "job.weights")
            _set_step_factors(member)
        else:
            left, most = count(member, "job.val_count") - cursor, count(member, "net.capacity")
            step, weights = cursor * 0, floats(member, "job.averaged")
        batch = tl.minimum(left, most)
        stage(member, batch, step, ROWS, DEPTH)
        forward(member, weights, batch, step, ROWS, DEPTH, UNITS)
        loss, correct = score(member, batch, step, ROWS, UNITS)
        if training:
            backward(member, batch, ROWS, UNITS)
            update(member, batch, ROWS, DEPTH, UNITS)
            _average_weights(member, step, batch == left)
        _record_batch(member, batch, step, loss, correct, batch == left)
        batches_left -= 1


@triton.jit
def _is_unfinished(member: Value) -> Value:
    return (get(member, "progress.phase") < _FINISHED) & (
        get(member, "progress.epoch") < get(member, "job.until_epoch")
    )


@triton.jit
def _set_step_factors(member: Value) -> None:
    epochs = get(member, "progress.epoch") + get(member, "progress.cursor").to(tl.float64) / get(
        member, "job.train_count"
    )
    done = tl.minimum(epochs / get(member, "job.schedule_epochs"), 1.0)
    step, momentum = get(member, "progress.step").to(tl.float64) + 1.0, get(member, "job.momentum")
    factor, a, b, c, carry = done, done, done, done, get(member, "progress.carry")
    for number in tl.static_range(SCHEDULE_COUNT):
        if get(member, "job.schedule") == number:
            factor = schedule_formula(number)(done)
    for number in tl.static_range(RULE_COUNT):
        if get(member, "job.rule") == number:
            a, b, c, carry = factors_formula(number)(step, momentum, carry)
    tl.debug_barrier()
    put(member, "job.step_rate", get(member, "job.rate") * factor)
    put(member, "job.factor_a", a)
    put(member, "job.factor_b", b)
    put(member, "job.factor_c", c)
    put(member, "progress.carry", carry)


@triton.jit
def _average_weights(member: Value, step: Value, ends_epoch: Value) -> None:
    every = count(member, "job.average_every")
    if (every > 0) & (ends_epoch | (step % tl.maximum(every, 1) == 0)):
        averagings = get(member, "progress.averagings") + 1
        share = average_share(averagings.to(tl.float64), get(member, "job.average_span")).to(tl.float32)
        _blend_plane(member, floats(member, "job.averaged"), floats(member, "job.weights"), share)
        put(member, "progress.averagings", averagings)


@triton.jit
def _blend_plane(member: Value, plane: Value, source: Value, share: Value) -> None:
    size = count(member, "job.plane")
    for first in range(0, size, _RUN):
        places = first + tl.arange(0, _RUN)
        old, new = tl.load(plane + places, places < size), tl.load(source + places, places < size)
        tl.store(plane + places, tl.where(share == 1.0, new, old + share * (new - old)), places < size)
    tl.debug_barrier()


@triton.jit
def _record_batch(
    member: Value, batch: Value, step: Value, loss: Value, correct: Value, ends_phase: Value
) -> None:
    loss, correct = get(member, "progress.loss") + loss, get(member, "progress.correct") + correct
    cursor, phase = get(member, "progress.cursor") + batch, count(member, "progress.phase")
    if loss * 0.0 != 0.0:
        phase = _DIVERGED
    elif ends_phase:
        phase = _end_phase(member, phase == _TRAINING, loss, correct)
        loss, correct, cursor = loss * 0.0, correct * 0.0, cursor * 0
    tl.debug_barrier()
    put(member, "progress.loss", loss)
    put(member, "progress.correct", correct)
    put(member, "progress.cursor", cursor)
    put(member, "progress.phase", phase)
    if step > 0:
        put(member, "progress.step", step)
    tl.debug_barrier()


@triton.jit
def _end_phase(member: Value, training: Value, loss: Value, correct: Value) -> Value:
    """Writes the history. Returns the next phase."""
    history = get(member, "job.history").to(tl.pointer_type(tl.float64))
    entry = history + get(member, "progress.epoch") * _HISTORY_WIDTH + tl.where(training, 0, 2)
    total_weight = tl.where(training, get(member, "job.train_weight"), get(member, "job.val_weight"))
    tl.store(entry, loss / total_weight)
    tl.store(entry + 1, correct / total_weight)
    if _has_broken_weights(member):
        phase = _DIVERGED
    elif training & (get(member, "job.val_count") > 0):
        phase = _VALIDATING
    else:
        phase = _end_epoch(member, loss / total_weight)
    return phase


@triton.jit
def _has_broken_weights(member: Value) -> Value:
    size, zeros = count(member, "job.plane"), tl.full((_RUN,), 0.0, tl.float32)
    for first in range(0, size, _RUN):
        places = first + tl.arange(0, _RUN)
        zeros += tl.load(floats(member, "job.weights") + places, places < size, 0.0) * 0.0
    return tl.sum(zeros) != 0.0


@triton.jit
def _end_epoch(member: Value, loss: Value) -> Value:
    epoch, patience = get(member, "progress.epoch") + 1, get(member, "job.patience")
    improved = (patience > 0) & (loss < get(member, "progress.best_loss") - get(member, "job.min_delta"))
    best_epoch = tl.where(improved | (patience == 0), epoch, get(member, "progress.best_epoch"))
    tl.debug_barrier()
    if improved:
        _blend_plane(member, floats(member, "job.best"), floats(member, "job.averaged"), 1.0)
        put(member, "progress.best_loss", loss)
    put(member, "progress.epoch", epoch)
    put(member, "progress.best_epoch", best_epoch)
    stalled = (patience > 0) & (epoch - best_epoch >= patience)
    return tl.where(stalled | (epoch == get(member, "job.last_epoch")), _FINISHED, _TRAINING)
