"""The article-document mapping, cached token counts per article, and subcorpora."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, select_top_k_with_ties, split_into_batches
from sdrindex.parallel import map_parallel
from sdrindex.query.filters import select_article_ids
from sdrindex.query.snapshot import Snapshot
from sdrindex.store import articles, postings, tokens, words
from sdrindex.store.varint import count_nonzero_varints, decode_varints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PUNCTUATION_ID = 0  # the id of the tokeniser's BREAK token
MIN_PASSAGES = 100  # an article with more than 1/MIN_PASSAGES of a subcorpus's documents is split into passages
MAX_PASSAGE_LENGTH = 100  # documents
_DOCUMENT_BATCH_SIZE = 10_000
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, for Fibonacci hashing


class ArticleDocumentMap(NamedTuple):
    """The mapping between articles and their documents. An article's *row* is its index in `article_ids`."""

    article_ids: np.ndarray  # ascending
    documents: RaggedArray  # the doc ids of each row
    row_by_doc_id: np.ndarray

    def get_rows(self, article_ids: np.ndarray) -> np.ndarray:
        """Return the row of each of `article_ids`."""
        return np.searchsorted(self.article_ids, article_ids)


class ArticleTermCounts(NamedTuple):
    """Occurrence counts of every token and phrase in every article."""

    matrix: csr_array  # article row x token or phrase id; the column indices are unsorted
    article_lengths: np.ndarray  # as `get_article_lengths` returns them


def get_article_document_map(snapshot: Snapshot) -> ArticleDocumentMap:
    """Return the mapping between all articles and their documents, cached until the next write."""

    def load_map() -> ArticleDocumentMap:
        article_ids = select_article_ids(snapshot, None)
        doc_ids, doc_article_ids = articles.get_document_article_pairs(snapshot.connection)
        documents = RaggedArray(np.append(np.searchsorted(doc_article_ids, article_ids), len(doc_ids)), doc_ids)
        row_by_doc_id = np.zeros(doc_ids.max(initial=0) + 1, np.int32)
        row_by_doc_id[doc_ids] = documents.get_row_indices()
        return ArticleDocumentMap(article_ids, documents, row_by_doc_id)

    snapshot.database.require_full_index(snapshot.connection, "study its text")
    return snapshot.get_cached("article document map", "revision", load_map)


def select_article_rows(snapshot: Snapshot, where: str | None) -> np.ndarray:
    """Return the ArticleDocumentMap rows of the articles that satisfy the SQL condition `where`, or all rows."""
    return get_article_document_map(snapshot).get_rows(select_article_ids(snapshot, where))


def group_by_article(snapshot: Snapshot, doc_ids: np.ndarray) -> RaggedArray:
    """Group `doc_ids` into one row of ascending ids for each article that has any of them."""
    rows = get_article_document_map(snapshot).row_by_doc_id[doc_ids]
    order = np.lexsort((doc_ids, rows))
    return RaggedArray(np.append(np.flatnonzero(np.diff(rows[order], prepend=-1)), len(order)), doc_ids[order])


def iterate_article_batches(documents: RaggedArray, progress_title: str | None = None) -> Iterator[RaggedArray]:
    """Yield `documents` (a row of doc ids per article) in batches of whole rows, with a progress bar if titled."""
    batches = [documents.slice_rows(rows) for rows in split_into_batches(documents.indptr, _DOCUMENT_BATCH_SIZE)]
    yield from track_progress(batches, progress_title)


def track_progress[T](steps: list[T], title: str | None) -> Iterable[T]:
    """Wrap `steps` in a progress bar named `title`, if that is given, there are several and stderr is a terminal."""
    if title is None or len(steps) < 2 or not sys.stderr.isatty():
        return steps
    from sdrindex.progress import ProgressBar

    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    bar: Iterable[T] = ProgressBar(steps, title, leave=False, disable=None, delay=0.5, bar_format=bar_format)
    return bar


def get_token_strings(snapshot: Snapshot, ids: np.ndarray) -> list[str]:
    """Return the text of each word, phrase or stop word in `ids`."""
    reserved = snapshot.tokeniser.reserved_tokens
    stored = iter(words.get_words_by_id(snapshot.connection, ids[ids >= len(reserved)]))
    return [reserved[token_id] if token_id < len(reserved) else next(stored) for token_id in ids.tolist()]


