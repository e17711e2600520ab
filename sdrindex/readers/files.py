"""List input files, and stream files and stdin, decompressed and in bounded memory."""

import codecs
import io
import os
import re
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import IO, Any

from sdrindex.errors import InputError, format_parameter
from sdrindex.parallel import prefetch_iterator
from sdrindex.readers import limits
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.limits import MAX_TEXT_FILE_BYTES, MB, ParseError

STDIN = "-"
SQLITE_MAGIC = b"SQLite format 3\0"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
RECORD_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", *WORKBOOK_SUFFIXES)
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_COMPRESSION_SUFFIX = re.compile(r"\.(?:gz|bz2|xz|zstd?)$", re.IGNORECASE)
_SIDECAR_SUFFIX = re.compile(r"(?:-wal|-shm|-journal|\.lock)$")
# The next four patterns apply to paths relative to the directory or archive.
_IGNORED_FILE = re.compile(
    r"(?:^|/)(?:\.|~\$|(?:__MACOSX|_temporary)(?:/|$)|(?:_SUCCESS|_(?:common_)?metadata|_(?:started|committed)_\d+|"
    r"Thumbs\.db|desktop\.ini|cache-[0-9a-f]{16}\w*\.arrow)$)"
)
_HUGGING_FACE_METADATA = re.compile(r"(?:^|/)dataset_(?:infos?|dict)\.json$")
METADATA_FILE = re.compile(r"(?:^|/)(?:(?i:readme|licen[cs]e|citation)(?:\.md|\.txt|\.cff)?|state\.json|[^/]+\.py)$")
PAGE_ASSET = re.compile(r"\.(?:css|m?js|map|woff2?|[ot]tf|eot|ico|svg|png|jpe?g|gif|webp|avif)$", re.IGNORECASE)
_DECOMPRESSOR_READ_BYTES = 1 << 17
READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)
_DECOMPRESSOR_BY_SIGNATURE: dict[bytes, Callable[[Any], Iterator[bytes]]] = {
    rb"\x1f\x8b": lambda source: _decompress_stream(gzip.open, source),
    rb"BZh.(?:1AY&SY|\x17rE8P\x90)": lambda source: _decompress_stream(bz2.open, source),
    rb"\xfd7zXZ\0": lambda source: _decompress_xz(source),
    # Reddit's dumps use the maximum window size. pzstd's output starts with a skippable frame.
    rb"\(\xb5/\xfd|[P-_]\*M\x18": lambda source: _decompress_stream(
        partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}), source
    ),
}


def list_input_files(path: str, options: ReadOptions, report: ReadReport) -> list[str]:
    """Return the absolute path of the file `path`, or those of the corpus files below a directory, in name order.

    The index of `options` and its side files are never listed. `report` counts the other files that are ignored.
    """
    if path == STDIN:
        return [path]
    is_index_file = _create_index_file_test(options.index_path)
    if is_index_file(path):
        return []
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or directory; check the path")
    if not os.path.isdir(path):
        return [os.path.abspath(path)]
    root = os.path.join(os.path.abspath(path), "")
    try:
        paths = _walk_directory(root, set(), is_index_file, report)
        path_by_name = {file.removeprefix(root).replace(os.sep, "/"): file for file in paths}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}); check its permissions") from error
    corpus_paths = [path_by_name.pop(name) for name in filter_corpus_files(list(path_by_name))]
    for ignored_path in path_by_name.values():
        report.count_ignored_file(ignored_path)
    if not (corpus_paths or options.allow_empty):
        raise InputError(f"{path}: the directory contains no files to read; {limits.format_empty_advice()}")
    return corpus_paths


def _create_index_file_test(index_path: str | None) -> Callable[[str], bool]:
    """Return a test of whether a path leads to the index at `index_path` or to one of its side or working files.

    It opens nothing: closing any descriptor of a file drops all of this process's POSIX locks on it, SQLite's too.
    """
    if index_path is None:
        return lambda path: False
    directory, name = os.path.split(index_path)
    paths = {index_path + suffix for suffix in ("", "-wal", "-shm", "-journal")}
    working_prefix = os.path.join(directory, f".{name}.sdrindex-")
    file_ids = set(map(_get_file_id, [*paths, *(working_prefix + purpose for purpose in ("lock", "writer"))])) - {None}

    def is_index_file(path: str) -> bool:
        real_path = os.path.realpath(path)
        return real_path in paths or real_path.startswith(working_prefix) or _get_file_id(path) in file_ids

    return is_index_file


