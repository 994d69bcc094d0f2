"""A last row of totals is refused in new rows, as it is in training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fleetfit
from fleetfit.cli.app import main
from fleetfit.errors import InputError

SIZES = np.arange(60) % 17 + 0.5
TABLE = pd.DataFrame({"shop": np.resize(["a", "b", "c"], 60), "size": SIZES, "sales": 3 * SIZES})
RIDGE = {"target": "sales", "model": "sklearn.linear_model.Ridge"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    totals = pd.DataFrame([["Total", SIZES.sum(), 3 * SIZES.sum()]], columns=TABLE.columns)
    pd.concat([TABLE, totals]).to_csv("totals.csv", index=False)


@pytest.mark.parametrize("drop", [[], ["shop"]])
@pytest.mark.parametrize("block_bytes", [100, 2**23])
def test_it_reaches_no_score_refit_or_prediction(drop, block_bytes, monkeypatch, capsys):
    monkeypatch.setattr("fleetfit.io.delimited.BLOCK_BYTES", block_bytes)
    run = fleetfit.train(TABLE, **RIDGE, drop=drop, out="run")
    for job in (
        lambda: fleetfit.score(run, "totals.csv"),
        lambda: fleetfit.refit(run, "totals.csv"),
        lambda: fleetfit.train(TABLE, **RIDGE, drop=drop, test="totals.csv"),
    ):
        with pytest.raises(InputError, match="line 62, column 'shop': 'Total' starts a row of totals"):
            job()
    with pytest.raises(SystemExit):
        main(["predict", "run", "totals.csv", "--out", "out.csv"])
    assert "row of totals" in capsys.readouterr().err and not Path("out.csv").exists()


def test_a_level_of_that_name_is_a_value():
    run = fleetfit.train(TABLE.replace("c", "total"), **RIDGE, out="run")
    assert fleetfit.score(run, "totals.csv").test_rows == 61
