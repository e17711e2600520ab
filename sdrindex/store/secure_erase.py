"""Removal of deleted text from the disk.

`PRAGMA secure_delete` zeroes a deleted row, but not the copies that SQLite leaves in a page's unallocated space when
it moves rows, nor what another client freed without that pragma. This module zeroes both; see
https://sqlite.org/fileformat2.html, sections 1.5 to 1.7.

The zeroing runs in a subprocess, because closing a second descriptor of a file drops every POSIX lock that the
process holds on it. The subprocess runs this file without site-packages, so top-level imports are standard library.
"""

import mmap
import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from struct import unpack_from

PENDING_ERASE_KEY = "unfinished_remove"  # set in `_state` from a deletion's commit until its text is erased
_NUMERIC_TABLES = (
    "postings",
    "assignments",
    "fingerprints",
    "_tallies",
    "_context_sums",
    "_profiles",
    "_profile_hashes",
)
_EXIT_BUSY = 75  # EX_TEMPFAIL
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = _PAGE_TYPES = 2, 5, 10, 13
_FULL_TEXT_TABLES_QUERY = """SELECT name FROM sqlite_master t WHERE type = 'table' AND rootpage = 0
    AND EXISTS (SELECT 1 FROM sqlite_master WHERE name IN (t.name || '_idx', t.name || '_segdir'))"""

type _Span = tuple[int, int]  # start and stop offsets in the file


def erase_deleted_text(connection: sqlite3.Connection, path: Path, whole_file: bool) -> bool:
    """Erase deleted rows from the index at `path` and its side files. Return False if a reader prevents it.

    With `whole_file` the file is rewritten by VACUUM. Otherwise its unused bytes are zeroed in place.
    """
    from sdrindex.errors import StorageError
    from sdrindex.store import database, schema

    database.Database(path).delete_temporary_files()
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    with database.write_transaction(connection):
        _merge_full_text_segments(connection)
        _refresh_index_samples(connection, tables)
    if whole_file:
        connection.execute("PRAGMA temp_store = FILE")
        connection.execute("VACUUM")
    if not database.checkpoint_wal(connection):
        return False
    if whole_file:
        return True
    schema_version = database.get_schema_version(connection)
    has_user_tables = bool(tables - {*schema.metadata.tables, "alembic_version", "sqlite_sequence"})
    has_other_writers = has_user_tables or database.get_state(connection, database.ERASED_SCHEMA_KEY) != schema_version
    command = [sys.executable, "-I", "-S", __file__, str(path), "all" if has_other_writers else "text"]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if process.returncode not in (0, _EXIT_BUSY):
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit code {process.returncode}"
        raise StorageError(f"the removed text may still be in {path.name} ({cause}): run the same command again")
    connection.execute("PRAGMA shrink_memory")  # writing a cached page would restore its unallocated bytes
    if not process.returncode:
        database.set_state(connection, database.ERASED_SCHEMA_KEY, schema_version)
    return not process.returncode


def _merge_full_text_segments(connection: sqlite3.Connection) -> None:
    """Optimise users' FTS3, FTS4 and FTS5 tables, which keep a deleted row's terms until their segments are merged."""
    from sdrindex.store.database import quote_identifier

    for (name,) in connection.execute(_FULL_TEXT_TABLES_QUERY).fetchall():
        try:
            connection.execute(f"INSERT INTO {quote_identifier(name)} ({quote_identifier(name)}) VALUES ('optimize')")
        except sqlite3.OperationalError as error:
            # A table that needs a missing tokeniser or module cannot have been changed by our writes either.
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise


def _refresh_index_samples(connection: sqlite3.Connection, tables: set[str]) -> None:
    """Replace the index keys that a user's ANALYZE copied from those of `tables` that can hold text."""
    from sdrindex.store.database import quote_identifier

    for sample_table in tables & {"sqlite_stat2", "sqlite_stat3", "sqlite_stat4"}:
        sampled = {name for (name,) in connection.execute(f"SELECT tbl FROM {sample_table}")}
        for name in sorted(sampled.difference(_NUMERIC_TABLES)):
            connection.execute(f"DELETE FROM {sample_table} WHERE tbl = ?", (name,))
            if name in tables:
                connection.execute(f"ANALYZE main.{quote_identifier(name)}")


def _zero_unused_bytes(path: str, all_pages: bool) -> bool:
    """Zero the free pages, and the unused bytes of the b-trees that can hold text. Return False if the WAL is in use.

    `all_pages` adds the other b-trees and the overflow pages, which may be reused pages that no one had zeroed.
    With the write lock and an empty WAL, no other process can change the file. No row is written, so a kill is safe.
    """
    with (
        open(path, "r+b", buffering=0) as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        closing(sqlite3.connect(path, isolation_level=None)) as connection,
    ):
        connection.execute("BEGIN IMMEDIATE")
        if os.path.getsize(f"{path}-wal") or os.path.getsize(path) != len(content):
            return False
        pages = _PageReader(content, connection.execute("PRAGMA page_size").fetchone()[0])
        trees = connection.execute(
            "SELECT name, tbl_name, rootpage FROM sqlite_master WHERE rootpage > 1 UNION ALL SELECT '', '', 1"
        )
        tree_spans = [
            pages.iter_btree_spans(root_page, with_overflow=all_pages and name != "postings")  # its rows are short
            for name, table, root_page in trees
            if all_pages or table not in _NUMERIC_TABLES
        ]
        # All pages are read before any is written, so that a damaged file is left as it is.
        spans = chain(pages.iter_freelist_spans(), *tree_spans)
        for start, stop in [span for span in spans if content[span[0] : span[1]] != bytes(max(span[1] - span[0], 0))]:
            file.seek(start)
            file.write(bytes(stop - start))
        os.fsync(file.fileno())
    return True


