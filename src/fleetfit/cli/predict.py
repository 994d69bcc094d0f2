from pathlib import Path
from typing import Annotated, Any

import typer

from fleetfit.cli.options import Raw, RunFolder, Source, Trust, option, reading_options, with_options


@with_options(reading_options)
def predict(
    run_dir: RunFolder,
    source: Source,
    out: Annotated[
        Path | None, option("FILE", ".csv, .tsv, .jsonl or .parquet. By default CSV is printed.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", "--proba", help="Add each class's probability.")
    ] = False,
    interval: Annotated[
        float | None, option("LEVEL", "Add the low and high end of an interval, such as 0.9.")
    ] = None,
    copy: Annotated[
        list[str] | None, option("COL", "Copy this column, such as an id, to the output.")
    ] = None,
    raw: Raw = False,
    trust: Trust = None,
    **options: Any,
) -> None:
    """Write a prediction for each row of a file, in order."""
    from fleetfit.workflows.options import DataOptions
    from fleetfit.workflows.predict import Output, predict_file

    reading = DataOptions.of(source, None, options).reading
    predict_file(run_dir, source, reading, Output(out, probabilities, copy or (), raw, interval), trust or ())
