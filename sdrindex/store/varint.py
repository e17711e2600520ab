"""Ragged rows of uint32 values as LEB128 varints: seven bits per byte, low bits first.

Queries only decode, so the decoder is plain numpy and numba is imported by the first call of the encoder.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from sdrindex.arrays import RaggedArray, split_into_batches
from sdrindex.store import bulk

_MAX_VARINT_BYTES = 5
_DECODE_BATCH_BYTES = 1 << 17  # so that the temporaries fit in the CPU cache


def decode_varints(encoded: RaggedArray) -> RaggedArray:
    """Decode each row of the bytes `encoded` into one row of uint32 values."""
    offsets, data, _ = encoded
    values, indptr = np.empty(np.count_nonzero(data < 128), np.uint32), np.zeros_like(offsets)
    for rows in split_into_batches(offsets, _DECODE_BATCH_BYTES):
        batch = np.concatenate([data[offsets[rows.start] : offsets[rows.stop]], np.zeros(4, np.uint8)])
        first_bytes = np.flatnonzero(np.concatenate([[True], batch[:-4] < 128]))
        # Read four bytes at each value's start, clear those after its last byte, and close the gaps between the rest.
        packed = np.ndarray(len(batch) - 3, "<u4", batch, strides=(1,)).take(first_bytes[:-1])
        final_flags = ~packed & 0x80808080
        packed &= final_flags ^ (final_flags - 1)
        packed = packed & 0x007F007F | (packed & 0x7F007F00) >> 1
        decoded = packed & 0x3FFF | (packed & 0x3FFF0000) >> 2
        long_values = np.flatnonzero(final_flags == 0)
        decoded[long_values] |= batch[first_bytes[long_values] + 4].astype(np.uint32) << 28
        start, row_ends = indptr[rows.start], slice(rows.start + 1, rows.stop + 1)
        values[start : start + len(decoded)] = decoded
        indptr[row_ends] = start + np.searchsorted(first_bytes[1:], offsets[row_ends] - offsets[rows.start], "right")
    return RaggedArray(indptr, values)


def count_nonzero_varints(encoded: RaggedArray) -> np.ndarray:
    """Count the values other than 0 in each row of the bytes `encoded`: those whose last byte is 1 to 127."""
    counts, rows = np.zeros(encoded.row_count, np.int64), np.flatnonzero(encoded.row_lengths)
    counts[rows] = np.add.reduceat(encoded.indices.view(np.int8) > 0, encoded.indptr[rows], dtype=np.int32)
    return counts


def encode_varints(rows: RaggedArray) -> list[memoryview]:
    """Encode each row of uint32 values in `rows.indices` as one blob."""
    data, offsets = np.empty(_MAX_VARINT_BYTES * len(rows.indices), np.uint8), np.zeros_like(rows.indptr)
    _compile_encoder()(rows.indices, rows.indptr, data, offsets)
    return bulk.split_into_blobs(RaggedArray(offsets, data[: offsets[-1]].copy()))


@cache
def _compile_encoder() -> Callable[..., None]:
    from sdrindex.jit import jit_kernel

    return jit_kernel(_write_varints)


def _write_varints(values: np.ndarray, indptr: np.ndarray, data: np.ndarray, offsets: np.ndarray) -> None:
    """Encode the rows (`indptr`, `values`) into the bytes `data`, and store each row's byte offset in `offsets`."""
    size = np.int64(0)
    for row in range(len(indptr) - 1):
        for index in range(indptr[row], indptr[row + 1]):
            value = np.int64(values[np.uint64(index)])
            # Whether there is a second byte is unpredictable, so that step is branchless.
            continued = np.int64(value > 127)
            data[np.uint64(size)] = value & 127 | continued << 7
            size += continued
            value >>= 7 * continued
            while value > 127:
                data[np.uint64(size)] = value & 127 | 128
                value >>= 7
                size += 1
            data[np.uint64(size)] = value
            size += 1
        offsets[row + 1] = size
