"""The checks of `verify` that need only SQL. Each yields one message per problem."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection

_COLUMN_TYPES: dict[str, dict[str, tuple[str, ...]]] = {  # the first column of a table identifies a row in messages
    "articles": {"integer": ("id",), "text": ("collection", "key", "source")},
    "documents": {"integer": ("id", "article_id", "position"), "text": ("text",)},
    "words": {"integer": ("id", "count", "doc_count", "is_phrase", "stale"), "text": ("word", "stem")},
    "postings": {"integer": ("word_id", "doc_id", "count")},
    "clusters": {"integer": ("id", "row", "col"), "text": ("label",)},
    "assignments": {"integer": ("doc_id", "cluster_id"), "real": ("closeness",)},
    "fingerprints": {"integer": ("word_id",), "blob": ("bits",)},
}
_CONSISTENCY_QUERIES = (
    """SELECT 'documents: paragraph ' || id || ' belongs to no article' FROM documents
        WHERE article_id NOT IN (SELECT id FROM articles)""",
    """SELECT 'documents: paragraph ' || doc_id || ' is missing' FROM _tokens
        WHERE doc_id NOT IN (SELECT id FROM documents)""",
    """SELECT 'documents: paragraph ' || id || ' was never indexed' FROM documents
        WHERE id NOT IN (SELECT doc_id FROM _tokens)""",
    """SELECT 'documents: the paragraphs of article ' || article_id || ' are not numbered 0, 1, 2, ...'
        FROM documents GROUP BY article_id
        HAVING min(position) != 0 OR max(position) + 1 != count(*) OR count(DISTINCT position) != count(*)""",
    """SELECT 'words: word ' || quote(word) || ' has the id ' || id || ', is_phrase ' || is_phrase || ' and stale '
        || stale FROM words WHERE id < 1 OR is_phrase != (instr(word, ' ') > 0) OR stale NOT IN (0, 1)""",
    """SELECT 'assignments: paragraph ' || doc_id || ' or cluster ' || cluster_id || ' does not exist' FROM assignments
        WHERE doc_id NOT IN (SELECT id FROM documents) OR cluster_id NOT IN (SELECT id FROM clusters)""",
    """SELECT 'fingerprints: word ' || quote(w.word) || ' (id ' || f.word_id || ') has bits that no rebuild wrote'
        FROM fingerprints f LEFT JOIN words w ON w.id = f.word_id LEFT JOIN _profiles p ON p.word_id = f.word_id
        WHERE w.id IS NULL OR length(f.bits) IS NOT 2 * p.bit_count""",
    """SELECT 'fingerprints: word ' || quote(w.word) || ' (id ' || p.word_id || ') has lost its row'
        FROM _profiles p LEFT JOIN words w ON w.id = p.word_id
        WHERE p.word_id NOT IN (SELECT word_id FROM fingerprints)""",
    """SELECT 'map: the table has ' || row_count || ' rows' FROM (SELECT count(*) AS row_count FROM map)
        WHERE row_count != EXISTS (SELECT * FROM _map_parts)""",
)


def find_file_problems(connection: Connection) -> Iterator[str]:
    """Yield the page-level faults that `PRAGMA quick_check` reports."""
    return (f"file: {line}" for (line,) in connection.execute("PRAGMA quick_check") if line != "ok")


def find_type_problems(connection: Connection, limit: int) -> Iterator[str]:
    """Yield the values of the wrong storage class, which SQLite allows, in up to `limit` rows per public table."""
    for table, columns_by_type in _COLUMN_TYPES.items():
        types = {column: expected for expected, columns in columns_by_type.items() for column in columns}
        mismatch = " OR ".join(f"typeof({column}) != '{expected}'" for column, expected in types.items())
        key_column, select = next(iter(types)), ", ".join(f"typeof({column})" for column in types)
        query = f"SELECT {key_column}, {select} FROM {table} WHERE {mismatch} LIMIT {limit}"
        for key, *actual_types in connection.execute(query):
            for (column, expected), actual in zip(types.items(), actual_types, strict=True):
                if actual != expected:
                    yield f"{table}: the row with {key_column} {key!r} has {actual} in {column}, not {expected}"


def find_row_problems(connection: Connection, limit: int) -> Iterator[str]:
    """Yield up to `limit` violations of each consistency rule, such as an orphaned or missing row."""
    for query in _CONSISTENCY_QUERIES:
        yield from (problem for (problem,) in connection.execute(f"{query} LIMIT {limit}").fetchall())


def find_grid_problems(connection: Connection, positions: Sequence[int], grid_width: int) -> Iterator[str]:
    """Yield a problem unless `clusters` has exactly one row for each of `positions`, in rows of `grid_width` cells."""
    expected = [(cluster_id, *divmod(position, grid_width)) for cluster_id, position in enumerate(positions)]
    if connection.execute("SELECT id, row, col FROM clusters ORDER BY id").fetchall() != expected:
        yield f"clusters: the rows are not the map's {len(positions)} clusters"
