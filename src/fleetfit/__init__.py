"""Train and tune feed-forward nets and scikit-learn pipelines on tables and small images."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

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
