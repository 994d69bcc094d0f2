"""The kinds of object that a model file can hold. A kind's name never changes; its class may."""

from pkgutil import resolve_name
from typing import Any

# Classes are imported on use, so that a model of trees loads without the net engine's compiler.
KINDS = {
    "arithmetic": "fleetfit.models.features.Arithmetic",
    "blend": "fleetfit.models.blend.Blend",
    "blend_recipe": "fleetfit.models.provenance.BlendRecipe",
    "boosted_trees": "fleetfit.models.trees.BoostedTrees",
    "calibration": "fleetfit.models.blend.Calibration",
    "column_scale": "fleetfit.data.scaling.ColumnScale",
    "difficulty": "fleetfit.models.intervals.Difficulty",
    "discrete": "fleetfit.models.features.Discrete",
    "encoder": "fleetfit.data.encoding.Encoder",
    "estimator_predictor": "fleetfit.models.third_party.EstimatorPredictor",
    "extra_trees": "fleetfit.models.trees.ExtraTrees",
    "extrapolated": "fleetfit.models.extrapolation.Extrapolated",
    "generated": "fleetfit.models.features.Generated",
    "group_distances": "fleetfit.models.features.GroupDistances",
    "in_time": "fleetfit.models.extrapolation.InTime",
    "intervals": "fleetfit.models.intervals.Intervals",
    "kernel_ridge": "fleetfit.models.kernel.KernelRidge",
    "level_statistics": "fleetfit.models.features.LevelStatistics",
    "linear": "fleetfit.models.linear.Linear",
    "lookup": "fleetfit.models.features.Lookup",
    "member": "fleetfit.models.blend.Member",
    "member_recipe": "fleetfit.models.provenance.MemberRecipe",
    "model": "fleetfit.models.model.Model",
    "net": "fleetfit.models.net.NetPredictor",
    "one_hot": "fleetfit.data.encoding.OneHot",
    "provenance": "fleetfit.models.provenance.Provenance",
    "ramps": "fleetfit.data.scaling.Ramps",
    "random_features": "fleetfit.models.kernel.RandomFeatures",
    "rescaled": "fleetfit.models.blend.Rescaled",
    "row_sketch": "fleetfit.models.provenance.RowSketch",
    "schema": "fleetfit.data.schema.Schema",
    "screened": "fleetfit.models.blend.Screened",
    "shared_scale": "fleetfit.data.scaling.SharedScale",
    "skops": "fleetfit.models.third_party.SkopsArchive",
    "summary": "fleetfit.data.summary.Summary",
    "target_scale": "fleetfit.data.targets.TargetScale",
    "tf_idf": "fleetfit.data.encoding.TfIdf",
    "trees": "fleetfit.engines.trees.arrays.Trees",
    "trend": "fleetfit.models.extrapolation.Trend",
    "vocabulary": "fleetfit.data.text.Vocabulary",
}
# The estimators that a stored `Model` can name as its origin.
ESTIMATORS = {
    "AutoClassifier": "fleetfit.estimators.auto.AutoClassifier",
    "AutoRegressor": "fleetfit.estimators.auto.AutoRegressor",
    "NamedClassifier": "fleetfit.estimators.named.NamedClassifier",
    "NamedRegressor": "fleetfit.estimators.named.NamedRegressor",
    "NetClassifier": "fleetfit.estimators.net.NetClassifier",
    "NetRegressor": "fleetfit.estimators.net.NetRegressor",
}
# What else of fleetfit's a user's pipeline or search may hold, and so a skops archive.
_IN_ARCHIVES = (
    "fleetfit.data.columns.Column",
    "fleetfit.estimators.named.InBlocks",
    "fleetfit.estimators.search.SearchCV",
    *(f"fleetfit.records.{name}" for name in ("FoldScore", "RunRecord", "Trial")),
    *(f"fleetfit.search.ranges.{name}" for name in ("Choice", "Float", "Int", "Layers")),
)


def kind_of(value: object) -> str | None:
    """None for a subclass too, which may behave differently."""
    return _name_of(value, KINDS)


def estimator_name(value: object) -> str | None:
    return _name_of(value, ESTIMATORS)


def build(kind: str, state: dict[str, Any]) -> Any:
    cls = resolve_name(KINDS[kind])
    return cls.from_plain(state) if hasattr(cls, "from_plain") else cls(**state)


def own_class_paths() -> set[str]:
    return {*KINDS.values(), *ESTIMATORS.values(), *_IN_ARCHIVES}


def _name_of(value: object, paths: dict[str, str]) -> str | None:
    path = f"{type(value).__module__}.{type(value).__qualname__}"
    return next((name for name, each in paths.items() if each == path), None)
