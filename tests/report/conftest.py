import math
import shutil

import numpy as np
import pytest

from fleetfit.records import FoldScore, RunRecord, Trial

_CHROMIUM_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]
_SPACE = {
    "learning_rate": {"kind": "float", "low": 1e-4, "high": 1e-1, "log": True, "step": None},
    "dropout": {"kind": "float", "low": 0.0, "high": 0.5, "log": False, "step": None},
    "activation": {"kind": "choice", "values": ["relu", "selu", "tanh"]},
    "hidden": {
        "kind": "layers",
        "depth": {"kind": "int", "low": 1, "high": 3, "log": False, "step": 1},
        "width": {"kind": "int", "low": 8, "high": 256, "log": False, "step": 1},
        "same_width": False,
    },
}


def _trial(number, rng):
    params = {
        "learning_rate": 10 ** rng.uniform(-4, -1),
        "dropout": rng.uniform(0, 0.5),
        "activation": str(rng.choice(["relu", "selu", "tanh"])),
        "hidden": rng.integers(8, 257, rng.integers(1, 4)).tolist(),
    }
    moments = {"started": number / 10, "ended": (number + 1) / 10}
    if number % 11 == 10:
        return Trial(number, params, "failed", error="The net diverged at epoch 2.", **moments)
    loss = (
        0.3 + 0.1 * (math.log10(params["learning_rate"]) + 2.5) ** 2 + 0.04 * (params["activation"] == "tanh")
    )
    epochs = np.arange(1, 21)
    curves = {"loss": loss / 2 + 1 / epochs, "val_loss": loss + (epochs - 12) ** 2 / 200}
    state = "pruned" if loss > 0.4 and number else "complete"
    folds = tuple(
        FoldScore(
            fold,
            "complete",
            -loss - rng.normal(0, 0.005),
            fit_seconds=0.03,
            step=20,
            best_step=12,
            curves=curves,
        )
        for fold in range(3 if state == "complete" else 1)
    )
    score = float(np.mean([fold.score for fold in folds]))
    return Trial(number, params, state, score, score, folds, **moments)


def make_run(n_trials=120, **notes):
    """A search of nets in which the learning rate matters much, the activation a little, and nothing else."""
    rng = np.random.default_rng(0)
    usual = {
        "metric": {"name": "log_loss", "sign": -1},
        "space": [_SPACE],
        "n_folds": 3,
        "stop_reason": "n_trials",
    }
    return RunRecord(usual | notes, tuple(_trial(number, rng) for number in range(n_trials)))


@pytest.fixture(scope="session")
def run_of():
    return make_run


@pytest.fixture(scope="session")
def scored_test():
    return {
        "metric": "log_loss",
        "score": 0.3125,
        "interval": [0.2901, 0.3377],
        "rows": 400,
        "times_scored": 1,
        "origin": "holdout",
        "baselines": [
            {"name": "constant", "label": "class shares", "score": 0.6811},
            {"name": "untuned", "label": "untuned net", "score": 0.3942},
        ],
        "confusion": {"classes": ["no", "yes"], "counts": [[210, 22], [31, 137]]},
    }


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)
        yield launched
        launched.close()
