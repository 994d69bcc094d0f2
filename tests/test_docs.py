"""The README's code runs, the manual names every public name and option, and its links lead somewhere."""

import ast
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from sklearn.datasets import load_wine

import fleetfit
from fleetfit.cli.app import app
from fleetfit.io.options import ReadOptions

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


def reference_section(name):
    sections = (ROOT / "docs" / "python.md").read_text(encoding="utf-8").split("\n## ")[1:]
    (section,) = (each for each in sections if name in each.partition("\n")[0].split(", "))
    return section


def words(text):
    return set(re.findall(r"\w+", text))


def parameters(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", sorted(set(fleetfit.__all__) - {"FleetfitError"}))
def test_the_reference_has_exactly_the_parameters_of_each_public_name(name):
    called = name.replace("Regressor", "Classifier")
    listed = re.search(rf"^{called}\((.*?)\)", reference_section(name), re.DOTALL | re.MULTILINE)[1]
    assert words(re.sub("#.*", "", listed)) == parameters(getattr(fleetfit, name))


@pytest.mark.parametrize("name", ["AutoClassifier", "NetClassifier", "SearchCV"])
def test_the_reference_has_each_method_with_its_parameters(name):
    cls, internal = getattr(fleetfit, name), {"adopt", "to_plain", "from_plain"}
    own = (vars(base) for base in cls.__mro__ if base.__module__.startswith("fleetfit"))
    public = {each for names in own for each in names if not each.startswith(("_", "set_"))} - internal
    listed = dict(re.findall(r"`(\w+)\((.*?)\)`", reference_section(name)))
    assert set(listed) <= public
    for method in filter(lambda each: callable(getattr(cls, each)), public):
        _, *expected = inspect.signature(getattr(cls, method)).parameters
        assert words(listed[method]) == set(expected), method


def test_the_reference_has_the_reading_options_and_the_errors():
    assert parameters(ReadOptions) <= words(reference_section("read_table"))
    errors = [
        each for each in fleetfit.FleetfitError.__subclasses__() if each.__module__ == "fleetfit.errors"
    ]
    assert {each.__name__ for each in errors} <= words(reference_section("FleetfitError"))


def test_editors_see_every_public_name():
    module = ast.parse(Path(fleetfit.__file__).read_text(encoding="utf-8"))
    assert {node.asname for node in ast.walk(module) if isinstance(node, ast.alias)} == {
        *fleetfit.__all__,
        None,
    }


def test_the_manual_has_every_option_of_every_command():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    commands = typer.main.get_command(app).commands.values()
    options = {
        each.opts[0] for command in commands for each in command.params if each.opts[0].startswith("--")
    }
    assert options <= set(re.findall(r"--[\w-]+", manual))
