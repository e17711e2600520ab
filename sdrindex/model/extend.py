"""Descendants of a map, in which every cluster keeps its id and its subject.

An extension has a new word space, fitted on the whole corpus. The parent's clusters are carried into that space, and
new clusters are fitted on the documents that arrived since. A pruned copy only lacks words that stopped occurring.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_norms, normalise_l2
from sdrindex.model import clustering
from sdrindex.model.assignment import CentroidIndex, embed_documents
from sdrindex.model.embedding import EmbeddingSpace
from sdrindex.model.map import FittedMap, encode_json_array
from sdrindex.model.sampling import SMALL_CORPUS_SPARSITY, shuffle_distinct_documents
from sdrindex.parallel import limit_blas_threads
from sdrindex.settings import FitSettings
from sdrindex.text.batch import TokenBatch
from sdrindex.text.phrases import Phrase, join_phrase, mark_phrases

MAX_EXTENDED_CLUSTERS = 128 * 128
_PER_TERM_ARRAYS = ("term_table", "term_weights", "term_stems", "topic_table", "topic_scales")
_DOCUMENTS_PER_NEW_CLUSTER = 10  # the sample that k-means gets
_EMERGING_RANK_RATIO = 3  # a term is emerging if its frequency rank is this many times better than in the parent
_MIN_EMERGING_SHARE = 0.1  # of a document's term weight, for it to count as being on a new subject
_REGRESSION_RIDGE = 0.05  # times the mean variance
_CORRECTION_PASSES, _CORRECTION_RATE, _TARGET_RETENTION = 3, 0.5, 0.99
_MIN_PROBES = 12
_PARENT_SCORE_FACTOR = 1.05  # so that old clusters win near ties against new ones on the same subject
_PARENT_DIRECTION_WEIGHT = 0.85  # more keeps more bits, and less follows the cluster's documents more closely


class ParentMap(NamedTuple):
    """The map that is being extended, with one entry per document of the sample that its child is fitted on."""

    map: FittedMap
    clusters: np.ndarray  # under `map`; -1 for an unassigned document
    is_new: np.ndarray  # whether the document arrived after `map` was fitted


def get_lineage_metadata(parent: FittedMap, keeps_space: bool = False) -> dict[str, Any]:
    """Return the metadata on the ancestors of a child of `parent`. `keeps_space` says that its profiles stay valid."""
    return {
        "ancestors": [*parent.ancestors.items(), (parent.id, parent.cluster_count)],
        "ancestor_bit_counts": parent.metadata.get("ancestor_bit_counts", {}) | {parent.id: parent.max_active_bits},
        "same_space_ids": [*parent.metadata.get("same_space_ids", ()), parent.id] if keeps_space else [],
    }


def inherit_sparsity(settings: FitSettings, requested: FitSettings, parent: FittedMap) -> FitSettings:
    """Keep the sparsity of `parent` where `settings` would lower it, since words would lose bits for that alone."""
    assert settings.sparsity and parent.settings.sparsity
    sparsity = max(settings.sparsity, min(parent.settings.sparsity, SMALL_CORPUS_SPARSITY))
    return settings if requested.sparsity else replace(settings, sparsity=sparsity)


def inherit_phrases(batch: TokenBatch, phrases: list[Phrase], parent: FittedMap) -> tuple[list[Phrase], TokenBatch]:
    """Return `phrases` plus those of `parent` that still occur, and `batch` with all of them marked."""
    own = {join_phrase(phrase): phrase for phrase in phrases}
    merged = {join_phrase(phrase): phrase for phrase in parent.phrases} | own
    batch = mark_phrases(batch, sorted(merged.values()))
    return sorted(merged[name] for name in {*own, *batch.words[batch.first_phrase_id :]}), batch


@limit_blas_threads()
def extend_centroids(
    batch: TokenBatch, space: EmbeddingSpace, settings: FitSettings, parent: ParentMap, may_add_clusters: bool
) -> np.ndarray:
    """Return unit centroids in `space`: those of the parent's clusters in their order, and then any new ones.

    A parent's cluster is the mean of the documents that it held when the parent was fitted. Later documents were
    forced into it, and would pull it away from its subject. A cluster with none left is mapped by regression.
    A few passes of corrections then win back the documents that would leave their cluster.
    """
    old_count = parent.map.cluster_count
    new_terms, old_terms = _get_shared_term_vectors(space.arrays, parent.map)
    mapped = parent.map["centroids"].astype(np.float32) @ _fit_ridge_regression(old_terms, new_terms)
    noise = np.random.default_rng(settings.seed).normal(0, 1e-6, mapped.shape)  # if the two share no term
    new_centroids = _fit_new_centroids(batch, space, settings, parent) if may_add_clusters else mapped[:0]
    centroids = np.vstack([normalise_l2(mapped + noise), new_centroids])

    documents = np.flatnonzero(~parent.is_new & (parent.clusters >= 0))
    clusters = parent.clusters[documents]
    sums = _sum_corrections(batch, space, documents, clusters, len(centroids), None)[0]
    # A cluster with no old document starts as if it had an average number, so that corrections move it as little.
    sums = np.where(sums.any(axis=1, keepdims=True), sums, centroids * compute_norms(sums[:old_count]).mean())
    for _ in range(_CORRECTION_PASSES if len(documents) else 0):
        index = clustering.build_centroid_index(centroids := normalise_l2(sums), get_probe_count(settings))
        corrections, lost_count = _sum_corrections(batch, space, documents, clusters, len(sums), index)
        if lost_count <= (1 - _TARGET_RETENTION) * len(documents):
            break
        centroids = normalise_l2(sums := sums + _CORRECTION_RATE * corrections)
    return centroids


def get_probe_count(settings: FitSettings) -> int:
    """Return how many IVF lists an extended map searches: more than a fresh one, as a miss moves an old document."""
    return max(clustering.ASSIGNMENT_PROBES[settings.method], _MIN_PROBES)


def _sum_corrections(
    batch: TokenBatch,
    space: EmbeddingSpace,
    documents: np.ndarray,
    clusters: np.ndarray,
    cluster_count: int,
    index: CentroidIndex | None,
) -> tuple[np.ndarray, int]:
    """Return (a perceptron's update for each centroid, the number of `documents` that `index` assigns wrongly).

    Such a document's unit vector is added to its entry of `clusters`, and subtracted from the cluster that took it.
    Without `index`, all are added.
    """

    def embed_and_assign(term_rows: RaggedArray) -> tuple[np.ndarray, np.ndarray]:
        vectors = embed_documents(term_rows, space.arrays["term_table"], space.arrays["document_mean"])
        return vectors, index.find_nearest(vectors)[0] if index else np.full(len(vectors), -1)

    sums = np.zeros((cluster_count, space.arrays["term_table"].shape[1]), np.float32)
    start = wrong_count = 0
    for vectors, nearest in space.term_weighting.map_batches(batch, documents, embed_and_assign):
        expected, start = clusters[start : start + len(vectors)], start + len(vectors)
        mask = (nearest != expected) & vectors.any(axis=1)
        sum_by_cluster = partial(clustering.sum_unit_rows, vectors[mask], compute_norms(vectors[mask]), cluster_count)
        sums += sum_by_cluster(expected[mask])
        sums -= sum_by_cluster(nearest[mask]) if index else 0
        wrong_count += int(mask.sum())
    return sums, wrong_count


def _fit_new_centroids(
    batch: TokenBatch, space: EmbeddingSpace, settings: FitSettings, parent: ParentMap
) -> np.ndarray:
    """Return k-means centroids of the new documents: as many as growth, or else their new subjects, call for.

    Growth brings the map up to `settings.clusters`, the size of a fresh fit. New subjects get their share of that
    size. One extension takes at most half of the ids that remain, so that later ones have some too.
    """
    assert settings.clusters and settings.min_length is not None
    old_count, table = parent.map.cluster_count, space.arrays["term_table"]
    documents = shuffle_distinct_documents(batch, settings.min_length, settings.seed)
    candidates = documents[parent.is_new[documents]]
    parent_ranks = _get_parent_term_indices(space.arrays, parent.map)
    is_emerging = (parent_ranks < 0) | (parent_ranks > _EMERGING_RANK_RATIO * np.arange(len(parent_ranks)))

    def compute_emerging_shares(term_rows: RaggedArray) -> np.ndarray:
        rows, weights = term_rows.get_row_indices(), term_rows.data
        emerging = np.bincount(rows, weights * is_emerging[term_rows.indices], term_rows.row_count)
        return np.asarray(emerging / (np.bincount(rows, weights, term_rows.row_count) + 1e-20))

    shares = np.concatenate([[], *space.term_weighting.map_batches(batch, candidates, compute_emerging_shares)])
    on_new_subjects = candidates[shares >= _MIN_EMERGING_SHARE]
    count = settings.clusters - old_count
    if (subject_count := settings.clusters * len(on_new_subjects) // len(documents)) > count:
        count, candidates = subject_count, on_new_subjects
    count = max(min(count, (MAX_EXTENDED_CLUSTERS - old_count + 1) // 2), 0)

    sample = candidates[: count * _DOCUMENTS_PER_NEW_CLUSTER]
    vectors = np.concatenate([table[:0], *space.term_weighting.map_batches(batch, sample, space.embed_nonempty_rows)])
    count = min(count, len(vectors) // 2)
    return clustering.fit_kmeans(vectors, count, settings.method) if count else normalise_l2(vectors[:0])


@limit_blas_threads()
def blend_directions(directions: np.ndarray, arrays: Mapping[str, np.ndarray], parent: FittedMap) -> np.ndarray:
    """Move the first unit `directions` towards those that give words the scores that they had under `parent`.

    Those are the parent's directions, mapped by a regression of terms' old vectors on their vectors in `arrays`.
    """
    transform = _fit_ridge_regression(*_get_shared_term_vectors(arrays, parent))
    inherited, own = normalise_l2(parent.directions @ transform.T), directions[: parent.cluster_count]
    blended = normalise_l2(_PARENT_DIRECTION_WEIGHT * inherited + (1 - _PARENT_DIRECTION_WEIGHT) * own)
    return np.vstack([blended * np.float32(_PARENT_SCORE_FACTOR), directions[parent.cluster_count :]])


def _get_parent_term_indices(arrays: Mapping[str, np.ndarray], parent: FittedMap) -> np.ndarray:
    """Return the index in the terms of `parent`, or -1, of each term of the map `arrays`."""
    return parent.get_word_indices("terms", FittedMap("", arrays.__getitem__).load_json("terms"))


def _get_shared_term_vectors(arrays: Mapping[str, np.ndarray], parent: FittedMap) -> tuple[np.ndarray, np.ndarray]:
    """Return (int8 vectors in the map `arrays`, int8 vectors in `parent`) of the terms that both have."""
    indices = _get_parent_term_indices(arrays, parent)
    return arrays["term_table"][indices >= 0], parent["term_table"][indices[indices >= 0]]


def _fit_ridge_regression(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the matrix W that best gives `targets = inputs @ W`, with the rows of both scaled to unit length."""
    gram, products = np.zeros((inputs.shape[1],) * 2), np.zeros((inputs.shape[1], targets.shape[1]))
    for start in range(0, len(inputs), 4_096):  # as floats, all rows at once would take 200 MB
        rows = normalise_l2(inputs[start : start + 4_096])
        gram += rows.T @ rows
        products += rows.T @ normalise_l2(targets[start : start + 4_096])
    gram += np.eye(len(gram)) * (_REGRESSION_RIDGE * np.trace(gram) / len(gram) + 1e-12)
    return np.linalg.solve(gram, products).astype(np.float32)


def list_map_words(arrays: Mapping[str, np.ndarray]) -> set[str]:
    """Return every word and phrase that the map `arrays` spells out. Labels are made of its terms."""
    map_ = FittedMap("", arrays.__getitem__)
    word_lists = (map_.load_json(name) for name in ("terms", "wide_words", "near_words") if name in arrays)
    return set(map(join_phrase, map_.phrases)).union(*map(partial(filter, None), word_lists))


def prune_map_arrays(arrays: Mapping[str, np.ndarray], removed_words: Set[str]) -> dict[str, np.ndarray]:
    """Return a child of the map `arrays` without `removed_words`. Text that lacks them is indexed exactly as before."""
    map_ = FittedMap.from_arrays(arrays)
    terms = map_.load_json("terms")
    is_kept = np.array([term not in removed_words for term in terms], bool)
    pruned = {name: arrays[name][is_kept] for name in _PER_TERM_ARRAYS if name in arrays}
    values = {
        "about": map_.metadata | get_lineage_metadata(map_, keeps_space=True),
        "terms": [term for term in terms if term not in removed_words],
        "phrases": [phrase for phrase in map_.phrases if join_phrase(phrase) not in removed_words],
    }
    if map_.prior:
        pruned |= map_.prior.table.restrict_to_terms(values["terms"]).to_arrays()
    for name in {"wide_words", "near_words"} & set(arrays):  # stored counts refer to these by index
        values[name] = [None if word in removed_words else word for word in map_.load_json(name)]
    for name in {"labels", "region_labels"} & set(arrays):
        labels = (label.split(", ") for label in map_.load_json(name))
        values[name] = [", ".join(word for word in label if word not in removed_words) for label in labels]
    return {**arrays, **pruned, **{name: encode_json_array(value) for name, value in values.items()}}
