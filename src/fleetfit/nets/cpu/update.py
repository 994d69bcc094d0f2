"""The weight update. Each piece of the gradient is used while in the first-level cache, and never kept."""

from typing import Any

from fleetfit.nets.cpu.jit import inline, kernel, switch
from fleetfit.nets.cpu.memory import as_ints, floats_at, load, shift, store
from fleetfit.nets.cpu.products import multiply, panel_offset, panel_vectors, sparse_gradient
from fleetfit.nets.cpu.structs import layer_at
from fleetfit.nets.cpu.target import LANES, PANEL, PANEL_VECTORS
from fleetfit.nets.cpu.vector_math import on_scalars, on_vectors
from fleetfit.nets.cpu.vectors import as_floats
from fleetfit.nets.formulas import SCHEDULES, optimizers
from fleetfit.nets.formulas.primitives import Value

GRADIENT_FLOATS = 6144
_GRADIENT_ROWS = (0, *(GRADIENT_FLOATS // (vectors * LANES) for vectors in range(1, PANEL_VECTORS + 1)))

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
    """A team shares a dense layer by inputs, and a sparse one, whose rows are read in order, by panels."""
    for index in range(net.layer_count):
        layer, sparse = layer_at(net.layers, index), index == 0 and net.sparse != 0
        first, last = 0, layer.inputs + 1
        if job.team > 1 and not sparse:
            first, last = last * member // job.team, last * (member + 1) // job.team
        for column in range(0, layer.outputs, PANEL):
            if not sparse or column // PANEL % job.team == member:
                _update_panel(net, job, layer, scratch, batch, column, first, last, sparse)


@inline
def _update_panel(
    net: Value,
    job: Value,
    layer: Value,
    gradient: Value,
    batch: int,
    column: int,
    first: int,
    last: int,
    sparse: bool,
) -> None:
    space, vectors = floats_at(net.workspace), panel_vectors(layer.outputs, column)
    width, deltas = vectors * LANES, shift(space, layer.deltas + column)
    while first < last:
        rows = min(_GRADIENT_ROWS[vectors], last - first)
        if sparse:
            cursors = as_ints(shift(gradient, GRADIENT_FLOATS))
            sparse_gradient(net, gradient, cursors, deltas, batch, first, first + rows, vectors)
        else:
            source = shift(space, layer.source + first)
            multiply(
                gradient,
                width,
                source,
                1,
                layer.source_stride,
                deltas,
                layer.stride,
                rows,
                vectors,
                batch,
                False,
            )
        weights = shift(floats_at(job.weights), panel_offset(layer, column) + first * width)
        _optimize(job.rule, job, weights, gradient, rows * width)
        first += rows
