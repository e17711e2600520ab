"""Concordances, collocations and trends, from exact counts of the stored tokens. None of them needs a map."""

import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from sdrindex.errors import QueryError, UnknownWordError, format_parameter
from sdrindex.query import corpus_stats, ngrams
from sdrindex.query.fields import format_field_names
from sdrindex.query.filters import group_articles
from sdrindex.query.snapshot import Snapshot, check_result_count
from sdrindex.store import articles, words

MAX_WIDTH = 10_000
DEFAULT_WINDOW, MAX_WINDOW = 5, 50
MAX_TREND_ROWS = 250_000
_MAX_TRIMMED_CHARACTERS = 20  # by which a context is shortened to end at a word boundary
_WORD = re.compile(r"[^\W_]+")
# The fast equivalent of `_WORD` and case folding, for ASCII text.
_ASCII_SORT_TABLE = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256)).lower()


class ConcordanceLine(NamedTuple):
    """One occurrence in its context. `left + match + right` is a substring of the stored paragraph."""

    left: str
    match: str
    right: str
    doc_id: int
    title: str | None
    key: str


class Collocate(NamedTuple):
    """A word that occurs near the query, with its logDice `score`."""

    word: str
    count: int  # type: ignore[assignment]  # `before` plus `after`
    score: float
    before: int
    after: int
    frequency: int  # its occurrences anywhere in the selected articles


class GroupFrequency(NamedTuple):
    """The frequency of one word or n-gram in one group of articles."""

    group: str | int | float | None
    word: str
    count: int  # type: ignore[assignment]
    per_million: float
    total: int  # the group's length in words, including stop words


class UseCounts(NamedTuple):
    """The occurrences of a word or n-gram, and the paragraphs and articles that have one."""

    uses: int
    paragraphs: int
    articles: int


def count_uses(snapshot: Snapshot, text: str, where: str | None, near: str | None) -> UseCounts:
    """Count the lines that `build_concordance` gives for `text`, `where` and `near`."""
    ngram, article_rows = ngrams.parse_ngram(snapshot, text), corpus_stats.select_article_rows(snapshot, where)
    parts = [np.empty(0, np.int64)]
    for batch in ngrams.find_exact_occurrences(snapshot, ngram, article_rows, None):
        parts.append(batch.doc_ids[batch.row_indices[_mask_near_word(snapshot, batch, len(ngram), near)]])
    doc_ids = np.unique(np.concatenate(parts))
    article_rows = corpus_stats.get_article_document_map(snapshot).row_by_doc_id[doc_ids]
    return UseCounts(sum(map(len, parts)), len(doc_ids), len(np.unique(article_rows)))


def _mask_near_word(
    snapshot: Snapshot, batch: ngrams.OccurrenceBatch, ngram_length: int, near: str | None
) -> np.ndarray:
    """Return a mask of the occurrences in `batch` with the word `near` within DEFAULT_WINDOW words; all for None."""
    mask = np.full(len(batch.starts), near is None)
    if near is not None:
        pattern, *others = ngrams.parse_ngram(snapshot, near)
        if others:
            raise QueryError(f"{format_parameter('near')} is one word, not {near[:80]!r}: give one")
        for _, is_inside, token_ids in _iterate_window_tokens(batch, ngram_length, DEFAULT_WINDOW):
            mask[is_inside] |= np.isin(token_ids, pattern.ids)
    return mask


