"""Epochs, pausing, early stopping, randomness and failure in the CPU engine."""

import pickle
import signal
import threading
from dataclasses import replace

import engine_reference as reference
import numpy as np
import pytest
from engine_reference import flat, make_case, new_training
from hypothesis import given
from hypothesis import strategies as st

from fleetfit.engines.nets import blueprint
from fleetfit.engines.nets.cpu import choices
from fleetfit.engines.nets.examples import Examples, Split
from fleetfit.engines.nets.formulas import ACTIVATIONS, OPTIMIZERS, SCHEDULES
from fleetfit.engines.nets.initialize import initial_layers
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.errors import InputError
from fleetfit.records import Stop

TRAIN, VAL = np.arange(150), np.arange(150, 260)
EVERYTHING_ON = Recipe(
    epochs=6,
    batch_size=64,
    dropout=(0.2, 0.1),
    input_dropout=0.1,
    input_noise=0.1,
    averaging=1.0,
    schedule="cosine",
    patience=4,
    optimizer="nadam",
)


def trained(recipe, layers, examples, *rows, **options):
    training = new_training(recipe, layers, examples, *rows, **options)
    training.advance()
    return training


def zero_layer(inputs, outputs):
    return np.zeros((inputs, outputs), np.float32), np.zeros(outputs, np.float32)


@pytest.fixture(scope="module", params=[1.0, 0.1], ids=["dense", "sparse"])
def case(request):
    return make_case((90, 150, 20, 3), "cross_entropy", 260, density=request.param, weighted=True)


