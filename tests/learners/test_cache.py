import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fleetfit.data.table import count_bytes
from fleetfit.learners.mapped import FileCache, joined_search, write_mapped
from fleetfit.learners.memory import FoldCache, MemoryBudget, pinning


def test_threads_that_ask_together_get_one_value():
    cache = FoldCache(MemoryBudget(1000), count_bytes)
    with ThreadPoolExecutor(4) as pool:
        values = list(
            pool.map(lambda _: cache.get("fold", lambda: time.sleep(0.02) or np.zeros(1)), range(4))
        )
    assert all(value is values[0] for value in values)


def test_folds_visited_in_a_cycle_still_hit_when_only_some_fit():
    cache, built = FoldCache(MemoryBudget(3 * 80), count_bytes), []
    for fold in [0, 1, 2, 3, 4] * 2:
        cache.get(fold, lambda fold=fold: built.append(fold) or np.zeros(10))
    assert built == [0, 1, 2, 3, 4, 2, 3, 4]


def test_a_pickled_cache_is_empty():
    cache = FoldCache(MemoryBudget(1000), count_bytes)
    cache.get(0, lambda: np.zeros(1))
    assert pickle.loads(pickle.dumps(cache)).get(0, lambda: np.ones(1))[0] == 1


def test_on_large_data_a_new_entry_waits_for_one_in_use():
    cache, events = FoldCache(MemoryBudget(100, 10**9, is_tight=True), count_bytes), []
    with ThreadPoolExecutor(1) as pool:
        with pinning():
            cache.get(0, lambda: np.zeros(10))
            second = pool.submit(cache.get, 1, lambda: events.append("built") or np.zeros(10))
            time.sleep(0.05)
            events.append("released")
        second.result()
    assert (events, cache.capacity()) == (["released", "built"], 1)


def test_on_small_data_an_entry_in_use_is_kept_and_nobody_waits():
    cache = FoldCache(MemoryBudget(100), count_bytes)
    with pinning():
        first, _ = (cache.get(fold, lambda: np.zeros(10)) for fold in (0, 1))
        assert cache.get(0, list) is first


def test_a_failed_build_can_be_tried_again():
    cache = FoldCache(MemoryBudget(100), count_bytes)
    with pytest.raises(ZeroDivisionError):
        cache.get(0, lambda: 1 / 0)
    assert cache.get(0, lambda: 5) == 5


def test_a_frames_size_is_that_of_its_columns():
    frame = pd.DataFrame({"a": [1.0, 2], "b": ["x", "yy"], "c": pd.Categorical([1, 1]), "d": True})
    assert count_bytes(frame) == sum(frame[name].nbytes for name in frame)


def test_workers_share_files_which_none_can_spoil_and_which_keep_to_the_limit(tmp_path):
    write_mapped(FileCache(20_000), tmp_path / "search")
    built = []
    for fold in [0, 1, 2, 0, 2, 1]:
        with joined_search(tmp_path / "search") as cache:  # as another worker would
            rows = cache.get(fold, lambda fold=fold: built.append(fold) or np.full(1000, fold, float))
            assert (rows == fold).all()
            rows += 1
            del rows
        assert sum(file.stat().st_size for file in tmp_path.glob("*.fold")) <= 20_000
    assert built == [0, 1, 2, 1]


def test_what_cannot_be_written_to_a_file_is_still_given():
    lock = threading.Lock()
    assert FileCache(1000).get(0, lambda: lock) is lock
