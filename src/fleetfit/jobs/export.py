"""`fleetfit export`: a run's net or trials, for other tools."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleetfit.data.writing import write_table
from fleetfit.errors import InputError, import_extra, unknown_name
from fleetfit.formats.model_files import write_atomically
from fleetfit.jobs.predict import check_output
from fleetfit.loading import load
from fleetfit.store.frames import trials_frame
from fleetfit.store.run import read_run

_USUAL_NAMES = {"onnx": "model.onnx", "torch": "model.pt", "optuna": "optuna.db", "csv": "trials.csv"}


def export_run(run_dir: Path, form: str, path: Path | None, raw: bool) -> Path:
    if form not in _USUAL_NAMES:
        raise unknown_name("export form", form, _USUAL_NAMES)
    check_output(path, run_dir)
    if form == "optuna" and path is not None and path.exists():
        raise InputError(f"{path} exists, and may hold other studies. Name a new file.")
    path = path or run_dir / _USUAL_NAMES[form]
    if form == "csv":
        write_table([trials_frame(read_run(run_dir))], path, raw)
    elif form == "onnx":
        _net_method(run_dir, "to_onnx")(_with_folder(path))
    else:
        content = _torch_bytes(run_dir) if form == "torch" else _optuna_bytes(run_dir)
        write_atomically(_with_folder(path), content)
    return path


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _net_method(run_dir: Path, name: str) -> Callable[..., Any]:
    model = load(run_dir)
    if not hasattr(model, name):
        raise InputError(f"The model in {run_dir} is not a net. Tune with --model net --single to get one.")
    return getattr(model, name)


def _torch_bytes(run_dir: Path) -> bytes:
    module, content = _net_method(run_dir, "to_torch")(), io.BytesIO()
    import_extra("torch", "torch").save(module, content)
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
