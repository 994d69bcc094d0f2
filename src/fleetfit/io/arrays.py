"""Data that comes as arrays: NumPy's .npz and .npy, and folders of IDX files under MNIST's names."""

import math
import re
import struct
import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from fleetfit.errors import InputError
from fleetfit.io.cells import naming_damage, open_bytes
from fleetfit.io.limits import check_limit, check_memory

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IDX_FILE = re.compile(r"idx\d-ubyte(\.gz)?$", re.IGNORECASE)
_INPUT_KEYS = ("x", "x_train", "train_x", "train_images", "data", "images", "features", "arr_0")
_TARGET_KEYS = ("y", "y_train", "train_y", "train_labels", "target", "labels", "label", "arr_1")


@dataclass(frozen=True)
class Arrays:
    """Inputs, and what else the source has: their targets, and a test set."""

    X: np.ndarray
    y: np.ndarray | None = None
    test: "Arrays | None" = None

    def as_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.X.reshape(len(self.X), -1)).add_prefix("x")
        if self.y is None:
            return frame
        targets = (
            pd.DataFrame(self.y).add_prefix("target") if self.y.ndim > 1 else pd.Series(self.y, name="target")
        )
        return pd.concat([frame, targets], axis=1)


def holds_arrays(source: object) -> bool:
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source).expanduser()
    return path.is_dir() or path.suffix.lower() in (".npz", ".npy") or bool(_IDX_FILE.search(path.name))


def read_arrays(source: str | Path, target: str | None = None) -> Arrays:
    """`target` names the array of targets in an .npz, where it has none of the usual names."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}.")
    if path.is_dir():
        return _read_idx_folder(path)
    if _IDX_FILE.search(path.name):
        return _checked(path.name, _read_idx(path), None)
    stored = _read_numpy(path)
    x_key = next((key for key in _INPUT_KEYS if key in stored), None)
    y_key = target.lower() if target else next((key for key in _TARGET_KEYS if key in stored), None)
    if x_key is None or (target and y_key not in stored):
        raise InputError(
            f"{path.name} must hold arrays called X and {target or 'y'}, but has: {', '.join(stored)}."
        )
    keys = (x_key, y_key or "y")
    x_test, y_test = (key.replace("train", "test") if "train" in key else f"{key}_test" for key in keys)
    test = _checked(path.name, stored[x_test], stored.get(y_test)) if x_test in stored else None
    return _checked(path.name, stored[x_key], stored.get(y_key or ""), test)


def _read_numpy(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            return {"x": np.load(path, mmap_mode="r")}
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_memory(size, f"Reading {path.name}", "Use fewer rows.")
        with np.load(path) as stored:
            return {key.lower(): np.asarray(stored[key]) for key in stored}
    except InputError:
        raise
    except Exception as error:  # A damaged header reaches Python's own parser, which raises all kinds.
        raise InputError(f"{path.name} is damaged or does not hold plain NumPy arrays: {error}") from error


def _read_idx_folder(folder: Path) -> Arrays:
    def read(part: str, content: str) -> np.ndarray:
        path = next((path for path in files if path.name.lower().startswith(f"{part}-{content}")), None)
        if path is None:
            name = f"{part}-{content}-idx{3 if content == 'images' else 1}-ubyte"
            raise InputError(f"{str(folder)!r} is a folder, but not one of IDX files: it has no {name}.")
        return _read_idx(path)

    files = sorted(path for path in folder.iterdir() if path.is_file() and _IDX_FILE.search(path.name))
    has_test = any(path.name.lower().startswith("t10k") for path in files)
    test = _checked(folder.name, read("t10k", "images"), read("t10k", "labels")) if has_test else None
    return _checked(folder.name, read("train", "images"), read("train", "labels"), test)


def _read_idx(path: Path) -> np.ndarray:
    with naming_damage(path.name), open_bytes(path) as file:
        try:
            zeros, type_code, n_dimensions = struct.unpack(">HBB", file.read(4))
            shape = struct.unpack(f">{n_dimensions}I", file.read(4 * n_dimensions))
        except struct.error:
            raise InputError(f"{path.name} is damaged: it ends inside its IDX header.") from None
        if zeros or type_code not in _IDX_TYPES or not shape:
            raise InputError(f"{path.name} is damaged: it does not start as an IDX file does.")
        dtype = np.dtype(_IDX_TYPES[type_code])
        size = math.prod(shape) * dtype.itemsize
        check_memory(size, f"Reading {path.name}", "Is its header damaged?")
        content = file.read(size + 1)
    if len(content) != size:
        raise InputError(
            f"{path.name} is damaged: its data does not have the shape {shape} that its header gives."
        )
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _checked(label: str, X: np.ndarray, y: np.ndarray | None, test: Arrays | None = None) -> Arrays:
    if X.ndim < 2 or not X.size or X.dtype.kind not in "biuf":
        raise InputError(f"{label}: the inputs must be rows of numbers, not {X.dtype} with shape {X.shape}.")
    check_limit("rows", len(X))
    check_limit("columns", X[0].size)
    if y is not None and (y.ndim not in (1, 2) or len(y) != len(X)):
        raise InputError(f"{label} has {len(X):,} rows of inputs, but targets of shape {y.shape}.")
    if test is not None and test.X[0].size != X[0].size:
        raise InputError(f"{label}: test rows have shape {test.X.shape[1:]}, training rows {X.shape[1:]}.")
    if y is not None and y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "replace")
    return Arrays(X, y.ravel() if y is not None and y.shape[1:] == (1,) else y, test)
