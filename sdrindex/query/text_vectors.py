"""From a text to its tokens, vectors, profile and fingerprint.

A text's vector has a dense part, which the map fixes, and a sparse TF-IDF part over its exact stems. Its profile
and fingerprint are made from its words' current profiles, so they can be compared with, and added to, any word's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, compress, takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdrindex import arrays
from sdrindex.arrays import RaggedArray, compute_offsets, count_row_entries
from sdrindex.errors import MapMismatchError, QueryError, StorageError, format_call
from sdrindex.fingerprint import Fingerprint, TransientBasis
from sdrindex.model.map import TextEmbedder, apply_sublinear_tf, is_number, sum_weighted_rows
from sdrindex.query.lookup import fingerprint_profile
from sdrindex.query.snapshot import Snapshot
from sdrindex.readers.paragraphs import replace_invalid_characters
from sdrindex.store import articles, fingerprints, words
from sdrindex.store.database import get_state
from sdrindex.store.tokens import load_token_ids

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MAX_TEXT_LENGTH = 10_000_000  # characters; War and Peace has 3 million
SPARSE_WEIGHT = 0.5  # of a similarity; the dense part has the rest
MAX_BURSTINESS = 2.0
_MAX_PHRASE_LENGTH = 4  # tokens
_TEXT_BATCH_SIZE = 2048
_ALL_ROWS = slice(0, 2**31)
_MAX_LISTED_WORDS = 5  # in a note about unknown words


def check_text(text: object) -> None:
    """Raise QueryError unless `text` is a string of at most `MAX_TEXT_LENGTH` characters."""
    if not isinstance(text, str):
        raise QueryError(f"expected a text, but found {type(text).__name__}: give a string")
    if len(text) > MAX_TEXT_LENGTH:
        raise QueryError(f"the text is longer than the limit of {MAX_TEXT_LENGTH:,} characters: split it")


def tokenise_text(snapshot: Snapshot, text: str, strip: bool = True) -> list[str]:
    """Validate `text` and tokenise it as the index would. `strip` applies the index's strip patterns first."""
    check_text(text)
    return snapshot.tokeniser.tokenise(replace_invalid_characters(text), strip=strip)


def extract_words(snapshot: Snapshot, text: str) -> list[str]:
    """Return the tokens of `text` without stop words and punctuation."""
    return list(filter(snapshot.tokeniser.is_word, tokenise_text(snapshot, text)))


def generate_ngrams(snapshot: Snapshot, tokens: Sequence[str]) -> Iterator[str]:
    """Yield each word of `tokens`, and each space-joined n-gram that could be a stored phrase."""
    is_word = snapshot.tokeniser.is_word
    for start, first in enumerate(tokens):
        if is_word(first):
            ngram = ""
            for token in takewhile(bool, tokens[start : start + _MAX_PHRASE_LENGTH]):
                ngram = f"{ngram} {token}" if ngram else token
                if is_word(token):
                    yield ngram


def list_subphrases(phrase: str) -> list[str]:
    """Return every shorter n-gram of the space-joined `phrase`."""
    tokens = phrase.split(" ")
    sizes = range(1, len(tokens))
    return [" ".join(tokens[start : start + size]) for size in sizes for start in range(len(tokens) - size + 1)]


class _WordProfiles(NamedTuple):
    """The profiles of some words. The stored ones stay int8, since a large batch has tens of thousands."""

    stored: np.ndarray  # a row per word; zeros for a word without a fingerprint
    norms: np.ndarray  # of the rows of `stored`, at least 1
    guessed: np.ndarray  # unit rows, from character n-grams
    guessed_rows: np.ndarray  # each word's row of `guessed`, or -1


