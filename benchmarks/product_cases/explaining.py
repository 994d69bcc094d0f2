"""Importance and contributions for the blends of `models.py`, and a study of a user's own function."""

import optuna
import pandas as pd
from optimize import taking
from sklearn.inspection import permutation_importance

import fleetfit
from product_cases.cases import case, script
from product_cases.cases import fleetfit as command
from product_cases.models import blends, saved

SHUFFLED_ROWS, BACKGROUND_ROWS = 5000, 64
EXPLAINED_ROWS, TRIALS = {"tiny": 20, "usual": 200}, {"tiny": 50, "usual": 200}

# shap takes numbers only, so the levels go through it as codes.
SHAP = """
def contributions(model, X, count):
    import pandas, shap
    levels = {name: X[name].astype("category").cat for name in X.select_dtypes(exclude="number")}
    coded = X.assign(**{name: each.codes for name, each in levels.items()}).to_numpy(float)

    def predict(rows):
        frame = pandas.DataFrame(rows, columns=X.columns)
        texts = {name: each.categories[frame[name].astype(int)] for name, each in levels.items()}
        return model.predict_proba(frame.assign(**texts))[:, 1]

    explainer = shap.PermutationExplainer(predict, coded[:count])
    return pandas.DataFrame(explainer(coded, max_evals=2 * X.shape[1] + 1, silent=True).values)
"""
SHAP_A_FILE = f"""{SHAP}
import sys, joblib, pandas
contributions(joblib.load(sys.argv[1]), pandas.read_csv(sys.argv[2]), {BACKGROUND_ROWS}).to_csv(sys.argv[3])
"""


@case("explain by importance", "Python", ["tiny", "usual"])
def importance(data):
    """Both shuffle each column as often."""
    (ours, peer), X, y = blends(data.name), data.X[:SHUFFLED_ROWS], data.y[:SHUFFLED_ROWS]
    repeats = min(SHUFFLED_ROWS // len(y), 10)
    return {
        "fleetfit": lambda: ours.importance(X, y),
        "scikit-learn": lambda: permutation_importance(peer, X, y, scoring="neg_log_loss", n_repeats=repeats),
    }


@case("explain by contributions", "Python", list(EXPLAINED_ROWS))
def contributions(data):
    """shap takes its fewest steps: one order and its reverse, for all background rows."""
    (ours, peer), X = blends(data.name), data.X[: EXPLAINED_ROWS[data.name]]
    exec(SHAP, names := {})
    return {
        "fleetfit": lambda: ours.explain(X),
        "shap": lambda: names["contributions"](peer, X, BACKGROUND_ROWS),
    }


@case("explain by contributions", "CLI", ["usual"])
def contributions_of_a_file(data):
    (ours, peer), file = saved(blends(data.name), data), data.new_path("rows.csv")
    pd.DataFrame(data.X[: EXPLAINED_ROWS[data.name]]).to_csv(file, index=False)
    return {
        "fleetfit": lambda: command("explain", ours, file, "--out", data.new_path("out.csv")) or None,
        "shap": lambda: script(SHAP_A_FILE, peer, file, data.new_path("out.csv")) or None,
    }


@case("optimize", "Python", list(TRIALS))
def study(data):
    """TPE on an objective of 1 ms, with a stored record."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    objective, count = taking(0.001), TRIALS[data.name]
    return {
        "fleetfit": lambda: fleetfit.optimize(objective, sampler="tpe", n_trials=count, out=data.new_path()),
        "Optuna": lambda: optuna.create_study(storage=f"sqlite:///{data.new_path()}").optimize(
            objective, count
        ),
    }
