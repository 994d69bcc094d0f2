from pathlib import Path
from typing import Annotated

from fleetfit.cli.options import Raw, RunFolder, option
from fleetfit.cli.output import say


def export(
    run_dir: RunFolder,
    to: Annotated[str, option("FORM", "onnx or torch for the model; optuna or csv for the trials.")],
    out: Annotated[Path | None, option("FILE", "By default, a file in the run folder.")] = None,
    interval: Annotated[
        float | None, option("LEVEL", "For onnx: add the ends of this interval, such as 0.9.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Write a run's model or its trials in another tool's form."""
    from fleetfit.workflows.export import export_run

    say(f"Wrote {export_run(run_dir, to.lower(), out, raw, interval)}.")
