"""Numbers and parameter values as a reader wants them."""

import html
import math
from itertools import groupby
from typing import Any

_LONG_RUN = 4


def number(value: float | None, digits: int = 4) -> str:
    if value is None or not math.isfinite(value):
        return "–"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-")


def score(value: float | None) -> str:
    """With trailing zeros, so that scores line up."""
    is_plain = value is not None and 1e-4 <= abs(value) < 999
    return f"{value:#.4g}" if is_plain else number(value)


def setting(value: Any) -> str:
    """A parameter's value. Whole numbers are exact."""
    if isinstance(value, float):
        return number(value)
    if not isinstance(value, list | tuple):
        return str(value)
    runs = [(text, len(list(run))) for text, run in groupby(map(setting, value))]
    parts = (f"{text}×{count}" if count >= _LONG_RUN else ", ".join([text] * count) for text, count in runs)
    return f"({', '.join(parts)}{',' if len(value) == 1 else ''})"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{number(seconds, 3 if seconds >= 10 else 2)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def short_names(names: list[str]) -> dict[str, str]:
    """Parameter names without their pipeline step, where that leaves them distinct."""
    endings = [name.rpartition("__")[2] for name in names]
    return {name: end if endings.count(end) == 1 else name for name, end in zip(names, endings, strict=True)}


def in_chart(text: str, length: int = 60) -> str:
    """Plotly reads a little HTML in its labels, so a user's text is escaped to stay text."""
    return html.escape(shortened(text, length), quote=False)
