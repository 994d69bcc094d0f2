"""Write files so that they appear whole or not at all, and tables batch by batch."""

import gzip
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.errors import InputError
from fleetfit.io.cells import extension_of
from fleetfit.io.sources import JSON_LINES_EXTENSIONS, PARQUET_EXTENSIONS

_FORMULA_START = "^(\\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r])"  # Their full-width forms too.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    Missing folders are made. A link is followed. A pipe or a device is written as it is.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                unfinished.chmod(path.stat().st_mode | stat.S_IWUSR)  # A private file stays private.
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def write_table(frames: Iterable[pd.DataFrame], path: Path | None, raw: bool = False) -> None:
    """The extension picks Parquet, JSON Lines, TSV or CSV. With no path, CSV goes to standard output.

    Unless `raw`, CSV and TSV put an apostrophe before text that a spreadsheet would run as a formula.
    """
    extension = "" if path is None else extension_of(path)
    if extension in (".xlsx", ".xls", ".ods", ".npz", ".json"):
        raise InputError(f"Cannot write {extension} files. Use .csv, .tsv, .jsonl or .parquet.")
    with _opened(path) as file:
        if extension in PARQUET_EXTENSIONS:
            _write_parquet(iter(frames), file)
            return
        separator = "\t" if extension == ".tsv" else ","
        for index, frame in enumerate(frames):
            if extension in JSON_LINES_EXTENSIONS:
                lines = frame.to_json(orient="records", lines=True, double_precision=15, date_format="iso")
                file.write(lines.encode())
                continue
            if not index:
                file.write(_delimited(pd.DataFrame([frame.columns.astype(str)]), separator, raw))
            file.write(_delimited(frame, separator, raw))


def is_delimited(path: Path) -> bool:
    return extension_of(path) not in (*PARQUET_EXTENSIONS, *JSON_LINES_EXTENSIONS)


@contextmanager
def _opened(path: Path | None) -> Iterator[Any]:
    if path is None:
        yield sys.stdout.buffer
        return
    with open_atomically(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile(path.name, "wb", compresslevel=6, fileobj=file) as stream:
            yield stream


def _write_parquet(frames: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _delimited(frame: pd.DataFrame, separator: str, raw: bool) -> pa.Buffer:
    lines = pc.binary_join_element_wise(*(_cells(values, raw) for _, values in frame.items()), separator)
    ended = pc.binary_join_element_wise(lines, "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(ended)], ended), "")[0].as_buffer()


def _cells(values: pd.Series, raw: bool) -> pa.Array:
    if values.dtype.kind in "iuf":
        return pc.cast(pa.array(values, from_pandas=True), pa.string()).fill_null("")
    codes, distinct = pd.factorize(values.astype(str).where(values.notna()), use_na_sentinel=False)
    texts = pa.array(distinct.to_numpy(object), pa.string(), from_pandas=True).fill_null("")
    if not raw:
        risky = pc.and_not(
            *(pc.match_substring_regex(texts, pattern) for pattern in (_FORMULA_START, _NUMBER))
        )
        texts = pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, '[",;\t\r\n]'), quoted, texts).take(codes)
