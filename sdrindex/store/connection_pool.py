"""The per-process pool of connections to index files.

An open connection keeps SQLite's -wal and -shm files, and its cache, alive. A background thread therefore closes
readers soon after their last use, so that the file of an idle process can be copied or replaced.

SQLite tracks POSIX locks per process, and a fork copies that record but not the locks. While a child holds an inherited
connection to a file, its new ones are not locked either: see https://sqlite.org/howtocorrupt.html, section 2.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import quote
from weakref import WeakSet

from sdrindex.errors import StorageError

MIN_SQLITE_VERSION = (3, 38, 0)  # the first with the operators -> and ->>, and with the JSON functions built in
IDLE_TIMEOUT_SECONDS = 0.05  # less than another sdrindex process takes to start
_FORK_TIMEOUT_SECONDS = 1.0  # for the queries of other threads to end
_STEPS_PER_SIGNAL_CHECK = 3_000_000  # of SQLite's virtual machine: about 0.1 s

type FileSignature = tuple[object, ...]


class IndexConnection(sqlite3.Connection):
    """An autocommit connection to an index file, which only the process that opened it may use or close."""

    signature: FileSignature = ()  # of the files when it was opened
    lockless = False  # if so, a writer can change the file during a read
    is_writer = False
    max_cache_bytes = 256 << 20  # of a writer's page cache
    has_functions = False  # whether `sql` has registered its SQL functions
    idle_since = 0.0

    def __init__(self, path: Path, uri_query: str, timeout: float) -> None:
        self.path, self.process_id = path, os.getpid()
        self.thread_id: int | None = threading.get_ident()  # None while idle
        self.cursors = WeakSet[sqlite3.Cursor]()  # handed to users; SQLite holds the file until they are closed too
        uri = build_sqlite_uri(path, uri_query)
        super().__init__(uri, uri=True, timeout=timeout, isolation_level=None, check_same_thread=False)
        self.set_progress_handler(lambda: None, _STEPS_PER_SIGNAL_CHECK)  # signal handlers run only in Python code

    @property
    def inherited(self) -> bool:
        """Whether a parent process opened the connection."""
        return self.process_id != os.getpid()

    def close(self) -> None:
        """Close the connection and its `cursors`, unless it is inherited."""
        if not self.inherited:
            self.close_handles()
            pool.forget_connection(self)

    def close_handles(self) -> None:
        """Close SQLite's statement and database handles, in any process."""
        with suppress(sqlite3.ProgrammingError):  # already closed
            for cursor in list(self.cursors):
                cursor.close()
        super().close()

    def __del__(self) -> None:
        # Closing an inherited writer, even at exit, would roll back its parent's transaction in the shared WAL index.
        if not self.inherited:
            super().__del__()  # type: ignore[misc]


