"""`refit`: train a run's winning recipe on all its rows, or on newer ones, with no search."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from sklearn.base import clone

from fleetfit.automl.refitting import recipe_of_record
from fleetfit.data.dataset import Dataset
from fleetfit.errors import InputError, listed
from fleetfit.models.model import Model
from fleetfit.models.provenance import Provenance
from fleetfit.report.page import write_report
from fleetfit.search.session import Session
from fleetfit.store.run import RECORD_FILE, read_notes, read_run
from fleetfit.workflows.inputs import Inputs
from fleetfit.workflows.job import removed_if_unused
from fleetfit.workflows.labelled import provenance_of, read_labelled
from fleetfit.workflows.options import DataOptions, FilePath, RowKeywords, check_keywords
from fleetfit.workflows.paths import REPORT_FILE, check_run_folder, open_run
from fleetfit.workflows.results import Run
from fleetfit.workflows.retraining import joined_rows, retrained

log = logging.getLogger("fleetfit")


def refit(
    run: FilePath | Run,
    data: Any = None,
    target: str | None = None,
    *,
    out: FilePath | None = None,
    jobs: int | None = None,
    trusted: Iterable[str] = (),
    **options: Unpack[RowKeywords],
) -> Run:
    """Train a run's model again, with the same members, settings, calibration and thresholds.

    There is no search and no test score. The run that it starts from is left as it is.

    Parameters
    ----------
    run : path or Run
    data : path, or a pandas, polars or Arrow table, default=None
        None is the run's own file, test rows included.
    target : str, default=None
        None is the column that the model was trained on.
    out : path, default=None
        The new run folder. None is the run's own, with "-refit" added to its name.
    jobs : int, default=None
        Workers. None is one for each core.
    trusted : list of str, default=()
        As in `load`.
    **options
        `group`, `time_column`, `weight` and the reading options of `inspect`. By default, the model's own.

    Returns
    -------
    Run

    Examples
    --------
    >>> import fleetfit
    >>> run = fleetfit.tune("sklearn:wine", time=2, out="runs/wine")
    >>> run.train_rows, fleetfit.refit(run, out="runs/wine-all").train_rows
    (142, 178)
    """
    check_keywords(options, RowKeywords)
    source, started = Path(run.out if isinstance(run, Run) else run), time.monotonic()
    model, notes = open_run(source, trusted)
    folder = Path(out or source.resolve().with_name(f"{source.resolve().name}-refit"))
    _check_folder(folder, source)
    provenance = _with_recipe(model, provenance_of(model, notes), source)
    sources = _own_sources(notes, options) if data is None else [DataOptions.of(data, target, options)]
    inputs = _read(model, provenance, sources)
    provenance = replace(provenance, roles=inputs.special or provenance.roles)
    reading_seconds = time.monotonic() - started
    is_new = not folder.exists()
    with (
        Session(folder, n_jobs=jobs, random_state=notes.get("seed", 0)) as session,
        removed_if_unused(session, is_new),
    ):
        session.check_storable(None)
        if isinstance(model, Model):
            fitted = retrained(replace(model, provenance=provenance), inputs.rows, session)
        else:
            fitted = _fit_estimator(model, inputs.rows)
        session.save(fitted)
        warnings = [*inputs.notes, *_changes(model, fitted)]
        summary = {
            "task": inputs.task,
            "target": inputs.target,
            "metric": provenance.metric,
            "train_rows": len(inputs.rows),
            "refit_of": str(source),
            "best_params": _best_params(fitted),
            "seconds": session.budget.elapsed(),
            "reading_seconds": reading_seconds,
            "compile_seconds": session.compile_seconds,
            "warnings": warnings,
            "seed": session.seed,
            "out": str(folder),
        }
        session.store.put(**_notes(summary, notes, sources))
        write_report(session.store.read(), folder / REPORT_FILE)
    for warning in warnings:
        log.info(f"Note: {warning}")
    return Run(summary, fitted)


def _check_folder(folder: Path, source: Path) -> None:
    new, old = folder.resolve(), source.resolve()
    if new.is_relative_to(old) or old.is_relative_to(new / "model"):
        raise InputError(f"A refit leaves {source} as it is. Name a folder outside it with --out.")
    check_run_folder(folder)
    if (folder / RECORD_FILE).is_file() and (notes := read_notes(folder)) and notes.get("command") != "refit":
        raise InputError(f"{folder} holds another run, which would be replaced. Use another --out folder.")


def _with_recipe(model: Any, provenance: Provenance, source: Path) -> Provenance:
    if provenance.recipe or not (isinstance(model, Model) and model.origin["name"].startswith("Auto")):
        return provenance
    if not (source / RECORD_FILE).is_file():
        raise InputError(
            f"This blend is from fleetfit 0.2, and needs its run's {RECORD_FILE}. Name the run folder."
        )
    return replace(provenance, recipe=recipe_of_record(read_run(source)))


def _own_sources(notes: Mapping[str, Any], options: Mapping[str, Any]) -> list[DataOptions]:
    """The run's data and its test file, read as they were then."""
    dataset = notes.get("dataset", {})
    paths = dataset.get("paths", [dataset.get("source")])
    if None in paths or paths == ["data"]:
        raise InputError("The run was not made from files, so give the rows to refit on.")
    given = dataset.get("reading", {}) | {name: each for name, each in options.items() if each}
    # As in the run itself, the sheet is that of the data alone.
    return [
        DataOptions.of(path, None, given | ({"sheet": None} if at else {})) for at, path in enumerate(paths)
    ]


