"""Options that several commands share. A group is a signature, named as the keywords in Python are."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Source = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A table file, an .npz, a folder of IDX files, sklearn:NAME or openml:NAME."
    ),
]
Target = Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")]
Trust = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A class or function that your own estimator may import."),
]
OutTable = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=".csv, .tsv, .jsonl or .parquet. By default CSV is printed."),
]
Copy = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Copy this column, such as an id, to the output.")
]
Raw = Annotated[bool, typer.Option("--raw", help="Put no apostrophe before text that starts like a formula.")]


def with_options(*groups: Callable[..., None]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command each group's options, in place of its `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signatures = map(inspect.signature, (command, *groups))
        parameters = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for signature in signatures
            for each in signature.parameters.values()
            if each.kind is not inspect.Parameter.VAR_KEYWORD
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def reading_options(
    missing: Annotated[
        list[str] | None, option("[COL=]TEXT", "A further text that means a missing value.")
    ] = None,
    encoding: Annotated[str | None, option("NAME", "If it is not UTF-8, UTF-16 or cp1252.")] = None,
    sheet: Annotated[str | None, option("NAME", "The workbook's sheet.")] = None,
    separator: Annotated[str | None, option("CHAR", "If it is not a comma, semicolon, tab or bar.")] = None,
    decimal: Annotated[str | None, option(".|,", "The decimal mark, where the file leaves it open.")] = None,
    date_order: Annotated[str | None, option("dmy|mdy|ymd", "How to read dates such as 03/04/2024.")] = None,
    no_header: Annotated[bool, flag("--no-header", "The columns are column1, column2, ...")] = False,
) -> None:
    """How a file is read."""


def data_options(
    task: Annotated[str | None, option("TASK", "classification or regression. Inferred by default.")] = None,
    drop: Annotated[list[str] | None, option("COL", "Leave this column out.")] = None,
    keep: Annotated[list[str] | None, option("COL", "Use this column though it looks like an id.")] = None,
    categorical: Annotated[list[str] | None, option("COL", "Read this column as categories.")] = None,
    text: Annotated[list[str] | None, option("COL", "Learn from this column's words.")] = None,
) -> None:
    """What is learned, and from which columns."""


def role_options(
    group: Annotated[str | None, option("COL", "Rows that share its value stay together in splits.")] = None,
    time_column: Annotated[
        str | None, option("COL", "Always score on later rows than were trained on.")
    ] = None,
    weight: Annotated[str | None, option("COL", "Each row's weight, in training and in scores.")] = None,
) -> None:
    """The columns that say how rows count."""


def run_options(
    model: Annotated[str | None, option("NAME", "auto, net, boost, or an estimator's import path.")] = None,
    config: Annotated[
        Path | None, option("FILE", "TOML: model, sampler, [fixed], [space].", "--config")
    ] = None,
    set: Annotated[
        list[str] | None, option("NAME=VALUE", "Fix one of the model's parameters.", "--set")
    ] = None,
    metric: Annotated[
        str | None, option("NAME", "By default log_loss or rmse. Also accuracy, auc, f1, mae, poisson, ...")
    ] = None,
    quantile: Annotated[
        float | None, option("Q", "Predict this quantile of the target, such as 0.9.")
    ] = None,
    refit: Annotated[
        bool | None,
        typer.Option(
            "--refit/--no-refit", help="After the test, train on every row. The default with --time-column."
        ),
    ] = None,
    test: Annotated[str | None, option("DATA", "Test rows from another file.")] = None,
    test_size: Annotated[
        float | None, option("SHARE", "The share of rows locked away; 0.2 by default.")
    ] = None,
    cv: Annotated[float | None, option("K", "A number of folds, or a share of rows for one holdout.")] = None,
    seed: Annotated[int | None, option("N", "By default the stored run's, or 0.")] = None,
    positive: Annotated[
        str | None, option("CLASS", "The class that f1, thresholds and explanations are about.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "The run folder. By default, one under runs/.")] = None,
    jobs: Annotated[int | None, option("N", "Workers. By default, one for each core.")] = None,
    device: Annotated[str | None, option("NAME", "For nets: cpu, cuda or auto.")] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None,
    tensorboard: Annotated[
        bool, flag("--tensorboard", "Write TensorBoard logs into the run folder.")
    ] = False,
    quiet: Annotated[bool, flag("--quiet", "Show no progress bar.")] = False,
) -> None:
    """The model, how it is scored, and where the work is done."""


ROWS = (role_options, reading_options)
DATA = (data_options, *ROWS)
RUN = (run_options, *DATA)
