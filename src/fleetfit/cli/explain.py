from typing import Annotated, Any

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
def explain(
    run_dir: RunFolder,
    source: Source,
    out: OutTable = None,
    output: Annotated[
        str | None, option("CLASS", "The class to explain, or the number of one of several targets.")
    ] = None,
    samples: Annotated[
        int | None, option("N", "Background rows. Fewer are quicker, and more are more exact.")
    ] = None,
    copy: Copy = None,
    raw: Raw = False,
    trust: Trust = None,
    **options: Any,
) -> None:
    """Write each column's contribution to each row's prediction."""
    from fleetfit.workflows.options import DataOptions
    from fleetfit.workflows.predict import Output, explain_file

    reading, written = DataOptions.of(source, None, options).reading, Output(out, copied=copy or (), raw=raw)
    explain_file(run_dir, source, reading, written, trust or (), output=output, samples=samples)
