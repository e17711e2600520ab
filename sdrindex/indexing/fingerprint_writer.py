"""Recomputing words' fingerprints under the stored map, and writing them with all that derives from them."""

from itertools import compress

import numpy as np

from sdrindex.arrays import RaggedArray
from sdrindex.indexing import count_writer
from sdrindex.indexing.reports import RebuildReport
from sdrindex.indexing.session import WriteSession
from sdrindex.jit import jit_kernel
from sdrindex.store import context_sums, fingerprints, profile_hashes, schema, statements, words
from sdrindex.store.compute_fingerprints import ComputedFingerprints
from sdrindex.store.cooccurrence_counts import append_counts
from sdrindex.store.database import renew_version, set_state

type _Csr = tuple[np.ndarray, np.ndarray]  # indptr, indices


def recompute_fingerprints(session: WriteSession, recompute_all: bool, is_new_map: bool = False) -> RebuildReport:
    """Store new bits and profiles for the stale words, or for all, and drop those of words below `min_count`."""
    connection, method = session.connection, session.method
    assert method
    report = RebuildReport(method.map.id, fitted=is_new_map)
    word_ids = words.get_frequent_ids(connection, method.map.min_count, stale_only=not recompute_all)
    if not is_new_map:
        count_writer.backfill_cooccurrences(session, word_ids)
    log_changes = not is_new_map and fingerprints.count_fingerprints(connection) > 0
    rare_ids = words.get_ids_below_min_count(connection, method.map.min_count)
    if statements.clear_stale_flags(connection) or recompute_all:
        if not is_new_map:
            statements.clear_tables(connection, schema.flipped_bits)
        renew_version(connection, "bits")
        set_state(connection, "last_rebuild", "rebuild" if log_changes else "fit")
    if recompute_all:
        statements.clear_tables(connection, schema.context_sums)
    writer = _FingerprintWriter(session, report, log_changes=log_changes)
    pages, written_ids = words.iter_stem_groups(connection, word_ids, method.map.min_count), [rare_ids]

    with session.create_progress_bar("fingerprints", len(word_ids), " words") as bar:
        for chunk in session.compute_fingerprints(connection, method, pages):
            writer.save_chunk(chunk)
            written_ids.append(chunk.ids)
            bar.update(len(chunk.ids))
    writer.drop_fingerprints(rare_ids)
    profile_hashes.update_hashes(connection, np.concatenate(written_ids))
    statements.delete_unused_words(connection, rare_ids)
    report.fingerprints = fingerprints.count_fingerprints(connection)
    return report


class _FingerprintWriter:
    """Stores words' new fingerprints, and keeps the log of flipped bits and `report` consistent."""

    def __init__(self, session: WriteSession, report: RebuildReport, log_changes: bool) -> None:
        self._session, self._report, self._log_changes = session, report, log_changes

    def save_chunk(self, chunk: ComputedFingerprints) -> None:
        """Store the bits, profiles, merged co-occurrence counts and context sums of the words of `chunk`."""
        connection, (bits, profiles) = self._session.connection, chunk.fingerprints
        self._replace_bits(chunk.ids, chunk.words, bits)
        mask = bits.row_lengths > 0
        counts = np.stack([chunk.counts, chunk.stem_group_counts])[:, mask]
        fingerprints.save_profiles(connection, chunk.ids[mask], bits.row_lengths[mask], profiles[mask], counts)
        statements.delete_rows(connection, chunk.compacted_ids, schema.cooccurrence_counts.c.word_id)
        append_counts(connection, chunk.compacted_ids, chunk.compacted_blobs)
        context_sums.replace_sums(connection, chunk.ids, chunk.sums)
        self._report.recomputed += len(chunk.ids)

    def drop_fingerprints(self, word_ids: np.ndarray) -> None:
        """Delete the bits, profiles and context sums of `word_ids`."""
        connection = self._session.connection
        no_bits = RaggedArray(np.zeros(len(word_ids) + 1, np.int64), np.empty(0, np.uint16))
        self._replace_bits(word_ids, words.get_words_by_id(connection, word_ids), no_bits)
        context_sums.replace_sums(connection, word_ids, None)

    def _replace_bits(self, word_ids: np.ndarray, terms: list[str], new_bits: RaggedArray) -> None:
        """Store one row of `new_bits` for each of `word_ids`, spelled `terms`. An empty row deletes the fingerprint."""
        connection = self._session.connection
        old_bits = fingerprints.load_bits(connection, word_ids)
        edits = _compute_bit_edits(old_bits, new_bits)
        differs, has_bits = edits.row_lengths > 0, new_bits.row_lengths > 0
        changed, dropped = differs & has_bits, differs & ~has_bits
        blobs = list(compress(fingerprints.encode_bits(new_bits), changed))
        fingerprints.save_bits(connection, word_ids[changed], blobs)
        statements.delete_rows(connection, word_ids[dropped], schema.fingerprints.c.word_id, schema.profiles.c.word_id)
        if self._log_changes:
            flipped = list(compress(fingerprints.encode_bits(edits), differs))
            fingerprints.insert_flipped_bits(connection, list(compress(terms, differs)), flipped)
        self._report.changed += int(changed.sum())
        self._report.dropped += int(dropped.sum())


def _compute_bit_edits(old: RaggedArray, new: RaggedArray) -> RaggedArray:
    """Return a row per word: the clusters that differ between `old` and `new`."""
    indptr, clusters = np.zeros_like(new.indptr), np.empty(len(new.indices) + len(old.indices), np.uint16)
    _diff_sorted_rows(old[:2], new[:2], indptr, clusters)
    return RaggedArray(indptr, clusters[: indptr[-1]])


@jit_kernel
def _diff_sorted_rows(old: _Csr, new: _Csr, indptr: np.ndarray, clusters: np.ndarray) -> None:
    """Merge each word's sorted `old` and `new` bits, writing the differences as the CSR arrays that follow them."""
    (old_indptr, old_bits), (new_indptr, new_bits) = old, new
    edit_count = 0
    for row in range(len(indptr) - 1):
        i, j = old_indptr[row], new_indptr[row]
        while i < old_indptr[row + 1] or j < new_indptr[row + 1]:
            lost = np.int64(old_bits[i]) if i < old_indptr[row + 1] else 1 << 16
            gained = np.int64(new_bits[j]) if j < new_indptr[row + 1] else 1 << 16
            clusters[edit_count] = min(lost, gained)
            edit_count += lost != gained
            i += lost <= gained
            j += gained <= lost
        indptr[row + 1] = edit_count
