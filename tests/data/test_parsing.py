from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from fleetfit import read_table
from fleetfit.data.columns import Column
from fleetfit.data.reading import parse_batches, parse_frame, type_frame
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.io import delimited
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
    return parse_frame(frame, [replace(column, missing=missing) for column in COLUMNS])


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


def test_a_missing_word_applies_to_stored_numbers():
    assert parsed(RAW, ["2"])["size"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (RAW[:0], "0 rows"),
        (RAW.assign(size=["1", "inf", "2"]), "row 2, column 'size'.*infinite"),
        (RAW[["size"]], "lacks the columns 'city', 'price'"),
    ],
)
def test_bad_frames_are_named(frame, cause):
    with pytest.raises(InputError, match=cause):
        Schema(len(COLUMNS), [column.name for column in COLUMNS], COLUMNS).transform(frame)


def learned(values):
    return type_frame(pd.DataFrame({"x": values})).columns["x"]


def from_frame(column, values):
    return [
        None if pd.isna(each) else each for each in parse_frame(pd.DataFrame({"x": values}), [column])["x"]
    ]


def from_file(path, column, text, **options):
    path.write_text(text)
    options = ReadOptions(**options)
    frames = parse_batches(open_cells(path, options), [column], options)
    return [None if pd.isna(each) else each for frame in frames for each in frame["x"]]


NEW_YORK = pd.date_range("2024-07-01", periods=2, tz="America/New_York")
NINE = pd.Timestamp("2024-07-01 09:00")
WAITS = pd.to_timedelta([90, 30], "s")


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [
        (["5%", "9%"], ["7 %", "0", 0.05, None], [0.07, 0, 0.05, None]),
        (["5 kg", "9 kg"], ["7kg", "3"], [7, 3]),
        (["1,5", "2,25"], [1.234, "1,234"], [1.234, 1.234]),
        ([0, 1], [True, False], [1, 0]),
        ([0, 1], ["TRUE", "0.5"], [1, 0.5]),
        ([True, False], [1.0, 0.0, np.nan], [True, False, None]),
        (["Yes", "No"], [True, False], ["Yes", "No"]),
        (["01234", "99501"], [1234.0, np.nan], ["01234", None]),
        (WAITS, WAITS.as_unit("ms"), [90, 30]),
        (WAITS, ["0:01:30", 30], [90, 30]),
        (NEW_YORK, pd.DatetimeIndex(["2024-07-01 15:00"], tz="Europe/Paris"), [NINE]),
        (NEW_YORK, ["2024-07-01T13:00Z", "2024-07-01 09:00", "1 Jul 2024 1:00 PM UTC"], [NINE] * 3),
        (NEW_YORK, [NINE], [NINE]),
        ([NINE], pd.DatetimeIndex([NINE], tz="Europe/Paris"), [NINE]),
        ([NINE], ["2024-07-01T09:00+02:00", "2024-07-01T09:00Z"], [NINE] * 2),
        (NEW_YORK, [np.nan], [None]),
    ],
)
def test_values_written_otherwise_are_converted(trained, new, expected):
    assert from_frame(learned(trained), new) == expected


@pytest.mark.parametrize(
    ("trained", "new", "cause"),
    [
        (["5%", "9%"], ["5"], "lacks the % sign"),
        (["5%", "9%"], [5], "write 5% or 0.05"),
        ([5, 9], ["5%"], "has a % sign"),
        (["5 kg", "9 kg"], ["12 lb"], "not a number"),
        (["5 m", "9 m"], ["12 mm"], "not a number"),
        ([5, 9], WAITS, "not a number"),
        (WAITS, ["90"], "not a time"),
        ([True, False], [2], "neither true nor false"),
        ([1.5, 2], ["2,5"], "not a number"),
        (["25/04/2024"], ["04/25/2024"], "not a date"),
        (["99-04-25"], ["03/04/2024"], "not a date"),
        (["2024-04-25"], ["25/04/2024"], "order of day"),
    ],
)
def test_values_that_could_be_misread_are_refused(trained, new, cause):
    with pytest.raises(InputError, match=f"row 1, column 'x'.*{cause}"):
        from_frame(learned(trained), new)


