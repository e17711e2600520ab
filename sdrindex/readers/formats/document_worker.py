"""The subprocess that extracts the cells of workbooks and the lines of PDFs, which is this module as a script.

calamine aborts the process when a sheet's bounding box does not fit in memory (tafia/calamine#693), and PDFium is not
thread-safe and has no limits of its own.

A request is the JSON line [format name, sheet, byte count], followed by the file's bytes. Its response is JSON lines,
followed by an empty line. Any error ends the subprocess.
"""

import faulthandler
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from ctypes import c_double
from datetime import datetime, time
from itertools import islice, pairwise
from typing import IO, Any, NamedTuple

from sdrindex.readers import limits
from sdrindex.readers.limits import MB, ParseError, format_skip_advice

_MAX_BUFFERED_BYTES = 32 * MB  # the subprocess keeps a larger file on the disk
_MAX_STAMP_CHARS = 200  # the text that a scanner or an archive adds to a scanned page, such as its number
_PDF_LINE = re.compile(
    r"[^\s\x02][^\r\n\x02\ufffe]*[\x02\ufffe]?"
)  # PDFium marks a hyphen and line break with one code
_PDF_MARK_BOUNDARY = re.compile(r"(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])|(?<=\d)(?=\d{1,2}\b)")
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\x02": "-", "\ufffe": "-"})


class PdfLine(NamedTuple):
    """A line of a page. Lengths are in points, along and across the direction of its text; `y` grows upwards."""

    text: str
    left: float
    width: float
    y: int
    font_size: float


class DocumentWorker:
    """The client of one subprocess, which starts on first use and serves files until `close` or an error."""

    def __init__(self) -> None:
        self._process: Any = None
        self._resources = ExitStack()

    def close(self) -> None:
        """End the subprocess, if there is one."""
        self._process = None
        with suppress(BrokenPipeError):  # from flushing a request that it did not read
            self._resources.close()

    def extract_values(self, format_name: str, file: IO[bytes], sheet: str = "") -> list[Any]:
        """Return the JSON values that the subprocess extracts from the seekable `file`, or raise ParseError."""
        if not (is_reused := self._process is not None):
            self._start_process()
        values = None
        try:
            if (values := self._send_request(format_name, file, sheet)) is not None:
                return values
            exit_code = self._process.wait()
            self._stderr.seek(0)
            errors = self._stderr.read().decode(errors="replace").strip()
        finally:
            if values is None:
                self.close()
        reason = errors.rpartition("\n")[2]
        if re.search("password|security scheme", reason, re.IGNORECASE):
            raise limits.make_password_error()
        if re.search("^Timeout", errors, re.MULTILINE):
            raise ParseError(f"a page takes longer to read than the timeout of {limits.MAX_DOCUMENT_SECONDS} seconds")
        if exit_code == 1 and not re.search("MemoryError|Cell limit exceeded", reason):
            raise limits.make_damage_error(reason.partition(": ")[2])
        if is_reused:  # earlier files may have leaked or corrupted its memory
            return self.extract_values(format_name, file, sheet)
        cause = f"reading the {format_name} needs over {limits.MAX_WORKER_BYTES // MB:,} MB of memory, or crashes"
        is_pdf = format_name == "PDF"
        advice = "save it again" if is_pdf else "delete any cells far outside the table, or save it as CSV"
        raise ParseError(cause, advice + format_skip_advice())

    def _start_process(self) -> None:
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
        self._stderr = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._stderr, env=environment)
        self._resources.callback(process.wait)
        self._process = self._resources.enter_context(process)
        self._resources.callback(process.kill)

    def _send_request(self, format_name: str, file: IO[bytes], sheet: str) -> list[Any] | None:
        """Return the values of the response, or None if the subprocess ends before it is complete."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps([format_name, sheet, file.seek(0, os.SEEK_END)])}\n".encode())
            file.seek(0)
            shutil.copyfileobj(file, self._process.stdin)
            self._process.stdin.flush()
        lines, remaining_bytes = list[bytes](), limits.MAX_TEXT_FILE_BYTES
        while (line := self._process.stdout.readline(remaining_bytes + 1)) != b"\n":
            if (remaining_bytes := remaining_bytes - len(line)) < 0:
                raise limits.make_length_error()
            if not line:
                return None
            lines.append(line)
        return [json.loads(line.decode(errors="surrogatepass")) for line in lines]


def _extract_sheets(file: IO[bytes], sheet: str) -> Iterator[Any]:
    """Yield the sheet names, then (name, numbered non-empty rows) for `sheet`, or else for each visible sheet."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(file)
    sheets = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    yield [entry.name for entry in sheets]
    if sheet:
        matches = [entry for entry in sheets if entry.name.strip().casefold() == sheet.strip().casefold()]
        sheets = matches[:1] or [entry for number, entry in enumerate(sheets, 1) if str(number) == sheet]
    for entry in sheets:
        if sheet or entry.visible == SheetVisibleEnum.Visible:
            rows = workbook.get_sheet_by_name(entry.name, load_merged_cells=False).to_python(skip_empty_area=False)
            cells = ([_format_cell(value) for value in row] for row in rows)
            yield entry.name, [(number, row) for number, row in enumerate(cells, 1) if any(row)]


