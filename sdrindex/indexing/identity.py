"""Matching records that have no id with stored articles, by their content. docs/inputs.md states the rule."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import count, groupby, islice
from sqlite3 import Connection
from statistics import median_low

from xxhash import xxh3_128_hexdigest

from sdrindex.readers.article import Article
from sdrindex.readers.values import parse_date, parse_serial_date
from sdrindex.store import articles
from sdrindex.store.articles import ArticleRow
from sdrindex.store.spill import SpillingDict

GENERATED_KEY = re.compile(r"([0-9a-f]{32})-([1-9][0-9]{0,9})")  # a record's hash and occurrence number
_HASH_KEY = re.compile(r"[0-9a-f]{32}(?:-[1-9][0-9]{0,9})?")  # formats 1 and 2 have no occurrence number
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:[.,][0-9]{1,30})?(?:[eE][-+][0-9]{1,3})?")
_RATIO = re.compile(r"[0-9]{5,40}(?:/[1-9][0-9]{0,40})?")  # a normalised number that may be a date
_DATE_OR_SERIAL = re.compile(r"(?:\d\D{0,5}){6}")
_MIN_DISTINCTIVE_CHARACTERS = 16  # a shorter text, such as "thanks", recurs by chance
_MIN_RELIABLE_CHARACTERS = 32  # a pair of texts this long shows which fields change between exports
_MIN_SHARED_TEXTS = 3  # these three are the least evidence that two sources overlap
_MIN_SHARED_CHARACTERS = 50
_MIN_SEQUENCE_LENGTH = 10
_FIELD_CACHE_SIZE = 40_000  # the records of a window, and their stored rows
_VALUE_CACHE_SIZE = 1 << 14
_DATE_SAMPLE_SIZE = 20  # records of a window, and as many rows, in which date fields are looked for
_SPACE = re.compile("[\xa0\u2000-\u200a\u202f]")
_ASCII_PUNCTUATION = str.maketrans(dict(zip("‘’“”–—…", [*"''\"\"--", "..."], strict=True)))
_MAX_UNWRITTEN_ROWS = 200_000  # bounds the memory of the first pass of a sync

type ArticleBatch = list[tuple[Article, str]]  # articles with their digests
type Fields = frozenset[tuple[str, str]]


def normalise_fields(title: str | None, url: str | None, meta: str | None) -> Fields:
    """Return (name, value) of each non-empty field, in a form that re-saving a file in another format preserves."""
    pairs = [
        _normalise_field(name, json.dumps(value, sort_keys=True) if type(value) in (dict, list) else value)
        for name, value in json.loads(meta or "{}").items()
    ]
    if title or url:
        pairs += [_normalise_field("title", title, ""), _normalise_field("url", url, "")]
    return frozenset(filter(None, pairs))


@lru_cache(_VALUE_CACHE_SIZE, typed=True)
def _normalise_field(name: str, value: object, prefix: str = ".") -> tuple[str, str] | None:
    """Return `prefix` + `name` and the scalar `value` as text, or None if it is empty. 7, 7.0 and "7" give one text."""
    text = "" if value is None else " ".join(unicodedata.normalize("NFC", str(value)).split())
    if type(value) is not int and _NUMBER.fullmatch(text):
        text = "{}/{}".format(*Decimal(text.replace(",", ".")).as_integer_ratio()).removesuffix("/1")
    elif text.lower() in ("true", "false"):
        text = text.lower()
    return None if text in ("", "NA", "NaN") else (prefix + name.strip().casefold(), text)


def compute_article_digest(paragraphs: Iterable[str]) -> str:
    """Return the 128-bit hash of `paragraphs`, in hexadecimal, as stored in `articles.digest`."""
    return xxh3_128_hexdigest("\n".join(paragraphs).encode())


def _list_respelt_digests(paragraphs: list[str]) -> list[str]:
    """Return the digests that `paragraphs` may have had before a program changed their accents, spaces or quotes."""
    if (text := "\n".join(paragraphs)).isascii():
        return []
    spaced = _SPACE.sub(" ", text)
    texts = dict.fromkeys((text, spaced, spaced.translate(_ASCII_PUNCTUATION)))
    forms = dict.fromkeys(unicodedata.normalize(form, item) for item in texts for form in ("NFC", "NFD"))
    return [compute_article_digest([form]) for form in forms if form != text]


def _parse_field_date(value: str) -> str | None:
    """Return the normalised `value` as an ISO date if it is one in any spelling, a spreadsheet's day count included."""
    if _RATIO.fullmatch(value):
        return parse_serial_date(float(Fraction(value)))
    return None if value.isdecimal() else parse_date(value, True) or parse_date(value, False)