@dataclass(frozen=True, eq=False)
class TextVectors:
    """The word counts of a batch of texts, one row per text, and the vectors derived from them."""

    snapshot: Snapshot
    counts: RaggedArray  # its columns index `words` and the fields below
    words: list[str]  # sorted, so that no sum depends on word ids
    stored_stems: list[str | None]  # None, and 0 in the fields below, for a word that the corpus lacks
    word_ids: np.ndarray
    corpus_counts: np.ndarray
    doc_counts: np.ndarray

    @cached_property
    def dense(self) -> np.ndarray:
        """Each text's unit embedding under the map; zeros for a text with none of the map's terms."""
        return self.embed_rows(_ALL_ROWS)

    def embed_rows(self, rows: slice) -> np.ndarray:
        """Compute the `rows` of `dense`."""
        counts = self.counts.slice_rows(rows)
        term_indices = self._term_indices[counts.indices]
        counts = counts._replace(indices=term_indices).filter_entries(term_indices >= 0)
        return get_text_embedder(self.snapshot).embed_texts(counts)

    @cached_property
    def _term_indices(self) -> np.ndarray:
        return get_text_embedder(self.snapshot).get_term_indices(self.words)

    @cached_property
    def word_stems(self) -> list[str]:
        """The stem of each of `words`."""
        stem = self.snapshot.tokeniser.stem
        return [stored or stem(word) for word, stored in zip(self.words, self.stored_stems, strict=True)]

    @cached_property
    def stems(self) -> list[str]:
        """The distinct `word_stems`, sorted."""
        return sorted(set(self.word_stems))

    @cached_property
    def stem_indices(self) -> np.ndarray:
        """The index in `stems` of each of `words`."""
        index_by_stem = {stem: index for index, stem in enumerate(self.stems)}
        return np.array([index_by_stem[stem] for stem in self.word_stems], np.int32)

    @cached_property
    def tfidf(self) -> RaggedArray:
        """Each text's unit TF-IDF vector over `stems`. It includes rare words, and needs no map."""
        indptr, columns, tf = apply_sublinear_tf(self.counts)
        weights = tf * compute_idf(self.snapshot, self.doc_counts)[columns]
        rows = count_row_entries(RaggedArray(indptr, self.stem_indices[columns], weights))
        row_indices = rows.get_row_indices()
        return rows._replace(data=rows.data / np.sqrt(np.bincount(row_indices, rows.data**2))[row_indices])

    def compute_similarities(self, row: int) -> np.ndarray:
        """Return each text's similarity to the text `row`: the weighted mean of their sparse and dense cosines."""
        tfidf, target = self.tfidf, self.tfidf.slice_rows(slice(row, row + 1))
        weights = np.zeros(len(self.stems))
        weights[target.indices] = target.data
        sparse = np.bincount(tfidf.get_row_indices(), tfidf.data * weights[tfidf.indices], tfidf.row_count)
        return np.asarray(SPARSE_WEIGHT * sparse + (1 - SPARSE_WEIGHT) * (self.dense @ self.dense[row]), np.float32)

    @cached_property
    def topical_weights(self) -> np.ndarray:
        """TF-IDF times squared burstiness, for each entry of `counts`."""
        # A topical word recurs within a paragraph; an equally rare "reassert" does not (Church and Gale, 1995).
        burstiness = np.minimum((self.corpus_counts + 1) / (self.doc_counts + 1), MAX_BURSTINESS)
        word_weights = compute_idf(self.snapshot, self.doc_counts) * burstiness**2
        return np.asarray(apply_sublinear_tf(self.counts).data * word_weights[self.counts.indices], np.float32)

    @cached_property
    def _word_profiles(self) -> _WordProfiles:
        map_, connection = self.snapshot.map, self.snapshot.connection
        stored = fingerprints.load_profiles(connection, self.word_ids, map_.dimensions)
        rows = [row for row in np.flatnonzero(~stored.any(axis=1)).tolist() if map_.allows_word(self.words[row])]
        guessed_rows = np.full(len(stored), -1)
        guessed_rows[rows] = np.arange(len(rows))
        guessed = map_.embed_from_ngrams([self.words[row] for row in rows]) if rows else stored[:0]
        return _WordProfiles(stored, arrays.compute_norms(stored).clip(1), guessed, guessed_rows)

    def load_word_profiles(self) -> np.ndarray:
        """Return a unit profile for each of `words`: the stored one, else one from character n-grams, else zeros."""
        stored, norms, guessed, guessed_rows = self._word_profiles
        profiles = stored / norms[:, None]
        profiles[guessed_rows >= 0] = guessed
        return np.asarray(profiles)

    def compute_profiles(self, rows: slice = _ALL_ROWS) -> np.ndarray:
        """Return, for the texts `rows`, the weighted sum of word profiles, centred and normalised; or zeros if none."""
        stored, norms, guessed, guessed_rows = self._word_profiles
        weights = self.counts._replace(data=self.topical_weights).slice_rows(rows)
        sums = sum_weighted_rows(weights._replace(data=weights.data / norms[weights.indices]), stored)
        indices = guessed_rows[weights.indices]
        sums += sum_weighted_rows(weights._replace(indices=indices).filter_entries(indices >= 0), guessed)
        return arrays.centre_and_normalise(sums, self.snapshot.map["document_mean"])