def test_one_seed_gives_one_result(case):
    first, again, other = (trained(EVERYTHING_ON, *case[:2], seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(flat(first.layers()), flat(again.layers()))
    assert not np.array_equal(flat(first.layers()), flat(other.layers()))


def test_pausing_after_every_epoch_and_batch_changes_nothing(case, monkeypatch):
    whole = trained(EVERYTHING_ON, *case[:2], TRAIN, VAL)
    monkeypatch.setattr(blueprint, "WORK_A_CALL", 1)
    paused = new_training(EVERYTHING_ON, *case[:2], TRAIN, VAL)
    for epoch in range(1, whole.epoch + 1):
        assert not paused.finished
        paused.advance(epoch)
        assert paused.epoch == epoch
    assert paused.finished
    assert np.array_equal(flat(paused.layers()), flat(whole.layers()))
    np.testing.assert_equal(paused.history, whole.history)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_change_nothing(case, threads, monkeypatch):
    monkeypatch.setattr(choices, "_WORK_A_THREAD", 1)
    alone, team = (trained(EVERYTHING_ON, *case[:2], TRAIN, VAL, threads=count) for count in (1, threads))
    assert team.job.team == threads
    assert np.array_equal(flat(alone.layers()), flat(team.layers()))
    np.testing.assert_allclose(alone.history["val_loss"], team.history["val_loss"], rtol=1e-12)


def test_a_pickled_training_goes_on_as_if_never_stopped(case):
    recipe = Recipe(epochs=2, dropout=(0.2, 0.1))
    resumed = pickle.loads(pickle.dumps(trained(recipe, *case[:2])))
    resumed.use(Split(case[1]), more_epochs=3)
    resumed.advance()
    assert np.array_equal(
        flat(resumed.layers()), flat(trained(replace(recipe, epochs=5), *case[:2]).layers())
    )


def test_history_holds_the_weighted_loss_and_accuracy(case):
    layers, examples, (X, y, weights) = case
    recipe = Recipe(learning_rate=0.0, batch_size=7)
    history = trained(recipe, layers, examples, TRAIN, VAL).history
    for prefix, rows in (("", TRAIN), ("val_", VAL)):
        right = reference.outputs(layers, "relu", X[rows]).argmax(axis=1) == y[rows]
        loss = reference.loss(layers, recipe, X[rows], y[rows], weights[rows])
        assert history[prefix + "loss"] == pytest.approx([loss], rel=1e-5)
        assert history[prefix + "accuracy"] == pytest.approx([np.average(right, weights=weights[rows])])


@pytest.mark.parametrize("min_delta", [0.0, 0.02])
def test_early_stopping_restores_the_best_weights(case, min_delta):
    layers, examples, _ = case
    free = trained(Recipe(epochs=40), layers, examples, TRAIN, VAL)
    best, best_epoch = np.inf, 0
    for epoch, loss in enumerate(free.history["val_loss"], 1):
        if loss < best - min_delta:
            best, best_epoch = loss, epoch
        if epoch - best_epoch == 3:
            break
    stopped = trained(Recipe(epochs=40, patience=3, min_delta=min_delta), layers, examples, TRAIN, VAL)
    assert (stopped.best_epoch, stopped.epoch) == (best_epoch, best_epoch + 3)
    at_best = trained(Recipe(epochs=best_epoch), layers, examples, TRAIN)
    assert np.array_equal(flat(stopped.layers()), flat(at_best.layers()))
    assert np.array_equal(stopped.outputs(VAL), at_best.outputs(VAL))


def test_the_history_grows_with_the_epochs_that_run():
    layers, examples, _ = make_case((2, 1), "squared_error", rows=4)
    training = new_training(Recipe("squared_error", epochs=10**12), layers, examples)
    training.advance(5000)
    assert len(training.history["loss"]) == 5000 and training.history["loss"].min() > 0


def test_validation_rows_never_move_the_weights(case):
    with_rows, without = (trained(Recipe(epochs=3), *case[:2], TRAIN, val) for val in (VAL, None))
    assert np.array_equal(flat(with_rows.layers()), flat(without.layers()))


def test_averaging_is_an_exponential_mean_of_the_weights(case):
    recipe = Recipe(epochs=5, batch_size=1000)
    steps = [flat(trained(replace(recipe, epochs=epochs), *case[:2]).layers()) for epochs in range(1, 6)]
    expected = np.average(steps, axis=0, weights=np.exp(np.arange(5) / 2.0))
    averaged = trained(replace(recipe, averaging=2.0), *case[:2])
    np.testing.assert_allclose(flat(averaged.layers()), expected, atol=1e-6)


def visiting_order(count, seed):
    """Each row has a weight of its own, which learns the falling rate of the step that visits the row."""
    recipe = Recipe("squared_error", optimizer="sgd", learning_rate=1e-7, batch_size=1, schedule="linear")
    examples = Examples(np.eye(count), np.ones(count))
    weights, _ = trained(recipe, [zero_layer(count, 1)], examples, seed=seed).layers()[0]
    return np.rint(count * (1 - weights[:, 0] / 2e-7)).astype(int)


@given(st.integers(1, 300), st.integers(0, 2**32 - 1))
def test_an_epoch_visits_every_row_once(count, seed):
    assert sorted(visiting_order(count, seed)) == list(range(count))


def test_shuffles_are_even():
    places = np.array([visiting_order(10, seed) for seed in range(1000)])
    counts = np.array([np.bincount(column, minlength=10) for column in places.T])
    assert counts.min() > 60 and counts.max() < 145
    assert abs(np.corrcoef(places[:, 0], places[:, 1])[0, 1] + 1 / 9) < 0.1


@pytest.mark.parametrize("where", ["dropout", "input_dropout"])
def test_dropout_drops_its_share_and_scales_the_rest(where):
    units, rate = 4000, 0.3
    recipe = Recipe("squared_error", optimizer="sgd", learning_rate=0.5)
    if where == "dropout":
        recipe, X = replace(recipe, dropout=(rate,)), np.ones((1, 1))
        layers = [(np.ones((1, units), np.float32), np.zeros(units, np.float32)), zero_layer(units, 1)]
    else:
        recipe, X, layers = replace(recipe, input_dropout=rate), np.ones((1, units)), [zero_layer(units, 1)]
    seen = trained(recipe, layers, Examples(X, np.ones(1))).layers()[-1][0]
    assert np.mean(seen == 0) == pytest.approx(rate, abs=0.03)
    np.testing.assert_allclose(seen[seen != 0], 1 / (1 - rate), rtol=1e-6)


def test_dropout_gradients_follow_the_mask():
    recipe = Recipe("squared_error", "tanh", "sgd", learning_rate=1.0, dropout=(0.5,))
    layers, examples, (X, y, _) = make_case((3, 40, 1), "squared_error", rows=1)
    after = trained(recipe, layers, examples).layers()
    mask = 2.0 * (after[1][0] != layers[1][0])

    def masked_loss(at):
        return reference.loss([at[0], (at[1][0] * mask, at[1][1])], recipe, X, y)

    expected = [reference.slope_along(step, layers, masked_loss) for step in np.eye(len(flat(layers)))]
    np.testing.assert_allclose(flat(layers) - flat(after), expected, atol=1e-5)


def test_input_noise_has_its_deviation():
    recipe = Recipe("squared_error", optimizer="sgd", learning_rate=0.5, input_noise=0.25)
    seen = trained(recipe, [zero_layer(4000, 1)], Examples(np.ones((1, 4000)), np.ones(1))).layers()[0][0]
    assert (seen.mean(), seen.std()) == pytest.approx((1.0, 0.25), abs=0.015)


def test_row_weights_count_at_a_batch_size_of_one():
    examples = Examples(np.zeros((2, 1)), np.array([0.0, 1.0]), np.array([1.0, 3.0]))
    recipe = Recipe("squared_error", optimizer="sgd", batch_size=1, epochs=1000, schedule="cosine")
    assert trained(recipe, [zero_layer(1, 1)], examples).layers()[0][1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("activation", ["relu", "linear", "elu"])
def test_a_diverging_net_stops_at_once(activation):
    layers, examples, _ = make_case((5, 30, 30, 1), "squared_error", 5000)
    recipe = Recipe("squared_error", activation, "sgd", learning_rate=1e4, batch_size=5, epochs=100)
    training = trained(recipe, layers, examples)
    assert training.diverged and training.finished and training.progress.step < 50


def test_a_last_step_that_overflows_is_divergence():
    layers, examples, _ = make_case((5, 30, 30, 1), "squared_error", 5)
    assert trained(Recipe("squared_error", "linear", learning_rate=1e20), layers, examples).diverged


def test_the_stop_flag_and_ctrl_c_end_an_endless_run(case):
    training, stop = new_training(Recipe(epochs=10**6), *case[:2]), Stop()
    threading.Timer(0.05, stop.set).start()
    training.advance(stop=stop)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        training.advance()
    assert not training.finished


# Softsign is straight nowhere: fifty of them squash any signal.
@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"softsign"}))
def test_the_automatic_start_trains_a_deep_narrow_net(activation):
    def accuracy(seed):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(2000, 20))
        layers = initial_layers((20, *generator.integers(4, 11, 50), 3), "auto", activation, seed)
        examples = Examples(X, X[:, :3].argmax(axis=1))
        return trained(Recipe(activation=activation, batch_size=10, epochs=8), layers, examples).history[
            "accuracy"
        ]

    # Fifty layers are chaotic, so one seed's result changes with the processor's rounding. Chance is a third.
    assert np.median([accuracy(seed).max() for seed in range(5)]) > (0.9 if "relu" in activation else 0.6)


