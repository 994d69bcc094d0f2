"""The errors that fleetfit raises on purpose, and helpers that word the common ones."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

_FEW_NAMES, _MAX_NAMES_LISTED = 3, 40
_OPTIONS = {
    *("target", "task", "drop", "keep", "categorical", "text", "group", "time-column", "weight", "missing"),
    *("encoding", "sheet", "separator", "decimal", "date-order", "no-header", "metric", "test", "test-size"),
    *("cv", "seed", "positive", "time", "trials", "trial-time", "single", "max-latency", "model", "config"),
    *("set", "sampler", "out", "jobs", "device", "scheduler", "tensorboard", "trust", "objectives", "pick"),
    *("quantile", "refit", "no-refit", "min-precision", "min-recall", "threshold", "samples", "output"),
}
_OTHER_KEYWORDS = {
    "no-header": "header=False",
    "single": "single=True",
    "trust": "trusted=",
    "refit": "refit=True",
    "no-refit": "refit=False",
}
_VALUE = r"(?:dmy|mdy|ymd|regression|classification|accuracy|net|boost|cuda|[A-Z]{2,}|\d+(?:\.\d+)?)\b|[.,]"
# Quoted text is the user's own, and stays as it is.
_OPTION = re.compile(rf"(?<!\w)'[^']*'|(?<![\w/-])--(?P<option>[a-z]+(?:-[a-z]+)*)(?: (?P<value>{_VALUE}))?")


class FleetfitError(Exception):
    """The base of the errors that fleetfit raises on purpose. The message names the cause.

    Messages are written with the shell's options, such as `--time-column`. Python shows them as keywords.

    Examples
    --------
    >>> import fleetfit
    >>> try:
    ...     fleetfit.read_table("nowhere.csv")
    ... except fleetfit.FleetfitError as error:
    ...     print(error)
    There is no file 'nowhere.csv'.
    """

    def __str__(self) -> str:
        return with_keywords(self.for_shell())

    def for_shell(self) -> str:
        return super().__str__()


class InputError(FleetfitError, ValueError):
    """Data, a file or a setting cannot be used as given."""


class DivergedError(FleetfitError, ValueError):
    """A net's loss or weights stopped being finite."""


class MissingExtraError(FleetfitError, ImportError):
    """An optional dependency is not installed."""


class TrialPruned(Exception):
    """An objective raises it to end a trial as pruned. Optuna's class of this name does the same.

    Examples
    --------
    >>> import fleetfit
    >>> def objective(trial):
    ...     if trial.number == 1:
    ...         raise fleetfit.TrialPruned
    ...     return 0
    >>> fleetfit.optimize(objective, n_trials=2).trials["state"].tolist()
    ['complete', 'pruned']
    """


class DataWarning(UserWarning):
    """A column was dropped, or the data may make a score look better than it is."""


class DriftWarning(DataWarning):
    """Columns of the rows to predict have shifted, gone blank or left the training range."""


def with_keywords(message: str) -> str:
    """The message for Python: `--date-order dmy` becomes `date_order="dmy"`."""

    def keyword(found: re.Match[str]) -> str:
        option, value = found["option"], found["value"]
        if option is None or option not in _OPTIONS:
            return found[0]
        name = _OTHER_KEYWORDS.get(option, option.replace("-", "_") + "=")
        if value is None:
            return name
        return name + (value if re.fullmatch(r"[\d.]*\d|[A-Z]{3,}", value) else f'"{value}"')

    return _OPTION.sub(keyword, message)


def unknown_name(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name outside `known`, with the nearest match or else the choices."""
    names = [str(each) for each in known]
    by_folded = {each.casefold(): each for each in names}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    hints = [f"Did you mean {by_folded[nearest[0]]!r}?"] if nearest else []
    if not nearest or len(names) <= _FEW_NAMES:  # The nearest to "gpu" is "cpu", but "cuda" is meant.
        hints.append(f"Choose from: {listed(names, _MAX_NAMES_LISTED)}.")
    return InputError(f"Unknown {what} {name!r}. {' '.join(hints)}")


def listed(names: Sequence[object], most: int) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def shell_word(path: str | Path) -> str:
    """A path as one word of a command. Forward slashes need no quoting, and Windows takes them too."""
    return shlex.quote(Path(path).as_posix())


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        wanted = " ".join(f'"{each}"' for each in _requirements(extra) or [package])
        raise MissingExtraError(
            f"This needs the package {package!r}, from the extra fleetfit[{extra}]. "
            f"Install it with: {shell_word(sys.executable)} -m pip install {wanted}"
        ) from error


def _requirements(extra: str) -> list[str]:
    """Naming these works wherever fleetfit came from: a wheel, a git URL or a folder."""
    from importlib import metadata

    try:
        lines = metadata.requires("fleetfit") or []
    except metadata.PackageNotFoundError:
        return []
    return [
        line.partition(";")[0].strip() for line in lines if re.search(rf"extra == ['\"]{extra}['\"]", line)
    ]
