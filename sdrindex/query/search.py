"""Ranking documents for a text: a BM25 first pass over postings, then a reranking of the best by their tokens."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, argsort_top_k, normalise_l2, select_top_k_per_row
from sdrindex.errors import QueryError
from sdrindex.query import retrieval, text_vectors
from sdrindex.query.filters import select_article_ids
from sdrindex.query.highlighting import Highlighter, Hit, load_hits
from sdrindex.query.lookup import suggest_spelling
from sdrindex.query.retrieval import CandidateRetriever, ScoredCandidates, SearchQuery, SearchTerm, normalise_by_max
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import articles, maps, slim
from sdrindex.store.tokens import load_token_ids

MAX_CORRECTED_WORDS = 4  # a longer query of which no word occurs is unlikely to be a typo
MAX_WILDCARD_QUERY_WORDS = 12  # in a longer text, a * is more likely a footnote mark or code
MIN_CANDIDATES = 30  # below this count, clusters supply more
MAX_POOLED_PER_ARTICLE = 3  # documents of one article that are reranked, when each article is listed once
FEEDBACK_DOCUMENTS, FEEDBACK_TERMS = 10, 20
FEEDBACK_SHARPNESS = 6  # a document that scores 0.1 less has e^-0.6 of the weight
PROXIMITY_WINDOW = 4  # words
DENSE_HALF_WEIGHT_LENGTH = 0.5  # the relative length at which a document's dense vector has half its weight
SMOOTHING_NEIGHBOURS = 5


class RerankWeights(NamedTuple):
    """The weight of each of the `PoolFeatures`, where the first-pass score has 1.

    `python -m benchmarks text_search --cross-validate` scores a grid of them by leave-one-set-out.
    """

    proximity: float = 0.3
    feedback: float = 0.3
    dense: float = 0.3
    dense_feedback: float = 0.6
    smoothing: float = 0.4


DEFAULT_WEIGHTS = RerankWeights()


class PoolFeatures(NamedTuple):
    """The evidence by which a pool of documents is reranked. Every array has one row per document."""

    article_ids: np.ndarray
    first_pass: np.ndarray
    title: np.ndarray
    proximity: np.ndarray
    feedback: np.ndarray  # BM25 of the feedback terms
    dense: np.ndarray  # cosine with the query's dense vector
    dense_feedback: np.ndarray  # cosine with the centroid of the feedback documents (Rocchio, 1971)
    neighbour_weights: np.ndarray  # documents × documents; a row adds up to 1, or to 0 if there is no neighbour

    def compute_scores(self, weights: RerankWeights) -> np.ndarray:
        """Return each document's weighted sum of features, moved toward its neighbours' sums (Diaz, 2005)."""
        scores = self.first_pass + weights.proximity * self.proximity + weights.feedback * self.feedback
        scores += weights.dense * self.dense + weights.dense_feedback * self.dense_feedback
        differences = self.neighbour_weights @ scores - self.neighbour_weights.sum(axis=1) * scores
        return np.asarray(scores + weights.smoothing * differences + self.title)


class SearchLimits(NamedTuple):
    """Bounds on the work of one search."""

    candidate_count: int  # documents that the first pass scores
    pool_size: int  # of those, how many are reranked
    feedback_postings: int  # that the feedback terms may read, to add documents to the pool


# In a large index, each candidate costs a look-up per frequent word, in pages that are seldom cached.
LARGE_INDEX_DOCUMENTS = 100_000
DEFAULT_LIMITS, REDUCED_LIMITS = SearchLimits(300, 64, 4_000), SearchLimits(120, 32, 0)


class SearchScope(NamedTuple):
    """Restricts a search to a `collection` and to the articles matching `where`, and excludes the doc id `without`."""

    collection: str | None = None
    where: str | None = None
    without: int | None = None


def search_documents(snapshot: Snapshot, text: str, topn: int, by_article: bool, scope: SearchScope) -> list[Hit]:
    """Return the `topn` documents in `scope` that best match `text`; with `by_article`, at most one per article."""
    check_result_count(topn, "results")
    if slim.is_slim(snapshot.connection):
        raise QueryError(f"{snapshot.database.name} is a slim index, which holds no text: search the full index")
    is_typed = scope.without is None and len(text.split(maxsplit=MAX_WILDCARD_QUERY_WORDS)) <= MAX_WILDCARD_QUERY_WORDS
    expanded_text = retrieval.expand_wildcards(snapshot, text) if is_typed else text
    query = retrieval.build_query(snapshot, text_vectors.tokenise_text(snapshot, expanded_text, strip=False))
    phrases = retrieval.parse_quoted_phrases(snapshot, text) if scope.without is None else []
    if not query.words and not phrases:
        raise QueryError('the text has no word but stop words: add one, or put it in "quotes" to find it as it is')
    highlighter = Highlighter(snapshot.tokeniser, query.terms, phrases)
    if not query.terms and not phrases and snapshot.has_map and len(query.words) <= MAX_CORRECTED_WORDS:
        query = retrieval.build_query(snapshot, [suggest_spelling(snapshot, word) or word for word in query.words])
    article_ids, doc_mask = _resolve_scope(snapshot, scope)
    phrase_counts = retrieval.count_quoted_phrases(snapshot, phrases, doc_mask) if phrases else None
    retriever = CandidateRetriever(snapshot, doc_mask if phrase_counts is None else phrase_counts > 0)
    is_over_budget = sum(term.posting_count for term in query.terms) > retrieval.POSTINGS_BUDGET
    is_costly = is_over_budget and text_vectors.get_document_count(snapshot) > LARGE_INDEX_DOCUMENTS
    limits = REDUCED_LIMITS if is_costly else DEFAULT_LIMITS

    min_count, previous_count = topn, 0
    while True:  # until the candidates span `topn` articles, or stop growing
        titles = retrieval.match_titles(snapshot, query.terms, article_ids, min_count)
        max_count = max(limits.candidate_count, 2 * min_count)
        if not len(doc_ids := _retrieve_candidates(retriever, query, titles[0], phrase_counts, min_count, max_count)):
            return []
        candidates = retrieval.score_candidates(snapshot, retriever, query.terms, doc_ids, titles)
        if not by_article or len(np.unique(candidates.features.article_ids)) >= topn or len(doc_ids) == previous_count:
            break
        min_count, previous_count = 2 * len(doc_ids), len(doc_ids)

    if phrase_counts is not None and not query.terms:
        lengths = retrieval.compute_relative_lengths(candidates.features.token_counts)
        scores = retrieval.compute_bm25_tf(phrase_counts[doc_ids], lengths)
    else:
        if not query.terms:  # no word of the query occurs, so only a document's cluster can score it
            cluster_scores = snapshot.map.score_clusters(query.vectors.compute_profiles()[0])
            scores = np.maximum(cluster_scores[maps.get_document_clusters(snapshot.connection, doc_ids)], 0)
            candidates = candidates._replace(scores=normalise_by_max(scores.astype(np.float64)))
        candidates, scores = _rerank_candidates(retriever, query, candidates, by_article, limits)
    order = _sort_candidates(candidates, scores, 1 if by_article else None)[:topn]
    return load_hits(snapshot, candidates.doc_ids[order], scores[order], highlighter)


def _resolve_scope(snapshot: Snapshot, scope: SearchScope) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the article ids in `scope`, and a mask over doc ids. Either is None if it would exclude nothing."""
    article_ids = None if scope.where is None else select_article_ids(snapshot, scope.where)
    if scope.collection is not None:
        if not len(collection_ids := articles.get_collection_article_ids(snapshot.connection, scope.collection)):
            names = ", ".join(list(articles.count_articles_by_collection(snapshot.connection))[:20])
            raise QueryError(f"there is no collection {scope.collection!r}: name one of {names}")
        article_ids = collection_ids if article_ids is None else np.intersect1d(article_ids, collection_ids)
    if article_ids is None and scope.without is None:
        return None, None
    doc_mask = np.full(articles.get_next_id(snapshot.connection, "documents"), article_ids is None)
    if article_ids is not None:
        doc_mask[articles.get_document_ids_by_article(snapshot.connection, article_ids).indices] = True
    if scope.without is not None and 0 <= scope.without < len(doc_mask):
        doc_mask[scope.without] = False
    return article_ids, doc_mask


