"""The words and phrases that are overused in one set of articles, relative to a reference set.

The score is the log-likelihood ratio G² (Dunning, 1993). It assumes independent occurrences, but words are bursty,
so the subject of one long speech would pass for a habit of its party. G² is therefore divided by the square root of
the word's design effect: the variance of its rate between articles, over the variance under independence.
Dividing by the whole effect, which is itself noisy, would favour rare words whose few occurrences happen to lie apart.
"""

import operator
from functools import reduce
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import compute_offsets, split_into_batches
from sdrindex.errors import QueryError, format_parameter
from sdrindex.parallel import map_parallel
from sdrindex.query import corpus_stats
from sdrindex.query.fields import FieldValue, format_field_names
from sdrindex.query.filters import group_articles, select_article_ids, select_comparison_sides
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.query.text_vectors import list_subphrases

MAX_GROUPS = 1_000
_ENTRIES_PER_BATCH = 2_000_000  # of the article-term matrix
_FRAGMENT_SHARE = 0.8  # a word that is this often part of one phrase is listed only as that phrase


class DistinctiveWord(NamedTuple):
    """An overused word or phrase, with its frequency in the target articles and in the reference articles."""

    word: str
    score: float
    count: int  # type: ignore[assignment]
    count_against: int
    per_million: float
    per_million_against: float
    group: str | int | float | None  # the `where` condition, or with `by` the group's name


class _CountMoments(NamedTuple):
    """Sums over a set of articles, where c is a word's count in an article and n is that article's length."""

    words: np.ndarray  # shape (3, word ids): the sums of c, c² and c·n
    lengths: np.ndarray  # the sums of n and n²

    @classmethod
    def from_articles(cls, counts: corpus_stats.ArticleTermCounts, rows: np.ndarray) -> _CountMoments:
        """Sum the moments of the articles `rows` of `counts`."""

        def sum_batch(batch: np.ndarray) -> np.ndarray:
            matrix, ones = counts.matrix[batch], np.ones(len(batch))
            matrix.data = matrix.data.astype(np.float64)
            totals, length_products = ones @ matrix, counts.article_lengths[batch] @ matrix
            matrix.data **= 2
            return np.stack([totals, ones @ matrix, length_products])

        offsets = compute_offsets(np.diff(counts.matrix.indptr)[rows])
        batches = [rows[batch] for batch in split_into_batches(offsets, _ENTRIES_PER_BATCH)]
        sums = reduce(operator.iadd, map_parallel(sum_batch, batches)) if len(batches) > 1 else sum_batch(rows)
        lengths = counts.article_lengths[rows].astype(np.float64)
        return cls(sums, np.array([lengths.sum(), lengths @ lengths]))

    def subtract_moments(self, other: _CountMoments) -> _CountMoments:
        """Return the moments of these articles without those of `other`."""
        return _CountMoments(self.words - other.words, self.lengths - other.lengths)

    def compute_variances(self) -> np.ndarray:
        """Return two rows of variances of each word's rate: observed between articles, and under independence."""
        (counts, squares, length_products), (length, length_squares) = self
        rates = counts / length
        between_articles = squares - 2 * rates * length_products + rates**2 * length_squares
        return np.asarray(np.stack([np.maximum(between_articles, counts), counts]) / length**2)


