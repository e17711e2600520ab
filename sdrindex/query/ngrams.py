"""Finding the occurrences of an n-gram: in the stored token ids, and as character spans of a document's text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import regex

from sdrindex.arrays import RaggedArray, compute_offsets
from sdrindex.errors import QueryError, format_call
from sdrindex.query import corpus_stats
from sdrindex.query.expressions import WILDCARD
from sdrindex.query.lookup import find_spelling_variants
from sdrindex.query.snapshot import Snapshot
from sdrindex.store import articles, postings, words
from sdrindex.store.tokens import load_token_ids
from sdrindex.text.tokeniser import BREAK, Tokeniser, compile_strip_pattern

MAX_NGRAM_LENGTH = 100
_CLITIC = re.compile(r"(?<=\w)['’]\w+")
_FOLLOWING_CLITIC = regex.compile(r".\w+")
_SIGIL = re.compile(r"(?<![\w&])[#@](?=\w)")
_CHUNK = re.compile(r"[^ \t\n\r\v\f]+")  # no token crosses these whitespace characters
_ALPHANUMERIC_CORE = regex.compile(r"[\p{L}\p{N}].*(?<=[\p{L}\p{N}\p{M}])", regex.DOTALL)
_GRAPHEME = regex.compile(r"\X")

type NgramPattern = list[TokenPattern]
type Span = tuple[int, int]  # start and stop, in characters
type _TokenSpan = tuple[str, int, int]


class TokenPattern(NamedTuple):
    """The tokens that match at one position of an n-gram."""

    token: str
    is_prefix: bool  # every token that starts with `token` matches
    ids: np.ndarray  # of the stored tokens that match
    clitic: str = ""  # must follow in the text, as in I'll and heart's; the tokeniser drops it
    sigil: str = ""  # must precede it in the text, as in #garden and @rose; the tokeniser drops it too
    variants: tuple[str, ...] = ()  # other spellings that match

    def matches(self, token: str) -> bool:
        """Return whether the string `token` matches, ignoring the clitic and the sigil."""
        return (token.startswith(self.token) if self.is_prefix else token == self.token) or token in self.variants


class OccurrenceBatch(NamedTuple):
    """The occurrences of an n-gram in one batch of articles."""

    doc_ids: np.ndarray  # of the documents that were scanned
    tokens: RaggedArray  # their token ids, one row per document
    starts: np.ndarray  # per occurrence: its index in `tokens.indices`
    row_indices: np.ndarray  # per occurrence: its row of `tokens`


def match_ngram(tokens: RaggedArray, ngram: Sequence[int | np.ndarray] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `tokens.indices`, and the row, of each occurrence of `ngram` within one row of `tokens`.

    Each element of `ngram` is a token id or an array of alternative ids. Occurrences may overlap.
    """

    def match_ids(token_ids: np.ndarray, expected: int | np.ndarray) -> np.ndarray:
        return np.asarray(token_ids == expected if np.size(expected) == 1 else np.isin(token_ids, expected))

    starts = np.flatnonzero(match_ids(tokens.indices[: max(len(tokens.indices) - len(ngram) + 1, 0)], ngram[0]))
    for offset in range(1, len(ngram)):
        if not len(starts := starts[match_ids(tokens.indices[starts + offset], ngram[offset])]):
            break
    row_indices = np.searchsorted(tokens.indptr, starts, side="right") - 1
    is_within_row = starts + len(ngram) <= tokens.indptr[row_indices + 1]
    return starts[is_within_row], row_indices[is_within_row]


