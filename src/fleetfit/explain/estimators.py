"""A user's own estimator as a `Model`, so that it can be explained in the columns of its raw rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.columns import Column
from fleetfit.data.schema import Schema
from fleetfit.data.table import Table
from fleetfit.models.model import Model
from fleetfit.models.third_party import EstimatorPredictor


@dataclass(frozen=True, eq=False)
class _OfCells(EstimatorPredictor):
    """Its table's codes are positions among each column's distinct cells, which keep their own types."""

    cells: dict[Any, Any]

    def inputs(self, table: Table) -> pd.DataFrame:
        columns = zip(self.cells.items(), table.codes.T, strict=True)
        return pd.DataFrame({name: distinct.take(codes) for (name, distinct), codes in columns})


def as_model(estimator: Any, X: Any, others: Any = None) -> tuple[Model, Table, Table | None]:
    """With the tables of `X` and of `others`. For a user's estimator, it is good for these rows only."""
    given = [
        each.to_pandas() if hasattr(each, "to_pandas") else each for each in (X, others) if each is not None
    ]
    classes = np.asarray(estimator.classes_) if hasattr(estimator, "classes_") else None
    if hasattr(estimator, "to_model"):
        model = estimator.to_model()
    elif not isinstance(given[0], pd.DataFrame):
        model = Model(Schema.learn(X)[0], EstimatorPredictor(estimator), classes)
    else:
        frame = pd.concat([each[given[0].columns] for each in given])
        found = {name: pd.factorize(values.array, use_na_sentinel=False) for name, values in frame.items()}
        codes = np.column_stack([codes for codes, _ in found.values()]).astype(np.int32)
        names = list(map(str, found))
        schema = Schema(len(names), names, [Column(name, "category") for name in names])
        model = Model(schema, _OfCells(estimator, {name: each[1] for name, each in found.items()}), classes)
        both, count = Table(np.empty((len(frame), 0)), codes), len(given[0])
        return model, both.take(slice(count)), None if others is None else both.take(slice(count, None))
    return model, model.schema.transform(X), None if others is None else model.schema.transform(others)