def _retrieve_candidates(
    retriever: CandidateRetriever,
    query: SearchQuery,
    title_article_ids: np.ndarray,
    phrase_counts: np.ndarray | None,
    min_count: int,
    max_count: int,
) -> np.ndarray:
    """Return ascending doc ids: `max_count` by phrases or terms, more by titles, and by clusters up to `min_count`."""
    if phrase_counts is not None and (not query.terms or np.count_nonzero(phrase_counts) <= max_count):
        return np.sort(argsort_top_k(phrase_counts, min(max_count, int(np.count_nonzero(phrase_counts)))))
    snapshot = query.vectors.snapshot
    openings = articles.get_first_document_ids(snapshot.connection, title_article_ids)
    doc_ids = np.union1d(retriever.retrieve_by_terms(query.terms, max_count), openings[retriever.is_allowed(openings)])
    if len(doc_ids) < max(MIN_CANDIDATES, min_count) and snapshot.has_map:
        cluster_scores = snapshot.map.score_clusters(query.vectors.compute_profiles()[0])
        doc_ids = np.union1d(doc_ids, retriever.retrieve_by_clusters(cluster_scores, min_count))
    return doc_ids


def _sort_candidates(candidates: ScoredCandidates, scores: np.ndarray, max_per_article: int | None) -> np.ndarray:
    """Return indices of `candidates` by descending `scores`, then text digest, with `max_per_article` of an article."""
    order = np.lexsort((candidates.features.digests, -scores))
    if max_per_article is None:
        return order
    by_article = np.argsort(candidates.features.article_ids[order], kind="stable")
    article_ids = candidates.features.article_ids[order[by_article]]
    rank_in_article = np.arange(len(order)) - np.searchsorted(article_ids, article_ids)
    return order[np.sort(by_article[rank_in_article < max_per_article])]