def select_top_tokens(snapshot: Snapshot, ids: np.ndarray, scores: np.ndarray, top_k: int) -> list[tuple[int, str]]:
    """Return (index into `ids`, token text) for the `top_k` highest `scores`, best first."""
    indices = select_top_k_with_ties(scores, top_k)
    # Ties are broken by text, since ids depend on the order of ingestion.
    strings = get_token_strings(snapshot, ids[indices])
    ranked = sorted(zip((-scores[indices]).tolist(), strings, indices.tolist(), strict=True))
    return [(index, token) for _, token, index in ranked[:top_k]]


def get_article_lengths(snapshot: Snapshot, progress: bool) -> np.ndarray:
    """Return the token count of each article row, including stop words but not punctuation. The result is cached."""

    def count_words() -> np.ndarray:
        lengths = map_parallel(count_nonzero_varints, _iterate_encoded_articles(snapshot, progress))
        return np.concatenate([np.empty(0, np.int64), *lengths])

    return snapshot.get_cached("article lengths", "revision", count_words)


def get_article_term_counts(snapshot: Snapshot, progress: bool) -> ArticleTermCounts:
    """Return the sparse article-term count matrix of the whole corpus, cached until the next write."""

    def count_terms() -> ArticleTermCounts:
        from scipy import sparse

        article_ids, _, row_by_doc_id = get_article_document_map(snapshot)
        width = max(words.get_max_word_id(snapshot.connection) + 1, len(snapshot.tokeniser.reserved_tokens))
        ids, doc_ids, counts = (column.astype(np.int32) for column in postings.get_phrase_postings(snapshot.connection))
        phrases = sparse.csr_array((counts, (row_by_doc_id[doc_ids], ids)), (len(article_ids), width))

        def load_batches() -> Iterator[tuple[RaggedArray, csr_array]]:
            stop = 0
            for encoded in _iterate_encoded_articles(snapshot, progress):
                yield encoded, phrases[stop : (stop := stop + encoded.row_count)]

        def count_batch(batch: tuple[RaggedArray, csr_array]) -> ArticleTermCounts:
            encoded, batch_phrases = batch
            indptr, token_ids, _ = decode_varints(encoded)
            csr = np.ones(len(token_ids), np.int32), token_ids.view(np.int32), indptr.astype(np.int32)
            # The addition merges a row's duplicate entries in one pass, where sum_duplicates would sort them.
            matrix = sparse.csr_array(csr, batch_phrases.shape) + batch_phrases
            return ArticleTermCounts(
                matrix, np.diff(indptr) - matrix[:, PUNCTUATION_ID : PUNCTUATION_ID + 1].sum(axis=1)
            )

        empty = phrases[:0], np.empty(0, np.int64)
        blocks, lengths = zip(empty, *map_parallel(count_batch, load_batches()), strict=True)
        return ArticleTermCounts(sparse.vstack(blocks, format="csr"), np.concatenate(lengths))

    return snapshot.get_cached("article term counts", "revision", count_terms)


def _iterate_encoded_articles(snapshot: Snapshot, progress: bool) -> Iterator[RaggedArray]:
    """Yield the varint-encoded token ids of all articles in batches, one row of bytes per article."""
    documents = get_article_document_map(snapshot).documents
    for batch in iterate_article_batches(documents, "counting" if progress else None):
        encoded = tokens.load_encoded_tokens(snapshot.connection, batch.indices)
        yield RaggedArray(encoded.indptr[batch.indptr], encoded.indices)


