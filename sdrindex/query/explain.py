"""Explaining a fingerprint: its bits grouped into topics, and the reason for a single bit.

A bit means that the word's profile is similar to a cluster. The word need not occur in that cluster's documents.
"""

from dataclasses import field
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from sdrindex.arrays import argsort_top_k, count_row_entries, normalise_l2
from sdrindex.errors import QueryError
from sdrindex.fingerprint import Fingerprint
from sdrindex.model.labels import select_distinct_words
from sdrindex.query import examples
from sdrindex.query.contexts import find_documents_with, get_query_key
from sdrindex.query.examples import ExampleParagraph, argsort_positive, load_examples
from sdrindex.query.neighbours import get_query_profile
from sdrindex.query.ranking import InflectionMatcher
from sdrindex.query.rows import ResultRow
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.query.text_vectors import get_document_count
from sdrindex.store import fingerprints, maps, tokens, words

MAX_LINKAGE_SIZE = 400  # clusters; linkage takes cubic time
MIN_TOPIC_COSINE = 0.35  # the minimum mean cosine between the centroids of one topic
_SHARED_BIT_BOOST = 1.25  # for a paragraph whose cluster is one of the shared bits
_CELL_SAMPLE_SIZE = 500  # the most central documents of a cell
_SIMILARITY_EXPONENT = 2  # so that many weakly related words do not outweigh a few strongly related ones


class FingerprintTopic(ResultRow):
    """A group of a fingerprint's bits whose clusters are similar."""

    label: str
    bits: list[int]  # ascending
    paragraphs: list[ExampleParagraph]
    guessed: list[str] = field(kw_only=True)  # the query's words that were answered from their spelling


class LitCells(NamedTuple):
    """A word's bits, partitioned by whether the word occurs in their clusters."""

    occurs: list[int]  # the bits whose clusters contain the word, ascending
    paragraphs: list[int]  # for each of those bits, the paragraphs that contain it
    fits: list[int]  # the other bits, ascending


class CellWord(NamedTuple):
    """A word of a cell that contributes to the cell's similarity to the query."""

    word: str
    likeness: float  # the cosine of its profile with the query's
    paragraphs: int  # sampled paragraphs of the cell that contain it


class WhyLit(NamedTuple):
    """The words and paragraphs that relate one cell to a query."""

    cell: int
    label: str
    lit: bool  # whether the cell is one of the query's bits
    paragraph_count: int  # paragraphs in the cell
    occurrences: int  # those that contain the query
    words: list[CellWord]  # largest contribution first
    paragraphs: list[ExampleParagraph]  # those that contain the query, then those with the most of `words`


def explain_fingerprint(
    snapshot: Snapshot, a: Fingerprint, b: Fingerprint | None, topn: int, example_count: int
) -> list[FingerprintTopic]:
    """Group the bits of `a`, or those that it shares with `b`, into at most `topn` topics, strongest first."""
    check_result_count(topn, "topics")
    query, terms = (a, [a]) if b is None else (a & b, [a, b])
    bits, map_ = query.bits, snapshot.map
    if not len(bits):
        return []
    cluster_profiles = normalise_l2(map_["topics"][bits])
    similarities = np.min([cluster_profiles @ get_query_profile(snapshot, term) for term in terms], axis=0)
    matches = examples.sample_matching_documents(snapshot, query.words)
    # A bit weighs more if the words occur in its cluster, so that topics form around paragraphs that contain them.
    coverage = matches.distinct_word_counts / matches.distinct_word_counts.max(initial=1)
    support = np.bincount(matches.cluster_ids, coverage**3, map_.cluster_count)[bits]
    weights = similarities.clip(0.01) * (0.25 + np.log1p(support))

    centroids, heaviest = normalise_l2(map_["centroids"][bits]), argsort_positive(weights, MAX_LINKAGE_SIZE)
    groups = cluster_average_linkage(centroids[heaviest], weights[heaviest], MIN_TOPIC_COSINE)[:topn]
    topic_centroids = normalise_l2((groups * weights[heaviest]) @ centroids[heaviest])
    cosines = centroids @ topic_centroids.T
    bit_topics, shared_examples = cosines.argmax(axis=1), None
    if b is not None and example_count:
        shared_examples = _select_shared_examples(snapshot, a, b, topic_centroids, bit_topics, example_count)

    topics = []
    for topic in sorted(np.unique(bit_topics), key=lambda topic: -weights[bit_topics == topic].sum()):
        mask, cluster_weights = bit_topics == topic, np.zeros(map_.cluster_count)
        cluster_weights[bits[mask]] = weights[mask] * cosines[mask, topic].clip(0.01)
        if shared_examples is None:
            paragraphs = examples.select_cluster_examples(snapshot, matches, cluster_weights, example_count)
        else:
            paragraphs = shared_examples[topic]
        label = examples.label_clusters(snapshot, bits[mask], cluster_weights[bits[mask]])
        topics.append(FingerprintTopic(label, bits[mask].tolist(), paragraphs, guessed=list(query.guessed)))
    return topics


