"""Reads what earlier releases stored: kinds of object that are gone, and classes that have moved."""

import io
import json
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any

import numpy as np

from fleetfit.data.columns import Column
from fleetfit.data.schema import Schema
from fleetfit.data.targets import TargetScale
from fleetfit.models import registry
from fleetfit.models.blend import Rescaled
from fleetfit.models.model import Model
from fleetfit.models.third_party import EstimatorPredictor, SkopsArchive, lightgbm_estimator

State = dict[str, Any]
_ROOTS = TargetScale(np.zeros(1), np.ones(1), link="sqrt", floor=np.zeros(1))


def _schema(features: State) -> Schema:
    """`features` held each column's kind, and knew levels by their exact text."""
    kinds, levels = features["kinds"], iter(features["levels"])
    if features["names"] is None and set(kinds) == {"number"}:
        return Schema(len(kinds))
    names = features["names"] or list(map(str, range(len(kinds))))
    columns = [
        Column(name, kind, ".", levels=next(levels) if kind == "category" else (), is_literal=True)
        for name, kind in zip(names, kinds, strict=True)
    ]
    return Schema(len(names), names, columns)


def _parsed(state: State) -> Model:
    """A command's model: the file's rules around a net, a blend, or an estimator with its `features`."""
    model = state["model"]
    if not isinstance(model, Model):
        classes, final = getattr(model, "classes_", None), model[-1] if hasattr(model, "steps") else model
        params = {
            "model": f"{type(final).__module__}.{type(final).__name__}",
            "settings": final.get_params(deep=False),
        }
        origin = {
            "name": "NamedRegressor" if classes is None else "NamedClassifier",
            "params": params,
            "attributes": {},
        }
        model = Model(state["features"], EstimatorPredictor(model), classes, origin=origin)
    columns = [
        replace(Column(**rules), levels=learned.levels) if rules["kind"] != "text" else learned
        for rules, learned in zip(state["columns"], model.schema.columns, strict=False)
    ]
    columns = [
        replace(each, missing=state["missing_words"], zone="UTC" if each.kind == "date" else None)
        for each in columns
    ]
    return replace(
        model,
        schema=replace(model.schema, columns=columns or model.schema.columns),
        spellings=state["spellings"],
    )


def _net(name: str, state: State) -> Model:
    attributes = {"history_": state["history"], "best_epoch_": state["best_epoch"]}
    origin = {"name": name, "params": state["params"], "attributes": attributes}
    return Model(state["features"], state["model"], state["classes"], origin=origin)


def _auto(name: str, state: State) -> Model:
    attributes = {"best_score_": state["score"], "best_params_": {"blend": state["members"]}}
    origin = {"name": name, "params": state["params"], "attributes": attributes}
    return Model(state["features"], state["blend"], state["classes"], state["class_factors"], origin=origin)


def _boosted(state: State) -> Any:
    from fleetfit.models.trees import BoostedTrees

    return BoostedTrees.of(state["text"].decode(), state["classes_"])


def _forest(state: State) -> Any:
    """All nodes lay in one row, each followed by its left child. A leaf's column was -1."""
    from fleetfit.engines.trees.arrays import Tree, joined
    from fleetfit.models.trees import ExtraTrees

    def tree(first: int, end: int) -> Tree:
        columns, thresholds, jumps = (state[name][first:end] for name in ("columns", "thresholds", "jumps"))
        left = np.where(columns < 0, -1, np.arange(len(columns)) + 1)
        return Tree.of_nodes(columns, thresholds, left, jumps - first, state["values"][jumps[columns < 0]])

    trees = [tree(*ends) for ends in pairwise([*state["roots"], len(state["columns"])])]
    return ExtraTrees(state["encoder"], joined(trees), state["base"], state["is_classifier"])


def _by_state(stored: State) -> Any:
    """LightGBM's estimators and their parts, as the state that they give for copying."""
    homes = dict.fromkeys(("LGBMClassifier", "LGBMRegressor", "Booster"), "lightgbm")
    cls = resolve_name(
        f"{(homes | {'LabelEncoder': 'sklearn.preprocessing'})[stored['name']]}:{stored['name']}"
    )
    value = cls.__new__(cls)
    value.__setstate__(stored["state"])
    return value


