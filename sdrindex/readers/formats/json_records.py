"""Read JSON lines, JSON arrays and concatenated JSON objects.

The standard parser decodes one record at a time, so an error has a line number and can be skipped. Unlike the faster
and the streaming parsers, it also accepts what Python writes: NaN, lone surrogates and very long integers.
"""

import json
import re
from typing import Any

from sdrindex.readers import limits
from sdrindex.readers.article import ExcludedRecord, ReadOptions
from sdrindex.readers.files import InputStream
from sdrindex.readers.limits import MAX_BRACKETS, MAX_RECORD_BYTES, MB, ParseError
from sdrindex.readers.records import PLAIN_TEXT_FIELDS, TEXT_FIELDS, NumberedRecords, find_fields, is_token_list

_DECODER = json.JSONDecoder(strict=False)
_SEPARATOR = re.compile(r"[\s\ufeff,]+")
_FIRST_FIELD = re.compile(r'\{\s*("[^"\n]{1,100}")\s*:')
_MAX_TOKEN_CHARS = 16  # a syntax error this close to the end of the buffer may only be a truncated token


def read_json_lines(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (line number, record or ParseError) for the records of `stream`, which has one JSON value per line."""
    action: dict[str, Any] = {}  # CirrusSearch writes {"index": {"_id": ...}} before each record
    is_one_line = "\n" not in stream.decode_head().strip()
    for line_number, line in enumerate(stream.iter_lines(), 1):
        if line.isspace():
            continue
        try:
            _check_bracket_count(text := line.decode().removeprefix("\ufeff"), line_number)
            value = _DECODER.decode(text)
        except (ValueError, RecursionError, ParseError) as error:
            value = error if isinstance(error, ParseError) else _make_json_error(error, line_number)
        if isinstance(value, dict):
            if len(value) == 1 and isinstance(value.get("index"), dict):
                action = value["index"]
                continue
            if action.get("_id") is not None:
                value.setdefault("_id", action["_id"])
            if "namespace" in value and _is_outside_main_namespace(value, has_action=bool(action)):
                value = ExcludedRecord("other_namespace")
        action = {}
        for record in (is_one_line and _convert_table(value, options)) or _unwrap_records(value, options):
            yield line_number, record


def read_json_values(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (line number, record or ParseError) for the array elements or concatenated JSON values of `stream`."""
    blocks, buffer, position, line, in_array = stream.iter_text_blocks(), "", 0, 1, False
    is_first_value = True

    def refill_buffer() -> bool:
        """Drop the parsed prefix of `buffer` and append more input. Return False at the end of the file."""
        nonlocal buffer, position
        buffer, position = buffer[position:], 0
        if (unparsed_size := len(buffer)) > MAX_RECORD_BYTES:
            raise limits.make_size_error(line)
        _check_bracket_count(buffer, line)
        # A large record is parsed again only after the buffer has doubled.
        target_size = min(2 * unparsed_size, MAX_RECORD_BYTES) if unparsed_size > MB else unparsed_size
        while len(buffer) <= target_size and (block := next(blocks, "")):
            buffer += block
        if unparsed_size > MB:
            _check_bracket_count(buffer, line)
        return len(buffer) > unparsed_size

    while position < len(buffer) or refill_buffer():
        if separator := _SEPARATOR.match(buffer, position):
            end = separator.end()
        elif buffer[position] == ("]" if in_array else "["):
            in_array, end = not in_array, position + 1
        else:
            try:
                value, end = _DECODER.raw_decode(buffer, position)
            except (ValueError, RecursionError) as error:
                error_position = getattr(error, "pos", position)
                value = _make_json_error(error, line + buffer.count("\n", position, error_position))
                if (
                    "Unterminated" in value.cause or error_position > len(buffer) - _MAX_TOKEN_CHARS
                ) and refill_buffer():
                    continue
                # Resume at the next object that starts with the same field.
                field = _FIRST_FIELD.match(buffer, position)
                record_start = re.compile(rf"\{{\s*{re.escape(field[1])}\s*:" if field else "(?!)")
                while not (next_record := record_start.search(buffer, position + 1)):
                    if not (field and refill_buffer()):
                        raise ParseError(value.cause, "fix it, as nothing after it can be read", value.line) from None
                end = next_record.start()
            is_whole_file = is_first_value and not in_array and not buffer[end:].strip()
            rows = _convert_table(value, options) if is_whole_file else [value] if in_array else None
            yield from ((line, record) for record in rows or _unwrap_records(value, options))
            is_first_value = False
        line, position = line + buffer.count("\n", position, end), end
    if in_array:
        raise ParseError("the file ends before its JSON array does", "download or copy it again", line)


def _is_outside_main_namespace(record: dict[str, Any], has_action: bool) -> bool:
    """Return whether `record` is a CirrusSearch or Wikimedia Enterprise page that is not an article."""
    namespace = record["namespace"]
    if isinstance(namespace, dict):
        return "article_body" in record and bool(namespace.get("identifier"))
    return isinstance(namespace, int) and namespace != 0 and (has_action or "namespace_text" in record)


def _convert_table(value: Any, options: ReadOptions) -> list[dict[str, Any]] | None:
    """Return the rows of `value`, a file's only value, if it is a table in one of pandas' orientations, or None."""
    if not isinstance(value, dict) or len(types := set(map(type, value.values()))) != 1 or not types <= {dict, list}:
        return None
    text_fields, columns = find_fields(value, options.text_fields or TEXT_FIELDS), list(value.values())
    if types == {list}:
        if {"columns", "data"} <= value.keys() and all(isinstance(row, list) for row in value["data"]):  # "split"
            return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
        texts = [text for name in text_fields for text in value[name]]
        # Paragraphs, messages, and tokens beside their tags, are the parts of one article.
        is_one_article = {"paragraphs", "section_texts", "messages"} & set(text_fields) or is_token_list(texts)
        if is_one_article or len(set(map(len, columns))) > 1 or dict in map(type, texts or columns[0]):
            return None
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if any(column.keys() != columns[0].keys() for column in columns):
        return None
    if text_fields or all(map(str.isdecimal, columns[0])):  # "columns"
        if find_fields(columns[0], TEXT_FIELDS):
            return None
        value = {label: {name: column[label] for name, column in value.items()} for label in columns[0]}
    elif not (find_fields(columns[0], options.text_fields or TEXT_FIELDS) or all(map(str.isdecimal, value))):  # "index"
        return None
    # A row's position is left out, since it changes between exports.
    return [row if label.isdecimal() else {"index": label} | row for label, row in value.items()]


def _unwrap_records(value: Any, options: ReadOptions) -> list[Any]:
    """Return the records inside `value` if it is a wrapper such as {"articles": [...]}, and otherwise `[value]`."""
    if not isinstance(value, dict) or list not in map(type, value.values()):
        return [value]
    names = options.text_fields or TEXT_FIELDS
    if options.allow_empty and [] in value.values() and not any(map(_may_hold_text, value.values())):
        return [value] if find_fields(value, [options.id_field or "id", options.title_field or "title"]) else []
    lists = [items for items in value.values() if isinstance(items, list) and items and isinstance(items[0], dict)]
    # The messages of a conversation, which each have a role, are the paragraphs of one record.
    lists = [items for items in lists if find_fields(items[0], names) and ("role" not in items[0] or "id" in items[0])]
    has_text = any(isinstance(value[name], str) for name in find_fields(value, names))
    is_record = not lists or has_text or find_fields(value, options.text_fields or PLAIN_TEXT_FIELDS)
    return [value] if is_record else [record for items in lists for record in items]


def _may_hold_text(value: Any) -> bool:
    """Return whether the JSON `value` is a non-empty list or a string of several words, or contains one."""
    if isinstance(value, dict):
        return any(isinstance(item, dict) or _may_hold_text(item) for item in value.values())
    return " " in value if isinstance(value, str) else isinstance(value, list) and bool(value)


def _check_bracket_count(text: str, line: int) -> None:
    """Raise ParseError at `line` if `text` opens over MAX_BRACKETS lists and objects, which would exhaust memory."""
    if len(text) > MAX_BRACKETS and text.count("[") + text.count("{") > MAX_BRACKETS:
        raise ParseError(f"a record has more than the limit of {MAX_BRACKETS:,} lists and objects", line=line)


def _make_json_error(error: Exception, line: int) -> ParseError:
    """Translate a syntax, recursion or Unicode `error` from decoding JSON into a ParseError at `line`."""
    if isinstance(error, RecursionError):
        return limits.make_nesting_error(line)
    if isinstance(error, UnicodeDecodeError):
        return limits.make_encoding_error("utf-8", line)
    return ParseError(f"broken JSON ({re.sub(r'( starting)? at$', '', getattr(error, 'msg', str(error)))})", line=line)
