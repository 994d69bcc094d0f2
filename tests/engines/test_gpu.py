"""The GPU engine against the CPU engine and its references.

These run in Triton's interpreter. With TRITON_INTERPRET=0 they run on a GPU.
"""

import gc
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from engine_reference import distance, flat, make_case, new_training, train_with_torch

from fleetfit import FleetfitError, NetClassifier, SearchCV, load, save_model
from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.examples import Split
from fleetfit.engines.nets.formulas import ACTIVATIONS, OPTIMIZERS, SCHEDULES, racing
from fleetfit.engines.nets.formulas.losses import LOSSES
from fleetfit.engines.nets.initialize import Init
from fleetfit.engines.nets.race import Race
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.engines.nets.scorer import Scorer
from fleetfit.engines.nets.training import Training
from fleetfit.records import Stop

torch = pytest.importorskip("torch", reason="the gpu extra is not installed")
pytest.importorskip("triton", reason="the gpu extra is not installed")
from fleetfit.engines.nets.gpu import device, fleet, launches, memory, tiles  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy, in masked lanes

TRAIN, VAL = np.arange(21), np.arange(21, 30)
EVERYTHING_ON = Recipe(
    optimizer="nadam",
    learning_rate=0.01,
    beta2=0.9,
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
)


def trained(recipe, layers, examples, *rows, device="cuda"):
    training = new_training(replace(recipe, device=device), layers, examples, *rows, seed=2**32 - 5)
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
    monkeypatch.setattr(fleet, "choose_tile", lambda *_: tiles.TILES[tile])
    layers, examples, _ = make_case(widths, loss, rows=30, density=0.3, weighted=True)
    recipe = replace(
        EVERYTHING_ON, loss=loss, loss_parameter=1.4 if loss == "tweedie" else 0.8, activation="tanh"
    )
    gpu, cpu = (trained(recipe, layers, examples, TRAIN, VAL, device=device) for device in ("cuda", "cpu"))
    assert distance(gpu.layers(), cpu.layers()) < 1e-5
    assert (gpu.epoch, gpu.best_epoch, gpu.finished) == (cpu.epoch, cpu.best_epoch, True)
    for name, values in cpu.history.items():
        np.testing.assert_allclose(gpu.history[name], values, rtol=1e-4)


def run_together(trainings, until=None):
    nets, waiting = fleet.GpuFleet(), set(trainings)
    for training in trainings:
        training.aim(until, None)
        nets.add(training)
    while waiting:
        waiting -= set(nets.advance())


def test_a_net_trains_the_same_alone_paused_and_among_others(monkeypatch):
    def start(width):
        layers, examples, _ = make_case((4, width, 2), "cross_entropy", rows=30)
        return new_training(
            replace(EVERYTHING_ON, batch_size=21, device="cuda"), layers, examples, TRAIN, VAL
        )

    alone, others = start(5), [start(width) for width in (3, 5, 40)]
    alone.advance()
    monkeypatch.setattr(launches, "STRETCHES_A_LAUNCH", 1)
    run_together(others, until=1)
    assert [each.epoch for each in others] == [1, 1, 1]
    run_together(others)
    assert np.array_equal(flat(alone.layers()), flat(others[1].layers()))


def test_an_epoch_of_several_stretches_matches_the_cpu(monkeypatch):
    monkeypatch.setattr(fleet, "LONGEST_STRETCH", 3)
    layers, examples, _ = make_case((4, 8, 3), "cross_entropy", rows=30)
    recipe = replace(EVERYTHING_ON, batch_size=3, epochs=1)
    gpu, cpu = (trained(recipe, layers, examples, TRAIN, VAL, device=device) for device in ("cuda", "cpu"))
    assert distance(gpu.layers(), cpu.layers()) < 1e-5


@pytest.mark.parametrize("metric", racing.METRICS)
def test_scores_and_the_verdict_of_a_race_match_the_cpu(metric):
    classifies, loses = metric in ("accuracy", "log_loss"), metric in ("log_loss", "mae")
    loss = "cross_entropy" if classifies else "squared_error"
    layers, examples, (_, y, weights) = make_case(
        (3, 5, 3 if classifies else 1), loss, rows=30, weighted=True
    )
    scorer = Scorer(metric, VAL, y[VAL], weights[VAL], 1.5, 0.2, -0.5)
    race = Race([(1, -np.inf, 0.0), (2, np.inf if loses else -np.inf, 1.0)], 0.0, np.inf, True)

    def run(device):
        training = new_training(
            Recipe(loss, learning_rate=0.1, epochs=3, device=device), layers, examples, TRAIN
        )
        training.enter_race(scorer, race, scores_end=True)
        training.advance()
        return training

    gpu, cpu = run("cuda"), run("cpu")
    assert (gpu.pruned, gpu.epoch) == (cpu.pruned, cpu.epoch) == (loses, 2 if loses else 3)
    np.testing.assert_allclose(gpu.checkpoints, cpu.checkpoints, rtol=1e-4)
    assert gpu.score == pytest.approx(cpu.score, rel=1e-4)


def test_early_stopping_divergence_and_the_stop_flag():
    layers, examples, _ = make_case((3, 4, 1), "squared_error", rows=30)
    recipe = Recipe("squared_error", "linear", "sgd", epochs=50, patience=1, min_delta=100.0)
    stopped = trained(recipe, layers, examples, TRAIN, VAL)
    assert (stopped.best_epoch, stopped.epoch) == (1, 2)
    assert trained(replace(recipe, learning_rate=1e15, batch_size=2), layers, examples).diverged
    training, stop = new_training(replace(recipe, device="cuda"), layers, examples), Stop()
    stop.set()
    training.advance(stop=stop)
    assert training.epoch == 0


