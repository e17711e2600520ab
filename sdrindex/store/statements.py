"""The ordinary writes, in SQLAlchemy Core, on the writer's own sqlite3 connection and inside its transaction.

Bulk loads and the reads that queries share use sqlite3 directly, so that a query need not import SQLAlchemy.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any, cast

import numpy as np
import sqlalchemy as sa
from sqlalchemy import ColumnElement, delete, func, insert, select, update

from sdrindex.model.map import FittedMap
from sdrindex.store import schema
from sdrindex.store.bulk import RowIds, check_changed_count, encode_json_array, execute_values, has_triggers
from sdrindex.store.schema import articles, cooccurrence_counts, documents, flipped_bits, postings, profiles, words

_MAP_TABLES = schema.map, schema.map_history, schema.map_parts, schema.clusters
_MAP_DEPENDENT_TABLES = (
    *(schema.assignments, cooccurrence_counts, schema.context_sums),
    *(schema.fingerprints, profiles, schema.profile_hashes),
)

# It opens no connection: all writers share its dialect and its cache of compiled statements.
_ENGINE = sa.create_engine("sqlite://", poolclass=sa.NullPool, skip_autocommit_rollback=True)
# On Ctrl-C SQLAlchemy would close the connection, which `write_transaction` still has to roll back.
sa.event.listen(_ENGINE, "handle_error", lambda context: setattr(context, "is_disconnect", False))


def _execute_statement(connection: Connection, statement: sa.Executable) -> sa.CursorResult[Any]:
    """Execute `statement` on a SQLAlchemy connection that wraps the writer's `connection`, in its transaction."""
    pool = sa.StaticPool(lambda: cast(Any, connection), reset_on_return=None)
    with sa.Connection(_ENGINE, pool.connect()) as wrapper:
        return wrapper.execute(statement)


def _build_in_clause(column: ColumnElement[int], ids: RowIds) -> ColumnElement[bool]:
    """Return `column IN ids`, with any number of `ids` bound as one parameter."""
    return column.in_(select(func.json_each(encode_json_array(ids)).table_valued("value").c.value))


def clear_tables(connection: Connection, *tables: sa.Table) -> None:
    """Delete every row of `tables`."""
    for table in tables:
        _execute_statement(connection, delete(table))


def delete_rows(connection: Connection, ids: RowIds, *key_columns: ColumnElement[int]) -> None:
    """From the table of each of `key_columns`, delete the rows where that column is in `ids`."""
    for column in key_columns if len(ids) else ():
        condition = _build_in_clause(column, ids)
        deleted_count = _execute_statement(connection, delete(column.table).where(condition)).rowcount
        if has_triggers(connection, table := column.table.name):
            remaining_count = _execute_statement(connection, select(func.count()).where(condition)).scalar_one()
            check_changed_count(table, deleted_count, deleted_count + remaining_count)


def set_document_positions(connection: Connection, moves: Sequence[tuple[int, int]]) -> None:
    """Update `documents.position` from the (document id, new position) pairs in `moves`."""
    if moves:
        pair = func.json_each(encode_json_array(moves)).table_valued("value").c.value
        doc_id, position = (func.json_extract(pair, path) for path in ("$[0]", "$[1]"))
        _execute_statement(connection, update(documents).where(documents.c.id == doc_id).values(position=position))


def repair_documents(connection: Connection) -> None:
    """Delete documents that have no article, cast every text to TEXT, and renumber each article's positions from 0."""
    text, position = documents.c.text, documents.c.position
    _execute_statement(connection, delete(documents).where(documents.c.article_id.not_in(select(articles.c.id))))
    _execute_statement(
        connection, update(documents).where(func.typeof(text) != "text").values(text=sa.cast(text, sa.Text))
    )
    rank = func.row_number().over(partition_by=documents.c.article_id, order_by=(position, documents.c.id)) - 1
    expected = select(documents.c.id, rank.label("rank")).subquery()
    misnumbered = update(documents).where(documents.c.id == expected.c.id, position != expected.c.rank)
    _execute_statement(connection, misnumbered.values(position=expected.c.rank))


