import string
from dataclasses import replace
from typing import Annotated, Any

import typer

from fleetfit.cli import options
from fleetfit.cli.options import Json, flag, option
from fleetfit.cli.output import print_summary, say

_SECONDS_IN = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(text: str) -> float:
    number = text.lower().rstrip(string.ascii_lowercase)
    try:
        return float(number) * _SECONDS_IN[text.lower().removeprefix(number)]
    except (ValueError, KeyError):
        raise typer.BadParameter(f"write a time as 90, 90s, 5m or 2h, not {text!r}.") from None


def _duration(help: str) -> Any:
    return typer.Option(metavar="S", help=help, parser=_seconds)


def _limit_options(
    time: Annotated[
        float | None,
        _duration("Seconds in all (or 5m, 2h), the final fit included. 60 if no limit is given."),
    ] = None,
    trials: Annotated[int | None, option("N", "Trials in all.")] = None,
    trial_time: Annotated[float | None, _duration("End a trial after this long, as failed.")] = None,
    single: Annotated[bool, flag("--single", "Keep one model, not a blend.")] = False,
    max_latency: Annotated[
        float | None, option("S", "The longest that predicting 1,000 rows may take.")
    ] = None,
) -> Any:
    from fleetfit.jobs.options import Limits

    return Limits(time, trials, trial_time, single, max_latency)


@options.with_groups(
    data=options.data_options,
    limits=_limit_options,
    config=options.config_options,
    protocol=options.protocol_options,
    resources=options.resource_options,
)
def tune(
    data: Any,
    limits: Any,
    config: Any,
    protocol: Any,
    resources: Any,
    sampler: Annotated[str | None, option("NAME", "auto, grid, random, sobol, tpe or de.")] = None,
    as_json: Json = False,
) -> None:
    """Search for the best model, and score it on rows it never saw.

    The same command on the same folder resumes, and a larger limit extends the run.
    """
    from fleetfit.jobs import tune as job

    config = replace(config, sampler=sampler or config.sampler)
    print_summary(job.tune(data, protocol, config, limits, resources, say), as_json)
