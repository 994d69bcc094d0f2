from typing import Any

from fleetfit.cli import options
from fleetfit.cli.options import Json
from fleetfit.cli.output import print_summary, say


@options.with_groups(
    data=options.data_options,
    config=options.config_options,
    protocol=options.protocol_options,
    resources=options.resource_options,
)
def train(data: Any, config: Any, protocol: Any, resources: Any, as_json: Json = False) -> None:
    """Fit one configuration, scored on a holdout or with --cv on folds.

    The model is a net unless --model says otherwise.
    """
    from fleetfit.jobs import train as job

    print_summary(job.train(data, protocol, config, resources, say), as_json)
