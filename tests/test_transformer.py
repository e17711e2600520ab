import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sdrindex import FingerprintTransformer, SdrindexError
from sdrindex.errors import MapMismatchError

TEXTS = ["lions hunt", "tiger cubs", "leopard prey", "cheetah", "bank loan", "interest paid", "credit", "deposits"]
LABELS = ["cats"] * 4 + ["money"] * 4


def test_a_searched_pipeline_survives_cloning_and_pickling(sample_db):
    pipeline = clone(make_pipeline(FingerprintTransformer(sample_db), LogisticRegression()))
    search = GridSearchCV(pipeline, {"fingerprinttransformer__sparsity": [None, 0.2]}, cv=2, error_score="raise")
    restored = pickle.loads(pickle.dumps(search.fit(TEXTS, LABELS)))
    assert restored.predict(["a cougar stalks deer", "the borrower repays a debt"]).tolist() == ["cats", "money"]


def test_rows_are_fingerprints_and_columns_are_named_clusters(sample):
    transformer = FingerprintTransformer(sample.path)
    matrix, expected = transformer.fit_transform(iter(TEXTS)), sample.text_fingerprint(TEXTS[0])
    assert matrix.shape == (len(TEXTS), expected.size) == (len(TEXTS), len(transformer.get_feature_names_out()))
    assert matrix[0].indices.tolist() == expected.bits.tolist()
    assert (transformer.transform(np.array(TEXTS)[:, None]) != matrix).nnz == 0
    assert transformer.set_params(sparsity=0.5).fit_transform(TEXTS)[0].nnz == round(expected.size / 2)


def test_a_refit_of_the_index_is_noticed(index):
    transformer = FingerprintTransformer(index.path).fit(TEXTS)
    index.fit(seed=7)
    with pytest.raises(MapMismatchError):
        transformer.transform(TEXTS)


def test_wrong_use_is_explained(sample):
    with pytest.raises(NotFittedError):
        FingerprintTransformer(sample.path).transform(TEXTS)
    with pytest.raises(SdrindexError, match="list of them"):
        FingerprintTransformer(sample.path).fit_transform("one text")
    with pytest.raises(SdrindexError, match="sparsity"):
        FingerprintTransformer(sample.path, sparsity=2).fit(TEXTS)
    with pytest.raises(SdrindexError, match=r"index\.path"):
        FingerprintTransformer(sample).fit(TEXTS)
