"""Fingerprints from several indexes, as map and reduce tasks that exchange files. Dask or one process runs them.

A count task writes one index's co-occurrence counts, partitioned by a hash of the stem. A fingerprint task sums a
range of partitions from all those files, which gives it whole stem groups, and writes their fingerprints.

A task's output is an SQLite file of records. Each has a partition number, parallel JSON columns, and blobs.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, count, groupby, pairwise, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest

from sdrindex.arrays import RaggedArray, compute_offsets, split_into_batches
from sdrindex.errors import StorageError
from sdrindex.indexing.session import MemoryBudget, WriteSession
from sdrindex.model.methods import FingerprintBatch, FingerprintMethod, sort_by_stem_group
from sdrindex.store import articles, fingerprints, maps, words
from sdrindex.store.compute_fingerprints import ComputedFingerprints, compute_from_counts, split_word_tasks
from sdrindex.store.connection_pool import build_sqlite_uri
from sdrindex.store.cooccurrence_counts import EncodedCounts, encode_counts, load_encoded_counts
from sdrindex.store.database import Database, get_state
from sdrindex.store.token_batches import iter_all_token_batches
from sdrindex.store.words import WordList
from sdrindex.text.batch import TokenBatch
from sdrindex.text.phrases import mark_phrases

PARTITION_COUNT = 1024
_TARGET_TASK_COUNT = 64  # it ignores the number of workers, so that a rerun on another cluster reuses finished tasks
_MIN_TASK_BYTES, _MAX_TASK_BYTES = 8_000_000, 100_000_000  # of records in memory, unless one partition is larger
_BYTES_PER_WORD = 400  # the Python objects of one word of a record

type _Blobs = Sequence[bytes | memoryview]
type _Record = tuple[int, Sequence[Sequence[Any] | np.ndarray], _Blobs]  # partition, columns, blobs
# Calls `task(output path, TaskContext, *arguments)` for each tuple of arguments, and yields the outputs in that order.
type TaskRunner = Callable[[Callable[..., None], Sequence[tuple[Any, ...]]], Iterator[Path]]


class TaskContext(NamedTuple):
    """What a task gets from the process that runs it."""

    method: FingerprintMethod
    budget: MemoryBudget


class ShardSelection(NamedTuple):
    """The arguments of a count task: an index, the revision that it must still have, and the articles to leave out."""

    path: str
    revision: str | None
    excluded_article_ids: list[int]


class WordFingerprints(NamedTuple):
    """A chunk of a fingerprint task's output. `computed.ids` only numbers its words, from 0."""

    computed: ComputedFingerprints
    stems: list[str]
    doc_counts: np.ndarray


def create_local_runner(session: WriteSession, directory: Path) -> TaskRunner:
    """Return a runner that calls one task at a time, each on this process's threads, with outputs in `directory`."""
    assert session.method
    context, numbers = TaskContext(session.method, session.budget), count()

    def run_tasks(task: Callable[..., None], argument_tuples: Sequence[tuple[Any, ...]]) -> Iterator[Path]:
        with session.create_progress_bar(get_task_title(task), len(argument_tuples), " tasks") as bar:
            for arguments in argument_tuples:
                task(output := directory / f"{next(numbers)}.task", context, *arguments)
                yield output
                bar.update()

    return run_tasks


def get_task_title(task: Callable[..., None]) -> str:
    """Return the name of the function `task` in words, for its progress bar."""
    return task.__name__.replace("_", " ").strip()


def compute_from_shards(run_tasks: TaskRunner, shards: Sequence[ShardSelection]) -> Iterator[WordFingerprints]:
    """Yield the fingerprints that the words would have in one index of all `shards`."""
    return _run_fingerprint_tasks(run_tasks, list(run_tasks(_count_contexts, shards)), compact=False)


