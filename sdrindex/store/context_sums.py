"""The table `_context_sums`: the projected contexts of frequent words, so that a rebuild projects only what changed.

A row holds a record of `ContextProjector`, and how many of the word's blobs in `_tallies`, oldest first, it covers.
It is a cache: a word without a row is projected whole.
"""

from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.store.bulk import execute_query, execute_values

MIN_COUNT = 500  # occurrences; projecting a rarer word's contexts takes about as long as storing its sums


class SumRows(NamedTuple):
    """Rows of `_context_sums`, as parallel columns."""

    word_ids: np.ndarray
    blob_counts: np.ndarray
    records: np.ndarray


def load_sums(connection: Connection, dtype: np.dtype, word_ids: np.ndarray) -> SumRows:
    """Return the row of each of `word_ids`, with a record of `dtype`; zeros for a word that has none."""
    blob_counts, records = np.zeros(len(word_ids), np.int64), np.zeros(len(word_ids), dtype)
    query = """SELECT j.key, blob_count, record FROM json_each(?) j
        CROSS JOIN _context_sums ON word_id = j.value AND length(record) = ?"""
    if rows := execute_query(connection, query, word_ids, dtype.itemsize).fetchall():
        indices, stored_counts, blobs = map(list, zip(*rows, strict=True))
        blob_counts[indices], records[indices] = stored_counts, np.frombuffer(b"".join(blobs), dtype)
    return SumRows(word_ids, blob_counts, records)


def replace_sums(connection: Connection, word_ids: np.ndarray, rows: SumRows | None) -> None:
    """Save `rows`, which are of some of `word_ids`, and delete the rows of the other `word_ids`."""
    other_ids = np.setdiff1d(word_ids, rows.word_ids if rows else word_ids[:0])
    execute_query(connection, "DELETE FROM _context_sums WHERE word_id IN (SELECT value FROM json_each(?))", other_ids)
    if rows is None:
        return
    statement = """INSERT INTO _context_sums {}
        ON CONFLICT DO UPDATE SET blob_count = excluded.blob_count, record = excluded.record"""
    execute_values(
        connection, statement, rows.word_ids, rows.blob_counts, [record.tobytes() for record in rows.records]
    )
