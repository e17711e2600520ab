"""Scoring words against a query: approximately for the whole vocabulary, and exactly for a set of candidates.

The scans use numpy and numkong only: numba takes longer to start than hundreds of queries take to run.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, batched, count

import numkong
import numpy as np

from sdrindex.arrays import compute_norms, quantise_int8, select_top_k_with_ties
from sdrindex.query.snapshot import Snapshot, get_word_slots
from sdrindex.store import fingerprints
from sdrindex.store.profile_hashes import HASH_BITS, hash_profiles
from sdrindex.store.words import get_rows_by_id

_LOAD_BATCH_SIZE = 256  # words; their profiles fit in the CPU cache
# A word costs less in a sequential read, so a process that keeps missing loads the most frequent words at once.
_PREFETCH_AFTER_MISSES, _PREFETCH_WORD_COUNT = 4, 50_000
_BIT_BATCH_SIZE = 1 << 14  # numpy widens indices to 64 bits, and this many fit in the CPU cache
_SCAN_BATCH_SIZE = 8  # queries
_SCANS_BEFORE_BITMAPS = 1  # building the bitmaps takes about as long as two scans of the fingerprints


class _WordCache:
    """The stored values of the words that have been candidates, by word slot. Any thread may use it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.ids, self.counts, _ = get_word_slots(snapshot)
        size, self._miss_count = len(self.ids), 0
        self.words, self.stems = np.empty(size, object), np.empty(size, object)
        self.stem_group_ratios, self.inverse_norms = np.empty(size, np.float32), np.empty(size, np.float32)
        # Profiles are appended in order of loading, so that a single query touches few pages of memory.
        self.profiles, self._row_by_slot = (
            np.empty((size, snapshot.map.dimensions), np.int8),
            np.full(size, -1, np.int32),
        )
        self.bits_by_slot: dict[int, bytes] = {}

    def load_words(self, snapshot: Snapshot, slots: np.ndarray) -> np.ndarray:
        """Load those of the distinct `slots` that are missing. Return each one's row in `profiles`."""
        rows = self._row_by_slot.take(slots)
        if rows.min(initial=0) >= 0:
            return rows
        with snapshot.get_lock("word cache"):
            self._miss_count += 1
            required = slots
            if self._miss_count == _PREFETCH_AFTER_MISSES:
                priorities = self.counts.copy()
                priorities[slots] = self.counts.max()
                required = select_top_k_with_ties(priorities, _PREFETCH_WORD_COUNT + len(slots))
            missing, next_row = required[self._row_by_slot.take(required) < 0], int(self._row_by_slot.max()) + 1
            for start in range(0, len(missing), _LOAD_BATCH_SIZE):
                self._load_batch(snapshot, missing[start : start + _LOAD_BATCH_SIZE], next_row + start)
        return self._row_by_slot.take(slots)

    def _load_batch(self, snapshot: Snapshot, slots: np.ndarray, first_row: int) -> None:
        words, stems, totals, profiles = fingerprints.load_ranking_columns(snapshot.connection, self.ids[slots])
        self.words[slots], self.stems[slots] = words, stems
        self.stem_group_ratios[slots] = np.maximum(np.array(totals) / np.maximum(self.counts[slots], 1), 1)
        self.profiles[first_row : first_row + len(slots)] = profiles
        self.inverse_norms[slots] = 1 / np.sqrt(np.asarray(numkong.dot(profiles, profiles)).clip(1))
        self._row_by_slot[slots] = np.arange(first_row, first_row + len(slots))  # last, as it publishes the words


def _get_word_cache(snapshot: Snapshot) -> _WordCache:
    return snapshot.get_cached("word cache", "bits", lambda: _WordCache(snapshot))


class CandidateSet:
    """The words in `slots`, for exact scoring. Their values are loaded on first use, and cached until a rebuild."""

    def __init__(self, snapshot: Snapshot, slots: np.ndarray) -> None:
        self._snapshot, self._cache, self.slots = snapshot, _get_word_cache(snapshot), slots
        self.counts = self._cache.counts.take(slots)
        self._rows = self._cache.load_words(snapshot, slots)
        self.words: list[str] = self._cache.words.take(slots).tolist()
        self.stems: list[str] = self._cache.stems.take(slots).tolist()
        self.stem_group_ratios = self._cache.stem_group_ratios.take(slots)  # its stem group's count over a word's own

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def profiles(self) -> np.ndarray:
        """The candidates' int8 profiles as a float32 matrix, one row each."""
        return self._cache.profiles.take(self._rows, axis=0).astype(np.float32)

    def compute_cosines(self, profile: np.ndarray) -> np.ndarray:
        """Return each candidate's cosine with the unit vector `profile`."""
        # Row by row, since the rounding of a matrix product depends on its shape.
        return np.asarray(np.vecdot(self.profiles, profile) * self._cache.inverse_norms.take(self.slots))


