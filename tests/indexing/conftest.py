"""Fixtures that compare indexes by content, ignoring row ids."""

import itertools
import json

import pytest

from sdrindex import Index

_CONTENT_QUERIES = {
    "documents": "SELECT collection, key, position, text FROM documents JOIN articles a ON a.id = article_id",
    "words": "SELECT word, stem, count, doc_count, is_phrase, stale FROM words",
    "postings": """SELECT word, key, position, count, cluster_id FROM word_postings p
        JOIN documents d ON d.id = doc_id JOIN articles a ON a.id = p.article_id""",
    "bits": "SELECT word, bits FROM words JOIN fingerprints ON word_id = id",
}


@pytest.fixture(scope="session")
def read_content():
    """Return the sorted rows of an index's documents, words, postings and fingerprints."""
    return lambda index: {name: sorted(index.sql(query), key=repr) for name, query in _CONTENT_QUERIES.items()}


@pytest.fixture(scope="session")
def build_expected(tmp_path_factory, read_content):
    """Return the content of a new index of `records`, under the map of the index at `source`."""
    directory, counter = tmp_path_factory.mktemp("expected"), itertools.count()

    def build_content(records, source):
        with Index(directory / f"{next(counter)}.db") as index:
            index.add(records)
            index.fit(source=source)
            expected = read_content(index)
        index.path.unlink()
        return expected

    return build_content


@pytest.fixture(scope="session")
def update_records(sample_corpus):
    return [json.loads(line) for line in (sample_corpus / "update.json").read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def write_dump(tmp_path):
    """Write `records` to the file `name` as JSON lines, and return its path."""

    def write_records(records, name="dump.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
        return path

    return write_records


@pytest.fixture
def new_index(tmp_path):
    """An index that does not exist yet."""
    with Index(tmp_path / "new.db") as index:
        yield index


@pytest.fixture
def small_batches(monkeypatch):
    """Shrink the batch sizes, so that the sample corpus spans many batches and transactions."""
    monkeypatch.setattr("sdrindex.indexing.plan.MAX_BATCH_CHARACTERS", 9_000)
    monkeypatch.setattr("sdrindex.indexing.session.MemoryBudget.max_tokens", 4_500)
    monkeypatch.setattr("sdrindex.store.btree_writer.MIN_BULK_LOAD_ROWS", 1_000)
    monkeypatch.setattr("sdrindex.text.batch._SLICE_TOKENS", 700)
    monkeypatch.setattr("sdrindex.store.token_batches._PARAGRAPH_BATCH_SIZE", 20)
    monkeypatch.setattr("sdrindex.store.tokens._DOCUMENT_BATCH_SIZE", 70)
    monkeypatch.setattr("sdrindex.store.words._WORD_PAGE_SIZE", 900)
    monkeypatch.setattr("sdrindex.store.spill._MAX_ENTRIES_IN_MEMORY", 7)
