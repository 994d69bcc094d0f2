"""Texts and generated features from end to end."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import KFold, cross_val_score

import fleetfit
from fleetfit import AutoClassifier, AutoRegressor, NetClassifier, NetRegressor, SearchCV
from fleetfit.data.ngrams import Characters
from fleetfit.errors import InputError

FILLERS = [
    "the",
    "parcel",
    "came",
    "today",
    "with",
    "my",
    "order",
    "and",
    "it",
    "was",
    "really",
    "quite",
    "box",
]
MOODS = [["awful", "broken", "useless", "糟糕"], ["lovely", "perfect", "great", "很好"]]
ODD = pd.DataFrame(
    {"review": ["", None, "zzyzx qwfp", "great " * 100_000, "\0😀", 12], "shop": [*"abcde", None]}
)
UNTIMED = {"timeout": None, "n_trials": 6, "n_jobs": 1, "random_state": 0}


def reviews(count, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=count)
    texts = [
        " ".join(random.permutation([*random.choice(FILLERS, 7), random.choice(MOODS[each])])) for each in y
    ]
    return pd.DataFrame(
        {"review": texts, "shop": [f"s{each}" for each in random.integers(150, size=count)], "y": y}
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("reviews"), reviews(500)
    table.loc[:1, "review"] += " xylophonist"
    table.to_csv(folder / "reviews.csv", index=False)
    return fleetfit.tune(
        folder / "reviews.csv", "y", trials=6, jobs=1, test=reviews(200, 1), out=folder / "run"
    )


def test_a_table_of_reviews_is_learned_saved_resumed_and_refitted(run, tmp_path):
    new = reviews(200, 2)
    assert run.test_score < 0.05 and run.baselines[1]["score"] < 0.3
    loaded = fleetfit.load(run.out)
    assert np.array_equal(loaded.predict_proba(new), run.model.predict_proba(new))
    refitted = fleetfit.refit(run.out, reviews(300, 3), out=tmp_path / "again")
    assert fleetfit.score(refitted.model, new).test_score < 0.1
    source = f"{run.out}/../reviews.csv"
    longer = fleetfit.tune(source, "y", trials=8, jobs=1, test=reviews(200, 1), out=run.out)
    assert longer.trials == 8 and longer.test_score < 0.05


def test_no_file_holds_a_word_of_two_rows_or_its_hash(run):
    from pathlib import Path

    stored = b"".join(path.read_bytes() for path in Path(run.out).rglob("*") if path.is_file())
    rare, common = Characters(pa.array(["xylophonist lovely"]), ()).words(False).hashes
    assert b"xylophonist" not in stored and rare.tobytes() not in stored
    assert common.tobytes() in stored


def test_odd_texts_predict_and_rows_are_independent(run):
    probabilities = run.model.predict_proba(ODD)
    assert np.isfinite(probabilities).all()
    alone = [run.model.predict_proba(ODD[row : row + 1])[0] for row in range(len(ODD))]
    assert np.array(alone) == pytest.approx(probabilities, abs=1e-5)


def test_every_family_takes_part_and_a_frame_gives_the_files_model(tmp_path):
    table = reviews(400)
    table.to_csv(tmp_path / "t.csv", index=False)
    forms = [table, pl.from_pandas(table), fleetfit.read_table(tmp_path / "t.csv"), table.astype("category")]
    models = [AutoRegressor(**UNTIMED).fit(each[["review", "shop"]], table["y"]) for each in forms]
    assert set(models[0].trials_["family"]) == {"boost", "boost_generated", "net", "net_generated", "linear"}
    assert "failed" not in set(models[0].trials_["state"])
    for model in models[1:]:
        assert np.array_equal(model.predict(table), models[0].predict(table))


@pytest.mark.parametrize("order", ["groups", "times"])
def test_a_text_alone_with_many_classes_weights_and_an_order(order):
    table, random = reviews(600), np.random.default_rng(0)
    y = table["review"].str.extract(f"({'|'.join(MOODS[0] + MOODS[1])})")[0]
    model = AutoClassifier(**UNTIMED).fit(
        table[["review"]], y, random.random(600), **{order: np.arange(600) // 9}
    )
    assert "failed" not in set(model.trials_["state"])
    assert model.score(table, y) > 0.98


@pytest.mark.parametrize("model", ["net", "boost", "sklearn.linear_model.LogisticRegression"])
def test_a_named_model_learns_from_words(model, tmp_path):
    run = fleetfit.train(
        reviews(900), "y", model=model, metric="accuracy", drop=["shop"], out=tmp_path / "run"
    )
    assert run.test_score > 0.95
    assert fleetfit.load(run.out).predict(ODD).shape == (len(ODD),)


def test_nets_take_texts_and_name_the_column_that_cannot_be_exported(tmp_path):
    table, new = reviews(400), reviews(200, 1)
    X, y = table[["review"]], table["y"]
    net = NetClassifier(hidden=(8,), random_state=0).fit(X, y, X_val=new, y_val=new["y"])
    fleetfit.save_model(net, tmp_path / "net")
    assert fleetfit.load(tmp_path / "net").score(new, new["y"]) > 0.95
    for export in (lambda: net.to_onnx(tmp_path / "net.onnx"), lambda: net.to_numbers(X), net.to_torch):
        with pytest.raises(InputError, match=r"'review'.*categorical"):
            export()
    assert NetClassifier(categorical=["review"], epochs=1).fit(X, y).to_numbers(X).shape == (400, 1)
    codes = pd.DataFrame({"code": np.arange(400) * 7919})
    assert NetRegressor(text="code").partial_fit(codes, y).predict(codes).shape == (400,)


def test_a_search_over_nets_gives_scikit_learns_scores(tmp_path):
    table, net = reviews(300), NetClassifier(hidden=(4,), epochs=3, patience=None, random_state=0)
    X, y = table[["review"]], table["y"]
    options = {"cv": KFold(3), "scoring": "neg_log_loss"}
    search = SearchCV(net, {"max_terms": [50]}, prune=False, n_jobs=1, out=tmp_path, **options).fit(X, y)
    assert search.best_score_ == pytest.approx(
        cross_val_score(net.set_params(max_terms=50), X, y, **options).mean()
    )
    assert np.array_equal(fleetfit.load(tmp_path).predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize("options", [{}, {"quantile": 0.8}, {"scoring": "poisson"}, {"max_latency": 5.0}])
def test_regressions_of_every_kind_take_texts_and_refit_on_few_rows(options, tmp_path):
    table = reviews(400)
    X, y = table[["review", "shop"]], table["y"].astype(float) * 3
    model = AutoRegressor(**UNTIMED, **options, cv=2, text=["shop"], out=tmp_path / "run").fit(X, y)
    assert "failed" not in set(model.trials_["state"])
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.9
    assert np.isfinite(model.predict_interval(ODD)).all()
    assert fleetfit.load(tmp_path / "run").text == ["shop"]
    few = fleetfit.refit(tmp_path / "run", X.assign(y=y)[:12], out=tmp_path / "few")
    assert np.isfinite(few.model.predict(ODD)).all()


def test_several_targets_take_texts():
    table = reviews(400)
    y = np.column_stack([table["y"], table["review"].str.contains("parcel")]).astype(float)
    model = AutoRegressor(**UNTIMED, cv=2).fit(table[["review"]], y)
    assert set(model.trials_["family"]) == {"net", "net_generated", "linear"}
    assert "failed" not in set(model.trials_["state"]) and model.score(table, y) > 0.9
