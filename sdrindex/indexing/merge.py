"""`merge`: adding indexes (shards) that share one map, without tokenising or assigning any paragraph again."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import batched, cycle
from typing import NamedTuple

import numpy as np

from sdrindex.errors import (
    InputError,
    MapMismatchError,
    NotReadyError,
    SettingsError,
    format_call,
    format_parameter,
)
from sdrindex.indexing import count_writer
from sdrindex.indexing.identity import GENERATED_KEY
from sdrindex.indexing.ingest import apply_plan
from sdrindex.indexing.plan import MAX_BATCH_ARTICLES, IngestPlan, IngestPlanner
from sdrindex.indexing.rebuild import adopt_map, read_map_to_adopt
from sdrindex.indexing.reports import IngestReport
from sdrindex.indexing.session import WriteSession, open_write_session
from sdrindex.parallel import map_parallel
from sdrindex.readers.article import Article
from sdrindex.store import (
    articles,
    cooccurrence_counts,
    drift,
    maps,
    postings,
    statements,
    tokens,
    words,
)
from sdrindex.store.articles import ArticleRow
from sdrindex.store.compute_fingerprints import split_word_tasks, sum_stored_cooccurrences
from sdrindex.store.cooccurrence_counts import EncodedCounts, append_counts, encode_counts, has_stored_counts
from sdrindex.store.database import (
    Database,
    get_state,
    set_state,
    write_transaction,
)
from sdrindex.store.load_map import load_stored_map
from sdrindex.store.token_batches import iter_token_batches
from sdrindex.text.batch import TokenBatch
from sdrindex.text.encoder import TokenEncoder
from sdrindex.text.phrases import mark_phrases

MAX_OPEN_SHARDS = 32
_SHARD_CACHE_KIB = 2_048
_DOCUMENT_PAGE_SIZE = 200_000

type _DocIdsByShard = dict[WriteSession, np.ndarray]  # the ids are those in the shard
type _PlanFunction = Callable[[WriteSession, str, list[tuple[ArticleRow, list[str]]]], IngestPlan]


class MergeSource(NamedTuple):
    """An index to merge, and the collection that its articles move to, if any."""

    database: Database
    collection: str | None
    fitted_bounds: list[int] | None  # see `_MapLine`


class _MapLine(NamedTuple):
    """The map of an index, and the maps that it descends from."""

    database: Database
    map_ids: list[str]  # oldest first
    fitted_bounds: list[int] | None  # the ranges of this index's documents that it was fitted on; None if adopted


def run_merge(
    session: WriteSession,
    paths: Sequence[str],
    replace: bool,
    sources_are_local: bool = False,
    collections: Sequence[str] = (),
) -> IngestReport:
    """Add the indexes at `paths` to the session's. `sources_are_local` enables the detection of moved source files.

    `collections` names a new collection for all their articles, or one for each of `paths`.
    """
    conventions = _combine_conventions([session.database, *map(Database, paths)])
    with open_sources(session, paths, collections) as sources:
        return _merge_sources(session, sources, create_plan_function(session, replace, sources_are_local), conventions)


def _merge_sources(
    session: WriteSession, sources: list[MergeSource], plan_rows: _PlanFunction, conventions: dict[str, dict[str, bool]]
) -> IngestReport:
    """Copy the articles and counts of `sources`, which have the session's map, and store the field `conventions`.

    A transaction takes as many whole shards as fit in memory, so repeating the command completes an interrupted merge.
    Their postings are inserted as one sorted run, which is much faster than one run per shard.
    """
    connection, report = session.connection, IngestReport()
    groups = _group_shards(sources, session.budget.max_tokens)
    with session.create_progress_bar("merging", len(sources), " indexes") as bar:
        for group in groups:
            with open_shards(session, group) as shards, write_transaction(connection):
                first_doc_id = articles.get_next_id(connection, "documents")
                copied, deleted_ids = _copy_articles(session, group, shards, plan_rows, report)
                if copied:
                    _index_copied_documents(session, copied, first_doc_id, is_last_group=group is groups[-1])
                affected_ids = count_writer.unindex_documents(session, np.sort(deleted_ids))
                statements.delete_unused_words(connection, affected_ids)
                _record_fitted_documents(session, group, shards)
                if conventions:
                    set_state(connection, articles.FIELD_CONVENTIONS_KEY, conventions)
            bar.update(len(group))
    return report


def _record_fitted_documents(session: WriteSession, sources: list[MergeSource], shards: list[WriteSession]) -> None:
    """If the map came with a merged index, record which of the session's documents it was fitted on in `shards`."""
    if get_state(session.connection, "fitted").get("bounds") is not None:
        digests = [
            sizes.digests[drift.compute_fitted_mask(source.fitted_bounds, sizes.doc_ids)]
            for source, shard in zip(sources, shards, strict=True)
            if source.fitted_bounds
            for sizes in tokens.iter_document_sizes(shard.connection)
        ]
        if digests:
            drift.record_fitted_digests(session.connection, np.concatenate(digests))


