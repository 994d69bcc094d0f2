"""The errors that fleetfit raises on purpose, and helpers that word the common ones."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

_MOST_NAMES_LISTED = 16


class FleetfitError(Exception):
    """A failure whose message is written for the user. The command line prints it as one line."""


class InputError(FleetfitError, ValueError):
    """Data, a file or a setting cannot be used as given."""


class DivergedError(FleetfitError, ValueError):
    """A net's loss or weights stopped being finite."""


class MissingExtraError(FleetfitError, ImportError):
    """An optional dependency is not installed."""


def unknown_name(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name outside `known`, with the nearest match or else the choices."""
    names = [str(each) for each in known]
    by_folded = {each.casefold(): each for each in names}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return InputError(f"Unknown {what} {name!r}. Did you mean {by_folded[nearest[0]]!r}?")
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) + (", ..." if len(names) > _MOST_NAMES_LISTED else "")
    return InputError(f"Unknown {what} {name!r}. Choose from: {listed}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs the package {module!r}. In fleetfit\'s source folder, run: pip install ".[{extra}]"'
        ) from error
