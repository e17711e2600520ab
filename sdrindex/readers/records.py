"""Build articles from records of any format, by finding their text, title, id and URL fields."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson
import xxhash

from sdrindex.errors import format_parameter
from sdrindex.readers.article import Article, ExcludedRecord, ReadOptions
from sdrindex.readers.limits import (
    MAX_NESTING,
    MAX_RECORD_BYTES,
    ParseError,
    format_empty_advice,
    make_nesting_error,
    make_size_error,
)
from sdrindex.readers.markup.extraction import extract_paragraphs, parse_wikitext_articles
from sdrindex.readers.paragraphs import replace_invalid_characters

PLAIN_TEXT_FIELDS = ("text", "content", "body", "contents", "section_texts", "paragraphs")
TEXT_FIELDS = (*PLAIN_TEXT_FIELDS, "article_body", "abstract", "selftext", "article", "messages")
_CONTAINERS = (dict, list, tuple)
_TEXT_TYPES = (str, bytes, list, tuple, dict)
_SEGMENT_WIKI_MARKUP = re.compile(r"'{2,5}|^={2,6} ?| ?={2,6} ?$", re.MULTILINE)
_MAX_CACHED_ROLES = 1000

type NumberedRecords = Iterator[tuple[int, Any]]  # (line or row number, a record or a BuildResult)
type BuildResult = Article | ExcludedRecord | ParseError


class TableRecord(dict[str, str]):
    """A CSV row as strings, from which its key is hashed. `numbers` has the parsed values to store as metadata."""

    numbers: dict[str, Any]


class _FieldRoles(NamedTuple):
    """The role of each field, shared by all records that have the same field names."""

    text_fields: list[Any]
    title_field: Any
    id_field: Any
    url_field: Any
    other_fields: list[Any]
    is_extractor_output: bool


class ArticleBuilder:
    """Converts the records of one source to articles, and tracks which field names occur in them."""

    def __init__(self, source: str, options: ReadOptions, markup: str | None = None) -> None:
        self.source, self._options, self._markup = replace_invalid_characters(source), options, markup
        self._roles_by_fields: dict[tuple[Any, ...], _FieldRoles] = {}
        self.seen_fields: dict[str, None] = {}
        self.has_text_field = False
        # The fields that `options` names and no record has had yet, each with the parameter that names it.
        requested = dict.fromkeys(options.text_fields, "text_fields") | {options.title_field: "title_field"}
        self.missing_fields = {name: parameter for name, parameter in requested.items() if name}
        self._nested_fields = [name for name in (*self.missing_fields, options.id_field) if name and "." in name]

    def build_articles(self, records: NumberedRecords) -> Iterator[BuildResult]:
        """Yield an article, an exclusion or an error for each of `records`, in order."""
        markups = {self._markup, *map(_infer_field_markup, self.missing_fields)}
        results = self._iter_results(records)
        return parse_wikitext_articles(results) if "wikitext" in markups or self._options.markup == "wiki" else results

    def make_missing_field_error(self) -> ParseError:
        """Return the error for the first requested field that no record has."""
        name, parameter = next(iter(self.missing_fields.items()))
        cause = f"found no {name!r} (fields seen: {_format_field_names(self.seen_fields)})"
        return ParseError(cause, f"check {format_parameter(parameter)}", 1)

    def make_no_text_error(self, is_member: bool = False) -> ParseError:
        """Return the error for a source without text, which `is_member` if it is in a directory or archive."""
        if not self.seen_fields:
            return ParseError("no text found", format_empty_advice(), 1)
        cause = f"no text found in any record (fields seen: {_format_field_names(self.seen_fields)})"
        advice = f"name the field that holds the text with {format_parameter('text_fields')}"
        if is_member:
            skip_advice = f"pass {format_parameter('skip_bad', True)} to go on without such files"
            return ParseError(cause, f"{skip_advice} or, if this one has text, {advice}", 1)
        return ParseError(cause, f"{advice}, or number its column: {format_parameter('text_fields', '2')}", 1)

    def _iter_results(self, records: NumberedRecords) -> Iterator[BuildResult]:
        """Yield the result for each of `records`, with any wikitext still unparsed and each error's line set."""
        for line, record in records:
            try:
                is_built = isinstance(record, (Article, ExcludedRecord, ParseError))
                result = record if is_built else self._build_article(record, line)
            except ParseError as error:
                result = error
            yield result.with_default_line(line) if isinstance(result, ParseError) else result

    def _build_article(self, raw_record: Any, line: int) -> Article | ExcludedRecord:
        """Convert the mapping, string or list of strings at `line` to an article, or to the reason that it has none."""
        options = self._options
        if isinstance(raw_record, (str, list)):
            raw_record = {(options.text_fields or TEXT_FIELDS)[0]: raw_record}
        elif not isinstance(raw_record, (dict, Mapping)):
            raise ParseError(f"expected a record or a text, but found {type(raw_record).__name__}")
        _check_nesting(record := raw_record)
        for name in self._nested_fields:
            record = _flatten_nested_field(record, name)
        roles = self._roles_by_fields.get(tuple(record)) or self._assign_roles(tuple(record))
        key, title = _get_field_text(record, roles.id_field), _get_field_text(record, roles.title_field)
        url = _get_field_text(record, roles.url_field)
        if options.id_field and key is None:
            cause = f"the record has no {options.id_field!r} (its fields: {_format_field_names(record)})"
            raise ParseError(
                cause, f"check {format_parameter('id_field')}, or pass {format_parameter('skip_bad', True)}"
            )
        if not roles.text_fields:
            return ExcludedRecord("no_text_field", key)
        from_extractor = roles.is_extractor_output or bool(url and "?curid=" in url and self._markup is None)
        text_fields = roles.text_fields
        if not options.text_fields:  # of the default fields, only the first non-empty one is used
            text_fields = [name for name in text_fields if isinstance(record[name], _TEXT_TYPES) and record[name]][:1]
        paragraphs: list[str] = []
        for name in text_fields:
            field_markup = "wiki" if from_extractor else self._markup or _infer_field_markup(name)
            for markup, text in _iter_field_texts(record[name], field_markup):
                if len(text) > MAX_RECORD_BYTES:
                    raise make_size_error(line)
                if name == "section_texts" and options.markup != "none":
                    text = _SEGMENT_WIKI_MARKUP.sub("", text)
                title_to_drop = None if paragraphs or name == roles.title_field else title
                paragraphs += extract_paragraphs(text, title_to_drop, markup, options.markup)[1]
        if not paragraphs and (from_extractor or options.markup == "wiki"):
            return ExcludedRecord("redirect")
        metadata = {name: record[name] for name in roles.other_fields if name not in text_fields}
        if isinstance(raw_record, TableRecord):
            metadata |= {name: number for name, number in raw_record.numbers.items() if name in metadata}
        meta = _encode_json(metadata).decode() if metadata else None
        article_key = key or xxhash.xxh3_128_hexdigest(_encode_canonical_json(dict(raw_record), orjson.OPT_SORT_KEYS))
        article = Article(
            article_key, title, url, meta, paragraphs, self.source, line, bool(title), key_is_hash=not key
        )
        article.has_null_text = not (
            paragraphs or any(isinstance(record[name], _TEXT_TYPES) for name in roles.text_fields)
        )
        return article

    def _assign_roles(self, fields: tuple[Any, ...]) -> _FieldRoles:
        """Decide which of the names `fields` are the text, title, id and URL, cache that, and mark them as seen."""
        options = self._options
        text_fields = find_fields(fields, options.text_fields or TEXT_FIELDS)
        is_enterprise = "article_body" in fields  # Wikimedia Enterprise uses different names
        default_ids = ["id", "_id", "identifier"] if is_enterprise and not options.text_fields else ["id", "_id"]
        ids = [options.id_field] if options.id_field else default_ids
        titles = [options.title_field] if options.title_field else ["title", "name"] if is_enterprise else ["title"]
        title_field, id_field, url_field = (
            next(iter(find_fields(fields, names)), None) for names in (titles, ids, ["url"])
        )
        self.has_text_field |= bool(text_fields)
        for name in [name for name in self.missing_fields if find_fields(fields, [name])]:
            del self.missing_fields[name]
        other_fields = [name for name in fields if name not in (*text_fields[:1], title_field, id_field, url_field)]
        from_extractor = self._markup == "wiki" or "section_texts" in fields or {"revid", "url", "title"} < set(fields)
        roles = _FieldRoles(text_fields, title_field, id_field, url_field, other_fields, from_extractor)
        if len(self._roles_by_fields) < _MAX_CACHED_ROLES:
            self._roles_by_fields[fields] = roles
            self.seen_fields.update(dict.fromkeys(map(str, fields)))
        return roles