def _combine_conventions(databases: Sequence[Database]) -> dict[str, dict[str, bool]]:
    """Return the union of the field conventions of `databases`. Raise InputError if two contradict each other."""
    combined: dict[str, dict[str, bool]] = {}
    origins: dict[tuple[str, str], str] = {}
    for database in databases:
        with database.open_unmigrated_reader() as connection:
            stored = get_state(connection, articles.FIELD_CONVENTIONS_KEY) or {}
        for field, conventions in stored.items():
            for name, value in conventions.items():
                origin = origins.setdefault((field, name), database.name)
                if combined.setdefault(field, {}).setdefault(name, value) != value:
                    raise InputError(
                        f"{origin} and {database.name} differ on {format_parameter(name)} for the field {field!r}, "
                        f"so nothing was merged: give both the same choice with {format_call('fields')}, "
                        "or rename the field in one dump and ingest it again"
                    )
    return combined


@contextmanager
def open_sources(
    session: WriteSession, paths: Sequence[str], collections: Sequence[str]
) -> Iterator[list[MergeSource]]:
    """Yield the indexes at `paths`, once they and the session's index all have the newest of their maps.

    One that has an older format or map is replaced by an updated temporary copy.
    """
    if not paths:
        raise SettingsError("there is nothing to merge: name one or more indexes")
    if len(collections) not in (0, 1, len(paths)) or not all(map(str.strip, collections)):
        raise SettingsError(f"give {format_parameter('collection')} one name, or one for each of the indexes")
    if session.map is None and articles.count_documents(session.connection):
        raise NotReadyError(f"{session.database.name} has text but no map, so nothing was merged: {_format_advice()}")
    databases = list(map(Database, paths))
    if session.database.path in (database.path for database in databases):
        raise SettingsError(f"{session.database.name} is the index that is merged into: name only the others")
    with session.database.create_scratch_directory() as directory, ExitStack() as stack:

        def copy_source(number: int) -> Database:
            """Replace `databases[number]` by a copy in `directory`, unless it is one already, and return that."""
            if not (database := databases[number]).path.is_relative_to(directory):
                databases[number] = stack.enter_context(closing(database.copy_to(directory / f"{number}.db")))
            return databases[number]

        for number, database in enumerate(databases):
            if database.has_older_format():
                copy_source(number)
        lines = [_read_map_line(database) for database in databases]
        newest = _find_newest_map([_read_map_line(session.database), *lines] if session.map else lines)
        if session.map is None or session.map.id != newest.map_ids[-1]:
            arrays, baseline, fit_times = read_map_to_adopt(newest.database.path)
            if any(line.fitted_bounds is not None for line in lines):
                baseline = {**baseline, "merged": True, "bounds": []}
            adopt_map(session, arrays, baseline, fit_times)
        for number, line in enumerate(lines):
            if line.map_ids != newest.map_ids:
                copy = copy_source(number)
                with open_write_session(copy, "merge", session.show_progress, session.budget) as copy_session:
                    adopt_map(copy_session, *read_map_to_adopt(session.database.path))
        try:
            yield list(
                map(MergeSource, databases, cycle(collections or [None]), (line.fitted_bounds for line in lines))
            )
        except InputError as error:
            if len(paths) == 1:
                raise
            raise InputError(f"{error}; {format_parameter('collection')} takes one name for each index") from None


