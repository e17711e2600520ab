"""Looking an article up by key or title, loading it, and finding the articles most similar to it."""

import json
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k
from sdrindex.errors import QueryError, format_call, format_parameter
from sdrindex.formatting import truncate_text
from sdrindex.model.labels import select_distinct_words
from sdrindex.model.map import apply_sublinear_tf
from sdrindex.query.corpus_stats import get_article_document_map
from sdrindex.query.filters import select_article_ids
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.query.text_vectors import TextVectors, compute_idf, vectorise_articles
from sdrindex.store import articles, maps, postings, words

EXCERPT_LENGTH = 300  # characters
_MAX_LISTED_ARTICLES = 5  # in an error message
_MAX_ROW_ID = 2**63 - 1
_CANDIDATE_DOCUMENT_BUDGET = 3_000  # total documents of the articles that are compared exactly
_MIN_CANDIDATE_FACTOR = 3  # that budget is exceeded to compare at least this many times `topn` articles
_MAX_QUERY_WORDS = 200  # of the target article, whose postings are read to select candidates
_POSTINGS_BUDGET = 60_000  # for those words
_MAX_QUERY_CLUSTERS = 100  # of the target article, whose members are read likewise
_CLUSTER_SCORE_WEIGHT = 0.5
_SHARED_WORD_COUNT = 5

type _ArticleEntry = tuple[int, str, str, str | None]  # id, collection, key, title


class ArticleParagraph(NamedTuple):
    """A stored paragraph, with its zero-based `position` in its article."""

    doc_id: int
    position: int
    text: str


class ArticleDetails(NamedTuple):
    """A stored article with its metadata fields and all its paragraphs."""

    article_id: int
    key: str
    title: str | None
    collection: str
    source: str
    url: str | None
    fields: dict[str, Any]
    paragraphs: list[ArticleParagraph]


class RelatedArticle(NamedTuple):
    """An article that is similar to the query article."""

    key: str
    title: str | None
    score: float  # a cosine
    words: list[str]  # frequent in both articles, and rare elsewhere
    collection: str
    opening: str


def make_excerpt(text: str, max_length: int = EXCERPT_LENGTH) -> str:
    """Return the start of `text` on one line of at most `max_length` characters, cut at a space if possible."""
    return truncate_text(" ".join(text[: 4 * max_length].split()), max_length, at_space=True)


def find_article_id(snapshot: Snapshot, name: str, collection: str | None = None) -> int:
    """Return the id of the one article whose key or title is `name`. Raise QueryError if none or several match."""
    snapshot.database.require_full_index(snapshot.connection, "look up an article")
    name = name.encode(errors="replace").decode()
    with_key = articles.find_articles_with_key(snapshot.connection, name)
    entries = [entry for entry in with_key if collection in (None, entry[1])]
    if len(entries := entries or _find_by_title(snapshot, name, collection)) > 1:
        has_distinct_keys = len({key for _, _, key, _ in entries}) > 1
        advice = "name one by its key" if has_distinct_keys else f"add {format_parameter('collection')}"
        raise QueryError(f"{len(entries):,} articles are called {name[:80]!r} ({_format_articles(entries)}): {advice}")
    return entries[0][0]


def _find_by_title(snapshot: Snapshot, name: str, collection: str | None) -> list[_ArticleEntry]:
    """Return the articles whose title is `name`: exactly, else in any case, without subtitle, or as a file name."""
    folded = name.strip().casefold()
    partial_matches = [
        (article_id, stored_collection, key, title)
        for article_id, stored_collection, key, _, title in articles.iter_article_identifiers(snapshot.connection)
        if collection in (None, stored_collection) and folded and (folded in (title or "").casefold() or name in key)
    ]
    predicates: list[Callable[[str, str], bool]] = [
        lambda _, title: title == name,
        lambda _, title: title.casefold() == folded,
        lambda _, title: re.split("[;:] ", title)[0].casefold() == folded,
        lambda key, _: PurePath(key).is_absolute() and name in (PurePath(key).name, PurePath(key).stem),
    ]
    for predicate in predicates:
        if entries := [entry for entry in partial_matches if predicate(entry[2], entry[3] or "")]:
            return entries
    advice = f"{format_call('search')} finds articles by their text"
    if partial_matches:
        advice = f"did you mean {_format_articles(partial_matches)}?"
    scope = f" in the collection {collection[:80]!r}" if collection else ""
    raise QueryError(f"no article{scope} has the key or title {name[:80]!r}: {advice}")


