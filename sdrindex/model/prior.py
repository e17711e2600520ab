"""Pretrained word vectors as a prior, which adds columns to a map's word vectors. Importing this needs numpy alone.

A regression predicts a word's pretrained vector from its contexts in the corpus. The prediction stands in for a word
that the source lacks, and it exposes a word that the corpus uses in another sense than the source does.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdrindex.arrays import compute_norms, normalise_l2, quantise_int8, quantise_with_shared_scale

if TYPE_CHECKING:
    from sdrindex.model.map import FittedMap

MAX_PRIOR_DIMENSIONS = 256
# Stored in the map, so that changing one here leaves existing indexes exact. A norm is relative to the corpus's vector.
PRIOR_WEIGHTS = {
    "norm": 1.6,  # of the prior's columns
    "rare_norm": 1.4,  # added to that, times rare / (rare + count)
    "rare": 100,
    "untrusted_norm": 0.4,  # multiplies the norm of a word whose pretrained vector is missing or rejected
    "evidence": 10,  # the count at which half of a prediction's length is expected to agree with the source
    "min_agreement": 0.3,  # the share of that expected agreement at which trust is 0
    "max_agreement": 0.8,  # and at which it is 1
}
TERM_NORM_FACTOR = 0.5  # multiplies the norms in the term vectors, which texts are summed from
_REGRESSION_RIDGE = 0.3  # times the mean variance
_REGRESSION_HALF_WEIGHT_COUNT = 20
_FOLD_COUNT, _FOLD_PREFIX_LENGTH = 8, 3
_BATCH_SIZE = 4_096  # rows


def hash_words(words: Iterable[str]) -> np.ndarray:
    """Return the uint64 hash of each of `words`."""
    from xxhash import xxh3_64_intdigest

    return np.array([xxh3_64_intdigest(word.encode(errors="replace")) for word in words], np.uint64)


def _assign_folds(words: Iterable[str], fold_count: int) -> np.ndarray:
    """Return the fold of each of `words`, by its first letters, so that its inflections are in the same one."""
    return np.asarray(hash_words(word[:_FOLD_PREFIX_LENGTH] for word in words) % np.uint64(fold_count))


class PriorTable(NamedTuple):
    """Pretrained vectors, keyed by the hash of each word, so that a map spells out none of the source's words."""

    name: str  # of the source
    hashes: np.ndarray  # ascending
    vectors: np.ndarray  # int8 directions
    is_general: np.ndarray  # False for a row that was included only because the corpus has its word

    @classmethod
    def from_vectors(cls, name: str, words: Sequence[str], vectors: np.ndarray, general_count: int) -> PriorTable:
        """Centre the `vectors` of distinct `words`, and reduce them by PCA of the first `general_count` rows."""
        units = normalise_l2(vectors)
        units -= units[:general_count].mean(axis=0)
        if units.shape[1] > MAX_PRIOR_DIMENSIONS:
            general = units[:general_count]
            units = units @ np.linalg.eigh(general.T @ general)[1][:, : -MAX_PRIOR_DIMENSIONS - 1 : -1]
        hashes, order = np.unique(hash_words(words), return_index=True)
        return cls(name, hashes, quantise_int8(units)[order], order < general_count)

    @classmethod
    def from_map(cls, map_: FittedMap) -> PriorTable:
        """Load the table that `to_arrays` stored in `map_`."""
        return cls(map_.metadata["prior"]["name"], *(map_[f"prior_{field}"] for field in cls._fields[1:]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the map's arrays for this table."""
        return {f"prior_{field}": getattr(self, field) for field in self._fields[1:]}

    def restrict_to_terms(self, terms: Iterable[str]) -> PriorTable:
        """Drop the rows that are neither general nor those of `terms`: they would reveal words of removed text."""
        mask = self.is_general | np.isin(self.hashes, hash_words(terms))
        return PriorTable(self.name, self.hashes[mask], self.vectors[mask], self.is_general[mask])

    def find_rows(self, words: Iterable[str]) -> np.ndarray:
        """Return the row of each of `words`, or -1."""
        hashes = hash_words(words)
        rows = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[rows] == hashes, rows, -1)

    def get_vectors(self, words: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each of `words`, or zeros. A phrase without a row gets the mean of its words."""
        rows = self.find_rows(words)
        vectors = normalise_l2(self.vectors[rows] * (rows >= 0)[:, None])
        for index in np.flatnonzero(rows < 0).tolist():
            if " " in words[index]:
                vectors[index] = normalise_l2(self.get_vectors(words[index].split(" ")).sum(axis=0))
        return vectors


class Prior:
    """A `table`, and the regressions that predict its vectors from a corpus's, with the weights in `metadata`.

    `regression` is int8, of shape (folds, corpus dimensions, prior dimensions). A word's matrix was fitted without
    its fold: a frequent word has nearly an axis of its own, and would otherwise predict its own pretrained vector.
    """

    def __init__(self, table: PriorTable, regression: np.ndarray, metadata: Mapping[str, Any]) -> None:
        self.table, self.regression, self.metadata = table, regression, metadata

    @classmethod
    def fit_regression(cls, table: PriorTable, terms: Sequence[str], vectors: np.ndarray, counts: np.ndarray) -> Prior:
        """Fit ridge regressions of the pretrained vectors of `terms` on their corpus `vectors`, weighted by count."""
        folds, grams, products = _assign_folds(terms, _FOLD_COUNT), [], []
        for rows in (np.flatnonzero(folds == fold) for fold in range(_FOLD_COUNT)):
            inputs, targets = normalise_l2(vectors[rows]), table.get_vectors([terms[row] for row in rows.tolist()])
            weighted = inputs.T * (counts[rows] / (counts[rows] + _REGRESSION_HALF_WEIGHT_COUNT) * targets.any(axis=1))
            grams.append(weighted @ inputs)
            products.append(weighted @ targets)
        gram, identity = np.sum(grams, axis=0), np.eye(vectors.shape[1])
        gram += identity * (_REGRESSION_RIDGE * np.trace(gram) / len(gram) + 1e-12)
        regression, scale = quantise_with_shared_scale(np.linalg.solve(gram - grams, np.sum(products, 0) - products))
        return cls(table, regression, {"name": table.name, "scale": scale, **PRIOR_WEIGHTS})

    def predict_vectors(self, words: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """Return the expected pretrained vectors of `words` from their corpus `vectors`; shorter if less certain."""
        rows = quantise_int8(vectors).astype(np.float32)  # whose products are exact, and so the same in any batch
        folds = _assign_folds(words, len(self.regression))
        products = np.empty((len(rows), self.regression.shape[2]), np.float32)
        for fold in set(folds.tolist()):
            products[folds == fold] = rows[folds == fold] @ self.regression[fold].astype(np.float32)
        return np.asarray(products / compute_norms(rows)[:, None] / np.float32(self.metadata["scale"]))

    def compute_columns(
        self, words: Sequence[str], vectors: np.ndarray, pretrained: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Return the columns to append to the unit corpus `vectors` of `words`, whose `pretrained` are unit or zero.

        On average a pretrained vector's projection on its prediction is the prediction's length. Trust falls as the
        projection falls short of that, if the word's count gives enough evidence.
        """
        weights, predicted = self.metadata, self.predict_vectors(words, vectors)
        counts, lengths = counts.astype(np.float32), compute_norms(predicted)
        evidence = counts / (counts + weights["evidence"])
        agreement = (pretrained * predicted).sum(axis=1) / lengths / np.maximum(evidence * lengths, 1e-6)
        doubt = (weights["max_agreement"] - agreement) / (weights["max_agreement"] - weights["min_agreement"])
        trust = (1 - evidence**2 * doubt.clip(0, 1)) * pretrained.any(axis=1)
        norms = weights["norm"] + weights["rare_norm"] * weights["rare"] / (weights["rare"] + counts)
        norms *= weights["untrusted_norm"] + (1 - weights["untrusted_norm"]) * trust
        return np.asarray(norms[:, None] * normalise_l2(trust[:, None] * pretrained + predicted))

    def impute_columns(self, words: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """Return the unit profiles of `words`: their corpus `vectors`, joined with equal weight to the predictions."""
        return normalise_l2(np.hstack([normalise_l2(vectors), normalise_l2(self.predict_vectors(words, vectors))]))

    def embed_unseen_words(self, words: Sequence[str], ngram_vectors: np.ndarray) -> np.ndarray:
        """Return a unit profile for each of `words`: from its pretrained vector, or else its row of `ngram_vectors`."""
        pretrained = np.pad(self.table.get_vectors(words), ((0, 0), (ngram_vectors.shape[1], 0)))
        return np.where(pretrained.any(axis=1, keepdims=True), pretrained, self.impute_columns(words, ngram_vectors))

    def extend_term_table(
        self, terms: Sequence[str], table: np.ndarray, scales: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Append the prior's columns to `table`, the int8 corpus vectors of `terms`, in its row `scales`."""
        extended = np.pad(table, ((0, 0), (0, self.regression.shape[2])))
        for start in range(0, len(terms), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            columns = self.compute_columns(terms[rows], table[rows], self.table.get_vectors(terms[rows]), counts[rows])
            columns *= TERM_NORM_FACTOR / np.maximum(scales[rows, None], 1e-6)
            extended[rows, table.shape[1] :] = np.rint(columns).clip(-127, 127) * table[rows].any(axis=1)[:, None]
        return extended
