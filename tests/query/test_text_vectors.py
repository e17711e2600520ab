"""Vectors and fingerprints of texts."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import text_vectors
from sdrindex.query.text_vectors import MAX_TEXT_LENGTH, vectorise_articles, vectorise_texts, vectorise_token_ids
from sdrindex.store.tokens import load_token_ids

CATS = "Lions hunt zebra on the savanna. The leopard stalks its prey at night. Tiger cubs stay with their mother."
BANKS = "The bank lends money to a borrower. Interest is paid on every loan. Savers keep deposits in an account."


@pytest.fixture
def snapshot(sample):
    with sample._snapshots.open_snapshot() as open_snapshot:
        yield open_snapshot


def test_a_stored_paragraph_has_the_vector_of_its_text_in_any_batch(sample, snapshot):
    doc_ids, texts = zip(*sample.sql("SELECT id, text FROM documents ORDER BY id DESC LIMIT 20"), strict=True)
    stored = vectorise_token_ids(snapshot, load_token_ids(snapshot.connection, np.array(doc_ids)))
    assert np.linalg.norm(stored.dense, axis=1) == pytest.approx(1)
    assert stored.dense[3] == pytest.approx(vectorise_texts(snapshot, texts[3:4]).dense[0], abs=1e-6)
    assert stored.compute_similarities(3) == pytest.approx(
        vectorise_texts(snapshot, texts).compute_similarities(3), abs=1e-6
    )


def test_an_article_is_its_title_and_all_its_paragraphs(sample, snapshot):
    [(article,)] = sample.sql("SELECT id FROM articles WHERE title = 'Jaguar Cars'")
    paragraphs = [text for (text,) in sample.sql("SELECT text FROM documents WHERE article_id = ?", [article])]
    concatenated = vectorise_texts(snapshot, [" ".join(["Jaguar Cars", *paragraphs])])
    assert vectorise_articles(snapshot, np.array([article + 1, article])).dense[1] == pytest.approx(
        concatenated.dense[0], abs=1e-6
    )


def test_similarity_combines_dense_and_sparse_cosines(snapshot):
    texts = ["Lions hunt quokka.", "Tigers stalk quokka.", "Tigers stalk wombat.", "Banks charge interest.", "of the"]
    itself, shared_word, same_topic, other, empty = vectorise_texts(snapshot, texts).compute_similarities(0)
    assert itself == pytest.approx(1)
    assert shared_word > same_topic + 0.1 > other + 0.2
    assert empty == 0


def test_a_map_without_lsa_components_gives_only_the_semantic_block(db, snapshot):
    with closing(sqlite3.connect(db)) as connection, connection:
        [(metadata,)] = connection.execute("SELECT data FROM _map_parts WHERE name = 'about'")
        data = json.dumps({key: value for key, value in json.loads(metadata).items() if key != "wording_axes"}).encode()
        connection.execute("UPDATE _map_parts SET data = ?, shape = ? WHERE name = 'about'", (data, f"[{len(data)}]"))
        connection.execute("DELETE FROM _map_parts WHERE name LIKE '%stem%'")
    with Index(db) as index, index._snapshots.open_snapshot() as old_snapshot:
        [without_lsa] = vectorise_texts(old_snapshot, ["Lions hunt."]).dense
    [with_lsa] = vectorise_texts(snapshot, ["Lions hunt."]).dense
    assert len(with_lsa) > len(without_lsa)
    assert with_lsa[: len(without_lsa)] * 2**0.5 == pytest.approx(without_lsa, abs=1e-6)


def test_texts_on_one_topic_are_alike_without_a_shared_word(sample):
    lions, tigers, loans = map(
        sample.text_fingerprint, ["Lions hunt zebra.", "A tiger stalks its prey.", "Banks charge interest on loans."]
    )
    assert lions.cosine(tigers) > lions.cosine(loans) + 0.2
    assert len(lions) == len(sample.fingerprint("lion"))
    assert np.linalg.norm(lions.profile) == pytest.approx(1)


@pytest.mark.parametrize("text", ["", "the of and", "?!", "qzxj", None])
def test_a_text_without_usable_words_has_no_fingerprint(sample, text):
    with pytest.raises(QueryError):
        sample.text_fingerprint(text)


def test_a_texts_fingerprint_names_the_words_that_the_corpus_lacks(sample):
    fingerprint = sample.text_fingerprint("Lions are huntering in 31337 qzxj.")
    assert fingerprint.guessed == ("huntering",)
    assert [note.rpartition(": ")[2] for note in fingerprint.notes] == ["qzxj"]


def test_a_text_past_the_limit_is_refused(sample):
    with pytest.raises(QueryError, match="limit"):
        sample.text_fingerprint("a" * (MAX_TEXT_LENGTH + 1))


def test_a_matrix_has_each_texts_fingerprint_across_batches(sample, monkeypatch):
    monkeypatch.setattr(text_vectors, "_TEXT_BATCH_SIZE", 2)
    rows = [row.indices.tolist() for row in sample.text_matrix([CATS, "the", BANKS])]
    assert rows == [sample.text_fingerprint(CATS).bits.tolist(), [], sample.text_fingerprint(BANKS).bits.tolist()]
