"""The declared schema equals the migrated one, and the views agree with the tables."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from sdrindex.store import schema


def describe_tables(engine):
    """Return the column order, primary key, options and indexes of each table, which Alembic does not compare."""
    with engine.connect() as connection:
        inspector = sa.inspect(connection)
        definitions = dict(connection.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL").all())
        return {
            name: (
                [column["name"] for column in inspector.get_columns(name)],
                inspector.get_pk_constraint(name)["constrained_columns"],
                [keyword in definitions[name] for keyword in ("WITHOUT ROWID", "AUTOINCREMENT")],
                sorted(definitions[index["name"]] for index in inspector.get_indexes(name)),
            )
            for name in inspector.get_table_names()
            if name != "alembic_version"
        }


def test_the_schema_is_what_the_migrations_produce(db, tmp_path):
    migrated, declared = (sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool) for path in (db, tmp_path / "x"))
    schema.metadata.create_all(declared)
    assert describe_tables(migrated) == describe_tables(declared)
    with migrated.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        inspector = sa.inspect(connection)
        views = {
            name: [column["name"] for column in inspector.get_columns(name)] for name in inspector.get_view_names()
        }
    assert views == {name: view.columns.keys() for name, view in schema.views.tables.items()}


def test_document_words_holds_every_posting_with_no_extension(index):
    index.add([{"id": "x", "text": " ".join(f"w{number}" for number in range(17_000))}])  # ids of three bytes
    index.fit(phrases=["the apple", "of the"])
    columns = "doc_id, article_id, title, word, count"
    with closing(sqlite3.connect(index.path)) as connection:
        actual, expected = (
            sorted(connection.execute(f"SELECT {columns} FROM {view}"), key=repr)
            for view in ("document_words", "word_postings")
        )
    assert actual == expected
    assert {"the apple", "of the", "new york", "w16999"} <= {row[3] for row in actual}


@pytest.mark.parametrize(
    ("query", "max_ratio"),
    [
        ("SELECT * FROM document_words WHERE title = 'Jaguar'", 0.5),
        ("SELECT * FROM document_words WHERE doc_id IN (SELECT doc_id FROM word_postings WHERE word = 'cider')", 0.5),
        ("SELECT * FROM word_postings WHERE title = 'Jaguar'", 1),
        ("SELECT * FROM word_postings WHERE article_id = 3", 0.5),
        ("SELECT * FROM word_postings WHERE collection = 'default'", 1.2),
    ],
)
def test_a_filter_on_articles_takes_no_more_steps_than_a_scan(sample_db, query, max_ratio):
    def count_steps(statement):
        calls = []
        with closing(sqlite3.connect(sample_db)) as connection:
            connection.set_progress_handler(lambda: calls.append(1), 100)
            assert connection.execute(statement).fetchall()
        return len(calls)

    assert count_steps(query) <= max_ratio * count_steps("SELECT * FROM word_postings")
