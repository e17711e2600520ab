"""Adding and subtracting documents' postings, word counts and co-occurrence counts.

Counts change in the same transaction as the stale flags that they require. In this module, `word_ids` maps each
index into `batch.words` to the word's id in the database, or to 0 if the word has no row.
"""

from collections.abc import Iterable, Iterator
from itertools import starmap

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets, split_into_batches
from sdrindex.indexing.session import WriteSession
from sdrindex.model.assignment import assign_clusters
from sdrindex.parallel import prefetch_iterator, run_in_background
from sdrindex.store import btree_writer, maps, postings, schema, statements, tokens, words
from sdrindex.store.cooccurrence_counts import append_counts, encode_counts, has_stored_counts
from sdrindex.store.token_batches import iter_token_batches
from sdrindex.store.varint import encode_varints
from sdrindex.text.batch import TokenBatch
from sdrindex.text.phrases import mark_phrases

_POSTING_BATCH_SIZE = 250_000  # fits in the processor's cache
_TWO_BYTE_ID_COUNT = 1 << 15  # SQLite stores smaller integers in two bytes
_MIN_FREQUENT_COUNT = 5  # rarer words are numbered last, so that the words with fingerprints are contiguous

type _PostingColumns = tuple[np.ndarray, np.ndarray, np.ndarray]  # word ids, document ids, counts
type _EncodedChunk = tuple[np.ndarray, list[memoryview]]  # indices into batch.words, and one blob for each


def index_documents(session: WriteSession, doc_ids: np.ndarray, batch: TokenBatch) -> None:
    """Store the tokens, postings and counts of the new documents in `batch`, and their clusters if there is a map."""
    if session.map is None:
        store_tokenised_documents(session, doc_ids, batch, lookup_word_ids(session, batch))
        return
    batch = mark_phrases(batch, session.map.phrases)
    assignments = assign_clusters(session.map, batch)
    word_ids, has_old_words = lookup_word_ids(session, batch), words.get_max_word_id(session.connection) > 0
    min_count = session.min_stored_count or session.map.min_count
    mask = has_stored_counts(session.connection, word_ids) | ((word_ids == 0) & (batch.occurrence_counts >= min_count))
    with run_in_background(lambda: list(encode_cooccurrences(session, batch, assignments.clusters, mask))) as chunks:
        store_tokenised_documents(session, doc_ids, batch, word_ids)
    maps.insert_assignments(session.connection, doc_ids, *assignments)
    append_cooccurrences(session, word_ids, chunks.result())
    if has_old_words:  # new ones are stale already
        mark_related_inflections_stale(session, word_ids[batch.reserved_count :])


def unindex_documents(session: WriteSession, doc_ids: np.ndarray) -> np.ndarray:
    """Delete the documents `doc_ids`, subtract all their counts, and return the distinct ids of their words."""
    connection = session.connection
    affected_ids = [np.empty(0, np.int64)]
    for batch_doc_ids, batch in iter_phrased_batches(session, doc_ids):
        word_ids, start = lookup_word_ids(session, batch), batch.reserved_count
        mark_related_inflections_stale(session, word_ids[start:])
        subtract_word_counts(session, batch, word_ids)
        for columns in _iter_sorted_postings(batch.postings, batch_doc_ids, word_ids, start):
            postings.delete_postings(connection, *columns[:2])
        if session.method:
            clusters = maps.get_document_clusters(connection, batch_doc_ids)
            mask = has_stored_counts(connection, word_ids)
            append_cooccurrences(session, word_ids, encode_cooccurrences(session, batch, clusters, mask, sign=-1))
        affected_ids.append(word_ids[start:])
    key_columns = schema.documents.c.id, schema.tokens.c.doc_id, schema.assignments.c.doc_id
    statements.delete_rows(connection, doc_ids, *key_columns)
    return np.unique(np.concatenate(affected_ids))