def _read_map_line(database: Database) -> _MapLine:
    """Return the map history of `database`. Raise an error if it is slim or has no map."""
    with closing(database), database.open_reader() as connection:
        database.require_full_index(connection, "merge")
        if (map_ := load_stored_map(connection)) is None:
            raise MapMismatchError(f"{database.name} has no map, so nothing was merged: {_format_advice()}")
        bounds = None if drift.is_map_adopted(connection) else drift.get_fitted_bounds(connection)
        return _MapLine(database, [*map_.ancestor_ids, map_.id], bounds)


def _find_newest_map(lines: list[_MapLine]) -> _MapLine:
    """Return the first of `lines` whose map equals or descends from all the others, or raise MapMismatchError."""
    newest = max(lines, key=lambda line: len(line.map_ids))
    for line in lines:
        if line.map_ids[-1] not in newest.map_ids:
            raise MapMismatchError(
                f"{line.database.name} has the map {line.map_ids[-1]} and {newest.database.name} has "
                f"{newest.map_ids[-1]}, and neither extends the other, so nothing was merged: {_format_advice()}"
            )
    return newest


def _format_advice() -> str:
    """Return the next step for indexes that cannot be merged."""
    return f"ingest their dumps into one index with {format_parameter('rebuild', True)}, so that its map fits them all"


def _group_shards(sources: list[MergeSource], max_tokens: int) -> list[list[MergeSource]]:
    """Split `sources` into groups to open together, each of at most `max_tokens` tokens unless it is a single shard."""
    groups: list[list[MergeSource]] = []
    group_tokens = 0
    for source in sources:
        with closing(source.database) as shard, shard.open_reader() as connection:
            token_count = tokens.count_stored_tokens(connection)
        if not groups or group_tokens + token_count > max_tokens or len(groups[-1]) == MAX_OPEN_SHARDS:
            groups.append([])
            group_tokens = 0
        groups[-1].append(source)
        group_tokens += token_count
    return groups


@contextmanager
def open_shards(session: WriteSession, sources: Sequence[MergeSource]) -> Iterator[list[WriteSession]]:
    """Yield a session on a read snapshot of each of `sources`. All share the loaded map of `session`."""
    with ExitStack() as stack:
        shards = []
        for database, *_ in sources:
            connection = stack.enter_context(stack.enter_context(closing(database)).open_reader())
            connection.execute(f"PRAGMA cache_size = -{_SHARD_CACHE_KIB}")
            shards.append(WriteSession(database, connection, False, session.budget, session.method))
            if shards[-1].method is not session.method:
                raise MapMismatchError(f"the map of {database.name} changed during the merge: run the command again")
        with session.database.translate_errors():
            yield shards


def iter_article_rows(shard: WriteSession, new_collection: str | None) -> Iterator[tuple[str, Sequence[ArticleRow]]]:
    """Yield (`new_collection` or their own, article rows) of `shard`, in batches of about an ingest's size."""
    shard.check_token_libraries()
    article_counts = articles.count_articles_by_collection(shard.connection)
    mean_paragraphs = articles.count_documents(shard.connection) / max(sum(article_counts.values()), 1)
    for collection in article_counts:
        rows = articles.iter_collection_articles(shard.connection, collection)
        for batch in batched(rows, int(MAX_BATCH_ARTICLES / (1 + mean_paragraphs)) + 1, strict=False):
            yield new_collection or collection, batch


