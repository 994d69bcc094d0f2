"""What a user could run in place of the automatic search, on one core. It prints the test loss.

`auto.py` runs this file in the peers' own environment, which needs no fleetfit.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from auto_tables import Split, load_split
from sklearn.model_selection import KFold, StratifiedKFold
from threadpoolctl import threadpool_limits


def autogluon(split: Split, seconds: float) -> np.ndarray:
    from autogluon.tabular import TabularPredictor

    kind = {0: "regression", 2: "binary"}.get(split.n_classes, "multiclass")
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor(
            "_target", kind, "log_loss" if split.n_classes else "rmse", folder, verbosity=0
        )
        options = {
            "presets": "best_quality_v150",
            "num_stack_levels": 0,
            "dynamic_stacking": False,
            "num_cpus": 1,
        }
        predictor.fit(split.X.assign(_target=split.y), time_limit=seconds, **options)
        return (predictor.predict_proba if split.n_classes else predictor.predict)(split.X_test).to_numpy()


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def after_iteration(self, info: object) -> bool:
        return time.monotonic() < self._end


def catboost(split: Split, seconds: float) -> np.ndarray:
    """Five fold models, each stopped early or after its share of the time."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories, outputs = list(split.X.select_dtypes(exclude=["number", "bool"])), []
    X, X_test = (each.fillna(dict.fromkeys(categories, "")) for each in (split.X, split.X_test))
    for train, val in (StratifiedKFold if split.n_classes else KFold)(5, shuffle=True, random_state=0).split(
        X, split.y
    ):
        model = (CatBoostClassifier if split.n_classes else CatBoostRegressor)(
            10_000, 0.06, thread_count=1, cat_features=categories, verbose=0, allow_writing_files=False
        )
        stopping = {"eval_set": (X.iloc[val], split.y[val]), "early_stopping_rounds": 100}
        model.fit(X.iloc[train], split.y[train], callbacks=[_Deadline(seconds / 5)], **stopping)
        outputs.append((model.predict_proba if split.n_classes else model.predict)(X_test, thread_count=1))
    return np.mean(outputs, axis=0)


def tfidf_linear(split: Split, seconds: float) -> np.ndarray | None:
    """Words and characters of the columns that have many values with spaces, beside the other columns."""
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    strings = list(split.X.select_dtypes(exclude=["number", "bool"]))
    X, X_test = (each.fillna(dict.fromkeys(strings, "")) for each in (split.X, split.X_test))
    if not (texts := [name for name in strings if X[name][X[name].str.contains(" ")].nunique() > 100]):
        return None
    kinds = {"word": (1, 2), "char_wb": (2, 5)}
    encoder = make_column_transformer(
        *(
            (TfidfVectorizer(analyzer=kind, ngram_range=sizes, sublinear_tf=True), name)
            for name in texts
            for kind, sizes in kinds.items()
        ),
        (OneHotEncoder(handle_unknown="ignore"), strings),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    if split.n_classes:
        search = GridSearchCV(
            LogisticRegression(max_iter=300), {"C": [0.3, 1, 3, 10, 30, 100]}, scoring="neg_log_loss"
        )
    else:
        search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 1, 3, 10]})
    model = make_pipeline(encoder, search).fit(X, split.y)
    return (model.predict_proba if split.n_classes else model.predict)(X_test)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tool, data, table, seed, limit = sys.argv[1:]
    rows = load_split(Path(data), table, int(seed))
    with threadpool_limits(1):
        predicted = {each.__name__: each for each in (autogluon, catboost, tfidf_linear)}[tool](
            rows, float(limit)
        )
    print(np.nan if predicted is None else rows.loss(rows.y_test, predicted))
