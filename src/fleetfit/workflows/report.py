"""`fleetfit report`: draw a report from a run's record, from saved `cv_results_`, or on several runs."""

from collections.abc import Sequence
from pathlib import Path

from fleetfit.errors import InputError
from fleetfit.report.page import write_comparison, write_report
from fleetfit.report.sources import read_source
from fleetfit.workflows.paths import REPORT_FILE, check_is_one_run, unless_taken


def report_on(runs: Sequence[Path], out: Path | None, metric: str | None) -> Path:
    if out is not None and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--out must name a file that ends in .html, not {out}.")
    for run in runs:
        check_is_one_run(run)
    records = {str(run): read_source(run, metric) for run in runs}
    if len(records) > 1:
        return write_comparison(records, out or unless_taken(Path("comparison.html")))
    run, record = runs[0], records[str(runs[0])]
    folder = run if run.is_dir() else run.parent
    usual = Path(f"{run.stem}.html") if "results_file" in record.notes else folder / REPORT_FILE
    return write_report(record, out or unless_taken(usual), folder)
