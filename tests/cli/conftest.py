import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from fleetfit.cli.app import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a refusal ends with."""
        assert self.status == 1 and not self.out and "TRACEBACK" not in self.err.upper(), self.err
        assert sum(line.startswith("Error: ") for line in self.err.splitlines()) == 1
        return self.err.splitlines()[-1]


@pytest.fixture
def fleetfit(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def shops(tmp_path):
    """A made-up table, also saved as shops.csv. Size and town decide `sales` and `busy`."""
    random, n_rows = np.random.default_rng(0), 300
    size, town = random.uniform(1, 9, n_rows).round(2), random.choice(["Ash", "Elm", "Oak"], n_rows)
    sales = size + 4 * (town == "Oak") + random.normal(0, 0.8, n_rows)
    frame = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "size": size,
            "town": town,
            "zip": random.choice(["01234", "02110", "99501"], n_rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.permutation(n_rows), "D"),
            "chain": random.integers(0, 30, n_rows),
            "country": "UK",
            "sales": sales.round(3),
            "busy": np.where(sales > 6, "Yes", "No"),
        }
    )
    frame.to_csv(tmp_path / "shops.csv", index=False, date_format="%d/%m/%Y")
    return frame
