"""Ragged arrays, top-k selection, row normalisation and quantisation. Importing this needs numpy alone."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple
from weakref import finalize

import numpy as np

_NO_DATA = np.empty(0, np.int32)
_SCORE_BATCH_SIZE, _NORM_BATCH_SIZE = 1 << 17, 512  # scores and rows whose temporaries fit the CPU cache
_BLOCKS_PER_RESULT = 8


class RaggedArray(NamedTuple):
    """Variable-length rows: row r is `indices[indptr[r]:indptr[r + 1]]`. With `data`, it is a CSR matrix."""

    indptr: np.ndarray  # int64
    indices: np.ndarray
    data: np.ndarray = _NO_DATA

    @property
    def row_count(self) -> int:
        """The number of rows, empty ones included."""
        return len(self.indptr) - 1

    @property
    def row_lengths(self) -> np.ndarray:
        """The number of entries in each row."""
        return np.diff(self.indptr)

    def get_row_indices(self) -> np.ndarray:
        """Return the row of each entry, as an int32 array parallel to `indices`."""
        return np.repeat(np.arange(self.row_count, dtype=np.int32), self.row_lengths)

    def split_rows(self) -> list[np.ndarray]:
        """Return one view of `indices` per row."""
        return [self.indices[start:stop] for start, stop in pairwise(self.indptr.tolist())]

    def slice_rows(self, rows: slice) -> RaggedArray:
        """Return the consecutive rows `rows.start` to `rows.stop`, without copying their entries."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        return self._select_entries(indptr - indptr[0], slice(indptr[0], indptr[-1]))

    def take_rows(self, rows: np.ndarray) -> RaggedArray:
        """Return a copy of the rows whose indices are in `rows`, in that order."""
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = compute_offsets(lengths)
        return self._select_entries(indptr, np.repeat(self.indptr[rows] - indptr[:-1], lengths) + np.arange(indptr[-1]))

    def filter_entries(self, mask: np.ndarray) -> RaggedArray:
        """Return the same rows with only the entries where `mask`, which is parallel to `indices`, is true."""
        entries = np.flatnonzero(mask)
        return self._select_entries(np.searchsorted(entries, self.indptr), entries)

    def _select_entries(self, indptr: np.ndarray, entries: slice | np.ndarray) -> RaggedArray:
        return RaggedArray(indptr, self.indices[entries], self.data[entries] if len(self.data) else self.data)


def allocate_aligned(shape: tuple[int, ...], dtype: type | str | np.dtype) -> np.ndarray:
    """Return an array of zeros that starts on a 64-byte cache line, so that its rows straddle fewer lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def compute_offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the int64 cumulative sums of `lengths` after a leading 0: the `indptr` of rows of those lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_rows(arrays: Sequence[RaggedArray]) -> RaggedArray:
    """Stack one or more ragged `arrays` vertically."""
    lengths, indices, data = zip(*((array.row_lengths, array.indices, array.data) for array in arrays), strict=True)
    return RaggedArray(compute_offsets(np.concatenate(lengths)), np.concatenate(indices), np.concatenate(data))


def split_into_batches(indptr: np.ndarray, entries_per_batch: int, max_rows: int = 1 << 30) -> list[slice]:
    """Split the rows of `indptr` into slices of about `entries_per_batch` entries and at most `max_rows` rows."""
    row_count = len(indptr) - 1
    starts = np.searchsorted(indptr, np.arange(indptr[0], indptr[-1], entries_per_batch))
    bounds = np.unique(np.concatenate([starts, np.arange(0, row_count, max_rows), [row_count]])).tolist()
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def count_row_entries(rows: RaggedArray) -> RaggedArray:
    """Return each row's distinct indices, ascending, with their counts as `data`, or the sums of `rows.data` if any."""
    width = int(rows.indices.max(initial=0)) + 1
    key_type = np.int32 if (rows.row_count + 1) * width < 2**31 else np.int64  # narrow keys sort twice as fast
    row_keys = (np.arange(rows.row_count + 1) * width).astype(key_type)
    keys = np.repeat(row_keys[:-1], rows.row_lengths) + rows.indices.astype(key_type, copy=False)
    if len(rows.data):
        keys, inverse = np.unique(keys, return_inverse=True)
        data = np.bincount(inverse, rows.data).astype(rows.data.dtype)
    else:
        keys, data = np.unique(keys, return_counts=True)
    indptr = np.searchsorted(keys, row_keys)
    keys -= np.repeat(row_keys[:-1], np.diff(indptr))
    return RaggedArray(indptr, keys.astype(np.int32, copy=False), data)


