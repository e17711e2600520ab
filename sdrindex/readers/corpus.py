"""Read articles from files, directories, archives, stdin or Python records, detecting the format of each file."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sdrindex.errors import InputError, format_parameter
from sdrindex.readers import archives, files
from sdrindex.readers.article import Article, ExcludedRecord, ReadOptions, ReadReport
from sdrindex.readers.files import HTML_SUFFIXES, SQLITE_MAGIC, STDIN, InputStream
from sdrindex.readers.formats import columnar, delimited, documents, json_records, whole_files, wiki_dumps
from sdrindex.readers.formats.document_worker import DocumentWorker
from sdrindex.readers.limits import MAX_EMPTY_RECORDS, ParseError, format_empty_advice, format_skip_advice
from sdrindex.readers.paragraphs import replace_invalid_characters, split_paragraphs
from sdrindex.readers.records import ArticleBuilder, NumberedRecords

PYTHON_SOURCE = "<python>"
_DATAFRAME_BATCH_SIZE = 10_000  # rows
_MAX_PENDING_ARTICLES = 1000  # each requested field must occur within this many articles
_ARCHIVE_SIGNATURE = re.compile(rb"PK\x03\x04|PK\x05\x06|.{257}ustar(?:\0|  \0)", re.DOTALL)
_CONVERT_ADVICE = "convert it to plain text or JSON lines first"
_LFS_POINTER = "a Git LFS pointer: the real file was not downloaded"
_UNSUPPORTED_FORMATS = {  # signature: (description, advice, whether to suggest skipping it)
    _ARCHIVE_SIGNATURE.pattern: ("an archive inside an archive", "unpack the outer one first", False),
    rb"\x1f\x8b|\(\xb5/\xfd": ("an archive inside an archive", "unpack the outer one first", False),
    rb"7z\xbc\xaf'\x1c|Rar!\x1a": ("a 7z or RAR archive", "unpack it first", False),
    rb"\{\\rtf|\xd0\xcf\x11\xe0": ("an RTF or Office 97 document", "save it as .docx or PDF", True),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("an image", "leave it out", True),
    SQLITE_MAGIC: ("a SQLite database", "ingest the text that it was built from", False),
    rb"version https://git-lfs\S+\s+oid ": (_LFS_POINTER, "run git lfs pull", False),
}
_PROLOGUE = r"\s*+(?:<\?xml[^>]*+>\s*+)?(?:<!--(?>(?s:.*?)-->)\s*+|<!DOCTYPE(?! html)[^\[>]*+(?:\[[^\]]*+\])?>\s*+)*+"
_MEDIAWIKI = re.compile(rf"{_PROLOGUE}<mediawiki[\s>]")
_DOC = re.compile(rf"{_PROLOGUE}(?:<[\w:-]++[^<>]*+>\s*+)?<doc(?:\s+\w+=|>\s*+[^<\s])")
_HTML = re.compile(rf"{_PROLOGUE}<(?:!doctype\s+html|html|head|body|meta)[\s>]", re.IGNORECASE)
_SUBTITLES = re.compile(r"WEBVTT\s|\d+\s+[\d:]+[.,]\d{3} --> ")
_JSON_ASSIGNMENT = re.compile(r"(?:(?:var|let|const) +)?[\w.$]+ *= *(?:\[\s*+)?\{\s*+\"")
_WHOLE_FILE_SUFFIXES = (".md", ".pdf", ".docx", ".vtt", ".srt", *HTML_SUFFIXES)
# Markdown links, wiki links and templates start with brackets too.
_JSON_ARRAY = re.compile(r'\[\s*+(?:\{|\]\s*+\Z|\Z|"(?:[^"\\\n]|\\.)*+(?:\Z|"\s*+(?:,|\]\s*+\Z))|\[\s*+["\[])')
_JSON_OBJECT = re.compile(r"\{(?![{%#|]|\w[\w ]*+\})")

type InputPaths = Sequence[str | os.PathLike[str]]
type ReadProgressCallback = Callable[[int, int], None]  # (bytes read, total bytes or 0 for a pipe)


def read_articles(
    paths: InputPaths, options: ReadOptions, report: ReadReport, progress: ReadProgressCallback | None = None
) -> Iterator[Article]:
    """Stream the articles of the files, directories, archives or "-" in `paths`, counting records in `report`."""
    return CorpusReader(options, report, progress).read_paths(paths)


def read_python_records(records: Any, options: ReadOptions, report: ReadReport | None = None) -> Iterator[Article]:
    """Stream articles from `records` (strings, mappings or a pandas DataFrame), by the rules for JSON records."""
    if isinstance(records, str | Mapping):
        records = [records]
    elif hasattr(records, "columns") and hasattr(records, "iloc"):
        records = _iter_dataframe_rows(records)
    reader, builder = CorpusReader(options, report or ReadReport()), ArticleBuilder(PYTHON_SOURCE, options)
    try:
        yield from reader.read_records(enumerate(records, 1), builder, "record", may_be_empty=True)
    except ParseError as error:
        raise error.to_input_error(PYTHON_SOURCE, "record") from error


def _iter_dataframe_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """Yield each row of `frame`, including named index levels, as a dict of Python values with None for NA."""
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
    for start in range(0, len(frame), _DATAFRAME_BATCH_SIZE):
        batch = frame.iloc[start : start + _DATAFRAME_BATCH_SIZE]
        for row in batch.astype(object).where(batch.notna(), None).to_dict("records"):
            yield {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}


@dataclass
class CorpusReader:
    """One pass over the input, which counts every record in `report` and raises or skips errors as `options` says."""

    options: ReadOptions
    report: ReadReport
    progress: ReadProgressCallback | None = None
    max_paragraphs_per_file: int | None = None
    keep_empty: bool = False  # also yield articles without paragraphs
    _worker: DocumentWorker = field(default_factory=DocumentWorker, init=False)
    _has_read_records = _has_read_workbook = False
    _checks_options_per_file = False  # otherwise a later file may still have the fields or the sheet
    _article_count = _finished_bytes = _total_bytes = 0

    def close(self) -> None:
        """End the subprocess that reads workbooks and PDFs. The iterator of `read_paths` does so itself."""
        self._worker.close()

    def read_paths(self, paths: InputPaths) -> Iterator[Article]:
        """Return an iterator over the articles of all `paths`. A missing path raises InputError before any is read."""
        files_by_path = {
            os.fspath(path): files.list_input_files(os.fspath(path), self.options, self.report) for path in paths
        }
        if STDIN not in files_by_path:
            self._total_bytes = sum(os.path.getsize(name) for names in files_by_path.values() for name in names)
        if files_by_path and not (any(files_by_path.values()) or self.options.allow_empty):
            raise InputError(f"{next(iter(files_by_path))}: this is the index itself; name the text to ingest")
        names = [name for names in files_by_path.values() for name in names]
        are_whole_files = all(files.get_suffix(name) in _WHOLE_FILE_SUFFIXES for name in names)
        self._checks_options_per_file = len(names) == 1 or are_whole_files
        return self._read_inputs(files_by_path)

    def _read_inputs(self, files_by_path: dict[str, list[str]]) -> Iterator[Article]:
        """Yield the articles of each input path's files. A path that yields no text is an error."""
        with closing(self):
            for path, names in files_by_path.items():
                counts_before = self._article_count, self.report.skipped_error_count
                for name in names:
                    yield from self.read_file(name, path != STDIN and os.path.isdir(path))
                is_empty = (self._article_count, self.report.skipped_error_count) == counts_before
                if names and is_empty and not self.options.allow_empty:
                    self._handle_error(ParseError("no text found in any file", format_empty_advice()), path)
        if self._article_count:
            self._check_options_apply(
                ", ".join(list(files_by_path)[:3]), self._has_read_records, self._has_read_workbook
            )
        if self.report.first_error and not self._article_count:
            raise InputError(f"nothing could be read: {self.report.first_error}")

    def read_file(self, path: str, may_be_empty: bool) -> Iterator[Article]:
        """Yield the articles of the file or archive at `path`. Having no text is an error unless `may_be_empty`."""
        try:
            with files.open_file(path, self.options.encoding) as file:
                stream, position = InputStream(path, file, self.options.encoding), 0
                for article in self._read_stream(stream, may_be_empty):
                    if self.progress and position != (position := self._finished_bytes + stream.bytes_read):
                        self.progress(min(position, self._total_bytes or position), self._total_bytes)
                    yield article
                self._finished_bytes += stream.bytes_read
        except ParseError as error:
            self._handle_error(error, path, loses_record=True)
        except MemoryError:
            self._handle_error(ParseError("a record does not fit in memory", "split it up"), path, loses_record=True)

    def _read_stream(self, stream: InputStream, may_be_empty: bool) -> Iterator[Article]:
        """Yield the articles of `stream` in its detected format, or those of its members if it is an archive."""
        if _ARCHIVE_SIGNATURE.match(stream.head) and not (stream.archive or documents.detect_document_format(stream)):
            for member in archives.iter_archive_members(stream, self.report):
                if member.head.startswith(SQLITE_MAGIC):
                    self.report.count_ignored_file(member.name)
                else:
                    yield from self._read_stream(member, may_be_empty=True)
            return
        source, unit, paragraph_count = replace_invalid_characters(stream.name), "line", 0
        self.report.record_count_by_source[source] += 0
        try:
            format_name, read, unit, markup, has_fields = detect_format(stream, self.options, self._worker)
            self.report.format_by_source[source] = format_name
            self._has_read_records |= has_fields
            self._has_read_workbook |= format_name == "workbook"
            if self._checks_options_per_file and not stream.archive:
                self._check_options_apply(source, has_fields, format_name == "workbook")
            builder = ArticleBuilder(source, self.options, markup)
            for article in self.read_records(read(stream, self.options), builder, unit, may_be_empty):
                yield article
                paragraph_count += len(article.paragraphs)
                if self.max_paragraphs_per_file and paragraph_count >= self.max_paragraphs_per_file:
                    break
            if stream.scanned_pages:
                self.report.scanned_pages_by_source[source] = stream.scanned_pages
        except ParseError as error:
            self._handle_error(error, stream.name, unit, loses_record=True)

    def read_records(
        self, records: NumberedRecords, builder: ArticleBuilder, unit: str, may_be_empty: bool
    ) -> Iterator[Article]:
        """Yield the articles that `builder` makes of `records`. `unit` names what their numbers count in messages."""
        source, may_be_empty = builder.source, may_be_empty or self.options.allow_empty
        pending: list[Article] = []  # until every requested field has occurred, so that a typo stores nothing
        empty_count, last_key = 0, None  # consecutive records without new text; the key of the last article
        for item in builder.build_articles(records):
            empty_count += 1
            if isinstance(item, ParseError):
                self._handle_error(item, source, unit, loses_record=True)
            elif isinstance(item, ExcludedRecord):
                self._count_excluded(
                    source, item.reason, item.key or (source if item.reason == "no_text_field" else None)
                )
                empty_count -= item.reason in ("other_namespace", "superseded")  # a wiki has long sequences of these
            elif (paragraphs := item.paragraphs or split_paragraphs(item.title or "")) or self.keep_empty:
                item.paragraphs, item.starts_input = paragraphs, last_key is None
                empty_count, last_key = empty_count if item.key == last_key else 0, item.key
                pending.append(item)
                if not (builder.missing_fields and builder.seen_fields):
                    self._article_count += len(pending)
                    self.report.record_count_by_source[source] += len(pending)
                    yield from pending
                    pending.clear()
                elif len(pending) >= _MAX_PENDING_ARTICLES:
                    break
            else:
                self._count_excluded(source, "empty", item.key if item.has_null_text and not item.key_is_hash else None)
            if empty_count > MAX_EMPTY_RECORDS:
                cause = f"consecutive empty or repeated records exceed the limit of {MAX_EMPTY_RECORDS:,}"
                raise ParseError(cause, "check the file") if last_key else builder.make_no_text_error()
        if not last_key and (not may_be_empty or (builder.seen_fields and not builder.has_text_field)):
            self._handle_error(builder.make_no_text_error(may_be_empty), source, unit)
        elif builder.missing_fields and builder.seen_fields:
            self._handle_error(builder.make_missing_field_error(), source, unit)
        for _ in pending:
            self._count_excluded(source, "bad")

    def _check_options_apply(self, source: str, has_fields: bool, has_sheets: bool) -> None:
        """Raise InputError if the options name a field without `has_fields`, or a sheet without `has_sheets`."""
        for parameter in ("sheet", "text_fields", "title_field", "id_field"):
            if getattr(self.options, parameter) and not (has_sheets if parameter == "sheet" else has_fields):
                formats = ", ".join(sorted(set(self.report.format_by_source.values())))
                lacking = "sheets" if parameter == "sheet" else "fields"
                cause = f"{format_parameter(parameter)} cannot apply to input without {lacking} (read as {formats})"
                raise ParseError(cause, "leave it out").to_input_error(source)

    def _count_excluded(self, source: str, reason: str, retained_key: str | None = None) -> None:
        """Count one record of `source` as excluded for `reason`, and protect `retained_key` from removal by a sync."""
        self.report.record_count_by_source[source] += 1
        self.report.excluded_count_by_reason[reason] += 1
        self.report.retained_keys.update([retained_key] if retained_key else [])

    def _handle_error(self, error: ParseError, source: str, unit: str = "line", loses_record: bool = False) -> None:
        """Raise `error` as an InputError or, under `skip_bad`, count it, and with `loses_record` a bad record too."""
        input_error = error.to_input_error(source, unit)
        if not self.options.skip_bad:
            raise input_error from error
        if loses_record:
            self._count_excluded(replace_invalid_characters(source), "bad")
        self.report.skipped_error_count += 1
        self.report.first_error = self.report.first_error or str(input_error).replace(format_skip_advice(), "")


