"""Turning per-word scores into a ranked word list, for neighbours and analogies.

An approximate score for every word selects candidates, and an exact score orders them. Unless the list is raw, it
excludes the query's inflections, has one word per stem, and discounts rare words, whose profiles are noisy.
"""

import math
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import count, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import select_top_k_with_ties
from sdrindex.errors import QueryError
from sdrindex.query.candidates import CandidateSet, get_frequent_slots, load_current_rows
from sdrindex.query.snapshot import Snapshot, check_result_count, get_word_slots
from sdrindex.text.stemmer import STEMMED_LANGUAGES

type StemKey = tuple[str, ...]  # the stem of each word of a phrase, without stop words
type WordFilter = Callable[[str, int], bool]  # (word, occurrence count) -> whether it may be listed
type WordCounter = Callable[[np.ndarray], np.ndarray]  # word ids -> occurrence counts
type ScoreRefiner = Callable[[np.ndarray], np.ndarray]  # word slots -> more accurate approximate scores
type WordScanner = Callable[[int], np.ndarray]  # min_count -> approximate scores of `get_frequent_slots`
type WordScorer = Callable[[list[int]], np.ndarray]  # word slots -> scores

DISCOUNT_EXPONENT = 0.15  # a score is multiplied by min(evidence / threshold, 1) to this power
MAX_EVIDENCE_THRESHOLD = 5_000  # occurrences above which no word is discounted
STEM_GROUP_EXPONENT = 2 / 3  # the weight of the stem group's count in a word's evidence, as its profile draws on it
PHRASE_DISCOUNT = 0.85  # for a single-word query, since a phrase mostly repeats a word that is also listed
MAX_PATTERN_LENGTH = 1_000
_PATTERN_TIMEOUT_SECONDS = 1  # per word
_INITIAL_RESULT_COUNT, _INITIAL_CANDIDATE_COUNT = 10, 128
_RELIABLE_FRACTION = 0.6  # of the candidates; the others may be outscored by words that were not selected
_OVERSAMPLING = 12  # refined scores per candidate
# The first round skips the words below one of these counts, if their discount is under a half and enough words remain.
_SKIP_COUNTS, _THRESHOLD_PER_SKIP_COUNT, _MIN_SCANNED_WORDS = (32, 16, 8), 128, 40_000
_FINALISTS_PER_RESULT = 1.6
_DISCOUNT_SCALE = 127  # of a quantised discount, so that its product with a hash similarity fits int16
_RARE_COUNT = 4  # occurrences
_FRAGMENT_FRACTION = 0.6  # a word with this fraction of its occurrences inside one phrase is a fragment of it
_RAW_EXTRA_CANDIDATES = 32  # an int8 cosine can swap words with close scores

# Without a stemmer, spelling decides what is an inflection. The limits can be loose, as only neighbours are compared.
_MIN_SHARED_PREFIX, _MAX_SUFFIX_LENGTH = 4, 3  # letters
_MIN_SUBSTRING_LENGTH = 5  # letters of a word that matches anywhere inside another
_MAX_REPRESENTATIVES = 100  # bounds the comparisons per word in a long list


