"""The first pass of a search: parsing the query, retrieving candidate documents, and scoring them by BM25."""

import re
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k
from sdrindex.model.map import apply_sublinear_tf
from sdrindex.query import text_vectors
from sdrindex.query.corpus_stats import PUNCTUATION_ID
from sdrindex.query.ngrams import match_ngram, parse_ngram
from sdrindex.query.snapshot import Snapshot
from sdrindex.query.text_vectors import TextVectors, compute_idf, extract_words, vectorise_word_lists
from sdrindex.store import articles, maps, postings, words
from sdrindex.store.tokens import load_token_ids
from sdrindex.text.tokeniser import Tokeniser

# Query terms.
MAX_TERMS = 48  # the rest of a long query counts only through its dense vector
INFLECTION_WEIGHT = 0.8  # of "rivers" in a search for "river"
PHRASE_WEIGHT = 0.3  # low, because a phrase's words are terms too
MAX_WILDCARD_WORDS = 8  # by which a prefix is replaced among the terms
_PREFIX = re.compile(r"(?<![\w*])(\w+)\*(?![\w*])")  # excludes Markdown's *emphasis*
_QUOTATION = re.compile(r'(?:(?<!\d)"|[“„«])([^"“”„«»]*)["”“»]')  # a " after a digit means inches

# Retrieval.
POSTINGS_BUDGET = 10_000
MAX_UNREAD_WEIGHT = 0.5  # the share of the query's weight that the budget may leave unread
MIN_PROBED_CLUSTERS = 4
DOCUMENTS_PER_CLUSTER = 40
MAX_TITLES_READ = 2_000
MAX_TITLES_COMPARED = 100  # the best and shortest of those read, which are tokenised
MIN_TITLE_COVERAGE = 0.3  # share of the query's weight
_POSTINGS_PER_PROBE = 4  # postings that a sequential scan reads in the time of one look-up
_DOCUMENT_BATCH_SIZE = 20_000

# Scoring.
BM25_K1, BM25_B = 1.5, 0.75
TITLE_TF_IN_OPENING, TITLE_TF_ELSEWHERE = 2.0, 0.5  # occurrences that a title's word adds to a document
TITLE_MATCH_WEIGHT = 1.0  # for a title that equals the query
OPENING_BOOST = 1.25  # a first paragraph says what its article is about
COVERAGE_WEIGHT = 0.5  # for each term's best match among the article's candidates
ARTICLE_BM25_WEIGHT = 0.2  # for BM25 over the article's candidates together
ARTICLE_LENGTH = 4  # the relative length assumed for that, in documents
MIN_RELATIVE_LENGTH = 0.6  # a heading inside an article is short, but no better a match for that
ALL_WORDS_BONUS = 0.3  # for containing every word of the query

type ValuesById = tuple[np.ndarray, np.ndarray]  # ascending ids, and a value for each
type QuotedPhrase = tuple[str, ...]  # tokens, with stop words but without punctuation; a prefix ends with *


class SearchTerm(NamedTuple):
    """A stem or phrase to search for, with its inflections in the corpus."""

    stem: str  # for a phrase, the phrase itself
    weight: float  # includes its inverse document frequency
    inflections: list[words.InflectionRow]
    inflection_weights: list[float]  # of one occurrence of each inflection
    title_article_ids: np.ndarray  # the articles whose titles contain it, ascending

    @property
    def posting_count(self) -> int:
        """The total length of its inflections' posting lists."""
        return sum(inflection.doc_count for inflection in self.inflections)


class SearchQuery(NamedTuple):
    """A query's words in their order, its weighted terms, and its one-row vectors."""

    words: list[str]
    terms: list[SearchTerm]
    vectors: TextVectors


class ScoredCandidates(NamedTuple):
    """Candidate documents with their first-pass scores. Every array has one entry per document."""

    doc_ids: np.ndarray
    features: articles.DocumentFeatures
    scores: np.ndarray  # scaled to a maximum of 1
    title_scores: np.ndarray  # the bonus for a title that resembles the whole query


