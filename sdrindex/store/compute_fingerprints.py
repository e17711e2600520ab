"""Computing fingerprints from the stored co-occurrence counts, or from any selection of documents."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets, split_into_batches
from sdrindex.model.cooccurrence import sum_duplicate_entries
from sdrindex.model.methods import FingerprintBatch, FingerprintMethod, StemGroupBatch, sort_by_stem_group
from sdrindex.model.pmi import PreviousSums
from sdrindex.parallel import map_parallel
from sdrindex.store import context_sums
from sdrindex.store.cooccurrence_counts import EncodedCounts, encode_counts, load_encoded_counts
from sdrindex.store.words import WordList
from sdrindex.text.batch import TokenBatch

_OCCURRENCES_PER_TASK = 200_000  # with each word's count clipped to between 100 and 3,000


class ComputedFingerprints(NamedTuple):
    """The fingerprints of a chunk of words, and their co-occurrence rows that should be rewritten."""

    ids: np.ndarray
    words: list[str]
    counts: np.ndarray
    stem_group_counts: np.ndarray  # for each word, the total count of the inflections that its profile uses
    fingerprints: FingerprintBatch
    compacted_ids: np.ndarray  # words whose co-occurrence rows are worth merging into one
    compacted_blobs: list[memoryview]  # the merged row of each of `compacted_ids`
    sums: context_sums.SumRows | None = None  # those to be stored, if the map's method has any


class _Task(NamedTuple):
    """Whole stem groups, which start at `group_offsets`, with what is stored for their words."""

    ids: np.ndarray
    words: list[str]
    counts: np.ndarray
    group_offsets: np.ndarray
    encoded: EncodedCounts
    sums: context_sums.SumRows | None


def compute_from_index(
    connection: Connection, method: FingerprintMethod, pages: Iterable[WordList], use_sums: bool = True
) -> Iterator[ComputedFingerprints]:
    """Yield the fingerprints of the words in `pages`, each of whole stem groups, from their stored counts.

    With `use_sums`, start from the stored context sums, which gives the same result sooner.
    """
    load_sums = None
    if use_sums and method.projector:
        load_sums = partial(context_sums.load_sums, connection, method.projector.record_dtype)
    for page in pages:
        yield from compute_from_counts(method, page, partial(load_encoded_counts, connection), True, load_sums)


def compute_from_documents(
    method: FingerprintMethod,
    batches: Iterable[tuple[TokenBatch, np.ndarray]],
    words: Sequence[str],
    stems: Sequence[str],
    min_count: int,
) -> Iterator[ComputedFingerprints]:
    """Yield the fingerprints that `words` (whole stem groups) would have in an index of `batches` alone.

    A batch is (tokens with the map's phrases marked, its documents' clusters). The ids yielded index into `words`.
    """
    id_by_word = {word: word_id for word_id, word in enumerate(words)}
    counts = np.zeros(len(words), np.int64)
    blobs_by_id: list[list[bytes]] = [[] for _ in words]
    for batch, clusters in batches:
        word_ids = np.array([id_by_word.get(word, -1) for word in batch.words], np.int64)
        indices = np.flatnonzero(word_ids[batch.reserved_count :] >= 0) + batch.reserved_count
        counts[word_ids[indices]] += batch.occurrence_counts[indices]
        chunks = method.count_cooccurrences(batch, clusters, indices, lambda chunk, rows: (chunk, encode_counts(rows)))
        for chunk, blobs in chunks:
            for word_id, blob in zip(word_ids[indices[chunk]].tolist(), blobs, strict=True):
                blobs_by_id[word_id].append(bytes(blob))

    def load_counts(ids: np.ndarray) -> EncodedCounts:
        rows = [blobs_by_id[word_id] for word_id in ids.tolist()]
        return EncodedCounts([blob for row in rows for blob in row], compute_offsets([len(row) for row in rows]))

    ids = np.flatnonzero(counts >= min_count)
    word_list = WordList(ids, [words[i] for i in ids.tolist()], [stems[i] for i in ids.tolist()], counts[ids])
    return compute_from_counts(method, word_list, load_counts, compact=False)


def compute_from_counts(
    method: FingerprintMethod,
    word_list: WordList,
    load_counts: Callable[[np.ndarray], EncodedCounts],
    compact: bool,
    load_sums: Callable[[np.ndarray], context_sums.SumRows] | None = None,
) -> Iterator[ComputedFingerprints]:
    """Yield the fingerprints of `word_list` in chunks of whole stem groups. The loaders run on this thread.

    Unless `compact`, no co-occurrence rows are merged for rewriting.
    """
    allowed = [index for index, word in enumerate(word_list.words) if method.map.allows_word(word)]
    stems = word_list.stems if method.uses_stem_groups else word_list.words
    order, group_offsets = sort_by_stem_group([word_list.words[i] for i in allowed], [stems[i] for i in allowed])
    order = np.array(allowed, np.int64)[order]

    def iter_tasks() -> Iterator[_Task]:
        for groups in split_word_tasks(word_list.counts[order], group_offsets):
            offsets = group_offsets[groups.start : groups.stop + 1]
            indices = order[offsets[0] : offsets[-1]]
            ids, words = word_list.ids[indices], [word_list.words[index] for index in indices.tolist()]
            sums = load_sums(ids) if load_sums else None
            yield _Task(ids, words, word_list.counts[indices], offsets - offsets[0], load_counts(ids), sums)

    return map_parallel(partial(_compute_chunk, method, compact), iter_tasks())


def _compute_chunk(method: FingerprintMethod, compact: bool, task: _Task) -> ComputedFingerprints:
    """Compute the fingerprints of the words of `task`, with their merged counts and context sums."""
    ids, words, counts, offsets, encoded, sums = task
    is_fragmented, blob_counts, previous = encoded.needs_compaction() & compact, np.diff(encoded.indptr), None
    if sums and sums.blob_counts.any():
        is_unusable = is_fragmented | (sums.blob_counts > blob_counts)  # compaction needs a word's whole counts
        sums.blob_counts[is_unusable] = sums.records[is_unusable] = 0
        covered, encoded = encoded.split_blobs(sums.blob_counts)
        previous = PreviousSums(sums.records, covered.decode_rows())
    rows = sum_stored_cooccurrences(encoded)
    fingerprints, records = method.compute_fingerprints(StemGroupBatch(words, counts, offsets, rows, previous))
    group_counts = np.repeat(np.add.reduceat(counts, offsets[:-1]), np.diff(offsets))
    blobs = encode_counts(rows.take_rows(np.flatnonzero(is_fragmented)))
    blob_counts[is_fragmented], mask = 1, counts >= context_sums.MIN_COUNT
    sums = None if records is None else context_sums.SumRows(ids[mask], blob_counts[mask], records[mask])
    return ComputedFingerprints(ids, words, counts, group_counts, fingerprints, ids[is_fragmented], blobs, sums)


def split_word_tasks(counts: np.ndarray, group_offsets: np.ndarray | slice = slice(None)) -> list[slice]:
    """Split words with occurrence `counts` into slices of similar cost; with `group_offsets`, slices of groups."""
    return split_into_batches(compute_offsets(counts.clip(100, 3_000))[group_offsets], _OCCURRENCES_PER_TASK)


def sum_stored_cooccurrences(encoded: EncodedCounts) -> RaggedArray:
    """Decode `encoded`, and sum each word's stored increments into one sparse row of co-occurrence counts."""
    rows = encoded.decode_rows()
    return sum_duplicate_entries(rows) if np.diff(encoded.indptr).max() > 1 else rows
