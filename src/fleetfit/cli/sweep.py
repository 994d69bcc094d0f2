from typing import Annotated, Any

from fleetfit.cli.options import RUN, Json, Source, Target, option, with_options
from fleetfit.cli.output import print_rows, print_run, printable


@with_options(*RUN)
def sweep(
    source: Source,
    target: Target = None,
    vary: Annotated[
        list[str] | None, option("NAME=A,B", "A parameter and its values. Nets also take width and depth.")
    ] = None,
    seeds: Annotated[int, option("N", "How often each setting is fitted.")] = 5,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Vary one parameter at a time, then try the best values together.

    The base is a net unless --model says otherwise, with the settings of --set.
    """
    from fleetfit.workflows.sweep import sweep

    run = sweep(source, target, vary or (), seeds, **options)
    if not as_json:
        found, header = (
            run.to_dict()["sweep"],
            ("Parameter", "Value", "Training", "Validation", "Against the base"),
        )
        print_rows([header, *map(_cells, found["rows"])])
        print("", *map(printable, found["findings"]), "", sep="\n")
    print_run(run, as_json)


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    scores = (
        "" if row[f"{part}_mean"] is None else f"{row[f'{part}_mean']:.4g} ± {row[f'{part}_std']:.2g}"
        for part in ("train", "val")
    )
    return row["parameter"], row["label"], *scores, row["verdict"] + ", best" * row["is_best"]
