"""The index as a single file: copies, backups and read-only access."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from sdrindex import Index

UPKEEP_DOC = (Path(__file__).parents[2] / "docs" / "upkeep.md").read_text(encoding="utf-8")
BACKUP_SCRIPT, RESTORE_SCRIPT = re.findall(
    r"```sh\n(.*?)```", UPKEEP_DOC.split("## Back up and restore")[1], re.DOTALL
)[:2]
LONG_TEXTS = [f"Otter number {number} swims in river {number}. " * 200 for number in range(40)]
# Evaluates each input line as Python, and prints one line.
CONSOLE_SCRIPT = """
import sys
from sdrindex import Index, SdrindexError
index = Index(sys.argv[1])
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except SdrindexError as error:
        print(type(error).__name__, error, flush=True)
"""
COUNT_EXPRESSION = "index.sql('SELECT count(*) FROM articles')[0][0]"


@contextmanager
def open_console(path, restricted=False):
    """Yield a function that evaluates Python in a subprocess. With `restricted`, root obeys file permissions."""
    drop_privileges = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    launcher = drop_privileges if restricted and os.geteuid() == 0 else []
    if launcher and not (shutil.which("setpriv") and subprocess.run([*launcher, "true"]).returncode == 0):
        pytest.skip("running as root, with no way to drop CAP_DAC_OVERRIDE")
    command = [*launcher, sys.executable, "-c", CONSOLE_SCRIPT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def evaluate(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        evaluate.process = process
        yield evaluate


@contextmanager
def make_read_only(*paths):
    modes = [path.stat().st_mode for path in paths]
    for path, mode in zip(paths, modes, strict=True):
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode)


def verify_and_count_articles(path):
    with Index(path) as index:
        assert index.verify().ok
        return index.status().articles


def list_file_suffixes(path):
    return sorted(sibling.name.removeprefix(path.name) for sibling in path.parent.glob(f"{path.name}*"))


def test_a_copy_is_complete_after_a_write_though_another_client_is_connected(index, tmp_path):
    before = index.status().articles
    with closing(sqlite3.connect(index.path)) as other:
        other.execute("SELECT * FROM map").fetchall()
        index.add(LONG_TEXTS[:2])
        assert os.path.getsize(f"{index.path}-wal") == 0
        assert verify_and_count_articles(shutil.copy(index.path, tmp_path / "other.db")) == before + 2


def test_an_index_that_is_never_closed_leaves_one_file(db):
    with open_console(db) as evaluate:
        assert evaluate("index.add(['An otter.']).added, len(index.most_similar('apple'))") == "(1, 10)"
    assert list_file_suffixes(db) == [""]


@pytest.mark.parametrize("larger", [False, True])
def test_a_backup_can_be_copied_over_the_file_of_an_idle_index(index, tmp_path, larger):
    backup = Path(shutil.copy(index.path, tmp_path / "backup.db"))
    with Index(backup if larger else index.path) as larger_index:
        larger_index.add(LONG_TEXTS)
    expected = verify_and_count_articles(backup)
    with open_console(index.path) as evaluate:
        assert evaluate("index.add(['A last otter.']).added, len(index.most_similar('apple'))") == "(1, 10)"
        while list_file_suffixes(index.path) != [""]:
            time.sleep(0.01)
        index.add(["And another."]), index.most_similar("apple")
        subprocess.run(["cp", backup, index.path], check=True)
        assert index.status().articles == expected == int(evaluate(COUNT_EXPRESSION))
    assert index.add(["After the restore."]).added == 1 and verify_and_count_articles(index.path) == expected + 1


def test_the_documented_backup_and_restore_work_after_a_kill(db, tmp_path):
    def run_script(script):
        subprocess.run(script.replace("python3", sys.executable), shell=True, cwd=tmp_path, check=True)

    def add_and_kill(texts):
        with open_console(path) as evaluate:
            evaluate("(snapshot := index.snapshot()).__enter__()")  # which keeps the commit in the WAL
            assert evaluate(f"index.add({texts}).added") == str(len(texts))
            evaluate.process.kill()
        assert os.path.getsize(f"{path}-wal")

    before, path = verify_and_count_articles(db), db.rename(tmp_path / "wiki.db")
    add_and_kill(LONG_TEXTS[:2])
    run_script(BACKUP_SCRIPT)
    add_and_kill(LONG_TEXTS[2:5])
    run_script(RESTORE_SCRIPT)
    assert verify_and_count_articles(path) == before + 2
    with Index(path) as index:
        assert index.add(["After the restore."], rebuild=True).added == 1 and index.verify().ok


@pytest.mark.parametrize("wal_suffixes", [(), ("-wal",), ("-wal", "-shm")])
def test_an_index_in_a_read_only_directory_can_be_queried(index, tmp_path, wal_suffixes):
    (directory := tmp_path / "read_only").mkdir()
    with closing(sqlite3.connect(index.path)) as writer:
        writer.execute("CREATE TABLE only_in_the_wal (value)")
        for suffix in ("", *wal_suffixes):
            shutil.copy(f"{index.path}{suffix}", directory / f"x.db{suffix}")
    with make_read_only(directory, *directory.iterdir()), open_console(directory / "x.db", restricted=True) as evaluate:
        assert evaluate("index.most_similar('apple')") == repr(index.most_similar("apple"))
        assert evaluate("len(index.sql('PRAGMA table_info(only_in_the_wal)'))") == str(int(bool(wal_suffixes)))
        assert evaluate("index.add(['Text.'])").startswith("StorageError cannot write")


def test_a_snapshot_without_locks_raises_instead_of_reading_a_newer_state(index):
    before = index.status().articles
    index.close()
    with open_console(index.path, restricted=True) as evaluate:
        with make_read_only(index.path.parent, index.path):
            evaluate("(snapshot := index.snapshot()).__enter__()")
            assert evaluate(COUNT_EXPRESSION) == str(before)
        index.add(LONG_TEXTS, rebuild=True)
        for query in (
            COUNT_EXPRESSION,
            "index.most_similar('apple')",
            "index.search('otter')",
            "snapshot.__exit__(None, None, None)",
        ):
            assert re.match("StorageError .* changed while it was read", evaluate(query))
        assert evaluate(COUNT_EXPRESSION) == str(before + len(LONG_TEXTS))
        assert evaluate("index.most_similar('apple')") == repr(index.most_similar("apple"))


@pytest.mark.parametrize("reader", ["index.most_similar('apple')", "plain"])
def test_an_index_that_was_read_while_it_was_read_only_can_be_written_again(db, reader):
    sqlite_expression = "__import__('sqlite3').connect(index.path).execute('SELECT count(*) FROM map').fetchall()"
    with make_read_only(db), open_console(db, restricted=True) as evaluate:
        assert evaluate(sqlite_expression if reader == "plain" else reader).startswith("[(")
        assert "read-only; make it writable" in evaluate("index.add(['An otter.'])")
    assert list_file_suffixes(db) == (["", "-shm", "-wal"] if reader == "plain" else [""])
    with open_console(db, restricted=True) as evaluate:
        assert evaluate("index.add(['An otter.']).added") == "1"


def test_an_older_index_that_cannot_be_written_to_raises_an_error_with_advice(db):
    with open_console(db, restricted=True) as evaluate, make_read_only(db):
        evaluate("setattr(sys.modules['sdrindex.store.database'], 'FORMAT_VERSION', 'next')")
        assert re.match("StorageError .* older format.*writable copy", evaluate(COUNT_EXPRESSION))
    assert list_file_suffixes(db) == [""]
