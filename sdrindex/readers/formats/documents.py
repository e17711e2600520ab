"""Read workbooks, Word documents and PDFs. The native libraries run in `document_worker`."""

import math
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from statistics import median
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

from sdrindex.errors import format_parameter, import_extra
from sdrindex.readers import archives, files, limits
from sdrindex.readers.article import ReadOptions
from sdrindex.readers.files import WORKBOOK_SUFFIXES, InputStream
from sdrindex.readers.formats import delimited
from sdrindex.readers.formats.delimited import DelimitedRow
from sdrindex.readers.formats.document_worker import DocumentWorker, PdfLine
from sdrindex.readers.formats.whole_files import build_file_article
from sdrindex.readers.limits import ParseError, format_skip_advice
from sdrindex.readers.paragraphs import join_wrapped_lines, mark_superscript, separate_superscripts
from sdrindex.readers.records import NumberedRecords

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # Office 97 files, and any encrypted Office file
_FIRST_OFFICE_MEMBER = re.compile(
    rb"PK\x03\x04.{26}(?:\[Content_Types]|_rels/|docProps/|customXml/|(?:word|xl)/[\w/]+\.(?:xml|bin))", re.DOTALL
)
_OFFICE_MEMBER = re.compile(rb"PK\x03\x04.{26}(word|xl|ppt)/", re.DOTALL)
_ODS_SIGNATURE = re.compile(rb"PK\x03\x04.{26}mimetypeapplication/vnd.oasis.opendocument.spreadsheet", re.DOTALL)

_WORD_NAMESPACE = re.compile(r"\{[^}]*wordprocessingml/(?:2006/)?main\}")  # transitional and strict
_WORD_TEXT_BY_TAG = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_WORD_TEXT_BY_TAG |= dict.fromkeys(("footnoteReference", "endnoteReference"), mark_superscript(""))
# Tracked deletions and earlier formatting, ruby annotations, and the second copy of each text box.
_WORD_EXCLUDED_TAG = re.compile(r"del|moveFrom|[rp]PrChange|rt|tabs|\{.*\}Fallback")

_MAX_MARGIN_ROWS = 3  # in a running head or foot
_PAGE_NUMBER = re.compile(r"\W*(?:(?:page|p\.) ?)?(?:\d{1,4}|[ivx]{1,6})(?: ?(?:/|of) ?\d+)?[^\w.]*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"""[.!?:…。！？।؟]["”’»)\]]*(?: ?\d{1,3})?$""")
_LIST_ITEM = re.compile(r"[•◦▪●■‣\uf0b7]")


def detect_document_format(stream: InputStream) -> str | None:
    """Return "PDF", "Word" or "workbook" if `stream` is one, by its first bytes or else its suffix."""
    head, suffix = stream.head, files.get_suffix(stream.name)
    if head.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in head[:1024]):
        return "PDF"
    if not head.startswith((b"PK\x03\x04", _OLE_SIGNATURE)):
        return None
    if _FIRST_OFFICE_MEMBER.match(head) and (member := _OFFICE_MEMBER.search(head)):
        return {b"word": "Word", b"xl": "workbook"}.get(member[1])
    if suffix in (".docx", ".docm"):
        return "Word"
    is_xls = head.startswith(_OLE_SIGNATURE) and suffix not in (".doc", ".ppt") and _has_ole_stream(head, "Workbook")
    return "workbook" if is_xls or suffix in WORKBOOK_SUFFIXES or _ODS_SIGNATURE.match(head) else None


