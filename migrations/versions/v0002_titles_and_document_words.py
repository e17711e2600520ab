"""Searchable titles, each profile's counts, the view `document_words`, and a fixed plan for `word_postings`."""

import sqlite3
from typing import cast

import sqlalchemy as sa
from alembic import op

from sdrindex.loading import frozen
from sdrindex.store.tables import titles

revision = "2"
down_revision = "1"

# instr() of a one-byte blob in this is the byte's value, and 0 where it is absent.
_BYTES = f"X'{bytes(range(1, 256)).hex()}'"

# CROSS JOIN fixes the order. Left to itself, SQLite answers a filter on articles by trying every word in each of
# their paragraphs. The range is implied by the join, and lets a filter on article_id skip to its postings.
_WORD_POSTINGS = """CREATE VIEW word_postings AS
    SELECT w.word, p.doc_id, p.count, a.id AS article_id, a.title, a.collection, s.cluster_id
    FROM words w
    CROSS JOIN postings p ON p.word_id = w.id
    CROSS JOIN documents d INDEXED BY _ix_documents_owner ON d.id = p.doc_id
    JOIN articles a ON a.id = +d.article_id
        AND p.doc_id BETWEEN (SELECT min(id) FROM documents WHERE article_id = a.id)
        AND (SELECT max(id) FROM documents WHERE article_id = a.id)
    LEFT JOIN assignments s ON s.doc_id = p.doc_id"""

# The postings of a paragraph, without a second copy of them all: its stored tokens (LEB128) say which words to look
# up, and it may also hold any phrase that starts with one of them or with a stop word. The unary pluses keep SQLite
# from decoding the tokens once for each word.
_DOCUMENT_WORDS = f"""CREATE VIEW IF NOT EXISTS document_words AS
    SELECT d.id AS doc_id, d.article_id, a.title, w.word, p.count
    FROM articles a
    JOIN documents d ON d.article_id = a.id
    JOIN _tokens t ON t.doc_id = d.id
    CROSS JOIN postings p ON p.doc_id = d.id AND p.word_id IN (
        WITH RECURSIVE step(at, byte, low, shift) AS (
            SELECT 1, instr({_BYTES}, substr(t.ids, 1, 1)), 0, 0
            UNION ALL
            SELECT at + 1, instr({_BYTES}, substr(t.ids, at + 1, 1)),
                iif(byte > 127, low + ((byte & 127) << shift), 0), iif(byte > 127, shift + 7, 0)
            FROM step WHERE at < length(t.ids)
        )
        SELECT term.id FROM (SELECT DISTINCT low + (byte << shift) AS id FROM step WHERE byte < 128) token
        CROSS JOIN words head ON head.id = token.id
        CROSS JOIN words term ON term.word >= head.word AND term.word < head.word || '!'
        UNION ALL
        SELECT value FROM json_each((
            SELECT json_group_array(id) FROM words
            WHERE is_phrase AND substr(word, 1, instr(word, ' ') - 1) NOT IN (SELECT word FROM words)
        ))
    )
    JOIN words w ON w.id = +p.word_id AND p.word_id = +w.id"""

_PROFILE_COUNTS = """UPDATE _profiles SET count = w.count, family_count = iif(?, (
        SELECT sum(form.count) FROM words form JOIN fingerprints f ON f.word_id = form.id WHERE form.stem = w.stem
    ), w.count)
    FROM words w WHERE w.id = word_id"""


def upgrade() -> None:
    op.create_table(
        "_title_stems",
        sa.Column("stem", sa.Text, primary_key=True),
        sa.Column("article_id", sa.Integer, primary_key=True),
        sa.Column("count", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    # A leading underscore keeps these clear of the names of users' own indexes.
    op.create_index("_ix_articles_title", "articles", ["title"], sqlite_where=sa.text("title IS NOT NULL"))
    op.create_index("_ix_documents_owner", "documents", ["id", "article_id"])
    op.create_index("_ix_words_phrases", "words", ["word"], sqlite_where=sa.text("is_phrase"))
    for name in ("count", "family_count"):
        op.add_column("_profiles", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    op.create_index("_ix_profiles_counts", "_profiles", ["word_id", "count"])

    connection = cast(sqlite3.Connection, op.get_bind().connection.driver_connection)
    users = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND lower(tbl_name) = 'word_postings'"
    triggers = [definition for (definition,) in connection.execute(users)]
    for statement in ("DROP VIEW IF EXISTS word_postings", _WORD_POSTINGS, _DOCUMENT_WORDS, *triggers):
        connection.execute(statement)
    if map_ := frozen.stored_map(connection):
        connection.execute(_PROFILE_COUNTS, (map_.settings.method == "profile",))
    titled = connection.execute("SELECT id, title FROM articles WHERE typeof(title) = 'text'").fetchall()
    if titled:  # their stems must be those of the tokeniser that will search them, so this much is today's code
        rows = titles.rows_of(frozen.stored_tokeniser(connection), titled)
        connection.executemany("INSERT INTO _title_stems VALUES (?, ?, ?)", rows)
