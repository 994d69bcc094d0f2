"""`fleetfit report`: draw a report from a run's record, from saved `cv_results_`, or on several runs."""

from pathlib import Path
from typing import Annotated

import typer

from fleetfit.errors import InputError


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(
            help="A run folder, or a CSV file of scikit-learn's cv_results_. Several are compared."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="The HTML file. By default report.html in the folder, NAME.html, or comparison.html."
        ),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="Which score to show, if a CSV file has several. By default the first.")
    ] = None,
) -> None:
    """Write a report as one HTML file, even while the run goes on."""
    from fleetfit.report.page import write_comparison, write_report
    from fleetfit.report.sources import read_source

    if out is not None and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out must name a file that ends in .html, not {out}.")
    records = {str(run): read_source(run, metric) for run in runs}
    if len(records) > 1:
        written = write_comparison(records, out or _unless_taken(Path("comparison.html")))
    else:
        run, record = runs[0], records[str(runs[0])]
        folder = run if run.is_dir() else run.parent
        is_results = "results_file" in record.notes
        usual = Path(f"{run.stem}.html") if is_results else folder / "report.html"
        written = write_report(record, out or _unless_taken(usual), folder)
    typer.echo(written)


def _unless_taken(path: Path) -> Path:
    """A name that the user did not choose may replace an earlier report, but nothing else."""
    if path.exists() and b'<meta name="generator" content="fleetfit' not in path.read_bytes():
        raise InputError(f"{path} exists and is not a fleetfit report. Name another file with --out.")
    return path