class _PageReader:
    """Finds the unused spans of the database `content`. Raises ValueError for a page that is damaged or used twice."""

    def __init__(self, content: mmap.mmap, page_bytes: int) -> None:
        self._content, self._page_bytes = content, page_bytes
        self._usable_bytes = page_bytes - content[20]  # less the bytes reserved for extensions
        self._is_visited = bytearray(len(content) // page_bytes + 1)

    def _visit_page(self, number: int) -> _Span:
        """Return the usable span of the page `number`, which counts from 1."""
        if not 0 < number < len(self._is_visited) or self._is_visited[number]:
            raise ValueError(f"page {number} is damaged")
        self._is_visited[number] = True
        start = (number - 1) * self._page_bytes
        return start, start + self._usable_bytes

    def iter_freelist_spans(self) -> Iterator[_Span]:
        """Yield each freelist leaf page, and the part of each trunk page after its list of leaves."""
        (trunk,) = unpack_from(">I", self._content, 32)
        while trunk:
            start, end = self._visit_page(trunk)
            trunk, leaf_count = unpack_from(">II", self._content, start)
            yield start + 8 + 4 * leaf_count, end
            yield from map(self._visit_page, unpack_from(f">{leaf_count}I", self._content, start + 8))

    def iter_btree_spans(self, root_page: int, with_overflow: bool) -> Iterator[_Span]:
        """Yield each unallocated region and freeblock under `root_page`, and the overflow chains' unused tails."""
        content, stack = self._content, [root_page]
        while stack:
            start, end = self._visit_page(number := stack.pop())
            header = start or 100  # page 1 begins with the file header
            page_type, freeblock, cell_count, cells_offset = unpack_from(">BHHH", content, header)
            is_interior = page_type in (_INDEX_INTERIOR, _TABLE_INTERIOR)
            pointers, cells = header + 8 + 4 * is_interior, start + (cells_offset or 65_536)
            if page_type not in _PAGE_TYPES or not pointers + 2 * cell_count <= cells <= end:
                raise ValueError(f"page {number} is damaged")
            yield pointers + 2 * cell_count, cells
            while cells <= start + freeblock < end:
                next_freeblock, size = unpack_from(">HH", content, start + freeblock)
                yield start + freeblock + 4, min(start + freeblock + size, end)
                freeblock = next_freeblock if next_freeblock > freeblock else 0
            offsets = unpack_from(f">{cell_count}H", content, pointers) if is_interior or with_overflow else ()
            if is_interior:
                stack += unpack_from(">I", content, header + 8)
                stack += [unpack_from(">I", content, start + offset)[0] for offset in reversed(offsets)]
            if with_overflow and page_type != _TABLE_INTERIOR:
                base = start + 4 * is_interior
                for offset in offsets:
                    if content[base + offset] > 127 or self._page_bytes < 1024:  # others are too short to overflow
                        yield from self._iter_overflow_tail(base + offset, page_type == _TABLE_LEAF)

    def _iter_overflow_tail(self, offset: int, is_table: bool) -> Iterator[_Span]:
        """Yield the unused end of the last overflow page, if any, of the cell whose payload size is at `offset`."""
        payload_bytes, offset = self._read_varint(offset)
        usable = self._usable_bytes
        max_local = usable - 35 if is_table else (usable - 12) * 64 // 255 - 23
        if payload_bytes <= max_local:
            return
        if is_table:
            _, offset = self._read_varint(offset)  # the rowid
        min_local = (usable - 12) * 32 // 255 - 23
        local_bytes = min_local + (payload_bytes - min_local) % (usable - 4)
        local_bytes = local_bytes if local_bytes <= max_local else min_local
        offset += local_bytes
        for remaining_bytes in range(payload_bytes - local_bytes, 0, 4 - usable):
            offset, end = self._visit_page(unpack_from(">I", self._content, offset)[0])
            if remaining_bytes < usable - 4:
                yield offset + 4 + remaining_bytes, end

    def _read_varint(self, offset: int) -> tuple[int, int]:
        """Return the value of SQLite's big-endian varint at `offset`, and the offset after it."""
        value = 0
        for index in range(offset, offset + 8):
            value = value << 7 | self._content[index] & 127
            if self._content[index] < 128:
                return value, index + 1
        return value << 8 | self._content[offset + 8], offset + 9


if __name__ == "__main__":
    sys.exit(0 if _zero_unused_bytes(sys.argv[1], sys.argv[2] == "all") else _EXIT_BUSY)
