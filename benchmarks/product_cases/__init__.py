"""The rows of `product.py`. Any module here adds some, with `cases.case`."""

import importlib
import pkgutil

from product_cases.cases import CASES, FEATURES


def all_cases():
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return sorted(CASES, key=lambda case: FEATURES.index(case.feature.split()[0]))
