"""A damaged file gives a table or a message, and never another exception."""

import gzip
import io
import os
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetfit import FleetfitError, read_table

TABLE = pd.DataFrame(
    {
        "town": pd.Categorical(["Köln", 'a "b", c', "two\nlines", None] * 3),
        "price": ["$1,200", "$3.5", "?", "$7"] * 3,
        "count": range(12),
        "share": [0.5, np.nan, 2, -1] * 3,
        "day": ["25/04/2024 1:05 PM", "3 Apr 2024", "2024-04-03T10:00+02:00", "20240403T100000"] * 3,
        "when": pd.date_range("2024", periods=12),
        "wait": ["0 days 01:02:03", "13:45", None, "1:00 pm"] * 3,
        "bin": ["(0, 1]", "(1, inf]"] * 6,
        "flag": [True, False] * 6,
    }
)
PIECES = [b"", b'"', b",", b";", b"\t", b"\n", b"\r", b"\0", b"\xff", b"9" * 30, b"[", b"{", b"-", b"\\ud800"]
EDITS = st.tuples(st.integers(0, 10**6), st.integers(0, 6), st.sampled_from(PIECES) | st.binary(max_size=3))


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


FILES = {
    "table.csv": TABLE.to_csv(index=False).encode(),
    "table.tsv": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "table.csv.gz": gzip.compress(TABLE.to_csv(index=False).encode(), mtime=0),
    "table.jsonl": TABLE.to_json(orient="records", lines=True, date_format="iso").encode(),
    "table.parquet": TABLE.assign(when=TABLE["when"].dt.tz_localize("Asia/Tokyo")).to_parquet(
        compression=None
    ),
    "table.xlsx": saved(lambda file: TABLE.to_excel(file, index=False)),
    "table.npz": saved(lambda file: np.savez_compressed(file, X=np.eye(3), y=[0, 1, 1])),
    "table.npy": saved(lambda file: np.save(file, np.eye(3))),
    "images-idx3-ubyte": struct.pack(">HBB3I", 0, 8, 3, 2, 2, 2) + bytes(8),
}


def edited(content, edits, keeps_length):
    for place, n_removed, piece in edits:
        at = place * 7919 % (len(content) + 1)
        content = content[:at] + piece + content[at + (len(piece) if keeps_length else n_removed) :]
    return content


def edited_inside(content, edits):
    """The checksums of an archive would stop any other edit at the door."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            is_data = name.endswith(("sheet1.xml", "workbook.xml", "X.npy"))
            new.writestr(name, edited(old.read(name), edits[:1] * is_data, True))
    return file.getvalue()


@pytest.mark.parametrize("name", FILES)
@given(st.lists(EDITS, min_size=1, max_size=4), st.booleans())
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "40")), deadline=10_000)
def test_a_mutated_file_gives_a_table_or_a_message(tmp_path_factory, name, edits, is_gentle):
    path, content = tmp_path_factory.getbasetemp() / name, FILES[name]
    is_inside = is_gentle and name.endswith((".xlsx", ".npz"))
    path.write_bytes(edited_inside(content, edits) if is_inside else edited(content, edits, is_gentle))
    try:
        assert len(read_table(path))
    except FleetfitError as error:
        assert str(error).endswith((".", ",", "?")) or name in str(error)
