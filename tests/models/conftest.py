import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def frame():
    """Every kind of column, with missing values in each."""
    random = np.random.default_rng(0)
    seconds = random.integers(-3e9, 6e9, 300)
    complete = pd.DataFrame(
        {
            "city": random.choice(["Oslo", "Bern", "Łódź"], 300),
            "height": random.normal(1e6, 3, 300),
            "code": [f"c{number}" for number in random.integers(150, size=300)],
            "when": pd.to_datetime(seconds, unit="s"),
            "prediction": random.exponential(size=300),
        }
    )
    return complete.mask(random.random(complete.shape) < 0.1)


@pytest.fixture(scope="module")
def labels(frame):
    return np.where(frame["city"] == "Oslo", "north", np.where(frame["prediction"] > 1, "far", "near"))
