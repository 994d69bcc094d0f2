"""The report, and `fleetfit train` from a file to a saved and scored model."""

import inspect
import json
import math

import numpy as np
import optuna
from samplers import NET_SPACE

from fleetfit.records import FoldScore, Trial
from fleetfit.report.page import write_report
from fleetfit.search.samplers import make_sampler
from fleetfit.search.space import Space
from fleetfit.store.optuna_export import to_optuna
from fleetfit.store.run import RunStore, read_run
from product_cases.cases import case, fleetfit, script

TRIALS = {"usual": 100, "tenfold": 1000}
FOLDS, EPOCHS = 5, 30


def record_run(folder, n_trials):
    """Made-up scores and curves for real candidates."""
    generator, space = np.random.default_rng(0), Space(NET_SPACE)
    sampler = make_sampler("random", space, 0)
    with RunStore(folder) as store:
        store.put(metric={"name": "log_loss", "sign": -1}, space=space.describe(), n_folds=FOLDS)
        for number in range(n_trials):
            params = sampler.ask(number).recorded
            loss = 0.3 + 0.02 * (math.log10(params["learning_rate"]) + 2.5) ** 2 + params["dropout"] / 10
            curves = {name: loss + 1 / np.arange(1, EPOCHS + 1) for name in ("loss", "val_loss")}
            scores = generator.normal(-loss, 0.01, FOLDS).tolist()
            folds = tuple(
                FoldScore(fold, "complete", score, curves=curves) for fold, score in enumerate(scores)
            )
            score = sum(scores) / FOLDS
            store.add(Trial(number, params, "complete", score, score, folds, ended=number / 100))
    return folder


def optunas_page(study, path):
    """Its four plots that the report also has, in one file that works offline."""
    plots = optuna.visualization
    drawn = [
        plots.plot_optimization_history,
        plots.plot_parallel_coordinate,
        plots.plot_param_importances,
        plots.plot_slice,
    ]
    parts = (plot(study).to_html(full_html=False, include_plotlyjs=plot is drawn[0]) for plot in drawn)
    path.write_text("".join(parts), encoding="utf-8")


@case("report", "Python", list(TRIALS))
def report_in_python(data):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    record = read_run(record_run(data.new_path(), TRIALS[data.name]))
    study, path = to_optuna(record), data.new_path("report.html")

    def ours():
        write_report(record, path)
        return f"{len(record.trials):,} trials"

    return {"fleetfit": ours, "Optuna's plots": lambda: optunas_page(study, path)}


@case("report", "CLI", list(TRIALS))
def report_by_command(data):
    folder = record_run(data.new_path(), TRIALS[data.name])
    storage = f"sqlite:///{data.new_path('optuna.db')}"
    to_optuna(read_run(folder), storage)
    source = (
        f"import pathlib, sys, optuna\n{inspect.getsource(optunas_page)}\n"
        "optunas_page(optuna.load_study(study_name=None, storage=sys.argv[1]), pathlib.Path(sys.argv[2]))"
    )

    def ours():
        fleetfit("report", folder)
        return f"{TRIALS[data.name]:,} trials"

    def peer():
        script(source, storage, folder / "optuna.html")

    return {"fleetfit": ours, "Optuna's plots": peer}


TRAIN_SCRIPT = """
import sys, warnings
import joblib, numpy as np, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

warnings.simplefilter("ignore")
X = pd.read_csv(sys.argv[1], engine="pyarrow")
y = X.pop("target")
X = X.astype(dict.fromkeys(X.select_dtypes("number"), np.float32))
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
encoder = make_column_transformer(
    (numbers, make_column_selector(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore", dtype=np.float32), make_column_selector(dtype_exclude="number")),
)
epochs, batch = map(int, sys.argv[2:4])
net = MLPClassifier((128, 128), batch_size=batch, max_iter=epochs, n_iter_no_change=epochs, random_state=0)
model = make_pipeline(encoder, net).fit(X, y)
joblib.dump(model, sys.argv[4])
print(f"test log loss {log_loss(y_test, model.predict_proba(X_test)):.3f}", end="")
"""


@case("fit", "CLI", ["tiny", "usual", "tenfold", "long", "wide", "classes"], weighed=["long", "wide"])
def train_by_command(data):
    """The peer's script gives no interval, baseline, leak check or report."""
    epochs = int(np.clip(400_000 // len(data.y), 1, 20))
    batch, file = min(256, len(data.y) // 5), data.file
    settings = ["hidden=128,128", f"epochs={epochs}", f"batch_size={batch}", "patience=none"]
    options = ["--target", "target", "--json", *(f"--set={each}" for each in settings)]

    def ours():
        summary = json.loads(fleetfit("train", file, *options, "--out", data.new_path()))
        return f"test log loss {summary['test_score']:.3f}"

    return {
        "fleetfit": ours,
        "scikit-learn": lambda: script(TRAIN_SCRIPT, file, epochs, batch, data.new_path()),
    }
