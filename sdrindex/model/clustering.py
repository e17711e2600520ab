"""Clusterers of int8 document vectors: k-means, mini-batch k-means, a self-organising map, or a user's estimator."""

import math
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sdrindex.arrays import RaggedArray, compute_norms, normalise_l2, quantise_with_shared_scale
from sdrindex.errors import SettingsError
from sdrindex.model.assignment import ROWS_PER_TASK, CentroidIndex
from sdrindex.model.grid import arrange_on_grid
from sdrindex.model.kernels import PackedMatrix, multiply_sparse_parallel
from sdrindex.model.kmeans import run_kmeans
from sdrindex.model.map import compute_grid_width
from sdrindex.parallel import limit_blas_threads, map_row_chunks
from sdrindex.settings import MAX_CLUSTERS, FitSettings

FIT_PROBES = 6  # IVF lists searched per document while clustering
# And while assigning. The bits of `counts` depend on assignments alone, so it searches more lists.
ASSIGNMENT_PROBES = {"profile": FIT_PROBES, "counts": 32}
MIN_SAMPLE_SIZE = 20_000  # documents
_MAX_EXACT_CENTROIDS = 1_024  # more are searched through IVF lists
_IVF_ITERATIONS = 8
_MIN_CLUSTERS = 4
_MINIBATCH_SIZE, _MINIBATCH_EPOCHS = 2_048, 2
_SOM_COARSE_WIDTH, _SOM_STEPS_PER_COARSE_CELL = 12, 25
_SOM_SAMPLES_PER_CELL = 12  # while the grid grows; the final iterations use every sample
# The neighbourhood's standard deviation in each iteration, in cells.
_SOM_GROWTH_RADII, _SOM_FINAL_RADII = (1.0, 0.7), (0.9, 0.6, 0.45, 0.35, 0.3)


@limit_blas_threads()
def fit_centroids(vectors: np.ndarray, settings: FitSettings, estimator: Any = None) -> np.ndarray:
    """Cluster shuffled int8 `vectors` by `estimator` or `settings.clusterer`; return unit centroids in grid order."""
    assert settings.clusters
    if estimator is not None:
        centroids = _fit_estimator(vectors, estimator, settings.seed)
    elif settings.clusterer == "som":
        return _fit_som(vectors, settings.clusters, settings.seed)
    elif settings.clusterer == "minibatch":
        centroids = _fit_minibatch_kmeans(vectors, settings.clusters, settings.seed)
    else:
        centroids = fit_kmeans(vectors, settings.clusters, settings.method)
    return np.asarray(centroids[arrange_on_grid(centroids, settings.seed)])


def fit_kmeans(vectors: np.ndarray, cluster_count: int, method: str) -> np.ndarray:
    """Return unit k-means centroids of the shuffled int8 `vectors`, whose first rows are the random start."""
    sum_points = partial(sum_unit_rows, vectors, compute_norms(vectors), cluster_count)
    iterations = 4 if method == "profile" else 8
    return run_kmeans(normalise_l2(vectors[:cluster_count]), partial(_assign_vectors, vectors), sum_points, iterations)[
        0
    ]


