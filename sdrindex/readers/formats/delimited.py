"""Read comma-, semicolon- and tab-separated tables, which may have title rows, empty rows or no header."""

import csv
import io
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import NamedTuple

from sdrindex.errors import format_parameter
from sdrindex.readers import limits
from sdrindex.readers.article import ExcludedRecord, ReadOptions
from sdrindex.readers.files import InputStream, get_suffix, open_stream
from sdrindex.readers.limits import MAX_EMPTY_ROWS, MAX_RECORD_BYTES, ParseError
from sdrindex.readers.records import PLAIN_TEXT_FIELDS, TEXT_FIELDS, NumberedRecords, TableRecord
from sdrindex.readers.values import detect_decimal_comma, parse_number

DELIMITERS = "\t;,"  # a tie goes to the one that is rarest in prose and in numbers
MAX_TITLE_ROWS = 10
_CODE_FENCES = (["```"], ["```csv"], ["```tsv"])  # around a table that was pasted from a chat or a README
_MAX_QUOTED_LINES = 20  # after which an open quote in a TSV is checked for being literal text
_MIN_UNNAMED_ROWS = 3  # to detect a table whose header has no known name
_TYPE_INFERENCE_ROWS = 1000
_COLUMN_NAME = re.compile(r"(?:[^\W\d][\w.-]{0,40}(?: [\w.-]{1,20})?)?")
_BARE_HEADER = re.compile(r"\s*+[\w .-]{0,62}[,;\t]\w")
_ID_HEADING = re.compile(r"(?:\b|_)id$|^(?:timestamp|date)$", re.IGNORECASE)
_SENTENCE = re.compile(r"\S+ .*[a-z]{4}[.!]|.{150,}", re.DOTALL)
_NUMBER = re.compile(r"(?!-0$)-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+][0-9]{2,3})?")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TOTAL_LABEL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt(?:ergebnis)?|totale|totaal|итого|合计|合計):?", re.I)
_MISSING_VALUES = ("", "NA", "NaN")


class DelimitedRow(NamedTuple):
    """The number of the line on which a row starts, and its stripped cells, which are never all empty."""

    line: int
    cells: list[str]


class DelimitedTable(NamedTuple):
    """A table in memory, with its detected header and delimiter."""

    header: list[str] | None  # case-folded; None if no early row has one of the expected names
    rows: list[DelimitedRow]  # those below the header, padded to its width; all rows if there is none
    delimiter: str


