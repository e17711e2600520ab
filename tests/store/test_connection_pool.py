"""An index under forks, pickles, pools, threads and generators."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import PurePosixPath, PureWindowsPath

import joblib
import pytest

from sdrindex import Index
from sdrindex.errors import StorageError
from sdrindex.progress import ProgressBar
from sdrindex.store import connection_pool
from sdrindex.store.connection_pool import build_sqlite_uri
from sdrindex.store.database import Database

# The test runner has threads of its own.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
# The transaction exceeds the page cache, so it is in the WAL index that both processes share.
FORK_IN_TRANSACTION_SCRIPT = """
import os, sys
from sdrindex.store.database import Database, write_transaction
with Database(sys.argv[1]).open_writer("test", cache_bytes=1 << 20) as connection:
    connection.execute("CREATE TABLE spilled (data)")
    with write_transaction(connection):
        connection.executemany("INSERT INTO spilled VALUES (zeroblob(8000))", [()] * 2000)
        if not os.fork():
            sys.exit()
        assert os.wait()[1] == 0
"""


def count_articles(index):
    return index.sql("SELECT count(*) FROM articles")[0][0]


def build_texts(text_count):
    return [f"Otter number {number} swims." for number in range(text_count)]


class ForkedWorker:
    """A forked process that calls `run_in_child(pause)`. Each `pause()` blocks until the parent calls `resume`."""

    def __init__(self, run_in_child):
        self._pipe, child_pipe = FORK.Pipe()

        def report_result():
            try:
                child_pipe.send(run_in_child(lambda: child_pipe.send("paused") or child_pipe.recv()))
            except Exception as error:
                child_pipe.send(error)

        self._process = FORK.Process(target=report_result, daemon=True)
        self._process.start()

    def wait_for_pause(self):
        assert self._pipe.poll(60)
        assert self._pipe.recv() == "paused"

    def resume(self):
        self._pipe.send(None)

    def get_result(self):
        assert self._pipe.poll(60)
        result = self._pipe.recv()
        self._process.join()
        return result


@pytest.mark.parametrize("use_new_index", [True, False], ids=["new Index", "inherited Index"])
@pytest.mark.parametrize("parent_state", ["nothing", "a snapshot", "a cursor"])
def test_a_forked_worker_stores_what_it_adds_though_the_parent_closes(index, use_new_index, parent_state):
    before = count_articles(index)

    def run_in_child(pause):
        def generate_texts():
            pause()
            yield from build_texts(50)

        return (Index(index.path) if use_new_index else index).add(generate_texts()).added

    with ExitStack() as stack:
        index.most_similar("apple")
        if parent_state == "a snapshot":
            stack.enter_context(index.snapshot())
        elif parent_state == "a cursor":
            next(stack.enter_context(index.sql_rows("SELECT * FROM postings"))[1])
        worker = ForkedWorker(run_in_child)
    worker.wait_for_pause()
    index.close()
    worker.resume()
    assert worker.get_result() == 50
    assert count_articles(index) == before + 50 and index.verify().ok


def test_a_forked_worker_sees_each_later_commit(index):
    def run_in_child(pause):
        first = index.status().articles
        pause()
        return first, index.status().articles

    with index.snapshot():
        before, worker = count_articles(index), ForkedWorker(run_in_child)
    worker.wait_for_pause()
    index.close()
    index.add(build_texts(3))
    index.close()
    worker.resume()
    assert worker.get_result() == (before, before + 3)


def test_a_worker_forked_during_a_write_sees_later_commits_and_refuses_to_write(index):
    def run_in_child(pause):
        first = count_articles(index)
        pause()
        with pytest.raises(StorageError, match="forked"):
            index.add(["Lost."])
        return first, count_articles(index)

    before = count_articles(index)
    with Database(index.path).open_writer("test"):
        worker = ForkedWorker(run_in_child)
    worker.wait_for_pause()
    index.add(build_texts(3))
    worker.resume()
    assert worker.get_result() == (before, before + 3)


def test_a_forked_child_that_exits_normally_does_not_roll_back_its_parents_transaction(index):
    subprocess.run([sys.executable, "-c", FORK_IN_TRANSACTION_SCRIPT, index.path], check=True)
    assert index.sql("SELECT count(*), sum(length(data)) FROM spilled") == [(2000, 2000 * 8000)]
    assert index.verify().ok


def test_workers_forked_by_the_generator_of_an_add_can_query_without_corrupting_it(index):
    before, neighbours = count_articles(index), index.most_similar("apple")

    def generate_texts():
        yield from build_texts(20)
        assert ForkedWorker(lambda _: index.most_similar("apple")).get_result() == neighbours
        yield "A last otter."

    assert index.add(generate_texts()).added == 21
    assert count_articles(index) == before + 21 and index.verify().ok


def test_a_worker_forked_while_threads_query_can_write(index):
    before, stop = count_articles(index), threading.Event()
    index.add(["Loaded."])

    def query_until_stopped():
        while not stop.is_set():
            index.most_similar("apple")

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(query_until_stopped) for _ in range(2)]
        try:
            added = [ForkedWorker(lambda _, n=n: index.add([f"Otter {n}."]).added).get_result() for n in range(3)]
        finally:
            stop.set()
    assert [future.result() for future in futures] == [None, None]
    assert added == [1, 1, 1] and count_articles(index) == before + 4


def test_an_index_pickles_by_its_path(index, monkeypatch):
    monkeypatch.chdir(index.path.parent)
    relative = Index(index.path.name)
    neighbours = relative.most_similar("apple")
    pickled = pickle.dumps(relative)
    monkeypatch.chdir("/")
    assert len(pickled) < 200 + len(str(index.path))
    assert pickle.loads(pickled).most_similar("apple") == neighbours


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver", "joblib"])
def test_a_method_can_be_mapped_over_a_pool(sample, start_method):
    words = ["apple", "lion", "river"]
    expected = [sample.most_similar(word) for word in words]
    if start_method == "joblib":
        assert joblib.Parallel(2)(map(joblib.delayed(sample.most_similar), words)) == expected
    else:
        with multiprocessing.get_context(start_method).Pool(1) as pool:
            assert pool.map(sample.most_similar, words) == expected


def test_threads_may_share_an_index_to_read_and_write(index):
    before = count_articles(index)
    index.add(["Loaded."])
    with ThreadPoolExecutor(3) as pool:
        observed = list(pool.map(lambda n: (index.add([f"Otter {n}."]).added, count_articles(index)), range(6)))
    assert [added for added, _ in observed] == [1] * 6 and max(total for _, total in observed) == before + 7
    assert index.verify().ok


def test_writing_does_not_change_gc_settings_or_the_switch_interval(index):
    def get_interpreter_settings():
        return gc.isenabled(), gc.get_threshold(), sys.getswitchinterval()

    def generate_texts():
        yield "An otter."
        observed.append(get_interpreter_settings())

    before, observed = get_interpreter_settings(), []
    index.add(generate_texts())
    assert [*observed, get_interpreter_settings()] == [before, before]


def test_a_worker_killed_while_it_holds_the_progress_bar_lock_does_not_block_its_parent():
    def run_in_child(_):
        ProgressBar.get_lock().acquire()
        os._exit(0)

    ProgressBar(disable=True).close()
    ForkedWorker(run_in_child)._process.join()
    assert ProgressBar.get_lock().acquire(timeout=1)
    ProgressBar.get_lock().release()


def test_a_series_of_queries_shares_one_closer_thread(index, monkeypatch):
    monkeypatch.setattr(connection_pool, "IDLE_TIMEOUT_SECONDS", 60)
    closers = set()
    for _ in range(5):
        with index.snapshot():
            time.sleep(0.01)
        closers |= {thread for thread in threading.enumerate() if thread.name == "sdrindex-closer"}
    assert len(closers) == 1


def test_an_idle_index_soon_holds_no_file_and_no_thread(index):
    index.most_similar("apple")
    deadline = time.monotonic() + 30
    while any(thread.name == "sdrindex-closer" for thread in threading.enumerate()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert time.monotonic() < deadline and list(index.path.parent.iterdir()) == [index.path]


@pytest.mark.parametrize(
    ("path", "expected_uri"),
    [
        (PureWindowsPath(r"\\host\share\x.db"), "file:////host/share/x.db?mode=rw"),
        (PureWindowsPath(r"C:\my data\x.db"), "file:///C:/my%20data/x.db?mode=rw"),
        (PurePosixPath("/data/x ?#%.db"), "file:///data/x%20%3F%23%25.db?mode=rw"),
    ],
)
def test_a_path_becomes_a_uri_without_a_host(path, expected_uri):
    assert build_sqlite_uri(path, "mode=rw") == expected_uri
