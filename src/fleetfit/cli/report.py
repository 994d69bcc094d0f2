from pathlib import Path
from typing import Annotated

import typer

from fleetfit.cli.options import option


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...",
            help="A run folder, or a CSV file of scikit-learn's cv_results_. Several are compared.",
        ),
    ],
    out: Annotated[
        Path | None, option("FILE", "By default report.html in the folder, NAME.html, or comparison.html.")
    ] = None,
    metric: Annotated[
        str | None, option("NAME", "Which score to show, if a CSV file has several. By default the first.")
    ] = None,
) -> None:
    """Write a report as one HTML file, even while the run goes on."""
    from fleetfit.workflows.report import report_on

    print(report_on(runs, out, metric))