def _detect_date_fields(sample: Sequence[Article | ArticleRow]) -> frozenset[str]:
    """Return the normalised names of the fields whose values in `sample` are mostly dates."""
    balances = Counter[str]()
    for item in sample:
        for name, value in normalise_fields(item.title, item.url, item.meta):
            balances[name] += 1 if _parse_field_date(value) else -1
    return frozenset(+balances)


@dataclass(slots=True, eq=False)
class _Record:
    """An incoming or stored record, reduced to what matching compares. An incoming one's key is its bare hash."""

    key: str
    digest: str
    fields: Fields
    date_names: frozenset[str]  # the fields that hold dates in its window
    character_count: int = 0  # 0 for a stored record

    def get_content(self) -> tuple[str, Fields]:
        """Return what two equal records share."""
        return self.digest, self.fields

    def get_dated_content(self) -> tuple[str, frozenset[Hashable]]:
        """Return the digest, and the numbers in each date, or other field with six digits or more, as serials have.

        The numbers are sorted, since 3/4/2024 may have the day or the month first.
        """
        values = (
            (name, (name in self.date_names and _parse_field_date(value)) or value) for name, value in self.fields
        )
        dated = ((name, re.findall("[1-9][0-9]*", value)) for name, value in values if _DATE_OR_SERIAL.search(value))
        return self.digest, frozenset((name, *sorted(numbers)) for name, numbers in dated)

    def is_distinctive(self) -> bool:
        """Return whether an equal record in an unrelated source is a copy rather than a coincidence."""
        return self.character_count >= _MIN_DISTINCTIVE_CHARACTERS or bool(self.get_dated_content()[1])


@dataclass
class _Overlap:
    """The relation between a window of incoming records and the unmatched `rows` of one stored source."""

    rows: list[_Record]  # those with a text of the window, by article id
    unique_pairs: list[tuple[_Record, _Record]]  # (record, row) for each text that occurs once on both sides
    is_contained: bool  # whether the window has every text of the source, at least as often
    is_reexport: bool  # most of the texts are shared, so any field may have changed
    has_same_texts: Callable[[], bool]  # weaker evidence of a re-export, which a series of daily files may also give
    is_copy: bool  # a re-export, or else the same records, which may be extended or truncated


@dataclass
class _InputState:
    """What is known about the current input: a file, a call of `Index.add`, or an index that is merged."""

    loaded_digests: set[int] = field(default_factory=set)  # their first 64 bits
    rows_by_digest: dict[str, dict[str, ArticleRow]] = field(default_factory=dict)  # the unmatched rows, by key
    matched_keys: set[str] = field(default_factory=set)
    matched_count_by_source: Counter[str] = field(default_factory=Counter)
    overlapping_sources: set[tuple[str, str]] = field(default_factory=set)  # (incoming source, stored source)


