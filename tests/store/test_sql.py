import json
import pickle
import re
import sqlite3
from contextlib import closing
from itertools import islice
from pathlib import Path

import pandas
import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query.lookup import build_sql_hints
from sdrindex.query.snapshot import SnapshotManager
from sdrindex.store.database import Database

SQL_DOC = (Path(__file__).parents[2] / "docs" / "sql.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example_query", re.findall(r"```sql\n(.*?)```", SQL_DOC, re.DOTALL))
def test_each_documented_query_returns_rows_and_needs_no_extension_unless_it_calls_one(sample, example_query):
    rows = sample.sql(example_query)
    assert rows
    if not re.search(r"(overlap|cosine|jaccard|bit_count|neighbours)\(", example_query):
        with closing(sqlite3.connect(sample.path)) as plain_connection:
            assert plain_connection.execute(example_query).fetchall() == rows


def test_the_docs_name_every_public_table_and_column(sample):
    public_names_query = (
        r"SELECT name FROM sqlite_master WHERE type != 'index' AND name NOT GLOB '_*' AND name NOT GLOB 'sqlite*'"
    )
    for (table,) in sample.sql(public_names_query + " AND name != 'alembic_version'"):
        columns = ", ".join(row[1] for row in sample.sql(f"PRAGMA table_info({table})"))
        assert f"`{table}({columns})`" in SQL_DOC


@pytest.mark.parametrize("query", ["lion", "New York", "apple - macintosh", "planetoids"])
def test_neighbours_equals_similar(sample_db, sample, query):
    expected = [row._asdict() for row in sample.similar(query, 12)]
    with Index(sample_db) as index:  # its caches load inside the SQL function
        rows = index.sql("SELECT value FROM json_each(neighbours(?, 12))", [query])
    assert [json.loads(value) for (value,) in rows] == expected


def test_neighbours_streams_past_one_batch_and_accepts_null_and_unknown_words(sample):
    with sample.sql_rows("SELECT word, neighbours(word, 1) ->> '$[0].word' FROM words LIMIT 300") as (_, rows):
        word, neighbour = list(rows)[-1]
    assert neighbour == sample.similar(word, 1)[0].word
    query = "SELECT neighbours(NULL), neighbours('the'), neighbours('zqxj', 3), json_array_length(neighbours('lion'))"
    assert sample.sql(query) == [(None, "[]", "[]", 10)]


@pytest.mark.parametrize(
    ("arguments", "message"), [("'lion', 0", "1 or more"), ("3, 'lion'", "text and an integer"), ("'lion &'", "syntax")]
)
def test_neighbours_reports_its_own_error(sample, arguments, message):
    with pytest.raises(QueryError, match=message):
        sample.sql(f"SELECT neighbours({arguments})")


def test_the_view_and_the_functions_agree_with_python(index):
    index.fit(clusters=300)  # ids that need both bytes
    apple, pear = index.fingerprint("apple"), index.fingerprint("pear")
    bits = index.sql("SELECT cluster_id FROM word_bits WHERE word IN ('apple', 'lion', 'river', 'bank')")
    assert {bit for (bit,) in bits} == {
        int(bit) for word in ("apple", "lion", "river", "bank") for bit in index.fingerprint(word).bits
    }
    blobs = [fingerprint.bits.astype("<u2").tobytes() for fingerprint in (apple, pear)]
    [row] = index.sql(
        "SELECT overlap(?1, ?2), cosine(?1, ?2), jaccard(?1, ?2), bit_count(?1), overlap(?1, NULL)", blobs
    )
    assert row == (apple.overlap(pear), apple.cosine(pear), apple.jaccard(pear), len(apple), None)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM words",
        "WITH x AS (SELECT 1) UPDATE words SET count = 0",
        "CREATE TEMP TABLE t (x)",
        "ATTACH '{db}' AS again",
        "VACUUM INTO '{db}.copy'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
    ],
)
def test_sql_cannot_write(index, statement):
    before = index.path.read_bytes()
    with pytest.raises(QueryError, match="read-only"):
        index.sql(statement.format(db=index.path))
    index.close()
    assert index.path.read_bytes() == before
    assert list(index.path.parent.iterdir()) == [index.path]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "empty"),
        ("SELECT x FROM words", "no such column"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("SELECT overlap('a', 1)", "bits"),
    ],
)
def test_an_invalid_query_raises_an_error_with_its_cause(sample, query, message):
    with pytest.raises(QueryError, match=message):
        sample.sql(query)


