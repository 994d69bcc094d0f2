"""From a run folder to a fitted model of any kind."""

import os
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from fleetfit.errors import InputError
from fleetfit.formats.foreign import Foreign
from fleetfit.formats.model_files import MANIFEST, damaged, read_model
from fleetfit.formats.plain import build_object, restore

# The class of each kind of stored object, imported on use. A model file can make these, those that the
# automatic search's families name, and nothing else.
_CLASSES = {
    "auto_classifier": "auto.estimators.AutoClassifier",
    "auto_regressor": "auto.estimators.AutoRegressor",
    "blend": "auto.blend.Blend",
    "calibration": "auto.blend.Calibration",
    "column_scale": "data.scaling.ColumnScale",
    "encoder": "data.encoding.Encoder",
    "features": "data.features.Features",
    "labels": "data.targets.Labels",
    "net": "nets.model.NetModel",
    "net_classifier": "nets.estimators.NetClassifier",
    "net_regressor": "nets.estimators.NetRegressor",
    "one_hot": "data.encoding.OneHot",
    "parsed": "data.parsed.ParsedModel",
    "ramps": "data.embedding.Ramps",
    "shared_scale": "data.scaling.SharedScale",
    "target_scale": "data.targets.TargetScale",
}


def load(run_dir: str | os.PathLike[str], trusted: Iterable[str] = ()) -> Any:
    """Load a run's model, ready to predict. Nothing is unpickled.

    Parameters
    ----------
    run_dir : path
        A run folder, or the `model` folder in it.
    trusted : list of str
        Dotted names of classes and functions that your own estimator may import while it loads.
        If one is needed and not given, the error lists it.

    Returns
    -------
    estimator
        It predicts exactly as the fitted model did.
    """
    folder = _model_folder(Path(run_dir))

    def build(kind: str, state: dict[str, Any]) -> Any:
        if kind == Foreign.plain_kind:
            return Foreign(**state).load({*trusted, *_own_names()})
        if (cls := _class_of(kind)) is None:
            raise InputError(f"The model in {folder} holds a {kind!r}, which needs a newer fleetfit.")
        return build_object(cls, state)

    try:
        return restore(read_model(folder), build)
    except (LookupError, TypeError) as error:
        raise damaged(folder, f"its parts do not fit together ({error})") from error


def _class_of(kind: str) -> Any:
    if kind not in _CLASSES:
        return _family_classes().get(kind)
    module, _, name = _CLASSES[kind].rpartition(".")
    return getattr(import_module(f"fleetfit.{module}"), name)


def _family_classes() -> dict[str, Any]:
    from fleetfit.auto.families import stored_classes

    return stored_classes()


def _own_names() -> set[str]:
    """A user's pipeline may end in one of fleetfit's models."""
    of_families = (f"{each.__module__}.{each.__name__}" for each in _family_classes().values())
    return {*of_families, *(f"fleetfit.{path}" for path in _CLASSES.values())}


def _model_folder(path: Path) -> Path:
    for folder in (path / "model", path):
        if (folder / MANIFEST).is_file():
            return folder
    cause = f"it has no model/{MANIFEST}" if path.is_dir() else "there is no such folder"
    raise InputError(f"No model in {path}: {cause}.")
