"""Selecting and grouping articles by SQL expressions over their fields: the `where`, `against` and `by` parameters.

An expression never runs on the index. It runs on an in-memory copy of the columns that it names, read-only, and within
time and size limits that grow with the data.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from sdrindex.errors import ConditionError, QueryError, emit_note, format_call, format_parameter
from sdrindex.formatting import truncate_text
from sdrindex.query import fields
from sdrindex.query.fields import Field, FieldValue, ViewName, parse_sql_number
from sdrindex.query.snapshot import Snapshot, SnapshotManager
from sdrindex.readers.values import DAY_LENGTH, parse_date
from sdrindex.store.database import Database

COMPLEMENT_NAME = "the rest"
MAX_GROUPS = 100_000
_BASE_TIMEOUT_SECONDS, _TIMEOUT_SECONDS_PER_ARTICLE = 1.0, 3e-5  # CPU time
_EXTRA_VALUE_BYTES = 2_000  # a computed value may exceed twice the longest input value by this much
_MAX_GROUP_NAME_LENGTH = 1_000
_ALLOWED_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}
# query/coercion.py converts the arguments of the first five, and inserts the calls of those that start with "_".
_SQL_FUNCTIONS: dict[str, Callable[[Any], FieldValue]] = {
    "year": lambda date: date and int(date[:4]),
    "month": lambda date: date[:7] if date and len(date) >= 7 else None,
    "day": lambda date: date[:DAY_LENGTH] if date and len(date) >= DAY_LENGTH else None,
    "number": parse_sql_number,
    "_first_day": lambda date: (
        date + "0000-01-01"[len(date) :] if isinstance(date, str) and date[:4].isdigit() else date
    ),
    "_to_date": parse_date,
    "_to_date_or_text": lambda value: parse_date(value) or value,
    "_to_number": parse_sql_number,
    "_to_number_or_text": lambda value: value if (number := parse_sql_number(value, exact=True)) is None else number,
}


class ArticleSelection(NamedTuple):
    """The articles on one side of a comparison."""

    name: str  # the condition, or COMPLEMENT_NAME
    article_ids: np.ndarray  # ascending


class ArticleGroups(NamedTuple):
    """A partition of the selected articles by the value of an expression."""

    names: list[FieldValue]  # the distinct values, ascending; None, for articles without a value, comes last
    article_ids: np.ndarray  # ascending
    group_indices: np.ndarray  # each article's index into `names`

    def get_group_indices(self, article_ids: np.ndarray) -> np.ndarray:
        """Return the index into `names` of each of `article_ids`, or -1 for an article that was not selected."""
        indices = np.searchsorted(self.article_ids, article_ids).clip(max=len(self.article_ids) - 1)
        return np.where(self.article_ids[indices] == article_ids, self.group_indices[indices], -1)


def select_article_ids(snapshot: Snapshot, condition: str | None, parameter: str = "where") -> np.ndarray:
    """Return the ascending ids of the articles that satisfy the SQL `condition`, or of all articles for None.

    Raises ConditionError if no article does. Messages name `parameter` as the source of the condition.
    """
    snapshot.database.require_full_index(snapshot.connection, "choose articles")
    all_ids = fields.get_article_ids(snapshot)
    if condition is None:
        return all_ids
    argument = _format_argument(parameter, condition)
    try:
        mask = np.array(_evaluate_per_article(snapshot, condition, parameter, is_condition=True), bool)
        if mask.any():
            return np.asarray(all_ids[mask])
        message = f"no article matches {argument}: {format_call('fields')} shows the fields' values"
    except QueryError as error:
        message = str(error)
    from sdrindex.query.field_values import suggest_condition

    suggestion = None
    with suppress(QueryError):
        candidate = suggest_condition(snapshot, condition)
        if candidate and any(_evaluate_per_article(snapshot, candidate, parameter, is_condition=True)):
            suggestion = candidate
            message = f"no article matches {argument}: did you mean {_format_argument(parameter, suggestion)}?"
    raise ConditionError(message, suggestion)


def select_ids_to_remove(database: Database, connection: sqlite3.Connection, condition: str) -> set[int]:
    """Return the ids of the articles that satisfy `condition`, which may be none.

    The condition must compare fields explicitly, and no article is selected because a value of it is unreadable.
    """
    database.require_full_index(connection, "remove articles")
    snapshot = Snapshot(SnapshotManager(database), connection)  # uncached, since users' own SQL may have edited `meta`
    if not (all_ids := fields.get_article_ids(snapshot).tolist()):
        return set()
    return set(compress(all_ids, _evaluate_per_article(snapshot, condition, "where", is_condition=True, strict=True)))


def select_comparison_sides(snapshot: Snapshot, where: str, against: str | None = None) -> list[ArticleSelection]:
    """Return two selections: the articles that satisfy `where`, and those that satisfy `against` or else all others."""
    first = ArticleSelection(where, select_article_ids(snapshot, where))
    if against is not None:
        return [first, ArticleSelection(against, select_article_ids(snapshot, against, "against"))]
    complement = np.setdiff1d(select_article_ids(snapshot, None), first.article_ids, assume_unique=True)
    if not len(complement):
        argument = _format_argument("where", where)
        raise QueryError(f"every article matches {argument}, which leaves none to compare with: narrow it")
    return [first, ArticleSelection(COMPLEMENT_NAME, complement)]


def group_articles(snapshot: Snapshot, by: str, where: str | None = None) -> ArticleGroups:
    """Group the articles that satisfy `where` by the value of the field or SQL expression `by`."""
    article_ids, argument = select_article_ids(snapshot, where), _format_argument("by", by)
    is_selected = np.isin(select_article_ids(snapshot, None), article_ids).tolist()
    index_by_name: dict[FieldValue, int] = {}
    unsorted_indices = []
    for value in compress(_evaluate_per_article(snapshot, by, "by"), is_selected):
        unsorted_indices.append(index_by_name.setdefault(_normalise_group_name(value), len(index_by_name)))
        if len(index_by_name) > MAX_GROUPS:
            raise QueryError(f"{argument} makes over {MAX_GROUPS:,} groups: group by something coarser")
    if not index_by_name.keys() - {None}:
        raise QueryError(f"{argument} has no value for any article: {format_call('fields')} shows the fields' values")
    names = sorted(index_by_name, key=lambda name: (name is None, isinstance(name, str), name))
    return ArticleGroups(names, article_ids, np.argsort([index_by_name[name] for name in names])[unsorted_indices])


def _normalise_group_name(value: FieldValue | bytes) -> FieldValue:
    """Convert an integral float to int and empty text to None. Raises QueryError for a blob or overlong text."""
    if isinstance(value, bytes) or (isinstance(value, str) and len(value) > _MAX_GROUP_NAME_LENGTH):
        limit = f"{_MAX_GROUP_NAME_LENGTH:,} characters"
        raise QueryError(f"{format_parameter('by')} needs numbers, or text of at most {limit}: cut it with substr()")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return None if value == "" else value


def _evaluate_per_article(
    snapshot: Snapshot, expression: str, parameter: str, is_condition: bool = False, strict: bool = False
) -> list[FieldValue]:
    """Return the value of the user's SQL `expression` for each article, in id order. Messages name `parameter`."""
    if not expression.strip():
        field_names = fields.format_field_names(snapshot)
        raise QueryError(f"{format_parameter(parameter)} is empty: name a field ({field_names})")
    argument, sandbox = _format_argument(parameter, expression), Sandbox(snapshot)
    try:
        if name := fields.find_field_name(snapshot, expression):
            if not is_condition:
                field = fields.get_field(snapshot, name)
                return field.get_view(field.default_view).values
            expression = fields.quote_identifier(name)
        sandbox.check_syntax(expression)
        from sdrindex.query.coercion import coerce_expression  # sqlglot takes as long to import as a query to run

        sql, tests_null = coerce_expression(sandbox, expression, is_condition, strict)
        values = sandbox.evaluate_rows(f"CASE WHEN {sql} THEN 1 ELSE 0 END" if is_condition else sql)
    except (sqlite3.Error, ValueError) as error:
        raise QueryError(f"{argument}: {_describe_sql_error(error, fields.format_field_names(snapshot))}") from None
    except QueryError as error:
        raise QueryError(f"{argument}: {error}") from None
    for field, view in sandbox.views:
        if rows := field.get_view(view).unreadable_rows:
            example = str(field.values[rows[0]])[:40]
            subject = f"1 value of {field.label} is" if len(rows) == 1 else f"{len(rows):,} values of {field.label} are"
            emit_note(f"{argument}: {subject} left out, being no {view}, such as {example!r}")
            for row in rows if strict and tests_null else ():
                values[row] = 0
    return values


