"""Resolving a user's word or vector to a fingerprint."""

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import MapMismatchError, NotReadyError, QueryError, UnknownWordError


@pytest.mark.parametrize("text", ["new york", "New York", "new_york", '"New York"', "“new york”", "  new   york "])
def test_phrase_lookup_ignores_case_quotes_and_separators(sample, text):
    assert "new york" in sample.words()
    assert sample.fingerprint(text).words == ("new york",)


def test_unseen_word_is_marked_as_guessed(sample):
    assert "planetoids" not in sample
    fingerprint = sample.fingerprint("planetoids")
    assert fingerprint.guessed == ("planetoids",)
    assert fingerprint.overlap(sample.fingerprint("planet")) > fingerprint.overlap(sample.fingerprint("violin"))
    assert sample.fingerprint("planet").guessed == ()


@pytest.mark.parametrize(("text", "cause"), [("the", "stop word"), ("zq", "not in the corpus"), (" ", "no word")])
def test_missing_fingerprint_error_gives_the_cause(sample, text, cause):
    with pytest.raises(UnknownWordError, match=cause) as exc_info:
        sample.fingerprint(text)
    assert isinstance(exc_info.value, KeyError)


def test_index_without_a_map_advises_a_rebuild(tmp_path):
    with Index(tmp_path / "new.db") as index:
        index.add(["Apples and pears."])
        assert "apples" not in index
        with pytest.raises(NotReadyError, match="rebuild_fingerprints"):
            index.most_similar("apples")


def test_a_profile_can_be_the_query(sample):
    assert sample.most_similar(sample.profile("violin"), topn=1, dense=True)[0][0] == "violin"


@pytest.mark.parametrize("query", [None, 7, np.zeros(3)])
def test_invalid_query_types_are_rejected(sample, query):
    with pytest.raises(QueryError, match="give a string"):
        sample.fingerprint(query)


def test_fingerprints_of_an_earlier_map_are_rejected(index):
    old = index.fingerprint("apple")
    index.fit(seed=1)
    for call in (index.most_similar, index.explain, lambda fingerprint: fingerprint + index.fingerprint("pear")):
        with pytest.raises(MapMismatchError):
            call(old)
