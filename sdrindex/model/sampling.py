"""The words and documents that a map is fitted on, and the settings that follow from the size of the corpus."""

import math
from dataclasses import replace

import numpy as np

from sdrindex.arrays import RaggedArray, count_row_entries
from sdrindex.errors import NotReadyError, SettingsError, format_parameter
from sdrindex.model.map import is_number
from sdrindex.settings import FitSettings
from sdrindex.text.batch import TokenBatch

MIN_PARAGRAPHS, MIN_WORDS = 50, 8
MAX_DEFAULT_CLUSTERS = 90 * 90
SMALL_CORPUS_SPARSITY = 0.07  # more bits make overlaps less noisy, and few words need storing
_MAX_SAMPLE_TOKENS = 2_000_000  # for LSA and topics
_DEFAULTS = {  # min_length, terms, dimensions, sparsity
    "profile": (200, 40_000, 496, 0.05),  # 16 profiles of 496 bytes fill a page of the file
    "counts": (300, 10_000, 200, 0.01),
}


def rank_words_by_count(
    batch: TokenBatch, min_count: int, include_numbers: bool = True, include_reserved: bool = False
) -> np.ndarray:
    """Return the ids of the single words with at least `min_count` occurrences, most frequent first, then by string."""
    first_id = 0 if include_reserved else batch.reserved_count
    ids = np.flatnonzero(batch.occurrence_counts[first_id : batch.first_phrase_id] >= min_count) + first_id
    allowed_ids = [word_id for word_id in ids.tolist() if include_numbers or not is_number(batch.words[word_id])]
    ids = np.array(sorted(allowed_ids, key=batch.words.__getitem__), np.int64)
    return ids[np.argsort(-batch.occurrence_counts[ids], kind="stable")]


def compute_shuffle_keys(digests: np.ndarray, seed: int) -> np.ndarray:
    """Return uniform uint64 sort keys from text `digests` and `seed`. Distinct digests get distinct keys."""
    return digests.view(np.uint64) * np.uint64((2 * seed + 1) * 0x9E3779B97F4A7C15 % 2**64)


def shuffle_distinct_documents(batch: TokenBatch, min_length: int, seed: int) -> np.ndarray:
    """Return one document index per distinct text of `min_length` characters or more, ordered by text and `seed`."""
    indices = np.flatnonzero(batch.character_counts >= min_length)
    return indices[np.unique(compute_shuffle_keys(batch.digests[indices], seed), return_index=True)[1]]


def sample_term_counts(
    batch: TokenBatch, term_indices: np.ndarray, max_documents: int, seed: int
) -> tuple[np.ndarray, RaggedArray]:
    """Return (the indices of a shuffled sample of documents, their term counts). `term_indices` is -1 for no term."""
    indices = shuffle_distinct_documents(batch, 0, seed)[:max_documents]
    indices = indices[: np.searchsorted(np.cumsum(batch.documents.row_lengths[indices]), _MAX_SAMPLE_TOKENS) + 1]
    indptr, tokens, _ = batch.documents.take_rows(indices)
    terms = term_indices[tokens]
    return indices, count_row_entries(RaggedArray(indptr, terms).filter_entries(terms >= 0))


def check_paragraph_count(settings: FitSettings, paragraph_count: int) -> None:
    """Raise NotReadyError or SettingsError if `paragraph_count` is too low for any map, or for `settings.clusters`."""
    if paragraph_count < MIN_PARAGRAPHS:
        raise NotReadyError(
            f"a map needs at least {MIN_PARAGRAPHS} paragraphs (about 3,000 words) and the index has "
            f"{paragraph_count}: ingest more text"
        )
    if settings.clusters and settings.clusters > paragraph_count:
        raise SettingsError(
            f"{format_parameter('clusters', settings.clusters)} is more than the {paragraph_count:,} paragraphs: "
            f"use 4 to {paragraph_count:,}"
        )


def resolve_settings(requested: FitSettings, batch: TokenBatch, corpus_counts: np.ndarray | None = None) -> FitSettings:
    """Replace each None of `requested` with a size for `batch`. A sample needs all words' `corpus_counts`."""
    check_paragraph_count(requested, len(batch))
    min_length, terms, dimensions, sparsity = _DEFAULTS[requested.method]
    if requested.min_length is not None:
        min_length = requested.min_length
    elif np.count_nonzero(batch.character_counts >= min_length) < max(len(batch) / 2, 1_000, requested.clusters or 0):
        min_length = 0
    document_count = len(shuffle_distinct_documents(batch, min_length, requested.seed))
    if document_count < (requested.clusters or 8):
        raise SettingsError(
            f"only {document_count:,} distinct paragraphs have {min_length} characters or more, too few for "
            f"{requested.clusters or 4:,} clusters: lower {format_parameter('clusters')} or "
            f"{format_parameter('min_length')}, or ingest more text"
        )
    max_clusters = min(MAX_DEFAULT_CLUSTERS, max(document_count // 4, min(document_count // 2, 1_024)))
    clusters = requested.clusters or math.isqrt(max_clusters) ** 2

    token_count = len(batch.tokens)
    min_count = requested.min_count or (5 if token_count >= 2_000_000 else 3 if token_count >= 100_000 else 2)
    if max_words := requested.max_words:
        if corpus_counts is None:
            corpus_counts = batch.occurrence_counts[rank_words_by_count(batch, 1, requested.numbers)]
        min_count = max(min_count, int(np.sort(corpus_counts)[-max_words]) if len(corpus_counts) > max_words else 1)
    word_count = np.count_nonzero(batch.occurrence_counts[batch.reserved_count : batch.first_phrase_id] >= min_count)
    if word_count < MIN_WORDS:
        raise NotReadyError(
            f"only {word_count} words occur {min_count} times or more, and a map needs {MIN_WORDS}: "
            f"ingest more text, or lower {format_parameter('min_count')}"
        )
    if requested.method == "profile":
        # A small corpus supports few dimensions and contexts.
        dimensions = min(dimensions, 16 * max(2, round(token_count**0.5 / 96)))
        terms = min(terms, max(5_000, round(8 * token_count**0.5)))
        if token_count < 10_000_000:
            sparsity = SMALL_CORPUS_SPARSITY
    return replace(
        requested,
        clusters=clusters,
        # At least 32 bits, or too few are left to overlap; but no more than an eighth of all.
        sparsity=requested.sparsity or min(max(sparsity, 32 / clusters), 1 / 8),
        # Whitening needs well over one cluster per dimension.
        dimensions=requested.dimensions or max(2, min(dimensions, max(clusters // 4, min(clusters // 2, 16)))),
        terms=requested.terms or terms,
        min_length=min_length,
        min_count=min_count,
    )
