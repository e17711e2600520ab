"""Assigning every document to one of the map's topics, and summarising the topics by group, article and cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, vstack

from sdrindex.arrays import RaggedArray, count_row_entries
from sdrindex.errors import QueryError, format_parameter
from sdrindex.model import labels as labelling
from sdrindex.model.topics import MAX_TOPICS, TopicModel, compute_novel_count, compute_novelty
from sdrindex.parallel import map_parallel
from sdrindex.query.articles import make_excerpt
from sdrindex.query.corpus_stats import get_article_document_map, iterate_article_batches
from sdrindex.query.fields import FieldValue
from sdrindex.query.filters import ArticleGroups, group_articles, select_article_ids
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.query.text_vectors import get_text_embedder
from sdrindex.store import articles, maps, words
from sdrindex.store.tokens import load_encoded_tokens
from sdrindex.store.varint import decode_varints

UNASSIGNED, UNASSIGNED_LABEL = -1, "unassigned"  # in place of a topic, for text that fits none
TOPIC_WORD_COUNT = 10
MAX_TOPIC_ROWS = 200_000  # groups times topics
_CANDIDATE_WORD_COUNT = 30  # from which a topic's words are selected
_COHERENCE_SAMPLE_SIZE = 40_000  # documents in which those words' co-occurrences are counted
_ARTICLE_PRIOR_WORDS = 100  # mean words of its article that are added to a document, which decides a short one
_LONG_ARTICLE_WORDS = 200  # a longer article has several subjects, so its prior is weakened
_SHORT_DOCUMENT_WORDS = 20  # a document that is not much longer makes a poor example
_NEW_WORD_MIN_DOC_COUNT = 5  # for a word that the map lacks to be among a topic's words
_NOVELTY_PER_WORD, _NOVELTY_MARGIN = 0.1, 2  # bits that a document may have and still get a topic
_GOOD_FIT_RATIO = 0.6  # of the mean word's best weight: a score per word that gets a topic despite novel words
_WEIGHT_SCALE = 16  # fixed-point scale of term weights, which makes their sums exact in any order
_ASSIGNMENT_CACHE_SIZE = 3  # distinct topic counts
_EXAMPLE_BATCH_SIZE = 1_000


class Topic(NamedTuple):
    """A topic of the selected articles."""

    topic: int  # -1 for the text that fits no topic
    label: str
    words: list[str]
    share: float  # of the words, excluding stop words
    articles: int  # whose main topic it is
    example: str | None  # the start of its most typical paragraph
    example_key: str | None
    example_title: str | None


class GroupTopic(NamedTuple):
    """A `Topic` within one group of articles. Its label and words are those of the whole corpus."""

    group: FieldValue
    topic: int
    label: str
    words: list[str]
    share: float
    articles: int
    example: str | None
    example_key: str | None
    example_title: str | None


class ArticleTopic(NamedTuple):
    """An article with its main topic, or with the requested one."""

    key: str
    title: str | None
    topic: int | None  # None for an article of which most fits no topic
    share: float  # of the article's words
    label: str | None
    collection: str
    example: str | None  # for a requested topic: the start of the article's most typical paragraph of it


class TopicMap(NamedTuple):
    """The main topic of each cluster of a map."""

    map: str
    labels: list[str]  # by topic
    cells: list[int]  # by cluster: the topic that has most of its words, or -1 if they are unassigned or it has none


@dataclass(frozen=True, eq=False)
class TopicAssignments:
    """The topic of every document. The arrays have one entry per document, grouped by article."""

    article_ids: np.ndarray
    doc_ids: np.ndarray
    topics: np.ndarray  # `topic_count` for an unassigned document
    word_counts: np.ndarray  # excluding stop words
    typicality: np.ndarray  # the document's score for its topic, per word
    topic_words: list[list[str]]  # by topic, and then for the unassigned text

    @property
    def topic_count(self) -> int:
        """The number of topics, which is also the index that stands for unassigned text."""
        return len(self.topic_words) - 1

    @property
    def labels(self) -> list[str]:
        """The first words of each topic, joined by commas."""
        return [", ".join(topic_words[: labelling.LABEL_WORD_COUNT]) for topic_words in self.topic_words[:-1]]

    def get_topic_index(self, topic: int) -> int:
        """Return the index in `topic_words` of `topic`, which may be `UNASSIGNED`; raise QueryError if it has none."""
        if not UNASSIGNED <= topic < self.topic_count:
            raise QueryError(
                f"there is no topic {topic}: give a number from 0 to {self.topic_count - 1}, "
                f"or {UNASSIGNED} for the unassigned text"
            )
        return topic % len(self.topic_words)


def list_topics(
    snapshot: Snapshot, topic_count: int | None, where: str | None, topic: int | None, unassigned: bool, progress: bool
) -> list[Topic]:
    """Return the `topic_count` topics, or only `topic`, with their shares of the articles that match `where`.

    With `unassigned`, a last row describes the text that fits no topic, if there is any.
    """
    if not len(article_ids := select_article_ids(snapshot, where)):
        return []
    one_group = ArticleGroups([None], article_ids, np.zeros(len(article_ids), np.int64))
    assignments = get_topic_assignments(snapshot, topic_count, progress)
    return [Topic(*row[1:]) for row in _summarise_groups(snapshot, assignments, one_group, topic, unassigned)]


def list_group_topics(
    snapshot: Snapshot,
    topic_count: int | None,
    by: str,
    where: str | None,
    topic: int | None,
    unassigned: bool,
    progress: bool,
) -> list[GroupTopic]:
    """Return the rows of `list_topics` for each group that `by` makes, including those with a share of 0."""
    groups = group_articles(snapshot, by, where)
    return _summarise_groups(
        snapshot, get_topic_assignments(snapshot, topic_count, progress), groups, topic, unassigned
    )


def list_article_topics(
    snapshot: Snapshot, topic_count: int | None, where: str | None, topic: int | None, limit: int | None, progress: bool
) -> list[ArticleTopic]:
    """Return `limit` articles with their main topics, in order of ingest; or those with `topic`, by its share."""
    if limit is not None:
        check_result_count(limit, "articles")
    article_ids = select_article_ids(snapshot, where)
    assignments = get_topic_assignments(snapshot, topic_count, progress)
    if topic is not None:
        topic = assignments.get_topic_index(topic)
    pair_article_ids, pair_topics, pair_shares, typicality, is_main = _compute_article_shares(assignments)
    rows = np.flatnonzero((is_main if topic is None else pair_topics == topic) & np.isin(pair_article_ids, article_ids))
    examples: Iterable[str | None] = repeat(None)
    if topic is None:
        indices = np.searchsorted(article_ids, pair_article_ids[rows])
        topics, shares = np.full(len(article_ids), assignments.topic_count), np.zeros(len(article_ids))
        topics[indices], shares[indices] = pair_topics[rows], pair_shares[rows]
    else:
        rows = rows[np.lexsort((-typicality[rows], -pair_shares[rows]))][:limit]
        article_ids, topics, shares = pair_article_ids[rows], pair_topics[rows], pair_shares[rows]
        doc_rows = np.flatnonzero((assignments.topics == topic) & (assignments.word_counts > 0))
        sorted_ids, doc_ids = _find_most_typical(assignments, doc_rows, assignments.article_ids[doc_rows])
        examples = (text for text, *_ in _load_examples(snapshot, doc_ids[np.searchsorted(sorted_ids, article_ids)]))
    labels, names = [*assignments.labels, None], articles.get_article_names(snapshot.connection, article_ids[:limit])
    records = zip(*names, topics.tolist(), shares.tolist(), examples, strict=False)
    return [
        ArticleTopic(key, title, None if labels[index] is None else index, share, labels[index], collection, example)
        for key, title, collection, index, share, example in records
    ]


def select_topic_article_ids(snapshot: Snapshot, topic_count: int | None, topic: int, progress: bool) -> np.ndarray:
    """Return the ascending ids of the articles that have any text of `topic`."""
    assignments = get_topic_assignments(snapshot, topic_count, progress)
    has_topic = (assignments.topics == assignments.get_topic_index(topic)) & (assignments.word_counts > 0)
    return np.unique(assignments.article_ids[has_topic])


def compute_topic_map(snapshot: Snapshot, topic_count: int | None, where: str | None, progress: bool) -> TopicMap:
    """Return each cluster's main topic, by the word counts of its documents in the articles that match `where`."""
    article_ids = select_article_ids(snapshot, where)
    assignments = get_topic_assignments(snapshot, topic_count, progress)
    rows = np.flatnonzero(np.isin(assignments.article_ids, article_ids))
    clusters = maps.get_document_clusters(snapshot.connection, assignments.doc_ids[rows])
    rows, clusters = rows[clusters >= 0], clusters[clusters >= 0]
    word_counts = np.zeros((snapshot.map.cluster_count, len(assignments.topic_words)), np.int64)
    np.add.at(word_counts, (clusters, assignments.topics[rows]), assignments.word_counts[rows])
    is_assigned = word_counts[:, -1] < word_counts[:, :-1].sum(axis=1)
    main_topics = np.where(is_assigned, word_counts[:, :-1].argmax(axis=1), UNASSIGNED)
    return TopicMap(snapshot.map.id, assignments.labels, main_topics.tolist())


