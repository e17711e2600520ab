"""Parsing, evaluating and completing queries such as `(apple | pear) - "new york"`, with Python's precedence."""

import operator
import re
from bisect import bisect_left
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from sdrindex.arrays import argsort_top_k
from sdrindex.errors import QueryError, UnknownWordError
from sdrindex.fingerprint import Fingerprint
from sdrindex.query import lookup
from sdrindex.query.snapshot import Snapshot, check_result_count, get_vocabulary
from sdrindex.store import words

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

MAX_QUERY_LENGTH = 10_000  # characters
MAX_TERMS = 200
MAX_DEPTH = 50  # levels of nested parentheses
MIN_SENTENCE_WORDS = 3  # this many consecutive words are prose, unless they are a stored phrase
_ERROR_CONTEXT_LENGTH = 30  # characters on each side of a syntax error
_MAX_CODE_POINT = "\U0010ffff"

_LETTER = r"[^\W\d_]"
_SYMBOL = r'[^\s&|^+()"“”−–-]'  # any character but a space, an operator, a bracket or a quote
# As in the tokeniser, at&t, c++ and Hebrew acronyms are single words. A hyphen between two words is not a minus.
_INNER_SYMBOL = rf'(?<={_LETTER})\+\+(?!{_LETTER})|(?<=[א-ת])"(?=[א-ת])'
_WORD = rf"(?:{_LETTER}{{1,2}}&{_LETTER}{{1,2}}(?![^\W_])|{_SYMBOL})(?:{_SYMBOL}|{_INNER_SYMBOL})*"
_WORDS = re.compile(rf"{_WORD}(?:(?:\s+|[–-]){_WORD})*")
WILDCARD = re.compile(r"(?<=\w)\*(?!\S)")  # stands for any ending of the word before it
_QUOTED = re.compile('["“][^"“”]*["”]')
_QUALIFIER = re.compile(r"([^\s&|^+(−–-])\s*\(\s*([^\s()&|^+\"][^()&|^+\"]*)\)")
_SENTENCE_END = re.compile(r'(?:[!?]|(?:\w{3}|[)"”])\.)$')  # excludes the full stop of u.s.

_GRAMMAR = rf"""
?union: either | union "|" either -> or_
?either: intersection | either "^" intersection -> xor
?intersection: sum | intersection "&" sum -> and_
?sum: atom | sum "+" atom -> add | sum ("-" | "−" | "–") atom -> sub
?atom: WORDS -> word | QUOTED -> word | "(" union ")"
WORDS: /{_WORDS.pattern}/
QUOTED: /{_QUOTED.pattern}/
%ignore /\s+/
"""


