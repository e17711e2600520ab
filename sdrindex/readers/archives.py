"""Stream the members of zip and tar archives, without extracting them."""

import io
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any

from sdrindex.readers import limits
from sdrindex.readers.article import ReadReport
from sdrindex.readers.files import METADATA_FILE, PAGE_ASSET, READ_ERRORS, BlockReader, InputStream, filter_corpus_files
from sdrindex.readers.limits import MAX_ARCHIVE_MEMBERS, MB, ParseError

_MAX_DIRECTORY_BYTES = 160 * MAX_ARCHIVE_MEMBERS  # zipfile loads a zip's whole central directory in one read
_MAX_DEFERRED_MEMBERS = 100  # metadata files such as READMEs, buffered until all names in a tar are known
_MAX_LINK_DEPTH = 8
_MAX_LINK_BYTES = 4096
_UTF8_NAME_FLAG = 0x800


def iter_archive_members(archive: InputStream, report: ReadReport) -> Iterator[InputStream]:
    """Yield a stream for each corpus file in a zip (by name) or tar (as stored), valid until the next is requested."""
    iter_members = _iter_zip_members if archive.head.startswith(b"PK") else _iter_tar_members
    try:
        for name, file in iter_members(archive):  # nothing is extracted, so a name is never used as a real path
            path = os.path.join(archive.name, *name.split("/"))
            if file is None:
                report.count_ignored_file(path)
            else:
                yield InputStream(path, file, archive.encoding, archive)
    except (*READ_ERRORS, ValueError, OverflowError) as error:
        raise limits.make_read_error(error) from error
    except RuntimeError as error:  # encryption, or a compression method that Python lacks
        cause = f"the archive cannot be opened ({str(error).rpartition('> ')[2]})"
        raise ParseError(cause, "unpack it first") from error


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open the zip in the seekable `file`, or raise ParseError if it has too many members or inflates too much."""
    zip_file = zipfile.ZipFile(_SizeLimitedZipSource(file))
    _check_member_count(len(entries := zip_file.infolist()))
    limits.check_compression_ratio(sum(entry.file_size for entry in entries), file.seek(0, os.SEEK_END))
    return zip_file


def _decode_zip_name(entry: zipfile.ZipInfo) -> str:
    """Return the name of `entry`. Without the UTF-8 flag, which macOS omits, it is UTF-8 if valid and else cp437."""
    try:
        return entry.filename if entry.flag_bits & _UTF8_NAME_FLAG else entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _iter_zip_members(archive: InputStream) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield the name and open file of each member of the zip `archive` in name order, with None if it is ignored."""
    with archive.open_seekable() as file, open_zip(file) as zip_file:
        counts = Counter[str]()  # the last member of a name keeps it, as when the archive is unpacked
        members = [entry for entry in reversed(zip_file.infolist()) if not entry.is_dir()]
        entries = {_make_member_name(_decode_zip_name(entry), counts): entry for entry in members}
        if "[Content_Types].xml" in entries or "mimetype" in entries:
            raise ParseError(
                "this is an e-book, or an office document of a kind that is not read",
                f"save it as .docx, PDF or plain text{limits.format_skip_advice()}",
            )
        target_by_link = {
            name: _resolve_symlink(name, zip_file.read(entry).decode(errors="replace"))
            for name, entry in entries.items()
            if stat.S_ISLNK(entry.external_attr >> 16) and entry.file_size <= _MAX_LINK_BYTES
        }
        names = sorted(entries, key=lambda name: name.split("/"))
        corpus_names = set(filter_corpus_files(names))
        for name in names:
            archive.bytes_read += entries[name].compress_size
            entry = entries.get(_follow_links(name, target_by_link)) if name in corpus_names else None
            with zip_file.open(entry) if entry else nullcontext() as member:
                yield name, member


