"""A word's contexts: their vectors, its collocates, and its lexical substitutes. `senses` and `shift` build on them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from sdrindex import arrays
from sdrindex.arrays import RaggedArray, normalise_l2
from sdrindex.fingerprint import Fingerprint
from sdrindex.model.labels import is_label_word, select_distinct_words
from sdrindex.query.corpus_stats import Subcorpus
from sdrindex.query.neighbours import get_query_profile
from sdrindex.query.ngrams import find_ngram_doc_ids, match_ngram, parse_ngram
from sdrindex.query.ranking import InflectionMatcher
from sdrindex.query.snapshot import Snapshot
from sdrindex.query.text_vectors import get_document_count, tokenise_text
from sdrindex.store import fingerprints, postings, tokens, words
from sdrindex.text.tokeniser import BREAK

CONTEXT_SAMPLE_SIZE = 1_500  # documents per word
WINDOW_RADIUS = 200  # content words to each side
DISTANCE_EXPONENT = -0.75  # a context word is weighted by its distance to this power
COLLOCATE_RADIUS = 6  # content words to each side
_MAX_BURSTINESS = 2.0
_SUPPORT_DISCOUNT = 0.9  # subtracted from a collocate's document count, so that one document counts for almost nothing
_COLLOCATE_SHORTLIST_SIZE = 80  # collocates whose counts in a subcorpus are looked up

SUBSTITUTE_CANDIDATE_COUNT = 2_000
MAX_SUBSTITUTES, _MIN_SUBSTITUTES = 40, 5
SIMILARITY_EXPONENT = 1.2  # higher lets the word outweigh its contexts, which gives fewer senses
CONTEXT_WEIGHT = 0.3  # of the context in a profile, relative to the substitutes
_MAX_VOCABULARY_FRACTION = 0.02  # with more of a small vocabulary as substitutes, all contexts would get the same ones
_MIN_EXCLUDED_PREFIX = 4  # letters; a term that starts with a query word this long is not a substitute


class WordContexts:
    """The content words around a target word in each row of `token_ids`, where the mask `is_target` marks it."""

    def __init__(self, snapshot: Snapshot, token_ids: RaggedArray, is_target: np.ndarray) -> None:
        self._snapshot, max_radius = snapshot, WINDOW_RADIUS
        mask = (token_ids.indices >= len(snapshot.tokeniser.reserved_tokens)) | is_target
        token_ids, is_target = token_ids.filter_entries(mask), is_target[mask]
        # A gap between the rows keeps each window inside its row.
        positions = np.arange(len(is_target)) + token_ids.get_row_indices().astype(np.int64) * max_radius
        targets = np.concatenate([[-max_radius - 1], positions[is_target], [np.iinfo(np.int64).max]])
        next_target = np.searchsorted(targets, positions)
        distances = np.minimum(targets[next_target] - positions, positions - targets[next_target - 1])
        windows = token_ids._replace(data=distances).filter_entries((distances > 0) & (distances <= max_radius))
        self._word_ids, word_indices = np.unique(windows.indices, return_inverse=True)
        self._windows = windows._replace(indices=word_indices)  # indices into `_word_ids`, with distances as data
        self._word_rows = words.get_rows_by_id(snapshot.connection, self._word_ids)

    @classmethod
    def from_documents(cls, snapshot: Snapshot, key: str, doc_ids: np.ndarray) -> WordContexts:
        """Load the contexts of the word or phrase `key` in the stored documents `doc_ids`."""
        token_ids = tokens.load_token_ids(snapshot.connection, doc_ids)
        return cls(snapshot, token_ids, _mark_occurrences(token_ids, _get_token_ids(snapshot, key.split(" ")).tolist()))

    @classmethod
    def from_texts(cls, snapshot: Snapshot, key: str | None, texts: Sequence[str]) -> tuple[WordContexts, np.ndarray]:
        """Return the contexts of any inflection of `key` in `texts`, and a mask of the texts that contain one.

        If `key` is None, the target is the start of each text.
        """
        rows = [[BREAK, *tokenise_text(snapshot, text)] for text in texts]
        vocabulary = {token: index for index, token in enumerate(dict.fromkeys(chain.from_iterable(rows)))}
        indices = np.array([vocabulary[token] for token in chain.from_iterable(rows)], np.int64)
        offsets = arrays.compute_offsets([len(row) for row in rows])
        token_ids = RaggedArray(offsets, _get_token_ids(snapshot, list(vocabulary))[indices])
        if key is None:
            is_target = np.zeros(len(indices), bool)
            is_target[offsets[:-1]] = True
        else:
            # Match on stems, so that "banks" is an occurrence of "bank".
            stem, key_tokens = snapshot.tokeniser.stem, key.split(" ")
            id_by_stem = {stem(token): stem_id for stem_id, token in enumerate(key_tokens)}
            stem_ids = np.array([id_by_stem.get(stem(token), -1) for token in vocabulary], np.int64)
            ngram = [id_by_stem[stem(token)] for token in key_tokens]
            is_target = _mark_occurrences(RaggedArray(offsets, stem_ids[indices]), ngram)
        return cls(snapshot, token_ids, is_target), token_ids.filter_entries(is_target).row_lengths > 0

    @cached_property
    def vectors(self) -> np.ndarray:
        """A centred unit vector per row, from the IDF-weighted profiles of its context words; zero if none is known."""
        return self.compute_vectors(self._snapshot)

    def compute_vectors(self, snapshot: Snapshot) -> np.ndarray:
        """Return `vectors` from the profiles in `snapshot`, which may be another index's."""
        windows, doc_counts, word_ids = self._windows, self._word_rows.doc_counts, self._word_ids
        if snapshot is not self._snapshot:
            word_ids = words.get_word_ids(snapshot.connection, self._word_rows.words)
        profiles = fingerprints.load_profiles(snapshot.connection, word_ids, snapshot.map.dimensions)
        profiles = snapshot.map.drop_prior(profiles)
        # A topical word recurs within a paragraph (Church and Gale, 1995).
        burstiness = np.minimum((self._word_rows.counts + 1) / (doc_counts + 1), _MAX_BURSTINESS)
        idf = np.log((get_document_count(self._snapshot) + 1) / (doc_counts + 0.5)).clip(0.01)
        weights = (idf * burstiness / arrays.compute_norms(profiles).clip(1))[windows.indices]
        weights = (weights * windows.data**DISTANCE_EXPONENT).astype(np.float32)
        sums = np.zeros((windows.row_count, snapshot.map.dimensions), np.float32)
        for row, (start, stop) in enumerate(pairwise(windows.indptr.tolist())):
            sums[row] = weights[start:stop] @ profiles[windows.indices[start:stop]].astype(np.float32)
        return arrays.centre_and_normalise(normalise_l2(sums), snapshot.map.corpus_document_mean)

    def find_collocates(self, key: str, row_weights: np.ndarray, subcorpus: Subcorpus, top_k: int) -> list[str]:
        """Return the `top_k` words most over-represented near `key` in the weighted rows, relative to `subcorpus`."""
        snapshot, context_words = self._snapshot, self._word_rows.words
        windows = self._windows.filter_entries(self._windows.data <= COLLOCATE_RADIUS)
        distinct = arrays.count_row_entries(RaggedArray(windows.indptr, windows.indices))
        entry_weights = row_weights[distinct.get_row_indices()]
        frequencies = np.bincount(distinct.indices, entry_weights, len(context_words))
        support = np.bincount(distinct.indices, entry_weights > 0, len(context_words))
        shrunk_frequencies = frequencies * (support - _SUPPORT_DISCOUNT) / (support + 1)
        rates = frequencies / (2 * COLLOCATE_RADIUS * max(row_weights.sum(), 1e-9))
        token_count = snapshot.get_cached("token count", "revision", lambda: words.count_tokens(snapshot.connection))
        mean_document_length = max(token_count / max(get_document_count(snapshot), 1), 1)

        def sort_by_association(indices: np.ndarray, counts: np.ndarray, document_count: int) -> np.ndarray:
            expected_rates = counts.clip(1) / (document_count * mean_document_length)
            scores = (shrunk_frequencies[indices] * np.log(rates[indices] / expected_rates)).round(6)
            return indices[sorted(range(len(indices)), key=lambda i: (-scores[i], context_words[indices[i]]))]

        indices = np.flatnonzero(frequencies)
        indices = sort_by_association(indices, self._word_rows.counts[indices], get_document_count(snapshot))
        indices = indices[:_COLLOCATE_SHORTLIST_SIZE]
        if not subcorpus.is_whole_index:
            counts = subcorpus.count_words(self._word_ids[indices])
            indices = sort_by_association(indices, counts, subcorpus.document_count)
        matcher = InflectionMatcher(snapshot, [key])
        collocates = (word for index in indices.tolist() if not matcher.matches_word(word := context_words[index]))
        return select_distinct_words(collocates, top_k, matcher.format_stem_key)


