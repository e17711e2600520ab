"""The tables and views of an index. docs/sql.md describes the public ones."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

# instr() of a one-byte blob in this is the byte's value, and 0 where it is absent.
_BYTES = f"X'{bytes(range(1, 256)).hex()}'"


def _key(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Integer, primary_key=True)


def _columns(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def upgrade() -> None:
    integer, text, blob = sa.Integer, sa.Text, sa.LargeBinary
    op.create_table(
        "articles",
        _key("id"),
        *_columns(collection=text, key=text, source=text),
        *(sa.Column(name, text) for name in ("title", "url", "meta")),
        *_columns(digest=text),
        sa.UniqueConstraint("collection", "key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "documents",
        _key("id"),
        sa.Column("article_id", integer, sa.ForeignKey("articles.id"), nullable=False, index=True),
        *_columns(position=integer, text=text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "words",
        _key("id"),
        sa.Column("word", text, nullable=False, unique=True),
        sa.Column("stem", text, nullable=False, index=True),
        *_columns(count=integer, doc_count=integer, is_phrase=integer, stale=integer),
    )
    op.create_index("ix_words_stale", "words", ["stale"], sqlite_where=sa.text("stale"))
    op.create_table("postings", _key("word_id"), _key("doc_id"), *_columns(count=integer), sqlite_with_rowid=False)
    op.create_table("clusters", _key("id"), *_columns(row=integer, col=integer, label=text))
    op.create_table("assignments", _key("doc_id"), *_columns(cluster_id=integer, closeness=sa.Float))
    op.create_index("ix_assignments_cluster_id", "assignments", ["cluster_id", "closeness"])
    op.create_table("fingerprints", _key("word_id"), *_columns(bits=blob))
    op.create_table("map", sa.Column("id", text, primary_key=True), *_columns(fitted_at=text, provisional=integer))

    # Private tables. The modules of sdrindex.store that use them give their formats.
    op.create_table("_state", sa.Column("name", text, primary_key=True), *_columns(value=text))
    op.create_table(
        "_map_parts", sa.Column("name", text, primary_key=True), *_columns(dtype=text, shape=text, data=blob)
    )
    op.create_table("_tokens", _key("doc_id"), *_columns(length=integer, digest=integer, size=integer, ids=blob))
    op.create_table(
        "_tallies",
        _key("id"),
        sa.Column("word_id", integer, nullable=False, index=True),
        *_columns(counts=blob),
    )
    op.create_table("_profiles", _key("word_id"), *_columns(bit_count=integer, vector=blob))
    op.create_table("_bit_words", _key("cluster_id"), *_columns(words=blob))
    op.create_table("_bit_edits", _key("cluster_id"), *_columns(edits=blob))
    op.create_table("_flipped", *_columns(word=text, bits=blob))

    op.execute(
        """CREATE VIEW word_postings AS
        SELECT w.word, p.doc_id, p.count, d.article_id, a.title, a.collection, s.cluster_id
        FROM words w
        JOIN postings p ON p.word_id = w.id
        JOIN documents d ON d.id = p.doc_id
        JOIN articles a ON a.id = d.article_id
        LEFT JOIN assignments s ON s.doc_id = p.doc_id"""
    )
    # Cluster ids count up from 0, so they serve as the positions in a fingerprint.
    op.execute(
        f"""CREATE VIEW word_bits AS
        SELECT w.word,
               instr({_BYTES}, substr(f.bits, 2 * place.id + 1, 1))
               + 256 * instr({_BYTES}, substr(f.bits, 2 * place.id + 2, 1)) AS cluster_id
        FROM words w
        JOIN fingerprints f ON f.word_id = w.id
        CROSS JOIN clusters place ON place.id < length(f.bits) / 2"""
    )
