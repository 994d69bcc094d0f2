import numpy as np
import pytest
from scipy import signal, special, stats

from fleetfit.data.dataset import Dataset
from fleetfit.evaluate.metrics import METRICS, find_metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.workflows.assessment import HoldoutEvaluator

TWO = np.arange(2)


def interval(name, y_true, predictions, **structure):
    return HoldoutEvaluator(
        find_metric(name), Dataset(None, y_true, **structure), predictions.classes
    ).interval(predictions)


def of_errors(name, errors, **structure):
    return interval(name, np.zeros(len(errors)), Predictions(errors, None), **structure)


def of_chances(chances):
    return Predictions(np.column_stack([1 - chances, chances]), TWO)


def coverage(intervals, true):
    return np.mean([low <= true <= high for low, high in intervals])


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n_rows", [2, 12, 40])
def test_accuracy_covers_whatever_its_true_value(n_rows):
    hits = np.arange(n_rows + 1)
    ends = np.array(
        [interval("accuracy", np.ones(n_rows, int), of_chances(1.0 * (hits[:-1] < k))) for k in hits]
    )
    assert ends[1] == pytest.approx(tuple(stats.binomtest(1, n_rows).proportion_ci()))
    true = np.linspace(0, 1, 1001)[:, None]
    covers = (ends[:, 0] <= true) & (true <= ends[:, 1])
    assert (stats.binom.pmf(hits, n_rows, true) * covers).sum(axis=1).min() >= 0.95


@pytest.mark.parametrize(("n_rows", "found"), [(200, 0), (200, 4), (200, 6), (100_000, 4)])
def test_the_recall_of_six_positives_is_a_share_of_six(n_rows, found):
    rows = np.arange(n_rows)
    ends = interval("recall", 1 * (rows < 6), of_chances(np.where(rows < found, 0.9, 0.1)))
    assert ends == pytest.approx(tuple(stats.binomtest(found, 6).proportion_ci()), abs=0.08)


def test_log_normal_errors_are_covered(random):
    assert coverage((of_errors("rmse", random.lognormal(size=60)) for _ in range(100)), np.e) >= 0.9


@pytest.mark.parametrize("name", [name for name, metric in METRICS.items() if metric.needs != "values"])
def test_rows_without_a_mistake_allow_for_some(name):
    y_true = np.arange(1000) % 2
    predictions = of_chances(np.where(y_true ^ (np.arange(1000) >= 970), 0.999, 0.001))
    low, high = interval(name, y_true[:60], predictions.take(np.arange(60)))
    assert 0 <= low < find_metric(name).value(y_true, predictions) < high <= 1


@pytest.mark.parametrize(("n_rows", "slack"), [(400, 0.25), (100_000, 0.15)])
def test_the_bootstrap_of_a_mean_agrees_with_its_standard_error(random, n_rows, slack):
    errors = random.uniform(1, 3, n_rows)
    half = 1.96 * stats.sem(errors)
    assert of_errors("mae", errors) == pytest.approx(
        errors.mean() + np.array([-half, half]), abs=slack * half
    )


def test_one_large_error_among_many_rows_is_not_thinned_away(random):
    errors = np.append(random.normal(size=100_000), 1000)
    low, high = of_errors("mse", errors)
    assert 0 < low < 3 and high > 30


def test_rows_that_err_together_widen_the_interval(random):
    groups = random.permutation(np.repeat(np.arange(100), 25))
    errors = random.uniform(1, 3, 100)[groups]
    plain = np.ptp(of_errors("mae", errors))
    assert np.ptp(of_errors("mae", errors, groups=groups)) == pytest.approx(5 * plain, rel=0.3)
    assert np.ptp(of_errors("mae", errors, times=groups)) > 3 * plain


def test_too_little_to_go_on_gives_no_interval(random):
    errors, rows = random.normal(size=200), np.arange(200)
    assert of_errors("rmse", errors[:12]) is None
    assert of_errors("rmse", errors, weights=np.where(rows < 5, 1000.0, 1.0)) is None
    assert of_errors("rmse", errors, groups=rows % 4) is None
    assert of_errors("rmse", errors, times=rows % 4) is None
    assert of_errors("rmse", signal.lfilter([1], [1, -0.98], errors), times=rows) is None
    assert of_errors("rmse", np.zeros(200)) is None
    assert interval("auc", 1 * (rows < 1), of_chances(special.expit(errors))) is None


def test_a_scorer_without_weights_gives_no_interval(random):
    assert of_errors("max_error", random.normal(size=90)) is None
    predictions = Predictions(random.dirichlet(np.ones(3), 90), np.arange(3))
    assert interval("roc_auc_ovo", np.arange(90) % 3, predictions) is None


@pytest.mark.parametrize("name", [*METRICS, "median_absolute_error", "matthews_corrcoef"])
def test_sixty_ordinary_rows_get_an_interval_around_the_score(random, name):
    x, noise = random.normal(size=(2, 60))
    metric = find_metric(name)
    if metric.needs == "values" or "error" in name:
        y_true, predictions = x + noise, Predictions(x, None)
    else:
        y_true, predictions = 1 * (x + noise > 0), of_chances(special.expit(2 * x))
    low, high = interval(name, y_true, predictions)
    assert -np.inf < low < metric.value(y_true, predictions) < high < np.inf


def test_the_same_rows_get_the_same_interval(random):
    errors = random.normal(size=(100, 3))
    first, second = (interval("rmse", np.zeros((100, 3)), Predictions(errors, None)) for _ in range(2))
    assert first == second is not None


def test_with_many_classes_few_resamples_still_give_the_standard_error():
    random, classes = np.random.default_rng(0), np.arange(500)
    shares = random.random((10_000, 500), np.float32) / 250
    y_true = random.integers(500, size=len(shares))
    evaluator = HoldoutEvaluator(find_metric("log_loss"), Dataset(None, y_true), classes)
    half = 1.96 * stats.sem(np.log(shares[np.arange(len(y_true)), y_true]))
    assert np.ptp(evaluator.interval(Predictions(shares, classes))) == pytest.approx(2 * half, rel=0.3)
