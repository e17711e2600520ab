"""Document vectors, and their assignment to a map's centroids."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sdrindex import arrays
from sdrindex.arrays import RaggedArray
from sdrindex.model.cooccurrence import sum_duplicate_entries
from sdrindex.model.kernels import PackedMatrix, multiply_sparse
from sdrindex.model.map import FittedMap
from sdrindex.parallel import map_parallel
from sdrindex.text.batch import TokenBatch

ROWS_PER_TASK = 8_192
_TOKENS_PER_TASK = 500_000
_EMBEDDING_BATCH_SIZE = 256  # rows that fit the CPU cache


class ClusterAssignments(NamedTuple):
    """Each document's cluster, and its cosine with that cluster's centroid."""

    clusters: np.ndarray  # int32; -1 for a document with no usable word
    closeness: np.ndarray


class TermWeighting(NamedTuple):
    """Turns the documents of one token batch into sparse rows of weighted term frequencies."""

    term_numbers: np.ndarray  # int32: for each of the batch's words, 1 + its index among the terms, or 0
    weights: np.ndarray  # per term
    sublinear_tf: bool

    def weight_terms(self, documents: RaggedArray) -> RaggedArray:
        """Return one row per row of token ids. Columns ascend by term, which fixes the order of later sums."""
        numbers = self.term_numbers.take(documents.indices)
        indptr, terms, counts = sum_duplicate_entries(RaggedArray(documents.indptr, numbers, np.sign(numbers)))
        tf_table = np.arange(int(counts.max(initial=1)) + 1, dtype=np.float64)
        if self.sublinear_tf:
            tf_table[1:] = 1 + np.log(tf_table[1:])
        terms -= 1
        return RaggedArray(indptr, terms, tf_table.astype(np.float32).take(counts) * self.weights.take(terms))

    def map_batches[R](
        self,
        batch: TokenBatch,
        ids: np.ndarray | None,
        function: Callable[[RaggedArray], R],
        max_rows: int = ROWS_PER_TASK,
    ) -> Iterator[R]:
        """Yield `function` of the weighted rows of the documents `ids`, or of all, `max_rows` at a time from a pool."""
        documents = batch.documents
        indptr = batch.offsets if ids is None else arrays.compute_offsets(documents.row_lengths[ids])

        def process_rows(rows: slice) -> R:
            return function(
                self.weight_terms(documents.slice_rows(rows) if ids is None else documents.take_rows(ids[rows]))
            )

        return map_parallel(process_rows, arrays.split_into_batches(indptr, _TOKENS_PER_TASK, max_rows))


def embed_documents(term_rows: RaggedArray, table: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return `term_rows @ table`, centred on `mean` and quantised to int8; zeros for a document with no term."""
    vectors = np.empty((term_rows.row_count, table.shape[1]), np.int8)
    for start in range(0, term_rows.row_count, _EMBEDDING_BATCH_SIZE):
        rows = slice(start, start + _EMBEDDING_BATCH_SIZE)
        sums = multiply_sparse(term_rows.slice_rows(rows), table)
        vectors[rows] = arrays.quantise_int8(arrays.centre_and_normalise(sums, mean))
    return vectors


class CentroidIndex:
    """An inverted-file (IVF) index of int8 centroids: a search scans the `probes` lists with the nearest centres."""

    def __init__(self, centroids: np.ndarray, list_centres: np.ndarray, list_ids: np.ndarray, probes: int) -> None:
        self._list_centres = PackedMatrix(list_centres)
        self._members = [np.flatnonzero(list_ids == list_id) for list_id in range(len(list_centres))]
        self._matrices = [PackedMatrix(centroids[members]) for members in self._members]
        self._probes = min(probes, len(list_centres))

    def find_nearest(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (the centroid of highest dot product, that product) for each int8 row. Ties go to the lower id."""
        list_scores = self._list_centres.multiply(vectors)
        probed = arrays.select_top_k_per_row(list_scores, self._probes).indices.astype(np.uint16)
        order = np.argsort(probed, kind="stable")
        offsets = np.searchsorted(probed[order], np.arange(len(self._matrices) + 1))
        keys = np.empty(len(probed), np.int64)  # product and id in one integer, so that one maximum decides both
        for list_id in np.flatnonzero(np.diff(offsets)):
            probes = order[offsets[list_id] : offsets[list_id + 1]]
            products = self._matrices[list_id].multiply(vectors.take(probes // self._probes, axis=0))
            nearest = products.argmax(axis=1)
            max_products = products[np.arange(len(probes)), nearest].astype(np.int64)
            keys[probes] = max_products << 16 | (0xFFFF - self._members[list_id][nearest])
        keys = keys.reshape(len(vectors), self._probes).max(axis=1)
        return (0xFFFF - (keys & 0xFFFF)).astype(np.int32), (keys >> 16).astype(np.float32)


_centroid_indexes: WeakKeyDictionary[FittedMap, CentroidIndex] = WeakKeyDictionary()  # packing outlasts a small batch


def assign_clusters(map_: FittedMap, batch: TokenBatch) -> ClusterAssignments:
    """Assign each document of `batch` to its nearest centroid of `map_`. A result never depends on the batch."""
    if (index := _centroid_indexes.get(map_)) is None:
        index = CentroidIndex(map_["centroids"], map_["cells"], map_["cell_of"], map_.metadata["probes"])
        _centroid_indexes[map_] = index
    table, mean, scale = map_["term_table"], map_["document_mean"], map_.metadata["centroid_scale"]
    term_numbers = map_.get_word_indices("terms", batch.words[: batch.first_phrase_id]) + 1
    weighting = TermWeighting(term_numbers, map_["term_weights"], map_.metadata["damped"])

    def assign_rows(term_rows: RaggedArray) -> tuple[np.ndarray, np.ndarray]:
        vectors = embed_documents(term_rows, table, mean)
        clusters, products = index.find_nearest(vectors)
        return np.where(vectors.any(axis=1), clusters, -1), products / arrays.compute_norms(vectors) / scale

    empty = np.empty(0, np.int32), np.empty(0, np.float32)
    clusters, closeness = map(np.concatenate, zip(empty, *weighting.map_batches(batch, None, assign_rows), strict=True))
    if not map_.settings.assign_short:
        clusters[batch.character_counts < (map_.settings.min_length or 0)] = -1
    return ClusterAssignments(clusters, closeness)
