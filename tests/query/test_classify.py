"""Labelling texts from examples."""

import random
from itertools import product

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import classify, text_vectors
from sdrindex.query.classify import MAX_CLASSES, _estimate_coverage
from sdrindex.query.text_vectors import vectorise_texts, vectorise_token_ids
from sdrindex.store.tokens import load_token_ids, sample_document_ids

CATS = "Lions hunt zebra on the savanna. The leopard stalks its prey at night."
BANKS = "The bank lends money to a borrower. Interest is paid on every loan."
MUSIC = "The violin has four strings. An orchestra plays in a concert hall."
EXAMPLES = {"animals": ["The cheetah is a predator."], "finance": "A cheque or credit.", "music": ["Jazz guitar."]}


def predict_labels(index, texts, examples):
    return [prediction.label for prediction in index.classify(texts, examples)]


def test_classify_needs_no_word_in_common_with_the_examples(sample):
    predictions = sample.classify([CATS, BANKS, MUSIC, "of the"], EXAMPLES)
    assert [prediction.label for prediction in predictions] == ["animals", "finance", "music", None]
    assert all(prediction.margin > 0 for prediction in predictions[:3])


def test_a_label_does_not_depend_on_the_other_texts(sample, monkeypatch):
    [alone] = sample.classify(BANKS, EXAMPLES)
    monkeypatch.setattr(text_vectors, "_TEXT_BATCH_SIZE", 2)
    in_batch = sample.classify([CATS, MUSIC, CATS, BANKS], EXAMPLES)[3]
    assert (in_batch.label, in_batch.score) == (alone.label, pytest.approx(alone.score, abs=1e-4))


def test_out_of_vocabulary_words_separate_classes(sample):
    examples = {"a": ["xqzzy fails", "xqzzy kvvj"], "b": ["jjqxv fails", "jjqxv kvvj"]}
    assert predict_labels(sample, ["jjqxv", "xqzzy", "vvvq"], examples) == ["b", "a", None]


def test_many_examples_teach_classes_that_cut_across_topics(sample):
    texts = [text[:120] for (text,) in sample.sql("SELECT text FROM documents ORDER BY text LIMIT 240")]
    marked = [f"{('Sadly', 'Luckily')[row % 2]} so. {text}" for row, text in enumerate(texts)]
    predicted = predict_labels(sample, marked[200:], {"sad": marked[:200:2], "glad": marked[1:200:2]})
    assert sum(label == ("sad", "glad")[row % 2] for row, label in enumerate(predicted)) >= 34


def test_fine_classes_that_differ_in_stop_words_or_word_order_are_separated(sample):
    templates = [
        "my {} was sent",
        "my {} was not sent",
        "how is a {} sent",
        "{} from bank to shop",
        "{} from shop to bank",
    ]
    fillers, rng = ["please", "today", "hello", "thanks", "urgent", "friend", "sorry", "quick"], random.Random(0)
    messages = {
        text: [f"{rng.choice(fillers)} {text} {rng.choice(fillers)}" for _ in range(9)]
        for text in (template.format(noun) for template, noun in product(templates, ["card", "cheque", "loan"]))
    }
    examples = {label: texts[:8] for label, texts in messages.items()}
    assert predict_labels(sample, [texts[8] for texts in messages.values()], examples) == list(messages)


def test_a_text_of_stop_words_is_labelled_if_the_examples_have_its_wording(sample):
    examples = {"identity": ["who are you", "what are you"], "refusal": ["no", "no, not that"], "other": [CATS, BANKS]}
    assert predict_labels(sample, ["Who are you?", "No!", "with", ""], examples) == ["identity", "refusal", None, None]


def test_a_class_with_one_example_is_not_outvoted(sample):
    texts = [text for (text,) in sample.sql("SELECT text FROM documents WHERE text LIKE '% bank%' LIMIT 40")]
    examples = {"finance": texts, "animals": "Lions and leopards hunt their prey."}
    predictions = sample.classify([CATS, BANKS], examples)
    assert [prediction.label for prediction in predictions] == ["animals", "finance"]
    for prediction in predictions:  # the two classes' scores add up to 1
        assert prediction.margin == pytest.approx(2 * prediction.score - 1)


def test_coverage_is_low_for_narrow_examples_and_high_for_representative_ones(sample):
    with sample._snapshots.open_snapshot() as snapshot:
        tokens = load_token_ids(snapshot.connection, sample_document_ids(snapshot.connection, 1000))
        pool = vectorise_token_ids(snapshot, tokens).dense

        def estimate_coverage(examples):
            one_hot = np.eye(2, dtype=np.float32)[np.arange(len(examples)) % 2]
            centroids = one_hot.T @ examples
            max_cosines = (pool @ centroids.T / np.linalg.norm(centroids, axis=1)).max(axis=1)
            return _estimate_coverage(max_cosines, examples, one_hot)

        narrow = vectorise_texts(snapshot, ["lions hunt", "tigers hunt", "lions prey", "tigers prey"]).dense
        assert estimate_coverage(narrow) < 0.2
        assert estimate_coverage(pool[:40]) > 0.7


def test_a_slim_export_classifies_from_the_examples_alone(sample, tmp_path):
    sample.export(tmp_path / "slim.db", format="slim")
    with Index(tmp_path / "slim.db") as slim:
        assert predict_labels(slim, [CATS, BANKS], EXAMPLES) == ["animals", "finance"]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ({}, "no class"),
        ({"a": CATS}, "only the class 'a'"),
        ({"a": CATS, "b": []}, "class 'b'"),
        ({"a": "of the", "b": "?!"}, "class 'b'"),
        (dict.fromkeys(map(str, range(MAX_CLASSES + 1)), CATS), "limit"),
    ],
)
def test_classify_needs_two_usable_classes(sample, examples, message):
    with pytest.raises(QueryError, match=message):
        sample.classify(CATS, examples)


def test_folds_that_are_self_trained_together_score_as_they_do_alone(sample, sample_records, monkeypatch):
    examples = {}
    for record in sample_records[::4]:
        examples.setdefault(record["subject"], []).append(record["text"][:200])
    texts = [record["text"][:100] for record in sample_records[1::9]]
    scores = []
    for max_columns in (1, 1_000):
        monkeypatch.setattr(classify, "_MAX_SELF_TRAINING_COLUMNS", max_columns)
        scores.append([prediction.score for prediction in sample.classify(texts, examples)])
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
