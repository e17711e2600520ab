"""Article fields: their names, and the one type that each takes from its values.

SQLite orders any text above any number, so on stored values `year >= 1945` would be true of "1900" and of "unknown".
An expression therefore reads a *view* of a field, which holds its values converted to one type.
"""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from sdrindex.errors import QueryError, emit_note, format_call, format_parameter
from sdrindex.query.snapshot import Snapshot
from sdrindex.readers import values as parsing
from sdrindex.readers.values import FieldValue as FieldValue
from sdrindex.readers.values import parse_date, parse_number
from sdrindex.store import articles
from sdrindex.store.database import get_state, set_state, write_transaction

type FieldKind = Literal["number", "date", "text"]
# A value that cannot be converted is null in "number" and "date", and stays text in the last two.
type ViewName = Literal["text", "number", "date", "number or text", "date or text"]

MAX_SQL_INTEGER = 2**63 - 1
_MAX_EXACT_INTEGER = 2**53  # larger integers are identifiers, which a JSON client would round
_UNIX_MEDIAN_RANGE = (946_684_800, 2_208_988_800)  # 2000 to 2040, in seconds
_TYPE_SAMPLE_SIZE = 1_000  # distinct values
_MAX_NAMES_IN_MESSAGE = 40
_CONVENTION_BY_PARAMETER = {
    "day_first": ("day_first", True),
    "month_first": ("day_first", False),
    "decimal_comma": ("decimal_comma", True),
    "decimal_point": ("decimal_comma", False),
}
_ZERO_PADDED = re.compile(r"0[0-9]+")
_PLAIN_DECIMAL = re.compile(r"[0-9]+\.([0-9]+)")


class FieldSummary(NamedTuple):
    """The type and the value statistics of one article field."""

    name: str
    kind: str  # number, date or text
    articles: int  # articles that have a value
    values: int  # distinct values
    examples: list[str | int | float]  # the most frequent values


class FieldView(NamedTuple):
    """A field's values converted to one type, in article id order."""

    values: list[FieldValue]
    unreadable_rows: list[int]  # indices of the non-empty values that became None


