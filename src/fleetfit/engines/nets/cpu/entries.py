"""The functions that Python calls. Each takes only integers (addresses and counts), so each compiles once."""

import math

from fleetfit.engines.nets.cpu import epochs, members
from fleetfit.engines.nets.cpu.memory import doubles_at, floats_at, ints_at, longs_at, shift
from fleetfit.engines.nets.cpu.passes import set_bias_inputs
from fleetfit.engines.nets.cpu.structs import SCORING, layer_at, member_at, net_at
from fleetfit.engines.nets.cpu.threads import flush_denormals, restore_mode


def prepare(table: int, count: int) -> int:
    """`table` lists the addresses of members."""
    for index in range(count):
        members.prepare(longs_at(table)[index])
    return 0


def train(table: int, count: int, workspace: int, thread: int) -> int:
    """Takes each member in turn to its `until_epoch`, or through its `batches_a_call`. Teams do not race."""
    mode = flush_denormals()
    for index in range(count):
        member = member_at(longs_at(table)[index], 0)
        members.enter(member, workspace)
        if thread == 0:
            member.job.batches_left = member.job.batches_a_call
        while True:
            epochs.train(member.net, member.job, member.progress, thread)
            if member.progress.phase != SCORING:
                break
            members.judge(member)
    restore_mode(mode)
    return 0


def predict(net_address: int, weights: int, order: int, count: int, out_address: int, softmax: int) -> int:
    """Writes the float64 outputs of `count` rows. Returns 1 if all of them are finite."""
    mode = flush_denormals()
    net, out, finite = net_at(net_address, 0), doubles_at(out_address), True
    layer, space = layer_at(net.layers, net.layer_count - 1), floats_at(net.workspace)
    set_bias_inputs(net, min(count, net.capacity))
    for start in range(0, count, net.capacity):
        rows = min(net.capacity, count - start)
        members.predict_batch(net, weights, shift(ints_at(order), start), rows, softmax != 0)
        for row in range(rows):
            values, total = shift(space, layer.values + row * layer.stride), 0.0
            for output in range(layer.outputs):
                total += values[output]
            finite &= math.isfinite(total)
            share = 1.0 / total if softmax else 1.0
            for output in range(layer.outputs):
                out[(start + row) * layer.outputs + output] = values[output] * share
    restore_mode(mode)
    return finite


def compress(dense: int, rows: int, width: int, starts: int, columns: int, values: int) -> int:
    """Appends dense rows to a CSR matrix with one spare entry. `starts` points at the first row's start."""
    row_starts, out_columns, out_values = longs_at(starts), ints_at(columns), floats_at(values)
    count = row_starts[0]
    for row in range(rows):
        source = shift(floats_at(dense), row * width)
        for column in range(width):
            # Always writing, and moving on only after a non-zero, leaves no branch to mispredict.
            value = source[column]
            out_values[count], out_columns[count] = value, column
            count += value != 0
        row_starts[row + 1] = count
    return count
