"""Each word's counts of contexts and clusters. Counts are integers, so they subtract exactly.

The features of a count vector are four blocks: wide contexts, near contexts on the left, near contexts on the right,
and clusters. The first feature of each context block stands for anything outside its vocabulary.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets, split_into_batches
from sdrindex.jit import count_trailing_zeros, jit_inline, jit_kernel, pop_nonzero_mask, prefetch
from sdrindex.parallel import map_parallel, prefetch_iterator
from sdrindex.text.batch import TokenBatch

type _Arrays = tuple[np.ndarray, ...]  # a plain tuple, since numba's cache would pickle a class by its import path

_OCCURRENCES_PER_TASK = 100_000
_WORDS_PER_TASK = 2_048  # at most svd.TILE_SIZE
_DISK_BATCHES_PER_PASS = 9  # tasks gathered in one pass over tokens that are on disk because memory is short
_PREFETCH_DISTANCE = 8  # occurrences
# The columns of an occurrence: its position in the stream of wide features; 1 + its cluster, with its length in words
# in the high bits; and for each distance, the near feature on its left, with that on its right in the high bits.
_POSITION, _CLUSTER, _NEAR = range(3)
_CLUSTER_BITS = 20


class ContextWindows(NamedTuple):
    """The weights of a word's neighbours, from the nearest outwards, and the sizes of the context vocabularies."""

    wide_weights: tuple[int, ...]  # over the text without stop words and punctuation
    near_weights: tuple[int, ...]  # over all tokens, left and right separately
    wide_vocabulary_size: int
    near_vocabulary_size: int

    @property
    def block_offsets(self) -> np.ndarray:
        """The first feature of each of the three context blocks, and of the clusters."""
        near_size = self.near_vocabulary_size + 1
        return np.cumsum([0, self.wide_vocabulary_size + 1, near_size, near_size])

    @property
    def feature_count(self) -> int:
        """The number of context features, which precede the cluster features."""
        return int(self.block_offsets[-1])


def count_cooccurrences[R](
    batch: TokenBatch,
    word_ids: np.ndarray,
    windows: ContextWindows,
    context_indices: tuple[np.ndarray, np.ndarray] | None,
    clusters: np.ndarray | None,
    process_counts: Callable[[slice, RaggedArray], R],
) -> Iterator[R]:
    """Count the features of `word_ids` in `batch`, and yield `process_counts(slice of word_ids, counts)` from a pool.

    `context_indices` has the index of each of `batch.words` in the wide and in the near vocabulary, and `clusters` each
    document's cluster; both use -1 for none.
    """
    weights = np.array(windows.wide_weights, np.int32), np.array(windows.near_weights, np.int32)
    wide_radius, near_radius = map(len, weights)
    features = np.zeros((2, batch.first_phrase_id), np.uint16)
    stream, stream_starts = np.zeros(0, np.uint16), np.zeros(len(batch), np.int64)
    if context_indices:
        features[:] = np.stack(context_indices) + 1
        # With gaps between documents, so that no window reaches another document.
        stream_starts = compute_offsets(batch.document_word_counts + wide_radius) + wide_radius
        stream = np.zeros(stream_starts[-1], np.uint16)

        def write_documents(rows: slice) -> None:
            documents = tuple(batch.documents.slice_rows(rows))
            _write_wide_stream(documents, batch.reserved_count, features[0], stream_starts[rows], stream)

        list(map_parallel(write_documents, batch.document_slices))
    clusters = np.full(len(batch), -1, np.int32) if clusters is None else clusters.astype(np.int32)
    width = windows.feature_count + int(clusters.max(initial=0)) + 1
    max_document_length = int(np.diff(batch.offsets).max(initial=0))

    def plan_passes() -> Iterator[Sequence[slice]]:
        """Yield the tasks of each pass. A map's rounding depends on task bounds, so memory must not move those."""
        for group in batch.partition_words(word_ids):
            offsets = compute_offsets(batch.occurrence_counts[word_ids[group]])
            slices = split_into_batches(offsets, _OCCURRENCES_PER_TASK, _WORDS_PER_TASK)
            tasks = [slice(group.start + words.start, group.start + words.stop) for words in slices]
            is_in_memory = isinstance(batch.tokens, np.ndarray)
            yield from [tasks] if is_in_memory else batched(tasks, _DISK_BATCHES_PER_PASS, strict=False)

    def gather_pass(tasks: Sequence[slice]) -> list[tuple[slice, np.ndarray, np.ndarray]]:
        first = tasks[0].start
        offsets, cursors = batch.build_sort_cursors(word_ids[first : tasks[-1].stop])
        occurrences = np.empty((offsets[-1], _NEAR + near_radius), np.uint32)
        output = cursors, np.empty((max_document_length + 1, 2), np.int32), occurrences
        for rows, (indptr, tokens, _) in batch.iter_slices():
            documents = indptr, tokens, stream_starts[rows], clusters[rows]
            phrases = batch.phrase_offsets[rows.start :], batch.phrase_starts, batch.phrase_ids, batch.phrase_lengths
            _gather_occurrences(
                documents, phrases, batch.offsets[rows.start], batch.reserved_count, features[1], output
            )
        return [(words, offsets[words.start - first : words.stop - first + 1], occurrences) for words in tasks]

    def count_task(task: tuple[slice, np.ndarray, np.ndarray]) -> R:
        words, offsets, occurrences = task
        max_entries = np.minimum(np.diff(offsets) * (2 * (wide_radius + near_radius) + 1), width).sum()
        counts, accumulator = _allocate_counts(len(offsets) - 1, max_entries, width)
        _count_features((offsets, occurrences, stream, *weights), windows.block_offsets, accumulator, tuple(counts))
        return process_counts(words, counts.slice_rows(slice(0, counts.row_count)))

    return map_parallel(count_task, chain.from_iterable(prefetch_iterator(map(gather_pass, plan_passes()))))


