"""The commands that build, inspect and evaluate an index. A handler's docstring is its help text."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from sdrindex.cli.registry import Where, register_command
from sdrindex.cli.tables import Table, print_note, to_json_value
from sdrindex.errors import StorageError
from sdrindex.formatting import format_count
from sdrindex.index import DEFAULT_COLLECTION, Index
from sdrindex.indexing.reports import IngestReport
from sdrindex.settings import PRESETS, FitSettings, Markup, TokeniserSettings

_MEMORY_HELP = "The memory limit, as in 800MB. Default: 1.2GB, or a container's limit."
_TEXT_FIELD_HELP = "The text's field: a name, a nested a.b, or a column number. May repeat."
_MARKUP_HELP = "How a text field is written. Default: none; wiki for a wiki extractor's records."
_SCHEDULER_HELP = "Distribute the work over this Dask cluster; local starts one here."
_ARTICLE_ID_HELP = "An article's id in this index (articles.id). May repeat."
_MERGE_COLLECTION_HELP = "Put the articles in this collection. Give it once, or once for each index."
_INGEST_FORCE_HELP = "Let --sync remove or rewrite most of the collection, or --slim overwrite a slim index."
_RESUME_HELP = "Where finished points are saved. Default: the index's name plus .sweep.jsonl."
_STATUS_SUMMARY = ("map_state", "work_due", "stale", "map", "fitted_at", "clusters", "earlier_maps")
_STATUS_DETAILS = ("settings", "drift", "provisional", "method", "active_bits")

Preset = Annotated[str | None, Option(help=f"Start from these settings: {', '.join(PRESETS)}.")]
KeepMap = Annotated[bool, Option("--keep-map", help="Neither extend the map nor drop removed words from it.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help=_MEMORY_HELP)]
Rebuild = Annotated[bool, Option("--rebuild", help="Rebuild the fingerprints afterwards.")]
Replace = Annotated[bool, Option("--replace", help="Overwrite any article with the same id.")]
TestSetPath = Annotated[Path, Argument(help="A directory of test sets, or one file.")]
Tasks = Annotated[list[str] | None, Option("--task", help="Only similarity, analogy or categories. May repeat.")]
Half = Annotated[int | None, Option(min=0, max=1, help="Only this fixed half of each set.")]
Encoding = Annotated[str, Option(help="The test sets' encoding.")]


@register_command("ingest", "dump.json.gz --collection enwiki --rebuild", settings=(TokeniserSettings,))
def run_ingest(
    index: Index,
    paths: Annotated[list[str], Argument(help="Files, directories, or - for stdin.")],
    rebuild: Rebuild = False,
    keep_map: KeepMap = False,
    collection: Annotated[str, Option(help="A name for this group of articles.")] = DEFAULT_COLLECTION,
    replace: Replace = False,
    sync: Annotated[bool, Option("--sync", help="Make the collection match this full dump: also remove.")] = False,
    force: Annotated[bool, Option("--force", help=_INGEST_FORCE_HELP)] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show each file's format and first paragraphs.")] = False,
    text_fields: Annotated[list[str] | None, Option("--text-field", help=_TEXT_FIELD_HELP)] = None,
    title_field: Annotated[str | None, Option(help="The field or column with the title.")] = None,
    id_field: Annotated[str | None, Option(help="The field or column with the id.")] = None,
    sheet: Annotated[str | None, Option(help="A workbook's sheet, by name or number.")] = None,
    markup: Annotated[Markup | None, Option(help=_MARKUP_HELP)] = None,
    encoding: Annotated[str, Option(help="The files' encoding.")] = "utf-8",
    skip_bad: Annotated[bool, Option("--skip-bad", help="Skip malformed records, and count them.")] = False,
    allow_empty: Annotated[bool, Option("--allow-empty", help="Accept input that has no records.")] = False,
    memory: Memory = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help=_SCHEDULER_HELP)] = None,
    work: Annotated[Path | None, Option(help="With --scheduler: a shared directory that keeps the shards.")] = None,
    slim: Annotated[bool, Option("--slim", help="With --work: merge only words and fingerprints.")] = False,
    **options: Any,
) -> Table:
    """Store articles, paragraphs and postings.

    New paragraphs are assigned to the existing centroids, and their words are marked stale.
    """
    options.update(text_fields=text_fields, title_field=title_field, id_field=id_field)
    options.update(sheet=sheet, markup=markup, encoding=encoding, skip_bad=skip_bad, allow_empty=allow_empty)
    if dry_run:
        return Table.from_records(index.preview(paths, **options))
    options.update(collection=collection, replace=replace, sync=sync, force=force, rebuild=rebuild, keep_map=keep_map)
    report = index.ingest(paths, memory=memory, scheduler=scheduler, work=work, slim=slim, **options)
    return _tabulate_ingest_report(report)


@register_command("merge", "copy.db second.db --rebuild")
def run_merge(
    index: Index,
    indexes: Annotated[list[Path], Argument(help="Indexes that share a map, or extensions of it.")],
    rebuild: Rebuild = False,
    keep_map: KeepMap = False,
    replace: Replace = False,
    slim: Annotated[bool, Option("--slim", help="Make a new file with only words and fingerprints.")] = False,
    force: Annotated[bool, Option("--force", help="Let --slim overwrite a slim index.")] = False,
    collection: Annotated[list[str] | None, Option(help=_MERGE_COLLECTION_HELP)] = None,
    memory: Memory = None,
) -> Table:
    """Add other indexes to this one, exactly and without reading their text again.

    The result has the newest of their maps.
    """
    report = index.merge(
        indexes,
        replace=replace,
        collection=collection,
        slim=slim,
        force=force,
        rebuild=rebuild,
        keep_map=keep_map,
        memory=memory,
    )
    return _tabulate_ingest_report(report)


def _tabulate_ingest_report(report: IngestReport) -> Table:
    """Tabulate `report`, and advise a rebuild if articles changed without one."""
    if not report.rebuild and (report.added or report.replaced or report.removed):
        report.notes.append("next: sdrindex rebuild-fingerprints")
    return Table.from_report(report)


@register_command("rebuild-fingerprints", "--keep-map")
def run_rebuild_fingerprints(
    index: Index,
    all: Annotated[bool, Option("--all", help="Recompute every word, stale or not.")] = False,
    keep_map: KeepMap = False,
    memory: Memory = None,
) -> Table:
    """Recompute the stale words.

    A map is fitted first if there is none, and extended if the corpus has drifted from it. Words that no longer occur
    leave the map. Bits keep their meaning throughout.
    """
    return Table.from_report(index.rebuild_fingerprints(all=all, keep_map=keep_map, memory=memory))


@register_command("fit", "--method counts --clusters 100", settings=(FitSettings, TokeniserSettings))
def run_fit(
    index: Index,
    extend: Annotated[
        bool, Option("--extend", help="Extend the present map, so that bits keep their meaning.")
    ] = False,
    preset: Preset = None,
    source: Annotated[Path | None, Option("--from", help="Adopt this other index's map.")] = None,
    pretrained: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="Start from these word vectors: a Model2Vec hub name or directory, a word2vec, fastText or GloVe "
            "file, or another index.",
        ),
    ] = None,
    memory: Memory = None,
    **settings: Any,
) -> Table:
    """Learn, extend or adopt a map, and recompute everything under it.

    Without --extend, every bit is renumbered. The last fit's settings carry over unless --method or --preset is given.
    Sizes that are not given follow from the size of the corpus.
    """
    report = index.fit(extend=extend, preset=preset, source=source, pretrained=pretrained, memory=memory, **settings)
    return Table.from_report(report)


@register_command("remove", '--title "Jaguar Cars" --dry-run')
def run_remove(
    index: Index,
    ids: Annotated[list[str] | None, Option("--id", help="An id in the dump (articles.key). May repeat.")] = None,
    article_ids: Annotated[list[int] | None, Option("--article-id", help=_ARTICLE_ID_HELP)] = None,
    titles: Annotated[list[str] | None, Option("--title", help="An exact title. May repeat.")] = None,
    sources: Annotated[list[str] | None, Option("--source", help="An ingested file or directory. May repeat.")] = None,
    collection: Annotated[str | None, Option(help="A whole collection; or where the other selectors look.")] = None,
    where: Where = None,
    purge: Annotated[bool, Option("--purge", help="Also learn the map again. Works alone.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the articles, and remove nothing.")] = False,
    memory: Memory = None,
) -> Table:
    """Delete articles, and overwrite their text on disk."""
    if not (ids or article_ids or titles or sources or {collection, where} != {None} or (purge and not dry_run)):
        raise BadParameter("nothing is selected: give --id, --article-id, --title, --source, --collection or --where")
    selectors: dict[str, Any] = {"article_ids": article_ids or (), "titles": titles or (), "sources": sources or ()}
    selectors |= {"collection": collection, "where": where}
    report = index.remove(ids or (), **selectors, purge=purge, dry_run=dry_run, memory=memory)
    verb = "would remove" if dry_run else "removed"
    totals = f"{format_count(len(report.articles), 'article')}, {format_count(report.documents, 'paragraph')}"
    print_note(f"{verb}: {totals}", *report.notes)
    return Table.from_records(report.articles, ("id", "collection", "key", "title", "source"), json_value=report)


@register_command("status", "--json")
def run_status(
    index: Index,
    output_format: str,
    check: Annotated[bool, Option("--check", help="Exit with 1 if a rebuild, a fit or an erase is due.")] = False,
    settings: Annotated[bool, Option("--settings", help="Also show the map's settings and measures of drift.")] = False,
) -> Iterator[Table]:
    """Show whether the map still fits the text and what work is due, and then the index's sizes."""
    status = index.status()
    fields = to_json_value(status)
    if output_format == "table":
        fields = {name: fields[name] for name in _STATUS_SUMMARY} | fields
        fields = {name: value for name, value in fields.items() if settings or name not in _STATUS_DETAILS}
    yield Table.from_report(fields)
    if check and status.work_due:
        raise Exit(1)


