import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from fleetfit.errors import InputError
from fleetfit.evaluate.metrics import find_metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.evaluate.scoring import Scoring


def _of_labels(function, **options):
    def reference(truth, probabilities, weights):
        average = (
            {} if probabilities.shape[1] == 2 or "zero_division" not in options else {"average": "macro"}
        )
        return function(truth, probabilities.argmax(axis=1), sample_weight=weights, **average | options)

    return reference


def _of_probabilities(function, **options):
    def reference(truth, probabilities, weights):
        given = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
        return function(truth, given, sample_weight=weights, **options)

    return reference


def _brier(truth, probabilities, weights):
    """The sum over the classes, halved for two."""
    by_class = [
        metrics.brier_score_loss(truth == label, chances, sample_weight=weights)
        for label, chances in enumerate(probabilities.T)
    ]
    return by_class[1] if len(by_class) == 2 else sum(by_class)


OF_CLASSES = {
    "accuracy": _of_labels(metrics.accuracy_score),
    "balanced_accuracy": _of_labels(metrics.balanced_accuracy_score),
    "f1": _of_labels(metrics.f1_score, zero_division=0),
    "f1_macro": _of_labels(metrics.f1_score, average="macro", zero_division=0),
    "precision": _of_labels(metrics.precision_score, zero_division=0),
    "recall": _of_labels(metrics.recall_score, zero_division=0),
    "matthews_corrcoef": _of_labels(metrics.matthews_corrcoef),
    "log_loss": _of_probabilities(metrics.log_loss),
    "brier": _brier,
    "average_precision": _of_probabilities(metrics.average_precision_score),
    "auc": _of_probabilities(metrics.roc_auc_score, multi_class="ovr"),
}
OF_VALUES = {
    "rmse": metrics.root_mean_squared_error,
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "median_absolute_error": metrics.median_absolute_error,
}


@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 4), is_weighted=st.booleans())
def test_metrics_of_classes_equal_scikit_learns(seed, n_classes, is_weighted):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.arange(25) % n_classes)
    probabilities = random.integers(1, 5, (25, n_classes)).astype(float)  # with ties
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    weights = random.random(25) if is_weighted else None
    for name, reference in OF_CLASSES.items():
        expected = reference(truth, probabilities, weights)
        assert find_metric(name).value(truth, probabilities, weights) == pytest.approx(expected, abs=1e-12), (
            name
        )


@given(seed=st.integers(0, 10**6), shape=st.sampled_from([(9,), (9, 3)]), is_weighted=st.booleans())
def test_metrics_of_values_equal_scikit_learns(seed, shape, is_weighted):
    random = np.random.default_rng(seed)
    truth, values = random.normal(size=(2, *shape))
    weights = random.random(9) if is_weighted else None
    for name, reference in OF_VALUES.items():
        expected = reference(truth, values, sample_weight=weights)
        assert find_metric(name).value(truth, values, weights) == pytest.approx(expected, abs=1e-12), name


def test_losses_are_negated_under_every_name():
    truth, values = np.array([0.0, 0.0]), np.array([2.0, 2.0])
    for name in ("rmse", "neg_root_mean_squared_error", "max_error", "neg_max_error"):
        metric = find_metric(name)
        assert (metric.value(truth, values), metric.score(truth, values)) == (2, -2)


@pytest.mark.parametrize(
    ("classes", "named", "positive"),
    [
        (["fraud", "legit"], "fraud", "fraud"),
        (["Yes", "no"], None, "Yes"),
        (["a", "b"], None, "b"),
        ([1, 2], None, 1),
    ],
)
def test_the_positive_class(classes, named, positive):
    random, classes = np.random.default_rng(0), np.array(classes)
    truth, probabilities = random.integers(2, size=30), random.dirichlet([1, 1], 30)
    predictions, is_positive = Predictions(probabilities, classes), classes[truth] == positive
    chances = probabilities[:, classes == positive][:, 0]
    for name, expected in (
        ("f1", metrics.f1_score(is_positive, chances > 0.5)),
        ("average_precision", metrics.average_precision_score(is_positive, chances)),
        ("auc", metrics.roc_auc_score(is_positive, chances)),
    ):
        assert find_metric(name, named).value(truth, predictions) == pytest.approx(expected)


def test_a_misspelt_metric_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        Scoring.of("acuracy")
