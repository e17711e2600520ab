"""What an ingest would change, computed without writing. docs/inputs.md states the identity rule."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice
from sqlite3 import Connection
from typing import Any

from xxhash import xxh3_64_intdigest

from sdrindex.errors import InputError, format_parameter
from sdrindex.indexing.identity import (
    ArticleBatch,
    RecordMatcher,
    compute_article_digest,
    list_id_spellings,
    number_legacy_keys,
)
from sdrindex.indexing.moved_files import MoveDetector
from sdrindex.indexing.reports import IngestReport
from sdrindex.parallel import prefetch_iterator
from sdrindex.readers.article import Article, ReadOptions, ReadReport
from sdrindex.readers.corpus import CorpusReader
from sdrindex.readers.paragraphs import split_paragraphs
from sdrindex.settings import TokeniserSettings
from sdrindex.store import articles
from sdrindex.store.articles import ArticleRow
from sdrindex.store.spill import SpillingDict
from sdrindex.text.languages import check_language

MAX_BATCH_CHARACTERS = 4_000_000  # per plan; the memory budget determines the size of a transaction
MAX_BATCH_ARTICLES = 20_000
_MAX_DEFERRED_CHARACTERS = 100_000_000
_CONTENT_MASK = (1 << 64) - 1
_INPUT_MASK = (1 << 32) - 1
_REVISION_META_PREFIX = '{"revision_time":'  # the MediaWiki reader's fields
_PREVIEW_COLUMNS = ("source", "form", "key", "title", "text")
_PREVIEW_PARAGRAPH_COUNT = 500  # read from each file for the language check


@dataclass
class IngestPlan:
    """The row changes for one batch of articles."""

    rows: list[ArticleRow] = field(default_factory=list)  # to insert or update
    changed_articles: list[Article] = field(default_factory=list)  # parallel to `rows`
    article_ids: list[int] = field(default_factory=list)  # this and the next two are the new documents' columns
    positions: list[int] = field(default_factory=list)
    paragraphs: list[str] = field(default_factory=list)
    moved_documents: list[tuple[int, int]] = field(default_factory=list)  # (document id, new position)
    deleted_doc_ids: list[int] = field(default_factory=list)
    titles: list[tuple[int, str | None]] = field(default_factory=list)  # (article id, new title)
    retitled_article_ids: list[int] = field(default_factory=list)
    title_only_articles: list[Article] = field(default_factory=list)  # ignored, so that the stored text is kept
    added_count: int = 0
    replaced_count: int = 0
    rewritten_count: int = 0  # replaced articles that keep no paragraph
    unchanged_count: int = 0
    superseded_count: int = 0  # revisions older than the stored one

    def update_report(self, report: IngestReport) -> None:
        """Add this plan's article and document counts to `report`."""
        report.added += self.added_count
        report.replaced += self.replaced_count
        report.unchanged += self.unchanged_count
        report.count_left_out("empty", len(self.title_only_articles))
        report.count_left_out("superseded", self.superseded_count)
        report.documents += len(self.paragraphs)

    def get_origin_ids(self) -> dict[int, int]:
        """Return {article id: its id in the merged index} for `rows`."""
        return {row.id: article.origin_id for row, article in zip(self.rows, self.changed_articles, strict=True)}

    def diff_paragraphs(self, article_id: int, stored: list[tuple[int, int, str]], paragraphs: list[str]) -> None:
        """Plan the inserts, moves and deletes that turn the `stored` (id, position, text) rows into `paragraphs`."""
        unmatched: defaultdict[str, deque[tuple[int, int]]] = defaultdict(deque)
        for doc_id, position, text in stored:
            unmatched[text].append((doc_id, position))
        for position, text in enumerate(paragraphs):
            if stored and unmatched.get(text):
                doc_id, old_position = unmatched[text].popleft()
                if old_position != position:
                    self.moved_documents.append((doc_id, position))
            else:
                self.article_ids.append(article_id)
                self.positions.append(position)
                self.paragraphs.append(text)
        deleted_ids = [doc_id for documents in unmatched.values() for doc_id, _ in documents]
        self.deleted_doc_ids += deleted_ids
        self.rewritten_count += bool(stored) and len(deleted_ids) == len(stored)


