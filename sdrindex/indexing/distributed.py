"""Distributed ingest: Dask tasks build shards from the files, the client merges them, and tasks compute fingerprints.

Dask does all scheduling and retrying. A task writes one file atomically to the work directory, named by a hash of its
inputs, so a repeated command skips the finished tasks.
"""

import heapq
import math
import os
import re
import shutil
import sqlite3
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from sdrindex import errors
from sdrindex.arrays import compute_offsets, split_into_batches
from sdrindex.errors import InputError, NotReadyError, SettingsError, StorageError, format_parameter, import_extra
from sdrindex.indexing.ingest import rebuild_after_ingest, run_ingest
from sdrindex.indexing.merge import run_merge
from sdrindex.indexing.partitions import TaskContext, compute_from_stored_counts, get_task_title
from sdrindex.indexing.rebuild import adopt_map, check_map_fit, fit_map_on_sample, read_map_to_adopt
from sdrindex.indexing.reports import IngestReport
from sdrindex.indexing.session import MIN_MEMORY_BYTES, MemoryBudget, WriteSession, open_write_session
from sdrindex.indexing.slim_merge import check_slim_target, run_slim_merge
from sdrindex.memory import trim_heap
from sdrindex.model.methods import FingerprintMethod
from sdrindex.parallel import get_core_count, limit_threads
from sdrindex.readers.article import Article, ReadOptions, ReadReport
from sdrindex.readers.corpus import CorpusReader
from sdrindex.readers.files import list_input_files
from sdrindex.settings import TokeniserSettings
from sdrindex.store.compute_fingerprints import ComputedFingerprints
from sdrindex.store.connection_pool import build_sqlite_uri
from sdrindex.store.database import Database, get_state, set_state, write_atomically, write_transaction
from sdrindex.store.drift import measure_drift_baseline
from sdrindex.store.slim import write_slim_copy
from sdrindex.store.token_batches import MAX_SAMPLE_TOKENS
from sdrindex.store.words import WordList
from sdrindex.text.encoder import TokenEncoder
from sdrindex.text.languages import LANGUAGE_CHECK_PARAGRAPHS, check_language

_REPORT_STATE_KEY = "ingest_report"
_TARGET_SHARD_COUNT = 32  # kept low, because each shard contains a copy of the map
_MAX_SHARD_BYTES = 256_000_000  # of input, unless one file is larger
_SAMPLE_CHARACTERS = 5 * MAX_SAMPLE_TOKENS
_CONNECT_TIMEOUT_SECONDS = 10
_IDLE_CLIENT_BYTES = 300_000_000  # its libraries and the scheduler, while the workers run
_SHARD_NAME = re.compile(r"[0-9a-f]{16}\.db")
_TEMPORARY_NAME = re.compile(r"[0-9a-f]{16}\.(?:sample|map|task)|\.sdrindex-[0-9a-f]{12}\.part")
_LOCAL_CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "memory_limit": 0,
    "silence_logs": "CRITICAL",
    # Without a dashboard the scheduler still serves HTTP, and would warn if its default port were in use.
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
# Dask's sampling profiler only feeds the dashboard, and wakes each process a hundred times a second.
_LOCAL_CLUSTER_CONFIG = {"distributed.worker.profile.enabled": False}


class InputFile(NamedTuple):
    """A file for a worker to read. Its size and modification time are part of the task's cache key."""

    path: str
    from_directory: bool
    size_bytes: int
    mtime_ns: int


@dataclass(frozen=True)
class ShardJob:
    """The ingest options that every worker task receives."""

    read_options: ReadOptions
    collection: str
    replace: bool
    memory: str | int | None


@dataclass(frozen=True)
class DistributedOptions:
    """The ingest options that only the client uses."""

    scheduler: str  # an address, or "local"
    work_directory: str | os.PathLike[str] | None  # shared with all workers; if set, the shards are kept there
    slim: bool
    force: bool  # whether `slim` may overwrite a slim index
    rebuild: bool
    keep_map: bool
    progress: bool


