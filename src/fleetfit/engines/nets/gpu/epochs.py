"""The kernel: each program trains one net until it arrives or the launch's time is up.

It works in *stretches* of up to 32 batches, whose rows and step factors it finds beforehand, all at once.
Where a stretch ends depends on the net alone, so that no result depends on the clock.
"""

import triton
import triton.language as tl

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.formulas import randomness
from fleetfit.engines.nets.gpu.batches import score, stage_perturbed
from fleetfit.engines.nets.gpu.bookkeeping import average_weights, record_stretch
from fleetfit.engines.nets.gpu.bound import (
    LAYER_WORDS,
    RULE_COUNT,
    SCHEDULE_COUNT,
    Value,
    count,
    factors_formula,
    floats,
    get,
    ints,
    key_of,
    only_if,
    put,
    quads,
    schedule_formula,
    shuffled_place,
    words,
)
from fleetfit.engines.nets.gpu.device import is_interpreted
from fleetfit.engines.nets.gpu.passes import Batch, backward, forward, update

LONGEST_STRETCH = 32
FACTOR_FLOATS = 8 * LONGEST_STRETCH  # of scratch

_STEPS, _HAS_CLOCK = tl.constexpr(LONGEST_STRETCH), tl.constexpr(not is_interpreted())
_TRAINING, _SCORING = tl.constexpr(structs.TRAINING), tl.constexpr(structs.SCORING)
_SHUFFLE_STREAM = tl.constexpr(randomness.SHUFFLE_STREAM)


@triton.jit(do_not_specialize=["first", "nanoseconds", "stretches"])
def train(
    table: Value, first: Value, nanoseconds: Value, stretches: Value, TILE: tl.constexpr, SOURCE: tl.constexpr
) -> None:
    """From `first` on, `table` has the members' addresses. That of one which arrives is replaced by 0.

    Its very first number becomes the moment when the launch began. A program that finds room on the card
    only after the time is up does nothing. `SOURCE` only keys Triton's cache, which does not see into the
    tables of formulas and fields.
    """
    entry = table + first + tl.program_id(0)
    member = tl.load(entry).to(tl.pointer_type(tl.int64))
    now = _now(member)
    deadline = tl.minimum(tl.atomic_min(table, now), now) + nanoseconds
    if now < deadline:
        _set_bias_inputs(member, TILE)
    while (now < deadline) & (stretches > 0) & _is_under_way(member):
        _run_stretch(member, TILE)
        now, stretches = _now(member), stretches - 1
    if not _is_under_way(member):
        tl.store(entry, 0)


@triton.jit
def _now(member: Value) -> Value:
    """One thread's reading, since all must take the same branch to meet at its barriers."""
    if _HAS_CLOCK:
        put(member, "job.running", tl.extra.cuda.globaltimer())
    tl.debug_barrier()
    return get(member, "job.running")


@triton.jit
def _is_under_way(member: Value) -> Value:
    phase, is_early = (
        get(member, "progress.phase"),
        get(member, "progress.epoch") < get(member, "job.until_epoch"),
    )
    return (phase == _SCORING) | ((phase < _SCORING) & is_early)


@triton.jit
def _set_bias_inputs(member: Value, TILE: tl.constexpr) -> None:
    """Where a layer fills its last four floats, the forward pass does not write the 1 that follows."""
    capacity, lanes = count(member, "net.capacity"), tl.arange(0, 4)[None, :]
    for index in range(count(member, "net.layer_count") - 1):
        layer = words(member, "net.layers") + index * LAYER_WORDS
        outputs = count(layer, "layer.outputs")
        start = floats(member, "net.workspace") + count(layer, "layer.values") + outputs
        for first_row in range(0, tl.where(outputs % 4 == 0, capacity, 0), 8 * TILE.warps):
            rows = first_row + tl.arange(0, 8 * TILE.warps)[:, None]
            places = start + rows * count(layer, "layer.stride") + lanes
            tl.store(places, tl.where(lanes == 0, 1.0, 0.0), rows < capacity)