def create_plan_function(session: WriteSession, replace: bool, sources_are_local: bool) -> _PlanFunction:
    """Return a function from (shard, collection, [(article row, its paragraphs)]) to the plan that stores them."""
    get_planner = cache(lambda collection: IngestPlanner(collection, replace=replace))

    last_input = None

    def plan_rows(shard: WriteSession, collection: str, rows: list[tuple[ArticleRow, list[str]]]) -> IngestPlan:
        nonlocal last_input
        batch = []
        for row, texts in rows:
            is_file = row.key == row.source
            article = Article(row.key, row.title, row.url, row.meta, texts, row.source, 0, has_title_field=not is_file)
            article.is_whole_file = is_file and sources_are_local  # another machine's paths would all appear missing
            if generated_key := GENERATED_KEY.fullmatch(row.key):
                article.key, article.key_is_hash = generated_key[1], True
            article.origin_id, article.starts_input = row.id, last_input != (last_input := (shard, collection))
            batch.append((article, row.digest))
        return get_planner(collection).plan_batch(session.connection, batch)

    return plan_rows


def _copy_articles(
    session: WriteSession,
    sources: list[MergeSource],
    shards: list[WriteSession],
    plan_rows: _PlanFunction,
    report: IngestReport,
) -> tuple[_DocIdsByShard, list[int]]:
    """Store the articles of `shards`. Return the ids of the copied documents, and of the session's replaced ones."""
    copied, deleted_ids = {}, []
    for source, shard in zip(sources, shards, strict=True):
        doc_ids = array("q")
        for collection, rows in iter_article_rows(shard, source.collection):
            documents = {row.id: articles.get_article_paragraphs(shard.connection, row.id) for row in rows}
            plan = plan_rows(shard, collection, [(row, [text for *_, text in documents[row.id]]) for row in rows])
            apply_plan(session, collection, plan, report)
            origin_by_id = plan.get_origin_ids()
            locations = zip(plan.article_ids, plan.positions, strict=True)
            doc_ids.extend(documents[origin_by_id[article_id]][position][0] for article_id, position in locations)
            deleted_ids += plan.deleted_doc_ids
            report.read += len(rows)
        if doc_ids:
            copied[shard] = np.array(doc_ids, np.int64)
    return copied, deleted_ids


def _index_copied_documents(session: WriteSession, copied: _DocIdsByShard, next_id: int, is_last_group: bool) -> None:
    """Store the assignments, tokens and counts of the `copied` documents, whose new ids count up from `next_id`."""
    assert session.map
    connection = session.connection
    _copy_assignments(session, copied, next_id)
    complete_ids = np.empty(0, np.int64)  # words whose stored co-occurrence counts cover all their earlier documents
    for batch in _concatenate_shard_tokens(session, copied):
        batch = mark_phrases(batch, session.map.phrases)
        word_ids, start = count_writer.lookup_word_ids(session, batch), batch.reserved_count
        is_complete = (word_ids == 0) | has_stored_counts(connection, word_ids)
        count_writer.store_tokenised_documents(session, next_id + np.arange(len(batch)), batch, word_ids)
        count_writer.mark_related_inflections_stale(session, word_ids[start:])
        complete_ids = np.union1d(complete_ids, word_ids[start:][is_complete[start:]])
        next_id += len(batch)
    del batch  # free the tokens before the co-occurrence counts are loaded
    if is_last_group:  # a rare word needs no co-occurrence counts, unless later shards may add to them
        is_frequent = words.get_word_counts(connection, complete_ids) >= session.map.min_count
        complete_ids = complete_ids[is_frequent | has_stored_counts(connection, complete_ids)]
    excluded = {shard: _find_other_documents(shard, doc_ids) for shard, doc_ids in copied.items()}
    _add_shard_cooccurrences(session, excluded, complete_ids)


def _find_other_documents(shard: WriteSession, doc_ids: np.ndarray) -> np.ndarray:
    """Return the ascending ids of the documents of `shard` that are not among `doc_ids`."""
    all_ids = np.concatenate([page.doc_ids for page in tokens.iter_document_sizes(shard.connection)])
    return all_ids[~np.isin(all_ids, doc_ids)]