class IngestPlanner:
    """Compares incoming articles with one collection. Each plan must be written before the next is built.

    The exception is the first pass of a sync, which writes nothing, and whose keys are final in the second pass.
    """

    def __init__(
        self,
        collection: str,
        *,
        replace: bool = False,
        sync: bool = False,
        read_ahead: bool = False,
        keys_are_final: bool = False,
    ) -> None:
        """`read_ahead` consumes the articles on another thread, which a caller's iterator may not allow."""
        self.collection, self._replace, self._sync, self._read_ahead = collection, replace, sync, read_ahead
        self._overwrites, self._keys_are_final = replace or sync, keys_are_final
        # key hash -> the wiki revision, then 32 bits each of input number, text hash and fields hash, concatenated
        self._seen_by_key = SpillingDict()
        self._input_number = 0
        self.move_detector = MoveDetector(collection)
        self.record_matcher = RecordMatcher(collection, restores_repeats=self._overwrites)
        self.repeat_count = 0  # incoming articles identical to an earlier one
        self.superseded_count = 0  # incoming articles dropped for a later or newer version

    def has_seen(self, key: str) -> bool:
        """Return whether an incoming article had `key`, or was identified as the file that moved from that path."""
        return xxh3_64_intdigest(key.encode()) in self._seen_by_key or key in self.move_detector.old_keys

    def iter_plans(
        self, connection: Connection, incoming: Iterable[Article]
    ) -> Generator[tuple[ArticleBatch, IngestPlan]]:
        """Yield each batch of `incoming` with its plan. A file that may have moved is deferred to the last batch."""
        deferred: ArticleBatch = []
        deferred_characters, detector, chunks = 0, self.move_detector, _iter_chunks(incoming)
        with closing(prefetch_iterator(chunks) if self._read_ahead else chunks) as chunks:
            for batch in (batch for chunk in chunks for batch in self._iter_batches(connection, chunk)):
                rows = self._find_stored_rows(connection, batch)
                ambiguous = [pair for pair in batch if pair[0].key not in rows and detector.may_have_moved(pair[0])]
                deferred_characters += sum(len(text) for article, _ in ambiguous for text in article.paragraphs)
                if ambiguous and deferred_characters < _MAX_DEFERRED_CHARACTERS:
                    deferred += ambiguous
                    batch = [pair for pair in batch if pair[0].key in rows or not detector.may_have_moved(pair[0])]
                yield batch, self._build_plan(connection, batch, rows)
        if deferred:
            yield deferred, self._build_plan(connection, deferred, self._find_stored_rows(connection, deferred))

    def plan_batch(self, connection: Connection, batch: ArticleBatch) -> IngestPlan:
        """Return the row changes that would store `batch`, which comes from another index. Its keys may be changed."""
        self._resolve_keys(connection, batch)
        number_legacy_keys(connection, self.collection, batch)
        return self._build_plan(connection, batch, self._find_stored_rows(connection, batch), is_merge=True)

    def _resolve_keys(self, connection: Connection, batch: ArticleBatch) -> None:
        """Set the key of each article in `batch` to the one that it is stored under, or will be."""
        spellings = {article.key: list_id_spellings(article.key) for article, _ in batch if not article.key_is_hash}
        other_keys = [spelling for alternatives in spellings.values() for spelling in alternatives]
        if spellings.keys() & other_keys or articles.get_articles_by_key(connection, self.collection, other_keys):
            self._respell_ids(connection, batch, spellings)
        self.record_matcher.assign_keys(connection, batch, earlier_batches_written=not self._sync)

    def _respell_ids(self, connection: Connection, batch: ArticleBatch, spellings: dict[str, Sequence[str]]) -> None:
        """Replace each new id in `batch` with the known one of its `spellings`, unless its own source has both."""
        keys = list({*spellings, *(spelling for alternatives in spellings.values() for spelling in alternatives)})
        known_keys = set(articles.get_articles_by_key(connection, self.collection, keys))
        sourced_keys = {(article.source, article.key) for article, _ in batch}
        for article, _ in batch:
            if article.key not in known_keys:
                alternatives = (
                    key for key in spellings.get(article.key, ()) if (article.source, key) not in sourced_keys
                )
                article.key = next((key for key in alternatives if key in known_keys), article.key)
                known_keys.add(article.key)

    def _iter_batches(self, connection: Connection, chunk: ArticleBatch) -> Iterator[ArticleBatch]:
        """Split `chunk` into batches of distinct keys, dropping repeated and superseded articles."""
        if not self._keys_are_final:
            self._resolve_keys(connection, chunk)
        batch: dict[int, tuple[Article, str]] = {}
        for article, digest in chunk:
            self._input_number += article.starts_input
            key_hash, revision = xxh3_64_intdigest(article.key.encode()), _get_revision(article.meta)
            content_hash = int(digest[:8], 16) << 32 | hash((article.title, article.url, article.meta)) & 0xFFFFFFFF
            seen = revision << 96 | self._input_number << 64 | content_hash
            if (previous := self._seen_by_key.get(key_hash)) is not None:
                is_same_input = previous >> 64 & _INPUT_MASK == self._input_number
                has_same_text = (previous & _CONTENT_MASK) >> 32 == content_hash >> 32
                is_collapsed = is_same_input and article.key_is_hash and not self._overwrites  # see RecordMatcher
                earlier = batch[key_hash][0] if key_hash in batch else None
                if previous & _CONTENT_MASK == content_hash or is_collapsed:
                    self._seen_by_key[key_hash] = seen
                    if article.takes_source and not is_same_input:
                        batch[key_hash] = article, digest
                    self.repeat_count += earlier is not None or key_hash not in batch
                    continue
                is_revision = bool(revision and previous >> 96) and (earlier is None or earlier.url == article.url)
                if is_revision and revision < previous >> 96:
                    self.superseded_count += 1
                    continue
                if is_same_input and not (self._replace or is_revision):
                    raise _make_repeated_id_error(article, "fields" if has_same_text else "texts")
                may_supersede = self._overwrites or is_revision or has_same_text
                if earlier and may_supersede and not _is_title_only(article.title, digest):
                    self.superseded_count += 1
                elif earlier:
                    yield list(batch.values())
                    batch = {}
            self._seen_by_key[key_hash], batch[key_hash] = seen, (article, digest)
        if batch:
            yield list(batch.values())

    def _find_stored_rows(self, connection: Connection, batch: ArticleBatch) -> dict[str, ArticleRow]:
        """Return the stored row of each article in `batch` that has one, by incoming key, following moved files."""
        rows = articles.get_articles_by_key(connection, self.collection, [article.key for article, _ in batch])
        files = [(article, digest) for article, digest in batch if article.is_whole_file and article.key not in rows]
        return rows | self.move_detector.match_moved_files(connection, files) if files else rows

    def _build_plan(
        self, connection: Connection, batch: ArticleBatch, rows: dict[str, ArticleRow], is_merge: bool = False
    ) -> IngestPlan:
        """Classify each article of `batch` as added, unchanged or replaced, given the stored `rows` by key."""
        plan, first_id = IngestPlan(), articles.get_next_id(connection, "articles")
        keeps_newest = is_merge or not self._overwrites  # the shards of one dump may each have revisions of a page
        overwritten: list[tuple[Article, ArticleRow, bool]] = []  # with whether most of the stored text remains
        for article, digest in batch:
            old = rows.get(article.key)
            article_id = old.id if old else first_id + plan.added_count
            row = ArticleRow(article_id, article.key, article.source, article.title, article.url, article.meta, digest)
            if old is None:
                plan.added_count += 1
                plan.diff_paragraphs(row.id, [], article.paragraphs)
            elif keeps_newest and row.url == old.url and 0 < _get_revision(row.meta) < _get_revision(old.meta):
                plan.superseded_count += 1
                continue
            elif old.digest == digest and self._has_changed_fields(article, old):
                plan.replaced_count += 1
            elif old.digest == digest:
                plan.unchanged_count += 1
                # A second file that repeats an article does not become its source.
                takes_source = self._sync or article.takes_source or self.move_detector.is_missing(old.source)
                if row.key == old.key and (row.source == old.source or not takes_source):
                    continue
            elif (
                _is_title_only(row.title, digest)
                and not _is_title_only(old.title, old.digest)
                and (article.has_null_text or not self._sync)
            ):
                plan.title_only_articles.append(article)
                continue
            else:
                stored = articles.get_article_paragraphs(connection, row.id)
                if not (self._overwrites or article.key_is_hash):
                    paragraphs = set(article.paragraphs)
                    kept_balance = sum(len(text) if text in paragraphs else -len(text) for *_, text in stored)
                    overwritten.append((article, old, kept_balance > 0))
                plan.replaced_count += 1
                plan.diff_paragraphs(row.id, stored, article.paragraphs)
            if old is None or old.title != row.title:
                plan.titles.append((row.id, row.title))
                plan.retitled_article_ids += [row.id] if old and old.title else []
            plan.rows.append(row)
            plan.changed_articles.append(article)
        if overwritten:
            self._check_revisions(connection, batch, overwritten)
        return plan

    def _has_changed_fields(self, article: Article, old: ArticleRow) -> bool:
        """Return whether the title, URL or fields of `article` differ from those of `old`, other than in spelling."""
        meta = None if old.meta is None and _get_revision(article.meta) else article.meta  # format 2 stored no revision
        is_renamed_file = article.is_whole_file and article.key != old.key  # its title may be its name
        if is_renamed_file or (article.title, article.url, meta) == (old.title, old.url, old.meta):
            return False
        if self._overwrites:  # also updates a field's type
            return (article.title, article.url, json.loads(meta or "{}")) != (
                old.title,
                old.url,
                json.loads(old.meta or "{}"),
            )
        normalise = self.record_matcher.normalise_fields  # which has just cached those of records without an id
        return normalise(article.title, article.url, meta) != normalise(old.title, old.url, old.meta)

    def _check_revisions(
        self, connection: Connection, batch: ArticleBatch, overwritten: list[tuple[Article, ArticleRow, bool]]
    ) -> None:
        """Raise InputError unless each (article, stored row, most text remains) of `overwritten` is a revision."""
        urls = [old.url for article, old, _ in overwritten if old.url and not old.url.endswith(f"?curid={old.key}")]
        shared_urls = articles.find_shared_values(connection, self.collection, "url", urls)
        shared_urls.update(url for url, count in Counter(item.url for item, _ in batch).items() if url and count > 1)
        titles = [old.title for _, old, keeps_text in overwritten if old.title and keeps_text]
        shared_titles = articles.find_shared_values(connection, self.collection, "title", titles)
        for article, old, keeps_text in overwritten:
            has_same_title = article.has_title_field and article.title and article.title == old.title
            is_same_page = _get_revision(article.meta) and not (article.url and old.url)
            if (article.url and article.url == old.url and old.url not in shared_urls) or (
                has_same_title and (is_same_page or (keeps_text and old.title not in shared_titles))
            ):
                continue
            location = f"{article.source}, line {article.line}" if article.line else article.source
            option = format_parameter("replace", True)
            if article.source == old.source and article.is_whole_file:
                raise InputError(f"{location}: its text differs from the stored text; store the new one with {option}")
            raise InputError(
                f"{location}: collection {self.collection!r} already has another text with the id {old.key!r}, from "
                f"{old.source}; keep both with another {format_parameter('collection')}, or overwrite it with {option}"
            )


