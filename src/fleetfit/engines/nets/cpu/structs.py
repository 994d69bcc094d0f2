"""What Python hands to the kernels. Python fills these as ctypes structs; kernels see them as records."""

import ctypes
from typing import Any

from fleetfit.engines.nets.cpu.memory import struct_viewer

TRAINING, VALIDATING, SCORING, FINISHED, DIVERGED, PRUNED = range(6)
HISTORY_COLUMNS = ("loss", "accuracy", "val_loss", "val_accuracy")


def _fields(whole: str, real: str = "") -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in whole.split()] + [
        (name, ctypes.c_double) for name in real.split()
    ]


class Layer(ctypes.Structure):
    """`weights` is an offset into a plane of weights; `source`, `values` and `deltas` into the workspace.

    The forward pass leaves the activation's slopes in `deltas`, and the backward pass multiplies into them.
    The other whole numbers are for `mixed`.
    """

    _fields_ = _fields(
        """
        inputs outputs weights source source_stride values deltas stride
        packed_weights packed_sources mixes_forward mixes_backward
        """,
        "dropout",
    )


class Net(ctypes.Structure):
    """A net with its inputs and workspace. `layers`, `workspace` and the `input_` fields are addresses."""

    _fields_ = _fields(
        """
        layers layer_count activation
        sparse input_values input_columns input_starts next_rows next_count
        workspace capacity staged_columns staged_lengths staged_weights staged_targets order tallies
        scratch scratch_size bands band_bits books packed_rows packed_stride
        """
    )


class Split(ctypes.Structure):
    """The addresses and counts of an `examples.Split`."""

    _fields_ = _fields(
        """
        input_values input_columns input_starts targets target_width row_weights
        train_rows train_count val_rows val_count
        """,
        "train_weight val_weight",
    )


class Job(ctypes.Structure):
    """One net's training: its rows, addresses, settings (see `Recipe.settings`), and what a step shares."""

    _fields_ = [
        ("split", Split),
        *_fields(
            """
            weights plane averaged best order window history stop tallies barrier
            loss rule states batch_size schedule schedule_epochs shuffles shuffle_bits seed average_every
            patience last_epoch team until_epoch next_pause scores_end batches_a_call batches_left
            running step_number open_steps window_start
            """,
            """
            rate momentum log_beta2 fade coupled_decay decoupled_decay input_dropout input_noise
            label_smoothing averaging average_span loss_parameter min_delta init_bias
            step_rate factor_a factor_b factor_c
            """,
        ),
    ]


class Progress(ctypes.Structure):
    """All that changes in training, besides the weights, the optimizer's planes, the history and the pauses.

    `has_ended` tells the scoring that follows the last epoch from that at a pause.
    """

    _fields_ = _fields(
        "has_started has_ended phase epoch cursor step averagings best_epoch pauses",
        "carry best_loss loss correct score",
    )


class Scorer(ctypes.Structure):
    """The addresses and numbers of a `scorer.Scorer`."""

    _fields_ = _fields("metric rows count truths weights", "total_weight scale offset floor variance")


class Pause(ctypes.Structure):
    """An epoch after which a net is scored. The rest is for `formulas.racing.falls_behind`."""

    _fields_ = _fields("epoch", "bar reach score")


class Race(ctypes.Structure):
    """`pauses` is the address of a list that ends with one at epoch 0."""

    _fields_ = _fields("pauses is_settled", "margin goal")


class Draw(ctypes.Structure):
    """As `initialize.Draw`."""

    _fields_ = _fields("layer is_bias", "spread")


class Block(ctypes.Structure):
    """Where an engine keeps a member's block of memory, and how many bytes into it each part lies."""

    _fields_ = _fields("address layers draws draw_count words pauses weights averaged best history")


class Member(ctypes.Structure):
    """One net of a fleet. It heads a block that holds all of the net's state. Every field is eight bytes."""

    _fields_ = (
        ("net", Net),
        ("job", Job),
        ("progress", Progress),
        ("scorer", Scorer),
        ("race", Race),
        ("block", Block),
    )


layer_at = struct_viewer(Layer)
net_at = struct_viewer(Net)
pause_at = struct_viewer(Pause)
draw_at = struct_viewer(Draw)
member_at = struct_viewer(Member)
