"""The commands that study a corpus: its fields, word usage, topics and articles. A docstring is a command's help."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from itertools import batched
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

from sdrindex.cli.registry import Against, By, Where, register_command
from sdrindex.cli.tables import Table, measure_display_width, print_note, print_table
from sdrindex.formatting import escape_unprintable, format_caption, format_count, truncate_text
from sdrindex.index import Index
from sdrindex.plots.timeline import format_group, get_axis_positions

if TYPE_CHECKING:
    from sdrindex.query.concordance import ConcordanceLine
    from sdrindex.query.topics import GroupTopic

_LABEL_WIDTH, _TITLE_WIDTH, _EXAMPLE_WIDTH = 24, 50, 60  # characters in an aligned table
_MAX_LISTED_KEYS = 4  # per group of duplicates, in an aligned table
_MAX_GROUP_COLUMNS = 8
_TOPICS_PER_GROUP = 3  # where there are too many groups for columns, and they have no order
_SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█"
_MAX_SPARKLINE_WIDTH = 40
_NGRAM_HELP = "A word, or a sequence of words in quotes. A * after a word stands for any ending."
_SORT_HELP = "By the words on that side. Default: as in the text."
_WIDTH_HELP = "Characters of context on each side. Default: 60, or what fits a terminal."
_MIN_SHARE_HELP = "The minimum share of word bigrams in common, from 0.5 to 1."
_UNASSIGNED_HELP = "Add topic -1, the text that fits no topic, to JSON, CSV and TSV. A table always has it."
_MIN_NOTED_UNASSIGNED_SHARE = 0.02
_TOPIC_HELP = "Only this topic, or -1 for unassigned text; with --articles, the articles that have most of it."

StopWords = Annotated[bool, Option("--stop-words", help="List stop words too.")]


@register_command("fields", "--json")
def run_fields(
    index: Index,
    day_first: Annotated[list[str] | None, Option(metavar="FIELD", help="Read its 03/04/2024 as 3 April.")] = None,
    month_first: Annotated[list[str] | None, Option(metavar="FIELD", help="Read its 03/04/2024 as 4 March.")] = None,
    decimal_comma: Annotated[list[str] | None, Option(metavar="FIELD", help="Read its 1.250 as 1250.")] = None,
    decimal_point: Annotated[list[str] | None, Option(metavar="FIELD", help="Read its 1,250 as 1250.")] = None,
) -> Table:
    """List the fields that --where and --by can name, with their types and most frequent values.

    The options are for a field whose values are ambiguous. They may repeat, and the index stores them.
    """
    fields = index.fields(
        day_first=day_first or (),
        month_first=month_first or (),
        decimal_comma=decimal_comma or (),
        decimal_point=decimal_point or (),
    )
    rows = [(*row[:-1], ", ".join(format_caption(str(value), _LABEL_WIDTH) for value in row[-1])) for row in fields]
    return Table(("name", "kind", "articles", "values", "examples"), rows, fields)


@register_command("trend", 'water engine --by "year(revised)"')
def run_trend(
    index: Index,
    output_format: str,
    words: Annotated[list[str], Argument(help=_NGRAM_HELP)],
    by: By = None,
    where: Where = None,
) -> Table:
    """Count words in each group of articles, such as each year or author."""
    frequencies = index.trend(words, by, where=where)
    words = list(dict.fromkeys(frequency.word for frequency in frequencies))
    attested = {frequency.word for frequency in frequencies if frequency.count}
    print_note(*(_format_no_match_note(word, where) for word in words if word not in attested))
    if output_format != "table":
        return Table(("group", "word", "count", "per_million", "total"), frequencies)
    rows = [
        (format_group(row[0].group), row[0].total, *(cell for word in row for cell in (word.count, word.per_million)))
        for row in batched(frequencies, len(words), strict=True)
    ]
    return Table(("group", "words", *(name for word in words for name in (word, "per million"))), rows, decimals=1)


@register_command("distinctive", "--where \"subject = 'cars'\"")
def run_distinctive(
    index: Index,
    output_format: str,
    where: Where = None,
    against: Against = None,
    by: By = None,
    topn: Annotated[int, Option("-n", min=1, help="How many words, for each group.")] = 20,
    stop_words: StopWords = False,
) -> Table:
    """List the words and phrases that distinguish some articles from the rest.

    With --by, the selected articles are grouped, and each group is compared with the others.
    """
    words = index.distinctive(where, against, by=by, topn=topn, stop_words=stop_words)
    if not words:
        print_note("no word is more frequent in these articles than in the others")
    columns = ("word", "score", "count", "count_against", "per_million", "per_million_against")
    if by is None:
        return Table(columns, [word[:-1] for word in words], decimals=1)
    rows = [(format_group(word.group) if output_format == "table" else word.group, *word[:-1]) for word in words]
    return Table(("group", *columns), rows, decimals=1)


@register_command("concordance", '"of the sun" --sort right')
def run_concordance(
    index: Index,
    output_format: str,
    text: Annotated[str, Argument(help=_NGRAM_HELP)],
    topn: Annotated[int | None, Option("-n", min=1, help="Only this many lines. Default: all.")] = None,
    sort: Annotated[str | None, Option(metavar="left|right", help=_SORT_HELP)] = None,
    width: Annotated[int | None, Option(min=0, help=_WIDTH_HELP)] = None,
    where: Where = None,
) -> None:
    """Show every occurrence of a word or a sequence of words, aligned in its context."""
    if width is None:
        available_width = (shutil.get_terminal_size().columns - len(text) - _LABEL_WIDTH - 14) // 2
        width = max(available_width, 15) if output_format == "table" and sys.stdout.isatty() else 60
    fetched = index.concordance(text, topn and topn + 1, sort=sort, width=width, where=where)
    lines = fetched[:topn]
    if output_format == "table":
        _print_concordance(lines)
    else:
        print_table(Table(("left", "match", "right", "doc_id", "title", "key"), lines), output_format)
    sys.stdout.flush()
    if not lines:
        print_note(_format_no_match_note(text, where))
    elif len(fetched) > len(lines):
        print_note("there are more: leave out -n to see every occurrence")
    elif output_format == "table":
        total = format_count(len(lines), "occurrence")
        print_note(f"{total}; each ends with the number to give to sdrindex show --doc-id")


def _format_no_match_note(ngram: str, where: str | None) -> str:
    """Build the note that `ngram` does not occur in the index, or in the articles that `where` selects."""
    hint = ": a run crosses punctuation only where you type some, as in 'Mr. Darcy'" * (len(ngram.split()) > 1)
    return f"{ngram!r} does not occur in {'the index' if where is None else 'the chosen articles'}{hint}"


def _print_concordance(lines: list[ConcordanceLine]) -> None:
    """Print `lines` with their matches in one column. A table would pad the matches."""
    cells = [[escape_unprintable(text) for text in (line.left, line.match, line.right)] for line in lines]
    left_width = max((measure_display_width(left) for left, _, _ in cells), default=0)
    right_width = max((measure_display_width(match + right) for _, match, right in cells), default=0)
    id_width = len(str(max((line.doc_id for line in lines), default=0)))
    bold, reset = ("\x1b[1m", "\x1b[0m") if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else ("", "")
    for line, (left, match, right) in zip(lines, cells, strict=True):
        context = f"{' ' * (left_width - measure_display_width(left))}{left}{bold}{match}{reset}{right}"
        source = f"{line.doc_id:>{id_width}} {format_caption(line.title or line.key, _LABEL_WIDTH)}"
        print(f"{context}{' ' * (right_width - measure_display_width(match + right))}  | {source}")


@register_command("collocations", "heart --window 3")
def run_collocations(
    index: Index,
    word: Annotated[str, Argument(help=_NGRAM_HELP)],
    window: Annotated[int, Option(help="How many words to each side, within the paragraph.")] = 5,
    topn: Annotated[int, Option("-n", min=1, help="How many collocates.")] = 20,
    where: Where = None,
    stop_words: StopWords = False,
) -> Table:
    """List the words that co-occur with a word, by logDice."""
    collocates = index.collocations(word, topn, window=window, where=where, stop_words=stop_words)
    return Table(("word", "count", "score", "before", "after", "frequency"), collocates, decimals=2)


@register_command("duplicates", "--min 0.9")
def run_duplicates(
    index: Index,
    output_format: str,
    topn: Annotated[int | None, Option("-n", min=1, help="Only this many of the largest groups. Default: all.")] = None,
    min_share: Annotated[float, Option("--min", metavar="SHARE", help=_MIN_SHARE_HELP)] = 0.7,
    where: Where = None,
) -> Table:
    """Find groups of articles with nearly the same text."""
    groups = index.duplicates(topn, min_share=min_share, where=where)
    if not groups:
        print_note(f"no two articles have {min_share:.0%} of their word bigrams in common")
    rows: list[tuple[Any, ...]] = []
    if output_format == "table":
        for group in groups:
            keys = ", ".join(group.keys[:_MAX_LISTED_KEYS]) + ", …" * (len(group.keys) > _MAX_LISTED_KEYS)
            rows.append((len(group.keys), group.score, keys, format_caption(group.text, _EXAMPLE_WIDTH)))
        return Table(("articles", "score", "keys", "text"), rows, decimals=2)
    # A key may contain any separator, so the cell holds the list as JSON.
    rows = [(json.dumps(group.keys, ensure_ascii=False), group.score, len(group.keys), group.text) for group in groups]
    return Table(("keys", "score", "articles", "text"), rows, groups)


@register_command("show", '"Alan Turing"')
def run_show(
    index: Index,
    output_format: str,
    key: Annotated[str | None, Argument(help="The article's key, title or file name.")] = None,
    collection: Annotated[str | None, Option(help="Look only in this collection.")] = None,
    article_id: Annotated[int | None, Option(help="Show the article with this id.")] = None,
    doc_id: Annotated[int | None, Option(help="Show the article that holds this paragraph.")] = None,
) -> Table | None:
    """Show an article with its fields and paragraphs."""
    article = index.show(key, collection=collection, article_id=article_id, doc_id=doc_id)
    if output_format != "table":
        rows = [(article.key, article.title, *paragraph) for paragraph in article.paragraphs]
        return Table(("key", "title", "doc_id", "position", "text"), rows, article)
    built_in = {name: getattr(article, name) for name in ("title", "key", "collection", "source", "url")}
    header = [(f"_{name}" if name in article.fields else name, value) for name, value in built_in.items() if value]
    for name, value in [*header, *article.fields.items()]:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        print(escape_unprintable(f"{name}: {text}"))
    for paragraph in article.paragraphs:
        text = escape_unprintable(f"[{paragraph.doc_id}] {paragraph.text}")
        print(f"\n{textwrap.fill(text, min(shutil.get_terminal_size().columns, 100)) if sys.stdout.isatty() else text}")
    return None


@register_command("topics", '-n 12 --by "year(revised)"')
def run_topics(
    index: Index,
    output_format: str,
    n: Annotated[int | None, Option("-n", min=1, help="How many topics. Default: as suits the corpus.")] = None,
    by: By = None,
    where: Where = None,
    articles: Annotated[bool, Option("--articles", help="List each article's main topic.")] = False,
    topic: Annotated[int | None, Option(min=-1, help=_TOPIC_HELP)] = None,
    limit: Annotated[int | None, Option(min=1, help="With --articles: list only this many.")] = None,
    unassigned: Annotated[bool, Option("--unassigned", help=_UNASSIGNED_HELP)] = False,
) -> Table:
    """List the corpus's topics, and how their shares differ between groups.

    For one -n, a topic keeps its number and meaning when articles are added or removed and when the map is extended.
    Without -n, an extension appends topics for new subjects. Text that fits no topic is reported as unassigned.
    """
    from sdrindex.query.topics import UNASSIGNED, UNASSIGNED_LABEL, ArticleTopic, GroupTopic, Topic

    options: dict[str, Any] = {"by": by, "articles": articles, "where": where, "topic": topic, "limit": limit}
    rows: list[Any] = index.topics(n, unassigned=unassigned or output_format == "table", **options)
    for row in index.topics(n, where=where, topic=UNASSIGNED):
        if row.share >= _MIN_NOTED_UNASSIGNED_SHARE:
            note = f"{row.share:.0%} of the words are unassigned. New subjects get topics from `sdrindex fit --extend`"
            if n is not None:
                note += ", listed only without -n. `sdrindex fit` refits all topics, but renumbers topics and bits"
            print_note(note)
    if output_format != "table":
        return Table((ArticleTopic if articles else Topic if by is None else GroupTopic)._fields, rows)
    if by is not None:
        return _tabulate_group_topics(rows)
    if articles:
        rows = [row._replace(label=UNASSIGNED_LABEL) if row.topic is None else row for row in rows]
        rows = [
            (*_abbreviate_name(row), row.topic, 100 * row.share, row.label, _trim_text(row.example)) for row in rows
        ]
        return _drop_empty_columns(("key", "title", "topic", "%", "label", "example"), rows, decimals=1)
    prefixes = {UNASSIGNED: f"({UNASSIGNED_LABEL}) "}
    rows = [
        (
            row.topic,
            100 * row.share,
            row.articles,
            prefixes.get(row.topic, "") + ", ".join(row.words),
            _trim_text(row.example),
        )
        for row in rows
    ]
    return Table(("topic", "%", "articles", "words", "example"), rows, decimals=1)


def _tabulate_group_topics(rows: list[GroupTopic]) -> Table:
    """Fit `rows` to a screen: a column per group, sparklines over ordered groups, or each group's largest topics."""
    groups = list(batched(rows, len({row.topic for row in rows}), strict=True))
    names = [group[0].group for group in groups]
    topics = [(row.topic, row.label) for row in groups[0]]
    percentages = 100 * np.array([[row.share for row in group] for group in groups]).T  # (topics, groups)
    cells: list[tuple[Any, ...]]
    if len(groups) <= _MAX_GROUP_COLUMNS:
        print_note("percent of each group's words")
        cells = [(*topic, *series) for topic, series in zip(topics, percentages.tolist(), strict=True)]
        headers = (format_caption(format_group(name), _LABEL_WIDTH) for name in names)
        return Table(("topic", "label", *headers), cells, decimals=1)
    if len(topics) > 1 and (positions := get_axis_positions(names)) is not None:
        print_note("change: in points, from the first third of the groups to the last. --csv has every share")
        order, third = np.argsort(positions), max(1, len(positions) // 3)
        percentages, names = percentages[:, order], [names[i] for i in order]
        changes = (percentages[:, -third:].mean(axis=1) - percentages[:, :third].mean(axis=1)).tolist()
        cells = [
            (*topic, change, _render_sparkline(series), names[series.argmax()] if series.any() else None, series.max())
            for topic, change, series in zip(topics, changes, percentages, strict=True)
        ]
        cells.sort(key=lambda row: -row[2])
        return Table(("topic", "label", "change", f"{names[0]} to {names[-1]}", "peak", "peak %"), cells, decimals=1)
    cells = [
        ("" if rank else format_group(row.group), row.topic, 100 * row.share, row.label)
        for group in groups
        for rank, row in enumerate(sorted(group, key=lambda row: -row.share)[:_TOPICS_PER_GROUP])
        if row.share or not rank
    ]
    return Table(("group", "topic", "%", "label"), cells, decimals=1)


def _render_sparkline(values: np.ndarray) -> str:
    """Render `values` as block characters scaled to their maximum, averaging neighbours if there are too many."""
    means = np.array([part.mean() for part in np.array_split(values, min(len(values), _MAX_SPARKLINE_WIDTH))])
    return "".join(_SPARKLINE_LEVELS[level] for level in np.rint(means / max(means.max(), 1e-9) * 7).astype(int))


@register_command("related", "Jaguar -n 5")
def run_related(
    index: Index,
    output_format: str,
    key: Annotated[str, Argument(help="An article's key or title.")],
    topn: Annotated[int, Option("-n", min=1, help="How many articles.")] = 10,
    where: Where = None,
    collection: Annotated[str | None, Option(help="The article's collection, if several have its key.")] = None,
) -> Table:
    """List the articles most similar to one, with the words that they share."""
    articles = index.related(key, topn=topn, where=where, collection=collection)
    if not articles:
        print_note("there is no other article to compare it with")
    if output_format != "table":
        return Table(("key", "title", "score", "words", "collection", "opening"), articles)
    rows = [
        (*_abbreviate_name(row), row.score, ", ".join(row.words), None if row.title else _trim_text(row.opening))
        for row in articles
    ]
    return _drop_empty_columns(("key", "title", "score", "shared words", "opening"), rows, decimals=3)


def _trim_text(text: str | None) -> str | None:
    """Truncate the one-line excerpt `text` to _EXAMPLE_WIDTH characters, at a space if possible."""
    return text and truncate_text(text, _EXAMPLE_WIDTH, at_space=True)


def _abbreviate_name(article: Any) -> tuple[str, str | None]:
    """Return table cells for the `key` of `article` (a path's file name, a long key's end) and a different `title`."""
    key, title = article.key, article.title
    short_key = PurePath(key).name if title and PurePath(key).is_absolute() else key
    short_key = truncate_text(short_key, _TITLE_WIDTH, start=len(short_key))
    return short_key, format_caption(title, _TITLE_WIDTH) if title and title != key else None


def _drop_empty_columns(columns: Sequence[str], rows: Sequence[Sequence[Any]], decimals: int) -> Table:
    """Build a table without the `columns` that are None in all `rows`."""
    indices = [i for i in range(len(columns)) if not rows or any(row[i] is not None for row in rows)]
    return Table([columns[i] for i in indices], [[row[i] for i in indices] for row in rows], decimals=decimals)
