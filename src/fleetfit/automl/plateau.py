"""When a search that was given no limit may stop."""

import math

_MIN_SECONDS, _MIN_TRIALS = 5.0, 12
_MIN_GAIN, _GAIN_BY_CHANCE = 0.002, 0.25  # The second is divided by the root of the validation rows.


class Plateau:
    """It is reached when the second half of the time so far has hardly lowered the blend's loss.

    On few rows a blend keeps gaining a little by fitting them, which new rows would not repay.
    """

    def __init__(self, n_rows: int, is_log_loss: bool) -> None:
        self._least_gain = max(_MIN_GAIN, _GAIN_BY_CHANCE / math.sqrt(n_rows)) / (1 if is_log_loss else 2)
        self._losses: dict[float, float] = {}  # by the seconds spent
        self.is_reached = False

    def note(self, seconds: float, loss: float) -> None:
        self._losses[seconds] = loss
        earlier = [each for at, each in self._losses.items() if at <= seconds / 2]
        if seconds >= _MIN_SECONDS and len(self._losses) >= _MIN_TRIALS and earlier:
            self.is_reached = loss >= (1 - self._least_gain) * min(earlier)
