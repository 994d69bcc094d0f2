import numpy as np
import pandas as pd
import pytest

from fleetfit.data.roles import infer_task


def uses(result):
    return {each["name"]: (each["type"], each["role"]) for each in result["columns"]}


def test_types_roles_and_task(fleetfit, shops):
    result = fleetfit("inspect shops.csv --target busy --group chain --json").json
    assert uses(result) == {
        "id": ("number", "dropped"),
        "size": ("number", "feature"),
        "town": ("category", "feature"),
        "zip": ("category", "feature"),
        "opened": ("date", "feature"),
        "chain": ("number", "group"),
        "country": ("category", "dropped"),
        "sales": ("number", "feature"),
        "busy": ("category", "target"),
    }
    assert result["task"] == "classification"
    assert ["'sales' alone nearly gives the target" in each for each in result["warnings"]] == [True]


def test_options_override_each_guess(fleetfit, shops):
    line = (
        "inspect shops.csv --target chain --task classification --keep id --categorical size --drop town,zip"
    )
    result = fleetfit(f"{line} --json").json
    assert result["task"] == "classification"
    assert [uses(result)[name][1] for name in ("id", "town", "zip")] == ["feature", "dropped", "dropped"]
    assert uses(result)["size"] == ("category", "feature")


def test_rows_with_no_target_are_counted(fleetfit, shops):
    shops.loc[:2, "busy"] = [None, "?", "n/a"]
    shops.to_csv("shops.csv", index=False)
    assert "3 of the rows in shops.csv have no target" in fleetfit("inspect shops.csv --target busy").out


def test_a_files_control_codes_do_not_reach_the_terminal(fleetfit, shops):
    shops.rename(columns={"town": "\x1b[2Jtown"}).to_csv("shops.csv", index=False)
    assert "?[2Jtown" in fleetfit("inspect shops.csv").out


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("breed", RANDOM.integers(0, 3, 200), "classification"),
        ("letter", RANDOM.integers(1, 27, 2000), "classification"),
        ("label", RANDOM.zipf(1.5, 2000).clip(max=60), "classification"),
        ("age", RANDOM.normal(44, 4, 2000).round(), "regression"),
        ("age", RANDOM.normal(44, 2, 30).round(), "regression"),
        ("visits", RANDOM.poisson(6, 2000), "regression"),
        ("stars", RANDOM.integers(2, 11, 2000) / 2, "regression"),
    ],
)
def test_whole_numbers_are_classes_or_quantities(name, values, task):
    assert infer_task(name, pd.Series(values))[0] == task


def test_real_targets(fleetfit, shared_data, monkeypatch):
    monkeypatch.chdir(shared_data)
    assert fleetfit("inspect dog_data.csv --target breed --json").json["task"] == "classification"
    assert fleetfit("inspect jh-simple-dataset.csv --target age --json").json["task"] == "regression"
