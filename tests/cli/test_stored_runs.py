"""Runs and models as released versions wrote them, on made-up data.

Add an archive for each new format, and for each release with new kinds of model. Remake none.
"""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from fleetfit import load

STORED = Path(__file__).parent / "stored"
ARCHIVES = sorted(STORED.glob("format-*.zip"))
COMMANDS = {
    "nets": "tune shops.csv --target busy --drop sales --config nets.toml --cv 2 --jobs 1 --out nets",
    "auto": "tune shops.csv --target sales --drop busy --cv 2 --jobs 1 --out auto",
}


@pytest.mark.parametrize("run", COMMANDS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_stored_run_predicts_reports_and_resumes(fleetfit, archive, run):
    shutil.unpack_archive(archive)
    predicted = fleetfit(f"predict {run} shops.csv {'--probabilities' * (run == 'nets')}")
    assert_frame_equal(pd.read_csv(io.StringIO(predicted.out)), pd.read_csv(f"{run}.csv"), atol=1e-5)
    assert fleetfit(f"report {run}").status == 0
    extended = fleetfit(f"{COMMANDS[run]} --trials 4 --json").json
    assert (extended["trials"], extended["times_scored"]) == (4, 2)


@pytest.mark.parametrize("archive", sorted(STORED.glob("models-*.zip")), ids=lambda path: path.stem)
def test_stored_models_of_each_kind_predict_as_they_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "models")
    folders = list((tmp_path / "models").iterdir())
    assert folders
    for folder in folders:
        model = load(folder)
        with np.load(folder / "expected.npz") as expected:
            predicted = getattr(model, "predict_proba", model.predict)(expected["X"])
            np.testing.assert_allclose(predicted, expected["predicted"], atol=1e-5, err_msg=folder.name)
