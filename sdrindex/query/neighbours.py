"""Nearest neighbours of a fingerprint, by bit overlap or profile cosine, and comparisons of fingerprints."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import field
from functools import partial
from itertools import batched

import numpy as np

from sdrindex.arrays import normalise_l2
from sdrindex.errors import QueryError
from sdrindex.fingerprint import Fingerprint
from sdrindex.query import ranking
from sdrindex.query.candidates import (
    CandidateSet,
    compare_bits,
    compute_hash_similarities,
    compute_int8_cosines,
    count_overlaps,
    get_frequent_slots,
    iter_hash_similarities,
)
from sdrindex.query.ranking import RankedWord, RankingOptions, WordRanker
from sdrindex.query.rows import ResultRow
from sdrindex.query.snapshot import Snapshot, get_bit_counts, get_word_slots

# Of the bit cosine in a neighbour's score, in the smallest and in a large vocabulary; the profile cosine has the rest.
# Bits favour words that share clusters over those that share spelling, which weighs more in a large corpus's profiles.
MIN_BIT_WEIGHT, MAX_BIT_WEIGHT = 0.3, 0.5
INFLECTION_WEIGHT, TOPIC_WEIGHT = 1.0, 0.35  # relative to the query's profile
MAX_ODD_ONE_OUT_WORDS = 1_000
_QUERY_BATCH_SIZE = 256
_MIN_UNREFINED_DIMENSIONS = 320
_LARGE_VOCABULARY = 100_000  # words; below this, TOPIC_WEIGHT shrinks, since the residual profile is noisier


class Neighbour(ResultRow):
    """A word near a query."""

    word: str
    score: float  # a cosine, after any discount
    overlap: int  # bits shared with the query
    count: int = field(kw_only=True)  # type: ignore[assignment]  # the word's occurrences at the last rebuild
    guessed: list[str] = field(kw_only=True)  # the query's words that were answered from their spelling


class FingerprintComparison(ResultRow):
    """Three similarity measures of two fingerprints' bits."""

    overlap: int  # shared bits
    cosine: float
    jaccard: float
    guessed: list[str] = field(kw_only=True)  # the words of either that were answered from their spelling


class WordFit(ResultRow):
    """A word's similarity to the other words of a group."""

    word: str
    score: float  # the mean cosine
    guessed: list[str] = field(kw_only=True)  # the parts of `word` that were answered from their spelling


class ScoredWords(list[tuple[str, float]]):
    """A list of (word, score), as in gensim. `guessed` has the query's words that were answered from their spelling."""

    def __init__(self, pairs: Iterable[tuple[str, float]] = (), guessed: Iterable[str] = ()) -> None:
        super().__init__(pairs)
        self.guessed = list(guessed)


def find_neighbours(
    snapshot: Snapshot,
    query: Fingerprint,
    topn: int,
    dense: bool = False,
    word_filter: ranking.WordFilter | None = None,
    *,
    raw: bool = False,
    count_words: ranking.WordCounter | None = None,
) -> list[Neighbour]:
    """Return the `topn` words nearest to `query`, best first, with overlaps and counts. See RankingOptions."""
    ranked = rank_neighbours(snapshot, query, topn, dense, RankingOptions(query.words, raw, word_filter, count_words))
    return build_neighbours(snapshot, query, ranked, count_words)


def build_neighbours(
    snapshot: Snapshot, query: Fingerprint, ranked: list[RankedWord], count_words: ranking.WordCounter | None = None
) -> list[Neighbour]:
    """Add to each of `ranked` its overlap with `query`, and its count in the index or by `count_words`."""
    slots, (all_ids, all_counts, _) = [entry.slot for entry in ranked], get_word_slots(snapshot)
    overlaps = compare_bits(snapshot, query.bits, slots)[0].tolist()
    counts = count_words(all_ids.take(slots)) if count_words else all_counts.take(slots)
    return [
        Neighbour(word, score, overlap, count=count, guessed=list(query.guessed))
        for (word, score, _), overlap, count in zip(ranked, overlaps, counts.tolist(), strict=True)
    ]


def build_scored_words(query: Fingerprint, ranked: list[RankedWord]) -> ScoredWords:
    """Return the words and scores of `ranked`, which are neighbours of `query`."""
    return ScoredWords([entry[:2] for entry in ranked], query.guessed)