def _summarise_groups(
    snapshot: Snapshot, assignments: TopicAssignments, groups: ArticleGroups, topic: int | None, unassigned: bool
) -> list[GroupTopic]:
    """Return the share, article count and example of every topic, or only of `topic`, in each of `groups`."""
    group_count, topic_count = len(groups.names), assignments.topic_count
    indices = list(range(topic_count)) if topic is None else [assignments.get_topic_index(topic)]
    if group_count * topic_count > MAX_TOPIC_ROWS:
        by, where, n = map(format_parameter, ("by", "where", "n"))
        raise QueryError(
            f"{group_count:,} groups of {topic_count} topics pass the limit of {MAX_TOPIC_ROWS:,} rows: "
            f"use a coarser {by}, a narrower {where} or a smaller {n}"
        )
    doc_groups = groups.get_group_indices(assignments.article_ids)
    rows = np.flatnonzero((doc_groups >= 0) & (assignments.word_counts > 0))
    width = topic_count + 1
    cells = doc_groups[rows] * width + assignments.topics[rows]  # flat indices into groups × `width`
    word_counts = np.bincount(cells, assignments.word_counts[rows], group_count * width).reshape(-1, width)
    if unassigned and topic is None and word_counts[:, -1].any():
        indices.append(topic_count)
    shares = (word_counts / word_counts.sum(axis=1, keepdims=True).clip(1)).ravel().tolist()

    pair_article_ids, pair_topics, _, _, is_main = _compute_article_shares(assignments)
    pair_groups = groups.get_group_indices(pair_article_ids)
    main_cells = (pair_groups * width + pair_topics)[is_main & (pair_groups >= 0)]
    article_counts = np.bincount(main_cells, minlength=word_counts.size).tolist()

    selected = np.isin(assignments.topics[rows], indices)
    cells, doc_ids = _find_most_typical(assignments, rows[selected], cells[selected])
    examples = dict(zip(cells.tolist(), _load_examples(snapshot, doc_ids), strict=True))
    names, summaries = [*enumerate(assignments.labels), (UNASSIGNED, UNASSIGNED_LABEL)], []
    for group, index in product(range(group_count), indices):
        cell = group * width + index
        description = groups.names[group], *names[index], list(assignments.topic_words[index])
        example = examples.get(cell, (None, None, None))
        summaries.append(GroupTopic(*description, shares[cell], article_counts[cell], *example))
    return summaries


