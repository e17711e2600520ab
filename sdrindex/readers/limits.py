"""Limits on input size, and the parse errors that the readers report."""

from sdrindex.errors import InputError, format_parameter

MB = 1 << 20
MAX_RECORD_BYTES = 32 * MB  # MediaWiki caps a page at 2 MB
MAX_TEXT_FILE_BYTES = 256 * MB  # text8 is 100 MB
MAX_MARKDOWN_CHARS = 8 * MB  # longer Markdown is read as plain text, since the parser builds all events in memory
MAX_BLANK_BYTES = 16 * MB
MAX_NESTING = 100
MAX_BRACKETS = 2_000_000  # in one JSON record: each list or object takes 30 times its size once parsed
MAX_TAGS = 1_000_000  # in one HTML page, for the same reason
MAX_ELEMENT_DEPTH = 2048  # in HTML or a Word document
MAX_WORKER_BYTES = 2048 * MB  # the address space of the process that reads a workbook or PDF
MAX_DOCUMENT_SECONDS = 60  # to read one page of a PDF
MAX_PAGE_SECONDS = 10  # to parse one page of wikitext
MAX_EMPTY_RECORDS = 250_000  # consecutive
MAX_EMPTY_ROWS = 1 << 20  # consecutive: the height of a spreadsheet
MAX_COMPRESSION_RATIO = 200  # prose compresses about fivefold; checked only above MAX_TEXT_FILE_BYTES
MAX_ARCHIVE_MEMBERS = 250_000


class ParseError(Exception):
    """Invalid input in a file. A reader yields it if it can continue with the next record, and raises it otherwise."""

    def __init__(self, cause: str, advice: str | None = None, line: int | None = None) -> None:
        self.cause, self.advice, self.line = cause, advice or f"fix it{format_skip_advice()}", line

    def with_default_line(self, line: int) -> ParseError:
        """Set this error's line number to `line` unless it has one, and return the error."""
        self.line = self.line or line
        return self

    def to_input_error(self, source: str, unit: str = "line") -> InputError:
        """Return the user-facing error `SOURCE, UNIT N: cause; advice`, with unprintable characters escaped."""
        location = ("stdin" if source == "-" else source) + ("" if self.line is None else f", {unit} {self.line}")
        message = f"{location}: {self.cause}; {self.advice}"
        return InputError("".join(char if char.isprintable() else ascii(char)[1:-1] for char in message))


def format_skip_advice() -> str:
    """Return the clause that ends an error's advice by suggesting `skip_bad`."""
    return f", or pass {format_parameter('skip_bad', True)} to go on without it"


def format_empty_advice() -> str:
    """Return the advice for an input without records."""
    return f"check that this is the right one, or pass {format_parameter('allow_empty', True)} to ingest"


def make_size_error(line: int | None = None) -> ParseError:
    """Return the error for a record at `line` that exceeds MAX_RECORD_BYTES."""
    cause = f"a record is larger than the limit of {MAX_RECORD_BYTES // MB} MB"
    return ParseError(cause, "check that it ends where it should, or split it into smaller records", line)


def make_nesting_error(line: int | None = None) -> ParseError:
    """Return the error for a record at `line` that is nested deeper than MAX_NESTING."""
    return ParseError(f"a record is nested deeper than the limit of {MAX_NESTING} levels", line=line)


def make_encoding_error(encoding: str, line: int, error: Exception | None = None) -> ParseError:
    """Return the error for bytes that are not valid `encoding`. The buffer of the codec's `error` starts at `line`."""
    line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
    advice = f"name the file's encoding with {format_parameter('encoding')} (such as cp1252 or utf-16)"
    return ParseError(f"the bytes are not {encoding} text", advice, line)


def make_read_error(error: Exception) -> ParseError:
    """Translate an `error` from the file system, a decompressor or an archive library into a ParseError."""
    if isinstance(error, OSError) and error.errno:
        return ParseError(f"cannot be read ({error.strerror})", "check the path and its permissions")
    if "not enough memory" in str(error):
        return ParseError("the archive's window is larger than the memory limit", "allow 2 GB more, or decompress it")
    state = "truncated" if isinstance(error, EOFError) else f"damaged ({error})"
    return ParseError(f"the archive is {state}", "download or copy it again")


def check_compression_ratio(decompressed_bytes: int, compressed_bytes: int) -> None:
    """Raise ParseError if `decompressed_bytes` is large and exceeds MAX_COMPRESSION_RATIO × `compressed_bytes`."""
    if decompressed_bytes > max(MAX_TEXT_FILE_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        cause = f"the archive inflates past the limit of {MAX_COMPRESSION_RATIO} times its size"
        raise ParseError(cause, "if it really contains text, decompress it first")


def make_password_error() -> ParseError:
    """Return the error for an encrypted workbook, Word document or PDF."""
    return ParseError("the file is locked with a password", f"save a copy without one{format_skip_advice()}")


def make_damage_error(reason: str) -> ParseError:
    """Return the error for a workbook, Word document or PDF that its library rejects for `reason`."""
    return ParseError(f"the file is truncated or damaged ({reason[:120]})", f"save it again{format_skip_advice()}")


def make_length_error() -> ParseError:
    """Return the error for a workbook, Word document or PDF whose content exceeds MAX_TEXT_FILE_BYTES."""
    return ParseError(f"the content is longer than the limit of {MAX_TEXT_FILE_BYTES // MB} MB", "split the file")
