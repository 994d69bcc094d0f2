"""Test losses of ideas for stronger nets, each over that of the net that it would replace.

python benchmarks/net_ideas.py

Nets have three layers of 128 units and train for 32 epochs. The engine cannot learn an embedding, so that
one is tried in PyTorch, beside the piecewise-linear embedding in PyTorch.
"""

import argparse

import numpy as np
import torch
from auto_tables import load_split
from harness import add_data_argument, print_table
from scipy.stats import gmean
from torch import nn

from fleetfit import NetClassifier, NetRegressor
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.schema import Schema

TABLES = (
    "airfoil",
    "students_dropout",
    "online_shoppers",
    "magic_telescope",
    "pol",
    "letter",
    "king_county_houses",
)
EPOCHS, BATCH, RATE, DECAY, MEMBERS = 32, 128, 0.005, 0.05, 4
NET = {
    "hidden": (128,) * 3,
    "activation": "silu",
    "optimizer": "adamw",
    "learning_rate": RATE,
    "weight_decay": DECAY,
    "batch_size": BATCH,
    "preprocess": None,
}


class Rows:
    """Training, validation and test rows, with a standardised target."""

    def __init__(self, split):
        schema, table = Schema.learn(split.X)
        n, table, y = (
            len(table),
            table.followed_by(schema.transform(split.X_test)),
            np.append(split.y, split.y_test),
        )
        self.train, self.val, self.test = np.split(np.arange(len(y)), [n * 85 // 100, n])
        self.split, self.n_numbers, self.y = (
            split,
            table.numbers.shape[1],
            y if split.n_classes else (y - y.mean()) / y.std(),
        )
        self.plain, self.binned = (
            Encoder.learn(table, self.train, EncodingOptions("auto", "robust", 3.0, bins)).to_dense(table)
            for bins in (0, 16)
        )

    def net(self, **params):
        return (NetClassifier if self.split.n_classes else NetRegressor)(**NET | params)

    def outputs(self, net):
        return (net.predict_proba if self.split.n_classes else net.predict)(self.binned)

    def loss(self, outputs, rows):
        return self.split.loss(self.y[rows], outputs[rows])

    def at_best_epoch(self, by_epoch):
        return min(by_epoch, key=lambda outputs: self.loss(outputs, self.val))


def with_beta2(rows, beta2):
    net = rows.net(epochs=EPOCHS, schedule="warmup_cosine", averaging=2, beta2=beta2, random_state=0)
    net.fit(rows.binned[rows.train], rows.y[rows.train], X_val=rows.binned[rows.val], y_val=rows.y[rows.val])
    return rows.loss(rows.outputs(net), rows.test)


def joint_over_separate_stopping(rows):
    nets = [rows.net(averaging=2, beta2=0.95, random_state=seed) for seed in range(MEMBERS)]
    X, y = rows.binned[rows.train], rows.y[rows.train]
    by_net = np.array([[rows.outputs(net.partial_fit(X, y)) for _ in range(EPOCHS)] for net in nets])
    separate = np.mean([rows.at_best_epoch(each) for each in by_net], axis=0)
    return rows.loss(rows.at_best_epoch(by_net.mean(axis=0)), rows.test) / rows.loss(separate, rows.test)


class Periodic(nn.Module):
    """Adds four inputs for each of the first columns, from 16 waves whose frequencies and mix are learned."""

    def __init__(self, count):
        super().__init__()
        starts = torch.randn(count, 16) * 2, torch.rand(count, 16) * 6.28, torch.randn(count, 16, 4) / 4
        self.frequencies, self.phases, self.mix = map(nn.Parameter, starts)

    def forward(self, inputs):
        waves = torch.cos(inputs[:, : len(self.mix), None] * self.frequencies + self.phases)
        return torch.cat([inputs, torch.einsum("bcw,cwe->bce", waves, self.mix).flatten(1)], 1)


def in_pytorch(rows, is_learned):
    torch.manual_seed(0)
    n_classes, X = rows.split.n_classes, torch.tensor(rows.plain if is_learned else rows.binned)
    y = torch.tensor(rows.y) if n_classes else torch.tensor(rows.y).float()[:, None]
    widths = (X.shape[1] + 4 * rows.n_numbers * is_learned, 128, 128)
    hidden = (layer for width in widths for layer in (nn.Linear(width, 128), nn.SiLU()))
    net = nn.Sequential(
        Periodic(rows.n_numbers) if is_learned else nn.Identity(), *hidden, nn.Linear(128, n_classes or 1)
    )
    optimizer, by_epoch = torch.optim.AdamW(net.parameters(), RATE, (0.9, 0.95), weight_decay=DECAY), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(rows.train)).split(BATCH):
            optimizer.zero_grad()
            (nn.functional.cross_entropy if n_classes else nn.functional.mse_loss)(
                net(X[batch]), y[batch]
            ).backward()
            optimizer.step()
        schedule.step()
        outputs = net(X).detach()
        by_epoch.append((outputs.softmax(1) if n_classes else outputs[:, 0]).numpy())
    return rows.loss(rows.at_best_epoch(by_epoch), rows.test)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_data_argument(parser)
    data, ratios = parser.parse_args().data, {}
    torch.set_num_threads(1)
    for table in TABLES:
        rows = Rows(load_split(data, table))
        beta2 = with_beta2(rows, 0.95) / with_beta2(rows, 0.999)
        ratios[table] = (
            beta2,
            in_pytorch(rows, True) / in_pytorch(rows, False),
            joint_over_separate_stopping(rows),
        )
    ratios |= {
        "Geometric mean": gmean(list(ratios.values())),
        "Median": np.median(list(ratios.values()), axis=0),
    }
    header = ["Table", "beta2 of 0.95", "Learned periodic embedding", "Joint stopping"]
    print_table(header, ([name, *(f"{each - 1:+.1%}" for each in row)] for name, row in ratios.items()))


if __name__ == "__main__":
    main()