def find_distinctive_words(
    snapshot: Snapshot,
    where: str | None,
    against: str | None,
    by: str | None,
    topn: int,
    stop_words: bool,
    progress: bool,
) -> list[DistinctiveWord]:
    """Return the `topn` words most overused in the articles `where`, relative to those `against`, or else the rest.

    With `by`, those articles are grouped, and each group is compared with `against`, or else with the other groups.
    """
    check_result_count(topn, "words")
    article_map = corpus_stats.get_article_document_map(snapshot)
    rows_by_group: list[tuple[FieldValue, np.ndarray]]
    if by is not None:
        groups = group_articles(snapshot, by, where)
        if (count := len(groups.names)) > MAX_GROUPS or (count < 2 and against is None):
            raise QueryError(
                f"{format_parameter('by')} must make 2 to {MAX_GROUPS:,} groups, not {count:,}: choose another"
            )
        rows = article_map.get_rows(groups.article_ids)
        rows_by_group = [(name, rows[groups.group_indices == index]) for index, name in enumerate(groups.names)]
        reference_ids = groups.article_ids if against is None else select_article_ids(snapshot, against, "against")
    elif where is not None:
        target_ids, reference_ids = (side.article_ids for side in select_comparison_sides(snapshot, where, against))
        rows_by_group = [(where, article_map.get_rows(target_ids))]
    else:
        options = f"{format_parameter('where')} or {format_parameter('by')}"
        raise QueryError(f"say which articles to describe: add {options}, over {format_field_names(snapshot)}")

    counts = corpus_stats.get_article_term_counts(snapshot, progress)
    baseline, results = _sum_moments(snapshot, counts, article_map.get_rows(reference_ids)), []
    first_id = 1 if stop_words else len(snapshot.tokeniser.reserved_tokens)
    for name, rows in corpus_stats.track_progress(rows_by_group, "comparing" if progress else None):
        target = _sum_moments(snapshot, counts, rows)
        ids = first_id + np.flatnonzero(target.words[0, first_id:])
        target, reference = (moments._replace(words=moments.words[:, ids]) for moments in (target, baseline))
        if by is not None and against is None:  # the baseline includes the target
            reference = reference.subtract_moments(target)
        results += _rank_words(snapshot, name, ids, target, reference, topn)
    return results


def _sum_moments(snapshot: Snapshot, counts: corpus_stats.ArticleTermCounts, rows: np.ndarray) -> _CountMoments:
    """Return the moments of the articles `rows`; for most of the corpus, as its cached moments less the others'."""
    all_rows = np.arange(len(counts.article_lengths))
    if 2 * len(rows) <= len(all_rows):
        return _CountMoments.from_articles(counts, rows)
    total = snapshot.get_cached("count moments", "revision", lambda: _CountMoments.from_articles(counts, all_rows))
    return total.subtract_moments(_CountMoments.from_articles(counts, np.delete(all_rows, rows)))


def _rank_words(
    snapshot: Snapshot, group: FieldValue, ids: np.ndarray, target: _CountMoments, reference: _CountMoments, topn: int
) -> list[DistinctiveWord]:
    """Return the `topn` highest-scoring of the words `ids` whose rate is higher in `target` than in `reference`."""
    length, reference_length = float(target.lengths[0]), float(reference.lengths[0])
    if not (length and reference_length):
        return []
    counts, reference_counts = target.words[0], reference.words[0]
    pooled_rates = (counts + reference_counts) / (length + reference_length)
    log_likelihoods = counts * np.log(counts / (pooled_rates * length))
    log_likelihoods += reference_counts * np.log(reference_counts.clip(1) / (pooled_rates * reference_length))
    observed_variances, chance_variances = target.compute_variances() + reference.compute_variances()
    scores = 2 * log_likelihoods * np.sqrt(chance_variances / observed_variances)
    overused, ranked = np.flatnonzero(counts * reference_length > reference_counts * length), []
    for index, word in corpus_stats.select_top_tokens(snapshot, ids[overused], scores[overused], 3 * topn + 100):
        if any(map(str.isalpha, word)):  # years and amounts would top most lists, and are uninformative
            column = overused[index]
            count, reference_count = int(counts[column]), int(reference_counts[column])
            rates = 1e6 * count / length, 1e6 * reference_count / reference_length
            ranked.append(DistinctiveWord(word, float(scores[column]), count, reference_count, *rates, group))
    return _drop_phrase_fragments(ranked)[:topn]


def _drop_phrase_fragments(ranked: list[DistinctiveWord]) -> list[DistinctiveWord]:
    """Drop the entries of `ranked` that mostly occur inside a longer entry, as "helsing" does in "van helsing"."""
    count_in_phrase: dict[str, int] = {}
    for entry in ranked:
        for fragment in list_subphrases(entry.word):
            count_in_phrase[fragment] = max(count_in_phrase.get(fragment, 0), entry.count)
    return [entry for entry in ranked if count_in_phrase.get(entry.word, 0) < _FRAGMENT_SHARE * entry.count]
