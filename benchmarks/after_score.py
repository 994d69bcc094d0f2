"""Check exports, drift notes and thresholds on the suite's real tables.

    python benchmarks/after_score.py export --runs FOLDER
    python benchmarks/after_score.py drift --runs FOLDER
    python benchmarks/after_score.py thresholds

The first two tune a model for each table into FOLDER, unless it is there already.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from harness import add_data_argument

import fleetfit
from fleetfit.errors import DriftWarning
from fleetfit.explain.drift import find_drift

FILES_A_SIZE, SPLITS = 40, 20
UNITS = {"km to miles": 0.621, "kg to lb": 2.205, "cents": 100}
FLOORS = {"bank_marketing": 0.7, "online_shoppers": 0.8, "hr_job_change": 0.6, "credit_g": 0.6}


def suite(arguments):
    """Each table's name, its line of the index, and its training and test rows."""
    for name, line in pd.read_csv(arguments.data / "suite" / "index.csv", index_col="table").iterrows():
        if name in (arguments.tables or [name]):
            rows = pd.read_csv(
                arguments.data / "suite" / f"{name}.csv.gz", keep_default_na=False, na_values=[""]
            )
            yield name, line, rows[: line.train_rows], rows[line.train_rows :]


def tuned(arguments, name, line, rows):
    if not (arguments.runs / name / "report.html").exists():
        order = line.time_column if line.kind == "time" else None
        options = {"task": line.task, "time_column": order, "out": arguments.runs / name, "quiet": True}
        fleetfit.tune(rows, line.target, time=arguments.seconds, **options)
    return fleetfit.load(arguments.runs / name)


def feeds(model, rows, session):
    """The rows as docs/export.md says to give them."""
    if [each.name for each in session.get_inputs()] == ["X"]:
        dtype = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
        return {"X": rows[list(model.feature_names_in_)].to_numpy(dtype)}
    given = {}
    for column in model.features_.columns:
        values = rows[column.name]
        if column.kind == "date":
            values = (values - pd.Timestamp(0)).dt.total_seconds()
        if column.kind == "category":
            given[column.name] = values.astype(object).fillna("").map(str).to_numpy(object)[:, None]
        else:
            given[column.name] = values.to_numpy(np.float64, na_value=np.nan)[:, None]
    return given


def damaged(model, rows):
    """Typed, with a twentieth of the cells blank, and as many unseen levels and wild numbers."""
    from fleetfit.data.reading import parse_frame

    rows, random = parse_frame(rows, model.features_.columns), np.random.default_rng(0)
    for column in model.features_.columns:
        values, is_odd = rows[column.name], random.random(len(rows)) < 0.05
        if column.kind == "category":
            values = values.astype(object).mask(is_odd, "never seen")
        elif column.kind == "number":
            values = values.astype(float).mask(is_odd, values * 3.0 + 1)
        elif column.kind == "boolean":
            values = values.astype("boolean")
        rows[column.name] = values.mask(random.random(len(rows)) < 0.05)
    return rows


def export(arguments):
    print("| Table | Difference | Labels or intervals | MB | Export, s | Load, s | Time over predict |")
    for name, line, train, test in suite(arguments):
        model, path = tuned(arguments, name, line, train), arguments.runs / name / "model.onnx"
        started, is_regression = time.perf_counter(), line.task == "regression"
        try:
            model.to_onnx(path, interval=0.9 if is_regression else None)
        except fleetfit.FleetfitError as error:
            print(f"| {name} ({line.kind}) | {error} |")
            continue
        times = [started, time.perf_counter()]
        session = onnxruntime.InferenceSession(path)
        times.append(time.perf_counter())
        rows = damaged(model, test[:4000])
        given, started = feeds(model, rows, session), time.perf_counter()
        first, *others = session.run(None, given)
        theirs, started = time.perf_counter() - started, time.perf_counter()
        ours = model.predict_interval(rows) if is_regression else model.predict_proba(rows)
        ratio, predicted = theirs / (time.perf_counter() - started), model.predict(rows)
        if is_regression:
            gap, scale = np.abs(first - predicted).max(), np.abs(predicted).max()
            gap, other = gap / scale, f"{np.abs(np.column_stack(others) - ours).max() / scale:.0e}"
        else:
            gap, other = np.abs(others[0] - ours).max(), f"{np.sum(first != predicted)} differ"
        size, (writing, loading) = path.stat().st_size / 1e6, np.diff(times)
        print(
            f"| {name} | {gap:.0e} | {other} | {size:.0f} | {writing:.1f} | {loading:.1f} | {ratio:.1f} |",
            flush=True,
        )


def drift(arguments):
    """Tables in time order are left out, as their later rows do differ."""
    random, results = np.random.default_rng(0), []
    for name, line, train, test in suite(arguments):
        if line.kind == "time":
            continue
        model = tuned(arguments, name, line, train).model_
        numbers = [each.name for each in model.schema.columns if each.kind == "number"]
        numbers = [each for each in numbers if test[each].dtype.kind in "if" and test[each].nunique() > 10]
        filled = [each.name for each in model.schema.columns if test[each.name].notna().mean() > 0.2]
        for size in (200, 1000, 5000):
            for _ in range(FILES_A_SIZE if len(test) >= size else 0):
                rows = test.sample(size, random_state=random)
                changes = {
                    "none": (None, rows),
                    "blank": (blank := random.choice(filled), rows.assign(**{blank: np.nan})),
                }
                for unit, factor in UNITS.items() if numbers else ():
                    column = random.choice(numbers)
                    changes[unit] = column, rows.assign(**{column: rows[column] * factor})
                for change, (column, changed) in changes.items():
                    named = [each.column for each in find_drift(model, model.schema.transform(changed))]
                    results.append((name, size, change, column, column in named if column else bool(named)))
    results = pd.DataFrame(results, columns=["table", "rows", "change", "column", "noted"])
    print(results.pivot_table("noted", "change", "rows", ["mean", "count"]).round(3).to_string())
    wrong = results[results.noted == (results.change == "none")].fillna("")
    print(wrong.groupby(["change", "table", "column"]).size().sort_values().tail(20).to_string())


def thresholds(arguments):
    print("| Table | Floor | Test mean | Splits below | Beyond sampling error | Mean of the other |")
    arguments.tables = arguments.tables or FLOORS
    for name, line, train, test in suite(arguments):
        rows = pd.concat([train, test])
        for measure, other, floor in (("precision", "recall", FLOORS[name]), ("recall", "precision", 0.8)):
            found = []
            for seed in range(SPLITS):
                with tempfile.TemporaryDirectory() as folder:
                    options = {f"min_{measure}": floor, "seed": seed, "out": folder, "quiet": True}
                    found.append(
                        fleetfit.tune(rows, line.target, time=arguments.seconds, **options).threshold
                    )
            met = pd.DataFrame([each for each in found if each["is_met"]])
            beyond = sum(ends is not None and ends[1] < floor for ends in met[f"{measure}_interval"])
            below = f"{(met[measure] < floor).sum()} of {len(met)}"
            print(
                f"| {name} | {measure} {floor} | {met[measure].mean():.3f} | {below} | {beyond} "
                f"| {met[other].mean():.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["export", "drift", "thresholds"])
    parser.add_argument("--runs", type=Path, default=Path("runs/suite"))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seconds", type=float, default=5)
    add_data_argument(parser)
    warnings.simplefilter("ignore", DriftWarning)
    globals()[(arguments := parser.parse_args()).part](arguments)
