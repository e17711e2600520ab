"""Thread pools and limits on their size.

Kernels and SQLite release the GIL, so plain threads are enough. numba's own `parallel=True` takes several
times longer to compile, and worker processes could outlive a killed parent.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:  # every command reads the core count, and these take 15 ms to import
    from concurrent.futures import Future

    from threadpoolctl import ThreadpoolController

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_thread_limits: list[int] = []
_blas_lock = threading.Lock()
_blas_limit_depth = 0
_blas_limits = ExitStack()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_thread_limits.clear)
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


def list_cgroup_directories(controller: str) -> list[Path]:
    """Return the directories of this process's cgroups (v1 or v2) for `controller`, and those of their ancestors."""
    directories = []
    with suppress(OSError):  # not Linux
        for _, controllers, group in (line.split(":", 2) for line in CGROUP_MEMBERSHIP.read_text().splitlines()):
            if not controllers or controller in controllers.split(","):
                path, root = PurePosixPath(group.lstrip("/")), CGROUP_ROOT / (controllers and controller)
                directories += [root / ancestor for ancestor in (path, *path.parents)]
    return directories


@cache
def _read_cpu_quotas() -> list[int]:
    """Return the CPU quotas of this process's cgroups, in cores rounded up. joblib reads only the root cgroup's."""
    quotas = []
    for directory in list_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the file is missing, or contains "max"
                quota, period = (int(value) for name in names for value in (directory / name).read_text().split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


def get_core_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, or else the cores that the process's affinity and CPU quota allow."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or min([os.process_cpu_count() or 1, *_read_cpu_quotas()]))


def get_thread_count() -> int:
    """Return the default size of a thread pool: one thread per core, or fewer inside `limit_threads`."""
    return min([get_core_count(), *_thread_limits])


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Cap `get_thread_count` at `max_threads` during the block: in all threads, since tasks start pools themselves."""
    _thread_limits.append(max_threads)
    try:
        yield
    finally:
        with suppress(ValueError):  # in a forked child
            _thread_limits.remove(max_threads)


@lru_cache(1)
def _get_threadpool_controller(_module_count: int) -> ThreadpoolController:
    """Find the loaded BLAS libraries. The cache key changes with any import, which may have loaded another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every loaded BLAS to one thread, until the last such block of any thread has ended."""
    global _blas_limit_depth
    with _blas_lock:
        blas = _get_threadpool_controller(len(sys.modules)).select(user_api="blas")
        if any(library["num_threads"] != 1 for library in blas.info()):
            _blas_limits.enter_context(blas.limit(limits=1))
        _blas_limit_depth += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limit_depth -= 1
            if not _blas_limit_depth:
                _blas_limits.close()


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int | None = None) -> Iterator[R]:
    """Yield `function(item)` in order, from a pool of `thread_count` threads that reads one item ahead per thread."""
    from concurrent.futures import ThreadPoolExecutor

    thread_count = thread_count or get_thread_count()
    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=thread_count)


def map_row_chunks[R](function: Callable[[slice], R], row_count: int, chunk_size: int) -> list[R]:
    """Call `function` in parallel on consecutive slices of `chunk_size` rows, and return its results in order."""
    chunks = [slice(start, min(start + chunk_size, row_count)) for start in range(0, max(row_count, 1), chunk_size)]
    return [function(chunks[0])] if len(chunks) == 1 else list(map_parallel(function, chunks))


@contextmanager
def run_in_background[R](function: Callable[[], R]) -> Iterator[Future[R]]:
    """Run `function` on another thread during the block, and yield its future. With a limit of 1, it finishes first."""
    from concurrent.futures import ThreadPoolExecutor

    with limit_blas_threads(), ThreadPoolExecutor(1) as executor:
        future = executor.submit(function)
        if get_thread_count() == 1:
            future.result()
        yield future


def prefetch_iterator[T](items: Iterator[T]) -> Generator[T]:
    """Yield `items`, producing the next one on another thread while the caller uses the current one."""
    from concurrent.futures import Future
    from queue import SimpleQueue

    sentinel = object()
    requests: SimpleQueue[Future[object] | None] = SimpleQueue()

    def produce_items() -> None:
        while request := requests.get():
            try:
                request.set_result(next(items, sentinel))
            except BaseException as error:
                request.set_exception(error)

    # An executor's thread would keep the process from ending while it waits for stdin.
    threading.Thread(target=produce_items, daemon=True).start()
    try:
        future: Future[object] = Future()
        requests.put(future)
        while (item := future.result()) is not sentinel:
            requests.put(future := Future())
            yield cast(T, item)
    finally:
        requests.put(None)
