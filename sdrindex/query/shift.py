"""Semantic shift: how words differ between two subcorpora of an index, or between two indexes.

The scores are computed in `shift_scores`, which is imported late because it loads numba.
"""

import reprlib
from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k, normalise_l2
from sdrindex.errors import MapMismatchError, QueryError, UnknownWordError, format_parameter
from sdrindex.fingerprint import Fingerprint
from sdrindex.model.map import FittedMap
from sdrindex.query import contexts, lookup
from sdrindex.query.corpus_stats import Subcorpus
from sdrindex.query.examples import ExampleParagraph, load_examples
from sdrindex.query.filters import select_article_ids, select_comparison_sides
from sdrindex.query.neighbours import Neighbour, find_neighbours
from sdrindex.query.rows import ResultRow
from sdrindex.query.snapshot import Snapshot, check_result_count, select_newest_map
from sdrindex.store import articles, tokens, words

USAGE_LABEL_WORD_COUNT, _ROW_LABEL_WORD_COUNT = 6, 3
CONTRAST_WEIGHT = 0.3  # the fraction of the other side's mean context that is subtracted from a side's
_MAX_COLLECTIONS_IN_MESSAGE = 20
_RECOUNT_BATCH_TOKENS = 2_000_000


class Shift(ResultRow):
    """The change in one word's contexts between two sides."""

    word: str
    score: float  # a robust z-score of `distance`, among words of similar frequency
    distance: float  # from 0 for the same contexts to 1 for unrelated ones
    paragraphs_a: int
    paragraphs_b: int
    significant: bool = field(kw_only=True)  # whether `score` stands above those of permutations of the articles


class ShiftRow(ResultRow):
    """A Shift, with the name of each side and the word's collocates there."""

    word: str
    score: float
    distance: float
    paragraphs_a: int
    paragraphs_b: int
    side_a: str
    side_b: str
    label_a: str | None  # comma-separated collocates; None for a row that was not labelled
    label_b: str | None
    significant: bool = field(kw_only=True)


class Usage(NamedTuple):
    """A word's collocates, fingerprint, neighbours and examples on one side."""

    name: str  # the side's condition, collection or index
    paragraph_count: int
    label: str  # comma-separated collocates
    bits: list[int]  # ascending; under the newer of two related maps, or else the side's own
    neighbours: list[Neighbour]
    paragraphs: list[ExampleParagraph]

    def __repr__(self) -> str:
        words = reprlib.repr([neighbour.word for neighbour in self.neighbours])
        return f"<Usage in {self.name!r}: {self.label!r}, neighbours {words}, in {self.paragraph_count} paragraphs>"


class WordShift(ResultRow):
    """One word's shift score and distance, with its usage on each side."""

    word: str
    score: float | None  # None if the word is too rare on a side
    distance: float | None
    overlap: int | None  # bits shared by `a` and `b`; None if their maps are unrelated
    a: Usage
    b: Usage
    significant: bool = field(kw_only=True)  # as in Shift


def resolve_shift_sides(
    snapshot: Snapshot, between: Sequence[str] | None, other: Snapshot | None, where: str | None, against: str | None
) -> tuple[Subcorpus, Subcorpus]:
    """Return the two subcorpora to compare, from two collections `between`, an `other` index, or SQL conditions.

    With collections or another index, `where` filters both sides, unless `against` filters the second.
    """
    for side in filter(None, (snapshot, other)):
        side.database.require_full_index(side.connection, "run shift, which reads paragraphs")
    if other:
        _check_same_word_rules(snapshot, other)
    where_name, against_name = format_parameter("where"), format_parameter("against")
    if against is not None and where is None:
        raise QueryError(f"{against_name} names only the second side: name the first with {where_name}")
    if between is None and other is None and where is not None:
        a, b = (Subcorpus(snapshot, *selection) for selection in select_comparison_sides(snapshot, where, against))
        if a.cache_key == b.cache_key:
            advice = f"change one, or leave out {against_name}"
            raise QueryError(f"{where_name} and {against_name} choose the same articles: {advice}")
        return a, b
    collection_a = collection_b = None
    if between is not None or other is None:
        collection_a, collection_b = _resolve_collections(snapshot, between, allow_equal=other is not None)
    a = _build_subcorpus(snapshot, collection_a, where, "where")
    b = _build_subcorpus(other or snapshot, collection_b, against or where, "where" if against is None else "against")
    return a, b


def _check_same_word_rules(snapshot: Snapshot, other: Snapshot) -> None:
    """Raise MapMismatchError if the two indexes spell their words by different rules."""
    for name in ("language", "tokens"):
        value, other_value = (getattr(side.tokeniser.settings, name) for side in (snapshot, other))
        if value != other_value:
            raise MapMismatchError(
                f"{snapshot.database.name} has {format_parameter(name, value)} and {other.database.name} has "
                f"{format_parameter(name, other_value)}, so their words cannot be matched: ingest both corpora into "
                f"a new index, each with its own {format_parameter('collection')}, and run shift on that"
            )