class ConnectionPool:
    """The open connections of this process, and the idle readers among them. All methods are thread-safe."""

    def __init__(self) -> None:
        self._reset()
        self._inherited_paths: set[Path] = set()

    def _reset(self) -> None:
        """Forget all connections, threads and locks."""
        self._condition = threading.Condition()
        self._open = WeakSet[IndexConnection]()
        self._idle: list[IndexConnection] = []
        self._closer: threading.Thread | None = None
        self._last_release = 0.0
        self._forking = False

    def open_connection(self, path: Path, uri_query: str, timeout: float) -> IndexConnection:
        """Connect to `path` with the URI parameters `uri_query` and a busy `timeout` in seconds."""
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            raise StorageError(
                f"sdrindex needs SQLite {'.'.join(map(str, MIN_SQLITE_VERSION))} or later, but this Python uses "
                f"{sqlite3.sqlite_version}: upgrade the system's SQLite library, or use a Python that has its own, "
                "as those of uv and conda do"
            )
        with self._condition:
            self._condition.wait_for(lambda: not self._forking)
            connection = IndexConnection(path, uri_query, timeout)
            self._open.add(connection)
        return connection

    def acquire_connection(self, path: Path, signature: FileSignature) -> IndexConnection | None:
        """Take an idle reader of `path` that has `signature`, if there is one, and close those that have another."""
        with self._condition:
            self._condition.wait_for(lambda: not self._forking)
            self._close_idle(lambda idle: idle.signature != signature and idle.path == path)
            for connection in reversed(self._idle):
                if connection.path == path:
                    self._idle.remove(connection)
                    connection.thread_id = threading.get_ident()
                    return connection
        return None

    def release_connection(self, connection: IndexConnection) -> None:
        """Return a reader to the pool, which closes it after `IDLE_TIMEOUT_SECONDS` without use."""
        with self._condition:
            connection.thread_id = None
            connection.idle_since = self._last_release = time.monotonic()
            self._idle.append(connection)
            if self._forking:
                self._condition.notify_all()
            elif self._closer is None:
                # Not a daemon: the interpreter waits for it at exit, and so leaves no -wal or -shm file.
                closer = threading.Thread(target=self._run_closer, name="sdrindex-closer", daemon=False)
                try:
                    closer.start()
                    self._closer = closer
                except RuntimeError:  # the interpreter is shutting down, or cannot allocate a thread
                    self._close_idle()

    def forget_connection(self, connection: IndexConnection) -> None:
        """Stop tracking a closed `connection`."""
        with self._condition:
            self._open.discard(connection)
            self._condition.notify_all()

    def close_idle_connections(self, path: Path) -> None:
        """Close the idle readers of `path` without waiting for their timeout."""
        with self._condition:
            self._close_idle(lambda idle: idle.path == path)

    def has_open_writer(self) -> bool:
        """Return whether this process has a writing connection to any index."""
        with self._condition:
            return any(connection.is_writer for connection in self._open)

    def is_file_inherited(self, path: Path) -> bool:
        """Return whether this process holds an inherited connection to `path`, and so cannot lock the file."""
        return path in self._inherited_paths

    def _close_idle(self, predicate: Callable[[IndexConnection], bool] | None = None) -> None:
        """Close the idle readers that satisfy `predicate`, or all. The caller holds the lock."""
        for connection in list(filter(predicate, self._idle)):
            self._idle.remove(connection)
            connection.close()

    def _run_closer(self) -> None:
        """Close each idle reader at its timeout, until none is left. One thread serves a whole series of queries."""
        with self._condition:
            while self._idle or (
                self._open and not self._forking and time.monotonic() - self._last_release < IDLE_TIMEOUT_SECONDS
            ):
                idle_since = self._idle[0].idle_since if self._idle else self._last_release
                self._condition.wait(idle_since + IDLE_TIMEOUT_SECONDS - time.monotonic())
                self._close_idle(lambda idle: time.monotonic() - idle.idle_since >= IDLE_TIMEOUT_SECONDS)
            self._closer = None

    def pause_for_fork(self) -> None:
        """Wait for other threads' queries, stop the closer and take the lock.

        A child that is forked while another thread is inside SQLite can deadlock on one of SQLite's global mutexes.
        """
        with self._condition:
            self._forking = True
            self._condition.wait_for(
                lambda: all(other.is_writer or not _is_used_by_other_thread(other) for other in self._open),
                _FORK_TIMEOUT_SECONDS,
            )
            self._close_idle()
            closer = self._closer
        if closer:
            closer.join()
        self._condition.acquire()

    def resume_in_parent(self) -> None:
        """Undo `pause_for_fork`."""
        self._forking = False
        self._close_idle()
        self._condition.notify_all()
        self._condition.release()

    def reset_in_child(self) -> None:
        """Close the forking thread's readers, and record the paths of the inherited connections that must stay open."""
        for connection in self._open:
            if connection.is_writer or _is_used_by_other_thread(connection):
                self._inherited_paths.add(connection.path)
            else:
                connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
                connection.close_handles()
        self._reset()


def _is_used_by_other_thread(connection: IndexConnection) -> bool:
    return connection.thread_id not in (None, threading.get_ident())


def build_sqlite_uri(path: PurePath, uri_query: str) -> str:
    """Return the `file:` URI of `path`. SQLite accepts no host, so a Windows share gives file:////host/share/x.db."""
    name = path.as_posix()
    return f"file://{'' if name.startswith('/') else '/'}{quote(os.fsencode(name), '/:')}?{uri_query}"


pool = ConnectionPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=pool.pause_for_fork, after_in_parent=pool.resume_in_parent, after_in_child=pool.reset_in_child
    )