def iter_phrased_batches(session: WriteSession, doc_ids: np.ndarray) -> Iterator[tuple[np.ndarray, TokenBatch]]:
    """Yield (document ids, their stored tokens with the map's phrases marked) for `doc_ids`, within the budget."""
    sizes = tokens.get_document_sizes(session.connection, doc_ids)
    for batch_ids, batch in iter_token_batches(session.connection, session.tokeniser, sizes, session.budget.max_tokens):
        yield batch_ids, mark_phrases(batch, session.map.phrases) if session.map else batch


def lookup_word_ids(session: WriteSession, batch: TokenBatch) -> np.ndarray:
    """Return the database id of each of `batch.words`: 0 for a word with no row, and its index for a reserved token."""
    stored_ids = words.get_word_ids(session.connection, batch.words[batch.reserved_count :])
    return np.concatenate([np.arange(batch.reserved_count), stored_ids])


def store_tokenised_documents(
    session: WriteSession, doc_ids: np.ndarray, batch: TokenBatch, word_ids: np.ndarray, phrases_only: bool = False
) -> None:
    """Store the tokens, postings and word counts of `batch`, and write the new words' ids into `word_ids`.

    With `phrases_only`, store only the phrases' postings and counts. Another thread sorts and stems during inserts.
    """
    connection, start = session.connection, batch.first_phrase_id if phrases_only else batch.reserved_count
    counts, doc_counts = batch.occurrence_counts, batch.document_frequencies
    existing, new = start + np.flatnonzero(word_ids[start:]), start + np.flatnonzero(word_ids[start:] == 0)
    # The most frequent words get the short ids. The others are numbered in the order of the table's indexes.
    new = new[np.argsort(-counts[new], kind="stable")]
    tail = new[_TWO_BYTE_ID_COUNT:]
    for group in np.split(tail, [np.count_nonzero(counts[tail] >= _MIN_FREQUENT_COUNT)]):
        group[:] = sorted(group.tolist(), key=batch.words.__getitem__)
    word_ids[new] = get_next_word_id(session) + np.arange(len(new))
    new_words = [batch.words[index] for index in new.tolist()]
    loader = None
    if doc_counts[start:].sum() >= btree_writer.MIN_BULK_LOAD_ROWS and postings.is_postings_table_empty(connection):
        loader = btree_writer.BulkLoader(connection, schema.postings.name, session.database.get_sidecar_path("staged"))

    def sort_postings() -> Iterator[_PostingColumns]:
        """Return the sorted postings that remain to be inserted, which is none after a bulk load."""
        chunks = _iter_sorted_postings(batch.build_postings(start), doc_ids, word_ids, start)
        if loader:
            loader.write_pages(np.stack(columns, axis=1, dtype=np.int64) for columns in chunks)
        return chunks

    with run_in_background(sort_postings) as sorted_postings:
        if not phrases_only:
            _insert_tokens(session, doc_ids, batch, word_ids.astype(np.uint32))
    with run_in_background(lambda: [compute_term_stem(session, word) for word in new_words]) as stems:
        for packed in prefetch_iterator(starmap(postings.pack_postings, sorted_postings.result())):
            postings.insert_postings(connection, packed)
        if loader:
            loader.copy_into_table()
    is_phrase = new >= batch.first_phrase_id
    words.insert_words(connection, word_ids[new], new_words, stems.result(), counts[new], doc_counts[new], is_phrase)
    words.increment_word_counts(connection, word_ids[existing], counts[existing], doc_counts[existing])


def _insert_tokens(session: WriteSession, doc_ids: np.ndarray, batch: TokenBatch, word_ids: np.ndarray) -> None:
    """Store each document of `batch` as a varint sequence of word ids, with its length and digest."""
    for rows, (indptr, indices, _) in batch.iter_slices():
        blobs = encode_varints(RaggedArray(indptr, word_ids.take(indices)))
        columns = doc_ids[rows], batch.character_counts[rows], batch.digests[rows], np.diff(indptr)
        tokens.insert_tokens(session.connection, *columns, blobs)


