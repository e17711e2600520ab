import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from sdrindex import Index
from sdrindex.errors import StorageError
from sdrindex.store import database, schema
from sdrindex.store.schema import MIGRATIONS_DIRECTORY, list_revisions

NEXT_MIGRATION = """
from alembic import op

revision, down_revision = "next", {last!r}


def upgrade():
    op.execute("CREATE TABLE _later (value)")
    op.execute({statement!r})
"""


def execute_script(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_text("My notes.\n" * 200), "not an sdrindex index"),
        (lambda path: (path.unlink(), execute_script(path, "CREATE TABLE articles (id)")), "not an sdrindex index"),
        (lambda path: execute_script(path, "UPDATE alembic_version SET version_num = '9999'"), "newer sdrindex"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "damaged"),
        (lambda path: os.truncate(path, 60), "damaged|not an sdrindex index"),
    ],
    ids=["text", "foreign", "newer", "truncated", "header only"],
)
def test_a_file_that_is_not_a_usable_index_is_refused_and_left_untouched(db, corrupt_file, message):
    corrupt_file(db)
    before = db.read_bytes()
    with Index(db) as index:
        for call in (index.status, index.verify, lambda: index.add(["Text."]), lambda: index.sql("SELECT 1")):
            with pytest.raises(StorageError, match=message):
                call()
    assert db.read_bytes() == before
    assert list(db.parent.iterdir()) == [db]


def test_only_adding_text_creates_an_index(tmp_path):
    with Index(tmp_path / "x.db") as index:
        for call in (index.status, index.fit, index.rebuild_fingerprints, index.changes, lambda: index.remove(1)):
            with pytest.raises(StorageError, match="no index at"):
                call()
    assert not list(tmp_path.iterdir())


def test_an_empty_file_stays_until_it_becomes_an_index_with_its_permissions(tmp_path):
    path = tmp_path / "x.db"
    path.touch(0o600)
    with Index(path) as index:
        with pytest.raises(StorageError, match="no index at"):
            index.status()
        with pytest.raises(Exception, match="no such file"):
            index.ingest(tmp_path / "missing.json")
        assert path.read_bytes() == b""
        assert index.add(["Text."]).added == 1
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("create_entry", [os.mkdir, os.mkfifo])
def test_a_path_that_is_not_a_file_is_refused(tmp_path, create_entry):
    create_entry(tmp_path / "x.db")
    with pytest.raises(StorageError, match="not a file"):
        Index(tmp_path / "x.db").add(["Text."])
    assert not (tmp_path / "x.db").is_file()


def test_user_files_in_the_index_directory_are_not_modified(tmp_path):
    user_paths = [tmp_path / f"x ?#%.db.{suffix}" for suffix in ("new", "lock", "writer")]
    for path in user_paths:
        path.write_text("mine")
    with Index(tmp_path / "x ?#%.db") as index:
        index.add(["Text."])
    assert [path.read_text() for path in user_paths] == ["mine"] * 3


def test_the_format_is_that_of_the_newest_migration():
    assert list_revisions()[0] == database.FORMAT_VERSION


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    """A function that adds a migration with one SQL statement, which makes the sample index outdated."""

    def write_migration(statement):
        directory = shutil.copytree(MIGRATIONS_DIRECTORY, tmp_path / "migrations")
        (directory / "versions" / "next.py").write_text(
            NEXT_MIGRATION.format(last=database.FORMAT_VERSION, statement=statement)
        )
        monkeypatch.setattr(schema, "MIGRATIONS_DIRECTORY", directory)
        monkeypatch.setattr(database, "FORMAT_VERSION", "next")

    return write_migration


def test_opening_an_older_index_migrates_it(index, add_migration):
    execute_script(index.path, "CREATE TABLE mine AS SELECT 7")
    add_migration("INSERT INTO _later SELECT count(*) FROM articles")
    assert index.sql("SELECT * FROM _later, mine, alembic_version") == [(index.status().articles, 7, "next")]
    assert index.verify().ok


def test_a_migration_that_fails_changes_nothing(index, add_migration):
    add_migration("SELECT * FROM missing")
    before = index.path.read_bytes()
    with pytest.raises(StorageError):
        index.status()
    assert index.path.read_bytes() == before


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_kill_during_a_migration_loses_nothing(index, add_migration):
    def migrate_until_killed():
        def kill_process(_connection, _cursor, statement, *_):
            if statement.startswith("UPDATE alembic_version"):
                os.kill(os.getpid(), signal.SIGKILL)

        sa.event.listen(sa.Engine, "after_cursor_execute", kill_process)
        index.status()

    texts = index.sql("SELECT * FROM documents")
    add_migration("INSERT INTO _later SELECT id FROM articles")
    child = multiprocessing.get_context("fork").Process(target=migrate_until_killed)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert index.sql("SELECT count(*) FROM _later") == [(index.status().articles,)]
    assert index.sql("SELECT * FROM documents") == texts and index.verify().ok


def test_a_second_writer_gets_the_lock_holder_in_its_error_while_readers_continue(index, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.05)
    neighbours, article_count = index.most_similar("apple"), index.status().articles

    def generate_records():
        yield "An apple."
        with Index(index.path) as other:
            with pytest.raises(StorageError, match=rf"locked by sdrindex ingest \(process {os.getpid()}\)"):
                other.fit()
            assert (other.most_similar("apple"), other.status().articles) == (neighbours, article_count)
        yield "A pear."

    assert index.add(generate_records()).added == 2


def test_a_reader_keeps_its_snapshot_and_then_sees_the_commits_of_another_process(index, cli):
    before, neighbours = index.fingerprint("apple"), index.most_similar("apple")
    with index.snapshot():
        cli("fit", "--clusters", "64", "--db", index.path)
        assert (index.fingerprint("apple"), index.most_similar("apple")) == (before, neighbours)
    assert index.fingerprint("apple").size == 64
    assert "lava" not in index.words()
    with Index(index.path) as other:
        other.add(["Hot lava and cold lava."], rebuild=True)
    assert "lava" in index.words()


def test_an_old_sqlite_is_refused_before_any_change(tmp_path, sample_db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 37, 2))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.37.2")
    message = r"needs SQLite 3\.38\.0 or later, but this Python uses 3\.37\.2"
    with pytest.raises(StorageError, match=message):
        Index(tmp_path / "new.db").add(["The kiln is hot."])
    assert not (tmp_path / "new.db").exists()
    with pytest.raises(StorageError, match=message):
        Index(shutil.copy(sample_db, tmp_path / "copy.db")).status()
