"""Every chart that a run has the data for, by name."""

from fleetfit.report.charts import columns, errors, pareto, search, sweep, training
from fleetfit.report.charts.parallel import parallel
from fleetfit.report.charts.style import Chart
from fleetfit.report.findings import Findings


def charts_of(findings: Findings) -> dict[str, Chart]:
    charts: dict[str, Chart | None] = {
        "columns": columns.importance(findings),
        **{f"effect:{name}": each for name, each in columns.effects(findings).items()},
        "precision_recall": errors.precision_recall(findings),
        "calibration": errors.calibration(findings),
        "confusion": errors.confusion(findings),
        "residuals": errors.residuals(findings),
        "over_time": errors.over_time(findings),
    }
    if "sweep" in findings.notes:
        charts |= {f"sweep:{name}": each for name, each in sweep.factor_charts(findings).items()}
    else:
        charts |= _search_charts(findings)
    return {name: each for name, each in charts.items() if each is not None}


def _search_charts(findings: Findings) -> dict[str, Chart | None]:
    dimensions = findings.leading_dimensions if len(findings.scored) > 1 else []
    varying = [each for each in dimensions if len(each.distinct) > 1]
    return {
        **pareto.fronts(findings),
        "progress": search.progress(findings),
        "parallel": parallel(findings),
        "importance": search.importance(findings),
        "heat_map": search.heat_map(findings),
        **{f"score:{each.name}": search.score_against(findings, each) for each in varying},
        "loss": training.curves(findings, "loss"),
        "accuracy": training.curves(findings, "accuracy"),
        "folds": training.fold_scores(findings),
    }
