"""Topics and grid regions from the map alone, so that they keep their numbers and meaning while articles change.

The map stores micro-centroids: some hundred weighted mean vectors of paragraphs. A topic is a cluster of those.
An extension keeps the micro-centroids of its root, the map that first had them, and stores each term's coordinates in
the root's space, followed by its score for each appended topic. `fit_topics` computes both.
"""

import math

import numpy as np

from sdrindex.arrays import compute_norms, normalise_l2
from sdrindex.model.kmeans import fit_weighted_kmeans, sum_by_cluster
from sdrindex.model.map import FittedMap, TextEmbedder
from sdrindex.parallel import limit_blas_threads

MAX_TOPICS = 200
_MIN_DEFAULT_TOPICS, _MAX_DEFAULT_TOPICS = 3, 30
_AXES_PER_TOPIC, _MIN_AXES = 3, 32  # later principal axes mostly separate the parts of one topic
_MAX_RESTARTS = 24
_RESTART_BUDGET = 300_000  # points times topics, over all restarts
_TERM_BATCH_SIZE = 512  # so that a batch's float copy stays in the CPU cache
_MAX_TERM_WEIGHT = 2**12
_INHERITED_AXES = 256  # the principal axes of the root's space that an extension keeps
_RAREST_TERM_SHARE = 0.1
_NOVEL_COUNT_RATIO = 2  # times the count of the map's rarest terms, above which a missing word is evidence

MAX_REGIONS = 49
_MIN_CELLS_PER_REGION = 12
_SLIC_ITERATIONS = 6
_COMPACTNESS = 0.25  # the cosine that a cell loses for lying one region's width from a region's centre
_FOUR_NEIGHBOURHOOD = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)


def has_topics_and_regions(map_: FittedMap) -> bool:
    """Return whether `map_` stores micro-centroids and labelled regions, which only `fit` can add."""
    return "outlined" in map_.metadata


