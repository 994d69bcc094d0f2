"""A small convolutional net in PyTorch on MNIST: one objective, run by Optuna and by fleetfit."""

import tempfile

import optuna
import plotly.graph_objects as go
import torch
from study import argument_parser, save_picture
from torch import nn

import fleetfit
from fleetfit.io.arrays import read_arrays

parser = argument_parser(__doc__, "the folder of MNIST's IDX files")
parser.add_argument("--seconds", type=float, default=60)
parser.add_argument(
    "--rows", type=int, default=4000, help="to train on, beside a quarter as many to validate"
)
arguments = parser.parse_args()

mnist, count = read_arrays(arguments.data), arguments.rows
X, y = mnist.X[: count * 5 // 4, None] / 255, mnist.y[: count * 5 // 4]


def objective(trial):
    torch.manual_seed(trial.number)
    images, labels = torch.tensor(X, dtype=torch.float32), torch.tensor(y, dtype=torch.int64)
    layers, channels = [], 1
    for layer in range(trial.suggest_int("layers", 1, 2)):
        wider = trial.suggest_int(f"channels_{layer}", 4, 32, log=True)
        layers += [nn.Conv2d(channels, wider, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        channels = wider
    dropout = nn.Dropout(trial.suggest_float("dropout", 0, 0.5))
    net = nn.Sequential(*layers, nn.Flatten(), dropout, nn.LazyLinear(10))
    if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "adam":
        optimizer = torch.optim.Adam(net.parameters(), trial.suggest_float("adam_rate", 1e-4, 3e-2, log=True))
    else:
        optimizer = torch.optim.SGD(
            net.parameters(), trial.suggest_float("sgd_rate", 1e-3, 0.3, log=True), 0.9
        )
    for epoch in range(4):
        for batch in torch.randperm(count).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net.train()(images[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (net.eval()(images[count:]).argmax(dim=1) == labels[count:]).float().mean().item()
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


optuna.logging.set_verbosity(optuna.logging.WARNING)
with tempfile.TemporaryDirectory() as folder:
    sampler = optuna.samplers.TPESampler(seed=0)
    theirs = optuna.create_study(
        direction="maximize", storage=f"sqlite:///{folder}/study.db", sampler=sampler
    )
    theirs.optimize(objective, timeout=arguments.seconds)
    ours = fleetfit.optimize(
        objective,
        direction="maximize",
        timeout=arguments.seconds,
        n_jobs=None,
        out=f"{folder}/run",
        random_state=0,
    )
    studies = {"Optuna": theirs.trials_dataframe(), "fleetfit": ours.to_optuna().trials_dataframe()}

figure = go.Figure(layout={"xaxis_title": "Seconds", "yaxis_title": "Best validation accuracy"})
for name, trials in studies.items():
    trials = trials.sort_values("datetime_complete")
    seconds = (trials.datetime_complete - trials.datetime_start.min()).dt.total_seconds()
    best = trials.value.where(trials.state == "COMPLETE").cummax().ffill()
    pruned = (trials.state == "PRUNED").sum()
    print(f"{name}: {len(trials)} trials ({pruned} pruned) in {seconds.max():.1f} s, best {best.max():.3f}")
    figure.add_scatter(x=seconds, y=best, name=name, line_shape="hv")
save_picture(figure, arguments.picture)
