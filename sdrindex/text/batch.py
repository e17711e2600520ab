"""A batch of tokenised documents as arrays: what the store saves and the model reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets, split_into_batches
from sdrindex.jit import jit_kernel, prefetch

_MAX_PARTITIONS, _MIN_PARTITION_TOKENS = 10, 500_000  # see `TokenBatch.partition_words`
_SLICE_TOKENS = 1 << 19


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """Documents as arrays of word ids, which are indices into the batch's `words`.

    `words` starts with `reserved_count` tokens that have no postings (BREAK, then the stop words), and ends with the
    phrases that occur. A phrase's occurrences are listed apart from `tokens`, which still contains its words.
    """

    words: list[str]
    reserved_count: int
    tokens: np.ndarray  # int32; may be a `DiskArray`, so read it through `documents` or `iter_slices`
    offsets: np.ndarray  # int64: document d is tokens[offsets[d]:offsets[d + 1]]
    character_counts: np.ndarray  # int64, per document
    digests: np.ndarray  # int64: a hash of each document's text, for sampling that ignores arrival order
    phrase_lengths: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # tokens per phrase
    phrase_starts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # ascending indices into `tokens`
    phrase_ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # the word id at each start

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def first_phrase_id(self) -> int:
        """The index in `words` at which the phrases start."""
        return len(self.words) - len(self.phrase_lengths)

    @property
    def documents(self) -> RaggedArray:
        """The word ids of the tokens, with one row per document."""
        return RaggedArray(self.offsets, self.tokens)

    @cached_property
    def document_slices(self) -> list[slice]:
        """Consecutive ranges of documents, each with few enough tokens to read into memory."""
        return split_into_batches(self.offsets, _SLICE_TOKENS)

    def iter_slices(self) -> Iterator[tuple[slice, RaggedArray]]:
        """Yield each of `document_slices` with its rows of `documents`."""
        return ((rows, self.documents.slice_rows(rows)) for rows in self.document_slices)

    @cached_property
    def _word_statistics(self) -> np.ndarray:
        """A row per word id: (occurrence count, document frequency, 1 + index of the last document with it)."""
        statistics = np.zeros((len(self.words), 3), np.int32)
        for rows, (offsets, tokens, _) in self.iter_slices():
            _accumulate_word_statistics(tokens, offsets, rows.start, statistics)
        _accumulate_word_statistics(self.phrase_ids, self.phrase_offsets, 0, statistics)
        return statistics

    @cached_property
    def occurrence_counts(self) -> np.ndarray:
        """The number of occurrences of each entry of `words`, reserved tokens included."""
        return self._word_statistics[:, 0].astype(np.int64)

    @cached_property
    def document_frequencies(self) -> np.ndarray:
        """The number of documents that contain each entry of `words`."""
        return self._word_statistics[:, 1].astype(np.int64)

    @cached_property
    def document_word_counts(self) -> np.ndarray:
        """The number of tokens in each document, excluding reserved tokens and phrases."""
        counts = np.empty(len(self), np.int64)
        for rows, (offsets, tokens, _) in self.iter_slices():
            _count_document_words(tokens, offsets, self.reserved_count, counts[rows])
        return counts

    @cached_property
    def phrase_offsets(self) -> np.ndarray:
        """Each document's offset into `phrase_starts` and `phrase_ids`, followed by their length."""
        return np.searchsorted(self.phrase_starts, self.offsets.astype(np.int32))

    @cached_property
    def postings(self) -> RaggedArray:
        """The inverted index of all words and phrases: see `build_postings`. Reserved tokens have empty rows."""
        return self.build_postings(self.reserved_count)

    def build_postings(self, first_id: int) -> RaggedArray:
        """Return a row per word id: its ascending document indices and its count in each. Empty below `first_id`."""
        indptr = compute_offsets(np.where(np.arange(len(self.words)) < first_id, 0, self.document_frequencies))
        postings = np.empty((2, indptr[-1]), np.int32)
        cursors = np.stack([indptr[:-1], np.full(len(self.words), -1)], axis=1).astype(np.int32)
        for rows, (offsets, tokens, _) in self.iter_slices() if first_id < self.first_phrase_id else ():
            _fill_postings(tokens, offsets, rows.start, first_id, cursors, postings)
        _fill_postings(self.phrase_ids, self.phrase_offsets, 0, first_id, cursors, postings)
        return RaggedArray(indptr, postings[0], postings[1])

    def partition_words(self, word_ids: np.ndarray) -> list[slice]:
        """Split `word_ids` into slices whose occurrences are few enough to gather in one pass over the tokens."""
        # Gathering all occurrences at once would take several times the memory of `tokens`.
        partition_tokens = max(len(self.tokens) // _MAX_PARTITIONS, _MIN_PARTITION_TOKENS)
        return split_into_batches(compute_offsets(self.occurrence_counts[word_ids]), partition_tokens)

    def build_sort_cursors(self, word_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (bucket offsets, cursors) for a counting sort of the occurrences of the distinct `word_ids`.

        The cursors hold the start of the bucket of each entry of `words`, or -1 if it is not in `word_ids`.
        """
        offsets, cursors = compute_offsets(self.occurrence_counts[word_ids]), np.full(len(self.words), -1, np.int32)
        cursors[word_ids] = offsets[:-1]
        return offsets, cursors


@jit_kernel
def _accumulate_word_statistics(tokens: np.ndarray, offsets: np.ndarray, first_row: int, totals: np.ndarray) -> None:
    """Add the documents in `tokens`, numbered from `first_row`, to `totals`: see `TokenBatch._word_statistics`."""
    for document in range(first_row, first_row + len(offsets) - 1):
        for position in range(offsets[document - first_row], offsets[document - first_row + 1]):
            word_id = np.uint32(tokens[np.uint64(position)])
            totals[word_id, 0] += 1
            totals[word_id, 1] += totals[word_id, 2] <= document
            totals[word_id, 2] = document + 1


@jit_kernel
def _count_document_words(tokens: np.ndarray, offsets: np.ndarray, reserved_count: int, counts: np.ndarray) -> None:
    """Write to `counts` the number of each document's `tokens` whose id is at least `reserved_count`."""
    for document in range(len(counts)):
        count = 0
        for position in range(offsets[document], offsets[document + 1]):
            count += tokens[np.uint64(position)] >= reserved_count
        counts[document] = count


@jit_kernel
def _fill_postings(
    tokens: np.ndarray, offsets: np.ndarray, first_row: int, first_id: int, cursors: np.ndarray, postings: np.ndarray
) -> None:
    """Counting-sort the `tokens` with ids from `first_id` into the two rows of `postings`: documents and counts.

    Documents are numbered from `first_row`. `cursors` has each word's (next index in `postings`, last document).
    """
    documents, counts = postings[0], postings[1]
    for document in range(first_row, first_row + len(offsets) - 1):
        for position in range(offsets[document - first_row], offsets[document - first_row + 1]):
            upcoming = cursors[np.uint32(tokens[np.uint64(min(position + 32, len(tokens) - 1))]), 0]
            prefetch(documents, upcoming)
            prefetch(counts, upcoming)
            word_id = np.uint32(tokens[np.uint64(position)])
            if word_id >= first_id:
                is_new = cursors[word_id, 1] != document
                cursors[word_id, 0] += is_new
                cursors[word_id, 1] = document
                index = np.uint32(cursors[word_id, 0] - 1)
                documents[index], counts[index] = document, 1 if is_new else counts[index] + 1
