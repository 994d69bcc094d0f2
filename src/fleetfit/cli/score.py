from typing import Annotated, Any

import fleetfit
from fleetfit.cli.options import ROWS, Json, RunFolder, Source, Target, Trust, option, with_options
from fleetfit.cli.output import print_json, print_rows, say


@with_options(*ROWS)
def score(
    run_dir: RunFolder,
    source: Source,
    target: Target = None,
    metric: Annotated[str | None, option("NAME", "By default the run's own.")] = None,
    positive: Annotated[
        str | None, option("CLASS", "The class that f1, precision and recall measure.")
    ] = None,
    trust: Trust = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a saved model on a table that has its target."""
    result = fleetfit.score(
        run_dir, source, target, metric=metric, positive=positive, trusted=trust or (), **options
    )
    for warning in result.to_dict()["warnings"]:
        say(f"Note: {warning}")
    if as_json:
        print_json(result.to_dict())
    else:
        print_rows(result.table())
