"""The commands that query words: neighbours, comparisons, senses and shifts. A handler's docstring is its help text."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from sdrindex.cli.registry import Against, Where, register_command
from sdrindex.cli.tables import Table, print_note, print_table
from sdrindex.errors import QueryError
from sdrindex.fingerprint import Fingerprint
from sdrindex.formatting import truncate_text
from sdrindex.index import Index

if TYPE_CHECKING:
    from sdrindex.query.examples import ExampleParagraph
    from sdrindex.query.neighbours import Neighbour
    from sdrindex.query.senses import Sense
    from sdrindex.query.shift import ShiftRow

_EXCERPT_LENGTH = 100  # characters of a paragraph in an aligned table
_EXCERPT_MARGIN = 16  # characters of context around a match
_MAX_LABELLED_ROWS = 50  # of a shift ranking: labelling a word reads its paragraphs
_QUERY_BATCH_SIZE = 256  # lines of stdin
_NEIGHBOUR_COLUMNS = ("word", "score", "overlap", "count")
_PARAGRAPH_COLUMNS = ("doc_id", "title", "text")
_EXPRESSION_HELP = 'A word, a phrase or an expression with & | ^ - + ( ) and "quotes".'
_RAW_HELP = "Rank every word by its plain score: keep the query's inflections, and discount no rare word."
_IN_HELP = "Tell which meaning this text uses. Repeat it, or give - for stdin's lines."
_BETWEEN_HELP = "Two collections. Default: the index's only two."
_SIDE_PARAGRAPHS_HELP = "How many paragraphs for each side. Default: 3 in a table, else 1."

Term = Annotated[str, Argument(help=_EXPRESSION_HELP, show_default=False)]
WordCount = Annotated[int, Option("-n", min=1, help="How many words.")]
ParagraphCount = Annotated[int, Option(min=0, max=1000, help="How many paragraphs to show for each.")]
Bits = Annotated[bool, Option("--bits", help="Use the bits, not the profiles.")]
Raw = Annotated[bool, Option("--raw", help=_RAW_HELP)]


def resolve_with_notes(index: Index, expression: str, text: bool | None = False) -> Fingerprint:
    """Return `index.fingerprint(expression, text=text)`, printing its notes and its guessed words to stderr."""
    fingerprint = index.fingerprint(expression, text=text)
    print_note(*fingerprint.notes)
    for word in fingerprint.guessed:
        print_note(f"{word!r} has no stored fingerprint, so it is answered from its spelling (character n-grams)")
    return fingerprint


def _add_guessed_column(columns: Sequence[str], output_format: str) -> Sequence[str]:
    """Append "guessed" to `columns`, except for the aligned format, whose reader sees the note on stderr."""
    return columns if output_format == "table" else (*columns, "guessed")


@register_command("similar", '"apple - macintosh" -n 5')
def run_similar(
    index: Index,
    output_format: str,
    expression: Annotated[list[str], Argument(help=f"{_EXPRESSION_HELP} A lone - reads one from each line of stdin.")],
    topn: WordCount = 10,
    dense: Annotated[bool, Option("--dense", help="Rank by profiles alone, without the bits.")] = False,
    min_count: Annotated[int | None, Option(min=0, help="Only words that occur at least this often.")] = None,
    max_count: Annotated[int | None, Option(min=0, help="Only words that occur at most this often.")] = None,
    pattern: Annotated[str | None, Option(help="Only words in which this regular expression is found.")] = None,
    raw: Raw = False,
) -> Iterator[Table]:
    """List the nearest words. Put -- before a query that starts with a hyphen."""
    filters: dict[str, Any] = {"min_count": min_count, "max_count": max_count, "pattern": pattern}
    columns, failed_lines = _add_guessed_column(_NEIGHBOUR_COLUMNS, output_format), []
    print_note(*index.map_notes())

    get_cells = attrgetter(*columns)

    def format_rows(query: str, neighbours: list[Neighbour]) -> list[tuple[Any, ...]]:
        if not neighbours:
            print_note(f"no word near {query!r} was found: widen the query, or any filter")
        return list(map(get_cells, neighbours))

    def answer_stdin_queries() -> Iterator[tuple[Any, ...]]:
        lines = enumerate(map(str.strip, io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace")), 1)
        for batch in batched(lines, 1 if sys.stdin.isatty() else _QUERY_BATCH_SIZE, strict=False):
            queries, fingerprints = [], []
            with index.snapshot():
                for line_number, query in filter(itemgetter(1), batch):
                    try:
                        fingerprints.append(require_nonempty(resolve_with_notes(index, query)))
                        queries.append(query)
                    except QueryError as error:
                        failed_lines.append(line_number)
                        print_note(f"line {line_number}: {error}")
                answers = index.similar_many(fingerprints, topn, dense=dense, raw=raw, **filters)
            for query, neighbours in zip(queries, answers, strict=True):
                yield from [(query, *row) for row in format_rows(query, neighbours)]

    if expression != ["-"]:
        query = " ".join(expression)
        with index.snapshot():
            neighbours = index.similar(resolve_with_notes(index, query), topn, dense=dense, raw=raw, **filters)
        yield Table(columns, format_rows(query, neighbours))
        return
    from sdrindex.query.lookup import require_nonempty
    from sdrindex.query.ranking import build_word_filter

    build_word_filter(**filters)  # so that an invalid filter is one error, not one per line
    yield Table(("query", *columns), answer_stdin_queries())
    if failed_lines:
        cause = f"no answer to {len(failed_lines):,} of the queries, first on line {failed_lines[0]}"
        raise QueryError(f"{cause}: see the notes above")


@register_command("fingerprint", "apple --draw")
def run_fingerprint(
    index: Index,
    output_format: str,
    expression: Annotated[list[str], Argument(help=_EXPRESSION_HELP)],
    draw: Annotated[bool, Option("--draw", help="Draw the bits on the map's grid.")] = False,
) -> Table | None:
    """Show a fingerprint's bits."""
    if draw and output_format != "table":
        raise BadParameter(f"give only one of --draw and --{output_format}")
    with index.snapshot():
        fingerprint = resolve_with_notes(index, " ".join(expression))
        if not len(fingerprint):
            print_note("the result is empty: no bit is left")
        if draw:
            print(index.draw(fingerprint))
            return None
    json_value = {
        "map": fingerprint.map,
        "size": fingerprint.size,
        "bits": fingerprint.bits,
        "guessed": fingerprint.guessed,
    }
    return Table(("bit",), [(bit,) for bit in fingerprint.bits], json_value)


