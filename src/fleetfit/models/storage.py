"""The `model/` folder: written atomically, and checked when it is read.

Data files are named after their digests, so a new model never overwrites a file of the old one.
`model.json` names them and is replaced last, in one step.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import safetensors.numpy

import fleetfit
from fleetfit.errors import FleetfitError, InputError
from fleetfit.io.writing import write_atomically
from fleetfit.models import migrations, registry
from fleetfit.models.serialization import Plain, flatten, restore
from fleetfit.models.third_party import SkopsArchive

FORMAT_VERSION = 1
MODEL_FOLDER, MANIFEST = "model", "model.json"

_FORMAT_NAME = "fleetfit-model"
_DATA_FILE = re.compile(r"[0-9a-f]{32}\.(safetensors|bin)")


def save_model(model: Any, folder: str | os.PathLike[str]) -> None:
    """Write a fitted model into a folder, in place of the one there. Other files are left alone.

    Parameters
    ----------
    model : estimator
        One of fleetfit's, which is stored as plain data, or any other, which is stored with skops.
    folder : path
        It is made if it does not exist.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fleetfit import NetClassifier, save_model
    >>> save_model(NetClassifier().fit(*load_wine(return_X_y=True)), "models/wine")
    """
    _check_is_replaceable(Path(folder))
    plain = flatten(model.to_model() if registry.estimator_name(model) else model)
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


def load_model(folder: Path, trusted: Iterable[str] = ()) -> Any:
    """What `save_model` wrote, in today's classes: a `Model`, or another library's estimator."""

    def build(kind: str, state: dict[str, Any]) -> Any:
        if kind in migrations.KINDS:
            return migrations.KINDS[kind](state)
        if kind not in registry.KINDS:
            raise InputError(f"The model in {folder} holds a {kind!r}, which needs a newer fleetfit.")
        built = registry.build(kind, state)
        if isinstance(built, SkopsArchive):
            return migrations.moved(built).load(
                {*trusted, *registry.own_class_paths(), *migrations.CLASSES.values()}
            )
        return built

    try:
        return restore(_read_plain(folder), build)
    except FleetfitError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, BadZipFile) as error:
        raise _damaged(folder, f"its parts do not fit together ({error})") from error


def model_folder(path: Path) -> Path:
    """Of a run folder, or `path` itself."""
    for folder in (path / MODEL_FOLDER, path):
        if (folder / MANIFEST).is_file():
            return folder
    cause = f"it has no {MODEL_FOLDER}/{MANIFEST}" if path.is_dir() else "there is no such folder"
    raise InputError(f"No model in {path}: {cause}.")


def is_intact(folder: Path) -> bool:
    """Whether the folder holds a model, with every file as it was written."""
    try:
        _read_plain(folder)
    except InputError:
        return False
    return True


def check_storable(value: Any, folder: Path) -> None:
    """Raise now what saving such a value there, or loading it, would raise later."""
    _check_is_replaceable(folder)
    for stored in (plain := flatten(value)).objects:
        if stored["kind"] == "skops":
            SkopsArchive(
                **stored["state"] | {"archive": plain.blobs[stored["state"]["archive"]["$bytes"]]}
            ).load(None)


def delete_model(folder: Path) -> None:
    """Other files in the folder are left alone."""
    with suppress(OSError, InputError):
        _check_is_replaceable(folder)
        (folder / MANIFEST).unlink()
        _replace_contents(folder, {})
        folder.rmdir()


def _check_is_replaceable(folder: Path) -> None:
    """Other tools write a model.json too. A damaged one of fleetfit's still has its data files beside it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but a model needs a folder.")
    manifest = folder / MANIFEST
    is_foreign = manifest.exists() and _FORMAT_NAME.encode() not in manifest.read_bytes()
    if is_foreign and not any(_DATA_FILE.fullmatch(path.name) for path in folder.iterdir()):
        raise InputError(
            f"{manifest} was not written by fleetfit, and would be replaced. Use another folder."
        )


def _read_plain(folder: Path) -> Plain:
    try:
        model_json = _checked_model_json(json.loads((folder / MANIFEST).read_bytes()), folder)
        arrays = safetensors.numpy.load(_read_data_file(folder, model_json["arrays"]))
        blobs = [_read_data_file(folder, name) for name in model_json["blobs"]]
        return Plain(model_json["root"], model_json["objects"], arrays, blobs)
    except InputError:
        raise
    except OSError as error:
        raise _damaged(folder, f"cannot read {Path(error.filename).name} ({error.strerror})") from error
    except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise _damaged(folder, f"{MANIFEST} is not a model's description") from error


def _damaged(folder: Path, cause: str) -> InputError:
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
        raise _damaged(folder, f"{MANIFEST} was not written by fleetfit")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            f"The model in {folder} has format version {manifest['version']}, from fleetfit "
            f"{manifest['fleetfit']}. This fleetfit reads up to version {FORMAT_VERSION}: upgrade it."
        )
    if manifest["digest"] != _digest(json.dumps(manifest["model"]).encode()):
        raise _damaged(folder, f"{MANIFEST} has changed since it was written")
    return manifest["model"]


def _read_data_file(folder: Path, name: str) -> bytes:
    if not _DATA_FILE.fullmatch(name):
        raise _damaged(folder, f"{MANIFEST} names {name!r}, which is not one of a model's files")
    content = (folder / name).read_bytes()
    if _digest(content) != Path(name).stem:
        raise _damaged(folder, f"{name} has changed since it was written")
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