def _resolve_collections(snapshot: Snapshot, between: Sequence[str] | None, allow_equal: bool) -> Sequence[str]:
    """Return the two collection names in `between`, or for None the index's only two. Raises QueryError otherwise."""
    collections = sorted(articles.count_articles_by_collection(snapshot.connection))
    names = collections if between is None else between
    if isinstance(names, str) or len(names) != 2 or (names[0] == names[1] and not allow_equal):
        raise QueryError(
            "shift needs two different sides, and the index has the collections: "
            f"{', '.join(collections[:_MAX_COLLECTIONS_IN_MESSAGE]) or 'none'}; "
            f"choose articles with {format_parameter('where')}, two collections with {format_parameter('between')}, "
            f"or another index with {format_parameter('other')}"
        )
    return names


def _build_subcorpus(snapshot: Snapshot, collection: str | None, condition: str | None, parameter: str) -> Subcorpus:
    """Select the articles in `collection` that satisfy `condition`; None means all. Errors name `parameter`."""
    collections = sorted(articles.count_articles_by_collection(snapshot.connection))
    name, article_ids = snapshot.database.name, None
    if not collections:
        raise QueryError(f"{name} holds no paragraphs, which shift reads: ingest some text")
    if collection is not None:
        if collection not in collections:
            choices = ", ".join(collections[:_MAX_COLLECTIONS_IN_MESSAGE])
            raise QueryError(f"collection {collection!r} has no paragraphs: choose from {choices}")
        name, article_ids = collection, articles.get_collection_article_ids(snapshot.connection, collection)
    if condition is not None:
        name, matching_ids = f"{name}, {condition}", select_article_ids(snapshot, condition, parameter)
        article_ids = matching_ids if article_ids is None else np.intersect1d(article_ids, matching_ids)
        if not len(article_ids):
            raise QueryError(f"no article of collection {collection!r} matches {format_parameter(parameter)}: widen it")
    return Subcorpus(snapshot, name, article_ids)


def find_most_shifted(a: Subcorpus, b: Subcorpus, topn: int, min_paragraphs: int, progress: bool) -> list[Shift]:
    """Return the `topn` words with the highest shift scores, of those in `min_paragraphs` of both `a` and `b`."""
    from sdrindex.query.shift_scores import measure_all_words

    check_result_count(topn, "words")
    measurements = sorted(measure_all_words(a, b, min_paragraphs, progress), key=lambda row: (-row[1], row[0]))
    return [Shift(*row[:5], significant=row[5]) for row in measurements[:topn]]


def build_shift_table(a: Subcorpus, b: Subcorpus, shifts: list[Shift], labelled_count: int) -> list[ShiftRow]:
    """Add the names of `a` and `b` to `shifts` and, for the first `labelled_count`, the collocates on each side."""
    rows = []
    for index, shift in enumerate(shifts):
        labels: list[str | None] = [None, None]
        if index < labelled_count:
            labels = [_WordSample(side, shift.word, shift.word).build_label(_ROW_LABEL_WORD_COUNT) for side in (a, b)]
        rows.append(ShiftRow(**shift._asdict(), side_a=a.name, side_b=b.name, label_a=labels[0], label_b=labels[1]))
    return rows


def compute_word_shift(a: Subcorpus, b: Subcorpus, text: str, topn: int, example_count: int, raw: bool) -> WordShift:
    """Score the shift of the word or phrase `text` from `a` to `b`, with `topn` neighbours and examples per side."""
    from sdrindex.query.shift_scores import measure_word

    row = lookup.find_stored_word(a.snapshot, text)
    key = row.word if row else a.snapshot.tokeniser.make_key(text)
    sample_a, sample_b = _WordSample(a, key, text), _WordSample(b, key, text)
    newest = select_newest_map(a.snapshot, b.snapshot)
    usage_a = sample_a.describe_usage(sample_b, newest or a.snapshot, topn, example_count, raw)
    usage_b = sample_b.describe_usage(sample_a, newest or b.snapshot, topn, example_count, raw)
    score, distance, is_significant = measure_word(a, b, key, sample_a.doc_ids, sample_b.doc_ids)
    overlap = len({*usage_a.bits} & {*usage_b.bits}) if newest else None
    return WordShift(key, score, distance, overlap, usage_a, usage_b, significant=is_significant)