def build_concordance(
    snapshot: Snapshot,
    text: str,
    topn: int | None,
    sort: str | None,
    width: int,
    where: str | None,
    near: str | None,
    progress: bool,
) -> list[ConcordanceLine]:
    """Return the first `topn` occurrences of the n-gram `text`, with `width` characters of context on each side.

    The lines are in corpus order, or sorted by the "left" or "right" context that `sort` names.
    """
    if topn is not None:
        check_result_count(topn, "lines")
    if sort not in (None, "left", "right"):
        raise QueryError(f"cannot sort by {str(sort)[:40]!r}: give left or right")
    if not 0 <= width <= MAX_WIDTH:
        raise QueryError(f"the width cannot be {width} characters: give 0 to {MAX_WIDTH:,}")

    def get_sort_key(line: ConcordanceLine) -> str:
        context, step = (line.left, -1) if sort == "left" else (line.right, 1)
        if context.isascii():
            return " ".join(context.encode().translate(_ASCII_SORT_TABLE).decode().split()[::step])
        return " ".join(_WORD.findall(context.casefold())[::step])

    lines = _generate_lines(snapshot, text, width, where, near, progress)
    if sort is None:
        return list(lines if topn is None else islice(lines, min(topn, 2**62)))
    return sorted(lines, key=get_sort_key) if topn is None else heapq.nsmallest(topn, lines, get_sort_key)


def _generate_lines(
    snapshot: Snapshot, query: str, width: int, where: str | None, near: str | None, progress: bool
) -> Iterator[ConcordanceLine]:
    """Yield a line for each occurrence of `query` in the articles that match `where`, in corpus order."""
    ngram, article_rows = ngrams.parse_ngram(snapshot, query), corpus_stats.select_article_rows(snapshot, where)
    article_map = corpus_stats.get_article_document_map(snapshot)
    locator, max_trim = ngrams.SpanLocator(snapshot.tokeniser, ngram), min(_MAX_TRIMMED_CHARACTERS, width)
    for batch in ngrams.find_occurrences(snapshot, ngram, article_rows, "concordance" if progress else None):
        rows, counts = np.unique(batch.row_indices, return_counts=True)
        doc_ids = batch.doc_ids[rows]
        article_ids = article_map.article_ids[np.unique(article_map.row_by_doc_id[doc_ids])]
        keys, titles, _ = articles.get_article_names(snapshot.connection, article_ids)
        names_by_id = dict(zip(article_ids.tolist(), zip(titles, keys, strict=True), strict=True))
        is_near = _mask_near_word(snapshot, batch, len(ngram), near).tolist()
        texts = articles.get_positioned_texts(snapshot.connection, doc_ids)
        documents = zip(texts, counts.tolist(), counts.cumsum().tolist(), strict=True)
        for (article_id, _, doc_id, text), count, end in sorted(documents):
            title, key = names_by_id[article_id]
            for start, stop in filter(None, compress(locator.find_spans(text, count), is_near[end - count : end])):
                left, right = start - width, stop + width
                left = (text.find(" ", left - 1, left + max_trim) + 1 or left) if left > 0 else 0
                if right < len(text) and (space_index := text.rfind(" ", right - max_trim, right + 1)) >= 0:
                    right = space_index
                yield ConcordanceLine(text[left:start], text[start:stop], text[stop:right], doc_id, title, key)


def find_collocates(
    snapshot: Snapshot, word: str, window: int, topn: int, where: str | None, stop_words: bool, progress: bool
) -> list[Collocate]:
    """Return the `topn` words with the highest logDice (Rychlý, 2008) within `window` words of the n-gram `word`."""
    check_result_count(topn, "collocates")
    if not 1 <= window <= MAX_WINDOW:
        raise QueryError(f"the window cannot be {window} words: give 1 to {MAX_WINDOW}")
    ngram, article_rows = ngrams.parse_ngram(snapshot, word), corpus_stats.select_article_rows(snapshot, where)
    reserved_count, occurrence_count = len(snapshot.tokeniser.reserved_tokens), 0
    window_counts = np.zeros((2, max(words.get_max_word_id(snapshot.connection) + 1, reserved_count)), np.int64)
    for batch in ngrams.find_exact_occurrences(snapshot, ngram, article_rows, "collocations" if progress else None):
        occurrence_count += len(batch.starts)
        for side, _, token_ids in _iterate_window_tokens(batch, len(ngram), window):
            np.add.at(window_counts[side], token_ids, 1)
    if not occurrence_count:
        scope = "the index" if where is None else "the chosen articles"
        raise UnknownWordError(f"{word[:80]!r} does not occur in {scope}: check its spelling")
    window_counts[:, : 1 if stop_words else reserved_count] = 0
    if len(ngram) == 1:
        window_counts[:, ngram[0].ids] = 0
    ids = np.flatnonzero(window_counts.any(axis=0))
    if where is None and not stop_words:
        frequencies = words.get_word_counts(snapshot.connection, ids)
    else:
        matrix = corpus_stats.get_article_term_counts(snapshot, progress).matrix
        frequencies = (np.bincount(article_rows, minlength=matrix.shape[0]).astype(np.int32) @ matrix)[ids]
    before, after = window_counts[:, ids]
    counts = before + after
    scores = 14 + np.log2(2 * counts / (occurrence_count + frequencies))
    return [
        Collocate(name, *(column[index].item() for column in (counts, scores, before, after, frequencies)))
        for index, name in corpus_stats.select_top_tokens(snapshot, ids, scores, topn)
    ]