def _iter_chunks(incoming: Iterable[Article]) -> Generator[ArticleBatch]:
    """Group `incoming` into chunks of bounded size. An input without ids is split only if it fills a chunk alone."""
    chunk: ArticleBatch = []
    character_count = input_start = characters_before_input = 0
    for article in incoming:
        if article.starts_input:
            input_start, characters_before_input = len(chunk), character_count
        if character_count >= MAX_BATCH_CHARACTERS or len(chunk) >= MAX_BATCH_ARTICLES:
            if not (article.key_is_hash and input_start):
                input_start, characters_before_input = len(chunk), character_count
            yield chunk[:input_start]
            chunk, character_count = chunk[input_start:], character_count - characters_before_input
            input_start = characters_before_input = 0
        chunk.append((article, compute_article_digest(article.paragraphs)))
        character_count += sum(map(len, article.paragraphs)) + len(article.meta or "")
    if chunk:
        yield chunk


def _make_repeated_id_error(article: Article, difference: str) -> InputError:
    """Return the error for an `article` whose id occurred earlier in its input with other "texts" or "fields"."""
    return InputError(
        f"{article.source}, line {article.line}: the id {article.key!r} occurs twice with different {difference}; "
        f"name a field that distinguishes the records with {format_parameter('id_field')}, "
        f"or keep the last with {format_parameter('replace', True)}"
    )


