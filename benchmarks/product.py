"""Times every feature through Python and the command line, beside what a user would pick in its place.

python benchmarks/product.py                                  everything
python benchmarks/product.py --feature fit --input usual long  some rows
"""

import argparse
import compileall
import tempfile
from pathlib import Path

from harness import print_table
from product_cases import all_cases
from product_cases.inputs import INPUTS, Data
from product_cases.measuring import peak_megabytes, time_sides

import fleetfit
from fleetfit.engines.nets.cpu.compilation import ensure_compiled

HEADER = [
    "Feature",
    "Through",
    "Input",
    "Seconds",
    "Fastest peer",
    "Its seconds",
    "Speed-up",
    "Peak, MB",
    "Notes",
]


def read_options(cases):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    features = list(dict.fromkeys(case.feature for case in cases))
    parser.add_argument("--feature", nargs="+", choices=features, default=features)
    parser.add_argument("--input", nargs="+", choices=list(INPUTS), default=list(INPUTS))
    parser.add_argument("--through", nargs="+", choices=["Python", "CLI"], default=["Python", "CLI"])
    parser.add_argument(
        "--seconds", type=float, default=5.0, help="no further round of a row starts after this"
    )
    parser.add_argument("--no-memory", action="store_true", help="do not measure peaks")
    parser.add_argument("--keep", type=Path, help="keep the generated files in this folder, for the next run")
    return parser.parse_args()


def measure(case, data, options):
    seconds, notes = time_sides(case.sides(data), options.seconds)
    ours = seconds.pop("fleetfit")
    peer = min(seconds, key=seconds.get)
    weighed = data.name in case.weighed and not options.no_memory
    peak = f"{peak_megabytes(case, data):.0f}" if weighed else ""
    note = "; ".join(f"{side}: {notes[side]}" for side in ("fleetfit", peer) if side in notes)
    times = f"{ours:.3g}", peer, f"{seconds[peer]:.3g}", f"{seconds[peer] / ours:.2f}"
    return case.feature, case.through, data.name, *times, peak, note


def rows(cases, options, scratch):
    for case in cases:
        if case.feature in options.feature and case.through in options.through:
            for name in case.inputs:
                if name in options.input:
                    with tempfile.TemporaryDirectory(dir=scratch) as work:
                        yield measure(case, Data(name, options.keep or scratch, Path(work)), options)


def main():
    cases = all_cases()
    options = read_options(cases)
    ensure_compiled()
    # pip does this for the peers, but not for an editable install.
    compileall.compile_dir(Path(fleetfit.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        print_table(HEADER, rows(cases, options, Path(scratch)))


if __name__ == "__main__":
    main()
