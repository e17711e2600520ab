"""The `profile` and `counts` methods, which turn co-occurrence counts into fingerprints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sdrindex import arrays
from sdrindex.arrays import RaggedArray, centre_and_normalise, normalise_l2
from sdrindex.jit import jit_inline, jit_kernel
from sdrindex.model.cooccurrence import ContextWindows, count_cooccurrences
from sdrindex.model.kernels import PackedMatrix, align_array, multiply_sparse
from sdrindex.model.map import FittedMap, find_known_ngrams
from sdrindex.model.pmi import ContextProjector, PreviousSums, compute_soft_pmi
from sdrindex.text.batch import TokenBatch

_SCORE_BATCH_SIZE = 240  # words


class StemGroupBatch(NamedTuple):
    """Words and their counts, in whole stem groups that are ordered by `sort_by_stem_group`."""

    words: list[str]
    counts: np.ndarray
    group_offsets: np.ndarray
    cooccurrence_counts: RaggedArray  # with `previous`, only those that were added since
    previous: PreviousSums | None = None


class FingerprintBatch(NamedTuple):
    """One row of bits and one profile per word. A word with no bits has no fingerprint."""

    bits: RaggedArray  # uint16
    profiles: np.ndarray  # int8


class FingerprintMethod(ABC):
    """Computes fingerprints under one map. The constructor loads all that it needs, so any thread may then use it."""

    uses_stem_groups: bool
    windows: ContextWindows
    projector: ContextProjector | None = None  # if the map lets a word's sums be updated
    _min_score: float  # no lower score sets a bit

    def __init__(self, map_: FittedMap) -> None:
        self.map = map_
        self._bit_count, self._drop_ties = map_.max_active_bits, map_.settings.binarise == "histogram"

    def count_cooccurrences[R](
        self, batch: TokenBatch, clusters: np.ndarray, word_ids: np.ndarray, process: Callable[[slice, RaggedArray], R]
    ) -> Iterator[R]:
        """Count the map's contexts and `clusters` of `word_ids`, and yield `process(slice of word_ids, counts)`."""
        indices = None
        if self.windows.wide_weights:
            words = batch.words[: batch.first_phrase_id]
            indices = self.map.get_word_indices("wide_words", words), self.map.get_word_indices("near_words", words)
        return count_cooccurrences(batch, word_ids, self.windows, indices, clusters, process)

    def compute_fingerprints(self, batch: StemGroupBatch) -> tuple[FingerprintBatch, np.ndarray | None]:
        """Return (the bits and the profile of each word of `batch`, its record from `projector` if there is one)."""
        records, features, first_cluster = None, batch.cooccurrence_counts, np.int32(self.windows.feature_count)
        if self.projector:
            records, features = self.projector.add_counts(features, batch.previous)
        cluster_counts = features.filter_entries(features.indices >= first_cluster)
        cluster_counts = cluster_counts._replace(indices=cluster_counts.indices - first_cluster)
        profiles = arrays.quantise_int8(self._compute_profiles(batch, cluster_counts, records))
        bits = []
        for start in range(0, max(len(profiles), 1), _SCORE_BATCH_SIZE):
            rows = slice(start, min(start + _SCORE_BATCH_SIZE, len(profiles)))
            scores = self._score_clusters(profiles[rows], batch.counts[rows], cluster_counts.slice_rows(rows))
            bits.append(binarise_scores(scores, self._bit_count, self._min_score, self._drop_ties))
        return FingerprintBatch(arrays.concatenate_rows(bits), profiles), records

    @abstractmethod
    def _compute_profiles(
        self, batch: StemGroupBatch, cluster_counts: RaggedArray, records: np.ndarray | None
    ) -> np.ndarray:
        """Return one float profile per word. `cluster_counts` has each word's occurrences per cluster."""

    @abstractmethod
    def _score_clusters(self, profiles: np.ndarray, counts: np.ndarray, cluster_counts: RaggedArray) -> np.ndarray:
        """Return float32 scores of shape (words, clusters), from int8 `profiles` and occurrence `counts`."""