def sum_duplicate_entries(rows: RaggedArray) -> RaggedArray:
    """Return the integer matrix `rows` with repeated columns added up, zeros dropped and columns ascending."""
    output, accumulator = _allocate_counts(rows.row_count, len(rows.indices), int(rows.indices.max(initial=0)) + 1)
    _sum_entries(tuple(rows), accumulator, tuple(output))
    return output.slice_rows(slice(0, output.row_count))


def _allocate_counts(row_count: int, max_entries: int, width: int) -> tuple[RaggedArray, _Arrays]:
    """Return an empty CSR matrix, and an accumulator for one row: `width` sums, and flags for the sums in use."""
    indices, data = np.empty(max_entries + 1, np.int32), np.empty(max_entries + 1, np.int32)
    accumulator = np.zeros(width, np.int32), np.zeros(width + -width % 64, np.uint8)
    return RaggedArray(np.zeros(row_count + 1, np.int64), indices, data), accumulator


@jit_kernel
def _write_wide_stream(
    documents: _Arrays, reserved_count: int, features: np.ndarray, stream_starts: np.ndarray, stream: np.ndarray
) -> None:
    """Write the wide feature of each unreserved token of each document into `stream`, from the document's start."""
    indptr, tokens, _ = documents
    for document in range(len(indptr) - 1):
        position = stream_starts[document]
        for index in range(indptr[document], indptr[document + 1]):
            token = np.uint32(tokens[np.uint64(index)])
            stream[np.uint64(position)] = features[token] * (token >= reserved_count)
            position += token >= reserved_count


