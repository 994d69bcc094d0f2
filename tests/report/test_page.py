"""The page in headless Chromium."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from fleetfit import sweep, tune
from fleetfit.records import RunRecord, Trial
from fleetfit.report.page import write_comparison, write_report


@contextmanager
def opened(browser, path, width=1200, **options):
    """The page once it is drawn. It must log no error and ask for nothing but its own file."""
    page, troubles = browser.new_page(viewport={"width": width, "height": 900}, **options), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url != path.as_uri() and troubles.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]")
    yield page
    page.close()
    assert troubles == []


def column(page, name):
    position = page.locator("#trials th").all_inner_texts().index(name) + 1
    return page.locator(f"#trials td:nth-child({position})").all_inner_texts()


def test_the_answer_comes_first_the_table_sorts_and_dragging_filters(browser, tmp_path, run_of, scored_test):
    record = run_of(test=scored_test, warnings=["Column id was dropped."])
    (tmp_path / "model").mkdir()
    with opened(browser, write_report(record, tmp_path / "report.html")) as page:
        answer = page.inner_text("#answer")
        assert all(part in answer for part in ("0.3125", "0.2901 to 0.3377", "0.6811", "fleetfit predict"))
        assert "Column id was dropped." in page.inner_text(".warnings")
        assert "The net diverged" in page.inner_text("#failures")
        assert column(page, "trial")[0] == str(record.best.number)

        page.get_by_role("button", name="learning_rate").click()
        rates = [float(text) for text in column(page, "learning_rate")]
        assert rates == sorted(rates) and rates[0] < 2e-4

        axis = page.locator(".parcoords .axis-brush .background").first
        axis.scroll_into_view_if_needed()
        box = axis.bounding_box()
        middle = box["x"] + box["width"] / 2
        page.mouse.move(middle, box["y"] + 0.1 * box["height"])
        page.mouse.down()
        page.mouse.move(middle, box["y"] + 0.33 * box["height"], steps=2)
        page.mouse.up()
        page.wait_for_selector("#selection:has-text('selected')")
        low, high = page.evaluate(
            "document.querySelector('[data-chart=parallel]').data[0].dimensions[0].constraintrange"
        )
        scored = [trial.params["learning_rate"] for trial in record.trials if trial.state != "failed"]
        inside = [rate for rate in scored if 10 ** (3 * low - 4) <= rate <= 10 ** (3 * high - 4)]
        assert 0 < len(inside) < len(scored) / 2
        assert page.inner_text("#selection") == f"{len(inside)} of {len(scored)} selected"
        assert float(column(page, "learning_rate")[0]) == pytest.approx(min(inside), rel=1e-3)


def test_markup_in_names_shows_as_text_and_a_narrow_page_does_not_overflow(browser, tmp_path, scored_test):
    names = ["<script>", "</script>", "<b>x</b>", "<img src=x onerror=alert(1)>"]
    trials = [Trial(n, {names[1]: names[n % 4], names[2]: n // 4}, "complete", n, n) for n in range(8)]
    trials.append(Trial(8, {}, "failed", error="</script><script>alert(1)</script>"))
    notes = {
        "dataset": {"target": names[1], "source": names[0], "columns": [{"name": name} for name in names]},
        "test": scored_test | {"confusion": {"classes": names[:2], "counts": [[3, 1], [1, 3]]}},
        "warnings": names,
    }
    with opened(
        browser, write_report(RunRecord(notes, tuple(trials)), tmp_path / "r.html"), width=380
    ) as page:
        assert page.inner_text("h1") == "</script> in <script>"
        assert page.locator("[data-chart=confusion] g.ytick").all_text_contents() == names[:2]
        assert page.locator("[data-chart=parallel] .axis-title").all_text_contents()[:2] == names[1:3]
        assert set(names[:3]) <= set(
            page.locator("[data-chart=parallel] .annotation-text").all_text_contents()
        )
        assert set(names) <= set(column(page, names[1]))
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 380


@pytest.mark.parametrize(
    ("n_trials", "fail", "words"),
    [(0, False, "No trial has finished"), (1, False, "used for selection"), (3, True, "Every trial failed")],
)
def test_a_run_with_little_to_show(browser, tmp_path, run_of, n_trials, fail, words):
    record = run_of(n_trials)
    if fail:
        record = replace(
            record, trials=tuple(Trial(n, {"a": n}, "failed", error="No.") for n in range(n_trials))
        )
    with opened(browser, write_report(record, tmp_path / "report.html")) as page:
        assert words in page.inner_text("#answer")
        assert page.locator("#trials tbody tr").count() == n_trials


def test_a_sweep(browser, tmp_path):
    factors = {"max_depth": [1, 2, 3], "criterion": ["gini", "entropy"]}
    result = sweep(DecisionTreeClassifier(), factors, *load_iris(return_X_y=True), n_jobs=1)
    assert {trace.xaxis for trace in result.figure().data} == {"x", "x2"}
    result.report(tmp_path / "sweep.html")
    with opened(browser, tmp_path / "sweep.html") as page:
        assert "max_depth" in page.inner_text("#findings")
        assert page.locator("[data-chart='sweep:criterion'] .xtick").all_text_contents() == [
            "gini",
            "entropy",
        ]


def test_a_comparison(browser, tmp_path, run_of):
    with opened(
        browser, write_comparison({"<i>": run_of(9), "long": run_of(40)}, tmp_path / "c.html")
    ) as page:
        assert page.locator(".legendtext").all_text_contents() == ["<i>", "long"]


def test_ten_thousand_trials_fit_in_ten_megabytes(tmp_path, run_of):
    assert write_report(run_of(10_000), tmp_path / "report.html").stat().st_size < 10_000_000


def along_an_axis(page, position, *shares):
    """Points on it, by their share of the way down."""
    axis = page.locator(".parcoords .axis-brush .background").nth(position)
    axis.scroll_into_view_if_needed()
    box = axis.bounding_box()
    return [{"x": box["x"] + box["width"] / 2, "y": box["y"] + share * box["height"]} for share in shares]


def selected(page, before=""):
    page.wait_for_function("text => document.getElementById('selection').textContent != text", arg=before)
    return int(page.inner_text("#selection").split()[0])


def spread_run(count=150):
    trials = [
        Trial(n, {"a": n % 7 / 7, "b": n * 37 % 150 / 9}, "complete", -0.31 - n / 997, -0.31 - n / 997)
        for n in range(count)
    ]
    return RunRecord({"metric": {"name": "log_loss", "sign": -1}}, tuple(trials))


@pytest.mark.parametrize("by_touch", [False, True])
def test_a_drag_over_the_top_of_the_score_axis_selects_the_best_trials_and_is_cleared(
    browser, tmp_path, by_touch
):
    with opened(browser, write_report(spread_run(), tmp_path / "r.html"), has_touch=by_touch) as page:
        start, *later = along_an_axis(page, -1, 0.13, 0.1, 0.05, 0.0)
        if by_touch:
            screen = page.context.new_cdp_session(page)
            for kind, points in [("Start", [start]), *(("Move", [each]) for each in later), ("End", [])]:
                screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        else:
            page.mouse.move(**start)
            page.mouse.down()
            page.mouse.move(**later[-1], steps=3)
            page.mouse.up()
        assert 10 <= selected(page) <= 20
        assert column(page, "trial")[:10] == list(map(str, range(10)))
        chart, table = (page.locator(each).bounding_box() for each in ("[data-chart=parallel]", "#trials"))
        assert table["y"] - chart["y"] - chart["height"] < 150
        (page.tap if by_touch else page.click)("#clear")
        page.wait_for_selector("#shown:has-text('of 150')")
        assert page.is_disabled("#clear") and not page.inner_text("#selection")


def test_the_keyboard_selects_too(browser, tmp_path):
    with opened(browser, write_report(record := spread_run(), tmp_path / "r.html")) as page:
        page.press("#best", "Enter")
        assert selected(page) == 15
        page.press("#axis", "Home")
        page.press("#from", "ArrowDown")
        page.press("#from", "ArrowDown")
        assert page.locator("#from option:checked").inner_text() == "0.1429"
        assert selected(page, "15 of 150 selected") == sum(
            each.params["a"] > 0.1 for each in record.trials[:15]
        )
        page.press("#clear", "Enter")
        page.wait_for_selector("#shown:has-text('of 150')")


def test_the_table_has_the_charts_score_for_a_pruned_trial_and_few_trials_get_one_message(browser, tmp_path):
    params = [dict.fromkeys(map(str, range(20)), float(n)) for n in range(3)]
    trials = (
        Trial(0, params[0], "complete", 3, 3),
        Trial(1, params[1], "pruned", 1, 2.5),
        Trial(2, params[2], "complete", 2, 2),
    )
    with opened(browser, write_report(RunRecord({}, trials), tmp_path / "r.html")) as page:
        assert column(page, "score") == ["3.0000", "2.0000", "2.5000"]
        assert "too few" in page.inner_text("main") and "matter most" not in page.inner_text("main")


def test_the_model_leads_and_its_names_stay_text_in_charts_and_hovers(browser, tmp_path):
    names, random = ["<img src=x onerror=alert(1)>", "%{y}<b>"], np.random.default_rng(0)
    rows = pd.DataFrame(
        {names[0]: random.normal(size=400), names[1]: random.choice(["<i>a</i>", "%{x}"], 400)}
    )
    rows["y"] = np.where(
        rows[names[0]] + (rows[names[1]] == "%{x}") + random.normal(0, 0.5, 400) > 1, "<u>", "no"
    )
    run = tune(rows, "y", trials=6, jobs=1, min_recall=0.7, out=tmp_path)
    with opened(browser, run.report) as page:
        assert page.locator("h2").all_inner_texts()[:3] == [
            "What drives the predictions",
            "How it does on unseen rows",
            "The search",
        ]
        assert "random split" in page.inner_text("#split") and "recall of at least 0.7" in page.inner_text(
            "#threshold"
        )
        assert f"{run.cv_score:#.4g}" in page.inner_text("#answer")
        assert page.locator("[data-chart=columns] g.ytick").all_text_contents()[0] == names[1]
        hovers = {}
        for place in page.locator(
            "[data-chart]:not([data-chart=parallel], [data-chart=confusion], [data-chart=progress])"
        ).all():
            name = place.get_attribute("data-chart")
            place.evaluate(
                "(place, curveNumber) => Plotly.Fx.hover(place, [{curveNumber, pointNumber: 0}])",
                int(name == "calibration"),
            )
            hovers[name] = " ".join(place.locator(".hovertext").all_text_contents())
        assert (
            f"{names[1]}: " in hovers[f"effect:{names[1]}"]
            and "probability of <u>: " in hovers[f"effect:{names[1]}"]
        )
        assert "rise in log_loss: " in hovers["columns"] and "precision: " in hovers["precision_recall"]
        assert "observed share: " in hovers["calibration"] and "fold 1" in hovers["folds"]
        assert page.locator("main img, main u").count() == 0
