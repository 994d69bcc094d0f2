"""From a run folder to a fitted model of any kind."""

import os
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from fleetfit.errors import InputError
from fleetfit.formats.foreign import ByState, Foreign
from fleetfit.formats.model_files import MANIFEST, damaged, read_model
from fleetfit.formats.plain import build_object, restore

# The class of each kind of stored object, imported on use. A model file can make these and the `parts` of the
# automatic search's families, and nothing else. A part that is listed here too loads without those imports.
_CLASSES = {
    "auto_classifier": "auto.estimators.AutoClassifier",
    "auto_regressor": "auto.estimators.AutoRegressor",
    "blend": "auto.blend.Blend",
    "boosted": "auto.families.boosting.Boosted",
    "boosted_trees": "auto.trees.models.BoostedTrees",
    "calibration": "auto.blend.Calibration",
    "column_scale": "data.scaling.ColumnScale",
    "encoder": "data.encoding.Encoder",
    "extra_trees": "auto.trees.models.ExtraTrees",
    "features": "data.features.Features",
    "forest": "auto.families.forests.Forest",
    "kernel_ridge": "auto.kernel_model.KernelRidge",
    "labels": "data.targets.Labels",
    "net": "nets.model.NetModel",
    "net_classifier": "nets.estimators.NetClassifier",
    "net_regressor": "nets.estimators.NetRegressor",
    "one_hot": "data.encoding.OneHot",
    "parsed": "data.parsed.ParsedModel",
    "ramps": "data.embedding.Ramps",
    "random_features": "auto.kernel_model.RandomFeatures",
    "screened": "auto.screening.Screened",
    "shared_scale": "data.scaling.SharedScale",
    "squared": "auto.blend.Squared",
    "target_scale": "data.targets.TargetScale",
    "trees": "auto.trees.arrays.Trees",
}
# A user's pipeline may end in one of fleetfit's models, or begin with a step of the command line's.
_OWN_NAMES = {f"fleetfit.{path}" for path in (*_CLASSES.values(), "jobs.preparation.InBlocks")}
_ESTIMATORS = ("auto_classifier", "auto_regressor", "net_classifier", "net_regressor")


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
    return _load(_model_folder(Path(run_dir)), trusted, is_bare=False)


def load_bare(run_dir: str | os.PathLike[str], trusted: Iterable[str] = ()) -> Any:
    """As `load`, but fleetfit's own models only predict and export to ONNX. A command starts sooner so."""
    return _load(_model_folder(Path(run_dir)), trusted, is_bare=True)


def _load(folder: Path, trusted: Iterable[str], is_bare: bool) -> Any:
    def build(kind: str, state: dict[str, Any]) -> Any:
        if kind == Foreign.plain_kind:
            return Foreign(**state).load({*trusted, *_OWN_NAMES})
        if kind == ByState.plain_kind:
            return ByState(**state).load()
        if is_bare and kind in _ESTIMATORS:
            from fleetfit.auto.bare import bare_model

            return bare_model(state)
        if (cls := _class_of(kind)) is None:
            raise InputError(f"The model in {folder} holds a {kind!r}, which needs a newer fleetfit.")
        return build_object(cls, state)

    try:
        return restore(read_model(folder), build)
    except (LookupError, TypeError) as error:
        raise damaged(folder, f"its parts do not fit together ({error})") from error


def _class_of(kind: str) -> Any:
    if kind not in _CLASSES:
        from fleetfit.auto.families import stored_classes

        return stored_classes().get(kind)
    module, _, name = _CLASSES[kind].rpartition(".")
    return getattr(import_module(f"fleetfit.{module}"), name)


def _model_folder(path: Path) -> Path:
    for folder in (path / "model", path):
        if (folder / MANIFEST).is_file():
            return folder
    cause = f"it has no model/{MANIFEST}" if path.is_dir() else "there is no such folder"
    raise InputError(f"No model in {path}: {cause}.")