@pytest.mark.parametrize(
    ("definition", "row", "condition"),
    [
        ("fts5(x)", "'Otters swim.'", "mine MATCH 'otters'"),
        ("fts4(x)", "'Otters swim.'", "mine MATCH 'otters'"),
        ("rtree(x, low, high)", "1, 2, 3", "low < 5"),
    ],
)
def test_a_users_virtual_table_can_be_read_but_not_written(index, definition, row, condition):
    with closing(sqlite3.connect(index.path)) as plain_connection:
        plain_connection.executescript(f"CREATE VIRTUAL TABLE mine USING {definition}; INSERT INTO mine VALUES ({row})")
    assert index.sql(f"SELECT count(*) FROM mine WHERE {condition}") == [(1,)]
    with pytest.raises(QueryError, match="read-only"):
        index.sql("DELETE FROM mine")
    assert index.sql("SELECT count(*) FROM mine") == [(1,)]


def test_a_snapshot_covers_sql_and_outlives_a_refused_statement(index):
    query = "SELECT count(*) FROM articles"
    with index.snapshot(), index.sql_rows("SELECT word, bit_count(bits) FROM words, fingerprints") as (_, rows):
        [(before,)], first = index.sql(query), next(rows)
        Index(index.path).add(["An otter."])
        for statement in ("COMMIT", "DELETE FROM articles", "SAVEPOINT mine"):
            with pytest.raises(QueryError, match="read-only"):
                index.sql(statement)
        assert index.sql(query) == [(before,)] == [(index.status().articles,)]
        assert len(list(islice(rows, 1000))) == 1000 and first[1] > 0
    assert index.sql(query) == [(before + 1,)]


def test_a_result_converts_to_a_dataframe_with_column_names_and_is_still_a_list_of_tuples(sample):
    result = sample.sql('SELECT word, count(*), 1 AS "class", 2 AS word FROM words GROUP BY word LIMIT 3')
    names = ["word", "count(*)", "class", "word"]
    for candidate in (result, pickle.loads(pickle.dumps(result))):
        assert list(pandas.DataFrame(candidate).columns) == candidate.columns == names
        assert list(pandas.DataFrame(candidate[1:]).columns) == names
    tuples = [tuple(row) for row in result]
    assert (result, repr(result), json.dumps(result)) == (tuples, repr(tuples), json.dumps(tuples))


@pytest.mark.parametrize(
    ("condition", "parameters", "expected"),
    [
        ("word = 'Apple'", (), ["stored as 'apple'"]),
        ("w.word=='New York' -- word = 'Lion'", (), ["stored as 'new york'"]),
        ("word IN ('lion', 'Apple', 'The') AND stem != 'Pear'", (), ["stored as 'apple'", "stop word"]),
        ("count > ? AND word = ?", (0, "APPLE"), ["stored as 'apple'"]),
        ("word = :typed", {"typed": "Apple"}, ["stored as 'apple'"]),
        ("word = 'apple' OR word = 'zzzz' OR stem = 'Apple' OR word = 'Apple' COLLATE NOCASE", (), []),
    ],
)
def test_a_word_that_is_stored_in_another_spelling_gets_a_hint(sample_db, condition, parameters, expected):
    with SnapshotManager(Database(sample_db)).open_snapshot() as snapshot:
        notes = build_sql_hints(snapshot, f"SELECT count(*) FROM words w WHERE {condition}", parameters)
    assert len(notes) == len(expected) and all(fragment in note for fragment, note in zip(expected, notes, strict=True))
