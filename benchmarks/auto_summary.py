"""Turn the results of `auto.py` into tables and a plot of loss against time.

python benchmarks/auto_summary.py results.jsonl --plot loss.html
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from harness import print_table
from scipy.stats import gmean

NAMES = {
    "optuna_lightgbm": "Optuna + LightGBM",
    "flaml": "FLAML",
    "optuna_mlp": "Optuna + MLP",
    "histogram_boosting": "Untuned boosting",
    "extra_trees": "Untuned extra trees",
}
_MOMENTS = (2, 5, 10, 15, 20)


def print_losses(losses: pd.DataFrame, ours: list[str]) -> None:
    peers = list(NAMES.values())
    behind = losses[ours[0]] / losses[peers].min(axis=1) - 1
    rows = ([table, *row, f"{behind[table]:+.1%}"] for table, row in losses[ours + peers].iterrows())
    print_table(["Table", *ours, *peers, f"{ours[0]} over the best peer"], rows)


def print_ratios(losses: pd.DataFrame, ours: list[str]) -> None:
    def change(mine: str, peer: str) -> str:
        ratios = losses[mine] / losses[peer]
        return f"{gmean(ratios) - 1:+.1%} ({ratios.median() - 1:+.1%})"

    rows = ([peer, *(change(mine, peer) for mine in ours)] for peer in NAMES.values())
    print_table(["Peer: geometric mean (median)", *ours], rows)


def print_times(results: pd.DataFrame) -> None:
    longest = results.groupby("name").seconds.max()
    print_table(["Tool", "Longest run, s"], longest.items())


def loss_at(curve: list[list[float]], moment: float) -> float:
    return next((loss for at, loss in reversed(curve) if at <= moment), np.nan)


def figure(results: pd.DataFrame, reference: pd.Series) -> go.Figure:
    """A tuner's line starts once it has a model on every split."""

    def relative(runs: pd.DataFrame, losses: pd.Series) -> float:
        return np.nan if losses.isna().any() else gmean(losses.groupby(runs.table).mean() / reference)

    ours = results[results.tool == "fleetfit"].groupby("limit")
    lines = {"fleetfit": [(limit, relative(runs, runs.loss)) for limit, runs in ours]}
    for tool in list(NAMES)[:4]:  # extra trees lie far above the others
        runs = results[results.tool == tool]
        earlier = [(at, relative(runs, runs.curve.apply(loss_at, moment=at))) for at in _MOMENTS]
        last = (runs.seconds.mean(), relative(runs, runs.loss))
        lines[NAMES[tool]] = sorted([*earlier, last])
    plot = go.Figure()
    for name, points in lines.items():
        seconds, losses = zip(*points, strict=True)
        plot.add_scatter(x=seconds, y=losses, name=name, mode="lines+markers", marker_size=8)
    return plot.update_layout(
        template="plotly_white",
        width=820,
        height=440,
        margin={"t": 20},
        xaxis={"title": "Seconds on one core", "rangemode": "tozero"},
        yaxis_title="Test loss relative to Optuna + LightGBM at 20 s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--plot", type=Path, help="an HTML file to write")
    args = parser.parse_args()

    results = pd.read_json(args.results, lines=True).query("cores == 1 and not duplicates")
    results = results[results.tool.isin(["fleetfit", *NAMES])]
    results["name"] = results.tool.map(NAMES).fillna(results.limit.map("fleetfit {:g} s".format))
    losses = results.pivot_table("loss", "table", "name", sort=False)
    ours = results[results.tool == "fleetfit"].sort_values("limit", ascending=False).name.unique().tolist()
    print_losses(losses, ours)
    print()
    print_ratios(losses, ours)
    print()
    print_times(results)
    if args.plot:
        figure(results, losses[NAMES["optuna_lightgbm"]]).write_html(args.plot)


if __name__ == "__main__":
    main()
