"""`fleetfit export`: a run's model or trials, for other tools. Each form imports only its own libraries."""

import tempfile
from pathlib import Path

from fleetfit.errors import InputError, import_extra, unknown_name
from fleetfit.io.writing import write_atomically
from fleetfit.models.model import Model
from fleetfit.models.storage import load_model, model_folder
from fleetfit.store.run import read_run
from fleetfit.workflows.paths import check_is_one_run, check_output, write_export

_DEFAULT_NAMES = {"onnx": "model.onnx", "torch": "model.pt", "optuna": "optuna.db", "csv": "trials.csv"}


def export_run(run_dir: Path, form: str, out: Path | None, raw: bool, interval: float | None = None) -> Path:
    if form not in _DEFAULT_NAMES:
        raise unknown_name("export form", form, _DEFAULT_NAMES)
    if interval is not None and form != "onnx":
        raise InputError("--interval is for --to onnx.")
    check_is_one_run(run_dir)
    path = out or run_dir / _DEFAULT_NAMES[form]
    check_output(path, run_dir)
    if form == "optuna" and out is not None and out.exists():
        raise InputError(f"{out} exists, and may hold other studies. Name a new file.")
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / path.name  # A table's format goes by its name.
        if form == "csv":
            _write_trials(run_dir, draft, raw)
        elif form == "onnx":
            _write_onnx(run_dir, draft, interval)
        else:
            {"torch": _write_torch, "optuna": _write_optuna}[form](run_dir, draft)
        (write_atomically if out else write_export)(path, draft.read_bytes())
    return path


def _write_trials(run_dir: Path, path: Path, raw: bool) -> None:
    from fleetfit.io.writing import write_table
    from fleetfit.store.frames import trials_frame

    write_table([trials_frame(read_run(run_dir))], path, raw)


def _write_onnx(run_dir: Path, path: Path, interval: float | None) -> None:
    from fleetfit.models.onnx.export import onnx_bytes

    if not isinstance(model := load_model(model_folder(run_dir)), Model):
        raise InputError(f"The model in {run_dir} is another library's, which fleetfit cannot write as ONNX.")
    path.write_bytes(onnx_bytes(model, interval=interval))


def _write_torch(run_dir: Path, path: Path) -> None:
    from fleetfit.estimators.base import load

    if not hasattr(model := load(run_dir), "to_torch"):
        raise InputError(f"The model in {run_dir} is not one net. Tune with --model net --single for that.")
    import_extra("torch", "torch").save(model.to_torch(), path)


def _write_optuna(run_dir: Path, path: Path) -> None:
    from optuna import logging, storages

    from fleetfit.store.optuna_export import to_optuna

    logging.set_verbosity(logging.WARNING)
    storage = storages.RDBStorage(f"sqlite:///{path}")
    try:
        to_optuna(read_run(run_dir), storage)
    finally:
        storage.engine.dispose()
