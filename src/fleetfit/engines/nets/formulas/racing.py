"""The metrics that an engine computes by itself, and the rule that gives a fit up. Higher is better."""

from fleetfit.engines.nets.formulas.primitives import Value, absolute, log, maximum, minimum, sqrt, where

METRICS = ("accuracy", "log_loss", "mae", "mse", "rmse", "r2")  # a kernel knows one by its position here
ACCURACY, LOG_LOSS, MAE, MSE, RMSE, R2 = range(len(METRICS))
TINY = 2.0**-52


def class_term(metric: Value, chance: Value, is_right: Value) -> Value:
    """One row's part of the score, from the probability of its label and whether that was the highest."""
    return where(metric == ACCURACY, is_right, log(minimum(maximum(chance, TINY), 1.0 - TINY)))


def error_term(metric: Value, prediction: Value, floor: Value, truth: Value) -> Value:
    error = maximum(prediction, floor) - truth
    return -where(metric == MAE, absolute(error), error * error)


def score_of(metric: Value, mean_term: Value, variance: Value) -> Value:
    root, share = -sqrt(absolute(mean_term)), 1.0 + mean_term / variance
    return where(metric == RMSE, root, where(metric == R2, share, mean_term))


def falls_behind(
    score: Value, earlier: Value, bar: Value, reach: Value, margin: Value, goal: Value, is_settled: Value
) -> Value:
    """Whether a fit trails the `bar`, and `reach` times its last gain would not take it to the `goal`.

    Both must hold, so that a slow starter that is still improving goes on. Until the race `is_settled`, so
    does one whose score lies flat, as accuracy can while a model gathers speed.
    """
    forecast = score + maximum(score - earlier, 0.0) * reach
    return (score + margin < bar) & (forecast < goal) & ((score != earlier) | (is_settled != 0))
