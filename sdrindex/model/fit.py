"""Fitting a whole map on a sample of the corpus. The result is a set of arrays; storing it is a separate step."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import (
    RaggedArray,
    allocate_aligned,
    count_row_entries,
    normalise_l2,
    quantise_with_shared_scale,
)
from sdrindex.errors import SettingsError, format_parameter
from sdrindex.memory import trim_heap
from sdrindex.model import clustering, extend, labels
from sdrindex.model.assignment import ClusterAssignments, TermWeighting, assign_clusters
from sdrindex.model.embedding import EmbeddingSpace, fit_embedding, fit_lsa
from sdrindex.model.fit_topics import TOPIC_MAX_PARAGRAPHS, extend_topics, fit_topics
from sdrindex.model.grid import extend_grid
from sdrindex.model.map import FittedMap, TextEmbedder, encode_json_array
from sdrindex.model.prior import PriorTable
from sdrindex.model.sampling import resolve_settings, sample_term_counts, shuffle_distinct_documents
from sdrindex.model.topics import partition_grid
from sdrindex.parallel import limit_blas_threads, map_row_chunks, run_in_background
from sdrindex.settings import FitSettings
from sdrindex.text.batch import TokenBatch
from sdrindex.text.phrases import Phrase, join_phrase, learn_phrases, mark_phrases, parse_phrases
from sdrindex.text.tokeniser import Tokeniser

_RIDGE = 0.2  # times the mean variance
_LABEL_DOCUMENTS, _LABEL_CANDIDATES = 16, 12  # per cluster
_FALLBACK_LABEL_TERMS = 5_000
_CLUSTERS_PER_TASK = 256


class FittedSample(NamedTuple):
    """A map's arrays, for `FittedMap.from_arrays`, with the sample that it was fitted on."""

    arrays: dict[str, np.ndarray]
    batch: TokenBatch  # with its phrases marked
    assignments: ClusterAssignments


def fit_map_arrays(
    batch: TokenBatch,
    tokeniser: Tokeniser,
    requested: FitSettings,
    estimator: Any = None,
    corpus_counts: np.ndarray | None = None,
    parent: extend.ParentMap | None = None,
    pretrained: PriorTable | None = None,
) -> FittedSample:
    """Fit a map on `batch` under the `requested` settings, as an extension of `parent` if that is given.

    `estimator` is an optional scikit-learn clusterer, and `pretrained` the optional prior.
    """
    if estimator is not None:
        requested = replace(requested, clusters=clustering.get_estimator_cluster_count(estimator))
    settings = resolve_settings(replace(requested, clusters=None) if parent else requested, batch, corpus_counts)
    if parent:
        settings = extend.inherit_sparsity(settings, requested, parent.map)
    phrases = select_phrases(batch, tokeniser, requested)
    if parent and requested.learn_phrases:
        phrases, batch = extend.inherit_phrases(batch, phrases, parent.map)
    else:
        batch = mark_phrases(batch, phrases)
    trim_heap()
    space = fit_embedding(batch, settings, parent.map if parent else None, pretrained)
    trim_heap()
    fitted = fit_from_embedding(batch, tokeniser, requested, settings, phrases, space, estimator, parent)
    trim_heap()
    return fitted


def select_phrases(batch: TokenBatch, tokeniser: Tokeniser, settings: FitSettings) -> list[Phrase]:
    """Return the phrases learned from `batch` and those in `settings.phrases`, sorted, one for each spelling."""
    phrases = [*(learn_phrases(batch) if settings.learn_phrases else []), *parse_phrases(settings.phrases, tokeniser)]
    return sorted({join_phrase(phrase): phrase for phrase in phrases}.values())


