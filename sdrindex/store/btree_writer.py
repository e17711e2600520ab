"""Bulk loading of an empty integer table by writing b-tree pages, faster than INSERT and with fuller pages.

SQLite copies a whole table into an empty one without decoding or seeking. So the sorted rows are first written as a
temporary database, which SQLite only reads. The layout is that of a WITHOUT ROWID table in
https://sqlite.org/fileformat2.html, sections 1.6 and 2.1.

It saves 19% of the time of a first `ingest` of 4 million words, against a sorted INSERT:
`python -m benchmarks bulk_load`.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sdrindex.jit import jit_inline, jit_kernel
from sdrindex.store.bulk import build_insert_clause
from sdrindex.store.connection_pool import build_sqlite_uri

MIN_BULK_LOAD_ROWS = 50_000  # fewer rows are inserted directly
PAGE_BYTES = 32_768
LOCK_PAGE = (1 << 30) // PAGE_BYTES + 1  # the lock-byte page, which must hold no data
_ROOT_PAGE = 2
_PAGE_COUNT_FIELD = slice(28, 32)  # of the file header; if it is zero, SQLite uses the file's size
_LEAF_PAGE_TYPE, _INTERIOR_PAGE_TYPE = 10, 2
_MIN_BATCH_ROWS = 3  # one separator from the previous batch, and enough for a page


class BulkLoader:
    """Fills the empty `table` through a temporary database at `temp_path`. A transaction can use only one."""

    def __init__(self, connection: sqlite3.Connection, table: str, temp_path: Path) -> None:
        self._connection, self._table, self._temp_path = connection, table, temp_path
        query = "SELECT sql FROM main.sqlite_master WHERE type = 'table' AND name = ?"
        (definition,) = connection.execute(query, (table,)).fetchone()
        with closing(sqlite3.connect(":memory:")) as template:
            template.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            template.execute(definition)
            self._header = bytearray(template.serialize())
        self._header[_PAGE_COUNT_FIELD] = bytes(4)

    def write_pages(self, batches: Iterable[np.ndarray]) -> None:
        """Write `batches` of non-negative int64 rows, sorted by their leading key columns. Any thread may call this."""
        with self._temp_path.open("wb") as file:
            file.write(self._header)
            _write_tree(file, batches)

    def copy_into_table(self) -> None:
        """Copy the rows from `write_pages` into the table, and delete the temporary file."""
        self._connection.execute("ATTACH ? AS staged", (build_sqlite_uri(self._temp_path, "immutable=1"),))
        with suppress(OSError):  # Windows cannot delete an open file; releasing the writer's lock does it
            self._temp_path.unlink()
        insert = build_insert_clause(self._connection, self._table)
        self._connection.execute(f"{insert} SELECT * FROM staged.{self._table}")


def _write_tree(file: BinaryIO, batches: Iterable[np.ndarray]) -> None:
    """Write the b-tree of `batches` from the leaves up. The row between two pages moves to the level above."""
    leaf_numbers: list[np.ndarray] = []
    separators = []
    for rows in _merge_short_batches(batches):
        if leaf_numbers:
            separators.append(rows[:1].copy())
        pages, batch_separators = _build_level(rows[bool(leaf_numbers) :], np.empty(0, np.int64))
        leaf_numbers.append(_append_pages(file, pages))
        separators.append(batch_separators)
    if not leaf_numbers:
        return
    children, rows = np.concatenate(leaf_numbers), np.concatenate(separators)
    while len(rows):
        pages, rows = _build_level(rows, children)
        children = _append_pages(file, pages)
    file.seek((_ROOT_PAGE - 1) * PAGE_BYTES)
    file.write(pages[0].data)


def _merge_short_batches(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield `batches`, concatenating each that has fewer than `_MIN_BATCH_ROWS` rows with a neighbour."""
    pending = None
    for rows in batches:
        if pending is not None and min(len(pending), len(rows)) >= _MIN_BATCH_ROWS:
            yield pending
            pending = None
        pending = rows if pending is None else np.concatenate([pending, rows])
    if pending is not None and len(pending):
        yield pending


def _append_pages(file: BinaryIO, pages: np.ndarray) -> np.ndarray:
    """Append `pages` to `file`, skipping `LOCK_PAGE`, and return their page numbers."""
    first_number = file.tell() // PAGE_BYTES + 1
    if first_number <= LOCK_PAGE < first_number + len(pages):
        first_number = file.seek(LOCK_PAGE * PAGE_BYTES) // PAGE_BYTES + 1
    file.write(pages.data)
    return first_number + np.arange(len(pages))


def _build_level(rows: np.ndarray, children: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (pages of one level, separator rows between them). Row r lies between `children` r and r + 1, if any."""
    max_record_bytes = sum(1 + _get_serial_type(int(column.max()))[1] for column in rows.T)
    rows_per_page = (PAGE_BYTES - 12) // (4 + max_record_bytes + 4 * bool(len(children)))
    page_count = -(-(len(rows) + 1) // (rows_per_page + 1))
    bounds = np.arange(page_count + 1) * (len(rows) + 1) // page_count - 1
    pages = np.zeros((page_count, PAGE_BYTES), np.uint8)
    _fill_pages(np.ascontiguousarray(rows), children, bounds, pages)
    return pages, rows[bounds[1:-1]]


@jit_inline
def _get_serial_type(value: int) -> tuple[int, int]:
    """Return (SQLite's serial type, size in bytes) of the non-negative `value` in a record."""
    if value < 2:
        return 8 + value, 0
    code = 1 + (value >> 7 > 0) + (value >> 15 > 0) + (value >> 23 > 0) + (value >> 31 > 0) + (value >> 47 > 0)
    return code, max(code, 2 * code - 4)


@jit_inline
def _write_big_endian(pages: np.ndarray, page: int, offset: int, value: int, byte_count: int) -> None:
    for index in range(byte_count):
        pages[page, np.uint64(offset + index)] = value >> 8 * (byte_count - 1 - index) & 255


@jit_kernel
def _fill_pages(rows: np.ndarray, children: np.ndarray, bounds: np.ndarray, pages: np.ndarray) -> None:
    """Write to each `pages[p]` the `rows` strictly between `bounds[p]` and `bounds[p + 1]`, each cell backwards."""
    column_count, header_bytes = rows.shape[1], 12 if len(children) else 8
    for page in range(len(pages)):
        first_row, offset = bounds[page] + 1, pages.shape[1]
        for row in range(first_row, bounds[page + 1]):
            cell_end = offset
            for column in range(column_count - 1, -1, -1):
                byte_count = _get_serial_type(rows[row, column])[1]
                offset -= byte_count
                _write_big_endian(pages, page, offset, rows[row, column], byte_count)
            offset -= column_count + 2
            pages[page, offset], pages[page, offset + 1] = cell_end - offset - 1, column_count + 1
            for column in range(column_count):
                pages[page, offset + 2 + column] = _get_serial_type(rows[row, column])[0]
            if len(children):
                offset -= 4
                _write_big_endian(pages, page, offset, children[row], 4)
            _write_big_endian(pages, page, header_bytes + 2 * (row - first_row), offset, 2)
        pages[page, 0] = _INTERIOR_PAGE_TYPE if len(children) else _LEAF_PAGE_TYPE
        _write_big_endian(pages, page, 3, bounds[page + 1] - first_row, 2)
        _write_big_endian(pages, page, 5, offset, 2)
        if len(children):
            _write_big_endian(pages, page, 8, children[bounds[page + 1]], 4)