def get_query_key(query: Fingerprint) -> str | None:
    """Return the single word or phrase that `query` was resolved from, or None if it came from an expression."""
    if query.profile is None or not query.words or not set(query.words[1:]) <= set(query.words[0].split(" ")):
        return None
    return query.words[0]


def find_documents_with(snapshot: Snapshot, key: str) -> np.ndarray:
    """Return the ascending ids of the documents that contain the word or n-gram `key`."""
    if row := words.find_word_row(snapshot.connection, key):
        return postings.get_word_postings(snapshot.connection, row.id)[0]
    return np.unique(find_ngram_doc_ids(snapshot, parse_ngram(snapshot, key))) if " " in key else np.empty(0, np.int64)


def sample_distinct_documents(snapshot: Snapshot, doc_ids: np.ndarray) -> np.ndarray:
    """Return up to CONTEXT_SAMPLE_SIZE of `doc_ids` with distinct texts, chosen and ordered by the texts' hashes."""
    sizes = tokens.get_document_sizes(snapshot.connection, doc_ids)
    return np.asarray(sizes.doc_ids[np.unique(sizes.digests, return_index=True)[1][:CONTEXT_SAMPLE_SIZE]])


def _get_token_ids(snapshot: Snapshot, strings: list[str]) -> np.ndarray:
    """Return the id of each token in `strings`. An unknown word gets the id of punctuation."""
    reserved = {token: token_id for token_id, token in enumerate(snapshot.tokeniser.reserved_tokens)}
    word_ids = words.get_word_ids(snapshot.connection, strings).tolist()
    return np.array(list(map(reserved.get, strings, word_ids, strict=True)), np.int64)