def _iter_tar_members(archive: InputStream) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield the name and open file of each member of the tar `archive`, with None if it is ignored. Links come last."""
    size = data_end = 0  # the bytes read, and the offset after the last non-zero byte

    def iter_measured_blocks() -> Iterator[bytes]:
        nonlocal size, data_end
        for block in archive.iter_raw_blocks():
            if length := len(block.rstrip(b"\0")):
                data_end = size + length
            size += len(block)
            yield block

    names, deferred, blocks = [], dict[str, IO[bytes]](), iter_measured_blocks()
    target_by_link: dict[str, str] = {}
    with _open_tar(blocks) as tar:
        for name, entry in _iter_tar_entries(tar):
            names.append(name)
            if entry.issym() or entry.islnk():
                target_by_link[name] = _resolve_symlink(name if entry.issym() else "", entry.linkname)
            elif not entry.isfile():
                yield name, None
            elif METADATA_FILE.search(name) and entry.size < MB and len(deferred) < _MAX_DEFERRED_MEMBERS:
                deferred[name] = io.BytesIO(tar.extractfile(entry).read())
            else:  # assets are skipped, since their page may follow
                yield name, tar.extractfile(entry) if name in filter_corpus_files([name, "page.html"]) else None
    corpus_names = set(filter_corpus_files(names))
    yield from ((name, file if name in corpus_names else None) for name, file in deferred.items())
    # tarfile treats a damaged or missing header as the end of the archive. Only zeros follow the real end.
    if any(data_end > tar.offset for _ in blocks) or not data_end <= tar.offset < size:
        raise tarfile.ReadError("a member's header is truncated or invalid")
    links_by_target: dict[str, list[str]] = {}
    for name in target_by_link:
        is_read = name in corpus_names and not PAGE_ASSET.search(name)
        links_by_target.setdefault(_follow_links(name, target_by_link) if is_read else "", []).append(name)
    if archive.is_on_disk and links_by_target.keys() & names:
        yield from _iter_linked_members(archive, links_by_target)
    yield from ((name, None) for links in links_by_target.values() for name in links)


def _iter_linked_members(
    archive: InputStream, links_by_target: dict[str, list[str]]
) -> Iterator[tuple[str, IO[bytes]]]:
    """Read the tar `archive` again, yield each link with its target's content, and pop it from `links_by_target`."""
    with (
        open(archive.name, "rb") as file,
        _open_tar(InputStream(archive.name, file, archive.encoding).iter_raw_blocks()) as tar,
    ):
        for target, entry in _iter_tar_entries(tar):
            if entry.isfile() and target in links_by_target:
                limits.check_compression_ratio(entry.size, archive.bytes_read)  # a sparse member may be far larger
                with tempfile.TemporaryFile() as content:
                    shutil.copyfileobj(tar.extractfile(entry), content)
                    for name in links_by_target.pop(target):
                        content.seek(0)
                        yield name, content


def _open_tar(blocks: Iterator[bytes]) -> Any:
    """Open the tar in `blocks` for one pass without seeking."""
    return tarfile.open(mode="r|", fileobj=BlockReader(blocks), bufsize=1 << 16, stream=True)  # type: ignore[call-overload]


def _iter_tar_entries(tar: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Yield a distinct name and the header of each member of `tar` that is not a directory."""
    counts = Counter[str]()
    for member_count, entry in enumerate(iter(tar.next, None), 1):
        _check_member_count(member_count)
        if not entry.isdir():
            yield _make_member_name(entry.name, counts), entry


def _resolve_symlink(name: str, target: str) -> str:
    """Return the member name to which the link `name` with `target` points. One outside the archive is no member's."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target))


def _follow_links(name: str, target_by_link: dict[str, str]) -> str:
    """Return the member name at the end of the chain of links from `name`, or "" if that is a cycle."""
    for _ in range(_MAX_LINK_DEPTH):
        if name not in target_by_link:
            return name
        name = target_by_link[name]
    return ""


def _make_member_name(stored_name: str, counts: Counter[str]) -> str:
    """Return `stored_name` as a clean relative path, numbered as "a (2).txt" if `counts` shows that it is taken."""
    name = "/".join(part for part in stored_name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
    directory, slash, basename = name.rpartition("/")
    stem_length = len(basename[:1] + basename[1:].partition(".")[0])
    distinct_name = name
    while counts[distinct_name]:
        counts[name] += 1
        distinct_name = f"{directory}{slash}{basename[:stem_length]} ({counts[name]}){basename[stem_length:]}"
    counts[distinct_name] += 1
    return distinct_name


def _check_member_count(member_count: int) -> None:
    if member_count > MAX_ARCHIVE_MEMBERS:
        raise ParseError(f"the archive has more members than the limit of {MAX_ARCHIVE_MEMBERS:,}", "unpack it first")


class _SizeLimitedZipSource:
    """A file wrapper that keeps zipfile from loading a central directory of more than _MAX_DIRECTORY_BYTES."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell, self.seekable = file, file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        """Read `size` bytes, or raise ParseError if `size` exceeds the limit."""
        _check_member_count(size * MAX_ARCHIVE_MEMBERS // _MAX_DIRECTORY_BYTES)
        return self._file.read(size)
