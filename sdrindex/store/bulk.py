"""Reading and writing many rows in few statements.

sqlite3 reacquires the GIL after every statement and every row, which stalls it while another thread is busy.
"""

from collections.abc import Sequence
from itertools import pairwise
from sqlite3 import Connection, Cursor
from typing import Any

import numpy as np
import orjson

from sdrindex.arrays import RaggedArray, compute_offsets
from sdrindex.errors import StorageError

type RowIds = Sequence[int] | np.ndarray

_MAX_ROWS_PER_STATEMENT = 1024  # a power of four, so that few distinct statements are prepared


def encode_json_array(values: Sequence[Any] | np.ndarray) -> str:
    """Serialise `values` as a JSON array, to be bound as the one parameter of `json_each`."""
    np.empty(64 * len(values), np.uint8)  # raises MemoryError where orjson would crash on a failed allocation
    if isinstance(values, np.ndarray):
        values = np.ascontiguousarray(values)
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def execute_query(connection: Connection, query: str, *parameters: Any) -> Cursor:
    """Execute `query` with positional `parameters`, binding each list, tuple or array as a JSON array."""
    bound = [
        encode_json_array(value) if isinstance(value, list | tuple | np.ndarray) else value for value in parameters
    ]
    return connection.execute(query, bound)


def select_columns(connection: Connection, select: str, clauses: str, *parameters: Any) -> list[list[Any]]:
    """Run `SELECT select clauses` and return one list per column. `select` may hold no blobs or nested commas."""
    arrays = ",".join(f"json_group_array({column})" for column in select.split(","))
    return list(map(orjson.loads, execute_query(connection, f"SELECT {arrays} {clauses}", *parameters).fetchone()))


def select_int_columns(connection: Connection, select: str, clauses: str, *parameters: Any) -> list[np.ndarray]:
    """Run `SELECT select clauses` and return one int64 array per column."""
    return [np.array(column, np.int64) for column in select_columns(connection, select, clauses, *parameters)]


def execute_values(connection: Connection, statement: str, *columns: Sequence[Any] | np.ndarray) -> int:
    """Execute `statement` in batches, with its `{}` replaced by a VALUES list of the equally long `columns`.

    Return the number of rows that it changed, not counting those that triggers changed.
    """
    column_count, row_count = len(columns), len(columns[0])
    start, batch_size, changed_count = 0, _MAX_ROWS_PER_STATEMENT, 0
    while start < row_count:
        while batch_size > row_count - start:
            batch_size //= 4
        parameters: list[Any] = [None] * (column_count * batch_size)
        for index, column in enumerate(columns):
            batch = column[start : start + batch_size]
            parameters[index::column_count] = batch.tolist() if isinstance(batch, np.ndarray) else batch
        placeholders = ",".join([f"({','.join('?' * column_count)})"] * batch_size)
        changed_count += connection.execute(statement.format(f"VALUES {placeholders}"), parameters).rowcount
        start += batch_size
    return changed_count


def has_triggers(connection: Connection, table: str) -> bool:
    """Return whether a user has created a trigger on `table`."""
    query = "SELECT 1 FROM main.sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE"
    return connection.execute(query, (table,)).fetchone() is not None


def build_insert_clause(connection: Connection, table: str) -> str:
    """Return `INSERT INTO table`, for a transaction that any error rolls back.

    OR FAIL saves SQLite a statement journal, but would override the conflict clauses inside a trigger.
    """
    return f"INSERT {'' if has_triggers(connection, table) else 'OR FAIL '}INTO main.{table}"


def check_changed_count(table: str, changed_count: int, expected_count: int) -> None:
    """Raise StorageError if a write skipped rows of `table`, as RAISE(IGNORE) in a user's trigger makes it do."""
    if changed_count != expected_count:
        raise StorageError(
            f"a trigger on {table} skipped {expected_count - changed_count:,} rows, which would leave the index "
            "inconsistent, so the transaction was rolled back: change or drop that trigger"
        )


def insert_rows(connection: Connection, table: str, names: str, *columns: Sequence[Any] | np.ndarray) -> None:
    """Insert into `table` one row per element of the parallel `columns`, whose comma-separated names are `names`."""
    statement = f"{build_insert_clause(connection, table)} ({names}) {{}}"
    check_changed_count(table, execute_values(connection, statement, *columns), len(columns[0]))


def save_rows(connection: Connection, table: str, names: str, *columns: Sequence[Any] | np.ndarray) -> None:
    """As `insert_rows`, but update the rows whose integer primary key, the first column, is already stored.

    REPLACE and upserts would act on users' unique indexes too, and change how their triggers run.
    """
    key, *others = names.split(",")
    clauses = f"FROM json_each(?) j CROSS JOIN {table} t ON t.{key} = j.value"
    (stored,) = select_int_columns(connection, "j.key", clauses, columns[0])
    new = np.delete(np.arange(len(columns[0])), stored)
    old_columns, new_columns = (
        [column[rows] if isinstance(column, np.ndarray) else [column[i] for i in rows.tolist()] for column in columns]
        for rows in (stored, new)
    )
    changes = ",".join(f"{name} = change.column{number}" for number, name in enumerate(others, 2))
    statement = f"UPDATE {table} SET {changes} FROM ({{}}) change WHERE {table}.{key} = change.column1"
    check_changed_count(table, execute_values(connection, statement, *old_columns), len(stored))
    insert_rows(connection, table, names, *new_columns)


def split_into_blobs(rows: RaggedArray) -> list[memoryview]:
    """Return the bytes of each row of `rows.indices`, without copying."""
    buffer = np.ascontiguousarray(rows.indices).reshape(-1).view(np.uint8).data
    return [buffer[start:stop] for start, stop in pairwise((rows.indptr * rows.indices.itemsize).tolist())]


def join_blobs(blobs: Sequence[bytes | memoryview], dtype: str) -> RaggedArray:
    """Interpret each of `blobs` as one row of `dtype` values."""
    values = np.frombuffer(b"".join(blobs), dtype)
    return RaggedArray(compute_offsets(np.fromiter(map(len, blobs), np.int64, len(blobs))) // values.itemsize, values)
