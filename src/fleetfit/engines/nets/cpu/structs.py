"""What Python hands to the kernels. Python fills these as ctypes structs; kernels see them as records."""

import ctypes
from typing import Any

from fleetfit.engines.nets.cpu.memory import struct_viewer

TRAINING, VALIDATING, FINISHED, DIVERGED = range(4)
HISTORY_COLUMNS = ("loss", "accuracy", "val_loss", "val_accuracy")


def _fields(whole: str, real: str = "") -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in whole.split()] + [
        (name, ctypes.c_double) for name in real.split()
    ]


class Layer(ctypes.Structure):
    """`weights` is an offset into a plane of weights; `source`, `values` and `deltas` into the workspace.

    The forward pass leaves the activation's slopes in `deltas`, and the backward pass multiplies into them.
    """

    _fields_ = _fields("inputs outputs weights source source_stride values deltas stride", "dropout")


class Net(ctypes.Structure):
    """A net with its inputs and workspace. `layers`, `workspace` and the `input_` fields are addresses."""

    _fields_ = _fields(
        """
        layers layer_count activation
        sparse input_values input_columns input_starts next_rows next_count
        workspace capacity staged_columns staged_lengths staged_weights staged_targets scratch scratch_size
        bands band_bits books
        """
    )


class Job(ctypes.Structure):
    """One net's training: addresses, then settings (see `Recipe.settings`), then what one step shares."""

    _fields_ = _fields(
        """
        weights plane averaged best targets target_width row_weights
        train_rows train_count val_rows val_count order window history stop tallies barrier
        loss rule batch_size schedule schedule_epochs shuffle_bits seed average_every
        patience last_epoch team until_epoch batches_left running step_number open_steps window_start
        """,
        """
        rate momentum coupled_decay decoupled_decay input_dropout input_noise label_smoothing average_span
        loss_parameter min_delta train_weight val_weight
        step_rate factor_a factor_b factor_c
        """,
    )


class Progress(ctypes.Structure):
    """All that changes in training, besides the weights, the optimizer's planes and the history."""

    _fields_ = _fields("phase epoch cursor step averagings best_epoch", "carry best_loss loss correct")


layer_at = struct_viewer(Layer)
net_at = struct_viewer(Net)
job_at = struct_viewer(Job)
progress_at = struct_viewer(Progress)