class RecordMatcher:
    """Gives each record without an id the key of its stored article, or a new key.

    A stored article matches at most one record of an input, so equal records within an input are separate articles.
    """

    def __init__(self, collection: str, restores_repeats: bool) -> None:
        """`restores_repeats` adds the equal records that formats 1 and 2 stored once, even if nothing else is new."""
        self._collection, self._restores_repeats = collection, restores_repeats
        self._input = _InputState()
        self._last_number_by_hash = SpillingDict()
        self._unwritten_rows: dict[str, dict[str, ArticleRow]] = {}  # by digest, then by key
        self._unwritten_count_by_source: Counter[str] = Counter()
        self._provisional_ids = count(2**62)  # they order the new rows after the stored ones
        self.normalise_fields = lru_cache(_FIELD_CACHE_SIZE)(normalise_fields)
        self.collapsed_count = 0  # records that were not restored
        self.same_text_count = 0  # new records with the distinctive text of an unmatched article

    def assign_keys(self, connection: Connection, batch: ArticleBatch, earlier_batches_written: bool) -> None:
        """Replace the hash in `key` of each article of `batch` that has no id with the key to store it under."""
        if earlier_batches_written or len(self._unwritten_rows) > _MAX_UNWRITTEN_ROWS:
            self._unwritten_rows, self._unwritten_count_by_source = {}, Counter()
        windows: defaultdict[str, ArticleBatch] = defaultdict(list)
        for article, digest in batch:
            if article.starts_input:
                while windows:
                    self._assign_window_keys(connection, windows.pop(next(iter(windows))))
                self._input = _InputState()
            if article.key_is_hash:
                windows[article.source].append((article, digest))
        for window in windows.values():
            self._assign_window_keys(connection, window)

    def _assign_window_keys(self, connection: Connection, window: ArticleBatch) -> None:
        """Assign the keys of `window`, whose records have one source."""
        state, source = self._input, window[0][0].source
        row_by_key = self._add_candidates(window, self._load_rows_by_text(connection, window))
        keys = _match_verbatim(window, row_by_key.values())
        if not all(keys) and (reparsed_rows := self._load_reparsed_rows(connection, window)):
            row_by_key = self._add_candidates(window, reparsed_rows)
            keys = _match_verbatim(window, row_by_key.values())
        if row_by_key and not all(keys):
            keys = self._match_window(connection, window, row_by_key.values())
        else:
            state.overlapping_sources.update([(source, source)] if row_by_key else [])
        for row in map(row_by_key.__getitem__, filter(None, set(keys))):
            del state.rows_by_digest[row.digest][row.key]
            state.matched_keys.add(row.key)
            state.matched_count_by_source[row.source] += 1
        is_newer_export = not all(
            key and self._has_equal_fields(article, row_by_key[key])
            for (article, _), key in zip(window, keys, strict=True)
        )
        for (article, digest), key in zip(window, keys, strict=True):
            if key is None:
                hash_prefix = int(article.key[:16], 16)
                self._last_number_by_hash[hash_prefix] = number = self._last_number_by_hash[hash_prefix] + 1
                article.key, article_id = f"{article.key}-{number}", next(self._provisional_ids)
                if state.rows_by_digest.get(digest):
                    self.same_text_count += sum(map(len, article.paragraphs)) >= _MIN_RELIABLE_CHARACTERS
            else:
                article.key, article_id, old_source = key, row_by_key[key].id, row_by_key[key].source
                # This keeps the records of an export in one source, with which the next export is compared.
                article.takes_source = is_newer_export and (source, old_source) in state.overlapping_sources
                if not article.takes_source:
                    continue
                self._unwritten_count_by_source[old_source] -= 1
                state.matched_count_by_source[old_source] -= 1
                state.matched_count_by_source[source] += 1
            self._unwritten_count_by_source[source] += 1
            row = ArticleRow(article_id, article.key, source, article.title, article.url, article.meta, digest)
            self._unwritten_rows.setdefault(digest, {})[row.key] = row

    def _has_equal_fields(self, article: Article, row: ArticleRow) -> bool:
        """Return whether `article` and `row` have equal titles, URLs and fields, once normalised."""
        new, old = (article.title, article.url, article.meta), (row.title, row.url, row.meta)
        return new == old or self.normalise_fields(*new) == self.normalise_fields(*old)

    def _add_candidates(self, window: ArticleBatch, rows: list[ArticleRow]) -> dict[str, ArticleRow]:
        """Add `rows` to the input's candidates. Return the unmatched ones with a text of `window`, by article id."""
        state = self._input
        for row in rows:
            if _HASH_KEY.fullmatch(row.key):
                state.rows_by_digest.setdefault(row.digest, {})[row.key] = row
        digests = state.rows_by_digest.keys() & {digest for _, digest in window}
        candidates = sorted(row for digest in digests for row in state.rows_by_digest[digest].values())
        return {row.key: row for row in candidates if row.key not in state.matched_keys}

    def _load_rows_by_text(self, connection: Connection, window: ArticleBatch) -> list[ArticleRow]:
        """Return the rows with each text of `window` that is new to this input, or else with a respelling of it."""
        loaded = self._input.loaded_digests
        article_by_digest = {digest: article for article, digest in window if int(digest[:16], 16) not in loaded}
        loaded.update(int(digest[:16], 16) for digest in article_by_digest)
        rows = self._find_rows_by_digest(connection, article_by_digest)
        stored_digests = {row.digest for row in rows}
        digest_by_respelling = {
            respelling: digest
            for digest, article in article_by_digest.items()
            if digest not in stored_digests
            for respelling in _list_respelt_digests(article.paragraphs)
            if int(respelling[:16], 16) not in loaded  # those rows belong to this input's records with that spelling
        }
        respelt_rows = self._find_rows_by_digest(connection, digest_by_respelling)
        return rows + [row._replace(digest=digest_by_respelling[row.digest]) for row in respelt_rows]

    def _find_rows_by_digest(self, connection: Connection, digests: Collection[str]) -> list[ArticleRow]:
        """Return the stored and the unwritten rows that have one of `digests`."""
        unwritten = [
            row for digest in self._unwritten_rows.keys() & digests for row in self._unwritten_rows[digest].values()
        ]
        return articles.get_hashed_articles_by_digest(connection, self._collection, list(digests)) + unwritten

    def _load_reparsed_rows(self, connection: Connection, window: ArticleBatch) -> list[ArticleRow]:
        """Note the last occurrence number of each new hash of `window`, and return its rows that have another text."""
        last_numbers, rows = self._last_number_by_hash, []
        pair_by_hash = {pair[0].key: pair for pair in window if int(pair[0].key[:16], 16) not in last_numbers}
        for key in pair_by_hash:
            last_numbers[int(key[:16], 16)] = 0
        for row in articles.get_articles_by_hash(connection, self._collection, list(pair_by_hash)):
            if _HASH_KEY.fullmatch(row.key):
                hash_prefix, (article, digest) = int(row.key[:16], 16), pair_by_hash[row.key[:32]]
                last_numbers[hash_prefix] = max(last_numbers[hash_prefix], int(row.key[33:] or 0))
                if row.digest != digest:  # the same record, parsed with other options or by another version
                    rows.append(row._replace(title=article.title, url=article.url, meta=article.meta, digest=digest))
        return rows

    def _match_window(
        self, connection: Connection, window: ArticleBatch, rows: Collection[ArticleRow]
    ) -> list[str | None]:
        """Return for each record of `window` the key of the one of `rows` that it is, or None if it is new."""
        state, source, normalise = self._input, window[0][0].source, self.normalise_fields
        first_articles = [item for item, _ in window[:_DATE_SAMPLE_SIZE]]
        date_names = _detect_date_fields([*first_articles, *islice(rows, _DATE_SAMPLE_SIZE)])
        records = [
            _Record(
                item.key, digest, normalise(item.title, item.url, item.meta), date_names, sum(map(len, item.paragraphs))
            )
            for item, digest in window
        ]
        rows_by_source: defaultdict[str, list[_Record]] = defaultdict(list)
        for row in rows:
            fields = normalise(row.title, row.url, row.meta)
            rows_by_source[row.source].append(_Record(row.key, row.digest, fields, date_names))
        comparer, overlaps = _WindowComparer(records), {}
        for name, stored in rows_by_source.items():
            known_count, unwritten_count = (
                len(stored) + state.matched_count_by_source[name],
                self._unwritten_count_by_source[name],
            )
            limit = 2 * known_count + 1 + abs(unwritten_count)  # a larger count would decide nothing
            unshared_count = (
                articles.count_hashed_articles(connection, self._collection, name, limit)
                + unwritten_count
                - known_count
            )
            overlaps[name] = overlap = comparer.compare_source(stored, unshared_count, name == source)
            if overlap.is_copy:
                state.overlapping_sources.add((source, name))
        ranked = sorted(overlaps, key=lambda name: (name != source, -len(overlaps[name].unique_pairs)))
        overlapping_rows = [
            row for name in ranked if (source, name) in state.overlapping_sources for row in overlaps[name].rows
        ]
        matches = _match_records(records, [overlaps[name] for name in ranked], overlapping_rows)
        if not self._restores_repeats and len(matches) < len(records):
            legacy_rows = {row.key: row for stored in rows_by_source.values() for row in stored if len(row.key) == 32}
            legacy_by_content = {row.get_content(): row for row in legacy_rows.values()}
            unmatched = [record for record in records if record not in matches]
            if all(record.get_content() in legacy_by_content for record in unmatched):
                matches |= {record: legacy_by_content[record.get_content()] for record in unmatched}
                self.collapsed_count += len(records) - len(set(matches.values()))
        return [matches[record].key if record in matches else None for record in records]


