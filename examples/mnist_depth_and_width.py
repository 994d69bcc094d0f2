"""Depth and width on MNIST: three samplers on equal budgets, from our initialisation and from PyTorch's."""

from itertools import product
from pathlib import Path

import pandas as pd
import plotly.express as px
from study import argument_parser, save_picture

from fleetfit import Layers, NetClassifier, SearchCV
from fleetfit.io.arrays import read_arrays

parser = argument_parser(__doc__, "the folder of MNIST's IDX files")
parser.add_argument("--seconds", type=float, default=30, help="for each search")
parser.add_argument("--trials", type=int, help="a further limit on each search")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
parser.add_argument("--samplers", nargs="+", default=["random", "tpe", "de"])
parser.add_argument("--inits", nargs="+", default=["auto", "torch"])
parser.add_argument("--results", type=Path, default=Path("depth-and-width.csv"), help="rows are added to it")
arguments = parser.parse_args()

mnist = read_arrays(arguments.data)
space = {"hidden": Layers(depth=(5, 70), width=(4, 10))}
limits = {"timeout": arguments.seconds, "n_trials": arguments.trials}
for seed, init, sampler in product(arguments.seeds, arguments.inits, arguments.samplers):
    net = NetClassifier(init=init, learning_rate=0.001, batch_size=10, epochs=arguments.epochs, patience=5)
    search = SearchCV(net, space, sampler=sampler, **limits, cv=0.1, random_state=seed).fit(mnist.X, mnist.y)
    row = {"seconds": arguments.seconds, "init": init, "sampler": sampler, "seed": seed}
    row |= {"trials": len(search.trials_), "layers": len(search.best_params_["hidden"])}
    row["test accuracy"] = search.score(mnist.test.X, mnist.test.y)
    pd.DataFrame([row]).to_csv(
        arguments.results, mode="a", header=not arguments.results.exists(), index=False
    )

results = pd.read_csv(arguments.results).query("seconds == @arguments.seconds")
print(results.to_string(index=False))
figure = px.strip(results, x="sampler", y="test accuracy", color="init").update_traces(marker_size=11)
for accuracy, sampler in ((0.839, "TPE"), (0.114, "random")):
    label = {"annotation_text": f"published, {sampler}, 1,500 s", "annotation_position": "bottom left"}
    figure.add_hline(accuracy, line_dash="dot", line_width=1, **label)
save_picture(figure, arguments.picture)
