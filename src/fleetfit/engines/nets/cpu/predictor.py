"""Runs the forward pass of stored weights."""

from ctypes import addressof

import numpy as np

from fleetfit.engines.nets.cpu import entries
from fleetfit.engines.nets.cpu.compilation import compiled
from fleetfit.engines.nets.cpu.inputs import Inputs, padded_order
from fleetfit.engines.nets.cpu.layout import Plan, Planes

BATCH = 192
# A call returns to Python after about this many multiply-adds, so that Ctrl-C is seen.
WORK_A_CALL = 2_000_000_000
_MAX_ROWS_A_CALL = 1 << 16


def run_forward(
    plan: Plan, activation: str, planes: Planes, plane: int, inputs: Inputs, rows: np.ndarray, softmax: bool
) -> tuple[np.ndarray, bool]:
    """The outputs for these rows of the inputs, and whether all of them are finite."""
    net, predict, weights = plan.bind(inputs, activation), compiled(entries.predict), planes.address(plane)
    outputs, finite = np.empty((len(rows), planes.widths[-1])), True
    rows_a_call = min(max(BATCH, WORK_A_CALL // planes.size), _MAX_ROWS_A_CALL)
    for first in range(0, len(rows), rows_a_call):
        order, out = padded_order(rows[first : first + rows_a_call]), outputs[first : first + rows_a_call]
        finite &= bool(
            predict(addressof(net), weights, order.ctypes.data, len(out), out.ctypes.data, softmax)
        )
    return outputs, finite
