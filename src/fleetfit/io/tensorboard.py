"""TensorBoard event files: a net's curves, weights and graph, and a search's HParams."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fleetfit.errors import FleetfitError, import_extra
from fleetfit.records import RunRecord

Layers = Sequence[tuple[np.ndarray, np.ndarray]]

_HISTOGRAM_BINS = 30


class EventLog:
    """An open event file. Get one from `opened_log`."""

    def __init__(self, records: Any) -> None:
        self._records = records
        self._summaries = import_extra("tensorboardX.summary", "tensorboard")
        self._events = import_extra("tensorboardX.proto.event_pb2", "tensorboard")
        self._write(file_version="brain.Event:2")

    def start_net(self, layers: Layers, activation: str) -> None:
        """The net's graph. TensorBoard then hides the steps of any earlier fit in the same folder."""
        self._write(session_log=self._events.SessionLog(status=self._events.SessionLog.START))
        self._write(graph_def=_graph(layers, activation).SerializeToString())

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._write(step=step, summary=self._summaries.scalar(name, float(value)))

    def add_layers(self, step: int, layers: Layers) -> None:
        for number, layer in enumerate(layers, 1):
            for name, values in zip(("weights", "biases"), layer, strict=True):
                histogram = self._summaries.histogram(
                    f"layer_{number}/{name}", values.astype(float), _HISTOGRAM_BINS
                )
                self._write(step=step, summary=histogram)
        self._records.flush()

    def add_hparams(self, params: Mapping[str, Any]) -> None:
        plain = {
            name: v if isinstance(v, bool | int | float | str) else json.dumps(v)
            for name, v in params.items()
        }
        # Without the experiment's summary, TensorBoard lists the parameters of all trials, not just one's.
        _experiment, *start_and_end = self._summaries.hparams(plain, {})
        for summary in start_and_end:
            self._write(summary=summary)

    def _write(self, **fields: Any) -> None:
        self._records.write(self._events.Event(wall_time=time.time(), **fields).SerializeToString())


@contextmanager
def opened_log(folder: str | os.PathLike[str], label: str | None = None) -> Iterator[EventLog]:
    """A new event file in `folder`. One with the same `label` is replaced."""
    tensorboard = import_extra("tensorboardX", "tensorboard")
    path = Path(folder).absolute() / f"events.out.tfevents.{label or f'{time.time_ns()}.{os.getpid()}'}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        records = tensorboard.RecordWriter(str(path))
        try:
            yield EventLog(records)
        finally:
            records.close()
    except OSError as error:
        raise FleetfitError(f"Cannot write TensorBoard logs to {folder}: {error.strerror}.") from error


def write_hparams(record: RunRecord, log_dir: str | os.PathLike[str]) -> None:
    """One folder for each complete trial, with its parameters and its score in the metric's natural sign."""
    metric = record.notes["metric"]
    has_params = any(trial.params for trial in record.trials)
    for trial in record.trials:
        if has_params and trial.state == "complete":
            with opened_log(Path(log_dir) / f"trial-{trial.number:05d}", "hparams") as log:
                log.add_hparams(trial.params)
                log.add_scalars(
                    0, {f"cv_{metric['name']}": metric["sign"] * trial.score, "seconds": trial.seconds}
                )
                # A blend has no final fit to log, so each of its trials shows its first fold's curves.
                for name, curve in trial.folds[0].curves.items() if trial.family else ():
                    for step, value in enumerate(curve, 1):
                        log.add_scalars(step, {name: value})


def _graph(layers: Layers, activation: str) -> Any:
    graph = import_extra("tensorboardX.proto.graph_pb2", "tensorboard").GraphDef()
    graph.versions.producer = 22

    def add(name: str, operation: str, shape: Sequence[int], *inputs: str) -> str:
        node = graph.node.add(name=name, op=operation, input=inputs)
        dimensions = node.attr["_output_shapes"].list.shape.add().dim
        for size in shape:
            dimensions.add(size=size)
        return name

    latest = add("inputs", "Placeholder", (-1, len(layers[0][0])))
    for number, (weights, bias) in enumerate(layers, 1):
        scope, shape = f"layer_{number}", (-1, len(bias))
        latest = add(
            f"{scope}/product", "MatMul", shape, latest, add(f"{scope}/weights", "Variable", weights.shape)
        )
        latest = add(f"{scope}/sum", "Add", shape, latest, add(f"{scope}/biases", "Variable", bias.shape))
        if number < len(layers):
            latest = add(f"{scope}/{activation}", activation, shape, latest)
    add("outputs", "Identity", (-1, len(layers[-1][1])), latest)
    return graph
