"""The report's charts as Plotly figures, to show in a notebook, restyle or save."""

import math
from typing import TYPE_CHECKING

from fleetfit.errors import InputError
from fleetfit.records import RunRecord
from fleetfit.report.charts.catalogue import charts_of
from fleetfit.report.charts.style import Chart, chart
from fleetfit.report.charts.sweep import factor_charts
from fleetfit.report.findings import Findings
from fleetfit.report.sources import Source, read_source

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PANEL_HEIGHT = 340


def figures(run: Source) -> dict[str, "Figure"]:
    """Each chart of a run's report, by name.

    Parameters
    ----------
    run : path or RunRecord
        A run folder, a CSV file of scikit-learn's ``cv_results_``, or a fitted search's ``record_``.

    Returns
    -------
    dict
        Those that the run has the data for, in the report's order. Of the model: ``"columns"``,
        ``"effect:<column>"``, ``"precision_recall"``, ``"calibration"``, ``"confusion"``, ``"residuals"`` and
        ``"over_time"``. Of the search: ``"pareto"``, ``"progress"``, ``"parallel"``, ``"importance"``,
        ``"heat_map"``, ``"score:<parameter>"``, ``"loss"``, ``"accuracy"``, ``"folds"`` and
        ``"sweep:<parameter>"``.

    Examples
    --------
    >>> import fleetfit
    >>> from fleetfit.report.figures import figures
    >>> run = fleetfit.train("sklearn:wine")
    >>> figures(run.out)["confusion"].write_html("confusion.html")
    """
    return {name: _figure(each) for name, each in charts_of(Findings(read_source(run))).items()}


def sweep_figure(record: RunRecord) -> "Figure":
    """A sweep's charts side by side, a panel for each factor."""
    panels = list(factor_charts(Findings(record)).values())
    if not panels:
        raise InputError("The run holds no finished sweep.")
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    grid = {"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.16, "ygap": 0.35}
    whole = chart([], _PANEL_HEIGHT * rows, grid=grid, showlegend=True)
    for number, panel in enumerate(panels, 1):
        suffix = str(number) if number > 1 else ""
        placed = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} | ({"showlegend": False} if suffix else {})
        whole["data"] += [trace | placed for trace in panel["data"]]
        whole["layout"] |= {name + suffix: panel["layout"][name] for name in ("xaxis", "yaxis")}
    return _figure(whole)


def _figure(described: Chart) -> "Figure":
    from plotly.graph_objects import Figure

    return Figure(described["data"], described["layout"] | {"template": "none"})