def _rerank_candidates(
    retriever: CandidateRetriever,
    query: SearchQuery,
    candidates: ScoredCandidates,
    by_article: bool,
    limits: SearchLimits,
) -> tuple[ScoredCandidates, np.ndarray]:
    """Return `candidates` with the documents that relevance feedback adds, and the final score of each."""
    snapshot, priorities, feedback = query.vectors.snapshot, candidates.scores + candidates.title_scores, None
    if limits.feedback_postings:
        top = _sort_candidates(candidates, priorities, None)[:FEEDBACK_DOCUMENTS]
        top_vectors = text_vectors.vectorise_token_ids(snapshot, _load_candidate_tokens(snapshot, candidates, top))
        feedback = _select_feedback_terms(top_vectors, priorities[top])
        doc_ids, gains = retriever.score_rare_terms(feedback, limits.feedback_postings)
        if len(candidates.doc_ids) < limits.candidate_count:  # so no other document has a word of the query
            new_ids = np.setdiff1d(doc_ids[argsort_top_k(gains, limits.pool_size)], candidates.doc_ids)
            candidates = _append_candidates(snapshot, candidates, new_ids)
        gains = normalise_by_max(retrieval.look_up_values(candidates.doc_ids, doc_ids, gains))
        priorities = candidates.scores + candidates.title_scores + DEFAULT_WEIGHTS.feedback * gains

    pool = _sort_candidates(candidates, priorities, MAX_POOLED_PER_ARTICLE if by_article else None)[: limits.pool_size]
    pool_scores = compute_pool_features(query, feedback, candidates, pool).compute_scores(DEFAULT_WEIGHTS)
    # The other candidates rank below the pool, in their first-pass order.
    scores = priorities * pool_scores.min() / max(float(np.delete(priorities, pool).max(initial=0)), 1e-9) * 0.99
    scores[pool] = pool_scores
    return candidates, scores


def _append_candidates(snapshot: Snapshot, candidates: ScoredCandidates, doc_ids: np.ndarray) -> ScoredCandidates:
    """Return `candidates` followed by `doc_ids`, whose first-pass scores are 0."""
    columns = zip(candidates.features, articles.get_document_features(snapshot.connection, doc_ids), strict=True)
    features = articles.DocumentFeatures(*map(np.concatenate, columns))
    scores, title_scores = (np.pad(array, (0, len(doc_ids))) for array in (candidates.scores, candidates.title_scores))
    return ScoredCandidates(np.append(candidates.doc_ids, doc_ids), features, scores, title_scores)