class Sandbox:
    """Evaluates SQL on an in-memory table `articles` of field views, read-only, within one budget of CPU time."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.views: dict[tuple[Field, ViewName], str] = {}  # the name of each view's column
        self._columns: dict[str, tuple[str, Sequence[FieldValue]]] = {}  # (SQL type, values) by name
        self._row_count = len(fields.get_article_ids(snapshot))
        self._remaining_seconds = _BASE_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_ARTICLE * self._row_count

    def add_column(self, field: Field, view: ViewName, name: str | None = None) -> str:
        """Add `view` of `field` as a column, and return its `name`. Raises QueryError if no value has that type."""
        values, unreadable_rows = field.get_view(view)
        if unreadable_rows and all(value is None for value in values):
            example = str(field.values[unreadable_rows[0]])[:40]
            advice = "quote a date, as in '2024-03-09', or take its year()"
            advice = advice if field.kind == "date" else "compare it with text in 'single quotes'"
            advice = advice if view == "number" else "rearrange it with substr() into a date such as 2024-03-09"
            raise QueryError(f"{field.label} holds values such as {example!r}, not {view}s: {advice}")
        # No field's name starts with a space.
        name = name or self.views.setdefault((field, view), f" view {len(self.views)}")
        self._columns[name] = ("TEXT" if view == "text" else "", values)
        return name

    def check_syntax(self, expression: str) -> None:
        """Raise sqlite3.Error unless `expression` is one expression over the fields, which only reads."""
        text = expression.lower()
        names = [name for name in fields.get_field_names(self.snapshot) if name.lower().partition('"')[0] in text]
        # Only a single complete expression parses both in brackets and inside CASE. WHERE also rejects aggregates.
        for query in (
            f"1 FROM articles WHERE ({expression}\n)",
            f"CASE WHEN {expression}\nTHEN 1 END AS x FROM articles",
        ):
            self._execute_query(f"SELECT {query} LIMIT 0", dict.fromkeys(names, ("", ())))

    def evaluate_constant(self, sql: str) -> FieldValue:
        """Return the value of `sql`, which names no column. A blob becomes hexadecimal text."""
        (value,) = self._execute_query(f"SELECT {sql} AS value", {})
        return value.hex() if isinstance(value, bytes) else value

    def evaluate_rows(self, sql: str) -> list[Any]:
        """Return the value of `sql` for each article, in id order."""
        columns = self._columns or {" ": ("", [None] * self._row_count)}
        return self._execute_query(f"SELECT {sql} AS value FROM articles", columns)

    def _execute_query(self, query: str, columns: dict[str, tuple[str, Sequence[FieldValue]]]) -> list[Any]:
        """Return the first column of the result of `query` on a new table of `columns`."""
        deadline = time.thread_time() + self._remaining_seconds
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            try:
                _prepare_connection(connection, columns or {" ": ("", ())})
                connection.set_progress_handler(lambda: time.thread_time() > deadline, 200)
                return [row[0] for row in connection.execute(query)]
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_INTERRUPT and time.thread_time() <= deadline:
                    raise KeyboardInterrupt from None
                raise
            finally:
                self._remaining_seconds = deadline - time.thread_time()


def _prepare_connection(connection: sqlite3.Connection, columns: dict[str, tuple[str, Sequence[FieldValue]]]) -> None:
    """Create an `articles` table of `columns` on `connection`, then forbid writes and limit the size of values."""
    # Otherwise a misspelt "name" in double quotes would be read as a string.
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML, False)
    connection.create_collation("by_time", _compare_dates)
    for name, function in _SQL_FUNCTIONS.items():
        connection.create_function(name, 1, function, deterministic=True)
    declarations = ", ".join(f"{fields.quote_identifier(name)} {sql_type}" for name, (sql_type, _) in columns.items())
    connection.execute(f"CREATE TABLE articles ({declarations})")
    table = [values for _, values in columns.values()]
    connection.execute("BEGIN")
    connection.executemany(f"INSERT INTO articles VALUES ({','.join('?' * len(columns))})", zip(*table, strict=True))
    connection.execute("COMMIT")
    # The first use of json_each declares its virtual table, which the authorizer would reject as a write.
    connection.execute("SELECT 1 FROM json_each('[]')")
    sizes = (f"max(length(CAST({fields.quote_identifier(name)} AS BLOB)))" for name in columns)
    max_size = max(size or 0 for size in connection.execute(f"SELECT {', '.join(sizes)} FROM articles").fetchone())
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _EXTRA_VALUE_BYTES + 2 * max_size)
    connection.set_authorizer(lambda code, *_: sqlite3.SQLITE_OK if code in _ALLOWED_ACTIONS else sqlite3.SQLITE_DENY)


def _compare_dates(a: str, b: str) -> int:
    """Compare two ISO dates as -1, 0 or 1. A year, month or day equals every moment in it."""
    if (length := min(len(a), len(b))) <= DAY_LENGTH and a[:4].isdigit() and b[:4].isdigit():
        a, b = a[:length], b[:length]
    return (a > b) - (a < b)


def _describe_sql_error(error: Exception, field_names: str) -> str:
    """Translate the SQLite `error` of a user's expression into a cause and advice, which may list `field_names`."""
    cause = str(error)[:200]
    if cause.startswith("no such column: "):
        name = cause.removeprefix("no such column: ").partition(" - should this be")[0]
        return f"there is no field {name}; text goes in 'single quotes', and the fields are {field_names}"
    if cause == "interrupted":
        return "it takes too long: simplify it"
    if "too big" in cause:
        return "it makes too long a value: simplify it"
    if "row value" in cause:
        return "give one expression; to join two fields, write a || ' ' || b"
    if "one statement" in cause or "not authorized" in cause:
        cause = "it may only read"
    return f'{cause}; give one SQL expression over {field_names}, with an unusual name in "double quotes"'


def _format_argument(parameter: str, expression: str) -> str:
    """Format `parameter` and its truncated, one-line `expression` for an error message."""
    return f'{format_parameter(parameter)} "{truncate_text(" ".join(expression.split()), 121)}"'
