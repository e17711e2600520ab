"""The tables `articles` and `documents`, and `_title_stems`, which makes titles searchable apart from paragraphs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdrindex.arrays import RaggedArray
from sdrindex.store.bulk import (
    RowIds,
    execute_query,
    execute_values,
    insert_rows,
    save_rows,
    select_columns,
    select_int_columns,
)

if TYPE_CHECKING:
    from sdrindex.text.tokeniser import Tokeniser

type ArticleTitles = Iterable[tuple[int, str | None]]  # (article id, title)

ARTICLE_COLUMNS = ("id", "key", "title", "collection", "source", "url", "meta")
FIELD_CONVENTIONS_KEY = "field_conventions"  # in `_state`: {lower-case field name: {convention: whether it holds}}
_TITLE_STEM_BATCH_SIZE = 100_000
_STEM_CACHE_SIZE = 1 << 16
_DOCUMENTS_BY_ID = "FROM json_each(?) j CROSS JOIN documents d ON d.id = j.value"
_DOCUMENTS_BY_ARTICLE = """FROM json_each(?) j
    CROSS JOIN documents d INDEXED BY ix_documents_article_id ON d.article_id = j.value"""
# An integer over 64 bits is read as text, because json_each would round it.
_FIELD_VALUE = "iif(j.type = 'integer' AND typeof(j.value) = 'real', a.meta -> j.fullkey, j.value)"
_JOIN_ARTICLES = "CROSS JOIN articles a ON a.id = d.article_id"
_HAS_HASH_KEY = "length(a.key) >= 32 AND a.key != a.source"  # the condition of two partial indexes


class ArticleRow(NamedTuple):
    """A row of `articles`, without its collection."""

    id: int
    key: str
    source: str
    title: str | None
    url: str | None
    meta: str | None  # a JSON object of the article's fields
    digest: str  # hash of the paragraphs


class DocumentRow(NamedTuple):
    """A document's text, with the title and collection of its article."""

    doc_id: int
    article_id: int
    title: str | None
    collection: str
    text: str


class ArticleNames(NamedTuple):
    """The identifying columns of several articles, as parallel lists."""

    keys: list[str]
    titles: list[str | None]
    collections: list[str]


class DocumentFeatures(NamedTuple):
    """The ranking features of several documents, as parallel int64 arrays."""

    article_ids: np.ndarray
    positions: np.ndarray  # within the article
    token_counts: np.ndarray
    digests: np.ndarray  # hashes of the texts


_ROW_COLUMNS = ",".join(f"a.{name}" for name in ArticleRow._fields)


def get_next_id(connection: Connection, table: str) -> int:
    """Return the next AUTOINCREMENT id of `table`, which is "articles" or "documents"."""
    row = connection.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
    return 1 + (row[0] if row else 0)


def save_articles(connection: Connection, collection: str, rows: Sequence[ArticleRow]) -> None:
    """Update the articles that have the ids of `rows`, and insert the other `rows` into `collection`."""
    if rows:
        names = ",".join([*ArticleRow._fields, "collection"])
        save_rows(connection, "articles", names, *zip(*rows, strict=True), [collection] * len(rows))


def get_articles_by_key(connection: Connection, collection: str, keys: Sequence[str]) -> dict[str, ArticleRow]:
    """Return {key: row} for those of `keys` that exist in `collection`."""
    clauses = "FROM json_each(?) j CROSS JOIN articles a ON a.collection = ? AND a.key = j.value"
    rows = map(ArticleRow, *select_columns(connection, _ROW_COLUMNS, clauses, keys, collection), strict=True)
    return {row.key: row for row in rows}


def get_articles_by_hash(connection: Connection, collection: str, hashes: Sequence[str]) -> list[ArticleRow]:
    """Return the articles of `collection` whose key is one of `hashes`, with or without an occurrence number."""
    clauses = """FROM json_each(?) j CROSS JOIN articles a
        ON a.collection = ? AND a.key >= j.value AND a.key < j.value || '.'"""
    return list(map(ArticleRow, *select_columns(connection, _ROW_COLUMNS, clauses, hashes, collection), strict=True))


