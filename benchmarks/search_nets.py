"""Trials a second on a small table: `SearchCV` beside Optuna + PyTorch, one core each.

Both train the same random candidates on five folds and stop early by one rule. The peer runs fewer trials.

    python benchmarks/search_nets.py
"""

import argparse
import time

import numpy as np
import optuna
import pandas as pd
import torch
from harness import add_data_argument, print_table
from sklearn.model_selection import KFold

from fleetfit import Float, Layers, NetRegressor, SearchCV

EPOCHS, PATIENCE, BATCH_SIZE = 100, 5, 32
ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh, "selu": torch.nn.SELU}
SPACE = {
    "hidden": Layers(depth=(1, 3), width=(8, 64)),
    "learning_rate": Float(1e-4, 1e-1, log=True),
    "dropout": Float(0, 0.3),
    "activation": list(ACTIVATIONS),
}
FOLDS = KFold(5, shuffle=True, random_state=0)


def ours(X, y, n_trials, prune):
    net = NetRegressor(
        epochs=EPOCHS, patience=PATIENCE, min_delta=0, batch_size=BATCH_SIZE, schedule="constant"
    )
    net.set_params(init="torch", averaging=0, embedding_bins=0)
    options = {"n_trials": n_trials, "cv": FOLDS, "scoring": "rmse", "n_jobs": 1, "random_state": 0}
    search = SearchCV(net, SPACE, sampler="random", prune=prune, refit=False, **options).fit(X, y)
    epochs = [sum(fold.step for fold in trial.folds) for trial in search.record_.trials]
    return search.seconds_, -search.best_score_, np.mean(epochs), search.cv_results_["params"]


def torch_folds(X, y):
    """One-hot, median fill and z-scores, made once for all trials."""
    table = pd.get_dummies(X, dtype=float)
    numbers = list(X.select_dtypes("number"))
    for train, held in FOLDS.split(table):
        filled = table.fillna(table.iloc[train].median())
        seen = filled.iloc[train][numbers]
        filled[numbers] = (filled[numbers] - seen.mean()) / seen.std()
        inputs = torch.tensor(filled.to_numpy(np.float32))
        mean, scale = y.iloc[train].mean(), y.iloc[train].std()
        targets = torch.tensor(((y - mean) / scale).to_numpy(np.float32))[:, None]
        yield inputs[train], targets[train], inputs[held], targets[held], scale


def torch_fit(params, inputs, targets, held_inputs, held_targets, scale):
    """The best held RMSE, and the epochs trained."""
    layers, width = [], inputs.shape[1]
    for units in params["hidden"]:
        layers += [
            torch.nn.Linear(width, units),
            ACTIVATIONS[params["activation"]](),
            torch.nn.Dropout(params["dropout"]),
        ]
        width = units
    net = torch.nn.Sequential(*layers, torch.nn.Linear(width, 1))
    optimizer = torch.optim.Adam(net.parameters(), params["learning_rate"], fused=True)
    losses = []
    while len(losses) < EPOCHS and (not losses or len(losses) - 1 - np.argmin(losses) < PATIENCE):
        net.train()
        for rows in torch.randperm(len(inputs)).split(BATCH_SIZE):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(net(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            losses.append(torch.nn.functional.mse_loss(net.eval()(held_inputs), held_targets).item())
    return scale * min(losses) ** 0.5, len(losses)


def peer(X, y, candidates):
    """On the first of our own candidates."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    folds, epochs = list(torch_folds(X, y)), []
    torch_fit(candidates[0], *(part[:2] for part in folds[0][:4]), 1)  # PyTorch's imports are not timed

    def objective(trial):
        params = candidates[trial.suggest_int("candidate", 0, len(candidates) - 1)]
        errors, lengths = zip(*(torch_fit(params, *fold) for fold in folds), strict=True)
        epochs.append(sum(lengths))
        return np.mean(errors)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for index in range(len(candidates)):
        study.enqueue_trial({"candidate": index})
    start = time.perf_counter()
    study.optimize(objective, len(candidates))
    return time.perf_counter() - start, study.best_value, np.mean(epochs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--peer-trials", type=int, default=10)
    args = parser.parse_args()
    table = pd.read_csv(args.data / "jh-simple-dataset.csv")
    X, y = table.drop(columns=["id", "age"]), table["age"]
    *raced, candidates = ours(X, y, args.trials, prune=True)
    runs = [
        ("Optuna + PyTorch", args.peer_trials, *peer(X, y, candidates[: args.peer_trials])),
        ("fleetfit, prune=False", args.trials, *ours(X, y, args.trials, prune=False)[:3]),
        ("fleetfit", args.trials, *raced),
    ]
    peer_rate = runs[0][1] / runs[0][2]
    print_table(
        ["Search", "Trials", "Seconds", "Best RMSE", "Epochs a trial", "Trials a second", "Times faster"],
        [(*run, run[1] / run[2], run[1] / run[2] / peer_rate) for run in runs],
    )


if __name__ == "__main__":
    main()
