"""What a user can say about a file, where its content leaves a doubt."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fleetfit.errors import InputError, listed, unknown_name


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `fleetfit.read_table`, which documents them."""

    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Sequence[str] | Mapping[str, Sequence[str]] = ()
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool = True

    def __post_init__(self) -> None:
        for name in ("drop", "categorical", "missing"):
            if not isinstance(value := getattr(self, name), Mapping):
                object.__setattr__(self, name, _as_tuple(value))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise InputError(f"The separator must be one ASCII character or 'tab', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f"The date order must be 'dmy', 'mdy' or 'ymd', not {self.date_order!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"Unknown encoding {self.encoding!r}.") from None

    def missing_words(self, names: Collection[str]) -> dict[str, list[str]]:
        """Each column's further missing words. An entry COL=TEXT is for COL alone, if that is a column."""
        words: dict[str, list[str]] = {name: [] for name in names}
        if isinstance(self.missing, Mapping):
            for name, own in self.missing.items():
                words[find_column(str(name), words)] += _as_tuple(own)
            return words
        for entry in self.missing:
            start, is_pair, word = entry.rpartition("=")
            column = match_column(start, words) if is_pair else None
            for name in [column] if column else names:
                words[name].append(word if column else entry)
        return words


def match_column(name: str, names: Collection[str]) -> str | None:
    """The column called `name`, or else the only one that differs from it just in case and spacing."""
    if name in names:
        return name
    alike = [each for each in names if _loosely(each) == _loosely(name)]
    return alike[0] if len(alike) == 1 else None


def find_column(name: str, names: Collection[str]) -> str:
    found = match_column(name, names)
    if found is None:
        raise unknown_name("column", name, names)
    return found


def find_columns(wanted: Sequence[str], names: Collection[str]) -> list[str]:
    """Several columns. An entry that is not itself a name may list names with commas between them."""
    parts = ([entry] if match_column(entry, names) else entry.split(",") for entry in wanted)
    return [find_column(name, names) for part in parts for name in part]


def names_in(present: Sequence[str], wanted: Sequence[str], label: str) -> list[str]:
    """What a source calls each wanted column."""
    known = dict.fromkeys(present)
    names = {name: match_column(name, known) for name in wanted}
    if absent := [repr(name) for name, found in names.items() if found is None]:
        raise InputError(f"{label} lacks the column{'s' * (len(absent) > 1)} {listed(absent, 10)}.")
    return [name for name in names.values() if name is not None]


def _as_tuple(entries: object) -> tuple[str, ...]:
    if isinstance(entries, Iterable) and not isinstance(entries, str):
        return tuple(map(str, entries))
    return () if entries is None else (str(entries),)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()