def get_text_embedder(snapshot: Snapshot) -> TextEmbedder:
    """Return the cached embedder of dense text vectors for the current map."""
    return snapshot.get_cached("text embedder", "map", lambda: TextEmbedder(snapshot.map))


def get_document_count(snapshot: Snapshot) -> int:
    """Return the cached number of documents; for a slim index, which has none, the number at the fit."""

    def count_documents() -> int:
        stored_count = articles.count_documents(snapshot.connection)
        return stored_count or (get_state(snapshot.connection, "fitted") or {}).get("documents", 0)

    return snapshot.get_cached("document count", "revision", count_documents)


def compute_idf(snapshot: Snapshot, doc_counts: np.ndarray) -> np.ndarray:
    """Return the smoothed, positive inverse document frequency of words that occur in `doc_counts` documents."""
    return np.asarray(np.log((np.maximum(get_document_count(snapshot), doc_counts) + 1) / (doc_counts + 0.5)))


def vectorise_texts(snapshot: Snapshot, texts: Sequence[str]) -> TextVectors:
    """Tokenise `texts` and count their words."""
    return vectorise_word_lists(snapshot, [extract_words(snapshot, text) for text in texts])


def vectorise_in_batches(snapshot: Snapshot, texts: Sequence[str]) -> Iterator[TextVectors]:
    """Yield the vectors of consecutive batches of `texts`, which bounds the memory used."""
    return (vectorise_texts(snapshot, batch) for batch in batched(texts, _TEXT_BATCH_SIZE, strict=False))


def vectorise_word_lists(snapshot: Snapshot, word_lists: Sequence[Sequence[str]]) -> TextVectors:
    """Count the words of already tokenised texts, with one row for each of `word_lists`."""
    vocabulary = sorted(set().union(*word_lists))
    column_by_word = {word: column for column, word in enumerate(vocabulary)}
    columns = np.array([column_by_word[word] for word_list in word_lists for word in word_list], np.int32)
    counts = count_row_entries(RaggedArray(compute_offsets(list(map(len, word_lists))), columns))
    return TextVectors(snapshot, counts, *words.get_rows_by_word(snapshot.connection, vocabulary))


def vectorise_token_ids(snapshot: Snapshot, tokens: RaggedArray) -> TextVectors:
    """Count the words in each row of stored token ids, without stop words and punctuation."""
    tokens = tokens.filter_entries(tokens.indices >= len(snapshot.tokeniser.reserved_tokens))
    ids, inverse = np.unique(tokens.indices, return_inverse=True)
    word_rows = words.get_sorted_rows_by_id(snapshot.connection, ids)
    if len(word_rows.words) != len(ids):
        raise StorageError(f"rows are missing from the words table: run {format_call('verify')}, and restore a copy")
    counts = count_row_entries(tokens._replace(indices=np.argsort(word_rows.ids)[inverse]))
    return TextVectors(snapshot, counts, *word_rows)


def vectorise_articles(snapshot: Snapshot, article_ids: np.ndarray) -> TextVectors:
    """Count the words in the title and all documents of each of `article_ids`."""
    documents = articles.get_document_ids_by_article(snapshot.connection, article_ids)
    tokens = load_token_ids(snapshot.connection, documents.indices)
    bodies = RaggedArray(tokens.indptr[documents.indptr], tokens.indices)
    titles = articles.get_article_names(snapshot.connection, article_ids).titles
    return vectorise_token_ids(snapshot, prepend_titles(snapshot, bodies, titles))


