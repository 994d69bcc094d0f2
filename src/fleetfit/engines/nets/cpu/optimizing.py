"""The optimizers, as flat loops over a run of weights."""

from typing import Any

from fleetfit.engines.nets.cpu.jit import inline, keep_apart, keep_rolled, kernel, kernel_for, switch
from fleetfit.engines.nets.cpu.memory import load, shift, store
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.vector_math import on_scalars, on_vectors
from fleetfit.engines.nets.cpu.vectors import as_floats
from fleetfit.engines.nets.formulas import SCHEDULES, optimizers
from fleetfit.engines.nets.formulas.primitives import Value

_decayed = on_vectors(optimizers.decayed)


def _optimizer_loop(formula: Any, states: int) -> Any:
    @kernel_for(formula)
    def optimize_run(job: Value, factors: Value, weights: Value, gradients: Value, count: int) -> None:
        keep_apart()
        firsts, seconds = shift(weights, job.plane), shift(weights, 2 * job.plane)
        rate, a, b, c = (
            as_floats(factors[0]),
            as_floats(factors[1]),
            as_floats(factors[2]),
            as_floats(factors[3]),
        )
        coupled, shrink = as_floats(job.coupled_decay), as_floats(1.0 - factors[0] * job.decoupled_decay)
        fade = as_floats(job.fade)
        for i in range(0, count, LANES):
            keep_rolled()
            weight, gradient = _decayed(load(weights, i), load(gradients, i), coupled, shrink)
            first = load(firsts, i) if states > 0 else gradient
            second = load(seconds, i) if states > 1 else gradient
            change, first, second = formula(gradient, first, second, a, b, c, fade)
            store(weights, i, weight - rate * change)
            if states > 0:
                store(firsts, i, first)
            if states > 1:
                store(seconds, i, second)

    return optimize_run


_optimize = switch([_optimizer_loop(on_vectors(rule.update), rule.states) for rule in optimizers.RULES])
_factors = switch([on_scalars(rule.factors) for rule in optimizers.RULES])
_schedule = switch([on_scalars(formula) for formula in SCHEDULES.values()])


@inline
def optimize(job: Value, factors: Value, weights: Value, gradients: Value, count: int) -> None:
    _optimize(job.rule, job, factors, weights, gradients, count)


@inline
def step_factors(job: Value) -> tuple[float, float, float, float]:
    return job.step_rate, job.factor_a, job.factor_b, job.factor_c


@kernel
def set_step_factors(job: Value, progress: Value) -> None:
    done = (progress.epoch + progress.cursor / job.split.train_count) / job.schedule_epochs
    job.step_rate = job.rate * _schedule(job.schedule, min(done, 1.0))
    factors = _factors(job.rule, progress.step + 1.0, job.momentum, job.log_beta2, progress.carry)
    job.factor_a, job.factor_b, job.factor_c, progress.carry = factors