def parse_ngram(snapshot: Snapshot, text: str) -> NgramPattern:
    """Tokenise `text` into a pattern, in which `word*` is a prefix and punctuation matches any punctuation."""
    snapshot.database.require_full_index(snapshot.connection, "study its text")
    tokeniser = snapshot.tokeniser
    parsed: list[tuple[str, bool]] = []  # (token, is_prefix)
    *wildcard_parts, tail = WILDCARD.split(text)
    for part in wildcard_parts:
        parsed += [(token, False) for token in tokeniser.tokenise(part, strip=False)[:-1]]
        parsed += [(token, True) for token in tokeniser.literal.tokenise(part, strip=False)[-1:]]
    tail_tokens, literals = tokeniser.tokenise(tail, strip=False), tokeniser.literal.tokenise(tail, strip=False)
    if len(literals) == len(tail_tokens):
        # Stemming is not idempotent, so a token that is already a stored stem is not stemmed again.
        for index, literal in enumerate(literals):
            if literal != tail_tokens[index] and words.find_word_row(snapshot.connection, literal):
                tail_tokens[index] = literal
    parsed += [(token, False) for token in tail_tokens]
    if parsed[-1:] == [(BREAK, False)]:
        parsed.pop()
    if not parsed:
        raise QueryError(f"{text[:80]!r} has no word in it: give a word or a sequence of words")
    if len(parsed) > MAX_NGRAM_LENGTH:
        raise QueryError(f"a sequence has at most {MAX_NGRAM_LENGTH} words: give fewer, or use {format_call('search')}")
    ngram = [_build_token_pattern(snapshot, token, is_prefix) for token, is_prefix in parsed]
    for clitic in _CLITIC.finditer(text):
        before, after = (tokeniser.tokenise(text[:stop], strip=False) for stop in clitic.span())
        if before == after and 0 <= (index := len(before) - 1) < len(ngram):
            ngram[index] = ngram[index]._replace(clitic=tokeniser.fold_text(clitic[0]))
    for sigil in () if tokeniser.settings.pretokenized else _SIGIL.finditer(text):
        if (index := len(tokeniser.tokenise(text[: sigil.start()], strip=False))) < len(ngram):
            ngram[index] = ngram[index]._replace(sigil=sigil[0])
    return ngram


def _build_token_pattern(snapshot: Snapshot, token: str, is_prefix: bool) -> TokenPattern:
    """Return the pattern for `token`, with the ids of the stored words and reserved tokens that match it."""
    connection = snapshot.connection
    variants = find_spelling_variants(snapshot, token)
    word_ids = words.get_word_ids(connection, [token, *variants])
    if is_prefix:
        variants.append(token)
        token = snapshot.tokeniser.fold_text(token) if token.endswith("ς") else token  # no longer a final sigma
        word_ids = np.concatenate([word_ids, words.get_ids_by_prefix(connection, token)])
    word_ids = np.unique(word_ids)
    pattern = TokenPattern(token, is_prefix, word_ids, variants=tuple(variants))
    reserved_ids = [id_ for id_, reserved in enumerate(snapshot.tokeniser.reserved_tokens) if pattern.matches(reserved)]
    return pattern._replace(ids=np.array([*reserved_ids, *word_ids[word_ids > 0]], np.uint32))


def find_occurrences(
    snapshot: Snapshot, ngram: NgramPattern, article_rows: np.ndarray, progress_title: str | None
) -> Iterator[OccurrenceBatch]:
    """Yield the occurrences of `ngram`, ignoring its clitics, in the articles `article_rows`, in order of ingest."""
    article_map = corpus_stats.get_article_document_map(snapshot)
    reserved_count = len(snapshot.tokeniser.reserved_tokens)
    # Only the documents with the rarest word are scanned. Stop words have no postings, so they narrow nothing.
    if posted_ids := [pattern.ids for pattern in ngram if (pattern.ids >= reserved_count).all()]:
        rarest_ids = min(posted_ids, key=lambda ids: int(words.get_word_counts(snapshot.connection, ids).sum()))
        doc_ids = postings.get_documents_with_words(snapshot.connection, rarest_ids)
        is_selected = np.isin(article_map.row_by_doc_id[doc_ids], article_rows)
        documents = corpus_stats.group_by_article(snapshot, doc_ids[is_selected])
    else:
        documents = article_map.documents.take_rows(article_rows)
    for batch in corpus_stats.iterate_article_batches(documents, progress_title):
        tokens = load_token_ids(snapshot.connection, batch.indices)
        yield OccurrenceBatch(batch.indices, tokens, *match_ngram(tokens, [pattern.ids for pattern in ngram]))