def load_current_rows(snapshot: Snapshot, slots: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the strings and present occurrence counts of the words in `slots`, cached until the next write."""
    ids = get_word_slots(snapshot).ids
    strings, counts = snapshot.get_cached(
        "current rows", "revision", lambda: (np.empty(len(ids), object), np.full(len(ids), -1))
    )
    if len(missing := slots[counts.take(slots) < 0]):
        rows = get_rows_by_id(snapshot.connection, ids[missing])
        strings[missing], counts[missing] = rows.words, rows.counts  # counts last, as they publish the words
    return strings.take(slots).tolist(), counts.take(slots)


def get_frequent_slots(snapshot: Snapshot, min_count: int) -> np.ndarray:
    """Return the ascending slots of the words that occurred `min_count` times or more at their last rebuild."""
    return snapshot.get_cached(
        f"slots {min_count}", "bits", lambda: np.flatnonzero(get_word_slots(snapshot).counts >= min_count)
    )


def compute_hash_similarities(snapshot: Snapshot, vector: np.ndarray, min_count: int = 0) -> np.ndarray:
    """Return for each of `get_frequent_slots` how many bits beyond half its SimHash shares with that of `vector`.

    The result is int16. Near a right angle, the cosine is about this times pi / HASH_BITS.
    """
    return np.asarray(_compare_hashes(hash_profiles(vector[None]), _get_packed_hashes(snapshot, min_count))[0])


def iter_hash_similarities(snapshot: Snapshot, vectors: Sequence[np.ndarray]) -> Generator[np.ndarray]:
    """Yield `compute_hash_similarities` of each of `vectors`. A thread scans in batches, ahead of the caller."""
    from concurrent.futures import ThreadPoolExecutor

    compare = partial(_compare_hashes, packed=_get_packed_hashes(snapshot, 0))
    batches = (
        np.concatenate([hash_profiles(vector[None]) for vector in batch])
        for batch in batched(vectors, _SCAN_BATCH_SIZE, strict=False)
    )
    with ThreadPoolExecutor(1) as executor:
        for similarities in executor.map(compare, batches, buffersize=1):
            yield from similarities


def _get_packed_hashes(snapshot: Snapshot, min_count: int) -> numkong.PackedMatrix | None:
    """Return the hashes of `get_frequent_slots` in numkong's layout, or None if there are none."""

    def pack_hashes() -> numkong.PackedMatrix | None:
        hashes = get_word_slots(snapshot).hashes
        hashes = hashes.take(get_frequent_slots(snapshot, min_count), axis=0) if min_count else hashes
        return numkong.dots_pack(hashes, dtype="uint1") if len(hashes) else None

    return snapshot.get_cached(f"packed hashes {min_count}", "bits", pack_hashes)


def _compare_hashes(hashes: np.ndarray, packed: numkong.PackedMatrix | None) -> np.ndarray:
    if packed is None:
        return np.empty((len(hashes), 0), np.int16)
    distances = np.asarray(numkong.hammings_packed(hashes, packed)).astype(np.int16)
    return np.subtract(HASH_BITS // 2, distances, out=distances)


def compute_int8_cosines(snapshot: Snapshot, vector: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
    """Return the cosine of `vector` with the profiles in `slots`, or all, to about three decimal places (in int8)."""
    cache, quantised = _get_word_cache(snapshot), quantise_int8(vector)[None]
    if slots is None:
        rows = snapshot.get_cached("all rows", "bits", lambda: cache.load_words(snapshot, np.arange(len(cache.ids))))
        dots = np.array(numkong.cdist(quantised, cache.profiles, metric="dot"), np.float32)[0].take(rows)
    else:
        profiles = cache.profiles.take(cache.load_words(snapshot, slots), axis=0)
        dots = np.array(numkong.cdist(quantised, profiles, metric="dot"), np.float32)[0]
    return np.asarray(dots * cache.inverse_norms[slice(None) if slots is None else slots] / compute_norms(quantised))


def compare_bits(snapshot: Snapshot, bits: np.ndarray, slots: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each word of `slots`, (how many of `bits` its fingerprint has, how many bits it has in all)."""
    cache = _get_word_cache(snapshot)
    if missing := [slot for slot in slots if slot not in cache.bits_by_slot]:
        blobs = fingerprints.load_bit_blobs(snapshot.connection, cache.ids.take(missing))
        cache.bits_by_slot.update(zip(missing, blobs, strict=True))
    return _count_shared_bits(snapshot, bits, [cache.bits_by_slot[slot] for slot in slots])


def _count_shared_bits(snapshot: Snapshot, bits: np.ndarray, blobs: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return (overlaps with `bits`, numbers of bits) of the encoded fingerprints `blobs`, none of which is empty."""
    mask = np.zeros(snapshot.map.cluster_count, np.uint16)
    mask[bits] = 1
    offsets = np.array([0, *accumulate(map(len, blobs))]) // 2
    cluster_ids = np.frombuffer(b"".join(blobs), fingerprints.BITS_DTYPE)
    is_shared = np.empty(len(cluster_ids), np.uint16)
    for start in range(0, len(cluster_ids), _BIT_BATCH_SIZE):
        batch = slice(start, start + _BIT_BATCH_SIZE)
        mask.take(cluster_ids[batch], out=is_shared[batch], mode="wrap")
    return np.add.reduceat(is_shared, offsets[:-1], dtype=np.uint16), offsets[1:] - offsets[:-1]


def count_overlaps(snapshot: Snapshot, bits: np.ndarray) -> np.ndarray:
    """Return, for every word slot, how many of `bits` that word's fingerprint has."""
    ids = get_word_slots(snapshot).ids
    overlaps: np.ndarray = np.zeros(len(ids), np.uint16)
    scan_numbers: Iterator[int] = snapshot.get_cached("scan numbers", "bits", count)
    if next(scan_numbers) < _SCANS_BEFORE_BITMAPS:
        for start in range(0, len(ids), _LOAD_BATCH_SIZE):
            blobs = fingerprints.load_bit_blobs(snapshot.connection, ids[start : start + _LOAD_BATCH_SIZE])
            overlaps[start : start + _LOAD_BATCH_SIZE] = _count_shared_bits(snapshot, bits, blobs)[0]
        return overlaps
    bitmaps = snapshot.get_cached("bitmaps", "bits", lambda: _build_cluster_bitmaps(snapshot))
    for plane in reversed(sum_bit_columns(bitmaps.take(bits, axis=0))):
        overlaps += overlaps
        overlaps += np.unpackbits(plane.view(np.uint8), count=len(ids))
    return overlaps


def _build_cluster_bitmaps(snapshot: Snapshot) -> np.ndarray:
    """Return a uint64 bitmap over the word slots for each cluster, from all stored fingerprints."""
    ids, cluster_count = get_word_slots(snapshot).ids, snapshot.map.cluster_count
    bitmaps = np.empty((cluster_count, math.ceil(len(ids) / 64)), np.uint64)
    for column, start in zip(bitmaps.T, range(0, len(ids), 64), strict=True):
        bits = fingerprints.load_bits(snapshot.connection, ids[start : start + 64])
        mask = np.zeros(64 * cluster_count, bool)
        mask[64 * bits.indices.astype(np.intp) + bits.get_row_indices()] = True
        column[:] = np.packbits(mask).view(np.uint64)
    return bitmaps


def sum_bit_columns(rows: np.ndarray) -> list[np.ndarray]:
    """Sum each bit column of the bitmaps `rows`, overwriting them. Plane p of the result has bit p of every sum.

    These are carry-save adders (Harley and Seal): three rows reduce to a sum, and a carry for the next plane.
    """
    planes = []
    while height := len(rows):
        carries, carry_count = np.empty_like(rows[: height // 2]), 0
        while third := height // 3:
            height -= 2 * third
            total, a, b = rows[height - third : height], rows[height : height + third], rows[height + third :][:third]
            carry = np.bitwise_and(a, b, out=carries[carry_count : carry_count + third])
            a ^= b
            carry |= np.bitwise_and(a, total, out=b)
            total ^= a
            carry_count += third
        if height == 2:
            np.bitwise_and(rows[0], rows[1], out=carries[carry_count])
            rows[0] ^= rows[1]
        planes.append(rows[0])
        rows = carries
    return planes
