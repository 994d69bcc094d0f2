"""The weight update. Each piece of the gradient is used while in the first-level cache, and never kept."""

from typing import Any

from fleetfit.nets.cpu.jit import inline, kernel, switch
from fleetfit.nets.cpu.memory import as_ints, floats_at, load, shift, store
from fleetfit.nets.cpu.products import (
    multiply_transposed,
    panel_offset,
    panel_width,
    sparse_gradient,
    vectors_in,
)
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.target import LANES, PANEL, QUAD
from fleetfit.nets.cpu.vector_math import on_scalars, on_vectors
from fleetfit.nets.cpu.vectors import as_floats
from fleetfit.nets.formulas import SCHEDULES, optimizers
from fleetfit.nets.formulas.primitives import Value

# A piece of the gradient fills about half the first-level cache. A sparse panel that is not much larger is
# better left whole, since each piece has to find its own entries in every row.
_PIECE_FLOATS = 6144
GRADIENT_FLOATS = 13312
# How many rows fit, by a panel's width in quads. A multiple of four rows is a whole number of vectors.
_GRADIENT_ROWS = (0, *(_PIECE_FLOATS // width & -4 for width in range(QUAD, PANEL + 1, QUAD)))

_decayed = on_vectors(optimizers.decayed)


def _optimizer_loop(formula: Any, states: int) -> Any:
    @kernel
    def optimize(job: Value, weights: Value, gradients: Value, count: int) -> None:
        firsts, seconds = shift(weights, job.plane), shift(weights, 2 * job.plane)
        a, b, c = as_floats(job.factor_a), as_floats(job.factor_b), as_floats(job.factor_c)
        rate, coupled = as_floats(job.step_rate), as_floats(job.coupled_decay)
        shrink = as_floats(1.0 - job.step_rate * job.decoupled_decay)
        for i in range(0, count, LANES):
            weight, gradient = _decayed(load(weights, i), load(gradients, i), coupled, shrink)
            first = load(firsts, i) if states > 0 else gradient
            second = load(seconds, i) if states > 1 else gradient
            change, first, second = formula(gradient, first, second, a, b, c)
            store(weights, i, weight - rate * change)
            if states > 0:
                store(firsts, i, first)
            if states > 1:
                store(seconds, i, second)

    return optimize


_optimize = switch([_optimizer_loop(on_vectors(rule.update), rule.states) for rule in optimizers.RULES])
_factors = switch([on_scalars(rule.factors) for rule in optimizers.RULES])
_schedule = switch([on_scalars(formula) for formula in SCHEDULES.values()])


@kernel
def set_step_factors(job: Value, progress: Value) -> None:
    done = (progress.epoch + progress.cursor / job.train_count) / job.schedule_epochs
    job.step_rate = job.rate * _schedule(job.schedule, min(done, 1.0))
    factors = _factors(job.rule, progress.step + 1.0, job.momentum, progress.carry)
    job.factor_a, job.factor_b, job.factor_c, progress.carry = factors


@kernel
def update_weights(net: Value, job: Value, scratch: Value, batch: int, member: int) -> None:
    """Small layers lie side by side, so their gradients pile up and the optimizer takes them in one run."""
    weights = floats_at(job.weights)
    start = end = 0  # the weights whose gradients are in `scratch`
    for index in range(net.layer_count):
        layer, sparse, column = layer_at(net.layers, index), index == 0 and net.sparse != 0, 0
        while column < layer.outputs:
            width = panel_width(layer.outputs, column)
            row, last = _share_of_panel(layer, column, sparse, member, job.team)
            while row < last:
                whole = sparse and last * width <= GRADIENT_FLOATS
                rows = last if whole else min(_GRADIENT_ROWS[width // QUAD], last - row)
                place, size = panel_offset(layer, column) + row * width, vectors_in(rows * width) * LANES
                if place != end or end + size - start > _PIECE_FLOATS:
                    _optimize(job.rule, job, shift(weights, start), scratch, end - start)
                    start = place
                end, gradient = place + size, shift(scratch, place - start)
                if sparse:
                    cursors = as_ints(shift(scratch, GRADIENT_FLOATS + LANES))
                    sparse_gradient(net, gradient, cursors, column, batch, row, row + rows, width)
                else:
                    store(gradient, size - LANES, 0.0)
                    _dense_gradient(net, layer, gradient, column, batch, row, rows, width)
                row += rows
            column += PANEL
    _optimize(job.rule, job, shift(weights, start), scratch, end - start)


@inline
def _share_of_panel(layer: Value, column: int, sparse: bool, member: int, team: int) -> tuple[int, int]:
    """One member's rows of a panel. A sparse layer is read in order, so its panels are handed out whole."""
    rows = layer.inputs + 1
    if team == 1:
        return 0, rows
    if sparse:
        return 0, rows if column // PANEL % team == member else 0
    share = ((rows + team - 1) // team + 3) & -4
    return member * share, min(rows, (member + 1) * share)


@inline
def _dense_gradient(
    net: Value, layer: Value, out: Value, column: int, batch: int, first: int, rows: int, width: int
) -> None:
    space = floats_at(net.workspace)
    source, deltas = shift(space, layer.source + first), shift(space, layer.deltas + column)
    multiply_transposed(
        out, width, source, layer.source_stride, deltas, layer.stride, rows, vectors_in(width), batch
    )
