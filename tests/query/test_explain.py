"""Topics of a fingerprint, and explanations of single cells."""

import re
import sqlite3
from contextlib import closing

import pytest

from sdrindex.errors import QueryError


def collect_bits(groups):
    return sorted(bit for group in groups for bit in group.bits)


def contains_word(word, paragraph):
    return bool(re.search(rf"\b{word}\b", paragraph.text, re.IGNORECASE))


def test_unknown_word_is_explained_from_its_bits(sample):
    assert sample.explain("planetoids")[0].paragraphs


@pytest.mark.parametrize("topn", [1, 5])
def test_topics_partition_the_bits(sample, topn):
    topics = sample.explain("jaguar", topn=topn)
    assert min(topn, 2) <= len(topics) <= topn
    assert collect_bits(topics) == sample.fingerprint("jaguar").bits.tolist()
    assert all(topic.label for topic in topics)


def test_examples_are_stored_paragraphs_of_their_topic(sample, sample_db):
    query = """SELECT title, text, cluster_id FROM documents d JOIN articles a ON a.id = d.article_id
        JOIN assignments ON doc_id = d.id WHERE d.id = ?"""
    topics = sample.explain("mercury", paragraphs=3)
    assert ["mercury" in paragraph.text.lower() for paragraph in topics[0].paragraphs] == [True] * 3
    with closing(sqlite3.connect(sample_db)) as connection:
        for topic in topics:
            for doc_id, *returned in topic.paragraphs:
                *stored, cluster = connection.execute(query, (doc_id,)).fetchone()
                assert returned == stored and cluster in topic.bits


def test_two_words_are_explained_by_their_shared_bits(sample):
    topics = sample.explain("jaguar", "lion")
    assert collect_bits(topics) == sample.fingerprint("jaguar & lion").bits.tolist()
    first = topics[0].paragraphs[0].text.lower()
    assert "jaguar" in first and "lion" in first
    assert sample.explain("lion", "violin - lion") == []


@pytest.mark.parametrize("pair", [("lion", "tiger"), ("violin", "piano"), ("apple", "pear")])
def test_shared_topic_lists_paragraphs_with_both_words_first(sample, pair):
    topics = sample.explain(*pair, paragraphs=4)
    word_counts = [
        [sum(contains_word(word, paragraph) for word in pair) for paragraph in topic.paragraphs] for topic in topics
    ]
    assert any(word_counts)
    assert all(0 not in counts and counts == sorted(counts, reverse=True) for counts in word_counts)


def test_lit_cells_are_partitioned_by_occurrence(sample):
    query = "SELECT cluster_id, count(*) FROM word_postings WHERE word = 'jaguar' GROUP BY 1"
    bits, cells = sample.fingerprint("jaguar").bits.tolist(), sample.lit_cells("jaguar")
    counts = {cell: count for cell, count in sample.sql(query) if cell in bits}
    assert dict(zip(cells.occurs, cells.paragraphs, strict=True)) == counts
    assert cells.fits and cells.fits == [bit for bit in bits if bit not in counts]


def test_why_lit_lists_the_contributing_words(sample):
    cells = sample.lit_cells("lion")
    without_word, with_word = (sample.why_lit("lion", bits[0], topn=3) for bits in (cells.fits, cells.occurs))
    assert (without_word.lit, without_word.occurrences, with_word.occurrences) == (True, 0, cells.paragraphs[0])
    assert contains_word("lion", with_word.paragraphs[0])
    assert any(contains_word(cell_word.word, without_word.paragraphs[0]) for cell_word in without_word.words)
    for word, cosine, paragraph_count in without_word.words:
        query = f"SELECT count(*) FROM word_postings WHERE word = '{word}' AND cluster_id = {without_word.cell}"
        assert next(iter(sample.sql(query)))[0] == paragraph_count
        assert cosine == pytest.approx(sample.similarity("lion", word, dense=True), abs=1e-4)
    assert not sample.why_lit("lion", sample.lit_cells("violin - lion").occurs[0]).lit
    with pytest.raises(QueryError, match="no cluster"):
        sample.why_lit("lion", 60_000)
