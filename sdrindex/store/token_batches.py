"""Loading stored documents as `TokenBatch` objects of bounded size. No phrases are marked in them."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from sqlite3 import Connection
from typing import cast

import numpy as np

from sdrindex.arrays import DiskArray, compute_offsets, split_into_batches
from sdrindex.errors import StorageError, format_call
from sdrindex.model.sampling import compute_shuffle_keys
from sdrindex.store import articles, words
from sdrindex.store.bulk import RowIds
from sdrindex.store.tokens import (
    DocumentSizes,
    concatenate_sizes,
    count_stored_tokens,
    iter_document_sizes,
    load_token_ids,
)
from sdrindex.text.batch import TokenBatch
from sdrindex.text.encoder import TokenEncoder
from sdrindex.text.tokeniser import Tokeniser

MAX_SAMPLE_TOKENS = 50_000_000  # the approximate size of the sample that a map is fitted on
_TOKEN_BATCH_SIZE = 1 << 20
_PARAGRAPH_BATCH_SIZE = 2_000
_CORRUPT_TOKENS_MESSAGE = "the stored tokens do not match the words table: run {}"


def load_token_batch(
    connection: Connection, tokeniser: Tokeniser, sizes: DocumentSizes, spill_directory: Path | None = None
) -> TokenBatch:
    """Load the stored tokens of the documents in `sizes`, into memory or a temporary file in `spill_directory`."""
    reserved, offsets = tokeniser.reserved_tokens, compute_offsets(sizes.token_counts)
    total, chunks = int(offsets[-1]), split_into_batches(offsets, _TOKEN_BATCH_SIZE)
    tokens = cast(np.ndarray, DiskArray(total, spill_directory)) if spill_directory else np.empty(total, np.int32)
    is_used = np.zeros(max(words.get_max_word_id(connection) + 1, len(reserved)), bool)
    is_used[: len(reserved)] = True
    spans = [slice(offsets[chunk.start], offsets[chunk.stop]) for chunk in chunks]
    for chunk, span in zip(chunks, spans, strict=True):
        stored_ids = load_token_ids(connection, sizes.doc_ids[chunk]).indices
        if len(stored_ids) != span.stop - span.start or stored_ids.max(initial=0) >= len(is_used):
            raise StorageError(_CORRUPT_TOKENS_MESSAGE.format(format_call("verify", repair=True)))
        tokens[span], is_used[stored_ids] = stored_ids, True
    word_ids = np.flatnonzero(is_used)[len(reserved) :]
    vocabulary = words.get_words_by_id(connection, word_ids)
    if len(vocabulary) != len(word_ids):
        raise StorageError(_CORRUPT_TOKENS_MESSAGE.format(format_call("verify", repair=True)))
    if not is_used.all():
        index_by_word_id = (np.cumsum(is_used) - 1).astype(np.int32)
        for span in spans:
            tokens[span] = index_by_word_id.take(tokens[span])
    return TokenBatch(reserved + vocabulary, len(reserved), tokens, offsets, sizes.character_counts, sizes.digests)


def iter_token_batches(
    connection: Connection, tokeniser: Tokeniser, sizes: DocumentSizes, max_tokens: int
) -> Iterator[tuple[np.ndarray, TokenBatch]]:
    """Yield (document ids, their stored tokens) for the documents in `sizes`, about `max_tokens` tokens at a time."""
    for chunk in split_into_batches(compute_offsets(sizes.token_counts), max_tokens):
        yield sizes.doc_ids[chunk], load_token_batch(connection, tokeniser, subset_documents(sizes, chunk))


def iter_all_token_batches(
    connection: Connection, tokeniser: Tokeniser, max_tokens: int, excluded_ids: RowIds = ()
) -> Iterator[tuple[np.ndarray, TokenBatch]]:
    """As `iter_token_batches` for all documents but `excluded_ids`, holding the sizes of only about one batch."""
    pages = (subset_documents(page, ~np.isin(page.doc_ids, excluded_ids)) for page in iter_document_sizes(connection))
    sizes = next(pages)
    for page in pages:
        sizes = concatenate_sizes([sizes, page])
        while (stop := np.searchsorted(compute_offsets(sizes.token_counts), max_tokens)) < len(sizes.doc_ids):
            yield sizes.doc_ids[:stop], load_token_batch(connection, tokeniser, subset_documents(sizes, slice(stop)))
            sizes = subset_documents(sizes, slice(stop, None))
    yield from iter_token_batches(connection, tokeniser, sizes, max_tokens)


def subset_documents(sizes: DocumentSizes, selection: slice | np.ndarray) -> DocumentSizes:
    """Return the rows of `sizes` that `selection` (a slice, a mask or indices) selects."""
    return DocumentSizes(*(column[selection] for column in sizes))


def compute_sample_mask(sizes: DocumentSizes, seed: int, max_tokens: float = MAX_SAMPLE_TOKENS) -> np.ndarray:
    """Return a mask over `sizes` that selects about `max_tokens` tokens, by a seeded hash of each document's text."""
    return _select_fraction(sizes, seed, max_tokens / max(int(sizes.token_counts.sum()), 1))


def sample_document_sizes(connection: Connection, seed: int) -> DocumentSizes:
    """Return the sizes of the documents that `compute_sample_mask` selects from all, without holding those of all."""
    fraction = MAX_SAMPLE_TOKENS / max(count_stored_tokens(connection), 1)
    pages = iter_document_sizes(connection)
    return concatenate_sizes(subset_documents(page, _select_fraction(page, seed, fraction)) for page in pages)


def _select_fraction(sizes: DocumentSizes, seed: int, fraction: float) -> np.ndarray:
    # The seed differs from the one that orders the sample, so that selection and order are independent.
    return np.asarray(compute_shuffle_keys(sizes.digests, seed + 2**31) / 2.0**64 <= fraction)


def iter_retokenised_batches(
    connection: Connection, tokeniser: Tokeniser, max_characters: int
) -> Iterator[tuple[np.ndarray, TokenBatch]]:
    """Tokenise all stored paragraphs again, and yield (document ids, tokens) about every `max_characters`."""
    doc_ids, encoder = [], TokenEncoder(tokeniser)
    for rows in batched(articles.iter_document_texts(connection), _PARAGRAPH_BATCH_SIZE, strict=False):
        doc_ids += [doc_id for doc_id, _ in rows]
        encoder.add_paragraphs([paragraph for _, paragraph in rows])
        if encoder.character_count >= max_characters:
            yield np.array(doc_ids, np.int64), encoder.build_batch()
            doc_ids, encoder = [], TokenEncoder(tokeniser)
    if doc_ids:
        yield np.array(doc_ids, np.int64), encoder.build_batch()
