"""Printing results to stdout as an aligned table, JSON, CSV or TSV, and notes to stderr."""

import csv
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass
from functools import partial
from typing import Any, TextIO

from sdrindex.formatting import escape_spreadsheet_cell, escape_unprintable, escape_unprintable_json

_HEADER_PADDING = 2
_FIRST_COMBINING_MARK = "\u0300"  # every printable character before it is one column wide


@dataclass
class Table:
    """A command's output. As JSON it is `json_value` if that is set, and otherwise a list with one object per row."""

    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]
    json_value: Any = None
    decimals: int = 4  # of floats in an aligned table

    @classmethod
    def from_records(cls, records: Iterable[Any], columns: Sequence[str] = (), json_value: Any = None) -> Table:
        """Build one row per dataclass, named tuple or dict. `columns` defaults to the fields of the first."""
        rows = [to_json_value(record) for record in records]
        names = list(columns or (rows[0] if rows else ()))
        return cls(names, [[row[name] for name in names] for row in rows], json_value)

    @classmethod
    def from_report(cls, report: Any) -> Table:
        """Build a (name, value) row for each scalar field of `report`, and print its `notes` to stderr."""
        fields = to_json_value(report)
        print_note(*fields.get("notes", ()))
        return cls(("name", "value"), list(_flatten_scalars(fields)), fields)


def to_json_value(value: Any) -> Any:
    """Convert a result, recursively, to JSON's types. Bytes become hexadecimal, and non-finite floats None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: to_json_value(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    return to_json_value(value.tolist()) if hasattr(value, "tolist") else [to_json_value(item) for item in value]


def print_note(*notes: str) -> None:
    """Print each of `notes` as a line on stderr, with control characters escaped."""
    with _ignore_closed_pipe(sys.stderr):
        for note in notes:
            print(escape_unprintable(note), file=sys.stderr)


def print_table(table: Table, output_format: str) -> None:
    """Print `table` to stdout in `output_format`: "table", or "json", "csv" or "tsv", which stream the rows."""
    with _ignore_closed_pipe(sys.stdout):
        if output_format == "json":
            _print_json(table)
        elif output_format == "table":
            _print_aligned(table)
        else:
            to_cell = partial(_to_spreadsheet_cell, is_terminal=sys.stdout.isatty())
            writer = csv.writer(sys.stdout, delimiter="\t" if output_format == "tsv" else ",", lineterminator="\n")
            writer.writerow(map(to_cell, table.columns))
            writer.writerows(map(to_cell, row) for row in table.rows)


@contextmanager
def _ignore_closed_pipe(stream: TextIO) -> Iterator[None]:
    """End the block if the reader of `stream` has gone, and discard later output. The command keeps its exit code."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _flatten_scalars(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted name, value) for the leaves of the nested dict `fields`, except lists and None."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_scalars(value, f"{prefix}{name}.")
        elif value is not None and not isinstance(value, list):
            yield prefix + name, value


def _print_json(table: Table) -> None:
    escape = escape_unprintable_json if sys.stdout.isatty() else str
    if table.json_value is not None:
        print(escape(json.dumps(to_json_value(table.json_value), ensure_ascii=False)))
        return
    # A repeated column name gets a numeric suffix, as in SQLite's shell.
    columns = list(table.columns)
    keys = [f"{name}:{count}" if (count := columns[:i].count(name)) else name for i, name in enumerate(columns)]
    sys.stdout.write("[")
    for row_index, row in enumerate(table.rows):
        record = dict(zip(keys, to_json_value(tuple(row)), strict=True))
        sys.stdout.write((",\n " if row_index else "") + escape(json.dumps(record, ensure_ascii=False)))
    print("]")


def _to_cell(value: Any) -> Any:
    """Convert `value` to a JSON type, joining a list's items with spaces."""
    value = to_json_value(value)
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _to_spreadsheet_cell(value: Any, is_terminal: bool) -> Any:
    """Convert `value` to a CSV cell that a spreadsheet will not run, without control codes if `is_terminal`."""
    if type(value) is not str and not isinstance(value := _to_cell(value), str):
        return value
    return escape_spreadsheet_cell(escape_unprintable(value) if is_terminal else value)


def _print_aligned(table: Table) -> None:
    """Print `table` in padded columns, numeric ones aligned right. tabulate would add a tenth to a query's time."""

    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{table.decimals}f}"
        return "" if value is None else escape_unprintable(str(value)).strip()

    rows = [[_to_cell(value) for value in row] for row in table.rows]
    columns = []
    for column_index, name in enumerate(map(escape_unprintable, table.columns)):
        values = [row[column_index] for row in rows]
        cells = [name, *map(format_cell, values)]
        widths = list(map(measure_display_width, cells))
        column_width = max(widths[0] + _HEADER_PADDING, *widths)
        pad = str.rjust if values and all(isinstance(value, int | float | None) for value in values) else str.ljust
        padded = [pad(cell, column_width + len(cell) - width) for cell, width in zip(cells, widths, strict=True)]
        columns.append([padded[0], "-" * column_width, *padded[1:]])
    print("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def measure_display_width(text: str) -> int:
    """Return the number of terminal columns that the printable `text` occupies."""
    if text.isascii() or max(text) < _FIRST_COMBINING_MARK:
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)
