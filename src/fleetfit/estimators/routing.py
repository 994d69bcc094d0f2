"""Which of the arguments of a search's `fit` go to the estimator, and which to each scorer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fleetfit.data.dataset import Dataset
from fleetfit.evaluate.metrics import WEIGHTS, Metric
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.estimator import is_routing
from fleetfit.learners.lookup import dataset_for

_FOR_SPLITS = ("groups", "times")


def routed(
    estimator: Any,
    searched: Iterable[str],
    X: Any,
    y: Any,
    scoring: Scoring,
    metadata: Mapping[str, Any],
    is_own_score: bool = False,
) -> tuple[Dataset, Scoring, dict[str, Any]]:
    """The data set, the scoring, and the problem's `fit_params` and `score_params`.

    With scikit-learn's metadata routing on, each gets what it has requested, and anything else is an error.
    """
    by_row = {name: metadata.get(name) for name in (WEIGHTS, *_FOR_SPLITS)}
    options: dict[str, Any] = {
        "fit_params": {name: metadata[name] for name in metadata if name not in by_row}
    }
    given = {name: value for name, value in metadata.items() if value is not None}
    if is_routing() and given:
        router = router_for(estimator, scoring, is_own_score)
        unused = set(_FOR_SPLITS) - router.consumes("fit", _FOR_SPLITS)
        routes = process_routing(router, "fit", **{name: given[name] for name in given.keys() - unused})
        score_params = {name: dict(routes[f"scorer {name}"].score) for name in scoring.scorers}
        options = {"fit_params": dict(routes.estimator.fit), "score_params": score_params}
        by_row[WEIGHTS] = None
        if any(score_params.values()):
            scoring = replace(scoring, scorers=_scikit_learn_scorers(estimator, scoring, is_own_score))
    return dataset_for(estimator, searched, X, y, bool(options["fit_params"]), **by_row), scoring, options


def router_for(estimator: Any, scoring: Scoring, is_own_score: bool) -> MetadataRouter:
    router = MetadataRouter(owner="SearchCV")
    router.add(estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    for name, scorer in _scikit_learn_scorers(estimator, scoring, is_own_score).items():
        mapping = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        router.add(**{f"scorer {name}": scorer}, method_mapping=mapping)
    return router


def _scikit_learn_scorers(estimator: Any, scoring: Scoring, is_own_score: bool) -> dict[str, Any]:
    if is_own_score:
        return {scoring.selecting: check_scoring(estimator)}
    return {
        name: each.scorer() if isinstance(each, Metric) else each for name, each in scoring.scorers.items()
    }
