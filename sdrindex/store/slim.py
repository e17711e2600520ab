"""The slim copy of an index: the tables that word queries read, and none of the corpus."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sdrindex.store.connection_pool import build_sqlite_uri
from sdrindex.store.database import APPLICATION_ID, get_state, set_state

# An allowlist, so that no other table, ours or a user's, can leak into a file that is shared.
_MAP_TABLES = ("map", "map_history", "_map_parts", "_state", "clusters")
_WORD_TABLES = ("fingerprints", "_profiles", "_profile_hashes", "words")


def write_slim_copy(source: sqlite3.Connection, path: Path, map_only: bool = False) -> None:
    """Write a slim copy of `source` to the empty file `path`; with `map_only`, leave out words and fingerprints.

    Copying rows, unlike deleting the others, leaves no text in free pages.
    """
    from sdrindex.store.schema import upgrade_schema

    with closing(sqlite3.connect(path, isolation_level=None)) as target:
        # The caller discards the file on any failure, so it needs no journal.
        target.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}"
        )
        upgrade_schema(target)
        target.execute("BEGIN")
        for table in _MAP_TABLES if map_only else _MAP_TABLES + _WORD_TABLES:
            columns = [f'"{column[1]}"' for column in target.execute(f"PRAGMA table_info({table})")]
            condition = "WHERE id IN (SELECT word_id FROM fingerprints)" if table == "words" else ""
            rows = source.execute(f"SELECT {','.join(columns)} FROM {table} {condition}")
            target.executemany(f"REPLACE INTO {table} VALUES ({','.join('?' * len(columns))})", rows)
        target.execute("UPDATE words SET stale = 0 WHERE stale")
        set_state(target, "slim", True)
        target.commit()


def is_slim(connection: sqlite3.Connection) -> bool:
    """Return whether `connection` reads a slim index."""
    return bool(get_state(connection, "slim"))


def is_full_index_file(path: Path) -> bool:
    """Return whether `path` is an index, of any format version, that is not slim."""
    return _detect_index_kind(path) == "full"


def is_slim_file(path: Path) -> bool:
    """Return whether `path` is a slim index, of any format version."""
    return _detect_index_kind(path) == "slim"


def _detect_index_kind(path: Path) -> str | None:
    """Return "full", "slim", or None if `path` is not an index, without locking, migrating or changing it."""
    kind, uri = None, build_sqlite_uri(path, "immutable=1&mode=ro")
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        if connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID:
            kind = "full"  # also if `_state` cannot be read
            kind = "slim" if is_slim(connection) else kind
    return kind