def compute_from_stored_counts(
    run_tasks: TaskRunner, counts_path: Path, connection: sqlite3.Connection, pages: Iterable[WordList]
) -> Iterator[ComputedFingerprints]:
    """As `compute_from_index`, but in tasks, for which it writes the stored counts of `pages` to `counts_path`.

    There is only one source, so the partitions need no hash. They keep the order in which SQLite stores the rows.
    """

    def iter_id_chunks() -> Iterator[np.ndarray]:
        for page in pages:
            order, offsets = sort_by_stem_group(page.words, page.stems)
            for groups in split_word_tasks(page.counts[order], offsets):
                yield page.ids[order[offsets[groups.start] : offsets[groups.stop]]]

    def build_record(partition: int, word_ids: np.ndarray) -> _Record:
        rows, encoded = words.get_rows_by_id(connection, word_ids), load_encoded_counts(connection, word_ids)
        return partition, (rows.words, rows.stems, rows.counts, rows.doc_counts, np.diff(encoded.indptr)), encoded.blobs

    _write_records(counts_path, map(build_record, count(), iter_id_chunks()))
    for computed, *_ in _run_fingerprint_tasks(run_tasks, [counts_path], compact=True):
        word_ids = words.get_word_ids(connection, computed.words)
        yield computed._replace(ids=word_ids, compacted_ids=word_ids[computed.compacted_ids])


