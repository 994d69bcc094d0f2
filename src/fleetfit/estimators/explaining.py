"""`importance` and `explain`, as methods."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from fleetfit.data.dataset import Dataset
from fleetfit.data.targets import label_vector, regression_target
from fleetfit.errors import InputError
from fleetfit.explain.estimators import as_model
from fleetfit.explain.importance import MIN_ROWS, importances
from fleetfit.explain.shapley import Explainer


class Explains:
    """For any fitted estimator. See docs/explain.md."""

    def importance(self, X: Any, y: Any, sample_weight: Any = None, *, rows: int = 5000) -> pd.DataFrame:
        """How much the loss rises when each column is shuffled. Give rows that the model has not seen.

        The frame has a line for each column that the model reads, largest first: its `importance`, and the
        `low` and `high` end of a 95% interval. At most `rows` rows are used, and fewer are shuffled several
        times.
        """
        if not (isinstance(rows, Integral) and rows >= MIN_ROWS):
            raise InputError(f"rows must be a whole number from {MIN_ROWS} up, not {rows!r}.")
        model, table, _ = as_model(self._explained(), X)
        y = regression_target(y) if model.classes is None else label_vector(y)
        data = replace(Dataset.of(table, y, None, sample_weight), X=None, table=table)
        return importances(model, data.without_weightless_rows(), rows, n_jobs=getattr(self, "n_jobs", None))

    def explain(
        self, X: Any, *, background: Any = None, output: Any = None, samples: int | None = None
    ) -> pd.DataFrame:
        """Each column's Shapley contribution to each row's prediction. With `base`, a row sums to that.

        Parameters
        ----------
        X : table or array
        background : table or array, optional
            The typical rows that contributions start from. By default they are drawn from the model's summary
            of its training rows, or if it has none, from `X`.
        output : label or int, optional
            The class whose probability is explained, or the position of one of several targets. By default it
            is the positive class, or with more classes than two, each row's predicted one.
        samples : int, optional
            How many background rows are used: from 128 for a few columns, to 16 for hundreds. The time grows
            with it, and the error falls with its root.
        """
        model, table, others = as_model(self._explained(), X, background)
        frame = Explainer(model, table, others, output, samples).explain(table, getattr(self, "n_jobs", None))
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def _explained(self) -> Any:
        return self
