"""Finding groups of near-duplicate articles.

Two articles are scored by the Dice coefficient of their sets of word bigrams. MinHash (Broder, 1997) with banding
selects the candidate pairs in linear time, and each candidate is then scored exactly.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from xxhash import xxh32_intdigest

from sdrindex.arrays import RaggedArray, compute_offsets, split_into_batches
from sdrindex.errors import QueryError
from sdrindex.jit import jit_kernel
from sdrindex.parallel import map_parallel
from sdrindex.query import corpus_stats
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import articles, words
from sdrindex.store.tokens import load_encoded_tokens
from sdrindex.store.varint import decode_varints

MIN_DICE = 0.5  # below it, unrelated books start to pass
_HASH_COUNT = 128
_BAND_COUNT = 48
_BUCKET_WINDOW = 4  # following articles of its bucket that one is compared with, so a large bucket takes linear time
_JACCARD_TOLERANCE = 0.2  # 4.5 standard errors of a Jaccard estimate from `_HASH_COUNT` hashes
_BIGRAM_BATCH_SIZE = 4_000_000
_OPENING_LENGTH = 200  # characters
_SEED = 1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class DuplicateGroup(NamedTuple):
    """Articles that each score at least `score` with another of the group. `text` is the start of the first."""

    keys: list[str]
    score: float
    titles: list[str | None]
    article_ids: list[int]
    text: str


def find_duplicates(
    snapshot: Snapshot, topn: int | None, min_dice: float, where: str | None, progress: bool
) -> list[DuplicateGroup]:
    """Return the `topn` largest groups of articles matching `where` that are linked by scores of `min_dice` or more."""
    if topn is not None:
        check_result_count(topn, "groups")
    if not MIN_DICE <= min_dice <= 1:
        raise QueryError(f"the share of common bigrams cannot be {min_dice}: give {MIN_DICE} to 1")
    article_map = corpus_stats.get_article_document_map(snapshot)
    rows = corpus_stats.select_article_rows(snapshot, where)
    documents = article_map.documents.take_rows(rows)
    signatures, bigram_counts = _compute_signatures(snapshot, documents, progress)
    pairs = _find_candidate_pairs(signatures, np.flatnonzero(bigram_counts), min_dice / (2 - min_dice), progress)
    scores = _score_pairs(snapshot, documents, bigram_counts, pairs, progress)
    pairs, scores = pairs[:, scores >= min_dice], scores[scores >= min_dice]
    max_scores = np.zeros(len(rows))
    np.maximum.at(max_scores, pairs.ravel(), np.tile(scores, 2))
    if not len(members := np.flatnonzero(max_scores)):
        return []
    _, components = connected_components(coo_array((scores, tuple(pairs)), (len(rows), len(rows))), directed=False)
    article_ids = article_map.article_ids[rows[members]]
    keys, titles, _ = articles.get_article_names(snapshot.connection, article_ids)
    members_by_component: dict[int, list[tuple[str, int, str | None, float]]] = {}
    records = zip(keys, article_ids.tolist(), titles, max_scores[members].tolist(), strict=True)
    for record, component in sorted(zip(records, components[members].tolist(), strict=True)):
        members_by_component.setdefault(component, []).append(record)
    ranked = sorted(members_by_component.values(), key=lambda group: (-len(group), -min(row[-1] for row in group)))
    groups = []
    for group in ranked[:topn]:
        keys, ids, titles, member_scores = map(list, zip(*group, strict=True))
        opening = articles.get_article_prefix(snapshot.connection, ids[0], _OPENING_LENGTH)
        groups.append(DuplicateGroup(keys, min(member_scores), titles, ids, opening))
    return groups


def _build_bigrams(encoded: RaggedArray, documents: RaggedArray, code_by_id: np.ndarray | None = None) -> RaggedArray:
    """Return the bigrams of each article (a row of `documents`), as two word ids or codes per uint64.

    `encoded` has the stored tokens of each entry of `documents`.
    """
    indptr, token_ids, _ = decode_varints(encoded)
    bigrams, offsets = np.empty(len(token_ids) + len(documents.indices), np.uint64), np.zeros_like(indptr)
    _encode_bigrams(
        indptr, token_ids, token_ids if code_by_id is None else code_by_id.take(token_ids), bigrams, offsets
    )
    return RaggedArray(offsets[documents.indptr], bigrams[: offsets[-1]])


def _compute_signatures(snapshot: Snapshot, documents: RaggedArray, progress: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the MinHash signature and the bigram count of each article (a row of doc ids in `documents`)."""
    # Words are hashed by spelling, since their ids depend on the order of ingest.
    reserved = snapshot.tokeniser.reserved_tokens
    code_by_id = np.zeros(max(words.get_max_word_id(snapshot.connection) + 1, len(reserved)), np.uint32)
    for ids, names in ((range(len(reserved)), reserved), words.get_unigrams(snapshot.connection)):
        code_by_id[ids] = [xxh32_intdigest(name.encode()) for name in names]
    factors = np.random.default_rng(_SEED).integers(2**32, size=_HASH_COUNT, dtype=np.uint32) | np.uint32(1)

    def hash_batch(batch: tuple[RaggedArray, RaggedArray]) -> tuple[np.ndarray, np.ndarray]:
        bigrams = _build_bigrams(*batch, code_by_id)
        signatures = np.empty((bigrams.row_count, _HASH_COUNT), np.uint16)
        _compute_minhashes(bigrams.indptr, bigrams.indices, factors, np.empty_like(factors), signatures)
        return signatures, bigrams.row_lengths

    batches = corpus_stats.iterate_article_batches(documents, "hashing" if progress else None)
    loaded = ((load_encoded_tokens(snapshot.connection, batch.indices), batch) for batch in batches)
    signatures = np.empty((documents.row_count, _HASH_COUNT), np.uint16)
    bigram_counts, start = np.empty(documents.row_count, np.int64), 0
    for batch_signatures, batch_counts in map_parallel(hash_batch, loaded):
        rows = slice(start, start := start + len(batch_counts))
        signatures[rows], bigram_counts[rows] = batch_signatures, batch_counts
    return signatures, bigram_counts


