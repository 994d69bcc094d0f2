"""The card: whether there is one, and the data that stays on it."""

import os
import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.errors import InputError, import_extra

_NETS_A_MULTIPROCESSOR = 16
_NETS_IN_THE_INTERPRETER = 8
_ROWS_A_COPY = 4096

_resident: WeakKeyDictionary[Inputs, Any] = WeakKeyDictionary()
_lock = threading.Lock()


def is_interpreted() -> bool:
    """Triton's interpreter runs the kernels slowly on the CPU, for tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def torch_device() -> Any:
    """Raises a clear error if CUDA cannot be used."""
    torch = import_extra("torch", "gpu")
    if not (is_interpreted() or torch.cuda.is_available()):
        raise InputError('The device is "cuda", but PyTorch finds no CUDA GPU here. Use "cpu" or "auto".')
    import_extra("triton", "gpu")
    return torch.device("cpu" if is_interpreted() else "cuda")


def nets_at_once() -> int:
    """How many nets keep the card busy."""
    device = torch_device()
    if is_interpreted():
        return _NETS_IN_THE_INTERPRETER
    properties = import_extra("torch", "gpu").cuda.get_device_properties(device)
    return _NETS_A_MULTIPROCESSOR * properties.multi_processor_count


def upload(array: np.ndarray) -> Any:
    return import_extra("torch", "gpu").tensor(array, device=torch_device())


def resident_inputs(inputs: Inputs) -> Any:
    """Dense rows on the card. They are copied once, and leave when the host's copy does."""
    with _lock:
        if inputs not in _resident:
            _resident[inputs] = upload(inputs.values) if inputs.starts is None else _upload_sparse(inputs)
        return _resident[inputs]


def _upload_sparse(inputs: Inputs) -> Any:
    torch, shape = import_extra("torch", "gpu"), (inputs.count, inputs.width)
    matrix = sparse.csr_array((inputs.values, inputs.columns, inputs.starts), shape=shape)
    rows = torch.empty(shape, dtype=torch.float32, device=torch_device())
    for first in range(0, inputs.count, _ROWS_A_COPY):
        rows[first : first + _ROWS_A_COPY] = upload(matrix[first : first + _ROWS_A_COPY].toarray())
    return rows
