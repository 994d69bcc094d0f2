"""The GPU engine against the CPU engine and its references.

These run in Triton's interpreter. With TRITON_INTERPRET=0 they run on a GPU.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from engine_reference import distance, flat, make_case, train_with_torch

from fleetfit import FleetfitError, NetClassifier, SearchCV, load, save_model
from fleetfit.engines.nets.formulas import ACTIVATIONS, OPTIMIZERS, SCHEDULES
from fleetfit.engines.nets.formulas.losses import LOSSES
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.engines.nets.state import StopFlag
from fleetfit.engines.nets.training import Training

torch = pytest.importorskip("torch", reason="the gpu extra is not installed")
pytest.importorskip("triton", reason="the gpu extra is not installed")
from fleetfit.engines.nets.gpu import fleet, launches  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy, in masked lanes

TRAIN, VAL = np.arange(21), np.arange(21, 30)
EVERYTHING_ON = Recipe(
    optimizer="nadam",
    learning_rate=0.01,
    weight_decay=0.01,
    dropout=(0.2,),
    input_dropout=0.1,
    input_noise=0.1,
    label_smoothing=0.1,
    averaging=1.0,
    batch_size=17,
    epochs=2,
    schedule="warmup_cosine",
    patience=2,
    seed=2**32 - 5,
)


def trained(recipe, layers, examples, *rows, device="cuda"):
    training = Training(replace(recipe, device=device), layers, examples, *rows)
    training.advance()
    return training


@pytest.mark.parametrize(("number", "activation"), list(enumerate(ACTIVATIONS)))
def test_every_formula_matches_torch(number, activation):
    optimizer, loss = list(OPTIMIZERS)[number % len(OPTIMIZERS)], LOSSES[number % 2]
    schedule = list(SCHEDULES)[number % 4]
    momentum = 0.9 * (number < len(OPTIMIZERS))
    recipe = Recipe(
        loss, activation, optimizer, None, momentum, 0.1, batch_size=4, schedule=schedule, shuffle=False
    )
    layers, examples, (X, y, _) = make_case((5, 7, 3), loss, rows=12)
    result, expected = trained(recipe, layers, examples).layers(), train_with_torch(recipe, layers, X, y)
    assert distance(result, expected) < 1e-5
    assert np.linalg.norm(flat(result) - flat(expected)) < 1e-3 * np.linalg.norm(
        flat(expected) - flat(layers)
    )


@pytest.mark.parametrize(
    ("widths", "loss", "tile"),
    [
        ((17, 16, 18), "cross_entropy", 0),
        ((70, 1, 2), "squared_error", 1),
        ((33, 9, 33), "squared_error", 2),
        ((20, 65, 3), "cross_entropy", 3),
        ((64, 70, 1), "squared_error", 4),
        ((5, 9, 3), "pinball", 0),
        ((5, 9, 2), "tweedie", 0),
    ],
)
def test_every_option_and_tile_matches_the_cpu(widths, loss, tile, monkeypatch):
    monkeypatch.setattr(launches, "TILES", [launches.TILES[tile]])
    layers, examples, _ = make_case(widths, loss, rows=30, density=0.3, weighted=True)
    recipe = replace(
        EVERYTHING_ON, loss=loss, loss_parameter=1.4 if loss == "tweedie" else 0.8, activation="tanh"
    )
    gpu, cpu = (trained(recipe, layers, examples, TRAIN, VAL, device=device) for device in ("cuda", "cpu"))
    assert distance(gpu.layers(), cpu.layers()) < 1e-5
    assert (gpu.epoch, gpu.best_epoch, gpu.finished) == (cpu.epoch, cpu.best_epoch, True)
    for name, values in cpu.history.items():
        np.testing.assert_allclose(gpu.history[name], values, rtol=1e-4)


def test_a_net_trains_the_same_alone_paused_and_among_others(monkeypatch):
    def run(width, pauses=()):
        layers, examples, _ = make_case((4, width, 2), "cross_entropy", rows=30)
        training = Training(
            replace(EVERYTHING_ON, batch_size=21, device="cuda"), layers, examples, TRAIN, VAL
        )
        for epoch in (*pauses, None):
            training.advance(epoch)
        return flat(training.layers())

    alone, sizes = run(5), []
    monkeypatch.setattr(launches, "_TILES_A_LAUNCH", 1)
    monkeypatch.setattr(fleet, "launch", lambda nets: (sizes.append(len(nets)), launches.launch(nets)))
    with ThreadPoolExecutor(3) as pool:
        among_others = list(pool.map(run, (3, 5, 40), [(1,)] * 3))[1]
    assert max(sizes) > 1 and np.array_equal(alone, among_others)


def test_early_stopping_divergence_and_the_stop_flag():
    layers, examples, _ = make_case((3, 4, 1), "squared_error", rows=30)
    recipe = Recipe("squared_error", "linear", "sgd", epochs=50, patience=1, min_delta=100.0)
    stopped = trained(recipe, layers, examples, TRAIN, VAL)
    assert (stopped.best_epoch, stopped.epoch) == (1, 2)
    assert trained(replace(recipe, learning_rate=1e15, batch_size=2), layers, examples).diverged
    training, stop = Training(replace(recipe, device="cuda"), layers, examples), StopFlag()
    stop.set()
    training.advance(stop=stop)
    assert training.epoch == 0


def test_nets_wait_for_memory_or_are_refused(monkeypatch):
    def too_large(state):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(fleet, "Resident", too_large)
    with pytest.raises(FleetfitError, match="GPU's memory"):
        trained(Recipe(), *make_case((3, 2), "cross_entropy", rows=4)[:2])


def test_a_search_on_the_gpu_gives_the_cpu_scores_and_a_plain_model(tmp_path):
    _, _, (X, y, _) = make_case((3, 2), "cross_entropy", rows=24)
    space = {"hidden": [(3,), (4, 2)]}
    gpu, cpu = (
        SearchCV(
            NetClassifier(epochs=1, batch_size=16, patience=None, device=device),
            space,
            sampler="grid",
            cv=2,
            scoring="neg_log_loss",
            prune=False,
            random_state=0,
        ).fit(X, y)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(
        gpu.cv_results_["mean_test_score"], cpu.cv_results_["mean_test_score"], rtol=1e-5
    )
    save_model(gpu.best_estimator_, tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(X), gpu.predict_proba(X))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_cuda_without_a_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    net, X, y = NetClassifier(device="cuda"), np.eye(10), np.arange(10) % 2
    for estimator in (net, SearchCV(net, {"hidden": [(3,)]})):
        with pytest.raises(FleetfitError, match="no CUDA GPU"):
            estimator.fit(X, y)


COMPILE_FOR_HOPPER = """
import triton
from triton.backends.compiler import GPUTarget
from fleetfit.engines.nets.gpu.launches import TILES, train

for tile in TILES:
    constants = {"ROWS": tile.rows, "DEPTH": tile.depth, "UNITS": tile.units, "SOURCE": SOURCE}
    signature = {"table": "*i64", **dict.fromkeys(constants, "constexpr")}
    source = triton.compiler.ASTSource(train, signature, constants)
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32), tile.options)
    print(len(kernel.asm["cubin"]), kernel.metadata.shared)
"""


def test_the_kernel_compiles_for_sm_90():
    script = f"SOURCE = {launches._SOURCE!r}" + COMPILE_FOR_HOPPER
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    sizes = np.array(done.stdout.split(), int).reshape(len(launches.TILES), 2)
    assert sizes[:, 0].min() > 0 and sizes[:, 1].max() < 100_000
