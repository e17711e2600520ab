"""Read the inputs other than a corpus: single texts, batches of texts, labelled examples and word lists."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sdrindex.errors import InputError, format_parameter
from sdrindex.readers.article import Article, ReadOptions, ReadReport
from sdrindex.readers.corpus import CorpusReader
from sdrindex.readers.files import RECORD_SUFFIXES, get_file_stem, get_suffix, open_stream
from sdrindex.readers.formats.delimited import MAX_TITLE_ROWS
from sdrindex.readers.limits import ParseError, format_skip_advice

LABEL_FIELDS = ("label", "class", "category", "topic")
_COMMENT = re.compile(r"(?:^|\s)[#|].*")  # `C#` is an entry; Snowball's stop lists start comments with a bar
_NOT_AN_ENTRY = re.compile(r"```\w*|sep=.")  # a pasted code fence, and Excel's hint
_HEADER = re.compile(r"(?:stop[ _-]?)?words?|phrases?|terms?", re.IGNORECASE)
_MIN_TABLE_ROWS = 3
_SEPARATOR = re.compile(r"[;\t，、]|(?<!\d),|,(?!\d)")
_QUOTED = re.compile(r"""(["'“‘])(.+)["'”’]""")


class TextRecord(NamedTuple):
    """A text to classify, with the id and the label that its file gives it."""

    id: str | None
    label: str | None
    text: str


def read_text_file(path: str, encoding: str, max_chars: int) -> str:
    """Return the text of the file `path`, or of stdin for "-". Raise InputError if it is longer than `max_chars`."""
    with open_stream(path, encoding) as stream:
        return stream.read_text(max_chars)


def read_text_records(
    path: str, label_field: str | None, text_field: str | None, encoding: str, max_chars: int
) -> list[TextRecord]:
    """Return the records of a table, JSON file or directory, or the non-empty lines of a text of up to `max_chars`."""
    if text_field or label_field or os.path.isdir(path) or get_suffix(path) in RECORD_SUFFIXES:
        return [record for record, _ in _iter_text_records(path, label_field, text_field, encoding)]
    lines = map(str.strip, read_text_file(path, encoding, max_chars).splitlines())
    return [TextRecord(None, None, line) for line in lines if line]


def read_labelled_examples(
    path: str, label_field: str | None, text_field: str | None, encoding: str
) -> list[tuple[str, str]]:
    """Return the (label, text) pairs at `path`, labelled by a field, else by subdirectory, else by file name."""
    pairs = _iter_text_records(path, label_field, text_field, encoding)
    records = [(record, article) for record, article in pairs if record.text]
    examples = [(record.label, record.text) for record, _ in records if record.label]
    if os.path.isdir(path):  # a file next to the subdirectories, such as a README, has no label
        if not examples:
            examples = [(get_file_stem(article.source), text) for _, article in records for text in article.paragraphs]
    elif line := next((article.line for record, article in records if not record.label), None):
        raise InputError(
            f"{path}, line {line}: found no single label under {label_field or ', '.join(LABEL_FIELDS)}; "
            "give each example one, below a header such as label,text, "
            f"or pass {format_parameter('label_field')} and {format_parameter('text_field')}"
        )
    return list(zip(unify_labels(label for label, _ in examples), (text for _, text in examples), strict=True))


def unify_labels(labels: Iterable[str]) -> list[str]:
    """Replace each of `labels` by the first that differs from it only in case, spacing or a final full stop."""
    spellings: dict[str, str] = {}
    return [
        spellings.setdefault(" ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix("."), label)
        for label in labels
    ]


def _iter_text_records(
    path: str, label_field: str | None, text_field: str | None, encoding: str
) -> Iterator[tuple[TextRecord, Article]]:
    """Yield each article at `path`, even an empty one, with its TextRecord, whose text starts with its title field."""
    options = ReadOptions(text_fields=(text_field,) if text_field else (), encoding=encoding)
    label_field = (label_field or "").strip().casefold()
    label_names = (label_field, f"column_{label_field}") if label_field else LABEL_FIELDS
    try:
        for article in CorpusReader(options, ReadReport(), keep_empty=True).read_paths([path]):
            relative_path = os.path.relpath(article.source, path)
            fields = {name.strip().casefold(): value for name, value in json.loads(article.meta or "{}").items()}
            title = fields["title"] = article.title if article.has_title_field else None
            label = next((fields[name] for name in label_names if name in fields), None)
            label = os.path.dirname(relative_path).split(os.sep)[0] if label is None else label
            label = str(label).strip() if isinstance(label, str | int | float) else None
            key = relative_path if article.is_whole_file else str(article.line) if article.key_is_hash else article.key
            heading = [title] if title and label_field != "title" and [title] != article.paragraphs else []
            yield TextRecord(key, label or None, "\n\n".join(heading + article.paragraphs)), article
    except InputError as error:  # the readers' advice names the parameters of `ingest`
        message = str(error).replace(format_parameter("text_fields"), format_parameter("text_field"))
        raise InputError(message.replace(format_skip_advice(), "")) from error


def read_word_list(path: str | os.PathLike[str]) -> list[str]:
    """Return the distinct entries of the UTF-8 file `path` in order, one per line or separated by commas."""
    try:
        with open_stream(path) as stream:
            text = stream.read_text().strip()
    except InputError as error:  # no parameter sets the encoding of a word list
        raise InputError(re.sub("name the file's encoding.*", "save the list as UTF-8", str(error))) from error
    if text.startswith("[") and text.endswith("]"):  # a JSON or Python list
        text = text[1:-1]
    rows = [row for line in text.splitlines() if not _NOT_AN_ENTRY.fullmatch(line) and (row := _split_entries(line))]
    widths = set(map(len, rows))
    from_spreadsheet = get_suffix(os.fspath(path)) in (".csv", ".tsv")
    if len(rows) >= _MIN_TABLE_ROWS and widths != {1} and (from_spreadsheet or len(widths) == 1):
        cause = "this looks like a table, whose other columns may not be entries"
        raise ParseError(cause, "save the list with one entry on each line").to_input_error(os.fspath(path))
    if from_spreadsheet and widths == {1}:
        header_ends = (end for end, row in enumerate(rows[: MAX_TITLE_ROWS + 1], 1) if _HEADER.fullmatch(row[0]))
        rows = rows[next(header_ends, 0) :]
    return list(dict.fromkeys(entry for row in rows for entry in row))


def _split_entries(line: str) -> list[str]:
    """Split one `line` of a word list into entries, without comments, quotes or repeated spaces."""
    cells = map(str.strip, _SEPARATOR.split(_COMMENT.sub("", line)))
    unquoted = (match[2] if (match := _QUOTED.fullmatch(cell)) else cell.strip('"') for cell in cells)
    return [" ".join(cell.split()) for cell in unquoted if cell.strip()]