@register_command("compare", "violin piano")
def run_compare(
    index: Index,
    output_format: str,
    a: Term,
    b: Term,
    text: Annotated[bool, Option("--text", help="Read both as prose, however short.")] = False,
) -> Table:
    """Compare two words, expressions or sentences: their shared bits, cosine and Jaccard index."""
    with index.snapshot():
        result = index.compare(resolve_with_notes(index, a, text or None), resolve_with_notes(index, b, text or None))
    return Table.from_records([result], _add_guessed_column(("overlap", "cosine", "jaccard"), output_format), result)


@register_command("analogy", "lion lions planet")
def run_analogy(
    index: Index,
    output_format: str,
    a: Term,
    b: Term,
    c: Term,
    topn: WordCount = 10,
    bits: Bits = False,
    raw: Raw = False,
) -> Table:
    """Answer: A is to B as C is to what?"""  # noqa: D400
    with index.snapshot():
        terms = resolve_with_notes(index, a), resolve_with_notes(index, b), resolve_with_notes(index, c)
        answers = index.analogy(*terms, topn, bits, raw=raw)
    return Table.from_records(answers, _add_guessed_column(("word", "score", "count"), output_format))


@register_command("odd-one-out", "violin piano guitar copper")
def run_odd_one_out(
    index: Index,
    output_format: str,
    words: Annotated[list[str], Argument(help="Three or more words, phrases or expressions.")],
    bits: Bits = False,
) -> Table:
    """List words by their mean similarity to the others, the odd one first."""
    with index.snapshot():
        rows = index.fits(words, bits=bits)
        for word in words:
            resolve_with_notes(index, word)
    return Table.from_records(rows, _add_guessed_column(("word", "score"), output_format))


