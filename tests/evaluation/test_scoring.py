import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import spearmanr

from sdrindex.errors import InputError, SettingsError
from sdrindex.evaluation.reading import LabelledSet, read_test_sets
from sdrindex.evaluation.scoring import compute_purity, evaluate
from sdrindex.evaluation.space import WordVectorSpace
from sdrindex.evaluation.word2vec import read_word2vec

WORDS = [f"w{number}" for number in range(1100)]  # several blocks of candidates for each thread


def make_random_space(kind, can_guess=False):
    generator = np.random.default_rng(1)
    rows = generator.normal(size=(len(WORDS) + 10, 24 if kind == "dense" else 200)).astype(np.float32)
    if kind == "bits":
        rows = (rows > 0.7).astype(np.uint8)
    guesses = {f"u{number}": rows[-1 - number] for number in range(10)}
    vectors = rows[:-10] if kind == "dense" else sparse.csr_matrix(rows[:-10])
    return WordVectorSpace(kind, WORDS, vectors, str.lower, guesses.get if can_guess else None)


def compute_reference_units(space, words):
    """Return the unit vectors of the vocabulary as a matrix, and those of `words` by word."""
    rows = (space.vectors.toarray() if sparse.issparse(space.vectors) else space.vectors).astype(float)

    def get_unit_vector(word):
        vector = rows[space.words.index(word)] if word in space.words else space.guess and space.guess(word)
        vector = rows.mean(axis=0) if vector is None else vector.astype(float)
        return vector / np.linalg.norm(vector)

    return rows / np.linalg.norm(rows, axis=1, keepdims=True), {word: get_unit_vector(word) for word in words}


def sample_items(count, width, words):
    generator = np.random.default_rng(2)
    return [tuple(generator.choice(words, width, replace=False).tolist()) for _ in range(count)]


TEST_WORDS = WORDS[::20] + [f"u{number}" for number in range(14)]  # the last four have no guess
EVERY_SPACE = pytest.mark.parametrize(
    "space", [make_random_space(kind, can_guess) for kind in ("dense", "bits") for can_guess in (False, True)]
)


@EVERY_SPACE
def test_similarity_equals_the_reference_implementation(space):
    pairs = sample_items(300, 2, TEST_WORDS)
    ratings = np.random.default_rng(3).integers(0, 10, 300)
    _, unit_vectors = compute_reference_units(space, TEST_WORDS)
    cosines = np.array([unit_vectors[a] @ unit_vectors[b] for a, b in pairs]).round(10)
    is_known = np.array([a in WORDS and b in WORDS for a, b in pairs])
    row, _ = evaluate([space], [LabelledSet("s", "similarity", pairs, ratings.tolist())])
    assert row.score == pytest.approx(spearmanr(ratings, cosines).statistic)
    assert row.known_score == pytest.approx(spearmanr(ratings[is_known], cosines[is_known]).statistic)
    assert (row.coverage, row.items) == (is_known.mean(), 300)


@EVERY_SPACE
@pytest.mark.parametrize("metric", ["3CosAdd", "3CosMul"])
def test_analogies_accept_only_the_reference_top_candidate(space, metric):
    vocabulary, unit_vectors = compute_reference_units(space, TEST_WORDS)
    items, sections = [], []
    for question in sample_items(150, 3, TEST_WORDS):
        a, b, c = (vocabulary @ unit_vectors[word] for word in question)
        scores = b + c - a if metric == "3CosAdd" else (1 + b) * (1 + c) / 4 / ((1 + a) / 2 + 1e-6)
        first, second = [i for i in np.argsort(-scores)[:5] if WORDS[i] not in question][:2]
        if scores[first] - scores[second] > 1e-5:
            items += [(*question, WORDS[first]), (*question, WORDS[second]), (*question, "u0")]
            sections += ["winner", "runner-up", "unknown"]
    assert len(items) > 400
    rows = evaluate([space], [LabelledSet("a", "analogy", items, sections)])
    scores = {row.section: row.score for row in rows if row.metric == metric and row.test_set == "a"}
    assert scores == {"": pytest.approx(1 / 3), "winner": 1, "runner-up": 0, "unknown": 0}


