"""Test sets, and reading them from files. The task is detected from the header, or else from the cells' types."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import indexOf
from pathlib import Path
from typing import Any

import xxhash

from sdrindex.errors import InputError
from sdrindex.formatting import truncate_text
from sdrindex.readers.formats.delimited import MAX_TITLE_ROWS, DelimitedRow, DelimitedTable, read_table
from sdrindex.readers.text_lists import unify_labels

_ROW_DESCRIPTIONS = {
    "similarity": "two words and a rating",
    "analogy": "four words",
    "categories": "a category and a word",
}
TASKS = tuple(_ROW_DESCRIPTIONS)
MAX_FILE_BYTES = 50_000_000
MAX_CATEGORY_WORDS = 20_000  # hierarchical clustering stores all pairwise distances
_IGNORED_PREFIXES = (".", "~$", "readme", "license", "licence")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?")

# The accepted header names of each column, in order of preference, as `_normalise_header` spells them.
_RATING_NAMES = ("score", "similarity", "rating", "sim", "relatedness", "humanmean", "mean")
_SECTION_NAMES = ("section", "type", "category", "relation")
_CATEGORY_NAMES = ("category", "class", "label", "group")
_WORD_NAMES = [(f"word{number}", f"w{number}", f"word{letter}", letter) for number, letter in enumerate("abc", 1)]
_ANSWER_NAMES = ("answer", "target", "expected", "word4", "w4", "wordd", "d")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledSet:
    """A test set: the `items` of one of TASKS, and a label for each.

    | task       | item              | label              |
    | similarity | (word, word)      | the rating         |
    | analogy    | (a, b, c, answer) | the section, or "" |
    | categories | (word,)           | the category       |
    """

    name: str
    task: str
    items: list[tuple[str, ...]]
    labels: list[Any]

    def select_half(self, half: int) -> LabelledSet:
        """Return the items of `half` (0 or 1), split by a hash of each item's words that ignores order and case."""
        # So a pair that two sets share, or a question and its reverse, is never in both halves.
        keys = ("\t".join(sorted(word.casefold() for word in item)) for item in self.items)
        mask = [xxhash.xxh64_intdigest(key.encode(), seed=0) % 2 == half for key in keys]
        return replace(self, items=list(compress(self.items, mask)), labels=list(compress(self.labels, mask)))


@dataclass(frozen=True)
class ColumnLayout:
    """The task of a test set file, and the columns and rows that contain its items."""

    task: str
    word_columns: tuple[int, ...]
    label_column: int | None  # the rating, section or category
    first_row: int  # the index of the first data row
    max_cells: int | None  # per row


def collect_test_words(sets: Iterable[LabelledSet], tasks: Sequence[str]) -> set[str] | None:
    """Return the words of the `sets` of `tasks`; None if there are analogies, which search the whole vocabulary."""
    selected = [test_set for test_set in sets if test_set.task in tasks]
    if any(test_set.task == "analogy" for test_set in selected):
        return None
    return {word for test_set in selected for item in test_set.items for word in item}