def _get_revision(meta: str | None) -> int:
    """Return a number that orders the revisions of a wiki page by time and then id, or 0 if `meta` names none."""
    if not (meta and meta.startswith(_REVISION_META_PREFIX)):
        return 0
    fields = json.loads(meta)
    time, number = (re.sub("[^0-9]", "", str(fields.get(name)))[:20] for name in ("revision_time", "revision_id"))
    return int(time + number.zfill(20))


def _is_title_only(title: str | None, digest: str) -> bool:
    """Return whether the text with `digest` consists of `title` alone."""
    return bool(title) and digest == compute_article_digest(split_paragraphs(title or ""))


def preview_ingest(
    paths: Sequence[str], options: ReadOptions, settings: TokeniserSettings, document_count: int
) -> list[dict[str, Any]]:
    """Return a row for each of the first `document_count` paragraphs of each file, after checking its language."""
    report, limit = ReadReport(), max(document_count, _PREVIEW_PARAGRAPH_COUNT)
    incoming = CorpusReader(options, report, max_paragraphs_per_file=limit).read_paths(paths)
    rows_by_source: dict[str, Sequence[tuple[str | None, ...]]] = {}
    for source, group in groupby(incoming, lambda article: article.source):
        documents = ((article.key, article.title, text) for article in group for text in article.paragraphs)
        rows = list(islice(documents, limit))
        check_language(settings, [text for *_, text in rows], source)
        rows_by_source[source] = rows[:document_count]
    return [
        dict(zip(_PREVIEW_COLUMNS, (source, file_format, *row), strict=True))
        for source, file_format in report.format_by_source.items()
        for row in rows_by_source.get(source) or [(None, None, None)]
    ]
