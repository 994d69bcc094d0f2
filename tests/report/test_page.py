"""The page in headless Chromium."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from fleetfit import sweep
from fleetfit.records import RunRecord, Trial
from fleetfit.report.page import write_comparison, write_report


@contextmanager
def opened(browser, path, width=1200):
    """The page once it is drawn. It must log no error and ask for nothing but its own file."""
    page, troubles = browser.new_page(viewport={"width": width, "height": 900}), []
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
        assert set(names[:3]) <= set(page.locator("[data-chart=parallel] .tick").all_text_contents())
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
