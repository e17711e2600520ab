import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from sdrindex.errors import StorageError
from sdrindex.indexing.ingest import store_articles
from sdrindex.indexing.merge import run_merge
from sdrindex.indexing.plan import IngestPlanner
from sdrindex.indexing.session import MemoryBudget, open_write_session
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_python_records
from sdrindex.store import articles
from sdrindex.store.database import Database

ROOT = Path(__file__).parents[2]


def test_every_writing_command_survives_a_kill_and_a_full_disk(write_dump, sample_records, update_records):
    dumps = write_dump(sample_records[:14], "base.json"), write_dump(update_records[:6], "update.json")
    counts = ["--kills", "8", "--interrupts", "2", "--full", "5"]
    command = [sys.executable, "-m", "benchmarks", "faults", *dumps, *counts]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "kill: 8 passed" in result.stdout and "full disk: 5 passed" in result.stdout


@pytest.mark.parametrize("use_merge", [False, True])
def test_sigint_during_document_insert_rolls_back_all_documents(
    new_index, sample_db, sample_records, monkeypatch, use_merge
):
    new_index.fit(source=sample_db)
    insert_documents = articles.insert_documents

    def interrupt_then_insert(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)  # on another thread, this would outlast the rollback
        insert_documents(*arguments)

    monkeypatch.setattr(articles, "insert_documents", interrupt_then_insert)
    with (
        pytest.raises(KeyboardInterrupt),
        open_write_session(Database(new_index.path), "test", False, MemoryBudget.from_size(None)) as session,
    ):
        try:
            if use_merge:
                run_merge(session, [str(sample_db)], replace=False)
            else:
                store_articles(
                    session, IngestPlanner("default"), read_python_records(sample_records, ReadOptions(), ReadReport())
                )
        finally:
            time.sleep(0.5)
    assert new_index.sql("SELECT count(*) FROM documents") == [(0,)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this needs /dev/full")
def test_a_full_disk_for_a_temporary_file_raises_storage_error_and_changes_nothing(
    index, read_content, small_batches, monkeypatch
):
    before = read_content(index)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "w+b"))  # noqa: SIM115
    with pytest.raises(StorageError, match="free some space"):
        index.fit()
    assert read_content(index) == before
