"""A table gets the same types through every door."""

import doctest
import json
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from fleetfit import read_table
from fleetfit.data import reading
from fleetfit.data.columns import Column
from fleetfit.data.reading import parse_frame, read_cells, type_frame
from fleetfit.errors import InputError
from fleetfit.io.options import ReadOptions
from fleetfit.io.sources import open_cells

T = pd.Timestamp
SPANS = pd.to_timedelta(["1h 2min 3s", None, "26h", "-1h"])
BINS = pd.cut([1, 15, np.nan, 99], [-np.inf, 10, 20, np.inf])


def listed(values):
    return [None if pd.isna(value) else value for value in values]


def typed(values):
    table = type_frame(pd.DataFrame({"x": values}))
    return table.columns["x"], listed(table.frame["x"])


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["2024-01-31", None], "date", [T("2024-01-31"), None]),
        (["20141013T000000", "20150225T1030"], "date", [T("2014-10-13"), T("2015-02-25 10:30")]),
        ([date(2024, 1, 31), "?"], "date", [T("2024-01-31"), None]),
        (pd.PeriodIndex(["2020-02", None], freq="M"), "date", [T("2020-02-01"), None]),
        (["2020Q1", "2020Q4"], "date", [T("2020-01-01"), T("2020-10-01")]),
        (["2020-01-06/2020-01-12"], "date", [T("2020-01-06")]),
        (["99-03-15", "98-12-01"], "date", [T("1999-03-15"), T("1998-12-01")]),
        (["15/03/99", "01/12/98"], "date", [T("1999-03-15"), T("1998-12-01")]),
        (["15.03.24", "01.12.24"], "date", [T("2024-03-15"), T("2024-12-01")]),
        ([time(13, 45), None, time(0, 0, 1, 500_000)], "number", [49500, None, 1.5]),
        (["13:45:00", "12:05 AM", "1:05 pm", "7:30"], "number", [49500, 300, 47100, 27000]),
        (SPANS.as_unit("s"), "number", [3723, None, 93600, -3600]),
        (SPANS.as_unit("ns"), "number", [3723, None, 93600, -3600]),
        (SPANS.astype(str), "number", [3723, None, 93600, -3600]),
        ([timedelta(days=1, seconds=5), "P0DT1H2M3S", "2 days"], "number", [86405, 3723, 172800]),
        (BINS, "number", [10, 15, None, 20]),
        (["[0, 10)", "[10, 20)"], "number", [5, 15]),
        (pd.interval_range(0, 2, closed="both"), "number", [0.5, 1.5]),
        (pd.interval_range(T("2020"), periods=2), "date", [T("2020-01-01"), T("2020-01-02")]),
        (["?", "1.5", 2, 2.5], "number", [None, 1.5, 2, 2.5]),
        ([Decimal("1.10"), None], "number", [1.1, None]),
        (pd.array([1, None], "Int8"), "number", [1, None]),
        (pd.array([1.5, None], pd.ArrowDtype(pa.float32())), "number", [1.5, None]),
        (pd.arrays.SparseArray([0.0, 2]), "number", [0, 2]),
        ([1e300, np.inf], "number", [1e300, np.inf]),
        (["1.37kg", "2kg", "3 kg"], "number", [1.37, 2, 3]),
        (["16GB", "8GB"], "number", [16, 8]),
        ([True, 0, 1.0, None, False], "boolean", [True, False, True, None, False]),
        (pd.array([True, None], "boolean"), "boolean", [True, None]),
        (["12A", "7A", "7B"], "category", ["12A", "7A", "7B"]),
        (["50:50", "60:40"], "category", ["50:50", "60:40"]),
        (["250", "401", "428", "V12"], "category", ["250", "401", "428", "V12"]),
        ([10**17 + 1, 10**17 + 2], "category", [str(10**17 + 1), str(10**17 + 2)]),
        (pd.Categorical([3.0, None, 10.0]), "category", ["3", None, "10"]),
        (pd.Categorical(np.float32([0.1, 0.2])), "category", ["0.1", "0.2"]),
        (pd.Categorical(np.float32([0.1, 0.2]).astype(float)), "category", ["0.1", "0.2"]),
        (pd.Categorical(pd.PeriodIndex(["2020Q1"], freq="Q")), "category", ["2020Q1"]),
        (pd.Categorical([None, None]), "category", [None, None]),
        ([[1, 2], {"a": 1}], "category", ["[1, 2]", "{'a': 1}"]),
    ],
)
def test_kinds_and_values(values, kind, expected):
    column, found = typed(values)
    assert (column.kind, found) == (kind, expected)
    stored = Column(**json.loads(json.dumps(column.rules())))
    assert stored == column
    assert listed(parse_frame(pd.DataFrame({"x": values}), [stored])["x"]) == expected


