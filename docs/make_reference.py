"""Write docs/python.md from the docstrings: `python docs/make_reference.py`."""

import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

PAGE = Path(__file__).with_name("python.md")
INTRODUCTION = """\
# Python reference

<!-- Written by make_reference.py. Edit the docstrings, then run it. -->

This page holds the docstrings, which `help()` shows too. Names are imported from `fleetfit`, unless an entry
gives another module. The estimators follow scikit-learn: they clone, pickle and go into pipelines, and their
scores are higher when better, so a loss is negated.
"""
# A name after a "+" takes the parameters of the one before it.
GROUPS = {
    "From a table to a tested model": "tune train inspect score refit workflows.results:Run "
    "workflows.results:Inspection workflows.results:Score",
    "Estimators": "AutoClassifier +AutoRegressor NetClassifier +NetRegressor SearchCV",
    "Any function": "optimize estimators.optimize:Study search.callbacks:FinishedTrial TrialPruned",
    "Spaces and sweeps": "Float Int Choice Layers DESampler sweep estimators.sweep:SweepResult",
    "Files": "read_table load save_model",
    "Metrics and records": "evaluate.metrics:find_metric report.figures:figures store.run:read_run "
    "store.frames:trials_frame store.optuna_export:to_optuna",
    "Errors": "FleetfitError errors:InputError errors:DivergedError errors:MissingExtraError "
    "errors:DataWarning errors:DriftWarning",
}
RESULTS = ("Run", "Inspection", "Score", "SweepResult", "Study", "FinishedTrial")  # users never build these
WITH_METHODS = ("AutoClassifier", "NetClassifier", "SearchCV", *RESULTS[:-1])
INTERNAL_METHODS = {"adopt", "to_model", "with_model", "table", "get_metadata_routing"}


def find(entry):
    entry = entry.lstrip("+")
    return resolve_name(f"fleetfit.{entry}" if ":" in entry else f"fleetfit:{entry}")


def methods_of(cls):
    """By name, those that fleetfit defines. scikit-learn's own are in its manual."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("fleetfit.")]
    names = {name for base in own for name in vars(base) if not name.startswith(("_", "set_"))}
    found = {name: getattr(cls, name, None) for name in sorted(names - INTERNAL_METHODS)}
    return {name: each for name, each in found.items() if inspect.isfunction(each)}


def call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "search")  # `SearchCV`'s delegated methods call it "search".
    ]
    return f"{name}{inspect.Signature(parameters)}"


def sections(value):
    """A numpydoc docstring's opening, and its sections by title."""
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""), flags=re.M)
    return opening.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def bullets(section):
    lines = []
    for entry in re.split(r"\n(?=\S)", section.strip()):
        head, _, text = entry.partition("\n")
        names, _, kind = head.partition(" : ")
        line = (
            f"- `{names}`" + (f" ({kind})" if kind else "") + (f": {' '.join(text.split())}" if text else "")
        )
        lines.append(line)
    return "\n".join(lines)


def describe(entry):
    value, is_twin = find(entry), entry.startswith("+")
    name, (opening, parts) = value.__name__, sections(value)
    yield f"### {name}"
    if isinstance(value, type) and issubclass(value, Exception):
        bases = " and ".join(f"`{base.__name__}`" for base in value.__bases__)
        yield f"In `fleetfit.errors`. It derives from {bases}."
    elif name not in RESULTS and not is_twin:
        origin = f"from {value.__module__} import {name}\n" if ":" in entry else ""
        signature = textwrap.fill(call(name, value), 110, subsequent_indent="    ", break_on_hyphens=False)
        yield f"```text\n{origin}{signature}\n```"
    if is_twin:
        summary = opening.splitlines()[0]
        yield f"{summary} It has the classifier's parameters, and its methods where they apply."
    else:
        yield opening
    for title, section in parts.items():
        if title == "Examples":
            yield f"```pycon\n{section.strip()}\n```"
        elif not is_twin:
            yield f"**{title}**\n\n{bullets(section)}"
    if name in WITH_METHODS:
        yield "**Methods**\n\n" + "\n".join(describe_method(*each) for each in methods_of(value).items())


def describe_method(name, method):
    opening, parts = sections(method)
    details = [textwrap.indent(bullets(each), "  ") for title, each in parts.items() if title != "Examples"]
    return "\n".join([f"- `{call(name, method)}`: {' '.join(opening.split())}", *details])


def reference():
    contents, body = ["| Topic | Names |", "|---|---|"], []
    for title, entries in GROUPS.items():
        names = [find(entry).__name__ for entry in entries.split()]
        contents.append(f"| {title} | {', '.join(f'[`{name}`](#{name.lower()})' for name in names)} |")
        body += [f"## {title}", *(part for entry in entries.split() for part in describe(entry))]
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(contents), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