def iter_ranked_neighbours(
    snapshot: Snapshot,
    queries: Iterable[Fingerprint | None],
    topn: int,
    dense: bool,
    raw: bool,
    word_filter: ranking.WordFilter | None = None,
) -> Iterator[tuple[Fingerprint, list[RankedWord]] | None]:
    """Yield (query, its `rank_neighbours`) for each of `queries`, or None for None. Hashes are scanned in batches."""
    for batch in batched(queries, _QUERY_BATCH_SIZE, strict=False):
        profiles = [None if raw or query is None else query.profile for query in batch]
        scans = iter_hash_similarities(snapshot, [profile for profile in profiles if profile is not None])
        with closing(scans):
            for query, profile in zip(batch, profiles, strict=True):
                if query is None:
                    yield None
                else:
                    options, similarities = (
                        RankingOptions(query.words, raw, word_filter),
                        None if profile is None else next(scans),
                    )
                    yield query, rank_neighbours(snapshot, query, topn, dense, options, similarities)


def rank_neighbours(
    snapshot: Snapshot,
    query: Fingerprint,
    topn: int,
    dense: bool,
    options: RankingOptions,
    similarities: np.ndarray | None = None,
) -> list[RankedWord]:
    """Return the `topn` words nearest to `query`: by bits and profiles or, if `dense`, by profiles alone.

    `similarities` saves computing `compute_hash_similarities` of the query's profile.
    """

    def scan_hashes(min_count: int) -> np.ndarray:
        if similarities is None:
            return compute_hash_similarities(snapshot, profile, min_count)
        return similarities.take(get_frequent_slots(snapshot, min_count)) if min_count else similarities

    query.check_map(snapshot.map.id)
    profile = get_query_profile(snapshot, query)
    if options.raw:
        options = options._replace(query_words=get_query_words(query))
    if not dense and (options.raw or query.profile is None):  # the result of a set operation has no profile
        return _rank_by_bits(snapshot, query, profile, topn, options)
    if options.raw:
        ranker = WordRanker(snapshot, options, compute_int8_cosines(snapshot, profile))
    else:
        # With few dimensions, more words lie within a hash's error of the nearest ones.
        is_refined = dense or len(profile) < _MIN_UNREFINED_DIMENSIONS
        refine_scores = partial(compute_int8_cosines, snapshot, profile) if is_refined else None
        ranker = WordRanker(snapshot, options, scan_hashes(0) if dense else scan_hashes, refine_scores)
        if not (dense and options.is_excluded):
            profile = _refine_query_profile(snapshot, profile, query, ranker.first_candidates)
    if dense:
        return ranker.rank_words(lambda candidates: candidates.compute_cosines(profile), topn)
    bit_weight = MIN_BIT_WEIGHT + (MAX_BIT_WEIGHT - MIN_BIT_WEIGHT) * _get_vocabulary_fraction(snapshot)
    return ranker.rank_words(
        lambda candidates: (1 - bit_weight) * candidates.compute_cosines(profile),
        topn,
        score_finalists=lambda slots: bit_weight * _compute_bit_cosines(snapshot, query, slots),
    )


def _rank_by_bits(
    snapshot: Snapshot, query: Fingerprint, profile: np.ndarray, topn: int, options: RankingOptions
) -> list[RankedWord]:
    """Return the `topn` words by the cosine of their bits with those of `query`. The unit `profile` breaks ties."""
    map_ = snapshot.map
    if options.raw or not map_.has_fixed_bit_count:
        overlaps, bit_counts = count_overlaps(snapshot, query.bits), get_bit_counts(snapshot)
        is_fixed = isinstance(bit_counts, int) and options.raw
        scores = overlaps if is_fixed else _convert_to_cosines(overlaps, bit_counts, len(query))
        ranker = WordRanker(snapshot, options, scores, min_score=0)
    else:
        # A word's bits are the clusters whose directions are nearest to its profile.
        scores = compute_hash_similarities(snapshot, map_["directions"][query.bits].sum(axis=0))
        ranker = WordRanker(
            snapshot, options, scores, lambda slots: _compute_bit_cosines(snapshot, query, slots.tolist()), min_score=0
        )
    return ranker.rank_words(
        lambda candidates: _compute_bit_cosines(snapshot, query, candidates.slots.tolist()), topn, tie_breaker=profile
    )


def _compute_bit_cosines(snapshot: Snapshot, query: Fingerprint, slots: list[int]) -> np.ndarray:
    return _convert_to_cosines(*compare_bits(snapshot, query.bits, slots), len(query))


