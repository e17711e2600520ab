"""Users' own indexes, triggers, full-text tables and statistics in the index file."""

import random
import sqlite3
from contextlib import closing

import pytest

from sdrindex import Index
from sdrindex.errors import StorageError
from sdrindex.store.maps import get_cluster_labels

KEY_BY_TABLE = {
    "articles": "id",
    "documents": "id",
    "words": "id",
    "postings": "word_id",
    "assignments": "doc_id",
    "fingerprints": "word_id",
    "clusters": "id",
    "map": "id",
}
SECRETS = [
    {"id": f"zqkey{number}", "title": f"Zqtitle {number}", "text": f"The apple keeps zqword{number} for the pear."}
    for number in range(150)
]


def run_script(path, script):
    """Run `script` as another SQLite client would, without secure_delete."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA secure_delete = OFF; {script}")


def build_full_text_script(table, column):
    """Return the external content table and triggers of https://sqlite.org/fts5.html, section 4.4.3."""
    name = f"{table}_fts"
    insert = f"INSERT INTO {name} (rowid, {column}) VALUES (new.id, new.{column});"
    delete = f"INSERT INTO {name} ({name}, rowid, {column}) VALUES ('delete', old.id, old.{column});"
    return f"""CREATE VIRTUAL TABLE {name} USING fts5({column}, content={table}, content_rowid=id);
        INSERT INTO {name} ({name}) VALUES ('rebuild');
        CREATE TRIGGER {name}_ai AFTER INSERT ON {table} BEGIN {insert} END;
        CREATE TRIGGER {name}_ad AFTER DELETE ON {table} BEGIN {delete} END;
        CREATE TRIGGER {name}_au AFTER UPDATE ON {table} BEGIN {delete} {insert} END;"""


def read_cluster_labels(index):
    with closing(sqlite3.connect(index.path)) as connection:
        return get_cluster_labels(connection)