@register_command("changes", "-n 5 --min-count 20")
def run_changes(
    index: Index,
    topn: Annotated[int, Option("-n", min=1, help="Words of each kind.")] = 10,
    min_count: Annotated[int, Option(help="Leave out moved and added words that are rarer than this.")] = 0,
) -> Table:
    """Show the words that the last rebuild moved most, added and dropped.

    The table names one cluster gained and one lost. --json lists them all.
    """
    changes = index.changes(topn, min_count=min_count)
    totals = f"moved: {format_count(changes.moved, 'word')}, added: {changes.added:,}, dropped: {changes.dropped:,}"
    print_note(*changes.notes or [totals])
    rows = []
    for word in changes.words:
        labels = (clusters[0].label if clusters else None for clusters in (word.gained, word.lost))
        rows.append((word.word, word.change, word.count, word.cosine, len(word.gained), len(word.lost), *labels))
    return Table(("word", "change", "count", "cosine", "gained", "lost", "towards", "away_from"), rows, changes)


@register_command("verify", "--json")
def run_verify(
    index: Index,
    repair: Annotated[bool, Option("--repair", help="First rewrite all data derived from the stored text.")] = False,
    memory: Memory = None,
) -> Iterator[Table]:
    """Recount everything from the stored text, and compare it with the stored counts."""
    report = index.verify(repair=repair, memory=memory)
    yield Table.from_report({"ok": report.ok} | to_json_value(report))
    print_note(*report.problems[1:])
    if not report.ok:
        is_unrepairable = repair or report.problems[0].startswith(("file", "map"))
        advice = "see Repair in docs/upkeep.md" if is_unrepairable else "run sdrindex verify --repair"
        raise StorageError(f"verify failed: {report.problems[0]}; {advice}")