def _mark_occurrences(token_ids: RaggedArray, ngram: list[int]) -> np.ndarray:
    """Return a mask of the entries of `token_ids` that are part of an occurrence of `ngram`."""
    starts, _ = match_ngram(token_ids, ngram)
    mask = np.zeros(len(token_ids.indices), bool)
    mask[starts[:, None] + np.arange(len(ngram))] = True
    return mask


class SubstituteModel:
    """Represents the meaning of `word` in a context by the terms that could replace it there.

    A substitute is similar to both the word and the context (Melamud, Levy and Dagan, 2015). The vectors are the map's
    term vectors which, unlike profiles, do not depend on spelling.
    """

    def __init__(self, snapshot: Snapshot, word: Fingerprint) -> None:
        map_ = snapshot.map
        table = snapshot.get_cached("corpus term table", "map", lambda: map_.drop_prior(map_["term_table"]))
        terms: list[str] = snapshot.get_cached("terms", "map", lambda: map_.load_json("terms"))
        is_single_word = len(word.words) == 1 and word.profile is not None
        term_index = map_.get_word_indices("terms", word.words)[0] if is_single_word else -1
        vector = table[term_index] if term_index >= 0 else map_.drop_prior(get_query_profile(snapshot, word))
        self.word_vector = normalise_l2(vector)
        norms = snapshot.get_cached("norms", "map", lambda: np.sqrt(np.einsum("ij,ij->i", table, table, dtype="f4")))
        similarities = np.einsum("ij,j->i", table, self.word_vector) / norms.clip(1)
        prefixes = tuple(query_word for query_word in word.words if len(query_word) >= _MIN_EXCLUDED_PREFIX)
        candidates = [
            index
            for index in arrays.argsort_top_k(similarities, SUBSTITUTE_CANDIDATE_COUNT).tolist()
            if is_label_word(term := terms[index]) and term not in word.words and not term.startswith(prefixes)
        ]
        self._candidate_vectors = normalise_l2(table[candidates])
        self._candidate_weights = similarities[candidates].clip(0) ** SIMILARITY_EXPONENT
        self._top_k = int(np.clip(_MAX_VOCABULARY_FRACTION * len(table), _MIN_SUBSTITUTES, MAX_SUBSTITUTES))

    def compute_profiles(self, contexts: np.ndarray) -> np.ndarray:
        """Return, for each row of `contexts`, the unit profile that the word would have if it occurred only there."""
        return normalise_l2(self.embed_substitutes(contexts)[0] + CONTEXT_WEIGHT * normalise_l2(contexts))

    def embed_substitutes(self, contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row of `contexts`, the unit sum of its substitutes and the mean score of the best five."""
        scores = (normalise_l2(contexts) @ self._candidate_vectors.T).clip(0) * self._candidate_weights
        if scores.shape[1] <= self._top_k:
            return normalise_l2(normalise_l2(contexts) + self.word_vector), np.ones(len(contexts))
        substitutes = arrays.select_top_k_per_row(scores, self._top_k).indices.reshape(len(scores), -1)
        scores = np.take_along_axis(scores, substitutes, axis=1)
        sums = np.vecmat(scores - scores.min(axis=1, keepdims=True), self._candidate_vectors[substitutes])
        return normalise_l2(sums), np.sort(scores)[:, -_MIN_SUBSTITUTES:].mean(axis=1)