def get_hashed_articles_by_digest(connection: Connection, collection: str, digests: Sequence[str]) -> list[ArticleRow]:
    """Return the articles of `collection` that have one of `digests`, and a key that may be a hash."""
    clauses = f"""FROM json_each(?) j CROSS JOIN articles a INDEXED BY _ix_articles_digest
        ON a.digest = j.value AND a.collection = ? AND {_HAS_HASH_KEY}"""
    return list(map(ArticleRow, *select_columns(connection, _ROW_COLUMNS, clauses, digests, collection), strict=True))


def count_hashed_articles(connection: Connection, collection: str, source: str, limit: int) -> int:
    """Count, up to `limit`, the articles of `collection` from `source` whose key may be a hash."""
    query = f"""SELECT count(*) FROM (SELECT 1 FROM articles a INDEXED BY _ix_articles_source
        WHERE source = ? AND collection = ? AND {_HAS_HASH_KEY} LIMIT ?)"""
    return int(connection.execute(query, (source, collection, limit)).fetchone()[0])


def find_shared_values(connection: Connection, collection: str, column: str, values: Sequence[str]) -> set[str]:
    """Return those of `values` that several articles of `collection` have in `column`, "title" or "url"."""
    query = f"""SELECT {column} FROM articles WHERE +collection = ? AND {column} IN (SELECT value FROM json_each(?))
        GROUP BY 1 HAVING count(*) > 1"""
    return {value for (value,) in execute_query(connection, query, collection, values)} if values else set()


def find_articles_with_key(connection: Connection, key: str) -> list[tuple[int, str, str, str | None]]:
    """Return (id, collection, key, title) of the article with `key` in each collection that has one."""
    query = """SELECT id, collection, key, title FROM articles
        WHERE collection IN (SELECT DISTINCT collection FROM articles) AND key = ? ORDER BY collection"""
    return connection.execute(query, (key,)).fetchall()


def iter_collection_articles(connection: Connection, collection: str) -> Iterator[ArticleRow]:
    """Iterate over the articles of `collection`, by ascending id."""
    query = f"SELECT {_ROW_COLUMNS} FROM articles a NOT INDEXED WHERE collection = ? ORDER BY id"
    return map(ArticleRow._make, connection.execute(query, (collection,)))


def iter_whole_file_articles(connection: Connection, collection: str) -> Iterator[ArticleRow]:
    """Iterate over the articles of `collection` whose key is their source path, because each is one whole file."""
    query = f"SELECT {_ROW_COLUMNS} FROM articles a WHERE collection = ? AND key = source ORDER BY key"
    return map(ArticleRow._make, connection.execute(query, (collection,)))


def iter_article_identifiers(connection: Connection) -> Iterator[tuple[int, str, str, str, str | None]]:
    """Iterate over (id, collection, key, source, title) of every article."""
    return connection.execute("SELECT id, collection, key, source, title FROM articles ORDER BY id")


def count_articles_by_collection(connection: Connection) -> dict[str, int]:
    """Return {collection: number of articles}."""
    return dict(connection.execute("SELECT collection, count(*) FROM articles GROUP BY 1 ORDER BY 1"))


def get_article_ids(connection: Connection) -> np.ndarray:
    """Return the id of every article, ascending."""
    return np.sort(select_int_columns(connection, "id", "FROM articles")[0])


def get_collection_article_ids(connection: Connection, collection: str) -> np.ndarray:
    """Return the ids of the articles in `collection`, ascending."""
    return np.sort(select_int_columns(connection, "id", "FROM articles WHERE collection = ?", collection)[0])


def get_article_names(connection: Connection, article_ids: np.ndarray) -> ArticleNames:
    """Return the key, title and collection of each of `article_ids`."""
    clauses = "FROM json_each(?) j CROSS JOIN articles a ON a.id = j.value"
    return ArticleNames(*select_columns(connection, "a.key,a.title,a.collection", clauses, article_ids))


def get_article_details(connection: Connection, article_id: int) -> tuple[Any, ...] | None:
    """Return (key, title, collection, source, url, meta) of `article_id`, or None if it does not exist."""
    query = "SELECT key, title, collection, source, url, meta FROM articles WHERE id = ?"
    return next(connection.execute(query, (article_id,)), None)


def get_article_hashes(connection: Connection) -> np.ndarray:
    """Return the first 64 bits of every article's digest as uint64, by ascending article id."""
    (digests,) = select_columns(connection, "digest", "FROM (SELECT digest FROM articles ORDER BY id)")
    return np.array([int(digest[:16], 16) for digest in digests], np.uint64)