@register_command("explain", "lion tiger")
def run_explain(
    index: Index,
    output_format: str,
    a: Term,
    b: Annotated[str | None, Argument(help="Explain only what this shares with A.")] = None,
    topn: Annotated[int, Option("-n", min=1, help="The maximum number of topics.")] = 5,
    paragraphs: ParagraphCount = 2,
) -> Table | None:
    """Show the topics behind a word, or shared by two, with real paragraphs."""
    with index.snapshot():
        first, second = resolve_with_notes(index, a), None if b is None else resolve_with_notes(index, b)
        topics = index.explain(first, second, topn=topn, paragraphs=paragraphs)
    if not topics:
        print_note(f"{a!r} and {b!r} share no bits: explain each alone")
    _warn_if_slim(index)
    groups = [((number, len(topic.bits), topic.label), topic.paragraphs) for number, topic in enumerate(topics)]
    words = first.words + (second.words if second else ())
    return _tabulate_with_paragraphs(("topic", "bits", "label"), groups, words, output_format, topics)


@register_command("senses", 'jaguar --in "The jaguar hunts at night."')
def run_senses(
    index: Index,
    output_format: str,
    word: Term,
    texts: Annotated[list[str] | None, Option("--in", metavar="TEXT", help=_IN_HELP)] = None,
    where: Where = None,
    topn: Annotated[int, Option("-n", min=1, help="How many neighbours for each meaning.")] = 5,
    paragraphs: ParagraphCount = 2,
    raw: Raw = False,
) -> Table | None:
    """Split a word into its meanings, each with neighbours and real paragraphs."""
    texts = [line.rstrip("\r\n") for line in sys.stdin] if texts == ["-"] else texts
    with index.snapshot():
        senses = index.senses(word, topn=topn, paragraphs=paragraphs if texts is None else 0, where=where, raw=raw)
        query = resolve_with_notes(index, word)
        if texts is not None:
            return _tabulate_text_senses(texts, index.sense_of(word, texts, where=where), senses)
    _warn_if_slim(index)
    groups = [
        ((sense.sense, sense.share, len(sense.bits), sense.label, _join_words(sense.neighbours)), sense.paragraphs)
        for sense in senses
    ]
    columns = ("sense", "share", "bits", "label", "neighbours")
    return _tabulate_with_paragraphs(columns, groups, query.words, output_format, senses)


def _tabulate_text_senses(texts: list[str], indices: list[int | None], senses: list[Sense]) -> Table:
    """Tabulate each of `texts` with the sense that `indices` selects from `senses`."""
    if miss_count := indices.count(None):
        print_note(f"{miss_count:,} of {len(texts):,} texts have no sense: they lack the word, or any other known word")
    cells = [(sense.sense, sense.label, _join_words(sense.neighbours)) for sense in senses]
    rows = [(*((None,) * 3 if i is None else cells[i]), text) for i, text in zip(indices, texts, strict=True)]
    return Table(("sense", "label", "neighbours", "text"), rows)


@register_command("shift", "planet --other copy.db")
def run_shift(
    index: Index,
    output_format: str,
    word: Annotated[str | None, Argument(help="A word or phrase. Without one, all words are ranked.")] = None,
    where: Where = None,
    against: Against = None,
    between: Annotated[tuple[str, str] | None, Option(metavar="A B", help=_BETWEEN_HELP)] = None,
    other: Annotated[Path | None, Option(help="Compare with this index.")] = None,
    topn: Annotated[int, Option("-n", min=1, help="How many words, or neighbours on each side.")] = 10,
    paragraphs: Annotated[int | None, Option(min=0, max=1000, help=_SIDE_PARAGRAPHS_HELP)] = None,
    min_paragraphs: Annotated[int, Option(min=1, help="Rank only words in this many paragraphs of each side.")] = 5,
    raw: Raw = False,
) -> Table | None:
    """Show how a word differs between two eras, groups or indexes, or list the words that changed most."""
    sides: dict[str, Any] = {"where": where, "against": against, "between": between, "other": other}
    if word is None:
        labelled = 0 if output_format in ("csv", "tsv") else _MAX_LABELLED_ROWS
        ranking = index.shift_table(topn=topn, min_paragraphs=min_paragraphs, labelled=labelled, **sides)
        return _tabulate_shift_ranking(ranking, output_format)
    if paragraphs is None:
        paragraphs = 3 if output_format == "table" else 1
    shift = index.shift(word, topn=topn, paragraphs=paragraphs, raw=raw, **sides)
    assert not isinstance(shift, list)
    if shift.score is None:
        print_note(f"{shift.word!r} is in too few articles on one side for a score")
    measures = shift.score, shift.significant, shift.distance, shift.overlap
    groups = [
        ((side.name, side.paragraph_count, *measures, side.label, _join_words(side.neighbours)), side.paragraphs)
        for side in (shift.a, shift.b)
    ]
    columns = ("side", "paragraphs", "score", "significant", "distance", "overlap", "label", "neighbours")
    return _tabulate_with_paragraphs(columns, groups, (shift.word,), output_format, shift)


