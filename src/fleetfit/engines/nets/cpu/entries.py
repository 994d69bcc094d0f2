"""The functions that Python calls. Each takes only integers (addresses and counts), so each compiles once."""

import math

from fleetfit.engines.nets.cpu import epochs
from fleetfit.engines.nets.cpu.jit import variable
from fleetfit.engines.nets.cpu.memory import doubles_at, floats_at, ints_at, longs_at, shift
from fleetfit.engines.nets.cpu.passes import forward, set_bias_inputs
from fleetfit.engines.nets.cpu.scoring import exponentiate_outputs
from fleetfit.engines.nets.cpu.staging import stage_inputs
from fleetfit.engines.nets.cpu.structs import job_at, layer_at, net_at, progress_at
from fleetfit.engines.nets.cpu.threads import flush_denormals, restore_mode


def train(net: int, job: int, progress: int, member: int) -> int:
    mode = flush_denormals()
    epochs.train(net_at(net, 0), job_at(job, 0), progress_at(progress, 0), member)
    restore_mode(mode)
    return 0


def predict(net_address: int, weights: int, order: int, count: int, out_address: int, softmax: int) -> int:
    """Writes the float64 outputs of `count` rows. Returns 1 if all of them are finite."""
    mode = flush_denormals()
    net, out, finite = net_at(net_address, 0), doubles_at(out_address), True
    layer, space = layer_at(net.layers, net.layer_count - 1), floats_at(net.workspace)
    zero = variable(0)
    set_bias_inputs(net, min(count, net.capacity))
    for start in range(0, count, net.capacity):
        rows = min(net.capacity, count - start)
        stage_inputs(net, shift(ints_at(order), start), zero, rows)
        forward(net, floats_at(weights), shift(space, net.scratch), zero, rows, (zero, zero))
        if softmax:
            exponentiate_outputs(net, shift(space, net.scratch), rows)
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
