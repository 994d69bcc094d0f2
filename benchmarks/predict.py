"""Prediction on one core beside scikit-learn's MLP of the same shape, and the exports' agreement."""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import add_data_argument, interleaved_medians, print_table
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from fleetfit import NetClassifier
from fleetfit.io.arrays import read_arrays

SINGLE_ROWS = 500


def cases(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, tuple[int, ...]]]:
    random = np.random.default_rng(0)
    for width, hidden, classes in (
        (3, (9, 9), 3),
        (47, (20, 10), 2),
        (20, (128, 128), 2),
        (100, (512, 512), 10),
    ):
        X = random.normal(size=(20_000, width))
        yield "-".join(map(str, (width, *hidden, classes))), X, random.integers(classes, size=len(X)), hidden
    mnist = read_arrays(data / "mnist").test
    yield "MNIST, 784-256-256-10", mnist.X.reshape(len(mnist.X), -1) / 255, mnist.y, (256, 256)


def speed_rows(data: Path) -> Iterator[tuple[Any, ...]]:
    for name, doubles, y, hidden in cases(data):
        for X in (doubles, doubles.astype(np.float32)):
            net = NetClassifier(hidden, epochs=1).fit(X[:2000], y[:2000])
            mlp = MLPClassifier(hidden, max_iter=1).fit(X[:2000], y[:2000])
            pipeline = make_pipeline(StandardScaler().fit(X), mlp)
            models = {"ours": net, "mlp": mlp, "pipeline": pipeline}
            batch = interleaved_medians({key: predicting(each, [X]) for key, each in models.items()}, 7)
            rows = np.split(X[:SINGLE_ROWS], SINGLE_ROWS)
            one = interleaved_medians({"ours": predicting(net, rows), "mlp": predicting(mlp, rows)})
            ratios = (batch[peer] / batch["ours"] for peer in ("mlp", "pipeline"))
            microseconds = (one[key] / SINGLE_ROWS * 1e6 for key in ("ours", "mlp"))
            yield name, X.dtype, batch["ours"] * 1e3, *ratios, *microseconds


def predicting(model: Any, batches: list[np.ndarray]) -> Any:
    return lambda: [model.predict(batch) for batch in batches]


def agreement_rows(data: Path) -> Iterator[tuple[Any, ...]]:
    import onnxruntime
    import torch

    for file, target in (("adult-census.csv", "class"), ("tables/titanic.csv", "survived")):
        X = pd.read_csv(data / file).iloc[:10_000]
        y = X.pop(target)
        net = NetClassifier(epochs=5, scaling="robust", clip=3, embedding_bins=16, random_state=0).fit(X, y)
        with tempfile.TemporaryDirectory() as folder:
            net.to_onnx(path := Path(folder) / "net.onnx")
            session = onnxruntime.InferenceSession(path.read_bytes())
        inputs = {
            name: (column.fillna("").to_numpy(object) if column.dtype == "str" else column.to_numpy(float))[
                :, None
            ]
            for name, column in X.items()
        }
        by_onnx = session.run(["probabilities"], inputs)[0]
        by_torch = net.to_torch()(torch.tensor(net.to_numbers(X))).softmax(1).detach().numpy()
        yield file, *(float(np.abs(each - net.predict_proba(X)).max()) for each in (by_onnx, by_torch))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    folder = parser.parse_args().data
    warnings.simplefilter("ignore", ConvergenceWarning)
    header = ("Net", "Input", "Batch, ms", "× MLP", "× scaler and MLP", "One row, µs", "MLP's, µs")
    with threadpool_limits(1):
        print_table(header, speed_rows(folder))
    print()
    print_table(("Table", "ONNX Runtime's largest difference", "PyTorch's"), agreement_rows(folder))
