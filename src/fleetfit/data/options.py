"""What a user can say about a file, where its content leaves a doubt."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetfit.errors import InputError, unknown_name


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `fleetfit.read_table`, which documents them."""

    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: bool = True

    def __post_init__(self) -> None:
        for name in ("drop", "categorical", "missing"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise InputError(f"The separator must be one ASCII character or 'tab', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order must be 'dmy' or 'mdy', not {self.date_order!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"Unknown encoding {self.encoding!r}.") from None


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
    return [find_column(name, names) for listed in parts for name in listed]


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()