@triton.jit
def _run_stretch(member: Value, TILE: tl.constexpr) -> None:
    phase, cursor = count(member, "progress.phase"), count(member, "progress.cursor")
    training, workspace = phase == _TRAINING, floats(member, "net.workspace")
    if training:
        total, most = count(member, "job.split.train_count"), count(member, "job.batch_size")
        rows, weights = get(member, "job.split.train_rows"), get(member, "job.weights")
        _fill_factors(member)
    else:
        total, most = count(member, "job.split.val_count"), count(member, "net.capacity")
        rows, weights = get(member, "job.split.val_rows"), get(member, "job.averaged")
        if phase == _SCORING:
            total, rows = count(member, "scorer.count"), get(member, "scorer.rows")
            weights = tl.where(get(member, "progress.best_epoch") > 0, get(member, "job.best"), weights)
    length = tl.minimum(total - cursor, most * count(member, "job.batches_a_call"))
    _fill_order(member, rows.to(tl.pointer_type(tl.int32)), length, training, 32 * TILE.warps)
    layers, weights = words(member, "net.layers"), tl.multiple_of(weights.to(tl.pointer_type(tl.float32)), 16)
    is_staged = training & ((get(member, "job.input_dropout") > 0) | (get(member, "job.input_noise") > 0))
    staged = get(member, "net.workspace") + 4 * get(layers, "layer.source")
    inputs = tl.where(is_staged, staged, get(member, "net.input_values")).to(tl.pointer_type(tl.float32))
    inputs = tl.multiple_of(inputs, 16)
    per_weight = (get(member, "job.split.train_count") / get(member, "job.split.train_weight")).to(tl.float32)
    losses, hits = tl.full((TILE.rows, 1), 0.0, tl.float64), tl.full((TILE.rows, 1), 0.0, tl.float32)
    step = tl.where(training, count(member, "progress.step"), 0)
    factors = workspace + quads(member, "net.scratch")
    for start in tl.range(0, length, most, disable_licm=True):
        step, size = step + training.to(tl.int32), tl.minimum(most, length - start)
        examples = ints(member, "net.workspace") + (count(member, "net.order") + start)
        batch = Batch(member, layers, workspace, weights, inputs, examples, is_staged, size, step)
        if is_staged:
            stage_perturbed(batch, TILE)
        forward(batch, TILE)
        loss, correct = score(batch, per_weight / size, tl.where(phase == _SCORING, cursor + start, -1), TILE)
        losses, hits = losses + loss, hits + correct
        if training:
            backward(batch, TILE)
            update(batch, factors, TILE)
            if count(member, "job.average_every") > 0:
                average_weights(member, step, cursor + start + size == total, 128 * TILE.warps)
            factors += 8
    sums = tl.sum(losses), tl.sum(hits).to(tl.float64)
    record_stretch(member, length, step, sums[0], sums[1], cursor + length == total, 128 * TILE.warps)


@triton.jit
def _fill_order(member: Value, rows: Value, length: Value, training: Value, RUN: tl.constexpr) -> None:
    """Lists the examples at the stretch's places in the epoch's order."""
    bits = tl.where(training, count(member, "job.shuffle_bits"), 0).to(tl.uint32)
    key = key_of(member, _SHUFFLE_STREAM, get(member, "progress.epoch"))
    order = ints(member, "net.workspace") + count(member, "net.order")
    for start in range(0, length, RUN):
        offsets = start + tl.arange(0, RUN)
        places = (count(member, "progress.cursor") + offsets).to(tl.uint32)
        outside = only_if(bits > 0, offsets < length)
        while tl.max(outside.to(tl.int32)) > 0:
            places = tl.where(outside, shuffled_place(places, key, (1 << bits) - 1, bits >> 1), places)
            outside &= places >= count(member, "job.split.train_count").to(tl.uint32)
        tl.store(order + offsets, tl.load(rows + places.to(tl.int32), offsets < length), offsets < length)
    tl.debug_barrier()


@triton.jit
def _fill_factors(member: Value) -> None:
    """For each step: the rate, the optimizer's three factors, weight decay's two, and `fade`."""
    lanes, batch_size = tl.arange(0, _STEPS), get(member, "job.batch_size")
    cursors, rows = get(member, "progress.cursor") + lanes * batch_size, get(member, "job.split.train_count")
    done = (get(member, "progress.epoch") + cursors.to(tl.float64) / rows) / get(
        member, "job.schedule_epochs"
    )
    done, factor = tl.minimum(done, 1.0), done
    for number in tl.static_range(SCHEDULE_COUNT):
        if get(member, "job.schedule") == number:
            factor = schedule_formula(number)(done)
    steps, ones = (
        (get(member, "progress.step") + 1 + lanes).to(tl.float64),
        tl.full((_STEPS,), 1.0, tl.float64),
    )
    _, _, _, growth = _factors(member, tl.maximum(steps - 1.0, 1.0), ones)
    earlier_carry = get(member, "progress.carry") * tl.cumprod(tl.where(lanes > 0, growth, 1.0), 0)
    a, b, c, carry = _factors(member, steps, earlier_carry)
    rate = get(member, "job.rate") * factor
    out = floats(member, "net.workspace") + count(member, "net.scratch") + 8 * lanes
    coupled, shrink = ones * get(member, "job.coupled_decay"), 1.0 - rate * get(member, "job.decoupled_decay")
    numbers = rate, a, b, c, coupled, shrink, ones * get(member, "job.fade")
    for index in tl.static_range(7):
        tl.store(out + index, numbers[index].to(tl.float32))
    last = (
        tl.minimum(
            get(member, "job.batches_a_call"), tl.cdiv(rows - get(member, "progress.cursor"), batch_size)
        )
        - 1
    )
    last_carry = tl.sum(tl.where(lanes == last, carry, 0.0))
    tl.debug_barrier()
    put(member, "progress.carry", last_carry)


@triton.jit
def _factors(member: Value, steps: Value, carry: Value) -> Value:
    a, b, c, momentum = steps, steps, steps, steps * 0.0 + get(member, "job.momentum")
    for number in tl.static_range(RULE_COUNT):
        if get(member, "job.rule") == number:
            a, b, c, carry = factors_formula(number)(steps, momentum, get(member, "job.log_beta2"), carry)
    return a, b, c, carry
