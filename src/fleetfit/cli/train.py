from typing import Any

import fleetfit
from fleetfit.cli.options import RUN, Json, Source, Target, with_options
from fleetfit.cli.output import print_run


@with_options(*RUN)
def train(source: Source, target: Target = None, as_json: Json = False, **options: Any) -> None:
    """Fit one configuration, scored on a holdout or with --cv on folds.

    The model is a net unless --model says otherwise.
    """
    print_run(fleetfit.train(source, target, **options), as_json)
