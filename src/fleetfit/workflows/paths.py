"""Finding a run, and checks that a command replaces nothing of the user's."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fleetfit.errors import InputError, listed
from fleetfit.io.writing import write_atomically
from fleetfit.models.storage import MANIFEST, MODEL_FOLDER, load_model, model_folder
from fleetfit.store.run import RECORD_FILE, read_notes

REPORT_FILE, TENSORBOARD_FOLDER = "report.html", "tensorboard"
_REPORT_MARK = b'<meta name="generator" content="fleetfit'
_DIGESTS_FILE = ".fleetfit-exports"


def check_run_folder(folder: Path) -> None:
    """Other files may lie in a run folder, but none of the user's is replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, but {folder} is a file.")
    report, model = folder / REPORT_FILE, folder / MODEL_FOLDER
    is_run = (folder / RECORD_FILE).exists()
    for path, is_ours in ((report, is_run and _is_report(report)), (model, is_run)):
        if path.exists() and not is_ours:
            raise InputError(
                f"{path} is not from a run, and would be replaced. Move it, or use another --out folder."
            )


def check_output(path: Path | None, run_dir: Path, *sources: Path) -> None:
    """Refuse to write over an input of this command or of the run. `run_dir` may be the model's folder."""
    if path is None or not path.exists():
        return
    if path.is_dir():
        raise InputError(f"--out must be a file, but {path} is a folder.")
    patterns = (f"{RECORD_FILE}*", f"{MODEL_FOLDER}/*", "members/*/*", MANIFEST, "*.safetensors", "*.bin")
    notes = read_notes(run_dir) if (run_dir / RECORD_FILE).is_file() else {}
    inputs = map(Path, [*notes.get("inputs", ()), notes.get("dataset", {}).get("source", "")])
    protected = [*sources, *inputs, *(each for pattern in patterns for each in run_dir.glob(pattern))]
    if any(each.exists() and path.samefile(each) for each in protected):
        raise InputError(
            f"{path} is the data or part of the run, and would be overwritten. Name another file with --out."
        )


def unless_taken(report: Path) -> Path:
    """A name that the user did not choose may replace an earlier report, but nothing else."""
    if report.exists() and not _is_report(report):
        raise InputError(f"{report} exists and is not a fleetfit report. Name another file with --out.")
    return report


def write_export(path: Path, content: bytes) -> None:
    """Under a name that the user did not choose. It replaces only an earlier, unedited export."""
    digests = path.with_name(_DIGESTS_FILE)
    known = {*(digests.read_text().split() if digests.exists() else ()), hashlib.sha256(content).hexdigest()}
    if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() not in known:
        raise InputError(
            f"{path} exists, and is not an export as fleetfit left it. Move it, or name a file with --out."
        )
    write_atomically(digests, "\n".join(sorted(known)).encode())
    write_atomically(path, content)


def check_is_one_run(folder: Path) -> None:
    """For a user who named `runs`, and meant one of the folders in it."""
    if any((folder / name).exists() for name in (RECORD_FILE, MODEL_FOLDER, MANIFEST)):
        return
    if inner := sorted(each.parent for each in folder.glob(f"*/{RECORD_FILE}")):
        raise InputError(f"{folder} is not a run folder. Name one of those in it: {listed(inner, 8)}.")


def open_run(folder: Path, trusted: Iterable[str]) -> tuple[Any, dict[str, Any]]:
    """A run's model as it is stored, and its notes. A model's own folder has none."""
    check_is_one_run(folder)
    model = load_model(model_folder(folder), trusted)
    return model, read_notes(folder) if (folder / RECORD_FILE).is_file() else {}


def _is_report(path: Path) -> bool:
    return path.is_file() and _REPORT_MARK in path.read_bytes()