def _match_verbatim(window: ArticleBatch, rows: Iterable[ArticleRow]) -> list[str | None]:
    """Return for each record of `window` the key of an identical row from its own source: the same input again."""
    pop_row = _index_by_value(list(rows), lambda row: (row.source, row.digest, row.title, row.url, row.meta))
    matches = (pop_row((item.source, digest, item.title, item.url, item.meta)) for item, digest in window)
    return [row.key if row else None for row in matches]


def _index_by_value[T](items: list[T], get_value: Callable[[T], Hashable]) -> Callable[[Hashable], T | None]:
    """Return a function that takes out the first of `items` with a value, if one is left.

    Equal items form a linked list of indices, since a queue for each value would keep the garbage collector busy.
    """
    first_index_by_value, next_indices = dict[Hashable, int](), [-1] * len(items)
    for index in reversed(range(len(items))):
        next_indices[index] = first_index_by_value.get(value := get_value(items[index]), -1)
        first_index_by_value[value] = index

    def pop_item(value: Hashable) -> T | None:
        if (index := first_index_by_value.get(value, -1)) < 0:
            return None
        first_index_by_value[value] = next_indices[index]
        return items[index]

    return pop_item


class _WindowComparer:
    """Measures the overlap of the incoming `records` with each stored source, in time linear in its shared rows."""

    def __init__(self, records: list[_Record]) -> None:
        self._records = records
        self._text_counts = Counter(record.digest for record in records)
        self._index_by_digest = {record.digest: index for index, record in enumerate(records)}
        self._character_count = sum(record.character_count for record in records)

    @cached_property
    def _content_counts(self) -> Counter[tuple[str, Fields]]:
        return Counter(map(_Record.get_content, self._records))

    def compare_source(self, rows: list[_Record], unshared_count: int, is_same_source: bool) -> _Overlap:
        """Compare with a source that has `rows`, and at least `unshared_count` articles with other texts."""
        records, text_counts = self._records, Counter(row.digest for row in rows)
        unique_rows = [row for row in rows if text_counts[row.digest] == self._text_counts[row.digest] == 1]
        indices = [self._index_by_digest[row.digest] for row in unique_rows]
        pairs = [(records[index], row) for index, row in zip(indices, unique_rows, strict=True)]
        runs = groupby(index - position for position, index in enumerate(indices))
        is_reexport = (
            len(pairs) >= _MIN_SHARED_TEXTS
            and sum(record.character_count for record, _ in pairs) >= _MIN_SHARED_CHARACTERS
            and (
                2 * len(pairs) > min(len(self._text_counts), len(text_counts) + unshared_count)
                or any(len(list(run)) >= _MIN_SEQUENCE_LENGTH for _, run in runs)
            )
        )
        is_contained = unshared_count <= 0 and all(self._text_counts[key] >= n for key, n in text_counts.items())
        has_equal_texts = is_contained and len(rows) == len(records)
        length = min(len(rows), len(records))

        def has_common_end(get_value: Callable[[_Record], Hashable]) -> bool:
            """Return whether one side starts or ends with the other, which must have enough text to be no accident."""
            return (is_contained or length == len(records)) and any(
                all(get_value(a) == get_value(b) for a, b in zip(records[part], rows[part], strict=True))
                and sum(record.character_count for record in records[part]) >= _MIN_SHARED_CHARACTERS
                for part in (slice(length), slice(-length, None))
            )

        def has_same_texts() -> bool:
            return (is_same_source and has_equal_texts) or (
                has_common_end(_Record.get_dated_content)
                and (
                    (len(text_counts) >= _MIN_SHARED_TEXTS and length >= _MIN_SEQUENCE_LENGTH)
                    or len({row.get_dated_content()[1] for row in rows}) >= _MIN_SHARED_TEXTS
                )
            )

        if is_reexport:
            return _Overlap(rows, pairs, is_contained, is_reexport, has_same_texts, is_copy=True)
        content_counts = Counter(map(_Record.get_content, rows))
        shared_counts = {content: min(n, self._content_counts[content]) for content, n in content_counts.items()}
        shared_characters = sum(
            n * records[self._index_by_digest[digest]].character_count for (digest, _), n in shared_counts.items()
        )
        has_all_rows = is_contained and sum(shared_counts.values()) == len(rows)
        has_same_records = (
            (has_all_rows and (is_same_source or has_equal_texts))
            or (is_same_source and 2 * shared_characters > self._character_count)
            or has_common_end(_Record.get_content)
        )
        return _Overlap(rows, pairs, is_contained, is_reexport, has_same_texts, has_same_records)


