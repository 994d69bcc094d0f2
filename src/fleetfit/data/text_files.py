"""Open files that may be gzipped, and learn a text file's encoding and length in one pass."""

import codecs
import gzip
import io
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fleetfit.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Survey(NamedTuple):
    encoding: str
    n_bytes: int
    n_lines: int  # in UTF-16 it may be more than there are
    ends_abruptly: bool  # whether the last line has no line break


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if is_utf8(encoding) else encoding, newline="")


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


def survey_text(path: Path, encoding: str | None) -> Survey:
    """An unknown encoding is judged on the first stretch that is not ASCII, since ASCII fits any."""
    n_breaks, last = 0, b""
    with open_bytes(path) as file:
        for piece in iter(partial(file.read, 2**18), b""):
            if encoding is None and not piece.isascii():
                piece += file.readline(2**16)
                piece += file.read(file.peek(1)[:1] == b"\0")  # The second byte of a UTF-16 line end.
                encoding = _encoding_of(piece, path)
            line_end = ord("\n" if b"\n" in piece else "\r")
            n_breaks += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == line_end))
            last = last[-4:] + piece[-4:]
        n_bytes = file.tell()
    ends_abruptly = not last.rstrip(b"\0").endswith((b"\n", b"\r"))
    return Survey(encoding or "utf_8", n_bytes, n_breaks + ends_abruptly, ends_abruptly)


def _encoding_of(sample: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    if not matches:
        raise InputError(
            f"{path.name} is not UTF-8, UTF-16 or cp1252 text. Name its encoding with --encoding."
        )
    return min((match.encoding for match in matches), key=_ENCODINGS.index)