def _find_most_typical(assignments: TopicAssignments, rows: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, ...]:
    """Group the documents `rows` by their `keys`; return the sorted distinct keys and their most typical doc ids."""
    max_typicality = np.full(keys.max(initial=0) + 1, -np.inf, np.float32)
    np.maximum.at(max_typicality, keys, assignments.typicality[rows])
    is_max = assignments.typicality[rows] == max_typicality[keys]
    distinct_keys, first_indices = np.unique(keys[is_max], return_index=True)
    return distinct_keys, assignments.doc_ids[rows[is_max][first_indices]]


def _load_examples(snapshot: Snapshot, doc_ids: np.ndarray) -> list[tuple[str, str, str | None]]:
    """Return (excerpt, article key, article title) for each of `doc_ids`."""
    examples = []
    for start in range(0, len(doc_ids), _EXAMPLE_BATCH_SIZE):
        documents = articles.get_documents(snapshot.connection, doc_ids[start : start + _EXAMPLE_BATCH_SIZE])
        keys = articles.get_article_names(snapshot.connection, np.array([doc.article_id for doc in documents])).keys
        examples += [(make_excerpt(doc.text), key, doc.title) for doc, key in zip(documents, keys, strict=True)]
    return examples


def _compute_article_shares(assignments: TopicAssignments) -> tuple[np.ndarray, ...]:
    """Return, per (article, topic) pair: article id, topic, share of the words, mean typicality and is-main-topic.

    The unassigned text counts as a topic, but as the main one only if it is most of the article.
    """
    rows = np.flatnonzero(assignments.word_counts > 0)
    width, doc_lengths = len(assignments.topic_words), assignments.word_counts[rows]
    pair_keys = assignments.article_ids[rows] * width + assignments.topics[rows]
    pair_keys, pair_indices = np.unique(pair_keys, return_inverse=True)
    word_counts = np.bincount(pair_indices, doc_lengths)
    typicality = np.bincount(pair_indices, doc_lengths * assignments.typicality[rows]) / word_counts
    article_ids, topics = np.divmod(pair_keys, width)
    _, article_indices = np.unique(article_ids, return_inverse=True)
    shares = word_counts / np.bincount(article_indices, word_counts)[article_indices]
    order = np.lexsort((-shares, (topics == assignments.topic_count) & (shares <= 0.5), article_indices))
    return article_ids, topics[order], shares[order], typicality[order], np.diff(article_indices, prepend=-1) > 0