def _match_records(
    records: list[_Record], overlaps: list[_Overlap], overlapping_rows: list[_Record]
) -> dict[_Record, _Record]:
    """Return {record: stored row}, one to one, trying the strongest evidence first and `overlaps` in order."""
    matches: dict[_Record, _Record] = {}

    def match_by(get_value: Callable[[_Record], Hashable], subset: Iterable[_Record], rows: Iterable[_Record]) -> None:
        """Match the unmatched records of `subset` with unmatched `rows` of equal value, in order."""
        if len(matches) == len(records):
            return
        matched_rows = set(matches.values())
        pop_row = _index_by_value([row for row in rows if row not in matched_rows], get_value)
        for record in subset:
            if record not in matches and (row := pop_row(get_value(record))):
                matches[record] = row

    def select_rows(predicate: Callable[[_Overlap], object]) -> list[_Record]:
        return [row for overlap in overlaps if predicate(overlap) for row in overlap.rows]

    match_by(_Record.get_content, records, overlapping_rows)
    if len(matches) == len(records):
        return matches
    all_rows, distinctive = select_rows(bool), list(filter(_Record.is_distinctive, records))
    # An input that is wholly stored is the same input again, even if no one source shows that.
    is_stored = (
        distinctive
        and not overlapping_rows
        and Counter(map(_Record.get_content, records)) <= Counter(map(_Record.get_content, all_rows))
    )
    match_by(_Record.get_content, records if is_stored else distinctive, all_rows)
    # A key keeps the hash of the record that was stored first, which an older export still has.
    match_by(lambda record: record.key[:32], records, overlapping_rows)
    match_by(lambda record: record.key[:32], distinctive, all_rows)
    if pairs := [pair for overlap in overlaps if overlap.is_reexport for pair in overlap.unique_pairs]:
        # Once the export's period has moved on, "thanks" from another user on another day is another record.
        min_characters = min(_MIN_RELIABLE_CHARACTERS, median_low(record.character_count for record, _ in pairs))
        reliable_pairs = [(record, row) for record, row in pairs if record.character_count >= min_characters]
        changing_names = {name for record, row in reliable_pairs for name, _ in record.fields ^ row.fields}

        def get_stable_content(record: _Record) -> tuple[str, Fields]:
            return record.digest, frozenset(pair for pair in record.fields if pair[0] not in changing_names)

        related_rows = select_rows(
            lambda overlap: (
                overlap.is_reexport
                or any(record.character_count >= min_characters for record, _ in overlap.unique_pairs)
            )
        )
        match_by(_Record.get_content, records, related_rows)
        match_by(get_stable_content, records, related_rows)
        match_by(
            lambda record: record.digest, records, select_rows(lambda item: item.is_reexport and item.is_contained)
        )
        match_by(_Record.get_dated_content, (record for record, _ in pairs if record.is_distinctive()), related_rows)
    if len(matches) < len(records):
        match_by(_Record.get_dated_content, records, select_rows(lambda overlap: overlap.has_same_texts()))
    return matches


def number_legacy_keys(connection: Connection, collection: str, batch: ArticleBatch) -> None:
    """Give each merged article whose key is a bare hash, from format 1 or 2, the key of its stored first occurrence.

    Such a key may also be a record's own id, so it stays unless the stored article has the same text or source.
    """
    pairs = [pair for pair in batch if len(pair[0].key) == 32 and _HASH_KEY.fullmatch(pair[0].key)]
    keys = [article.key + suffix for article, _ in pairs for suffix in ("", "-1")]
    rows, batch_keys = articles.get_articles_by_key(connection, collection, keys), {item.key for item, _ in batch}
    for article, digest in pairs:
        row = rows.get(f"{article.key}-1")
        is_same_record = row and (row.digest == digest or row.source == article.source)
        if row and is_same_record and article.key not in rows and row.key not in batch_keys:
            article.key, article.key_is_hash = row.key, True


def list_id_spellings(key: str) -> Sequence[str]:
    """Return the other ways in which a spreadsheet writes the integer id `key`: "7" and "7.0" give each other."""
    if not (match := re.fullmatch(r"(-?[0-9]+)(?:[.,]00?)?", key)):
        return ()
    return [spelling for spelling in (match[1], f"{match[1]}.0") if spelling != key]
