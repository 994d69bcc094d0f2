"""What a user asks of `inspect`, `tune`, `train` and `sweep`: groups of keywords, and the config file."""

import math
import os
import string
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

from fleetfit.errors import InputError, import_extra, unknown_name
from fleetfit.io.options import ReadOptions
from fleetfit.search.budget import DEFAULT_SECONDS

_SECONDS_IN = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_CONFIG_TYPES: dict[str, tuple[Any, str]] = {
    "model": (str, "text"),
    "sampler": (str, "text"),
    "prune": (bool, "true or false"),
    "fixed": (dict, "a table"),
    "space": (dict | list, "a table, or several"),
}

FilePath = str | os.PathLike[str]


class RowKeywords(TypedDict, total=False):
    """Those that still apply when a model has settled its columns."""

    group: str | None
    time_column: str | None
    weight: str | None
    missing: str | Sequence[str] | Mapping[str, Sequence[str]]
    encoding: str | None
    sheet: str | None
    separator: str | None
    decimal: str | None
    date_order: str | None
    header: bool
    no_header: bool


class DataKeywords(RowKeywords, total=False):
    """Those of `fleetfit.inspect`, which describes them."""

    task: str | None
    drop: str | Sequence[str]
    keep: str | Sequence[str]
    text: str | Sequence[str]
    categorical: str | Sequence[str]


class RunKeywords(DataKeywords, total=False):
    """Those of `fleetfit.train`, which describes them."""

    model: str | None
    config: FilePath | Mapping[str, Any] | None
    set: Mapping[str, Any] | Sequence[str]
    metric: str | None
    quantile: float | None
    refit: bool | None
    test: Any
    test_size: float | None
    cv: float | None
    seed: int | None
    positive: Any
    out: FilePath | None
    jobs: int | None
    device: str | None
    scheduler: Any
    tensorboard: bool
    quiet: bool


@dataclass(frozen=True)
class DataOptions:
    """Where the data is, and what its columns are for."""

    source: Any
    target: str | None = None
    task: str | None = None
    keep: Sequence[str] = ()
    text: Sequence[str] = ()
    group: str | None = None
    time_column: str | None = None
    weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, source: Any, target: Any, keywords: Mapping[str, Any]) -> "DataOptions":
        reading = {"header": not keywords.get("no_header"), **keywords}
        named = {"target": target} | {name: keywords.get(name) for name in ("group", "time_column", "weight")}
        if any(hasattr(name, "__len__") and not isinstance(name, str) for name in named.values()):
            raise InputError(
                "--target, --group, --time-column and --weight take a column's name, not its values."
            )
        keep, text, task = keywords.get("keep") or (), keywords.get("text") or (), keywords.get("task")
        return cls(
            os.fspath(source) if isinstance(source, os.PathLike) else source,
            task=task and task.lower(),
            keep=[keep] if isinstance(keep, str) else keep,
            text=[text] if isinstance(text, str) else text,
            reading=_group(ReadOptions, reading),
            **{role: None if name is None else str(name) for role, name in named.items()},
        )

    @property
    def label(self) -> str:
        return self.source if isinstance(self.source, str) else "data"

    @property
    def path(self) -> str | None:
        return located(self.source)

    def stored_reading(self) -> dict[str, Any]:
        """What it takes to read the same file again by a model's rules."""
        return {
            name: each for name, each in asdict(self.reading).items() if name not in ("drop", "categorical")
        }


