import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetfit import read_table
from fleetfit.io.writing import write_table


def written(path, frames, **options):
    write_table(frames, path, **options)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+A1", "-cmd", "@SUM(A1)", " =1", "\t=1", "-3", "+1.5e3", "plain", None]
    frame = pd.DataFrame({"=name": texts, "number": [-2.5] * 9 + [np.nan]})
    header, *rows = written(tmp_path / "out.csv", [frame])
    assert header == ["'=name", "number"]
    assert [row[0] for row in rows] == ["'" + text for text in texts[:6]] + ["-3", "+1.5e3", "plain", ""]
    assert [row[1] for row in rows] == ["-2.5"] * 9 + [""]


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@given(st.lists(st.tuples(TEXT, st.floats(allow_nan=False)), min_size=1))
def test_raw_output_reads_back_exactly(tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=["text", "number"])
    found = written(tmp_path_factory.mktemp("out") / "out.csv", [frame, frame], raw=True)
    assert [(text, float(number)) for text, number in found[1:]] == rows * 2


@pytest.mark.parametrize("name", ["out.csv.gz", "OUT.CSV.GZ", "out.tsv", "out.jsonl", "out.parquet"])
def test_each_format_holds_every_batch(tmp_path, name):
    frame = pd.DataFrame({"label": ["a", "b"], "share": [0.25, 0.5]})
    write_table([frame, frame], tmp_path / name)
    assert read_table(tmp_path / name).to_numpy().tolist() == frame.to_numpy().tolist() * 2