def read_workbook(worker: DocumentWorker, stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield (row number, record) for the sheet that `options` names, or else for the only visible sheet with text."""
    import_extra("python_calamine", "documents")
    with _open_office_file(stream) as file:
        (sheet_names, *sheets) = worker.extract_values("workbook", file, options.sheet or "")
    rows_by_sheet = {name: [DelimitedRow(*row) for row in rows] for name, rows in sheets if rows}
    if options.sheet and not sheets:
        cause = f"found no sheet {options.sheet!r} (its sheets: {', '.join(map(repr, sheet_names))})"
        raise ParseError(cause, f"check {format_parameter('sheet')}")
    names = [name for name, rows in rows_by_sheet.items() if delimited.has_text_column(rows, options)]
    if len(names := names or list(rows_by_sheet)) > 1:
        cause = f"several sheets have text ({', '.join(map(repr, names))})"
        raise ParseError(cause, f"choose one, as in {format_parameter('sheet', names[0])}")
    for name in names:
        yield from delimited.read_sheet_rows(rows_by_sheet[name], options)


def read_word(stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield the .docx `stream` as one article: its body, with tracked changes accepted, and then its notes.

    The XML is read directly, since python-docx omits tracked insertions, content controls, text boxes and footnotes.
    """
    target = _WordTarget()
    with _open_office_file(stream) as file:
        if not stream.head.startswith(b"PK"):
            raise ParseError("this is a Word 97 document", f"save it as .docx{format_skip_advice()}")
        with ZipFile(file) as package:
            parts = [name for name in package.namelist() if re.fullmatch(r"word/document\d*\.xml", name)][:1]
            if not parts:
                raise ParseError("this is not a Word document", f"check its name{format_skip_advice()}")
            parts += [name for name in ("word/footnotes.xml", "word/endnotes.xml") if name in package.namelist()]
            if sum(package.getinfo(name).file_size for name in parts) > limits.MAX_TEXT_FILE_BYTES:
                raise limits.make_length_error()
            for name in parts:
                with package.open(name) as part:
                    ElementTree.parse(part, ElementTree.XMLParser(target=target))
    if not target.paragraphs:
        raise ParseError("the document has no text", f"if it holds pictures of text, run OCR{format_skip_advice()}")
    yield from build_file_article(stream, "\n\n".join(target.paragraphs), options, title=target.title)


def read_pdf(worker: DocumentWorker, stream: InputStream, options: ReadOptions) -> NumberedRecords:
    """Yield the PDF `stream` as one article, without running heads and page numbers, and with its footnotes last."""
    import_extra("pypdfium2", "documents")
    with stream.open_seekable() as file:
        extracted = worker.extract_values("PDF", file)
    pages = [[PdfLine(*line) for line in lines] for lines, _ in extracted if lines]
    if not (paragraphs := _build_pdf_paragraphs(pages) if pages else []):
        advice = f"add a text layer with an OCR program such as OCRmyPDF{format_skip_advice()}"
        raise ParseError("the PDF has no text, so it is probably a scan", advice)
    stream.scanned_pages = [number for number, (_, is_scanned) in enumerate(extracted, 1) if is_scanned]
    yield from build_file_article(stream, "\n\n".join(paragraphs), options)


def _has_ole_stream(content: bytes | mmap.mmap, name: str) -> bool:
    """Return whether the OLE file `content` has a directory entry for the stream `name`."""
    return content.find(f"{name}\0".encode("utf-16-le")) >= 0


@contextmanager
def _open_office_file(stream: InputStream) -> Iterator[IO[bytes]]:
    """Provide `stream` as a seekable file, unless it is encrypted or exceeds the limits of an archive."""
    with stream.open_seekable() as file:
        file.flush()
        try:
            if stream.head.startswith(_OLE_SIGNATURE):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    if _has_ole_stream(content, "EncryptedPackage"):
                        raise limits.make_password_error()
            else:
                archives.open_zip(file).close()
            yield file
        except (*files.READ_ERRORS, ElementTree.ParseError, ValueError, LookupError, RuntimeError) as error:
            raise limits.make_damage_error(str(error)) from error


class _WordTarget:
    """An XML parser target that collects the visible paragraphs of WordprocessingML, and an opening title."""

    def __init__(self) -> None:
        self.paragraphs: list[str] = []
        self.title: str | None = None
        self._tags: list[str] = []  # of the open elements
        self._open_paragraphs: list[list[str]] = [[]]  # a text box nests its paragraphs in another
        self._excluded_depth = 0
        self._is_hidden = self._is_superscript = self._is_heading = False

    def doctype(self, *declaration: Any) -> None:
        """Reject a DTD, whose entities could expand the text far past its limit."""
        raise limits.make_damage_error("its XML has a DTD")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        """Open the element `tag`, and note the formatting or the character that it stands for."""
        self._tags.append(tag := _WORD_NAMESPACE.sub("", tag))
        if len(self._tags) > limits.MAX_ELEMENT_DEPTH:
            raise limits.make_damage_error(f"its XML is nested deeper than {limits.MAX_ELEMENT_DEPTH:,} levels")
        if self._excluded_depth or _WORD_EXCLUDED_TAG.fullmatch(tag):
            self._excluded_depth += 1
        elif tag == "p":
            self._open_paragraphs.append([])
            self._is_heading = False
        elif tag == "r":
            self._is_hidden = self._is_superscript = False
        elif tag in _WORD_TEXT_BY_TAG:
            self._open_paragraphs[-1].append(_WORD_TEXT_BY_TAG[tag])
        elif tag in ("vanish", "vertAlign", "pStyle"):
            value = next(iter(attributes.values()), "true")
            self._is_hidden |= tag == "vanish" and value in ("true", "1", "on")
            self._is_superscript |= value == "superscript"
            self._is_heading |= value in ("Title", "Heading1")

    def data(self, text: str) -> None:
        """Append `text` to the open paragraph if it is visible."""
        if self._tags[-1] == "t" and not (self._excluded_depth or self._is_hidden):
            text = text.replace("\n", " ")
            self._open_paragraphs[-1].append(mark_superscript(text) if self._is_superscript else text)

    def end(self, tag: str) -> None:
        """Close the element `tag`. A paragraph is split at its blank lines."""
        tag = self._tags.pop()
        if self._excluded_depth:
            self._excluded_depth -= 1
        elif tag == "p":
            blocks = re.split(r"\n\s*\n", separate_superscripts("".join(self._open_paragraphs.pop())))
            for block in filter(None, (block.replace("\n", " ").strip() for block in blocks)):
                if self._is_heading and not self.paragraphs:
                    self.title = block
                self.paragraphs.append(block)


def _build_pdf_paragraphs(pages: list[list[PdfLine]]) -> list[str]:
    """Join the lines of the non-empty `pages` into paragraphs, which continue across columns, pages and footnotes."""
    lines, char_count_by_size = [line for page in pages for line in page], Counter[float]()
    for line in lines:
        char_count_by_size[line.font_size] += len(line.text)
    body_size = char_count_by_size.most_common(1)[0][0]
    wrapped = [(a, b) for a, b in pairwise(lines) if _is_wrapped(a, b) and a.y > b.y and a.font_size == body_size]
    leading = median([(a.y - b.y) / body_size for a, b in wrapped] or [1.2])  # in font sizes
    column_width = median([a.width for a, _ in wrapped] or [math.inf])
    body, footnotes = list[PdfLine](), list[PdfLine]()
    for page in _remove_running_lines(pages, body_size, leading):
        end = max((i for i, line in enumerate(page, 1) if line.font_size > 0.92 * body_size), default=len(page))
        body += page[:end]
        footnotes += page[end:]
    paragraphs = []
    for lines in filter(None, (body, footnotes)):
        starts = [i for i in range(1, len(lines)) if _starts_paragraph(lines, i, leading, column_width)]
        for start, end in pairwise([0, *starts, len(lines)]):
            paragraphs.append([line.text for line in lines[start:end]])
    return join_wrapped_lines(paragraphs)


def _is_wrapped(line: PdfLine, next_line: PdfLine) -> bool:
    """Return whether `line` stops in mid-sentence, and `next_line` starts with a letter that is not a capital."""
    return next_line.text[0].isalpha() and not next_line.text[0].isupper() and not _SENTENCE_END.search(line.text)


def _remove_running_lines(pages: list[list[PdfLine]], body_size: float, leading: float) -> list[list[PdfLine]]:
    """Return `pages` without the margin lines at each height where most lines are page numbers or repeat."""
    margins = [_find_margin_lines(page, 1.25 * leading * body_size) for page in pages]

    def get_key(line: PdfLine) -> tuple[int, str]:  # numbered headings, which are larger, are no repeats
        return line.y, line.text if line.font_size > 1.1 * body_size else re.sub(r"\d+", "0", line.text)

    margin_lines = [line for margin in margins for line in margin]
    repeat_counts = Counter(map(get_key, margin_lines))
    running_counts = Counter(
        line.y for line in margin_lines if repeat_counts[get_key(line)] > 1 or _PAGE_NUMBER.fullmatch(line.text)
    )
    line_counts = Counter(line.y for page in pages for line in page)
    return [
        [line for line in page if line not in margin or 2 * running_counts[line.y] <= line_counts[line.y]]
        for page, margin in zip(pages, margins, strict=True)
    ]


def _find_margin_lines(page: list[PdfLine], min_gap: float) -> set[PdfLine]:
    """Return the top and bottom lines of `page` that over `min_gap` points set apart, or that are page numbers."""
    heights = sorted({line.y for line in page})
    margin = {line for line in page if line.y in (heights[0], heights[-1]) and _PAGE_NUMBER.fullmatch(line.text)}
    for rows in (heights, heights[::-1]):
        gaps = [abs(a - b) for a, b in pairwise(rows[: _MAX_MARGIN_ROWS + 1])]
        if gaps and max(gaps) > min_gap:
            margin_rows = rows[: gaps.index(max(gaps)) + 1]
            margin.update(line for line in page if line.y in margin_rows)
    return margin


def _starts_paragraph(lines: list[PdfLine], index: int, leading: float, column_width: float) -> bool:
    """Return whether `lines[index]` follows a gap, a change of size or a short line, or is indented or a list item."""
    previous, line, following = lines[index - 1], lines[index], lines[min(index + 1, len(lines) - 1)]
    size, drop = line.font_size, previous.y - line.y  # negative at the top of a column or page
    if drop > 1.2 * leading * size + 1 or _LIST_ITEM.match(line.text):
        return True
    if _is_wrapped(previous, line):
        return False
    if abs(previous.font_size - size) > 0.1 * size:
        return True
    nearby = pairwise(lines[max(index - 4, 0) : index + 4])
    full_width = max((a.width for a, b in nearby if _is_wrapped(a, b)), default=column_width)
    word_width = line.width * (len(line.text.split()[0][:20]) + 1) / len(line.text)
    if not _SENTENCE_END.search(previous.text):
        return previous.width + word_width < 0.75 * full_width
    reference = previous if drop > 0 else following
    return previous.width + word_width + size < full_width or 0.8 * size < line.left - reference.left < 6 * size