def cluster_average_linkage(vectors: np.ndarray, weights: np.ndarray, min_cosine: float) -> np.ndarray:
    """Merge the unit `vectors` by weighted average linkage, while two groups have a mean cosine above `min_cosine`.

    Returns a (group, vector) mask, heaviest group first. scipy would take longer to import than this takes to run.
    """
    linkage = vectors @ vectors.T
    np.fill_diagonal(linkage, -np.inf)
    labels, totals = np.arange(len(vectors)), weights.astype(np.float64)
    while linkage.flat[closest := int(linkage.argmax())] > min_cosine:
        target, source = divmod(closest, len(linkage))
        fraction = totals[target] / (totals[target] + totals[source])
        linkage[target] = linkage[:, target] = fraction * linkage[target] + (1 - fraction) * linkage[source]
        linkage[source] = linkage[:, source] = -np.inf
        totals[target] += totals[source]
        labels[labels == source] = target
    groups = np.unique(labels)
    return np.asarray(labels == groups[argsort_top_k(totals[groups]), None])


def _select_shared_examples(
    snapshot: Snapshot, a: Fingerprint, b: Fingerprint, topic_centroids: np.ndarray, bit_topics: np.ndarray, count: int
) -> list[list[ExampleParagraph]]:
    """Return up to `count` paragraphs per topic: those with both `a` and `b`, then those with each, alternately.

    `bit_topics` has the index into `topic_centroids` of each bit of `a & b`.
    """
    # A shared bit's cluster often contains neither word, so every cluster near a topic is assigned to it too.
    bits, cosines = (a & b).bits, normalise_l2(snapshot.map["centroids"]) @ topic_centroids.T
    cluster_topics = np.where(cosines.max(axis=1) >= MIN_TOPIC_COSINE, cosines.argmax(axis=1), -1)
    cluster_topics[bits] = bit_topics
    all_weights = cosines[np.arange(len(cosines)), cluster_topics].clip(0.01)
    all_weights[bits] *= _SHARED_BIT_BOOST
    term_matches = [examples.sample_matching_documents(snapshot, term.words) for term in (a, b)]
    ids_a, ids_b = (examples.find_documents_with_any(snapshot, term.words) for term in (a, b))
    both = maps.get_assigned_documents(snapshot.connection, examples.subsample_evenly(np.intersect1d(ids_a, ids_b)))
    examples_by_topic = []
    for topic in range(len(topic_centroids)):
        weights = np.where(cluster_topics == topic, all_weights, 0)
        rankings = [both.doc_ids[argsort_positive(weights[both.cluster_ids])]]
        rankings += [matches.doc_ids[matches.rank_documents(weights)] for matches in term_matches]
        paragraphs, with_a, with_b = (load_examples(snapshot, [doc_ids], count) for doc_ids in rankings)
        paragraphs += filter(None, chain.from_iterable(zip_longest(with_a, with_b)))
        examples_by_topic.append(list(dict.fromkeys(paragraphs))[:count])
    return examples_by_topic