class Field:
    """The stored `values` of the field `name`, in article id order, with their type and their cached views.

    `conventions` holds the user's `day_first` and `decimal_comma`. `label` names a value derived from the field.
    """

    def __init__(
        self, name: str, values: list[FieldValue], conventions: Mapping[str, bool], label: str | None = None
    ) -> None:
        self.name, self.values, self.conventions, self.label = name, values, conventions, label or name
        self._views: dict[ViewName, FieldView] = {}

    @cached_property
    def distinct_values(self) -> list[FieldValue]:
        """The distinct non-empty values, in order of first occurrence."""
        return [value for value in dict.fromkeys(self.values) if value is not None and value != ""]

    @cached_property
    def _sample(self) -> list[FieldValue]:
        """Evenly spaced distinct values, so that a frequent placeholder such as "unknown" counts once."""
        return self.distinct_values[:: len(self.distinct_values) // _TYPE_SAMPLE_SIZE + 1]

    @cached_property
    def _sample_numbers(self) -> list[int | float]:
        """The numbers in the sample, under either decimal separator."""
        numbers = (parse_number(value, True) if parse_number(value) is None else value for value in self._sample)
        return [number for number in map(parse_number, numbers) if number is not None]

    @property
    def is_numeric(self) -> bool:
        """Whether at least half of the distinct values are numbers, as is true of Unix times and of many codes."""
        return 2 * len(self._sample_numbers) >= len(self._sample)

    @cached_property
    def has_numeric_dates(self) -> bool:
        """Whether nearly all the positive numbers could be dates: years, days such as 20240309, or Unix times."""
        numbers = [number for number in self._sample_numbers if number > 1]  # 0 and booleans stand for "never"
        return sum(parse_date(number) is not None for number in numbers) > 0.9 * len(numbers)

    @property
    def has_timestamps(self) -> bool:
        """Whether the numbers could be dates, and are not years."""
        return self.has_numeric_dates and max(self._sample_numbers) > 9999

    @property
    def has_serial_dates(self) -> bool:
        """Whether the values could be a spreadsheet's day counts, which only their use as dates can confirm."""
        numbers = self._sample_numbers
        return self.is_numeric and bool(numbers) and all(map(parsing.parse_serial_date, numbers))

    @cached_property
    def kind(self) -> FieldKind:
        """The type that at least half of the distinct values have. Numeric codes and identifiers are text."""
        numbers = self._sample_numbers
        dates = [value for value in self._sample if parse_date(value, True) or parse_date(value, False)]
        has_spelled_dates = any(parse_number(value) is None for value in dates)
        if has_spelled_dates and len(dates) > len(numbers) and 2 * len(dates) >= len(self._sample):
            return "date"
        if not self.is_numeric:
            return "text"
        if self.has_timestamps and _are_likely_timestamps(sorted(number for number in numbers if number > 1)):
            return "date"
        texts = [value for value in self.distinct_values if isinstance(value, str)]
        fractions = [match[1] for match in map(_PLAIN_DECIMAL.fullmatch, map(str, self._sample)) if match]
        has_versions = len(set(map(len, fractions))) > 1 and any(part[1:].endswith("0") for part in fractions)  # 1.10
        has_identifiers = any(isinstance(number, int) and abs(number) > _MAX_EXACT_INTEGER for number in numbers)
        return "text" if has_versions or has_identifiers or any(map(_ZERO_PADDED.fullmatch, texts)) else "number"

    @property
    def default_view(self) -> ViewName:
        """The view that has the field's own type, and loses no value."""
        return "text" if self.kind == "text" else "number or text" if self.kind == "number" else "date or text"

    @cached_property
    def day_first(self) -> bool | None:
        """Whether 03/04/2024 is in April; None if no value depends on that. Raises QueryError if it is undecidable."""
        if "day_first" in self.conventions:
            return self.conventions["day_first"]
        conventions, ambiguous_value = parsing.detect_day_first(self.distinct_values)
        if len(conventions) != 1 and ambiguous_value:
            raise self._make_ambiguity_error(ambiguous_value, "the day or the month is first", "day_first")
        return conventions.pop() if len(conventions) == 1 else None

    @cached_property
    def decimal_comma(self) -> bool | None:
        """Whether 1,250 is below 2; None if no value depends on that. Raises QueryError if it is undecidable."""
        if "decimal_comma" in self.conventions:
            return self.conventions["decimal_comma"]
        if len(conventions := parsing.detect_decimal_comma(self.distinct_values)) == 1:
            return conventions.pop()
        texts = (value for value in self.distinct_values if isinstance(value, str) and ("," in value or "." in value))
        readings = ((text, {parse_number(text), parse_number(text, True)}) for text in texts)
        ambiguous_values = [text for text, numbers in readings if len(numbers - {None}) == 2]
        # A comma before three digits groups thousands. A point may do so too, if the other numbers are integers.
        has_points = any("." in text for text in ambiguous_values)
        has_integers = any(isinstance(number, int) and number < 1000 for number in self._sample_numbers)
        if ambiguous_values and (conventions or (has_points and has_integers)):
            raise self._make_ambiguity_error(ambiguous_values[0], "its separator is decimal", "decimal_comma")
        return False if ambiguous_values else None

    def get_view(self, name: ViewName) -> FieldView:
        """Return the values converted as `name` says. Raises QueryError if their spelling is ambiguous."""
        if name not in self._views:
            convert: Callable[[FieldValue], FieldValue]
            if name == "text":
                convert = str
            elif name.startswith("date") and self.has_serial_dates:
                convert = self._parse_serial_date
            elif name.startswith("date"):
                convert = partial(parse_date, day_first=self.day_first)
            else:
                convert = partial(parse_sql_number, decimal_comma=self.decimal_comma, exact=name != "number")
            converted = dict(zip(self.distinct_values, map(convert, self.distinct_values), strict=True))
            unreadable = {value for value, result in converted.items() if result is None}
            if name == "text":
                converted[""] = ""
            elif name.endswith("text"):
                converted |= {value: str(value) for value in unreadable}
                unreadable.clear()
            rows = [row for row, value in enumerate(self.values) if value in unreadable] if unreadable else []
            self._views[name] = FieldView(list(map(converted.get, self.values)), rows)
        return self._views[name]

    def _parse_serial_date(self, value: FieldValue) -> str | None:
        """Return `value` as a date, reading a number as a spreadsheet's day count."""
        return parsing.parse_serial_date(parse_sql_number(value, self.decimal_comma)) or parse_date(value)

    def _make_ambiguity_error(self, value: str, question: str, convention: str) -> QueryError:
        """Return the error for `value`, which has two readings, naming the calls that set `convention`."""
        parameters = (parameter for parameter, (name, _) in _CONVENTION_BY_PARAMETER.items() if name == convention)
        calls = " or ".join(format_call("fields", **{parameter: self.name}) for parameter in parameters)
        return QueryError(f"{self.label} has {value!r}, and its values do not show whether {question}: run {calls}")


def parse_sql_number(value: FieldValue, decimal_comma: bool | None = None, exact: bool = False) -> int | float | None:
    """Return `value` as a number that SQLite can hold, or None. An integer over 64 bits is rounded, unless `exact`.

    With `decimal_comma` None, a comma is decimal only where it cannot group thousands.
    """
    number = parse_number(value, bool(decimal_comma))
    if number is None and decimal_comma is None:
        number = parse_number(value, True)
    if isinstance(number, int) and abs(number) > MAX_SQL_INTEGER:
        return None if exact else float(str(number))
    return number


def _are_likely_timestamps(numbers: list[int | float]) -> bool:
    """Return whether the ascending `numbers` are more likely to be dates than quantities or identifiers."""
    median = numbers[len(numbers) // 2]
    if len(str(median)) in (8, 14) and str(median).startswith(("19", "20")):  # 20240309, 20240309120000
        return True
    if median > _MAX_EXACT_INTEGER and any(number % 1000 for number in numbers):  # Twitter's ids look like nanoseconds
        return False
    return _UNIX_MEDIAN_RANGE[0] <= parsing.convert_to_unix_seconds(median) < _UNIX_MEDIAN_RANGE[1]


def get_article_ids(snapshot: Snapshot) -> np.ndarray:
    """Return the ascending id of every article, cached until the next write."""
    return snapshot.get_cached("article ids", "revision", lambda: articles.get_article_ids(snapshot.connection))


def get_field_names(snapshot: Snapshot) -> dict[str, list[str]]:
    """Map each name that an expression may use to its keys in the articles' `meta`; a built-in column has none."""

    def load_names() -> dict[str, list[str]]:
        keys_by_name: dict[str, list[str]] = {}
        for key in articles.get_field_names(snapshot.connection):
            keys_by_name.setdefault(key.strip().lower(), []).append(key)
        # A field takes precedence over a built-in column, since news and reviews often have a `source` field.
        columns = ["_" * (name in keys_by_name) + name for name in articles.ARTICLE_COLUMNS]
        fields = {keys[0].strip(): keys for name, keys in keys_by_name.items() if name}
        return fields | {name: [] for name in columns if name not in keys_by_name}

    return snapshot.get_cached("field names", "revision", load_names)


def find_field_name(snapshot: Snapshot, name: str) -> str | None:
    """Return the field or built-in column that is called `name` in any case, or None."""
    return next((other for other in get_field_names(snapshot) if other.lower() == name.strip().lower()), None)


def get_field(snapshot: Snapshot, name: str) -> Field:
    """Return the field or built-in column `name`, cached until the next write."""

    def load_field() -> Field:
        if keys := get_field_names(snapshot)[name]:
            return _build_field(snapshot, name, articles.get_field_values(snapshot.connection, keys))
        field = _build_field(snapshot, name, articles.get_column_values(snapshot.connection, name.lstrip("_")))
        field.kind = "number" if name.lstrip("_") == "id" else "text"
        return field

    return snapshot.get_cached(f"field {name}", "revision", load_field)


def _build_field(snapshot: Snapshot, name: str, values_by_id: Mapping[int, FieldValue]) -> Field:
    """Build the field `name`, with the conventions that are stored for it."""
    conventions = (get_state(snapshot.connection, articles.FIELD_CONVENTIONS_KEY) or {}).get(name.lower(), {})
    return Field(name, list(map(values_by_id.get, get_article_ids(snapshot).tolist())), conventions)


def save_conventions(snapshot: Snapshot, names_by_parameter: Mapping[str, Sequence[str]]) -> None:
    """Store how the fields under each parameter of `Index.fields` are spelled. `snapshot` has a writer's connection."""
    writer = snapshot.connection
    changes: dict[tuple[str, str], bool] = {}
    for parameter, names in names_by_parameter.items():
        convention, value = _CONVENTION_BY_PARAMETER[parameter]
        for name in names:
            argument = format_parameter(parameter, name)
            if (field_name := find_field_name(snapshot, name)) is None:
                raise QueryError(f"{argument} names no field: use one of {format_field_names(snapshot)}")
            if changes.setdefault((field_name.lower(), convention), value) != value:
                raise QueryError(f"{argument} contradicts another option: give only one for each field")
    with write_transaction(writer):
        stored = get_state(writer, articles.FIELD_CONVENTIONS_KEY) or {}
        for (name, convention), value in changes.items():
            stored.setdefault(name, {})[convention] = value
        set_state(writer, articles.FIELD_CONVENTIONS_KEY, stored)


def quote_identifier(name: str) -> str:
    """Return `name` as a double-quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def format_field_names(snapshot: Snapshot) -> str:
    """Return the index's field names as a comma-separated list for an error message, quoted where SQL needs it."""
    names = [name if name.isidentifier() else quote_identifier(name[:60]) for name in get_field_names(snapshot)]
    suffix = f", ... (see {format_call('fields')})" if len(names) > _MAX_NAMES_IN_MESSAGE else ""
    return ", ".join(names[:_MAX_NAMES_IN_MESSAGE]) + suffix


def describe_fields(snapshot: Snapshot) -> list[FieldSummary]:
    """Summarise each field that has a value in some article: the `meta` fields, then title and collection."""
    snapshot.database.require_full_index(snapshot.connection, "list fields")
    summaries, values_by_key = [], articles.get_all_field_values(snapshot.connection)
    for name, keys in get_field_names(snapshot).items():
        if keys or name.lstrip("_") in ("title", "collection"):
            merged = {article_id: value for key in keys for article_id, value in values_by_key.pop(key, {}).items()}
            field = _build_field(snapshot, name, merged) if keys else get_field(snapshot, name)
            try:
                values = field.get_view(field.default_view).values
            except QueryError as error:
                emit_note(str(error))
                values = field.values
            counts = Counter(value for value in values if value is not None and value != "")
            most_frequent = heapq.nsmallest(5, counts.items(), lambda item: (-item[1], str(item[0])))
            examples = [value[:80] if isinstance(value, str) else value for value, _ in most_frequent]
            summaries.append(FieldSummary(name, field.kind, counts.total(), len(counts), examples))
    return [summary for summary in summaries if summary.articles]