def fit_from_embedding(
    batch: TokenBatch,
    tokeniser: Tokeniser,
    requested: FitSettings,
    settings: FitSettings,
    phrases: Sequence[Phrase],
    space: EmbeddingSpace,
    estimator: Any = None,
    parent: extend.ParentMap | None = None,
) -> FittedSample:
    """Complete a map whose embedding is `space`: fit its LSA, clusters, labels, topics and regions on `batch`."""
    terms = json.loads(space.arrays["terms"].tobytes())
    with run_in_background(partial(fit_lsa, batch, terms, tokeniser.stem, settings.seed)) as lsa:
        if parent:
            centroids = extend.extend_centroids(batch, space, settings, parent, may_add_clusters=not requested.clusters)
        else:
            centroids = clustering.fit_centroids(
                embed_training_documents(batch, space, settings, estimator), settings, estimator
            )
    metadata = space.metadata | {"wording_axes": len(lsa.result()["stem_mean"])}
    if parent:
        metadata |= extend.get_lineage_metadata(parent.map) | {"positioned": True}
    if estimator is not None:
        sparsity = requested.sparsity or resolve_settings(replace(requested, clusters=len(centroids)), batch).sparsity
        settings = replace(settings, sparsity=sparsity)
        metadata["estimator"] = type(estimator).__name__
    trim_heap()
    cluster_arrays, scales = _quantise_clusters(centroids, settings.method, space, parent)
    metadata |= scales | {
        "asked": asdict(requested),
        "settings": asdict(replace(settings, clusters=len(centroids), dimensions=centroids.shape[1])),
        "tokeniser": asdict(tokeniser.settings),
        "tokeniser_version": tokeniser.version,
        "probes": extend.get_probe_count(settings) if parent else clustering.ASSIGNMENT_PROBES[settings.method],
        "outlined": True,
    }
    arrays = space.arrays | lsa.result() | cluster_arrays
    if parent:
        arrays["positions"] = extend_grid(centroids, parent.map.positions, settings.seed)
    arrays |= {"about": encode_json_array(metadata), "phrases": encode_json_array(phrases)}
    trim_heap()
    assignments = assign_clusters(FittedMap("", arrays.__getitem__), batch)
    is_assigned = assignments.clusters >= 0
    sizes = np.bincount(assignments.clusters[is_assigned], batch.document_word_counts[is_assigned], len(centroids))
    arrays["shares"] = sizes / max(sizes.sum(), 1)
    trim_heap()
    label_task = partial(
        label_clusters, batch, space.term_weighting, assignments, terms, arrays["term_table"], centroids
    )
    with run_in_background(label_task) as cluster_labels:
        arrays |= _fit_topics_and_regions(FittedMap("", arrays.__getitem__), batch, assignments.clusters, parent)
    arrays["labels"] = encode_json_array(cluster_labels.result())
    return FittedSample(arrays, batch, assignments)


def replace_map_settings(arrays: dict[str, np.ndarray], requested: FitSettings, settings: FitSettings) -> FittedMap:
    """Return the map of `arrays` under other settings, which may differ only in which words and bits are kept."""
    metadata = json.loads(arrays["about"].tobytes())
    settings = replace(settings, dimensions=metadata["settings"]["dimensions"])
    metadata |= {"asked": asdict(requested), "settings": asdict(settings)}
    return FittedMap.from_arrays(arrays | {"about": encode_json_array(metadata)})


def embed_training_documents(
    batch: TokenBatch, space: EmbeddingSpace, settings: FitSettings, estimator: Any = None
) -> np.ndarray:
    """Return the int8 vectors of a shuffled sample of the distinct long documents of `batch`, to be clustered."""
    assert settings.clusters and settings.min_length is not None
    remaining = shuffle_distinct_documents(batch, settings.min_length, settings.seed)
    max_size = max(clustering.MIN_SAMPLE_SIZE, settings.clusters * (10 if settings.method == "profile" else 40))
    if estimator is not None and clustering.get_estimator_cluster_count(estimator) is None:
        max_size = clustering.MIN_SAMPLE_SIZE  # such clusterers mostly take quadratic time or memory
    table = space.arrays["term_table"]
    vectors, size = allocate_aligned((min(max_size, len(remaining)), table.shape[1]), np.int8), 0

    while size < len(vectors) and len(remaining):
        documents, remaining = np.split(remaining, [len(vectors) - size])
        for rows in space.term_weighting.map_batches(batch, documents, space.embed_nonempty_rows):
            vectors[size : size + len(rows)], size = rows, size + len(rows)
    if size < settings.clusters and estimator is None:
        raise SettingsError(
            f"only {size:,} distinct paragraphs have a frequent word, too few for {settings.clusters:,} "
            f"clusters: lower {format_parameter('clusters')}, or ingest more text"
        )
    return vectors[:size]


