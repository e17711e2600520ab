"""The commands that take texts: search, keywords, slice and classify. A handler's docstring is its help text."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from sdrindex.cli.registry import Where, register_command
from sdrindex.cli.tables import Table, print_note
from sdrindex.formatting import truncate_text
from sdrindex.index import Index

_TEXT_WIDTH, _TITLE_WIDTH = 100, 40  # characters in an aligned table
_MAX_BATCH_CHARACTERS = 256_000_000
_EXAMPLES_HELP = "A table or JSON records with label and text, or a directory with a subdirectory per class."
_BATCH_FILE_HELP = "Read the texts from a table, JSON records, a directory or lines."

Text = Annotated[list[str] | None, Argument(help="The text, or - for stdin.", show_default=False)]
File = Annotated[Path | None, Option("--file", "-f", help="Read the text from this file.")]
Encoding = Annotated[str, Option(help="The encoding of files and stdin.")]
Count = Annotated[int, Option("-n", min=1, help="How many results.")]


@register_command("search", '"big cats that hunt at night" --articles')
def run_search(
    index: Index,
    output_format: str,
    text: Text = None,
    file: File = None,
    topn: Count = 10,
    articles: Annotated[bool, Option("--articles", help="List each article once, with its best paragraph.")] = False,
    collection: Annotated[str | None, Option(help="Search only this collection.")] = None,
    where: Where = None,
    without: Annotated[int | None, Option(metavar="DOC_ID", help="Exclude the text's source paragraph.")] = None,
    encoding: Encoding = "utf-8",
) -> Table:
    """Find paragraphs or articles, by their words and by their meaning.

    A phrase in double quotes must occur: write '"to be or not to be"', so that the shell keeps them.
    """
    query = _read_input_text(text, file, encoding)
    hits = index.search(query, topn, articles=articles, collection=collection, where=where, without=without)
    if not hits:
        print_note("nothing matches: try other words" + ", or fewer quotes" * ('"' in query))
    elif not any(hit.matches or hit.title_matches for hit in hits):
        print_note("none of these has a word of the query: they are the nearest by meaning or spelling")
    if output_format == "table":
        rows = [[hit.score, _shorten_line(hit.title or hit.key, _TITLE_WIDTH), hit.doc_id, hit.excerpt] for hit in hits]
        return Table(("score", "title", "doc_id", "text"), rows)
    columns = ("score", "title", "doc_id", "article_id", "collection", "text", "key", "excerpt")
    return Table.from_records(hits, (*columns, "matches", "title_matches") if output_format == "json" else columns)


@register_command("keywords", '"The jaguar is a big cat that hunts deer in the rain forest."')
def run_keywords(
    index: Index, text: Text = None, file: File = None, topn: Count = 10, encoding: Encoding = "utf-8"
) -> Table:
    """List the words and phrases that best represent a text."""
    keywords = index.keywords(_read_input_text(text, file, encoding), topn)
    if not keywords:
        print_note("the text has only stop words and numbers")
    return Table(("word", "score", "count"), keywords)


@register_command("slice", '"Lions hunt zebra. Tigers stalk their prey. Banks lend money. A loan earns interest."')
def run_slice(
    index: Index,
    output_format: str,
    text: Text = None,
    file: File = None,
    sensitivity: Annotated[float, Option(help="Above 1 cuts more often, below 1 less often.")] = 1.0,
    encoding: Encoding = "utf-8",
) -> Table:
    """Cut a text where its topic changes."""
    segments = index.slice(_read_input_text(text, file, encoding), sensitivity=sensitivity)
    if output_format == "json":
        return Table.from_records(segments)
    # A keyword may contain spaces, which would be the default separator.
    records = [segment._asdict() | {"keywords": ", ".join(segment.keywords)} for segment in segments]
    return _tabulate_texts(records, segments[0]._fields, output_format)


@register_command("classify", 'docs/examples.csv "The cheetah runs down its prey."')
def run_classify(
    index: Index,
    output_format: str,
    examples: Annotated[Path, Argument(help=_EXAMPLES_HELP)],
    texts: Annotated[list[str] | None, Argument(help="The texts, or - for one on each line of stdin.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help=_BATCH_FILE_HELP)] = None,
    label_field: Annotated[str | None, Option(help="The field or column with the label.")] = None,
    text_field: Annotated[str | None, Option(help="The field or column with the text.")] = None,
    encoding: Encoding = "utf-8",
) -> Table:
    """Label texts, from a few examples of each class.

    Records from --file keep their ids. If they have labels too, the accuracy is reported.
    """
    from sdrindex.readers.text_lists import TextRecord, read_text_records

    records = [TextRecord(None, None, text) for text in texts or ()]
    if path := _select_input_path(texts, file):
        if path == str(examples) == "-":
            raise BadParameter("stdin can hold the examples or the texts, but not both")
        records = read_text_records(path, label_field, text_field, encoding, _MAX_BATCH_CHARACTERS)
    texts = [record.text for record in records]
    predictions = index.classify(texts, examples, label_field=label_field, text_field=text_field, encoding=encoding)
    rows = [
        prediction._asdict() | {"id": record.id, "expected": record.label}
        for record, prediction in zip(records, predictions, strict=True)
    ]
    if miss_count := sum(row["label"] is None for row in rows):
        print_note(f"{miss_count:,} of the texts have no word that the index or the examples know, and so no label")
    input_columns = ["id"] if any(row["id"] is not None for row in rows) else []
    if label_pairs := [(row["expected"], row["label"]) for row in rows if row["expected"]]:
        print_note(_format_accuracy(label_pairs))
        input_columns.append("expected")
    columns = ["label", "score", "margin", "text"]
    columns = input_columns + columns if output_format == "table" else columns + input_columns
    return _tabulate_texts(rows, columns, output_format)


def _format_accuracy(pairs: list[tuple[str, str | None]]) -> str:
    """Describe the accuracy of (expected, predicted) label `pairs`, and that of the majority-class baseline."""
    from sdrindex.readers.text_lists import unify_labels

    labels = unify_labels(label or "" for pair in pairs for label in pair)
    correct_count = sum(expected == predicted for expected, predicted in zip(labels[::2], labels[1::2], strict=True))
    [(majority_label, majority_count)] = Counter(labels[::2]).most_common(1)
    return (
        f"accuracy {correct_count / len(pairs):.3f} ({correct_count:,} of {len(pairs):,} labelled records); "
        f"the largest class, {majority_label!r}, has {majority_count / len(pairs):.3f}"
    )


def _select_input_path(arguments: list[str] | None, file: Path | None) -> str | None:
    """Return the path to read the input from ("-" for stdin), or None if `arguments` are the text itself."""
    if arguments and file:
        raise BadParameter("give a text or --file, not both")
    if not arguments and not file and sys.stdin.isatty():
        raise BadParameter("give a text, --file PATH, or - for stdin")
    if not arguments or arguments == ["-"]:
        return str(file or "-")
    if len(arguments) == 1 and os.path.isfile(arguments[0]):
        print_note(f"{arguments[0]!r} is taken as the text itself: pass --file to read that file")
    return None


def _read_input_text(arguments: list[str] | None, file: Path | None, encoding: str) -> str:
    """Return the contents of `file` or stdin, or else `arguments` joined with spaces."""
    if path := _select_input_path(arguments, file):
        from sdrindex.query.text_vectors import MAX_TEXT_LENGTH
        from sdrindex.readers.text_lists import read_text_file

        return read_text_file(path, encoding, MAX_TEXT_LENGTH)
    return " ".join(arguments or ())


def _tabulate_texts(records: Iterable[Any], columns: Sequence[str], output_format: str) -> Table:
    """Tabulate `records` under `columns`. The last column is a text, which the aligned format truncates."""
    table = Table.from_records(records, columns)
    if output_format == "table":
        table.rows = [[*row[:-1], _shorten_line(row[-1], _TEXT_WIDTH)] for row in table.rows]
    return table


def _shorten_line(text: str, max_length: int) -> str:
    """Collapse the white space in `text`, and truncate it to `max_length` characters."""
    return truncate_text(" ".join(text.split()), max_length)