class _WordSample:
    """The contexts of the word `key` in a sample of `subcorpus`. Errors quote `text`, the user's spelling."""

    def __init__(self, subcorpus: Subcorpus, key: str, text: str) -> None:
        self._subcorpus, self._key, snapshot = subcorpus, key, subcorpus.snapshot
        if not any(map(snapshot.tokeniser.is_word, key.split(" "))):
            raise UnknownWordError(f"{text[:80]!r} has no word in it but stop words: give a word or a phrase")
        all_doc_ids = contexts.find_documents_with(snapshot, key)
        self.doc_ids = all_doc_ids[subcorpus.contains_documents(all_doc_ids)]
        if not len(self.doc_ids):
            suggestion = None if len(all_doc_ids) else lookup.suggest_spelling(snapshot, key)
            advice = f"did you mean {suggestion!r}?" if suggestion else "give a word or phrase that both sides have"
            raise UnknownWordError(f"{text[:80]!r} is not in {subcorpus.name}: {advice}")
        self._sample_ids = contexts.sample_distinct_documents(snapshot, self.doc_ids)
        self._contexts = contexts.WordContexts.from_documents(snapshot, key, self._sample_ids)
        self._weights = subcorpus.compute_document_weights(self._sample_ids)

    def compute_mean_context(self, snapshot: Snapshot) -> np.ndarray:
        """Return the normalised weighted mean of the sample's context vectors, in the space of `snapshot`."""
        is_own = snapshot is self._subcorpus.snapshot
        vectors = self._contexts.vectors if is_own else self._contexts.compute_vectors(snapshot)
        return normalise_l2(self._weights @ vectors)

    def build_label(self, top_k: int) -> str:
        """Return the word's `top_k` collocates, comma-separated."""
        return ", ".join(self._contexts.find_collocates(self._key, self._weights, self._subcorpus, top_k))

    def describe_usage(self, other: _WordSample, target: Snapshot, topn: int, example_count: int, raw: bool) -> Usage:
        """Return the word's label, `topn` neighbours and examples here, and its bits under the map of `target`."""
        subcorpus, snapshot = self._subcorpus, self._subcorpus.snapshot
        word, contrast = self._compute_fingerprint(other, snapshot)
        bits = word.bits if target.map.id == snapshot.map.id else self._compute_fingerprint(other, target)[0].bits
        count_words = None if subcorpus.is_whole_index else subcorpus.count_words
        label = self.build_label(USAGE_LABEL_WORD_COUNT)
        neighbours = find_neighbours(snapshot, word, topn, raw=raw, count_words=count_words)
        ranked_ids = self._sample_ids[argsort_top_k(self._contexts.vectors @ contrast)]
        paragraphs = load_examples(snapshot, [ranked_ids], example_count)
        return Usage(subcorpus.name, len(self.doc_ids), label, bits.tolist(), neighbours, paragraphs)

    def _compute_fingerprint(self, other: _WordSample, target: Snapshot) -> tuple[Fingerprint, np.ndarray]:
        """Return (the word's fingerprint here, its mean context less part of `other`'s), under the map of `target`."""
        subcorpus, source_words, mean_context = self._subcorpus, (self._key,), self.compute_mean_context(target)
        contrast = mean_context - CONTRAST_WEIGHT * other.compute_mean_context(target)
        # A whole index uses the word's own fingerprint; a subset uses that of the word's substitutes in its contexts.
        if target is subcorpus.snapshot or not subcorpus.is_whole_index:
            word = lookup.find_stored_fingerprint(target, self._key)
        else:
            word = _recount_fingerprint(subcorpus.snapshot, target.map, self._key)
        if word is None or (not subcorpus.is_whole_index and contrast.any()):
            if word is None:
                word = lookup.fingerprint_profile(target, mean_context, source_words)
            profile = contexts.SubstituteModel(target, word).compute_profiles(contrast[None])[0]
            word = lookup.fingerprint_profile(target, target.map.impute_prior(profile), source_words)
        return word, contrast


def _recount_fingerprint(snapshot: Snapshot, map_: FittedMap, key: str) -> Fingerprint | None:
    """Return the fingerprint that the word `key` of `snapshot` would have if that index adopted `map_`, or None."""
    from sdrindex.model.assignment import assign_clusters
    from sdrindex.model.methods import create_method
    from sdrindex.store.compute_fingerprints import compute_from_documents
    from sdrindex.store.token_batches import iter_token_batches
    from sdrindex.text.phrases import mark_phrases

    connection = snapshot.connection
    stem = words.get_word_stems(connection, [key]).get(key, key)
    stem_group = list({key, *(row.word for row in words.get_inflections(connection, stem))})
    doc_ids = np.unique(np.concatenate([contexts.find_documents_with(snapshot, word) for word in stem_group]))
    sizes = tokens.get_document_sizes(connection, doc_ids)
    stored_batches = iter_token_batches(connection, snapshot.tokeniser, sizes, _RECOUNT_BATCH_TOKENS)
    batches = (mark_phrases(batch, map_.phrases) for _, batch in stored_batches)
    assigned = ((batch, assign_clusters(map_, batch).clusters) for batch in batches)
    method, stems = create_method(map_), [stem] * len(stem_group)
    for result in compute_from_documents(method, assigned, stem_group, stems, map_.min_count):
        bit_rows, profiles = result.fingerprints
        for word, bits, profile in zip(result.words, bit_rows.split_rows(), profiles, strict=True):
            if word == key and len(bits):
                return lookup.create_fingerprint(map_, bits, profile, (key,))
    return None
