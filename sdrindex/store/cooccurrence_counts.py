"""The table `_tallies`: each word's sparse counts of features, which are context words and clusters.

A word's counts are the sum of its blobs. A word too rare for a fingerprint may have none, and is then counted from
its postings when first needed. A change appends a blob, with negative counts for a removal, so that it never rewrites
the long blob of a frequent word. A blob is a sequence of varints: 16 times the gap to the next feature, plus the count
if that is 1 to 15; any other count follows, zigzag-encoded.
"""

from collections.abc import Sequence
from itertools import compress
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets
from sdrindex.jit import jit_kernel
from sdrindex.store import bulk
from sdrindex.store.varint import encode_varints

_MAX_BLOBS_PER_WORD = 8


class EncodedCounts(NamedTuple):
    """The stored counts of several words: word i has `blobs[indptr[i]:indptr[i + 1]]`."""

    blobs: Sequence[bytes | memoryview]
    indptr: np.ndarray

    @classmethod
    def merge_loads(cls, loads: Sequence[EncodedCounts]) -> EncodedCounts:
        """Concatenate, word by word, the blobs of several `loads` of the same words."""
        blob_counts = [np.diff(load.indptr) for load in loads]
        word_indices = np.concatenate([np.repeat(np.arange(len(counts)), counts) for counts in blob_counts])
        blobs = [blob for load in loads for blob in load.blobs]
        order = np.argsort(word_indices, kind="stable").tolist()
        return cls([blobs[index] for index in order], compute_offsets(np.sum(blob_counts, axis=0)))

    def decode_rows(self) -> RaggedArray:
        """Return one row of int32 features and counts per word. A feature repeats if several blobs have it."""
        offsets, data, _ = bulk.join_blobs(self.blobs, "u1")
        features, counts = np.empty((2, len(data)), np.int32)
        indptr = np.zeros_like(offsets)
        _decode_gaps(data, offsets, features, counts, indptr)
        return RaggedArray(indptr[self.indptr], features[: indptr[-1]], counts[: indptr[-1]])

    def split_blobs(self, blob_counts: np.ndarray) -> tuple[EncodedCounts, EncodedCounts]:
        """Return (the first `blob_counts` blobs of each word, its other blobs)."""
        is_first = np.arange(len(self.blobs)) < np.repeat(self.indptr[:-1] + blob_counts, np.diff(self.indptr))
        first = EncodedCounts(list(compress(self.blobs, is_first)), compute_offsets(blob_counts))
        return first, EncodedCounts(list(compress(self.blobs, ~is_first)), self.indptr - first.indptr)

    def needs_compaction(self) -> np.ndarray:
        """Return a mask of the words that have too many blobs, or over a third of their bytes after the first blob."""
        offsets = compute_offsets([len(blob) for blob in self.blobs] + [0])
        first_bytes, total_bytes = np.diff(offsets)[self.indptr[:-1]], np.diff(offsets[self.indptr])
        return np.asarray((np.diff(self.indptr) > _MAX_BLOBS_PER_WORD) | (2 * total_bytes > 3 * first_bytes + 256))


def encode_counts(rows: RaggedArray) -> list[memoryview]:
    """Encode each row of ascending features (`rows.indices`) and signed counts (`rows.data`) as one blob."""
    values, value_indptr = np.empty(2 * len(rows.indices), np.uint32), np.zeros_like(rows.indptr)
    _encode_gaps(*rows, values, value_indptr)
    return encode_varints(RaggedArray(value_indptr, values[: value_indptr[-1]]))


def append_counts(connection: Connection, word_ids: np.ndarray, blobs: Sequence[bytes | memoryview]) -> None:
    """Add each non-empty blob from `encode_counts` to the stored counts of the corresponding word in `word_ids`."""
    order = [index for index in np.argsort(word_ids, kind="stable").tolist() if len(blobs[index])]
    statement = "INSERT INTO _tallies (word_id, counts) {}"
    bulk.execute_values(connection, statement, word_ids[order], [blobs[index] for index in order])


def load_encoded_counts(connection: Connection, word_ids: np.ndarray) -> EncodedCounts:
    """Return the stored blobs of each of `word_ids`, oldest first, without decoding them."""
    query = "SELECT j.key, t.counts FROM json_each(?) j CROSS JOIN _tallies t ON t.word_id = j.value"
    rows = bulk.execute_query(connection, query, word_ids).fetchall()
    word_indices = np.array([index for index, _ in rows], np.int64)
    return EncodedCounts([blob for _, blob in rows], np.searchsorted(word_indices, np.arange(len(word_ids) + 1)))


def has_stored_counts(connection: Connection, word_ids: np.ndarray) -> np.ndarray:
    """Return a mask of those `word_ids` that have at least one blob."""
    select = "EXISTS (SELECT 1 FROM _tallies WHERE word_id = j.value)"
    return bulk.select_int_columns(connection, select, "FROM json_each(?) j", word_ids)[0].astype(bool)


@jit_kernel
def _encode_gaps(
    indptr: np.ndarray, features: np.ndarray, counts: np.ndarray, values: np.ndarray, value_indptr: np.ndarray
) -> None:
    """Write the CSR rows (`indptr`, `features`, `counts`) to (`value_indptr`, `values`) as gap-and-count integers."""
    size = 0
    for row in range(len(indptr) - 1):
        previous = 0
        for index in range(indptr[row], indptr[row + 1]):
            feature, count = features[np.uint64(index)], counts[np.uint64(index)]
            is_small = (count > 0) & (count < 16)
            values[np.uint64(size)] = 16 * (feature - previous) + count * is_small
            values[np.uint64(size + 1)] = (count << 1) ^ (count >> 31)
            size += 2 - is_small
            previous = feature
        value_indptr[row + 1] = size


@jit_kernel
def _decode_gaps(
    data: np.ndarray, offsets: np.ndarray, features: np.ndarray, counts: np.ndarray, indptr: np.ndarray
) -> None:
    """Decode the blobs that start at `offsets` in `data` into the CSR rows (`indptr`, `features`, `counts`)."""
    size = np.int64(0)
    for row in range(len(offsets) - 1):
        # Neither loop branches on the data, whose lengths are unpredictable. The first leaves varints in `counts`.
        value_stop, value, shift = size, np.int64(0), np.int64(0)
        for offset in range(offsets[row], offsets[row + 1]):
            byte = np.int64(data[np.uint64(offset)])
            continued = byte >> 7
            value |= (byte & 127) << (shift & 31)
            counts[np.uint64(value_stop)] = value
            value_stop, value, shift = value_stop + 1 - continued, value & -continued, shift + 7 & -continued
        feature, is_count = np.int64(0), np.int64(0)  # a mask: -1 if this varint is the previous one's count
        for index in range(size, value_stop):
            value = np.int64(np.uint32(counts[np.uint64(index)]))
            feature += value >> 4 & ~is_count
            features[np.uint64(size)] = feature
            counts[np.uint64(size)] = (value >> 1 ^ -(value & 1)) & is_count | value & 15 & ~is_count
            is_count = (value & 15) - 1 >> 63 & ~is_count
            size += 1 + is_count
        indptr[row + 1] = size