class CountsMethod(FingerprintMethod):
    """Silva (2018): a word's score for a cluster is its count there. Its profile is the mean of its clusters."""

    uses_stem_groups = False
    windows = ContextWindows((), (), 0, 0)
    _min_score = 1

    def __init__(self, map_: FittedMap) -> None:
        super().__init__(map_)
        self._directions = map_["directions"]

    def _compute_profiles(
        self, batch: StemGroupBatch, cluster_counts: RaggedArray, records: np.ndarray | None
    ) -> np.ndarray:
        return multiply_sparse(cluster_counts._replace(data=np.log1p(cluster_counts.data)), self._directions)

    def _score_clusters(self, profiles: np.ndarray, counts: np.ndarray, cluster_counts: RaggedArray) -> np.ndarray:
        scores = np.zeros((len(counts), self.map.cluster_count), np.float32)
        scores[cluster_counts.get_row_indices(), cluster_counts.indices] = cluster_counts.data
        return scores


class ProfileMethod(FingerprintMethod):
    """A word's score for a cluster is its profile's cosine with the cluster, plus a bonus for occurring there."""

    uses_stem_groups = True
    _min_score = -1e30

    def __init__(self, map_: FittedMap) -> None:
        super().__init__(map_)
        self.windows, self._weights = ContextWindows(*map_.metadata["windows"]), map_.metadata["recipe"]
        self._context_logs, self._means = map_["context_logs"], map_["word_means"]
        self._projection = align_array(map_["projection"]), map_["context_scales"]
        self._ngram_hashes, self._ngram_table = map_["gram_hashes"], map_["gram_table"]
        self._ngram_weights = map_["gram_weights"]
        self._directions, self._shares = PackedMatrix(map_["directions"]), map_["shares"]
        self._prior = map_.prior
        if "integer_weights" in map_.metadata:
            self.projector = ContextProjector(self.windows, self._context_logs, *self._projection)

    def _compute_profiles(
        self, batch: StemGroupBatch, cluster_counts: RaggedArray, records: np.ndarray | None
    ) -> np.ndarray:
        weights, counts = self._weights, batch.counts.astype(np.float64)
        if self.projector and records is not None:
            projected = self.projector.compute_vectors(records, weights["near"])
        else:
            pmi = compute_soft_pmi(batch.cooccurrence_counts, self.windows, self._context_logs, weights["near"])
            projected = multiply_sparse(pmi, *self._projection)
        wide, near = projected[::2], projected[1::2]
        context_vectors = centre_and_normalise(wide + near, self._means[0])
        # A stem group shares only its wide contexts: the near ones distinguish "walk" from "walked".
        wide_table = arrays.quantise_with_row_scales(centre_and_normalise(wide, self._means[1]))
        members = RaggedArray(batch.group_offsets, np.arange(len(wide), dtype=np.int32), np.log1p(counts))
        stem_vectors = np.repeat(normalise_l2(multiply_sparse(members, *wide_table)), members.row_lengths, axis=0)
        ngrams = find_known_ngrams(batch.words, self._ngram_hashes)
        ngrams = ngrams._replace(data=self._ngram_weights[ngrams.indices])
        ngram_vectors = normalise_l2(multiply_sparse(ngrams, self._ngram_table))
        rarity = (weights["rare"] / (weights["rare"] + counts)).astype(np.float32)[:, None]
        ngram_weight = weights["spelling"] + weights["rare_spelling"] * rarity
        profiles = np.asarray(context_vectors + weights["family"] * stem_vectors + ngram_weight * ngram_vectors)
        if self._prior is None:
            return profiles
        # The stem group's vectors supply an inflection that the source lacks.
        pretrained = self._prior.table.get_vectors(batch.words)
        group_vectors = normalise_l2(multiply_sparse(members, *arrays.quantise_with_row_scales(pretrained)))
        pretrained = normalise_l2(pretrained + np.repeat(group_vectors, members.row_lengths, axis=0))
        return np.hstack(
            [normalise_l2(profiles), self._prior.compute_columns(batch.words, profiles, pretrained, counts)]
        )

    def _score_clusters(self, profiles: np.ndarray, counts: np.ndarray, cluster_counts: RaggedArray) -> np.ndarray:
        scores = self._directions.multiply(profiles)
        rows, clusters = cluster_counts.get_row_indices(), cluster_counts.indices
        log_ratios = np.log((cluster_counts.data + 1) / (counts[rows] * self._shares[clusters] + 1))
        # The products are cosines times the norms of their int8 operands, so the bonus is scaled alike.
        scales = arrays.compute_norms(profiles) * (self._weights["bonus"] * self.map.metadata["direction_scale"])
        bonuses = (np.maximum(log_ratios, 0) * scales[rows]).astype(np.float32)
        scores.reshape(-1)[rows * np.int32(scores.shape[1]) + clusters] += bonuses
        scores[~profiles.any(axis=1)] = -np.inf
        return scores


