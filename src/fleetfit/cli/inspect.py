from typing import Any

from fleetfit.cli.options import Json, data_options, with_groups
from fleetfit.cli.output import print_json, print_rows, printable


@with_groups(data=data_options)
def inspect(data: Any, as_json: Json = False) -> None:
    """Show each column's type, missing share and role, and why."""
    from fleetfit.jobs.inspect import describe_data

    found = describe_data(data)
    if as_json:
        print_json(found)
        return
    test = f", and {found['test_rows']:,} test rows" if found["test_rows"] else ""
    print(printable(f"{data.source}: {found['rows']:,} rows{test}"), end="\n\n")
    rows = [
        (each["name"], each["type"], _share(each["missing"]), each["role"], each["why"])
        for each in found["columns"]
    ]
    print_rows([("Column", "Type", "Missing", "Role", "Why"), *rows])
    task = f"Task: {found['task']} of {found['target']!r} ({found['task_reason']})."
    print("\n" + printable(task if found["task"] else "Name a --target to see the task."))
    for note in found["warnings"]:
        print(printable(f"Note: {note}"))


def _share(share: float) -> str:
    return "" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"
