"""Search hits, with the spans that match the query and a snippet around the best of them."""

import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from sdrindex.query.retrieval import QuotedPhrase, SearchTerm, is_prefix_token
from sdrindex.query.snapshot import Snapshot
from sdrindex.store import articles
from sdrindex.text.tokeniser import ENTITY_PADDING, Tokeniser

SNIPPET_LENGTH = 110  # characters
_CHUNK = re.compile(r"\S+")
_PLAIN_WORD = re.compile(r"[A-Za-z]+[.,;:]?")
_ALPHANUMERIC_CORE = re.compile(r"\w(?:.*\w)?")
_SUFFIX = re.compile(r"[a-z]+")
_REPEAT_WEIGHT = 0.01  # of a match whose term is already in the snippet
_QUOTED_PHRASE_WEIGHT = 1e6  # outranks any words


class TermMatch(NamedTuple):
    """An occurrence of a query term at the character offsets `start:end`."""

    start: int
    end: int
    term: str
    weight: float


class Highlighter:
    """Finds a query's terms and quoted phrases in texts, by tokenising one whitespace-delimited chunk at a time."""

    def __init__(self, tokeniser: Tokeniser, terms: list[SearchTerm], phrases: list[QuotedPhrase]) -> None:
        self._stem, self._mask_markup, self._phrases = tokeniser.stem, tokeniser.mask_markup, phrases
        self._prefix_tokens = {token for phrase in phrases for token in phrase if is_prefix_token(tokeniser, token)}
        self._term_by_word = {inflection.word: term for term in terms for inflection in term.inflections}
        self._title_terms = {term.stem: term for term in terms if len(term.title_article_ids)}
        self._prefixes = {word[:2] for word in self._term_by_word}
        self._tokenise = cache(lambda chunk: tuple(filter(None, tokeniser.tokenise(chunk, strip=False))))

    def find_in_text(self, text: str) -> list[TermMatch]:
        """Return the non-overlapping matches in a document's `text`, in order."""
        # Tokenising takes most of the time. A plain word is one token, so its first two letters can rule it out.
        chunks = (
            chunk
            for chunk in _CHUNK.finditer(self._mask_markup(text))
            if self._phrases or chunk[0][:2].lower() in self._prefixes or not _PLAIN_WORD.fullmatch(chunk[0])
        )
        return self._find_matches(chunks, self._term_by_word.get)

    def find_in_title(self, title: str) -> list[TermMatch]:
        """Return the matches in `title`, by stem, because a title can have inflections that no document has."""
        chunks = _CHUNK.finditer(self._mask_markup(title))
        return self._find_matches(chunks, lambda token: self._title_terms.get(self._stem(token)))

    def _matches_token(self, token: str, expected: str) -> bool:
        """Return whether the text's `token` matches the token `expected` of a quoted phrase."""
        return token.startswith(expected[:-1]) if expected in self._prefix_tokens else token == expected

    def _find_matches(
        self, chunks: Iterable[re.Match[str]], get_term: Callable[[str], SearchTerm | None]
    ) -> list[TermMatch]:
        """Return the non-overlapping spans in `chunks` of the phrases, and of the tokens that `get_term` knows."""
        pairs = [(token, chunk) for chunk in chunks for token in self._tokenise(chunk[0])]
        tokens, matches = tuple(token for token, _ in pairs), []
        for index, token in enumerate(tokens):
            for phrase in self._phrases:
                window = tokens[index : index + len(phrase)]
                if len(window) == len(phrase) and all(map(self._matches_token, window, phrase, strict=True)):
                    start, end = _locate_token(*pairs[index])[0], _locate_token(*pairs[index + len(phrase) - 1])[1]
                    matches.append(TermMatch(start, end, " ".join(phrase), _QUOTED_PHRASE_WEIGHT))
            if term := get_term(token):
                matches.append(TermMatch(*_locate_token(*pairs[index]), term.stem, term.weight))
        disjoint: list[TermMatch] = []
        for match in sorted(matches, key=lambda match: (match.start, -match.end, -match.weight)):
            if match.start < match.end and (not disjoint or match.start >= disjoint[-1].end):
                disjoint.append(match)
        return disjoint


