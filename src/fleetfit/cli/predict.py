from typing import Annotated, Any

import typer

from fleetfit.cli.options import (
    Copy,
    OutTable,
    Raw,
    RunFolder,
    Source,
    Trust,
    option,
    reading_options,
    with_options,
)


@with_options(reading_options)
def predict(
    run_dir: RunFolder,
    source: Source,
    out: OutTable = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", "--proba", help="Add each class's probability.")
    ] = False,
    interval: Annotated[
        float | None, option("LEVEL", "Add the low and high end of an interval, such as 0.9.")
    ] = None,
    threshold: Annotated[
        float | None, option("P", "Predict the positive class from this probability up.")
    ] = None,
    reasons: Annotated[int, option("N", "Add the N columns that move each prediction most.")] = 0,
    copy: Copy = None,
    raw: Raw = False,
    trust: Trust = None,
    **options: Any,
) -> None:
    """Write a prediction for each row of a file, in order."""
    from fleetfit.workflows.options import DataOptions
    from fleetfit.workflows.predict import Output, predict_file

    reading = DataOptions.of(source, None, options).reading
    output = Output(out, probabilities, copy or (), raw, interval, threshold, reasons)
    predict_file(run_dir, source, reading, output, trust or ())
