"""SQLAlchemy statements share the writer's transaction: they neither commit it nor roll it back."""

import pytest
from sqlalchemy.engine.default import DefaultDialect

from sdrindex.errors import StorageError
from sdrindex.store import statements
from sdrindex.store.database import Database, get_state, set_state, write_transaction

STALE_COUNT = "SELECT count(*) FROM words WHERE stale"


def test_statements_commit_together_with_the_drivers_writes(index):
    with Database(index.path).open_writer("test") as connection:
        with write_transaction(connection):
            set_state(connection, "marker", 1)
            statements.mark_all_stale(connection)
            assert index.sql(STALE_COUNT) == [(0,)]
        assert get_state(connection, "marker") == 1
    assert index.sql(STALE_COUNT) == index.sql("SELECT count(*) FROM words")


def test_an_error_rolls_statements_back_and_becomes_a_storage_error(index):
    with (
        pytest.raises(StorageError, match="refused"),
        Database(index.path).open_writer("test") as connection,
        write_transaction(connection),
    ):
        connection.execute("CREATE TRIGGER guard BEFORE DELETE ON map BEGIN SELECT raise(ABORT, 'refused'); END")
        statements.mark_all_stale(connection)
        statements.clear_map(connection)
    assert index.sql(STALE_COUNT) == [(0,)]


def test_ctrl_c_inside_a_statement_rolls_back_and_leaves_the_connection_usable(index, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with Database(index.path).open_writer("test") as connection:
        with pytest.raises(KeyboardInterrupt), write_transaction(connection):
            statements.mark_all_stale(connection)
            monkeypatch.setattr(DefaultDialect, "do_execute", raise_interrupt)
            statements.clear_map(connection)
        assert connection.execute(STALE_COUNT).fetchone() == (0,)
