import numpy as np
import pandas as pd
import pytest

import fleetfit


def make_customers(count, seed=0):
    """In falling order, `tenure`, `note`, `joined` and `plan` decide the risk. `noise` does not."""
    random = np.random.default_rng(seed)
    words = [
        "the",
        "bill",
        "line",
        "phone",
        "was",
        "is",
        "very",
        "and",
        "slow",
        "fine",
        "call",
        "about",
        "my",
        "new",
        "old",
    ]
    is_angry = random.random(count) < 0.3
    X = pd.DataFrame(
        {
            "noise": random.normal(size=count),
            "plan": random.choice(["basic", "plus", "pro"], count),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(1000, size=count), "D"),
            "note": [
                " ".join([*random.choice(words, 7), "cancel" if each else "thanks"]) for each in is_angry
            ],
            "tenure": random.gamma(4, 10, count),
        }
    )
    risk = -X.tenure / 4 + 6 * is_angry + 3.5 * (X.joined.dt.dayofweek > 4) + 1.5 * (X.plan == "pro")
    return X, (risk + random.normal(0, 0.5, count)).to_numpy()


@pytest.fixture(scope="session")
def customers():
    return make_customers


@pytest.fixture(scope="session")
def regressor():
    return fleetfit.AutoRegressor(timeout=None, n_trials=5, cv=3, n_jobs=1, random_state=0).fit(
        *make_customers(1500)
    )
