"""Fitting the arrays that `topics.TopicModel` reads: micro-centroids, and the term table of an extension."""

from typing import NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray, compute_norms, compute_offsets, normalise_l2, quantise_with_row_scales
from sdrindex.model.kernels import multiply_sparse
from sdrindex.model.kmeans import refine_weighted_kmeans, sum_by_cluster
from sdrindex.model.map import FittedMap, TextEmbedder, apply_sublinear_tf, encode_json_array
from sdrindex.model.topics import (
    MAX_TOPICS,
    MicroCentroids,
    TopicModel,
    compute_novel_count,
    compute_novelty,
    project_out,
    project_terms,
)
from sdrindex.parallel import limit_blas_threads
from sdrindex.text.batch import TokenBatch

MICRO_CENTROID_COUNT, TOPIC_MAX_PARAGRAPHS = 512, 24_000
_TOPIC_AXES, _TOPIC_PCA_SAMPLE_SIZE, _TOPIC_ITERATIONS = 48, 5_000, 5
_PARAGRAPH_BATCH_SIZE = 2_048

_MAX_OLD_RATE_RATIO = 0.2  # a new topic's share of old paragraphs, over that of the whole sample
_MIN_TOPIC_NOVELTY = 0.02  # bits per word of a new topic
_NEW_TOPIC_SCORE_RATIO = 1.3  # a new topic's score on its paragraphs, over an old topic's on its own
_PARENT_TERM_WEIGHT = 0.9  # more keeps more articles' topics, and less lets new words count for more
_RIDGE = 1e-3  # times the mean variance
_SMALL_ROOT_SIZE = 256  # micro-centroids, which is about 500 paragraphs
_OUTGROWN_RATIO = 32  # paragraphs per micro-centroid of the root, which is 16 times what a small root had
_MIN_COHESION_RATIO = 0.6  # of a fresh fit's topics, below which those of a small, outgrown root are replaced


class _ClusteredSample(NamedTuple):
    """Paragraphs with their micro-centroids. The first five fields have one entry per paragraph."""

    frequencies: RaggedArray  # sublinear term frequencies
    vectors: np.ndarray  # unit rows
    norms: np.ndarray  # of the vectors before they were normalised
    weights: np.ndarray
    clusters: np.ndarray  # indices into `centroids`
    centroids: np.ndarray
    block_scales: np.ndarray

    def get_map_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays in which a map stores these micro-centroids."""
        table, lengths = quantise_with_row_scales(self.centroids)
        totals = np.bincount(self.clusters, self.weights).astype(np.float32)
        return {
            "sketch": table,
            "sketch_lengths": lengths,
            "sketch_weights": totals,
            "sketch_scales": self.block_scales,
        }

    def compute_cohesion(self, topics: np.ndarray) -> float:
        """Return the weighted sum of the paragraphs' cosines with the means of their `topics`."""
        return float(compute_norms(sum_by_cluster(self.vectors, self.weights, topics, topics.max() + 1)).sum())

    def project(self, term_rows: np.ndarray) -> np.ndarray:
        """Return each paragraph's weighted sum of `term_rows`, on the scale of its unit vector."""
        return np.asarray(multiply_sparse(self.frequencies, *quantise_with_row_scales(term_rows)) / self.norms[:, None])


def fit_topics(embedder: TextEmbedder, counts: RaggedArray) -> dict[str, np.ndarray]:
    """Return a root map's topic arrays, from the term `counts` of a shuffled sample of paragraphs."""
    return _cluster_sample(embedder, counts).get_map_arrays()


