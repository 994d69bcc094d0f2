"""The report of a large run: time to build, size, and how soon the page answers, beside Optuna's plots."""

import argparse
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import optuna
from harness import interleaved_medians, median_seconds, print_table
from samplers import NET_SPACE

from fleetfit.records import FoldScore, Trial
from fleetfit.report.page import write_report
from fleetfit.search.proposers import make_proposer
from fleetfit.search.space import Space
from fleetfit.store.optuna_export import to_optuna
from fleetfit.store.run import RunStore, read_run

N_FOLDS, N_EPOCHS = 5, 30
QUIET_CHROMIUM = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def record_run(folder, n_trials):
    """Made-up scores and curves for real candidates."""
    rng, space = np.random.default_rng(0), Space(NET_SPACE)
    proposer = make_proposer("random", space, 0)
    with RunStore(folder) as store:
        store.put(metric={"name": "log_loss", "sign": -1}, space=space.describe(), n_folds=N_FOLDS)
        for number in range(n_trials):
            params = proposer.propose(number).recorded
            loss = 0.3 + 0.02 * (math.log10(params["learning_rate"]) + 2.5) ** 2 + params["dropout"] / 10
            curves = {name: loss + 1 / np.arange(1, N_EPOCHS + 1) for name in ("loss", "val_loss")}
            scores = rng.normal(-loss, 0.01, N_FOLDS).tolist()
            folds = tuple(
                FoldScore(fold, "complete", score, curves=curves) for fold, score in enumerate(scores)
            )
            score = sum(scores) / N_FOLDS
            store.add(Trial(number, params, "complete", score, score, folds, ended=number / 100))


def optunas_page(study, path):
    plots = optuna.visualization
    drawn = [
        plots.plot_optimization_history,
        plots.plot_parallel_coordinate,
        plots.plot_param_importances,
        plots.plot_slice,
    ]
    parts = (plot(study).to_html(full_html=False, include_plotlyjs=plot is drawn[0]) for plot in drawn)
    path.write_text("".join(parts), encoding="utf-8")


def build_row(folder, n_trials, repeats):
    record_run(folder, n_trials)
    record = read_run(folder)
    study = to_optuna(record)
    command = [shutil.which("fleetfit", path=Path(sys.executable).parent), "report", folder]
    jobs = {
        "command": lambda: subprocess.run(command, check=True, capture_output=True),
        "python": lambda: write_report(record, folder / "report.html"),
    }
    seconds = interleaved_medians(jobs, repeats)
    optunas = median_seconds(lambda: optunas_page(study, folder / "optuna.html"), repeats=1)
    return n_trials, *seconds.values(), optunas, (folder / "report.html").stat().st_size / 1e6


def browser_rows(path):
    from playwright.sync_api import sync_playwright

    def timed(name, action):
        started = time.perf_counter()
        action()
        page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
        return name, time.perf_counter() - started

    def open_page():
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")

    def drag():
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 90)
        page.mouse.up()
        page.wait_for_selector("#selection:has-text('selected')")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM
        ).new_page()
        whole = timed("draw the table and every chart", open_page)
        first_paint = page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime")
        yield "show the answer", first_paint / 1000
        yield whole
        yield timed(
            "sort the table", lambda: page.get_by_role("button", name="dropout").dispatch_event("click")
        )
        axis = page.locator(".parcoords .axis-brush .background").nth(5)
        axis.scroll_into_view_if_needed()
        box = axis.bounding_box()
        yield timed("drag on an axis", drag)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with TemporaryDirectory() as scratch:
        header = ["trials", "fleetfit report, s", "write_report, s", "four Optuna plots, s", "MB"]
        print_table(header, (build_row(Path(scratch, str(n)), n, repeats) for n in (100, 10_000)))
        if shutil.which("chromium"):
            print()
            print_table(
                ["10,000 trials in Chromium", "s"], browser_rows(Path(scratch, "10000", "report.html"))
            )
