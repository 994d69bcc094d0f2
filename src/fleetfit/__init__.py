"""Train and tune feed-forward nets and scikit-learn pipelines on tables and small images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:  # for editors and type checkers, which do not run `__getattr__`
    from fleetfit.auto.estimators import AutoClassifier as AutoClassifier
    from fleetfit.auto.estimators import AutoRegressor as AutoRegressor
    from fleetfit.data.reading import read_table as read_table
    from fleetfit.errors import FleetfitError as FleetfitError
    from fleetfit.formats.model_files import save_model as save_model
    from fleetfit.loading import load as load
    from fleetfit.nets.estimators import NetClassifier as NetClassifier
    from fleetfit.nets.estimators import NetRegressor as NetRegressor
    from fleetfit.search.de_sampler import DESampler as DESampler
    from fleetfit.search.ranges import Choice as Choice
    from fleetfit.search.ranges import Float as Float
    from fleetfit.search.ranges import Int as Int
    from fleetfit.search.ranges import Layers as Layers
    from fleetfit.search.search_cv import SearchCV as SearchCV
    from fleetfit.search.sweeps import sweep as sweep

# Names load on first use, so that `fleetfit --help` and a single fit import only what they need.
_HOMES = {
    "AutoClassifier": "auto.estimators",
    "AutoRegressor": "auto.estimators",
    "Choice": "search.ranges",
    "DESampler": "search.de_sampler",
    "FleetfitError": "errors",
    "Float": "search.ranges",
    "Int": "search.ranges",
    "Layers": "search.ranges",
    "NetClassifier": "nets.estimators",
    "NetRegressor": "nets.estimators",
    "SearchCV": "search.search_cv",
    "load": "loading",
    "read_table": "data.reading",
    "save_model": "formats.model_files",
    "sweep": "search.sweeps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fleetfit' has no attribute {name!r}")
    return getattr(import_module(f"fleetfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