def read_table(
    path: str | os.PathLike[str], names: Collection[str] = (), encoding: str = "utf-8", comments: bool = False
) -> DelimitedTable:
    """Load the table at `path`, whose header is the early row with most of `names`. `comments` skips # lines."""
    with open_stream(path, encoding) as stream:
        file = io.StringIO(stream.read_text(), newline="")
        lines = ["\n" if comments and line.startswith(("#", '"#')) else line for line in file]
        delimiter, rows = _detect_delimiter("".join(lines), names), []
        for row in _parse_rows(lines, delimiter):
            if isinstance(row, ParseError):
                raise ParseError(row.cause, "fix that row", row.line)
            rows.append(row)
    if (header_index := _find_header_index(rows, names)) is None:
        return DelimitedTable(None, rows, delimiter)
    header = [cell.casefold() for cell in rows[header_index].cells]
    rows = [DelimitedRow(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows[header_index + 1 :]]
    return DelimitedTable(header, rows, delimiter)


def is_delimited_table(stream: InputStream, options: ReadOptions) -> bool:
    """Return whether `stream` starts like a table rather than prose, by its suffix, header and row widths."""
    text, text_fields, header_names = (
        stream.decode_head(),
        options.text_fields or TEXT_FIELDS,
        _list_header_names(options),
    )
    is_declared = get_suffix(stream.name) in (".csv", ".tsv", ".tab") or all(map(str.isdecimal, text_fields))
    if not is_declared and _is_tab_separated_export(text):
        return True
    # This cheap test avoids parsing every file in a directory of prose four times.
    non_sentences = ",".join(line for line in text[:4096].splitlines() if ". " not in line).casefold()
    cells = {cell.strip(' "') for cell in re.split(r"[,;\t]", non_sentences)}
    if not (is_declared or _BARE_HEADER.match(text) or cells & {name.strip().casefold() for name in text_fields}):
        return False
    if not (rows := _sample_rows(text, delimiter := _detect_delimiter(text, header_names))):
        return False
    header_index = _find_header_index(rows, text_fields)
    header, *body = (row.cells for row in rows[header_index:])
    if is_declared:
        return header_index is not None or any(len(row.cells) > 1 for row in rows)
    if len(header) == 1:  # a book may start with the heading "Contents"
        return header_index == 0 and header[0] in (options.text_fields or PLAIN_TEXT_FIELDS)
    full_row_count = sum(len(row) == len(header) for row in body)
    has_plain_names = all(map(_COLUMN_NAME.fullmatch, header))
    if header_index is None:
        is_regular = full_row_count == len(body) >= _MIN_UNNAMED_ROWS
        return has_plain_names and is_regular and text.lstrip().startswith(delimiter.join(header))
    if has_plain_names and len(set(map(str.casefold, header_names)) & set(map(str.casefold, header))) > 1:
        return True
    return 2 * full_row_count > len(body) and (has_plain_names or full_row_count >= _MIN_UNNAMED_ROWS)


def read_delimited(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (line number, TableRecord or ParseError) for each data row of the CSV or TSV `stream`."""
    delimiter = _detect_delimiter(stream.decode_head(), _list_header_names(options))
    sample = _sample_rows(stream.decode_head(), delimiter, _TYPE_INFERENCE_ROWS)

    def iter_rows(first_line: int) -> Iterator[DelimitedRow | ParseError]:
        return _parse_rows(_iter_decoded_lines(stream, first_line), delimiter, first_line)

    yield from _build_records(sample, iter_rows, delimiter, options)


def read_sheet_rows(rows: list[DelimitedRow], options: ReadOptions) -> NumberedRecords:
    """Yield (row number, TableRecord) for each data row of a sheet, whose `rows` have one width and decimal points."""
    margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in rows)
    if not all(map(str.isdecimal, options.text_fields or ["text"])):  # a column's number counts the empty ones too
        rows = [DelimitedRow(line, cells[margin:]) for line, cells in rows]
    return _build_records(
        rows[:_TYPE_INFERENCE_ROWS], lambda line: (row for row in rows if row.line >= line), ",", options
    )


def has_text_column(rows: list[DelimitedRow], options: ReadOptions) -> bool:
    """Return whether `rows` have a header with a text field, and a row below it."""
    names = [name for name in options.text_fields or TEXT_FIELDS if not name.isdecimal()]
    return _find_header_index(rows, names) not in (None, len(rows) - 1)


def _build_records(
    sample: list[DelimitedRow],
    iter_rows: Callable[[int], Iterator[DelimitedRow | ParseError]],
    delimiter: str,
    options: ReadOptions,
) -> NumberedRecords:
    """Yield the records of `iter_rows(first line)`, with the header and the column types that `sample` shows."""
    first_index, has_header = _find_first_row(sample, options)
    first_line, first_cells = sample[first_index] if sample else (1, [])
    header = first_cells if has_header else [f"column_{number}" for number in range(1, len(first_cells) + 1)]
    fields: dict[str, None] = {}  # case-folded, so that a record's hash does not depend on the header's case
    for number, cell in enumerate(map(str.casefold, header), 1):
        fields[cell if cell and cell not in fields else f"{cell or 'column'}_{number}"] = None
    body = [row.cells for row in sample[first_index + has_header :] if len(row.cells) == len(fields)]
    numeric_columns = []
    for index, name in enumerate(fields):
        column = [row[index] for row in body]
        separators = _detect_decimal_separators(column, delimiter)
        if _is_numeric_column(column, separators, delimiter):
            numeric_columns.append((index, name, separators))
    sums, row_count = {name: 0.0 for _, name, _ in numeric_columns}, 0
    for row in islice(iter_rows(first_line), has_header, None):
        if isinstance(row, ParseError):
            yield row.line or 0, row
        elif any(row.cells[len(fields) :]):
            cause = f"the row has {len(row.cells)} cells but the table has {len(fields)} columns"
            advice = f"put quotes around cells that hold {delimiter!r}{limits.format_skip_advice()}"
            yield row.line, ParseError(cause, advice)
        elif row.cells != header:  # concatenated files repeat their header
            cells = row.cells + [""] * (len(fields) - len(row.cells))
            columns = zip(fields, cells, header, strict=False)
            record = TableRecord((field, cell) for field, cell, heading in columns if heading or cell)
            record.numbers = {
                name: _parse_number(cells[index], separators) for index, name, separators in numeric_columns
            }
            if row_count > 1 and _is_totals_row(cells, record, sums):
                yield row.line, ExcludedRecord("totals_row")
                continue
            row_count += 1
            for name, number in record.numbers.items():
                sums[name] += number if isinstance(number, int | float) else 0
            yield row.line, record


def _is_totals_row(cells: list[str], record: TableRecord, sums: dict[str, float]) -> bool:
    """Return whether `cells` are a label such as "Total" and then only numbers, one of which is its column's sum."""
    if not _TOTAL_LABEL.fullmatch(next(filter(None, cells), "")):
        return False
    numbers = {name: number for name, number in record.numbers.items() if isinstance(number, int | float)}
    return sum(map(bool, cells)) == len(numbers) + 1 and any(
        number and math.isclose(number, sums[name], abs_tol=0.005) for name, number in numbers.items()
    )


def _is_tab_separated_export(text: str) -> bool:
    """Return whether `text` starts with distinct tab-separated headings, above rows that are as wide."""
    if "\t" not in text[:4096].partition("\n")[0].strip():
        return False
    header, *body = [row.cells for row in _sample_rows(text, "\t")] or [[]]
    if len(body) < 2 or any(len(row) != len(header) for row in body[:-1]):  # `text` may end in mid-row
        return False
    names = list(filter(None, header))
    # In a transcript or numbered verses, the first line has a speaker who recurs, a number or a sentence.
    is_prose = len(header) == 2 and names[-1].endswith((".", "!", "?")) and not _ID_HEADING.search(header[0])
    has_values = any(row[0] == header[0] for row in body) or any(name[0].isdigit() for name in names[:1])
    return len(set(names)) == len(names) > 1 and not (is_prose or has_values or header[0].endswith(":"))


def _list_header_names(options: ReadOptions) -> list[str]:
    """Return the column names that identify a header row: those in `options`, and the defaults."""
    text_fields = [name for name in options.text_fields if not name.isdecimal()] or TEXT_FIELDS
    requested = (options.title_field, options.id_field)
    return [*text_fields, "title", "id", "url", *(name for name in requested if name and not name.isdecimal())]


def _find_first_row(rows: list[DelimitedRow], options: ReadOptions) -> tuple[int, bool]:
    """Return the index in `rows` at which the table starts, below any titles, and whether that row is a header."""
    header_index = _find_header_index(rows, _list_header_names(options))
    start = next((index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), 0)
    if header_index is not None and not options.text_fields and any(map(_SENTENCE.fullmatch, rows[header_index].cells)):
        advice = f"name the column of text with {format_parameter('text_fields')} or, if there is no header, "
        advice += f"number it: {format_parameter('text_fields', '2')}"
        raise ParseError("this row may be the header, but it contains a sentence", advice, rows[header_index].line)
    if not rows or not all(map(str.isdecimal, options.text_fields or ["text"])):
        # The error for a missing text field then lists the most likely header.
        return start if header_index is None else header_index, True
    cells = list(filter(None, rows[start].cells))
    if cells == list(map(str, range(len(cells)))) or max(map(int, options.text_fields)) > len(rows[start].cells):
        return start, True  # the column names are numbers, as pandas writes them
    return start, header_index == start and all(map(_COLUMN_NAME.fullmatch, cells))


def _find_header_index(rows: list[DelimitedRow], names: Collection[str]) -> int | None:
    """Return the index of the first early row that has the most of `names` as cells, or None if none has any."""
    expected = {name.strip().casefold() for name in names}
    hits = [len(expected.intersection(map(str.casefold, row.cells))) for row in rows[: MAX_TITLE_ROWS + 1]]
    return hits.index(max(hits)) if any(hits) else None


def _detect_delimiter(text: str, names: Collection[str]) -> str:
    """Return the delimiter that gives `text` a header with some of `names`, or else the most rows of equal width."""

    def score_delimiter(delimiter: str) -> tuple[int, float]:
        rows = _sample_rows(text, delimiter)
        widths = [len(row.cells) for row in rows]
        if (header_index := _find_header_index(rows, names)) is None:
            return 0, max(Counter(width for width in widths if width > 1).values(), default=0)
        widths = widths[header_index:]
        # For a single column, prefer the delimiter that splits the fewest cells.
        return (2, widths[0]) if widths[0] > 1 else (1, widths.count(1) / len(widths))

    return max(DELIMITERS, key=score_delimiter)


def _sample_rows(text: str, delimiter: str, max_rows: int = 50) -> list[DelimitedRow]:
    """Return the valid rows among the first `max_rows` of `text`, which may end in mid-row."""
    rows = islice(_parse_rows(io.StringIO(text, newline=""), delimiter), max_rows)
    return [row for row in rows if isinstance(row, DelimitedRow)]


def _iter_decoded_lines(stream: InputStream, first_line: int) -> Iterator[str]:
    """Yield the lines of `stream` as strings, starting at the 1-based `first_line`."""
    for line_number, line in islice(enumerate(stream.iter_lines(), 1), first_line - 1, None):
        try:
            yield line.decode()
        except UnicodeDecodeError as error:
            raise limits.make_encoding_error(stream.encoding, line_number) from error


def _parse_rows(lines: Iterable[str], delimiter: str, line_number: int = 1) -> Iterator[DelimitedRow | ParseError]:
    """Yield the non-empty rows of `lines`, numbered from `line_number`. After a quoting error, resume one line on."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    unread_lines, retry_lines = iter(lines), iter(list[str]())
    row_lines: list[str] = []  # of the row being parsed
    first_empty_line, tab_count = line_number, 0  # the count is that of the last one-line row without quotes

    def are_separate_rows() -> bool:
        """Return whether each of `row_lines` is a full TSV row. Many TSV writers never quote, so `"` may be text."""
        return tab_count > 0 and all(
            line.isspace() or (line.count("\t") == tab_count and line[0] != "\t") for line in row_lines
        )

    def feed_lines() -> Iterator[str]:
        """Yield lines to the csv reader, collecting them in `row_lines` and limiting the size of a row."""
        row_size = 0
        for line in chain(retry_lines, unread_lines):
            row_size = row_size + len(line) if row_lines else len(line)
            row_lines.append(line)
            if row_size > MAX_RECORD_BYTES or len(row_lines) > MAX_RECORD_BYTES // 32:
                raise limits.make_size_error(line_number)
            if len(row_lines) == _MAX_QUOTED_LINES and are_separate_rows():
                raise csv.Error
            yield line

    while True:
        try:
            for cells in csv.reader(feed_lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
                if delimiter == "\t" and len(row_lines) == 1 and '"' not in row_lines[0] and any(cells):
                    tab_count = len(cells) - 1
                elif (len(row_lines) > 1 or len(cells) <= tab_count) and are_separate_rows():
                    raise csv.Error
                if any(cells := [cell.strip() for cell in cells]) and cells not in _CODE_FENCES:
                    yield DelimitedRow(line_number, cells)
                    first_empty_line = line_number + len(row_lines)
                elif line_number - first_empty_line > MAX_EMPTY_ROWS:
                    cause = f"consecutive empty rows exceed the limit of {MAX_EMPTY_ROWS:,}"
                    raise ParseError(cause, "delete them", first_empty_line)
                line_number += len(row_lines)
                row_lines.clear()
            return
        except csv.Error as error:
            if delimiter == "\t":
                yield DelimitedRow(line_number, [cell.strip() for cell in row_lines[0].split("\t")])
            else:
                yield ParseError(f"a quoted cell is not closed properly ({error})", line=line_number)
            retry_lines = iter([*row_lines[1:], *retry_lines])
            first_empty_line = line_number = line_number + 1
            row_lines.clear()


def _detect_decimal_separators(cells: list[str], delimiter: str) -> str:
    """Return the decimal separator of a column's `cells`, or both if a row after them may still show either."""
    if (conventions := detect_decimal_comma(cells)) == {True}:
        return ","
    # Spreadsheets use semicolons as the delimiter in locales with decimal commas.
    return ".," if delimiter == ";" and conventions != {False} else "."


def _is_numeric_column(cells: list[str], separators: str, delimiter: str) -> bool:
    """Return whether at least half of the non-empty `cells` are numbers, and parsing them loses no information."""
    values = [cell for cell in cells if cell not in _MISSING_VALUES]
    numbers = [cell for cell in values if not isinstance(_parse_number(cell, separators), str)]
    fractions = [match[0] for cell in numbers if (match := re.search("[.,][0-9]+$", cell))]
    has_versions = len(set(map(len, fractions))) > 1 and any(part[2:].endswith("0") for part in fractions)  # 1.9, 1.10
    thousands_count = sum(bool(_MAYBE_THOUSANDS.fullmatch(cell)) for cell in numbers)
    may_group = delimiter != "," or any(part.endswith("0") for part in fractions)
    is_ambiguous = may_group and separators != "," and 0 < len(fractions) == thousands_count < len(numbers)  # 3, 1.200
    has_codes = any(re.fullmatch("0[0-9]+", cell) for cell in values)  # 007
    is_lossy = has_versions or is_ambiguous or has_codes
    return 2 * len(numbers) >= (len(values) or any(cells)) and not is_lossy


def _parse_number(cell: str, separators: str) -> int | float | str | None:
    """Return `cell` as a number if that is exact, None if it marks a missing value, and otherwise unchanged."""
    if separators == "," and _MAYBE_THOUSANDS.fullmatch(cell):
        return parse_number(cell, decimal_comma=True)
    text = cell.replace(",", ".") if "," in separators and not _MAYBE_THOUSANDS.fullmatch(cell) else cell
    if not (match := _NUMBER.fullmatch(text)):
        return None if cell in _MISSING_VALUES else cell
    number = float(text) if match.lastindex else int(text)
    return number if not match.lastindex or Decimal(repr(number)) == Decimal(text) else cell
