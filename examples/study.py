"""What the studies share: their arguments, a clock that leaves out imports, and saving a picture."""

import argparse
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fleetfit.engines.nets.cpu.compilation import ensure_compiled

_WIDTH, _HEIGHT = 1000, 480


def argument_parser(description: str | None, data: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=data)
    parser.add_argument("--picture", type=Path, help="where to save the plot: .html, or .png with Playwright")
    return parser


@contextmanager
def timed(what: str) -> Iterator[None]:
    ensure_compiled()
    start = time.perf_counter()
    yield
    print(f"{what} took {time.perf_counter() - start:.2f} s.")


def save_picture(figure: Any, path: Path | None) -> None:
    if path is None:
        return
    figure.update_layout(template="plotly_white", width=_WIDTH, height=figure.layout.height or _HEIGHT)
    figure.update_layout(margin_t=figure.layout.margin.t or 30)
    if path.suffix != ".png":
        figure.write_html(path)
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(figure.to_html(config={"displayModeBar": False}), wait_until="networkidle")
        page.locator(".plotly-graph-div").screenshot(path=path)
