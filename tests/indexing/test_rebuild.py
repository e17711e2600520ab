"""Fitting, adopting and outgrowing maps."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise

import pytest

from sdrindex import Index, SdrindexError
from sdrindex.errors import MapMismatchError, NotReadyError, SettingsError


@pytest.fixture(scope="module")
def paragraphs(sample_records):
    return [text for record in sample_records for text in record["text"].split("\n\n")[1:]]


def make_records(texts, copy_count):
    return [{"id": f"{copy}-{number}", "text": text} for copy in range(copy_count) for number, text in enumerate(texts)]


@pytest.mark.parametrize("method", ["profile", "counts"])
def test_fit_requires_fifty_paragraphs(new_index, paragraphs, method):
    with pytest.raises(NotReadyError, match=r"articles are stored.*50 paragraphs.*has 49"):
        new_index.add(paragraphs[:49], rebuild=True)
    new_index.add(paragraphs[49:50])
    new_index.fit(method=method)
    assert len(new_index.most_similar("apple")) == 10
    assert new_index.verify().ok


DEGENERATE_CORPORA = {
    "identical": ["The same ripe apple fell from one tall old green tree today."] * 80,
    "unique": [f"word{number}x" for number in range(80)],
    "one word": [f"word{number % 20}x" for number in range(80)],
    "no contexts": [f"word{number % 40}x" + "!" * number for number in range(160)],
    "stop words": [" ".join(["the"] * (number + 1)) for number in range(80)],
    "same words": ["red green blue cyan pink grey brown black white" + "." * number for number in range(80)],
    "numbers": [f"{number} {number + 1} {number + 2}" for number in range(80)],
    "no words": ["?!" * (number + 1) for number in range(80)],
}
METHODS = ("profile", "counts")


@pytest.mark.parametrize(
    ("name", "method", "cause"),
    [
        *(("identical", method, "only 1 distinct") for method in METHODS),
        *((name, method, "only 0 words") for name in ("unique", "stop words", "no words") for method in METHODS),
        ("one word", "profile", "too alike or too short"),
        ("same words", "counts", "too alike or too short"),
        ("no contexts", "profile", "too alike or too short"),
    ],
)
def test_a_degenerate_corpus_fails_with_its_cause_and_still_verifies(new_index, name, method, cause):
    new_index.add(make_records(DEGENERATE_CORPORA[name], 1))
    with pytest.raises(SdrindexError, match=f"{cause}.*ingest"):
        new_index.fit(method=method)
    assert new_index.verify().ok
    assert new_index.status().documents == len(DEGENERATE_CORPORA[name])


@pytest.mark.parametrize(
    ("name", "method", "word_count"),
    [
        ("one word", "counts", 20),
        ("no contexts", "counts", 40),
        ("same words", "profile", 9),
        *(("numbers", method, 80) for method in METHODS),
    ],
)
def test_a_nearly_degenerate_corpus_gives_a_valid_index(new_index, name, method, word_count):
    new_index.add(make_records(DEGENERATE_CORPORA[name], 1))
    new_index.fit(method=method, learn_phrases=False)
    assert len(new_index.words()) == word_count
    new_index.most_similar(new_index.words()[0])
    assert new_index.verify().ok


@pytest.fixture(scope="module")
def many_records(paragraphs):
    """Distinct paragraphs, each an excerpt of one of the sample's, and enough of them for over 1,024 clusters."""
    rng = random.Random(0)
    texts = [" ".join(rng.choice(paragraphs).split()[rng.randrange(12) :][:20]) + f" n{n}x" for n in range(2_600)]
    return make_records(texts, 1)


@pytest.mark.parametrize("method", METHODS)
def test_above_1024_clusters_the_index_still_depends_only_on_its_articles(
    new_index, many_records, method, read_content, build_expected
):
    new_index.add(many_records[:2_000])
    new_index.fit(method=method, clusters=1_100)
    for part in (many_records[2_001:], many_records[2_000:2_001]):
        new_index.add(part[::-1], rebuild=True)
    new_index.remove([record["id"] for record in many_records[:50]])
    new_index.rebuild_fingerprints()
    assert new_index.sql("SELECT max(cluster_id) > 1024 FROM assignments") == [(1,)]
    assert read_content(new_index) == build_expected(many_records[:49:-1], new_index.path)
    assert new_index.verify().ok


def test_fit_gives_one_map_on_any_number_of_threads(new_index, many_records):
    new_index.add(many_records)
    script = """
import sys
from sdrindex import Index
with Index(sys.argv[1]) as index:
    for method in ("profile", "counts"):
        for clusterer in ("kmeans", "minibatch", "som"):
            print(index.fit(method=method, clusterer=clusterer, clusters=144, dimensions=96).map)
"""

    def fit_map_ids(threads):
        limits = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], threads)
        return subprocess.check_output([sys.executable, "-c", script, new_index.path], env=os.environ | limits).split()

    single_thread_ids = fit_map_ids("1")
    assert len(set(single_thread_ids)) == 6
    assert fit_map_ids("2") == single_thread_ids