def build_query(snapshot: Snapshot, tokens: Sequence[str]) -> SearchQuery:
    """Return the query for `tokens`, with terms for the top words and phrases whose stem is in a document or title."""
    ngrams = vectorise_word_lists(snapshot, [list(text_vectors.generate_ngrams(snapshot, tokens))])
    is_phrase, is_stored = np.array([" " in ngram for ngram in ngrams.words], bool), ngrams.doc_counts > 0
    tf = apply_sublinear_tf(ngrams.counts).data * np.where(is_phrase, PHRASE_WEIGHT, 1)
    # Words that the corpus lacks come last, as it usually lacks their other inflections too.
    priorities = np.where(is_stored, tf * compute_idf(snapshot, ngrams.doc_counts), 0)
    eligible = np.flatnonzero(is_stored | ~is_phrase)
    tf_by_stem: dict[str, float] = {}
    for index in eligible[argsort_top_k(priorities[eligible], MAX_TERMS)].tolist():
        stem = ngrams.stored_stems[index] or snapshot.tokeniser.stem(ngrams.words[index])
        tf_by_stem[stem] = tf_by_stem.get(stem, 0) + float(tf[index])
    typed_words, query_words = set(ngrams.words), list(filter(snapshot.tokeniser.is_word, tokens))
    terms = [build_term(snapshot, stem, weight, typed_words) for stem, weight in tf_by_stem.items()]
    terms = [term for term in terms if term.inflections or len(term.title_article_ids)]
    return SearchQuery(query_words, terms, vectorise_word_lists(snapshot, [query_words]))


def build_term(snapshot: Snapshot, stem: str, weight: float, typed_words: Collection[str] = ()) -> SearchTerm:
    """Return the term for `stem`, weighted `weight` × IDF. With `typed_words`, favour those and search titles too."""
    inflections, doc_count = words.get_inflections(snapshot.connection, stem), text_vectors.get_document_count(snapshot)
    untyped_weight = INFLECTION_WEIGHT if any(row.word in typed_words for row in inflections) else 1.0
    weights = [1.0 if row.word in typed_words else untyped_weight for row in inflections]
    article_ids = articles.get_title_postings(snapshot.connection, stem)[0] if typed_words else np.empty(0, np.int64)
    # The expected number of documents with any inflection, if the inflections occur independently.
    stem_doc_count = doc_count * (1 - np.prod([1 - row.doc_count / doc_count for row in inflections]))
    idf = float(compute_idf(snapshot, np.maximum(stem_doc_count, len(article_ids))))
    return SearchTerm(stem, weight * idf, inflections, weights, article_ids)


def parse_quoted_phrases(snapshot: Snapshot, text: str) -> list[QuotedPhrase]:
    """Return the distinct phrases that `text` has in quotation marks."""

    def parse_phrase(part: str) -> QuotedPhrase:
        if snapshot.tokeniser.settings.pretokenized or not _PREFIX.search(part):
            return _tokenise_phrase(snapshot, part)
        return tuple(item.token + "*" * item.is_prefix for item in parse_ngram(snapshot, part) if item.token)

    return list(dict.fromkeys(filter(None, map(parse_phrase, _QUOTATION.findall(text)))))


def expand_wildcards(snapshot: Snapshot, text: str) -> str:
    """Replace each `prefix*` in `text` by the MAX_WILDCARD_WORDS most frequent words that start with it, if any do."""

    def list_words(match: re.Match[str]) -> str:
        ids = words.get_ids_by_prefix(snapshot.connection, snapshot.tokeniser.normalise_spelling(match[1]))
        rows = words.get_rows_by_id(snapshot.connection, np.sort(ids))
        ranked = sorted(zip((-rows.counts.astype(np.int64)).tolist(), rows.words, strict=True))
        return ", ".join(word for _, word in ranked[:MAX_WILDCARD_WORDS]) or match[1]

    return text if snapshot.tokeniser.settings.pretokenized else _PREFIX.sub(list_words, text)


def is_prefix_token(tokeniser: Tokeniser, token: str) -> bool:
    """Return whether `token` of a QuotedPhrase stands for every word that starts with it."""
    return token.endswith("*") and not tokeniser.settings.pretokenized


def count_quoted_phrases(snapshot: Snapshot, phrases: list[QuotedPhrase], doc_mask: np.ndarray | None) -> np.ndarray:
    """Return the total occurrences of `phrases` by doc id: 0 for a document that lacks one or is outside `doc_mask`."""
    totals = np.zeros(articles.get_next_id(snapshot.connection, "documents"), np.int64)
    mask = np.ones(len(totals), bool) if doc_mask is None else doc_mask
    # Phrases of stop words have no postings to narrow the scan, so they come last.
    for phrase in sorted(phrases, key=lambda phrase: not any(map(snapshot.tokeniser.is_word, phrase))):
        doc_ids = np.append(_find_phrase_in_documents(snapshot, phrase, mask), _find_phrase_in_titles(snapshot, phrase))
        counts = np.bincount(doc_ids, minlength=len(totals))
        totals += counts
        if not (mask := mask & (counts > 0)).any():
            break
    return np.where(mask, totals, 0)