def get_topic_assignments(snapshot: Snapshot, topic_count: int | None, progress: bool) -> TopicAssignments:
    """Return the cached assignment of all documents to `topic_count` topics.

    None selects the map's default count, followed by the topics that its extensions appended.
    """
    snapshot.database.require_full_index(snapshot.connection, "find topics")
    model = snapshot.get_cached("topic model", "map", lambda: TopicModel(snapshot.map))
    if topic_count is not None and not 1 <= topic_count <= model.max_topic_count:
        raise QueryError(f"cannot find {topic_count} topics: this map allows 1 to {model.max_topic_count}")
    root_count = topic_count or model.root_topic_count
    key = root_count, topic_count or root_count + model.appended_count
    cache: dict[tuple[int, int], TopicAssignments] = snapshot.get_cached("topic assignments", "revision", dict)
    if (assignments := cache.get(key)) is None:
        assignments = cache[key] = _assign_topics(snapshot, model.compute_term_weights(root_count), key[1], progress)
        for evicted in list(cache)[:-_ASSIGNMENT_CACHE_SIZE]:
            cache.pop(evicted, None)
    return assignments


def _assign_topics(snapshot: Snapshot, term_weights: np.ndarray, topic_count: int, progress: bool) -> TopicAssignments:
    """Assign every document a topic by `term_weights` (the map's terms × topics), and select each topic's words.

    A document is unassigned if it has too many novel words, or if its topic is not among the first `topic_count`.
    """
    connection, article_map = snapshot.connection, get_article_document_map(snapshot)
    reserved_count = len(snapshot.tokeniser.reserved_tokens)
    # Words that were ingested after the fit have no weight, but may be among a topic's words.
    word_ids = words.get_word_ids(connection, get_text_embedder(snapshot).terms)
    term_counts = np.zeros(len(word_ids), np.int64)
    term_counts[word_ids > 0] = words.get_word_counts(connection, word_ids[word_ids > 0])
    novel_count = compute_novel_count(snapshot.map, term_counts, len(article_map.documents.indices))
    novel_counts = _count_novel_words(snapshot, word_ids, novel_count)
    good_score = _GOOD_FIT_RATIO * _WEIGHT_SCALE * (term_weights.max(axis=1) @ term_counts) / max(term_counts.sum(), 1)
    frequent_ids = words.get_ids_by_min_doc_count(connection, _NEW_WORD_MIN_DOC_COUNT)
    word_ids = np.concatenate([word_ids, frequent_ids[~np.isin(frequent_ids, word_ids)]])
    term_weights = np.pad(term_weights.astype(np.float64), ((0, len(word_ids) - len(term_weights)), (0, 0)))
    column_by_id = np.full(max(words.get_max_word_id(connection), reserved_count) + 1, -1, np.int32)
    column_by_id[word_ids] = np.arange(len(word_ids))
    column_by_id[0] = -1  # the id of a term that is no longer stored
    sample_stride = len(article_map.documents.indices) // _COHERENCE_SAMPLE_SIZE + 1

    def assign_batch(batch: tuple[RaggedArray, np.ndarray]) -> tuple[Any, ...]:
        encoded, article_rows = batch
        tokens = decode_varints(encoded)
        tokens = tokens.filter_entries(tokens.indices >= reserved_count)
        lengths, matrix = tokens.row_lengths, _build_tf_matrix(tokens, column_by_id, len(word_ids))
        scores = matrix @ term_weights
        novelty = _sum_novelty(tokens, article_rows, novel_counts, novel_count)
        topics, typicality = _select_topics(scores, novelty, lengths, article_rows, topic_count, good_score)
        matrix.data[:] = 1
        # A score's low digits act as a hash of the text, so the sample does not depend on the order of ingest.
        sample = matrix[np.flatnonzero(scores[:, 0] // _WEIGHT_SCALE % sample_stride == 0)]
        article_terms = _sum_by_article_topic(matrix, lengths, article_rows, topics)
        return (topics, lengths.astype(np.int32), typicality), sample, article_terms

    batches = iterate_article_batches(article_map.documents, "topics" if progress else None)
    loaded = ((load_encoded_tokens(connection, batch.indices), batch.get_row_indices()) for batch in batches)
    batch_arrays = [[np.empty(0, dtype) for dtype in (np.int16, np.int32, np.float32)]]
    samples, frequencies = [csr_array((0, len(word_ids)))], np.zeros((topic_count + 1, len(word_ids)))
    for arrays, sample, article_terms in map_parallel(assign_batch, loaded):
        batch_arrays.append(arrays)
        samples.append(sample)
        labelling.add_document_frequencies(frequencies, *article_terms)
    topics, word_counts, typicality = map(np.concatenate, zip(*batch_arrays, strict=True))
    article_ids = article_map.article_ids[article_map.documents.get_row_indices()]
    topic_words = _select_topic_words(snapshot, frequencies, vstack(samples).tocsc(), word_ids)
    return TopicAssignments(article_ids, article_map.documents.indices, topics, word_counts, typicality, topic_words)


def _build_tf_matrix(tokens: RaggedArray, column_by_id: np.ndarray, column_count: int) -> csr_array:
    """Return the documents × columns matrix of fixed-point 1 + ln tf, without the `tokens` whose column is -1."""
    columns = column_by_id.take(tokens.indices)
    indptr, indices, counts = count_row_entries(tokens._replace(indices=columns).filter_entries(columns >= 0))
    weights = np.rint(_WEIGHT_SCALE * (1 + np.log(np.arange(1, counts.max(initial=1) + 1))))
    return csr_array((weights.take(counts - 1), indices, indptr.astype(np.int32)), (tokens.row_count, column_count))


def _count_novel_words(snapshot: Snapshot, term_ids: np.ndarray, novel_count: float) -> np.ndarray:
    """Return the count of each word by id, or 0 if it is below `novel_count`, in `term_ids`, or never made a term."""
    counts = np.zeros(words.get_max_word_id(snapshot.connection) + 1, np.int64)
    word_ids, names, word_counts, _ = words.get_frequent_unigrams(snapshot.connection, int(novel_count))
    counts[word_ids] = word_counts * np.array([snapshot.map.allows_word(name) for name in names], bool)
    counts[term_ids] = 0
    return counts


def _sum_novelty(tokens: RaggedArray, article_rows: np.ndarray, counts: np.ndarray, novel_count: float) -> np.ndarray:
    """Return the novelty of each row of `tokens`, by its words' `counts` outside the row's own article.

    Otherwise any article that repeats a rare name would be on a new subject.
    """
    tokens = tokens.filter_entries((counts > 0).take(tokens.indices))
    rows = tokens.get_row_indices()
    keys = article_rows[rows].astype(np.int64) * len(counts) + tokens.indices
    _, key_indices, article_counts = np.unique(keys, return_inverse=True, return_counts=True)
    novelty = compute_novelty(counts[tokens.indices] - article_counts[key_indices], novel_count)
    return np.bincount(rows, novelty, tokens.row_count)


def _select_topics(
    scores: np.ndarray,
    novelty: np.ndarray,
    lengths: np.ndarray,
    article_rows: np.ndarray,
    topic_count: int,
    good_score: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each document's topic, or `topic_count` for none, and its typicality.

    A document's `scores` (documents × topics) and `novelty` are smoothed with the means of its article. Novel words
    leave it unassigned unless the others reach `good_score` per word, as in familiar text with a new name or footer.
    """
    _, starts, article_indices = np.unique(article_rows, return_index=True, return_inverse=True)
    article_lengths = np.add.reduceat(lengths, starts).clip(1)[:, None]
    divisors = article_lengths * np.maximum(article_lengths / _LONG_ARTICLE_WORDS, 1)

    def add_article_prior(values: np.ndarray) -> np.ndarray:
        return np.asarray(values + _ARTICLE_PRIOR_WORDS * (np.add.reduceat(values, starts) / divisors)[article_indices])

    smoothed = add_article_prior(scores)
    topics = smoothed.argmax(axis=1)
    smoothed_novelty, smoothed_lengths = add_article_prior(np.column_stack([novelty, lengths])).T
    evidence_lengths = np.minimum(smoothed_lengths, article_lengths[article_indices, 0]).clip(1)
    is_novel = smoothed_novelty > smoothed_lengths * (_NOVELTY_PER_WORD + _NOVELTY_MARGIN / evidence_lengths)
    is_novel &= smoothed.max(axis=1) < good_score * smoothed_lengths
    typicality = np.where(is_novel, novelty, scores[np.arange(len(topics)), topics]) / (lengths + _SHORT_DOCUMENT_WORDS)
    topics[is_novel | ~smoothed.any(axis=1)] = topic_count
    return np.minimum(topics, topic_count).astype(np.int16), typicality.astype(np.float32)


def _sum_by_article_topic(
    has_term: csr_array, lengths: np.ndarray, article_rows: np.ndarray, topics: np.ndarray
) -> tuple[RaggedArray, np.ndarray]:
    """Sum the rows of `has_term` (documents × terms) by (article, topic); return the sums and each one's topic.

    A sum above 1 is square-rooted, so that one long article cannot name a topic after its protagonist.
    A short document has a weight below 1, so that boilerplate cannot either.
    """
    keys, rows = np.unique(article_rows.astype(np.int64) * (MAX_TOPICS + 1) + topics, return_inverse=True)
    sums = csc_array((lengths.clip(max=_SHORT_DOCUMENT_WORDS), rows, np.arange(len(rows) + 1))).tocsr() @ has_term
    doc_counts = sums.data / _SHORT_DOCUMENT_WORDS
    weights = np.rint(_WEIGHT_SCALE * np.minimum(doc_counts, np.sqrt(doc_counts))) / _WEIGHT_SCALE
    return RaggedArray(sums.indptr, sums.indices, weights), keys % (MAX_TOPICS + 1)


def _select_topic_words(
    snapshot: Snapshot, frequencies: np.ndarray, sample: csc_array, word_ids: np.ndarray
) -> list[list[str]]:
    """Return each topic's words: distinctive by `frequencies` (topics × words), and co-occurring in `sample`'s rows."""
    topic_words = []
    for columns in labelling.rank_distinctive_terms(frequencies, _CANDIDATE_WORD_COUNT // 2):
        names, stems, *_ = words.get_rows_by_id(snapshot.connection, word_ids[columns])
        stem_by_word = dict(zip(names, map(str, stems), strict=True))
        candidates = labelling.select_distinct_words(names, _CANDIDATE_WORD_COUNT, stem_by_word.__getitem__)
        has_word = sample[:, columns[[names.index(word) for word in candidates]]]
        indices = labelling.select_coherent_words((has_word.T @ has_word).toarray(), sample.shape[0], TOPIC_WORD_COUNT)
        topic_words.append([candidates[index] for index in indices])
    return topic_words
