"""`fleetfit export`: a run's net or trials, for other tools."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleetfit.data.atomic import write_atomically
from fleetfit.errors import InputError, import_extra, unknown_name
from fleetfit.jobs.paths import check_is_one_run, check_output
from fleetfit.store.run import read_run

_USUAL_NAMES = {"onnx": "model.onnx", "torch": "model.pt", "optuna": "optuna.db", "csv": "trials.csv"}


def export_run(run_dir: Path, form: str, path: Path | None, raw: bool) -> Path:
    """Each form imports its own libraries, which takes most of an export's time."""
    if form not in _USUAL_NAMES:
        raise unknown_name("export form", form, _USUAL_NAMES)
    check_is_one_run(run_dir)
    check_output(path, run_dir)
    if form == "optuna" and path is not None and path.exists():
        raise InputError(f"{path} exists, and may hold other studies. Name a new file.")
    path = path or run_dir / _USUAL_NAMES[form]
    if form == "csv":
        _write_trials(run_dir, path, raw)
    elif form == "onnx":
        _net_method(run_dir, "to_onnx", "is not made of nets alone", "--model net")(path)
    else:
        write_atomically(path, _torch_bytes(run_dir) if form == "torch" else _optuna_bytes(run_dir))
    return path


def _write_trials(run_dir: Path, path: Path, raw: bool) -> None:
    from fleetfit.data.writing import write_table
    from fleetfit.store.frames import trials_frame

    write_table([trials_frame(read_run(run_dir))], path, raw)


def _net_method(run_dir: Path, name: str, problem: str, options: str) -> Callable[..., Any]:
    from fleetfit.loading import load

    model = load(run_dir)
    if not hasattr(model, name):
        raise InputError(f"The model in {run_dir} {problem}. Tune with {options} to get one that is.")
    return getattr(model, name)


def _torch_bytes(run_dir: Path) -> bytes:
    to_torch, content = (
        _net_method(run_dir, "to_torch", "is not a single net", "--model net --single"),
        io.BytesIO(),
    )
    import_extra("torch", "torch").save(to_torch(), content)
    return content.getvalue()


def _optuna_bytes(run_dir: Path) -> bytes:
    from optuna import logging, storages

    from fleetfit.store.optuna_export import to_optuna

    record = read_run(run_dir)
    logging.set_verbosity(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "optuna.db"
        storage = storages.RDBStorage(f"sqlite:///{database}")
        try:
            to_optuna(record, storage)
        finally:
            storage.engine.dispose()
        return database.read_bytes()
