"""Spherical k-means. Importing this needs numpy alone; `clustering` supplies compiled steps for int8 rows."""

from collections.abc import Callable

import numpy as np

from sdrindex.arrays import compute_norms, normalise_l2

_SEEDING_TRIALS = 5
_POINT_BATCH_SIZE = 3_072
_MAX_DENSE_SIZE = 100_000  # points times clusters that are not worth importing scipy for


def run_kmeans(
    centroids: np.ndarray,
    assign_points: Callable[[np.ndarray], np.ndarray],
    sum_points: Callable[[np.ndarray], np.ndarray],
    max_iterations: int,
    keep_empty: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Run Lloyd's algorithm from the initial `centroids`, and return (unit centroids, each point's cluster).

    `assign_points(centroids)` gives each point's cluster, and `sum_points(clusters)` each cluster's vector sum.
    An empty cluster keeps its centroid if `keep_empty`, and otherwise gets a zero vector.
    """
    clusters = np.empty(0, np.int64)
    for _ in range(max_iterations):
        previous_clusters, clusters = clusters, assign_points(centroids)
        sums = sum_points(clusters)
        centroids = np.where(sums.any(axis=1, keepdims=True) | (not keep_empty), normalise_l2(sums), centroids)
        if np.array_equal(previous_clusters, clusters):
            break
    return centroids, clusters


def fit_weighted_kmeans(
    points: np.ndarray, weights: np.ndarray, cluster_count: int, random: np.random.Generator, max_iterations: int = 30
) -> tuple[np.ndarray, float]:
    """Cluster the weighted unit rows `points` from a greedy k-means++ start (Arthur and Vassilvitskii, 2007).

    Return (each point's cluster, the weighted sum of the points' cosines with their centroids).
    """
    distances, seeds = np.full(len(points), 2, np.float32), []
    for _ in range(cluster_count):
        odds = (distances * weights).astype(np.float64) + 1e-20
        trials = random.choice(len(points), _SEEDING_TRIALS, p=odds / odds.sum())
        trial_distances = np.minimum(distances, (1 - points[trials] @ points.T).clip(0))
        best_trial = (trial_distances @ weights).argmin()
        distances = trial_distances[best_trial]
        seeds.append(trials[best_trial])
    clusters = refine_weighted_kmeans(points, weights, points[seeds], max_iterations)
    return clusters, float(compute_norms(sum_by_cluster(points, weights, clusters, cluster_count)).sum())


def refine_weighted_kmeans(
    points: np.ndarray, weights: np.ndarray, centroids: np.ndarray, max_iterations: int
) -> np.ndarray:
    """Return the cluster of each weighted unit row of `points`, after k-means from the initial `centroids`."""
    batches = np.split(points, range(_POINT_BATCH_SIZE, len(points), _POINT_BATCH_SIZE))
    return run_kmeans(
        centroids,
        lambda current: np.concatenate([(batch @ current.T).argmax(axis=1) for batch in batches]),
        lambda clusters: sum_by_cluster(points, weights, clusters, len(centroids)),
        max_iterations,
        keep_empty=False,
    )[1]


def sum_by_cluster(rows: np.ndarray, weights: np.ndarray, clusters: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return the weighted sum of each cluster's `rows`, with shape (cluster_count, dimensions)."""
    if cluster_count * len(rows) <= _MAX_DENSE_SIZE:
        return np.asarray((clusters == np.arange(cluster_count)[:, None]) * weights @ rows)
    from scipy.sparse import csc_array

    return np.asarray(csc_array((weights, clusters, np.arange(len(rows) + 1)), (cluster_count, len(rows))) @ rows)