@register_command("sql", "\"SELECT title, sum(count) FROM word_postings WHERE word = 'jaguar' GROUP BY article_id\"")
def run_sql(index: Index, query: Annotated[str, Argument(help="One statement, or - for stdin.")]) -> Table:
    """Run read-only SQL.

    overlap(a, b), cosine(a, b), jaccard(a, b) and bit_count(a) take values of fingerprints.bits.
    neighbours(word, n) gives the rows of `similar` as a JSON array, for json_each.
    """
    statement = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if query == "-" else query

    # The rows are fetched inside the `with` block, which translates an SQLite error at any row.
    def stream_columns_and_rows() -> Iterator[Any]:
        with index.snapshot(), index.sql_rows(statement) as (columns, rows):
            print_note(*index.sql_hints(statement))
            yield columns
            yield from rows

    stream = stream_columns_and_rows()
    return Table(next(stream), stream)


@register_command("evaluate", "test-sets/ --task similarity")
def run_evaluate(
    index: Index,
    test_sets: TestSetPath,
    vectors: Annotated[Path | None, Option(help="Score this word2vec file, not the index.")] = None,
    tasks: Tasks = None,
    half: Half = None,
    encoding: Encoding = "utf-8",
) -> Table:
    """Score bits and profiles on similarity, analogy and categorisation sets."""
    return Table.from_records(index.evaluate(test_sets, vectors=vectors, tasks=tasks, half=half, encoding=encoding))