def build_ivf_lists(centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster int8 `centroids` into non-empty IVF lists, and return (int8 list centres, each centroid's list)."""
    if len(centroids) <= _MAX_EXACT_CENTROIDS:
        return centroids[:1], np.zeros(len(centroids), np.int32)
    list_count = 2 * math.isqrt(len(centroids))
    centres, list_ids = run_kmeans(
        normalise_l2(centroids[:: len(centroids) // list_count][:list_count]),
        lambda current: PackedMatrix(quantise_with_shared_scale(current)[0]).multiply(centroids).argmax(axis=1),
        partial(sum_unit_rows, centroids, compute_norms(centroids), list_count),
        _IVF_ITERATIONS,
    )
    used_lists, list_ids = np.unique(list_ids, return_inverse=True)
    return quantise_with_shared_scale(centres[used_lists])[0], list_ids.astype(np.int32)


def build_centroid_index(centroids: np.ndarray, probes: int) -> CentroidIndex:
    """Return an index of the float `centroids`, quantised as a map stores them, that searches `probes` lists."""
    table = quantise_with_shared_scale(centroids)[0]
    return CentroidIndex(table, *build_ivf_lists(table), probes)


def _assign_vectors(vectors: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the approximately nearest of the float `centroids` for each int8 row of `vectors`."""
    index = build_centroid_index(centroids, FIT_PROBES)
    return np.concatenate(
        map_row_chunks(lambda rows: index.find_nearest(vectors[rows])[0], len(vectors), ROWS_PER_TASK)
    )


def sum_unit_rows(vectors: np.ndarray, norms: np.ndarray, cluster_count: int, clusters: np.ndarray) -> np.ndarray:
    """Return the sum of each cluster's int8 `vectors`, each divided by its norm."""
    order = np.argsort(clusters, kind="stable").astype(np.int32)
    indptr = np.searchsorted(clusters[order], np.arange(cluster_count + 1))
    return multiply_sparse_parallel(RaggedArray(indptr, order, 1 / norms[order]), vectors)


def _fit_minibatch_kmeans(vectors: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Return the unit centroids that scikit-learn's MiniBatchKMeans finds in shuffled int8 `vectors`."""
    from sklearn.cluster import MiniBatchKMeans

    rows = normalise_l2(vectors)
    # Threads decide the order in which the inertia is summed, so nothing may depend on it: one start, no early stop.
    model = MiniBatchKMeans(
        cluster_count,
        init=rows[:cluster_count],
        n_init=1,
        batch_size=min(_MINIBATCH_SIZE, len(rows) // 4 + 1),
        max_iter=max(_MINIBATCH_EPOCHS, min(10, 10 * MIN_SAMPLE_SIZE // len(rows))),
        max_no_improvement=None,
        reassignment_ratio=0,
        compute_labels=False,
        random_state=seed,
    )
    with limit_blas_threads():  # again, since scikit-learn has loaded another BLAS
        return normalise_l2(model.fit(rows).cluster_centers_)


def get_estimator_cluster_count(estimator: Any) -> int | None:
    """Return the `n_clusters` or `n_components` of a clusterer, or None. Raise SettingsError if it is no clusterer."""
    if isinstance(estimator, type) or not hasattr(estimator, "fit_predict"):
        raise SettingsError(
            f"the clusterer cannot be {estimator!r}: use kmeans, minibatch, som, "
            "or an instance of a scikit-learn clusterer, such as Birch(n_clusters=100)"
        )
    cluster_count = getattr(estimator, "n_clusters", getattr(estimator, "n_components", None))
    return int(cluster_count) if isinstance(cluster_count, int | np.integer) else None


def _fit_estimator(vectors: np.ndarray, estimator: Any, seed: int) -> np.ndarray:
    """Return the unit mean of each cluster that a clone of `estimator` finds. Noise, labelled below 0, forms none."""
    from sklearn.base import clone

    name, estimator = type(estimator).__name__, clone(estimator, safe=False)
    if getattr(estimator, "random_state", seed) is None:
        estimator.random_state = seed
    try:
        with threadpool_limits(1):  # on more threads, seeded k-means differs from run to run
            labels = np.asarray(estimator.fit_predict(normalise_l2(vectors)))
    except (ValueError, MemoryError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise SettingsError(f"{name} failed on {len(vectors):,} paragraphs ({reason}): change its settings") from error
    if labels.shape != (len(vectors),) or labels.dtype.kind not in "iu":
        raise SettingsError(f"{name}.fit_predict must return one integer for each row: use another clusterer")
    distinct_labels, clusters = np.unique(labels[labels >= 0], return_inverse=True)
    if not _MIN_CLUSTERS <= len(distinct_labels) <= MAX_CLUSTERS:
        raise SettingsError(
            f"{name} found {len(distinct_labels):,} clusters in {len(vectors):,} paragraphs, and a map needs "
            f"{_MIN_CLUSTERS} to {MAX_CLUSTERS:,}: change its settings"
        )
    members = vectors[labels >= 0]
    return normalise_l2(sum_unit_rows(members, compute_norms(members), len(distinct_labels), clusters))


def _fit_som(vectors: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Return the unit weights of a self-organising map of shuffled int8 `vectors`, in grid order.

    MiniSom orders a coarse grid, one sample at a time. That grid is then enlarged step by step and refined by
    Kohonen's batch rule, whose searches are matrix products.
    """
    width = compute_grid_width(cluster_count)
    grid = _fit_coarse_som(vectors, min(width, _SOM_COARSE_WIDTH), seed)
    doubling_count = math.ceil(math.log2(width / len(grid)))
    for side in np.rint(np.geomspace(len(grid), width, doubling_count + 1)[1:-1]).astype(int).tolist():
        weights = _resize_grid(grid, side, side)
        for radius in _SOM_GROWTH_RADII:
            weights = _update_som(vectors[: side * side * _SOM_SAMPLES_PER_CELL], weights, side, radius)
        grid = weights.reshape(side, side, -1)
    weights = _resize_grid(grid, math.ceil(cluster_count / width), width)[:cluster_count]
    for radius in _SOM_FINAL_RADII:
        weights = _update_som(vectors, weights, width, radius)
    return weights


def _fit_coarse_som(vectors: np.ndarray, side: int, seed: int) -> np.ndarray:
    """Train MiniSom on the first `vectors`, and return its unit weights with shape (side, side, dimensions)."""
    from minisom import MiniSom

    def compute_cosine_distances(sample: np.ndarray, weights: np.ndarray) -> Any:
        # For a unit sample. MiniSom's own makes two copies of the weights at every step.
        return 1 - np.einsum("ijk,k->ij", weights, sample) / np.sqrt(np.einsum("ijk,ijk->ij", weights, weights) + 1e-20)

    step_count = side * side * _SOM_STEPS_PER_COARSE_CELL
    samples = normalise_l2(vectors[:step_count])
    som = MiniSom(
        side,
        side,
        vectors.shape[1],
        sigma=side / 2,
        decay_function="linear_decay_to_zero",
        sigma_decay_function="inverse_decay_to_one",
        activation_distance=compute_cosine_distances,
        random_seed=seed,
    )
    som.random_weights_init(samples)
    som.train(samples, step_count)
    return normalise_l2(som.get_weights())


def _resize_grid(grid: np.ndarray, height: int, width: int) -> np.ndarray:
    """Interpolate `grid` linearly to `height` by `width` cells, and return one unit row per cell."""
    for axis, size in enumerate((height, width)):
        positions = np.linspace(0, grid.shape[axis] - 1, size, dtype=np.float32)
        below, above = (grid.take(rounding(positions).astype(int), axis) for rounding in (np.floor, np.ceil))
        grid = below + np.expand_dims(positions % 1, (1 - axis, 2)) * (above - below)
    return normalise_l2(grid.reshape(height * width, -1))


def _update_som(vectors: np.ndarray, weights: np.ndarray, width: int, radius: float) -> np.ndarray:
    """Return `weights` after one batch step: a k-means iteration whose sums are blurred over `radius` grid cells."""
    from scipy.ndimage import gaussian_filter

    def sum_neighbourhoods(cells: np.ndarray) -> np.ndarray:
        sums = sum_unit_rows(vectors, compute_norms(vectors), width * width, cells).reshape(width, width, -1)
        blurred = gaussian_filter(sums, (radius, radius, 0), mode="constant", truncate=3)
        return np.asarray(blurred.reshape(width * width, -1)[: len(weights)])

    return run_kmeans(weights, partial(_assign_vectors, vectors), sum_neighbourhoods, 1)[0]
