import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from fleetfit import NetClassifier, SearchCV, load
from fleetfit.io import delimited

TRAIN = "train shops.csv --target busy --drop sales --set hidden=16 --set learning_rate=0.02 --out run"


def table(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype={"prediction": str, "zip": str}, keep_default_na=False)


@pytest.fixture
def trained(fleetfit, shops):
    assert fleetfit(TRAIN).status == 0
    return load("run")


def test_the_same_rows_saved_another_way_get_the_same_predictions(fleetfit, shops, trained, monkeypatch):
    expected = trained.predict_proba(shops)[:, 1]
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    other = shops.iloc[:, ::-1].assign(
        town=" " + shops["town"].str.upper(), zip=shops["zip"].astype(int), more=1
    )
    other.rename(columns=str.title).to_csv("other.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    other.to_excel("other.xlsx", index=False)
    shops.to_parquet("other.parquet")
    for name in ("shops.csv", "other.csv", "other.xlsx", "other.parquet"):
        found = table(fleetfit(f"predict run {name} --probabilities"))
        assert found["probability_Yes"].to_numpy() == pytest.approx(expected, abs=1e-6), name
        assert found["prediction"].tolist() == trained.predict(shops).tolist()
    assert trained.predict_proba(pd.read_csv("shops.csv"))[:, 1] == pytest.approx(expected, abs=1e-6)


def test_one_row_is_parsed_as_in_training(fleetfit, shops, trained):
    Path("one.csv").write_text("size,town,zip,opened,chain\n4.5,Oak,01234,03/04/2020,7\n")
    row = {"size": 4.5, "town": "Oak", "zip": "01234", "opened": pd.Timestamp("2020-04-03"), "chain": 7}
    found = table(fleetfit("predict run one.csv --proba --copy zip"))
    assert found["probability_Yes"][0] == pytest.approx(trained.predict_proba(pd.DataFrame([row]))[0, 1])
    assert found["zip"][0] == "01234"


def test_unseen_and_missing_values_are_handled_and_a_missing_column_is_named(fleetfit, shops, trained):
    shops[:3].assign(town=["Fir", None, "Oak"], size=[1, 2, None]).to_csv("new.csv", index=False)
    outcome = fleetfit("predict run new.csv")
    assert len(table(outcome)) == 3 and "in 1 of 3 rows, 'town'" in outcome.err
    shops.drop(columns="town").to_csv("new.csv", index=False)
    assert "lacks the column 'town'" in fleetfit("predict run new.csv").error


def test_a_failure_overwrites_nothing(fleetfit, shops, trained):
    Path("out.csv").write_text("earlier")
    shops.astype({"size": str}).replace({"size": {str(shops["size"][299]): "big"}}).to_csv(
        "bad.csv", index=False
    )
    assert "column 'size': 'big'" in fleetfit("predict run bad.csv --out out.csv").error
    assert "would be overwritten" in fleetfit("predict run shops.csv --out shops.csv").error
    next(Path("run/model").glob("*.safetensors")).write_bytes(b"")
    assert "damaged" in fleetfit("predict run shops.csv --out out.csv").error
    assert Path("out.csv").read_text() == "earlier" and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("labels", "in_csv", "in_python"),
    [
        (("=1+1", "-3"), ("'=1+1", "-3"), ("=1+1", "-3")),
        (("TRUE", "FALSE"), ("TRUE", "FALSE"), (True, False)),
        (("+1", "-1"), ("+1", "-1"), (1, -1)),
        (("007", "042"), ("007", "042"), ("007", "042")),
        (("2.50", "None of these"), ("2.50", "None of these"), ("2.50", "None of these")),
        (("0.5", "2.50"), ("0.5", "2.50"), ("0.5", "2.50")),
    ],
)
def test_labels_come_back_as_written(fleetfit, shops, labels, in_csv, in_python):
    shops.assign(busy=np.where(shops["busy"] == "Yes", *labels)).to_csv("shops.csv", index=False)
    assert fleetfit(TRAIN).status == 0
    assert set(table(fleetfit("predict run shops.csv"))["prediction"]) == set(in_csv)
    assert set(table(fleetfit("predict run shops.csv --raw"))["prediction"]) == set(labels)
    assert fleetfit("predict run shops.csv --out out.parquet").status == 0
    assert (
        set(pd.read_parquet("out.parquet")["prediction"]) == set(load("run").predict(shops)) == set(in_python)
    )


