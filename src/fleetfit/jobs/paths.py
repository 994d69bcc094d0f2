"""What lies in a run folder, and checks that a command writes over nothing of the user's."""

from pathlib import Path

from fleetfit.errors import InputError, listed
from fleetfit.store.run import RECORD_FILE

REPORT_FILE, MODEL_FOLDER, TENSORBOARD_FOLDER = "report.html", "model", "tensorboard"


def check_run_folder(folder: Path) -> None:
    """Other files may lie in a run folder, but none of the user's is replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, but {folder} is a file.")
    for name in () if (folder / RECORD_FILE).exists() else (REPORT_FILE, MODEL_FOLDER):
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is not from a run, and would be replaced. Use another --out folder."
            )


def check_output(path: Path | None, run_dir: Path, *sources: Path) -> None:
    """Refuse to write over what is being read. `run_dir` may also be the model's own folder."""
    if path is None or not path.exists():
        return
    if path.is_dir():
        raise InputError(f"--out must be a file, but {path} is a folder.")
    patterns = (f"{RECORD_FILE}*", f"{MODEL_FOLDER}/*", "model.json", "*.safetensors")
    protected = [*sources, *(each for pattern in patterns for each in run_dir.glob(pattern))]
    if any(each.exists() and path.samefile(each) for each in protected):
        raise InputError(f"--out would overwrite {path}, which is the data or part of the run.")


def check_is_one_run(folder: Path) -> None:
    """For a user who named `runs`, and meant one of the folders in it."""
    if any((folder / name).exists() for name in (RECORD_FILE, MODEL_FOLDER, "model.json")):
        return
    if inner := sorted(each.parent for each in folder.glob(f"*/{RECORD_FILE}")):
        raise InputError(f"{folder} is not a run folder. Name one of those in it: {listed(inner, 8)}.")
