"""Texts to fingerprints, as a scikit-learn transformer."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sdrindex.errors import QueryError, SettingsError
from sdrindex.index import DEFAULT_PATH, AnyPath, Index


class FingerprintTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]  # scikit-learn has no types
    """Turns texts into a sparse matrix of zeros and ones, with a column for each cluster.

    >>> make_pipeline(FingerprintTransformer("wiki.db"), LogisticRegression()).fit(texts, labels)

    `db` is the path of an index, which is only read, and is open only during a call. `sparsity` is
    the share of bits set in a row; by default, as in a word's fingerprint. A text with no usable
    word gives a row of zeros. The columns stay those of `fit` when the index extends its map.
    """

    def __init__(self, db: AnyPath = DEFAULT_PATH, *, sparsity: float | None = None) -> None:
        self.db = db
        self.sparsity = sparsity

    def fit(self, X: Iterable[str] | None = None, y: Any = None) -> Self:  # noqa: N803
        """Record the id of the index's map, which fixes the columns' meaning. Nothing is learned from `X`."""
        with self._open_index() as index:
            index.text_matrix([], sparsity=self.sparsity)  # refuses a wrong setting, or an index with no map
            [(self.map_,)] = index.sql("SELECT id FROM map")
        return self

    def transform(self, X: Iterable[str]) -> csr_matrix:  # noqa: N803
        """Return the fingerprints of the texts `X`, as a binary matrix of shape (texts, clusters)."""
        check_is_fitted(self)
        with self._open_index() as index:
            return index.text_matrix(_to_text_list(X), sparsity=self.sparsity, map=self.map_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return `"id: label"` for each cluster, in column order."""
        check_is_fitted(self)
        with self._open_index() as index:
            column_count = index.text_matrix([], map=self.map_).shape[1]
            rows = index.sql("SELECT id, label FROM clusters ORDER BY id LIMIT ?", [column_count])
        return np.array([f"{cluster}: {label}" for cluster, label in rows], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _open_index(self) -> Index:
        if isinstance(self.db, Index):
            raise SettingsError("db cannot be an Index: give its path, index.path")
        return Index(self.db)


def _to_text_list(texts: Any) -> list[str]:
    """Return `texts` as a list. A table of one column, as ColumnTransformer passes it, counts as its cells."""
    if isinstance(texts, str) or tuple(getattr(texts, "shape", ())[1:]) not in ((), (1,)):
        raise QueryError("the transformer takes many texts: give a list of them, or one column")
    return np.asarray(texts).ravel().tolist() if hasattr(texts, "shape") else list(texts)