def _read(model: Any, provenance: Provenance, sources: list[DataOptions]) -> Inputs:
    inputs, *others = (read_labelled(model, provenance, each, each is sources[0]) for each in sources)
    for rows in [each.rows for each in others] or filter(None, [inputs.test]):
        inputs.rows = joined_rows(inputs.rows, rows)
    inputs.check_row_count()
    return inputs


def _fit_estimator(estimator: Any, rows: Dataset) -> Any:
    """A user's own, as `SearchCV` saved it."""
    prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
    weights = {} if rows.weights is None else {f"{prefix}sample_weight": rows.weights}
    return clone(estimator).fit(rows.X, rows.y, **weights)


def _best_params(fitted: Any) -> Mapping[str, Any]:
    origin = fitted.origin if isinstance(fitted, Model) else {}
    return origin.get("attributes", {}).get("best_params_") or origin.get("params", {}).get("settings", {})


def _changes(earlier: Any, fitted: Any) -> Iterator[str]:
    if not isinstance(earlier, Model):
        return
    if earlier.classes is not None and not np.array_equal(earlier.classes, fitted.classes):
        had_any = earlier.class_factors is not None or earlier.threshold is not None
        lost = " The thresholds of the earlier model no longer apply." * had_any
        yield f"The classes have changed, to {listed(fitted.classes.tolist(), 10)}.{lost}"
    before, now = (
        {each["trial"] for each in _best_params(model).get("blend", ())} for model in (earlier, fitted)
    )
    if left_out := sorted(before - now):
        yield f"To keep the refit short, lighter members are left out: trials {listed(left_out, 10)}."


def _notes(
    summary: Mapping[str, Any], earlier: Mapping[str, Any], sources: list[DataOptions]
) -> dict[str, Any]:
    """The record of a refit has no trials."""
    described = {"source": sources[0].label, "target": summary["target"], "rows": summary["train_rows"]}
    paths = [each.path for each in sources]
    return {
        "command": "refit",
        "refit": {"of": summary["refit_of"], "params": summary["best_params"]},
        "dataset": described | {"paths": paths, "reading": sources[0].stored_reading()},
        "inputs": list(filter(None, paths)),
        "blend": summary["best_params"].get("blend", []),
        "stop_reason": "refit",
        **{name: summary[name] for name in ("task", "seed", "seconds", "warnings")},
        **{name: earlier[name] for name in ("metric", "estimator") if name in earlier},
    }
