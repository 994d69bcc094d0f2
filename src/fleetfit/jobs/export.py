"""`fleetfit export`: a run's net or trials, for other tools."""

import io
import tempfile
from pathlib import Path

from fleetfit.errors import InputError, import_extra, unknown_name
from fleetfit.io.writing import write_atomically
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
        _write_onnx(run_dir, path)
    else:
        write_atomically(path, _torch_bytes(run_dir) if form == "torch" else _optuna_bytes(run_dir))
    return path


def _write_trials(run_dir: Path, path: Path, raw: bool) -> None:
    from fleetfit.io.writing import write_table
    from fleetfit.store.frames import trials_frame

    write_table([trials_frame(read_run(run_dir))], path, raw)


def _write_onnx(run_dir: Path, path: Path) -> None:
    from fleetfit.loading import load_bare

    model = load_bare(run_dir)
    if not hasattr(model, "to_onnx"):
        raise InputError(f"The model in {run_dir} is not made of nets alone. Tune with --model net for that.")
    model.to_onnx(path)


def _torch_bytes(run_dir: Path) -> bytes:
    from fleetfit.loading import load

    model, content = load(run_dir), io.BytesIO()
    if not hasattr(model, "to_torch"):
        raise InputError(f"The model in {run_dir} is not one net. Tune with --model net --single for that.")
    import_extra("torch", "torch").save(model.to_torch(), content)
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
