"""`merge --slim`: a slim index with the words and fingerprints of several indexes (shards) that share one map.

It compares only the article rows, in a temporary index, and leaves the words to the tasks of partitions.py.
"""

import sqlite3
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import compress
from pathlib import Path

import numpy as np

from sdrindex.errors import (
    StorageError,
    format_parameter,
)
from sdrindex.indexing.identity import GENERATED_KEY
from sdrindex.indexing.merge import MergeSource, create_plan_function, iter_article_rows, open_shards, open_sources
from sdrindex.indexing.partitions import (
    ShardSelection,
    TaskRunner,
    WordFingerprints,
    compute_from_shards,
    create_local_runner,
)
from sdrindex.indexing.reports import IngestReport, RebuildReport
from sdrindex.indexing.session import MemoryBudget, WriteSession, open_write_session
from sdrindex.store import (
    articles,
    fingerprints,
    profile_hashes,
    slim,
    words,
)
from sdrindex.store.articles import ArticleRow
from sdrindex.store.database import (
    Database,
    get_state,
    renew_version,
    set_state,
    write_atomically,
    write_transaction,
)


def check_slim_target(target: Database, force: bool) -> None:
    """Raise StorageError if the directory of `target` is missing, or if it exists: unless `force`, even if slim."""
    path_option, slim_option = format_parameter("path"), format_parameter("slim", True)
    if not target.path.parent.is_dir():
        raise StorageError(f"the directory of {target.name} does not exist: create it, or change {path_option}")
    if target.exists() and not slim.is_slim_file(target.path):
        raise StorageError(f"{target.name} exists, and {slim_option} makes a file with no text: change {path_option}")
    if target.exists() and not force:
        raise StorageError(
            f"{target.name} exists, and {slim_option} would replace its words, not add to them: "
            f"change {path_option}, or give all the input and add {format_parameter('force', True)}"
        )


def run_slim_merge(
    target: Database,
    paths: Sequence[str],
    replace: bool,
    show_progress: bool,
    budget: MemoryBudget,
    force: bool,
    collections: Sequence[str] = (),
    run_tasks: TaskRunner | None = None,
) -> IngestReport:
    """Write `target` as a slim index with the combined words and fingerprints of the indexes at `paths`.

    They are computed by `run_tasks`, or else in this process.
    """
    check_slim_target(target, force)
    with (
        tempfile.TemporaryDirectory(prefix=f".{target.path.name}.sdrindex-", dir=target.path.parent) as directory,
        closing(Database(Path(directory, "articles.db"))) as temporary,
        open_write_session(temporary, "merge", show_progress, budget, create=True) as session,
        open_sources(session, paths, collections) as sources,
    ):
        assert session.method
        report = IngestReport()
        with write_transaction(session.connection):
            shards = _select_articles(session, sources, replace, report)
            # A slim index computes inverse document frequencies from this document count.
            baseline = get_state(session.connection, "fitted") | {"documents": report.documents}
            set_state(session.connection, "fitted", baseline)
        report.rebuild = RebuildReport(session.method.map.id)
        run_tasks = run_tasks or create_local_runner(session, Path(directory))
        session.method = None  # only a local runner still needs the map's memory
        chunks = compute_from_shards(run_tasks, shards)
        with write_atomically(target.path) as temp_path:
            slim.write_slim_copy(session.connection, temp_path, map_only=True)
            _insert_slim_words(temp_path, chunks, budget, report.rebuild)
            check_slim_target(target, force)  # another command may have created it meanwhile
            target.close()
    return report


def _insert_slim_words(
    path: Path, chunks: Iterable[WordFingerprints], budget: MemoryBudget, report: RebuildReport
) -> None:
    """Insert the words of `chunks` that have bits into the slim index `path`, which has only a map so far."""
    with closing(sqlite3.connect(path)) as connection, connection:
        # The caller discards the file on any failure, so it needs no journal.
        connection.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -{budget.cache_bytes // 1024}"
        )
        for chunk, stems, doc_counts in chunks:
            bits, profiles = chunk.fingerprints
            mask = bits.row_lengths > 0
            terms, counts = (
                list(compress(chunk.words, mask)),
                np.stack([chunk.counts, chunk.stem_group_counts])[:, mask],
            )
            word_ids = report.fingerprints + 1 + np.arange(len(terms))
            is_phrase = np.array([" " in term for term in terms], bool)
            columns = terms, list(compress(stems, mask)), counts[0], doc_counts[mask], is_phrase
            words.insert_words(connection, word_ids, *columns, is_stale=False)
            fingerprints.save_bits(connection, word_ids, list(compress(fingerprints.encode_bits(bits), mask)))
            fingerprints.save_profiles(connection, word_ids, bits.row_lengths[mask], profiles[mask], counts)
            profile_hashes.update_hashes(connection, word_ids)
            report.recomputed += len(chunk.words)
            report.changed = report.fingerprints = report.fingerprints + len(terms)
        renew_version(connection, "bits")


def _select_articles(
    session: WriteSession, sources: list[MergeSource], replace: bool, report: IngestReport
) -> list[ShardSelection]:
    """Store the shards' article rows, and return each of `sources` with the articles that another supersedes."""
    selections: list[ShardSelection] = []
    # Indexed by merged article id: the number of the shard that has its text, and its id there.
    shard_numbers, origin_ids = array("q", [-1]), array("q", [-1])
    plan_rows = create_plan_function(session, replace, sources_are_local=False)
    for shard_number, source in enumerate(sources):
        with open_shards(session, [source]) as (shard,):
            selections.append(ShardSelection(str(source.database.path), get_state(shard.connection, "revision"), []))
            report.documents += articles.count_documents(shard.connection)
            for collection, rows in iter_article_rows(shard, source.collection):
                plan = plan_rows(shard, collection, [(row, _read_paragraphs(shard, row)) for row in rows])
                articles.save_articles(session.connection, collection, plan.rows)
                plan.paragraphs.clear()  # those of articles without an id; all are counted per shard
                plan.update_report(report)
                report.read += len(rows)
                origin_by_id = plan.get_origin_ids()
                for column in (shard_numbers, origin_ids):
                    column.extend([-1] * plan.added_count)
                for article_id, origin_id in origin_by_id.items():
                    if shard_numbers[article_id] >= 0:
                        selections[shard_numbers[article_id]].excluded_article_ids.append(origin_ids[article_id])
                    shard_numbers[article_id], origin_ids[article_id] = shard_number, origin_id
                selections[-1].excluded_article_ids.extend(sorted({row.id for row in rows} - {*origin_by_id.values()}))
    for source, selection in zip(sources, selections, strict=True):
        if selection.excluded_article_ids:
            with open_shards(session, [source]) as (shard,):
                report.documents -= len(articles.get_document_ids(shard.connection, selection.excluded_article_ids))
    return selections


def _read_paragraphs(shard: WriteSession, row: ArticleRow) -> list[str]:
    """Return the paragraphs of the article `row` of `shard` if it has no id, since matching it needs its length."""
    is_needed = GENERATED_KEY.fullmatch(row.key)
    return [text for *_, text in articles.get_article_paragraphs(shard.connection, row.id)] if is_needed else []