def _iter_sorted_postings(
    matrix: RaggedArray, doc_ids: np.ndarray, word_ids: np.ndarray, start: int
) -> Iterator[_PostingColumns]:
    """Yield the rows `start:` of a batch's word-by-document count `matrix` as chunks of postings, in key order."""
    order = start + np.argsort(word_ids[start:])
    for chunk in split_into_batches(compute_offsets(matrix.row_lengths[order]), _POSTING_BATCH_SIZE):
        rows = matrix.take_rows(order[chunk])
        yield np.repeat(word_ids[order[chunk]], rows.row_lengths), doc_ids[rows.indices], rows.data


def get_next_word_id(session: WriteSession) -> int:
    """Return the lowest id above those of all stored words and reserved tokens."""
    return max(words.get_max_word_id(session.connection) + 1, len(session.tokeniser.reserved_tokens))


def compute_term_stem(session: WriteSession, term: str) -> str:
    """Return the stem of the word `term`. A phrase is returned unchanged, so it forms a stem group by itself."""
    return term if " " in term else session.tokeniser.stem(term)


def subtract_word_counts(session: WriteSession, batch: TokenBatch, word_ids: np.ndarray) -> None:
    """Subtract the occurrence counts and document frequencies of `batch` from the `words` table."""
    start = batch.reserved_count
    counts, doc_counts = batch.occurrence_counts[start:], batch.document_frequencies[start:]
    words.increment_word_counts(session.connection, word_ids[start:], -counts, -doc_counts)


def mark_related_inflections_stale(session: WriteSession, changed_ids: np.ndarray) -> None:
    """Mark stale the words that share a stem with any of `changed_ids`, if the map's method uses stem groups.

    Call it while the counts are at their highest: after adding, or before subtracting.
    """
    if session.method and session.method.uses_stem_groups:
        statements.mark_stem_groups_stale(session.connection, changed_ids, session.method.map.min_count)


def encode_cooccurrences(
    session: WriteSession, batch: TokenBatch, clusters: np.ndarray, mask: np.ndarray, sign: int = 1
) -> Iterator[_EncodedChunk]:
    """Yield `sign` times the encoded co-occurrence counts of `batch.words[mask]`, given the documents' `clusters`."""
    assert session.method
    indices = batch.reserved_count + np.flatnonzero(mask[batch.reserved_count :])

    def encode_chunk(chunk: slice, counts: RaggedArray) -> _EncodedChunk:
        return indices[chunk], encode_counts(counts._replace(data=counts.data * np.int32(sign)))

    return session.method.count_cooccurrences(batch, clusters, indices, encode_chunk) if len(indices) else iter(())


def append_cooccurrences(session: WriteSession, word_ids: np.ndarray, chunks: Iterable[_EncodedChunk]) -> None:
    """Add the `chunks` that `encode_cooccurrences` yields to the stored co-occurrence counts of their words."""
    for indices, blobs in chunks:
        append_counts(session.connection, word_ids[indices], blobs)


def recount_cooccurrences(
    source: WriteSession, doc_ids: np.ndarray, selected_ids: np.ndarray, sign: int = 1
) -> Iterator[tuple[np.ndarray, list[memoryview]]]:
    """Yield (word ids, blobs): `sign` times the co-occurrence counts of the words `selected_ids` in `doc_ids`."""
    for batch_doc_ids, batch in iter_phrased_batches(source, doc_ids):
        word_ids = lookup_word_ids(source, batch)
        clusters = maps.get_document_clusters(source.connection, batch_doc_ids)
        for indices, blobs in encode_cooccurrences(source, batch, clusters, np.isin(word_ids, selected_ids), sign):
            yield word_ids[indices], blobs


def backfill_cooccurrences(session: WriteSession, frequent_ids: np.ndarray) -> None:
    """Count and store co-occurrences for the words `frequent_ids` that were too rare to have them stored at ingest."""
    missing_ids = frequent_ids[~has_stored_counts(session.connection, frequent_ids)]
    doc_ids = postings.get_documents_with_words(session.connection, missing_ids)
    for word_ids, blobs in recount_cooccurrences(session, doc_ids, missing_ids):
        append_counts(session.connection, word_ids, blobs)
