"""Cuts texts in any script into words and character n-grams, each known by a 64-bit hash.

Stored models hold these hashes, so neither the rules nor the constants may change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPACE, _LETTER, _IDEOGRAPH, _SYMBOL = range(4)
# Fixed ranges, since Unicode's own tables differ between versions of Python. Later ones take precedence.
_RANGES = {
    _SYMBOL: "21-2F 3A-40 5B-60 7B-BF D7-D7 F7-F7 60C-60D 61B-61F 964-965 2010-2BFF 3001-303F 1F000-1FAFF",
    # Scripts that are written without spaces. Each character counts as a word.
    _IDEOGRAPH: "E00-EFF 1000-109F 1780-17FF 3040-30FF 3400-9FFF F900-FAFF 20000-3FFFF",
    _SPACE: "0-20 7F-A0 2000-200B 2028-2029 3000-3000 FE0F-FE0F FEFF-FEFF",
}
_BASE = 0x9E3779B97F4A7C15  # of the polynomial hash. It is odd, so it has an inverse
_BYTES_A_BLOCK = 1 << 16


@dataclass(frozen=True)
class NGrams:
    """Each occurrence's row and hash."""

    rows: np.ndarray
    hashes: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["NGrams"]) -> "NGrams":
        return cls(*map(np.concatenate, zip(*((each.rows, each.hashes) for each in parts), strict=True)))


class Characters:
    """Some texts in one row of code points, with a space at both ends of each.

    Letter case, Unicode form, spacing and a final dot make no difference, just as they make none to a level.
    """

    def __init__(self, texts: pa.Array, missing: Sequence[str]) -> None:
        texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
        is_missing = pc.is_in(
            pc.utf8_trim_whitespace(texts), pa.array([each.lower() for each in missing], pa.string())
        )
        texts = pc.if_else(is_missing, "", pc.utf8_rtrim(texts, ". \t\r\n"))
        padded = " " + "  ".join(texts.to_numpy(zero_copy_only=False)).replace("\u2019", "'") + " "
        codes = np.frombuffer(padded.encode("utf-32-le"), np.uint32)
        self._kinds = _kinds().take(codes)
        self._codes = np.where(self._kinds == _SPACE, np.uint64(ord(" ")), codes)
        self._sizes = pc.utf8_length(texts).to_numpy() + 2
        self._rows = np.arange(len(texts)).repeat(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def words(self, with_pairs: bool) -> NGrams:
        """A run of letters and digits is a word, and so is each symbol."""
        words = self._words[0]
        if not with_pairs:
            return words
        firsts = np.flatnonzero(words.rows[:-1] == words.rows[1:])
        pairs = NGrams(words.rows[firsts], scrambled(words.hashes[firsts]) + words.hashes[firsts + 1])
        return NGrams.joined([words, pairs])

    def fragments(self, sizes: Sequence[int]) -> NGrams:
        """Runs of so many characters. They may begin or end with a space, but hold none inside."""
        is_filled, hashes, found = self._kinds != _SPACE, self._codes, []
        is_whole = is_filled[:-1] | is_filled[1:]
        for size in range(2, max(sizes) + 1):
            hashes = hashes[:-1] * np.uint64(_BASE) + self._codes[size - 1 :]
            if size > 2:
                is_whole = is_whole[:-1] & is_filled[size - 2 : -1]
            if size in sizes:
                starts = np.flatnonzero(is_whole)
                found.append(NGrams(self._rows[starts], hashes[starts]))
        return NGrams.joined(found)

    def cells(self) -> np.ndarray:
        """A hash of each text's words in their order, without its symbols. 0 if there are none."""
        words, starts = self._words
        is_kept = self._kinds[starts] != _SYMBOL
        rows, counts = words.rows[is_kept], np.bincount(words.rows[is_kept], minlength=len(self))
        ends = counts.cumsum()
        places = (ends[rows] - np.arange(len(rows))).astype(np.uint64)
        sums = np.append(np.uint64(0), scrambled(words.hashes[is_kept] + places).cumsum())
        return sums[ends] - sums[ends - counts]

    def measures(self) -> np.ndarray:
        """Two columns: the logarithm of each text's length, and its share of digits. Spaces do not count."""
        starts, is_digit = self._sizes.cumsum() - self._sizes, self._codes - np.uint64(ord("0")) < 10
        lengths, digits = (
            np.add.reduceat(each, starts, dtype=np.int32) for each in (self._kinds != _SPACE, is_digit)
        )
        return np.column_stack([np.log1p(lengths), digits / np.maximum(lengths, 1)]).astype(np.float32)

    @cached_property
    def _words(self) -> tuple[NGrams, np.ndarray]:
        """With the position at which each starts."""
        is_letter, is_filled = self._kinds == _LETTER, self._kinds != _SPACE
        is_cut = ~(is_letter[:-1] & is_letter[1:])
        starts, ends = np.flatnonzero(is_cut & is_filled[1:]) + 1, np.flatnonzero(is_cut & is_filled[:-1])
        powers, inverses = _powers(max(len(self._codes), 2 * _BYTES_A_BLOCK).bit_length())
        sums = (self._codes * powers[: len(self._codes)]).cumsum()
        return NGrams(
            self._rows[starts], scrambled((sums[ends] - sums[starts - 1]) * inverses[starts])
        ), starts


def in_blocks(texts: pa.ChunkedArray, missing: Sequence[str]) -> Iterator[Characters]:
    """Runs of texts that are small enough to work on in the cache."""
    blocks = (pc.binary_length(texts).to_numpy().astype(np.int64) + 2).cumsum() // _BYTES_A_BLOCK
    for start, end in pairwise([*np.flatnonzero(np.diff(blocks, prepend=-1)), len(texts)]):
        yield Characters(texts[start:end].combine_chunks(), missing)


def scrambled(words: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)


@cache
def _kinds() -> np.ndarray:
    """Of every code point."""
    kinds = np.full(0x110000, _LETTER, np.uint8)
    for kind, ranges in _RANGES.items():
        for first, last in (each.split("-") for each in ranges.split()):
            kinds[int(first, 16) : int(last, 16) + 1] = kind
    return kinds


@lru_cache(1)
def _powers(bits: int) -> list[np.ndarray]:
    """The first 2**bits powers of the base, and of its inverse."""
    return [np.full(1 << bits, each, np.uint64).cumprod() for each in (_BASE, pow(_BASE, -1, 2**64))]