def _format_articles(entries: list[_ArticleEntry]) -> str:
    """List the first of `entries` for an error message, with their collections if those differ."""
    show_collection, names = len({collection for _, collection, _, _ in entries}) > 1, []
    for _, collection, key, title in entries[:_MAX_LISTED_ARTICLES]:
        prefix = f"{title[:60]!r} with " if title and title != key else ""
        names.append(f"{prefix}key {key[-80:]!r}" + f" in {collection!r}" * show_collection)
    return ", ".join(names) + ", ..." * (len(entries) > _MAX_LISTED_ARTICLES)


def load_article(
    snapshot: Snapshot, key: str | None, collection: str | None, article_id: int | None, doc_id: int | None
) -> ArticleDetails:
    """Load the article that exactly one of `key` (or title), `article_id` and `doc_id` identifies."""
    connection = snapshot.connection
    snapshot.database.require_full_index(connection, "show an article")
    if sum(identifier is not None for identifier in (key, article_id, doc_id)) != 1:
        raise QueryError("name one article: give its key or title, or its article id, or the doc id of a paragraph")
    requested = f"the id {article_id}" if doc_id is None else f"a paragraph with the doc id {doc_id}"
    if key is not None:
        article_id = find_article_id(snapshot, key, collection)
    elif doc_id is not None and 0 < doc_id <= _MAX_ROW_ID:
        article_id = articles.get_document_article_id(connection, int(doc_id))
    article_id = int(article_id or 0)
    if not 0 < article_id <= _MAX_ROW_ID or (row := articles.get_article_details(connection, article_id)) is None:
        raise QueryError(f"no article has {requested}: it may have been removed or revised, so look it up again")
    stored_key, title, stored_collection, source, url, meta = row
    paragraphs = list(map(ArticleParagraph._make, articles.get_article_paragraphs(connection, article_id)))
    fields = json.loads(meta or "{}")
    return ArticleDetails(article_id, str(stored_key), title, stored_collection, source, url, fields, paragraphs)


def find_related_articles(
    snapshot: Snapshot, name: str, topn: int, where: str | None, collection: str | None
) -> list[RelatedArticle]:
    """Return the `topn` articles matching `where` with the highest cosine to the article `name` of `collection`."""
    check_result_count(topn, "articles")
    target_id = find_article_id(snapshot, name, collection)
    target = vectorise_articles(snapshot, np.array([target_id]))
    if not target.words:
        raise QueryError(f"the article {name[:80]!r} has only stop words, so nothing is like it: name another")
    article_ids = select_article_ids(snapshot, where)
    article_ids = _select_candidate_articles(target_id, target, article_ids[article_ids != target_id], topn)
    if not len(article_ids):
        return []
    vectors = vectorise_articles(snapshot, np.append(target_id, article_ids))
    scores, related = vectors.compute_similarities(0)[1:].tolist(), []
    keys, titles, collections = articles.get_article_names(snapshot.connection, article_ids)
    for row in sorted(range(len(scores)), key=lambda row: (-scores[row], collections[row], keys[row]))[:topn]:
        prefix = articles.get_article_prefix(snapshot.connection, int(article_ids[row]), 2 * EXCERPT_LENGTH)
        shared_words, opening = _find_shared_words(vectors, row + 1), make_excerpt(prefix)
        related.append(RelatedArticle(keys[row], titles[row], scores[row], shared_words, collections[row], opening))
    return related


