"""The operations that every engine supplies to the formulas. These are NumPy's."""

from typing import Any

import numpy as np

# One number or many, in whatever form the engine holds them.
type Value = Any

absolute = np.abs
cos = np.cos
exp = np.exp
expm1 = np.expm1
log = np.log
maximum = np.maximum
minimum = np.minimum
sqrt = np.sqrt
to_float = np.float32
where = np.where
