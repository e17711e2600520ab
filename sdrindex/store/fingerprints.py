"""The words' bits and profiles, and the bits that the last rebuild flipped."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np
import orjson

from sdrindex.arrays import RaggedArray
from sdrindex.errors import StorageError, format_call
from sdrindex.store import bulk, profile_hashes
from sdrindex.store.bulk import RowIds, execute_query, execute_values, select_int_columns

BITS_DTYPE = "<u2"


class FingerprintVocabulary(NamedTuple):
    """The words that have a fingerprint, as parallel columns."""

    ids: np.ndarray
    words: list[str]
    counts: np.ndarray


def encode_bits(rows: RaggedArray) -> list[memoryview]:
    """Encode each row of cluster ids as a blob for `fingerprints.bits`."""
    return bulk.split_into_blobs(RaggedArray(rows.indptr, rows.indices.astype(BITS_DTYPE, copy=False)))


def save_bits(connection: Connection, word_ids: np.ndarray, blobs: Sequence[memoryview]) -> None:
    """Insert or replace the fingerprints of `word_ids` with `blobs` from `encode_bits`."""
    bulk.save_rows(connection, "fingerprints", "word_id,bits", word_ids, blobs)


def save_profiles(
    connection: Connection, word_ids: np.ndarray, bit_counts: np.ndarray, profiles: np.ndarray, counts: np.ndarray
) -> None:
    """Insert or replace the int8 `profiles` of `word_ids`. `counts` has two rows: word and stem group occurrences.

    The counts are copied here so that neighbours change at a rebuild, and not at an ingest. Before the commit, the
    caller must pass the ids of all saved and deleted profiles to `profile_hashes.update_hashes`.
    """
    blobs = bulk.split_into_blobs(RaggedArray(np.arange(len(profiles) + 1) * profiles.shape[1], profiles))
    statement = """INSERT INTO _profiles {} ON CONFLICT DO UPDATE SET bit_count = excluded.bit_count,
        vector = excluded.vector, count = excluded.count, family_count = excluded.family_count"""
    execute_values(connection, statement, word_ids, bit_counts, blobs, *counts)


def count_fingerprints(connection: Connection) -> int:
    """Return the number of words that have a fingerprint."""
    return profile_hashes.count_hashes(connection)


def load_fingerprint_vocabulary(connection: Connection) -> FingerprintVocabulary:
    """Return the words that have a fingerprint, by descending count and then by string."""
    clauses = """FROM (SELECT w.id, w.word, w.count FROM json_each(?) j CROSS JOIN words w ON w.id = j.value
        ORDER BY w.count DESC, w.word)"""
    all_ids = profile_hashes.load_hashes(connection).ids
    word_ids, words, counts = bulk.select_columns(connection, "id,word,count", clauses, all_ids)
    return FingerprintVocabulary(np.array(word_ids, np.int64), words, np.array(counts, np.int64))


def load_bit_blobs(connection: Connection, word_ids: RowIds) -> list[bytes]:
    """Return the encoded fingerprint of each of `word_ids`, or b"" where it has none."""
    query = "SELECT coalesce(bits, X'') FROM json_each(?) j LEFT JOIN fingerprints ON word_id = j.value"
    return [blob for (blob,) in execute_query(connection, query, word_ids)]


def load_bits(connection: Connection, word_ids: RowIds) -> RaggedArray:
    """Return one row of cluster ids for each of `word_ids`; it is empty if the word has no fingerprint."""
    return bulk.join_blobs(load_bit_blobs(connection, word_ids), BITS_DTYPE)


def load_profiles(connection: Connection, word_ids: RowIds, dimensions: int) -> np.ndarray:
    """Return the unnormalised int8 profiles of `word_ids`, shape (words, `dimensions`), with zeros if missing."""
    query = "SELECT coalesce(vector, zeroblob(?)) FROM json_each(?) j LEFT JOIN _profiles ON word_id = j.value"
    blobs = [blob for (blob,) in execute_query(connection, query, dimensions, word_ids)]
    return np.frombuffer(b"".join(blobs), np.int8).reshape(len(blobs), dimensions)


def load_bits_and_profile(connection: Connection, word_id: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return (cluster ids, int8 profile) of `word_id`, or None if it has no fingerprint."""
    query = "SELECT bits, vector FROM fingerprints JOIN _profiles USING (word_id) WHERE word_id = ?"
    row = connection.execute(query, (word_id,)).fetchone()
    return (np.frombuffer(row[0], BITS_DTYPE), np.frombuffer(row[1], np.int8)) if row else None


