import json
import math
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from fleetfit import Choice, Float, Int, Layers
from fleetfit.errors import InputError
from fleetfit.search.range_forms import as_range
from fleetfit.search.space import Space

units = st.floats(0, 1)


@st.composite
def scalars(draw):
    low = draw(st.integers(1, 50))
    high = low + draw(st.integers(0, 500))
    return draw(
        st.sampled_from(
            [
                Float(-low / 7, high / 7),
                Float(low * 1e-6, high, log=True),
                Float(-low / 10, high / 10, step=0.1),
                Int(-low, high, step=draw(st.integers(1, 9))),
                Int(low, high, log=True),
                Choice([1, 1.0, True, None, "a", (2, 3)]),
                as_range(stats.binom(high, 0.3)),
                as_range(stats.norm(low, high)),
            ]
        )
    )


@given(scalars(), units)
def test_a_value_lies_in_its_range_and_maps_back_to_itself(values, unit):
    value = json.loads(json.dumps(values.from_unit(unit)))
    assert value in values
    again = values.from_unit(values.to_unit(value))
    assert again == (pytest.approx(value, rel=1e-4, abs=1e-9) if values.size == math.inf else value)
    assert type(again) is type(value)


@given(st.integers(0, 2), st.integers(0, 2), st.integers(1, 3), st.booleans())
def test_layers_list_as_many_points_as_they_count(shallowest, more, widths, same_width):
    layers = Layers((shallowest, shallowest + more), (4, 3 + widths), same_width=same_width)
    points = list(layers.points())
    assert len({tuple(point) for point in points}) == len(points) == layers.size
    assert all(point in layers for point in points)


def test_a_log_scale_gives_each_decade_the_same_share():
    grid = (np.arange(3000) + 0.5) / 3000
    floats = [Float(1e-3, 1, log=True).from_unit(unit) for unit in grid]
    assert np.histogram(floats, [1e-3, 1e-2, 1e-1, 1])[0].tolist() == [1000] * 3
    whole = [Int(10, 10_000, log=True).from_unit(unit) for unit in grid]
    assert np.histogram(whole, [10, 100, 1000, 10_001])[0] == pytest.approx([1000] * 3, rel=0.02)
    assert min(whole) == 10


def test_steps_give_the_numbers_that_a_person_would_write():
    assert list(Float(-0.3, 0.3, step=0.1).points()) == [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (stats.loguniform(1e-3, 10), Float(1e-3, 10, log=True)),
        (stats.uniform(2, 3), Float(2, 5)),
        (stats.randint(1, 6), Int(1, 5)),
        (range(2, 11, 2), Int(2, 10, step=2)),
        (np.array([1, 2]), Choice(1, 2)),
        (FloatDistribution(0.1, 1, log=True), Float(0.1, 1, log=True)),
        (IntDistribution(0, 10, step=5), Int(0, 10, step=5)),
        (CategoricalDistribution(["a", None]), Choice(["a", None])),
    ],
)
def test_other_libraries_forms(given, meant):
    assert as_range(given).describe() == meant.describe()


def test_scipy_distributions_keep_their_shape():
    assert as_range(stats.expon(scale=2)).from_unit(0.5) == pytest.approx(2 * math.log(2))
    assert as_range(stats.Normal(mu=3, sigma=1)).from_unit(0.5) == pytest.approx(3)
    assert list(as_range(stats.rv_discrete(values=([1, 50], [0.5, 0.5]))).points()) == [1, 50]
    assert as_range(stats.rv_discrete(values=([1, 50], [0.5, 0.5]))).size == 2


def test_a_config_files_tables():
    config = tomllib.loads("""
        hidden = { depth = [5, 70], width = [4, 10] }
        learning_rate = { low = 1e-4, high = 1e-1, log = true }
        batch_size = { low = 8, high = 512, log = true }
        activation = ["relu", "tanh"]
    """)
    in_python = {
        "hidden": Layers(depth=(5, 70), width=(4, 10)),
        "learning_rate": Float(1e-4, 1e-1, log=True),
        "batch_size": Int(8, 512, log=True),
        "activation": ["relu", "tanh"],
    }
    assert Space(config).describe() == Space(in_python).describe()


def test_objects_are_recorded_as_labels_and_found_again_in_another_space():
    def space():
        return Space({"model": [Ridge(), SVR(C=2.0)], "shape": [(1, 2)], "f": [lambda x: 1, lambda x: 2]})

    record = json.loads(json.dumps(space().at([0.9, 0.5, 0.9])))
    params = space().params(record)
    assert record["model"] == "SVR(C=2.0)"
    assert (params["model"].C, params["shape"], params["f"](0)) == (2.0, (1, 2), 2)


def test_only_active_parameters_are_reported():
    space = Space(
        [{"kernel": ["rbf"], "gamma": Float(0.1, 1)}, {"kernel": ["linear"], "hidden": Layers((1, 3), 8)}]
    )
    assert space.at([0.0] * len(space.axes)) == {"kernel": "rbf", "gamma": 0.1}
    assert space.at([0.5] * len(space.axes)) == {"kernel": "linear", "hidden": [8, 8]}
    assert {"kernel": "linear", "gamma": 0.5} not in space


def test_sizes():
    assert Space({}).size == 1
    assert Space([{"a": [1, 2, 2], "b": Int(1, 3)}, {"c": Layers((1, 2), (1, 3))}]).size == 6 + 12
    assert Space({"hidden": Layers((1, 900), (1, 999)), "rate": Float(0, 1)}).size == math.inf


def test_ranges_survive_scikit_learns_clone():
    given = {"a": Choice([Ridge(), "x"]), "b": Layers((1, 2), (3, 4)), "c": Int(1, 2)}
    assert Space(clone(given, safe=False)).describe() == Space(given).describe()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"low": 2, "high": 1}, "low is above high"),
        ({"low": 0.0, "high": 1.0, "log": True}, "log scale needs low above 0"),
        ({"low": 0.0, "high": math.inf}, "finite numbers"),
        ({"low": "1e-3", "high": 1}, "finite numbers"),
        ({"low": 1, "high": 9, "step": 0}, "step must be"),
        ({"low": 1, "hihg": 2}, "Did you mean 'high'"),
        ({"low": 1}, "needs both 'low' and 'high'"),
        ({"depth": [1, 2], "width": [0, 4]}, "width must be a whole number from 1 up"),
        ({"depth": [1, 10**6], "width": 4}, "depth can be 1000 at most"),
        ([], "at least one value"),
        ("relu", r"such as \['relu'\]"),
        (stats.norm(0, -1), "arguments are not valid"),
        (stats.norm([0, 1], 1), "one value for each"),
    ],
)
def test_a_bad_range_is_refused_by_name(given, cause):
    with pytest.raises(InputError, match=f"Parameter 'x'.*{cause}"):
        Space({"x": given})


@pytest.mark.parametrize("given", [None, [], "abc", [[1]], {1: [2]}])
def test_a_bad_space_is_refused(given):
    with pytest.raises(InputError, match=r"space is a dict|must be text"):
        Space(given)
