"""Indexes that the released commits 5663d57 and 0c16b74 wrote. make_released_indexes.sh says how."""

import hashlib
import lzma
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sdrindex import Index
from sdrindex.errors import StorageError

PRESERVED_TABLES = "articles documents words postings clusters assignments fingerprints map word_postings word_bits"
KILL_DURING_MIGRATION = """
import os, signal, sys
from sdrindex import Index
from sdrindex.store.tables import titles

def yield_rows_then_kill(*arguments, rows_of=titles.rows_of):
    yield from rows_of(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

titles.rows_of = yield_rows_then_kill
Index(sys.argv[1]).status()
"""


@pytest.fixture(params=["1", "2"])
def version(request):
    return request.param


@pytest.fixture
def unpack_released_index(tmp_path, version):
    def unpack_index(name):
        path = tmp_path / f"{name}.db"
        path.write_bytes(lzma.decompress((Path(__file__).with_name(f"format{version}") / f"{name}.db.xz").read_bytes()))
        return path

    return unpack_index


def read_tables(path, tables):
    with closing(sqlite3.connect(path)) as connection:
        return {table: sorted(connection.execute(f"SELECT * FROM {table}"), key=repr) for table in tables.split()}


@pytest.mark.parametrize("method", ["profile", "counts"])
def test_a_released_index_migrates_without_loss_and_updates_exactly(
    unpack_released_index, version, method, sample_records, update_records, read_content, build_expected
):
    path = unpack_released_index(method)
    before = read_tables(path, f"{PRESERVED_TABLES} arrivals apples")
    assert read_tables(path, "alembic_version") == {"alembic_version": [(version,)]}
    with Index(path) as index:
        report = index.verify()
        assert report.ok and report.stale and report.fingerprints
        assert read_tables(path, f"{PRESERVED_TABLES} arrivals apples") == before
        assert index.sql("SELECT id, fitted_at FROM map_history") == index.sql("SELECT id, fitted_at FROM map")
        assert index.status().collections == {"default": 30, "news": 4}
        assert index.search("apple orchard") and index.most_similar("apple")

        # The sample corpus gained its other fields after format 1.
        has_fields = index.sql("SELECT 1 FROM articles WHERE meta NOT NULL")
        names = sample_records[0] if has_fields else ("id", "url", "title", "text")
        assert index.add({name: record[name] for name in names} for record in sample_records[:30]).unchanged == 30
        index.remove(collection="news")
        index.remove(1)
        index.add(update_records[4:9], rebuild=True)
        assert read_content(index) == build_expected(sample_records[1:30] + update_records[4:9], path)
        assert index.verify().ok
        assert index.sql("SELECT 1 FROM arrivals WHERE title = ?", [update_records[8]["title"]])


def test_a_released_slim_export_keeps_its_bits_and_query_results(unpack_released_index):
    path = unpack_released_index("slim")
    before = read_tables(path, PRESERVED_TABLES)
    with Index(path) as slim, Index(unpack_released_index("profile")) as full:
        assert slim.is_slim
        assert slim.most_similar("apple") == full.most_similar("apple") != []
    assert read_tables(path, PRESERVED_TABLES) == before


@pytest.mark.parametrize("version", ["1"])
def test_a_kill_during_the_migration_loses_nothing(unpack_released_index):
    path = unpack_released_index("profile")
    before = read_tables(path, f"{PRESERVED_TABLES} alembic_version sqlite_master")
    assert subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, path]).returncode == -signal.SIGKILL
    assert read_tables(path, f"{PRESERVED_TABLES} alembic_version sqlite_master") == before
    with Index(path) as index:
        assert index.verify().ok


def test_the_released_migrations_are_unedited():
    paths = sorted((Path(__file__).parents[2] / "migrations" / "versions").glob("v000[12]_*.py"))
    digests = [hashlib.sha256(path.read_text(encoding="utf-8").encode()).hexdigest()[:16] for path in paths]
    assert digests == ["b46214516e4ea001", "00e5a1fdd74f47e5"]


def test_a_users_table_with_a_new_public_name_stops_the_migration_until_it_is_renamed(unpack_released_index):
    path = unpack_released_index("profile")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE map_history AS SELECT 'mine'")
    with pytest.raises(StorageError, match=r"map_history.*rename"):
        Index(path).status()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("ALTER TABLE map_history RENAME TO my_history")
    assert Index(path).sql("SELECT * FROM my_history") == [("mine",)]


def test_status_notes_the_old_word_rules_until_an_extension(unpack_released_index):
    with Index(unpack_released_index("profile")) as index:
        [note] = [note for note in index.status().notes if "word rules" in note]
        assert "fit(extend=True)" in note
        index.fit(extend=True)
        assert not any("word rules" in note for note in index.status().notes)