def test_a_declared_category_has_its_used_levels_in_sorted_order():
    column, _ = typed(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True))
    assert column.levels == ["high", "low"]


def test_two_digit_years_need_an_order_where_they_could_come_first():
    table = pd.DataFrame({"x": ["24-03-15", "24-04-01"]})
    with pytest.raises(InputError, match=r"day, month and year.*Convert the column.*read_table.*order=.ymd"):
        type_frame(table)
    assert read_table(table, date_order="ymd")["x"][0] == T("2024-03-15")
    assert read_table(table, date_order="dmy")["x"][0] == T("2015-03-24")


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize("others", [{}, {"town": "Oslo"}])
def test_stored_numbers_are_not_copied(dtype, others):
    frame = pd.DataFrame(np.ones((4, 3), dtype), index=[9, 7, 7, 1]).assign(**others)
    for table in (frame, pa.table({str(name): frame[name].to_numpy() for name in frame})):
        found = type_frame(table)
        for result in (found.frame, parse_frame(table, list(found.columns.values())[::-1])):
            assert result["1"].dtype == dtype and result.index.tolist() == [0, 1, 2, 3]
            assert np.shares_memory(
                result["1"].to_numpy(), np.asarray(table["1" if table is not frame else 1])
            )
    assert list(frame)[:3] == [0, 1, 2] and frame.index[0] == 9


def test_typing_leaves_the_callers_frame_as_it_was():
    frame = pd.DataFrame({"size": ["1", "2"], "town": ["A ", "A"], "code": [10**17, 1], "n": [1, 2]})
    before = frame.copy()
    assert type_frame(frame).frame.iloc[1].tolist() == [2, "A", "1", 2]
    assert_frame_equal(frame, before)


def test_a_frame_keeps_every_row_and_column():
    frame = pd.DataFrame({" a ": ["x", None, "Total"], "Unnamed: 1": np.nan})
    assert type_frame(frame).frame.shape == (3, 2)
    assert type_frame(frame[:0]).frame.shape == (0, 2)
    with pytest.raises(InputError, match="2 columns are called '1'"):
        type_frame(pd.DataFrame({1: [1], "1": [2]}))


def test_parquet_keeps_periods_durations_and_local_time(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=4, freq="M"),
            "wait": SPANS,
            "bin": pd.interval_range(0, 4),
            "when": pd.date_range("2024-07-01 09:00", periods=4, tz="America/New_York"),
        }
    )
    frame.to_parquet(tmp_path / "table.parquet")
    found = read_cells(open_cells(tmp_path / "table.parquet", ReadOptions()), ReadOptions())
    assert found.frame.iloc[0].tolist() == [T("2020-01-01"), 3723, 0.5, T("2024-07-01 09:00")]
    assert found.columns["when"].zone == "America/New_York"
    assert found.columns == type_frame(frame).columns
    assert typed(["2024-07-01 09:00+02:00"])[0].zone == "UTC"


@pytest.mark.parametrize("code", [10**15 + 1, 2**63 + 1, 10**25 + 1])
def test_long_codes_in_json_keep_their_digits(tmp_path, code):
    (tmp_path / "table.jsonl").write_text(f'{{"code": 7}}\n{{"code": {code}}}\n{{}}\n')
    assert listed(read_table(tmp_path / "table.jsonl")["code"]) == ["7", str(code), None]


