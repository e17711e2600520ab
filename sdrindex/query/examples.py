"""Labels and example paragraphs for a weighted set of clusters."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import articles, maps, postings, words

DOCUMENT_SAMPLE_SIZE = 2_000
LABEL_WORD_COUNT = 4
_MIN_EXAMPLE_LENGTH = 80  # characters; a shorter paragraph is often a heading or a list item
_CANDIDATES_PER_EXAMPLE = 12  # paragraphs loaded for each one returned


class ExampleParagraph(NamedTuple):
    """A paragraph shown as an example, with its article's title."""

    doc_id: int
    title: str | None
    text: str


class MatchingDocuments(NamedTuple):
    """Parallel arrays that describe the documents which contain any of a query's words."""

    doc_ids: np.ndarray
    cluster_ids: np.ndarray
    distinct_word_counts: np.ndarray  # query words that the document contains
    occurrence_counts: np.ndarray  # their total occurrences in it

    def rank_documents(self, cluster_weights: np.ndarray) -> np.ndarray:
        """Return indices of the documents with a positive cluster weight, by descending weight * (1 + ln count)."""
        return argsort_positive(cluster_weights[self.cluster_ids] * (1 + np.log(self.occurrence_counts)))


def argsort_positive(scores: np.ndarray, max_count: int | None = None) -> np.ndarray:
    """Return the indices of the positive `scores`, highest first, and at most `max_count` of them."""
    count = int(np.count_nonzero(scores > 0))
    return argsort_top_k(scores, count if max_count is None else min(count, max_count))


def subsample_evenly(values: np.ndarray, max_count: int = DOCUMENT_SAMPLE_SIZE) -> np.ndarray:
    """Return at most `max_count` of `values`, at evenly spaced indices."""
    return values if len(values) <= max_count else values[np.arange(max_count) * len(values) // max_count]


def sample_matching_documents(snapshot: Snapshot, keys: Sequence[str]) -> MatchingDocuments:
    """Sample the documents that contain any of the words `keys`, and also those that contain the most of them."""
    rows = filter(None, (words.find_word_row(snapshot.connection, key) for key in keys))
    lists = [postings.get_word_postings(snapshot.connection, row.id) for row in rows] or [(np.empty(0, np.int64),) * 2]
    posted_ids, counts = map(np.concatenate, zip(*lists, strict=True))
    doc_ids, inverse, word_counts = np.unique(posted_ids, return_inverse=True, return_counts=True)
    sample = np.union1d(subsample_evenly(doc_ids), subsample_evenly(doc_ids[word_counts == word_counts.max(initial=0)]))
    assigned = maps.get_assigned_documents(snapshot.connection, sample)
    indices = np.searchsorted(doc_ids, assigned.doc_ids)
    return MatchingDocuments(*assigned, word_counts[indices], np.bincount(inverse, counts)[indices])


def find_documents_with_any(snapshot: Snapshot, keys: Sequence[str]) -> np.ndarray:
    """Return the ids of all documents that contain at least one of the stored words `keys`."""
    return postings.get_documents_with_words(snapshot.connection, words.get_word_ids(snapshot.connection, keys))


def label_clusters(snapshot: Snapshot, cluster_ids: np.ndarray, weights: np.ndarray) -> str:
    """Return a comma-separated label of the words with the highest total `weights` in the labels of `cluster_ids`."""
    labels = snapshot.get_cached("cluster labels", "map", lambda: maps.get_cluster_labels(snapshot.connection))
    totals: Counter[str] = Counter()
    for cluster_id, weight in zip(cluster_ids.tolist(), weights.tolist(), strict=True):
        totals.update(dict.fromkeys(filter(None, labels[cluster_id].split(", ")), weight))
    return ", ".join(word for word, _ in totals.most_common(LABEL_WORD_COUNT))


def load_examples(snapshot: Snapshot, tiers: Sequence[np.ndarray], count: int) -> list[ExampleParagraph]:
    """Load up to `count` distinct paragraphs from `tiers`, which are ranked arrays of doc ids, best tier first.

    Within a tier, paragraphs of readable length come first, and then those from articles seen less often.
    """
    check_result_count(count, "paragraphs", minimum=0)
    examples: dict[int, ExampleParagraph] = {}
    count_by_article: Counter[int] = Counter()
    for doc_ids in tiers:
        if len(examples) >= count:
            break
        ranked, documents = [], articles.get_documents(snapshot.connection, doc_ids[: count * _CANDIDATES_PER_EXAMPLE])
        for rank, row in enumerate(documents):
            ranked.append((len(row.text) < _MIN_EXAMPLE_LENGTH, count_by_article[row.article_id], rank, row))
            count_by_article[row.article_id] += 1
        for *_, row in sorted(ranked):
            examples.setdefault(row.doc_id, ExampleParagraph(row.doc_id, row.title, row.text))
    return list(examples.values())[:count]


def select_cluster_examples(
    snapshot: Snapshot,
    matches: MatchingDocuments,
    cluster_weights: np.ndarray,
    count: int,
    is_allowed: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[ExampleParagraph]:
    """Return up to `count` paragraphs from clusters with positive `cluster_weights`. `is_allowed` masks doc ids.

    The `matches` with the most query words come first, and the clusters' central documents last.
    """
    order = matches.rank_documents(cluster_weights)
    doc_ids, word_counts = matches.doc_ids[order], matches.distinct_word_counts[order]
    tiers = [doc_ids[word_counts == word_count] for word_count in np.unique(word_counts)[::-1]]
    central_ids: list[int] = []
    for cluster_id in argsort_positive(cluster_weights, count * _CANDIDATES_PER_EXAMPLE).tolist():
        central_ids.extend(maps.get_central_document_ids(snapshot.connection, cluster_id, 1))
    tiers.append(np.array(central_ids, np.int64))
    return load_examples(snapshot, [tier[is_allowed(tier)] for tier in tiers] if is_allowed else tiers, count)