@pytest.mark.parametrize(
    ("init", "deviation"),
    [("he", 0.1), ("glorot", (2 / 500) ** 0.5), ("torch", 600**-0.5), ("truncated_normal", 0.3 * 0.8796)],
)
def test_named_starts_have_their_spread(init, deviation):
    ((weights, bias),) = initial_layers((200, 300), init, std=0.3, bias=0.1)
    assert weights.dtype == np.float32 and weights.std() == pytest.approx(deviation, rel=0.02)
    assert bias.mean() == pytest.approx(0.1, abs=0.01)
    assert init != "truncated_normal" or np.abs(weights).max() <= 0.6


def test_every_schedule_stays_between_zero_and_one():
    for formula in SCHEDULES.values():
        factors = formula(np.linspace(0, 1, 101))
        assert factors.min() >= 0 and 0.9 < factors.max() <= 1 and factors[0] > 0


def test_usual_rates():
    unusual = {"sgd": 0.01, "adagrad": 0.01, "adadelta": 1, "adamax": 0.002, "nadam": 0.002}
    assert {name: Recipe(optimizer=name).rate for name in OPTIMIZERS} == dict.fromkeys(
        OPTIMIZERS, 0.001
    ) | unusual


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Recipe(activation="rellu"), "Did you mean 'relu'"),
        (lambda: Recipe(optimizer="lion"), "Unknown optimizer"),
        (lambda: Recipe(dropout=(1.0,)), "dropout must be"),
        (lambda: Recipe(learning_rate=np.nan), "learning_rate must be"),
        (lambda: Recipe(batch_size=0), "batch_size must be"),
        (lambda: initial_layers((3, 0, 2)), "width must be"),
        (lambda: initial_layers((3, 10**5, 10**5, 2)), "Too many weights"),
        (lambda: initial_layers((3, 2), [zero_layer(2, 3)]), "inputs × outputs"),
        (lambda: Examples(np.ones((3, 2)), np.ones(4)), "3 rows of inputs but 4 targets"),
        (
            lambda: new_training(Recipe(), [zero_layer(2, 2)], Examples(np.eye(2), np.ones(2)), [2]),
            "Row numbers",
        ),
        (
            lambda: new_training(Recipe(), [zero_layer(3, 2)], Examples(np.eye(2), np.ones(2))),
            "takes 3 inputs",
        ),
    ],
)
def test_bad_settings_name_their_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("shuffle", [True, False])
def test_long_epochs_visit_each_row_once_in_training_and_in_validation(shuffle):
    targets = np.random.default_rng(0).normal(size=30_000) ** 3
    examples, rows = Examples(np.zeros((len(targets), 1)), targets), np.arange(len(targets))
    recipe = Recipe("squared_error", learning_rate=0.0, batch_size=37, epochs=2, shuffle=shuffle)
    history = trained(recipe, [zero_layer(1, 1)], examples, rows[::2], rows[1::2]).history
    assert history["loss"] == pytest.approx([np.mean(targets[::2] ** 2)] * 2, rel=1e-6)
    assert history["val_loss"] == pytest.approx([np.mean(targets[1::2] ** 2)] * 2, rel=1e-6)