def _get_file_id(path: str) -> tuple[int, int] | None:
    """Return (device, inode) of `path`, which all its links share, or None if it has none."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None


def get_suffix(path: str) -> str:
    """Return the lower-case extension of `path`, ignoring a compression suffix: ".csv" for "a.CSV.gz"."""
    return os.path.splitext(_COMPRESSION_SUFFIX.sub("", path))[1].lower()


def get_file_stem(path: str) -> str:
    """Return the base name of `path` without its extension and compression suffix: "a" for "data/a.csv.gz"."""
    return os.path.splitext(_COMPRESSION_SUFFIX.sub("", os.path.basename(path)))[0]


def filter_corpus_files(names: list[str]) -> list[str]:
    """Return the relative paths `names` without hidden files, data set metadata and the assets of web pages."""
    is_hugging_face = any(map(_HUGGING_FACE_METADATA.search, names))
    names = [name for name in names if not _IGNORED_FILE.search(name) and not _HUGGING_FACE_METADATA.search(name)]
    data = [
        name for name in names if not METADATA_FILE.search(name) or (name.endswith(".json") and not is_hugging_face)
    ]
    if data and (is_hugging_face or all(get_suffix(name) in RECORD_SUFFIXES for name in data)):
        names = data
    if asset_directories := {
        f"{os.path.splitext(name)[0]}_files" for name in names if get_suffix(name) in HTML_SUFFIXES
    }:
        return [name for name in names if not (PAGE_ASSET.search(name) or os.path.dirname(name) in asset_directories)]
    return names


def _walk_directory(
    directory: str, visited: set[str], is_index_file: Callable[[str], bool], report: ReadReport
) -> Iterator[str]:
    """Yield the files below `directory` in name order, except SQLite's. `visited` guards against symlink cycles."""
    visited.add(os.path.realpath(directory))
    for name in sorted(os.listdir(directory)):
        if is_index_file(path := os.path.join(directory, name)):
            continue
        if os.path.isdir(path) and not _IGNORED_FILE.match(f"{name}/") and os.path.realpath(path) not in visited:
            yield from _walk_directory(path, visited, is_index_file, report)
        elif os.path.isfile(path) and not _IGNORED_FILE.match(name) and not _is_database_file(path):
            yield path
        else:
            report.count_ignored_file(path)


def _is_open_database_file(path: str) -> bool:
    """Return whether `path` leads to a SQLite database that has a WAL, or to one of its side files."""
    return os.path.exists(f"{_SIDECAR_SUFFIX.sub('', os.path.realpath(path))}-wal")


def _is_database_file(path: str) -> bool:
    """Return whether `path` is a SQLite database or one of its side files, without opening one that is in use."""
    return _is_open_database_file(path) or any(map(_has_sqlite_header, (_SIDECAR_SUFFIX.sub("", path), path)))


