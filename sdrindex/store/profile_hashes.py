"""The 512-bit SimHash of every word's profile (Charikar, 2002), which a neighbour query scans for its candidates.

The Hamming distance of two hashes estimates the angle of their profiles. A row of `_profile_hashes` holds the words of
512 consecutive ids as parallel little-endian arrays, so that a query reads few rows and a rebuild rewrites few words.
The table is a pure function of `_profiles`.
"""

from collections.abc import Iterable
from functools import cache
from itertools import batched, pairwise
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from sdrindex.store.bulk import execute_query, execute_values

HASH_BITS = 512
_IDS_PER_BLOCK = 512
_BLOCK_BATCH_SIZE, _PROFILE_BATCH_SIZE = 256, 256
_INTEGER_DTYPE = "<i8"
_COLUMN_BYTES = 8, 8, HASH_BITS // 8  # per word


class ProfileHashes(NamedTuple):
    """Words that have a fingerprint, as parallel columns."""

    ids: np.ndarray  # ascending
    counts: np.ndarray  # each word's occurrences at its last rebuild
    hashes: np.ndarray  # uint8, shape (words, HASH_BITS / 8)


def hash_profiles(profiles: np.ndarray) -> np.ndarray:
    """Return the packed signs of each int8 row of `profiles` after a randomised Hadamard transform.

    The transform spreads every column over all bits. It is exact in float32, so a hash is independent of its batch.
    """
    row_count, dimensions = profiles.shape
    column_signs, hadamard = _build_transform(dimensions)
    values = np.zeros((row_count, HASH_BITS), np.float32)
    for start in range(0, dimensions, HASH_BITS):
        columns = slice(start, start + HASH_BITS)
        values[:, : dimensions - start] += profiles[:, columns] * column_signs[columns]
    # The matrix of order 512 is the Kronecker product of those of orders 16 and 32.
    rotated = hadamard[:16, :16] @ (values.reshape(-1, 32) @ hadamard).reshape(row_count, 16, 32)
    return np.packbits(rotated.reshape(row_count, HASH_BITS) > 0, axis=1)


@cache
def _build_transform(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a fixed pseudorandom sign for each of `dimensions`, and the Hadamard matrix of order 32."""
    signs, indices = np.array([1, -1], np.float32), np.arange(32)
    column_parities = np.bitwise_count(np.arange(dimensions) ** 3 * 0x9E3779B1) % 2
    return signs[column_parities], signs[np.bitwise_count(indices[:, None] & indices) % 2]


def load_hashes(connection: Connection) -> ProfileHashes:
    """Return the ids, counts and hashes of all words that have a fingerprint."""
    query = "SELECT word_ids, counts, hashes FROM _profile_hashes ORDER BY block_id"
    return _join_blocks(connection.execute(query), count_hashes(connection))


def count_hashes(connection: Connection) -> int:
    """Return the number of words that have a hash, and so a fingerprint."""
    return int(connection.execute("SELECT total(length(word_ids)) FROM _profile_hashes").fetchone()[0]) // 8


def compute_hashes(connection: Connection, word_ids: np.ndarray) -> ProfileHashes:
    """Hash the stored profiles of those of the ascending `word_ids` that have one."""
    query = "SELECT word_id, count, vector FROM json_each(?) j CROSS JOIN _profiles ON word_id = j.value"
    blocks = []
    for rows in batched(execute_query(connection, query, word_ids), _PROFILE_BATCH_SIZE, strict=False):
        ids, counts, vectors = zip(*rows, strict=True)
        hashes = hash_profiles(np.frombuffer(b"".join(vectors), np.int8).reshape(len(ids), -1))
        blocks.append(_encode_block(np.array(ids), np.array(counts), hashes))
    return _join_blocks(blocks)


def update_hashes(connection: Connection, word_ids: np.ndarray) -> None:
    """Update the hashes of `word_ids`, whose rows of `_profiles` have been inserted, updated or deleted."""
    query = "SELECT word_ids, counts, hashes FROM json_each(?) j CROSS JOIN _profile_hashes ON block_id = j.value"
    upsert = """INSERT INTO _profile_hashes {} ON CONFLICT DO UPDATE
        SET word_ids = excluded.word_ids, counts = excluded.counts, hashes = excluded.hashes"""
    word_ids = np.unique(word_ids).astype(np.int64)
    for block_ids in batched(np.unique(word_ids // _IDS_PER_BLOCK).tolist(), _BLOCK_BATCH_SIZE, strict=False):
        changed_ids = word_ids[np.isin(word_ids // _IDS_PER_BLOCK, block_ids)]
        old = _join_blocks(execute_query(connection, query, block_ids).fetchall())
        new, is_kept = compute_hashes(connection, changed_ids), ~np.isin(old.ids, changed_ids)
        columns = [np.concatenate([stored[is_kept], added]) for stored, added in zip(old, new, strict=True)]
        order = columns[0].argsort(kind="stable")
        bounds = [*columns[0][order].searchsorted(np.array(block_ids) * _IDS_PER_BLOCK).tolist(), len(order)]
        columns = [column.take(order, axis=0) for column in columns]
        blocks = [_encode_block(*(column[start:stop] for column in columns)) for start, stop in pairwise(bounds)]
        execute_values(connection, upsert, block_ids, *zip(*blocks, strict=True))
    connection.execute("DELETE FROM _profile_hashes WHERE length(word_ids) = 0")


def _encode_block(ids: np.ndarray, counts: np.ndarray, hashes: np.ndarray) -> tuple[bytes, bytes, bytes]:
    return ids.astype(_INTEGER_DTYPE).tobytes(), counts.astype(_INTEGER_DTYPE).tobytes(), hashes.tobytes()


def _join_blocks(blocks: Iterable[tuple[bytes, bytes, bytes]], word_count: int | None = None) -> ProfileHashes:
    """Decode and concatenate `blocks`. Given their `word_count`, it streams them, which touches half as much memory."""
    if word_count is None:
        blocks = list(blocks)
        word_count = sum(len(ids) for ids, _, _ in blocks) // 8
    buffers, start = [np.empty(word_count * size, np.uint8) for size in _COLUMN_BYTES], 0
    views = [buffer.data for buffer in buffers]
    for block in blocks:
        stop = start + len(block[0]) // 8
        for view, size, blob in zip(views, _COLUMN_BYTES, block, strict=True):
            view[start * size : stop * size] = blob
        start = stop
    ids, counts, hashes = buffers
    return ProfileHashes(ids.view(_INTEGER_DTYPE), counts.view(_INTEGER_DTYPE), hashes.reshape(-1, HASH_BITS // 8))
