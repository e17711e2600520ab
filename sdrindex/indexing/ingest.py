"""`ingest`: storing new and revised articles, and synchronising a collection with a full dump.

One thread reads and one tokenises while the calling thread inserts paragraphs. Their counts follow at the end of
each large transaction, because SQLite inserts postings much faster as one sorted run than as many.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace as replace_fields
from heapq import nlargest
from itertools import batched
from os.path import basename
from typing import IO

import numpy as np
import orjson

from sdrindex.errors import InputError, NotReadyError, SettingsError, format_call, format_parameter
from sdrindex.indexing.count_writer import index_documents, unindex_documents
from sdrindex.indexing.identity import list_id_spellings
from sdrindex.indexing.plan import IngestPlan, IngestPlanner
from sdrindex.indexing.rebuild import run_rebuild
from sdrindex.indexing.remove import remove_articles_by_id
from sdrindex.indexing.reports import IngestReport
from sdrindex.indexing.session import WriteSession
from sdrindex.memory import trim_heap
from sdrindex.readers.article import Article, ReadOptions, ReadReport
from sdrindex.store import articles, schema, statements
from sdrindex.store.database import write_transaction
from sdrindex.store.load_map import save_tokeniser
from sdrindex.text.encoder import TokenEncoder
from sdrindex.text.languages import LANGUAGE_CHECK_PARAGRAPHS, check_language

_MAX_SOURCES_CHECKED = 16  # per batch; checking each of a thousand small files would take longer than storing them
_TOKENISE_BATCH_SIZE = 4_096  # paragraphs; Ctrl-C waits for the current batch

# Yields articles, updates the report, and calls the progress callback with (bytes read, total bytes).
type ArticleSource = Callable[[ReadOptions, ReadReport, Callable[[int, int], None]], Iterable[Article]]


def run_ingest(
    session: WriteSession,
    source: ArticleSource,
    read_options: ReadOptions,
    collection: str,
    *,
    replace: bool,
    read_ahead: bool,
    sync: bool = False,
    force: bool = False,
) -> IngestReport:
    """Store the articles of `source` in `collection`; with `sync`, also remove the stored articles that it lacks."""
    if not collection.strip():
        raise SettingsError(f"{format_parameter('collection')} is empty: give it a name, or omit it")
    read_report = ReadReport()
    planner = IngestPlanner(collection, replace=replace, sync=sync, read_ahead=read_ahead)
    with session.create_progress_bar("ingest", None, "B") as bar:

        def update_progress(bytes_read: int, total_bytes: int) -> None:
            bar.total = total_bytes or None
            bar.update(bytes_read - bar.n)

        incoming = source(
            replace_fields(read_options, index_path=str(session.database.path)), read_report, update_progress
        )
        if sync:
            report = _sync_collection(session, planner, incoming, read_report, force)
        else:
            report = store_articles(session, planner, incoming)
    report.read, report.skipped = read_report.record_count, read_report.skipped_error_count
    for reason, record_count in read_report.excluded_count_by_reason.items():
        report.count_left_out(reason, record_count)
    if report.skipped:
        report.notes.append(f"bad records skipped: {report.skipped:,}; the first: {read_report.first_error}")
    report.ignored_files = read_report.ignored_file_count
    report.notes += read_report.describe_ignored_files() + read_report.describe_scanned_pages()
    _add_planner_counts(report, planner)
    if textless_count := report.left_out.get("no_text_field"):
        report.notes.append(
            f"records left out for having no text field: {textless_count:,}; "
            f"name every field that holds text with {format_parameter('text_fields')}"
        )
    return report


def _add_planner_counts(report: IngestReport, planner: IngestPlanner) -> None:
    """Add to `report` the superseded records of `planner`, and its notes on records without an id."""
    report.count_left_out("superseded", planner.superseded_count)
    if collapsed_count := planner.record_matcher.collapsed_count:
        report.notes.append(
            f"equal records that an earlier version stored as one article: {collapsed_count:,}; "
            f"add them with {format_parameter('replace', True)}"
        )
    if same_text_count := planner.record_matcher.same_text_count:
        report.notes.append(
            f"records without an id added although a stored article has their text, with other fields: "
            f"{same_text_count:,}; {format_parameter('id_field')} names a field that identifies a record"
        )


def rebuild_after_ingest(session: WriteSession, report: IngestReport, keep_map: bool) -> None:
    """Rebuild the stale fingerprints and add the result to `report`. An error states that the articles are stored."""
    if not (report.read or session.map or articles.count_documents(session.connection)):
        return  # an empty input to a new index
    try:
        report.rebuild = run_rebuild(session, recompute_all=False, keep_map=keep_map)
    except (NotReadyError, SettingsError) as error:
        raise type(error)(f"the articles are stored, but {error}") from None
    report.notes += report.rebuild.notes


def store_articles(
    session: WriteSession, planner: IngestPlanner, incoming: Iterable[Article], unchanged_count: int = 0
) -> IngestReport:
    """Add or revise the `incoming` articles, from whose dump `unchanged_count` stored articles were filtered out.

    A read error is raised after the articles before it are committed. A key conflict rolls back its transaction.
    """
    connection, report = session.connection, IngestReport(unchanged=unchanged_count)
    read_errors: list[InputError] = []

    def read_until_error() -> Iterator[Article]:
        try:
            yield from incoming
        except InputError as error:
            read_errors.append(error)

    checked_sources: set[str] = set()
    with closing(planner.iter_plans(connection, read_until_error())) as planned_batches:
        plans, has_more = (plan for _, plan in planned_batches), True
        while has_more:
            with write_transaction(connection):
                has_more = _fill_transaction(session, planner.collection, plans, checked_sources, report)
    if read_errors:
        raise read_errors[0]
    report.unchanged += planner.repeat_count
    if moved_count := len(planner.move_detector.old_keys):
        report.notes.append(f"files known under another path, and kept as the same articles: {moved_count:,}")
    if duplicate_count := len(planner.move_detector.duplicate_keys):
        report.notes.append(
            f"files added although a stored file has the same name and text: {duplicate_count:,}; "
            f"if they are copies, undo that with {format_call('remove', sources=...)}"
        )
    return report


def _fill_transaction(
    session: WriteSession, collection: str, plans: Iterator[IngestPlan], checked_sources: set[str], report: IngestReport
) -> bool:
    """Apply `plans` until the memory budget is full, index their documents, and return whether plans may remain."""
    connection, encoder = session.connection, TokenEncoder(session.tokeniser)
    first_doc_id, is_full = articles.get_next_id(connection, "documents"), False
    deleted_ids: list[int] = []
    for plan in plans:
        if not report.unchanged + plan.unchanged_count:  # a few edits to a stored dump are too small a language sample
            _check_source_languages(session, plan.changed_articles, checked_sources)
        apply_plan(session, collection, plan, report, encoder)
        deleted_ids += plan.deleted_doc_ids
        if is_full := encoder.character_count >= session.budget.max_characters:
            break
    doc_ids = np.arange(first_doc_id, articles.get_next_id(connection, "documents"))
    if len(doc_ids):
        save_tokeniser(connection, session.tokeniser)
        batch = encoder.build_batch()
        del encoder
        if len(doc_ids) > _TOKENISE_BATCH_SIZE:  # trimming takes longer than indexing one article
            trim_heap()
        index_documents(session, doc_ids, batch)
    if deleted_ids:
        statements.delete_unused_words(connection, unindex_documents(session, np.sort(deleted_ids)))
    return is_full


def apply_plan(
    session: WriteSession, collection: str, plan: IngestPlan, report: IngestReport, encoder: TokenEncoder | None = None
) -> None:
    """Write the articles and paragraphs of `plan`, but not their counts. New documents take the next ids.

    `encoder`, if any, tokenises the new paragraphs on another thread. SQLite stays on this thread: on another, it could
    keep writing after Ctrl-C had rolled the transaction back.
    """
    connection = session.connection
    articles.save_articles(connection, collection, plan.rows)
    statements.delete_rows(connection, plan.retitled_article_ids, schema.title_stems.c.article_id)
    articles.insert_title_stems(connection, session.tokeniser, plan.titles)
    statements.set_document_positions(connection, plan.moved_documents)
    statements.delete_rows(connection, plan.deleted_doc_ids, schema.documents.c.id)
    doc_ids = articles.get_next_id(connection, "documents") + np.arange(len(plan.paragraphs))
    executor = ThreadPoolExecutor(1)  # unlike run_in_background, it can cancel the remaining chunks on Ctrl-C
    try:
        chunks = batched(plan.paragraphs, _TOKENISE_BATCH_SIZE, strict=False)
        results = executor.map(encoder.add_paragraphs, chunks) if encoder else ()
        articles.insert_documents(connection, doc_ids, plan.article_ids, plan.positions, plan.paragraphs)
        list(results)
    finally:
        executor.shutdown(cancel_futures=True)
    plan.update_report(report)


def _check_source_languages(session: WriteSession, incoming: list[Article], checked_sources: set[str]) -> None:
    """Run the language check on the largest sources of `incoming` not yet in `checked_sources`, and add them to it."""
    paragraphs_by_source: defaultdict[str, list[str]] = defaultdict(list)
    for article in incoming:
        if article.source not in checked_sources:
            paragraphs_by_source[article.source] += article.paragraphs
    checked_sources.update(paragraphs_by_source)
    for source, texts in nlargest(_MAX_SOURCES_CHECKED, paragraphs_by_source.items(), lambda item: len(item[1])):
        check_language(session.tokeniser.settings, texts[:: len(texts) // LANGUAGE_CHECK_PARAGRAPHS + 1], source)


def _sync_collection(
    session: WriteSession, planner: IngestPlanner, incoming: Iterable[Article], read_report: ReadReport, force: bool
) -> IngestReport:
    """Make the collection equal to the dump `incoming`, which is read and checked in full before the first write."""
    collection, force_option = planner.collection, format_parameter("force", True)
    with tempfile.TemporaryFile(dir=session.database.path.parent) as spool:
        unchanged_count, rewritten_count, record_sources = _spool_changed_articles(session, planner, incoming, spool)
        stored_count, protected_count, absent_ids = 0, 0, {}
        # Sources are compared by basename, because the dump may have moved.
        sources = read_report.record_count_by_source.keys()
        ambiguous_names = set(map(basename, read_report.retained_keys & sources))
        emptied_by_name = {basename(source): source for source in sorted(sources - record_sources, reverse=True)}
        for article_id, stored_collection, key, source, _ in articles.iter_article_identifiers(session.connection):
            if stored_collection != collection:
                continue
            stored_count += 1
            if read_report.skipped_error_count or planner.has_seen(key):
                continue
            if not read_report.retained_keys.isdisjoint([key, *list_id_spellings(key)]):
                continue
            guarded_name = None if force or key == source else basename(source)
            if guarded_name in ambiguous_names:  # a record with no id and no text field may be any article of its file
                protected_count += 1
            elif guarded_name in emptied_by_name:  # more likely a failed download than a deletion
                raise InputError(
                    f"{emptied_by_name[guarded_name]} has no records, so {format_parameter('sync', True)} would remove "
                    f"those that came from it: restore the file, or delete it or add {force_option} if that is intended"
                )
            else:
                absent_ids[key] = article_id
        if not force and 2 * (len(absent_ids) + rewritten_count) > stored_count:
            raise InputError(
                f"this dump would remove {len(absent_ids):,} and wholly rewrite {rewritten_count:,} of the "
                f"{stored_count:,} articles in collection {collection!r}: check the files and "
                f"{format_parameter('collection')}, or add {force_option}"
            )
        spool.seek(0)
        replay = IngestPlanner(collection, replace=True, sync=True, keys_are_final=True)
        report = store_articles(session, replay, (Article(**orjson.loads(line)) for line in spool), unchanged_count)
    report.count_left_out("superseded", replay.superseded_count)
    removed_ids = [article_id for key, article_id in absent_ids.items() if not replay.has_seen(key)]
    report.notes += remove_articles_by_id(session, removed_ids, erase_revisions=bool(report.replaced))
    report.removed = len(removed_ids)
    if read_report.skipped_error_count:
        report.notes.append("nothing was removed, because not all of the dump could be read")
    if protected_count:
        report.notes.append(
            f"articles kept because their files have records with no id and no text field: {protected_count:,}; "
            f"{force_option} removes them"
        )
    return report


def _spool_changed_articles(
    session: WriteSession, planner: IngestPlanner, incoming: Iterable[Article], spool: IO[bytes]
) -> tuple[int, int, set[str]]:
    """Write the articles of `incoming` that differ from the stored ones to `spool`, as JSON lines.

    Return the numbers of unchanged and of wholly rewritten articles, and the sources that yielded any records.
    """
    unchanged_count = rewritten_count = 0
    changed_keys: set[str] = set()
    record_sources: set[str] = set()

    def track_sources() -> Iterator[Article]:
        for article in incoming:
            if not article.is_whole_file:
                record_sources.add(article.source)
            yield article

    for batch, plan in planner.iter_plans(session.connection, track_sources()):
        rewritten_count += plan.rewritten_count
        # Keys accumulate, because a later file's version must win even if it equals the stored one.
        changed_keys.update(article.key for article in plan.changed_articles + plan.title_only_articles)
        changed = [article for article, _ in batch if article.key in changed_keys]
        spool.writelines(orjson.dumps(article, option=orjson.OPT_APPEND_NEWLINE) for article in changed)
        unchanged_count += len(batch) - len(changed)
    return unchanged_count + planner.repeat_count, rewritten_count, record_sources