def get_column_values(connection: Connection, column: str) -> dict[int, Any]:
    """Return {article id: value} for `column`, which must be in `ARTICLE_COLUMNS`."""
    return dict(connection.execute(f"SELECT id, {column} FROM articles ORDER BY id"))


def get_field_names(connection: Connection) -> list[str]:
    """Return the distinct keys of all articles' `meta` objects, sorted."""
    query = "SELECT DISTINCT j.key FROM articles a, json_each(a.meta) j"
    return sorted(name for (name,) in connection.execute(query))


def get_field_values(connection: Connection, names: Sequence[str]) -> dict[int, Any]:
    """Return {article id: non-null `meta` value under any of `names`}. A list or an object is JSON text."""
    query = f"""SELECT a.id, {_FIELD_VALUE} FROM articles a NOT INDEXED, json_each(a.meta) j
        WHERE j.key IN ({",".join("?" * len(names))}) AND j.type != 'null'"""
    return dict(connection.execute(query, names))


def get_all_field_values(connection: Connection) -> dict[str, dict[int, Any]]:
    """Return {field name: {article id: non-null value}} for every key of `meta`, in one scan."""
    values_by_field: dict[str, dict[int, Any]] = defaultdict(dict)
    query = (
        f"SELECT j.key, a.id, {_FIELD_VALUE} FROM articles a NOT INDEXED, json_each(a.meta) j WHERE j.type != 'null'"
    )
    for name, article_id, value in connection.execute(query):
        values_by_field[name][article_id] = value
    return values_by_field


def insert_documents(
    connection: Connection, doc_ids: np.ndarray, article_ids: RowIds, positions: Sequence[int], texts: Sequence[str]
) -> None:
    """Insert one row of `documents` for each element of the parallel columns."""
    insert_rows(connection, "documents", "id,article_id,position,text", doc_ids, article_ids, positions, texts)


def count_documents(connection: Connection) -> int:
    """Return the number of paragraphs in the index."""
    return int(connection.execute("SELECT count(*) FROM documents").fetchone()[0])


def iter_document_texts(connection: Connection) -> Iterator[tuple[int, str]]:
    """Iterate over (id, text) of every document, by ascending id."""
    return connection.execute("SELECT id, text FROM documents ORDER BY id")


def get_document_ids(connection: Connection, article_ids: Sequence[int] | None = None) -> np.ndarray:
    """Return the ascending ids of the documents of `article_ids`, or of all documents if it is None."""
    clauses = ("FROM documents d",) if article_ids is None else (_DOCUMENTS_BY_ARTICLE, article_ids)
    return np.sort(select_int_columns(connection, "d.id", *clauses)[0])


def get_document_ids_by_article(connection: Connection, article_ids: np.ndarray) -> RaggedArray:
    """Return one row of document ids for each of `article_ids`."""
    row_indices, doc_ids = select_int_columns(connection, "j.key,d.id", _DOCUMENTS_BY_ARTICLE, article_ids)
    return RaggedArray(np.searchsorted(row_indices, np.arange(len(article_ids) + 1)), doc_ids)


def get_first_document_ids(connection: Connection, article_ids: np.ndarray) -> np.ndarray:
    """Return the id of the first paragraph of each of `article_ids` that has one."""
    clauses = """FROM (SELECT (SELECT id FROM documents WHERE article_id = j.value AND position = 0 LIMIT 1) AS id
        FROM json_each(?) j LIMIT -1) WHERE id NOT NULL"""
    return select_int_columns(connection, "id", clauses, article_ids)[0]


def get_article_paragraphs(connection: Connection, article_id: int) -> list[tuple[int, int, str]]:
    """Return (document id, position, text) of each paragraph of `article_id`, by position."""
    query = "SELECT id, position, text FROM documents WHERE article_id = ? ORDER BY position"
    return connection.execute(query, (article_id,)).fetchall()


def get_article_prefix(connection: Connection, article_id: int, max_characters: int) -> str:
    """Return the first `max_characters` of the first paragraph of `article_id`."""
    query = "SELECT substr(text, 1, ?) FROM documents WHERE article_id = ? ORDER BY position LIMIT 1"
    return str(connection.execute(query, (max_characters, article_id)).fetchone()[0])


