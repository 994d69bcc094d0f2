"""Turn the results of `auto.py` into a table for each split.

python benchmarks/auto_summary.py results.jsonl
"""

import argparse
from pathlib import Path

import pandas as pd
from auto_tables import suite_tables
from harness import add_data_argument, print_table


def print_split(results: pd.DataFrame, peers: pd.DataFrame) -> None:
    ours = results[results.tool == "fleetfit"]
    losses = (
        ours.pivot(index="table", columns="limit", values="loss").reindex(peers.index).dropna().iloc[:, ::-1]
    )
    peers, longest = peers.loc[losses.index], ours[ours.limit == losses.columns[0]].set_index("table")
    behind = losses.iloc[:, 0] / peers.min(axis=1) - 1
    print_table(
        [
            "Table",
            *(f"fleetfit, {limit:g} s" for limit in losses),
            "AutoGluon, 120 s",
            "Best peer",
            "Over it",
            "ms a row",
        ],
        (
            [
                name,
                *row,
                peers.autogluon[name],
                peers.loc[name].min(),
                f"{behind[name]:+.1%}",
                f"{longest.ms_a_row[name]:.3f}",
            ]
            for name, row in losses.iterrows()
        ),
    )
    for limit, own in losses.items():
        longest_run = ours.seconds[ours.limit == limit].max()
        print(
            f"At {limit:g} s, the median over AutoGluon is {(own / peers.autogluon).median():.3f}.", end=" "
        )
        print(f"The longest run took {longest_run:.1f} s.")
    print(f"Over 3% behind: {(behind > 0.03).sum()}. Median ms a row: {longest.ms_a_row.median():.3f}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+")
    add_data_argument(parser)
    args = parser.parse_args()
    results = pd.concat(pd.read_json(path, lines=True, precise_float=True) for path in args.results)
    recorded = pd.DataFrame(suite_tables(args.data)).T[["autogluon", "best_peer"]].astype(float)
    for seed, own in results.groupby("seed", dropna=False):
        print("The suite's splits\n" if pd.isna(seed) else f"The split of seed {seed:g}\n")
        measured = own[own.tool != "fleetfit"].pivot(index="table", columns="tool", values="loss")
        print_split(own, recorded if pd.isna(seed) else measured)


if __name__ == "__main__":
    main()