def project_out(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Remove each row's component along the vector `mean`. Unlike subtracting `mean`, this is linear."""
    direction = normalise_l2(mean)
    return np.asarray(rows - np.outer(rows @ direction, direction))


def project_terms(embedder: TextEmbedder, block_scales: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the product of each term's vector with each row of `directions`, with shape (terms, directions)."""
    products, start = 0.0, 0
    for block, scale in zip(embedder.blocks, block_scales, strict=False):
        rows = project_out(directions[:, start : start + len(block.mean)], block.mean).astype(np.float32)
        products += _multiply_table(block.table, block.weights * np.float32(scale), rows)
        start += len(block.mean)
    return np.asarray(products)


def _multiply_table(table: np.ndarray, row_scales: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return `(table * row_scales[:, None]) @ directions.T` for an int8 `table`."""
    batches = np.split(table, range(_TERM_BATCH_SIZE, len(table), _TERM_BATCH_SIZE))
    products = np.concatenate([batch.astype(np.float32) @ directions.T for batch in batches])
    return np.asarray(products * row_scales[:, None])


def compute_novel_count(map_: FittedMap, term_counts: np.ndarray, document_count: int) -> float:
    """Return the count above which a word that `map_` lacks is evidence of a subject that it was not fitted on.

    `term_counts` has the counts of the map's terms in the present `document_count` documents. A word was left out for
    being rarer than the last terms, and further text on the same subjects multiplies both counts alike.
    """
    count = float(np.median(term_counts[int((1 - _RAREST_TERM_SHARE) * len(term_counts)) :])) if len(term_counts) else 0
    if map_.settings.method == "profile":
        # In templated text even the last terms are frequent. Documents per cluster are an upper bound on the growth.
        count = min(count, map_.min_count * document_count / map_.cluster_count)
    return _NOVEL_COUNT_RATIO * max(count, map_.min_count)


def compute_novelty(counts: np.ndarray, novel_count: float) -> np.ndarray:
    """Return the novelty in bits of words that a map lacks: log2 of their `counts` over `novel_count`, at least 0."""
    return np.asarray(np.log2(np.maximum(counts / novel_count, 1)))


class MicroCentroids:
    """Weighted mean `vectors` of paragraphs, which can be clustered into any number of topics."""

    def __init__(self, vectors: np.ndarray, weights: np.ndarray, seed: int) -> None:
        self.seed, self._weights = seed, (weights / weights.sum()).astype(np.float32)
        weighted = (vectors * np.sqrt(self._weights)[:, None]).astype(np.float32)
        variances, axes = np.linalg.eigh(weighted.T @ weighted)
        self._variances, self.axes = variances[::-1].clip(0), np.ascontiguousarray(axes[:, ::-1])
        self._points = vectors.astype(np.float32) @ self.axes

    def __len__(self) -> int:
        return len(self._points)

    def choose_topic_count(self, grid_width: int) -> int:
        """Return half the effective rank (by entropy) of the vectors, limited for a map of a small `grid_width`."""
        ratios = self._variances / (self._variances.sum() + 1e-20)
        effective_rank = np.exp(-(ratios * np.log(ratios + 1e-20)).sum())
        topic_count = round(min(effective_rank / 2, 0.7 * grid_width))
        return min(int(np.clip(topic_count, _MIN_DEFAULT_TOPICS, _MAX_DEFAULT_TOPICS)), len(self))

    def compute_discriminants(self, topic_count: int) -> np.ndarray:
        """Return each topic's ridge linear discriminant, largest first, from the best of several runs of k-means."""
        ridge = self._variances[min(topic_count, len(self._variances)) - 1] + 1e-3 * self._variances[0] + 1e-20
        # Whitened, or one strong axis, such as old prose against new, would split every subject in two.
        points = (self._points / np.sqrt(self._variances + ridge))[:, : max(_AXES_PER_TOPIC * topic_count, _MIN_AXES)]
        points, weights = normalise_l2(points), self._weights * compute_norms(points)
        random = np.random.default_rng(self.seed)
        restart_count = int(np.clip(_RESTART_BUDGET // (len(points) * topic_count), 2, _MAX_RESTARTS))
        results = (fit_weighted_kmeans(points, weights, topic_count, random) for _ in range(restart_count))
        topics = max(results, key=lambda result: result[1])[0]
        order = np.argsort(-np.bincount(topics, self._weights, topic_count), kind="stable")
        sums = sum_by_cluster(self._points, self._weights, topics, topic_count)[order]
        return np.asarray(normalise_l2(sums / (self._variances + ridge / 2)) @ self.axes.T)


class TopicModel:
    """A map's topics: any number of clusters of its micro-centroids, and then those that its extensions appended.

    BLAS runs on one thread, so that rounding, and with it the topics' numbers, is the same on any number of cores.
    """

    @limit_blas_threads()
    def __init__(self, map_: FittedMap) -> None:
        self._map, self._is_inherited = map_, "topics" in map_.metadata
        if has_topics_and_regions(map_):
            self.root_arrays = {name: map_[name] for name in ("sketch", "sketch_lengths", "sketch_weights")}
            self._block_scales = map_["sketch_scales"]
        else:  # the centroids stand in; they have no lengths and no LSA block
            is_used = map_["shares"] > 0
            table, weights = map_["centroids"][is_used], map_["shares"][is_used]
            self.root_arrays = {"sketch": table, "sketch_lengths": np.empty(0, np.float32), "sketch_weights": weights}
            self._block_scales = np.ones(1)
        table, lengths, weights = self.root_arrays.values()
        vectors = table * lengths[:, None] if len(lengths) else normalise_l2(table)
        inherited = map_.metadata.get("topics", {})
        self.root = MicroCentroids(vectors, weights, inherited.get("seed", map_.settings.seed))
        self.max_topic_count = min(MAX_TOPICS, len(self.root))
        self.root_topic_count: int = inherited.get("root_count") or self.root.choose_topic_count(map_.grid_width)
        # Stored, since the sign of an eigenvector depends on the LAPACK build.
        self.basis = map_["topic_basis"] if self._is_inherited else self.root.axes[:, :_INHERITED_AXES]
        self.appended_count: int = inherited.get("appended_count", 0)

    def compute_term_coordinates(self) -> np.ndarray:
        """Return a row per term: its coordinates on the columns of `basis`, then its score for each appended topic."""
        if self._is_inherited:
            return np.asarray(self._map["topic_table"] * self._map["topic_scales"][:, None])
        return project_terms(TextEmbedder(self._map), self._block_scales, self.basis.T)

    def compute_directions(self, topic_count: int) -> np.ndarray:
        """Return the rows that score term coordinates for `topic_count` topics, and then for the appended ones."""
        width = self.basis.shape[1]
        directions = np.zeros((topic_count + self.appended_count, width + self.appended_count), np.float32)
        directions[:topic_count, :width] = self.root.compute_discriminants(topic_count) @ self.basis
        directions[topic_count:, width:] = np.eye(self.appended_count)
        return directions

    @limit_blas_threads()
    def compute_term_weights(self, topic_count: int) -> np.ndarray:
        """Return each term's weight for `topic_count` topics, the largest first, and then for the appended ones.

        The weights are whole numbers, so their sums are exact in any order.
        """
        map_ = self._map
        if self._is_inherited:
            weights = _multiply_table(map_["topic_table"], map_["topic_scales"], self.compute_directions(topic_count))
        else:
            discriminants = self.root.compute_discriminants(topic_count)
            weights = project_terms(TextEmbedder(map_), self._block_scales, discriminants)
        return np.asarray(np.rint(weights * (_MAX_TERM_WEIGHT / max(np.abs(weights).max(initial=0), 1e-20))))


def partition_grid(centroids: np.ndarray, width: int, positions: np.ndarray) -> np.ndarray:
    """Return each cluster's region: a connected area of similar `centroids`, at `positions` in rows of `width` cells.

    This is SLIC (Achanta et al., 2012): k-means on content and position, started from a lattice.
    """
    from scipy import ndimage

    size = len(centroids)
    height = -(-size // width)
    side = max(1, math.isqrt(min(MAX_REGIONS, size // _MIN_CELLS_PER_REGION)))
    rows, columns = np.divmod(np.arange(size), width)
    regions = rows * side // height * side + columns * side // width
    vectors = normalise_l2(centroids[np.argsort(positions)])
    points = np.stack([rows, columns], axis=1).astype(np.float32) * np.float32(side / width)
    for _ in range(_SLIC_ITERATIONS):
        membership = (regions == np.unique(regions)[:, None]).astype(np.float32)
        centres = membership @ points / membership.sum(axis=1, keepdims=True)
        distances = np.square(centres).sum(axis=1) - 2 * points @ centres.T  # squared, less a constant per cell
        scores = vectors @ normalise_l2(membership @ vectors).T - _COMPACTNESS * distances
        scores = np.pad(scores, ((0, -size % width), (0, 0))).reshape(height, width, -1)
        regions = ndimage.convolve(scores, _FOUR_NEIGHBOURHOOD[..., None], mode="nearest").argmax(axis=2).ravel()[:size]

    # Each region keeps its largest connected component, and those grow over the other components. -1 is no cell.
    grid = np.pad(regions, (0, -size % width), constant_values=-1).reshape(height, width)
    connected = np.full_like(grid, -1)
    for number, region in enumerate(np.unique(regions)):
        components = ndimage.label(grid == region)[0]
        connected[components == 1 + np.bincount(components.ravel())[1:].argmax()] = number
    while (is_unassigned := (connected < 0) & (grid >= 0)).any():
        connected[is_unassigned] = ndimage.grey_dilation(connected, footprint=_FOUR_NEIGHBOURHOOD)[is_unassigned]
    return np.asarray(connected.ravel()[positions])
