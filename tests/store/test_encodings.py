"""The encodings of tokens, co-occurrence counts, profile hashes and posting lists."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scipy.linalg import hadamard

from sdrindex.arrays import RaggedArray
from sdrindex.store import fingerprints, postings, profile_hashes
from sdrindex.store.bulk import join_blobs
from sdrindex.store.cooccurrence_counts import EncodedCounts, encode_counts
from sdrindex.store.varint import count_nonzero_varints, decode_varints, encode_varints


def test_varints_survive_a_round_trip_at_every_length():
    values = np.uint32([0, 127, 128, 16_383, 16_384, 2**21, 2**28, 2**32 - 1])
    blobs = [bytes(blob) for blob in encode_varints(RaggedArray(np.array([0, 3, 3, 8]), values))]
    assert blobs[0] == b"\x00\x7f\x80\x01"
    encoded = join_blobs(blobs, "u1")
    assert [array.tolist() for array in decode_varints(encoded)[:2]] == [[0, 3, 3, 8], values.tolist()]
    assert count_nonzero_varints(encoded).tolist() == [2, 0, 5]


def test_cooccurrence_counts_survive_a_round_trip_with_large_and_negative_counts():
    rows = (
        np.array([0, 4, 4, 7]),
        np.int32([0, 1, 900, 110_000, 0, 5, 6]),
        np.int32([8, 7, -1, 2**31 - 1, 1, -70_000, 3]),
    )
    encoded = EncodedCounts([bytes(blob) for blob in encode_counts(RaggedArray(*rows))], np.arange(4))
    assert [array.tolist() for array in encoded.decode_rows()] == [array.tolist() for array in rows]


@pytest.mark.parametrize("dimensions", [3, 496, 752])
def test_profile_hashes_are_the_signs_of_a_hadamard_transform(dimensions):
    profiles, columns = np.random.default_rng(0).integers(-127, 128, (50, dimensions), np.int8), range(dimensions)
    rows = np.array(
        [(-1) ** (column**3 * 0x9E3779B1).bit_count() * np.eye(1, 512, column % 512)[0] for column in columns]
    )
    expected = np.packbits(profiles @ rows @ hadamard(512) > 0, axis=1)
    assert np.array_equal(profile_hashes.hash_profiles(profiles), expected)


def test_profile_hashes_follow_any_sequence_of_saves_and_deletions(db, monkeypatch):
    monkeypatch.setattr(profile_hashes, "_BLOCK_BATCH_SIZE", 3)
    rng = np.random.default_rng(3)
    word_ids = rng.choice(8_000, 60, replace=False)
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript("DELETE FROM _profiles; DELETE FROM _profile_hashes")
        for saved_count, deleted_count in ((40, 0), (5, 5), (0, 0), (1, 30), (30, 1), (0, 60)):
            saved, deleted = (rng.choice(word_ids, size, replace=False) for size in (saved_count, deleted_count))
            profiles, counts = (
                rng.integers(-127, 128, (saved_count, 20), np.int8),
                rng.integers(9, size=(2, saved_count)),
            )
            fingerprints.save_profiles(connection, saved, saved, profiles, counts)
            connection.executemany("DELETE FROM _profiles WHERE word_id = ?", deleted[:, None].tolist())
            profile_hashes.update_hashes(connection, np.concatenate([saved, deleted]))
            expected = profile_hashes.compute_hashes(connection, np.sort(word_ids))
            assert all(map(np.array_equal, profile_hashes.load_hashes(connection), expected, strict=True))
            assert fingerprints.count_fingerprints(connection) == len(expected.ids)
        assert not connection.execute("SELECT * FROM _profile_hashes").fetchall()


def test_postings_too_wide_for_one_packed_integer_are_stored_exactly(db):
    rows = [(10**6, 1, 1), (10**6, 2**40, 2**20), (10**9, 7, 3)]
    with closing(sqlite3.connect(db)) as connection:
        postings.insert_postings(connection, postings.pack_postings(*np.array(rows).T))
        assert connection.execute("SELECT * FROM postings WHERE word_id >= 1000000").fetchall() == rows