@register_command(
    "sweep", "test-sets/ --vary clusters=36,100 --vary sparsity=0.05:0.15:0.05", (FitSettings, TokeniserSettings)
)
def run_sweep(
    index: Index,
    output_format: str,
    test_sets: TestSetPath,
    vary: Annotated[list[str], Option(help="SETTING=A,B,C or SETTING=FIRST:LAST:STEP. May repeat.")],
    separately: Annotated[bool, Option("--separately", help="Vary one setting at a time, not all together.")] = False,
    preset: Preset = None,
    corpus: Annotated[float | None, Option(help="Use only this share of the paragraphs, above 0 and up to 1.")] = None,
    tasks: Tasks = None,
    half: Half = None,
    encoding: Encoding = "utf-8",
    resume_file: Annotated[Path | None, Option(help=_RESUME_HELP)] = None,
    fresh: Annotated[bool, Option("--fresh", help="Compute finished points again.")] = False,
    **options: Any,
) -> Table:
    """Score what fit would give under each value of some settings. The index is only read.

    The other settings are as for fit. Run the same command again to resume after an interruption.
    """
    from sdrindex.evaluation.sweep import parse_sweep_ranges

    ranges = parse_sweep_ranges(vary)
    grids = [{name: values} for name, values in ranges.items()] if separately else ranges
    options.update(preset=preset, corpus=corpus, tasks=tasks, half=half, encoding=encoding)
    records = index.sweep(test_sets, grids, resume_file=resume_file, fresh=fresh, **options)
    return _pivot_by_test_set(records, list(ranges)) if output_format == "table" else Table.from_records(records)


def _pivot_by_test_set(records: list[dict[str, Any]], varied_names: list[str]) -> Table:
    """Pivot sweep `records` to one row per combination of `varied_names` and vector type, and one column per score."""
    has_one_task = len({record["task"] for record in records}) == 1
    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for record in sorted(records, key=lambda record: record["vectors"]):
        point, column = {name: record[name] for name in [*varied_names, "vectors"]}, record["test_set"]
        if record["task"] == "analogy" or column in point or (column == "mean" and not has_one_task):
            column += f" {record['metric']}"  # the test set's name alone would be ambiguous
        rows.setdefault(tuple(point.values()), point)[column] = record["score"]
    return Table.from_records(rows.values())