def test_merged_cells_are_filled_and_hidden_sheets_passed_over(tmp_path):
    book = openpyxl.Workbook()
    hidden, shown = book.active, book.create_sheet("data")
    for row in (["key", "value"], ["a", 1], ["b", 2]):
        hidden.append(row)
    for row in (["Sales"], ["region", "may", "june"], ["north", 1], [None, 2, 3], ["south", 4, 5]):
        shown.append(row)
    for cells in ("A1:C1", "A3:A4", "B3:C3"):
        shown.merge_cells(cells)
    book.active, hidden.sheet_state = 1, "hidden"
    book.save(path := tmp_path / "book.xlsx")
    assert read_table(path).to_numpy().tolist() == [["north", 1, 1], ["north", 2, 3], ["south", 4, 5]]
    assert "'data' is read" in open_cells(path, ReadOptions()).notes[0]
    assert list(read_table(path, sheet=hidden.title)) == ["key", "value"]


def test_one_message_lists_all_strays_and_missing_words_can_be_for_one_column(tmp_path):
    rows = [f"{row}.5,2024-01-{row + 1:02},tbd" for row in range(30)]
    rows[3], rows[5], rows[9] = "tbd,2024-02-01,a=b", "x12,soon,b", "tbd,2024-02-01,b"
    (path := tmp_path / "table.csv").write_text("\n".join(["price,day,state", *rows, ""]))
    listing = r"line 5, column 'price': 'tbd'.*'x12' in line 7\); line 7, column 'day': 'soon'.*missing=TEXT"
    with pytest.raises(InputError, match=listing):
        read_table(path)
    for missing in (["price=tbd", "Price=x12", "soon"], {"price": ["tbd", "x12"], "day": "soon"}):
        assert read_table(path, missing=missing).isna().sum().tolist() == [3, 1, 0]
    assert read_table(path, missing="a=b", drop="price,day")["state"].isna().sum() == 1
    with pytest.raises(InputError, match="Did you mean 'price'"):
        read_table(path, missing={"prise": ["tbd"]})


def test_the_example_of_read_table():
    assert doctest.testmod(reading) == (0, 2)


PORTFOLIOS = [
    st.integers(-999, 10**6),
    st.integers(-(10**6), 10**6).map(lambda cents: cents / 100),
    st.booleans(),
    st.sampled_from(["ash", "Elm", "elm", "oak, red", "Köln"]),
    st.sampled_from(["5%", "12.5%", "0%"]),
    st.sampled_from(["1.5 kg", "2 kg"]),
    st.dates(date(1950, 1, 1), date(2050, 1, 1)),
    st.dates(date(1950, 1, 1), date(2050, 1, 1)).map(str),
    st.times().map(lambda each: each.replace(microsecond=0, fold=0)),
]


@st.composite
def tables(draw):
    n_rows = draw(st.integers(2, 25))
    columns = {"row": list(range(n_rows))}
    for at, kind in enumerate(draw(st.lists(st.sampled_from(PORTFOLIOS), min_size=1, max_size=5))):
        columns[f"c{at}"] = [draw(kind), *(draw(kind | st.none()) for _ in range(n_rows - 1))]
    return columns


@given(tables())
def test_one_table_gives_one_typed_frame_through_every_door(tmp_path_factory, columns):
    folder, frame = tmp_path_factory.mktemp("doors"), pd.DataFrame(columns)
    frame.to_csv(folder / "table.csv", index=False)
    frame.to_csv(folder / "table.tsv.gz", index=False, sep="\t")
    frame.to_parquet(folder / "table.parquet")
    frame.to_excel(folder / "table.xlsx", index=False)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    (folder / "table.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in rows))
    expected = read_cells(open_cells(folder / "table.csv", ReadOptions()), ReadOptions())
    for path in folder.iterdir():
        assert_frame_equal(read_table(path), expected.frame, check_exact=True)
    loaded = (pd.read_csv(folder / "table.csv"), pl.read_csv(folder / "table.csv"))
    for table in (frame, frame.convert_dtypes(), pa.table(columns), pl.DataFrame(columns), *loaded):
        assert_frame_equal(read_table(table), expected.frame, check_exact=True)
        found = type_frame(table)
        assert found.columns == expected.columns
        assert_frame_equal(found.frame, expected.frame, check_dtype=False, check_exact=True)
