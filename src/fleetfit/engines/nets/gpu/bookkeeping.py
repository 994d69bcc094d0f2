"""What the kernel does between batches, as the CPU's `epochs` and `members` do.

All of a program's threads read the member, and one writes it, so barriers part each change from the reads.
A branch that holds a barrier depends only on what they have read there: a sum may differ between threads.
"""

import triton
import triton.language as tl

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.gpu.bound import (
    PAUSE_WORDS,
    Value,
    average_share,
    count,
    doubles,
    falls_behind,
    floats,
    get,
    put,
    quads,
    score_of,
    words,
)

_TRAINING, _VALIDATING = tl.constexpr(structs.TRAINING), tl.constexpr(structs.VALIDATING)
_SCORING, _FINISHED = tl.constexpr(structs.SCORING), tl.constexpr(structs.FINISHED)
_DIVERGED, _PRUNED = tl.constexpr(structs.DIVERGED), tl.constexpr(structs.PRUNED)
_HISTORY_WIDTH = tl.constexpr(len(structs.HISTORY_COLUMNS))


@triton.jit
def average_weights(member: Value, step: Value, ends_epoch: Value, RUN: tl.constexpr) -> None:
    """`RUN` floats of a plane are handled at once."""
    if ends_epoch | (step % count(member, "job.average_every") == 0):
        averagings = get(member, "progress.averagings") + 1
        share = average_share(averagings.to(tl.float64), get(member, "job.average_span")).to(tl.float32)
        _blend_plane(member, floats(member, "job.averaged"), floats(member, "job.weights"), share, RUN)
        put(member, "progress.averagings", averagings)


@triton.jit
def _blend_plane(member: Value, plane: Value, source: Value, share: Value, RUN: tl.constexpr) -> None:
    size = quads(member, "job.plane")
    for first in range(0, size, 2 * RUN):
        places = first + tl.arange(0, 2 * RUN)
        old, new = tl.load(plane + places, places < size), tl.load(source + places, places < size)
        tl.store(plane + places, tl.where(share == 1.0, new, old + share * (new - old)), places < size)
    tl.debug_barrier()


@triton.jit
def record_stretch(
    member: Value, rows: Value, step: Value, loss: Value, correct: Value, ends_phase: Value, RUN: tl.constexpr
) -> None:
    phase, cursor = count(member, "progress.phase"), get(member, "progress.cursor") + rows
    if ends_phase & (phase == _TRAINING):
        loss += _zero_if_finite(member, RUN)
    loss, correct = get(member, "progress.loss") + loss, get(member, "progress.correct") + correct
    tl.debug_barrier()
    put(member, "progress.loss", loss)
    put(member, "progress.correct", correct)
    put(member, "progress.cursor", cursor)
    if phase == _TRAINING:
        put(member, "progress.step", step)
    tl.debug_barrier()
    loss = get(member, "progress.loss")
    if (loss * 0.0 != 0.0) & (phase != _SCORING):
        put(member, "progress.phase", _DIVERGED)
    elif ends_phase:
        if phase == _SCORING:
            phase = _judge(member, loss)
        else:
            phase = _end_phase(member, phase == _TRAINING, loss, RUN)
        tl.debug_barrier()
        put(member, "progress.phase", phase)
        put(member, "progress.loss", 0.0)
        put(member, "progress.correct", 0.0)
        put(member, "progress.cursor", 0)


@triton.jit
def _zero_if_finite(member: Value, RUN: tl.constexpr) -> Value:
    size, zeros = quads(member, "job.plane"), tl.full((2 * RUN,), 0.0, tl.float32)
    for first in range(0, size, 2 * RUN):
        places = first + tl.arange(0, 2 * RUN)
        zeros += tl.load(floats(member, "job.weights") + places, places < size, 0.0) * 0.0
    return tl.sum(zeros).to(tl.float64)


@triton.jit
def _end_phase(member: Value, training: Value, loss: Value, RUN: tl.constexpr) -> Value:
    """Writes the history. Returns the next phase."""
    entry = doubles(member, "job.history") + get(member, "progress.epoch") * _HISTORY_WIDTH
    entry += tl.where(training, 0, 2)
    total_weight = tl.where(
        training, get(member, "job.split.train_weight"), get(member, "job.split.val_weight")
    )
    tl.store(entry, loss / total_weight)
    tl.store(entry + 1, get(member, "progress.correct") / total_weight)
    if training & (get(member, "job.split.val_count") > 0):
        phase = _VALIDATING
    else:
        phase = _end_epoch(member, loss / total_weight, RUN)
    return phase


@triton.jit
def _end_epoch(member: Value, loss: Value, RUN: tl.constexpr) -> Value:
    epoch, patience = get(member, "progress.epoch") + 1, get(member, "job.patience")
    improved = (patience > 0) & (loss < get(member, "progress.best_loss") - get(member, "job.min_delta"))
    best_epoch = tl.where(improved | (patience == 0), epoch, get(member, "progress.best_epoch"))
    has_ended = ((patience > 0) & (epoch - best_epoch >= patience)) | (epoch == get(member, "job.last_epoch"))
    tl.debug_barrier()
    if improved:
        _blend_plane(member, floats(member, "job.best"), floats(member, "job.averaged"), 1.0, RUN)
        put(member, "progress.best_loss", loss)
    put(member, "progress.epoch", epoch)
    put(member, "progress.best_epoch", best_epoch)
    put(member, "progress.has_ended", has_ended)
    is_scored = tl.where(
        has_ended, get(member, "job.scores_end") != 0, epoch == get(member, "job.next_pause")
    )
    return tl.where(is_scored, _SCORING, tl.where(has_ended, _FINISHED, _TRAINING))


@triton.jit
def _judge(member: Value, total: Value) -> Value:
    """Returns the next phase."""
    mean = total / get(member, "scorer.total_weight")
    score = score_of(count(member, "scorer.metric"), mean, get(member, "scorer.variance"))
    pauses, has_ended = count(member, "progress.pauses"), get(member, "progress.has_ended") != 0
    pause = words(member, "race.pauses") + pauses * PAUSE_WORDS
    earlier = get(pause - tl.minimum(pauses, 1) * PAUSE_WORDS, "pause.score")
    bar, reach, is_settled = (
        get(pause, "pause.bar"),
        get(pause, "pause.reach"),
        get(member, "race.is_settled"),
    )
    is_lost = falls_behind(
        score, earlier, bar, reach, get(member, "race.margin"), get(member, "race.goal"), is_settled
    )
    tl.debug_barrier()
    put(member, "progress.score", score)
    if not has_ended:
        put(pause, "pause.score", score)
        put(member, "progress.pauses", pauses + 1)
        put(member, "job.next_pause", get(pause + PAUSE_WORDS, "pause.epoch"))
    return tl.where(has_ended, _FINISHED, tl.where(is_lost, _PRUNED, _TRAINING))