def run_distributed_ingest(
    database: Database, options: DistributedOptions, paths: Sequence[str], job: ShardJob, overrides: Mapping[str, Any]
) -> IngestReport:
    """Build shards of `paths` on Dask workers and merge them into `database`. `overrides` are tokeniser settings."""
    budget = MemoryBudget.from_size(job.memory)
    directory = Path(options.work_directory or database.get_sidecar_path("shards")).absolute()
    if options.slim:
        if not options.work_directory:
            slim, work = format_parameter("slim", True), format_parameter("work")
            raise SettingsError(f"{slim} leaves the text in the shards: name a directory for them with {work}")
        check_slim_target(database, options.force)
        directory.mkdir(parents=True, exist_ok=True)
    # A slim index is read-only, so its map is kept in the work directory until the merge.
    with (
        closing(Database(directory / "map")) if options.slim else nullcontext(database) as map_database,
        open_write_session(map_database, "ingest", options.progress, budget, create=True) as session,
    ):
        session.configure_tokeniser(overrides)
        needs_fit = session.map is None
        if needs_fit and not (options.rebuild or options.slim):
            advice = f"add {format_parameter('rebuild', True)} to fit one on a sample first"
            raise NotReadyError(f"workers need a map, and {database.name} has none: {advice}")
        listing = ReadReport()
        groups = _partition_files(paths, replace(job.read_options, index_path=str(database.path)), listing)
        if not groups:
            return IngestReport(ignored_files=listing.ignored_file_count)
        earlier_names = _list_file_names(directory) if directory.is_dir() else set()
        workers = _Workers(session, options.scheduler, directory, job.memory, len(groups))
        with workers.connect_cluster():
            shards = _build_shards(workers, groups, job, options.slim)
            _delete_superseded_shards(directory, earlier_names - workers.file_names, paths, job.collection)
            if options.slim:
                session.method = None  # the merge loads the map again
                report = run_slim_merge(
                    database, shards, job.replace, options.progress, budget, options.force, (), workers.run_with_map
                )
        if not options.slim:  # local workers have ended, which leaves their memory to the merge
            report = run_merge(session, shards, job.replace, sources_are_local=True)
        _add_shard_reports(report, shards, job, listing)
        if not options.slim:
            _finish_merge(workers, options, report)
        if needs_fit and report.rebuild:
            report.rebuild.fitted = True
        for name in filter(_TEMPORARY_NAME.fullmatch, earlier_names | workers.file_names):
            (directory / name).unlink(missing_ok=True)
        if not options.work_directory:
            shutil.rmtree(directory, ignore_errors=True)  # a rebuild that erased text has deleted it already
    return report


def _finish_merge(workers: _Workers, options: DistributedOptions, report: IngestReport) -> None:
    """After a full merge, measure the baseline of a map fitted on a sample, and rebuild on `workers` if asked to."""
    session = workers.session
    if session.map and get_state(session.connection, "fitted").get("on_sample"):
        with write_transaction(session.connection):
            set_state(session.connection, "fitted", measure_drift_baseline(session.connection, session.map))
    if options.rebuild:
        session.compute_fingerprints = workers.compute_fingerprints
        rebuild_after_ingest(session, report, options.keep_map)
    else:
        with write_transaction(session.connection):
            report.notes += check_map_fit(session)


