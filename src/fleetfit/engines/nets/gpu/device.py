"""The card: whether there is one."""

import os
import shutil
from functools import cache
from typing import Any

from fleetfit.errors import InputError, import_extra

_OLDEST_TRITON = (3, 9)  # The assemblers of earlier ones are reported to miscompile the widest tile.


def is_interpreted() -> bool:
    """Triton's interpreter runs the kernels slowly on the CPU, for tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def torch_device() -> Any:
    """Raises a clear error if CUDA cannot be used."""
    torch = import_extra("torch", "gpu")
    if not (is_interpreted() or torch.cuda.is_available()):
        raise InputError('The device is "cuda", but PyTorch finds no CUDA GPU here. Use "cpu" or "auto".')
    _check_tools(is_interpreted())
    return torch.device("cpu" if is_interpreted() else "cuda")


@cache
def _check_tools(is_interpreted: bool) -> None:
    version = import_extra("triton", "gpu").__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TRITON:
        raise InputError(f"Training on a GPU needs Triton 3.9 or later, not {version}. Upgrade it.")
    if not (is_interpreted or os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise InputError("Training on a GPU needs a C compiler, for Triton. Install gcc or clang, or set CC.")