def select_top_k_per_row(scores: np.ndarray, top_k: int) -> RaggedArray:
    """Return the columns of the `top_k` highest `scores` in each row, ascending. Ties go to the lower column."""
    row_count, column_count = scores.shape
    if not scores.size or top_k < 1:
        return RaggedArray(np.zeros(row_count + 1, np.int64), np.empty(0, np.int32))
    step, top_k = max(_SCORE_BATCH_SIZE // column_count, 1), min(top_k, column_count)
    return concatenate_rows([_select_top_k(scores[start : start + step], top_k) for start in range(0, row_count, step)])


def _select_top_k(scores: np.ndarray, top_k: int) -> RaggedArray:
    row_count, width = scores.shape
    cutoffs = np.partition(scores, -top_k, axis=1)[:, -top_k, None]
    flat = np.flatnonzero(scores >= cutoffs).astype(np.int32)
    selected = RaggedArray(np.searchsorted(flat, np.arange(row_count + 1) * width), flat % np.int32(width))
    if (excess := selected.row_lengths - top_k).max() <= 0:
        return selected
    rows = selected.get_row_indices()
    is_tied = scores[rows, selected.indices] == cutoffs[rows, 0]
    tie_offsets = compute_offsets(is_tied)
    ties_to_row_end = tie_offsets[selected.indptr[1:]][rows] - tie_offsets[:-1]
    return selected.filter_entries(~is_tied | (ties_to_row_end > excess[rows]))


def argsort_top_k(scores: np.ndarray, top_k: int | None = None) -> np.ndarray:
    """Return the indices of the `top_k` highest `scores`, or of all, highest first. Ties go to the lower index."""
    indices = np.arange(len(scores)) if top_k is None else select_top_k_per_row(scores[None], top_k).indices
    return np.asarray(indices[np.argsort(-scores[indices].astype(np.float64), kind="stable")], np.int64)


def select_top_k_with_ties(scores: np.ndarray, top_k: int, threshold: float = -np.inf) -> np.ndarray:
    """Return the ascending indices of the `top_k` highest `scores` above `threshold`, and of ties with the lowest."""
    if top_k >= len(scores):
        return np.flatnonzero(scores > threshold)
    # The maxima of `top_k` different blocks bound the cutoff from below, and leave few scores to partition.
    block_size = max(1, len(scores) // (_BLOCKS_PER_RESULT * top_k))
    maxima = scores[: len(scores) // block_size * block_size].reshape(block_size, -1).max(axis=0)
    maxima.partition(-top_k)
    indices = (scores >= maxima[-top_k] if maxima[-top_k] > threshold else scores > threshold).nonzero()[0]
    if len(indices) <= top_k:
        return indices
    candidates = scores.take(indices)
    return indices.compress(candidates >= np.sort(candidates)[-top_k])


def compute_norms(rows: np.ndarray) -> np.ndarray:
    """Return the L2 norm of each row as float32, at least 1e-20. A row's norm does not depend on the other rows."""
    if rows.ndim == 2 and len(rows) > _NORM_BATCH_SIZE:
        starts = range(0, len(rows), _NORM_BATCH_SIZE)
        return np.concatenate([compute_norms(rows[start : start + _NORM_BATCH_SIZE]) for start in starts])
    return np.maximum(np.sqrt(np.square(rows, dtype=np.float32).sum(axis=-1)), np.float32(1e-20))


def normalise_l2(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, as float32. A zero row stays zero."""
    return np.asarray(rows / compute_norms(rows)[..., None], np.float32)


def centre_and_normalise(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, subtract `mean`, and scale it to unit length again. A zero row stays zero."""
    return normalise_l2((normalise_l2(rows) - mean) * rows.any(axis=-1, keepdims=True))


def quantise_int8(rows: np.ndarray) -> np.ndarray:
    """Round each row to int8, scaled to a largest magnitude of 127. Dot products of such rows are exact in float32."""
    return quantise_with_row_scales(rows)[0]


def quantise_with_row_scales(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (int8 rows, one float32 scale per row) whose product approximates `rows`."""
    magnitudes = np.maximum(rows.max(axis=-1, initial=0), -rows.min(axis=-1, initial=0))
    scaled = rows * (127 / np.maximum(magnitudes, np.float32(1e-20)))[..., None]
    return np.rint(scaled, out=scaled).astype(np.int8), (magnitudes / 127).astype(np.float32)


def quantise_with_shared_scale(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return (`rows` times one factor, rounded to int8; that factor). The largest magnitude becomes 127."""
    factor = 127 / max(float(np.abs(rows).max(initial=0)), 1e-20)
    return np.rint(rows * factor).astype(np.int8), factor


class DiskArray:
    """A thread-safe int32 array in an anonymous temporary file, indexed by a slice or by an array of indices.

    The file is read and not mapped, since a mapping would count against `ulimit -v`.
    """

    def __init__(self, size: int, directory: Path) -> None:
        import tempfile  # 10 ms, which queries need not spend

        self._size, self._lock = size, threading.Lock()
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        finalize(self, _close_quietly, self._file)

    def __len__(self) -> int:
        return self._size

    def __setitem__(self, key: slice, values: np.ndarray) -> None:
        with self._lock:
            self._file.seek(4 * int(key.start))
            self._file.write(np.ascontiguousarray(values, np.int32).data)

    def __getitem__(self, key: slice | np.ndarray) -> np.ndarray:
        if isinstance(key, slice):
            file_starts, bounds = [int(key.start)], [0, int(key.stop - key.start)]
        else:  # one read per range of consecutive indices
            range_starts = np.flatnonzero(np.diff(key, prepend=-2) != 1)
            file_starts, bounds = key[range_starts].tolist(), [*range_starts.tolist(), len(key)]
        values = np.empty(bounds[-1], np.int32)
        with self._lock:
            for file_start, (start, stop) in zip(file_starts, pairwise(bounds), strict=True):
                self._file.seek(4 * file_start)
                self._file.readinto(values[start:stop].data)
        return values


def _close_quietly(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries the write that a full disk refused
        file.close()