def _convert_to_cosines(overlaps: np.ndarray, bit_counts: np.ndarray | int, query_bit_count: int) -> np.ndarray:
    # Squaring first makes equal cosines equal floats.
    return np.asarray(np.sqrt(np.square(overlaps, dtype=np.float64) / (bit_counts * max(query_bit_count, 1))))


def _refine_query_profile(
    snapshot: Snapshot, profile: np.ndarray, query: Fingerprint, candidates: CandidateSet
) -> np.ndarray:
    """Add the mean of the query's inflections to `profile`, subtract part of the `candidates`' mean, and normalise.

    The candidates' mean is their common topic. Subtracting it ranks synonyms above words that merely co-occur.
    """
    # Small integer weights keep the float32 product exact, and so independent of the order of summation.
    weights = np.ones((2, len(candidates)), np.float32)
    weights[0] = 0
    if len(query.words) == 1 and query.words[0] in candidates.words:
        stem = candidates.stems[candidates.words.index(query.words[0])]
        indices = [index for index, other in enumerate(candidates.stems) if other == stem]
        counts = candidates.counts.take(indices).tolist()
        total = max(sum(counts), 1)
        weights[0].put(indices, [255 * count // total for count in counts])
    inflections, topic = weights @ candidates.profiles
    topic_weight = TOPIC_WEIGHT * _get_vocabulary_fraction(snapshot) ** 0.5
    joined = _scale_to_length(profile + _scale_to_length(inflections, INFLECTION_WEIGHT), 1)
    return _scale_to_length(joined - _scale_to_length(topic, topic_weight), 1)


def _get_vocabulary_fraction(snapshot: Snapshot) -> float:
    return min(1, len(get_word_slots(snapshot).ids) / _LARGE_VOCABULARY)


def _scale_to_length(vector: np.ndarray, length: float) -> np.ndarray:
    """Scale one `vector` to `length`, in a third of the time of `normalise_l2`. A zero vector stays zero."""
    return np.asarray(vector * (length / (math.sqrt(vector.dot(vector)) or 1)))


def get_query_words(query: Fingerprint) -> set[str]:
    """Return the words and phrases of `query`, and each word of those phrases."""
    return {*query.words, *" ".join(query.words).split()}


def get_guessed_words(*queries: Fingerprint) -> list[str]:
    """Return the distinct words of `queries` that were answered from their spelling."""
    return list(dict.fromkeys(word for query in queries for word in query.guessed))


def get_query_profile(snapshot: Snapshot, query: Fingerprint) -> np.ndarray:
    """Return the unit profile of `query` or, for the result of a set operation, the mean direction of its clusters."""
    return normalise_l2(snapshot.map["topics"][query.bits].sum(axis=0)) if query.profile is None else query.profile


def compare_fingerprints(a: Fingerprint, b: Fingerprint) -> FingerprintComparison:
    """Return the overlap, cosine and Jaccard index of the bits of `a` and `b`."""
    return FingerprintComparison(a.overlap(b), a.cosine(b), a.jaccard(b), guessed=get_guessed_words(a, b))


def check_odd_one_out_size(word_count: int) -> None:
    """Raise QueryError unless `word_count` is from 3 to MAX_ODD_ONE_OUT_WORDS."""
    if not 3 <= word_count <= MAX_ODD_ONE_OUT_WORDS:
        raise QueryError(f"cannot find the odd one of {word_count:,} words: give from 3 to {MAX_ODD_ONE_OUT_WORDS:,}")


def rank_by_group_similarity(
    snapshot: Snapshot, names: Sequence[str], group: Sequence[Fingerprint], use_bits: bool
) -> list[WordFit]:
    """Sort `names` by each one's mean cosine with the rest of `group`, lowest first, like gensim's `doesnt_match`."""
    if use_bits:
        vectors = np.zeros((len(group), snapshot.map.cluster_count), np.float32)
        for vector, fingerprint in zip(vectors, group, strict=True):
            vector[fingerprint.bits] = len(fingerprint) ** -0.5
    else:
        vectors = np.stack([get_query_profile(snapshot, fingerprint) for fingerprint in group])
    scores = (vectors * (vectors.sum(axis=0) - vectors)).sum(axis=1) / (len(group) - 1)
    fits = [
        WordFit(name, score, guessed=list(fingerprint.guessed))
        for name, score, fingerprint in zip(names, scores.tolist(), group, strict=True)
    ]
    return sorted(fits, key=lambda fit: (fit.score, fit.word))
