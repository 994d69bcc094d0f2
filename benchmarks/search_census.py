"""The census study: `SearchCV` beside `RandomizedSearchCV`, on the same candidates, one core each.

python benchmarks/search_census.py --candidates 10 --draws 5
python benchmarks/search_census.py --candidates 100 --draws 1
"""

import argparse
import statistics
import tempfile
import time

import pandas as pd
from harness import add_data_argument, print_table
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder
from threadpoolctl import threadpool_limits

from fleetfit import SearchCV


class LogUniformInt:
    def __init__(self, low, high):
        self._distribution = loguniform(low, high)

    def rvs(self, *args, **kwargs):
        return self._distribution.rvs(*args, **kwargs).astype(int)


SPACE = {
    "classifier__l2_regularization": loguniform(1e-6, 1e3),
    "classifier__learning_rate": loguniform(0.001, 10),
    "classifier__max_leaf_nodes": LogUniformInt(2, 256),
    "classifier__min_samples_leaf": LogUniformInt(1, 100),
    "classifier__max_bins": LogUniformInt(2, 255),
}


def census(folder):
    table = pd.read_csv(folder / "adult-census.csv")
    X, _, y, _ = train_test_split(
        table.drop(columns=["class", "education-num"]), table["class"], random_state=42
    )
    return X, y


def pipeline():
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    text = make_column_selector(dtype_exclude="number")
    preprocessor = ColumnTransformer([("text", encoder, text)], remainder="passthrough")
    return Pipeline(
        [("preprocessor", preprocessor), ("classifier", HistGradientBoostingClassifier(random_state=42))]
    )


def timed_fit(search, X, y):
    start = time.perf_counter()
    search.fit(X, y)
    return time.perf_counter() - start


def compare(X, y, n_candidates, seed):
    peer = RandomizedSearchCV(pipeline(), SPACE, n_iter=n_candidates, random_state=seed)
    ours = SearchCV(pipeline(), SPACE, n_trials=n_candidates, sampler="random", random_state=seed, n_jobs=1)
    peer_seconds, our_seconds = timed_fit(peer, X, y), timed_fit(ours, X, y)
    assert ours.cv_results_["params"] == peer.cv_results_["params"]
    with tempfile.TemporaryDirectory() as folder:
        stored = clone(ours).set_params(out=folder)
        stored_seconds = timed_fit(stored, X, y)
    assert stored.best_params_ == ours.best_params_
    ratios = peer_seconds / our_seconds, peer_seconds / stored_seconds
    return seed, peer_seconds, our_seconds, *ratios, peer.best_score_ - ours.best_score_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--candidates", type=int, default=10)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    X, y = census(args.data)
    with threadpool_limits(1):
        rows = [compare(X, y, args.candidates, args.first_seed + draw) for draw in range(args.draws)]
    header = [
        "Seed",
        "RandomizedSearchCV, s",
        "SearchCV, s",
        "Times faster",
        "With out=",
        "Winner's shortfall",
    ]
    print_table(header, rows)
    plain, stored = (statistics.median(row[column] for row in rows) for column in (3, 4))
    print(f"\nMedian: {plain:.2f} times faster, and {stored:.2f} with out=")


if __name__ == "__main__":
    main()