def _tokenise_phrase(snapshot: Snapshot, text: str) -> QuotedPhrase:
    """Return the tokens of `text` with stop words, but without punctuation."""
    return tuple(filter(None, text_vectors.tokenise_text(snapshot, text, strip=False)))


def _find_phrase_in_documents(snapshot: Snapshot, phrase: QuotedPhrase, doc_mask: np.ndarray) -> np.ndarray:
    """Return one doc id per occurrence of `phrase`, ignoring punctuation, in the documents of `doc_mask`."""
    connection = snapshot.connection
    prefixes = {token for token in phrase if is_prefix_token(snapshot.tokeniser, token)}
    word_rows = words.get_rows_by_word(connection, sorted(set(filter(snapshot.tokeniser.is_word, phrase)) - prefixes))
    if not word_rows.doc_counts.all():
        return np.empty(0, np.int64)
    word_ids = word_rows.ids[np.argsort(word_rows.doc_counts)].tolist()  # rarest first
    doc_ids = (
        postings.get_word_postings(connection, word_ids[0])[0] if word_ids else articles.get_document_ids(connection)
    )
    doc_ids = doc_ids[doc_mask[doc_ids]]
    for word_id in word_ids[1:]:
        doc_ids = postings.get_word_postings_in_documents(connection, word_id, doc_ids)[0]
    id_by_token: dict[str, int | np.ndarray] = {t: id_ for id_, t in enumerate(snapshot.tokeniser.reserved_tokens)}
    for prefix in prefixes:
        id_by_token[prefix] = ids = parse_ngram(snapshot, prefix)[0].ids
        if (ids >= len(snapshot.tokeniser.reserved_tokens)).all():  # stop words have no postings
            doc_ids = np.intersect1d(doc_ids, postings.get_documents_with_words(connection, ids))
    id_by_token.update(zip(word_rows.words, word_rows.ids.tolist(), strict=True))
    ngram, matches = [id_by_token[token] for token in phrase], []
    for batch in np.split(doc_ids, range(_DOCUMENT_BATCH_SIZE, len(doc_ids), _DOCUMENT_BATCH_SIZE)):
        tokens = load_token_ids(connection, batch)
        matches.append(batch[match_ngram(tokens.filter_entries(tokens.indices != PUNCTUATION_ID), ngram)[1]])
    return np.concatenate(matches)


def _find_phrase_in_titles(snapshot: Snapshot, phrase: QuotedPhrase) -> np.ndarray:
    """Return the id of the first document of each article whose title contains `phrase`."""
    if stems := vectorise_word_lists(snapshot, [list(filter(snapshot.tokeniser.is_word, phrase))]).stems:
        ids = reduce(np.intersect1d, (articles.get_title_postings(snapshot.connection, stem)[0] for stem in stems))
        titles = list(zip(ids.tolist(), articles.get_article_names(snapshot.connection, ids).titles, strict=True))
    else:
        titles = list(articles.iter_titles(snapshot.connection))
    substring = f" {' '.join(phrase)} "
    matches = [id_ for id_, title in titles if substring in f" {' '.join(_tokenise_phrase(snapshot, title or ''))} "]
    return articles.get_first_document_ids(snapshot.connection, np.array(matches, np.int64))