def _load_candidate_tokens(snapshot: Snapshot, candidates: ScoredCandidates, indices: np.ndarray) -> RaggedArray:
    """Return the word ids of the `candidates` at `indices`. An article's first document is prefixed with its title."""
    connection, doc_ids, titles = snapshot.connection, candidates.doc_ids[indices], np.full(len(indices), None)
    rows = np.flatnonzero(candidates.features.positions[indices] == 0)
    rows = rows[~np.isin(doc_ids[rows], articles.filter_title_only_documents(connection, doc_ids[rows]))]
    titles[rows] = articles.get_article_names(connection, candidates.features.article_ids[indices[rows]]).titles
    tokens = text_vectors.prepend_titles(snapshot, load_token_ids(connection, doc_ids), titles.tolist())
    return tokens.filter_entries(tokens.indices >= len(snapshot.tokeniser.reserved_tokens))


def _compute_feedback_weights(scores: np.ndarray) -> np.ndarray:
    """Return each document's weight in relevance feedback: 0 unless it has one of the best positive `scores`."""
    top, weights = argsort_top_k(scores, FEEDBACK_DOCUMENTS), np.zeros(len(scores))
    top_scores = normalise_by_max(scores[top])
    weights[top] = np.exp(FEEDBACK_SHARPNESS * (top_scores - 1)) * (top_scores > 0)
    return weights


def _select_feedback_terms(documents: text_vectors.TextVectors, scores: np.ndarray) -> list[SearchTerm]:
    """Return the top TF-IDF stems of the `documents` with the best `scores` (after Lavrenko and Croft, 2001)."""
    doc_weights, tfidf = _compute_feedback_weights(scores), documents.tfidf
    # A stem that no other document has could only promote the document that it came from.
    occurs_elsewhere = np.bincount(documents.stem_indices, documents.doc_counts) > 1
    weights = np.bincount(tfidf.indices, tfidf.data * doc_weights[tfidf.get_row_indices()]) * occurs_elsewhere
    columns = [column for column in argsort_top_k(weights, FEEDBACK_TERMS) if weights[column]]
    return [retrieval.build_term(documents.snapshot, documents.stems[column], weights[column]) for column in columns]


def compute_pool_features(
    query: SearchQuery, feedback: list[SearchTerm] | None, candidates: ScoredCandidates, pool: np.ndarray
) -> PoolFeatures:
    """Return the features of the `candidates` at indices `pool`. Without `feedback` terms, the pool supplies them."""
    snapshot, scores, title_scores = query.vectors.snapshot, candidates.scores[pool], candidates.title_scores[pool]
    tokens = _load_candidate_tokens(snapshot, candidates, pool)
    documents = text_vectors.vectorise_token_ids(snapshot, tokens)
    lengths = retrieval.compute_relative_lengths(tokens.row_lengths)
    if feedback is None:
        feedback = _select_feedback_terms(documents, scores + title_scores)
    dense = dense_feedback = np.zeros(len(pool))
    similarities = _compute_pairwise_cosines(documents.tfidf)
    if snapshot.has_map:
        query_vector = query.vectors.dense[0].copy()
        if not query_vector.any():  # the query has only rare or misspelt words, so its profile is used instead
            distinct_words = text_vectors.vectorise_word_lists(snapshot, [query.vectors.words])
            query_vector[: snapshot.map.dimensions] = distinct_words.compute_profiles()[0]
        length_weights = (1 + DENSE_HALF_WEIGHT_LENGTH) * lengths / (lengths + DENSE_HALF_WEIGHT_LENGTH)
        centroid = normalise_l2((_compute_feedback_weights(scores + title_scores) @ documents.dense)[None])[0]
        dense = length_weights * np.maximum(documents.dense @ query_vector, 0)
        dense_feedback = np.maximum(documents.dense @ centroid, 0)
        similarities *= np.maximum(documents.dense @ documents.dense.T, 0)
    return PoolFeatures(
        article_ids=candidates.features.article_ids[pool],
        first_pass=scores,
        title=title_scores,
        proximity=_score_proximity(tokens, query, lengths),
        feedback=normalise_by_max(_score_bm25(tokens, feedback, lengths)),
        dense=dense,
        dense_feedback=dense_feedback,
        neighbour_weights=_compute_neighbour_weights(similarities),
    )


