import csv
import gzip
import io
import json
from datetime import date
from decimal import Decimal
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from fleetfit import read_table
from fleetfit.data import columns, inference, reading
from fleetfit.errors import InputError
from fleetfit.io import delimited, limits

CLEAN = "city,price,rooms,sold\nKöln,1234.5,3,Yes\nParis,2.25,1,No\nKöln,,2,Yes\nParis,-7.5,4,No\n"
EXPECTED = pd.DataFrame(
    {
        "city": pd.Categorical(["Köln", "Paris", "Köln", "Paris"]),
        "price": [1234.5, 2.25, np.nan, -7.5],
        "rooms": [3, 1, 2, 4],
        "sold": pd.Categorical(["Yes", "No", "Yes", "No"]),
    }
)
HEADER, ROWS = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def column(*cells, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "n"), *((cell, 1) for cell in cells)])
    return text.getvalue()


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,,\nExported,2024-01-02,,\n,,,\n" + CLEAN,
    "two-row header": "Place,Offer,,Result\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "dashes under the header": f"{HEADER}\n,-,-,\n{ROWS}",
    "blank rows": CLEAN.replace("No\n", "No\n\n,,,\n"),
    "rows of spaces": CLEAN.replace("No\n", "No\n   \n"),
    "trailing separator on data rows": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "trailing separator on some rows": CLEAN.replace("No\n", "No,\n"),
    "trailing separator on all rows": CLEAN.replace("\n", ",\n"),
    "spaces around values": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",Yes", ', "Yes"'),
    "another case": CLEAN.replace("4,No", "4,no").replace("2,Yes", "2,yes"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "other signs": CLEAN.replace("-7.5", "(7.5)"),
    "currency": CLEAN.replace(",1234", ",$1234").replace(",2.25", ",$2.25").replace("-7", "-$7"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    **{f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in ("?", "NA", "n/a", "-", "#N/A")},
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert_frame_equal(read(SAME_AS_CLEAN[form]), EXPECTED)


def test_other_formats_read_as_the_clean_csv(read, tmp_path):
    records = json.loads(EXPECTED.to_json(orient="records"))
    mixed = [{**records[0], "rooms": "3"}, *records[1:]]
    assert_frame_equal(read(gzip.compress(CLEAN.encode()), "table.CSV.gz"), EXPECTED)
    assert_frame_equal(read(EXPECTED.to_parquet(), "table.parquet"), EXPECTED)
    assert_frame_equal(read(EXPECTED.assign(**{"": np.nan}).to_parquet(), "table.parquet"), EXPECTED)
    assert_frame_equal(read(json.dumps(records), "table.json"), EXPECTED)
    for each in (records, mixed):
        assert_frame_equal(read("\n".join(map(json.dumps, each)), "table.jsonl"), EXPECTED)
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Sales"]}).to_excel(book, sheet_name="Cover", index=False)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_frame_equal(read_table(tmp_path / "book.xlsx"), EXPECTED)
    assert list(read_table(tmp_path / "book.xlsx", sheet="Cover")) == ["About"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["None", "NA", "Brick", ""], ["None", "NA", "Brick", None]),
        (["01234", "99501"], ["01234", "99501"]),
        (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["NY"] * 30 + ["ny", "CA", "TX"], ["NY"] * 31 + ["CA", "TX"]),
        (["0", "1", "2", "3+", "3+", "3+"], ["0", "1", "2", "3+", "3+", "3+"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["12%", "50 %"], [0.12, 0.5]),
        (["1,234", "12"], [1234, 12]),
        (["1.234,5", "2,5"], [1234.5, 2.5]),
        (["12 kg", "3.5 kg"], [12, 3.5]),
    ],
)
def test_values(read, cells, expected):
    assert [None if pd.isna(value) else value for value in read(column(*cells))["x"]] == expected


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["2024-04-03", "2024-04-25 10:00"], {}, "2024-04-03"),
        (["03/04/2024", "25/04/2024"], {}, "2024-04-03"),
        (["3/4/24 1:05 PM", "4/25/24 12:00 AM"], {}, "2024-03-04 13:05"),
        (["03/04/2024", "05/04/2024"], {"date_order": "mdy"}, "2024-03-04"),
        (["03.04.2024", "05.04.2024"], {}, "2024-04-03"),
        (["Apr 3, 2024", "25-Apr-24"], {}, "2024-04-03"),
        (["2024-04-03T12:00:00+02:00", "2024-04-03T12:00:00Z"], {}, "2024-04-03 10:00"),
    ],
)
def test_dates(read, cells, options, first):
    found = read(column(*cells), **options)["x"]
    assert found[0] == pd.Timestamp(first)
    assert found.notna().all()


