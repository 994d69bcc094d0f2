import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fleetfit.errors import FleetfitError
from fleetfit.records import FoldScore, Trial
from fleetfit.store.fingerprint import describe, fingerprint
from fleetfit.store.frames import trials_frame
from fleetfit.store.run import RunStore, read_run

FOLD = FoldScore(0, "complete", 0.5, {"auc": 0.5, "f1": 0.25}, 1.5, 0.5, 3, 2, ((1, 0.25), (2, 0.5)))
TRIAL = Trial(
    7, {"hidden": [3, 4], "rate": 0.1}, "pruned", 0.5, 0.25, (FOLD,), None, 1.0, 2.0, "net", None, 0.5
)


def test_a_reader_sees_what_was_written_while_the_run_is_open(tmp_path):
    with RunStore(tmp_path) as store:
        store.put(seed=np.int64(3), metric={"name": "auc"})
        store.add(TRIAL)
        store.add(replace(TRIAL, number=8, folds=(replace(FOLD, curves={"loss": [3, 2, 1]}),)))
        store.add(Trial(2, {}, "failed", error="'; DROP TABLE trials; --"))
        record = read_run(tmp_path)
    failed, plain, with_curves = record.trials
    assert record.notes == {"seed": 3, "metric": {"name": "auc"}}
    assert plain == TRIAL
    assert list(with_curves.folds[0].curves["loss"]) == [3, 2, 1]
    assert math.isnan(failed.score)
    assert failed.error == "'; DROP TABLE trials; --"
    assert record.best is None
    assert trials_frame(record)["param_hidden"][1] == (3, 4)
    assert {path.name for path in tmp_path.iterdir()} == {"run.db", "run.lock"}


@pytest.mark.parametrize(
    ("change", "message"),
    [("PRAGMA user_version = 99", "later fleetfit"), ("PRAGMA application_id = 1", "not a fleetfit record")],
)
def test_a_record_of_another_format_is_refused(tmp_path, change, message):
    RunStore(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "run.db")) as database:
        database.execute(change)
    for opening in (RunStore, read_run):
        with pytest.raises(FleetfitError, match=message):
            opening(tmp_path)


def test_a_file_that_is_no_record_is_left_alone(tmp_path):
    (tmp_path / "run.db").write_text("my notes " * 100)
    with pytest.raises(FleetfitError, match="not a database"):
        RunStore(tmp_path)
    assert (tmp_path / "run.db").read_text() == "my notes " * 100


def _frame(last="b"):
    text = pd.Series(["a", last])
    return pd.DataFrame({"text": text, "level": text.astype("category"), "day": pd.to_datetime([0, 1])})


def test_fingerprints_follow_the_values_alone():
    matrix = np.arange(6.0).reshape(2, 3)
    assert fingerprint(matrix) == fingerprint(np.asfortranarray(matrix))
    assert fingerprint(_frame()) == fingerprint(_frame().set_axis([5, 6]))
    different = [
        matrix,
        matrix.reshape(3, 2),
        matrix + 1,
        _frame(),
        _frame("c"),
        ["a", "b"],
        [[1], [2]],
        [[1], [3]],
    ]
    different += [sparse.csr_array(matrix), sparse.csr_array(matrix[::-1]), None, {"weights": matrix}]
    assert len(set(map(fingerprint, different))) == len(different)


def test_settings_are_described_without_addresses():
    assert (
        describe([np.number, object(), len, {"b", "a"}, np.float32(0.5)])
        == "[number, object, len, {'a', 'b'}, 0.5]"
    )