def _select_candidate_articles(target_id: int, target: TextVectors, article_ids: np.ndarray, topn: int) -> np.ndarray:
    """Return all `article_ids` if they fit the budget, else those sharing most words and clusters with `target`."""
    connection, article_map = target.snapshot.connection, get_article_document_map(target.snapshot)
    rows, min_count = article_map.get_rows(article_ids), _MIN_CANDIDATE_FACTOR * topn
    lengths = article_map.documents.row_lengths[rows]
    if lengths.sum() <= _CANDIDATE_DOCUMENT_BUDGET or len(article_ids) <= min_count:
        return article_ids

    def score_features(doc_id_lists: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """Approximate each article's cosine, scaled to a maximum of 1, from each feature's documents and weight."""
        totals = np.zeros(len(article_map.article_ids))
        for doc_ids, weight in zip(doc_id_lists, weights.tolist(), strict=True):
            matched_rows, counts = np.unique(article_map.row_by_doc_id[doc_ids], return_counts=True)
            totals[matched_rows] += weight * (1 + np.log(counts))
        scores = totals[rows] / np.sqrt(lengths + 1)
        return np.asarray(scores / max(scores.max(), 1e-9))

    tf, idf = apply_sublinear_tf(target.counts).data, compute_idf(target.snapshot, target.doc_counts)
    top_words = argsort_top_k(np.where(target.doc_counts > 1, tf * idf * tf, 0), _MAX_QUERY_WORDS)
    top_words = top_words[: np.searchsorted(np.cumsum(target.doc_counts[top_words]), _POSTINGS_BUDGET) + 1]
    doc_id_lists = [postings.get_word_postings(connection, id_)[0] for id_ in target.word_ids[top_words].tolist()]
    scores = score_features(doc_id_lists, (tf * idf * idf)[top_words])

    target_doc_ids = article_map.documents.take_rows(article_map.get_rows(np.array([target_id]))).indices
    clusters = maps.get_document_clusters(connection, target_doc_ids)
    clusters, counts = np.unique(clusters[clusters >= 0], return_counts=True)
    top_clusters = argsort_top_k(counts, _MAX_QUERY_CLUSTERS)
    doc_id_lists = [maps.get_cluster_document_ids(connection, id_) for id_ in clusters[top_clusters].tolist()]
    scores += _CLUSTER_SCORE_WEIGHT * score_features(doc_id_lists, 1 + np.log(counts[top_clusters]))

    order = argsort_top_k(scores, max(_CANDIDATE_DOCUMENT_BUDGET, min_count))
    count_in_budget = np.searchsorted(np.cumsum(lengths[order]), _CANDIDATE_DOCUMENT_BUDGET)
    return np.asarray(article_ids[order[: max(count_in_budget, min_count)]])


def _find_shared_words(vectors: TextVectors, row: int) -> list[str]:
    """Return the words that are frequent in both row 0 and `row` of `vectors`, and rare in the rest of the corpus."""
    snapshot = vectors.snapshot
    target, other = (vectors.counts.slice_rows(slice(index, index + 1)) for index in (0, row))
    shared, in_target, in_other = np.intersect1d(target.indices, other.indices, assume_unique=True, return_indices=True)
    counts, lengths = np.array([target.data[in_target], other.data[in_other]]), [target.data.sum(), other.data.sum()]
    rates = (counts / np.maximum(lengths, 1)[:, None]).min(axis=0)
    token_count = snapshot.get_cached("token count", "revision", lambda: words.count_tokens(snapshot.connection))
    outside_counts = (vectors.corpus_counts[shared] - counts.sum(axis=0)).clip(0)
    outside_rates = (outside_counts + 1) / (max(token_count - sum(lengths), 0) + 1)
    ranked = shared[argsort_top_k(np.sqrt(rates) * np.log(rates / outside_rates), 4 * _SHARED_WORD_COUNT)]
    stem_by_word = {vectors.words[index]: vectors.word_stems[index] for index in ranked.tolist()}
    return select_distinct_words(stem_by_word, _SHARED_WORD_COUNT, stem_by_word.__getitem__)
