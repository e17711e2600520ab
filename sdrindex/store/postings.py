"""The table `postings`: the inverted index from a word to (document, count) pairs."""

from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.store.bulk import build_insert_clause, encode_json_array, execute_values, select_int_columns

_POSTINGS_PER_STATEMENT = 1 << 20
_PHRASE_BATCH_SIZE = 20_000
# The primary key is named, since a user's own index would return a word's postings in another order.
_POSTINGS = "postings INDEXED BY sqlite_autoindex_postings_1"
_BY_WORD = f"FROM json_each(?) j CROSS JOIN {_POSTINGS} ON word_id = j.value"


class PackedPostings(NamedTuple):
    """Postings as a JSON array of one bit-packed integer each, which one statement inserts without the GIL."""

    values: str
    min_word_id: int
    min_doc_id: int
    word_shift: int
    document_shift: int


def pack_postings(word_ids: np.ndarray, doc_ids: np.ndarray, counts: np.ndarray) -> list[PackedPostings]:
    """Bit-pack the parallel columns for `insert_postings`, in as many batches as 63 bits per posting require."""
    if not len(word_ids):
        return []
    min_word_id, min_doc_id = int(word_ids.min()), int(doc_ids.min())
    document_shift = int(counts.max()).bit_length()
    word_shift = document_shift + (int(doc_ids.max()) - min_doc_id).bit_length()
    if word_shift + (int(word_ids.max()) - min_word_id).bit_length() >= 64 or len(word_ids) > _POSTINGS_PER_STATEMENT:
        halves = zip(*(np.array_split(column, 2) for column in (word_ids, doc_ids, counts)), strict=True)
        return [batch for half in halves for batch in pack_postings(*half)]
    values = (word_ids - min_word_id) << word_shift | (doc_ids - min_doc_id) << document_shift | counts
    return [PackedPostings(encode_json_array(values), min_word_id, min_doc_id, word_shift, document_shift)]


def insert_postings(connection: Connection, batches: Iterable[PackedPostings]) -> None:
    """Insert `batches` from `pack_postings`. This is fastest if they are sorted by word and then by document."""
    statement = f"""{build_insert_clause(connection, "postings")}
        SELECT (value >> ?4) + ?2, ((value & ((1 << ?4) - 1)) >> ?5) + ?3, value & ((1 << ?5) - 1) FROM json_each(?1)"""
    connection.executemany(statement, batches)


def delete_postings(connection: Connection, word_ids: np.ndarray, doc_ids: np.ndarray) -> None:
    """Delete the posting of each pair (`word_ids[i]`, `doc_ids[i]`)."""
    statement = "DELETE FROM postings WHERE (word_id, doc_id) IN (SELECT column1, column2 FROM ({}))"
    execute_values(connection, statement, word_ids, doc_ids)


def is_postings_table_empty(connection: Connection) -> bool:
    """Return whether no document has been indexed, without scanning the table."""
    return not connection.execute("SELECT EXISTS (SELECT 1 FROM postings)").fetchone()[0]


def get_word_postings(connection: Connection, word_id: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (ascending ids of the documents that contain `word_id`, its count in each)."""
    doc_ids, counts = select_int_columns(connection, "doc_id,count", f"FROM {_POSTINGS} WHERE word_id = ?", word_id)
    return doc_ids, counts


def get_word_postings_in_documents(connection: Connection, word_id: int, doc_ids: np.ndarray) -> list[np.ndarray]:
    """Return (those of `doc_ids` that contain `word_id`, its count in each)."""
    clauses = "FROM json_each(?) j CROSS JOIN postings ON word_id = ? AND doc_id = j.value"
    return select_int_columns(connection, "doc_id,count", clauses, doc_ids, word_id)


def get_postings_of_words(connection: Connection, word_ids: np.ndarray) -> list[np.ndarray]:
    """Return the columns (index into `word_ids`, document id, count) of all postings of `word_ids`."""
    return select_int_columns(connection, "j.key,doc_id,count", _BY_WORD, word_ids)


def get_documents_with_words(connection: Connection, word_ids: np.ndarray) -> np.ndarray:
    """Return the ascending ids of the documents that contain any of `word_ids`."""
    return np.sort(select_int_columns(connection, "doc_id", f"FROM (SELECT DISTINCT doc_id {_BY_WORD})", word_ids)[0])


def get_postings_after(connection: Connection, word_id: int, doc_id: int) -> list[np.ndarray]:
    """Return the columns (word id, document id, count) of the next page after the key (`word_id`, `doc_id`)."""
    clauses = "FROM (SELECT * FROM postings WHERE (word_id, doc_id) > (?, ?) ORDER BY word_id, doc_id LIMIT ?)"
    return select_int_columns(connection, "word_id,doc_id,count", clauses, word_id, doc_id, _POSTINGS_PER_STATEMENT)


def get_phrase_postings(connection: Connection) -> list[np.ndarray]:
    """Return the columns (word id, document id, count) of the postings of all phrases."""
    phrase_ids = select_int_columns(connection, "id", "FROM words INDEXED BY _ix_words_phrases WHERE is_phrase")[0]
    batches = [
        select_int_columns(connection, "word_id,doc_id,count", _BY_WORD, phrase_ids[start : start + _PHRASE_BATCH_SIZE])
        for start in range(0, len(phrase_ids) + 1, _PHRASE_BATCH_SIZE)
    ]
    return [np.concatenate(column) for column in zip(*batches, strict=True)]