def test_late_values_decide_as_early_ones_do(read):
    def last_of(cell):
        return read("x,n\n" + "7,1\n" * 30_000 + f"{cell},1\n")["x"].iloc[-1]

    assert last_of("2.7") == 2.7
    assert last_of("01234") == "01234"
    assert np.isnan(last_of("#DIV/0!"))
    with pytest.raises(InputError, match="line 30002, column 'x': 'seven'"):
        last_of("seven")


def test_years_are_column_names_and_a_lone_column_keeps_its_gaps(read):
    assert list(read("land,2020,2021\nA,5,3\nB,7,1\n")) == ["land", "2020", "2021"]
    assert read('x\n1\n""\n\n3\n')["x"].isna().tolist() == [False, True, False]


def test_a_late_accent_settles_the_encoding(read):
    assert read(("x,n\n" + "plain,1\n" * 50_000 + "Köln,1\n").encode("cp1252"))["x"].iloc[-1] == "Köln"


def test_a_long_column_of_ids_stays_text_and_one_of_many_levels_is_a_category(read):
    frame = read("id,shop\n" + "".join(f"A{row},S{row % 15_000}\n" for row in range(30_000)))
    assert frame["id"].dtype == pd.Series(["text"]).dtype and frame["id"].iloc[-1] == "A29999"
    assert len(frame["shop"].cat.categories) == 15_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (CLEAN + "Paris,3", "line 6 has 2 value.*cut off"),
        (CLEAN + "Paris,3,3,No,more\n", "line 6 has 5 value"),
        ("n,y\n" + "1,high\n2,low\n" * 20 + "3,hi", "line 42.*cut off"),
        (CLEAN.replace("Paris,2.25", '"Paris,2.25'), "line 3 opens a quote"),
        (CLEAN.replace("1,No", '1,"No').replace("4,No", '4,"No'), "line 3 opens a quote"),
        (CLEAN.replace("rooms", "price"), "line 1: 2 columns are called 'price'"),
        (CLEAN.replace(",2,", ",two,"), "line 4, column 'rooms': 'two'"),
        (CLEAN.replace("2.25", "inf"), "line 3, column 'price'.*infinite"),
        (CLEAN + "Total,1229.25,10,\n", "line 6.*totals"),
        ("n,x\n1,2\n2,2\n3,2\nTotal,6\n", "line 5.*totals"),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n", "header=False"),
        ("5.1,3.5,4.4,a\n4.9,3.0,1.4,b\n", "header=False"),
        (column("03/04/2024", "05/04/2024"), "column 'x'.*date_order="),
        (column("25/04/2024", "04/25/2024", "26/04/2024"), "line 3, column 'x'.*not a date"),
        (column("1,234", "12", separator=";"), "column 'x'.*decimal="),
        (b"\x89PNG\0\0\0\x81", "not.*text"),
    ],
)
def test_a_damaged_or_ambiguous_file_gets_a_message_with_the_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_message_names_keywords_in_python_and_options_in_the_shell(read):
    with pytest.raises(InputError, match='date_order="dmy"') as caught:
        read(column("03/04/2024", "05/04/2024"))
    assert "--" not in str(caught.value)
    assert "--date-order dmy" in caught.value.for_shell()


def test_options_override_guesses(read):
    stray = CLEAN.replace(",2,", ",two,")
    assert "rooms" not in read(stray, drop=["Rooms"])
    assert read(CLEAN, drop=HEADER).empty
    assert read(stray, categorical=["rooms"])["rooms"].tolist() == ["3", "1", "two", "4"]
    assert read(stray, missing=["two"])["rooms"].isna().tolist() == [False, False, True, False]
    assert read(CLEAN, missing=["-7.5"])["price"].isna().sum() == 2
    assert read(column("1,234", "12", separator=";"), decimal=",")["x"][0] == 1.234
    assert read(column("да", "нет").encode("cp1251"), encoding="cp1251")["x"][0] == "да"
    assert read("5.1 a\n4.9 b\n", header=False, separator=" ")["column1"].tolist() == [5.1, 4.9]
    with pytest.raises(InputError, match="Did you mean 'rooms'"):
        read(CLEAN, drop=["roms"])


