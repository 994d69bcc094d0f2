from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from fleetfit import read_table
from fleetfit.data.columns import Column
from fleetfit.data.parsed import ParsedModel
from fleetfit.data.reading import parse_batches
from fleetfit.errors import InputError
from fleetfit.io.options import ReadOptions
from fleetfit.io.sources import open_cells
from fleetfit.io.writing import write_table

COLUMNS = [
    Column("size", "number", "."),
    Column("city", "category", levels=["Bern", "Oslo"]),
    Column("price", "number", ".", unit="$"),
    Column("sold", "date", date_order="dmy"),
    Column("rooms", "number", "."),
]
RAW = pd.DataFrame(
    {
        "Rooms": [3, 1, 2],
        "sold": ["03/04/2024", None, "2024-05-06"],
        "price": ["$1,200", "?", "$3.5"],
        "extra": [1j, 2j, 3j],
        "city": ["oslo ", None, "Rome"],
        "size": np.float32([0.5, np.nan, 2]),
    }
)
PARSED = pd.DataFrame(
    {
        "size": [0.5, np.nan, 2],
        "city": pd.Categorical(["Oslo", None, "Rome"], ["Bern", "Oslo", "Rome"]),
        "price": [1200, np.nan, 3.5],
        "sold": pd.to_datetime(["2024-04-03", None, "2024-05-06"]).as_unit("us"),
        "rooms": [3.0, 1, 2],
    }
)


def parsed(frame, missing=()):
    return ParsedModel(None, COLUMNS, list(missing), {}).parsed(frame)


def test_a_frame_and_files_of_it_are_parsed_by_the_rules_of_training(tmp_path):
    assert_frame_equal(parsed(RAW), PARSED.astype({"size": "float32", "rooms": "int64"}))
    RAW.to_csv(tmp_path / "new.csv", index=False)
    RAW.drop(columns="extra").to_parquet(tmp_path / "new.parquet")
    for path in tmp_path.iterdir():
        (frame,) = parse_batches(open_cells(path, ReadOptions()), COLUMNS, ReadOptions())
        assert_frame_equal(frame, PARSED)


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.jsonl"])
def test_copied_ids_keep_every_digit_when_a_later_batch_has_gaps(tmp_path, name):
    frames = []
    for ids in ([1, 2], [2**60 + 1, None]):
        parquet.write_table(pa.table({"size": [1, 2], "id": ids}), tmp_path / "in.parquet")
        cells = open_cells(tmp_path / "in.parquet", ReadOptions())
        (frame,) = parse_batches(cells, COLUMNS[:1], ReadOptions(), ["id"])
        frames.append(frame.set_axis(["size", "id"], axis="columns"))
    write_table(frames, tmp_path / name)
    assert read_table(tmp_path / name)["id"].dropna().tolist() == ["1", "2", str(2**60 + 1)]


def test_a_method_exists_only_if_the_model_has_it():
    model = ParsedModel(SimpleNamespace(predict_proba=lambda X: X["price"][0]), COLUMNS, [], {})
    assert model.predict_proba(RAW) == 1200
    assert not hasattr(model, "to_onnx")


def test_a_missing_word_applies_to_stored_numbers():
    assert parsed(RAW, ["2"])["size"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (RAW[:0], "no rows"),
        (RAW.assign(size=["1", "inf", "2"]), "row 2, column 'size'.*infinite"),
        (RAW[["size"]], "lacks the columns 'city', 'price'"),
    ],
)
def test_bad_frames_are_named(frame, cause):
    with pytest.raises(InputError, match=cause):
        parsed(frame)
