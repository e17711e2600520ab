"""The fields that result rows have by name only: `count` and `guessed`."""

import pickle
from dataclasses import replace

import pandas as pd
import pytest


def test_row_unpacks_to_its_positional_fields_and_gives_pandas_all(sample):
    rows = sample.similar("lion")
    word, score, overlap = row = rows[0]
    assert row == (row.word, row.score, row.overlap) and replace(row, score=2.0) == (word, 2.0, overlap)
    assert list(pd.DataFrame(rows)) == ["word", "score", "overlap", "count", "guessed"]
    copy = pickle.loads(pickle.dumps(row))
    assert copy == (word, score, overlap) and copy._asdict() == row._asdict()
    assert "planets" in dict(sample.analogy("lion", "lions", "planet"))


def test_count_is_that_of_the_words_table(sample):
    counts = dict(sample.sql("SELECT word, count FROM words"))
    rows = sample.similar("planet", 5_000, raw=True) + sample.analogy("lion", "lions", "planet")
    assert [row.count for row in rows] == [counts[row.word] for row in rows]


@pytest.mark.parametrize(("word", "expected"), [("planetoids", ["planetoids"]), ("planet", [])])
def test_every_result_names_the_words_answered_from_spelling(sample, word, expected):
    results = [
        *sample.similar(f"{word} + moon"),
        *sample.analogy("lion", "lions", word),
        *sample.explain(word),
        *(row for row in sample.fits(["lion", "tiger", word]) if row.word == word),
        sample.compare("moon", word),
        sample.most_similar(word),
        sample.most_similar(["moon"], [word], topn=None),
        *sample.most_similar_many([word]),
    ]
    assert all(result.guessed == expected for result in results)
    assert pickle.loads(pickle.dumps(results[-1])).guessed == expected
