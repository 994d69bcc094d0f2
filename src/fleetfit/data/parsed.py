"""A model that reads new rows by the rules that were found in training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any, ClassVar, Self

import pandas as pd

from fleetfit.data.columns import Column
from fleetfit.data.features import Features
from fleetfit.data.reading import parse_frame
from fleetfit.errors import InputError


def _if_model_has(method: Callable[..., Any]) -> Any:
    """As scikit-learn's `available_if`, whose import would take half the time of a small prediction."""

    def bound(parsed: "ParsedModel") -> Any:
        getattr(parsed.model, method.__name__)
        return MethodType(method, parsed)

    return property(bound, doc=method.__doc__)


@dataclass(frozen=True, eq=False)
class ParsedModel:
    """A model trained from a file. It takes raw data frames, and parses them as that file was parsed.

    Other attributes, such as `classes_` or `to_torch`, are those of `model`.
    """

    plain_kind: ClassVar[str] = "parsed"

    model: Any
    columns: list[Column]
    missing_words: list[str]
    spellings: dict[int, str]  # how labels such as TRUE or +1 were written
    features: Features | None = None  # for a model that takes one matrix of numbers, not a frame

    def predict(self, X: Any) -> Any:
        return self.model.predict(self.model_input(self.parsed(X)))

    @_if_model_has
    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self.model_input(self.parsed(X)))

    def score(self, X: Any, y: Any, **weighting: Any) -> float:
        return self.model.score(self.model_input(self.parsed(X)), y, **weighting)

    @_if_model_has
    def to_numbers(self, X: Any) -> Any:
        return self.model.to_numbers(self.parsed(X))

    @_if_model_has
    def to_onnx(self, path: Any) -> None:
        """The exported model also knows each level with spaces around it, or in another case."""
        self.model.to_onnx(path, lenient=True)

    def model_input(self, parsed: Any) -> Any:
        return parsed if self.features is None else self.features.transform(parsed).matrix()

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"columns": [column.rules() for column in self.columns]}

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        state["columns"] = [Column(**rules) for rules in state["columns"]]
        return cls(**state)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def parsed(self, X: Any) -> Any:
        if not self.columns:
            return X
        frame = X
        if not isinstance(X, pd.DataFrame):
            frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names = [column.name for column in self.columns]
        if isinstance(frame.columns, pd.RangeIndex) and frame.shape[1] == len(names):
            frame = frame.set_axis(names, axis="columns")
        if not len(frame):
            raise InputError("X is empty: it has no rows.")
        words = self.missing_words
        return parse_frame(
            frame,
            [replace(each, missing=each.missing or words) for each in self.columns]
            if words
            else self.columns,
        )
