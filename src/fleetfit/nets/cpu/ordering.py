"""The order of an epoch's rows, worked out a window at a time so that a net holds nothing for each row."""

from fleetfit.nets.cpu.jit import inline, keep_rolled, kernel
from fleetfit.nets.cpu.memory import first_lanes, ints_at, store_words
from fleetfit.nets.cpu.staging import AHEAD
from fleetfit.nets.cpu.structs import TRAINING
from fleetfit.nets.cpu.target import LANES
from fleetfit.nets.cpu.vector_math import on_vectors
from fleetfit.nets.cpu.vectors import any_lane, as_words, lane_numbers, where
from fleetfit.nets.formulas import randomness
from fleetfit.nets.formulas.primitives import Value
from fleetfit.nets.formulas.randomness import SHUFFLE_STREAM

_shuffled_place = on_vectors(randomness.shuffled_place)
_stream_key = on_vectors(randomness.stream_key)


def window_size(capacity: int) -> int:
    return 4 * capacity + 4096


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
def _fill_window(job: Value, progress: Value) -> None:
    training, first = progress.phase == TRAINING, job.window_start
    total, bits = (job.train_count, job.shuffle_bits) if training else (job.val_count, 0)
    order, count = ints_at(job.order), min(job.window, total - first)
    key = _stream_key(as_words(job.seed), SHUFFLE_STREAM, progress.epoch)
    for start in range(0, count, LANES):
        places = where(first_lanes(count - start), lane_numbers() + (first + start), 0)
        outside = first_lanes(LANES if bits else 0)
        while any_lane(outside):
            places = where(outside, _shuffled_place(places, key, (1 << bits) - 1, bits >> 1), places)
            outside = places >= total
        store_words(order, start, places)
    rows = ints_at(job.train_rows if training else job.val_rows)
    for place in range(count):
        keep_rolled()
        order[place] = rows[order[place]]
