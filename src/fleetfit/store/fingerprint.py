"""Digests that tell whether a run is being resumed on the same data."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

_BYTES_AT_ONCE = 2**20
_SETTINGS_THAT_LEAVE_SCORES_ALONE = {"n_jobs", "verbose", "verbosity", "device", "log_dir", "memory"}


def fingerprint(value: Any) -> str:
    """Of the values in frames, arrays, sparse matrices and sequences, or in tuples and dicts of them."""
    return _digest(_parts(value))


def folds_fingerprint(folds: Iterable[Iterable[np.ndarray]]) -> str:
    """Of the folds' row numbers, whatever their integer type."""
    return _digest(part for fold in folds for rows in fold for part in _array_parts(rows, np.int64))


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


def describe(value: Any) -> str:
    """A setting as text that is the same in every process."""
    if isinstance(value, type):
        return value.__qualname__
    if hasattr(value, "get_params"):
        return type(value).__name__  # its own parameters are listed beside it
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, Mapping | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        return f"{{{', '.join(sorted(map(describe, items)))}}}"
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, np.ndarray | pd.Series | pd.Index | pd.DataFrame) and value.ndim:
        return f"array {fingerprint(value)[:8]}"
    text = getattr(value, "__qualname__", None) or repr(value)
    return type(value).__name__ if " at 0x" in text else text


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from _parts(tuple(sorted(value.items())))
    elif isinstance(value, tuple):
        for each in value:
            yield from _parts(each)
    elif isinstance(value, pd.DataFrame):
        yield from _parts(tuple((str(name), column) for name, column in value.items()))
    elif sparse.issparse(value):
        rows = value.tocsr()
        yield from _parts((rows.shape, rows.data))
        for positions in (rows.indices, rows.indptr):
            yield from _array_parts(positions, np.int64)
    elif isinstance(value, list):
        yield from _parts(pd.Series(value))
    elif isinstance(value, pd.Series) and not isinstance(value.dtype, np.dtype):
        yield _hashed_cells(value)
    elif hasattr(value, "__array__") and not isinstance(value, type) and np.ndim(value):
        yield from _array_parts(np.asarray(value))
    else:
        yield describe(value).encode()


def _array_parts(array: np.ndarray, dtype: Any = None) -> Iterator[Any]:
    if array.dtype.kind in "OUST":
        yield _hashed_cells(pd.Series(array.ravel(), dtype=object))
        return
    yield f"{array.shape} {np.dtype(dtype or array.dtype)}".encode()
    step = max(_BYTES_AT_ONCE * len(array) // max(array.nbytes, 1), 1)
    for start in range(0, len(array), step):
        yield np.ascontiguousarray(array[start : start + step], dtype).view(np.uint8)


def _hashed_cells(column: pd.Series) -> np.ndarray:
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(describe)
    return np.ascontiguousarray(pd.util.hash_pandas_object(column, index=False).to_numpy())


class Default(str):
    """The text of a setting that its estimator has by default."""


def fixed_settings(estimator: Any, searched: Iterable[str]) -> Mapping[str, str]:
    """The parameters that all candidates share, as text."""
    prefixes, params = tuple(f"{name}__" for name in searched), estimator.get_params()

    def text_of(name: str, value: Any) -> str:
        text = describe([step[0] for step in value] if name.endswith("steps") and _is_steps(value) else value)
        path, _, own = name.rpartition("__")
        declared = signature(type(params.get(path, estimator))).parameters.get(own)
        return Default(text) if declared and describe(declared.default) == text else text

    return {
        name: text_of(name, value)
        for name, value in params.items()
        if not f"{name}__".startswith(prefixes)
        and name.rpartition("__")[2] not in _SETTINGS_THAT_LEAVE_SCORES_ALONE
    }


def _is_steps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(step, tuple) for step in value)