def set_article_digest(connection: Connection, article_id: int, digest: str) -> None:
    """Store `digest` as the hash of the paragraphs of `article_id`."""
    _execute_statement(connection, update(articles).where(articles.c.id == article_id).values(digest=digest))


def mark_stem_groups_stale(connection: Connection, word_ids: RowIds, min_count: int) -> None:
    """Mark stale each word that shares a stem with one of `word_ids`, if both have `min_count` occurrences."""
    changed = words.alias()
    stems = select(changed.c.stem).where(_build_in_clause(changed.c.id, word_ids), changed.c.count >= min_count)
    conditions = words.c.stale == 0, words.c.count >= min_count, words.c.stem.in_(stems)
    _execute_statement(connection, update(words).where(*conditions).values(stale=1))


def mark_all_stale(connection: Connection) -> None:
    """Mark every word stale, so that the next rebuild recomputes its fingerprint."""
    _execute_statement(connection, update(words).where(words.c.stale == 0).values(stale=1))


def clear_stale_flags(connection: Connection) -> int:
    """Mark every word as up to date, and return how many were stale."""
    # SQLite uses the partial index for `WHERE stale`, but not for `WHERE stale = 1`.
    return _execute_statement(connection, update(words).where(sa.literal_column("stale")).values(stale=0)).rowcount


def delete_unused_words(connection: Connection, word_ids: RowIds) -> None:
    """Delete those of `word_ids` whose count is 0, with their co-occurrence counts, unless they have a fingerprint."""
    word = words.alias().c
    unused = select(word.id).where(
        _build_in_clause(word.id, word_ids), word.count == 0, word.id.not_in(select(profiles.c.word_id))
    )
    for column in (cooccurrence_counts.c.word_id, schema.context_sums.c.word_id, words.c.id):
        _execute_statement(connection, delete(column.table).where(column.in_(unused)))


def delete_phrases(connection: Connection) -> None:
    """Delete all phrases with their postings, and all words whose count is 0."""
    phrase_ids = select(words.c.id).where(sa.literal_column("is_phrase"))
    _execute_statement(connection, delete(postings).where(postings.c.word_id.in_(phrase_ids)))
    _execute_statement(connection, delete(words).where((words.c.is_phrase == 1) | (words.c.count == 0)))


def prune_flipped_bits(connection: Connection) -> None:
    """Delete the last rebuild's change records of the words that are no longer stored."""
    _execute_statement(connection, delete(flipped_bits).where(flipped_bits.c.word.not_in(select(words.c.word))))


def clear_map(connection: Connection) -> None:
    """Delete the map, and the assignments, co-occurrence counts and fingerprints that were computed under it."""
    clear_tables(connection, *_MAP_TABLES, *_MAP_DEPENDENT_TABLES)


def save_map(connection: Connection, arrays: Mapping[str, np.ndarray], fit_times: Mapping[str, str]) -> FittedMap:
    """Replace the stored map, its history and its clusters with those of `arrays`, and return that map.

    `fit_times` says when maps of its line were fitted. One that it lacks was fitted now.
    """
    map_, now = FittedMap.from_arrays(arrays), datetime.now(UTC).isoformat(timespec="seconds")
    clear_tables(connection, *_MAP_TABLES)
    _execute_statement(connection, insert(schema.map).values(id=map_.id, fitted_at=now, provisional=False))
    line = map_.ancestors | {map_.id: map_.cluster_count}
    history = list(line), [None, *map_.ancestors], list(line.values()), [fit_times.get(id_, now) for id_ in line]
    execute_values(connection, "INSERT INTO map_history {}", *history)
    for name, array in arrays.items():
        statement = insert(schema.map_parts).values(name=name, dtype=array.dtype.str, shape=json.dumps(array.shape))
        # The blob is written in place, because a bound value would be copied twice.
        rowid = _execute_statement(connection, statement.values(data=func.zeroblob(array.nbytes))).lastrowid
        with connection.blobopen(schema.map_parts.name, "data", rowid) as blob:
            blob.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    cluster_ids = np.arange(map_.cluster_count)
    rows, columns = np.divmod(map_.positions, map_.grid_width)
    execute_values(connection, "INSERT INTO clusters {}", cluster_ids, rows, columns, map_.load_json("labels"))
    return map_