def small_nets(*rates):
    layers, examples, _ = make_case((3, 4, 1), "squared_error", rows=8)
    recipes = [Recipe("squared_error", "linear", "sgd", rate, batch_size=2, device="cuda") for rate in rates]
    split = Split(examples, np.arange(6), np.arange(6, 8))
    return [Training(Blueprint(recipe, (3, 4, 1), Init(layers)), split) for recipe in recipes]


def test_a_net_that_diverges_or_does_not_fit_fails_alone(monkeypatch):
    good, wild, too_large, late = nets = small_nets(0.01, 1e15, 0.01, 0.01)
    allocated = fleet.GpuFleet._allocated

    def allocate(self, training, *rest):
        if training is too_large:
            raise torch.OutOfMemoryError
        return allocated(self, training, *rest)

    monkeypatch.setattr(fleet.GpuFleet, "_allocated", allocate)
    run_together(nets)
    assert wild.diverged and good.finished and not good.diverged
    assert np.array_equal(flat(good.layers()), flat(late.layers()))
    with pytest.raises(FleetfitError, match="GPU's memory"):
        too_large.advance()


def test_a_fleet_leaves_memory_to_spare(monkeypatch):
    monkeypatch.setattr(fleet, "_free_on_card", lambda: 300_000)
    nets, used = fleet.GpuFleet(), []
    for training in small_nets(*[0.01] * 30):
        if nets.has_room():
            training.aim(None, None)
            nets.add(training)
            used.append(len(training.block) + 4 * training.plan.net.scratch)
    assert 200_000 < sum(used) < 300_000


def test_a_fold_is_copied_once_for_all_its_nets(monkeypatch):
    copied, upload = [], memory._upload
    monkeypatch.setattr(memory, "_upload", lambda array: (copied.append(array), upload(array))[1])
    run_together(small_nets(0.01, 0.02, 0.03))
    assert sum(array is not None for array in copied) == 4  # inputs, targets, and two lists of rows


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the interpreter runs one program at a time")
@pytest.mark.parametrize("tile", tiles.TILES, ids=str)
def test_a_full_card_gives_every_net_the_same_bits(tile, monkeypatch):
    monkeypatch.setattr(fleet, "choose_tile", lambda *_: tile)
    layers, examples, _ = make_case((150, 140, 70, 10), "cross_entropy", rows=900, weighted=True)
    recipe = replace(EVERYTHING_ON, dropout=(0.2, 0.1), activation="tanh", learning_rate=0.001, batch_size=70)
    split, nets = Split(examples, np.arange(700), np.arange(700, 900)), launches.resident_nets(tile) + 50
    gpu, cpu = (
        Blueprint(replace(recipe, device=each), (150, 140, 70, 10), Init(layers)) for each in ("cuda", "cpu")
    )
    trainings, expected = [Training(gpu, split) for _ in range(nets)], Training(cpu, split)
    run_together(trainings)
    expected.advance()
    assert len({flat(each.layers()).tobytes() for each in trainings}) == 1
    assert distance(trainings[0].layers(), expected.layers()) < 1e-4


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_a_search_on_the_gpu_gives_the_cpu_scores_and_a_plain_model(scoring, tmp_path):
    _, _, (X, y, _) = make_case((3, 2), "cross_entropy", rows=24)
    space = {"hidden": [(3,), (4, 2)]}
    gpu, cpu = (
        SearchCV(
            NetClassifier(epochs=1, batch_size=16, patience=None, device=device),
            space,
            sampler="grid",
            cv=2,
            scoring=scoring,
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


def test_one_thread_feeds_a_search_whose_first_wave_is_small(monkeypatch):
    threads, sizes, start = set(), [], launches.Launcher.start

    def counted_start(self, addresses):
        threads.add(threading.get_ident())
        sizes.append(sum(map(len, addresses.values())))
        start(self, addresses)

    monkeypatch.setattr(launches.Launcher, "start", counted_start)
    monkeypatch.setattr("fleetfit.search.session._NETS_IN_FIRST_WAVE", 2)
    _, _, (X, y, _) = make_case((3, 2), "cross_entropy", rows=10)
    net, thresholds = NetClassifier((), epochs=1, batch_size=8, device="cuda"), gc.get_threshold()
    space = {"learning_rate": np.linspace(0.01, 0.1, 14).tolist()}
    SearchCV(net, space, sampler="grid", cv=0.3, n_jobs=2, random_state=0).fit(X, y)
    assert len(threads) == 1 and sum(sizes) == 14 and sizes[0] <= 2 < max(sizes)
    assert gc.get_threshold() == thresholds


def test_an_old_triton_is_refused(monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.6.0")
    with pytest.raises(FleetfitError, match=r"Triton 3\.9"):
        device._check_tools.__wrapped__(is_interpreted=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_cuda_without_a_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    net, X, y = NetClassifier(device="cuda"), np.eye(10), np.arange(10) % 2
    for estimator in (net, SearchCV(net, {"hidden": [(3,)]})):
        with pytest.raises(FleetfitError, match="no CUDA GPU"):
            estimator.fit(X, y)


COMPILE_FOR_HOPPER = """
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
)
from fleetfit.engines.nets.gpu import launches

launches.torch_device = lambda: "cpu"
launches.compile_kernels()
for kernel in launches.train.device_caches[0][0].values():
    print(len(kernel.asm["cubin"]), kernel.metadata.shared)
"""


def test_the_kernel_compiles_for_sm_90():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(
        [sys.executable, "-c", COMPILE_FOR_HOPPER], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    sizes = np.array(done.stdout.split(), int).reshape(len(tiles.TILES), 2)
    assert sizes[:, 0].min() > 0 and sizes[:, 1].max() < 100_000