def _has_sqlite_header(path: str) -> bool:
    if not os.access(path, os.R_OK) or not os.path.isfile(path) or os.path.getsize(path) % 512:  # not whole pages
        return False
    with open(path, "rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


class InputStream:
    """The decompressed content of one file. `head` buffers its first megabyte or more; the rest can be read once."""

    def __init__(self, name: str, file: IO[bytes], encoding: str, archive: InputStream | None = None) -> None:
        self.name, self.encoding, self.archive, self._file = name, encoding, archive, file
        self.is_on_disk = not archive and name != STDIN and file.seekable()
        self.is_compressed = False
        self.scanned_pages: list[int] = []  # set by the PDF reader
        self.bytes_read = self.member_bytes_read = self._decompressed_size = 0
        self.head, self._remaining_blocks, self._deferred_error = b"", self._iter_decompressed_blocks(), None
        try:
            while len(self.head) < MB and (block := next(self._remaining_blocks, b"")):
                self.head += block
        except ParseError as error:  # the complete records before the damage are still read
            self._deferred_error = error

    def decode_head(self) -> str:
        """Decode the first megabyte for format detection, replacing invalid bytes and dropping a byte order mark."""
        return self.head[:MB].decode(self.encoding, errors="replace").removeprefix("\ufeff")

    def iter_raw_blocks(self) -> Iterator[bytes]:
        """Yield all decompressed bytes in blocks, in the file's encoding."""
        yield self.head
        if self._deferred_error:
            raise self._deferred_error
        # A prefetch thread that blocks on a pipe would keep a failed command alive.
        blocks = self._remaining_blocks
        yield from prefetch_iterator(blocks) if self.is_compressed and self.is_on_disk else blocks

    def iter_utf8_blocks(self) -> Iterator[bytes]:
        """Yield the content as blocks of UTF-8 without a byte order mark. UTF-8 input is passed on unvalidated."""
        blocks = self.iter_raw_blocks()
        if codecs.lookup(self.encoding).name not in ("utf-8", "utf-8-sig"):
            blocks = (text.encode(errors="replace") for text in self.iter_text_blocks())
        yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        yield from blocks

    def iter_text_blocks(self) -> Iterator[str]:
        """Yield the content as decoded blocks without a byte order mark. Invalid bytes raise ParseError."""
        line = 0
        try:
            for text in codecs.iterdecode(self.iter_raw_blocks(), self.encoding):
                yield text if line else text.removeprefix("\ufeff")
                line = (line or 1) + text.count("\n")
        except UnicodeError as error:
            raise limits.make_encoding_error(self.encoding, line or 1, error) from error

    def read_text(self, max_chars: int = MAX_TEXT_FILE_BYTES) -> str:
        """Return the whole decoded content. Raise ParseError if it is binary or longer than `max_chars`."""
        parts, char_count = [], 0
        for text in self.iter_text_blocks():
            parts.append(text)
            if (char_count := char_count + len(text)) > max_chars or self._decompressed_size > MAX_TEXT_FILE_BYTES:
                limit = f"{max_chars:,} characters" if max_chars < MAX_TEXT_FILE_BYTES else f"{max_chars // MB} MB"
                raise ParseError(f"the text is longer than the limit of {limit}", "split it, as `split -C` does")
        self.check_not_binary(parts[0] if parts else "")
        return "".join(parts)

    def check_not_binary(self, text: str) -> None:
        """Raise an encoding error if over 1% of `text`, the decoded start of this stream, is NUL characters."""
        if "\0" in text and text.count("\0") > max(2, len(text) // 100):
            raise limits.make_encoding_error(self.encoding, 1)

    def iter_lines(self) -> Iterator[bytes]:
        """Yield the content as UTF-8 lines, each with its terminator: LF, CRLF or CR."""
        line_count, partial_line = 0, b""
        try:
            for block in self.iter_utf8_blocks():
                block = partial_line + block
                lines = block.splitlines(keepends=True) if b"\r" in block else io.BytesIO(block).readlines()
                if lines and len(lines[0]) > limits.MAX_RECORD_BYTES:
                    raise limits.make_size_error()
                partial_line = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
                line_count += len(lines)
                yield from lines
        except ParseError as error:
            raise error.with_default_line(line_count + 1) from None
        yield from filter(None, [partial_line])

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Provide the content as a seekable file. Compressed or piped input is copied to a temporary file."""
        is_seekable = self.is_on_disk and not self.is_compressed
        with nullcontext(self._file) if is_seekable else tempfile.TemporaryFile() as file:
            if not is_seekable:
                file.writelines(self.iter_raw_blocks())
            yield file

    def _iter_file_blocks(self) -> Iterator[bytes]:
        """Yield the underlying file's bytes in blocks of 1 MB, counting them in `bytes_read`."""
        while block := self._file.read(MB):
            self.bytes_read += len(block)
            yield block

    def _iter_decompressed_blocks(self) -> Iterator[bytes]:
        """Yield the file's blocks, decompressed if needed, enforcing the limits on whitespace and compression ratio."""
        blank_bytes = 0
        try:
            blocks = self._iter_file_blocks()
            first_block = next(blocks, b"")
            blocks = chain([first_block], blocks)
            for signature, decompress in _DECOMPRESSOR_BY_SIGNATURE.items():
                if re.match(signature, first_block):
                    self.is_compressed, blocks = True, decompress(BlockReader(blocks))
            for block in filter(None, blocks):
                size = self._decompressed_size = self._decompressed_size + len(block)
                if (blank_bytes := blank_bytes + len(block) if block.isspace() else 0) > limits.MAX_BLANK_BYTES:
                    cause = f"consecutive whitespace exceeds the limit of {limits.MAX_BLANK_BYTES // MB} MB"
                    raise ParseError(cause, "check that this is the right file")
                if self.archive:
                    size = self.archive.member_bytes_read = self.archive.member_bytes_read + len(block)
                limits.check_compression_ratio(size, (self.archive or self).bytes_read)
                yield block
        except READ_ERRORS as error:
            raise limits.make_read_error(error) from error


class BlockReader:
    """A read-only file object over an iterator of byte blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block, self.is_exhausted = blocks, io.BytesIO(), False

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end. A decompressor's buffer-sized read gets the rest of the block."""
        data = b""
        # Decompressors accept more than they ask for, and each extra call makes their thread wait for the GIL.
        while len(data := data + self._block.read(size - len(data) if size < _DECOMPRESSOR_READ_BYTES else -1)) < size:
            if (block := next(self._blocks, None)) is None:
                break
            self._block = io.BytesIO(block)
        self.is_exhausted = not data
        return data


def _decompress_stream(open_compressed: Callable[[Any], io.BufferedIOBase], source: BlockReader) -> Iterator[bytes]:
    """Yield the blocks that `open_compressed` decompresses from `source`. Raise if any input is left unread."""
    with open_compressed(source) as file:
        yield from iter(partial(file.read1, 4 * MB), b"")
    if not source.is_exhausted:  # bz2 stops silently at a damaged stream after the first
        raise lzma.LZMAError("one of its later parts cannot be read")


def _decompress_xz(source: BlockReader) -> Iterator[bytes]:
    """Yield the blocks of the xz streams in `source`. Zeros may follow each stream, which `lzma.open` rejects."""
    data = b""
    while data or (data := source.read(MB)):
        if data := data.lstrip(b"\0"):
            decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            yield decompressor.decompress(data, 4 * MB)
            while not decompressor.eof:
                if not (data := source.read(MB) if decompressor.needs_input else b"") and decompressor.needs_input:
                    raise EOFError
                yield decompressor.decompress(data, 4 * MB)
            data = decompressor.unused_data


@contextmanager
def open_stream(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[InputStream]:
    """Open `path`, or stdin for "-", as a stream. A ParseError in the block becomes an InputError naming the file."""
    try:
        with open_file(name := os.fspath(path), encoding) as file:
            yield InputStream(name, file, encoding)
    except ParseError as error:
        raise error.to_input_error(name) from error


def open_file(path: str, encoding: str) -> AbstractContextManager[IO[bytes]]:
    """Open `path`, or stdin for "-", in binary mode, after checking that `encoding` names a text codec."""
    try:
        "a".encode(encoding).decode(encoding, errors="replace")
    except (LookupError, ValueError) as error:
        advice = f"give {format_parameter('encoding')} a name such as cp1252 or utf-16"
        raise InputError(f"unknown encoding {encoding!r}; {advice}") from error
    if path != STDIN and _is_open_database_file(path):  # see _create_index_file_test
        raise ParseError("this is a SQLite database, or one of its side files", "name the text that it was built from")
    try:
        # Python aborts at exit if a background thread is still blocked inside the shared sys.stdin.buffer.
        return open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN)
    except io.UnsupportedOperation:
        return nullcontext(sys.stdin.buffer)
    except OSError as error:
        raise limits.make_read_error(error) from error
