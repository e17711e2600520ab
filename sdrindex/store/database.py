"""An index file: read snapshots, the writer's lock and transactions, and the key-value table `_state`."""

import errno
import json
import os
import shutil
import sqlite3
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sdrindex.errors import StorageError, format_call, format_parameter
from sdrindex.store.connection_pool import FileSignature, IndexConnection, pool

APPLICATION_ID = int.from_bytes(b"SDRx")
FORMAT_VERSION = "3"  # the newest migration; repeated here so that queries need not import Alembic
LOCK_TIMEOUT_SECONDS = 5.0
_CHECKPOINT_TIMEOUT_MILLISECONDS = 500  # for readers to end; otherwise the last one to close empties the WAL
_WAL_HEADER_BYTES = 32  # they change whenever the WAL restarts
_READER_CACHE_KIB = 32_768  # SQLite's default of 2,000 would not hold the words table
_PAGE_BYTES = 8192
_MIN_CACHE_PAGES = 4_096
_AUTOCHECKPOINT_PAGES = 32_768  # with fewer, a small update would wait for the disk at each commit
_LOCKLESS_VFS = "win32-none" if sys.platform == "win32" else "unix-none"
# In `_state`: `PRAGMA schema_version` when the file last had no bytes that another SQLite client may have freed.
ERASED_SCHEMA_KEY = "erased_schema_version"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Database:
    """The index file at `path`. It is opened on first use, and any thread may use it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.writer_cache: Any = None  # the model that the last writer loaded, for a series of small updates
        self._local = threading.local()

    def close(self) -> None:
        """Drop `writer_cache` and close the idle readers. The next use reopens the file."""
        self.writer_cache = None
        pool.close_idle_connections(self.path)

    def exists(self) -> bool:
        """Return whether anything is at the path, other than an empty file such as mktemp creates."""
        return self.path.exists() and not (self.path.is_file() and self.path.stat().st_size == 0)

    def get_sidecar_path(self, purpose: str) -> Path:
        """Return the path `.NAME.sdrindex-<purpose>` of a temporary file. It is hidden, so that `ingest` skips it."""
        return self.path.with_name(f".{self.path.name}.sdrindex-{purpose}")

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield the writer's directory for copies of text, which `delete_temporary_files` finds after a kill."""
        directory = self.get_sidecar_path("scratch")
        directory.mkdir(0o700, exist_ok=True)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def delete_temporary_files(self) -> None:
        """Delete the shards and copies that interrupted commands left beside the index. Requires the writer lock."""
        for purpose in ("shards", "scratch"):
            with suppress(FileNotFoundError):
                shutil.rmtree(self.get_sidecar_path(purpose))
        self.get_sidecar_path("staged").unlink(missing_ok=True)

    def require_full_index(self, connection: sqlite3.Connection, action: str) -> None:
        """Raise StorageError, naming the verb phrase `action`, if the index is slim."""
        if get_state(connection, "slim"):
            raise StorageError(f"{self.name} is a slim, query-only export: use the full index to {action}")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert the block's SQLite errors to StorageError, and an interrupted statement to KeyboardInterrupt."""
        try:
            yield
        except Exception as raised:
            error = getattr(raised, "orig", raised)  # SQLAlchemy wraps the driver's errors
            if not isinstance(error, sqlite3.DatabaseError) or isinstance(error, sqlite3.ProgrammingError):
                raise
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)  # invalid UTF-8 has no code
            if code == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            raise StorageError(f"{self.name}: {error}: {_format_advice(code & 0xFF)}") from error

    @contextmanager
    def open_reader(self) -> Iterator[IndexConnection]:
        """Yield a pooled read-only connection that sees one committed state until the block ends."""
        with self.translate_errors():
            connection = pool.acquire_connection(self.path, self._read_signature()) or self._connect_reader()
            try:
                connection.execute("BEGIN")
                with self.require_unchanged(connection):
                    yield connection
            finally:
                if not connection.inherited:
                    connection.rollback()
                    pool.release_connection(connection)

    @contextmanager
    def pin_snapshot(self) -> Iterator[IndexConnection]:
        """Yield a reader, which is also this thread's `pinned_connection` until the block ends."""
        with self.open_reader() as self._local.pinned:
            try:
                yield self._local.pinned
            finally:
                self._local.pinned = None

    @property
    def pinned_connection(self) -> IndexConnection | None:
        """The reader of the `pin_snapshot` block that this thread is in. A forked child inherits none."""
        connection: IndexConnection | None = getattr(self._local, "pinned", None)
        return connection if connection and not connection.inherited else None

    @contextmanager
    def require_unchanged(self, connection: IndexConnection) -> Iterator[None]:
        """Raise StorageError in place of the block's result or error if `has_changed_since_open(connection)`."""
        try:
            yield
        finally:
            if self.has_changed_since_open(connection):
                raise StorageError(
                    f"{self.name} changed while it was read, and this process cannot lock it: ask again, or read a copy"
                ) from None

    def has_changed_since_open(self, connection: IndexConnection) -> bool:
        """Return whether `connection` is lockless and a writer has changed its pages. A WAL append changes none."""
        is_unprotected = connection.lockless and not connection.inherited
        return is_unprotected and self._read_signature()[:2] != connection.signature[:2]

    @contextmanager
    def open_unmigrated_reader(self) -> Iterator[IndexConnection]:
        """As `open_reader`, but leave an index of an older format as it is."""
        with (
            self.translate_errors(),
            closing(self._connect_reader(migrate=False)) as connection,
            self.require_unchanged(connection),
        ):
            connection.execute("BEGIN")
            yield connection

    def has_older_format(self) -> bool:
        """Return whether opening the index would migrate it."""
        with self.open_unmigrated_reader() as connection:
            return not self._check_format(connection)

    def copy_to(self, path: Path) -> Database:
        """Copy one committed state, unmigrated and without users' triggers, to `path`. Messages keep this `name`."""
        with self.open_unmigrated_reader() as source, closing(_open_connection(path, "mode=rwc")) as target:
            source.backup(target)
            for (name,) in target.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
                target.execute(f"DROP TRIGGER {quote_identifier(name)}")
        copy = Database(path)
        copy.name = self.name
        return copy

    def _connect_reader(self, migrate: bool = True) -> IndexConnection:
        """Open a read-only connection. With `migrate`, first upgrade an index of an older format."""
        if not self.exists():
            raise StorageError(
                f"there is no index at {self.name}: run {format_call('ingest')} first, "
                f"or name one with {format_parameter('path')}"
            )
        if not self.path.is_file():
            raise StorageError(f"{self.name} is not a file: name an index file with {format_parameter('path')}")
        signature, lockless = self._read_signature(), self._needs_lockless_reader()
        connection = self._connect_lockless() if lockless else _open_connection(self.path, "mode=rw")
        try:
            connection.executescript(f"PRAGMA query_only = ON; PRAGMA cache_size = -{_READER_CACHE_KIB}")
            if not self._check_format(connection) and migrate:
                self._migrate_format()
        except BaseException:
            connection.close()
            raise
        # A reader with locks has just created the -shm file, which is part of the signature.
        connection.signature, connection.lockless = signature if lockless else self._read_signature(), lockless
        return connection

    def _needs_lockless_reader(self) -> bool:
        """Return whether a reader cannot lock the file. Only a process that may write should create -shm and -wal."""
        has_wal_files = all(map(os.path.exists, _get_wal_paths(self.path)))
        return pool.is_file_inherited(self.path) or (not has_wal_files and self._find_write_error() is not None)

    def _connect_lockless(self) -> IndexConnection:
        """Open a reader that takes no locks and creates no files."""
        if not os.path.exists(f"{self.path}-wal"):
            return _open_connection(self.path, "immutable=1")
        # `immutable` would ignore the WAL. An exclusive reader indexes it in memory instead,
        # and this VFS skips the exclusive lock, which needs a writable file.
        connection = _open_connection(self.path, f"mode=ro&vfs={_LOCKLESS_VFS}")
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection

    def _read_signature(self) -> FileSignature:
        """Return what an open reader needs unchanged: the file's stat, and the -shm inode or, if lockless, the WAL."""
        file_stat, shm_stat = _stat_file(self.path), _stat_file(f"{self.path}-shm")
        if shm_stat and not pool.is_file_inherited(self.path):
            return file_stat, b"", shm_stat[0]
        wal_header = b""
        with suppress(OSError), open(f"{self.path}-wal", "rb") as wal:
            wal_header = wal.read(_WAL_HEADER_BYTES)
        return file_stat, wal_header, _stat_file(f"{self.path}-wal")

    def _check_format(self, connection: sqlite3.Connection) -> bool:
        """Return whether the index has the current format. Raise StorageError for a foreign or newer file."""
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise StorageError(
                f"{self.name} is not an sdrindex index: name another file with {format_parameter('path')}"
            )
        versions = [version for (version,) in connection.execute("SELECT version_num FROM alembic_version")]
        if versions == [FORMAT_VERSION]:
            return True
        from sdrindex.store.schema import list_revisions

        if not versions or versions[0] not in list_revisions():
            raise StorageError(
                f"{self.name} was written by a newer sdrindex (format {''.join(versions)}): "
                "upgrade sdrindex, or ingest the dumps into a new index"
            )
        return False

    def _migrate_format(self) -> None:
        """Upgrade the index to the current format, or raise StorageError if it is read-only."""
        from sdrindex.store.schema import upgrade_schema

        if self._find_write_error():
            raise StorageError(
                f"{self.name} has an older format, and cannot be upgraded since it cannot be written to: run "
                f"{format_call('status')} once as a user who may write to it and its directory, or use a writable copy"
            )
        with self._hold_writer_lock("migrate"), self._connect_writer(self.path) as writer:
            try:
                upgrade_schema(writer)
            except sqlite3.OperationalError as error:
                if "already" not in str(error):
                    raise
                advice = "rename that table, view or index of your own with an SQLite client"
                raise StorageError(f"{self.name} cannot be upgraded to the new format ({error}): {advice}") from error

    @contextmanager
    def open_writer(
        self, command: str, create: bool = False, cache_bytes: int | None = None
    ) -> Iterator[sqlite3.Connection]:
        """Yield the only writing connection, locked in the name of `command`, for use with `write_transaction`.

        `create` allows creating the index. `cache_bytes` limits the page cache.
        """
        if not create or self.exists():
            with self.open_reader() as connection:
                self.require_full_index(connection, command)
            if reason := self._find_write_error():
                raise StorageError(f"cannot write to {self.name}: {reason}")
        with self.translate_errors(), self._hold_writer_lock(command):
            is_new, had_empty_file = not self.exists(), self.path.exists()
            if is_new:
                self._create_file()
            try:
                with self._connect_writer(self.path) as writer:
                    writer.max_cache_bytes = cache_bytes or writer.max_cache_bytes
                    yield writer
            except Exception as error:
                if is_new:
                    self._delete_if_unused(keep_empty=had_empty_file)
                if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:  # from a temporary file
                    advice = _format_advice(sqlite3.SQLITE_FULL)
                    raise StorageError(f"{self.name}: {error.strerror}: {advice}") from error
                raise

    def _find_write_error(self) -> str | None:
        """Return why this process cannot write to the index, or None if it can."""
        if pool.is_file_inherited(self.path):
            return (
                "this process was forked while its parent was writing to the file or querying it on another thread; "
                'let that finish first, or start workers by "spawn" or "forkserver"'
            )
        if not os.access(self.path, os.W_OK):
            return "it is read-only; make it writable, or work on a copy"
        if not os.access(self.path.parent, os.W_OK):
            return "its directory is read-only; make that writable, or work on a copy elsewhere"
        return None

    @contextmanager
    def _hold_writer_lock(self, command: str) -> Iterator[None]:
        """Hold the inter-process writer lock, and record `command` for the error of any writer that times out."""
        from filelock import FileLock, Timeout

        lock, holder_path = FileLock(self.get_sidecar_path("lock")), self.get_sidecar_path("writer")
        if not self.path.parent.is_dir():
            raise StorageError(
                f"the directory of {self.name} does not exist: create it, "
                f"or name another with {format_parameter('path')}"
            )
        try:
            lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
        except Timeout:
            holder = "another sdrindex command"
            with suppress(OSError):
                holder = holder_path.read_text() or holder
            raise StorageError(f"{self.name} is locked by {holder}: try again when it is done") from None
        except OSError as error:
            raise StorageError(
                f"cannot write to {self.name}: {error.strerror}; check its directory and disk"
            ) from error
        try:
            with suppress(OSError):  # it only improves a message
                holder_path.write_text(f"sdrindex {command} (process {os.getpid()})")
            yield
        finally:
            for temp_path in (holder_path, self.get_sidecar_path("staged")):
                with suppress(OSError):
                    temp_path.unlink()
            lock.release()

    @contextmanager
    def _connect_writer(self, path: Path, mode: str = "rw") -> Iterator[IndexConnection]:
        """Yield a writing connection to `path`. However the block ends, empty the WAL if readers allow it."""
        self._make_wal_files_writable()
        with closing(_open_connection(path, f"mode={mode}")) as connection:
            connection.is_writer = True
            # Without secure_delete, text that a revision freed would survive `remove`.
            connection.executescript(
                f"""PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = ON; PRAGMA cache_size = {_MIN_CACHE_PAGES}; PRAGMA temp_store = MEMORY;
                PRAGMA journal_size_limit = 0; PRAGMA wal_autocheckpoint = {_AUTOCHECKPOINT_PAGES}"""
            )
            try:
                yield connection
            finally:
                if not connection.inherited:
                    timeout = 0 if self.pinned_connection else _CHECKPOINT_TIMEOUT_MILLISECONDS
                    with suppress(sqlite3.Error):  # on a full disk, committed pages are safe in the WAL
                        connection.execute(f"PRAGMA busy_timeout = {timeout}")
                        checkpoint_wal(connection)

    def _make_wal_files_writable(self) -> None:
        """Add write permission to -wal and -shm, which any SQLite client of a read-only index creates without it."""
        for path in _get_wal_paths(self.path):
            if path.exists() and not os.access(path, os.W_OK):
                pool.close_idle_connections(self.path)
                try:
                    path.chmod(path.stat().st_mode | stat.S_IWUSR)
                except PermissionError:
                    raise StorageError(
                        f"cannot write to {path.name}, which another user's program made: close that program, "
                        "then have its owner make the file writable"
                    ) from None

    def _create_file(self) -> None:
        """Create an empty index under a temporary name and rename it, so that a kill leaves no partial file."""
        from sdrindex.store.schema import upgrade_schema

        temp_path = self.get_sidecar_path("draft")
        _delete_database_files(temp_path)
        try:
            with self._connect_writer(temp_path, "rwc") as connection:
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                upgrade_schema(connection)
                set_state(connection, ERASED_SCHEMA_KEY, get_schema_version(connection))
                checkpoint_wal(connection)
            if self.path.exists():
                temp_path.chmod(self.path.stat().st_mode)
            _delete_database_files(self.path)
            temp_path.replace(self.path)
        finally:
            _delete_database_files(temp_path)

    def _delete_if_unused(self, keep_empty: bool) -> None:
        """Delete an index to which nothing was ever committed, leaving an empty file if `keep_empty`."""
        with self.open_reader() as connection:
            if get_state(connection, "revision"):
                return
        self.close()
        mode = self.path.stat().st_mode
        _delete_database_files(self.path)
        if keep_empty:
            self.path.touch(mode)