def test_rules_without_a_notation_take_percentages_and_plain_numbers():
    assert from_frame(Column("x", "number", "."), ["5%", "5"]) == [0.05, 5]


def test_literal_levels_win_over_lenient_ones():
    levels = ["", " a", "0.10000000149011612", "2020-01", "A", "True", "a"]
    column = Column("x", "category", levels=levels, is_literal=True)
    assert from_frame(column, ["a", " a", "A", "", None, "TRUE ", " b"]) == [
        "a",
        " a",
        "A",
        "",
        None,
        "True",
        "b",
    ]
    assert from_frame(column, np.float32([0.1])) == ["0.10000000149011612"]
    assert from_frame(column, pd.PeriodIndex(["2020-01", None], freq="M")) == ["2020-01", None]


def test_a_column_brings_its_own_missing_words():
    column = Column("x", "number", ".", missing=["-999", "tbd"])
    assert from_frame(column, [-999, 1]) == from_frame(column, ["TBD", "1"]) == [None, 1]


def test_a_thousands_mark_is_taken_only_where_the_file_bears_it_out(tmp_path):
    path, point, comma = tmp_path / "new.csv", learned([1.5]), learned(["1,5"])
    with pytest.raises(InputError, match=r"line 2.*decimal="):
        from_file(path, point, "x;n\n3,456;a\n")
    with pytest.raises(InputError, match=r"line 2.*decimal="):
        from_file(path, comma, 'x,n\n"3,456",a\n')
    assert from_file(path, point, "x;n\n3,456;a\n", decimal=",") == [3.456]
    assert from_file(path, point, "x;n\n3,456;2,5\n") == [3.456]
    assert from_file(path, comma, "x;n\n3,456;a\n") == [3.456]
    assert from_file(path, point, 'x,n\n"3,456",a\n') == [3456]
    assert from_file(path, point, "x\tn\n" + "1\ta\n" * 200 + "3,456\ta\n")[-1] == 3456


@pytest.mark.parametrize("size", [100, 10**6])
def test_a_file_is_read_alike_wherever_its_batches_are_cut(tmp_path, monkeypatch, size):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    path, text = tmp_path / "new.csv", "x,n\n" + "03/04/2024,1\n" * 600 + "04/25/2024,1\n"
    assert from_file(path, learned(["25/04/2024"]), text)[0] == pd.Timestamp("2024-03-04")
    with pytest.raises(InputError, match=r"line 2, column 'x': 'one'.*'two' in line 603"):
        from_file(path, learned([1]), "x,n\none,1\n" + "1,1\n" * 600 + "two,1\n")


TRAINED = [[1.5], ["1,5"], ["5%"], ["2 kg"], [True], ["a", "1", "0.1"], WAITS, NEW_YORK, ["25/04/2024"]]
CELLS = [
    *(
        None,
        np.nan,
        "",
        "?",
        1,
        0.0,
        0.1,
        np.float32(0.1),
        1.234,
        Decimal("0.5"),
        True,
        "true",
        "007",
        "A",
        "b",
    ),
    *("1,234", "1.234", "2,5", "5%", "3kg", "13:45", WAITS[0], NINE, NEW_YORK[0], "03/04/2024", "04/25/2024"),
    *("2024-04-03", "2024-04-03T10", "2024-04-03 10:00+02:00", "3 Apr 2024"),
]


@pytest.mark.parametrize("trained", TRAINED)
@given(st.randoms(use_true_random=True))
@settings(max_examples=8)
def test_a_row_is_parsed_alike_in_any_batch(trained, random):
    column, alone = learned(trained), []
    for cell in random.sample(CELLS, 15):
        with suppress(InputError):
            alone.append((cell, *from_frame(column, pd.Series([cell], dtype=object).infer_objects())))
    together = from_frame(column, pd.Series([cell for cell, _ in alone], dtype=object))
    for found, (_, expected) in zip(together, alone, strict=True):
        are_unknown = {type(found), type(expected)} == {str} and {found, expected}.isdisjoint(column.levels)
        assert found == expected or are_unknown