def assert_secrets_erased(index):
    index.close()
    content = b"".join(path.read_bytes() for path in index.path.parent.iterdir() if path.is_file())
    assert [secret for secret in (b"zqkey", b"qtitle", b"zqword") if secret in content] == []
    with closing(sqlite3.connect(index.path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_unique_index_refuses_a_record_and_deletes_nothing(index):
    index.add([{"id": "a", "url": "https://example.org/1", "text": "First."}])
    run_script(index.path, "CREATE UNIQUE INDEX mine ON articles (url) WHERE key IN ('a', 'b')")
    before = index.sql("SELECT * FROM articles")
    with pytest.raises(StorageError, match=r"articles\.url.*of your own"):
        index.add([{"id": "c", "text": "Third."}, {"id": "b", "url": "https://example.org/1", "text": "Second."}])
    assert index.sql("SELECT * FROM articles") == before


def test_triggers_see_every_write_and_keep_their_conflict_clauses(tmp_path, sample_db, sample_records, monkeypatch):
    monkeypatch.setattr("sdrindex.store.btree_writer.MIN_BULK_LOAD_ROWS", 100)
    script = "CREATE TABLE mine (name PRIMARY KEY, note); INSERT INTO mine VALUES ('x', 'kept');"
    script += "CREATE TABLE balance (name, row_count); CREATE INDEX by_document ON postings (doc_id);"
    for table in KEY_BY_TABLE:
        script += f"INSERT INTO balance SELECT '{table}', count(*) FROM {table};"
        for event, step in {"BEFORE INSERT": 1, "AFTER UPDATE": 0, "AFTER DELETE": -1}.items():
            script += f"""CREATE TRIGGER "{table} {event}" {event} ON {table.upper()} BEGIN
                INSERT OR IGNORE INTO mine VALUES ('x', 'overwritten');
                UPDATE balance SET row_count = row_count + {step} WHERE name = '{table}'; END;"""
    script += build_full_text_script("articles", "title") + build_full_text_script("documents", "text")
    with Index(tmp_path / "new.db") as index:
        index.fit(source=sample_db)
        run_script(index.path, script)
        index.add(sample_records[:40], rebuild=True)
        revised = sample_records[0] | {"title": "Quince", "text": f"A quokka.\n\n{sample_records[0]['text']}"}
        index.add([revised, *sample_records[2:45]], sync=True, rebuild=True)
        index.merge(sample_db, replace=True)
        index.fit()
        assert index.verify().ok and index.sql("SELECT * FROM mine") == [("x", "kept")]
        for table, row_count in index.sql("SELECT * FROM balance"):
            assert index.sql(f"SELECT count(*) FROM {table}") == [(row_count,)], table
    for name in ("articles_fts", "documents_fts"):
        run_script(index.path, f"INSERT INTO {name} ({name}, rank) VALUES ('integrity-check', 1)")


@pytest.mark.parametrize(
    "event", ["INSERT ON articles", "INSERT ON documents", "UPDATE ON articles", "DELETE ON documents"]
)
def test_a_trigger_that_skips_rows_rolls_the_write_back(index, event):
    run_script(index.path, f"CREATE TRIGGER mine BEFORE {event} BEGIN SELECT RAISE(IGNORE); END")
    before = index.sql("SELECT * FROM articles")
    with pytest.raises(StorageError, match="a trigger on"):
        index.add([{"id": 1, "text": "Revised."}, {"id": "new", "text": "New."}], replace=True)
    assert index.sql("SELECT * FROM articles") == before


def test_indexes_and_statistics_change_no_answer(index, sample):
    script = ""
    for table, key in KEY_BY_TABLE.items():
        names = [row[1] for row in index.sql(f"PRAGMA table_info({table})")]
        for name in names:
            others = ", ".join(f"{other} DESC" for other in reversed(names))
            script += f"CREATE INDEX c_{table}_{name} ON {table} ({name} DESC);"
            script += f"CREATE INDEX a_{table}_{name} ON {table} ({name} DESC, {key} DESC);"
            script += f"CREATE INDEX b_{table}_{name} ON {table} ({name}, {others});"
    run_script(index.path, f"{script} ANALYZE")
    for query in (
        lambda index: index.most_similar("apple"),
        lambda index: index.search("apple orchard"),
        lambda index: index.explain("apple", "pear"),
        lambda index: index.senses("jaguar"),
        lambda index: index.concordance("apple"),
        lambda index: index.collocations("apple"),
        lambda index: index.keywords("The apple and the pear grow in an orchard."),
        lambda index: index.topics(),
        lambda index: index.grid(),
        lambda index: index.duplicates(),
        read_cluster_labels,
    ):
        assert repr(query(index)) == repr(query(sample))
    assert index.verify().ok and index.fit().map == sample.status().map


@pytest.mark.parametrize("purge", [False, True])
def test_removed_text_leaves_statistics_and_tables_that_triggers_maintain(index, purge):
    copies = """CREATE TABLE copies (id INTEGER PRIMARY KEY, title); CREATE INDEX by_title ON copies (title);
        CREATE TRIGGER copy_ai AFTER INSERT ON articles BEGIN INSERT INTO copies VALUES (new.id, new.title); END;
        CREATE TRIGGER copy_ad AFTER DELETE ON articles BEGIN DELETE FROM copies WHERE id = old.id; END;"""
    run_script(index.path, copies + build_full_text_script("documents", "text"))
    index.add(SECRETS, collection="secret")
    run_script(index.path, "ANALYZE")
    analysed = index.sql("SELECT tbl FROM sqlite_stat1 WHERE tbl = 'articles'")
    index.remove(collection="secret", purge=purge)
    assert_secrets_erased(index)
    assert index.sql("SELECT tbl FROM sqlite_stat1 WHERE tbl = 'articles'") == analysed
    assert index.sql("SELECT count(*) > 0 FROM documents_fts('apple')") == [(1,)]


@pytest.mark.parametrize("reuses_pages", [False, True])
def test_removed_text_leaves_the_pages_that_another_client_freed(index, reuses_pages):
    index.add(SECRETS, collection="secret")
    index.remove(1)  # so that the next erase is not this file's first
    script = """CREATE VIRTUAL TABLE dropped USING fts5(text);
        INSERT INTO dropped SELECT d.text FROM documents d, (SELECT 1 FROM articles LIMIT 50) WHERE text LIKE '%zq%';
        DROP TABLE dropped;"""
    generator = random.Random(0)
    rows = [(generator.getrandbits(63), generator.randbytes(generator.randrange(20_000))) for _ in range(20)]
    if reuses_pages:  # as overflow pages, whose tails SQLite does not clear
        values = ",".join(f"({rowid}, X'{blob.hex()}')" for rowid, blob in rows)
        script += f"""CREATE TABLE blobs (id INTEGER PRIMARY KEY, data); INSERT INTO blobs VALUES {values};
            CREATE INDEX by_data ON blobs (data)"""
    run_script(index.path, script)
    index.remove(collection="secret")
    assert_secrets_erased(index)
    assert not reuses_pages or index.sql("SELECT * FROM blobs ORDER BY id") == sorted(rows)


def test_a_full_text_table_with_a_missing_tokeniser_blocks_nothing(index):
    run_script(
        index.path,
        """CREATE VIRTUAL TABLE mine USING fts5(text, tokenize=porter); PRAGMA writable_schema = ON;
        UPDATE sqlite_master SET sql = replace(sql, 'porter', 'custom') WHERE name = 'mine'""",
    )
    assert index.remove(1).documents and index.verify().ok


def test_remove_deletes_the_shards_of_an_interrupted_ingest(index):
    shards = index.path.with_name(f".{index.path.name}.sdrindex-shards")
    shards.mkdir()
    (shards / "0123456789abcdef.db").write_text("zqword")
    index.remove(1)
    assert not shards.exists()
