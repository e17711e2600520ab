"""The options that the readers take, and the articles and report that they produce."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import NamedTuple

from sdrindex.errors import format_parameter
from sdrindex.settings import Markup

_MAX_NAMED_FILES = 20


@dataclass(slots=True)
class Article:
    """One input record or text file, split into paragraphs."""

    key: str  # the id as text, else a hash of the whole record; a text file's absolute path
    title: str | None
    url: str | None
    meta: str | None  # the record's other fields, as JSON
    paragraphs: list[str]  # at least one, and each is one non-empty line
    source: str  # an absolute path, which may continue into an archive; "-" for stdin; or "<python>"
    line: int  # the line or record number, for messages
    has_title_field: bool  # false if the title comes from a file name or a heading
    is_whole_file: bool = False  # the key is the path of the file
    key_is_hash: bool = False  # the record has no id, so the planner chooses its final key
    starts_input: bool = False  # it is the first article of a file, of a call of `Index.add` or of a merged index
    has_null_text: bool = False  # its text fields are null, rather than empty
    takes_source: bool = False  # it is in a newer export, which becomes the source even of an unchanged article
    origin_id: int = 0  # in a merge, its `articles.id` in the other index


class ExcludedRecord(NamedTuple):
    """A record that yields no article, with the reason under which it is counted."""

    reason: str
    key: str | None = None  # of a stored article that a sync must not remove


@dataclass(frozen=True)
class ReadOptions:
    """Options for parsing records. A field that is not named is looked up under its default names."""

    text_fields: tuple[str, ...] = ()
    title_field: str | None = None
    id_field: str | None = None
    encoding: str = "utf-8"
    skip_bad: bool = False
    markup: Markup | None = None  # None infers it from the file format
    sheet: str | None = None  # a workbook's sheet, by name or 1-based position
    allow_empty: bool = False  # an input without records is no error
    index_path: str | None = None  # the real path of the index, which must not be opened as input


@dataclass
class ReadReport:
    """Counts of records and errors, updated during reading. Each record is either yielded or excluded."""

    format_by_source: dict[str, str] = field(default_factory=dict)
    record_count_by_source: Counter[str] = field(default_factory=Counter)  # 0 for a file without records
    excluded_count_by_reason: Counter[str] = field(default_factory=Counter)
    retained_keys: set[str] = field(default_factory=set)  # of excluded records; the source for one without a key
    skipped_error_count: int = 0  # each error loses one record or the rest of a file
    first_error: str | None = None
    ignored_file_count: int = 0  # an ignored directory counts as one
    first_ignored_path: str | None = None
    scanned_pages_by_source: dict[str, list[int]] = field(default_factory=dict)  # 1-based, in PDFs that have text too

    def count_ignored_file(self, path: str) -> None:
        """Count the file, directory or archive member at `path` as not read."""
        self.ignored_file_count += 1
        self.first_ignored_path = self.first_ignored_path or path

    def describe_ignored_files(self) -> list[str]:
        """Return a note with the number of ignored files and the first of them, if there are any."""
        note = f"files ignored as not part of the corpus: {self.ignored_file_count:,}; the first: "
        return [note + repr(self.first_ignored_path)] if self.ignored_file_count else []

    def describe_scanned_pages(self) -> list[str]:
        """Return a note with the number of scanned pages and their page ranges in each file, if there are any."""
        if not (pages_by_source := self.scanned_pages_by_source):
            return []
        names = [
            f"{source!r}: {_format_page_ranges(pages)}"
            for source, pages in islice(pages_by_source.items(), _MAX_NAMED_FILES)
        ]
        if (unnamed_count := len(pages_by_source) - len(names)) > 0:
            names.append(f"and {unnamed_count:,} more files")
        return [
            f"PDF pages not read, because they are scans or pictures: {self.scanned_page_count:,} "
            f"({'; '.join(names)}); add a text layer, as `ocrmypdf --redo-ocr` does, "
            f"and ingest again with {format_parameter('replace', True)}"
        ]

    @property
    def scanned_page_count(self) -> int:
        """The number of scanned pages in the PDFs that were read."""
        return sum(map(len, self.scanned_pages_by_source.values()))

    @property
    def record_count(self) -> int:
        """The number of records read from all sources, including the excluded ones."""
        return self.record_count_by_source.total()


def _format_page_ranges(pages: list[int]) -> str:
    """Return the ascending `pages` as in "2, 5-7"."""
    runs = ([page for _, page in run] for _, run in groupby(enumerate(pages), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
