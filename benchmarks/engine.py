"""Times training through `NetClassifier.fit` on one core, beside JAX, PyTorch and scikit-learn.

python benchmarks/engine.py table        the six standard nets
python benchmarks/engine.py wide         three wide, dense nets, in both precisions
python benchmarks/engine.py random       20 random nets, drawn from --seed
python benchmarks/engine.py cores        many nets on two cores, and one large net on two
python benchmarks/engine.py start        compilation, and the start of a new process
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from harness import add_data_argument, interleaved_medians, median_seconds, print_table

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("part", choices=["table", "wide", "random", "cores", "start"])
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--only-jax", action="store_true", help="leave out the slower peers")
parser.add_argument(
    "--mixed", action="store_true", help="mixed precision, and JAX's too, for table and random"
)
parser.add_argument("--avx2", action="store_true", help="hold every side to AVX2")
add_data_argument(parser)
options = parser.parse_args()
if options.avx2:
    os.environ.update(
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="",
        # YNNPACK, which XLA calls for products, ignores XLA's limit. Without it, XLA calls oneDNN.
        XLA_FLAGS="--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
        ONEDNN_MAX_CPU_ISA="AVX2",
        ATEN_CPU_CAPABILITY="avx2",
        MKL_ENABLE_INSTRUCTIONS="AVX2",
        OPENBLAS_CORETYPE="Haswell",
    )
if options.part in ("table", "wide", "random"):
    # The libraries size their thread pools as they load.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from engine_peak import nonzero_flops, peak_gflops  # noqa: E402
from engine_peers import Case, generated, jax_job, mnist, sklearn_job, torch_job  # noqa: E402

from fleetfit import NetClassifier  # noqa: E402
from fleetfit.engines.nets.cpu.compilation import ensure_compiled  # noqa: E402
from fleetfit.engines.nets.cpu.target import HAS_BFLOAT16  # noqa: E402
from fleetfit.engines.nets.formulas import ACTIVATIONS  # noqa: E402

VMAPPED_NETS = 8
JAX_PEERS = {"JAX": (1, False), "JAX vmap": (VMAPPED_NETS, False)}
if options.mixed:
    JAX_PEERS |= {"JAX bfloat16": (1, True), "JAX vmap bfloat16": (VMAPPED_NETS, True)}
SECONDS_A_FIT = 0.25
SECONDS_A_PEER = 0.15


def standard_cases():
    generator = np.random.default_rng(0)
    images = mnist(options.data)
    census = pd.read_csv(options.data / "adult-census.csv")
    rich = (census.pop("class") == " >50K").to_numpy(int)
    numbers = census.select_dtypes("number")
    census[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    one_hot = np.ascontiguousarray(pd.get_dummies(census), np.float32)
    deep = tuple(map(int, generator.integers(4, 11, 55)))
    return [
        Case("MNIST, 12 layers of 4 to 10", *images, (6, 9, 4, 10, 8, 4, 5, 8, 4, 4, 9, 7), "adam", 10),
        Case("MNIST, 55 layers of 4 to 10", *images, deep, "adam", 10),
        Case("3-9-9-3", *generated(4000, 3, 3, generator), (9, 9), "adam", 5),
        Case("47-20-10-2", *generated(4000, 47, 2, generator), (20, 10), "adam", 32),
        Case("Census one-hot, 128,128", one_hot, rich, (128, 128), "adam", 256),
        Case("MNIST, 256,256", *images, (256, 256), "sgd", 128),
    ]


def random_cases():
    generator = np.random.default_rng(options.seed)

    def between(low, high):
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    for _ in range(20):
        hidden, batch = tuple(between(4, 400) for _ in range(between(1, 8))), between(4, 512)
        activation = str(generator.choice(list(ACTIVATIONS)))
        data = generated(max(2048, 16 * batch), between(3, 500), between(2, 20), generator)
        yield Case("", *data, hidden, "adam", batch, activation)


def our_job(case, epochs, n_jobs=None, mixed=options.mixed):
    net = NetClassifier(
        case.hidden,
        activation=case.activation,
        optimizer=case.optimizer,
        batch_size=case.batch,
        epochs=epochs,
        patience=None,
        preprocess=None,
        precision="mixed" if mixed else "float32",
        n_jobs=n_jobs,
        random_state=0,
    )
    return lambda: net.fit(case.X, case.y)


def microseconds_a_step(case, with_slow_peers):
    """Ours is a long fit less a one-epoch fit. That leaves out set-up, as the peers' times do."""
    one_epoch = our_job(case, 1)
    first_fit = median_seconds(one_epoch, 2)
    epoch = max((median_seconds(our_job(case, 4), 1) - first_fit) / 3, first_fit / 20)
    epochs = max(8, round(SECONDS_A_FIT / epoch))
    jobs = {"one epoch": one_epoch, "fleetfit": our_job(case, 1 + epochs)}
    steps = {"fleetfit": epochs * len(case.X) / case.batch}
    # Peers get as many steps as fill their time, given roughly how much slower they are.
    step = epoch / case.steps
    for name, (nets, mixed) in JAX_PEERS.items():
        wanted = max(16, round(SECONDS_A_PEER / (3 * step * nets)))
        count, rounds = min(wanted, case.steps), max(1, wanted // case.steps)
        jobs[name], steps[name] = jax_job(case, count, rounds, nets, mixed), count * rounds * nets
    if with_slow_peers:
        for name, make in (("PyTorch", torch_job), ("scikit-learn", sklearn_job)):
            jobs[name], steps[name] = make(case, 100), 100
    seconds = interleaved_medians(jobs)
    seconds["fleetfit"] -= seconds["one epoch"]
    times = {name: 1e6 * seconds[name] / count for name, count in steps.items()}
    set_up = seconds["one epoch"] - seconds["fleetfit"] / epochs
    return times, 1e3 * set_up, min(map(times.get, JAX_PEERS)) / times["fleetfit"]


def table():
    peak = peak_gflops()
    print(f"The core's peak: {peak:.0f} GFLOP/s\n")
    names = ["fleetfit", *JAX_PEERS, *([] if options.only_jax else ["PyTorch", "scikit-learn"])]

    def row(case):
        times, set_up, ratio = microseconds_a_step(case, not options.only_jax)
        flops = case.dense_flops, nonzero_flops(our_job(case, 4)(), case)
        shares = [f"{count / times['fleetfit'] / 1e3 / peak:.0%}" for count in flops]
        return case.name, f"{case.optimizer}, {case.batch}", *map(times.get, names), ratio, *shares, set_up

    header = [
        "Net",
        "Optimizer, batch",
        *names,
        "Over JAX",
        "Of peak, all",
        "Of peak, non-zero",
        "Set-up, ms",
    ]
    print_table(header, map(row, standard_cases()))


def wide():
    generator = np.random.default_rng(0)
    cases = [
        Case("300-520-5, relu", *generated(200 * 64, 300, 5, generator), (520,), "adam", 200),
        Case(
            "120-256-256-256-5, silu",
            *generated(256 * 32, 120, 5, generator),
            (256,) * 3,
            "adam",
            256,
            "silu",
        ),
        Case(
            "512-1024-1024-5, gelu", *generated(512 * 4, 512, 5, generator), (1024,) * 2, "adam", 512, "gelu"
        ),
    ]
    # Without the instruction a peer's bfloat16 is emulated, and would only take long.
    peers_mix = [False, True] if HAS_BFLOAT16 else [False]

    def row(case):
        jobs = {}
        for mixed in (False, True):
            jobs["one", mixed], jobs["five", mixed] = (our_job(case, n, mixed=mixed) for n in (1, 5))
        for mixed in peers_mix:
            jobs["JAX", mixed] = jax_job(case, case.steps, 4, 1, mixed)
            jobs["PyTorch", mixed] = torch_job(case, 4 * case.steps, mixed=mixed)
        times = {
            name: 1e6 * seconds / (4 * case.steps) for name, seconds in interleaved_medians(jobs).items()
        }
        ours = [times["five", mixed] - times["one", mixed] for mixed in (False, True)]
        peers = [times[name, mixed] for mixed in peers_mix for name in ("JAX", "PyTorch")]
        return case.name, case.batch, *ours, *peers, min(peers) / ours[1]

    peers = [name + " bfloat16" * mixed for mixed in peers_mix for name in ("JAX", "PyTorch")]
    print_table(["Net", "Batch", "float32", "mixed", *peers, "Mixed over the fastest"], map(row, cases))


def random():
    ratios = []

    def row(case):
        times, _, ratio = microseconds_a_step(case, with_slow_peers=False)
        ratios.append(ratio)
        return "-".join(map(str, case.widths)), case.activation, case.batch, *times.values(), ratio

    header = ["Net", "Activation", "Batch", "fleetfit", *JAX_PEERS, "Over JAX"]
    print_table(header, map(row, random_cases()))
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def cores():
    generator = np.random.default_rng(0)
    small = Case("", *generated(4000, 47, 2, generator), (20, 10), "adam", 32)

    def forty_nets(threads):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: our_job(small, 100)(), range(40)))

    seconds = interleaved_medians({"one": lambda: forty_nets(1), "two": lambda: forty_nets(2)}, 3)
    print(f"Two threads train {seconds['one'] / seconds['two']:.2f} times as many nets as one.\n")
    large = Case("", *generated(8192, 1024, 10, generator), (1024, 1024), "adam", 512)
    jobs = {
        "fleetfit, one core": our_job(large, 2),
        "fleetfit": our_job(large, 2, n_jobs=-1),
        "JAX": jax_job(large, large.steps, 2, 1),
        "PyTorch": torch_job(large, 2 * large.steps),
    }
    times = interleaved_medians(jobs, 3)
    print_table(
        ["1024-1024-1024-10, batch 512", "ms a step"], ((name, 1e3 * times[name] / 32) for name in jobs)
    )


def start():
    def python(code, **environment):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)

    fit = "from fleetfit import NetClassifier; NetClassifier((4,)).fit([[0], [1]], [0, 1])"
    with tempfile.TemporaryDirectory() as cache:
        print(f"With an empty cache: {median_seconds(python(fit, NUMBA_CACHE_DIR=cache), 1):.1f} s")
        jobs = {
            "Import numba, pandas and sklearn": python("import numba, pandas, sklearn"),
            "Import fleetfit and fit a tiny net": python(fit, NUMBA_CACHE_DIR=cache),
        }
        print_table(["A new process", "Seconds"], interleaved_medians(jobs, 3).items())


ensure_compiled()
{"table": table, "wide": wide, "random": random, "cores": cores, "start": start}[options.part]()