def partition_lit_cells(snapshot: Snapshot, query: Fingerprint) -> LitCells:
    """Split the bits of `query` into those whose clusters have a document that contains it, and the others."""
    bits, cluster_ids = query.bits, _find_query_assignments(snapshot, query).cluster_ids
    counts = np.bincount(cluster_ids, minlength=snapshot.map.cluster_count)[bits]
    return LitCells(bits[counts > 0].tolist(), counts[counts > 0].tolist(), bits[counts == 0].tolist())


def explain_cell(snapshot: Snapshot, query: Fingerprint, cell: int, topn: int, example_count: int) -> WhyLit:
    """Return the `topn` words of the cluster `cell` that contribute most to its similarity to `query`, and examples."""
    check_result_count(topn, "words")
    if not 0 <= cell < snapshot.map.cluster_count:
        raise QueryError(f"there is no cluster {cell}: give one from 0 to {snapshot.map.cluster_count - 1}")
    connection, assigned = snapshot.connection, _find_query_assignments(snapshot, query)
    matching_ids = assigned.doc_ids[assigned.cluster_ids == cell]
    doc_ids = maps.get_central_document_ids(connection, cell, _CELL_SAMPLE_SIZE)
    token_ids = tokens.load_token_ids(connection, doc_ids)
    bags = count_row_entries(token_ids.filter_entries(token_ids.indices >= len(snapshot.tokeniser.reserved_tokens)))
    word_ids, inverse, cell_counts = np.unique(bags.indices, return_inverse=True, return_counts=True)
    rows = words.get_rows_by_id(connection, word_ids)
    profiles = normalise_l2(fingerprints.load_profiles(connection, word_ids, snapshot.map.dimensions))
    cosines = profiles @ get_query_profile(snapshot, query)
    # A centroid is a sum of word vectors, so a word contributes by its weight there and its similarity to the query.
    weights = np.sqrt(cell_counts) * np.log((get_document_count(snapshot) + 1) / rows.doc_counts.clip(1))
    weights *= cosines.clip(0) ** _SIMILARITY_EXPONENT
    index_by_word = {rows.words[index]: index for index in np.flatnonzero(weights > 0).tolist()}
    ranked = sorted(index_by_word.keys() - set(query.words), key=lambda word: (-weights[index_by_word[word]], word))
    top_words = select_distinct_words(ranked, topn, InflectionMatcher(snapshot, ()).format_stem_key)
    top_indices = [index_by_word[word] for word in top_words]

    top_weights = weights * np.isin(np.arange(len(word_ids)), top_indices)
    ranked_ids = doc_ids[argsort_top_k(np.bincount(bags.get_row_indices(), top_weights[inverse], len(doc_ids)))]
    tiers = [ranked_ids[np.isin(ranked_ids, matching_ids)], matching_ids, ranked_ids]
    return WhyLit(
        cell,
        maps.get_cluster_label(connection, cell),
        cell in query.bits,
        maps.count_cluster_documents(connection, cell),
        len(matching_ids),
        [CellWord(rows.words[index], float(cosines[index]), int(cell_counts[index])) for index in top_indices],
        load_examples(snapshot, tiers, example_count),
    )


def _find_query_assignments(snapshot: Snapshot, query: Fingerprint) -> maps.AssignedDocuments:
    """Return the documents that contain `query` (for an expression, any of its words), with their clusters."""
    snapshot.database.require_full_index(snapshot.connection, "see where a word occurs")
    key = get_query_key(query)
    doc_ids = find_documents_with(snapshot, key) if key else examples.find_documents_with_any(snapshot, query.words)
    return maps.get_assigned_documents(snapshot.connection, doc_ids)