class ExpressionError(QueryError):
    """A syntax error at the zero-based character index `position`."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class ParsedQuery(NamedTuple):
    """How a query is read."""

    term: str | None  # its one word or phrase, without quotes; None for an expression
    has_wildcard: bool  # whether `term` has a `*`, so that it has uses but no fingerprint
    is_prose: bool  # whether it is a question or running text


def parse_query(snapshot: Snapshot, query: str) -> ParsedQuery:
    """Classify `query` as `evaluate_expression` reads it. Raises ExpressionError for invalid syntax outside prose."""
    query = query.encode(errors="replace").decode()
    prose = is_prose(snapshot, query) or query.rstrip().endswith("?")
    try:
        term = query.strip() if _is_single_term(snapshot, query.strip()) else _get_term(_parse_expression(query))
    except QueryError:
        if not prose:
            raise
        term = None
    return ParsedQuery(term, term is not None and _has_wildcard(snapshot, term), prose)


def _is_single_term(snapshot: Snapshot, text: str) -> bool:
    """Return whether `text` has no operator. A word in a pretokenized index may contain any character."""
    return bool(not text or _WORDS.fullmatch(text) or words.find_word_row(snapshot.connection, text))


def _get_term(tree: Tree[Token]) -> str | None:
    """Return the unquoted text of `tree` if it is a leaf, else None."""
    return str(tree.children[0]).strip('"“”') if tree.data == "word" else None


def _has_wildcard(snapshot: Snapshot, term: str) -> bool:
    """Return whether `term` has a `*` that is not part of a stored word."""
    return bool(WILDCARD.search(term)) and not words.find_word_row(snapshot.connection, term)


def _resolve_term(snapshot: Snapshot, term: str) -> Fingerprint:
    """Return the fingerprint of `term`. A wildcard is an error, since the tokeniser would drop it silently."""
    if _has_wildcard(snapshot, term):
        completions = _find_words_by_prefix(snapshot, WILDCARD.split(term)[0], 3)
        examples = f", such as {' or '.join(map(repr, completions))}" if completions else ""
        cause = "has no fingerprint, since a * stands for many words"
        raise UnknownWordError(f"{term[:80]!r} {cause}: give a whole word{examples}")
    return lookup.resolve_word(snapshot, term)


def evaluate_expression(snapshot: Snapshot, query: str) -> Fingerprint:
    """Return the fingerprint of `query`: a word, a phrase, or an expression, whose result may have no bits."""
    if len(query) > MAX_QUERY_LENGTH:
        raise QueryError(f"a query may have {MAX_QUERY_LENGTH:,} characters, not {len(query):,}: shorten it")
    query = query.encode(errors="replace").decode()  # undecodable bytes of a command line arrive as surrogates
    if _is_single_term(snapshot, query.strip()):
        return _resolve_term(snapshot, query.strip())
    return _evaluate_tree(snapshot, _parse_expression(query))


def is_prose(snapshot: Snapshot, query: str) -> bool:
    """Return whether `query` is running text, in which dashes, quotes and brackets are punctuation, not operators."""
    if len(query) > MAX_QUERY_LENGTH:
        return True
    if len(query.split()) >= MIN_SENTENCE_WORDS and _SENTENCE_END.search(query.rstrip()):
        return True
    terms = _WORDS.findall(_QUOTED.sub("|", query.encode(errors="replace").decode()))
    return not all(lookup.find_stored_word(snapshot, term) for term in terms if len(term.split()) >= MIN_SENTENCE_WORDS)


@cache
def _build_parser() -> Lark:
    from lark import Lark

    return Lark(_GRAMMAR, start="union", parser="lalr", lexer="basic")


def _parse_expression(query: str) -> Tree[Token]:
    """Parse `query` into a tree, within MAX_TERMS and MAX_DEPTH. Raises ExpressionError for invalid syntax."""
    from lark import UnexpectedCharacters, UnexpectedToken

    parser, open_positions, term_count = _build_parser().parse_interactive(query), [], 0
    try:
        for token in parser.iter_parse():
            term_count += token.type in ("WORDS", "QUOTED")
            if token == "(":
                open_positions.append(token.start_pos or 0)
            elif token == ")" and open_positions:
                open_positions.pop()
            if len(open_positions) > MAX_DEPTH or term_count > MAX_TERMS:
                limits = f"{MAX_TERMS} terms and {MAX_DEPTH} levels of parentheses"
                raise QueryError(f"an expression may have {limits}: simplify it")
        return cast("Tree[Token]", parser.feed_eof())  # type: ignore[no-untyped-call]
    except UnexpectedCharacters as error:
        position, advice = error.pos_in_stream or 0, "close this quote, or remove it"
    except UnexpectedToken as error:
        is_at_end = error.token.type == "$END"
        position = len(query.rstrip()) if is_at_end else error.token.start_pos or 0
        if "WORDS" in error.expected:
            advice = "put a word here, or put double quotes around a word that has this sign in it"
        elif is_at_end:
            position, advice = open_positions[-1], "close this parenthesis"
        elif error.token == ")":
            advice = "open this parenthesis, or remove it"
        else:
            advice = "put one of & | ^ - + here"
            # A title such as `Mercury (planet)` names one meaning, whose bits are `Mercury & planet`.
            rewritten = _QUALIFIER.sub(r"\1 & \2", query.strip())
            if rewritten != query.strip() and len(rewritten) <= 4 * _ERROR_CONTEXT_LENGTH:
                advice += f"; you may mean {rewritten!r}"
    excerpt = f"{query[:position][-_ERROR_CONTEXT_LENGTH:]}<HERE>{query[position:][:_ERROR_CONTEXT_LENGTH]}"
    raise ExpressionError(f"syntax error at character {position + 1}, {excerpt!r}: {advice}", position)


def _evaluate_tree(snapshot: Snapshot, tree: Tree[Token]) -> Fingerprint:
    """Evaluate a parse `tree`, whose inner nodes are named after functions of the `operator` module."""
    if (term := _get_term(tree)) is not None:
        return lookup.attach_basis(snapshot, _resolve_term(snapshot, term))
    left, right = (_evaluate_tree(snapshot, cast("Tree[Token]", child)) for child in tree.children)
    return cast(Fingerprint, getattr(operator, tree.data)(left, right))


def complete_query(snapshot: Snapshot, prefix: str, topn: int) -> list[str]:
    """Return up to `topn` completions of the partial query `prefix`: of all of it, its last term, or its last word."""
    check_result_count(topn, "words")
    if completions := _find_words_by_prefix(snapshot, prefix, topn):
        return completions
    term_start = _find_last_term_start(prefix)
    closing_quote = '"' * prefix[:term_start].endswith(('"', "“"))
    for start in (term_start, prefix.rfind(" ") + 1):
        is_candidate = start >= max(term_start, 1) and prefix[start:].strip()
        if is_candidate and (completions := _find_words_by_prefix(snapshot, prefix[start:], topn)):
            return [prefix[:start] + word + closing_quote for word in completions]
    return []


def _find_last_term_start(query: str) -> int:
    """Return the index at which the unfinished term of `query` starts: after the last operator or an open quote."""
    masked = _QUOTED.sub(lambda match: "|" * len(match[0]), query)
    if (quote_index := max(masked.rfind('"'), masked.rfind("“"))) >= 0:
        return quote_index + 1
    terms = list(_WORDS.finditer(masked))
    is_unfinished = terms and (masked[terms[-1].end() :] == "-" or not masked[terms[-1].end() :].strip())
    return terms[-1].start() if is_unfinished else len(query)


def _find_words_by_prefix(snapshot: Snapshot, prefix: str, topn: int) -> list[str]:
    """Return up to `topn` vocabulary words and phrases that start with `prefix`: an exact match, then by frequency."""
    if not snapshot.tokeniser.settings.pretokenized:
        spelt = snapshot.tokeniser.normalise_spelling(prefix).replace("_", " ")
        prefix = spelt[:-1] + "σ" if prefix.endswith(("σ", "Σ")) else spelt  # the word may go on
    prefix = prefix.lstrip()
    sorted_words, all_ranks = snapshot.get_cached("sorted vocabulary", "bits", lambda: _sort_vocabulary(snapshot))
    start, stop = bisect_left(sorted_words, prefix), bisect_left(sorted_words, prefix + _MAX_CODE_POINT)
    ranks = all_ranks[start:stop].copy()
    if stop > start and sorted_words[start] == prefix:
        ranks[0] = -1
    return [sorted_words[start + index] for index in argsort_top_k(-ranks, topn).tolist()]


def _sort_vocabulary(snapshot: Snapshot) -> tuple[list[str], np.ndarray]:
    """Return the vocabulary in code point order, and the frequency rank of each of those words."""
    vocabulary = get_vocabulary(snapshot).words
    ranks = sorted(range(len(vocabulary)), key=vocabulary.__getitem__)
    return [vocabulary[rank] for rank in ranks], np.array(ranks, np.int64)
