import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, make_friedman1
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

from fleetfit import NetClassifier, NetRegressor
from fleetfit.errors import DivergedError, InputError

X, y = load_iris(return_X_y=True)


def small(**params):
    return NetClassifier(**{"hidden": (8,), "epochs": 5, "random_state": 0} | params)


def assert_same_weights(net, other):
    for ours, theirs in zip(net.coefs_ + net.intercepts_, other.coefs_ + other.intercepts_, strict=True):
        assert_array_equal(ours, theirs)


@parametrize_with_checks([NetClassifier(), NetRegressor()])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("net_type", [NetClassifier, NetRegressor])
def test_a_plain_fit_is_pytorch_s_computation(net_type):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    init = [(random.normal(0, 0.3, shape), random.normal(0, 0.1, shape[1])) for shape in [(4, 7), (7, 3)]]
    target = y if net_type is NetClassifier else random.normal(5, 2, (len(X), 3))
    plain = {"shuffle": False, "preprocess": None, "patience": None}
    net = net_type((7,), init=init, batch_size=16, epochs=2, **plain).fit(X, target)

    parameters = [torch.tensor(array, requires_grad=True) for layer in init for array in layer]
    optimizer = torch.optim.Adam(parameters)
    loss = torch.nn.CrossEntropyLoss() if net_type is NetClassifier else torch.nn.MSELoss()
    for inputs, targets in 2 * list(
        zip(torch.tensor(X).split(16), torch.tensor(target).split(16), strict=True)
    ):
        optimizer.zero_grad()
        loss(
            (inputs @ parameters[0] + parameters[1]).relu() @ parameters[2] + parameters[3], targets
        ).backward()
        optimizer.step()
    for weights, expected in zip(net.coefs_, parameters[::2], strict=True):
        assert_allclose(weights, expected.detach(), atol=1e-5)


def test_defaults_learn_images_and_quantities():
    images, digits = load_digits(return_X_y=True)
    train, test, train_digits, test_digits = train_test_split(
        images.reshape(-1, 8, 8), digits, random_state=0
    )
    assert NetClassifier(random_state=0).fit(train, train_digits).score(test, test_digits) > 0.95
    inputs, values = make_friedman1(1200, noise=0.5, random_state=0)
    inputs, values = inputs * 1e4 + 1e9, values * 1e5 + 1e8
    assert (
        NetRegressor(random_state=0).fit(inputs[:900], values[:900]).score(inputs[900:], values[900:]) > 0.9
    )


def test_a_raw_frame_with_gaps_text_and_dates():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "colour": random.choice(["red", "blue", None], 600),
            "size": np.where(random.random(600) < 0.3, np.nan, random.normal(size=600)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(700, size=600), "D"),
        }
    )
    value = 3.0 * frame["colour"].isna() + 2 * frame["size"].isna() + 4 * (frame["day"].dt.day_of_week > 4)
    net = NetRegressor((32,), random_state=0).fit(frame[:500], value[:500])
    assert net.score(frame[500:].iloc[:, ::-1], value[500:]) > 0.97
    assert np.isfinite(net.predict(frame.assign(colour="green", size=None))).all()
    assert net.feature_names_in_.tolist() == ["colour", "size", "day"]


def test_early_stopping_restores_the_best_weights():
    noisy = np.where(np.arange(len(y)) % 4 == 0, 2 - y, y)
    net = small(hidden=(64,), epochs=500, patience=4, learning_rate=0.02)
    net.fit(X[::2], noisy[::2], X_val=X[1::2], y_val=y[1::2])
    losses = net.history_["val_loss"]
    assert len(losses) == net.n_epochs_ == net.best_epoch_ + 4 == np.argmin(losses) + 5
    assert log_loss(y[1::2], net.predict_proba(X[1::2])) == pytest.approx(losses.min(), rel=1e-4)


def test_validation_rows_shape_neither_the_preprocessing_nor_the_weights():
    alone = small(patience=None).fit(X, y)
    watched = small(patience=None).fit(X, y, X_val=X * 100, y_val=y)
    assert_same_weights(alone, watched)
    assert set(watched.history_) - set(alone.history_) == {"val_loss", "val_accuracy"}


@pytest.mark.parametrize("keyword", ["groups", "times"])
def test_rows_held_back_honour_groups_and_time(keyword):
    blocks = np.arange(200) // 20
    frame = pd.DataFrame({"block": pd.Categorical(blocks)})
    net = small().fit(frame, np.arange(200) % 2, **{keyword: blocks})
    assert len(net.coefs_[0]) == 9  # the block held back never became an input


def test_one_seed_gives_one_result():
    assert_same_weights(small(dropout=0.2).fit(X, y), small(dropout=0.2).fit(X, y))
    assert not np.array_equal(small().fit(X, y).coefs_[0], small(random_state=1).fit(X, y).coefs_[0])


