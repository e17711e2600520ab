"""Expressions, and the fingerprint operators that they evaluate."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex import Fingerprint, Index
from sdrindex.errors import QueryError
from sdrindex.query import expressions
from sdrindex.query.expressions import ExpressionError


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("apple & pear", lambda a, p, c: a & p),
        ("apple&pear", lambda a, p, c: a & p),
        ("apple|pear", lambda a, p, c: a | p),
        ("apple ^ pear", lambda a, p, c: a ^ p),
        ("apple -computer", lambda a, p, c: a - c),
        ("apple − computer", lambda a, p, c: a - c),
        ('"apple"-"computer"', lambda a, p, c: a - c),
        ("apple - pear - computer", lambda a, p, c: (a - p) - c),
        ("apple - (pear | computer)", lambda a, p, c: a - (p | c)),
        ("pear | apple - pear", lambda a, p, c: p | (a - p)),
        ("pear | apple & computer", lambda a, p, c: p | (a & c)),
        ("pear ^ apple & computer", lambda a, p, c: p ^ (a & c)),
        ("apple | apple ^ pear", lambda a, p, c: a | (a ^ p)),
    ],
)
def test_operators_match_python_sets(sample, query, expected):
    sets = (set(sample.fingerprint(word).bits.tolist()) for word in ("apple", "pear", "computer"))
    assert sample.fingerprint(query).bits.tolist() == sorted(expected(*sets))


def test_subtraction_leaves_the_other_meaning(sample):
    assert "pear" in dict(sample.most_similar("apple - macintosh"))
    assert "macintosh" in dict(sample.most_similar("apple - pear", topn=20))


def test_blend_has_the_size_of_a_word_and_overlaps_each_term(sample):
    terms = [sample.fingerprint(word) for word in ("lion", "violin", "planet")]
    blend = sample.fingerprint("lion + violin + planet")
    assert len(blend) == len(terms[0])
    assert not len(blend - (terms[0] | terms[1] | terms[2]))
    assert all(blend.overlap(term) >= len(blend) // 6 for term in terms)
    assert blend == terms[0] + terms[1] + terms[2] == terms[2] + (terms[1] + terms[0])


def test_blend_keeps_the_shared_bits(sample):
    assert not len(sample.fingerprint("(lion & tiger) - (lion + tiger)"))


def test_blending_needs_no_open_index(db):
    with Index(db) as index:
        apple, pear = index.fingerprint("apple"), index.fingerprint("pear")
        expected = index.fingerprint("apple + pear")
    db.unlink()
    assert apple + pear == expected
    with pytest.raises(QueryError, match="needs a map"):
        Fingerprint(apple.bits, apple.size, apple.map) + Fingerprint(pear.bits, pear.size, pear.map)


def test_words_containing_operator_characters_are_single_terms(index):
    words = ["covid-19", "c++", "at&t", "u.s.", "c#"]
    index.add(
        [f"The computer company wrote software on {word} in {n}." for word in words for n in range(4)], rebuild=True
    )
    for word in [*words, "new york"]:
        assert word in index
        assert index.fingerprint(word.upper()).words == (word,)
        assert index.fingerprint(f"({word.upper()}) | {word} - lion").words == (word, "lion")
    assert index.fingerprint("c++&at&t").words == ("c++", "at&t")


@pytest.mark.parametrize(
    ("query", "position", "advice"),
    [
        ("apple &", 7, "put a word"),
        ("apple & | pear", 8, "put a word"),
        ("-apple", 0, "put a word"),
        ("()", 1, "put a word"),
        ("lion | (apple - (pear)", 7, "close this parenthesis"),
        ("apple)", 5, "open this parenthesis"),
        ('apple - "new york', 8, "close this quote"),
        ("apple (pear)", 6, "put one of"),
    ],
)
def test_syntax_error_reports_its_position(sample, query, position, advice):
    with pytest.raises(ExpressionError, match=advice) as exc_info:
        sample.fingerprint(query)
    assert exc_info.value.position == position
    assert f"{query[:position]}<HERE>{query[position:]}" in str(exc_info.value)


@pytest.mark.parametrize(
    ("query", "suggestion"),
    [("Mercury (planet)", "Mercury & planet"), ("apple(big fruit) | pear", "apple & big fruit | pear")],
)
def test_parenthesised_qualifier_suggests_an_intersection(sample, query, suggestion):
    with pytest.raises(ExpressionError, match=re.escape(f"you may mean {suggestion!r}")):
        sample.fingerprint(query)
    assert len(sample.fingerprint(suggestion))


def test_hyphenated_pair_adds_a_subtraction_note(sample):
    assert "write 'apple - macintosh'" in sample.fingerprint("pear | apple-macintosh").notes[0]
    assert sample.fingerprint("apple - macintosh").notes == sample.fingerprint("new york").notes == ()


def test_empty_result_is_rejected(sample):
    assert not len(sample.fingerprint("apple - apple"))
    for method in (sample.most_similar, sample.explain, sample.senses, sample.profile):
        with pytest.raises(QueryError, match="empty"):
            method("apple - apple")


def test_depth_term_and_length_limits_are_enforced(sample):
    max_depth, max_terms = expressions.MAX_DEPTH, expressions.MAX_TERMS
    pear = sample.fingerprint("pear")
    assert sample.fingerprint("(" * max_depth + "pear" + ")" * max_depth) == pear
    assert sample.fingerprint(" + ".join(["pear"] * max_terms)) == pear
    for query in ("(" * 3000 + "pear" + ")" * 3000, "|".join(["pear"] * (max_terms + 1)), "pear " * 3000):
        with pytest.raises(QueryError, match="may have"):
            sample.fingerprint(query)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from(["pear", "the", "c", "\udcff", "\0", *'&|^+-()" \n”–._']), max_size=8).map("".join))
def test_any_query_returns_or_raises_a_one_line_error(sample, query):
    try:
        sample.compare(query, query)
    except QueryError as error:
        assert len(str(error).splitlines()) == 1
