"""The training loop: one batch at a time, so that it can stop after any batch and go on later.

Every thread of a team runs it. They share a batch's rows, then its weights; thread 0 keeps the books.
"""

import math

from fleetfit.engines.nets.cpu import mixed
from fleetfit.engines.nets.cpu.jit import inline, keep_rolled, kernel, pasted
from fleetfit.engines.nets.cpu.lazy_updates import catch_up, open_books, record_step
from fleetfit.engines.nets.cpu.memory import (
    CACHE_LINE,
    doubles_at,
    first_lanes,
    floats_at,
    ints_at,
    load,
    shift,
    store,
    store_words,
)
from fleetfit.engines.nets.cpu.optimizing import set_step_factors
from fleetfit.engines.nets.cpu.passes import backward, forward, set_bias_inputs
from fleetfit.engines.nets.cpu.scoring import score
from fleetfit.engines.nets.cpu.staging import (
    AHEAD,
    ORDER_PADDING,
    perturb_inputs,
    stage_inputs,
    stage_targets,
)
from fleetfit.engines.nets.cpu.structs import (
    DIVERGED,
    FINISHED,
    HISTORY_COLUMNS,
    SCORING,
    TRAINING,
    VALIDATING,
)
from fleetfit.engines.nets.cpu.target import LANES, MIXES
from fleetfit.engines.nets.cpu.threads import read_shared, wait_for_team
from fleetfit.engines.nets.cpu.update import update_weights
from fleetfit.engines.nets.cpu.vector_math import on_scalars, on_vectors
from fleetfit.engines.nets.cpu.vectors import any_lane, as_floats, as_words, lane_numbers, lane_sum, where
from fleetfit.engines.nets.formulas import optimizers, randomness
from fleetfit.engines.nets.formulas.primitives import Value
from fleetfit.engines.nets.formulas.randomness import INPUT_STREAM, SHUFFLE_STREAM

_shuffled_place = on_vectors(randomness.shuffled_place)
_HISTORY_WIDTH = len(HISTORY_COLUMNS)

_average_share = on_scalars(optimizers.average_share)
_stream_key = on_vectors(randomness.stream_key)


@inline
def rows_from(job: Value, cursor: int) -> int:
    """The address of the row numbers from this place in the order on."""
    return job.order + 4 * (cursor - job.window_start)


@inline
def move_window(net: Value, job: Value, progress: Value) -> None:
    """Sees to it that the window holds the next batch, and the first rows of the one after."""
    if progress.cursor == 0 or progress.cursor + net.capacity + AHEAD > job.window_start + job.window:
        job.window_start = progress.cursor
        _fill_window(job, progress)


@kernel
def _clear_window(job: Value) -> None:
    """The workspace may have been another net's. Rows past the end are read ahead, so they must exist."""
    job.window_start = -job.window
    used = min(job.window, max(job.split.train_count, job.split.val_count))
    for start in range(0, used + ORDER_PADDING, LANES):
        store_words(ints_at(job.order), start, 0)


@kernel
def _fill_window(job: Value, progress: Value) -> None:
    training, first = progress.phase == TRAINING, job.window_start
    total, bits = (job.split.train_count, job.shuffle_bits) if training else (job.split.val_count, 0)
    order, count = ints_at(job.order), min(job.window, total - first)
    key = _stream_key(as_words(job.seed), SHUFFLE_STREAM, progress.epoch)
    for start in range(0, count, LANES):
        places = where(first_lanes(count - start), lane_numbers() + (first + start), 0)
        outside = first_lanes(LANES if bits else 0)
        while any_lane(outside):
            places = where(outside, _shuffled_place(places, key, (1 << bits) - 1, bits >> 1), places)
            outside = places >= total
        store_words(order, start, places)
    rows = ints_at(job.split.train_rows if training else job.split.val_rows)
    for place in range(count):
        keep_rolled()
        order[place] = rows[order[place]]


@pasted
def train(net: Value, job: Value, progress: Value, thread: int) -> None:
    if thread == 0:
        set_bias_inputs(net, net.capacity)
        open_books(net)
        _clear_window(job)
        mixed.pack_all_weights(net, job)
    while True:
        if thread == 0:
            _prepare_batch(net, job, progress)
        wait_for_team(job.barrier, job.team)
        if not job.running:
            return
        batch = _run_batch(net, job, progress, thread)
        wait_for_team(job.barrier, job.team)
        if thread == 0:
            if MIXES and net.packed_rows and progress.phase == TRAINING:
                mixed.choose_products(net, job, progress.step + 1, batch)
            _record_batch(job, progress, batch)


@inline
def _prepare_batch(net: Value, job: Value, progress: Value) -> None:
    wanted = progress.phase < SCORING and progress.epoch < job.until_epoch
    # Bands that are behind get one more step, which settles them.
    stopped = job.batches_left <= 0 or read_shared(job.stop) != 0
    job.running = wanted and (job.open_steps > 0 or not stopped)
    job.batches_left -= 1
    if job.running:
        move_window(net, job, progress)
    if job.running and progress.phase == TRAINING:
        set_step_factors(job, progress)
        following = progress.cursor + job.batch_size
        net.next_rows, net.next_count = rows_from(job, following), job.split.train_count - following
        if net.bands:
            ends = following >= job.split.train_count
            record_step(net, job, stopped or ends or _is_time_to_average(job, progress.step + 1))


