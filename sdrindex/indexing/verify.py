"""`verify`: recounting everything from the stored text and comparing it with the index; and repair.

Each check yields its problems as "table: description". Postings and co-occurrence counts are compared as one 64-bit
sum of hashes per word. Those sums add up across batches in any order, so memory stays bounded.
"""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from sdrindex.errors import StorageError, format_call
from sdrindex.indexing.count_writer import compute_term_stem, get_next_word_id, lookup_word_ids
from sdrindex.indexing.identity import compute_article_digest
from sdrindex.indexing.rebuild import reindex_from_text
from sdrindex.indexing.reports import VerifyReport
from sdrindex.indexing.session import WriteSession
from sdrindex.model.assignment import assign_clusters
from sdrindex.model.map import FittedMap
from sdrindex.model.methods import FingerprintMethod
from sdrindex.store import (
    articles,
    checks,
    context_sums,
    fingerprints,
    maps,
    postings,
    profile_hashes,
    statements,
    tokens,
    words,
)
from sdrindex.store.compute_fingerprints import compute_from_index, split_word_tasks
from sdrindex.store.cooccurrence_counts import load_encoded_counts
from sdrindex.store.database import write_transaction
from sdrindex.store.token_batches import iter_retokenised_batches
from sdrindex.text.batch import TokenBatch
from sdrindex.text.phrases import mark_phrases

MAX_PROBLEMS = 20
_WORD_ID_LIMIT = 2**31  # the cluster postings store word ids as int32
_RECOUNT_MEMORY_FACTOR = 4  # memory per token relative to ingest, because of the map and the 64-bit hashes


def run_verify(session: WriteSession) -> VerifyReport:
    """Check the index in stages, and report the first stage that fails, since later stages would only repeat it."""
    verifier = _Verifier(session)
    for stage in verifier.iter_stages():
        verifier.report.problems = list(islice(stage, MAX_PROBLEMS))
        if verifier.report.problems:
            break
    return verifier.report


def repair_index(session: WriteSession) -> None:
    """Rewrite everything derived from the stored text, under the same map. Raise if the file or the map is corrupt."""
    connection = session.connection
    for problem in checks.find_file_problems(connection):
        raise StorageError(f"{problem}: restore a copy, or see Repair in docs/upkeep.md")
    for problem in _check_map_hash(session):
        raise StorageError(f"{problem}: run {format_call('fit')} for a new one, then repair again")
    with write_transaction(connection):
        statements.repair_documents(connection)
        # With correct digests, ingesting the dump again restores an article whose text was altered.
        for article_id, *_ in list(articles.iter_article_identifiers(connection)):
            paragraphs = (text for *_, text in articles.get_article_paragraphs(connection, article_id))
            statements.set_article_digest(connection, article_id, compute_article_digest(paragraphs))
        reindex_from_text(session)


def _check_map_hash(session: WriteSession) -> Iterator[str]:
    """Yield a problem if the map's arrays do not hash to its stored id."""
    if map_ := session.map:
        arrays = {name: map_[name] for name in maps.get_map_array_names(session.connection)}
        if FittedMap.from_arrays(arrays).id != map_.id:
            yield f"map: the arrays of map {map_.id} no longer have that hash"


