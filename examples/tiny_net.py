"""What matters in a tiny net: width, activation, optimizer and epochs, one at a time."""

import numpy as np
from sklearn.base import clone
from study import argument_parser, save_picture, timed

from fleetfit import NetClassifier, read_table, sweep

parser = argument_parser(__doc__, "dog_data.csv")
parser.add_argument("--seeds", type=int, default=20)
arguments = parser.parse_args()

X = read_table(arguments.data)
y = X.pop("breed")
base = NetClassifier((10, 10), optimizer="adagrad", init="glorot", batch_size=5, epochs=30, patience=None)
factors = {
    "hidden": [(width, width) for width in range(1, 11)],
    "activation": [
        "elu",
        "hard_sigmoid",
        "linear",
        "relu",
        "selu",
        "sigmoid",
        "softplus",
        "softsign",
        "tanh",
    ],
    "optimizer": ["adadelta", "adagrad", "adam", "adamax", "nadam", "rmsprop", "sgd"],
    "epochs": [1, 2, 5, 10, 20, 30, 50, 100],
}

with timed("The sweeps"):
    result = sweep(base, factors, X[:160], y[:160], seeds=arguments.seeds, cv=0.3, random_state=0)
print(*result.findings, sep="\n")

finalists = {
    f"The best values together, {result.best_params}": result.best_params,
    "9,9 / selu / adam / 10 epochs": {
        "hidden": (9, 9),
        "activation": "selu",
        "optimizer": "adam",
        "epochs": 10,
    },
    "4,2 / relu / sgd": {"hidden": (4, 2), "optimizer": "sgd"},
}
for name, params in finalists.items():
    nets = [clone(base).set_params(**params, random_state=seed) for seed in range(arguments.seeds)]
    scores = [net.fit(X[:160], y[:160]).score(X[160:], y[160:]) for net in nets]
    print(f"{name}: test accuracy {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}")

save_picture(result.figure(), arguments.picture)
