"""Export an index's words as vectors for other tools, or as a slim index, and recognise previous exports."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import orjson

from sdrindex.arrays import normalise_l2
from sdrindex.errors import NotReadyError, SettingsError, format_call, format_parameter
from sdrindex.export.destination import replace_atomically
from sdrindex.formatting import escape_spreadsheet_cell, escape_unprintable, format_count
from sdrindex.query.snapshot import Snapshot, get_vocabulary
from sdrindex.store import drift, fingerprints, slim, words

STDOUT = "-"
VECTOR_KINDS = ("bits", "profiles")
DECIMALS = 5  # profiles are stored in steps of about 0.001
_BLOCK_CELLS = 1 << 20  # vector components in memory at once
_MAX_LINE_BYTES = 1 << 20  # read to recognise a previous export
# A word2vec file has no place for metadata, so ours end in whitespace that readers skip.
_WORD2VEC_MARK = b"\t" * 8 + b"\n"
# gensim and pandas decompress by suffix, so a file with such a name has to be compressed.
_COMPRESSORS: dict[str, tuple[Callable[[IO[bytes]], Any], Callable[[IO[bytes]], Any]]] = {  # (writer, reader)
    ".gz": (lambda file: gzip.GzipFile("", "wb", 1, file, mtime=0), gzip.open),
    ".bz2": (partial(bz2.BZ2File, mode="wb"), bz2.open),
    ".xz": (partial(lzma.LZMAFile, mode="wb", preset=0), lzma.open),
}


@dataclass
class ExportReport:
    """The result of an export: its path and format, the map's id, and the numbers of words and bytes written."""

    path: str
    format: str
    vectors: str
    map: str
    words: int = 0
    bytes: int | None = None
    notes: list[str] = field(default_factory=list)


def export_words(
    snapshot: Snapshot,
    path: str | os.PathLike[str],
    format_name: str | None,
    vectors: str | None,
    limit: int | None,
    force: bool,
) -> ExportReport:
    """Write the `vectors` ("bits" or "profiles") of the `limit` most frequent words to `path`, or stdout for "-".

    `format_name` defaults to the format of the suffix. `force` also replaces a file that is not a previous export.
    """
    path = os.fspath(path)
    compress, decompress = _COMPRESSORS.get(PurePath(path).suffix.lower(), (None, None))
    format_name = format_name or _infer_format_name(PurePath(path).stem if compress else path)
    _check_export_options(format_name, vectors, limit, is_streamed=path == STDOUT or compress is not None)
    file_format = EXPORT_FORMATS[format_name]
    report = ExportReport(path, format_name, vectors or file_format.default_vectors, snapshot.map.id)
    if stale_count := len(words.get_stale_word_ids(snapshot.connection)):
        rebuild = format_call("rebuild_fingerprints")
        if format_name == "slim" and drift.has_new_deletions(snapshot.connection):
            raise NotReadyError(f"a slim index would disclose words of removed text: run {rebuild} first")
        report.notes.append(f"exported {format_count(stale_count, 'stale word')}: run {rebuild} first")
    if file_format.write and path == STDOUT:
        selection = _select_words(snapshot, report, limit)
        if sys.stdout.isatty():
            if format_name == "word2vec-binary":
                raise SettingsError(f"{format_name} would garble the terminal: redirect stdout, or give a file name")
            selection = replace(selection, words=list(map(escape_unprintable, selection.words)))
        file_format.write(selection, sys.stdout.buffer)
        return report

    def is_previous_output(file: IO[bytes]) -> bool:
        with decompress(file) if decompress else file as stream:
            return file_format.is_previous_output(stream)

    with replace_atomically(path, snapshot.database.path, is_previous_output, force) as temp_path:
        if file_format.write:
            with temp_path.open("wb") as file, compress(file) if compress else file as stream:
                file_format.write(_select_words(snapshot, report, limit), stream)
        else:
            slim.write_slim_copy(snapshot.connection, temp_path)
            report.words = fingerprints.count_fingerprints(snapshot.connection)
        report.bytes = temp_path.stat().st_size
    return report


def _infer_format_name(path: str) -> str:
    """Return the name of the export format that the suffix of `path` implies, or raise SettingsError."""
    for name, file_format in EXPORT_FORMATS.items():
        if PurePath(path).suffix.lower() in file_format.suffixes:
            return name
    advice = f"add {format_parameter('format')} with one of {', '.join(EXPORT_FORMATS)}"
    raise SettingsError(f"the name {path} does not tell the format: {advice}")