class CandidateRetriever:
    """Reads rare terms' whole posting lists, and probes the others. Returns only doc ids in `doc_mask`, if given."""

    def __init__(self, snapshot: Snapshot, doc_mask: np.ndarray | None) -> None:
        self._connection, self._doc_mask = snapshot.connection, doc_mask
        self._postings_cache: dict[tuple[object, ...], ValuesById] = {}

    def retrieve_by_terms(self, terms: list[SearchTerm], top_k: int) -> np.ndarray:
        """Return the `top_k` doc ids by BM25 over the rarest `terms`; fewer only if no more contain any term."""
        unread_weight = total_weight = sum(term.weight for term in terms)
        posting_count, longest_list, read_terms = 0, 0, []
        for term in sorted(terms, key=lambda term: term.posting_count):
            posting_count += term.posting_count
            has_enough = unread_weight <= MAX_UNREAD_WEIGHT * total_weight and longest_list >= top_k
            if has_enough and posting_count > POSTINGS_BUDGET:
                break
            read_terms.append(term)
            unread_weight -= term.weight
            longest_list = max(longest_list, len(self._get_postings(term)[0]))
        doc_ids, scores = self.score_rare_terms(read_terms, posting_count)
        return np.asarray(doc_ids[argsort_top_k(scores, top_k)])

    def score_rare_terms(self, terms: list[SearchTerm], max_postings: int) -> ValuesById:
        """Return doc ids and their BM25 scores over the rarest `terms` that have at most `max_postings` in total."""
        terms = sorted(terms, key=lambda term: term.posting_count)
        term_scores = []
        for term in terms[: np.searchsorted(np.cumsum([term.posting_count for term in terms]), max_postings, "right")]:
            doc_ids, counts = self._get_postings(term)
            term_scores.append((doc_ids, term.weight * compute_bm25_tf(counts)))
        return _sum_by_id(term_scores)

    def retrieve_by_clusters(self, cluster_scores: np.ndarray, min_count: int) -> np.ndarray:
        """Return central doc ids of the clusters with the best positive scores: `min_count` or more, if possible."""
        doc_ids, limit = np.empty(0, np.int64), DOCUMENTS_PER_CLUSTER if self._doc_mask is None else -1
        for rank, cluster in enumerate(takewhile(lambda id_: cluster_scores[id_] > 0, argsort_top_k(cluster_scores))):
            if rank >= MIN_PROBED_CLUSTERS and len(doc_ids) >= min_count:
                break
            central_ids = maps.get_central_document_ids(self._connection, int(cluster), limit)
            doc_ids = np.append(doc_ids, central_ids[self.is_allowed(central_ids)][:DOCUMENTS_PER_CLUSTER])
        return doc_ids

    def count_terms(self, terms: list[SearchTerm], doc_ids: np.ndarray) -> np.ndarray:
        """Return the documents × terms matrix of weighted occurrence counts, for the ascending `doc_ids`."""
        counts = np.zeros((len(doc_ids), len(terms)))
        for column, term in enumerate(terms):
            cached = self._postings_cache.get((term.stem, *term.inflection_weights))
            counts[:, column] = look_up_values(doc_ids, *(cached or self._read_counts(term, doc_ids)))
        return counts

    def is_allowed(self, doc_ids: np.ndarray) -> np.ndarray:
        """Return, for each of `doc_ids`, whether it is in the retriever's `doc_mask`."""
        return np.ones(len(doc_ids), bool) if self._doc_mask is None else np.asarray(self._doc_mask[doc_ids])

    def _get_postings(self, term: SearchTerm) -> ValuesById:
        """Return the cached weighted counts of `term` in all allowed documents."""
        if (key := (term.stem, *term.inflection_weights)) not in self._postings_cache:
            doc_ids, counts = self._read_counts(term)
            is_allowed = self.is_allowed(doc_ids)
            self._postings_cache[key] = doc_ids[is_allowed], counts[is_allowed]
        return self._postings_cache[key]

    def _read_counts(self, term: SearchTerm, required_ids: np.ndarray | None = None) -> ValuesById:
        """Read the weighted counts of `term` in all documents, or at least in the documents `required_ids`."""
        lists = []
        for inflection, weight in zip(term.inflections, term.inflection_weights, strict=True):
            if required_ids is None or inflection.doc_count <= _POSTINGS_PER_PROBE * len(required_ids):
                doc_ids, counts = postings.get_word_postings(self._connection, inflection.id)
            else:
                doc_ids, counts = postings.get_word_postings_in_documents(self._connection, inflection.id, required_ids)
            lists.append((doc_ids, counts * weight))
        return lists[0] if len(lists) == 1 else _sum_by_id(lists)


def match_titles(snapshot: Snapshot, terms: list[SearchTerm], allowed_ids: np.ndarray | None, top_k: int) -> ValuesById:
    """Return the ids of the allowed articles whose titles best match `terms`, and each title's similarity, 0 to 1."""
    terms = [term for term in terms if " " not in term.stem]
    id_lists, weights = [term.title_article_ids for term in terms], [term.weight for term in terms]
    article_ids, inverse = np.unique(np.concatenate([np.empty(0, np.int64), *id_lists]), return_inverse=True)
    coverage = np.bincount(inverse, np.repeat(weights, list(map(len, id_lists)))) / sum(weights)
    rows = np.arange(len(article_ids)) if allowed_ids is None else np.flatnonzero(np.isin(article_ids, allowed_ids))
    rows = rows[argsort_top_k(coverage[rows], max(top_k, MAX_TITLES_READ))]
    # A title that covers little of the query does not resemble it, however short it is.
    rows = rows[: max(top_k, np.count_nonzero(coverage[rows] >= MIN_TITLE_COVERAGE))]
    titles = [title or "" for title in articles.get_article_names(snapshot.connection, article_ids[rows]).titles]
    best = np.lexsort((list(map(len, titles)), -coverage[rows]))[: max(top_k, MAX_TITLES_COMPARED)]
    rows, title_lengths = rows[best], np.array([len(set(extract_words(snapshot, titles[index]))) for index in best])
    shared_counts = np.bincount(inverse)[rows]
    similarities = coverage[rows] * shared_counts / np.maximum(title_lengths, shared_counts)
    return np.sort(article_ids[rows]), similarities[np.argsort(rows)]


