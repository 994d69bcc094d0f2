"""One table gives one model, through the commands, the functions and the estimators, from any format."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import fleetfit
from fleetfit import AutoClassifier, AutoRegressor, NetClassifier, NetRegressor
from fleetfit.cli.app import main
from fleetfit.errors import DataWarning, InputError

N = 150
COLUMNS = {
    "amount": lambda random: random.normal(size=N).round(2),
    "gaps": lambda random: np.where(random.random(N) < 0.2, np.nan, random.integers(9, size=N)),
    "asked": lambda random: np.where(random.random(N) < 0.05, "?", random.integers(99, size=N).astype(str)),
    "town": lambda random: random.choice(["Ash", "ash ", "Elm", "Zürich"], N),
    "garage": lambda random: random.choice(["None", "built in", "detached"], N),
    "member": lambda random: random.random(N) < 0.4,
    "day": lambda random: (
        pd.Timestamp("2021") + pd.to_timedelta(random.integers(500, size=N), "D")
    ).strftime("%Y-%m-%d"),
    "clock": lambda random: [f"{each // 60:02}:{each % 60:02}:00" for each in random.integers(1440, size=N)],
    "share": lambda random: [f"{each}%" for each in random.integers(100, size=N)],
    "row_id": lambda random: np.arange(N),
    "country": lambda random: ["UK"] * N,
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(names, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: COLUMNS[name](random) for name in ("amount", *names)})
    return frame.assign(y=(2 * frame.amount + random.normal(0, 0.3, N)).round(3))


def doors(frame, folder):
    """The table in each form, all made from one file as a user would make them."""
    frame.to_csv(path := folder / "table.csv", index=False)
    read = pd.read_csv(path)
    read.to_parquet(folder / "table.parquet")
    read.to_json(folder / "table.jsonl", orient="records", lines=True)
    read.to_excel(folder / "table.xlsx", index=False)
    frames = {
        "pandas": read,
        "polars": pl.read_csv(path, infer_schema_length=None),
        "arrow": pa.Table.from_pandas(read),
    }
    return {each.suffix: each for each in sorted(folder.glob("table.*"))} | frames


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    names=st.lists(st.sampled_from(sorted(COLUMNS.keys() - {"amount"})), min_size=2, unique=True),
    seed=st.integers(0, 99),
)
def test_one_table_gives_one_model_through_every_door(tmp_path_factory, capsys, names, seed):
    folder = tmp_path_factory.mktemp("doors")
    sources = doors(table(names, seed), folder)
    options = "--target y --trials 2 --cv 2 --test-size 0 --jobs 1 --json"
    with pytest.raises(SystemExit):
        main(f"tune {sources['.csv']} {options} --out {folder}/cli".split())
    printed, model = json.loads(capsys.readouterr().out), fleetfit.load(folder / "cli")
    expected = model.predict(sources["pandas"])
    for name, source in sources.items():
        run = fleetfit.tune(source, "y", trials=2, cv=2, test_size=0, jobs=1, out=folder / f"run{name}")
        assert (run.cv_score, run.dropped, run.best_params) == (
            printed["cv_score"],
            printed["dropped"],
            printed["best_params"],
        ), name
        rows = fleetfit.read_table(source) if name.startswith(".") else source
        np.testing.assert_array_equal(model.predict(rows), expected, err_msg=name)
        np.testing.assert_array_equal(run.model.predict(rows), expected, err_msg=name)
    X, y = sources["pandas"].drop(columns="y"), sources["pandas"].y
    with warnings.catch_warnings(action="ignore"):
        auto = AutoRegressor(None, n_trials=2, cv=2, n_jobs=1, random_state=0).fit(X, y)
    assert list(auto.features_.dropped) == printed["dropped"]
    np.testing.assert_array_equal(auto.predict(X), expected)
    nets = [
        NetRegressor(4, epochs=3, random_state=0).fit(rows, y) for rows in (X, sources["polars"].drop("y"))
    ]
    np.testing.assert_array_equal(*(net.predict(X) for net in nets))


@pytest.fixture(scope="module")
def blend_and_rows():
    frame = table(sorted(COLUMNS.keys() - {"amount", "row_id", "country"}))
    X = frame.drop(columns="y").assign(level=pd.Categorical(np.float32([0.1, 0.2, 0.3])[np.arange(N) % 3]))
    with warnings.catch_warnings(action="ignore"):
        return AutoRegressor(None, n_trials=5, cv=2, n_jobs=1, random_state=0).fit(X, frame.y), X


@given(rows=st.lists(st.integers(0, N - 1), min_size=1, max_size=40))
def test_a_rows_prediction_does_not_depend_on_its_batch(blend_and_rows, rows):
    model, X = blend_and_rows
    np.testing.assert_allclose(model.predict(X.iloc[rows]), model.predict(X)[rows], rtol=1e-9, atol=1e-9)


def test_the_float_width_changes_neither_what_is_searched_nor_what_wins(monkeypatch):
    monkeypatch.setattr("fleetfit.data.dataset.LARGE_CELLS", 400)
    X = np.random.default_rng(0).normal(size=(N, 3)).astype(np.float32)
    narrow, wide = (
        AutoRegressor(None, n_trials=4, n_jobs=1, random_state=0).fit(each, X[:, 0] ** 2)
        for each in (X, X.astype(float))
    )
    assert narrow.best_params_ == wide.best_params_


def test_the_result_has_the_keys_of_json_and_a_card_in_which_names_stay_text():
    frame = table(["row_id"]).rename(columns={"amount": "<b>amount</b>", "y": "<i>y</i>"})
    run = fleetfit.tune(frame, target="<i>y</i>", trials=2, jobs=1)
    assert run.to_dict().keys() <= vars(run).keys() and run.report.exists() and run.dropped == ["row_id"]
    np.testing.assert_array_equal(run.model.predict(frame), fleetfit.load(run.out).predict(frame))
    card = run._repr_html_()
    assert (
        "Test rmse" in card
        and "untuned LightGBM" in card
        and "drop=" in card
        and "<i>y" not in card
        and "<b>amount" not in card
    )
    assert "Test rmse" in repr(run) and "--drop" in run.to_dict()["warnings"][0]
    assert fleetfit.tune(frame, target="<i>y</i>", trials=2).model.predict(frame[:1]).shape == (1,)
    assert "&lt;b&gt;amount" in fleetfit.inspect(frame)._repr_html_()


@pytest.mark.parametrize(
    ("keywords", "in_python", "in_the_shell"),
    [
        ({"test_size": 2}, "test_size= is a share", "--test-size is a share"),
        ({"time_column": "y"}, "time_column= and weight= must", "--time-column and --weight must"),
        ({"jobs": 0}, "jobs= must", "--jobs must"),
        ({"timecolumn": "day"}, "Did you mean 'time_column'", "Did you mean"),
    ],
)
def test_errors_name_keywords_in_python_and_options_in_the_shell(keywords, in_python, in_the_shell):
    with pytest.raises(InputError, match=in_python) as caught:
        fleetfit.train(table(["day"]), "y", **keywords)
    assert in_the_shell in caught.value.for_shell()


def test_the_auto_estimators_drop_ids_and_raise_the_notes():
    frame = table(["row_id", "town"])
    X, model = frame.drop(columns="y"), AutoRegressor(None, n_trials=1, n_jobs=1)
    with pytest.warns(DataWarning) as caught:
        model.fit(X, frame.y)
    assert "Dropped: 'row_id'" in str(caught[0].message) and "'amount' alone nearly gives" in str(
        caught[1].message
    )
    np.testing.assert_array_equal(model.predict(X.drop(columns="row_id")), model.predict(X.to_numpy()))
    with pytest.warns(DataWarning):
        assert not model.set_params(keep=["row_id"]).fit(X, frame.y).features_.dropped


def test_a_target_of_intervals_holds_classes():
    frame = table(["town"])
    assert (
        fleetfit.inspect(frame.assign(y=pd.cut(frame.y, [-99, -0.5, 0.75, 99])), "y").task == "classification"
    )


@pytest.mark.parametrize("model", ["auto", "net", "boost", "sklearn.linear_model.LogisticRegression"])
def test_a_loaded_model_is_a_scikit_learn_estimator(model):
    frame = table(["town", "day"])
    X, y = frame.drop(columns="y"), np.where(frame.y > 0, "up", "down")
    run = (fleetfit.tune if model == "auto" else fleetfit.train)(
        X.assign(y=y), "y", model=model, jobs=1, **{"trials": 2} if model == "auto" else {}
    )
    loaded = fleetfit.load(run.out)
    assert is_classifier(loaded) and loaded.feature_names_in_.tolist() == list(X)
    assert permutation_importance(loaded, X, y, n_repeats=2, random_state=0).importances_mean.argmax() == 0
    curve = partial_dependence(loaded, X, ["amount"], grid_resolution=4)["average"][0]
    assert curve[-1] > curve[0] + 0.4
    for estimator in (
        FixedThresholdClassifier(loaded, threshold=0.9, response_method="predict_proba"),
        clone(loaded),
    ):
        with warnings.catch_warnings(action="ignore"):
            assert np.mean(estimator.fit(X, y).predict(X) == y) > 0.55


@pytest.mark.parametrize(
    "model", [NetClassifier(8, epochs=2), AutoClassifier(None, n_trials=1, cv=2, n_jobs=1)]
)
def test_pixels_on_another_scale_are_refused(model):
    X, y = load_digits(n_class=3, return_X_y=True)
    images = (X * 255 / 16).astype(np.uint8).reshape(-1, 8, 8)
    for trained, other in ((images, images / 255), (images / 255, images), (X, X / 16)):
        assert len(model.fit(trained, y).predict(trained.astype(np.float32)[:1])) == 1
        with pytest.raises(InputError, match="trained on pixels from 0 to"):
            model.predict(other[:1])


@parametrize_with_checks(
    [kind(None, n_trials=2, cv=2, n_jobs=1, random_state=0) for kind in (AutoClassifier, AutoRegressor)]
)
@pytest.mark.filterwarnings("ignore::fleetfit.errors.DataWarning")
def test_the_auto_estimators_pass_scikit_learns_checks(estimator, check):
    check(estimator)
