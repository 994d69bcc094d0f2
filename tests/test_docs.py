"""The manual's examples run, its reference is current, and its links lead somewhere.

A page's `python` and `sh` blocks run in order, in a folder that holds the tutorial's files. A `toml` block is
written to the file that its first line names. A comment just before a block changes that:
`<!-- not run: REASON -->`, or `<!-- needs: MODULE ... -->`.
"""

import ast
import doctest
import inspect
import json
import re
import runpy
import shlex
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import fleetfit
from fleetfit.cli.app import app, main
from fleetfit.workflows.options import RunKeywords

ROOT = Path(__file__).resolve().parents[1]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [ROOT / "CHANGELOG.md", *MANUAL, *sorted((ROOT / "docs").glob("*/*.md"))]
REFERENCE = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_reference.py")))
DOCUMENTED = [REFERENCE.find(entry) for entries in REFERENCE.GROUPS.values() for entry in entries.split()]
BLOCK = re.compile(r"(?:^<!-- ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SECONDS = 2


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def shortened(code):
    return re.sub(r"(\btime=|\btimeout=|--time )\d+", rf"\g<1>{SECONDS}", code)


def examples(page):
    found = BLOCK.findall(read(page))
    assert all(language for _, language, _ in found), "Name each block's language, so that none is missed."
    return [
        each for each in found if each[1] in ("python", "sh", "toml") and not each[0].startswith("not run")
    ]


def run_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "fleetfit", f"Mark the block as not run: {line}"
            with pytest.raises(SystemExit) as ending:
                main(words[1:])
            assert not ending.value.code, line


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=name_of)
def test_the_examples_of_a_page_run(page, folder):
    exec(examples(ROOT / "docs" / "tutorial.md")[0][2], {})
    names, absent = {}, set()
    for mark, language, code in examples(page):
        if lacking := {module for module in mark.removeprefix("needs:").split() if not find_spec(module)}:
            absent |= lacking
        elif language == "python":
            exec(compile(shortened(code), name_of(page), "exec"), names)
        elif language == "sh":
            run_commands(shortened(code))
        else:
            (folder / code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
    if page.name == "tutorial.md":
        run = names["run"]
        assert run.dropped == ["customer_id"]
        assert run.test_score < run.baselines[0]["score"]
        assert len(read(folder / "predictions.csv").splitlines()) == len(names["new"]) + 1
    if page.name == "optimize.md" and "mlflow" not in absent:
        logged, trials = names["mlflow"].search_runs(), names["study"].trials
        assert sorted(logged["metrics.value"].dropna()) == sorted(trials["value"].dropna())
        assert sorted(logged["params.kernel"]) == sorted(trials["param_kernel"])
    if absent:
        pytest.skip(f"some examples need {', '.join(sorted(absent))}; the others passed")


@pytest.mark.parametrize(
    "value", [each for each in DOCUMENTED if ">>>" in each.__doc__], ids=lambda each: each.__name__
)
def test_the_example_of_a_docstring_runs(value, folder):
    names = dict(vars(sys.modules[value.__module__]))
    example = doctest.DocTestParser().get_doctest(shortened(value.__doc__), names, value.__name__, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(example).failed


def test_the_notebook_runs_and_shows_its_cards(folder, monkeypatch):
    nbformat, nbclient, _ = map(pytest.importorskip, ("nbformat", "nbclient", "ipykernel"))
    # A kernel of this very Python, whichever others are installed.
    (kernel := folder / "kernels" / "here").mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "here"}))
    for variable in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(folder))
    monkeypatch.setenv("PYTHONPATH", str(Path(fleetfit.__file__).parents[1]))
    notebook = nbformat.reads(shortened(read(ROOT / "examples" / "tutorial.ipynb")), as_version=4)
    nbformat.validate(notebook)

    nbclient.NotebookClient(notebook, kernel_name="here", timeout=300).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    columns, card, *_ = (each.data["text/html"] for each in outputs if "text/html" in each.get("data", ()))
    assert "customer_id" in columns
    assert "dropped" in columns
    for part in ("Test log_loss", "95% interval", "a constant", "untuned", "used for selection"):
        assert part in card


def test_the_notebook_has_the_code_of_the_tutorial():
    cells = json.loads(read(ROOT / "examples" / "tutorial.ipynb"))["cells"]
    tutorial = [code.strip() for _, kind, code in examples(ROOT / "docs" / "tutorial.md") if kind == "python"]
    assert ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"] == tutorial


def test_the_reference_is_current():
    assert read(REFERENCE.PAGE) == REFERENCE.reference(), "Run: python docs/make_reference.py"


def described(value):
    """Each parameter that its docstring lists, with the text after the colon."""
    heads = re.findall(r"^\S.*", REFERENCE.sections(value)[1].get("Parameters", ""), re.MULTILINE)
    pairs = (head.partition(" : ")[::2] for head in heads)
    return {name.strip("* "): kind for names, kind in pairs for name in names.split(",")}


@pytest.mark.parametrize("name", fleetfit.__all__)
def test_a_public_name_has_its_parameters_their_defaults_and_an_example(name):
    value = getattr(fleetfit, name)
    assert value in DOCUMENTED
    assert ">>>" in value.__doc__
    with suppress(ValueError):  # An error has no signature.
        for parameter in inspect.signature(value).parameters.values():
            if parameter.kind is not parameter.VAR_KEYWORD:
                kind = described(value)[parameter.name]
                assert parameter.default is parameter.empty or "default" in kind, parameter.name


def test_every_option_is_a_described_keyword_or_on_the_command_line_page():
    keywords = {*described(fleetfit.tune), *described(fleetfit.train), *described(fleetfit.inspect)}
    assert RunKeywords.__annotations__.keys() - keywords == {"no_header"}
    commands = typer.main.get_command(app).commands.values()
    options = {each.opts[0] for command in commands for each in command.params if each.opts[0][:2] == "--"}
    particular = {option for option in options if option[2:].replace("-", "_") not in keywords}
    assert particular <= set(re.findall(r"--[\w-]+", read(ROOT / "docs" / "command-line.md")))


def test_editors_see_every_public_name():
    module = ast.parse(read(Path(fleetfit.__file__)))
    aliases = {node.asname for node in ast.walk(module) if isinstance(node, ast.alias)}
    assert aliases == {*fleetfit.__all__, None}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", read(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_files_that_the_architecture_names_exist():
    for path in re.findall(r"`([\w/]+(?:\.py|/))`", read(ROOT / "docs" / "architecture.md")):
        homes = (ROOT, ROOT / "src" / "fleetfit", ROOT / "src" / "fleetfit" / "engines" / "nets" / "cpu")
        assert any((home / path).exists() for home in homes), path