class InflectionMatcher:
    """Computes stem keys, and tests whether a word or phrase is an inflection of one of `query_words`."""

    def __init__(self, snapshot: Snapshot, query_words: Iterable[str]) -> None:
        self._snapshot, self._has_stemmer = snapshot, snapshot.tokeniser.settings.language in STEMMED_LANGUAGES
        self._key_by_word: dict[str, StemKey] = (
            snapshot.get_cached("stem keys", "revision", dict) if self._has_stemmer else {}
        )
        self._representatives: list[str] = []
        self._query_keys = [key for word in query_words if (key := self.get_stem_key(word))]
        self._query_stems = {stem for key in self._query_keys for stem in key}

    def get_stem_key(self, word: str, stem: str | None = None) -> StemKey:
        """Return the stems of the content words of the word or phrase `word`. Its stored `stem` saves a lookup."""
        if stem and self._has_stemmer and " " not in word:
            return (stem,)
        if (key := self._key_by_word.get(word)) is None:
            if " " in word:
                key = tuple([stem for part in word.split(" ") for stem in self.get_stem_key(part)])
            elif not self._snapshot.tokeniser.is_word(word):
                key = ()
            elif self._has_stemmer:
                key = (row.stem if (row := self._snapshot.find_word_row(word)) else word,)
            else:
                key = (self._find_representative(word),)
            if stem or not self._has_stemmer:  # users' queries would grow the shared cache without bound
                self._key_by_word[word] = key
        return key

    def format_stem_key(self, word: str) -> str:
        """Return the stem key of `word` as one space-separated string."""
        return " ".join(self.get_stem_key(word))

    def matches_word(self, word: str, stem: str | None = None) -> bool:
        """Return whether `word` (with the stored `stem`) is an inflection of a query word, or a phrase with one."""
        return self.matches_stem_key(self.get_stem_key(word, stem))

    def matches_stem_key(self, key: StemKey) -> bool:
        """Return whether `key` is part of, contains or overlaps a query's key. `new jersey` fails for `new york`."""
        if self._query_stems.isdisjoint(key):
            return False
        # A phrase that overlaps an end of the query's, as `supermassive black` does, is a fragment of a longer one.
        return self._query_stems.issuperset(key) or any(
            set(key).issuperset(other) or key[-1] == other[0] or key[0] == other[-1] for other in self._query_keys
        )

    def _find_representative(self, word: str) -> str:
        """Return a substitute for the stem of `word`: the first word seen with a similar spelling, or else itself."""
        letters = unicodedata.normalize("NFD", word)  # decomposes Korean syllables
        if not any(map(str.isdigit, word)):
            for representative in self._representatives:
                if _have_similar_spelling(representative, letters):
                    return representative
            if len(self._representatives) < _MAX_REPRESENTATIVES:
                self._representatives.append(letters)
        return letters


def _have_similar_spelling(a: str, b: str) -> bool:
    """Return whether one word contains the other, or both share a prefix and differ only in a short suffix."""
    short, long = (a, b) if len(a) <= len(b) else (b, a)
    if unicodedata.name(short[0], "").startswith("CJK"):  # an ideograph is at least a syllable
        return len(short) >= 2 and short in long
    if len(short) >= _MIN_SUBSTRING_LENGTH and short in long:
        return True
    prefix_length = next((index for index, letter in enumerate(short) if letter != long[index]), len(short))
    min_prefix_length = min(_MIN_SHARED_PREFIX, max(len(short), _MIN_SHARED_PREFIX - 1))
    return prefix_length >= min_prefix_length and len(long) - prefix_length <= _MAX_SUFFIX_LENGTH


class RankedWord(NamedTuple):
    """An entry of a word list."""

    word: str
    score: float
    slot: int


class RankingOptions(NamedTuple):
    """The exclusions, filters and discount that apply to a word list."""

    query_words: Collection[str]  # the query's words and phrases
    raw: bool = False  # rank by the score alone, and exclude only `query_words`
    word_filter: WordFilter | None = None
    count_words: WordCounter | None = None  # replaces the index's counts; a word with a count of 0 is excluded
    is_excluded: Callable[[str, str, np.ndarray], bool] | None = (
        None  # (word, stem, profile); replaces the inflection test
    )
    discount_exponent: float = DISCOUNT_EXPONENT


