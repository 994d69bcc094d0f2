"""Every chart that a run has the data for, by name."""

from fleetfit.report.charts import model, search, sweep
from fleetfit.report.charts.style import Chart
from fleetfit.report.findings import Findings


def charts_of(findings: Findings) -> dict[str, Chart]:
    if "sweep" in findings.notes:
        charts: dict[str, Chart | None] = {
            f"sweep:{name}": each for name, each in sweep.factor_charts(findings).items()
        }
    else:
        charts = _search_charts(findings)
    charts |= {"confusion": model.confusion(findings), "residuals": model.residuals(findings)}
    return {name: each for name, each in charts.items() if each is not None}


def _search_charts(findings: Findings) -> dict[str, Chart | None]:
    dimensions = findings.leading_dimensions if len(findings.scored) > 1 else []
    varying = [each for each in dimensions if len(each.distinct) > 1]
    return {
        "progress": search.progress(findings),
        "parallel": search.parallel(findings),
        "importance": search.importance(findings),
        "heat_map": search.heat_map(findings),
        **{f"score:{each.name}": search.score_against(findings, each) for each in varying},
        "loss": model.curves(findings, "loss"),
        "accuracy": model.curves(findings, "accuracy"),
        "folds": model.fold_scores(findings),
    }
