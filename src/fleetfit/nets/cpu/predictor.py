"""Runs the forward pass of stored weights."""

from ctypes import addressof

import numpy as np

from fleetfit.nets.cpu import entries
from fleetfit.nets.cpu.compilation import compiled
from fleetfit.nets.cpu.inputs import Inputs
from fleetfit.nets.cpu.layout import Plan, Planes

BATCH = 96
# A call returns to Python after about this many multiply-adds, so that Ctrl-C is seen.
WORK_A_CALL = 2_000_000_000


def run_forward(
    plan: Plan, planes: Planes, plane: int, inputs: Inputs, order: np.ndarray, count: int, softmax: bool
) -> tuple[np.ndarray, bool]:
    """The outputs for the first `count` rows of a padded `order`, and whether all of them are finite."""
    net, predict = plan.bind(inputs), compiled(entries.predict)
    outputs = np.empty((count, planes.widths[-1]))
    rows, out, finite = order.ctypes.data, outputs.ctypes.data, True
    rows_a_call = max(BATCH, WORK_A_CALL // planes.size)
    for first in range(0, count, rows_a_call):
        span = min(rows_a_call, count - first)
        place = out + first * outputs.strides[0]
        finite &= bool(predict(addressof(net), planes.address(plane), rows + 4 * first, span, place, softmax))
    return outputs, finite
