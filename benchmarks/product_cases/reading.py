"""Reading a file, and encoding a table for a net."""

import pandas as pd

from fleetfit import read_table
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.schema import Schema
from product_cases.cases import case, fleetfit, script
from product_cases.fitting import sklearn_encoder
from product_cases.inputs import INPUTS

DESCRIBE = """
import sys
import pandas as pd
table = pd.read_csv(sys.argv[1])
columns = {"type": table.dtypes, "missing": table.isna().mean(), "distinct": table.nunique()}
print(pd.DataFrame(columns).to_string())
"""


@case("read", "Python", ["tiny", "usual", "tenfold", "long", "wide", "levels"], weighed=["long", "wide"])
def read_csv(data):
    """pandas does less: it leaves text as text, and checks nothing."""
    path = data.file
    return {
        "fleetfit": lambda: read_table(path),
        "pandas": lambda: pd.read_csv(path),
        "pandas with Arrow": lambda: pd.read_csv(path, engine="pyarrow"),
    }


@case("read Parquet", "Python", ["usual", "tenfold", "wide"])
def read_parquet(data):
    data.X.to_parquet(path := data.new_path("table.parquet"))
    return {"fleetfit": lambda: read_table(path), "pandas": lambda: pd.read_parquet(path)}


@case("read Excel", "Python", ["tiny", "usual"])
def read_excel(data):
    data.X.to_excel(path := data.new_path("table.xlsx"), index=False)
    return {
        "fleetfit": lambda: read_table(path),
        "pandas with calamine": lambda: pd.read_excel(path, engine="calamine"),
    }


@case("read", "CLI", ["tiny", "usual", "tenfold", "long", "wide", "levels"])
def inspect(data):
    path = data.file
    return {
        "fleetfit": lambda: len(fleetfit("inspect", path, "--target", "target")),
        "pandas": lambda: len(script(DESCRIBE, path)),
    }


@case("encode", "Python", list(INPUTS), weighed=["long", "wide", "fortran"])
def learn_and_encode(data):
    X = data.X
    return {"fleetfit": lambda: _encoded(X), "scikit-learn": lambda: sklearn_encoder(X).fit_transform(X)}


@case("encode one row", "Python", ["usual", "wide", "levels"])
def encode_rows_singly(data):
    """Twenty rows, one at a time."""
    schema, table = Schema.learn(data.X)
    encoder, pipeline = Encoder.learn(table, None, EncodingOptions()), sklearn_encoder(data.X).fit(data.X)
    rows = [data.X[row : row + 1] for row in range(20)]
    return {
        "fleetfit": lambda: [encoder.transform(schema.transform(row)) for row in rows],
        "scikit-learn": lambda: [pipeline.transform(row) for row in rows],
    }


def _encoded(X):
    _, table = Schema.learn(X)
    return Encoder.learn(table, None, EncodingOptions()).transform(table)
