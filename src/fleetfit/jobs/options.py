"""What a user asks of `tune`, `train` and `sweep`, and the configuration file."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fleetfit.errors import InputError, import_extra, unknown_name

USUAL_SECONDS = 60.0


@dataclass(frozen=True)
class Config:
    """The keys of a --config file. Its `repr` names the usual run folder, so a new field renames those."""

    model: str | None = None
    sampler: str | None = None
    prune: bool = True
    fixed: Mapping[str, Any] = field(default_factory=dict)
    space: Mapping[str, Any] | Sequence[Mapping[str, Any]] = field(default_factory=dict)


_KEY_TYPES: dict[str, tuple[Any, str]] = {
    "model": (str, "text"),
    "sampler": (str, "text"),
    "prune": (bool, "true or false"),
    "fixed": (dict, "a table"),
    "space": (dict | list, "a table, or several"),
}


@dataclass(frozen=True)
class Protocol:
    """How models are scored."""

    metric: str | None = None
    test: str | None = None
    test_size: float | None = None
    cv: float | None = None  # a number of folds, or a share of rows for one holdout
    seed: int | None = None
    positive: str | None = None

    def __post_init__(self) -> None:
        if self.test is not None and self.test_size is not None:
            raise InputError("Give --test or --test-size, not both.")
        if self.test_size is not None and not 0 <= self.test_size < 1:
            raise InputError(f"--test-size is a share of the rows, from 0 up to 1, not {self.test_size:g}.")
        if self.cv is not None and not (0 < self.cv < 1 or (self.cv >= 2 and self.cv % 1 == 0)):
            raise InputError(f"--cv is a number of folds from 2 up, or a share below 1, not {self.cv:g}.")
        if self.seed is not None and not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must lie between 0 and {2**31 - 1}, not {self.seed}.")

    @property
    def folds(self) -> int | float | None:
        return self.cv if self.cv is None or self.cv < 1 else int(self.cv)


@dataclass(frozen=True)
class Limits:
    """Totals over all sittings of a run, and bounds on the automatic search's model."""

    seconds: float | None = None
    trials: int | None = None
    trial_seconds: float | None = None
    single: bool = False
    max_latency: float | None = None

    def __post_init__(self) -> None:
        given = {"--time": self.seconds, "--trials": self.trials, "--trial-time": self.trial_seconds}
        for name, value in (given | {"--max-latency": self.max_latency}).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value:g}.")

    @property
    def timeout(self) -> float | None:
        return USUAL_SECONDS if self.seconds is None and self.trials is None else self.seconds


@dataclass(frozen=True)
class Resources:
    """Where the work is done and written. None of this changes which experiment it is."""

    out: Path | None = None
    jobs: int | None = None
    device: str | None = None
    scheduler: str | None = None
    tensorboard: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        """A missing extra is named now, not after the data is read or in a failed trial."""
        if self.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if self.scheduler:
            import_extra("distributed", "dask")


def read_config(path: Path | None, settings: Sequence[str] = (), **overrides: str | None) -> Config:
    """The file's configuration, with `name=value` settings added to `fixed`, and keys overridden."""
    config = Config() if path is None else _from_file(path)
    fixed = {**config.fixed, **dict(map(parse_setting, settings))}
    given = {key: value for key, value in overrides.items() if value is not None}
    return replace(config, fixed={name: tupled(value) for name, value in fixed.items()}, **given)  # type: ignore[arg-type]


def _from_file(path: Path) -> Config:
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path.name} is not valid TOML: {error}") from None
    for key, value in keys.items():
        if key not in _KEY_TYPES:
            raise unknown_name("configuration key", key, _KEY_TYPES)
        if not isinstance(value, _KEY_TYPES[key][0]):
            raise InputError(f"In {path.name}, {key!r} must be {_KEY_TYPES[key][1]}, not {value!r}.")
    return Config(**keys)


def parse_setting(text: str) -> tuple[str, Any]:
    """A value is TOML, or a list of such without brackets, or else a bare word."""
    name, is_pair, value = (part.strip() for part in text.partition("="))
    if not is_pair or not name:
        raise InputError(f"--set takes name=value, not {text!r}.")
    for form in (value.lower() if value in ("True", "False") else value, f"[{value.strip('()')}]"):
        try:
            return name, tomllib.loads(f"value = {form}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return name, float(value) if value.replace(".", "", 1).isdecimal() else value


def tupled(value: Any) -> Any:
    """TOML has neither tuples nor a null, so lists and the word "none" stand for them."""
    if isinstance(value, list):
        return tuple(map(tupled, value))
    return None if value in ("none", "None") else value
