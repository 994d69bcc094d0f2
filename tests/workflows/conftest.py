import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def homes():
    """Made-up homes. The noise in `price` grows with `size`."""

    def make(n_rows=800, seed=0, towns=("Ash", "Elm", "Oak")):
        rng = np.random.default_rng(seed)
        size, town = rng.uniform(1, 9, n_rows).round(3), rng.choice(towns, n_rows)
        price = 20 + 5 * size + 10 * (town == "Oak") + rng.normal(0, 0.4 * size)
        return pd.DataFrame(
            {"size": size, "town": town, "age": rng.integers(0, 90, n_rows), "price": price.round(3)}
        )

    return make