@jit_kernel
def _gather_occurrences(
    documents: _Arrays, phrases: _Arrays, token_offset: int, reserved_count: int, features: np.ndarray, output: _Arrays
) -> None:
    """Counting-sort the occurrences of the words and phrases that have a cursor, with their near `features`.

    The batch has `token_offset` tokens before `documents`. `hits` is scratch: listing a document's hits first avoids a
    mispredicted branch for each.
    """
    indptr, tokens, stream_starts, clusters = documents
    phrase_offsets, phrase_starts, phrase_ids, phrase_lengths = phrases
    cursors, hits, occurrences = output
    for document in range(len(indptr) - 1):
        first, stop = indptr[document], indptr[document + 1]
        position, hit_count = stream_starts[document], 0
        for index in range(first, stop):
            word = np.uint32(tokens[np.uint64(index)])
            hits[np.uint64(hit_count), 0], hits[np.uint64(hit_count), 1] = index, position
            hit_count += cursors[word] >= 0
            position += word >= reserved_count
        scan_index, scan_position = first, stream_starts[document]
        for hit in range(hit_count + phrase_offsets[document + 1] - phrase_offsets[document]):
            if hit < hit_count:
                start, position = np.int64(hits[hit, 0]), np.int64(hits[hit, 1])
                word, end, word_count = np.uint32(tokens[start]), start + 1, 1
            else:
                phrase = phrase_offsets[document] + hit - hit_count
                word, start = np.uint32(phrase_ids[phrase]), phrase_starts[phrase] - token_offset
                if cursors[word] < 0:
                    continue
                for index in range(scan_index, start):
                    scan_position += tokens[np.uint64(index)] >= reserved_count
                end, word_count = start + phrase_lengths[word - len(features)], 0
                position, scan_index = scan_position, start
                for index in range(start, end):
                    word_count += tokens[index] >= reserved_count
            row = np.uint32(cursors[word])
            cursors[word] += 1
            occurrences[row, _POSITION] = position
            occurrences[row, _CLUSTER] = clusters[document] + 1 | word_count << _CLUSTER_BITS
            for distance in range(occurrences.shape[1] - _NEAR):
                before, after = start - 1 - distance, end + distance
                left = features[np.uint32(tokens[np.uint64(max(before, first))])] * (before >= first)
                right = features[np.uint32(tokens[np.uint64(min(after, stop - 1))])] * (after < stop)
                occurrences[row, _NEAR + distance] = left | right << 16


@jit_inline
def _add_count(feature: int, amount: int, sums: np.ndarray, flags: np.ndarray) -> None:
    sums[np.uint64(feature)] += amount
    flags[np.uint64(feature)] = 1


@jit_kernel
def _flush_row(sums: np.ndarray, flags: np.ndarray, indices: np.ndarray, data: np.ndarray, size: int) -> int:
    """Append the non-zero `sums` to the first `size` entries of `indices` and `data`, clear them, return the size."""
    for start in range(0, len(flags), 64):
        mask = pop_nonzero_mask(np.int64(flags.ctypes.data) + start)
        while mask:
            feature = np.uint64(start + count_trailing_zeros(mask))
            indices[np.uint64(size)], data[np.uint64(size)] = feature, sums[feature]
            size += sums[feature] != 0
            sums[feature] = 0
            mask &= mask - 1
    return size


@jit_kernel
def _count_features(inputs: _Arrays, block_offsets: np.ndarray, accumulator: _Arrays, output: _Arrays) -> None:
    """Fill one row of the CSR `output` per word with the weighted feature counts of the word's occurrences."""
    offsets, occurrences, stream, wide_weights, near_weights = inputs
    (sums, flags), (indptr, indices, data) = accumulator, output
    left, right, first_cluster, radius = block_offsets[1], block_offsets[2], block_offsets[3], len(wide_weights)
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            # Occurrences are scattered over the stream, and cache misses would take most of the time.
            upcoming = np.int64(
                occurrences[np.uint64(min(index + _PREFETCH_DISTANCE, len(occurrences) - 1)), _POSITION]
            )
            prefetch(stream, upcoming - radius)
            prefetch(stream, upcoming + radius)
            position = np.int64(occurrences[np.uint64(index), _POSITION])
            packed = np.int64(occurrences[np.uint64(index), _CLUSTER])
            cluster, end = packed & (1 << _CLUSTER_BITS) - 1, position + (packed >> _CLUSTER_BITS)
            if cluster:
                _add_count(first_cluster + cluster - 1, 1, sums, flags)
            for distance in range(radius):
                _add_count(stream[np.uint64(position - 1 - distance)], wide_weights[distance], sums, flags)
                _add_count(stream[np.uint64(end + distance)], wide_weights[distance], sums, flags)
            for distance in range(len(near_weights)):
                near = np.int64(occurrences[np.uint64(index), _NEAR + distance])
                _add_count(left + (near & 0xFFFF), near_weights[distance], sums, flags)
                _add_count(right + (near >> 16), near_weights[distance], sums, flags)
        indptr[row + 1] = _flush_row(sums, flags, indices, data, indptr[row])


@jit_kernel
def _sum_entries(matrix: _Arrays, accumulator: _Arrays, output: _Arrays) -> None:
    """Fill the CSR `output` with the rows of `matrix`, merged by column."""
    (offsets, features, amounts), (sums, flags), (indptr, indices, data) = matrix, accumulator, output
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            _add_count(features[entry], amounts[entry], sums, flags)
        indptr[row + 1] = _flush_row(sums, flags, indices, data, indptr[row])