def find_ngram_doc_ids(snapshot: Snapshot, ngram: NgramPattern) -> np.ndarray:
    """Return one doc id per occurrence of `ngram` in the whole corpus, ignoring its clitics."""
    batches = find_occurrences(snapshot, ngram, corpus_stats.select_article_rows(snapshot, None), None)
    return np.concatenate([np.empty(0, np.int64), *(batch.doc_ids[batch.row_indices] for batch in batches)])


def find_exact_occurrences(
    snapshot: Snapshot, ngram: NgramPattern, article_rows: np.ndarray, progress_title: str | None
) -> Iterator[OccurrenceBatch]:
    """Yield the results of `find_occurrences` whose text also has the affixes of `ngram`: "I" does not match "I'll"."""
    locator = SpanLocator(snapshot.tokeniser, ngram)
    for batch in find_occurrences(snapshot, ngram, article_rows, progress_title):
        if locator.has_affixes:
            rows, counts = np.unique(batch.row_indices, return_counts=True)
            keep = np.zeros(len(batch.starts), bool)
            texts = articles.get_positioned_texts(snapshot.connection, batch.doc_ids[rows])
            for (*_, text), start, count in zip(texts, compute_offsets(counts)[:-1], counts.tolist(), strict=True):
                for index, span in enumerate(locator.find_spans(text, count)[:count], start):
                    keep[index] = span is not None
            batch = batch._replace(starts=batch.starts[keep], row_indices=batch.row_indices[keep])
        yield batch