def _run_fingerprint_tasks(run_tasks: TaskRunner, paths: list[Path], compact: bool) -> Iterator[WordFingerprints]:
    """Split the partitions of the count files `paths` into ranges of similar size, and yield their fingerprints."""
    query = "SELECT partition, sum(size) FROM records GROUP BY partition"
    partitions, sizes = np.array([row for path in paths for row in _query_file(path, query)], np.int64).reshape(-1, 2).T
    offsets = compute_offsets(np.bincount(partitions, sizes).astype(np.int64))
    task_bytes = int(np.clip(offsets[-1] // _TARGET_TASK_COUNT, _MIN_TASK_BYTES, _MAX_TASK_BYTES))
    tasks = [
        (list(map(str, paths)), span.start, span.stop, compact) for span in split_into_batches(offsets, task_bytes)
    ]
    for output in run_tasks(_compute_fingerprints, tasks):
        for columns, (bits, profiles, *compacted_blobs) in _read_records(output, 0, 1):
            terms, stems = columns[:2]
            counts, doc_counts, group_counts, indptr, compacted = (np.array(values, np.int64) for values in columns[2:])
            batch = FingerprintBatch(
                RaggedArray(indptr, np.frombuffer(bits, fingerprints.BITS_DTYPE).copy()),
                np.frombuffer(profiles, np.int8).reshape(len(terms), -1),
            )
            ids = np.arange(len(terms))
            computed = ComputedFingerprints(ids, terms, counts, group_counts, batch, compacted, compacted_blobs)
            yield WordFingerprints(computed, stems, doc_counts)


def _count_contexts(
    output: Path, context: TaskContext, path: str, revision: str | None, excluded_article_ids: list[int]
) -> None:
    """Write the words and co-occurrence counts of the index at `path`, counted from its tokens, to `output`."""
    with closing(Database(path)) as database, database.open_reader() as connection:
        if get_state(connection, "revision") != revision:
            raise StorageError(f"{path} changed during the merge: run the command again")
        shard = WriteSession(database, connection, False, context.budget, context.method)
        excluded_ids = articles.get_document_ids(connection, excluded_article_ids)
        # Half, because one batch loads while the previous one is still held.
        batches = iter_all_token_batches(connection, shard.tokeniser, context.budget.max_tokens // 2, excluded_ids)
        _write_records(output, chain.from_iterable(starmap(partial(_count_batch, shard), batches)))


def _count_batch(shard: WriteSession, doc_ids: np.ndarray, batch: TokenBatch) -> Iterator[_Record]:
    """Yield records of (words, stems, counts, document counts, blob counts) for the documents `doc_ids` in `batch`."""
    assert shard.method
    batch = mark_phrases(batch, shard.method.map.phrases)
    allows_word, start = shard.method.map.allows_word, batch.reserved_count
    indices = start + np.flatnonzero([allows_word(word) for word in batch.words[start:]])
    terms = [batch.words[index] for index in indices.tolist()]
    stem_by_word = words.get_word_stems(shard.connection, terms)
    partitions = np.array([xxh3_64_intdigest(stem_by_word[term].encode()) % PARTITION_COUNT for term in terms], int)
    order = np.argsort(partitions, kind="stable")
    indices, partitions = indices[order], partitions[order]
    clusters = maps.get_document_clusters(shard.connection, doc_ids)
    chunks = shard.method.count_cooccurrences(
        batch, clusters, indices, lambda rows, counts: (rows, encode_counts(counts))
    )
    for rows, blobs in chunks:
        first = 0
        for partition, members in groupby(partitions[rows].tolist()):
            span = slice(first, first := first + len(list(members)))
            selected = indices[rows][span]
            terms = [batch.words[index] for index in selected.tolist()]
            counts = batch.occurrence_counts[selected], batch.document_frequencies[selected], np.ones_like(selected)
            yield partition, (terms, [stem_by_word[term] for term in terms], *counts), blobs[span]


def _compute_fingerprints(
    output: Path, context: TaskContext, paths: list[str], start: int, stop: int, compact: bool
) -> None:
    """Sum the partitions `start:stop` of the count files `paths`, and write their words' fingerprints to `output`.

    With `compact`, also write the summed counts of the words whose blobs are worth merging.
    """
    records = [record for path in paths for record in _read_records(Path(path), start, stop)]
    terms, stems, *numbers = (list(chain.from_iterable(columns[i] for columns, _ in records)) for i in range(5))
    blobs = list(chain.from_iterable(blobs for _, blobs in records))
    # A word is numbered by its first entry in these columns.
    first_entries: dict[str, int] = {}
    word_numbers = np.fromiter(map(first_entries.setdefault, terms, count()), np.int64, len(terms))
    counts, doc_counts, blob_counts = (np.bincount(word_numbers, column).astype(np.int64) for column in numbers)
    blob_order = np.argsort(np.repeat(word_numbers, numbers[-1]), kind="stable")
    blob_indices = RaggedArray(compute_offsets(blob_counts), blob_order)

    def load_counts(ids: np.ndarray) -> EncodedCounts:
        rows = blob_indices.take_rows(ids)
        return EncodedCounts([blobs[index] for index in rows.indices.tolist()], rows.indptr)

    def encode_chunk(chunk: ComputedFingerprints) -> _Record:
        (indptr, bits, _), profiles = chunk.fingerprints
        columns = chunk.words, [stems[i] for i in chunk.ids.tolist()], chunk.counts, doc_counts[chunk.ids]
        compacted = np.flatnonzero(np.isin(chunk.ids, chunk.compacted_ids))
        arrays = bits.astype(fingerprints.BITS_DTYPE).tobytes(), profiles.tobytes()
        return 0, (*columns, chunk.stem_group_counts, indptr, compacted), (*arrays, *chunk.compacted_blobs)

    ids = np.flatnonzero(counts >= context.method.map.min_count)
    word_list = WordList(ids, [terms[i] for i in ids.tolist()], [stems[i] for i in ids.tolist()], counts[ids])
    _write_records(output, map(encode_chunk, compute_from_counts(context.method, word_list, load_counts, compact)))


def _write_records(path: Path, records: Iterable[_Record]) -> None:
    """Write `records` to the new or empty file `path`, which the caller discards on any failure."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(
            """PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE records (partition, size, columns, data); CREATE INDEX sizes ON records (partition, size)"""
        )
        for partition, columns, blobs in records:
            header = orjson.dumps([*columns, list(map(len, blobs))], option=orjson.OPT_SERIALIZE_NUMPY)
            data = b"".join(blobs)
            size = len(data) + _BYTES_PER_WORD * len(columns[0])
            connection.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (partition, size, header, data))


def _read_records(path: Path, start: int, stop: int) -> Iterator[tuple[list[list[Any]], list[memoryview]]]:
    """Yield (columns, blobs) of each record of the partitions `start:stop` in the file `path`."""
    query = "SELECT columns, data FROM records WHERE partition >= ? AND partition < ?"
    for header, data in _query_file(path, query, start, stop):
        (*columns, sizes), view = orjson.loads(header), memoryview(data)
        yield columns, [view[first:last] for first, last in pairwise(compute_offsets(sizes).tolist())]


def _query_file(path: Path, query: str, *parameters: int) -> Iterator[Any]:
    """Yield the rows of `query` on a task's output at `path`. It takes no locks, which NFS may not support."""
    with closing(sqlite3.connect(build_sqlite_uri(path, "immutable=1&mode=ro"), uri=True)) as connection:
        yield from connection.execute(query, parameters)