def _map_tokens_to_terms(tokens: RaggedArray, terms: list[SearchTerm]) -> np.ndarray:
    """Return, for each word id in `tokens`, the index in `terms` of the term that it inflects, or `len(terms)`."""
    term_by_id = np.full(tokens.indices.max(initial=0) + 1, len(terms), np.int16)
    for index, term in enumerate(terms):
        term_by_id[[inflection.id for inflection in term.inflections if inflection.id < len(term_by_id)]] = index
    return np.asarray(term_by_id[tokens.indices])


def _score_bm25(tokens: RaggedArray, terms: list[SearchTerm], relative_lengths: np.ndarray) -> np.ndarray:
    """Return the BM25 score for `terms` of each row of word ids in `tokens`."""
    width, weights = len(terms) + 1, np.array([term.weight for term in terms])
    cells = tokens.get_row_indices() * width + _map_tokens_to_terms(tokens, terms)
    counts = np.bincount(cells, minlength=tokens.row_count * width).reshape(-1, width)[:, :-1]
    return np.asarray(retrieval.compute_bm25_tf(counts, relative_lengths[:, None]) @ weights)


def _score_proximity(tokens: RaggedArray, query: SearchQuery, relative_lengths: np.ndarray) -> np.ndarray:
    """Return each row's BM25 for the query's word bigrams (Metzler and Croft, 2005), over the best unigram BM25."""
    terms, index_by_stem = query.terms, {term.stem: index for index, term in enumerate(query.terms)}
    stem_by_word = dict(zip(query.vectors.words, query.vectors.word_stems, strict=True))
    sequence = [index_by_stem[stem] for word in query.words if (stem := stem_by_word[word]) in index_by_stem]
    pairs = sorted({(min(pair), max(pair)) for pair in pairwise(sequence) if pair[0] != pair[1]})
    pair_table = np.full((len(terms) + 1, len(terms) + 1), len(pairs))
    for index, (first, second) in enumerate(pairs):
        pair_table[first, second] = pair_table[second, first] = index
    term_indices, rows = _map_tokens_to_terms(tokens, terms), tokens.get_row_indices()
    counts = np.zeros((tokens.row_count, len(pairs)))
    for distance in range(1, PROXIMITY_WINDOW + 1):
        pair_indices = pair_table[term_indices[:-distance], term_indices[distance:]]
        starts = np.flatnonzero((pair_indices < len(pairs)) & (rows[:-distance] == rows[distance:]))
        np.add.at(counts, (rows[starts], pair_indices[starts]), 1)
    weights = np.array([(terms[first].weight + terms[second].weight) / 2 for first, second in pairs])
    scale = max(_score_bm25(tokens, terms, relative_lengths).max(), 1e-9)
    return np.asarray(retrieval.compute_bm25_tf(counts, relative_lengths[:, None]) @ weights / scale)


def _compute_pairwise_cosines(tfidf: RaggedArray) -> np.ndarray:
    """Return the matrix of dot products of the unit rows of `tfidf`, with 0 on the diagonal."""
    is_shared = np.bincount(tfidf.indices) > 1
    tfidf = tfidf.filter_entries(is_shared[tfidf.indices])
    matrix = np.zeros((tfidf.row_count, np.count_nonzero(is_shared)), np.float32)
    matrix[tfidf.get_row_indices(), (np.cumsum(is_shared) - 1)[tfidf.indices]] = tfidf.data
    cosines = matrix @ matrix.T
    np.fill_diagonal(cosines, 0)
    return np.asarray(cosines)


def _compute_neighbour_weights(similarities: np.ndarray) -> np.ndarray:
    """Keep the `SMOOTHING_NEIGHBOURS` largest `similarities` of each row, scaled to add up to 1."""
    neighbours, weights = select_top_k_per_row(similarities, SMOOTHING_NEIGHBOURS), np.zeros(similarities.shape)
    cells = neighbours.get_row_indices(), neighbours.indices
    weights[cells] = similarities[cells]
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9))
