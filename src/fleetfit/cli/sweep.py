from typing import Annotated, Any

from fleetfit.cli import options
from fleetfit.cli.options import Json, option
from fleetfit.cli.output import print_rows, print_summary, printable, say


@options.with_groups(
    data=options.data_options,
    config=options.config_options,
    protocol=options.protocol_options,
    resources=options.resource_options,
)
def sweep(
    data: Any,
    vary: Annotated[
        list[str] | None, option("NAME=A,B", "A parameter and its values. Nets also take width and depth.")
    ] = None,
    seeds: Annotated[int, option("N", "How often each setting is fitted.")] = 5,
    config: Any = None,
    protocol: Any = None,
    resources: Any = None,
    as_json: Json = False,
) -> None:
    """Vary one parameter at a time, then try the best values together.

    The base is a net unless --model says otherwise, with the settings of --set.
    """
    from fleetfit.jobs import sweep as job

    summary = job.sweep(data, protocol, config, vary or (), seeds, resources, say)
    if not as_json:
        header = ("Parameter", "Value", "Training", "Validation", "Against the base")
        print_rows([header, *map(_cells, summary["sweep"]["rows"])])
        print("", *map(printable, summary["sweep"]["findings"]), "", sep="\n")
    print_summary(summary, as_json)


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    scores = (
        "" if row[f"{part}_mean"] is None else f"{row[f'{part}_mean']:.4g} ± {row[f'{part}_std']:.2g}"
        for part in ("train", "val")
    )
    return row["parameter"], row["label"], *scores, row["verdict"] + ", best" * row["is_best"]