def score_candidates(
    snapshot: Snapshot, retriever: CandidateRetriever, terms: list[SearchTerm], doc_ids: np.ndarray, titles: ValuesById
) -> ScoredCandidates:
    """Score the ascending `doc_ids` by BM25F (Robertson, Zaragoza and Taylor, 2004), plus their articles' scores.

    The title is the second field. `titles` is the result of `match_titles`.
    """
    features = articles.get_document_features(snapshot.connection, doc_ids)
    counts, weights = retriever.count_terms(terms, doc_ids), np.array([term.weight for term in terms])
    in_title, is_opening = np.zeros_like(counts), features.positions == 0
    for column, term in enumerate(terms):
        in_title[:, column] = look_up_values(features.article_ids, term.title_article_ids, 1.0)
    # A title that is stored in place of a missing text counts once, as that text.
    title_only = articles.filter_title_only_documents(snapshot.connection, doc_ids[is_opening & in_title.any(axis=1)])
    in_title[np.isin(doc_ids, title_only)] = 0
    counts += in_title * np.where(is_opening, TITLE_TF_IN_OPENING, TITLE_TF_ELSEWHERE)[:, None]
    lengths = np.maximum(compute_relative_lengths(features.token_counts), ~is_opening * MIN_RELATIVE_LENGTH)
    tf = compute_bm25_tf(counts, lengths[:, None])
    scores = tf @ weights * np.where(is_opening, OPENING_BOOST, 1)

    order = np.argsort(features.article_ids, kind="stable")
    _, starts, article_indices = np.unique(features.article_ids[order], return_index=True, return_inverse=True)
    max_tf = np.maximum.reduceat(tf[order], starts)
    article_tf = compute_bm25_tf(np.add.reduceat(counts[order], starts), ARTICLE_LENGTH)
    scores[order] += ((COVERAGE_WEIGHT * max_tf + ARTICLE_BM25_WEIGHT * article_tf) @ weights)[article_indices]

    word_weights = weights * [" " not in term.stem for term in terms]
    word_coverage = (counts > 0) @ word_weights / max(word_weights.sum(), 1e-9)
    scores = normalise_by_max(normalise_by_max(scores) + ALL_WORDS_BONUS * word_coverage**2)
    title_similarities = look_up_values(features.article_ids, *titles) * in_title.any(axis=1)
    return ScoredCandidates(doc_ids, features, scores, TITLE_MATCH_WEIGHT * title_similarities**2)


def compute_bm25_tf(counts: np.ndarray, relative_lengths: np.ndarray | float = 1) -> np.ndarray:
    """Return BM25's saturated term frequency (Robertson and Zaragoza, 2009) of `counts`, from 0 to 1."""
    return np.asarray(counts / (counts + BM25_K1 * (1 - BM25_B + BM25_B * relative_lengths)))


def compute_relative_lengths(lengths: np.ndarray) -> np.ndarray:
    """Divide `lengths` by their mean, or by 1 if that is larger."""
    return np.asarray(lengths / max(float(lengths.mean()), 1))


def normalise_by_max(scores: np.ndarray) -> np.ndarray:
    """Scale `scores` to a maximum of 1. All zeros stay zeros."""
    return np.asarray(scores / max(float(scores.max(initial=0)), 1e-9))


def look_up_values(query_ids: np.ndarray, sorted_ids: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """Return, for each of `query_ids`, the entry of `values` at its index in `sorted_ids`, or 0 if it is absent."""
    if not len(sorted_ids):
        return np.zeros(len(query_ids))
    indices = np.searchsorted(sorted_ids, query_ids).clip(max=len(sorted_ids) - 1)
    matched_values = values[indices] if isinstance(values, np.ndarray) else values
    return np.where(sorted_ids[indices] == query_ids, matched_values, 0.0)


def _sum_by_id(lists: list[ValuesById]) -> ValuesById:
    """Merge `lists`, and add up the values of each id."""
    ids, values = map(np.concatenate, zip((np.empty(0, np.int64), np.empty(0)), *lists, strict=True))
    order = np.argsort(ids, kind="stable")  # which merges sorted runs in linear time
    starts = np.flatnonzero(np.diff(ids[order], prepend=-1))
    return ids[order[starts]], np.add.reduceat(values[order], starts)