def load_ranking_columns(
    connection: Connection, word_ids: np.ndarray
) -> tuple[list[str], list[str], list[int], np.ndarray]:
    """Return (strings, stems, stem group counts, int8 profiles) of one or more `word_ids` that have a fingerprint."""
    query = """SELECT json_group_array(w.word), json_group_array(w.stem), json_group_array(p.family_count),
            CAST(group_concat(p.vector, '') AS BLOB)
        FROM json_each(?) j CROSS JOIN words w ON w.id = j.value CROSS JOIN _profiles p ON p.word_id = w.id"""
    *arrays, vectors = execute_query(connection, query, word_ids).fetchone()
    words, stems, stem_group_counts = map(orjson.loads, arrays)
    if len(words) != len(word_ids):
        raise StorageError(f"a word that has a fingerprint has lost its row: run {format_call('verify')}")
    return words, stems, stem_group_counts, np.frombuffer(vectors, np.int8).reshape(len(words), -1)


def get_profile_counts(connection: Connection, word_ids: np.ndarray) -> np.ndarray:
    """Return the stored word and stem group occurrences of `word_ids`, shape (2, words), with -1 if missing."""
    clauses = "FROM json_each(?) j CROSS JOIN _profiles ON word_id = j.value"
    indices, *stored_counts = select_int_columns(connection, "j.key,count,family_count", clauses, word_ids)
    counts = np.full((2, len(word_ids)), -1)
    counts[:, indices] = stored_counts
    return counts


def get_bit_counts(connection: Connection) -> list[np.ndarray]:
    """Return (ascending word ids, numbers of set bits) of all fingerprints."""
    return select_int_columns(connection, "word_id,bit_count", "FROM _profiles")


def insert_flipped_bits(connection: Connection, words: Sequence[str], blobs: Sequence[memoryview]) -> None:
    """Record, as `blobs` from `encode_bits`, the bits that each of `words` gained or lost in this rebuild."""
    execute_values(connection, "INSERT INTO _flipped {}", words, blobs)


def stash_bits_by_word(connection: Connection) -> None:
    """Copy every fingerprint into `_flipped`, where it survives a change of map and of word ids."""
    connection.execute("INSERT INTO _flipped SELECT word, bits FROM fingerprints JOIN words ON id = word_id")


def convert_stash_to_flipped_bits(connection: Connection) -> None:
    """Replace the old fingerprints that `stash_bits_by_word` saved with their differences from the current ones."""

    def compute_difference(old: bytes, new: bytes | None) -> bytes:
        return np.setxor1d(np.frombuffer(old, BITS_DTYPE), np.frombuffer(new or b"", BITS_DTYPE)).tobytes()

    connection.create_function("bit_difference", 2, compute_difference)
    current = "FROM words w JOIN fingerprints f ON f.word_id = w.id"
    connection.execute(
        f"UPDATE _flipped SET bits = bit_difference(bits, (SELECT f.bits {current} AND w.word = _flipped.word))"
    )
    connection.execute(
        f"INSERT INTO _flipped SELECT word, bits {current} WHERE word NOT IN (SELECT word FROM _flipped)"
    )
    connection.execute("DELETE FROM _flipped WHERE bits = X''")


def iter_flipped_bits(connection: Connection) -> Iterator[tuple[str, int, bytes, bytes]]:
    """Iterate over (word, count, flipped bits, current bits) of the words that the last rebuild changed."""
    query = """SELECT r.word, coalesce(w.count, 0), r.bits, coalesce(f.bits, X'') FROM _flipped r
        LEFT JOIN words w ON w.word = r.word LEFT JOIN fingerprints f ON f.word_id = w.id"""
    return connection.execute(query)