class FileFormat(NamedTuple):
    """An input format: its name in reports, its reader, and the markup that its text is written in."""

    name: str
    read: Callable[[InputStream, ReadOptions], NumberedRecords]
    unit: str = "line"  # what the record numbers in messages count
    markup: str | None = None
    has_fields: bool = True  # false if the whole file is one article


_JSON_LINES = FileFormat("JSON lines", json_records.read_json_lines)
_JSON = FileFormat("JSON", json_records.read_json_values)


def detect_format(stream: InputStream, options: ReadOptions, worker: DocumentWorker) -> FileFormat:
    """Detect the format of `stream` from its first bytes, or its suffix if they are ambiguous; or raise ParseError."""
    head, suffix = stream.head, files.get_suffix(stream.name)
    if head.startswith(b"PAR1") and (head[4:5] == b"\x15" or head.endswith(b"PAR1")):
        return FileFormat("Parquet", columnar.read_columnar, "row")
    if head.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
        return FileFormat("Arrow", columnar.read_columnar, "row")
    match documents.detect_document_format(stream):
        case "workbook":
            return FileFormat("workbook", partial(documents.read_workbook, worker), "row")
        case "Word":
            return FileFormat("Word", documents.read_word, has_fields=False)
        case "PDF":
            return FileFormat("PDF", partial(documents.read_pdf, worker), has_fields=False)
    for signature, (description, advice, suggest_skip) in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise ParseError(f"this is {description}", advice + format_skip_advice() if suggest_skip else advice)
    # XML declares its encoding. Without its zero bytes, UTF-16 markup reads as ASCII.
    if _MEDIAWIKI.match(head[:4096].replace(b"\0", b"").lstrip(b"\xff\xfe\xef\xbb\xbf").decode("latin-1")):
        return FileFormat("MediaWiki XML", wiki_dumps.read_mediawiki, markup="wikitext")
    text = stream.decode_head().lstrip()
    stream.check_not_binary(text)
    if _DOC.match(text):
        return FileFormat("wikiextractor <doc>", wiki_dumps.read_doc_tags, markup="wiki")
    if json_format := _detect_json_format(text, suffix in (".json", ".jsonl", ".ndjson")):
        return json_format
    if text and suffix in (".parquet", ".arrow", ".pdf", ".docx", ".xlsx", ".ods"):
        raise ParseError(f"this is text, though its name ends in {suffix}", "download it again, or rename it")
    if _HTML.match(text) or suffix in HTML_SUFFIXES:
        return FileFormat("HTML", whole_files.read_html, has_fields=False)
    if _SUBTITLES.match(text):
        return FileFormat("subtitles", whole_files.read_subtitles, has_fields=False)
    if _JSON_ASSIGNMENT.match(text) and suffix in (".js", ".json", ""):
        advice = f"delete what precedes the first bracket, and any final semicolon{format_skip_advice()}"
        raise ParseError("this is JavaScript that assigns JSON to a variable", advice)
    if text[:9].lower().startswith(("<?xml", "<!doctype")):
        raise ParseError("this is XML that is not a MediaWiki export", _CONVERT_ADVICE + format_skip_advice())
    if delimited.is_delimited_table(stream, options):
        return FileFormat("CSV or TSV", delimited.read_delimited)
    return FileFormat("text", whole_files.read_text_file, has_fields=False)


def _detect_json_format(text: str, has_json_suffix: bool) -> FileFormat | None:
    """Return JSON or JSON lines if the first 20 lines of `text` look like either, and otherwise None."""
    lines = [line.strip() for line in text.split("\n", 20)[:20] if line.strip()]
    if _JSON_ARRAY.match(text) or (has_json_suffix and text.startswith("[")):
        return _JSON
    record_count = sum(line.startswith('{"') and line.endswith("}") for line in lines)
    if _JSON_OBJECT.match(text):
        is_one_per_line = lines[0].endswith("}") or (len(lines) > 1 and lines[1].startswith("{") and record_count)
        return _JSON_LINES if is_one_per_line else _JSON
    if 2 * record_count > len(lines) or (has_json_suffix and (record_count or text.startswith('"'))):
        return _JSON_LINES  # of bare strings, or with an invalid first line
    return _JSON if has_json_suffix and any(line.startswith(("[", "{")) for line in lines) else None