def read_test_sets(path: str | Path, encoding: str = "utf-8") -> list[LabelledSet]:
    """Read the test set in the file `path`, or all those under the directory `path`. Each is named after its file."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist: give a test set or a directory of them")
    set_by_file: dict[Path, LabelledSet] = {}
    for file in _find_files(path) if path.is_dir() else [path]:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{file} is over {MAX_FILE_BYTES // 10**6} MB: move it away, or split it")
        table = read_table(file, encoding=encoding, comments=True)
        has_id_column = any({"id", "id1"} & set(_normalise_header(row)) for row in table.rows[:MAX_TITLE_ROWS])
        if test_set := _parse_table(table, file):
            set_by_file[file] = test_set
        elif file != path and not has_id_column:  # files of texts, keyed by id, are expected among test sets
            logger.warning("skipping %s: it is not laid out as a test set", file)
    if not set_by_file:
        raise InputError(
            f"{path} holds no test set: give a .tsv, .csv or .txt file with the columns word1, word2, score; "
            "or a, b, c, answer; or category, word"
        )
    name_counts = Counter([file.stem for file in set_by_file] + ["mean"])  # the average row reserves this name
    return [
        test_set if name_counts[file.stem] == 1 else replace(test_set, name=file.relative_to(path.parent).as_posix())
        for file, test_set in set_by_file.items()
    ]


def _find_files(directory: Path) -> list[Path]:
    """Return the sorted .tsv, .csv and .txt files under `directory`, except hidden, README and licence files."""
    return [
        file
        for file in sorted(directory.rglob("*"))
        if file.suffix.lower() in (".tsv", ".csv", ".txt")
        and file.is_file()
        and not any(part.lower().startswith(_IGNORED_PREFIXES) for part in file.relative_to(directory).parts)
    ]


def _parse_table(table: DelimitedTable, file: Path) -> LabelledSet | None:
    """Parse `table` as a test set, split at its delimiter or else at whitespace. Return None if no layout fits."""
    delimited_rows = [
        DelimitedRow(line, cells[: max(index for index, cell in enumerate(cells) if cell) + 1])
        for line, cells in table.rows
    ]
    spaced_rows = [DelimitedRow(line, table.delimiter.join(cells).split()) for line, cells in delimited_rows]
    for rows in (delimited_rows, spaced_rows):
        if layout := _find_header_layout(rows):
            return _parse_rows(rows[layout.first_row :], layout, file)
        if layout := _infer_layout(rows):
            if layout.first_row:  # a malformed first row looks like a header
                line, header = rows[layout.first_row - 1]
                logger.warning("%s, line %d: taking %r for a header", file, line, truncate_text(" ".join(header), 80))
            data_rows = rows[layout.first_row :]
            if layout.task == "analogy":
                _reject_partial_header(data_rows[0], file)
            if layout.task == "similarity" and rows is delimited_rows and table.delimiter == ",":
                _reject_decimal_commas(data_rows, file)
            return _parse_rows(data_rows, layout, file)
    return None


def _normalise_header(row: DelimitedRow) -> list[str]:
    """Return the cells of `row` in lower case, with only their letters and digits."""
    return [re.sub(r"[\W_]", "", cell.casefold()) for cell in row.cells]


def _get_type_signature(row: DelimitedRow) -> str:
    """Return a letter for each cell of `row`: n for a number, w for a word."""
    return "".join("n" if _NUMBER.fullmatch(cell) else "w" for cell in row.cells)


def _find_majority_signature(rows: list[DelimitedRow]) -> str:
    """Return the type signature of more than half of `rows`, section lines aside; "" if there is none."""
    counts = Counter(_get_type_signature(row) for row in rows if _parse_section_name(row) is None)
    return next((signature for signature, count in counts.most_common(1) if 2 * count > counts.total()), "")


def _parse_section_name(row: DelimitedRow) -> str | None:
    """Return the name in a `: name` line, or None for any other `row`."""
    return " ".join(row.cells)[1:].strip() if re.match(r":(\s|$)", row.cells[0]) else None


def _find_columns(names: list[str], *alternatives: tuple[str, ...]) -> tuple[int, ...]:
    """Return the index in `names` of the first match of each of `alternatives`; () unless all have a match."""
    matches = [[names.index(name) for name in accepted if name in names] for accepted in alternatives]
    return tuple(indices[0] for indices in matches) if all(matches) else ()


def _find_header_layout(rows: list[DelimitedRow]) -> ColumnLayout | None:
    """Return the layout given by a header with known column names among the first `rows`, if there is one."""
    for first_row, row in enumerate(rows[: MAX_TITLE_ROWS + 1], 1):
        if "n" in _get_type_signature(row):
            continue
        names = _normalise_header(row)
        if word_columns := _find_columns(names, *_WORD_NAMES, _ANSWER_NAMES):
            section_column = next(iter(_find_columns(names, _SECTION_NAMES)), None)
            return ColumnLayout("analogy", word_columns, section_column, first_row, len(names))
        if word_columns := _find_columns(names, *_WORD_NAMES[:2]):
            first_number = _find_majority_signature(rows[first_row:]).find("n", max(word_columns) + 1)
            [rating_column] = _find_columns(names, _RATING_NAMES) or (first_number,)
            if rating_column >= 0:
                return ColumnLayout("similarity", word_columns, rating_column, first_row, len(names))
        if columns := _find_columns(names, _CATEGORY_NAMES, ("word", "term")):
            return ColumnLayout("categories", columns[1:], columns[0], first_row, len(names))
    return None


def _infer_layout(rows: list[DelimitedRow]) -> ColumnLayout | None:
    """Return the layout that the majority type signature of `rows` implies, if it matches a task."""
    signature = _find_majority_signature(rows)
    if not signature or len(rows) < 2:
        return None
    width, first_word = len(signature), int(signature.startswith("n"))  # skips a column of row numbers
    is_data = (_get_type_signature(row) == signature or _parse_section_name(row) is not None for row in rows)
    first_row = indexOf(is_data, True)
    if first_row > MAX_TITLE_ROWS or any("n" in _get_type_signature(row)[first_word + 2 :] for row in rows[:first_row]):
        first_row = 0  # the rows before it are malformed data, not a title
    if re.fullmatch("n?www?n+", signature):
        return ColumnLayout(
            "similarity", (first_word, first_word + 1), signature.index("n", first_word), first_row, None
        )
    if re.fullmatch("n?w{4,5}", signature):
        section_column = first_word if width - first_word == 5 else None
        return ColumnLayout("analogy", tuple(range(width - 4, width)), section_column, first_row, width)
    if re.fullmatch("n?ww", signature):
        full_rows = [row.cells for row in rows if len(row.cells) == width]
        counts = {column: Counter(cells[column] for cells in full_rows) for column in (first_word, first_word + 1)}
        category_column, word_column = sorted(counts, key=lambda column: len(counts[column]))
        if len(counts[category_column]) < len(counts[word_column]):
            # A first category that never recurs is a header with unknown names.
            first_row += counts[category_column][full_rows[0][category_column]] == 1
            return ColumnLayout("categories", (word_column,), category_column, first_row, width)
    return None


def _reject_partial_header(row: DelimitedRow, file: Path) -> None:
    """Raise InputError if `row` has only analogy column names, since it would otherwise parse as a question."""
    if not set(_normalise_header(row)).difference(_SECTION_NAMES, *_WORD_NAMES, _ANSWER_NAMES):
        raise InputError(f"{file}, line {row.line}: the header lacks one of a, b, c and answer: add that column")


def _reject_decimal_commas(rows: list[DelimitedRow], file: Path) -> None:
    """Raise InputError if the last two cells of comma-separated `rows` may be one rating with a decimal comma."""
    widest = max(rows, key=lambda row: len(row.cells))
    if _get_type_signature(widest).endswith("wnn") and not any("." in "".join(row.cells[-2:]) for row in rows):
        raise InputError(
            f"{file}, line {widest.line}: {','.join(widest.cells[-2:])} may be one number or two: "
            "add the header word1,word2,score,... or use decimal points"
        )


def _parse_rows(rows: list[DelimitedRow], layout: ColumnLayout, file: Path) -> LabelledSet:
    """Build the test set of `file` from its data `rows`. Raise InputError at a row that does not fit `layout`."""
    items: list[tuple[str, ...]] = []
    labels: list[str] = []
    section = ""
    for row in rows:
        if (section_name := _parse_section_name(row)) is not None:
            section = section_name
            continue
        cells = dict(enumerate(row.cells))
        item = tuple(cells.get(column, "") for column in layout.word_columns)
        label = section if layout.label_column is None else cells.get(layout.label_column, "")
        has_valid_label = {"similarity": _NUMBER.fullmatch(label), "analogy": True, "categories": label}[layout.task]
        if not has_valid_label or not all(item) or len(cells) > (layout.max_cells or len(cells)):
            raise InputError(
                f"{file}, line {row.line}: expected {_ROW_DESCRIPTIONS[layout.task]}, laid out as in other rows, "
                f"but found {truncate_text(' | '.join(row.cells), 80)!r}: correct or remove that row"
            )
        items.append(item)
        labels.append(label)
    if not items:
        raise InputError(f"{file} has a header but no rows: add some, or remove the file")
    if layout.task == "categories" and len(items) > MAX_CATEGORY_WORDS:
        raise InputError(f"{file} has over {MAX_CATEGORY_WORDS:,} words to cluster: split it")
    if layout.task == "similarity":
        ratings = [float(label.replace(",", ".").replace("−", "-")) for label in labels]
        return LabelledSet(file.stem, layout.task, items, ratings)
    return LabelledSet(file.stem, layout.task, items, unify_labels(labels))
