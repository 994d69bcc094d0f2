"""Copies a batch's rows into the workspace, each with a last input of 1 that multiplies the bias."""

from fleetfit.engines.nets.cpu.jit import inline, keep_rolled, kernel
from fleetfit.engines.nets.cpu.memory import (
    CACHE_LINE,
    as_ints,
    first_lanes,
    floats_at,
    ints_at,
    load,
    load_masked,
    load_words,
    load_words_masked,
    longs_at,
    prefetch,
    shift,
    store,
    store_words,
)
from fleetfit.engines.nets.cpu.structs import layer_at
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.vector_math import on_vectors
from fleetfit.engines.nets.cpu.vectors import as_floats, lane_numbers, where
from fleetfit.engines.nets.formulas import randomness
from fleetfit.engines.nets.formulas.primitives import Value

# Shuffled rows defeat the processor's prefetcher, so each row asks for the one this far ahead.
# An order of rows is followed by ORDER_PADDING more valid rows.
AHEAD = 10
ORDER_PADDING = AHEAD + LANES

_cell_bits = on_vectors(randomness.cell_bits)
_perturbed_input = on_vectors(randomness.perturbed_input)


@kernel
def stage_inputs(net: Value, order: Value, first: int, last: int) -> None:
    if net.sparse:
        _stage_sparse(net, order, first, last)
    elif net.input_starts:
        _stage_expanded(net, order, first, last)
    else:
        _stage_dense(net, order, first, last)


@inline
def _stage_dense(net: Value, order: Value, first: int, last: int) -> None:
    layer = layer_at(net.layers, 0)
    width, stride, address = layer.inputs, layer.source_stride, net.input_values
    whole = width - width % LANES
    staged = shift(floats_at(net.workspace), layer.source)
    for row in range(first, last):
        source, out = shift(floats_at(address), order[row] * width), shift(staged, row * stride)
        upcoming = address + 4 * order[row + AHEAD] * width
        for column in range(0, whole, LANES):
            keep_rolled()
            prefetch(upcoming + 4 * column)
            store(out, column, load(source, column))
        prefetch(upcoming + 4 * width - 4)
        store(out, whole, load_masked(source, whole, first_lanes(width - whole), 1.0))


@inline
def _stage_sparse(net: Value, order: Value, first: int, last: int) -> None:
    """Pads the rows with zeros to one length, so that a tile can walk several of them in step."""
    layer, space, starts = layer_at(net.layers, 0), floats_at(net.workspace), longs_at(net.input_starts)
    lengths = as_ints(shift(space, net.staged_lengths))
    bias_column, stride = layer.inputs, layer.source_stride
    longest = 0
    for row in range(first, last):
        lengths[row] = starts[order[row] + 1] - starts[order[row]] + 1
        longest = max(longest, lengths[row])
    for row in range(first, last):
        if row + AHEAD < last:
            prefetch_sparse_row(net, order, row + AHEAD)
        start, count = starts[order[row]], lengths[row] - 1
        values, columns = shift(floats_at(net.input_values), start), shift(ints_at(net.input_columns), start)
        out_values = shift(space, layer.source + row * stride)
        out_columns = as_ints(shift(space, net.staged_columns + row * stride))
        whole = count & -LANES
        for entry in range(0, whole, LANES):
            keep_rolled()
            store(out_values, entry, load(values, entry))
            store_words(out_columns, entry, load_words(columns, entry))
        real = first_lanes(count - whole)
        store(out_values, whole, load_masked(values, whole, real, 0.0))
        store_words(out_columns, whole, load_words_masked(columns, whole, real, bias_column))
        for entry in range(whole + LANES, longest, LANES):
            keep_rolled()
            store(out_values, entry, 0.0)
            store_words(out_columns, entry, bias_column)
        out_values[count] = 1.0


@inline
def _stage_expanded(net: Value, order: Value, first: int, last: int) -> None:
    """From compressed rows to dense ones."""
    layer, starts = layer_at(net.layers, 0), longs_at(net.input_starts)
    values, columns = floats_at(net.input_values), ints_at(net.input_columns)
    for row in range(first, last):
        if row + AHEAD < last:
            prefetch_sparse_row(net, order, row + AHEAD)
        out = shift(floats_at(net.workspace), layer.source + row * layer.source_stride)
        for column in range(0, layer.inputs, LANES):
            store(out, column, 0.0)
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            out[columns[entry]] = values[entry]
        out[layer.inputs] = 1.0


@inline
def prefetch_sparse_row(net: Value, order: Value, row: int) -> None:
    starts = longs_at(net.input_starts)
    prefetch(net.input_starts + 8 * order[row + AHEAD])
    for offset in range(4 * starts[order[row]], 4 * starts[order[row] + 1] + CACHE_LINE - 4, CACHE_LINE):
        keep_rolled()
        prefetch(net.input_values + offset)
        prefetch(net.input_columns + offset)


@kernel
def stage_targets(net: Value, job: Value, order: Value, first: int, last: int) -> None:
    """Targets are staged one output after another, so that the loss can work on many rows at once."""
    space, width, capacity = floats_at(net.workspace), job.split.target_width, net.capacity
    weights, targets = shift(space, net.staged_weights), shift(space, net.staged_targets)
    for row in range(first, last):
        prefetch(job.split.targets + 4 * order[row + AHEAD] * width)
        weights[row] = floats_at(job.split.row_weights)[order[row]] if job.split.row_weights else 1.0
        targets[row] = floats_at(job.split.targets)[order[row] * width]
    for output in range(1, width):
        for row in range(first, last):
            targets[output * capacity + row] = floats_at(job.split.targets)[order[row] * width + output]


@kernel
def perturb_inputs(net: Value, job: Value, key: Value, first: int, last: int) -> None:
    """Applies input noise and input dropout to the staged rows."""
    layer, space = layer_at(net.layers, 0), floats_at(net.workspace)
    rate, boost = as_floats(job.input_dropout), as_floats(1.0 / (1.0 - job.input_dropout))
    deviation = as_floats(job.input_noise)
    for row in range(first, last):
        values = shift(space, layer.source + row * layer.source_stride)
        columns = as_ints(shift(space, net.staged_columns + row * layer.source_stride))
        count = as_ints(shift(space, net.staged_lengths))[row] - 1 if net.sparse else layer.inputs
        for entry in range(0, count, LANES):
            column = load_words(columns, entry) if net.sparse else lane_numbers() + entry
            clean = load(values, entry)
            noisy = _perturbed_input(clean, _cell_bits(key, row, column), rate, boost, deviation)
            store(values, entry, where(first_lanes(count - entry), noisy, clean))