@inline
def _is_time_to_average(job: Value, step: int) -> bool:
    return job.average_every != 0 and step % job.average_every == 0


@pasted
def _run_batch(net: Value, job: Value, progress: Value, thread: int) -> int:
    training = progress.phase == TRAINING
    if training:
        batch = min(job.batch_size, job.split.train_count - progress.cursor)
    else:
        batch = min(net.capacity, job.split.val_count - progress.cursor)
    order = ints_at(rows_from(job, progress.cursor))
    weights = floats_at(job.weights if training else job.averaged)
    scratch = shift(floats_at(net.workspace), net.scratch + thread * net.scratch_size)
    step = progress.step + 1 if training else 0
    first, last = _share_of_rows(batch, thread, job.team)
    stage_inputs(net, order, first, last)
    stage_targets(net, job, order, first, last)
    if training and (job.input_dropout or job.input_noise):
        perturb_inputs(net, job, _stream_key(as_words(job.seed), INPUT_STREAM, step), first, last)
    if training and net.bands:
        wait_for_team(job.barrier, job.team)
        catch_up(net, job, scratch, batch, thread)
        wait_for_team(job.barrier, job.team)
    forward(net, weights, scratch, first, last, (job.seed, step))
    tally = doubles_at(job.tallies + thread * CACHE_LINE)
    tally[0], tally[1] = score(net, job, scratch, first, last, batch if training else 0)
    if training:
        backward(net, weights, scratch, first, last)
        wait_for_team(job.barrier, job.team)
        update_weights(net, job, scratch, batch, thread)
    return batch


@inline
def _share_of_rows(batch: int, thread: int, team: int) -> tuple[int, int]:
    """Shares are whole groups of LANES rows, because the loss reads and writes that many at once."""
    if team == 1:
        return 0, batch
    groups = (batch + LANES - 1) // LANES
    return groups * thread // team * LANES, min(batch, groups * (thread + 1) // team * LANES)


@inline
def _record_batch(job: Value, progress: Value, batch: int) -> None:
    for thread in range(job.team):
        tally = doubles_at(job.tallies + thread * CACHE_LINE)
        progress.loss += tally[0]
        progress.correct += tally[1]
    progress.cursor += batch
    training = progress.phase == TRAINING
    ended = progress.cursor == (job.split.train_count if training else job.split.val_count)
    if training:
        progress.step += 1
        if (job.average_every and ended) or _is_time_to_average(job, progress.step):
            _average_weights(job, progress)
    if not math.isfinite(progress.loss):
        progress.phase = DIVERGED
    elif ended:
        _end_phase(job, progress)


@kernel
def _average_weights(job: Value, progress: Value) -> None:
    progress.averagings += 1
    share = as_floats(_average_share(float(progress.averagings), job.average_span))
    weights, averaged = floats_at(job.weights), floats_at(job.averaged)
    for i in range(0, job.plane, LANES):
        store(averaged, i, load(averaged, i) + share * (load(weights, i) - load(averaged, i)))


@kernel
def _end_phase(job: Value, progress: Value) -> None:
    training = progress.phase == TRAINING
    entry = shift(doubles_at(job.history), progress.epoch * _HISTORY_WIDTH + (0 if training else 2))
    total_weight = job.split.train_weight if training else job.split.val_weight
    entry[0], entry[1] = progress.loss / total_weight, progress.correct / total_weight
    progress.loss, progress.correct, progress.cursor = 0.0, 0.0, 0
    if training and not _all_finite(floats_at(job.weights), job.plane):
        progress.phase = DIVERGED
    elif training and job.split.val_count:
        progress.phase = VALIDATING
    else:
        _end_epoch(job, progress, entry[0])


@inline
def _all_finite(values: Value, count: int) -> bool:
    zeros = as_floats(0.0)
    for i in range(0, count, LANES):
        zeros = zeros + load(values, i) * 0.0
    return lane_sum(zeros) == 0.0


@inline
def _end_epoch(job: Value, progress: Value, loss: float) -> None:
    progress.epoch += 1
    if not job.patience:
        progress.best_epoch = progress.epoch
    elif loss < progress.best_loss - job.min_delta:
        progress.best_loss, progress.best_epoch = loss, progress.epoch
        best, averaged = floats_at(job.best), floats_at(job.averaged)
        for i in range(0, job.plane, LANES):
            store(best, i, load(averaged, i))
    stalled = job.patience and progress.epoch - progress.best_epoch >= job.patience
    progress.has_ended = stalled or progress.epoch == job.last_epoch
    if progress.has_ended:
        progress.phase = SCORING if job.scores_end else FINISHED
    else:
        progress.phase = SCORING if progress.epoch == job.next_pause else TRAINING
