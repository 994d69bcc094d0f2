from typing import Any

import fleetfit
from fleetfit.cli.options import DATA, Json, Source, Target, with_options
from fleetfit.cli.output import print_json, print_rows, printable


@with_options(*DATA)
def inspect(source: Source, target: Target = None, as_json: Json = False, **options: Any) -> None:
    """Show each column's type, missing share and role, and why."""
    found = fleetfit.inspect(source, target, **options)
    if as_json:
        print_json(found.to_dict())
        return
    test = f", and {found.test_rows:,} test rows" if found.test_rows else ""
    print(printable(f"{source}: {found.rows:,} rows{test}"), end="\n\n")
    print_rows(found.table())
    task = f"Task: {found.task} of {found.target!r} ({found.task_reason})."
    print("\n" + printable(task if found.task else "Name a --target to see the task."))
    for note in found.to_dict()["warnings"]:
        print(printable(f"Note: {note}"))