class _Workers:
    """A Dask cluster that shares `directory` with the client, and works under the map of `session`."""

    def __init__(
        self, session: WriteSession, scheduler: str, directory: Path, memory: str | int | None, shard_count: int
    ) -> None:
        self.session, self._scheduler, self._directory = session, scheduler, directory
        self._local_worker_count, local_bytes = divide_local_memory(memory, shard_count)
        self._memory = local_bytes if scheduler == "local" else memory  # of each task
        self.file_names: set[str] = set()  # in `directory`, of all that this command wrote or reused

    @contextmanager
    def connect_cluster(self) -> Iterator[None]:
        """Allow tasks during the block. A local cluster starts and ends with it."""
        with _connect_client(self._scheduler, self.session.database, self._local_worker_count) as self._client:
            self._directory.mkdir(parents=True, exist_ok=True)
            yield

    def publish_map(self) -> None:
        """Write the session's map to the work directory, for the tasks of `run_with_map`."""
        assert self.session.map
        self._map_path = self._reserve_path(f"{self.session.map.id}.map")
        if not self._map_path.exists():
            with write_atomically(self._map_path) as temp_path:
                write_slim_copy(self.session.connection, temp_path, map_only=True)

    def run_with_map(
        self, task: Callable[..., None], argument_tuples: Sequence[tuple[Any, ...]], suffix: str = ".task"
    ) -> Iterator[Path]:
        """As `run_tasks`, but pass a TaskContext with the published map after the output path."""
        return self.run_tasks(task, argument_tuples, suffix, self._map_path)

    def run_tasks(
        self,
        task: Callable[..., None],
        argument_tuples: Sequence[tuple[Any, ...]],
        suffix: str,
        map_path: Path | None = None,
    ) -> Iterator[Path]:
        """Submit `task(output, *arguments)` wherever its output is missing, and yield each output once it exists.

        Raise the error of the first task that fails, or StorageError if the cluster fails.
        """
        distributed, syntax = import_extra("distributed", "dask"), errors.get_parameter_syntax()
        finished_names, outputs, futures = _list_file_names(self._directory), list[Path](), {}
        for rank, arguments in enumerate(argument_tuples):
            cache_key = ascii((task.__name__, map_path and map_path.name, arguments))
            outputs.append(output := self._reserve_path(f"{xxh3_64_hexdigest(cache_key.encode())}{suffix}"))
            if output.name not in finished_names:
                call = partial(_run_task, syntax, task, output, map_path, self._memory, arguments)
                key = f"{task.__name__.strip('_')}-{uuid.uuid4().hex}"
                futures[self._client.submit(call, key=key, priority=-rank)] = output
        pending, completed = set(futures.values()), distributed.as_completed(futures, loop=self._client.loop)
        with self.session.create_progress_bar(get_task_title(task), len(futures), " tasks") as bar:
            for output in outputs:
                while output in pending:
                    _check_task(future := next(completed))
                    pending.remove(futures[future])
                    bar.update()
                if output.name not in _list_file_names(self._directory):
                    advice = f"name a shared directory with {format_parameter('work')}"
                    raise StorageError(f"the workers' {self._directory} is not this machine's: {advice}")
                yield output

    def compute_fingerprints(
        self, connection: sqlite3.Connection, method: FingerprintMethod, pages: Iterable[WordList]
    ) -> Iterator[ComputedFingerprints]:
        """As `compute_from_index`, but on the workers. `method` must be the session's."""
        if first_page := next(pages := iter(pages), None):
            with self.connect_cluster():
                self.publish_map()
                counts_path = self._reserve_path(f"{os.urandom(8).hex()}.task")
                pages = chain([first_page], pages)
                yield from compute_from_stored_counts(self.run_with_map, counts_path, connection, pages)

    def _reserve_path(self, name: str) -> Path:
        """Return the path of `name` in the work directory, and add it to `file_names`."""
        self.file_names.add(name)
        return self._directory / name


def _check_task(future: Any) -> None:
    """Raise the error of the finished Dask `future`, or StorageError if the cluster failed."""
    advice = f"check the cluster and {format_parameter('memory')}, then run the same command; finished tasks are kept"
    try:
        future.result()
    except import_extra("distributed", "dask").KilledWorker as error:
        raise StorageError(f"a task killed each worker that tried it: {advice}") from error
    except CancelledError as error:
        raise StorageError(f"the scheduler was lost: {advice}") from error