def test_a_cut_off_archive_is_named(read):
    with pytest.raises(InputError, match=r"table\.csv\.gz is damaged"):
        read(gzip.compress(CLEAN.encode() * 50)[:-20], "table.csv.gz")


def test_limits_are_enforced(read, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "rows", 3)
    with pytest.raises(InputError, match="Too many rows"):
        read(CLEAN)
    with pytest.raises(InputError, match=r"needs about 1,000,000\.00 GB"):
        limits.check_memory(1e15, "This", "")


WORDS = st.sampled_from(["red", "a,b", 'say "hi"', "two\nlines", "semi;colon", "Ünï", "None"])
ROW = st.tuples(WORDS, st.integers(-(10**9), 10**9), st.floats(-1e9, 1e9))


@given(st.lists(ROW, min_size=1, max_size=60), st.sampled_from(",;\t"), st.sampled_from([40, 10**6]))
def test_any_written_table_comes_back_whatever_the_block_size(tmp_path_factory, rows, separator, size):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("word", "count", "amount"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", size)
        assert list(read_table(path, decimal=".").itertuples(index=False, name=None)) == rows


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(inference, "SAMPLE_ROWS", 50)
    monkeypatch.setattr(reading, "MIN_ROWS_FOR_EARLY_FLOATS", 1)


LATE_CELLS = [
    "2.5",
    "",
    "?",
    " ?",
    "#DIV/0!",
    "007",
    "0x1F",
    "1e3",
    "inf",
    "12345678901234567",
    '"1,234"',
    "x",
]
EARLY_CELLS = [["7", "8"], ["1.5", "2"], [""], ["2024-01-31"], ["a", "b "], ["true", "False"]]


@given(st.lists(st.tuples(st.sampled_from(EARLY_CELLS), st.sampled_from(LATE_CELLS)), min_size=2, max_size=4))
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_the_quick_way_changes_no_result(read, small_blocks, pairs):
    cells = [[*islice(cycle(early), 520), late, late, late] for early, late in pairs]
    lines = [f"{row}," + ",".join(values) for row, values in enumerate(zip(*cells, strict=True))]
    content = "\n".join([",".join("rabcd"[: 1 + len(cells)]), *lines, ""])

    def outcome():
        try:
            return read(content)
        except InputError as error:
            return pd.DataFrame([str(error)])

    guessed = outcome()
    with pytest.MonkeyPatch.context() as patch:
        for module in (columns, reading):
            patch.setattr(module, "bare_values", lambda *_: None)
        assert_frame_equal(guessed, outcome())


def test_line_breaks_in_cells_and_rows_of_spaces_stay_on_the_fast_path(read, small_blocks, monkeypatch):
    monkeypatch.setattr(delimited.Delimited, "batches", lambda cells, _: cells._regular_batches())
    frame = read("n,note\n" + '1,"one,\n""two"",\nthree"\n  \n2,plain\n' * 300)
    assert frame["note"].tolist() == ['one,\n"two",\nthree', "plain"] * 300


@pytest.mark.parametrize(("late", "expected"), [(' "b"', "b"), ('5" nail', '5" nail')])
def test_late_odd_quotes_read_as_early_ones_do(read, small_blocks, late, expected):
    frame = read("n,x\n" + "1,a\n" * 600 + f"2,{late}\n" + '3,"c\nd"\n' * 50)
    assert frame["x"].tolist() == ["a"] * 600 + [expected] + ["c\nd"] * 50


def test_fractions_that_turn_out_to_be_levels_keep_their_text(read, small_blocks):
    cells = [f"{row}.50" for row in range(300)] + ["few", "some", "many", "all"] * 100
    assert read(column(*cells))["x"].tolist() == cells


def test_a_wide_table_with_late_missing_words_and_fractions(read):
    numbers = np.random.default_rng(0).integers(9, size=(30, 600)).astype(float)
    numbers[-1, 300], numbers[-2, 255:258] = np.nan, 0.5
    frame = pd.DataFrame(numbers).add_prefix("x").apply(pd.to_numeric, downcast="integer")
    found = read(frame.to_csv(index=False, na_rep="NA"))
    assert_frame_equal(found, frame.astype(dict.fromkeys(frame.select_dtypes("integer"), "int64")))


def test_a_row_of_totals_is_found_under_many_ids(read, small_blocks):
    with pytest.raises(InputError, match=r"line 302.*totals"):
        read(column(*(f"A{row}" for row in range(300)), "Total"))


def test_options_name_the_columns_of_arrays_too(tmp_path):
    np.savez(tmp_path / "data.npz", X=np.eye(3), y=[0, 1, 1])
    frame = read_table(tmp_path / "data.npz", drop="x1", categorical="target")
    assert frame.dtypes.astype(str).to_dict() == {"x0": "float64", "x2": "float64", "target": "category"}


def test_a_sheet_with_cells_of_mixed_types(tmp_path):
    cells = {
        "gaps": [0, None, " ", 2.5],
        "typed as text": [1, "2", " ", "n/a"],
        "codes": ["007", 12, " ", 12],
        "flag": [True, False, " ", None],
        "day": [date(2024, 2, 29), None, " ", "2024-03-01"],
    }
    pd.DataFrame(cells).to_excel(tmp_path / "book.xlsx", index=False)
    expected = {
        "gaps": [0, np.nan, 2.5],
        "typed as text": [1, 2, np.nan],
        "codes": pd.Categorical(["007", "12", "12"]),
        "flag": pd.array([True, False, None]),
        "day": pd.to_datetime(["2024-02-29", None, "2024-03-01"]).as_unit("us"),
    }
    assert_frame_equal(read_table(tmp_path / "book.xlsx"), pd.DataFrame(expected))


def test_ids_that_later_repeat_become_levels(read, small_blocks):
    ids = [f"A{row}" for row in range(200)] + ["same"] * 2000
    assert read(column(*ids))["x"].cat.categories.size == 201


def test_stored_columns_of_every_type(read, small_blocks):
    stored = {
        "half": pa.array(np.float16([0.5, 1, 2])),
        "single": pa.array([0.25, None, 1], pa.float32()),
        "big": pa.array([2**24 + 1, 2, 3], pa.int32()),
        "unsigned": pa.array([1, 2, 2**63], pa.uint64()),
        "long": [10**15 - 1, None, -3],
        "a.b": [True, None, False],
        "a": pa.DictionaryArray.from_arrays([2, None, 2], [10, 20, 30]),
        "money": [Decimal("1.50"), None, Decimal("2.25")],
        "day": [date(2024, 2, 29), None, date(1969, 1, 1)],
        "list": [[1], [1], None],
        "text": pa.array(["x", None, "x"], pa.large_string()),
    }
    file = io.BytesIO()
    parquet.write_table(pa.table(stored), file, row_group_size=2)
    frame = read(file.getvalue(), "table.parquet").astype(object)
    assert frame.where(frame.notna(), None).to_dict("list") == {
        "half": [0.5, 1, 2],
        "single": [0.25, None, 1],
        "big": [2**24 + 1, 2, 3],
        "unsigned": ["1", "2", str(2**63)],
        "long": [10**15 - 1, None, -3],
        "a.b": [True, None, False],
        "a": [30, None, 30],
        "money": [1.5, None, 2.25],
        "day": [pd.Timestamp("2024-02-29"), None, pd.Timestamp("1969-01-01")],
        "list": ["[1]", "[1]", None],
        "text": ["x", None, "x"],
    }


def test_the_frame_can_be_changed_like_any_other(read):
    frame = read("a,b,c,d,e,f\n1.5,2.5,3,x,2024-01-01,true\n0.5,1.5,4,y,2024-01-02,false\n")
    expected, row = frame.copy(), [9.5, 8.5, 7, "y", pd.Timestamp("2020-01-01"), False]
    for each in (frame, expected):
        each.iloc[0] = row
        del each["a"]
    assert_frame_equal(frame, expected)
    assert frame.iloc[0].tolist() == row[1:]


def test_real_tables(shared_data):
    ames = read_table(shared_data / "tables" / "ames_house_prices.csv")
    assert "None" in ames["MasVnrType"].cat.categories
    assert ames.isna().sum().sum() == 6965
    census = read_table(shared_data / "adult-census.csv")
    assert census["class"].value_counts().to_dict() == {"<=50K": 37155, ">50K": 11687}