@limit_blas_threads()
def _quantise_clusters(
    centroids: np.ndarray, method: str, space: EmbeddingSpace, parent: extend.ParentMap | None
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return (the map's int8 arrays that derive from the unit `centroids`, their scales as metadata)."""
    table, centroid_scale = quantise_with_shared_scale(centroids)
    list_centres, list_ids = clustering.build_ivf_lists(table)
    whitened = _whiten_centroids(centroids)
    directions = _contrast_centroids(centroids) if method == "profile" else whitened
    if parent and method == "profile":
        directions = extend.blend_directions(directions, space.arrays, parent.map)
    directions, scale = quantise_with_shared_scale(directions)
    arrays = {"centroids": table, "cells": list_centres, "cell_of": list_ids, "directions": directions}
    arrays["topics"] = quantise_with_shared_scale(whitened)[0]
    return arrays, {"centroid_scale": centroid_scale, "direction_scale": scale}


def _whiten_centroids(centroids: np.ndarray) -> np.ndarray:
    """Return `centroids` as unit rows made isotropic by ZCA, as profiles are."""
    rows = centroids - centroids.mean(axis=0)
    for _ in range(3):
        rows = normalise_l2(rows)
        variances, axes = np.linalg.eigh(rows.T @ rows)
        rows = rows @ ((axes / np.sqrt(np.maximum(variances, variances[-1] * 1e-4 + 1e-12))) @ axes.T)
    return normalise_l2(rows)


def _contrast_centroids(centroids: np.ndarray) -> np.ndarray:
    """Return each centroid's unit ridge discriminant, so that a word's bits do not all go to one broad topic."""
    rows = normalise_l2(centroids - centroids.mean(axis=0))
    scatter = (rows.T @ rows).astype(np.float64)
    scatter += np.eye(len(scatter)) * (_RIDGE * np.trace(scatter) / len(scatter) + 1e-12)
    return normalise_l2(rows @ np.linalg.inv(scatter).astype(np.float32))


def label_clusters(
    batch: TokenBatch,
    weighting: TermWeighting,
    assignments: ClusterAssignments,
    terms: list[str],
    term_table: np.ndarray,
    centroids: np.ndarray,
) -> list[str]:
    """Label each cluster with the `terms` that its most central documents share and that are rare elsewhere.

    `terms` come most frequent first. An empty cluster gets the frequent terms nearest to its centroid.
    """
    is_allowed = np.array([labels.is_label_word(term) for term in terms])
    order = np.lexsort((batch.digests, -assignments.closeness, assignments.clusters))
    ranked_members = RaggedArray(np.searchsorted(assignments.clusters[order], np.arange(len(centroids) + 1)), order)
    frequencies = np.bincount(
        weighting.term_numbers, batch.document_frequencies[: batch.first_phrase_id], len(terms) + 1
    )
    corpus_rates = (frequencies[1:] + 2) / len(batch)
    fallback_vectors = normalise_l2(term_table[:_FALLBACK_LABEL_TERMS])

    def label_chunk(clusters: slice) -> list[str]:
        members = ranked_members.slice_rows(clusters)
        ranks = np.arange(len(members.indices)) - members.indptr[members.get_row_indices()]
        members = members.filter_entries(ranks < _LABEL_DOCUMENTS)
        indptr, term_ids, _ = weighting.weight_terms(batch.documents.take_rows(members.indices))
        counts = count_row_entries(RaggedArray(indptr[members.indptr], term_ids).filter_entries(is_allowed[term_ids]))
        sizes = members.row_lengths
        counts = counts.filter_entries((counts.data > 1) | (sizes[counts.get_row_indices()] < 6))
        rows, chunk_labels = counts.get_row_indices(), []
        scores = labels.score_distinctiveness(counts.data, counts.data / sizes[rows] / corpus_rates[counts.indices])
        rankings = RaggedArray(counts.indptr, counts.indices[np.lexsort((-scores, rows))]).split_rows()
        for centroid, candidates in zip(centroids[clusters], rankings, strict=True):
            if not len(candidates):
                candidates = np.lexsort((-(fallback_vectors @ centroid), ~is_allowed[:_FALLBACK_LABEL_TERMS]))
            words = (terms[term_id] for term_id in candidates[:_LABEL_CANDIDATES].tolist())
            chunk_labels.append(", ".join(labels.select_distinct_words(words, labels.LABEL_WORD_COUNT)))
        return chunk_labels

    return [label for chunk in map_row_chunks(label_chunk, len(centroids), _CLUSTERS_PER_TASK) for label in chunk]


def _fit_topics_and_regions(
    map_: FittedMap, batch: TokenBatch, clusters: np.ndarray, parent: extend.ParentMap | None
) -> dict[str, np.ndarray]:
    """Return the map's arrays for micro-centroids and labelled regions. `clusters` has each document's, or -1."""
    embedder = TextEmbedder(map_)
    term_indices = embedder.get_term_indices(batch.words)
    documents, counts = sample_term_counts(batch, term_indices, TOPIC_MAX_PARAGRAPHS, map_.settings.seed)
    if parent:
        arrays = extend_topics(map_, batch, counts, parent.is_new[documents], parent.map)
    else:
        arrays = fit_topics(embedder, counts)
    regions = partition_grid(map_["centroids"], map_.grid_width, map_.positions)
    frequencies = np.zeros((regions.max() + 1, len(embedder.terms)), np.int32)
    labels.add_document_frequencies(frequencies, counts, np.append(regions, -1)[clusters[documents]])
    region_labels = labels.label_regions(
        frequencies, embedder.terms, Tokeniser(map_.tokeniser_settings, map_.tokeniser_version).stem
    )
    return arrays | {"regions": regions.astype(np.uint8), "region_labels": encode_json_array(region_labels)}
