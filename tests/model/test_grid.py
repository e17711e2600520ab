import numpy as np
import pytest
from scipy import ndimage
from threadpoolctl import threadpool_limits

from sdrindex.arrays import normalise_l2, quantise_with_shared_scale
from sdrindex.model.assignment import ClusterAssignments, TermWeighting
from sdrindex.model.fit import label_clusters
from sdrindex.model.grid import arrange_on_grid, extend_grid, find_nearest_rows
from sdrindex.model.map import compute_grid_width
from sdrindex.text.batch import TokenBatch


def make_topical_centroids(size, topics=6):
    """Centroids in a few broad topics, each made of narrow ones."""
    random = np.random.default_rng(1)
    narrow = random.integers(0, max(size // 5, 1), size)
    broad = narrow % topics
    components = random.normal(size=(topics, 48))[broad], random.normal(size=(size, 48))[narrow]
    return normalise_l2(components[0] + 0.8 * components[1] + 0.5 * random.normal(size=(size, 48))), broad


@pytest.mark.parametrize("size", [4, 5, 7, 49, 50, 131])
def test_any_number_of_clusters_fills_the_first_cells_once_each(size):
    assert sorted(arrange_on_grid(make_topical_centroids(size)[0], 0)) == list(range(size))


def test_identical_centroids_are_still_laid_out():
    assert sorted(arrange_on_grid(normalise_l2(np.ones((10, 2))), 0)) == list(range(10))


@pytest.mark.parametrize("size", [900, 1_000])
def test_the_most_similar_cluster_is_usually_within_three_cells(size):
    centroids = make_topical_centroids(size)[0]
    centroids = centroids[arrange_on_grid(centroids, 0)]
    nearest = (centroids @ centroids.T - 3 * np.eye(size)).argmax(axis=1)
    positions = np.column_stack(np.divmod(np.arange(size), compute_grid_width(size)))
    assert (np.linalg.norm(positions - positions[nearest], axis=1) <= 3).mean() > 0.85


def test_a_broad_topic_forms_a_region_or_two():
    centroids, topics = make_topical_centroids(900)
    grid = topics[arrange_on_grid(centroids, 0)].reshape(30, 30)
    for topic in range(6):
        component_sizes = np.bincount(ndimage.label(grid == topic)[0].ravel())[1:]
        assert np.sort(component_sizes)[-2:].sum() > 0.9 * component_sizes.sum()


def test_a_layout_depends_on_the_seed_and_not_on_threads(monkeypatch):
    centroids = make_topical_centroids(2_100)[0]
    expected = arrange_on_grid(centroids, 0)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    with threadpool_limits(1):
        assert np.array_equal(arrange_on_grid(centroids, 0), expected)
    assert not np.array_equal(arrange_on_grid(centroids, 1), expected)


def locate_positions(positions):
    return np.column_stack(np.divmod(positions.astype(int), compute_grid_width(len(positions))))


@pytest.mark.parametrize(("parent_size", "size"), [(4, 4), (4, 5), (7, 9), (49, 50), (5, 300), (131, 131)])
def test_an_extended_layout_fills_the_first_cells_once_each(parent_size, size):
    parent_positions = np.random.default_rng(0).permutation(parent_size).astype(np.uint16)
    for centroids in (make_topical_centroids(size)[0], normalise_l2(np.ones((size, 2)))):
        positions = extend_grid(centroids, parent_positions, 0)
        assert sorted(positions) == list(range(size))
        assert size > parent_size or np.array_equal(positions, parent_positions)


def test_five_extensions_keep_the_old_arrangement_and_give_each_new_topic_a_region():
    centroids, topics = make_topical_centroids(1_600, topics=13)
    random = np.random.default_rng(0)
    generations = np.where(topics < 8, random.integers(1, 6, 1_600) * (random.random(1_600) < 0.2), topics - 7)
    centroids, topics = (values[np.argsort(generations, kind="stable")] for values in (centroids, topics))
    parent_size, *sizes = np.cumsum(np.bincount(generations))
    positions = np.argsort(arrange_on_grid(centroids[:parent_size], 0))
    parent_cells = locate_positions(positions)
    for topic, size in enumerate(sizes, 8):
        positions, mask = extend_grid(centroids[:size], positions, 0), np.zeros((40, 40), bool)
        mask[*locate_positions(positions)[topics[:size] == topic].T] = True
        assert np.bincount(ndimage.label(mask)[0].ravel())[1:].max() > 0.85 * mask.sum()
    cells = locate_positions(positions)
    assert all(np.corrcoef(parent_cells[:, axis], cells[:parent_size, axis])[0, 1] > 0.95 for axis in (0, 1))
    nearest = (centroids @ centroids.T - 3 * np.eye(1_600)).argmax(axis=1)
    is_near = np.linalg.norm(cells - cells[nearest], axis=1) <= 3
    assert is_near[parent_size:][topics[parent_size:] < 8].mean() > 0.75


def test_nearest_rows_match_a_full_sort():
    table = quantise_with_shared_scale(make_topical_centroids(2_100)[0])[0]
    products = table.astype(np.float64) @ table.T.astype(np.float64)
    np.fill_diagonal(products, -np.inf)
    assert np.array_equal(find_nearest_rows(table, 4), np.argsort(-products, axis=1, kind="stable")[:, :4])


def compute_labels(texts_by_cluster):
    """Label clusters of documents. The centroid of cluster c is the vector of term c."""
    documents = [text.split() for texts in texts_by_cluster for text in texts]
    terms = sorted({word for document in documents for word in document})
    tokens = np.array([terms.index(word) for document in documents for word in document], np.int32)
    indices = np.arange(len(documents))
    batch = TokenBatch(terms, 0, tokens, np.cumsum([0, *map(len, documents)]), indices, indices)
    term_numbers = np.arange(len(terms), dtype=np.int32) + 1
    weighting = TermWeighting(term_numbers, np.ones(len(terms), np.float32), sublinear_tf=False)
    clusters = np.repeat(np.arange(len(texts_by_cluster)), list(map(len, texts_by_cluster)))
    table = np.eye(len(terms), dtype=np.int8)
    assignments = ClusterAssignments(clusters, np.ones(len(documents), np.float32))
    return label_clusters(batch, weighting, assignments, terms, table, normalise_l2(table[: len(texts_by_cluster)]))


def test_labels_skip_common_words_numbers_and_inflections():
    water = ["also river rivers delta 1999 x", "also river rivers delta flood 1999 x", "also river flood 1999 x"]
    music = ["also opera tenor", "also opera tenor aria", "also opera aria"]
    assert compute_labels([water * 2, music * 2]) == ["river, delta, flood", "opera, aria, tenor"]


def test_an_empty_cluster_is_labelled_from_its_centroid():
    assert compute_labels([["apple cider"], [], ["barge dock"]])[1].startswith("barge, ")


def test_every_cluster_of_an_index_has_its_own_cell_and_a_label(index):
    index.fit(clusters=30)
    rows = list(index.sql("SELECT id, row, col, label FROM clusters"))
    assert [(row, col) for _, row, col, _ in rows] == [divmod(cluster, 6) for cluster in range(30)]
    for cluster, _, _, label in rows:
        cluster_words = index.sql("SELECT word FROM word_postings WHERE cluster_id = ?", (cluster,))
        assert len(label.split(", ")) == 3
        assert set(label.split(", ")) <= {word for (word,) in cluster_words}
