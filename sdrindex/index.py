"""`Index`, the Python interface, which the command line and the web server call.

A method imports its implementation when it is called, so that a query does not load numba, scipy or SQLAlchemy.
"""

from __future__ import annotations  # so that `inspect.signature` works without importing the result types

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace as replace_fields
from functools import partial
from numbers import Integral, Real
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, Self, overload

import numpy as np

from sdrindex.errors import QueryError, SettingsError, UnknownWordError, format_parameter, import_extra
from sdrindex.fingerprint import Fingerprint
from sdrindex.query import expressions, lookup, neighbours
from sdrindex.query.analogy import AnalogyAnswer, build_analogy_options, fingerprint_weighted_sum, solve_analogy
from sdrindex.query.ranking import RankingOptions, build_word_filter
from sdrindex.query.snapshot import IndexVersion, Snapshot, SnapshotManager, get_vocabulary
from sdrindex.settings import Markup, split_options
from sdrindex.store.database import Database, write_transaction
from sdrindex.store.slim import is_slim
from sdrindex.store.sql import SqlParameters, SqlResult, execute_read_only
from sdrindex.validation import build_type_error, validate_methods

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from scipy.sparse import csr_matrix

    from sdrindex.evaluation.scoring import Score
    from sdrindex.evaluation.space import WordVectorSpace
    from sdrindex.export.writers import ExportReport
    from sdrindex.indexing.reports import IngestReport, RebuildReport, RemoveReport, VerifyReport
    from sdrindex.indexing.session import WriteSession
    from sdrindex.query.articles import ArticleDetails, RelatedArticle
    from sdrindex.query.classify import Prediction
    from sdrindex.query.concordance import Collocate, ConcordanceLine, GroupFrequency, UseCounts
    from sdrindex.query.corpus_stats import Subcorpus
    from sdrindex.query.distinctive import DistinctiveWord
    from sdrindex.query.duplicates import DuplicateGroup
    from sdrindex.query.explain import FingerprintTopic, LitCells, WhyLit
    from sdrindex.query.field_values import FieldValueCount
    from sdrindex.query.fields import FieldSummary
    from sdrindex.query.grid import ClusterDetails, Grid
    from sdrindex.query.highlighting import Hit
    from sdrindex.query.keywords import Keyword, TextSlice
    from sdrindex.query.senses import Sense
    from sdrindex.query.shift import Shift, ShiftRow, WordShift
    from sdrindex.query.status import IndexStatus, RebuildChanges
    from sdrindex.query.topics import ArticleTopic, GroupTopic, Topic, TopicMap
    from sdrindex.readers.article import ReadOptions

DEFAULT_PATH = "sdrindex.db"
DEFAULT_COLLECTION = "default"

AnyPath = str | os.PathLike[str]
Query = str | Fingerprint | np.ndarray
type Terms = Query | Sequence[Query | tuple[Query, float]]
type FieldNames = str | int | Iterable[str | int] | None
type MemorySize = str | int | None


