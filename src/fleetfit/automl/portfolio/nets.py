"""Nets, down to linear ones. Time is traded for quality through epochs, then width."""

import math
from collections.abc import Mapping
from itertools import pairwise
from statistics import fmean

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.learners.base import Learner
from fleetfit.learners.problem import Problem
from fleetfit.records import Trial
from fleetfit.search.ranges import Choice, Float, Int, Scalar

_NARROWEST, _MAX_WIDTH_WITHOUT_DROPOUT = 32, 48  # for a net that is cut down
_MAX_EPOCHS, _MIN_EPOCHS_TO_ENLARGE = 512, 25
_MAX_EMBEDDED_INPUTS = 800
_MAX_ENCODED_CELLS = 40_000_000
_MIN_ROWS_A_BIN = 40
_MAX_WEIGHTS = 8_000_000

_USUAL: Params = {
    "depth": 2,
    "width": 64,
    "activation": "relu",
    "learning_rate": 0.008,
    "weight_decay": 0.1,
    "dropout": 0.0,
    "input_dropout": 0.0,
    "epochs": 32,
    "beta2": 0.95,
    "scaling": "standard",
    "clip": 6.0,
    "embedding_bins": 0,
}
# Always tried: it costs next to nothing, and is hard to beat where effects do add up.
_LINEAR: Params = {"depth": 0, "clip": None, "learning_rate": 0.02, "weight_decay": 0.003, "epochs": 64}
_ONE_ENCODING: Params = {
    "scaling": "robust",
    "clip": 6.0,
    "embedding_bins": 0,
}  # a large table has room for one
_PIXEL_USUAL: Params = _USUAL | {"learning_rate": 0.002, "input_dropout": 0.2, "dropout": 0.1, "epochs": 128}
_PIXEL_STARTS: tuple[Params, ...] = ({"epochs": 32, "width": 128}, {"width": 1024})