def prepend_titles(snapshot: Snapshot, tokens: RaggedArray, titles: Sequence[str | None]) -> RaggedArray:
    """Prefix each row of `tokens` with the word ids of its entry in `titles`; a word that is not stored gets id 0."""
    words_by_title = {title: extract_words(snapshot, title) if title else [] for title in set(titles)}
    vocabulary = list(set().union(*words_by_title.values()))
    id_by_word = dict(zip(vocabulary, words.get_word_ids(snapshot.connection, vocabulary).tolist(), strict=True))
    prefixes = [
        np.array([id_by_word[word] for word in words_by_title[title]], tokens.indices.dtype) for title in titles
    ]
    parts = [part for pair in zip(prefixes, tokens.split_rows(), strict=True) for part in pair]
    return RaggedArray(compute_offsets(list(map(len, parts)))[::2], np.concatenate([tokens.indices[:0], *parts]))


def compute_text_fingerprint(snapshot: Snapshot, text: str) -> Fingerprint:
    """Return the fingerprint of the profile of `text`, with a note that names any words that could not be used."""
    vectors = vectorise_texts(snapshot, [text])
    [profile] = vectors.compute_profiles()
    if not profile.any():
        raise QueryError("the text has no word that the index knows, stop words aside: give a longer text")
    # Only words that the corpus lacks are named, as those may be misspelt. Any long text has some that are just rare.
    unseen = [word for word in compress(vectors.words, vectors.corpus_counts == 0) if not is_number(word)]
    unseen = [word for word in unseen if not snapshot.map.has_pretrained_vector(word)]
    guessed = tuple(compress(unseen, snapshot.map.embed_from_ngrams(unseen).any(axis=1))) if unseen else ()
    fingerprint = fingerprint_profile(snapshot, profile, tuple(vectors.words), guessed)
    # With the current basis, it can be blended with a saved fingerprint, whose own may be an ancestor map's.
    fingerprint = replace(fingerprint, basis=TransientBasis(snapshot.map["topics"], snapshot.map.max_active_bits))
    if not (unknown := sorted(set(unseen).difference(guessed))):
        return fingerprint
    omitted_count = len(unknown) - _MAX_LISTED_WORDS
    names = ", ".join(unknown[:_MAX_LISTED_WORDS]) + f" and {omitted_count:,} more" * (omitted_count > 0)
    return replace(fingerprint, notes=(f"left out, being like no word of the corpus: {names}",))


def compute_text_matrix(
    snapshot: Snapshot, texts: Sequence[str], sparsity: float | None, map_id: str | None = None
) -> csr_matrix:
    """Return the texts × clusters matrix of bits, with the share `sparsity` set; none for an unusable text.

    `map_id` may name an ancestor of the current map, whose clusters and number of bits then apply.
    """
    from scipy.sparse import csr_matrix

    if sparsity is not None and not 0 < sparsity <= 1:
        raise QueryError(f"a sparsity of {sparsity} is impossible: give a share above 0 and up to 1")
    map_ = snapshot.map
    cluster_count, bit_count = map_.cluster_count, map_.max_active_bits
    if map_id is not None and map_id != map_.id:
        if map_id not in map_.ancestors:
            cause = f"the map of {snapshot.database.name} does not descend from map {map_id}"
            raise MapMismatchError(f"{cause}, so its columns differ: fit the model that uses them again")
        cluster_count, bit_count = map_.ancestors[map_id], map_.metadata["ancestor_bit_counts"][map_id]
    if sparsity is not None:
        bit_count = max(1, round(sparsity * cluster_count))
    batches = [RaggedArray(compute_offsets([]), np.empty(0, np.int32))]
    for vectors in vectorise_in_batches(snapshot, texts):
        profiles = vectors.compute_profiles()
        bits = arrays.select_top_k_per_row(map_.score_clusters(profiles)[:, :cluster_count], bit_count)
        batches.append(bits.filter_entries(profiles.any(axis=1)[bits.get_row_indices()]))
    indptr, indices, _ = arrays.concatenate_rows(batches)
    return csr_matrix((np.ones(len(indices), np.float32), indices, indptr), (len(texts), cluster_count))