def _partition_files(paths: Sequence[str], options: ReadOptions, report: ReadReport) -> list[list[InputFile]]:
    """Split the files under `paths` into a group per shard. Cluster size is ignored, so a rerun can reuse shards."""
    if "-" in paths:
        raise SettingsError(f"workers cannot read stdin: save it to a file, or omit {format_parameter('scheduler')}")
    files = [
        InputFile(file, os.path.isdir(path), (stat := os.stat(file)).st_size, stat.st_mtime_ns)
        for path in paths
        for file in list_input_files(path, options, report)
    ]
    if not (files or options.allow_empty):
        raise InputError(f"{paths[0]}: this is the index itself; name the text to ingest")
    offsets = compute_offsets([file.size_bytes + 1 for file in files])
    shard_bytes = min(int(offsets[-1]) // _TARGET_SHARD_COUNT + 1, _MAX_SHARD_BYTES)
    return [files[group] for group in split_into_batches(offsets, shard_bytes)]


def _build_shards(workers: _Workers, groups: list[list[InputFile]], job: ShardJob, slim: bool) -> list[str]:
    """Build a shard for each of `groups`, after fitting a map if there is none, and return their paths."""
    session = workers.session
    if session.map is None:
        rate = _SAMPLE_CHARACTERS / max(sum(file.size_bytes for files in groups for file in files), 1)
        tasks = [(files, job.read_options, rate, session.tokeniser.settings) for files in groups]
        _fit_on_sample_files(session, list(workers.run_tasks(_draw_sample, tasks, ".sample")))
    workers.publish_map()
    options = job.read_options, job.collection, job.replace, slim
    return list(map(str, workers.run_with_map(_build_shard, [(files, *options) for files in groups], ".db")))


def _list_file_names(directory: Path) -> set[str]:
    """Return the names in `directory`. On NFS a listing is revalidated, while a failed lookup by name stays cached."""
    return set(os.listdir(directory))


def _delete_superseded_shards(directory: Path, names: set[str], paths: Sequence[str], collection: str) -> None:
    """Delete the shards among `names` that read any of `paths` into `collection`."""
    inputs = {Path(resolve(path)) for path in paths for resolve in (os.path.abspath, os.path.realpath)}
    for name in names:
        if _SHARD_NAME.fullmatch(name) and _has_shard_read(directory / name, inputs, collection):
            for suffix in ("", "-wal", "-shm"):
                (directory / f"{name}{suffix}").unlink(missing_ok=True)


def _has_shard_read(path: Path, inputs: set[Path], collection: str) -> bool:
    """Return whether `path` is a shard with articles in `collection` from one of `inputs`, or from below one."""
    uri = build_sqlite_uri(path, "immutable=1&mode=ro")
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as connection:
        rows = connection.execute("SELECT DISTINCT source FROM articles WHERE collection = ?", (collection,))
        is_superseded = any(inputs & {Path(source), *Path(source).parents} for (source,) in rows.fetchall())
        return is_superseded and bool(get_state(connection, _REPORT_STATE_KEY))
    return False


def divide_local_memory(memory: str | int | None, task_count: int) -> tuple[int, int]:
    """Return (worker count, bytes for each) of a local cluster that shares `memory` (or all) with the client."""
    if memory is None:
        total_bytes = import_extra("distributed.system", "dask").MEMORY_LIMIT * 3 // 4  # within a container's limit
    else:
        total_bytes = MemoryBudget.from_size(memory).total_bytes
    available_bytes = max(total_bytes - _IDLE_CLIENT_BYTES, MIN_MEMORY_BYTES)
    worker_count = max(min(get_core_count(), task_count, available_bytes // MIN_MEMORY_BYTES), 1)
    return worker_count, min(available_bytes // worker_count, MemoryBudget.from_size(memory).total_bytes)


@contextmanager
def _connect_client(scheduler: str, database: Database, local_worker_count: int) -> Iterator[Any]:
    """Yield a Dask client of the address `scheduler`, or for "local" of a new cluster that works beside `database`."""
    distributed = import_extra("distributed", "dask")
    if scheduler == "local":
        environment = {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        options = {"n_workers": local_worker_count, "threads_per_worker": 1, "env": environment}
        with (
            database.create_scratch_directory() as directory,
            import_extra("dask", "dask").config.set(_LOCAL_CLUSTER_CONFIG),
            distributed.LocalCluster(local_directory=str(directory), **options, **_LOCAL_CLUSTER_OPTIONS) as cluster,
            distributed.Client(cluster, set_as_default=False) as client,
        ):
            yield client
        return
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        advice = f"start one with dask scheduler, or use {format_parameter('scheduler', 'local')}"
        raise SettingsError(f"no Dask scheduler answers at {scheduler!r}: {advice}") from error
    with client:
        yield client


def _fit_on_sample_files(session: WriteSession, sample_paths: Sequence[Path]) -> None:
    """Fit the session's map on the files that `_draw_sample` wrote, then delete them."""
    encoder, document_count = TokenEncoder(session.tokeniser), 0
    for path in sample_paths:
        with open(path, encoding="utf-8", newline="\n") as file:
            document_count += int(file.readline())
            while lines := file.readlines(4_000_000):
                encoder.add_paragraphs([line[:-1] for line in lines])
    fit_map_on_sample(session, encoder.build_batch(), document_count)
    for path in sample_paths:
        os.unlink(path)


def _add_shard_reports(report: IngestReport, shard_paths: Sequence[str], job: ShardJob, listing: ReadReport) -> None:
    """Add to the merge's `report` the records that the workers replaced, skipped or left out."""
    report.ignored_files, report.notes = listing.ignored_file_count, report.notes + listing.describe_ignored_files()
    for path in shard_paths:
        with closing(Database(path)) as shard, shard.open_reader() as connection:
            shard_report = IngestReport(**get_state(connection, _REPORT_STATE_KEY))
        report.read += shard_report.read - shard_report.added
        report.replaced += shard_report.replaced
        report.unchanged += shard_report.unchanged
        report.skipped += shard_report.skipped
        report.ignored_files += shard_report.ignored_files
        report.notes += shard_report.notes
        for reason, record_count in shard_report.left_out.items():
            report.count_left_out(reason, record_count)
    if not (report.added + report.replaced + report.unchanged or job.read_options.allow_empty):
        raise InputError(f"no text found in any file: check the paths, and {format_parameter('text_fields')}")


def _run_task(
    syntax: errors.ParameterSyntax,
    task: Callable[..., None],
    output: Path,
    map_path: Path | None,
    memory: str | int | None,
    arguments: tuple[Any, ...],
) -> None:
    """On a worker, run `task` to write `output` atomically, spelling its messages in the client's `syntax`."""
    # Dask repeats a dead worker's finished tasks, although their results are files.
    if output.name not in _list_file_names(output.parent):
        budget = MemoryBudget.from_size(memory)
        with (
            errors.use_parameter_syntax(syntax),
            limit_threads(budget.max_threads),
            write_atomically(output) as temp_path,
        ):
            context = [TaskContext(_load_method(map_path), budget)] if map_path else []
            task(temp_path, *context, *arguments)
        trim_heap()


@lru_cache(1)
def _load_method(map_path: Path) -> FingerprintMethod:
    """Load the map in `map_path`, whose name has the map's id, once for all the tasks of a worker process."""
    with closing(Database(map_path)) as database, database.open_reader() as connection:
        method = WriteSession(database, connection, False).method
    assert method
    return method


def _draw_sample(
    output: Path, files: list[InputFile], options: ReadOptions, rate: float, settings: TokeniserSettings
) -> None:
    """Write the paragraph count of `files`, then their paragraphs of lowest hash, at `rate` characters per byte."""
    remaining_characters, document_count = rate * sum(file.size_bytes for file in files), 0
    heap: list[tuple[int, str]] = []
    for article in _read_input_files(files, options, ReadReport()):
        document_count += len(article.paragraphs)
        for paragraph in article.paragraphs:
            heapq.heappush(heap, (-xxh3_64_intdigest(paragraph.encode()), paragraph))
            remaining_characters -= len(paragraph)
        while remaining_characters < 0:
            remaining_characters += len(heapq.heappop(heap)[1])
    sample = [paragraph for _, paragraph in heap]
    check_language(settings, sample[:LANGUAGE_CHECK_PARAGRAPHS], files[0].path)
    with output.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in (document_count, *sample))


def _build_shard(
    output: Path,
    context: TaskContext,
    files: list[InputFile],
    read_options: ReadOptions,
    collection: str,
    replace: bool,
    slim: bool,
) -> None:
    """Write an ordinary index of `files` to `output`, under the map of `context`."""

    def read_files(options: ReadOptions, report: ReadReport, _progress: object) -> Iterator[Article]:
        return _read_input_files(files, options, report)

    # The index is built on the worker's local disk, because SQLite's locks may not work on a network file system.
    with tempfile.TemporaryDirectory(dir=import_extra("distributed", "dask").get_worker().local_directory) as directory:
        with (
            closing(Database(Path(directory, "shard.db"))) as shard,
            open_write_session(shard, "ingest", False, context.budget, create=True) as session,
        ):
            # A failed shard is discarded, so a WAL would only write every page twice.
            session.connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")
            adopt_map(session, *read_map_to_adopt(output.with_name(f"{context.method.map.id}.map")))
            session.method = context.method  # an equal one, whose word lists are already loaded
            # A full merge would have to count rare words serially. A slim one counts all words in later tasks.
            session.min_stored_count = math.inf if slim else 1
            report = run_ingest(session, read_files, read_options, collection, replace=replace, read_ahead=True)
            with write_transaction(session.connection):
                set_state(session.connection, _REPORT_STATE_KEY, asdict(report))
        shutil.move(shard.path, output)


def _read_input_files(files: Sequence[InputFile], options: ReadOptions, report: ReadReport) -> Iterator[Article]:
    """Yield the articles of `files` in order, counting their records in `report`."""
    with closing(CorpusReader(options, report)) as reader:
        for file in files:
            yield from reader.read_file(file.path, file.from_directory)
