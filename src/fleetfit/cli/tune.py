from typing import Annotated, Any

import typer

import fleetfit
from fleetfit.cli.options import RUN, Json, Source, Target, flag, option, with_options
from fleetfit.cli.output import print_run
from fleetfit.errors import InputError


def _seconds(text: str) -> float | None:
    from fleetfit.workflows.options import seconds_in

    try:
        return seconds_in(text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


def _duration(help: str) -> Any:
    return typer.Option(metavar="S", help=help, parser=_seconds)


def _search_options(
    time: Annotated[
        float | None,
        _duration("Seconds in all (or 5m, 2h), the final fit included. By default, up to 60."),
    ] = None,
    trials: Annotated[int | None, option("N", "Trials in all.")] = None,
    trial_time: Annotated[float | None, _duration("End a trial after this long, as failed.")] = None,
    single: Annotated[bool, flag("--single", "Keep one model, not a blend.")] = False,
    max_latency: Annotated[
        float | None, option("S", "The longest that predicting 1,000 rows may take.")
    ] = None,
    sampler: Annotated[str | None, option("NAME", "auto, grid, random, sobol, tpe or de.")] = None,
    objectives: Annotated[
        list[str] | None, option("A,B", "Search for trade-offs, such as accuracy,size or rmse,latency.")
    ] = None,
    pick: Annotated[int | None, option("TRIAL", "With --objectives: keep this trial of the front.")] = None,
    min_precision: Annotated[
        float | None, option("P", "Choose a threshold that keeps precision above this.")
    ] = None,
    min_recall: Annotated[
        float | None, option("R", "Choose a threshold that keeps recall above this.")
    ] = None,
) -> None:
    """How long the search goes on, and what it may give."""


@with_options(_search_options, *RUN)
def tune(source: Source, target: Target = None, as_json: Json = False, **options: Any) -> None:
    """Search for the best model, and score it on rows it never saw.

    The same command on the same folder resumes, and a larger limit extends the run.
    """
    print_run(fleetfit.tune(source, target, **options), as_json)
