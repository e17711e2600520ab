"""The map as a two-dimensional grid: its labelled regions, and the contents of one cell."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from sdrindex.arrays import RaggedArray, compute_offsets
from sdrindex.errors import QueryError
from sdrindex.model.labels import add_document_frequencies, label_regions
from sdrindex.model.topics import has_topics_and_regions, partition_grid
from sdrindex.parallel import limit_blas_threads
from sdrindex.query.examples import ExampleParagraph
from sdrindex.query.lookup import find_stored_word
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import articles, maps, slim

_MAX_SQL_LIMIT = 2**62  # SQLite's LIMIT takes 64 bits


@dataclass(frozen=True)
class Region:
    """A set of neighbouring clusters, whose `label` is drawn on the cell at `row` and `col`."""

    label: str
    row: int
    col: int
    clusters: list[int]


@dataclass(frozen=True)
class Grid:
    """The layout of a map. Cluster c lies at (row, column) divmod(positions[c], width); the last row may be short."""

    map: str
    size: int
    width: int
    height: int
    labels: list[str]  # by cluster id
    regions: list[Region]  # largest first; each cluster is in exactly one
    positions: list[int]  # by cluster id: row * width + column

    def __repr__(self) -> str:
        return f"<Grid of map {self.map}: {self.width} x {self.height}, {len(self.regions)} regions>"

    def locate_clusters(self, cluster_ids: np.ndarray | list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows, columns) of the cells of `cluster_ids`."""
        return np.divmod(np.take(self.positions, np.asarray(cluster_ids, np.int64)), self.width)


@dataclass(frozen=True)
class ClusterDetails:
    """One cluster's label, grid cell, number of documents and most central paragraphs."""

    id: int
    label: str
    row: int
    col: int
    documents: int | None  # None in a slim index
    paragraphs: list[ExampleParagraph]


def get_grid(snapshot: Snapshot) -> Grid:
    """Return the cached grid of the current map. Regions and labels that the map does not store are computed."""

    def build_grid() -> Grid:
        map_, labels = snapshot.map, maps.get_cluster_labels(snapshot.connection)
        size, width = map_.cluster_count, map_.grid_width
        if has_topics_and_regions(map_):
            region_ids, names = map_["regions"], map_.load_json("region_labels")
        else:
            # For products this small, BLAS's threads gain nothing, and on a busy machine they stall for seconds.
            with limit_blas_threads():
                region_ids = partition_grid(map_["centroids"], width, map_.positions)
            names = [""] * (region_ids.max() + 1)
        if not all(names):
            names = [name or default for name, default in zip(names, _label_regions(labels, region_ids), strict=True)]
        members = [np.flatnonzero(region_ids == region_id) for region_id in range(len(names))]
        grid = Grid(map_.id, size, width, ceil(size / width), labels, [], map_.positions.tolist())
        regions = [_build_region(grid, name, ids, len(ids)) for name, ids in zip(names, members, strict=True)]
        return replace(grid, regions=sorted(regions, key=lambda region: -len(region.clusters)))

    return snapshot.get_cached("grid", "map", build_grid)


def find_main_regions(grid: Grid, bits: np.ndarray, max_count: int) -> list[Region]:
    """Return up to `max_count` regions of `grid` with the most `bits`, each reduced to those bits and relabelled."""
    overlaps = [(np.intersect1d(region.clusters, bits), len(region.clusters)) for region in grid.regions]
    overlaps.sort(key=lambda overlap: -len(overlap[0]))
    # A single bit, or fewer than the mean per region, is noise.
    min_bits = max(min(2, len(overlaps[0][0])), len(bits) / len(overlaps), 1)
    overlaps = [overlap for overlap in overlaps[:max_count] if len(overlap[0]) >= min_bits]
    region_ids = np.full(grid.size, len(overlaps))
    for region_id, (clusters, _) in enumerate(overlaps):
        region_ids[clusters] = region_id
    names = _label_regions(grid.labels, region_ids)
    return [_build_region(grid, name, *overlap) for name, overlap in zip(names, overlaps, strict=False)]


def describe_cluster(snapshot: Snapshot, cluster_id: int, paragraph_count: int, word: str | None) -> ClusterDetails:
    """Return a cluster with its `paragraph_count` most central paragraphs, those that contain `word` first."""
    map_, connection = snapshot.map, snapshot.connection
    if not 0 <= cluster_id < map_.cluster_count:
        raise QueryError(f"there is no cluster {cluster_id}: give a number from 0 to {map_.cluster_count - 1}")
    check_result_count(paragraph_count, "paragraphs", minimum=0)
    if paragraph_count:
        snapshot.database.require_full_index(connection, "read a cluster's paragraphs")
    cluster_id, word_rows = int(cluster_id), [find_stored_word(snapshot, word)] if word else []
    if word and not word_rows[0]:  # a text that is no stored word or phrase, such as an expression, counts as its words
        tokens = list(dict.fromkeys(snapshot.tokeniser.literal.tokenise(word)))[:100]
        word_rows = [find_stored_word(snapshot, token) for token in tokens]
    word_ids = [word_row.id for word_row in word_rows if word_row]
    doc_ids = maps.get_central_document_ids(connection, cluster_id, min(paragraph_count, _MAX_SQL_LIMIT), word_ids)
    documents = articles.get_documents(connection, doc_ids)
    examples = [ExampleParagraph(document.doc_id, document.title, document.text) for document in documents]
    row, col = divmod(int(map_.positions[cluster_id]), map_.grid_width)
    doc_count = None if slim.is_slim(connection) else maps.count_cluster_documents(connection, cluster_id)
    return ClusterDetails(cluster_id, maps.get_cluster_label(connection, cluster_id), row, col, doc_count, examples)


def _build_region(grid: Grid, label: str, clusters: np.ndarray, area: int) -> Region:
    """Return a region labelled at the densest cell of `clusters`, by a Gaussian kernel of width √`area` / 4."""
    rows, cols = grid.locate_clusters(clusters)
    squared_distances = np.square(rows[:, None] - rows) + np.square(cols[:, None] - cols)
    densest = np.exp(-8 * squared_distances / area).sum(axis=1).argmax()
    return Region(label, int(rows[densest]), int(cols[densest]), clusters.tolist())


def _label_regions(cluster_labels: list[str], region_ids: np.ndarray) -> list[str]:
    """Return a label per region, from the words of its clusters' labels. `region_ids` is indexed by cluster."""
    label_words = [label.split(", ") for label in cluster_labels]
    vocabulary, columns = np.unique([word for words in label_words for word in words], return_inverse=True)
    frequencies = np.zeros((region_ids.max() + 1, len(vocabulary)), np.int32)
    label_columns = RaggedArray(compute_offsets(list(map(len, label_words))), columns)
    add_document_frequencies(frequencies, label_columns, region_ids)
    return label_regions(frequencies, vocabulary.tolist())