@contextmanager
def write_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Commit the block's changes, under a new "revision" version if there are any, or roll them back on an error."""
    assert isinstance(connection, IndexConnection), "`connection` must come from Database.open_writer"
    connection.execute("BEGIN IMMEDIATE")
    initial_changes = connection.total_changes
    try:
        # A new file is mostly appended to, and a cache larger than its indexes would only delay the writes.
        cache_pages = max(connection.execute("PRAGMA page_count").fetchone()[0] // 8, _MIN_CACHE_PAGES)
        connection.execute(f"PRAGMA cache_size = {min(cache_pages, connection.max_cache_bytes // _PAGE_BYTES)}")
        yield
        if connection.total_changes != initial_changes:
            renew_version(connection, "revision")
        connection.commit()
    finally:
        if not connection.inherited:
            connection.rollback()  # a no-op after the commit
            with suppress(sqlite3.OperationalError):  # usually nothing is attached
                connection.execute("DETACH staged")  # BulkLoader cannot detach inside the transaction


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file beside `path`. On success, fsync it and rename it to `path`, keeping that mode."""
    temp_path = path.with_name(f".sdrindex-{os.urandom(6).hex()}.part")
    temp_path.touch(exist_ok=False)
    try:
        yield temp_path
        with temp_path.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, temp_path)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def checkpoint_wal(connection: sqlite3.Connection) -> bool:
    """Copy the WAL into the database file and truncate it. Return False if a reader prevents that."""
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def get_schema_version(connection: sqlite3.Connection) -> int:
    """Return SQLite's counter of schema changes, which any client's CREATE, ALTER, DROP or VACUUM increments."""
    return int(connection.execute("PRAGMA schema_version").fetchone()[0])


def get_state(connection: sqlite3.Connection, name: str) -> Any:
    """Return the decoded JSON value stored under `name` in `_state`, or None."""
    row = connection.execute("SELECT value FROM _state WHERE name = ?", (name,)).fetchone()
    return json.loads(row[0]) if row else None


def set_state(connection: sqlite3.Connection, name: str, value: Any) -> None:
    """Store `value` as JSON under `name` in `_state`. An equal value counts as no change."""
    statement = """INSERT INTO _state VALUES (?, ?)
        ON CONFLICT DO UPDATE SET value = excluded.value WHERE value != excluded.value"""
    connection.execute(statement, (name, json.dumps(value)))


def renew_version(connection: sqlite3.Connection, name: str) -> None:
    """Set the version `name`, "bits" or "revision", to a new random value, which invalidates readers' caches."""
    set_state(connection, name, os.urandom(8).hex())


def get_versions(connection: sqlite3.Connection) -> dict[str, str | None]:
    """Return the cache keys that change with the "map", with the fingerprints ("bits") and with any "revision"."""
    query = """SELECT (SELECT id FROM map), (SELECT value FROM _state WHERE name = 'bits'),
        (SELECT value FROM _state WHERE name = 'revision')"""
    map_id, bits, revision = connection.execute(query).fetchone()
    return {"map": map_id, "bits": f"{map_id}{bits}", "revision": revision}


def quote_identifier(name: str) -> str:
    """Quote the table, index or trigger `name` for an SQL statement."""
    return '"' + name.replace('"', '""') + '"'


def _format_advice(error_code: int) -> str:
    """Return the user's next step after SQLite's primary result code `error_code`."""
    return {
        sqlite3.SQLITE_CORRUPT: "it is damaged; restore a copy, or see Repair in docs/upkeep.md",
        sqlite3.SQLITE_NOTADB: f"it is not an sdrindex index; name another file with {format_parameter('path')}",
        sqlite3.SQLITE_FULL: "free some space and run the same command again",
        sqlite3.SQLITE_IOERR: "check the disk and its free space, then run the same command again",
        sqlite3.SQLITE_BUSY: "another program is writing to it; try again when it is done",
        sqlite3.SQLITE_CONSTRAINT: "an index or trigger of your own refused the change: correct it, or the input",
        sqlite3.SQLITE_READONLY: "make it writable, or copy it to a directory that you can write to",
        sqlite3.SQLITE_CANTOPEN: "check the path and its permissions",
        sqlite3.SQLITE_PROTOCOL: "its locks do not work; keep it on a local disk",
    }.get(error_code, f"check any triggers or indexes of your own, then run {format_call('verify')}")


def _open_connection(path: Path, uri_query: str) -> IndexConnection:
    return pool.open_connection(path, uri_query, LOCK_TIMEOUT_SECONDS)


def _stat_file(path: str | Path) -> tuple[int, ...]:
    """Return (inode, size, mtime, ctime) of `path`, or () if it cannot be read."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_wal_paths(path: Path) -> tuple[Path, Path]:
    return Path(f"{path}-wal"), Path(f"{path}-shm")


def _delete_database_files(path: Path) -> None:
    for file_path in (path, *_get_wal_paths(path)):
        file_path.unlink(missing_ok=True)