@pytest.mark.parametrize("kind", ["net", "pipeline"])
def test_a_run_made_in_python_from_untrimmed_text(fleetfit, shops, kind):
    X = shops[["size", "town"]].assign(town=" " + shops["town"])
    X.to_csv("raw.csv", index=False)
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer((encoder, ["town"]), remainder="passthrough")
    model = NetClassifier() if kind == "net" else make_pipeline(columns, DecisionTreeClassifier())
    search = SearchCV(model, {}, cv=2, out="run", n_jobs=1, random_state=0).fit(X, shops["busy"])
    assert table(fleetfit("predict run raw.csv"))["prediction"].tolist() == search.predict(X).tolist()


def test_exports(fleetfit, shops, trained):
    optuna = pytest.importorskip("optuna")
    for form in ("csv", "optuna"):
        assert fleetfit(f"export run --to {form}").status == 0
    assert pd.read_csv("run/trials.csv")["state"].tolist() == ["complete"]
    assert len(optuna.load_study(study_name=None, storage="sqlite:///run/optuna.db").trials) == 1
    assert "Did you mean 'onnx'" in fleetfit("export run --to onx").error
    runtime = pytest.importorskip("onnxruntime")
    assert fleetfit("export run --to onnx").status == 0
    assert "town" in [each.name for each in runtime.InferenceSession("run/model.onnx").get_inputs()]


def test_export_to_torch(fleetfit, shops, trained):
    torch = pytest.importorskip("torch")
    assert fleetfit("export run --to torch").status == 0
    logits = torch.load("run/model.pt", weights_only=False)(torch.tensor(trained.to_numbers(shops)))
    assert logits.softmax(1).detach().numpy() == pytest.approx(trained.predict_proba(shops), abs=1e-5)


def test_help_imports_no_heavy_library():
    code = "import sys, fleetfit.cli.app; print({'numpy', 'pandas', 'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_file_with_no_rows_gives_a_header(fleetfit, shops, trained):
    shops[:0].to_csv("none.csv", index=False)
    found = table(fleetfit("predict run none.csv --probabilities --copy id"))
    assert found.empty and list(found) == ["id", "prediction", "probability_No", "probability_Yes"]
    assert fleetfit("predict run none.csv --out none.parquet").status == 0
    assert pd.read_parquet("none.parquet").empty


def test_a_model_of_arrays_takes_a_table_by_position_a_batch_at_a_time(fleetfit, shops, monkeypatch):
    X = shops[["size", "chain"]].to_numpy()
    np.savez("shops.npz", X=X, y=shops["sales"])
    assert fleetfit("train shops.npz --set epochs=2 --out run").status == 0
    shops[["size", "id", "chain"]].to_csv("rows.csv", index=False)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    monkeypatch.setattr("fleetfit.workflows.batches.read_cells", None)  # which reads a file whole
    found = pd.read_csv(io.StringIO(fleetfit("predict run rows.csv --copy id").out))
    assert found["prediction"].to_numpy() == pytest.approx(load("run").predict(X), rel=1e-5)
    assert found["id"].equals(shops["id"])
    assert "2 unnamed columns, but rows.csv has 3" in fleetfit("predict run rows.csv").error


def test_a_wrong_folder_is_answered_with_the_right_one(fleetfit, trained):
    assert "fleetfit predict run shops.csv" in fleetfit("predict shops.csv run").error
    for line in ("predict . shops.csv", "report .", "export . --to csv"):
        assert "Name one of those in it: run." in fleetfit(line).error


def test_a_models_arrays_are_never_the_output(fleetfit, trained):
    arrays = next(Path("run/model").glob("*.safetensors")).as_posix()
    assert "would be overwritten" in fleetfit(f"predict run/model shops.csv --out {arrays}").error


def test_probabilities_change_no_label_under_a_chosen_threshold(fleetfit, shops):
    shops.assign(busy=shops["sales"] > 10.5).to_csv("shops.csv", index=False)
    line = "tune shops.csv --target busy --drop sales,town --metric balanced_accuracy --trials 1"
    assert fleetfit(f"{line} --jobs 1 --out run").status == 0
    found = table(fleetfit("predict run shops.csv --probabilities"))
    assert found["prediction"].equals(table(fleetfit("predict run shops.csv"))["prediction"])
    assert ((found["probability_True"] < 0.5) & (found["prediction"] == "True")).any()


def test_a_console_that_is_not_utf_8(shops, tmp_path):
    shops.rename(columns={"town": "город"}).to_csv(tmp_path / "shops.csv", index=False)
    command = [sys.executable, "-m", "fleetfit", "inspect", tmp_path / "shops.csv"]
    assert b"\\u0433" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})


def test_predict_starts_without_scikit_learn(trained):
    command = [sys.executable, "-X", "importtime", "-m", "fleetfit", "predict", "run", "shops.csv", "--proba"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(done.stdout.splitlines()) == 301 and "pandas" in done.stderr and "sklearn" not in done.stderr
