"""Looking up a field's values by approximate spelling, and correcting a condition that names a value inexactly."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from sdrindex.errors import QueryError
from sdrindex.query import fields
from sdrindex.query.snapshot import Snapshot

_MIN_SIMILARITY = 75  # RapidFuzz's ratio, of 100: one edit in four letters
_MIN_FUZZY_LENGTH = 4  # characters; a shorter text is one edit away from too many values
_QUOTED_NAME, _LITERAL = r'"(?:[^"]|"")+"', r"'(?:[^']|'')*'"
_BARE_WORD = r"(?!(?:and|or|not|null|true|false|collate)\b)[^\W\d]\w*\b"
_VALUE = rf"{_LITERAL}|{_QUOTED_NAME}|{_BARE_WORD}(?:\s+{_BARE_WORD})*"
# The last alternative skips over a literal, so that its text is never read as a comparison.
_EQUALITY = re.compile(
    rf"(?P<field>{_QUOTED_NAME}|\b\w+)(?:(?:\s*==?\s*|\s+is\s+)(?P<value>{_VALUE})(?!\s*[(|])"
    rf"|\s+in\s*\((?P<list>(?:\s*{_LITERAL}\s*,?)+)\))|{_LITERAL}",
    re.IGNORECASE,
)


class FieldValueCount(NamedTuple):
    """A value of a field, and the number of selected articles that have it."""

    value: str | int | float
    articles: int


def list_field_values(
    snapshot: Snapshot, name: str, article_ids: np.ndarray, like: str | None
) -> list[FieldValueCount]:
    """Count the values of the field `name` in `article_ids`, most frequent first; with `like`, those nearest to it."""
    if (field_name := fields.find_field_name(snapshot, name)) is None:
        raise QueryError(f"there is no field {name[:80]!r}: use one of {fields.format_field_names(snapshot)}")
    field = fields.get_field(snapshot, field_name)
    values = compress(field.get_view(field.default_view).values, np.isin(fields.get_article_ids(snapshot), article_ids))
    counts = Counter(value for value in values if value is not None and value != "")
    ranked = sorted(counts, key=lambda value: (-counts[value], isinstance(value, str), value))
    return [FieldValueCount(value, counts[value]) for value in (_rank_matches(ranked, like) if like else ranked)]


def _fold_text(text: str) -> str:
    """Return `text` without case, accents or repeated whitespace."""
    characters = unicodedata.normalize("NFKD", text.casefold())
    return " ".join("".join(character for character in characters if not unicodedata.combining(character)).split())


def _rank_matches[T](values: Iterable[T], text: str) -> list[T]:
    """Return the `values` that equal `text`, start a word with it, or contain it; or else those that it misspells."""
    from rapidfuzz import fuzz

    query, folded = _fold_text(text), {value: _fold_text(str(value)) for value in values}
    if matches := [value for value, candidate in folded.items() if query in candidate]:
        return sorted(matches, key=lambda v: (str(v) != text, folded[v] != query, f" {query}" not in f" {folded[v]}"))
    if len(query) < _MIN_FUZZY_LENGTH or not any(map(str.isalpha, query)):
        return []
    scores = {value: max(fuzz.ratio(query, part) for part in (key, *key.split())) for value, key in folded.items()}
    return sorted((value for value in scores if scores[value] >= _MIN_SIMILARITY), key=lambda value: -scores[value])


def suggest_condition(snapshot: Snapshot, condition: str) -> str | None:
    """Return `condition` with each text that it equates to a field replaced by the nearest value; None if unchanged."""

    def correct_value(name: str, token: str) -> str:
        text = _unquote_token(token)
        if token[0] != "'" and fields.find_field_name(snapshot, text):
            return token
        matches = list_field_values(snapshot, name, fields.get_article_ids(snapshot), text) if text else []
        return "'" + str(matches[0].value).replace("'", "''") + "'" if matches else token

    def correct_comparison(match: re.Match[str]) -> str:
        name = match["field"] and fields.find_field_name(snapshot, _unquote_token(match["field"]))
        if not name or fields.get_field(snapshot, name).kind != "text":
            return match[0]
        group, pattern = ("value", _VALUE) if match["value"] else ("list", _LITERAL)
        corrected = re.sub(pattern, lambda token: correct_value(name, token[0]), match[group], flags=re.IGNORECASE)
        return condition[match.start() : match.start(group)] + corrected + condition[match.end(group) : match.end()]

    suggestion = _EQUALITY.sub(correct_comparison, condition)
    return None if suggestion == condition else suggestion


def _unquote_token(token: str) -> str:
    """Return the text of an SQL literal or quoted identifier, or a bare `token` unchanged."""
    return token[1:-1].replace(token[0] * 2, token[0]) if token[0] in "'\"" else token