def _find_candidate_pairs(signatures: np.ndarray, rows: np.ndarray, min_jaccard: float, progress: bool) -> np.ndarray:
    """Return a (2, n) array of the pairs of `rows` whose `signatures` share a band and may reach `min_jaccard`."""
    # This order depends on the text alone, and makes near-duplicates adjacent within a large bucket.
    rows = rows[np.lexsort(signatures[rows, :8].view(np.uint64).T)]
    hash_columns, index_bits = np.ascontiguousarray(signatures[rows].T), np.uint64(len(rows).bit_length())
    band_count, band_size = (_BAND_COUNT, 4) if min_jaccard > 0.5 else (3 * _BAND_COUNT, 3)
    min_matches = int(_HASH_COUNT * (min_jaccard - _JACCARD_TOLERANCE))
    rng, pair_keys = np.random.default_rng(_SEED), np.empty(0, np.int64)
    buffer = np.empty(_BUCKET_WINDOW * len(rows), np.int64)
    for _ in corpus_stats.track_progress(list(range(band_count)), "matching" if progress else None):
        keys = np.zeros(len(rows), np.uint64)
        for column in rng.choice(_HASH_COUNT, band_size, replace=False):
            keys = (keys + hash_columns[column]) * _HASH_MULTIPLIER
        keys = np.sort(keys >> index_bits << index_bits | np.arange(len(rows), dtype=np.uint64))
        sorted_rows = rows[keys & ((np.uint64(1) << index_bits) - np.uint64(1))]
        count = _collect_bucket_pairs(keys >> index_bits, sorted_rows, signatures, min_matches, buffer)
        pair_keys = np.sort(np.concatenate([pair_keys, buffer[:count]]))
        pair_keys = pair_keys[np.diff(pair_keys, prepend=-1) > 0]
    return np.stack(np.divmod(pair_keys, max(len(signatures), 1)))