class SpanLocator:
    """Finds the character spans of one n-gram in many documents, whose stored tokens have no offsets."""

    def __init__(self, tokeniser: Tokeniser, ngram: NgramPattern) -> None:
        self._tokeniser, self._ngram = tokeniser, ngram
        self.has_affixes = any(pattern.clitic or pattern.sigil for pattern in ngram)
        self._strip_patterns = [compile_strip_pattern(pattern) for pattern in tokeniser.settings.strip]
        first, *others = (re.escape(pattern.token.lower()) for pattern in ngram if pattern.token != BREAK)
        allows_suffix = tokeniser.settings.tokens == "stems" or any(pattern.is_prefix for pattern in ngram)
        end = r"[^\W_]*+" if allows_suffix else r"(?![^\W_])"
        # A regex that starts with a literal is searched for much faster than one that starts with a lookbehind.
        prefilter = rf"{first}(?<![^\W_]{first}){end}" + "".join(rf"[\W_]++{word}{end}" for word in others)
        self._is_ascii = prefilter.isascii()
        self._prefilter: re.Pattern[Any] = re.compile(prefilter.encode() if self._is_ascii else prefilter)
        self._tokens_by_chunk: dict[str, list[_TokenSpan]] = {}
        self._spans_by_window: dict[str, list[Span]] = {}

    def find_spans(self, text: str, count: int) -> Sequence[Span | None]:
        """Return the span in `text` of each of its `count` token-level occurrences; None for one lacking an affix."""
        for pattern in self._strip_patterns:
            text = pattern.sub(lambda match: " " * len(match[0]), text)
        spans = self._find_by_prefilter(text := self._tokeniser.mask_markup(text), count)
        return [self._extend_over_affixes(text, *span) for span in spans] if self.has_affixes else spans

    def _find_by_prefilter(self, text: str, count: int) -> list[Span]:
        """Tokenise only around the regex's matches in `text`, or all of it unless those give `count` spans."""
        # One curly quote makes a string several times slower to lower-case and to search than bytes are.
        lowered = text.encode("ascii", "replace").lower() if self._is_ascii else text.lower()
        spans, stop = [], 0
        for match in self._prefilter.finditer(lowered) if len(lowered) == len(text) else ():
            if match.start() < stop:
                continue
            start, stop = text.rfind(" ", 0, match.start()) + 1, text.find(" ", match.end())
            if stop < 0:
                stop = len(text)
            if (window := text[start:stop]) not in self._spans_by_window:
                self._spans_by_window[window] = self._find_by_tokenising(window)
            spans += [(start + begin, start + end) for begin, end in self._spans_by_window[window]]
            # Every span is a true occurrence, so `count` of them prove that no unusual spelling was missed.
            if len(spans) == count:
                return spans
        return self._find_by_tokenising(text)

    def _extend_over_affixes(self, text: str, start: int, stop: int) -> Span | None:
        """Return the span `start:stop` with its sigil and clitic, or None if `text` lacks one of the affixes."""
        fold = self._tokeniser.fold_text
        if self._ngram[0].sigil:
            start -= 1
            if start < 0 or not _SIGIL.match(text, start) or text.startswith("_", stop):  # page#top, #garden_party
                return None
        if clitic := self._ngram[-1].clitic:
            if not (following := _FOLLOWING_CLITIC.match(text, stop)) or fold(following[0]).rstrip("_") != clitic:
                return None
            stop += len(following[0].rstrip("_"))
        inside = fold(text[start:stop])
        has_sigils = all(pattern.sigil + pattern.token[:1] in inside for pattern in self._ngram if pattern.sigil)
        return (start, stop) if has_sigils and all(pattern.clitic in inside for pattern in self._ngram) else None

    def _find_by_tokenising(self, text: str) -> list[Span]:
        """Tokenise all of `text`, and return the spans of the n-gram without its clitics."""
        tokens: list[_TokenSpan] = []
        for chunk in _CHUNK.finditer(text):
            if chunk[0] not in self._tokens_by_chunk:
                self._tokens_by_chunk[chunk[0]] = self._align_tokens(chunk[0])
            for token, start, stop in self._tokens_by_chunk[chunk[0]]:
                if token != BREAK or (tokens and tokens[-1][0] != BREAK):
                    tokens.append((token, chunk.start() + start, chunk.start() + stop))
        starts: Sequence[int] = range(len(tokens) - len(self._ngram) + 1)
        for offset, pattern in enumerate(self._ngram):
            starts = [start for start in starts if pattern.matches(tokens[start + offset][0])]
        return [(tokens[start][1], tokens[start + len(self._ngram) - 1][2]) for start in starts]

    def _align_tokens(self, chunk: str) -> list[_TokenSpan]:
        """Return (token, start, stop) per token of the whitespace-free `chunk`; one not found in it spans the rest."""
        # Punctuation makes a token only after a word, hence the dummy word.
        tokens = spellings = self._tokeniser.tokenise(f"x {chunk}", strip=False)[1:]
        if self._tokeniser.settings.tokens == "stems":
            unstemmed = self._tokeniser.literal.tokenise(f"x {chunk}", strip=False)[1:]
            spellings = unstemmed if len(unstemmed) == len(tokens) else tokens
        graphemes = list(chunk) if chunk.isascii() else _GRAPHEME.findall(chunk)
        folded_graphemes = [self._tokeniser.fold_text(grapheme) for grapheme in graphemes]
        offsets = list(accumulate(map(len, graphemes), initial=0))
        grapheme_indices = [index for index, folded in enumerate(folded_graphemes) for _ in folded]
        folded_chunk, cursor, spans = "".join(folded_graphemes), 0, []
        for token, spelling in zip(tokens, spellings, strict=True):
            spelling = self._tokeniser.fold_text(spelling)
            if spelling not in folded_chunk:
                spelling = spelling.rstrip(".")  # "u.s" is stored as "u.s."
            if spelling and (start := folded_chunk.find(spelling, cursor)) >= 0:
                cursor = start + len(spelling)
                spans.append((token, offsets[grapheme_indices[start]], offsets[grapheme_indices[cursor - 1] + 1]))
            else:
                rest_start = offsets[grapheme_indices[cursor - 1] + 1] if cursor else 0
                core = token and _ALPHANUMERIC_CORE.search(chunk, rest_start)
                spans.append((token, core.start(), core.end()) if core else (token, 0, len(chunk)))
        return spans