def test_drift_shows_text_on_a_new_topic(index, update_records):
    before = index.status()
    assert (before.drift.growth, before.drift.new_documents, before.drift.closeness) == (1, 0, None)
    added = index.add(update_records).documents
    drift = index.status().drift
    assert drift.growth == pytest.approx(1 + added / before.documents)
    assert drift.new_documents == added
    assert drift.unknown_share > drift.unknown_share_at_fit == before.drift.unknown_share
    assert drift.closeness < drift.closeness_at_fit
    assert "rebuild_fingerprints()" in index.status().notes[0]


def test_two_corpora_can_share_one_map(new_index, sample, sample_records, update_records):
    new_index.add(sample_records[:20] + update_records, rebuild=True)
    with pytest.raises(MapMismatchError):
        new_index.fingerprint("apple").overlap(sample.fingerprint("apple"))
    new_index.fit(source=sample.path)
    apple = new_index.fingerprint("apple")
    assert apple.cosine(sample.fingerprint("apple")) > apple.cosine(sample.fingerprint("lion")) + 0.3
    assert "lava" in new_index and "lava" not in sample
    assert new_index.verify().ok


def test_adopting_rejects_other_settings_and_a_source_without_a_map(new_index, index, tmp_path):
    new_index.add(["Ein Haus."], language="german")
    with pytest.raises(SettingsError, match=r"fit\(language="):
        new_index.fit(source=index.path)
    with pytest.raises(NotReadyError, match="no map"):
        index.fit(source=new_index.path)
    with pytest.raises(SettingsError, match="source"):
        index.fit(source=index.path, clusters=16)
    with Index(tmp_path / "third.db") as third, pytest.raises(SdrindexError, match="no index at"):
        third.fit(source=tmp_path / "missing.db")
    assert not third.path.exists()


def test_user_phrases_get_postings_and_persist_across_a_refit(index, tmp_path):
    (tmp_path / "phrases.txt").write_text("Rose Family\n")
    index.fit(phrases=tmp_path / "phrases.txt")
    index.add(["Roses are in the rose family."])
    index.fit(seed=1)
    query = "SELECT count(*) FROM documents WHERE text LIKE '%rose family%'"
    assert index.sql("SELECT doc_count FROM words WHERE word = 'rose family'") == index.sql(query)
    assert index.verify().ok


def test_a_rejected_fit_changes_nothing(index, read_content):
    before = read_content(index)
    with pytest.raises(SettingsError, match="clusters"):
        index.fit(language="other", clusters=400, min_length=5_000)
    assert read_content(index) == before


def test_user_tables_views_and_triggers_are_preserved_by_every_command(index, update_records):
    with closing(sqlite3.connect(index.path)) as connection:
        connection.executescript(
            """CREATE TABLE notes (article_id REFERENCES articles ON DELETE CASCADE, note);
            INSERT INTO notes VALUES (1, 'keep'), (2, 'goes with its article');
            CREATE VIEW noted AS SELECT title, note FROM notes LEFT JOIN articles ON id = article_id;
            CREATE INDEX by_title ON articles (title);
            CREATE TRIGGER "my cleanup" AFTER DELETE ON articles
            BEGIN DELETE FROM notes WHERE article_id = old.id; END"""
        )
    index.add(update_records, rebuild=True)
    index.fit(tokens="stems")
    index.remove(3)
    index.remove(2, purge=True)
    assert index.verify(repair=True).ok
    assert index.sql("SELECT * FROM noted") == [("Apple", "keep")]
    assert index.sql("SELECT count(*) FROM sqlite_master WHERE name = 'by_title'") == [(1,)]


def test_changes_lists_what_the_last_rebuild_did(index, update_records):
    def get_bits_by_word():
        return {word: set(index.fingerprint(word).bits.tolist()) for word in index.words()}

    assert "new map" in index.changes().notes[0]
    before = get_bits_by_word()
    index.add(update_records)
    index.remove(titles=["Jaguar Cars", "Cider"])
    index.rebuild_fingerprints()
    after, changes = get_bits_by_word(), index.changes(10_000)
    words_by_kind = {
        kind: {change.word for change in changes.words if change.change == kind}
        for kind in ("added", "dropped", "moved")
    }
    assert words_by_kind["added"] == after.keys() - before.keys() != set()
    assert words_by_kind["dropped"] == before.keys() - after.keys() != set()
    assert words_by_kind["moved"] == {word for word in before.keys() & after.keys() if before[word] != after[word]}
    assert (changes.added, changes.dropped, changes.moved) == tuple(map(len, words_by_kind.values()))
    for change in changes.words:
        old, current = before.get(change.word, set()), after.get(change.word, set())
        assert ({c.id for c in change.gained}, {c.id for c in change.lost}) == (current - old, old - current)
        assert change.cosine == pytest.approx(len(old & current) / max(len(old) * len(current), 1) ** 0.5)

    moved = [change for change in changes.words if change.change == "moved"]
    assert index.changes(3, min_count=10).words[:3] == [change for change in moved if change.count >= 10][:3]
    # A change ranks higher for a more frequent word.
    for first, second in pairwise(change for change in moved if change.word.isalpha() and len(change.word) > 1):
        assert first.cosine <= second.cosine or first.count > second.count
    index.rebuild_fingerprints()
    assert index.changes(10_000) == changes
