"""The `model/` folder: written atomically, and checked when it is read.

Data files are named after their digests, so a new model never overwrites a file of the old one.
`model.json` names them and is replaced last, in one step.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.numpy

import fleetfit
from fleetfit.errors import FleetfitError, InputError
from fleetfit.formats.plain import Plain, flatten
from fleetfit.io.writing import write_atomically

FORMAT_VERSION = 1
MANIFEST = "model.json"

_FORMAT_NAME = "fleetfit-model"
_DATA_FILE = re.compile(r"[0-9a-f]{32}\.(safetensors|bin)")


def save_model(model: Any, folder: str | os.PathLike[str]) -> None:
    """Write a fitted model into `folder`, in place of the one there. Other files are left alone."""
    plain = flatten(model)
    arrays = safetensors.numpy.save(plain.arrays)
    names = [f"{_digest(arrays)}.safetensors", *(f"{_digest(blob)}.bin" for blob in plain.blobs)]
    model_json = {"arrays": names[0], "blobs": names[1:], "objects": plain.objects, "root": plain.root}
    manifest = {
        "format": _FORMAT_NAME,
        "version": FORMAT_VERSION,
        "fleetfit": fleetfit.__version__,
        "digest": _digest(json.dumps(model_json).encode()),
        "model": model_json,
    }
    files = dict(zip(names, [arrays, *plain.blobs], strict=True))
    try:
        _replace_contents(Path(folder), files | {MANIFEST: json.dumps(manifest).encode()})
    except OSError as error:
        raise FleetfitError(f"Cannot write the model to {folder}: {error.strerror}.") from error


def read_model(folder: Path) -> Plain:
    try:
        model_json = _checked_model_json(json.loads((folder / MANIFEST).read_bytes()), folder)
        arrays = safetensors.numpy.load(_read_data_file(folder, model_json["arrays"]))
        blobs = [_read_data_file(folder, name) for name in model_json["blobs"]]
        return Plain(model_json["root"], model_json["objects"], arrays, blobs)
    except InputError:
        raise
    except OSError as error:
        raise damaged(folder, f"cannot read {Path(error.filename).name} ({error.strerror})") from error
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(folder, f"{MANIFEST} is not a model's description") from error


def damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The model in {folder} is damaged: {cause}.")


def _replace_contents(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_atomically(folder / name, content)
    for path in folder.iterdir():
        if _DATA_FILE.fullmatch(path.name) and path.name not in files:
            with suppress(OSError):  # Windows keeps a file that another process is reading
                path.unlink()


def _checked_model_json(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    if manifest["format"] != _FORMAT_NAME:
        raise damaged(folder, f"{MANIFEST} was not written by fleetfit")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            f"The model in {folder} has format version {manifest['version']}, from fleetfit "
            f"{manifest['fleetfit']}. This fleetfit reads up to version {FORMAT_VERSION}: upgrade it."
        )
    if manifest["digest"] != _digest(json.dumps(manifest["model"]).encode()):
        raise damaged(folder, f"{MANIFEST} has changed since it was written")
    return manifest["model"]


def _read_data_file(folder: Path, name: str) -> bytes:
    if not _DATA_FILE.fullmatch(name):
        raise damaged(folder, f"{MANIFEST} names {name!r}, which is not one of a model's files")
    content = (folder / name).read_bytes()
    if _digest(content) != Path(name).stem:
        raise damaged(folder, f"{name} has changed since it was written")
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
