import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fleetfit.data.schema import Schema
from fleetfit.errors import InputError


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "city": ["Oslo", "Bern", None, "Oslo"],
            "size": pd.array([1, None, 3, 4], "Int64"),
            "when": pd.to_datetime(["2024-02-29 13:00", None, "1969-12-31 00:00", "2024-01-01 06:00"]),
            "flag": [True, False, True, True],
            "grade": pd.Categorical([10, 2, 2, 10], categories=[2, 5, 10]),
        }
    )


def kinds(schema):
    return [column.kind for column in schema.columns]


def test_a_frame_becomes_numbers_and_codes(frame):
    schema, table = Schema.learn(frame)
    assert kinds(schema) == ["category", "number", "date", "boolean", "category"]
    assert schema.levels == [["Bern", "Oslo"], ["10", "2"]]
    expected = [[1, 1, 19782 + 13 / 24, 29], [np.nan, 0, np.nan, np.nan], [3, 1, -1, 31], [4, 1, 19723.25, 1]]
    np.testing.assert_allclose(table.numbers, expected)
    assert_array_equal(
        table.codes, [[1, 0, 1, 3, 13], [0, 1, -1, -1, -1], [-1, 1, 11, 2, 0], [1, 0, 0, 0, 6]]
    )
    assert table.has_missing


def test_columns_are_matched_by_name_whatever_their_later_dtype(frame):
    schema, table = Schema.learn(frame)
    later = frame.iloc[:, ::-1].assign(
        extra="x", grade=[10.0, 2.0, 2.0, 10.0], when=frame["when"].astype(str)
    )
    assert_array_equal(schema.transform(later).matrix(), table.matrix())


def test_unknown_levels_differ_from_missing_ones_except_for_trees(frame):
    schema, _ = Schema.learn(frame[["city"]])
    table = schema.transform(pd.DataFrame({"city": ["Rome", None, "Bern"]}))
    assert_array_equal(table.codes[:, 0], [2, -1, 0])
    assert_array_equal(table.matrix()[:, 0], [np.nan, np.nan, 0])


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None, "b"],
        pd.Categorical([3, None, 10]),
        pd.Categorical([0.5, 2.0, None]),
        pd.Categorical([True, False, True]),
        pd.Categorical(pd.to_datetime(["2024-01-01", None, "2024-02-01"])),
        pd.array(["a", None, "b"], "string"),
        pd.Series(["a", 2.0, np.nan], dtype=object),
    ],
)
@pytest.mark.parametrize(
    "numbers", [[1, 2, 3], np.float32([0.1, np.nan, 3]), pd.array([1, None, 3], "Int64")]
)
def test_a_few_rows_give_what_they_give_among_many(labels, numbers):
    few = pd.DataFrame({"label": labels, "number": numbers})
    schema, _ = Schema.learn(few[:2])
    alone, among = schema.transform(few), schema.transform(pd.concat([few] * 20)).take(slice(3))
    assert_array_equal(alone.joined(), among.joined())
    assert (alone.has_missing, alone.level_counts) == (among.has_missing, among.level_counts)


def test_a_frame_s_floats_are_not_copied_beside_its_categories():
    frame = pd.DataFrame(np.ones((20_000, 60))).assign(city="Oslo")
    frame.insert(9, "state", "open")
    assert np.shares_memory(Schema.learn(frame)[1].numbers, frame[0].to_numpy())
    assert frame.shape == (20_000, 62)


def test_arrays_are_not_copied_and_images_are_flattened():
    images = np.zeros((5, 4, 3), np.uint8)
    _, table = Schema.learn(images)
    assert table.is_image and table.numbers.shape == (5, 12) and np.shares_memory(table.numbers, images)


def test_integers_take_the_narrowest_exact_dtype():
    dtypes = [Schema.learn(pd.DataFrame({"a": [0, top]}))[1].numbers.dtype for top in (255, 256, 2**24 + 1)]
    assert dtypes == [np.uint8, np.float32, np.float64]


def test_rows_of_mixed_values_keep_each_column_s_kind():
    rows = [[1.5, "a", "01234"], [2.5, "b", "99501"]]
    for form in (rows, np.array(rows, object), np.array(rows)):
        assert kinds(Schema.learn(form)[0]) == ["number", "category", "category"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.drop(columns="size"), "lacks the column 'size'"),
        (lambda frame: frame.assign(size=[1, 2, -np.inf, 4]), "infinite.*'size', row 2"),
        (
            lambda frame: frame.assign(size=["1", "2", "many", "4"]),
            "row 3, column 'size': 'many' is not a number",
        ),
        (lambda frame: frame.assign(when="03/04/2024"), "column 'when'.*order of day"),
        (lambda frame: pd.concat([frame, frame["city"]], axis=1), "2 columns are called 'city'"),
        (lambda frame: frame.iloc[:0], "empty"),
        (lambda frame: np.zeros((3, 2)), "X has 2 features"),
    ],
)
def test_bad_input_is_named(frame, change, cause):
    with pytest.raises(InputError, match=cause):
        Schema.learn(frame)[0].transform(change(frame))


@pytest.mark.parametrize("container", [np.array, sparse.csc_matrix])
def test_an_infinite_value_is_found_beside_missing_ones(container):
    with pytest.raises(InputError, match="column 1, row 1"):
        Schema.learn(container([[np.nan, 0], [0, np.inf]]))


def test_a_frame_is_typed_as_a_file_would_be():
    raw = pd.DataFrame({"day": ["2024-02-29", "2024-03-01", None], "city": ["Oslo", " oslo ", "Oslo "]})
    schema, table = Schema.learn(raw)
    assert (kinds(schema), schema.levels) == (["date", "category"], [["Oslo"]])
    assert_array_equal(table.numbers[:, 1], [29, 1, np.nan])


def test_names_that_are_not_text_are_matched_by_name():
    years = pd.DataFrame({2020: [1.0, 2], 2021: [3.0, 4]})
    schema, table = Schema.learn(years)
    assert_array_equal(schema.transform(years[[2021, 2020]]).numbers, table.numbers)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([1.5, 2, -0.0, np.nan, None, "3", True, 10**20]),
            st.sampled_from(["red", "blue", "1", " Red", "new", "", None, 1, 1.0]),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_a_few_rows_are_read_as_they_are_among_many(rows):
    schema, _ = Schema.learn(pd.DataFrame({"size": [0.5, 2, 3], "colour": ["red", "blue", "1"]}))
    few = pd.DataFrame(rows, columns=["size", "colour"]).assign(extra=0).iloc[:, ::-1]
    quick, plain = schema.transform(few), schema.transform(pd.concat([few] * 17)).take(slice(len(few)))
    np.testing.assert_array_equal(quick.joined(), plain.joined())
    assert (quick.has_missing, quick.level_counts) == (plain.has_missing, plain.level_counts)
