"""SQLAlchemy declarations of the tables and views of an index, and the runner of the migrations that create them.

docs/sql.md describes the public tables. The module that reads a private table documents the format of its blobs.
"""

import sqlite3
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Float, ForeignKey, Index, Integer, LargeBinary, MetaData, Table, Text, UniqueConstraint

MIGRATIONS_DIRECTORY = Path(str(import_module("sdrindex.migrations").__file__)).parent

metadata = MetaData()
views = MetaData()  # separate, so that metadata.create_all does not create them as tables


def _declare_key(name: str, column_type: Any = Integer) -> Column[Any]:
    return Column(name, column_type, primary_key=True)


def _declare_required(**column_types: Any) -> list[Column[Any]]:
    return [Column(name, column_type, nullable=False) for name, column_type in column_types.items()]


def _declare_nullable(**column_types: Any) -> list[Column[Any]]:
    return [Column(name, column_type) for name, column_type in column_types.items()]


articles = Table(
    "articles",
    metadata,
    _declare_key("id"),
    *_declare_required(collection=Text, key=Text, source=Text),
    *_declare_nullable(title=Text, url=Text, meta=Text),
    *_declare_required(digest=Text),
    UniqueConstraint("collection", "key"),
    Index("_ix_articles_title", "title", sqlite_where=sa.text("title IS NOT NULL")),
    Index("_ix_articles_digest", "digest", sqlite_where=sa.text("length(key) >= 32 AND key != source")),
    Index("_ix_articles_source", "source", "collection", sqlite_where=sa.text("length(key) >= 32 AND key != source")),
    sqlite_autoincrement=True,
)
documents = Table(
    "documents",
    metadata,
    _declare_key("id"),
    Column("article_id", Integer, ForeignKey("articles.id"), nullable=False, index=True),
    *_declare_required(position=Integer, text=Text),
    Index("_ix_documents_owner", "id", "article_id"),
    sqlite_autoincrement=True,
)
words = Table(
    "words",
    metadata,
    _declare_key("id"),
    Column("word", Text, nullable=False, unique=True),
    Column("stem", Text, nullable=False, index=True),
    *_declare_required(count=Integer, doc_count=Integer, is_phrase=Integer, stale=Integer),
    Index("ix_words_stale", "stale", sqlite_where=sa.text("stale")),
    Index("_ix_words_phrases", "word", sqlite_where=sa.text("is_phrase")),
)
postings = Table(
    "postings",
    metadata,
    _declare_key("word_id"),
    _declare_key("doc_id"),
    *_declare_required(count=Integer),
    sqlite_with_rowid=False,
)
clusters = Table("clusters", metadata, _declare_key("id"), *_declare_required(row=Integer, col=Integer, label=Text))
assignments = Table(
    "assignments",
    metadata,
    _declare_key("doc_id"),
    *_declare_required(cluster_id=Integer, closeness=Float),
    Index("ix_assignments_cluster_id", "cluster_id", "closeness"),
)
fingerprints = Table("fingerprints", metadata, _declare_key("word_id"), *_declare_required(bits=LargeBinary))
map = Table("map", metadata, _declare_key("id", Text), *_declare_required(fitted_at=Text, provisional=Integer))
map_history = Table(
    "map_history",
    metadata,
    _declare_key("id", Text),
    *_declare_nullable(parent_id=Text),
    *_declare_required(cluster_count=Integer, fitted_at=Text),
)

word_postings = Table(
    "word_postings",
    views,
    *_declare_required(word=Text, doc_id=Integer, count=Integer, article_id=Integer),
    *_declare_nullable(title=Text, collection=Text, cluster_id=Integer),
)
document_words = Table(
    "document_words",
    views,
    *_declare_required(doc_id=Integer, article_id=Integer),
    *_declare_nullable(title=Text),
    *_declare_required(word=Text, count=Integer),
)
word_bits = Table("word_bits", views, *_declare_required(word=Text, cluster_id=Integer))

# Private: these may change in any release.
state = Table("_state", metadata, _declare_key("name", Text), *_declare_required(value=Text))
map_parts = Table(
    "_map_parts",
    metadata,
    _declare_key("name", Text),
    *_declare_required(dtype=Text, shape=Text, data=LargeBinary),
)
tokens = Table(
    "_tokens",
    metadata,
    _declare_key("doc_id"),
    *_declare_required(length=Integer, digest=Integer, size=Integer, ids=LargeBinary),
)
title_stems = Table(
    "_title_stems",
    metadata,
    _declare_key("stem", Text),
    _declare_key("article_id"),
    *_declare_required(count=Integer),
    sqlite_with_rowid=False,
)
cooccurrence_counts = Table(
    "_tallies",
    metadata,
    _declare_key("id"),
    Column("word_id", Integer, nullable=False, index=True),
    *_declare_required(counts=LargeBinary),
)
context_sums = Table(
    "_context_sums", metadata, _declare_key("word_id"), *_declare_required(blob_count=Integer, record=LargeBinary)
)
profiles = Table(
    "_profiles",
    metadata,
    _declare_key("word_id"),
    *_declare_required(bit_count=Integer, vector=LargeBinary),
    *(Column(name, Integer, nullable=False, server_default="0") for name in ("count", "family_count")),
)
profile_hashes = Table(
    "_profile_hashes",
    metadata,
    _declare_key("block_id"),
    *_declare_required(word_ids=LargeBinary, counts=LargeBinary, hashes=LargeBinary),
)
flipped_bits = Table("_flipped", metadata, *_declare_required(word=Text, bits=LargeBinary))


def list_revisions() -> list[str]:
    """Return every format version that this release has a migration for, newest first."""
    from alembic.script import ScriptDirectory

    return [script.revision for script in ScriptDirectory(str(MIGRATIONS_DIRECTORY)).walk_revisions()]


def upgrade_schema(connection: sqlite3.Connection) -> None:
    """Run the missing migrations in one transaction on `connection`, which must be in autocommit mode."""
    from alembic import command, config

    engine = sa.create_engine("sqlite://", creator=lambda: connection, poolclass=sa.StaticPool)
    # sqlite3 does not begin a transaction before DDL.
    sa.event.listen(engine, "begin", lambda bind: bind.exec_driver_sql("BEGIN IMMEDIATE"))
    settings = config.Config()
    settings.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    try:
        with engine.begin() as settings.attributes["connection"]:
            command.upgrade(settings, "head")
    except sa.exc.DBAPIError as error:
        raise (error.orig or error) from None