def _locate_token(token: str, chunk: re.Match[str]) -> tuple[int, int]:
    """Return the span of `token` in the text of `chunk`; that of the whole chunk if it is spelt differently there."""
    lowered = chunk[0].lower()
    if len(lowered) == len(chunk[0]) and (start := lowered.find(token)) >= 0:
        end = start + len(token)
        if token.isascii() and (suffix := _SUFFIX.match(lowered, end)):  # where tokens are stems
            end = suffix.end()
    else:
        start, end = core.span() if (core := _ALPHANUMERIC_CORE.search(chunk[0])) else (0, len(chunk[0]))
    end = len(chunk[0]) - len(chunk[0][end:].lstrip(ENTITY_PADDING))
    return chunk.start() + start, chunk.start() + end


def select_snippet(text: str, matches: list[TermMatch], length: int = SNIPPET_LENGTH) -> str:
    """Return one line of about `length` characters of `text` around its best `matches`, or its start if it has none."""
    best_start, best_end, best_score = 0, 0, 0.0
    for index, first in enumerate(matches):
        following = matches[index + 1 : index + length // 2]
        window = [first, *(match for match in following if match.end <= first.start + length)]
        score = sum({match.term: match.weight for match in window}.values()) + _REPEAT_WEIGHT * len(window)
        if score > best_score:
            best_start, best_end, best_score = first.start, min(window[-1].end, first.start + length), score
    start = 0 if best_end <= length * 0.8 else max(0, min((best_start + best_end - length) // 2, len(text) - length))
    end = start + length
    # Cut between words, where the language has spaces, but never inside the matches.
    if start and (space_index := text.find(" ", start - 1, best_start)) >= 0:
        start = space_index + 1
    if end < len(text) and (space_index := text.rfind(" ", best_end, end + 1)) > 0:
        end = space_index
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


class _HitTuple(NamedTuple):
    title: str | None
    doc_id: int
    text: str
    score: float
    article_id: int
    collection: str


class Hit(_HitTuple):
    """A search result: a tuple of six values, with more that are attributes only, as in `os.stat_result`."""

    key: str
    _highlighter: Highlighter

    @cached_property
    def excerpt(self) -> str:
        """One line of the text, around its best match."""
        return select_snippet(self.text, self._text_matches)

    @cached_property
    def matches(self) -> list[tuple[int, int]]:
        """The (start, end) character offsets of the query's words in the text."""
        return [(match.start, match.end) for match in self._text_matches]

    @cached_property
    def title_matches(self) -> list[tuple[int, int]]:
        """The (start, end) character offsets of the query's words in the title."""
        return [(match.start, match.end) for match in self._highlighter.find_in_title(self.title or "")]

    @cached_property
    def _text_matches(self) -> list[TermMatch]:
        return self._highlighter.find_in_text(self.text)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("key", "excerpt", "matches", "title_matches")}

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | self.__getstate__()


class HitFields(_HitTuple):
    """The fields of `Hit._asdict`, for the HTTP API's schema."""

    key: str
    excerpt: str
    matches: list[tuple[int, int]]
    title_matches: list[tuple[int, int]]


def load_hits(snapshot: Snapshot, doc_ids: np.ndarray, scores: np.ndarray, highlighter: Highlighter) -> list[Hit]:
    """Load the documents `doc_ids` as hits with `scores`. Each runs `highlighter` only when its matches are read."""
    documents, hits = articles.get_documents(snapshot.connection, doc_ids), []
    article_ids = np.array([doc.article_id for doc in documents], np.int64)
    keys = articles.get_article_names(snapshot.connection, article_ids).keys
    for doc, key, score in zip(documents, keys, scores.tolist(), strict=True):
        hits.append(hit := Hit(doc.title, doc.doc_id, doc.text, score, doc.article_id, doc.collection))
        hit.key, hit._highlighter = key, highlighter
    return hits
