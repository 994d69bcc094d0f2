from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetfit.automl.allocation import Allocator
from fleetfit.automl.plateau import Plateau
from fleetfit.automl.portfolio import PORTFOLIOS
from fleetfit.automl.portfolio.boosting import UNTUNED
from fleetfit.automl.schedule import Schedule
from fleetfit.automl.shape import Shape
from fleetfit.automl.validation import plan_folds, plan_forward_folds, planned_folds
from fleetfit.data.splits import Rows
from fleetfit.records import FoldScore, Trial

SHAPE = Shape(5000, 10, 12, 12.0, 20, 2, True, is_pixels=False, is_sparse=False, is_skewed=False)


def suited_to(shape):
    return [portfolio for each in PORTFOLIOS if (portfolio := each(shape)).starts()]


def portfolios_for(rows):
    return suited_to(replace(SHAPE, rows=rows))


class EmptyPool:
    entries = ()

    def weight_of(self, family):
        return 0.0


def allocator_for(rows, timeout, loss_of=None):
    schedule = Schedule(timeout, lambda: timeout, n_workers=1, n_folds=1)
    return Allocator(portfolios_for(rows), EmptyPool(), schedule, rows, 0, loss_of)


def test_more_time_buys_more_folds_and_more_rows_a_holdout():
    def used(rows, seconds):
        return plan_folds(portfolios_for(rows), Rows.of(rows), seconds)["used"]

    assert used(20_000, 2) == 1 < used(20_000, 40) < used(20_000, 600)
    assert used(300, 2) >= 5
    assert used(1_000_000, 60) == 1


@given(st.integers(8, 300), st.integers(3, 8), st.sampled_from([0.01, 1, 1000]), st.booleans())
def test_planned_folds_keep_groups_and_time_order(n_rows, n_groups, seconds, is_ordered):
    marks = np.arange(n_rows) % n_groups
    rows = Rows.of(n_rows, **{"times" if is_ordered else "groups": marks})
    plan = plan_forward_folds(rows, 0.25) if is_ordered else plan_folds(portfolios_for(n_rows), rows, seconds)
    for train, held in planned_folds(rows, 0, plan):
        assert len(train) and len(held) and not set(marks[train]) & set(marks[held])
        assert not is_ordered or marks[train].max() < marks[held].min()


@pytest.mark.parametrize("portfolio", portfolios_for(5000), ids=lambda portfolio: portfolio.name)
def test_less_time_gives_cheaper_configurations(portfolio):
    for start in portfolio.starts():
        sizes = [portfolio.sized(start, 5000, seconds) for seconds in (1e-4, 100)]
        cheap, dear = (
            portfolio.steps(params, 5000) * portfolio.step_seconds(params, 5000) for params in sizes
        )
        assert cheap < dear or start == UNTUNED


def test_the_first_trials_on_many_rows_take_a_subset():
    sampler = allocator_for(1_000_000, 60)
    first = [sampler.ask(number) for number in range(2)]
    assert {candidate.family for candidate in first} == {"boost", "net"}
    assert first[0].share < 0.5 and all(candidate.fold_seconds < 2 for candidate in first)


def test_nets_go_first_on_a_wide_table():
    wide = replace(SHAPE, numbers=5000, columns=5000, filled=5000.0, inputs=5000)
    portfolios = suited_to(wide)
    sampler = Allocator(portfolios, EmptyPool(), Schedule(60, lambda: 60, 1, 1), 5000, 0, None)
    assert [sampler.ask(number).family for number in range(2)] == ["net", "boost"]


def test_a_long_table_gets_one_fold_one_encoding_and_no_smaller_subsets():
    portfolios = suited_to(replace(SHAPE, rows=10**7, is_large=True))
    assert plan_folds(portfolios, Rows.of(10**7), 10**5)["used"] == 1
    sampler = Allocator(portfolios[1:], EmptyPool(), Schedule(60, lambda: 60, 1, 1), 10**7, 0, None)
    nets = [sampler.ask(number) for number in range(12)]
    assert (
        len({(net.params["scaling"], net.params["clip"], net.params["embedding_bins"]) for net in nets}) == 1
    )
    assert [net.share for net in nets] == sorted(net.share for net in nets)


@pytest.mark.parametrize("better", ["boost", "net"])
def test_time_goes_to_the_family_that_does_better(better):
    sampler = allocator_for(5000, 60, lambda trial: 0.2 if trial.family == better else 0.6)
    families = []
    for number in range(30):
        candidate = sampler.ask(number)
        fold = FoldScore(0, "complete", fit_seconds=1.0, step=50, best_step=40)
        sampler.tell(Trial(number, candidate.recorded, "complete", folds=(fold,), family=candidate.family))
        families.append(candidate.family)
    assert families.count(better) >= 22
    assert len(set(families)) == 3


def test_a_small_table_with_time_to_spare_gets_repeated_folds():
    rows = Rows.of(500)
    short, long = (plan_folds(portfolios_for(500), rows, seconds) for seconds in (2, 60))
    assert "repeats" not in short and long == {"parts": 8, "used": 8, "repeats": 3}
    held = [frozenset(fold.val) for fold in planned_folds(rows, 0, long)]
    assert len(set(held)) == 24 and set(np.bincount([row for each in held for row in each])) == {3}


@pytest.mark.parametrize(
    ("gain", "n_rows", "is_reached"), [(0.0, 10**5, True), (0.01, 10**5, False), (0.01, 200, True)]
)
def test_a_plateau_is_reached_when_doubling_the_time_gains_no_more_than_chance(gain, n_rows, is_reached):
    plateau = Plateau(n_rows, is_log_loss=True)
    for seconds in np.arange(1, 41) / 2:
        plateau.note(seconds, (1 - gain) ** np.log2(seconds))
        assert seconds >= 6 or not plateau.is_reached
    assert plateau.is_reached == is_reached
