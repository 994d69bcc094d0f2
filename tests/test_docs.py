"""The README's code runs, and the manual's links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_wine

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.sub(r"timeout=\d+", "timeout=4", "\n".join(blocks("python"))), names)
    for model in ("net", "search", "auto"):
        assert names[model].score(names["X_test"], names["y_test"]) > 0.8
    assert (tmp_path / "report.html").exists()


def test_the_commands_run(tmp_path):
    table = load_wine(as_frame=True).frame.rename(columns={"target": "churned"})
    table.to_csv(tmp_path / "customers.csv", index=False)
    table.drop(columns="churned").to_csv(tmp_path / "new.csv", index=False)
    for line in "\n".join(blocks("sh")).splitlines():
        if line.startswith("fleetfit "):
            words = shlex.split(re.sub(r"--time \d+", "--time 4", line), comments=True)
            subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, check=True)
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == len(table) + 1


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
