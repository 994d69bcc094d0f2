"""The size of a report on 10,000 trials, and how soon the page answers in a browser."""

import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import print_table
from product_cases.commands import record_run

from fleetfit.report.page import write_report
from fleetfit.store.run import read_run

QUIET_CHROMIUM = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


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
    with TemporaryDirectory() as scratch:
        report = write_report(read_run(record_run(scratch, 10_000)), Path(scratch, "report.html"))
        print(f"The page has {report.stat().st_size / 1e6:.1f} MB.\n")
        print_table(["In Chromium", "s"], browser_rows(report))
