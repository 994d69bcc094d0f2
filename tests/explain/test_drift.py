import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import fleetfit
from fleetfit.data.summary import Summary
from fleetfit.data.table import Table
from fleetfit.errors import DriftWarning
from fleetfit.explain.drift import RunningSample, find_drift


def awkward(count, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "celsius": random.normal(15, 8, count),
            "change": random.standard_t(3, count),
            "km": random.exponential(20, count),
            "mostly_zero": random.lognormal(5, 1, count) * (random.random(count) < 0.1),
            "visits": random.poisson(2, count),
            "tenths": random.choice([0.1, 0.7, 0.9], count),
            "rare_flag": (random.random(count) < 0.008).astype(int),
            "gappy": np.where(random.random(count) < 0.6, np.nan, random.random(count)),
            "town": [f"t{each}" for each in random.zipf(1.3, count) % 3000],
            "plan": random.choice(["a", "b", None], count),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(300, size=count) + 400 * seed, "D"),
        }
    )


@pytest.fixture(scope="module", params=[300, 5000])
def drifted(request):
    X = awkward(request.param, 0).astype({"tenths": np.float32})
    model = fleetfit.NetRegressor(hidden=(), epochs=1, categorical=["town"]).fit(X, X.celsius).model_
    return lambda rows: {each.column: each.kind for each in find_drift(model, model.schema.transform(rows))}


@pytest.mark.parametrize("count", [50, 200, 3000])
def test_rows_like_the_training_rows_are_seldom_noted_though_their_dates_move_on(drifted, count):
    assert sum(bool(drifted(awkward(count, seed))) for seed in range(1, 41)) <= 2


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("celsius", lambda each: each * 1.8 + 32),
        ("change", lambda each: each / 100),
        ("km", lambda each: each * 1000),
        ("km", lambda each: each / 2.2),
        ("mostly_zero", lambda each: each * 100),
        ("visits", lambda each: each / 7),
        ("gappy", lambda each: each * 100),
        ("plan", lambda each: each + "_new"),
        ("plan", lambda each: each.replace("a", "b")),
        *((name, lambda each: each.mask(each.notna())) for name in ("km", "gappy", "town", "plan", "day")),
    ],
)
def test_each_changed_unit_and_blank_column_is_named(drifted, column, change):
    for seed in range(1, 6):
        rows = awkward(200, seed)
        changed = change(rows[column])
        found = drifted(rows.assign(**{column: changed}))
        assert column in found and (found[column] == "blank") == changed.isna().all()


def test_python_warns_with_the_important_columns_first_and_a_stored_model_too(regressor, customers, tmp_path):
    new, y = customers(200, seed=1)
    fleetfit.save_model(regressor, tmp_path)
    with warnings.catch_warnings(action="error"):
        regressor.predict(new)
    changed = new.assign(noise=new.noise + 3, plan=None, tenure=new.tenure * 30)
    with pytest.warns(DriftWarning, match=r"'tenure' is outside.*'plan' is blank in 100%.*'noise'") as caught:
        fleetfit.load(tmp_path).predict(changed)
    assert caught[0].filename == __file__
    result = fleetfit.score(regressor, changed.assign(y=y), "y")
    assert result.drifted == ["tenure", "plan", "noise"] and "Drift: 'tenure'" in repr(result)


def table_of(numbers):
    return Table(numbers, np.empty((len(numbers), 0), np.int32), has_missing=True)


def test_a_running_sample_covers_all_batches_evenly():
    sample = RunningSample()
    for number, count in enumerate([30_000, 100, 10_000]):
        sample.add(table_of(np.full((count, 1), float(number))))
    assert_allclose(np.bincount(sample.table.numbers[:, 0].astype(int)) / 2000, [0.75, 0, 0.25], atol=0.03)


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 60), st.integers(1, 3)),
        elements=st.floats(-1e30, 1e30) | st.just(np.nan),
    )
)
def test_drawn_rows_stay_within_the_summarised_range(numbers):
    summary = Summary.of(table_of(numbers))
    drawn = summary.draw(16, table_of(numbers)).numbers
    slack = 1e-9 * np.nan_to_num(np.abs(numbers)).max(axis=0)
    assert not ((drawn < summary.lows - slack) | (drawn > summary.highs + slack)).any()


@pytest.mark.parametrize("count", [12, 100, 4000])
def test_the_summary_holds_no_value_of_a_row_but_drawn_rows_are_like_them(count):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(count, 3)) @ [[1, 0.9, 0], [0, 0.4, 0], [0, 0, 5]] + 100
    numbers[3:, 2] = np.where(count == 12, np.nan, numbers[3:, 2])
    summary = Summary.of(table_of(numbers))
    assert not np.isin(numbers, np.vstack([summary.means, summary.lows, summary.highs])).any()
    if count >= 100:
        drawn = summary.draw(64, table_of(numbers)).numbers
        assert_allclose(drawn.mean(axis=0), numbers.mean(axis=0), atol=0.05)
        assert_allclose(np.corrcoef(drawn.T), np.corrcoef(numbers.T), atol=0.1)
