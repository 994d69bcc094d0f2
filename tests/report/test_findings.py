import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetfit.records import RunRecord, Trial
from fleetfit.report.charts.search import best_so_far
from fleetfit.report.figures import figures
from fleetfit.report.findings import Findings
from fleetfit.report.page import summary_html, write_report
from fleetfit.search.space import Space


def record_of(params_and_scores, space=None, **notes):
    trials = (
        Trial(number, params, "complete", score, score, ended=number + 1.0)
        for number, (params, score) in enumerate(params_and_scores)
    )
    return RunRecord({"space": space and Space(space).describe(), **notes}, tuple(trials))


def parallel_axes(record):
    return {axis.label: axis for axis in figures(record)["parallel"].data[0].dimensions}


def test_the_parameter_that_matters_leads_and_those_that_do_not_get_nothing(run_of):
    shares = Findings(run_of(300)).importances
    assert list(shares)[:2] == ["learning_rate", "activation"]
    assert shares["learning_rate"] > 0.6
    assert max(list(shares.values())[2:]) < 0.02


def test_a_parameter_gets_no_credit_for_moving_with_one_that_matters():
    rng = np.random.default_rng(0)
    draws = [(x, x + rng.normal(0, 0.3)) for x in rng.random(500).tolist()]
    shares = Findings(record_of(({"bystander": z, "cause": x}, x) for x, z in draws)).importances
    assert shares["cause"] > 0.8 > 0.02 > shares["bystander"]


def test_a_choice_that_the_sampler_soon_dropped_still_matters():
    rng = np.random.default_rng(0)
    kinds = ["poor"] * 8 + ["good"] * 192
    trials = [
        ({"kind": kind, "x": x}, rng.normal() + x - 9 * (kind == "poor"))
        for kind, x in zip(kinds, rng.random(200).tolist(), strict=True)
    ]
    assert next(iter(Findings(record_of(trials)).importances)) == "kind"


def test_a_log_axis_has_true_values_on_evenly_spaced_ticks(run_of):
    axis = parallel_axes(run_of())["learning_rate"]
    labels = [each for each in figures(run_of())["parallel"].layout.annotations if each.x == 0]
    assert axis.tickvals is None, "With ticks of its own, Plotly snaps selections to them."
    assert [each.text for each in labels] == ["0.0001", "0.001", "0.01", "0.1"]
    assert [np.interp(each.y, [0, 1], axis.range) for each in labels] == pytest.approx(
        [0, 1 / 3, 2 / 3, 1], abs=1e-3
    )
    best_rate = run_of().best.params["learning_rate"]
    assert axis.values[-1] == pytest.approx((math.log10(best_rate) + 4) / 3, abs=1e-3)


def test_trials_without_a_parameter_still_have_a_line(run_of):
    record = run_of()
    axis = parallel_axes(record)["hidden: width 3"]
    scored = [trial for trial in record.trials if trial.state != "failed"]
    assert len(axis.values) == len(scored)
    place, text = figures(record)["parallel"].layout.meta[-2]["ticks"][0]
    assert text == "not used"
    assert axis.values.count(place) == sum(len(trial.params["hidden"]) < 3 for trial in scored)


def test_the_lead_counts_only_complete_trials_in_the_metrics_own_sign():
    trials = [
        Trial(0, {}, "complete", -5.0, -5.0, ended=2.0),
        Trial(1, {}, "pruned", -1.0, -6.0, ended=3.0),
        Trial(2, {}, "complete", -7.0, -7.0, ended=1.0),
        Trial(3, {}, "failed", ended=4.0),
    ]
    moments, leads = best_so_far(Findings(RunRecord({"metric": {"name": "rmse", "sign": -1}}, tuple(trials))))
    assert (moments.tolist(), leads.tolist()) == ([1, 2, 4], [7, 5, 5])


def test_a_two_parameter_grid_has_a_heat_map(run_of):
    grid = [({"a": a, "b": b, "fixed": 1}, a + 10.0 * (b == "y")) for a in (1, 2, 3) for b in "xy"]
    assert figures(record_of(grid))["heat_map"].data[0].z == ([1, 11], [2, 12], [3, 13])
    assert "heat_map" not in figures(run_of())


@pytest.mark.parametrize(("best", "side"), [(1e-4, "low"), (3e-3, None), (0.09, "high")])
def test_a_best_value_at_the_edge_of_its_range_is_noted(best, side):
    space = {"rate": {"low": 1e-4, "high": 0.1, "log": True}}
    notes = Findings(
        record_of([({"rate": best}, 1.0), ({"rate": 0.01}, 0.0), ({"rate": 0.02}, 0.0)], space)
    ).edge_notes
    assert [f"is at the {side} end of its range (0.0001 to 0.1)" in note for note in notes] == [True] * bool(
        side
    )


def test_an_end_with_nothing_beyond_it_is_not_noted():
    space = {"dropout": [0.0, 0.1, 0.2], "leaf": [1, 2, 3]}
    trials = [({"dropout": n / 10, "leaf": n + 1}, -float(n)) for n in range(3)]
    assert Findings(record_of(trials, space)).edge_notes == []


def test_curves_mark_the_stopping_point(run_of):
    stops = [trace for trace in figures(run_of())["loss"].data if trace.name == "stopping point"]
    assert [trace.x for trace in stops] == [(12,)] * 3


def test_the_notebook_summary_has_the_score_and_escapes_text():
    summary = summary_html(record_of([({"<script>": "</table>"}, 0.875)]))
    assert "0.875" in summary
    assert "&lt;script&gt;" in summary and "<script" not in summary


numbers = st.floats(-1e100, 1e100) | st.integers(-(2**70), 2**70)
values = numbers | st.none() | st.booleans() | st.text(max_size=3) | st.lists(st.integers(0, 9), max_size=6)
params = st.dictionaries(st.sampled_from(["a", "b", "step__a"]), values) | st.fixed_dictionaries(
    {"a": numbers}
)
outcomes = st.tuples(params, st.sampled_from(["complete", "pruned", "failed"]), st.floats(-1e100, 1e100))


@given(st.lists(outcomes, max_size=20), st.sampled_from([1, -1]))
def test_any_record_gives_a_page(tmp_path_factory, outcomes, sign):
    trials = tuple(
        Trial(number, params, state, *[math.nan if state == "failed" else score] * 2)
        for number, (params, state, score) in enumerate(outcomes)
    )
    record = RunRecord({"metric": {"name": "m", "sign": sign}}, trials)
    page = write_report(record, tmp_path_factory.getbasetemp() / "any.html").read_text(encoding="utf-8")
    assert ("No model" in page) == (record.best is None)
