"""Time from a raw table to a net's inputs, beside the scikit-learn pipeline that does the same."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import add_data_argument, interleaved_medians, print_table
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.features import Features


def encode(X: Any) -> Any:
    _, table = Features.learn(X)
    return Encoder.learn(table, None, EncodingOptions()).transform(table)


def peer(X: Any) -> Any:
    if sparse.issparse(X):
        return MaxAbsScaler()
    if isinstance(X, np.ndarray):
        return StandardScaler()
    numbers = StandardScaler()
    if X.select_dtypes("number").isna().any(axis=None):
        numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), numbers)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", dtype=np.float32),
    )


def tables(data: Path) -> Iterator[tuple[str, Any]]:
    random = np.random.default_rng(0)
    yield "200 × 4 array", random.normal(size=(200, 4))
    yield "Ames, 1,460 × 80 frame", pd.read_csv(data / "tables/ames_house_prices.csv")
    yield "census, 48,842 × 14 frame", pd.read_csv(data / "adult-census.csv")
    yield "2,000,000 × 10 array", random.normal(size=(2_000_000, 10))
    yield "4,000 × 5,000 frame", pd.DataFrame(random.normal(size=(4000, 5000)))
    levels = random.integers(50_000, size=300_000).astype(str)
    yield "300,000 rows, 50,000 levels", pd.DataFrame({"level": levels, "x": random.normal(size=len(levels))})
    yield (
        "100,000 × 20,000 sparse",
        sparse.random_array((100_000, 20_000), density=0.002, format="csr", rng=0),
    )


def rows(data: Path) -> Iterator[tuple[Any, ...]]:
    for name, X in tables(data):
        pipeline = peer(X)
        seconds = interleaved_medians(
            {"ours": lambda X=X: encode(X), "peer": lambda X=X, p=pipeline: p.fit_transform(X)}, repeats=3
        )
        yield name, seconds["ours"] * 1e3, seconds["peer"] * 1e3, seconds["peer"] / seconds["ours"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    print_table(("Table", "fleetfit, ms", "scikit-learn, ms", "Ratio"), rows(parser.parse_args().data))
