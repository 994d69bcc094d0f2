from pathlib import Path
from typing import Annotated, Any

import typer

import fleetfit
from fleetfit.cli.options import ROWS, Json, RunFolder, Target, Trust, option, with_options
from fleetfit.cli.output import print_run


@with_options(*ROWS)
def refit(
    run_dir: RunFolder,
    source: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", help="By default the run's own file, test rows included."),
    ] = None,
    target: Target = None,
    out: Annotated[Path | None, option("DIR", "The new run folder. By default, DIR-refit.")] = None,
    jobs: Annotated[int | None, option("N", "Workers. By default, one for each core.")] = None,
    trust: Trust = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a run's model again on all its rows, or on newer ones, with no search."""
    print_run(
        fleetfit.refit(run_dir, source, target, out=out, jobs=jobs, trusted=trust or (), **options), as_json
    )