class WordRanker:
    """Builds one word list, from candidates chosen by `scores`: an approximate score per word slot.

    If `scores` is a WordScanner, the first round may ask it for the frequent words only.
    If `refine_scores` is given, it rescores an oversampled shortlist. A candidate's score must exceed `min_score`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        options: RankingOptions,
        scores: np.ndarray | WordScanner,
        refine_scores: ScoreRefiner | None = None,
        min_score: float = -math.inf,
    ) -> None:
        self._snapshot, self._options = snapshot, options
        self._scores, self._refine_scores, self._min_score = scores, refine_scores, min_score
        self._seen: set[str | StemKey] = set(options.query_words)
        self._matcher = None if options.raw else InflectionMatcher(snapshot, options.query_words)
        self._word_count, self._threshold = len(get_word_slots(snapshot).ids), 0
        self._scores_by_min_count: dict[int, np.ndarray] = {}
        if not options.raw:
            # A rare query lowers the threshold, since its synonyms are rare too.
            frequency = _get_query_frequency(snapshot, options)
            self._threshold = min(frequency * max(frequency - _RARE_COUNT, 1), MAX_EVIDENCE_THRESHOLD)

    @cached_property
    def first_candidates(self) -> CandidateSet:
        """The candidates of the first round of a list that is not raw, before any filter."""
        return CandidateSet(self._snapshot, self._first_selection[0])

    @cached_property
    def _first_selection(self) -> tuple[np.ndarray, bool]:
        for min_count in _SKIP_COUNTS if callable(self._scores) else ():
            is_negligible = min_count * _THRESHOLD_PER_SKIP_COUNT <= self._threshold
            if is_negligible and len(get_frequent_slots(self._snapshot, min_count)) >= _MIN_SCANNED_WORDS:
                return self._select_slots(_INITIAL_CANDIDATE_COUNT, min_count)[0], False
        return self._select_slots(_INITIAL_CANDIDATE_COUNT)

    def _select_slots(self, size: int, min_count: int = 0) -> tuple[np.ndarray, bool]:
        """Return the `size` slots with the highest discounted approximate scores, and ties; and whether none remain."""
        slots = get_frequent_slots(self._snapshot, min_count)
        if (scores := self._scores_by_min_count.get(min_count)) is None:
            scores = self._scores(min_count) if callable(self._scores) else self._scores
            scores = self._scores_by_min_count[min_count] = self._discount_roughly(scores, min_count)
        if not self._refine_scores:
            indices = select_top_k_with_ties(scores, size, self._min_score)
            return slots.take(indices), len(indices) < size or size >= len(slots)
        indices = select_top_k_with_ties(scores, size * _OVERSAMPLING)
        scores = self._discount_roughly(self._refine_scores(slots[indices]), min_count, indices)
        return slots[indices[select_top_k_with_ties(scores, size, self._min_score)]], size >= len(slots)

    def _discount_roughly(self, scores: np.ndarray, min_count: int, indices: np.ndarray | None = None) -> np.ndarray:
        """Multiply the `scores` of the words with `min_count`, or of `indices` among them, by quantised discounts."""
        if self._options.raw:
            return scores
        snapshot, exponent = self._snapshot, self._options.discount_exponent
        table, slots = _build_discount_table(exponent), get_frequent_slots(snapshot, min_count)
        discounts = snapshot.get_cached(
            f"discounts {exponent} {min_count}",
            "bits",
            lambda: table.take(get_word_slots(snapshot).counts.take(slots), mode="clip"),
        )
        discounts = discounts if indices is None else discounts[indices]
        if self._threshold < MAX_EVIDENCE_THRESHOLD:
            discounts = discounts.clip(table[0], table[self._threshold])
        return np.asarray(scores * discounts)

    def rank_words(
        self,
        compute_scores: Callable[[CandidateSet], np.ndarray],
        topn: int,
        tie_breaker: np.ndarray | None = None,
        score_finalists: WordScorer | None = None,
    ) -> list[RankedWord]:
        """Return the `topn` best words by the exact `compute_scores`, best first.

        `score_finalists` is a costly term of the score, which is added only for the best words by `compute_scores`.
        Ties are broken by cosine with the profile `tie_breaker`, then by spelling. The candidate set grows in rounds
        whose sizes do not depend on `topn` (unless raw), so a longer list has every row of a shorter one.
        """
        check_result_count(topn, "words")
        options, result_limit, size = self._options, _INITIAL_RESULT_COUNT, _INITIAL_CANDIDATE_COUNT
        if options.raw:
            result_limit, size = topn, topn + len(options.query_words) + _RAW_EXTRA_CANDIDATES
        results: list[RankedWord] = []
        finalists: list[RankedWord] = []  # accepted, but not yet listed
        is_last_round = False
        while len(results) < topn and not is_last_round:
            slots, is_last_round = (
                self._first_selection if size == _INITIAL_CANDIDATE_COUNT else self._select_slots(size)
            )
            candidates, counts = self._filter_candidates(slots)
            reliable_count = len(candidates) if is_last_round else _count_reliable(len(candidates), options.raw)
            max_length = self._word_count if is_last_round else result_limit
            accept_count = int(_FINALISTS_PER_RESULT * max_length) if score_finalists else min(max_length, topn)
            if reliable_count > 0:
                discounts, fragments = self._compute_discounts(candidates, counts)
                scores = compute_scores(candidates) * discounts
                order = _sort_candidates(candidates, scores, tie_breaker)[:reliable_count]
                accepted = self._accept_words(candidates, order, fragments)
                indices = list(islice(accepted, accept_count - len(results) - len(finalists)))
                scores, accepted_slots = scores.take(indices), candidates.slots.take(indices).tolist()
                if score_finalists:
                    scores += score_finalists(accepted_slots) * discounts.take(indices)
                accepted_words = [candidates.words[index] for index in indices]
                finalists += map(RankedWord, accepted_words, scores.tolist(), accepted_slots, strict=True)
                finalists.sort(key=attrgetter("score"), reverse=True)
            free_count = min(max_length, topn) - len(results)
            results, finalists = results + finalists[:free_count], finalists[free_count:]
            result_limit, size = 4 * result_limit, 4 * size
        return sorted(results, key=attrgetter("score"), reverse=True)  # a later round can find a better word

    def _accept_words(self, candidates: CandidateSet, order: list[int], fragments: set[int]) -> Iterator[int]:
        """Yield the indices in `order`, but for `fragments`, excluded words, and words or stem keys yielded before."""
        seen, matcher, is_excluded = self._seen, self._matcher, self._options.is_excluded
        for index in order:
            if (word := candidates.words[index]) in seen or index in fragments:
                continue
            if matcher:
                key = matcher.get_stem_key(word, stem := candidates.stems[index])
                if key in seen or (
                    is_excluded(word, stem, candidates.profiles[index])
                    if is_excluded
                    else matcher.matches_stem_key(key)
                ):
                    continue
                seen.add(key)
            seen.add(word)
            yield index

    def _filter_candidates(self, slots: np.ndarray) -> tuple[CandidateSet, np.ndarray]:
        """Return the words of `slots` that pass the options' `word_filter` and `count_words`, with their counts."""
        word_filter, count_words = self._options.word_filter, self._options.count_words
        if not (word_filter or count_words) or not len(slots):
            is_first = not self._options.raw and slots is self._first_selection[0]
            candidates = self.first_candidates if is_first else CandidateSet(self._snapshot, slots)
            return candidates, candidates.counts
        all_ids, all_counts, _ = get_word_slots(self._snapshot)
        ids = all_ids[slots]
        counts = count_words(ids) if count_words else all_counts[slots]
        mask = counts > 0 if count_words else np.ones(len(slots), bool)
        if word_filter:
            strings, current_counts = load_current_rows(self._snapshot, slots[mask])
            current_counts = counts[mask] if count_words else current_counts
            mask[mask] = list(map(word_filter, strings, current_counts.tolist(), strict=True))
        return CandidateSet(self._snapshot, slots[mask]), counts[mask]

    def _compute_discounts(self, candidates: CandidateSet, counts: np.ndarray) -> tuple[np.ndarray, set[int]]:
        """Return the factors that discount phrases and words of low `counts`, and the indices of fragments.

        A fragment is a word that occurs mostly inside one of the candidate phrases, as `angeles` does.
        """
        fragments: set[int] = set()
        if self._options.raw:
            return np.ones(len(candidates)), fragments
        evidence = counts * candidates.stem_group_ratios**STEM_GROUP_EXPONENT
        discounts: np.ndarray = np.minimum(evidence / self._threshold, 1) ** self._options.discount_exponent
        if phrases := [word for word in candidates.words if " " in word]:
            index_by_word, totals = dict(zip(candidates.words, count(), strict=False)), candidates.counts.tolist()
            phrase_discount = 1 if " " in "".join(self._options.query_words) else PHRASE_DISCOUNT
            for phrase in phrases:
                index, has_fragment = index_by_word[phrase], False
                for part in map(index_by_word.get, phrase.split(" ")):
                    if part is not None and totals[index] >= _FRAGMENT_FRACTION * totals[part]:
                        fragments.add(part)
                        has_fragment = True
                if not has_fragment:
                    discounts[index] *= phrase_discount
        return discounts, fragments


