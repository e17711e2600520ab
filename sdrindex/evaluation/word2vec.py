"""A reader for other tools' vectors: word2vec's text and binary formats, and GloVe's, plain or compressed."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sdrindex.errors import InputError, format_parameter
from sdrindex.evaluation.space import WordVectorSpace
from sdrindex.readers.files import SQLITE_MAGIC, InputStream, open_stream

MAX_DIMENSIONS = 65_536
_ERROR_BY_MAGIC = {
    b"\xba\x16\x4f\x2f": "is a fastText model: give the .vec file that was written with it",
    b"\x80": "is a pickle, such as gensim's save() writes: write it with save_word2vec_format()",
    SQLITE_MAGIC: "is a database: give a word2vec file, or omit {vectors} to score an index",
    b"PK\x03\x04": "is a zip archive: unpack it and give the vectors inside",
}
type _Entry = tuple[bytes, np.ndarray]  # a word and its float32 vector


def read_word2vec(path: str | Path, name: str | None = None) -> WordVectorSpace:
    """Read the vectors at `path`, most frequent word first, as a space called `name` (default: the file's name).

    A repeated word keeps its first vector. A missing test word falls back to its most frequent case variant.
    """
    path = Path(path)
    vectors: dict[str, np.ndarray] = {}
    for word, vector in iter_word_vectors(path):
        vectors.setdefault(word, vector)
    words, matrix = list(vectors), np.stack(list(vectors.values()))
    vocabulary, case_variants = set(words), {word.casefold(): word for word in reversed(words)}

    def normalise_word(word: str) -> str:
        key = word if word in vocabulary else word.replace(" ", "_")
        return key if key in vocabulary else case_variants.get(key.casefold(), key.casefold())

    return WordVectorSpace(name or path.name, words, matrix, normalise_word)


def iter_word_vectors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each word of the file at `path` with its finite float32 vector, without holding the file in memory."""
    word = None
    with open_stream(path) as stream:
        for encoded_word, vector in _read_entries(stream, path):
            word = encoded_word.decode(errors="replace")  # word2vec truncates words within a character
            if not np.isfinite(vector).all():
                raise InputError(f"{path}: the vector of {word!r} holds NaN or infinity: correct or remove it")
            yield word, vector
    if word is None:
        raise InputError(f"{path} holds no vectors: give a word2vec file, text or binary")


def _read_entries(stream: InputStream, path: Path) -> Iterator[_Entry]:
    """Detect the format of `stream`, parse its entries, and check their count against its header, if it has one."""
    first_line, _, body = stream.head.removeprefix(BOM_UTF8).partition(b"\n")
    for magic, message in _ERROR_BY_MAGIC.items():
        if first_line.startswith(magic):
            raise InputError(f"{path} {message.format(vectors=format_parameter('vectors'))}")
    fields = first_line.split()
    if len(fields) != 2 or not all(field.isdigit() and len(field) < 19 for field in fields):
        yield from _parse_text(enumerate(stream.iter_lines(), 1), None, path)
        return
    expected_count, dimensions = map(int, fields)
    if not 0 < dimensions <= MAX_DIMENSIONS:
        raise InputError(
            f"{path}, line 1: {dimensions:,} dimensions are not from 1 to {MAX_DIMENSIONS:,}: correct the header"
        )
    # Whole lines, long enough to contain the first binary vector even if one of its bytes is a line feed.
    if _is_text_format(body[: body.find(b"\n", 4 * dimensions + 256) + 1 or None]):
        entries = _parse_text(islice(enumerate(stream.iter_lines(), 1), 1, None), dimensions, path)
    else:
        entries = _parse_binary(stream.iter_raw_blocks(), dimensions)
    entry_count = 0
    for entry in entries:
        entry_count += 1
        yield entry
    if entry_count != expected_count:
        raise InputError(
            f"{path} has {entry_count:,} vectors but its header says {expected_count:,}: "
            "fetch the whole file again, or correct the header"
        )


def _is_text_format(sample: bytes) -> bool:
    """Return whether the lines of `sample` are printable ASCII after their word, which binary floats are not."""
    values = b"".join(line.split(None, 1)[-1] for line in sample.splitlines() if line.strip())
    first_line = sample.strip().split(b"\n")[0]
    return _is_printable_ascii(values) or (len(first_line) > 32 and _is_printable_ascii(first_line.split(None, 1)[-1]))


def _is_printable_ascii(data: bytes) -> bool:
    return data.isascii() and data.replace(b"\t", b" ").replace(b"\r", b" ").decode().isprintable()


def _parse_text(lines: Iterable[tuple[int, bytes]], dimensions: int | None, path: Path) -> Iterator[_Entry]:
    """Yield the entry in each of the numbered `lines`. If `dimensions` is None, the first line determines it."""
    for line_number, line in lines:
        if not (fields := line.split()):
            continue
        dimensions = dimensions or len(fields) - 1
        word_parts, vector = fields[:-dimensions], _parse_floats(fields[-dimensions:])
        # GloVe has words with spaces, but a decimal number after the word means that the vector is too long.
        is_too_long = len(word_parts) > 1 and b"." in word_parts[-1] and _parse_floats(word_parts[-1:]) is not None
        if not word_parts or vector is None or is_too_long:
            raise InputError(
                f"{path}, line {line_number}: expected a word and {dimensions or 'its'} numbers, with spaces between "
                "them and decimal points: correct the line, or give a word2vec file"
            )
        yield b" ".join(word_parts), vector


def _parse_floats(fields: list[bytes]) -> np.ndarray | None:
    """Return `fields` as float32, or None if any is not a number."""
    try:
        return np.array(fields, dtype=np.float32)
    except ValueError:
        return None


def _parse_binary(blocks: Iterator[bytes], dimensions: int) -> Iterator[_Entry]:
    """Yield the complete entries that follow the header line in `blocks`, a file in word2vec's binary format."""
    data, start = b"", 0
    for block in chain([next(blocks).partition(b"\n")[2]], blocks):
        data, start = data[start:] + block, 0
        while 0 <= (space := data.find(b" ", start)) < len(data) - 4 * dimensions:
            yield data[start:space].lstrip(b"\n"), np.frombuffer(data, "<f4", dimensions, space + 1)
            start = space + 1 + 4 * dimensions