def _copy_assignments(session: WriteSession, copied: _DocIdsByShard, next_id: int) -> None:
    """Store the clusters that the `copied` documents have in their shards, under new ids from `next_id`."""
    for shard, page in _iter_document_pages(copied):
        assignments = maps.get_assignments(shard.connection, page)
        maps.insert_assignments(session.connection, next_id + np.arange(len(page)), *assignments)
        next_id += len(page)


def _iter_document_pages(copied: _DocIdsByShard) -> Iterator[tuple[WriteSession, np.ndarray]]:
    """Yield (shard, some of its `copied` document ids) in order, few enough at a time to query in bounded memory."""
    for shard, doc_ids in copied.items():
        for start in range(0, len(doc_ids), _DOCUMENT_PAGE_SIZE):
            yield shard, doc_ids[start : start + _DOCUMENT_PAGE_SIZE]


def _concatenate_shard_tokens(session: WriteSession, copied: _DocIdsByShard) -> Iterator[TokenBatch]:
    """Yield the stored tokens of the `copied` documents in order, in as few batches as the memory budget allows."""
    encoder, token_count, max_tokens = TokenEncoder(session.tokeniser), 0, session.budget.max_tokens
    for shard, doc_ids in _iter_document_pages(copied):
        sizes = tokens.get_document_sizes(shard.connection, doc_ids)
        for _, batch in iter_token_batches(shard.connection, shard.tokeniser, sizes, max_tokens // 4):
            if token_count and token_count + len(batch.tokens) > max_tokens:
                yield encoder.build_batch()
                encoder, token_count = TokenEncoder(session.tokeniser), 0
            encoder.add_batch(batch)
            token_count += max(len(batch.tokens), 1)
    if token_count:
        yield encoder.build_batch()


def _add_shard_cooccurrences(session: WriteSession, excluded: _DocIdsByShard, word_ids: np.ndarray) -> None:
    """Add each shard's co-occurrence counts to the session's words `word_ids`, less the `excluded` documents' share."""
    terms, ids_by_shard = words.get_words_by_id(session.connection, word_ids), {}
    for shard, excluded_ids in excluded.items():
        ids_by_shard[shard] = shard_ids = words.get_word_ids(shard.connection, terms).astype(np.int32)
        present_ids = shard_ids[shard_ids > 0]
        target_ids = np.zeros(shard_ids.max(initial=0) + 1, np.int64)  # indexed by the shard's word id
        target_ids[present_ids] = word_ids[shard_ids > 0]
        # Stored counts need the excluded documents subtracted. Words without them are counted from the other documents.
        is_stored = has_stored_counts(shard.connection, present_ids)
        stored_ids, rare_ids = present_ids[is_stored], present_ids[~is_stored]
        uncounted_ids = np.setdiff1d(postings.get_documents_with_words(shard.connection, rare_ids), excluded_ids)
        for doc_ids, selected_ids, sign in ((excluded_ids, stored_ids, -1), (uncounted_ids, rare_ids, 1)):
            for ids, blobs in count_writer.recount_cooccurrences(shard, doc_ids, selected_ids, sign):
                append_counts(session.connection, target_ids[ids], blobs)

    # The features of a count vector are indices into the map, so its encoding is valid in any index with that map.
    def load_chunk(chunk: slice) -> EncodedCounts:
        load = cooccurrence_counts.load_encoded_counts
        return EncodedCounts.merge_loads([load(shard.connection, ids[chunk]) for shard, ids in ids_by_shard.items()])

    chunks = split_word_tasks(words.get_word_counts(session.connection, word_ids))
    sums = map_parallel(lambda counts: encode_counts(sum_stored_cooccurrences(counts)), map(load_chunk, chunks))
    for chunk, blobs in zip(chunks, sums, strict=True):
        append_counts(session.connection, word_ids[chunk], blobs)