KINDS: dict[str, Callable[[State], Any]] = {
    "auto_classifier": partial(_auto, "AutoClassifier"),
    "auto_regressor": partial(_auto, "AutoRegressor"),
    "boosted": _boosted,
    "by_state": _by_state,
    "features": _schema,
    "forest": _forest,
    "net_classifier": partial(_net, "NetClassifier"),
    "net_regressor": partial(_net, "NetRegressor"),
    "parsed": _parsed,
    "squared": lambda state: Rescaled(state["model"], _ROOTS),
}


def estimator_state(state: State) -> State:
    """For a Net or Auto estimator from a skops archive, which held the parts of its model one by one."""
    if "features_" not in state:
        return state
    parts = (
        "features_",
        "blend_",
        "classes_",
        "class_factors_",
        "n_features_in_",
        "feature_names_in_",
        "n_epochs_",
    )
    schema, blend, classes, factors, *_ = (state.get(name) for name in parts)
    model = Model(schema, blend or state["model_"], classes, factors)  # type: ignore[arg-type]
    return {name: value for name, value in state.items() if name not in parts} | {"model_": model}


class _Converted:
    """skops makes one of these for a class that is gone, and it turns into today's object."""

    convert: Callable[[State], Any]

    def __setstate__(self, state: State) -> None:
        current = type(self).convert(state)
        vars(self).update(vars(current))
        self.__class__ = type(current)


def _fold_booster(state: State) -> Any:
    return lightgbm_estimator(state["model"].text.decode(), state["model"].classes_, {})


Features = type("Features", (_Converted,), {"convert": _schema})
Boosted = type("Boosted", (_Converted,), {"convert": _boosted})
Forest = type("Forest", (_Converted,), {"convert": _forest})
Squared = type("Squared", (_Converted,), {"convert": KINDS["squared"]})
FoldBooster = type("FoldBooster", (_Converted,), {"convert": _fold_booster})
BoosterModel = type("BoosterModel", (), {})

CLASSES = {
    "auto.blend.Blend": registry.KINDS["blend"],
    "auto.blend.Calibration": registry.KINDS["calibration"],
    "auto.blend.Squared": f"{__name__}.Squared",
    "auto.estimators.AutoClassifier": registry.ESTIMATORS["AutoClassifier"],
    "auto.estimators.AutoRegressor": registry.ESTIMATORS["AutoRegressor"],
    "auto.families.boosting.Boosted": f"{__name__}.Boosted",
    "auto.families.forests.Forest": f"{__name__}.Forest",
    "auto.kernel_model.KernelRidge": registry.KINDS["kernel_ridge"],
    "auto.screening.Screened": registry.KINDS["screened"],
    "auto.trees.arrays.Trees": registry.KINDS["trees"],
    "auto.trees.models.BoostedTrees": registry.KINDS["boosted_trees"],
    "auto.trees.models.ExtraTrees": registry.KINDS["extra_trees"],
    "data.embedding.Ramps": registry.KINDS["ramps"],
    "data.features.Features": f"{__name__}.Features",
    "evaluate.boosting.BoosterModel": f"{__name__}.BoosterModel",
    "evaluate.lightgbm_estimators.FoldClassifier": f"{__name__}.FoldBooster",
    "evaluate.lightgbm_estimators.FoldRegressor": f"{__name__}.FoldBooster",
    "jobs.preparation.InBlocks": "fleetfit.estimators.named.InBlocks",
    "nets.estimators.NetClassifier": registry.ESTIMATORS["NetClassifier"],
    "nets.estimators.NetRegressor": registry.ESTIMATORS["NetRegressor"],
    "nets.model.NetModel": registry.KINDS["net"],
    "search.search_cv.SearchCV": "fleetfit.estimators.search.SearchCV",
}


def moved(stored: SkopsArchive) -> SkopsArchive:
    """The archive with today's path for each of fleetfit's classes."""

    def with_new_path(node: State) -> State:
        path = f"{node.get('__module__')}.{node.get('__class__')}"
        if path.startswith("fleetfit.") and (new := CLASSES.get(path.removeprefix("fleetfit."))):
            node["__module__"], _, node["__class__"] = new.rpartition(".")
        return node

    with zipfile.ZipFile(io.BytesIO(stored.archive)) as old:
        if b'"fleetfit.' not in (description := old.read("schema.json")):
            return stored
        with zipfile.ZipFile(content := io.BytesIO(), "w") as new:
            new.writestr("schema.json", json.dumps(json.loads(description, object_hook=with_new_path)))
            for name in set(old.namelist()) - {"schema.json"}:
                new.writestr(name, old.read(name))
    return replace(stored, archive=content.getvalue())
