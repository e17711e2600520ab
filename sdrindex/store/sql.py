"""Read-only execution of users' SQL, with the functions overlap, cosine, jaccard, bit_count and neighbours."""

import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from sdrindex.errors import QueryError
from sdrindex.store.connection_pool import IndexConnection
from sdrindex.store.database import Database
from sdrindex.store.fingerprints import BITS_DTYPE

SqlParameters = Sequence[Any] | Mapping[str, Any]
type NeighbourFinder = Callable[[str, int], list[dict[str, Any]]]  # (query, topn) -> a record per neighbour

_ALLOWED_ACTIONS = {
    *(sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE),
    # Virtual tables, such as json_each and R*Tree, prepare these when first used. query_only keeps them from running.
    *(sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE),
}
_GETTER_PRAGMAS = {"data_version", "page_count", "page_size"}  # full-text tables read these; none may be set
_SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
_READ_ONLY_MESSAGES = ("not authorized", "within a transaction", "cannot modify", "may not be modified")
_ROWS_PER_FETCH = 256
_SIMILARITY_FORMULAS: dict[str, Callable[[int, int, int], float]] = {  # of the shared and the two total bit counts
    "overlap": lambda shared, a, b: shared,
    "cosine": lambda shared, a, b: shared / math.sqrt(max(a * b, 1)),
    "jaccard": lambda shared, a, b: shared / max(a + b - shared, 1),
}


class SqlRow(tuple[Any, ...]):
    """A tuple with a `_fields` attribute, from which pandas takes its column names."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    def __reduce__(self) -> tuple[Any, ...]:
        return _build_row, (self._fields, tuple(self))


@lru_cache(256)
def _get_row_class(columns: tuple[str, ...]) -> type[SqlRow]:
    return type("Row", (SqlRow,), {"__slots__": (), "_fields": columns})


def _build_row(columns: tuple[str, ...], values: tuple[Any, ...]) -> SqlRow:
    return _get_row_class(columns)(values)


class SqlResult(list[tuple[Any, ...]]):
    """The rows of a query, as a list of tuples, with the column names in `columns`."""

    def __init__(self, columns: list[str], rows: Iterable[tuple[Any, ...]]) -> None:
        super().__init__(map(_get_row_class(tuple(columns)), rows))
        self.columns = columns


class _NeighboursFunction:
    """SQL's `neighbours(word, n)` for one statement. It keeps its exception, which sqlite3 would replace."""

    def __init__(self, find_neighbours: NeighbourFinder) -> None:
        self._find_neighbours = find_neighbours
        self.error: BaseException | None = None

    def __call__(self, word: Any, topn: Any = 10) -> str | None:
        try:
            if not (isinstance(word, str | None) and isinstance(topn, int)):
                raise QueryError(f"neighbours(word, n) takes text and an integer, not {word!r:.40} and {topn!r:.40}")
            return None if word is None else json.dumps(self._find_neighbours(word, topn), ensure_ascii=False)
        except BaseException as error:  # KeyboardInterrupt too
            self.error = error
            raise


# Connections are pooled and their functions defined once, so each statement sets its own function while it steps.
_current_neighbours = ContextVar[_NeighboursFunction]("current_neighbours")


@contextmanager
def execute_read_only(
    database: Database, query: str, parameters: SqlParameters, find_neighbours: NeighbourFinder
) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """Yield (column names, lazy rows) of one read-only `query`, in this thread's pinned snapshot if it has one."""
    pinned, neighbours = database.pinned_connection, _NeighboursFunction(find_neighbours)
    with nullcontext(pinned) if pinned else database.open_reader() as connection:
        _register_functions(connection)
        cursor = connection.cursor()
        connection.cursors.add(cursor)

        def fetch_batch() -> list[tuple[Any, ...]]:
            with _translate_query_errors(database, connection, neighbours), _current_neighbours.set(neighbours):
                return cursor.fetchmany(_ROWS_PER_FETCH)

        try:
            # A read-only connection is not enough: ATTACH and VACUUM INTO could still write.
            connection.set_authorizer(_authorise_action)
            try:
                with _translate_query_errors(database, connection, neighbours), _current_neighbours.set(neighbours):
                    cursor.execute(query, parameters)
            finally:
                connection.set_authorizer(None)
            if cursor.description is None:
                raise QueryError("the query is empty: give one SELECT statement")
            yield [column[0] for column in cursor.description], chain.from_iterable(iter(fetch_batch, []))
        finally:
            if not connection.inherited:
                cursor.close()


@contextmanager
def _translate_query_errors(
    database: Database, connection: IndexConnection, neighbours: _NeighboursFunction
) -> Iterator[None]:
    """Raise the error of `neighbours`, QueryError for a fault of the statement, or StorageError for a file's."""
    with database.translate_errors(), database.require_unchanged(connection):
        try:
            yield
        except (sqlite3.Error, UnicodeEncodeError, OverflowError) as error:
            if neighbours.error:
                raise neighbours.error from None
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR):
                raise
            is_write = any(text in str(error) for text in _READ_ONLY_MESSAGES)
            if is_write or code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
                message = "sql is read-only: use SELECT here, and ingest or remove to change the index"
            elif "user-defined function" in str(error):
                message = "overlap, cosine, jaccard and bit_count take fingerprints.bits: check their arguments"
            else:
                message = f"the query failed: {error}; docs/sql.md lists the tables"
            raise QueryError(message) from None


def _authorise_action(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    """SQLite authorizer callback that allows reads, and the pragmas (`name`, `argument`) that change nothing."""
    pragma = (name or "").lower() if action == sqlite3.SQLITE_PRAGMA else None
    is_read_pragma = pragma in _SCHEMA_PRAGMAS or (pragma in _GETTER_PRAGMAS and argument is None)
    return sqlite3.SQLITE_OK if action in _ALLOWED_ACTIONS or is_read_pragma else sqlite3.SQLITE_DENY


def _register_functions(connection: IndexConnection) -> None:
    """Define the fingerprint functions, once: SQLite cannot replace a function while a statement runs."""
    if not connection.has_functions:
        connection.create_function("bit_count", 1, _count_bits, deterministic=True)
        for name, formula in _SIMILARITY_FORMULAS.items():
            connection.create_function(name, 2, partial(_compute_similarity, formula), deterministic=True)
        for argument_count in (1, 2):
            connection.create_function("neighbours", argument_count, lambda *values: _current_neighbours.get()(*values))
        connection.has_functions = True


def _count_bits(blob: Any) -> int | None:
    return None if blob is None else len(np.frombuffer(blob, BITS_DTYPE))


def _compute_similarity(formula: Callable[[int, int, int], float], first_blob: Any, second_blob: Any) -> float | None:
    """Apply `formula` to the shared and total bit counts of two encoded fingerprints. Return None if one is NULL."""
    if first_blob is None or second_blob is None:
        return None
    first, second = np.frombuffer(first_blob, BITS_DTYPE), np.frombuffer(second_blob, BITS_DTYPE)
    return formula(len(np.intersect1d(first, second, assume_unique=True)), len(first), len(second))
