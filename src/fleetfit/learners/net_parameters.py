"""The parameters of the net classifier and regressor."""

import os
from collections.abc import Sequence
from typing import Any

from sklearn.base import BaseEstimator

from fleetfit.data.roles import Requested


class NetParameters(BaseEstimator):
    """A feed-forward net that takes arrays, sparse matrices or raw data frames.

    Parameters
    ----------
    hidden : tuple of int, default=(128, 128)
        The width of each hidden layer. `()` gives a linear model.
    activation : str, default="relu"
        relu, elu, selu, tanh, sigmoid, hard_sigmoid, softplus, softsign, linear, leaky_relu, gelu,
        silu or mish.
    optimizer : str, default="adam"
        sgd, adam, adamw, adamax, nadam, adagrad, adadelta or rmsprop, with the formulas of `torch.optim`.
    learning_rate : float, default=None
        None is 0.01 for sgd and adagrad, 1 for adadelta, 0.002 for adamax and nadam, and otherwise 0.001.
    momentum : float, default=0
        For sgd.
    beta2 : float, default=0.999
        For adam, adamw, adamax and nadam: how much of the average of squared gradients each step keeps.
    weight_decay : float, default=0
        On weights and biases, as in `torch.optim`. It is decoupled under adamw.
    dropout : float or tuple of float, default=0
        One rate for all hidden layers, or one for each.
    batch_size : int or "auto", default="auto"
        "auto" gives about 32 steps an epoch, with batches of 8 to 256 rows (1,024 for over 8,192 inputs).
    epochs : int, default=200
        The most passes over the rows.
    schedule : {"constant", "cosine", "linear", "exponential", "warmup_cosine"}, default="constant"
        How the learning rate changes. A schedule stretches over `epochs`.
    init : str or list of (weights, bias), default="auto"
        auto, he, glorot, torch, truncated_normal, or arrays with weights shaped inputs × outputs.
        "auto" starts deep, narrow nets near the identity.
    init_std : float, default=0.1
        The standard deviation of truncated_normal.
    init_bias : float, default=0
        A constant added to the biases of any named `init`.
    patience : int or None, default=16
        Stop after this many epochs without a better validation loss, and restore the best weights.
        With None every epoch runs and no rows are held back.
    min_delta : float, default=0
        The least fall in validation loss that counts as better.
    validation_fraction : float, default=0.1
        The share of rows held back for early stopping, unless `fit` is given `X_val`.
    shuffle : bool, default=True
        Whether the rows come in a new order each epoch.
    preprocess : "auto" or None, default="auto"
        "auto" learns categories, missing values and the scale of inputs and target from the training rows.
        None takes inputs and target as given.
    scaling : {"standard", "robust"}, default="standard"
        Scale numbers by mean and standard deviation, or by median and quartiles.
    clip : float, default=None
        Bend each scaled number `x` to `x / sqrt(1 + (x / clip)²)`, so that it stays within ± this value.
    embedding_bins : int, default=0
        Add a piecewise-linear embedding of each number, over this many quantile bins (1,024 at most).
    text, categorical : list of str, default=()
        Columns to learn from by their words, or as plain categories. The others are told by their values.
    max_terms : int, default=20000
        How many of the texts' commonest words and character n-grams are inputs.
    input_dropout, input_noise : float, default=0
        The share of inputs dropped, and the standard deviation of noise added to them, in training.
    label_smoothing : float, default=0
        The share of a label's weight that is spread over all classes.
    averaging : float, default=0
        Validate and predict with an exponential average of the weights over about this many epochs.
    loss : str, default="auto"
        For the regressor: squared_error (which "auto" is), absolute_error, quantile, poisson, tweedie, gamma
        or squared_log_error. The last four need a target that is never negative.
    quantile : float, default=0.5
        The one that `loss="quantile"` predicts.
    power : float, default=1.5
        That of `loss="tweedie"`, between 1 and 2.
    class_weight : dict or "balanced", default=None
        For the classifier: each class's weight in the loss.
    precision : {"float32", "mixed"}, default="float32"
        "mixed" trains wide layers with bfloat16 products where the processor makes those faster (AMD's since
        Zen 4), and is float32 elsewhere. Sums, weights, the optimizer and predictions stay in float32.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where to train. "auto" is the CPU.
    log_dir : path, default=None
        A folder for TensorBoard logs.
    n_jobs : int, default=None
        Cores for this one net; -1 is all. None trains on one, and predicts on as many as NumPy uses.
        In a search, None lets the final fit take the search's idle cores.
        Results do not depend on it. The threads wait for each other at every step, so give it idle cores.
    random_state : int or generator, default=None
        One seed gives one result.

    Attributes
    ----------
    coefs_, intercepts_ : list of arrays
        Each layer's weights (inputs × outputs) and biases. They act on the preprocessed inputs.
        Treat them as read-only.
    history_ : dict of arrays
        `loss` and, for a classifier, `accuracy` in each epoch; with validation rows, `val_loss` and
        `val_accuracy` too. A regressor's losses are on the scaled target.
    n_epochs_, best_epoch_ : int
        The number of epochs trained, and the one whose weights were kept, counting from 1.
    """

    def __init__(
        self,
        hidden: Any = (128, 128),
        *,
        activation: str = "relu",
        optimizer: str = "adam",
        learning_rate: float | None = None,
        momentum: float = 0.0,
        beta2: float = 0.999,
        weight_decay: float = 0.0,
        dropout: Any = 0.0,
        batch_size: int | str = "auto",
        epochs: int = 200,
        schedule: str = "constant",
        init: Any = "auto",
        init_std: float = 0.1,
        init_bias: float = 0.0,
        patience: int | None = 16,
        min_delta: float = 0.0,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        preprocess: str | None = "auto",
        scaling: str = "standard",
        clip: float | None = None,
        embedding_bins: int = 0,
        text: Sequence[str] = (),
        categorical: Sequence[str] = (),
        max_terms: int = 20_000,
        input_dropout: float = 0.0,
        input_noise: float = 0.0,
        label_smoothing: float = 0.0,
        averaging: float = 0.0,
        loss: str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
        class_weight: Any = None,
        precision: str = "float32",
        device: str = "auto",
        log_dir: str | os.PathLike[str] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.beta2 = beta2
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.batch_size = batch_size
        self.epochs = epochs
        self.schedule = schedule
        self.init = init
        self.init_std = init_std
        self.init_bias = init_bias
        self.patience = patience
        self.min_delta = min_delta
        self.validation_fraction = validation_fraction
        self.shuffle = shuffle
        self.preprocess = preprocess
        self.scaling = scaling
        self.clip = clip
        self.embedding_bins = embedding_bins
        self.text = text
        self.categorical = categorical
        self.max_terms = max_terms
        self.input_dropout = input_dropout
        self.input_noise = input_noise
        self.label_smoothing = label_smoothing
        self.averaging = averaging
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.class_weight = class_weight
        self.precision = precision
        self.device = device
        self.log_dir = log_dir
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _requested(self) -> Requested:
        return Requested.of(text=self.text, categorical=self.categorical)
