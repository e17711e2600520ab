"""A table that is bulk-loaded from b-tree pages equals the one that INSERT would give."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.store import btree_writer
from sdrindex.store.btree_writer import BulkLoader

CREATE_TABLE = (
    "CREATE TABLE t (a INTEGER NOT NULL, b INTEGER NOT NULL, c INTEGER NOT NULL, PRIMARY KEY (a, b)) WITHOUT ROWID"
)
BOUNDARY_VALUES = [0, 1, 2, *(2**bits + step for bits in (7, 15, 23, 31, 47) for step in (-1, 0)), 2**63 - 1]


@pytest.fixture
def bulk_load(tmp_path):
    def load_batches(batches):
        with closing(sqlite3.connect(":memory:", uri=True, isolation_level=None)) as connection:
            connection.execute(CREATE_TABLE)
            loader = BulkLoader(connection, "t", tmp_path / "temp.db")
            loader.write_pages(batches)
            loader.copy_into_table()
            assert connection.execute("PRAGMA main.integrity_check").fetchall() == [("ok",)]
            assert not (tmp_path / "temp.db").exists()
            return [list(row) for row in connection.execute("SELECT * FROM main.t")]

    return load_batches


def test_integers_of_every_width_are_stored_exactly(bulk_load):
    rows = [
        [a, b, BOUNDARY_VALUES[(index * 5) % len(BOUNDARY_VALUES)]]
        for a in BOUNDARY_VALUES
        for index, b in enumerate(BOUNDARY_VALUES)
    ]
    assert bulk_load([np.array(rows)]) == rows


def test_any_number_of_rows_in_any_batches_is_stored_in_a_tree_of_any_depth(bulk_load, monkeypatch):
    monkeypatch.setattr(btree_writer, "PAGE_BYTES", 512)
    monkeypatch.setattr(btree_writer, "LOCK_PAGE", 20)
    rng = np.random.default_rng(0)
    for row_count in [*range(110), 1_000, 60_000]:
        rows = np.stack([np.arange(row_count) // 7, np.arange(row_count) * 3, rng.integers(0, 300, row_count)], axis=1)
        assert bulk_load(np.split(rows, np.sort(rng.integers(0, row_count + 1, rng.integers(9))))) == rows.tolist()


@pytest.mark.parametrize(
    "user_ddl",
    [
        "SELECT 1",
        "CREATE INDEX mine ON postings (doc_id)",
        "CREATE TRIGGER mine AFTER INSERT ON postings BEGIN UPDATE seen SET rows = rows + 1; END",
    ],
)
def test_a_first_ingest_maintains_a_user_index_or_trigger_and_leaves_no_temp_file(
    tmp_path, sample_db, sample_records, monkeypatch, user_ddl
):
    monkeypatch.setattr("sdrindex.store.btree_writer.MIN_BULK_LOAD_ROWS", 1)
    with Index(tmp_path / "new.db") as index:
        index.fit(source=sample_db)
        with closing(sqlite3.connect(index.path)) as connection:
            connection.executescript(f"CREATE TABLE seen AS SELECT 0 AS rows; {user_ddl}")
        index.add(sample_records[:20], rebuild=True)
        assert index.verify().ok
        assert index.sql("SELECT rows FROM seen") == [(index.status().postings * ("TRIGGER" in user_ddl),)]
    assert not list(tmp_path.glob("*staged*"))