def get_document_article_pairs(connection: Connection) -> tuple[np.ndarray, np.ndarray]:
    """Return (document ids, their article ids) of all documents, sorted by article and then by document."""
    keys = np.sort(select_int_columns(connection, "article_id << 32 | id", "FROM documents")[0])
    return keys & 0xFFFFFFFF, keys >> 32


def get_document_article_id(connection: Connection, doc_id: int) -> int | None:
    """Return the id of the article that contains `doc_id`, or None if that document does not exist."""
    row = connection.execute("SELECT article_id FROM documents WHERE id = ?", (doc_id,)).fetchone()
    return row[0] if row else None


def get_documents(connection: Connection, doc_ids: RowIds) -> list[DocumentRow]:
    """Return the text, article, title and collection of each of `doc_ids`, in that order."""
    query = f"SELECT d.id, a.id, a.title, a.collection, d.text {_DOCUMENTS_BY_ID} {_JOIN_ARTICLES}"
    return list(map(DocumentRow._make, execute_query(connection, query, doc_ids)))


def get_positioned_texts(connection: Connection, doc_ids: np.ndarray) -> list[tuple[int, int, int, str]]:
    """Return (article id, position, document id, text) of each of `doc_ids`."""
    query = f"SELECT d.article_id, d.position, d.id, d.text {_DOCUMENTS_BY_ID}"
    return execute_query(connection, query, doc_ids).fetchall()


def get_document_positions(connection: Connection, doc_ids: np.ndarray) -> np.ndarray:
    """Return the zero-based position of each of `doc_ids` within its article."""
    return select_int_columns(connection, "d.position", _DOCUMENTS_BY_ID, doc_ids)[0]


def get_document_features(connection: Connection, doc_ids: np.ndarray) -> DocumentFeatures:
    """Return the article id, position, token count and text hash of each of `doc_ids`."""
    clauses = f"{_DOCUMENTS_BY_ID} CROSS JOIN _tokens t ON t.doc_id = j.value"
    return DocumentFeatures(
        *select_int_columns(connection, "d.article_id,d.position,t.size,t.digest", clauses, doc_ids)
    )


def filter_title_only_documents(connection: Connection, doc_ids: np.ndarray) -> np.ndarray:
    """Return those of `doc_ids` whose text equals their article's title."""
    clauses = f"{_DOCUMENTS_BY_ID} {_JOIN_ARTICLES} WHERE d.text = a.title"
    return select_int_columns(connection, "d.id", clauses, doc_ids)[0]


def iter_titles(connection: Connection) -> Iterator[tuple[int, str]]:
    """Iterate over (id, title) of the articles that have a title, by ascending id."""
    return connection.execute("SELECT id, title FROM articles WHERE typeof(title) = 'text' ORDER BY id")


def compute_title_stems(tokeniser: Tokeniser, titles: ArticleTitles) -> Iterator[tuple[str, int, int]]:
    """Yield (stem, article id, count) for the words of each of `titles`, sorted by stem within a title."""
    # The lambda defers loading the stemmer until a title needs it.
    stem_word = lru_cache(_STEM_CACHE_SIZE)(lambda word: tokeniser.stem(word))
    for article_id, title in titles:
        if title:
            counts = Counter(map(stem_word, filter(tokeniser.is_word, tokeniser.tokenise(title))))
            yield from ((stem, article_id, count) for stem, count in sorted(counts.items()))


def insert_title_stems(connection: Connection, tokeniser: Tokeniser, titles: ArticleTitles) -> None:
    """Stem `titles` with `tokeniser` and insert the counts into `_title_stems`."""
    for batch in batched(compute_title_stems(tokeniser, titles), _TITLE_STEM_BATCH_SIZE, strict=False):
        execute_values(connection, "INSERT INTO _title_stems {}", *zip(*sorted(batch), strict=True))


def iter_title_stems(connection: Connection) -> Iterator[tuple[str, int, int]]:
    """Iterate over the stored (stem, article id, count) rows, by article id and then by stem."""
    return connection.execute("SELECT stem, article_id, count FROM _title_stems ORDER BY article_id, stem")


def get_title_postings(connection: Connection, stem: str) -> list[np.ndarray]:
    """Return (ascending ids of the articles whose title contains `stem`, its count in each title)."""
    return select_int_columns(connection, "article_id,count", "FROM _title_stems WHERE stem = ?", stem)
