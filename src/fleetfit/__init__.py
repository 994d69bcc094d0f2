"""Train and tune feed-forward nets and scikit-learn pipelines on tables and small images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:  # for editors and type checkers, which do not run `__getattr__`
    from fleetfit.data.reading import read_table as read_table
    from fleetfit.errors import FleetfitError as FleetfitError
    from fleetfit.errors import TrialPruned as TrialPruned
    from fleetfit.estimators.auto import AutoClassifier as AutoClassifier
    from fleetfit.estimators.auto import AutoRegressor as AutoRegressor
    from fleetfit.estimators.base import load as load
    from fleetfit.estimators.net import NetClassifier as NetClassifier
    from fleetfit.estimators.net import NetRegressor as NetRegressor
    from fleetfit.estimators.optimize import optimize as optimize
    from fleetfit.estimators.search import SearchCV as SearchCV
    from fleetfit.estimators.sweep import sweep as sweep
    from fleetfit.models.storage import save_model as save_model
    from fleetfit.search.ranges import Choice as Choice
    from fleetfit.search.ranges import Float as Float
    from fleetfit.search.ranges import Int as Int
    from fleetfit.search.ranges import Layers as Layers
    from fleetfit.search.samplers.de_sampler import DESampler as DESampler
    from fleetfit.workflows.inspect import inspect as inspect
    from fleetfit.workflows.refit import refit as refit
    from fleetfit.workflows.score import score as score
    from fleetfit.workflows.train import train as train
    from fleetfit.workflows.tune import tune as tune

# Names load on first use, so that `fleetfit --help` and a single fit import only what they need.
_HOMES = {
    "AutoClassifier": "estimators.auto",
    "AutoRegressor": "estimators.auto",
    "Choice": "search.ranges",
    "DESampler": "search.samplers.de_sampler",
    "FleetfitError": "errors",
    "Float": "search.ranges",
    "Int": "search.ranges",
    "Layers": "search.ranges",
    "NetClassifier": "estimators.net",
    "NetRegressor": "estimators.net",
    "SearchCV": "estimators.search",
    "TrialPruned": "errors",
    "inspect": "workflows.inspect",
    "load": "estimators.base",
    "optimize": "estimators.optimize",
    "read_table": "data.reading",
    "refit": "workflows.refit",
    "save_model": "models.storage",
    "score": "workflows.score",
    "sweep": "estimators.sweep",
    "train": "workflows.train",
    "tune": "workflows.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fleetfit' has no attribute {name!r}")
    return getattr(import_module(f"fleetfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