@dataclass(frozen=True)
class Config:
    """The keys of a --config file. Its `repr` names the usual run folder, so a new field renames those."""

    model: str | None = None
    sampler: str | None = None
    prune: bool = True
    fixed: Mapping[str, Any] = field(default_factory=dict)
    space: Mapping[str, Any] | Sequence[Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Validation:
    """How models are scored."""

    metric: str | None = None
    test: Any = None
    test_size: float | None = None
    cv: float | None = None  # a number of folds, or a share of rows for one holdout
    seed: int | None = None
    positive: Any = None
    quantile: float | None = None
    refit: bool | None = None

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
    """Totals for a run, and bounds on the automatic search's model. Its `repr` marks a run as finished."""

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
        return DEFAULT_SECONDS if self.seconds is None and self.trials is None else self.seconds


@dataclass(frozen=True)
class Resources:
    """Where the work is done and written. None of this changes which experiment it is."""

    out: Path | None = None
    jobs: int | None = None
    device: str | None = None
    scheduler: Any = None
    tensorboard: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        """A missing extra is named now, not after the data is read or in a failed trial."""
        if self.jobs is not None and not (isinstance(self.jobs, Integral) and self.jobs):
            raise InputError(f"--jobs must be a whole number other than 0, not {self.jobs!r}.")
        if self.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if self.scheduler:
            import_extra("distributed", "dask")


@dataclass(frozen=True)
class RunOptions:
    data: DataOptions
    validation: Validation
    config: Config
    resources: Resources
    config_file: Path | None = None

    @classmethod
    def of(
        cls, source: Any, target: Any, keywords: Mapping[str, Any], sampler: str | None = None
    ) -> "RunOptions":
        """Numbers take the types that the shell gives them, so that both name a run's folder alike."""
        check_keywords(keywords, RunKeywords)
        kinds: dict[str, Any] = {
            "cv": float,
            "test_size": float,
            "quantile": float,
            "seed": int,
            "out": Path,
            "metric": str.lower,
        }
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in given.keys() & kinds.keys():
            try:
                given[name] = kinds[name](given[name])
            except (TypeError, ValueError):
                raise InputError(f"--{name.replace('_', '-')} cannot be {given[name]!r}.") from None
        file = Path(given["config"]) if isinstance(given.get("config"), str | os.PathLike) else None
        config = _config(
            _read_toml(file) if file else given.get("config", {}),
            given.get("set", ()),
            given.get("model"),
            sampler,
        )
        return cls(
            DataOptions.of(source, target, given),
            _group(Validation, given),
            config,
            _group(Resources, given),
            file,
        )

    def input_files(self) -> list[str]:
        sources = (self.data.source, self.validation.test, self.config_file)
        return [
            str(Path(each).expanduser().resolve()) for each in sources if isinstance(each, str | os.PathLike)
        ]


def located(source: Any) -> str | None:
    """How to find a source again from any folder. None for a table in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else os.fspath(source)


def check_keywords(keywords: Mapping[str, Any], known: type) -> None:
    for name in keywords:
        if name not in known.__annotations__:
            raise unknown_name("keyword", name, known.__annotations__)


def _group[Group](cls: type[Group], keywords: Mapping[str, Any]) -> Group:
    names = (each.name for each in fields(cls))  # type: ignore[arg-type]
    return cls(**{name: keywords[name] for name in names if keywords.get(name) is not None})


def seconds_in(time: float | str | None) -> float | None:
    if not isinstance(time, str):
        return None if time is None else float(time)
    number = time.lower().rstrip(string.ascii_lowercase)
    try:
        return float(number) * _SECONDS_IN[time.lower().removeprefix(number)]
    except (ValueError, KeyError):
        raise InputError(f"Write a time as 90, 90s, 5m or 2h, not {time!r}.") from None


def _config(keys: Mapping[str, Any], settings: Any, model: str | None, sampler: str | None) -> Config:
    """`settings` add to `fixed`, and the options override the file."""
    for key, value in keys.items():
        if key not in _CONFIG_TYPES:
            raise unknown_name("configuration key", key, _CONFIG_TYPES)
        if not isinstance(value, _CONFIG_TYPES[key][0]):
            raise InputError(f"In --config, {key!r} must be {_CONFIG_TYPES[key][1]}, not {value!r}.")
    if not isinstance(model, str | None):
        raise InputError(
            f"--model takes a name or an import path, not {model!r}. For an estimator, use SearchCV."
        )
    if not isinstance(settings, Mapping):
        settings = dict(map(parse_setting, [settings] if isinstance(settings, str) else settings))
    fixed = {name: tupled(value) for name, value in {**keys.get("fixed", {}), **settings}.items()}
    named = {"model": model or keys.get("model"), "sampler": sampler or keys.get("sampler")}
    return Config(**{**keys, **named, "fixed": fixed})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path.name} is not valid TOML: {error}") from None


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
