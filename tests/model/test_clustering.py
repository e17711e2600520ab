import numpy as np
import pytest
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sdrindex.arrays import normalise_l2, quantise_int8
from sdrindex.errors import SettingsError
from sdrindex.model.clustering import fit_centroids
from sdrindex.model.map import compute_grid_width
from sdrindex.settings import FitSettings

CLUSTERERS = ("kmeans", "minibatch", "som")


@pytest.fixture(scope="module")
def vectors():
    random = np.random.default_rng(0)
    return quantise_int8(random.normal(size=(5_000, 5)) @ random.normal(size=(5, 24)) + random.normal(size=(5_000, 24)))


def compute_quantisation_error(vectors, centroids):
    return np.sqrt(2 - 2 * (normalise_l2(vectors) @ centroids.T).max(axis=1).clip(max=1)).mean()


class FixedLabelClusterer:
    """A clusterer that is no scikit-learn estimator, and returns fixed labels."""

    def __init__(self, labels):
        self.labels = labels

    def fit_predict(self, rows):
        return np.resize(self.labels, len(rows))


@pytest.mark.parametrize("clusterer", CLUSTERERS)
@pytest.mark.parametrize("clusters", [5, 150, 650])
def test_each_clusterer_fits_about_as_well_as_scikit_learn(vectors, clusterer, clusters):
    centroids = fit_centroids(vectors, FitSettings(clusterer=clusterer, clusters=clusters))
    sklearn_centroids = (
        KMeans(clusters, init="random", n_init=1, random_state=0).fit(normalise_l2(vectors)).cluster_centers_
    )
    assert np.linalg.norm(centroids, axis=1) == pytest.approx(np.ones(clusters), abs=1e-5)
    assert compute_quantisation_error(vectors, centroids) < 1.08 * compute_quantisation_error(
        vectors, normalise_l2(sklearn_centroids)
    )


@pytest.mark.parametrize("clusterer", CLUSTERERS)
def test_each_clusterer_repeats_exactly_on_any_number_of_threads(vectors, clusterer, monkeypatch):
    settings = FitSettings(clusterer=clusterer, clusters=1_100)
    expected = fit_centroids(vectors, settings)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    with threadpool_limits(1):
        assert np.array_equal(fit_centroids(vectors, settings), expected)


@pytest.mark.parametrize("clusterer", CLUSTERERS)
def test_adjacent_cells_are_similar_with_every_clusterer(vectors, clusterer):
    centroids = fit_centroids(vectors, FitSettings(clusterer=clusterer, clusters=390))
    vertical_similarity = (
        (centroids[: -compute_grid_width(390)] * centroids[compute_grid_width(390) :]).sum(axis=1).mean()
    )
    assert vertical_similarity > 0.6 > 0.1 > (centroids @ centroids.T).mean()


def test_estimator_clusters_become_centroids_and_noise_does_not(vectors):
    labels = np.resize([7, -1, 2, 30, 11], len(vectors))
    centroids = fit_centroids(vectors, FitSettings(clusters=100), FixedLabelClusterer(labels))
    expected = normalise_l2(
        np.array([normalise_l2(vectors)[labels == cluster].mean(axis=0) for cluster in (2, 7, 11, 30)])
    )
    assert np.allclose(sorted(centroids.tolist()), sorted(expected.tolist()), atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "size"),
    [
        (AgglomerativeClustering(20), 20),
        (GaussianMixture(10, covariance_type="diag"), 10),
        (FixedLabelClusterer([-1, *range(17)]), 17),
    ],
)
def test_a_map_from_a_custom_clusterer_accepts_later_ingests(index, sample_corpus, estimator, size):
    index.fit(clusterer=estimator)
    index.ingest(sample_corpus / "update.json", rebuild=True)
    fingerprint = index.fingerprint("jaguar")
    assert (fingerprint.size, len(fingerprint.bits)) == (size, size // 8)
    assert index.verify().ok


def test_an_unseeded_clusterer_repeats_and_is_left_unfitted(index):
    estimator = KMeans(25)
    assert index.fit(clusterer=estimator).map == index.fit(clusterer=estimator).map
    assert estimator.random_state is None and not hasattr(estimator, "labels_")


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DBSCAN(eps=1e-6), "DBSCAN found 0 clusters"),
        (DBSCAN(eps=5), "DBSCAN found 1 clusters"),
        (DBSCAN(eps=-1), "DBSCAN failed"),
        (KMeans(5_000), "use 4 to"),
        (KMeans(70_000), "4 to 65,536"),
        (KMeans, "an instance of"),
        (StandardScaler(), "use kmeans, minibatch, som"),
        (FixedLabelClusterer([0.5]), "one integer"),
    ],
)
def test_an_unusable_clusterer_is_rejected_and_the_map_is_unchanged(index, estimator, message):
    original_fingerprint = index.fingerprint("jaguar")
    with pytest.raises(SettingsError, match=message):
        index.fit(clusterer=estimator)
    assert index.fingerprint("jaguar") == original_fingerprint


def test_more_clusters_than_a_cluster_id_can_hold_are_rejected():
    with pytest.raises(SettingsError, match="found 65,537 clusters"):
        fit_centroids(np.ones((65_537, 2), np.int8), FitSettings(clusters=4), FixedLabelClusterer(np.arange(65_537)))
