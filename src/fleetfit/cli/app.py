"""The `fleetfit` command. Commands import the library only when they run, which keeps --help quick."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from fleetfit import __version__
from fleetfit.cli import explain, export, inspect, predict, refit, report, score, sweep, train, tune
from fleetfit.cli.output import INTERRUPTED, say
from fleetfit.errors import FleetfitError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
for command in (
    tune.tune,
    train.train,
    sweep.sweep,
    predict.predict,
    explain.explain,
    score.score,
    refit.refit,
    inspect.inspect,
    report.report,
    export.export,
):
    app.command()(command)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


log, _NOTES = logging.getLogger("fleetfit"), _Notes()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fleetfit {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110})
def _top_level(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find the best model for a table or small images, and say honestly how good it is."""


def main(arguments: list[str] | None = None) -> None:
    """Every failure becomes one line. Set FLEETFIT_TRACEBACK=1 to see where it came from."""
    if arguments is None:
        _set_up_process()
    log.addHandler(_NOTES)
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="fleetfit")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        if os.environ.get("FLEETFIT_TRACEBACK"):
            raise
        say(f"Error: {_explanation(error)}")
        sys.exit(1)
    finally:
        log.removeHandler(_NOTES)
        log.setLevel(logging.NOTSET)


def _set_up_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Docker and Slurm end a job with it.
    # Full collections, during the imports and again at exit, would take a third of a short command's time.
    gc.set_threshold(2000, 10, 1000)
    atexit.register(gc.freeze)


def _explanation(error: Exception) -> str:
    if isinstance(error, FleetfitError):
        return error.for_shell()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return f"{type(error).__name__}: {error} (FLEETFIT_TRACEBACK=1 shows where)"
