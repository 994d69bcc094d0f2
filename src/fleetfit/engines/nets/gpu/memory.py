"""What lies on the card: each fold's data once, and the nets' blocks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.layout import round_up
from fleetfit.engines.nets.cpu.target import QUAD
from fleetfit.engines.nets.examples import Split
from fleetfit.engines.nets.gpu.device import torch_device
from fleetfit.engines.nets.scorer import Scorer

_CELLS_A_COPY = 1 << 22
_STAGING_BYTES = 1 << 24


# The copies leave when the host's objects do.
_copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_lock = threading.RLock()


def split_on_card(split: Split) -> structs.Split:
    examples = split.examples

    def copy() -> structs.Split:
        inputs = _once(examples.inputs, lambda: _padded_rows(examples.inputs))
        targets, weights = _once(examples, lambda: (_upload(examples.targets), _upload(examples.weights)))
        rows = {"train_rows": _upload(split.train), "val_rows": _upload(split.val)}
        parts = {"input_values": inputs, "input_columns": None, "input_starts": None}
        return _pointing_at(split.record, **parts, targets=targets, row_weights=weights, **rows)

    return _once(split, copy)


def scorer_on_card(scorer: Scorer) -> structs.Scorer:
    def copy() -> structs.Scorer:
        rows, truths, weights = map(_upload, (scorer.rows, scorer.truths, scorer.weights))
        return _pointing_at(scorer.record, rows=rows, truths=truths, weights=weights)

    return _once(scorer, copy)


def bytes_on_card(inputs: Inputs) -> int:
    return 4 * inputs.count * round_up(inputs.width + 1, QUAD)


def _once(owner: Any, copy: Callable[[], Any]) -> Any:
    with _lock:
        if (found := _copies.get(owner)) is None:
            _copies[owner] = found = copy()
        return found


def _upload(array: np.ndarray | None) -> Any:
    return None if array is None else torch.tensor(array, device=torch_device())


def _pointing_at[Record: (structs.Split, structs.Scorer)](record: Record, **tensors: Any) -> Record:
    copy = type(record).from_buffer_copy(record)
    for name, tensor in tensors.items():
        setattr(copy, name, 0 if tensor is None else tensor.data_ptr())
    copy.keeps = tensors
    return copy


def _padded_rows(inputs: Inputs) -> Any:
    """Dense, and as `passes` reads them."""
    count, width = inputs.count, inputs.width
    rows = torch.zeros((count, round_up(width + 1, QUAD)), dtype=torch.float32, device=torch_device())
    rows[:, width] = 1.0
    is_dense = inputs.starts is None
    parts = inputs.values, inputs.columns, inputs.starts
    matrix: Any = inputs.values if is_dense else sparse.csr_array(parts, shape=(count, width))
    for first in range(0, count, step := max(_CELLS_A_COPY // width, 1)):
        block = matrix[first : first + step]
        rows[first : first + step, :width] = _upload(block if is_dense else block.toarray())
    return rows


class Ferry:
    """Copies arrays of bytes to tensors of their sizes and back, many at a time. It allocates only once."""

    def __init__(self) -> None:
        self._card = torch.empty(_STAGING_BYTES, dtype=torch.uint8, device=torch_device())
        self._host = torch.empty(_STAGING_BYTES, dtype=torch.uint8)
        self._bytes = self._host.numpy()

    def upload(self, arrays: Sequence[np.ndarray], tensors: Sequence[Any]) -> None:
        for some, size in _loads(arrays):
            if len(arrays[some]) == 1:
                tensors[some.start].copy_(torch.from_numpy(arrays[some.start]))
                continue
            np.concatenate(arrays[some], out=self._bytes[:size])
            staged = self._card[:size].copy_(self._host[:size])
            torch.split_with_sizes_copy(staged, list(map(len, arrays[some])), out=tensors[some])

    def download(self, tensors: Sequence[Any], arrays: Sequence[np.ndarray]) -> None:
        for some, size in _loads(arrays):
            if len(arrays[some]) == 1:
                torch.from_numpy(arrays[some.start]).copy_(tensors[some.start])
                continue
            self._host[:size].copy_(torch.cat(tensors[some], out=self._card[:size]))
            start = 0
            for array in arrays[some]:
                array[:] = self._bytes[start : (start := start + len(array))]


def _loads(arrays: Sequence[np.ndarray]) -> Iterator[tuple[slice, int]]:
    """Runs of arrays that fit in the staging memory together, with their size. A larger one goes alone."""
    first = size = 0
    for index, length in enumerate(map(len, arrays)):
        if size and size + length > _STAGING_BYTES:
            yield slice(first, index), size
            first, size = index, 0
        size += length
    if size:
        yield slice(first, len(arrays)), size