class _Verifier:
    """One verification run: its report, and the counts and checksums recomputed from the text, indexed by word id."""

    def __init__(self, session: WriteSession) -> None:
        self.session, self.connection, self.report = session, session.connection, VerifyReport()

    def iter_stages(self) -> Iterator[Iterator[str]]:
        """Yield each stage's problems. A stage may run only after all earlier stages have passed."""
        connection, method = self.connection, self.session.method
        yield checks.find_file_problems(connection)
        yield checks.find_type_problems(connection, MAX_PROBLEMS)
        yield chain(checks.find_row_problems(connection, MAX_PROBLEMS), self._check_metadata())
        id_count = get_next_word_id(self.session)  # safe to allocate only once the ids have been checked
        self.counts, self.doc_counts = np.zeros((2, id_count), np.int64)
        self.posting_checksums, self.cooccurrence_checksums = np.zeros((2, id_count), np.uint64)
        yield chain(self._recount_documents(), self._check_titles())
        word_problems = chain.from_iterable(map(self._check_words, words.iter_word_columns(connection)))
        yield chain(self._check_postings(), word_problems)
        if method:
            yield self._check_cooccurrences(method.map.min_count)
            yield self._check_fingerprints(method)
            yield self._check_profile_hashes()

    def _check_metadata(self) -> Iterator[str]:
        """Check the map's hash, the tokeniser version, the range of word ids and the grid."""
        yield from _check_map_hash(self.session)
        if self.session.map and self.session.map.tokeniser_version != self.session.tokeniser.version:
            yield "words: they come from another version of the tokeniser than the map does"
        if (max_id := words.get_max_word_id(self.connection)) >= _WORD_ID_LIMIT:
            yield f"words: {self._describe_word(max_id)} has an id that is out of range"
        if map_ := self.session.map:
            yield from checks.find_grid_problems(self.connection, map_.positions.tolist(), map_.grid_width)

    def _iter_batches(self) -> Iterator[tuple[np.ndarray, TokenBatch, np.ndarray]]:
        """Yield (document ids, their retokenised text with phrases, its words' ids or 0) for all documents."""
        session, max_characters = self.session, self.session.budget.max_characters // _RECOUNT_MEMORY_FACTOR
        for doc_ids, batch in iter_retokenised_batches(self.connection, session.tokeniser, max_characters):
            batch = mark_phrases(batch, session.map.phrases) if session.map else batch
            yield doc_ids, batch, lookup_word_ids(session, batch)

    def _recount_documents(self) -> Iterator[str]:
        """Check every document's tokens and cluster, and accumulate the expected counts and checksums."""
        method, document_count = self.session.method, articles.count_documents(self.connection)
        with self.session.create_progress_bar("recounting", document_count, " paragraphs") as bar:
            for doc_ids, batch, word_ids in self._iter_batches():
                yield from self._check_tokens(doc_ids, batch, word_ids)
                indices = batch.reserved_count + np.flatnonzero(word_ids[batch.reserved_count :])
                ids, matrix = word_ids[indices], batch.postings
                self.counts[ids] += batch.occurrence_counts[indices]
                self.doc_counts[ids] += matrix.row_lengths[indices]
                checksums = _compute_row_checksums(matrix.indptr, doc_ids[matrix.indices], matrix.data)
                self.posting_checksums[ids] += checksums[indices]
                if method:
                    clusters = assign_clusters(method.map, batch).clusters
                    yield from self._check_assignments(doc_ids, clusters)
                    for chunk, checksums in method.count_cooccurrences(
                        batch, clusters, indices, lambda chunk, counts: (chunk, _compute_row_checksums(*counts))
                    ):
                        self.cooccurrence_checksums[ids[chunk]] += checksums
                self.report.documents += len(doc_ids)
                bar.update(len(doc_ids))

    def _check_tokens(self, doc_ids: np.ndarray, batch: TokenBatch, word_ids: np.ndarray) -> Iterator[str]:
        """Compare the stored digests, word rows and token sequences of `doc_ids` with the retokenised `batch`."""
        sizes = tokens.get_document_sizes(self.connection, doc_ids)
        is_edited = (sizes.digests != batch.digests) | (sizes.character_counts != batch.character_counts)
        for doc_id in doc_ids[is_edited]:
            yield f"documents: the text of paragraph {doc_id} is not what was indexed"
        missing_indices = batch.reserved_count + np.flatnonzero(word_ids[batch.reserved_count :] == 0)
        for index in missing_indices.tolist():
            doc_id = doc_ids[batch.postings.indices[batch.postings.indptr[index]]]
            yield f"words: {batch.words[index]!r} is in paragraph {doc_id} but has no row"
        if is_edited.any() or len(missing_indices):
            return
        indptr, stored_ids, _ = tokens.load_token_ids(self.connection, doc_ids)
        differs = np.diff(indptr) != np.diff(batch.offsets)
        if not differs.any():
            differs[np.searchsorted(indptr, np.flatnonzero(stored_ids != word_ids[batch.tokens]), "right") - 1] = True
        for doc_id in doc_ids[differs]:
            yield f"documents: the stored tokens of paragraph {doc_id} are not those of its text"

    def _check_assignments(self, doc_ids: np.ndarray, expected: np.ndarray) -> Iterator[str]:
        """Compare the stored clusters of `doc_ids` with `expected`, where -1 means unassigned."""
        stored = maps.get_document_clusters(self.connection, doc_ids)
        for doc_id, *clusters in np.column_stack([doc_ids, stored, expected])[stored != expected]:
            actual, correct = (f"cluster {cluster}" if cluster >= 0 else "no cluster" for cluster in clusters)
            yield f"assignments: paragraph {doc_id} is in {actual} but belongs in {correct}"

    def _check_titles(self) -> Iterator[str]:
        """Report the first article whose stored title stems differ from those of its title."""
        expected = articles.compute_title_stems(self.session.tokeniser, articles.iter_titles(self.connection))
        for pair in zip_longest(expected, articles.iter_title_stems(self.connection)):
            if pair[0] != pair[1]:
                article_id = min(row[1] for row in pair if row)
                yield f"titles: the stored words of article {article_id} are not those of its title"
                return

    def _check_postings(self) -> Iterator[str]:
        """Scan the `postings` table, and compare each word's checksum and document count with the recount."""
        checksums, doc_counts = np.zeros_like(self.posting_checksums), np.zeros_like(self.doc_counts)
        last_key = (-(2**63), 0)
        while len((page := postings.get_postings_after(self.connection, *last_key))[0]):
            word_ids, doc_ids, counts = page
            last_key = (int(word_ids[-1]), int(doc_ids[-1]))
            self.report.postings += len(word_ids)
            in_range = (word_ids >= 0) & (word_ids < len(checksums))
            for word_id in np.unique(word_ids[~in_range]):
                yield f"postings: word id {word_id} is not in words"
            np.add.at(checksums, word_ids[in_range], (_hash_splitmix64(doc_ids) * counts.astype(np.uint64))[in_range])
            np.add.at(doc_counts, word_ids[in_range], 1)
        mismatched_ids = np.flatnonzero((checksums != self.posting_checksums) | (doc_counts != self.doc_counts))
        if len(mismatched_ids):
            yield from self._locate_posting_errors(mismatched_ids[:MAX_PROBLEMS].tolist())

    def _locate_posting_errors(self, mismatched_ids: list[int]) -> Iterator[str]:
        """Report the documents in which the words `mismatched_ids` have wrong postings, by a second recount."""
        counts_by_word: dict[int, dict[int, int]] = {word_id: {} for word_id in mismatched_ids}
        for doc_ids, batch, word_ids in self._iter_batches():
            for index in np.flatnonzero(np.isin(word_ids, mismatched_ids) & (word_ids > 0)).tolist():
                row = batch.postings.slice_rows(slice(index, index + 1))
                counts_by_word[word_ids[index]].update(zip(doc_ids[row.indices], row.data, strict=True))
        for word_id, expected in counts_by_word.items():
            stored = dict(zip(*postings.get_word_postings(self.connection, word_id), strict=True))
            for doc_id in sorted(stored.keys() | expected.keys()):
                if stored.get(doc_id) != expected.get(doc_id):
                    actual = f"count {stored[doc_id]}" if doc_id in stored else "no posting"
                    word = self._describe_word(word_id)
                    yield f"postings: {word} in paragraph {doc_id} has {actual}, not count {expected.get(doc_id, 0)}"

    def _check_words(self, columns: list[list[Any]]) -> Iterator[str]:
        """Compare the counts and stems in a page of `columns` of the `words` table with the recount."""
        ids, terms, stems, counts, doc_counts, _, stale_flags = columns
        self.report.stale += sum(stale_flags)
        for row in np.flatnonzero((self.counts[ids] != counts) | (self.doc_counts[ids] != doc_counts)).tolist():
            yield (
                f"words: {self._describe_word(ids[row])} has count {counts[row]} in {doc_counts[row]} paragraphs, "
                f"but the text has {self.counts[ids[row]]} in {self.doc_counts[ids[row]]}"
            )
        # Stemming is slow, and a stem matters only when its word is frequent enough for a fingerprint.
        min_count = self.session.map.min_count if self.session.map else np.inf
        for word_id, term, stem, count in zip(ids, terms, stems, counts, strict=True):
            if count >= min_count and stem != (expected := compute_term_stem(self.session, term)):
                yield f"words: {self._describe_word(word_id)} has the stem {stem!r}, not {expected!r}"

    def _check_cooccurrences(self, min_count: int) -> Iterator[str]:
        """Compare co-occurrence checksums. Stale words and those below `min_count` may have none."""
        is_required = self.counts >= min_count
        is_required[words.get_stale_word_ids(self.connection)] = False
        for chunk in split_word_tasks(self.counts):
            word_ids = np.arange(chunk.start, chunk.stop)
            stored = load_encoded_counts(self.connection, word_ids)
            differs = _compute_row_checksums(*stored.decode_rows()) != self.cooccurrence_checksums[chunk]
            for word_id in word_ids[differs & (is_required[chunk] | (np.diff(stored.indptr) > 0))]:
                yield f"tallies: the co-occurrence counts of {self._describe_word(word_id)} differ from the text's"

    def _check_fingerprints(self, method: FingerprintMethod) -> Iterator[str]:
        """Check that each word that is not stale has the bits and profile that its co-occurrence counts give."""
        connection = self.connection
        is_stale = np.zeros(len(self.counts), bool)
        is_stale[words.get_stale_word_ids(connection)] = True
        may_have_bits = is_stale.copy()
        min_count = method.map.min_count
        pages = words.iter_stem_groups(connection, words.get_frequent_ids(connection, min_count), min_count)
        for chunk in compute_from_index(connection, method, pages, use_sums=False):
            if expected_sums := chunk.sums:
                sums = context_sums.load_sums(connection, expected_sums.records.dtype, expected_sums.word_ids)
                differs = (sums.records != expected_sums.records) | (sums.blob_counts != expected_sums.blob_counts)
                for word_id in sums.word_ids[differs & (sums.blob_counts > 0) & ~is_stale[sums.word_ids]]:
                    yield f"tallies: the context sums of {self._describe_word(word_id)} differ from its counts'"
            ids, (bits, profiles) = chunk.ids, chunk.fingerprints
            has_bits, is_current = bits.row_lengths > 0, ~is_stale[ids]
            may_have_bits[ids[has_bits]] = True
            self.report.fingerprints += int((is_current & has_bits).sum())
            blobs = zip(fingerprints.load_bit_blobs(connection, ids), fingerprints.encode_bits(bits), strict=True)
            bits_differ = np.array([stored != bytes(expected) for stored, expected in blobs], bool)
            profiles_differ = fingerprints.load_profiles(connection, ids, method.map.dimensions) != profiles
            counts_differ = fingerprints.get_profile_counts(connection, ids) != [chunk.counts, chunk.stem_group_counts]
            differs = bits_differ | has_bits & (profiles_differ.any(axis=1) | counts_differ.any(axis=0))
            for word_id in ids[differs & is_current]:
                yield f"fingerprints: {self._describe_word(word_id)} is not stale, but differs from what the text gives"
        stored_ids = fingerprints.get_bit_counts(connection)[0]
        for word_id in stored_ids[~may_have_bits[stored_ids]]:
            yield f"fingerprints: {self._describe_word(word_id)} is not stale, and should have none"

    def _check_profile_hashes(self) -> Iterator[str]:
        """Check that the stored hashes are exactly those of the stored profiles."""
        word_ids = fingerprints.get_bit_counts(self.connection)[0]
        try:
            stored = profile_hashes.load_hashes(self.connection)
            is_equal = all(
                map(np.array_equal, stored, profile_hashes.compute_hashes(self.connection, word_ids), strict=True)
            )
        except ValueError, TypeError:  # a value of the wrong length or type
            is_equal = False
        if not is_equal:
            yield "fingerprints: the hashes that neighbours are found by are not those of the stored profiles"

    def _describe_word(self, word_id: int | np.integer) -> str:
        """Return "word 'apple' (id 7)" for a message, or "word id 7" if `word_id` has no row."""
        terms = words.get_words_by_id(self.connection, np.array([word_id]))
        return f"word {terms[0]!r} (id {word_id})" if terms else f"word id {word_id}"


def _hash_splitmix64(values: np.ndarray) -> np.ndarray:
    """Return the uint64 SplitMix64 hash of each integer in `values`."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def _compute_row_checksums(indptr: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the sum of hash(key) * count, modulo 2**64, for each row of the CSR arrays."""
    cumulative = np.zeros(len(keys) + 1, np.uint64)
    np.cumsum(_hash_splitmix64(keys) * counts.astype(np.uint64), out=cumulative[1:])
    return np.asarray(np.diff(cumulative[indptr]))