def _check_export_options(format_name: str, vectors: str | None, limit: int | None, is_streamed: bool) -> None:
    """Raise SettingsError if an option is invalid, or if the format does not support it or a non-seekable stream."""
    if format_name not in EXPORT_FORMATS:
        raise SettingsError(f"there is no format {format_name!r}: give one of {', '.join(EXPORT_FORMATS)}")
    if vectors not in (None, *VECTOR_KINDS):
        raise SettingsError(f"there are no vectors called {vectors!r}: give {' or '.join(VECTOR_KINDS)}")
    if limit is not None and limit < 1:
        raise SettingsError(f"cannot export {limit} words: ask for 1 or more")
    if format_name == "slim" and (vectors or limit):
        advice = f"leave out {format_parameter('vectors')} and {format_parameter('limit')}"
        raise SettingsError(f"a slim index holds every word's bits and profile: {advice}")
    if is_streamed and not EXPORT_FORMATS[format_name].is_streamable:
        example = f"out{EXPORT_FORMATS[format_name].suffixes[0]}"
        raise SettingsError(f"{format_name} cannot be piped or compressed: give a file name such as {example}")


@dataclass(frozen=True)
class ExportSelection:
    """The words to export, most frequent first, with access to their vectors in blocks of bounded size."""

    snapshot: Snapshot
    word_ids: np.ndarray
    words: list[str]
    counts: np.ndarray
    is_bits: bool  # otherwise the vectors are profiles

    @property
    def column_count(self) -> int:
        """The length of a dense vector: the map's cluster count for bits, or its dimensions for profiles."""
        return self.snapshot.map.cluster_count if self.is_bits else self.snapshot.map.dimensions

    def load_dense_vectors(self, block: slice) -> np.ndarray:
        """Return a (words in `block`, `column_count`) matrix of uint8 bits or of L2-normalised float32 profiles."""
        connection, word_ids = self.snapshot.connection, self.word_ids[block]
        if not self.is_bits:
            return normalise_l2(fingerprints.load_profiles(connection, word_ids, self.column_count))
        indptr, bits, _ = fingerprints.load_bits(connection, word_ids)
        rows = np.zeros((len(word_ids), self.column_count), np.uint8)
        rows[np.repeat(np.arange(len(rows)), np.diff(indptr)), bits] = 1
        return rows

    def iter_entries(self, dense: bool = False) -> Iterator[tuple[str, int, np.ndarray]]:
        """Yield (word, count, vector) per word. Unless `dense`, the vector is cluster ids or a rounded profile."""
        block_size = _BLOCK_CELLS // self.column_count
        for block in (slice(start, start + block_size) for start in range(0, len(self.words), block_size)):
            if dense:
                vectors = list(self.load_dense_vectors(block))
            elif self.is_bits:
                vectors = fingerprints.load_bits(self.snapshot.connection, self.word_ids[block]).split_rows()
            else:
                vectors = list(self.load_dense_vectors(block).round(DECIMALS))
            yield from zip(self.words[block], self.counts[block].tolist(), vectors, strict=True)


def _select_words(snapshot: Snapshot, report: ExportReport, limit: int | None) -> ExportSelection:
    """Select the `limit` most frequent words, spelt for `report.format`, and record their number in `report`."""
    word_ids, vocabulary, counts = get_vocabulary(snapshot)
    vocabulary = vocabulary[: np.count_nonzero(counts)]  # a removed word keeps its fingerprint until the next rebuild
    joins_phrases = report.format.startswith("word2vec")
    index_by_word: dict[str, int] = {}
    for index, word in enumerate(vocabulary[:limit]):
        index_by_word.setdefault(word.replace(" ", "_") if joins_phrases else word, index)
    if collisions := len(vocabulary[:limit]) - len(index_by_word):
        report.notes.append(
            f"{collisions:,} phrases are spelt like a word once joined by _: the more frequent was kept"
        )
    indices, report.words = list(index_by_word.values()), len(index_by_word)
    return ExportSelection(snapshot, word_ids[indices], list(index_by_word), counts[indices], report.vectors == "bits")


def _write_word2vec_text(selection: ExportSelection, stream: IO[bytes]) -> None:
    """Write a header with the matrix's shape, then one line per word with its space-separated components."""
    stream.write(b"%d %d" % (len(selection.words), selection.column_count))
    for word, _, vector in selection.iter_entries(dense=selection.is_bits):
        if selection.is_bits:  # each uint16 is the two characters " 0" or " 1"
            digits = (vector.astype("<u2") << 8) + np.uint16(int.from_bytes(b" 0", "little"))
            stream.write(b"\n%b%b" % (word.encode(), digits.tobytes()))
        else:
            stream.write(b"\n%b %b" % (word.encode(), _format_numbers(vector, b" ")))
    stream.write(_WORD2VEC_MARK)


def _write_word2vec_binary(selection: ExportSelection, stream: IO[bytes]) -> None:
    """Write a header with the matrix's shape, then each word with its components as little-endian float32."""
    stream.write(b"%d %d" % (len(selection.words), selection.column_count))
    for word, _, vector in selection.iter_entries(dense=True):
        stream.write(b"\n%b %b" % (word.encode(), vector.astype("<f4").tobytes()))
    stream.write(_WORD2VEC_MARK)