def _format_cell(value: object) -> str:
    """Return a cell's `value` as text: a number with a spreadsheet's 15 digits, and a date in ISO form."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).upper() if isinstance(value, bool) else str(value).strip()


def _extract_pdf_pages(file: IO[bytes]) -> Iterator[tuple[list[PdfLine], bool]]:
    """Yield the lines of each page of the PDF `file`, in the order of its content, and whether the page is a scan."""
    import pypdfium2

    with closing(pypdfium2.PdfDocument(file)) as document:
        for page in document:
            faulthandler.dump_traceback_later(limits.MAX_DOCUMENT_SECONDS, exit=True)
            text_page = page.get_textpage()
            lines = list(_iter_pdf_lines(pypdfium2.raw, text_page.raw))
            is_scanned = False
            if sum(len(line.text) for line in lines) <= _MAX_STAMP_CHARS:
                boxes = [image.get_bounds() for image in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])]
                image_area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
                is_scanned = 2 * image_area > math.prod(page.get_size()) if lines else bool(boxes)
            yield lines, is_scanned
            page.close()
    faulthandler.cancel_dump_traceback_later()


def _iter_pdf_lines(pdfium: Any, text_page: Any) -> Iterator[PdfLine]:
    """Yield the lines of the raw `text_page`, with each raised number set apart from its neighbours."""
    # Read by character, since the indices of PDFium's text are not those of its positions.
    codes = (pdfium.FPDFText_GetUnicode(text_page, index) for index in range(pdfium.FPDFText_CountChars(text_page)))
    text = "".join([chr(code) if 0 < code <= sys.maxunicode else "\ufffd" for code in codes])
    matrix, x, y = pdfium.FS_MATRIX(), c_double(), c_double()

    def locate_char(index: int) -> tuple[float, float, float]:
        """Return the origin of the character at `index`, rotated so that its text is horizontal, and its font size."""
        pdfium.FPDFText_GetMatrix(text_page, index, matrix)
        pdfium.FPDFText_GetCharOrigin(text_page, index, x, y)
        origin = complex(x.value, y.value) * complex(matrix.a, -matrix.b) / (math.hypot(matrix.a, matrix.b) or 1)
        size = pdfium.FPDFText_GetFontSize(text_page, index) * math.hypot(matrix.c, matrix.d)
        return origin.real, origin.imag, max(round(abs(size), 1), 1)

    for match in _PDF_LINE.finditer(text):
        start, end = match.start(), match.start() + len(match[0].rstrip())
        word_starts = [word.start() for word in re.compile(r"\S+").finditer(text, start, end)]
        chars = [locate_char(index) for index in (*islice(word_starts, 0, None, len(word_starts) // 4 + 1), end - 1)]
        size = sorted(char[2] for char in chars)[len(chars) // 2]
        baseline = next(char[1] for char in chars if char[2] == size)
        boundaries = [boundary.start() for boundary in _PDF_MARK_BOUNDARY.finditer(text, start + 1, end)]
        cuts = [
            index
            for index in boundaries
            if max(heights := (locate_char(index - 1)[1], locate_char(index)[1])) > baseline + 0.2 * size > min(heights)
            and not re.match(r"(?:st|nd|rd|th)\b", text[index : index + 3])
        ]
        line = " ".join(text[a:b] for a, b in pairwise([start, *cuts, end])).translate(_LIGATURES)
        line = line.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # PDFium may give surrogate pairs
        left, right = min(char[0] for char in chars), max(char[0] for char in chars) + size / 2
        yield PdfLine(" ".join(line.split()), round(left, 1), round(right - left, 1), round(baseline), size)


def _serve_requests() -> None:
    """Answer the requests on stdin until it closes, within MAX_WORKER_BYTES of memory."""
    if sys.platform == "linux":  # other systems lack this limit, or do not enforce it
        import resource

        current_limits = [limit for limit in resource.getrlimit(resource.RLIMIT_AS) if limit > 0]
        resource.setrlimit(resource.RLIMIT_AS, (min([limits.MAX_WORKER_BYTES, *current_limits]),) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    for format_name, sheet, byte_count in map(json.loads, requests):
        with tempfile.SpooledTemporaryFile(_MAX_BUFFERED_BYTES) as file:
            for start in range(0, byte_count, MB):
                file.write(requests.read(min(MB, byte_count - start)))
            file.seek(0)
            for value in _extract_pdf_pages(file) if format_name == "PDF" else _extract_sheets(file, sheet):
                responses.write(f"{json.dumps(value, ensure_ascii=False)}\n".encode(errors="surrogatepass"))
        responses.write(b"\n")
        responses.flush()


if __name__ == "__main__":
    _serve_requests()
