"""Make a data frame of finished columns, without a copy and without pandas' cost for each column."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks


class Block(NamedTuple):
    """One column as a NumPy or pandas array, or several as the rows of a matrix."""

    names: list[str]
    values: Any


def frame_of(blocks: list[Block], names: list[str]) -> pd.DataFrame:
    """`names` orders all the columns of the blocks."""
    positions = {name: position for position, name in enumerate(names)}
    placed = [
        (
            np.atleast_2d(values) if isinstance(values, np.ndarray) else values,
            np.array([positions[name] for name in own]),
        )
        for own, values in blocks
    ]
    rows = pd.RangeIndex(placed[0][0].shape[-1] if placed else 0)
    return create_dataframe_from_blocks(placed, rows, pd.Index(names, dtype="str"))