def _tabulate_shift_ranking(ranking: list[ShiftRow], output_format: str) -> Table:
    """Tabulate `ranking`. An aligned table's columns are named after the sides; other formats have fixed names."""
    if not ranking:
        print_note("no word is in enough articles on both sides: ingest more text, or lower --min-paragraphs")
    elif not ranking[0].significant:
        print_note("no word is significant: a permutation of the articles between the sides gives scores as high")
    if output_format != "table" or not ranking:
        return Table.from_records(
            ranking, ("word", "score", "distance", "paragraphs_a", "paragraphs_b", "significant"), ranking
        )
    a, b = ranking[0].side_a, ranking[0].side_b
    columns = (
        "word",
        "score",
        "significant",
        "distance",
        f"paragraphs in {a}",
        f"in {b}",
        f"collocates in {a}",
        f"in {b}",
    )
    return Table(
        columns, [(*row[:2], row.significant, *row[2:5], row.label_a, row.label_b) for row in ranking], decimals=2
    )


def _warn_if_slim(index: Index) -> None:
    if index.is_slim:
        print_note("a slim index has no paragraphs, so this goes by the bits alone: use the full index to see some")


def _join_words(neighbours: list[Neighbour]) -> str:
    return ", ".join(neighbour.word for neighbour in neighbours)


def _tabulate_with_paragraphs(
    columns: Sequence[str],
    groups: Sequence[tuple[Sequence[Any], Sequence[ExampleParagraph]]],
    words: Sequence[str],
    output_format: str,
    json_value: Any,
) -> Table | None:
    """Build a row for each paragraph of `groups`, which are (cells under `columns`, paragraphs) pairs.

    For the aligned format, the groups' cells are printed first, and the result has only excerpts around `words`.
    """
    if output_format != "table":
        blank: list[Any] = [(None,) * len(_PARAGRAPH_COLUMNS)]
        rows = [(*cells, *paragraph) for cells, paragraphs in groups for paragraph in paragraphs or blank]
        return Table((*columns, *_PARAGRAPH_COLUMNS), rows, json_value)
    print_table(Table(columns, [cells for cells, _ in groups], decimals=2), output_format)
    excerpts = [
        (cells[0], paragraph.doc_id, paragraph.title, _extract_excerpt(paragraph.text, words))
        for cells, paragraphs in groups
        for paragraph in paragraphs
    ]
    if not excerpts:
        return None
    print()
    return Table((columns[0], *_PARAGRAPH_COLUMNS), excerpts)


def _extract_excerpt(text: str, words: Sequence[str]) -> str:
    """Truncate `text` around its closest pair of different `words`, or else around its first match of one."""
    matches = list(re.finditer(rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)", text, re.IGNORECASE))
    spans = [(a.start(), b.end()) for a, b in pairwise(matches) if a[0].lower() != b[0].lower()]
    start, stop = min(spans, key=lambda span: span[1] - span[0], default=matches[0].span() if matches else (0, 0))
    if stop - start <= _EXCERPT_LENGTH - _EXCERPT_MARGIN:
        return truncate_text(text, _EXCERPT_LENGTH, start=start - (_EXCERPT_LENGTH - stop + start) // 2)
    half = _EXCERPT_LENGTH // 2
    head = truncate_text(text, half, start=start - _EXCERPT_MARGIN)
    return head + truncate_text(text, half, start=stop + _EXCERPT_MARGIN - half).removeprefix("…")