def _score_pairs(
    snapshot: Snapshot, documents: RaggedArray, bigram_counts: np.ndarray, pairs: np.ndarray, progress: bool
) -> np.ndarray:
    """Return the exact Dice coefficient of each column of `pairs`, which has two row indices of `documents`."""
    scores = np.empty(pairs.shape[1])
    batches = split_into_batches(compute_offsets(bigram_counts[pairs].sum(axis=0)), _BIGRAM_BATCH_SIZE)
    for batch in corpus_stats.track_progress(batches, "comparing" if progress else None):
        rows, batch_pairs = np.unique(pairs[:, batch], return_inverse=True)
        batch_documents = documents.take_rows(rows)
        bigrams = _build_bigrams(load_encoded_tokens(snapshot.connection, batch_documents.indices), batch_documents)
        for start, stop in pairwise(bigrams.indptr.tolist()):
            bigrams.indices[start:stop].sort()
        is_distinct = np.append(True, bigrams.indices[1:] != bigrams.indices[:-1])
        is_distinct[bigrams.indptr[:-1]] = True
        bigram_sets = bigrams.filter_entries(is_distinct)
        _compute_dice(bigram_sets.indptr, bigram_sets.indices, batch_pairs[0], batch_pairs[1], scores[batch])
    return scores


@jit_kernel
def _encode_bigrams(indptr: np.ndarray, ids: np.ndarray, codes: np.ndarray, out: np.ndarray, ends: np.ndarray) -> None:
    """Pack each row's consecutive `codes` into `out`, skipping punctuation, and write the row offsets to `ends`."""
    # A row's start and end count as words, so that every word is in two bigrams, in a short post too.
    count = 0
    for row in range(len(indptr) - 1):
        previous = np.uint64(0)
        for index in range(indptr[row], indptr[row + 1]):
            if ids[index] != 0:  # punctuation
                out[count] = previous << np.uint64(32) | np.uint64(codes[index])
                previous = np.uint64(codes[index])
                count += 1
        if count > ends[row]:
            out[count] = previous << np.uint64(32)
            count += 1
        ends[row + 1] = count


@jit_kernel
def _compute_minhashes(
    indptr: np.ndarray, bigrams: np.ndarray, factors: np.ndarray, minima: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out[row, i]` 16 bits of the least hash of the row's `bigrams` by `factors[i]`. `minima` is scratch."""
    for row in range(len(indptr) - 1):
        for column in range(len(minima)):
            minima[column] = 0xFFFFFFFF
        for index in range(indptr[row], indptr[row + 1]):
            product = (bigrams[index] ^ bigrams[index] >> np.uint64(29)) * _HASH_MULTIPLIER
            mixed = np.uint32(product >> np.uint64(32) | np.uint64(1))
            for column in range(len(minima)):
                minima[column] = min(minima[column], np.uint32(factors[column] * mixed))
        for column in range(len(minima)):
            out[row, column] = minima[column] >> 1 & 0xFFFF


@jit_kernel
def _collect_bucket_pairs(
    buckets: np.ndarray, rows: np.ndarray, signatures: np.ndarray, min_matches: int, out: np.ndarray
) -> int:
    """Write to `out` a key per pair of nearby `rows` with one bucket and `min_matches` equal hashes; count them."""
    count = 0
    for index in range(len(buckets)):
        for other in range(index + 1, min(index + 1 + _BUCKET_WINDOW, len(buckets))):
            if buckets[other] != buckets[index]:
                break
            first, second, matches = rows[index], rows[other], 0
            for column in range(signatures.shape[1]):
                matches += signatures[first, column] == signatures[second, column]
            if matches >= min_matches:
                out[count] = first * len(signatures) + second
                count += 1
    return count


@jit_kernel
def _compute_dice(indptr: np.ndarray, values: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Write to `out[i]` the Dice coefficient of the rows `left[i]` and `right[i]`, each a sorted set of `values`."""
    for pair in range(len(left)):
        i, left_stop = indptr[left[pair]], indptr[left[pair] + 1]
        j, right_stop = indptr[right[pair]], indptr[right[pair] + 1]
        total_size, shared = left_stop - i + right_stop - j, 0
        while i < left_stop and j < right_stop:
            left_value, right_value = values[i], values[j]
            shared += left_value == right_value
            i += left_value <= right_value
            j += right_value <= left_value
        out[pair] = 2 * shared / total_size
