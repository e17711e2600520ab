"""The table `words`: the stem, counts and stale flag of each word and phrase. A phrase is its own stem."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from sdrindex.store.bulk import (
    check_changed_count,
    execute_query,
    execute_values,
    has_triggers,
    insert_rows,
    select_columns,
    select_int_columns,
)

_WORD_PAGE_SIZE = 150_000  # a row takes about 400 bytes as JSON and Python objects
_BY_ID = "FROM json_each(?) j CROSS JOIN words w ON w.id = j.value"
_BY_WORD = "FROM json_each(?) j CROSS JOIN words w ON w.word = j.value"
_OPTIONAL_BY_WORD = "FROM json_each(?) j LEFT JOIN words w ON w.word = j.value"


class WordRow(NamedTuple):
    """One row of `words`. `count` is the number of occurrences, and `doc_count` that of documents."""

    id: int
    word: str
    stem: str
    count: int  # type: ignore[assignment]
    doc_count: int
    is_phrase: int
    stale: int


class WordList(NamedTuple):
    """Words with their ids, stems and occurrence counts, as parallel columns."""

    ids: np.ndarray
    words: list[str]
    stems: list[str]
    counts: np.ndarray


class WordRows(NamedTuple):
    """Looked-up words, as parallel columns. A word that is not stored has the stem None, and 0 for each number."""

    words: list[str]
    stems: list[str | None]
    ids: np.ndarray
    counts: np.ndarray
    doc_counts: np.ndarray


class InflectionRow(NamedTuple):
    """One word of a stem group, with the number of documents that contain it."""

    word: str
    id: int
    doc_count: int


def insert_words(
    connection: Connection,
    word_ids: np.ndarray,
    words: Sequence[str],
    stems: Sequence[str],
    counts: np.ndarray,
    doc_counts: np.ndarray,
    is_phrase: np.ndarray,
    is_stale: bool = True,
) -> None:
    """Insert one word for each element of the parallel columns."""
    columns = word_ids, words, stems, counts, doc_counts, is_phrase, np.full(len(word_ids), int(is_stale))
    insert_rows(connection, "words", ",".join(WordRow._fields), *columns)


def increment_word_counts(
    connection: Connection, word_ids: np.ndarray, counts: np.ndarray, doc_counts: np.ndarray
) -> None:
    """Add the signed `counts` and `doc_counts` to those of `word_ids`, and mark those words stale."""
    order = np.argsort(word_ids)
    statement = """UPDATE words SET count = count + change.column2, doc_count = doc_count + change.column3, stale = 1
        FROM ({}) change WHERE id = change.column1"""
    changed_count = execute_values(connection, statement, word_ids[order], counts[order], doc_counts[order])
    if has_triggers(connection, "words"):
        check_changed_count("words", changed_count, len(word_ids))


def find_word_row(connection: Connection, word: str) -> WordRow | None:
    """Return the row of exactly `word`, or None if it is not stored."""
    row = connection.execute("SELECT * FROM words WHERE word = ?", (word,)).fetchone()
    return WordRow(*row[: len(WordRow._fields)]) if row else None


def get_word_ids(connection: Connection, words: Sequence[str]) -> np.ndarray:
    """Return the id of each of `words`, or 0 where it is not stored."""
    word_ids = np.zeros(len(words), np.int64)
    if get_max_word_id(connection):
        indices, stored_ids = select_int_columns(connection, "j.key,w.id", _BY_WORD, words)
        word_ids[indices] = stored_ids
    return word_ids


def get_word_stems(connection: Connection, words: Sequence[str]) -> dict[str, str]:
    """Return {word: stem} for those of `words` that are stored."""
    return dict(zip(*select_columns(connection, "w.word,w.stem", _BY_WORD, words), strict=True))


def get_rows_by_word(connection: Connection, words: list[str]) -> WordRows:
    """Return the stem, id and counts of each of `words`, stored or not."""
    stems, *numbers = select_columns(connection, "w.stem,w.id,w.count,w.doc_count", _OPTIONAL_BY_WORD, words)
    return WordRows(words, stems, *np.nan_to_num(np.array(numbers, np.float64)).astype(np.int64))


def filter_absent_words(connection: Connection, words: Sequence[str]) -> list[str]:
    """Return those of `words` that have no occurrence in the index."""
    return select_columns(connection, "j.value", f"{_OPTIONAL_BY_WORD} WHERE NOT coalesce(w.count, 0)", words)[0]


def get_words_by_id(connection: Connection, word_ids: np.ndarray) -> list[str]:
    """Return the string of each of `word_ids` that exists."""
    return select_columns(connection, "w.word", _BY_ID, word_ids)[0]


def get_word_counts(connection: Connection, word_ids: np.ndarray) -> np.ndarray:
    """Return the occurrence count of each of `word_ids` that exists."""
    return select_int_columns(connection, "w.count", _BY_ID, word_ids)[0]


def get_rows_by_id(connection: Connection, word_ids: np.ndarray) -> WordRows:
    """Return the string, stem and counts of each of `word_ids` that exists, in that order."""
    words, stems, *numbers = select_columns(connection, "w.word,w.stem,w.id,w.count,w.doc_count", _BY_ID, word_ids)
    return WordRows(words, stems, *np.array(numbers, np.int64))


def get_sorted_rows_by_id(connection: Connection, word_ids: np.ndarray) -> WordRows:
    """Return the string, stem and counts of each of `word_ids` that exists, sorted by string."""
    words, stems, *numbers = get_rows_by_id(connection, word_ids)
    order = sorted(range(len(words)), key=words.__getitem__)
    return WordRows([words[index] for index in order], [stems[index] for index in order], *np.array(numbers)[:, order])


def get_inflections(connection: Connection, stem: str) -> list[InflectionRow]:
    """Return the words that have `stem` and occur in a document, sorted by string."""
    query = "SELECT word, id, doc_count FROM words WHERE stem = ? AND doc_count > 0 ORDER BY word"
    return list(map(InflectionRow._make, connection.execute(query, (stem,))))


def get_frequent_words(connection: Connection, min_count: int) -> WordList:
    """Return the words and phrases with at least `min_count` occurrences."""
    return _select_word_list(connection, "FROM words NOT INDEXED WHERE count >= ?", min_count)


def iter_stem_groups(connection: Connection, word_ids: np.ndarray, min_count: int) -> Iterator[WordList]:
    """Yield the words with at least `min_count` uses and a stem of `word_ids`, in pages of whole stem groups."""
    clauses = f"""FROM (SELECT id, word, stem, count FROM words INDEXED BY ix_words_stem
        WHERE stem IN (SELECT w.stem {_BY_ID}) AND count >= ? ORDER BY +id)"""
    while len(word_ids):
        page_ids, word_ids = np.split(word_ids, [_WORD_PAGE_SIZE])
        yield (page := _select_word_list(connection, clauses, page_ids, min_count))
        word_ids = word_ids[~np.isin(word_ids, page.ids)]


def _select_word_list(connection: Connection, clauses: str, *parameters: Any) -> WordList:
    word_ids, words, stems, counts = select_columns(connection, "id,word,stem,count", clauses, *parameters)
    return WordList(np.array(word_ids, np.int64), words, stems, np.array(counts, np.int64))


def get_frequent_unigrams(
    connection: Connection, min_count: int
) -> tuple[np.ndarray, list[str], np.ndarray, np.ndarray]:
    """Return (ids, strings, counts, document counts) of the unigrams with at least `min_count` occurrences."""
    clauses = "FROM words WHERE count >= ? AND NOT is_phrase"
    word_ids, words, counts, doc_counts = select_columns(connection, "id,word,count,doc_count", clauses, min_count)
    return np.array(word_ids, np.int64), words, np.array(counts, np.int64), np.array(doc_counts, np.int64)


def get_frequent_ids(connection: Connection, min_count: int, stale_only: bool = False) -> np.ndarray:
    """Return the ascending ids of the words and phrases with at least `min_count` occurrences, or of the stale ones."""
    source = "INDEXED BY ix_words_stale WHERE stale AND" if stale_only else "NOT INDEXED WHERE"
    return select_int_columns(connection, "id", f"FROM words {source} count >= ?", min_count)[0]


def iter_unigram_counts(connection: Connection) -> Iterator[tuple[str, int]]:
    """Iterate over (string, count) of the unigrams that occur, by ascending id."""
    return connection.execute("SELECT word, count FROM words WHERE count >= 1 AND NOT is_phrase")


def get_unused_word_ids(connection: Connection) -> np.ndarray:
    """Return the ids of the words and phrases with a count of 0."""
    return select_int_columns(connection, "id", "FROM words WHERE count = 0")[0]


def iter_word_columns(connection: Connection) -> Iterator[list[list[Any]]]:
    """Yield the whole table in pages of bounded size, each as one list for each field of `WordRow`."""
    clauses, last_id = f"FROM (SELECT * FROM words WHERE id > ? ORDER BY id LIMIT {_WORD_PAGE_SIZE})", -(2**63)
    while (columns := select_columns(connection, ",".join(WordRow._fields), clauses, last_id))[0]:
        last_id = columns[0][-1]
        yield columns


def get_unigrams(connection: Connection) -> list[list[Any]]:
    """Return (ids, strings) of all words that are not phrases."""
    return select_columns(connection, "id,word", "FROM words NOT INDEXED WHERE NOT is_phrase")


def get_unused_words(connection: Connection) -> list[str]:
    """Return the words with a count of 0, whose rows remain until a rebuild deletes their fingerprints."""
    return select_columns(connection, "word", "FROM words WHERE stale AND count = 0")[0]


def get_counts_by_word_length(
    connection: Connection, min_length: int, max_length: int, min_count: int
) -> dict[str, int]:
    """Return {word: count} for words of `min_length` to `max_length` characters and at least `min_count` uses."""
    clauses = "FROM words NOT INDEXED WHERE count >= ? AND length(word) BETWEEN ? AND ?"
    return dict(zip(*select_columns(connection, "word,count", clauses, min_count, min_length, max_length), strict=True))


def get_max_word_id(connection: Connection) -> int:
    """Return the highest word id, or 0 if the table is empty."""
    return int(connection.execute("SELECT coalesce(max(id), 0) FROM words").fetchone()[0])


def get_stale_word_ids(connection: Connection) -> np.ndarray:
    """Return the ids of the words whose counts changed since the last rebuild."""
    return select_int_columns(connection, "id", "FROM words INDEXED BY ix_words_stale WHERE stale")[0]


def get_ids_below_min_count(connection: Connection, min_count: int) -> np.ndarray:
    """Return the ids of the stale words that have a fingerprint but fewer than `min_count` occurrences."""
    clauses = "FROM words w CROSS JOIN _profiles p ON p.word_id = w.id WHERE w.stale AND w.count < ?"
    return select_int_columns(connection, "w.id", clauses, min_count)[0]


def get_ids_by_min_doc_count(connection: Connection, min_doc_count: int) -> np.ndarray:
    """Return the ids of the unigrams that occur in at least `min_doc_count` documents, sorted by string."""
    clauses = "FROM (SELECT id FROM words WHERE doc_count >= ? AND NOT is_phrase ORDER BY +word)"
    return select_int_columns(connection, "id", clauses, min_doc_count)[0]


def get_ids_by_prefix(connection: Connection, prefix: str) -> np.ndarray:
    """Return the ids of the unigrams that start with `prefix`."""
    clauses = """FROM words INDEXED BY sqlite_autoindex_words_1
        WHERE word >= ?1 AND word < ?1 || char(1114111) AND NOT is_phrase"""
    return select_int_columns(connection, "id", clauses, prefix)[0]


def count_tokens(connection: Connection) -> float:
    """Return the total number of occurrences of all unigrams. Stop words are not stored, and so not counted."""
    return float(connection.execute("SELECT total(count) FROM words WHERE NOT is_phrase").fetchone()[0])


def get_word_totals(connection: Connection) -> dict[str, int]:
    """Return the numbers of distinct "words" and "phrases", and of "tokens", "postings" and "stale" words."""
    query = """SELECT total(count > 0 AND NOT is_phrase), total(count > 0 AND is_phrase),
        total(count * (NOT is_phrase)), total(doc_count), total(stale) FROM words"""
    totals = map(int, connection.execute(query).fetchone())
    return dict(zip(("words", "phrases", "tokens", "postings", "stale"), totals, strict=True))


def compute_unknown_share(connection: Connection, known_words: Sequence[str]) -> float:
    """Return the fraction of all unigram occurrences that belongs to words outside `known_words`."""
    query = f"SELECT (SELECT total(w.count) {_BY_WORD}), total(count) FROM words WHERE NOT is_phrase"
    known_count, total_count = execute_query(connection, query, known_words).fetchone()
    return 1 - known_count / total_count if total_count else 0.0