def _sort_candidates(candidates: CandidateSet, scores: np.ndarray, tie_breaker: np.ndarray | None) -> list[int]:
    """Return the indices of `candidates` by descending score, then cosine with `tie_breaker`, then by spelling."""
    values = (negated := -scores).tolist()
    if len(set(values)) == len(values):
        return list(negated.argsort().tolist())
    ties = np.zeros(len(values)) if tie_breaker is None else candidates.compute_cosines(tie_breaker)
    return [index for *_, index in sorted(zip(values, (-ties).tolist(), candidates.words, count(), strict=False))]


def _count_reliable(candidate_count: int, raw: bool) -> int:
    """Return how many of the best of `candidate_count` candidates are unlikely to be outscored by a non-candidate."""
    if raw:
        return candidate_count - _RAW_EXTRA_CANDIDATES // 2
    return int(candidate_count * _RELIABLE_FRACTION) if 5 * candidate_count >= 2 * _INITIAL_CANDIDATE_COUNT else 0


@cache
def _build_discount_table(exponent: float) -> np.ndarray:
    """Return the discount for each occurrence count up to MAX_EVIDENCE_THRESHOLD, scaled and rounded to int16."""
    counts = np.arange(MAX_EVIDENCE_THRESHOLD + 1).clip(1)
    return np.asarray(_DISCOUNT_SCALE * (counts / MAX_EVIDENCE_THRESHOLD) ** exponent + 0.5, np.int16)