def create_method(map_: FittedMap) -> FingerprintMethod:
    """Return the fingerprint method that the settings of `map_` name, loaded with its arrays."""
    return ProfileMethod(map_) if map_.settings.method == "profile" else CountsMethod(map_)


def sort_by_stem_group(words: list[str], stems: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (a permutation that groups `words` by their `stems` and sorts each group, the groups' offsets in it).

    Groups keep the order of their first members, and so stay near the order of the stored rows.
    """
    first_indices: dict[str, int] = {}
    groups = np.fromiter(map(first_indices.setdefault, stems, range(len(stems)), strict=False), np.int64, len(stems))
    alphabetical = np.array(sorted(range(len(words)), key=words.__getitem__), np.int64)
    order = alphabetical[np.argsort(groups[alphabetical], kind="stable")]
    return order, np.append(np.flatnonzero(np.diff(groups[order], prepend=-1)), len(order))


def binarise_scores(scores: np.ndarray, bit_count: int, min_score: float, drop_ties: bool) -> RaggedArray:
    """Return the ascending uint16 columns of each row's `bit_count` highest float32 `scores` of at least `min_score`.

    Ties at the cutoff go to the lower column or, with `drop_ties`, are all left out: the histogram binarisation of
    Silva (2018), section 3.1.7. It is compiled because partitioning a build's billion scores would outlast scoring.
    """
    indptr, bits = np.zeros(len(scores) + 1, np.int64), np.empty(len(scores) * bit_count + 1, np.uint16)
    _fill_bits(scores, bit_count, np.float32(min_score), drop_ties, indptr, bits)
    return RaggedArray(indptr, bits[: indptr[-1]])


@jit_inline
def _convert_sort_key(bits: np.int32) -> np.int32:
    """Convert a float32's `bits` to an integer that sorts as the float does, or back."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@jit_inline
def _count_at_least(scores: np.ndarray, row: int, cutoff: np.float32) -> np.int32:
    count = np.int32(0)
    for column in range(scores.shape[1]):
        count = np.int32(count + (scores[row, column] >= cutoff))
    return count


@jit_kernel
def _fill_bits(
    scores: np.ndarray, bit_count: int, min_score: np.float32, drop_ties: bool, indptr: np.ndarray, bits: np.ndarray
) -> None:
    """Fill `indptr` and `bits`, by bisecting for a cutoff that `bit_count` scores reach, or else for the tied score."""
    size = 0
    for row in range(len(scores)):
        low, high = np.int64(_convert_sort_key(np.float32(min_score).view(np.int32))), np.int64(0x7F800000)  # infinity
        cutoff, low_count, high_count = min_score, _count_at_least(scores, row, min_score), np.int32(0)
        while low_count > bit_count and high - low > 1:
            middle = low + high >> 1
            trial = np.int32(_convert_sort_key(np.int32(middle))).view(np.float32)
            count = _count_at_least(scores, row, trial)
            if count >= bit_count:
                low, cutoff, low_count = middle, trial, count
            else:
                high, high_count = middle, count
        if low_count <= bit_count:
            for column in range(scores.shape[1]):
                bits[np.uint64(size)] = column
                size += scores[row, column] >= cutoff
        else:
            ties_left = 0 if drop_ties else bit_count - high_count
            for column in range(scores.shape[1]):
                bits[np.uint64(size)] = column
                is_kept_tie = (scores[row, column] == cutoff) & (ties_left > 0)
                size += (scores[row, column] > cutoff) | is_kept_tie
                ties_left -= is_kept_tie
        indptr[row + 1] = size
