import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex.errors import SettingsError
from sdrindex.text.encoder import encode_paragraphs
from sdrindex.text.languages import resolve_tokeniser_settings
from sdrindex.text.phrases import learn_phrases, mark_phrases, parse_phrases
from sdrindex.text.tokeniser import Tokeniser

ENGLISH = Tokeniser(resolve_tokeniser_settings(None, {}))


def embed_in_noise(*snippets):
    """Return paragraphs of random words, with each of `snippets` in thirty of them."""
    rng = random.Random(0)
    noise = [f"word{number}" for number in range(100)]
    return [" ".join([*rng.choices(noise, k=10), snippet, *rng.choices(noise, k=10)]) for snippet in snippets * 30]


def learn_phrase_keys(paragraphs):
    return [" ".join(phrase) for phrase in learn_phrases(encode_paragraphs(paragraphs, ENGLISH))]


def count_occurrences(paragraphs, entries):
    batch = mark_phrases(encode_paragraphs(paragraphs, ENGLISH), parse_phrases(entries, ENGLISH))
    return {word: count for word, count in zip(batch.words, batch.occurrence_counts.tolist(), strict=True) if count}


def test_collocations_are_learned():
    assert learn_phrase_keys(embed_in_noise("New York", "Alan Turing's")) == ["alan turing", "new york"]


def test_stop_words_may_lie_inside_a_phrase_but_not_at_its_ends():
    assert learn_phrase_keys(embed_in_noise("the Bank of England is")) == ["bank of england"]


def test_a_fragment_of_a_longer_phrase_is_dropped_unless_it_also_stands_alone():
    assert learn_phrase_keys(embed_in_noise("Los Angeles Times")) == ["los angeles times"]
    assert "los angeles" in learn_phrase_keys(embed_in_noise("Los Angeles Times", "Los Angeles"))


def test_no_phrase_is_learned_across_punctuation_paragraphs_or_numbers():
    assert learn_phrase_keys(embed_in_noise("red, green", "route 66") + ["alpha", "beta"] * 30) == []


def test_learning_ignores_the_order_of_paragraphs():
    paragraphs = embed_in_noise("New York", "New York Times", "Bank of England")
    assert learn_phrase_keys(paragraphs) == learn_phrase_keys(paragraphs[::-1]) != []


@pytest.mark.parametrize("paragraphs", [[], [""], ["the of"], ["one"]])
def test_empty_or_tiny_input_has_no_phrases(paragraphs):
    assert learn_phrase_keys(paragraphs) == []


def test_a_phrase_is_counted_in_addition_to_its_words():
    counts = count_occurrences(["New York is new", "new", "york"], ["new_york"])
    assert counts == {"is": 1, "new": 3, "york": 2, "new york": 1}


def test_a_custom_phrase_may_contain_punctuation():
    assert count_occurrences(["In St. Louis today"], ["St. Louis."])["st louis"] == 1


def test_a_single_word_needs_no_phrase():
    assert parse_phrases(["Apple", "", "covid-19", "New York"], ENGLISH) == [("new", "york")]


def test_a_line_of_prose_is_refused_as_a_phrase():
    with pytest.raises(SettingsError, match="one phrase a line"):
        parse_phrases(["word " * 17], ENGLISH)


word_strategy = st.sampled_from(["red", "fox", "of"])


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.lists(word_strategy, max_size=12), max_size=4),
    st.lists(st.lists(word_strategy, min_size=2, max_size=4), max_size=12),
)
def test_every_occurrence_counts_nested_and_overlapping_too(paragraphs, phrases):
    counts = count_occurrences([" ".join(paragraph) for paragraph in paragraphs], map(" ".join, phrases))
    for phrase in phrases:
        expected = sum(
            paragraph[start : start + len(phrase)] == phrase
            for paragraph in paragraphs
            for start in range(len(paragraph))
        )
        assert counts.get(" ".join(phrase), 0) == expected
