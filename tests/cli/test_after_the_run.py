import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fleetfit import load

STORED = Path(__file__).with_name("stored")


def test_intervals_score_and_refit_from_the_shell(fleetfit, shops):
    tuned = fleetfit("tune shops.csv --target sales --drop busy --quantile 0.8 --trials 3 --out run")
    assert "Test pinball:0.8" in tuned.out and "90% intervals" in tuned.out and "share_below" in tuned.out
    written = pd.read_csv(io.StringIO(fleetfit("predict run shops.csv --interval 0.8").out))
    np.testing.assert_allclose(written[["low", "high"]], load("run").predict_interval(shops, 0.8), rtol=1e-5)

    scored = fleetfit("score run shops.csv")
    assert scored.out.startswith("Training pinball:0.8") and "was trained on" in scored.err
    assert fleetfit("score run shops.csv --metric mae --json").json["trained_share"] == pytest.approx(
        0.8, abs=0.2
    )
    assert fleetfit("refit run --out all --json").json["train_rows"] == 300
    assert "Refitted on" in fleetfit("refit all shops.csv --out again").out
    assert [fleetfit(line).status for line in ("report again", "predict again shops.csv --interval 0.9")] == [
        0,
        0,
    ]


def test_bad_input_is_refused_with_its_cause(fleetfit, shops):
    fleetfit("train shops.csv --target sales --out run")
    fleetfit("train shops.csv --target busy --out classes")
    shops.drop(columns="town").to_csv("lacking.csv", index=False)
    shops[:0].to_csv("empty.csv", index=False)
    shops.assign(sales=shops.sales - 5).to_csv("signed.csv", index=False)
    for line, cause in {
        "tune shops.csv --target sales --quantile 1.5": "between 0 and 1",
        "tune shops.csv --target busy --quantile 0.5": "is for regression",
        "tune signed.csv --target sales --metric poisson": "never negative",
        "refit run lacking.csv --out new": "lacks the column 'town'",
        "score run lacking.csv": "lacks the column 'town'",
        "score run empty.csv": "no rows",
        "score nowhere shops.csv": "no such folder",
        "predict run shops.csv --interval 0.999 --out p.csv": "Too few rows",
        "predict run shops.csv --interval 90": "between 0 and 1",
        "predict classes shops.csv --interval 0.9": "predicts classes",
    }.items():
        assert cause in fleetfit(line).error, line
    assert not Path("new").exists() and not Path("p.csv").exists()


@pytest.mark.parametrize("run", ["auto_price", "auto_f1", "auto_in_time"])
def test_a_run_of_0_2_0_is_scored_and_refitted(fleetfit, run):
    shutil.unpack_archive(STORED / "runs-0.2.0.zip")
    assert fleetfit(f"refit {run} --out new").status == 0
    before, after = (fleetfit(f"score {folder} data.csv --json").json for folder in (run, "new"))
    assert "trained on" in before["warnings"][0] and "trained on" in after["warnings"][0]
    ratio = after["test_score"] / before["test_score"]
    assert ratio > 0.9 if after["metric"] == "f1" else ratio < 1.1
    assert b"kernel_ridge" not in Path("new/model/model.json").read_bytes()