def _write_json_lines(selection: ExportSelection, stream: IO[bytes]) -> None:
    """Write one JSON object per word, with the keys `word`, `count`, and `bits` or `profile`."""
    key, flags = "bits" if selection.is_bits else "profile", orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    for word, count, vector in selection.iter_entries():
        stream.write(orjson.dumps({"word": word, "count": count, key: vector}, option=flags))


def _write_csv(selection: ExportSelection, stream: IO[bytes]) -> None:
    """Write one row per word: the word, its count, and one cell of cluster ids or one cell per profile dimension."""
    names = ["bits"] if selection.is_bits else [f"d{column}" for column in range(selection.column_count)]
    stream.write(",".join(["word", "count", *names]).encode() + b"\n")
    for word, count, vector in selection.iter_entries():
        csv.writer(prefix := io.StringIO(), lineterminator="").writerow([escape_spreadsheet_cell(word), count])
        numbers = _format_numbers(vector, b" " if selection.is_bits else b",")
        stream.write(b"%b,%b\n" % (prefix.getvalue().encode(), numbers))


def _write_npz(selection: ExportSelection, stream: IO[bytes]) -> None:
    """Write the arrays `words`, `counts` and `map`, with `profiles` or those of `scipy.sparse.save_npz`, unpickled."""
    snapshot = selection.snapshot
    arrays = {"words": np.array(selection.words, str), "counts": selection.counts, "map": np.array(snapshot.map.id)}
    if selection.is_bits:
        indptr, bits, _ = fingerprints.load_bits(snapshot.connection, selection.word_ids)
        shape = np.array([len(selection.words), selection.column_count])
        ones = np.broadcast_to(np.float32(1), len(bits))  # uint8 would overflow in `matrix @ matrix.T`
        arrays |= {"format": np.array(b"csr"), "shape": shape, "indices": bits, "indptr": indptr, "data": ones}
    else:
        arrays["profiles"] = selection.load_dense_vectors(slice(None))
    with ZipFile(stream, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            # The two large arrays would take seconds to compress, and hardly shrink.
            archive.compression = ZIP_STORED if name in ("indices", "profiles") else ZIP_DEFLATED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _format_numbers(values: np.ndarray, separator: bytes) -> bytes:
    """Return the 1-D array `values` as shortest round-trip decimals, joined by `separator`."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b",", separator)


def _is_word2vec_export(file: IO[bytes]) -> bool:
    """Return whether `file` starts with a word2vec header and ends with `_WORD2VEC_MARK`."""
    if not re.fullmatch(rb"\d+ \d+\n", file.readline(100)):
        return False
    file.seek(-len(_WORD2VEC_MARK), os.SEEK_END)
    return file.read() == _WORD2VEC_MARK


def _is_json_lines_export(file: IO[bytes]) -> bool:
    record = orjson.loads(file.readline(_MAX_LINE_BYTES))
    return isinstance(record, dict) and list(record) in (["word", "count", "bits"], ["word", "count", "profile"])


def _is_csv_export(file: IO[bytes]) -> bool:
    return bool(re.fullmatch(rb"word,count(,bits|(,d\d+)+)\n", file.readline(_MAX_LINE_BYTES)))


def _is_npz_export(file: IO[bytes]) -> bool:
    with ZipFile(file) as archive:
        return archive.namelist()[:3] == ["words.npy", "counts.npy", "map.npy"]


def _is_slim_export(file: IO[bytes]) -> bool:
    return slim.is_slim_file(Path(file.name))


class ExportFormat(NamedTuple):
    """An export format: its file suffixes, its writer, and the test for a file that it wrote before."""

    suffixes: tuple[str, ...]
    default_vectors: str
    write: Callable[[ExportSelection, IO[bytes]], None] | None  # None for a database
    is_previous_output: Callable[[IO[bytes]], bool]
    is_streamable: bool = True


EXPORT_FORMATS = {
    "word2vec": ExportFormat((".vec", ".txt"), "profiles", _write_word2vec_text, _is_word2vec_export),
    "word2vec-binary": ExportFormat((".bin",), "profiles", _write_word2vec_binary, _is_word2vec_export),
    "npz": ExportFormat((".npz",), "bits", _write_npz, _is_npz_export, is_streamable=False),
    "jsonl": ExportFormat((".jsonl", ".ndjson"), "bits", _write_json_lines, _is_json_lines_export),
    "csv": ExportFormat((".csv",), "bits", _write_csv, _is_csv_export),
    "slim": ExportFormat((".db", ".sqlite"), "bits and profiles", None, _is_slim_export, is_streamable=False),
}
