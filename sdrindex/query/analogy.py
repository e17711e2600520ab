"""Word arithmetic: analogies ("a is to b as c is to ?") and weighted sums of profiles."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from sdrindex.arrays import compute_norms, normalise_l2
from sdrindex.errors import QueryError
from sdrindex.fingerprint import Fingerprint
from sdrindex.query.candidates import CandidateSet, compute_hash_similarities, compute_int8_cosines, count_overlaps
from sdrindex.query.lookup import fingerprint_profile
from sdrindex.query.neighbours import get_guessed_words, get_query_profile
from sdrindex.query.ranking import InflectionMatcher, RankingOptions, ScoreRefiner, WordRanker
from sdrindex.query.rows import ResultRow
from sdrindex.query.snapshot import Snapshot, get_bit_counts, get_word_slots
from sdrindex.store.profile_hashes import HASH_BITS

EPSILON = 1e-6  # as in gensim's most_similar_cosmul
BIT_SMOOTHING = 0.2  # a bit cosine is often 0, which would dominate the product
# An analogy has one correct answer, however rare, so rare words are discounted less than among neighbours.
_SUM_DISCOUNT_EXPONENT, _PRODUCT_DISCOUNT_EXPONENT = 0.06, 0.025
_NON_INFLECTION_DISCOUNT = 0.96  # for other words, when the analogy asks for an inflection
_MIN_OFFSET_COSINE = 0.1  # between two profile offsets of the same relation; unrelated offsets are near 0


class AnalogyAnswer(ResultRow):
    """A word that completes an analogy, with its 3CosMul score."""

    word: str
    score: float
    count: int = field(kw_only=True)  # type: ignore[assignment]  # the word's occurrences at the last rebuild
    guessed: list[str] = field(kw_only=True)  # the question's words that were answered from their spelling


def solve_analogy(
    snapshot: Snapshot, a: Fingerprint, b: Fingerprint, c: Fingerprint, topn: int, use_bits: bool, raw: bool = False
) -> list[AnalogyAnswer]:
    """Return the `topn` best answers to "`a` is to `b` as `c` is to ?" by 3CosMul (Levy and Goldberg, 2014)."""
    profiles = [get_query_profile(snapshot, term) for term in (a, b, c)]
    refine_scores: ScoreRefiner | None = None
    if use_bits:
        bit_counts = get_bit_counts(snapshot)
        cosines = [count_overlaps(snapshot, term.bits) / np.sqrt(bit_counts * len(term)) for term in (a, b, c)]
        all_scores = _compute_3cosmul(cosines, use_bits)
    elif raw:
        all_scores = _compute_3cosmul([compute_int8_cosines(snapshot, profile) for profile in profiles], use_bits)
    else:
        # The product's first-order term ranks nearly alike, and takes one pass over the profiles instead of three.
        target = profiles[1] + profiles[2] - profiles[0]
        length = float(compute_norms(target))
        all_scores = 1 + np.float32(length * np.pi / HASH_BITS) * compute_hash_similarities(snapshot, target)

        def refine_scores(slots: np.ndarray) -> np.ndarray:
            return np.asarray(1 + length * compute_int8_cosines(snapshot, target, slots))

    options = build_analogy_options(snapshot, a, b, c, raw)._replace(discount_exponent=_PRODUCT_DISCOUNT_EXPONENT)
    # If one of b and c is an inflection of a, the expected answer is an inflection of the other.
    a_matcher, pairs = InflectionMatcher(snapshot, a.words), () if raw else ((c, b), (b, c))
    bases = [base for base, other in pairs if any(map(a_matcher.matches_word, other.words))]
    answer_matcher = InflectionMatcher(snapshot, [word for base in bases for word in base.words])

    def compute_scores(candidates: CandidateSet) -> np.ndarray:
        if use_bits:
            scores = np.asarray(all_scores[candidates.slots])
        else:
            scores = _compute_3cosmul([candidates.compute_cosines(profile) for profile in profiles], use_bits)
        if not bases:
            return scores
        is_inflection = list(map(answer_matcher.matches_word, candidates.words, candidates.stems, strict=True))
        return np.asarray(scores * np.where(is_inflection, 1, _NON_INFLECTION_DISCOUNT))

    ranked = WordRanker(snapshot, options, all_scores, refine_scores).rank_words(compute_scores, topn)
    counts, guessed = get_word_slots(snapshot).counts, get_guessed_words(a, b, c)
    return [AnalogyAnswer(word, score, count=int(counts[slot]), guessed=list(guessed)) for word, score, slot in ranked]


def _compute_3cosmul(cosines: Sequence[np.ndarray], use_bits: bool) -> np.ndarray:
    """Return cos(b) * cos(c) / cos(a) from the `cosines` with (a, b, c), each first shifted to be non-negative."""
    to_a, to_b, to_c = (cosine + BIT_SMOOTHING if use_bits else (1 + cosine) / 2 for cosine in cosines)
    return np.asarray(to_b * to_c / (to_a if use_bits else to_a + EPSILON))


def build_analogy_options(
    snapshot: Snapshot, a: Fingerprint, b: Fingerprint, c: Fingerprint, raw: bool
) -> RankingOptions:
    """Build ranking options that exclude inflections of `a`, `b` and `c`, unless the analogy asks for one.

    So `planets` answers lion, lions, planet, but neither `kings` nor `kingdom` answers man, king, woman. An inflection
    of `b` or `c` is allowed if the other term inflects `a`, or if the two profile offsets have a similar direction.
    """
    query_words = (*a.words, *b.words, *c.words)
    if raw:
        return RankingOptions(query_words, raw)
    a_matcher, query_matcher = InflectionMatcher(snapshot, a.words), InflectionMatcher(snapshot, query_words)
    relations = []
    for base, other in ((c, b), (b, c)):
        a_profile, base_profile, other_profile = (get_query_profile(snapshot, term) for term in (a, base, other))
        offset = normalise_l2(other_profile - a_profile)
        relations.append((base, other, InflectionMatcher(snapshot, base.words), base_profile, offset))

    def is_excluded(word: str, stem: str, profile: np.ndarray) -> bool:
        if word.count(" ") > max((other.count(" ") for other in query_words), default=0):
            return query_matcher.matches_word(word)
        is_analogous = [
            any(map(a_matcher.matches_word, other.words))
            or normalise_l2(normalise_l2(profile) - base_profile) @ offset >= _MIN_OFFSET_COSINE
            for base, other, base_matcher, base_profile, offset in relations
            if base_matcher.matches_word(word, stem) or word.startswith(base.words)
        ]
        return not any(is_analogous) if is_analogous else query_matcher.matches_word(word, stem)

    return RankingOptions(query_words, is_excluded=is_excluded, discount_exponent=_SUM_DISCOUNT_EXPONENT)


def fingerprint_weighted_sum(snapshot: Snapshot, terms: Sequence[tuple[Fingerprint, float]]) -> Fingerprint:
    """Return the fingerprint of the weighted sum of the profiles of `terms`, which are (fingerprint, weight) pairs."""
    weighted_profiles = (weight * get_query_profile(snapshot, term) for term, weight in terms)
    total = sum(weighted_profiles, np.zeros(snapshot.map.dimensions))
    if not total.any():
        raise QueryError("the positive and negative words add up to nothing: give at least one that is not in both")
    words = tuple(word for term, _ in terms for word in term.words)
    guessed = tuple(get_guessed_words(*(term for term, _ in terms)))
    return fingerprint_profile(snapshot, normalise_l2(total), words, guessed)