def find_fields(fields: Iterable[Any], names: Iterable[str]) -> list[Any]:
    """Return the `fields` that match `names`, in that order, by 1-based position or by name in any case and padding."""
    fields = list(fields)
    field_by_name = {str(number): field for number, field in enumerate(fields, 1)}
    field_by_name |= {str(field).strip().casefold(): field for field in reversed(fields)}
    matches = (name if name in fields else field_by_name.get(name.strip().casefold()) for name in names)
    return list(dict.fromkeys(field for field in matches if field is not None))


def is_token_list(items: Sequence[Any]) -> bool:
    """Return whether `items` are the single words of one text."""
    return len(items) > 2 and all(isinstance(item, str) and len(item) < 30 and " " not in item for item in items)


def _flatten_nested_field(record: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    """Return `record` with the value at the dotted path `name` moved to a top-level field of that name, if present."""
    parent_name, _, child_name = name.partition(".")
    if not child_name or name in record or not (parent_fields := find_fields(record, [parent_name])):
        return record
    siblings = dict(record)
    parent = siblings.pop(parent_fields[0])
    is_list = isinstance(parent, list)
    children = parent if is_list else [parent]
    items = [dict(_flatten_nested_field(item, child_name)) for item in children if isinstance(item, dict)]
    values = [item.pop(field) for item in items for field in find_fields(item, [child_name])]
    if not values:
        return record
    remainder = {parent_fields[0]: items if is_list else items[0]} if any(items) else {}
    return siblings | remainder | {name: values if is_list else values[0]}


def _format_field_names(fields: Iterable[Any]) -> str:
    """Return the first 30 of `fields`, each truncated to 40 characters, as a comma-separated list."""
    names = [str(name)[:40] for name in fields]
    return ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")


def _check_nesting(record: Mapping[Any, Any]) -> None:
    """Raise ParseError if the containers in `record` are nested deeper than MAX_NESTING."""
    level = [value for value in record.values() if isinstance(value, _CONTAINERS)]
    for _ in range(MAX_NESTING):
        if not level:
            return
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        # Deduplicated by identity, so that a cyclic Python record cannot grow exponentially.
        level = list({id(child): child for child in children if isinstance(child, _CONTAINERS)}.values())
    raise make_nesting_error()


def _get_field_text(record: Mapping[Any, Any], name: Any) -> str | None:
    """Return `record[name]` as stripped text, with 7.0 as "7", or None if there is no `name` or it is empty or NaN."""
    value = None if name is None else record[name]
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    if value is None:
        return None
    text = _encode_canonical_json(value).decode() if isinstance(value, _CONTAINERS) else str(value)
    return replace_invalid_characters(text).strip() or None


def _encode_canonical_json(value: Any, flags: int = 0) -> bytes:
    """Encode `value` as `_encode_json` does, but spell floats as `repr` does, since keys are made of these bytes."""
    encoded = _encode_json(value, flags)
    if isinstance(value, dict) and all(item is None or isinstance(item, str | int) for item in value.values()):
        return encoded
    return json.dumps(json.loads(encoded), ensure_ascii=False, separators=(",", ":")).encode()


def _encode_json(value: Any, flags: int = 0) -> bytes:
    """Encode `value` as compact JSON with orjson's `flags`. Its spelling of floats varies between versions."""
    try:
        return orjson.dumps(value, default=str, option=flags | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:  # orjson rejects lone surrogates, integers over 64 bits and keys that are not strings
        try:
            text = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
        except ValueError as error:
            raise ParseError(f"a field cannot be stored as JSON ({error})") from error
        finite_value = json.loads(text, parse_constant=lambda name: None)
        text = json.dumps(finite_value, ensure_ascii=False, sort_keys=bool(flags), separators=(",", ":"))
        return replace_invalid_characters(text).encode()


def _infer_field_markup(name: Any) -> str:
    """Return "html" or "wikitext" if that is the last component of the field name `name`, and otherwise "none"."""
    return last if (last := str(name).rpartition(".")[2]) in ("html", "wikitext") else "none"


def _iter_field_texts(value: Any, markup: str) -> Iterator[tuple[str, str]]:
    """Yield (markup, text) for each string nested in a text field's `value`. A list of single words is one text."""
    if isinstance(value, str):
        yield markup, value
    elif isinstance(value, bytes):
        try:
            yield markup, value.decode()
        except UnicodeDecodeError as error:
            raise ParseError("the text field contains bytes that are not UTF-8") from error
    elif isinstance(value, dict):
        for name in find_fields(value, (*TEXT_FIELDS, "html"))[:1] or value:
            yield from _iter_field_texts(value[name], "html" if name == "html" else markup)
    elif isinstance(value, (list, tuple)):
        if is_token_list(value):
            yield markup, " ".join(value)
        else:
            for item in value:
                yield from _iter_field_texts(item, markup)
