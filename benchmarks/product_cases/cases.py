"""What a row of the benchmark is, and jobs that run in a new process."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

FEATURES = (
    "read",
    "encode",
    "fit",
    "search",
    "optimize",
    "blend",
    "save",
    "load",
    "resume",
    "predict",
    "explain",
    "report",
    "export",
)
CASES = []


class Case(NamedTuple):
    feature: str
    through: str
    inputs: Sequence[str]
    weighed: Sequence[str]
    sides: Callable


def case(feature, through, inputs, weighed=()):
    """Registers a function from a `Data` to `{"fleetfit": job, peer's name: job, ...}`.

    Only the jobs are timed. They run several times, and each run must do the whole work. A job may return a
    note, such as its score: a string, or a function that makes one off the clock. On the inputs in `weighed`,
    fleetfit's peak memory is measured too. A feature's name starts with one of FEATURES.
    """

    def register(sides):
        CASES.append(Case(feature, through, inputs, weighed, sides))
        return sides

    return register


def fleetfit(*arguments):
    """Runs the command line, and returns its standard output."""
    return _python("-m", "fleetfit", *arguments)


def script(source, *arguments):
    """Runs a peer's script, and returns its standard output."""
    return _python("-c", source, *arguments)


def _python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout
