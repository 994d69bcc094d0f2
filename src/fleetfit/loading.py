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

# The class of each kind of stored object. A model file can make these and nothing else.
_CLASSES = {
    "auto_classifier": "auto.estimators.AutoClassifier",
    "auto_regressor": "auto.estimators.AutoRegressor",
    "blend": "auto.blend.Blend",
    "boosted": "auto.families.boosting.Boosted",
    "calibration": "auto.blend.Calibration",
    "column_scale": "data.scaling.ColumnScale",
    "encoder": "data.encoding.Encoder",
    "features": "data.features.Features",
    "forest": "auto.families.forests.Forest",
    "labels": "data.targets.Labels",
    "net": "nets.model.NetModel",
    "net_classifier": "nets.estimators.NetClassifier",
    "net_regressor": "nets.estimators.NetRegressor",
    "one_hot": "data.encoding.OneHot",
    "parsed": "data.parsed.ParsedModel",
    "ramps": "data.embedding.Ramps",
    "shared_scale": "data.scaling.SharedScale",
    "squared": "auto.blend.Squared",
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
    names = {*trusted, *(f"fleetfit.{path}" for path in _CLASSES.values())}  # a pipeline may end in a net

    def build(kind: str, state: dict[str, Any]) -> Any:
        if kind == Foreign.plain_kind:
            return Foreign(**state).load(names)
        if kind not in _CLASSES:
            raise InputError(f"The model in {folder} holds a {kind!r}, which needs a newer fleetfit.")
        module, _, name = _CLASSES[kind].rpartition(".")
        return build_object(getattr(import_module(f"fleetfit.{module}"), name), state)

    try:
        return restore(read_model(folder), build)
    except (LookupError, TypeError) as error:
        raise damaged(folder, f"its parts do not fit together ({error})") from error


def _model_folder(path: Path) -> Path:
    for folder in (path / "model", path):
        if (folder / MANIFEST).is_file():
            return folder
    cause = f"it has no model/{MANIFEST}" if path.is_dir() else "there is no such folder"
    raise InputError(f"No model in {path}: {cause}.")