@validate_methods
class Index:
    """The index file at `path`, with a method for each command. `progress` shows progress bars on a terminal.

    >>> with Index("wiki.db") as index:
    ...     index.ingest("dump.json", rebuild=True)
    ...     index.most_similar("apple", topn=5)

    Only `ingest`, `add`, `merge` and `fit(source=...)` create the file. Any thread may call a method, and each call
    sees the latest committed state, whichever process wrote it. These parameters mean the same in every method:

    - A `Query` is a word, a phrase, an expression such as "apple - macintosh", a Fingerprint, or a profile vector.
    - `where` and `against` are SQL conditions on articles' fields, and `by` is a field or an SQL expression.
    - `memory` is the memory limit, in bytes or as a string such as "800MB".
    """

    def __init__(self, path: AnyPath = DEFAULT_PATH, *, progress: bool = False) -> None:
        self._database = Database(path)
        self._snapshots = SnapshotManager(self._database)
        self._progress = progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Path, bool]:
        """Pickle only the path and `progress`, so that a worker process opens its own connections."""
        return self.path, self._progress

    def __setstate__(self, state: tuple[Path, bool]) -> None:
        Index.__init__(self, state[0], progress=state[1])

    def __repr__(self) -> str:
        return f"Index({self._database.name!r})"

    @property
    def path(self) -> Path:
        """The path of the SQLite file."""
        return self._database.path

    @property
    def is_slim(self) -> bool:
        """Whether the file is a slim index, which has fingerprints but no paragraphs."""
        return self._run_query(lambda snapshot: is_slim(snapshot.connection))

    def version(self) -> IndexVersion:
        """Return the `map` id and a `revision` that changes with every write: a cheap key for cached results."""
        return self._run_query(lambda snapshot: snapshot.version)

    def close(self) -> None:
        """Close the connections and clear the caches. A later call reopens the file."""
        self._database.close()
        self._snapshots.cache_by_name.clear()

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """Run all of this thread's queries inside the `with` block against one committed state."""
        with self._snapshots.open_snapshot():
            yield self

    def _run_query[**P, R](self, query: Callable[Concatenate[Snapshot, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `query` with this thread's open snapshot, or a new one, as its first argument."""
        with self._snapshots.open_snapshot() as snapshot:
            return query(snapshot, *args, **kwargs)

    # Writing. Each method holds the writer's lock while it runs.

    def ingest(
        self,
        paths: AnyPath | Iterable[AnyPath],
        *,
        collection: str = DEFAULT_COLLECTION,
        replace: bool = False,
        sync: bool = False,
        force: bool = False,
        rebuild: bool = False,
        keep_map: bool = False,
        memory: MemorySize = None,
        text_field: FieldNames = None,
        text_fields: FieldNames = None,
        title_field: str | None = None,
        id_field: str | None = None,
        sheet: str | int | None = None,
        markup: Markup | None = None,
        encoding: str = "utf-8",
        skip_bad: bool = False,
        language: str | None = None,
        stop_words: AnyPath | Iterable[str] | None = None,
        pretokenized: bool | None = None,
        strip: str | Iterable[str] | None = None,
        tokens: str | None = None,
        scheduler: str | None = None,
        work: AnyPath | None = None,
        slim: bool = False,
        allow_empty: bool = False,
    ) -> IngestReport:
        """Store the articles in `paths` (files, directories, or "-" for stdin) in `collection`.

        `replace` overwrites articles with the same id. `sync` also removes those that `paths` lack, and `force` lets it
        change most of the collection. `rebuild` then runs `rebuild_fingerprints`, with `keep_map`.
        `allow_empty` accepts files and directories without records.

        `text_fields` (or `text_field`) to `skip_bad` are the `ReadOptions`; `language` to `tokens` are a new index's
        `TokeniserSettings`. `scheduler` is a Dask address or "local", `work` a shared directory that keeps the shards,
        and `slim` merges only their words and fingerprints, into a file that must be new unless `force`.
        """
        from sdrindex.readers.corpus import read_articles

        sources = _to_string_list(paths)
        options = _build_read_options(
            text_fields or text_field, title_field, id_field, markup, encoding, skip_bad, sheet
        )
        options = replace_fields(options, allow_empty=allow_empty)
        settings = _build_tokeniser_changes(language, stop_words, pretokenized, strip, tokens)
        if not (scheduler or work or slim):
            read = partial(read_articles, sources)
            return self._ingest(read, options, settings, collection, replace, sync, force, rebuild, keep_map, memory)
        if not scheduler or sync:
            message = "{} and {} need {}, and {} cannot have it: leave one out"
            raise SettingsError(message.format(*map(format_parameter, ("work", "slim", "scheduler", "sync"))))
        from sdrindex.indexing.distributed import DistributedOptions, ShardJob, run_distributed_ingest

        cluster_options = DistributedOptions(scheduler, work, slim, force, rebuild, keep_map, self._progress)
        job = ShardJob(options, collection, replace, memory)
        return run_distributed_ingest(self._database, cluster_options, sources, job, settings)

    def add(
        self,
        records: str | Iterable[str | Mapping[str, Any]],
        *,
        collection: str = DEFAULT_COLLECTION,
        replace: bool = False,
        sync: bool = False,
        force: bool = False,
        rebuild: bool = False,
        keep_map: bool = False,
        memory: MemorySize = None,
        text_field: FieldNames = None,
        text_fields: FieldNames = None,
        title_field: str | None = None,
        id_field: str | None = None,
        markup: Markup | None = None,
        encoding: str = "utf-8",
        skip_bad: bool = False,
        language: str | None = None,
        stop_words: AnyPath | Iterable[str] | None = None,
        pretokenized: bool | None = None,
        strip: str | Iterable[str] | None = None,
        tokens: str | None = None,
    ) -> IngestReport:
        """Store `records`: texts, mappings such as {"id": ..., "text": ...}, or a DataFrame. See `ingest`."""
        from sdrindex.readers.corpus import read_python_records

        def read_records(options: ReadOptions, report: Any, _: object) -> Iterable[Any]:
            return read_python_records(records, options, report)

        options = _build_read_options(text_fields or text_field, title_field, id_field, markup, encoding, skip_bad)
        settings = _build_tokeniser_changes(language, stop_words, pretokenized, strip, tokens)
        return self._ingest(
            read_records,
            options,
            settings,
            collection,
            replace,
            sync,
            force,
            rebuild,
            keep_map,
            memory,
            read_ahead=False,
        )

    def _ingest(
        self,
        read: Callable[..., Iterable[Any]],
        options: ReadOptions,
        settings: dict[str, Any],
        collection: str,
        replace: bool,
        sync: bool,
        force: bool,
        rebuild: bool,
        keep_map: bool,
        memory: MemorySize,
        read_ahead: bool = True,
    ) -> IngestReport:
        """Store the articles that `read` yields, as `ingest` describes. `read_ahead` reads them on another thread."""
        from sdrindex.indexing.ingest import rebuild_after_ingest, run_ingest
        from sdrindex.indexing.rebuild import check_map_fit

        with self._open_write_session("ingest", memory, create=True) as session:
            session.configure_tokeniser(settings)
            report = run_ingest(
                session, read, options, collection, replace=replace, sync=sync, force=force, read_ahead=read_ahead
            )
            if rebuild:
                rebuild_after_ingest(session, report, keep_map)
            else:
                with write_transaction(session.connection):
                    report.notes += check_map_fit(session)
            return report

    def preview(
        self,
        paths: AnyPath | Iterable[AnyPath],
        documents: int = 5,
        *,
        text_field: FieldNames = None,
        text_fields: FieldNames = None,
        title_field: str | None = None,
        id_field: str | None = None,
        sheet: str | int | None = None,
        markup: Markup | None = None,
        encoding: str = "utf-8",
        skip_bad: bool = False,
        language: str | None = None,
        stop_words: AnyPath | Iterable[str] | None = None,
        pretokenized: bool | None = None,
        strip: str | Iterable[str] | None = None,
        tokens: str | None = None,
        allow_empty: bool = False,
    ) -> list[dict[str, Any]]:
        """Return each file's format and its first `documents` paragraphs as `ingest` would read them. Write nothing."""
        from sdrindex.indexing.plan import preview_ingest
        from sdrindex.store.load_map import load_tokeniser_settings
        from sdrindex.text.languages import resolve_tokeniser_settings

        options = _build_read_options(
            text_fields or text_field, title_field, id_field, markup, encoding, skip_bad, sheet
        )
        options = replace_fields(options, allow_empty=allow_empty, index_path=str(self._database.path))
        changes = _build_tokeniser_changes(language, stop_words, pretokenized, strip, tokens)
        stored = None
        if self._database.exists():
            with self._database.open_reader() as connection:
                stored = load_tokeniser_settings(connection)
        return preview_ingest(_to_string_list(paths), options, resolve_tokeniser_settings(stored, changes), documents)

    def rebuild_fingerprints(
        self, *, all: bool = False, keep_map: bool = False, memory: MemorySize = None
    ) -> RebuildReport:
        """Recompute the fingerprints of the stale words, or of `all` words.

        A map is fitted first if there is none. Unless `keep_map`, one that the corpus has drifted from is extended, and
        words that stopped occurring leave it. Bits keep their meaning either way.
        """
        from sdrindex.indexing.rebuild import run_rebuild

        with self._open_write_session("rebuild-fingerprints", memory) as session:
            return run_rebuild(session, all, keep_map)

    def fit(
        self,
        *,
        extend: bool = False,
        preset: str | None = None,
        source: AnyPath | None = None,
        pretrained: AnyPath | None = None,
        memory: MemorySize = None,
        **settings: Any,
    ) -> RebuildReport:
        """Learn a new map, `extend` the present one, or adopt that of the index at `source`; then recompute everything.

        `settings` are fields of `FitSettings` and `TokeniserSettings`, and override those of `preset`. `clusterer` may
        also be a scikit-learn clusterer; `stop_words` and `phrases` are lists, or paths of files. `pretrained` is a
        prior for word vectors: a Model2Vec hub name or directory, a word2vec, fastText or GloVe file, or an index.
        """
        from sdrindex.evaluation.pretrained import load_prior_table
        from sdrindex.indexing.rebuild import adopt_map, read_map_to_adopt, run_fit

        if source is not None:
            if extend or preset or pretrained is not None or any(split_options(settings)):
                cause = f"{format_parameter('source')} takes every setting from the other index"
                raise SettingsError(f"{cause}: leave the other options out")
            adopted = read_map_to_adopt(source)
            with self._open_write_session("fit", memory, create=True) as session:
                return adopt_map(session, *adopted)
        estimator = None if isinstance(settings.get("clusterer"), str | None) else settings.pop("clusterer")
        load_prior = None if pretrained is None else partial(load_prior_table, pretrained, self._database.path)
        with self._open_write_session("fit", memory) as session:
            return run_fit(session, preset, _read_word_list_settings(settings), estimator, extend, load_prior)

    def merge(
        self,
        indexes: AnyPath | Iterable[AnyPath],
        *,
        replace: bool = False,
        collection: str | Iterable[str] | None = None,
        slim: bool = False,
        force: bool = False,
        rebuild: bool = False,
        keep_map: bool = False,
        memory: MemorySize = None,
    ) -> IngestReport:
        """Add the articles of `indexes` to this index, under the newest of their maps, which must be of one line.

        `replace`, `rebuild` and `keep_map` are as for `ingest`. `collection` replaces the articles' own: one name, or
        one for each index. With `slim`, the result is a new file of only words and fingerprints, and `force` lets it
        overwrite such a file.
        """
        from sdrindex.indexing.ingest import rebuild_after_ingest
        from sdrindex.indexing.merge import run_merge
        from sdrindex.indexing.rebuild import check_map_fit
        from sdrindex.indexing.session import MemoryBudget
        from sdrindex.indexing.slim_merge import run_slim_merge

        paths, collections = _to_string_list(indexes), [] if collection is None else _to_string_list(collection)
        if slim:
            budget = MemoryBudget.from_size(memory)
            return run_slim_merge(self._database, paths, replace, self._progress, budget, force, collections)
        with self._open_write_session("merge", memory, create=True) as session:
            report = run_merge(session, paths, replace, collections=collections)
            if rebuild:
                rebuild_after_ingest(session, report, keep_map)
            else:
                with write_transaction(session.connection):
                    report.notes += check_map_fit(session)
            return report

    def remove(
        self,
        ids: str | int | Iterable[str | int] = (),
        *,
        article_ids: int | Iterable[int] = (),
        titles: str | Iterable[str] = (),
        sources: AnyPath | Iterable[AnyPath] = (),
        collection: str | None = None,
        where: str | None = None,
        purge: bool = False,
        dry_run: bool = False,
        memory: MemorySize = None,
    ) -> RemoveReport:
        """Delete the articles that match any of `ids` (articles.key), `article_ids`, `titles` or `sources` (paths).

        `collection` and the SQL condition `where` restrict those selectors, or select on their own; `where` may match
        nothing. `purge` also refits the map, and needs no selector. `dry_run` only reports the articles.
        """
        from sdrindex.indexing.selectors import ArticleSelectors, select_articles_to_remove
        from sdrindex.query.filters import select_ids_to_remove

        keys, row_ids, titles, paths = map(_to_string_list, (ids, article_ids, titles, sources))
        evaluate_condition = partial(select_ids_to_remove, self._database)
        selectors = ArticleSelectors(keys, row_ids, titles, paths, collection, where, evaluate_condition)
        if not selectors and (dry_run or not purge):
            raise SettingsError("nothing is selected: give ids, article_ids, titles, sources, collection or where")
        if dry_run:
            with self._database.open_reader() as connection:
                return select_articles_to_remove(connection, selectors)[1]
        from sdrindex.indexing.remove import run_remove

        with self._open_write_session("remove", memory) as session:
            return run_remove(session, selectors, purge)

    def verify(self, *, repair: bool = False, memory: MemorySize = None) -> VerifyReport:
        """Recompute all derived data from the stored text, and list each mismatch in the report's `problems`.

        `repair` first rewrites the derived data, under the same map.
        """
        from sdrindex.indexing.session import MemoryBudget, WriteSession
        from sdrindex.indexing.verify import repair_index, run_verify
        from sdrindex.parallel import limit_threads

        budget = MemoryBudget.from_size(memory)
        if repair:
            with self._open_write_session("verify", memory) as session:
                repair_index(session)
        with self._database.open_reader() as connection, limit_threads(budget.max_threads):
            self._database.require_full_index(connection, "verify")
            return run_verify(WriteSession(self._database, connection, self._progress, budget))

    def _open_write_session(
        self, command: str, memory: MemorySize, create: bool = False
    ) -> AbstractContextManager[WriteSession]:
        """Hold the writer's lock under the name `command`. With `create`, a missing file is created."""
        from sdrindex.indexing.session import MemoryBudget, open_write_session

        return open_write_session(self._database, command, self._progress, MemoryBudget.from_size(memory), create)

    # Status and SQL

    def status(self) -> IndexStatus:
        """Return the numbers of articles, documents, words and stale words, and the corpus's drift from the map."""
        from sdrindex.query.status import get_status

        return self._run_query(get_status)

    def map_notes(self) -> list[str]:
        """Return a note if the last write found that the map no longer fits the text and did not extend it."""
        return self._run_query(lookup.get_map_notes)

    def changes(self, topn: int = 10, *, min_count: int = 0) -> RebuildChanges:
        """List the words that the last rebuild moved most, added and dropped: `topn` of each kind.

        Moved and added words must occur `min_count` times.
        """
        from sdrindex.query.status import list_changes

        return self._run_query(list_changes, topn, min_count)

    def sql(self, query: str, parameters: SqlParameters = ()) -> SqlResult:
        """Run the read-only SQL `query`, and return its rows as a list of tuples that also has `columns`."""
        with self.snapshot(), self.sql_rows(query, parameters) as (columns, rows):
            for hint in self.sql_hints(query, parameters):
                warnings.warn(hint, stacklevel=3)
            return SqlResult(columns, rows)

    def sql_hints(self, query: str, parameters: SqlParameters = ()) -> list[str]:
        """Explain each comparison in `query`, such as `word = 'Paris'`, that matches no word. `sql` warns of these."""
        return self._run_query(lookup.build_sql_hints, query, parameters)

    def sql_rows(
        self, query: str, parameters: SqlParameters = ()
    ) -> AbstractContextManager[tuple[list[str], Iterator[tuple[Any, ...]]]]:
        """Stream the rows of the read-only SQL `query`: `with index.sql_rows(query) as (columns, rows)`."""
        return execute_read_only(self._database, query, parameters, self._list_neighbour_records)

    def _list_neighbour_records(self, query: str, topn: int) -> list[dict[str, Any]]:
        """Return the rows of `similar` as dicts, for SQL's `neighbours`. An unknown or empty `query` gives []."""
        try:
            return [neighbour._asdict() for neighbour in self.similar(query, topn)]
        except UnknownWordError, lookup.EmptyResultError:
            return []

    # Words

    def __contains__(self, word: object) -> bool:
        """Test whether the word or phrase `word` has a stored fingerprint."""
        with self._snapshots.open_snapshot() as snapshot:
            if not (isinstance(word, str) and snapshot.has_map):
                return False
            return lookup.find_stored_fingerprint(snapshot, word) is not None

    def words(self) -> list[str]:
        """List the words and phrases that have a fingerprint, most frequent first."""
        return list(self._run_query(get_vocabulary).words)

    def complete(self, prefix: str, topn: int = 10) -> list[str]:
        """List the `topn` most frequent words and phrases that start with `prefix` and have a fingerprint.

        If `prefix` is an expression, each result is that expression with its last word completed.
        """
        return self._run_query(expressions.complete_query, prefix, topn)

    def parse_query(self, query: str) -> expressions.ParsedQuery:
        """Return whether `query` is one term, has a `*`, or is prose. Raises QueryError for a malformed expression."""
        return self._run_query(expressions.parse_query, query)

    def fingerprint(self, query: Query, *, text: bool | None = False) -> Fingerprint:
        """Return the fingerprint of `query`. `text=True` reads a string as prose, and `text=None` detects prose."""
        with self._snapshots.open_snapshot() as snapshot:
            if isinstance(query, Fingerprint):
                fingerprint = query
            elif not isinstance(query, str):
                fingerprint = lookup.fingerprint_user_vector(snapshot, query)
            elif text or (text is None and expressions.is_prose(snapshot, query)):
                fingerprint = self.text_fingerprint(query)
            else:
                fingerprint = expressions.evaluate_expression(snapshot, query)
            return lookup.attach_basis(snapshot, fingerprint)

    def _resolve_nonempty(self, query: Query) -> Fingerprint:
        """Return the fingerprint of `query`, or raise EmptyResultError if it has no bits."""
        return lookup.require_nonempty(self.fingerprint(query))

    def _resolve_in_snapshot(self, snapshot: Snapshot, query: Query) -> Fingerprint:
        """As `_resolve_nonempty`, for a fingerprint that is not returned to the caller and so needs no BlendBasis."""
        if isinstance(query, str):
            return lookup.require_nonempty(expressions.evaluate_expression(snapshot, query))
        if isinstance(query, Fingerprint) and query.map == snapshot.map.id:
            return lookup.require_nonempty(query)
        return self._resolve_nonempty(query)

    def profile(self, query: Query) -> np.ndarray:
        """Return the dense vector of `query`, with unit length and shape (dimensions,)."""
        with self._snapshots.open_snapshot() as snapshot:
            return neighbours.get_query_profile(snapshot, self._resolve_nonempty(query))

    def similar(
        self,
        query: Query,
        topn: int = 10,
        *,
        dense: bool = False,
        min_count: int | None = None,
        max_count: int | None = None,
        pattern: str | None = None,
        raw: bool = False,
    ) -> list[neighbours.Neighbour]:
        """List (word, score, overlap) for the `topn` words nearest to `query`; `dense` leaves the bits out.

        The query's inflections are excluded, one inflection of each word is listed, and rare words are discounted;
        `raw` ranks every word by cosine alone. A word must occur `min_count` to `max_count` times, and contain a
        match of the regular expression `pattern`. Each row also has the attributes `count`, the word's occurrences,
        and `guessed`, the query's words that were answered from their spelling.
        """
        word_filter = build_word_filter(min_count, max_count, pattern)
        with self._snapshots.open_snapshot() as snapshot:
            fingerprint = self._resolve_in_snapshot(snapshot, query)
            return neighbours.find_neighbours(snapshot, fingerprint, topn, dense, word_filter, raw=raw)

    def most_similar(
        self,
        positive: Terms | None = (),
        negative: Terms | int | None = (),
        topn: int | None = 10,
        *,
        dense: bool | None = None,
        raw: bool = False,
    ) -> neighbours.ScoredWords:
        """List (word, score) for the `topn` words nearest to `positive` minus `negative`, as gensim does.

        One query is ranked by bits. Several, which may be (word, weight) pairs, are summed and ranked by profiles.
        `dense` overrides either choice, and `raw` is as in `similar`. An integer `negative` is taken as `topn`.
        With `topn=None` the ranking is raw, and has every word except those in the query.
        """
        if isinstance(negative, int | Integral):
            return self.most_similar(positive, topn=int(negative), dense=dense, raw=raw)
        terms = [*_parse_weighted_terms(positive, 1), *_parse_weighted_terms(negative, -1)]
        is_single = len(terms) == 1 and terms[0][1] > 0
        dense = not is_single if dense is None else dense
        with self._snapshots.open_snapshot() as snapshot:
            weighted = [(self._resolve_in_snapshot(snapshot, term), weight) for term, weight in terms]
            query = weighted[0][0] if is_single else fingerprint_weighted_sum(snapshot, weighted)
            options = RankingOptions(query.words, raw or topn is None)
            if topn is not None:
                if sorted(weight for _, weight in weighted) == [-1, 1, 1]:  # gensim's form of an analogy
                    a, b, c = (term for term, _ in sorted(weighted, key=itemgetter(1)))
                    options = build_analogy_options(snapshot, a, b, c, raw)
                return _find_scored_words(snapshot, query, topn, dense, options)
            words, query_words = get_vocabulary(snapshot).words, neighbours.get_query_words(query)
            scores = dict(_find_scored_words(snapshot, query, len(words), dense, options))
        unscored = [(word, 0.0) for word in words if word not in scores and word not in query_words]
        return neighbours.ScoredWords([*scores.items(), *unscored], query.guessed)

    def most_similar_many(
        self, queries: Iterable[Query], topn: int = 10, *, dense: bool = False, raw: bool = False
    ) -> list[neighbours.ScoredWords]:
        """Return `most_similar` for each of `queries`, in one snapshot. An unknown or empty query gives []."""
        with self._snapshots.open_snapshot() as snapshot:
            answers = neighbours.iter_ranked_neighbours(
                snapshot, self._resolve_each(snapshot, queries), topn, dense, raw
            )
            return [
                neighbours.build_scored_words(*answer) if answer else neighbours.ScoredWords() for answer in answers
            ]

    def similar_many(
        self,
        queries: Iterable[Query],
        topn: int = 10,
        *,
        dense: bool = False,
        min_count: int | None = None,
        max_count: int | None = None,
        pattern: str | None = None,
        raw: bool = False,
    ) -> list[list[neighbours.Neighbour]]:
        """Return `similar` for each of `queries`, in one snapshot. An unknown or empty query gives []."""
        word_filter = build_word_filter(min_count, max_count, pattern)
        with self._snapshots.open_snapshot() as snapshot:
            resolved = self._resolve_each(snapshot, queries)
            answers = neighbours.iter_ranked_neighbours(snapshot, resolved, topn, dense, raw, word_filter)
            return [neighbours.build_neighbours(snapshot, *answer) if answer else [] for answer in answers]

    def _resolve_each(self, snapshot: Snapshot, queries: Iterable[Query]) -> Iterator[Fingerprint | None]:
        """Yield the fingerprint of each of `queries`, or None if it is unknown or has no bits."""
        for query in queries:
            try:
                yield self._resolve_in_snapshot(snapshot, query)
            except UnknownWordError, lookup.EmptyResultError:
                yield None

    def compare(self, a: Query, b: Query, text: bool = False) -> neighbours.FingerprintComparison:
        """Return (overlap, cosine, jaccard) of the bits of `a` and `b`. `text` reads even a short string as prose."""
        with self.snapshot():
            pair = (lookup.require_nonempty(self.fingerprint(query, text=text or None)) for query in (a, b))
            return neighbours.compare_fingerprints(*pair)

    def similarity(self, a: Query, b: Query, *, dense: bool = False) -> float:
        """Return the cosine of the bits of `a` and `b`, or with `dense` of their profiles: `similar`'s raw score."""
        with self.snapshot():
            return float(self.profile(a) @ self.profile(b)) if dense else self.compare(a, b).cosine

    def analogy(
        self, a: Query, b: Query, c: Query, topn: int = 10, bits: bool = False, *, raw: bool = False
    ) -> list[AnalogyAnswer]:
        """List (word, score) for "`a` is to `b` as `c` is to ?", by profiles or by `bits`. `raw` is as in `similar`."""
        with self._snapshots.open_snapshot() as snapshot:
            a, b, c = map(self._resolve_nonempty, (a, b, c))
            return solve_analogy(snapshot, a, b, c, topn, bits, raw)

    def fits(self, words: str | Iterable[Query], *, bits: bool = False) -> list[neighbours.WordFit]:
        """List each of `words` with its mean cosine to the others, lowest first, by profiles or by `bits`."""
        queries = words.split() if isinstance(words, str) else list(words)
        neighbours.check_odd_one_out_size(len(queries))
        with self._snapshots.open_snapshot() as snapshot:
            fingerprints = [self._resolve_nonempty(query) for query in queries]
            names = [
                query if isinstance(query, str) else ", ".join(fingerprint.words)
                for query, fingerprint in zip(queries, fingerprints, strict=True)
            ]
            return neighbours.rank_by_group_similarity(snapshot, names, fingerprints, bits)

    def odd_one_out(self, words: str | Iterable[Query], *, bits: bool = False) -> str:
        """Return the one of `words` with the lowest mean cosine to the others, by profiles or by `bits`."""
        return self.fits(words, bits=bits)[0].word

    doesnt_match = odd_one_out

    # Explanations, senses and shifts. The last two multiply many small matrices, which is quickest on one BLAS thread.

    def explain(
        self, a: Query, b: Query | None = None, *, topn: int = 5, paragraphs: int = 2
    ) -> list[FingerprintTopic]:
        """Group the bits of `a`, or those shared with `b`, into at most `topn` topics with example `paragraphs`."""
        from sdrindex.query.explain import explain_fingerprint

        with self._snapshots.open_snapshot() as snapshot:
            first, second = self._resolve_nonempty(a), None if b is None else self._resolve_nonempty(b)
            return explain_fingerprint(snapshot, first, second, topn, paragraphs)

    def lit_cells(self, word: Query) -> LitCells:
        """Split the bits of `word` into the clusters where it `occurs`, with paragraph counts, and the rest, `fits`."""
        from sdrindex.query.explain import partition_lit_cells

        with self._snapshots.open_snapshot() as snapshot:
            return partition_lit_cells(snapshot, self._resolve_nonempty(word))

    def why_lit(self, word: Query, cell: int, *, topn: int = 6, paragraphs: int = 2) -> WhyLit:
        """Return the `topn` words that tie the cluster `cell` to `word`, its count there, and example `paragraphs`."""
        from sdrindex.query.explain import explain_cell

        with self._snapshots.open_snapshot() as snapshot:
            return explain_cell(snapshot, self._resolve_nonempty(word), cell, topn, paragraphs)

    def senses(
        self, word: Query, *, topn: int = 8, paragraphs: int = 2, where: str | None = None, raw: bool = False
    ) -> list[Sense]:
        """Induce the senses of `word`, most frequent first, each with `topn` neighbours and example `paragraphs`."""
        from sdrindex.parallel import limit_blas_threads
        from sdrindex.query.senses import induce_senses

        with self._snapshots.open_snapshot() as snapshot, limit_blas_threads():
            return induce_senses(snapshot, self._resolve_attested(snapshot, word), topn, paragraphs, where, raw)

    def sense_of(self, word: Query, texts: str | Iterable[str], *, where: str | None = None) -> list[int | None]:
        """Return the sense of `word` in each of `texts`, as an index into `senses(word, where=where)`.

        It is None for a text that has no inflection of the word, or no other known word.
        """
        from sdrindex.parallel import limit_blas_threads
        from sdrindex.query.senses import classify_senses

        texts = _to_list(texts)
        with self._snapshots.open_snapshot() as snapshot, limit_blas_threads():
            return classify_senses(snapshot, self._resolve_attested(snapshot, word), texts, where)

    def _resolve_attested(self, snapshot: Snapshot, word: Query) -> Fingerprint:
        """Return the fingerprint of `word`. One that the corpus lacks is an error, not guessed from its spelling."""
        from sdrindex.query.senses import check_word_occurs

        if isinstance(word, str) and word.isalnum() and snapshot.has_map:
            check_word_occurs(snapshot, word)
        return self._resolve_nonempty(word)

    def shift(
        self,
        word: str | None = None,
        *,
        where: str | None = None,
        against: str | None = None,
        between: Sequence[str] | None = None,
        other: AnyPath | Index | None = None,
        topn: int = 10,
        paragraphs: int = 1,
        min_paragraphs: int = 5,
        raw: bool = False,
    ) -> WordShift | list[Shift]:
        """Compare the contexts of `word` in two subcorpora, with `topn` neighbours and example `paragraphs` for each.

        They are the articles `where` and `against`, the two collections `between`, or this index and `other`. Without
        `word`, list the `topn` words that differ most, of those in at least `min_paragraphs` of each subcorpus.
        """
        from sdrindex.query.shift import compute_word_shift, find_most_shifted

        with self._open_subcorpora(where, against, between, other) as (a, b):
            if word is None:
                return find_most_shifted(a, b, topn, min_paragraphs, self._progress)
            return compute_word_shift(a, b, word, topn, paragraphs, raw)

    def shift_table(
        self,
        *,
        where: str | None = None,
        against: str | None = None,
        between: Sequence[str] | None = None,
        other: AnyPath | Index | None = None,
        topn: int = 10,
        min_paragraphs: int = 5,
        labelled: int = 50,
    ) -> list[ShiftRow]:
        """Rank words as `shift` does, adding the subcorpora's names and the first `labelled` words' collocates."""
        from sdrindex.query.shift import build_shift_table, find_most_shifted

        with self._open_subcorpora(where, against, between, other) as (a, b):
            return build_shift_table(a, b, find_most_shifted(a, b, topn, min_paragraphs, self._progress), labelled)

    @contextmanager
    def _open_subcorpora(
        self, where: str | None, against: str | None, between: Sequence[str] | None, other: AnyPath | Index | None
    ) -> Iterator[tuple[Subcorpus, Subcorpus]]:
        """Yield the two subcorpora that `shift` compares, while their snapshots are open."""
        from sdrindex.parallel import limit_blas_threads
        from sdrindex.query.shift import resolve_shift_sides

        with self._snapshots.open_snapshot() as snapshot, limit_blas_threads(), ExitStack() as stack:
            if other is not None and not isinstance(other, Index):
                other = stack.enter_context(Index(other))
            other_snapshot = None if other is None else stack.enter_context(other._snapshots.open_snapshot())
            yield resolve_shift_sides(snapshot, between, other_snapshot, where, against)

    # Texts

    def text_fingerprint(self, text: str) -> Fingerprint:
        """Compute the fingerprint of the prose `text`, with as many bits as a word's."""
        from sdrindex.query.text_vectors import compute_text_fingerprint

        return self._run_query(compute_text_fingerprint, text)

    def text_matrix(
        self, texts: str | Iterable[str], *, sparsity: float | None = None, map: str | None = None
    ) -> csr_matrix:
        """Compute fingerprints as a 0/1 matrix of shape (texts, clusters). `sparsity` is the fraction of ones.

        `map` is the id of an earlier map of this index, whose clusters alone are then the columns.
        """
        from sdrindex.query.text_vectors import compute_text_matrix

        return self._run_query(compute_text_matrix, _to_list(texts), sparsity, map)

    def search(
        self,
        text: str,
        topn: int = 10,
        *,
        articles: bool = False,
        collection: str | None = None,
        where: str | None = None,
        without: int | None = None,
    ) -> list[Hit]:
        """Find the `topn` paragraphs that best match `text` by words and by meaning. A phrase in "quotes" must occur.

        `articles` keeps only each article's best paragraph. `collection` and `where` restrict the articles. `without`
        is the doc_id of the paragraph that `text` came from: it is excluded, and quotes are then ignored.
        """
        from sdrindex.query.search import SearchScope, search_documents

        return self._run_query(search_documents, text, topn, articles, SearchScope(collection, where, without))

    def keywords(self, text: str, topn: int = 10) -> list[Keyword]:
        """List (word, score, count) for the `topn` words and phrases of `text` that best represent it."""
        from sdrindex.query.keywords import extract_keywords

        return self._run_query(extract_keywords, text, topn)

    def slice(self, text: str, *, sensitivity: float = 1.0) -> list[TextSlice]:
        """Segment `text` between sentences where its topic changes. A higher `sensitivity` gives more segments."""
        from sdrindex.query.keywords import slice_text

        return self._run_query(slice_text, text, sensitivity)

    def classify(
        self,
        texts: str | Iterable[str],
        examples: Mapping[str, str | Iterable[str]] | AnyPath,
        *,
        label_field: str | None = None,
        text_field: str | None = None,
        encoding: str = "utf-8",
    ) -> list[Prediction]:
        """Predict a label for each of `texts`, from a few `examples` of each class.

        `examples` maps each label to its texts. Or it is the path of a table, JSON records or a directory with one
        subdirectory per class, which is read with `label_field`, `text_field` and `encoding`.
        """
        from sdrindex.query.classify import classify_texts

        if isinstance(examples, Mapping):
            pairs = [(label, text) for label, members in examples.items() for text in _to_list(members) or [""]]
        else:
            from sdrindex.readers.text_lists import read_labelled_examples

            pairs = read_labelled_examples(os.fspath(examples), label_field, text_field, encoding)
        return self._run_query(classify_texts, pairs, _to_list(texts))

    # Corpus statistics, topics and articles

    def fields(
        self,
        *,
        day_first: str | Iterable[str] = (),
        month_first: str | Iterable[str] = (),
        decimal_comma: str | Iterable[str] = (),
        decimal_point: str | Iterable[str] = (),
    ) -> list[FieldSummary]:
        """List the article fields that `where` and `by` can name, each with its type and its most frequent values.

        Each parameter names fields whose values leave 03/04/2024 or 1.250 ambiguous. The index stores that convention.
        """
        from sdrindex.query.fields import describe_fields, save_conventions

        arguments = {"day_first": day_first, "month_first": month_first}
        arguments |= {"decimal_comma": decimal_comma, "decimal_point": decimal_point}
        if any((names := {parameter: _to_list(value) for parameter, value in arguments.items()}).values()):
            with self._open_write_session("fields", None) as session:
                save_conventions(Snapshot(self._snapshots, session.connection), names)
        return self._run_query(describe_fields)

    def field_values(self, name: str, *, like: str | None = None, where: str | None = None) -> list[FieldValueCount]:
        """List (value, articles) for the field `name`, most frequent first; with `like`, the values nearest to it."""
        from sdrindex.query.field_values import list_field_values
        from sdrindex.query.filters import select_article_ids

        with self._snapshots.open_snapshot() as snapshot:
            return list_field_values(snapshot, name, select_article_ids(snapshot, where), like)

    def count_articles(self, where: str | None = None, *, topic: int | None = None, n: int | None = None) -> int:
        """Count the articles that `where` selects; with `topic`, one of `n`, only those that have any text of it."""
        from sdrindex.query.filters import select_article_ids

        with self._snapshots.open_snapshot() as snapshot:
            article_ids = select_article_ids(snapshot, where)
            if topic is not None:
                from sdrindex.query.topics import select_topic_article_ids

                article_ids = np.intersect1d(article_ids, select_topic_article_ids(snapshot, n, topic, self._progress))
            return len(article_ids)

    def count_uses(self, text: str, *, where: str | None = None, near: str | None = None) -> UseCounts:
        """Count the lines of `concordance`, and their paragraphs and articles: (uses, paragraphs, articles)."""
        from sdrindex.query.concordance import count_uses

        return self._run_query(count_uses, text, where, near)

    def trend(
        self, words: str | Iterable[str], by: str | None = None, *, where: str | None = None
    ) -> list[GroupFrequency]:
        """Count each word or n-gram of `words` in each group `by`: (group, word, count, per_million, total)."""
        from sdrindex.query.concordance import compute_trend

        words = _to_list(words)
        for word in words:
            if not isinstance(word, str):
                raise build_type_error("a word", word, "a string")
        return self._run_query(compute_trend, words, by, where, self._progress)

    def distinctive(
        self,
        where: str | None = None,
        against: str | None = None,
        *,
        by: str | None = None,
        topn: int = 20,
        stop_words: bool = False,
    ) -> list[DistinctiveWord]:
        """List the `topn` words most over-represented in the articles `where`, relative to `against` or the rest.

        With `by`, each group of those articles is compared with the other groups. `stop_words` includes stop words.
        """
        from sdrindex.query.distinctive import find_distinctive_words

        return self._run_query(find_distinctive_words, where, against, by, topn, stop_words, self._progress)

    def concordance(
        self,
        text: str,
        topn: int | None = None,
        *,
        sort: str | None = None,
        width: int = 60,
        where: str | None = None,
        near: str | None = None,
    ) -> list[ConcordanceLine]:
        """List the first `topn` occurrences, or all, of the word or n-gram `text`, with `width` characters per side.

        They are in corpus order, unless `sort` is "left" or "right", which sorts by that context. With `near`, only
        the occurrences that have that word within five words are listed.
        """
        from sdrindex.query.concordance import build_concordance

        return self._run_query(build_concordance, text, topn, sort, width, where, near, self._progress)

    def collocations(
        self, word: str, topn: int = 20, *, window: int = 5, where: str | None = None, stop_words: bool = False
    ) -> list[Collocate]:
        """List the `topn` words that co-occur most with `word`, within `window` words on either side, by logDice."""
        from sdrindex.query.concordance import find_collocates

        return self._run_query(find_collocates, word, window, topn, where, stop_words, self._progress)

    def duplicates(
        self, topn: int | None = None, *, min_share: float = 0.7, where: str | None = None
    ) -> list[DuplicateGroup]:
        """List the `topn` largest groups, or all, of articles that share the fraction `min_share` of their bigrams."""
        from sdrindex.query.duplicates import find_duplicates

        return self._run_query(find_duplicates, topn, min_share, where, self._progress)

    @overload
    def topics(
        self, n: int | None = None, *, where: str | None = None, topic: int | None = None, unassigned: bool = False
    ) -> list[Topic]: ...

    @overload
    def topics(
        self,
        n: int | None = None,
        *,
        by: str,
        where: str | None = None,
        topic: int | None = None,
        unassigned: bool = False,
    ) -> list[GroupTopic]: ...

    @overload
    def topics(
        self,
        n: int | None = None,
        *,
        articles: Literal[True],
        where: str | None = None,
        topic: int | None = None,
        limit: int | None = None,
    ) -> list[ArticleTopic]: ...

    def topics(
        self,
        n: int | None = None,
        *,
        by: str | None = None,
        articles: bool = False,
        where: str | None = None,
        topic: int | None = None,
        limit: int | None = None,
        unassigned: bool = False,
    ) -> list[Topic] | list[GroupTopic] | list[ArticleTopic]:
        """List the corpus's `n` topics, or only `topic`, with their shares of the words: overall, or per group `by`.

        With `articles`, list up to `limit` articles with their main topic, or those with the largest share of `topic`.
        For one `n`, a topic keeps its number and meaning when articles are added or removed and when the map is
        extended. Without `n`, new subjects get further topics. Text that fits no topic is topic -1, which
        `unassigned` adds to the list if there is any.
        """
        from sdrindex.query.topics import list_article_topics, list_group_topics, list_topics

        if articles and by is not None:
            message = "{} lists articles, which {} cannot group: leave one out"
            raise QueryError(message.format(format_parameter("articles", True), format_parameter("by")))
        if articles:
            return self._run_query(list_article_topics, n, where, topic, limit, self._progress)
        if limit is not None:
            cause = f"{format_parameter('limit')} is for {format_parameter('articles', True)}"
            raise QueryError(f"{cause}: add that, or set the number of topics with {format_parameter('n')}")
        if by is not None:
            return self._run_query(list_group_topics, n, by, where, topic, unassigned, self._progress)
        return self._run_query(list_topics, n, where, topic, unassigned, self._progress)

    def topic_map(self, n: int | None = None, *, where: str | None = None) -> TopicMap:
        """Return each cluster's main topic, out of the `n` that `topics` lists, or -1 if it has none."""
        from sdrindex.query.topics import compute_topic_map

        return self._run_query(compute_topic_map, n, where, self._progress)

    def related(
        self, key: str | int, *, topn: int = 10, where: str | None = None, collection: str | None = None
    ) -> list[RelatedArticle]:
        """List the `topn` articles most similar to the one in `collection` whose key or title is `key`."""
        from sdrindex.query.articles import find_related_articles

        return self._run_query(find_related_articles, str(key), topn, where, collection)

    def show(
        self,
        key: str | None = None,
        *,
        collection: str | None = None,
        article_id: int | None = None,
        doc_id: int | None = None,
    ) -> ArticleDetails:
        """Load an article's fields and paragraphs, by its `key` or title, its `article_id`, or a paragraph's id."""
        from sdrindex.query.articles import load_article

        return self._run_query(load_article, key, collection, article_id, doc_id)

    # Evaluation

    def evaluate(
        self,
        test_sets: AnyPath,
        *,
        vectors: AnyPath | None = None,
        tasks: Sequence[str] | None = None,
        half: int | None = None,
        encoding: str = "utf-8",
    ) -> list[Score]:
        """Score the bits and the profiles, or else the word2vec file `vectors`, on the file or directory `test_sets`.

        `tasks` selects among similarity, analogy and categories. `half`, 0 or 1, selects a fixed half of each set.
        """
        from sdrindex.evaluation import reading, scoring, space, word2vec

        datasets, tasks = reading.read_test_sets(str(test_sets), encoding), tasks or reading.TASKS
        if vectors:
            spaces = [word2vec.read_word2vec(str(vectors))]
        else:
            spaces = self._run_query(space.load_index_spaces, reading.collect_test_words(datasets, tasks))
        return scoring.evaluate(spaces, datasets, tasks, half)

    def sweep(
        self,
        test_sets: AnyPath,
        vary: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        preset: str | None = None,
        tasks: Sequence[str] | None = None,
        half: int | None = None,
        encoding: str = "utf-8",
        resume_file: AnyPath | None = None,
        fresh: bool = False,
        **settings: Any,
    ) -> list[dict[str, Any]]:
        """Fit and `evaluate` a temporary map for every combination of the values in `vary`. The index is only read.

        `vary` maps settings to values, as in {"clusters": [100, 625], "corpus": [0.5, 1]}, where `corpus` is the
        fraction of paragraphs to use. A list of such mappings runs each in turn. `preset` and `settings` are as for
        `fit`. Each record has the varied settings, then vectors, task, test_set, metric and score.

        Finished points are saved in `resume_file`, by default next to the index, and reused unless `fresh`.
        """
        from sdrindex.evaluation import reading, sweep
        from sdrindex.indexing.session import WriteSession

        points, settings = sweep.expand_sweep_points(vary), _read_word_list_settings(settings)
        config = sweep.EvaluationConfig(reading.read_test_sets(str(test_sets), encoding), tasks or reading.TASKS, half)
        checkpoint_path = Path(resume_file or f"{self.path}.sweep.jsonl")
        with self._database.open_reader() as connection:
            self._database.require_full_index(connection, "sweep")
            session = WriteSession(self._database, connection, self._progress)
            scores = sweep.run_sweep(session, points, preset, settings, config, checkpoint_path, fresh)
        return sweep.flatten_sweep_scores(points, scores)

    def spaces(self) -> list[WordVectorSpace]:
        """Load all words' vectors as two spaces, [bits, profiles], for `sdrindex.evaluation.scoring.evaluate`."""
        from sdrindex.evaluation.space import load_index_spaces

        return self._run_query(load_index_spaces)

    # Exports and plots

    def export(
        self,
        path: AnyPath,
        format: str | None = None,
        *,
        vectors: str | None = None,
        limit: int | None = None,
        force: bool = False,
    ) -> ExportReport:
        """Write the vectors of all words, or of the `limit` most frequent, to `path`, or to stdout if it is "-".

        `format` is word2vec, word2vec-binary, npz, jsonl, csv or slim; by default it follows from the suffix.
        `vectors` is "profiles", the default in word2vec files, or "bits", the default in the others.
        `force` overwrites a file that is not a previous export in that format.
        """
        from sdrindex.export.writers import export_words

        return self._run_query(export_words, path, format, vectors, limit, force)

    def grid(self) -> Grid:
        """Return the shape of the map's grid, every cluster's label, and the named regions."""
        from sdrindex.query.grid import get_grid

        return self._run_query(get_grid)

    def cluster(self, cluster_id: int, paragraphs: int = 5, word: str | None = None) -> ClusterDetails:
        """Return a cluster's label, size and most typical `paragraphs`, those that contain `word` first."""
        from sdrindex.query.grid import describe_cluster

        return self._run_query(describe_cluster, cluster_id, paragraphs, word)

    def draw(self, query: Query, width: int | None = None, colour: bool | None = None) -> str:
        """Render the bits of `query` on the grid as text. `width`, in columns, and `colour` default to stdout's."""
        from sdrindex.plots.terminal import draw_fingerprint

        with self.snapshot():
            return draw_fingerprint(self.grid(), self.fingerprint(query), width, colour)

    def plot(
        self,
        kind: str,
        *subjects: Any,
        output: AnyPath | None = None,
        topn: int | None = None,
        by: str | None = None,
        where: str | None = None,
        dense: bool = False,
        raw: bool = False,
        x: str | None = None,
        test_set: str | None = None,
        force: bool = False,
    ) -> Figure:
        """Draw a matplotlib figure of the given `kind`, and save it if `output` names a .png, .svg or .pdf file.

        `force` overwrites a file that is not a previous plot.

        >>> index.plot("fingerprint", "apple")      # or two, overlaid
        >>> index.plot("senses", "jaguar")
        >>> index.plot("map")
        >>> index.plot("topics", topn=20, by="year")    # without `by`, on the map
        >>> index.plot("trend", "war", "peace", by="year", where="party = 'Whig'")
        >>> index.plot("tsne", "apple", topn=40)    # each word with `topn` neighbours, by bits unless `dense`
        >>> index.plot("sweep", records)            # or their JSON file; the score on `test_set` against setting `x`
        """
        import_extra("matplotlib", "plot")
        from sdrindex.plots import dispatch
        from sdrindex.plots.figure import apply_style, get_image_format, save_figure

        dispatch.check_plot_arguments(
            kind, subjects, topn=topn, by=by, where=where, dense=dense, raw=raw, x=x, test_set=test_set
        )
        if output is not None:
            get_image_format(output)  # rejects an unknown suffix before the drawing
        with apply_style():
            if kind == "sweep":
                from sdrindex.plots.sweep import plot_sweep, read_sweep_records

                figure = plot_sweep(read_sweep_records(subjects[0]), x, test_set)
            elif kind in dispatch.ARTICLE_PLOT_KINDS:
                figure = self._run_query(dispatch.plot_articles, kind, subjects, topn, by, where, self._progress)
            else:
                figure = self._run_query(dispatch.plot_fingerprints, kind, subjects, self.fingerprint, topn, dense, raw)
        if output is not None:
            save_figure(figure, output, self.path, force)
        return figure


def _to_list(values: Any) -> list[Any]:
    """Return the items of the iterable `values`, or `[values]` for a string or a scalar."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _to_string_list(values: Any) -> list[str]:
    """Convert a path, id or name, or an iterable of them, to a list of strings."""
    return [os.fspath(value) if isinstance(value, os.PathLike) else str(value) for value in _to_list(values)]


def _build_read_options(
    texts: FieldNames,
    title: str | None,
    key: str | None,
    markup: Markup | None,
    encoding: str,
    skip_bad: bool,
    sheet: str | int | None = None,
) -> ReadOptions:
    """Build ReadOptions in which `texts`, `title` and `key` name the records' fields or columns."""
    from sdrindex.readers.article import ReadOptions

    return ReadOptions(
        tuple(_to_string_list(texts or ())),
        title,
        key,
        encoding,
        skip_bad,
        markup,
        None if sheet is None else str(sheet),
    )


def _build_tokeniser_changes(
    language: str | None, stop_words: Any, pretokenized: bool | None, strip: Any, tokens: str | None
) -> dict[str, Any]:
    """Return the `TokeniserSettings` that are not None, by name, with a `stop_words` file read into a list."""
    settings = {"language": language, "stop_words": stop_words, "pretokenized": pretokenized, "strip": strip}
    return split_options(_read_word_list_settings(settings | {"tokens": tokens}))[0]


def _read_word_list_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Copy `settings`, replacing a path under `stop_words` or `phrases` with the words in that file."""
    from sdrindex.readers.text_lists import read_word_list

    names = [name for name in ("stop_words", "phrases") if isinstance(settings.get(name), str | os.PathLike)]
    return {**settings, **{name: read_word_list(settings[name]) for name in names}}


def _find_scored_words(
    snapshot: Snapshot, query: Fingerprint, topn: int, dense: bool, options: RankingOptions
) -> neighbours.ScoredWords:
    """List (word, score) for the `topn` neighbours of `query`, without computing their overlaps."""
    return neighbours.build_scored_words(query, neighbours.rank_neighbours(snapshot, query, topn, dense, options))


def _parse_weighted_terms(terms: Terms | None, default_weight: int) -> list[tuple[Query, float]]:
    """Convert `terms` to (query, weight) pairs. As in gensim, an explicit weight replaces `default_weight`."""
    items = [terms] if isinstance(terms, Query) else terms or ()
    pairs = [term if isinstance(term, tuple) else (term, default_weight) for term in items]
    for pair in pairs:
        if len(pair) != 2 or not (isinstance(pair[1], Real) and np.isfinite(pair[1])):
            raise build_type_error("a term", pair, "a word, or a word and its weight")
    return pairs