class NetPortfolio(Portfolio):
    name = "net"
    standardises = True
    least_share = 0.2
    size_names = ("width",)
    stops_early = True

    def starts(self) -> list[Params]:
        if self.shape.is_pixels:
            return [_PIXEL_USUAL | start for start in _PIXEL_STARTS]
        starts = [each for each in self.measured_starts() if each["depth"]]
        return [*starts[:2], _USUAL | _LINEAR, *starts[2:]]

    def traits(self, params: Params) -> set[str]:
        return {"linear" if not params["depth"] else "embedded" if params.get("embedding_bins") else "plain"}

    def ranges(self) -> Mapping[str, Scalar]:
        ranges: dict[str, Scalar] = {
            "depth": Int(0, 4),
            "width": Choice(64, 96, 128, 192, 256, 384, 512, 768, 1024),
            "activation": Choice("relu", "silu"),
            "learning_rate": Float(0.001, 0.03, log=True),
            "weight_decay": Float(0.003, 1.0, log=True),
            "beta2": Choice(0.95, 0.99, 0.999),
            "dropout": Choice(0.0, 0.05, 0.15, 0.3),
            "input_dropout": Choice(0.0, 0.03, 0.1, 0.2),
            "epochs": Int(8, _MAX_EPOCHS, log=True),
        }
        if self.shape.numbers:
            ranges |= {"scaling": Choice("robust", "standard"), "embedding_bins": Choice(0, 8, 16, 48, 96)}
        return ranges

    def follow_up(self, trial: Trial) -> Params:
        """With about twice the epochs that it needed, which is more if it was still improving."""
        params = _USUAL | dict(trial.params)
        epochs = min(max(round(2.2 * fmean(fold.best_step for fold in trial.folds)), 16), _MAX_EPOCHS)
        return params | {"epochs": epochs, "width": max(params["width"], _USUAL["width"])}

    def enlarged(self, trial: Trial) -> Params | None:
        params, best_epoch = self.follow_up(trial), fmean(fold.best_step for fold in trial.folds)
        if (
            self.shape.is_pixels
            or not params["depth"]
            or best_epoch < max(trial.params["epochs"] / 2, _MIN_EPOCHS_TO_ENLARGE)
        ):
            return None
        is_underfitted = best_epoch > 0.85 * trial.params["epochs"]
        decay = params["weight_decay"] / 2 if is_underfitted else params["weight_decay"]
        return params | {
            "depth": max(params["depth"], 3),
            "width": 2 * params["width"],
            "weight_decay": decay,
        }

    def sized(self, params: Params, rows: int, seconds: float) -> Params:
        params = params | {"embedding_bins": self._affordable_bins(params["embedding_bins"], rows)}
        if self.shape.is_large:
            params |= _ONE_ENCODING
        fewest_epochs = min(params["epochs"], _enough_epochs(rows))
        widest = min(max(5 * math.sqrt(rows), 256), _MAX_WEIGHTS / self._inputs(params))
        while params["width"] > _NARROWEST and (
            fewest_epochs * self.step_seconds(params, rows) > seconds or params["width"] > widest
        ):
            params["width"] = _narrower(params["width"])
            if params["width"] <= _MAX_WIDTH_WITHOUT_DROPOUT:
                params["dropout"] = 0.0
        affordable = int(seconds / self.step_seconds(params, rows))
        params["epochs"] = min(params["epochs"], max(affordable, math.ceil(fewest_epochs / 4)))
        inactive = {
            *(() if params["depth"] else ("width", "activation", "dropout")),
            *(() if self.shape.numbers else ("scaling", "clip", "embedding_bins")),
        }
        return {name: value for name, value in params.items() if name not in inactive}

    def steps(self, params: Params, rows: int) -> float:
        return float(params["epochs"])

    def step_seconds(self, params: Params, rows: int) -> float:
        widths = [*_hidden(params), max(self.shape.outputs, 4)]
        later = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        inputs = self._inputs(params)
        ramps = self.shape.numbers * params.get("embedding_bins", 0)
        filled = min(2.5 * (self.shape.filled + self.shape.terms_a_row + ramps), inputs)
        products = (2 * filled * widths[0] + 3 * later) * 1.4e-11
        elementwise = (sum(widths) + filled) * 4e-10 + 2e-8
        update = (inputs * widths[0] + later) * 2.5e-10 + 1e-6
        return float(rows * (products + elementwise + update / _batch_size(rows)))

    def setup_seconds(self, params: Params, rows: int) -> float:
        bins = 0 if self.shape.is_large else self._affordable_bins(params.get("embedding_bins", 0), rows)
        ramps = self.shape.numbers * bins
        return rows * ((self.shape.filled + self.shape.terms_a_row) * 2e-8 + ramps * 3e-9)

    def learner(self, problem: Problem) -> Learner:
        from fleetfit.learners.net import NetLearner  # A search of trees alone does without the net engine.

        return NetLearner(problem, {"device": "cpu"})

    def fit_params(self, params: Params) -> Params:
        hidden = _hidden(params)
        params = {name: value for name, value in params.items() if name not in ("depth", "width")}
        # Patience is long, since much of the gain comes late, as the learning rate falls.
        epochs = params["epochs"]
        return params | {
            "hidden": hidden,
            "patience": 4 + epochs // 3,
            "averaging": epochs / 16,
            "optimizer": "adamw",
            "schedule": "warmup_cosine",
            "precision": "mixed",
            "batch_size": _batch_size(self.shape.rows),
            **({"max_terms": _max_terms(self.shape.rows)} if self.shape.terms else {}),
            **({} if self.shape.is_classification else self.shape.loss.net_params()),
        }

    def for_all_rows(self, params: Params) -> tuple[Params, float]:
        bins = params.get("embedding_bins", 0)
        if self.shape.rows * self.shape.numbers * bins > 2 * _MAX_ENCODED_CELLS:
            params = params | {"embedding_bins": self._affordable_bins(bins, self.shape.rows)}
        return params, 1.0

    def _inputs(self, params: Params) -> int:
        terms = min(self.shape.terms, _max_terms(self.shape.rows))
        return int(self.shape.inputs + terms + self.shape.numbers * params.get("embedding_bins", 0))

    def _affordable_bins(self, bins: int, rows: int) -> int:
        most = min(_MAX_EMBEDDED_INPUTS, _MAX_ENCODED_CELLS / rows) / max(self.shape.numbers, 1)
        most = min(most, rows / _MIN_ROWS_A_BIN)
        return next(
            (each for each in (bins, 48, 16, 8, 4) if each <= min(bins, most) and self.shape.numbers), 0
        )


def _hidden(params: Params) -> tuple[int, ...]:
    return tuple(params["width"] for _ in range(params["depth"]))


def _batch_size(rows: int) -> int:
    return 32 if rows < 1500 else 64 if rows < 6000 else 128 if rows < 100_000 else 256


def _max_terms(rows: int) -> int:
    """Each takes a row of weights in every fold's net."""
    return min(max(rows // 4, 6000), 50_000)


def _enough_epochs(rows: int) -> int:
    """Below this, a narrower net that trains for longer does better."""
    return max(4, min(24, round(3000 / math.sqrt(rows))))


def _narrower(width: int) -> int:
    return next(each for each in (768, 512, 384, 256, 192, 128, 96, 64, 48, _NARROWEST) if each < width)
