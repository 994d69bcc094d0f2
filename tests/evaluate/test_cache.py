import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fleetfit.evaluate.cache import FoldCache, count_bytes


def test_threads_that_ask_together_get_one_value():
    cache = FoldCache(1000, count_bytes)
    with ThreadPoolExecutor(4) as pool:
        values = list(
            pool.map(lambda _: cache.get("fold", lambda: time.sleep(0.02) or np.zeros(1)), range(4))
        )
    assert all(value is values[0] for value in values)


def test_folds_visited_in_a_cycle_still_hit_when_only_some_fit():
    cache, built = FoldCache(3 * 80, count_bytes), []
    for fold in [0, 1, 2, 3, 4] * 2:
        cache.get(fold, lambda fold=fold: built.append(fold) or np.zeros(10))
    assert built == [0, 1, 2, 3, 4, 2, 3, 4]


def test_a_pickled_cache_is_empty():
    cache = FoldCache(1000, count_bytes)
    cache.get(0, lambda: np.zeros(1))
    assert pickle.loads(pickle.dumps(cache)).get(0, lambda: np.ones(1))[0] == 1