class Subcorpus:
    """The articles `article_ids` of an index, or all for None. A *passage* is an article, or part of a long one."""

    def __init__(self, snapshot: Snapshot, name: str, article_ids: np.ndarray | None = None) -> None:
        self.snapshot, self.name, self.is_whole_index = snapshot, name, article_ids is None
        article_map = get_article_document_map(snapshot)
        self._documents, self._row_by_doc_id = article_map.documents, article_map.row_by_doc_id
        self._article_mask = np.full(len(article_map.article_ids), self.is_whole_index)
        if article_ids is not None:
            self._article_mask[article_map.get_rows(article_ids)] = True
        self.document_count = int(self._documents.row_lengths[self._article_mask].sum())
        self._count_by_word_id: dict[int, float] = {}  # the rows of a shift table ask for the same frequent words

    @property
    def cache_key(self) -> tuple[object, bytes]:
        """A key that is equal for the same articles in the same revision of the same index."""
        return self.snapshot.get_cached("revision token", "revision", object), np.packbits(self._article_mask).tobytes()

    def is_disjoint(self, other: Subcorpus) -> bool:
        """Return whether `other` is in the same snapshot and shares no article with this subcorpus."""
        return self.snapshot is other.snapshot and not (self._article_mask & other._article_mask).any()

    def get_doc_ids(self) -> np.ndarray:
        """Return the ids of the subcorpus's documents, in article order."""
        return self._documents.take_rows(np.flatnonzero(self._article_mask)).indices

    def contains_documents(self, doc_ids: np.ndarray) -> np.ndarray:
        """Return a mask of the `doc_ids` that are in the subcorpus."""
        return np.asarray(self._article_mask[self._row_by_doc_id[doc_ids]])

    def count_words(self, word_ids: np.ndarray) -> np.ndarray:
        """Return the number of occurrences of each of `word_ids` in the subcorpus."""
        if missing := list({*word_ids.tolist()} - self._count_by_word_id.keys()):
            indices, doc_ids, counts = postings.get_postings_of_words(self.snapshot.connection, np.array(missing))
            totals = np.bincount(indices, counts * self.contains_documents(doc_ids), len(missing))
            self._count_by_word_id.update(zip(missing, totals.tolist(), strict=True))
        return np.array([self._count_by_word_id[word_id] for word_id in word_ids.tolist()], np.int64)

    def group_by_passage(self, doc_ids: np.ndarray) -> RaggedArray:
        """Group `doc_ids` into one row per passage.

        The rows are ordered by a hash of the article's text, so any prefix is a sample independent of ingestion order.
        """
        hashes, passage_indices = self._get_article_hashes(), self._get_passage_indices(doc_ids)
        # Duplicate articles share a key, and so count once.
        keys = (hashes[self._row_by_doc_id[doc_ids]] + passage_indices.astype(np.uint64)) * _FIBONACCI_MULTIPLIER
        order = np.lexsort((doc_ids, keys))
        starts = np.unique(keys[order], return_index=True)[1]
        return RaggedArray(np.append(starts, len(order)), doc_ids[order])

    def assign_folds(self, doc_ids: np.ndarray, fold_count: int) -> np.ndarray:
        """Return a fold below `fold_count` for each of `doc_ids`, assigning the articles in turn, in hash order.

        With fewer articles than folds, their passages are assigned in turn.
        """
        hashes = self._get_article_hashes()
        distinct_hashes = np.unique(hashes[self._article_mask])
        ranks = distinct_hashes.searchsorted(hashes[self._row_by_doc_id[doc_ids]])
        if len(distinct_hashes) < fold_count:
            ranks += self._get_passage_indices(doc_ids)
        return np.asarray(ranks % fold_count)

    def _get_article_hashes(self) -> np.ndarray:
        connection = self.snapshot.connection
        return self.snapshot.get_cached("article hashes", "revision", lambda: articles.get_article_hashes(connection))

    def compute_document_weights(self, doc_ids: np.ndarray) -> np.ndarray:
        """Weight each of `doc_ids` by 1/√n, for n of them in its passage, so that no single passage dominates."""
        passage_keys = self._row_by_doc_id[doc_ids].astype(np.int64) << 32 | self._get_passage_indices(doc_ids)
        _, inverse, counts = np.unique(passage_keys, return_inverse=True, return_counts=True)
        return np.asarray(counts[inverse] ** -0.5, np.float32)

    def _get_passage_indices(self, doc_ids: np.ndarray) -> np.ndarray:
        """Return the index, within its article, of the passage of each of `doc_ids`."""
        passage_length = min(max(self.document_count // MIN_PASSAGES, 1), MAX_PASSAGE_LENGTH)
        is_long = self._documents.row_lengths[self._row_by_doc_id[doc_ids]] > passage_length
        indices = np.zeros(len(doc_ids), np.int64)
        indices[is_long] = articles.get_document_positions(self.snapshot.connection, doc_ids[is_long]) // passage_length
        return indices
