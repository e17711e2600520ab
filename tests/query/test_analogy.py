"""Analogies and comparisons, checked against gensim's results on the same profiles."""

import pytest

from sdrindex import Index
from sdrindex.errors import QueryError


@pytest.fixture(scope="module")
def keyed_vectors(sample, gensim):
    with sample.snapshot():
        words = sample.words()
        profiles = [sample.profile(word) for word in words]
    return gensim.vectors(words, profiles)


def assert_same_ranking(actual, expected):
    assert dict(actual) == pytest.approx(dict(expected), abs=1e-4)
    assert [score for _, score in actual] == pytest.approx([score for _, score in expected], abs=1e-4)


def test_analogy_matches_gensim_cosmul_with_cold_and_warm_caches(sample_db, keyed_vectors):
    expected = keyed_vectors.most_similar_cosmul(["lions", "planet"], ["lion"])
    with Index(sample_db) as index:
        assert_same_ranking(index.analogy("lion", "lions", "planet", raw=True), expected)
        assert_same_ranking(index.analogy("lion", "lions", "planet", raw=True), expected)


@pytest.mark.parametrize("question", [("lion", "lions", "planet"), ("lion", "planet", "lions")])
def test_inflectional_analogy_returns_an_inflection(sample, question):
    a, b, c = question
    assert sample.analogy(a, b, c)[0].word == sample.most_similar([b, c], [a])[0][0] == "planets"


@pytest.mark.parametrize("bits", [False, True])
def test_semantic_analogy_excludes_query_inflections(sample, bits):
    raw, filtered = (dict(sample.analogy("violin", "planet", "piano", 100, bits, raw=raw)) for raw in (True, False))
    assert "planets" in raw and "planets" not in filtered and len(filtered) == 100


def test_bit_analogy_smooths_the_cosines(sample):
    with sample.snapshot():
        a, b, c = map(sample.fingerprint, ("lion", "lions", "planet"))
        scores = {
            word: (b.cosine(candidate := sample.fingerprint(word)) + 0.2)
            * (c.cosine(candidate) + 0.2)
            / (a.cosine(candidate) + 0.2)
            for word in set(sample.words()) - {"lion", "lions", "planet"}
        }
    answers = sample.analogy(a, b, c, topn=5, bits=True, raw=True)
    assert [score for _, score in answers] == pytest.approx(sorted(scores.values(), reverse=True)[:5])
    assert all(scores[word] == pytest.approx(score) for word, score in answers)


@pytest.mark.parametrize(
    "terms",
    [
        {"positive": ["apple", "fruit"], "negative": ["computer"]},
        {"positive": "jaguar", "negative": "car"},
        {"positive": [("lion", 2.0), ("planet", 0.5)]},
        {"negative": ["violin"]},
    ],
)
def test_weighted_sum_matches_gensim(sample, keyed_vectors, terms):
    assert_same_ranking(sample.most_similar(**terms, raw=True), keyed_vectors.most_similar(**terms))


@pytest.mark.parametrize("terms", [{}, {"positive": ["lion"], "negative": ["lion"]}])
def test_zero_sum_is_rejected(sample, terms):
    with pytest.raises(QueryError, match="nothing"):
        sample.most_similar(**terms)


@pytest.mark.parametrize("bits", [False, True])
def test_odd_one_out_keeps_the_input_spelling(sample, bits):
    assert sample.odd_one_out(["violin", "Copper", "piano", "guitar"], bits=bits) == "Copper"


def test_odd_one_out_matches_gensim(sample, keyed_vectors):
    words = ["violin", "Copper", "piano", "guitar"]
    assert sample.doesnt_match(words).lower() == keyed_vectors.doesnt_match([word.lower() for word in words])


def test_odd_one_out_rejects_two_words(sample):
    with pytest.raises(QueryError, match="from 3"):
        sample.odd_one_out(["violin", "copper"])


def test_compare_counts_shared_bits(sample):
    a, b = (set(sample.fingerprint(query).bits.tolist()) for query in ("lion | pear", "tiger"))
    expected = len(a & b), len(a & b) / (len(a) * len(b)) ** 0.5, len(a & b) / len(a | b)
    assert sample.compare("lion | pear", "tiger") == pytest.approx(expected)
    assert sample.similarity("lion", "tiger") == pytest.approx(
        dict(sample.most_similar("lion", topn=200, raw=True))["tiger"]
    )


def test_dense_similarity_matches_gensim(sample, keyed_vectors):
    assert sample.similarity("lion", "tiger", dense=True) == pytest.approx(
        keyed_vectors.similarity("lion", "tiger"), abs=1e-5
    )


@pytest.mark.parametrize("sentence", ["The cat (a lion) hunts at night - mostly", 'Lions - "big cats" - hunt.'])
def test_prose_is_detected_without_the_text_parameter(sample, sentence):
    other = "Tigers stalk their prey in the forest"
    assert sample.compare(sentence, other) == sample.compare(sentence, other, text=True)
    assert sample.compare(sentence, "tiger").cosine > sample.compare(sentence, "violin").cosine + 0.2


def test_expression_of_phrases_is_not_prose(sample):
    query = "new york | solar system - alan turing"
    assert sample.compare(query, sample.fingerprint(query)).jaccard == 1