def _cluster_sample(embedder: TextEmbedder, counts: RaggedArray) -> _ClusteredSample:
    """Embed the rows of `counts` that have a term, and cluster them into micro-centroids."""
    counts = counts.take_rows(np.flatnonzero(counts.row_lengths))
    frequencies = apply_sublinear_tf(counts)
    offsets = compute_offsets([len(block.mean) for block in embedder.blocks])
    vectors = np.empty((counts.row_count, offsets[-1]), np.float32)
    views = np.split(vectors, offsets[1:-1], axis=1)
    for start in range(0, counts.row_count, _PARAGRAPH_BATCH_SIZE):
        rows = slice(start, start + _PARAGRAPH_BATCH_SIZE)
        for (table, term_weights, mean), view in zip(embedder.blocks, views, strict=True):
            view[rows] = project_out(multiply_sparse(frequencies.slice_rows(rows), table, term_weights), mean)
    scales = np.array([1 / np.sqrt(np.einsum("ij,ij->i", view, view).mean() + 1e-20) for view in views], np.float32)
    vectors *= np.repeat(scales, np.diff(offsets))
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-30)
    vectors /= norms[:, None]
    # Short paragraphs weigh less, or headings and boilerplate, which are many and alike, would get their own topics.
    weights = np.minimum(counts.row_lengths / np.median(counts.row_lengths), 1).astype(np.float32)

    # On the first principal axes only, since on all of them short texts cluster by accidents of word choice.
    sample = vectors[:_TOPIC_PCA_SAMPLE_SIZE]
    points = normalise_l2(vectors @ np.linalg.eigh(sample.T @ sample)[1][:, -_TOPIC_AXES:])
    cluster_count = min(MICRO_CENTROID_COUNT, -(-len(points) // 2))
    clusters = refine_weighted_kmeans(points, weights, points[:cluster_count], _TOPIC_ITERATIONS)
    totals = np.bincount(clusters, weights, cluster_count).astype(np.float32)
    is_used = totals > 0
    sums = sum_by_cluster(vectors, weights, clusters, cluster_count)
    centroids = sums[is_used] / totals[is_used, None]
    return _ClusteredSample(frequencies, vectors, norms, weights, np.cumsum(is_used)[clusters] - 1, centroids, scales)


@limit_blas_threads()
def extend_topics(
    map_: FittedMap, batch: TokenBatch, counts: RaggedArray, is_new: np.ndarray, parent: FittedMap
) -> dict[str, np.ndarray]:
    """Return the topic arrays and the metadata of `map_`, which extends `parent` and is being fitted on `batch`.

    `counts` has the term counts of a shuffled sample of paragraphs, and `is_new` marks those that `parent` never saw.
    Each term keeps most of its coordinates in `parent`. A ridge regression on its new vector adds what is needed for a
    paragraph to keep its coordinates or, if it is on a new subject, to score for its appended topic alone.
    """
    embedder, inherited = TextEmbedder(map_), TopicModel(parent)
    sample, is_new = _cluster_sample(embedder, counts), is_new[counts.row_lengths > 0]
    parent_indices = parent.get_word_indices("terms", embedder.terms)
    term_rows = np.pad(inherited.compute_term_coordinates(), ((0, 1), (0, 0)))[parent_indices]  # zeros for -1
    targets = sample.project(term_rows)
    scores = targets @ inherited.compute_directions(inherited.root_topic_count).T

    candidates = _fit_candidate_topics(sample, is_new, map_)
    novelty = _compute_term_novelty(batch, embedder, parent) * (parent_indices < 0)
    new_topics = _select_new_topics(sample, candidates, is_new, novelty)[: MAX_TOPICS - scores.shape[1]]
    membership = (candidates[:, None] == new_topics) & is_new[:, None]
    is_moved = membership.any(axis=1)
    if len(inherited.root) < _SMALL_ROOT_SIZE and len(batch) >= _OUTGROWN_RATIO * len(inherited.root):
        topics = np.where(is_moved, scores.shape[1] + candidates, scores.argmax(axis=1))
        if sample.compute_cohesion(topics) < _MIN_COHESION_RATIO * sample.compute_cohesion(candidates):
            return sample.get_map_arrays()

    typical_score = float(np.average(scores.max(axis=1), weights=sample.weights * (~is_moved + 1e-6))) or 1.0
    targets = np.hstack([targets * ~is_moved[:, None], membership * np.float32(_NEW_TOPIC_SCORE_RATIO * typical_score)])
    term_rows = np.pad(term_rows * _PARENT_TERM_WEIGHT, ((0, 0), (0, len(new_topics))))
    weighted = sample.vectors * sample.weights[:, None]
    gram = (weighted.T @ sample.vectors).astype(np.float64)
    gram += np.eye(len(gram)) * (_RIDGE * np.trace(gram) / len(gram) + 1e-12)
    coefficients = np.linalg.solve(gram, weighted.T @ (targets - sample.project(term_rows)))
    table, scales = quantise_with_row_scales(term_rows + project_terms(embedder, sample.block_scales, coefficients.T))
    metadata = {
        "seed": inherited.root.seed,
        "root_count": inherited.root_topic_count,
        "appended_count": inherited.appended_count + len(new_topics),
    }
    return inherited.root_arrays | {
        "about": encode_json_array(map_.metadata | {"topics": metadata}),
        "sketch_scales": sample.block_scales,
        "topic_basis": np.ascontiguousarray(inherited.basis),
        "topic_table": table,
        "topic_scales": scales,
    }


def _fit_candidate_topics(sample: _ClusteredSample, is_new: np.ndarray, map_: FittedMap) -> np.ndarray:
    """Return each paragraph's topic, out of as many as a fresh fit would find, with a small feed weighted up."""
    weights = sample.weights
    boost = max(1, np.sqrt(weights[~is_new].sum() / max(weights[is_new].sum(), 1)) / 2)
    totals = np.bincount(sample.clusters, weights * np.where(is_new, boost, 1))
    centroids = MicroCentroids(sample.centroids, totals, map_.settings.seed)
    discriminants = centroids.compute_discriminants(centroids.choose_topic_count(map_.grid_width))
    return np.asarray((sample.centroids @ discriminants.T).argmax(axis=1)[sample.clusters])


def _compute_term_novelty(batch: TokenBatch, embedder: TextEmbedder, parent: FittedMap) -> np.ndarray:
    """Return the novelty that each term of `embedder` has in `batch` if `parent` lacks it."""

    def count_terms(map_embedder: TextEmbedder) -> np.ndarray:
        indices = map_embedder.get_term_indices(batch.words)
        return np.bincount(indices + 1, batch.occurrence_counts, len(map_embedder.terms) + 1)[1:]

    novel_count = compute_novel_count(parent, count_terms(TextEmbedder(parent)), len(batch))
    return compute_novelty(count_terms(embedder), novel_count)


def _select_new_topics(
    sample: _ClusteredSample, candidates: np.ndarray, is_new: np.ndarray, term_novelty: np.ndarray
) -> np.ndarray:
    """Return the topics among `candidates` that have few old paragraphs and many novel words, the largest first.

    Without the second test, an old subject whose articles were all replaced would count as new.
    """
    sizes, old_sizes = np.bincount(candidates, sample.weights), np.bincount(candidates, sample.weights * ~is_new)
    entry_topics, (_, terms, frequencies) = candidates[sample.frequencies.get_row_indices()], sample.frequencies
    novelty = np.bincount(entry_topics, frequencies * term_novelty[terms])
    is_novel = novelty > _MIN_TOPIC_NOVELTY * np.bincount(entry_topics, frequencies)
    mask = old_sizes <= _MAX_OLD_RATE_RATIO * sizes * old_sizes.sum() / sizes.sum()
    return np.flatnonzero(mask & is_novel)
