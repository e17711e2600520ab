import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sdrindex.parallel import get_thread_count, limit_blas_threads, limit_threads, map_parallel, prefetch_iterator


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_gets_its_threads_back_when_the_last_of_overlapping_blocks_ends():
    import numpy  # noqa: F401 - it loads a BLAS

    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2, "blas"):
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == {2}


def test_prefetched_items_come_in_order_and_then_their_error():
    def generate_items():
        yield from [threading.get_ident(), None, 2]
        raise ValueError("broken")

    prefetched = prefetch_iterator(generate_items())
    assert next(prefetched) != threading.get_ident() and [next(prefetched), next(prefetched)] == [None, 2]
    with pytest.raises(ValueError, match="broken"):
        next(prefetched)


def test_the_lowest_of_nested_thread_limits_applies_until_its_block_ends(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "16")
    with limit_threads(3):
        with limit_threads(5):
            assert get_thread_count() == 3
        assert len(set(map_parallel(lambda _: time.sleep(0.01) or threading.get_ident(), range(40)))) <= 3
    assert get_thread_count() == 16


def test_parallel_map_keeps_order_and_reads_one_item_ahead_per_thread():
    items = iter(range(100))
    results = map_parallel(lambda item: 2 * item, items, 2)
    assert [next(results), next(results)] == [0, 2]
    results.close()
    assert next(items) == 4