def _get_query_frequency(snapshot: Snapshot, options: RankingOptions) -> int:
    """Return the count of the rarest query word with a fingerprint, from min_count to MAX_EVIDENCE_THRESHOLD."""
    all_ids, all_counts, _ = get_word_slots(snapshot)
    ids = [row.id for row in map(snapshot.find_word_row, options.query_words) if row]
    slots = [
        slot for word_id in ids if (slot := all_ids.searchsorted(word_id)) < len(all_ids) and all_ids[slot] == word_id
    ]
    counts = options.count_words(all_ids[slots]) if options.count_words and slots else all_counts.take(slots)
    return max(min([MAX_EVIDENCE_THRESHOLD, *counts.tolist()]), snapshot.map.min_count)


def build_word_filter(min_count: int | None, max_count: int | None, pattern: str | None) -> WordFilter | None:
    """Build a filter on a word's occurrence count and a case-insensitive regex `pattern`; None if all are None."""
    if min_count is None and max_count is None and pattern is None:
        return None
    import regex

    low, high = min_count or 0, math.inf if max_count is None else max_count
    if low > high:
        raise QueryError(f"no word occurs at least {low} and at most {high} times: widen the range")
    if pattern and len(pattern) > MAX_PATTERN_LENGTH:
        raise QueryError(f"a pattern may have {MAX_PATTERN_LENGTH:,} characters, not {len(pattern):,}: shorten it")
    try:
        compiled = regex.compile(pattern or "", regex.IGNORECASE)
    except (regex.error, ValueError, KeyError, RecursionError) as error:
        raise QueryError(f"{pattern!r} is not a regular expression ({error}): write one such as ^un or ing$") from None

    def is_allowed(word: str, count: int) -> bool:
        try:
            return low <= count <= high and bool(not pattern or compiled.search(word, timeout=_PATTERN_TIMEOUT_SECONDS))
        except TimeoutError:
            raise QueryError("the pattern is too slow: write it without a repeat inside a repeat") from None

    return is_allowed