def _iterate_window_tokens(
    batch: ngrams.OccurrenceBatch, ngram_length: int, window: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield, per distance up to `window`: the side (0 before, 1 after), a mask of occurrences, and their words' ids."""
    word_indices = np.flatnonzero(batch.tokens.indices != corpus_stats.PUNCTUATION_ID)
    token_ids, offsets = batch.tokens.indices[word_indices], np.searchsorted(word_indices, batch.tokens.indptr)
    first, last = np.searchsorted(word_indices, [batch.starts, batch.starts + ngram_length - 1])
    row_starts, row_stops = offsets[batch.row_indices], offsets[batch.row_indices + 1]
    for distance in range(1, window + 1):
        has_before, has_after = first - distance >= row_starts, last + distance < row_stops
        yield 0, has_before, token_ids[first[has_before] - distance]
        yield 1, has_after, token_ids[last[has_after] + distance]


def compute_trend(
    snapshot: Snapshot, queries: Sequence[str], by: str | None, where: str | None, progress: bool
) -> list[GroupFrequency]:
    """Count each n-gram of `queries` in each group that `by` makes of the articles matching `where`, zeros included."""
    article_map = corpus_stats.get_article_document_map(snapshot)
    if by is None:
        field_names = format_field_names(snapshot)
        raise QueryError(f"a trend needs groups: add {format_parameter('by')} with one of {field_names}")
    if not queries:
        raise QueryError("a trend needs a word: give one or more")
    ngram_by_query = {query.strip(): ngrams.parse_ngram(snapshot, query) for query in queries}
    groups = group_articles(snapshot, by, where)
    article_rows, group_count = article_map.get_rows(groups.article_ids), len(groups.names)
    if (row_count := group_count * len(ngram_by_query)) > MAX_TREND_ROWS:
        raise QueryError(f"a trend has at most {MAX_TREND_ROWS:,} rows, not {row_count:,}: use fewer words or groups")
    article_lengths = corpus_stats.get_article_lengths(snapshot, progress)[article_rows]
    totals = np.bincount(groups.group_indices, article_lengths, group_count).astype(np.int64)
    group_by_row = groups.get_group_indices(article_map.article_ids)
    counts = np.zeros((group_count, len(ngram_by_query)), np.int64)
    for column, ngram in enumerate(ngram_by_query.values()):
        for batch in ngrams.find_exact_occurrences(snapshot, ngram, article_rows, "trend" if progress else None):
            occurrence_rows = article_map.row_by_doc_id[batch.doc_ids[batch.row_indices]]
            counts[:, column] += np.bincount(group_by_row[occurrence_rows], minlength=group_count)
    return [
        GroupFrequency(group, query, count, 1e6 * count / max(total, 1), total)
        for group, total, group_counts in zip(groups.names, totals.tolist(), counts.tolist(), strict=True)
        for query, count in zip(ngram_by_query, group_counts, strict=True)
    ]