def test_sparse_and_dense_inputs_agree():
    thin = np.where(np.random.default_rng(0).random(X.shape) < 0.3, X, 0)
    dense, compressed = (small(preprocess=None).fit(each, y) for each in (thin, sparse.coo_matrix(thin)))
    assert_allclose(dense.predict_proba(sparse.csr_array(thin)), compressed.predict_proba(thin), atol=1e-5)


@pytest.mark.parametrize("offset", [0, 1e7])
def test_predictions_are_those_of_coefs_on_the_scaled_rows_on_any_number_of_threads(offset):
    net = NetRegressor((2048,), epochs=1, patience=None, random_state=0).fit(X + offset, y)
    rows = np.tile(X, (150, 1))
    hidden = ((X - X.mean(axis=0)) / X.std(axis=0) @ net.coefs_[0] + net.intercepts_[0]).clip(0)
    expected = (hidden @ net.coefs_[1] + net.intercepts_[1])[:, 0] * y.std() + y.mean()
    one, two = (net.set_params(n_jobs=n_jobs).predict(rows + offset) for n_jobs in (1, 2))
    assert_allclose(one[-150:], expected, atol=1e-5)
    assert_array_equal(one, two)


def test_a_one_hot_target_is_labels():
    one_hot = np.eye(3)[y]
    net = small().fit(X, one_hot)
    assert_same_weights(net, small().fit(X, y))
    assert net.score(X, one_hot) == net.score(X, y)


def test_balanced_class_weights_find_a_rare_class():
    random = np.random.default_rng(0)
    rare = random.random(2000) < 0.03
    inputs = random.normal(size=(2000, 1)) + 1.5 * rare[:, None]
    nets = [small(epochs=40, class_weight=each).fit(inputs, rare) for each in (None, "balanced")]
    plain, balanced = (recall_score(rare, net.predict(inputs)) for net in nets)
    assert plain < 0.3 and balanced > 0.6


def test_partial_fit_goes_on_like_one_fit_even_across_a_pickle():
    settings = {"shuffle": False, "patience": None, "epochs": 3}
    stepwise = small(**settings).partial_fit(X, y)
    stepwise = pickle.loads(pickle.dumps(stepwise)).partial_fit(X, y).partial_fit(X, y)
    assert_same_weights(stepwise, small(**settings).fit(X, y))
    assert stepwise.n_epochs_ == 3


def test_partial_fit_heeds_classes_an_earlier_fit_and_new_settings():
    net = small().partial_fit(X[:50], y[:50], classes=[0, 1, 2])
    assert net.predict_proba(X).shape == (150, 3)
    with pytest.raises(InputError, match="label 7"):
        net.partial_fit(X[:1], [7])
    before = net.fit(X, y).coefs_[0].copy()
    assert net.set_params(learning_rate=1e-9).partial_fit(X, y).n_epochs_ == 6
    assert_allclose(net.coefs_[0], before, atol=1e-6)


def test_a_diverging_net_says_so_and_is_not_fitted():
    net = NetRegressor(optimizer="sgd", learning_rate=1e3, random_state=0)
    with pytest.raises(DivergedError, match="diverged"):
        net.fit(X, y)
    assert not hasattr(net, "coefs_")


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"activation": "rleu"}, "'relu'"),
        ({"optimizer": "adamm"}, "'adam'"),
        ({"init": "xavier!"}, "init"),
        ({"scaling": "robst"}, "'robust'"),
        ({"device": "tpu"}, "device"),
        ({"hidden": (8, 0)}, "hidden"),
        ({"hidden": "big"}, "hidden"),
        ({"dropout": (0.1, 0.2)}, "dropout"),
        ({"dropout": 1.0}, "dropout"),
        ({"batch_size": "all"}, "batch_size"),
        ({"validation_fraction": 1}, "validation_fraction"),
        ({"embedding_bins": -1}, "embedding_bins"),
        ({"class_weight": {5: 2}}, "class_weight 5"),
        ({"class_weight": {0: -2}}, "class_weight"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_a_bad_setting_is_named(params, cause):
    with pytest.raises(InputError, match=cause):
        small(**params).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": X, "y": y[:-1]}, "150 rows and y has 149"),
        ({"X": X, "y": np.where(np.arange(150) == 3, np.nan, y)}, "missing.*row 3"),
        ({"X": X * np.inf, "y": y}, "infinite"),
        ({"X": X, "y": y, "X_val": X}, "y_val"),
        ({"X": X, "y": y, "X_val": X, "y_val": y[:5]}, "X_val has 150 rows"),
    ],
)
def test_bad_data_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        small().fit(**arguments)


@pytest.mark.parametrize("classes", [2, 300])
def test_predictions_made_in_blocks_are_those_of_small_batches(classes):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(20_000, 5)), np.arange(20_000) % classes
    net = NetClassifier((8,), epochs=1, n_jobs=2, random_state=0).fit(X, y)
    expected = np.concatenate([net.predict_proba(part) for part in np.split(X, 40)])
    assert np.array_equal(net.predict_proba(X), expected)
    assert np.array_equal(expected[np.arange(len(X)), net.predict(X)], expected.max(axis=1))
