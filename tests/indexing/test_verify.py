import re
import sqlite3
from contextlib import closing

import pytest

from sdrindex.errors import StorageError

APPLE = "(SELECT id FROM words WHERE word = 'apple')"
LION = "(SELECT id FROM words WHERE word = 'lion')"
PROBLEM_BY_EDIT = {
    f"UPDATE postings SET count = count + 1 WHERE word_id = {APPLE} AND doc_id = 2": "'apple'.*paragraph 2",
    f"DELETE FROM postings WHERE word_id = {APPLE} AND doc_id = 2": "'apple'.*paragraph 2 has no posting",
    f"INSERT INTO postings VALUES ({LION}, 1, 1)": "'lion'.*paragraph 1 has count 1",
    f"UPDATE postings SET doc_id = 9999 WHERE word_id = {APPLE} AND doc_id = 2": "'apple'.*paragraph 2",
    "INSERT INTO postings VALUES (999999, 1, 1)": "postings: word id 999999",
    "INSERT INTO postings VALUES (1, 1, 1)": "postings: word id 1 in paragraph 1",
    f"UPDATE postings SET count = 'many' WHERE word_id = {APPLE}": "postings: .* text in count",
    "UPDATE assignments SET cluster_id = cluster_id = 0 WHERE doc_id = 7": "assignments: paragraph 7 is in cluster",
    "DELETE FROM assignments WHERE doc_id = 7": "paragraph 7 is in no cluster",
    "UPDATE assignments SET cluster_id = 70000 WHERE doc_id = 7": "paragraph 7 or cluster 70000",
    "UPDATE assignments SET cluster_id = 1.5 WHERE doc_id = 7": "doc_id 7 has real in cluster_id",
    f"UPDATE fingerprints SET bits = (SELECT bits FROM fingerprints WHERE word_id = {LION}) WHERE word_id = {APPLE}": (
        "fingerprints: word 'apple'"
    ),
    f"UPDATE fingerprints SET bits = X'010203' WHERE word_id = {APPLE}": "fingerprints: word 'apple'",
    f"UPDATE fingerprints SET bits = 'none' WHERE word_id = {APPLE}": "fingerprints: .* text in bits",
    f"DELETE FROM fingerprints WHERE word_id = {APPLE}": "'apple'.*lost its row",
    "UPDATE _profile_hashes SET hashes = zeroblob(length(hashes)) WHERE block_id = 0": "fingerprints: the hashes",
    "UPDATE _profile_hashes SET counts = X'01' WHERE block_id = 0": "fingerprints: the hashes",
    "UPDATE words SET count = count + 1 WHERE word = 'apple'": "words: word 'apple'.*has count",
    "UPDATE words SET count = 'x' WHERE word = 'apple'": "words: .* text in count",
    "UPDATE words SET stem = 'lion' WHERE word = 'apple'": "'apple'.*stem",
    "UPDATE words SET word = 'zpple' WHERE word = 'apple'": "'apple' is in paragraph 1",
    "UPDATE words SET is_phrase = 1 WHERE word = 'apple'": "'apple'.*is_phrase 1",
    "UPDATE words SET stale = X'00' WHERE word = 'apple'": "words: .* blob in stale",
    "DELETE FROM words WHERE word = 'apple'": "word",
    "UPDATE documents SET text = text || ' Apple.' WHERE id = 3": "text of paragraph 3",
    "UPDATE documents SET text = replace(text, ',', ';') WHERE id = 3": "text of paragraph 3",
    "UPDATE documents SET text = CAST(text AS BLOB) WHERE id = 3": "id 3 has blob in text",
    "DELETE FROM documents WHERE id = 3": "paragraph 3 is missing",
    "DELETE FROM articles WHERE id = 1": "paragraph 1 belongs to no article",
    "DELETE FROM clusters WHERE id = 5": "cluster",
    "DELETE FROM map": "map: the table has 0 rows",
}


def execute_edit(index, statement):
    with closing(sqlite3.connect(index.path)) as connection, connection:
        assert connection.execute(statement).rowcount


def test_an_unmodified_index_passes_and_all_rows_are_counted(sample):
    report, status = sample.verify(), sample.status()
    assert report.ok
    assert (report.documents, report.postings, report.fingerprints) == (
        status.documents,
        status.postings,
        status.fingerprints,
    )


@pytest.mark.parametrize("statement", PROBLEM_BY_EDIT)
def test_a_manual_edit_is_located_and_repaired(index, sample, sample_corpus, read_content, statement):
    execute_edit(index, statement)
    report = index.verify()
    assert not report.ok
    assert re.search(PROBLEM_BY_EDIT[statement], report.problems[0])
    assert index.verify(repair=True).ok
    index.ingest(sample_corpus / "base.json", rebuild=True)
    assert read_content(index) == read_content(sample)


def test_stale_words_pass_until_a_stale_flag_is_cleared(index):
    index.add(["The lion ate an apple beside the volcano. " * 30])
    assert index.verify().ok and index.verify().stale > 0
    execute_edit(index, "UPDATE words SET stale = 0 WHERE word = 'lion'")
    [problem] = index.verify().problems
    assert "'lion'" in problem and "not stale" in problem


def test_an_index_with_no_map_is_checked_and_repaired_too(new_index):
    new_index.add(["An apple and a pear."])
    execute_edit(new_index, "UPDATE postings SET count = 2")
    assert len(new_index.verify().problems) == 2
    assert new_index.verify(repair=True).ok


def test_an_altered_map_is_detected_and_requires_a_fit(index):
    execute_edit(index, "UPDATE _map_parts SET data = zeroblob(length(data)) WHERE name = 'centroids'")
    assert index.verify().problems[0].startswith("map")
    with pytest.raises(StorageError, match=r"fit\(\)"):
        index.verify(repair=True)
    index.fit()
    assert index.verify().ok


def test_verify_rejects_a_slim_export(index):
    execute_edit(index, "INSERT INTO _state VALUES ('slim', 'true')")
    with pytest.raises(StorageError, match="slim"):
        index.verify()