def test_known_scores_equal_gensims_on_its_own_test_sets(gensim, tmp_path):
    questions_file, pairs_file = map(gensim.datapath, ("questions-words.txt", "wordsim353.tsv"))
    [questions] = read_test_sets(questions_file)
    [pairs] = read_test_sets(pairs_file)
    generator = np.random.default_rng(4)
    vectors = {}
    for (a, b, *_), section in zip(questions.items, questions.labels, strict=True):
        offset = vectors.setdefault(f"<{section}>", generator.normal(size=16))
        start = vectors.setdefault(a.lower(), generator.normal(size=16))
        vectors.setdefault(b.lower(), start + offset + generator.normal(size=16) * 0.7)
    for word in (word for pair in pairs.items for word in pair):
        vectors.setdefault(word.lower(), generator.normal(size=16))
    words = [word for word in vectors if generator.random() < 0.7]
    peer = gensim.vectors(words, [vectors[word] for word in words])
    peer.save_word2vec_format(tmp_path / "v.bin", binary=True)

    rows = evaluate([read_word2vec(tmp_path / "v.bin")], [pairs, questions])
    score_by_key = {(row.metric, row.section): row for row in rows if row.test_set != "mean"}
    _, (spearman, _), unknown_percent = peer.evaluate_word_pairs(pairs_file)
    assert score_by_key["spearman", ""].known_score == pytest.approx(spearman)
    assert score_by_key["spearman", ""].coverage == pytest.approx(1 - unknown_percent / 100)
    accuracy, sections = peer.evaluate_word_analogies(questions_file)
    assert 0.1 < accuracy < 0.9
    assert score_by_key["3CosAdd", ""].known_score == pytest.approx(accuracy)
    for section in sections[:-1]:
        expected = len(section["correct"]) / (len(section["correct"]) + len(section["incorrect"]))
        assert score_by_key["3CosAdd", section["section"]].known_score == pytest.approx(expected)

    queries = sample_items(100, 3, words)
    answers = peer.each("most_similar_cosmul", [(([b, c], [a]), {}) for a, b, c in queries])
    items = [(*question, answer[0][0]) for question, answer in zip(queries, answers, strict=True)]
    rows = evaluate([read_word2vec(tmp_path / "v.bin")], [LabelledSet("a", "analogy", items, [""] * 100)])
    assert rows[0].score < 1
    assert (rows[1].metric, rows[1].score) == ("3CosMul", 1)


def test_a_case_variant_of_a_question_word_is_no_answer_but_one_of_the_answer_is():
    words = ["man", "king", "woman", "queen", "King", "QUEEN"]
    vectors = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [-1, 1, 1], [-0.5, 1, 1]])
    questions = LabelledSet("a", "analogy", [("man", "king", "woman", "queen")], [""])
    assert {row.score for row in evaluate([WordVectorSpace("s", words, vectors)], [questions])} == {1}


def test_purity_counts_each_clusters_commonest_category():
    assert compute_purity(np.array(list("aaabbbcc")), np.array([0, 0, 1, 1, 1, 1, 1, 2])) == 6 / 8


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_separate_categories_are_pure_and_unknown_words_lower_only_the_full_score(as_matrix):
    noise = np.random.default_rng(5).random((30, 60)) < 0.7
    vectors = (np.kron(np.eye(3), np.ones((10, 20))) * noise).astype(np.uint8)
    items = [(word,) for word in [*WORDS[:30], "x", "y", "z"]]
    labels = [*"a" * 10, *"b" * 10, *"c" * 10, *"abc"]
    row, _ = evaluate(
        [WordVectorSpace("s", WORDS[:30], as_matrix(vectors))], [LabelledSet("c", "categories", items, labels)]
    )
    assert (row.score, row.known_score, row.coverage) == (31 / 33, 1, 30 / 33)


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("words", [list("abcd"), list("pqrs")])
def test_zero_vectors_and_a_disjoint_vocabulary_give_finite_scores(as_matrix, words):
    space = WordVectorSpace("s", words, as_matrix(np.diag([0, 0, 1, 1])))
    sets = [
        LabelledSet("s", "similarity", [("a", "b"), ("c", "d")], [1.0, 2.0]),
        LabelledSet("a", "analogy", [("a", "b", "c", "d")], [""]),
        LabelledSet("c", "categories", [(word,) for word in "abcd"], list("xxyy")),
    ]
    rows = evaluate([space], sets)
    json.dumps([asdict(row) for row in rows], allow_nan=False)
    assert (rows[0].score, rows[0].known_score) == (0, None)


def test_the_mean_weighs_sets_equally_and_tasks_can_be_chosen():
    pairs = sample_items(60, 2, TEST_WORDS)
    big = LabelledSet("big", "similarity", pairs, list(range(60)))
    small = LabelledSet("small", "similarity", pairs[:9], list(range(9)))
    other = LabelledSet("a", "analogy", sample_items(1, 4, TEST_WORDS), [""])
    first, second, mean = evaluate([make_random_space("dense")], [big, other, small], ["similarity"])
    assert (mean.test_set, mean.items) == ("mean", 69)
    assert mean.score == pytest.approx((first.score + second.score) / 2)


def test_halves_split_a_set_whatever_its_order():
    whole = LabelledSet("s", "similarity", sample_items(400, 2, WORDS), list(range(400)))
    assert sorted(whole.select_half(0).labels + whole.select_half(1).labels) == whole.labels
    assert 160 < len(whole.select_half(0).items) < 240
    mirrored = replace(whole, items=[(b.upper(), a) for a, b in whole.items[::-1]], labels=whole.labels[::-1])
    assert mirrored.select_half(0).labels[::-1] == whole.select_half(0).labels
    spaces = [make_random_space("dense")]
    assert evaluate(spaces, [whole], half=1) == evaluate(spaces, [whole.select_half(1)])


def test_invalid_arguments_are_rejected_with_the_valid_choices():
    spaces, sets = [make_random_space("dense")], [LabelledSet("s", "similarity", [("a", "b")], [1.0])]
    with pytest.raises(SettingsError, match="similarity, analogy, categories"):
        evaluate(spaces, sets, ["spelling"])
    with pytest.raises(SettingsError, match="0 or 1"):
        evaluate(spaces, sets, half=2)
    with pytest.raises(InputError, match="no test set has items for analogy"):
        evaluate(spaces, sets, ["analogy"])
