"""The table `_tokens`: each document's word ids as varints, so that no text is tokenised twice.

Ids below the first word's are the tokeniser's reserved tokens. A removal subtracts the stored tokens, so it undoes
exactly what was added, even after an upgrade of the tokeniser.
"""

from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets
from sdrindex.store.bulk import execute_query, execute_values, select_int_columns
from sdrindex.store.varint import decode_varints

_DOCUMENT_BATCH_SIZE = 100_000  # a row takes about 250 bytes as JSON and Python integers
_SIZE_COLUMNS = "doc_id,length,digest,size"
_BY_DOCUMENT = "FROM json_each(?) j CROSS JOIN _tokens ON doc_id = j.value"


class DocumentSizes(NamedTuple):
    """The lengths and text hashes of several documents, as parallel int64 arrays."""

    doc_ids: np.ndarray
    character_counts: np.ndarray
    digests: np.ndarray
    token_counts: np.ndarray


def insert_tokens(
    connection: Connection,
    doc_ids: np.ndarray,
    character_counts: np.ndarray,
    digests: np.ndarray,
    token_counts: np.ndarray,
    blobs: Sequence[memoryview],
) -> None:
    """Insert the lengths, text hash and varint-encoded word ids (`blobs`) of each of `doc_ids`."""
    execute_values(
        connection, "INSERT OR FAIL INTO _tokens {}", doc_ids, character_counts, digests, token_counts, blobs
    )


def load_encoded_tokens(connection: Connection, doc_ids: np.ndarray) -> RaggedArray:
    """Return one row of varint bytes for each of `doc_ids`. SQLite joins them, without the GIL."""
    select = "SELECT CAST(coalesce(group_concat(ids, ''), '') AS BLOB), json_group_array(length(ids))"
    if len(doc_ids) and (np.diff(doc_ids) == 1).all():
        bounds = int(doc_ids[0]), int(doc_ids[-1])
        data, lengths = connection.execute(f"{select} FROM _tokens WHERE doc_id BETWEEN ? AND ?", bounds).fetchone()
    else:
        data, lengths = execute_query(connection, f"{select} {_BY_DOCUMENT}", doc_ids).fetchone()
    return RaggedArray(compute_offsets(np.fromstring(lengths[1:-1], np.int64, sep=",")), np.frombuffer(data, np.uint8))


def load_token_ids(connection: Connection, doc_ids: np.ndarray) -> RaggedArray:
    """Return one row of word ids, in text order, for each of `doc_ids`."""
    return decode_varints(load_encoded_tokens(connection, doc_ids))


def get_document_sizes(connection: Connection, doc_ids: np.ndarray | None = None) -> DocumentSizes:
    """Return the lengths and text hashes of `doc_ids`, or of all documents by ascending id if it is None."""
    if doc_ids is None:
        return concatenate_sizes(iter_document_sizes(connection))
    starts = range(0, max(len(doc_ids), 1), _DOCUMENT_BATCH_SIZE)
    batches = (doc_ids[start : start + _DOCUMENT_BATCH_SIZE] for start in starts)
    return concatenate_sizes(select_int_columns(connection, _SIZE_COLUMNS, _BY_DOCUMENT, ids) for ids in batches)


def iter_document_sizes(connection: Connection) -> Iterator[DocumentSizes]:
    """Yield the lengths and text hashes of all documents by ascending id, in one or more pages of bounded size."""
    max_doc_id = connection.execute("SELECT coalesce(max(doc_id), 0) FROM _tokens").fetchone()[0]
    clauses = f"FROM _tokens WHERE doc_id >= ?1 AND doc_id < ?1 + {_DOCUMENT_BATCH_SIZE}"
    for start in range(0, max_doc_id + 1, _DOCUMENT_BATCH_SIZE):
        yield DocumentSizes(*select_int_columns(connection, _SIZE_COLUMNS, clauses, start))


def concatenate_sizes(pages: Iterable[Sequence[np.ndarray]]) -> DocumentSizes:
    """Join one or more `pages`, each with the columns of `DocumentSizes`."""
    return DocumentSizes(*map(np.concatenate, zip(*pages, strict=True)))


def count_stored_tokens(connection: Connection) -> int:
    """Return the number of tokens in all documents, including reserved tokens such as stop words."""
    return int(connection.execute("SELECT total(size) FROM _tokens").fetchone()[0])


def sample_document_ids(connection: Connection, max_count: int) -> np.ndarray:
    """Return the `max_count` documents with the lowest text hashes: a sample independent of the ingest order."""
    clauses = "FROM (SELECT doc_id FROM _tokens ORDER BY digest LIMIT ?)"
    return select_int_columns(connection, "doc_id", clauses, max_count)[0]
