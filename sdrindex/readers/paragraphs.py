"""Split text into paragraphs, which become the index's documents, and remove the artifacts of wiki extractors."""

import html
import re
from collections.abc import Container, Iterator
from functools import cache
from html.entities import html5
from itertools import pairwise

from sdrindex.text.tokeniser import ENTITY

MAX_PARAGRAPH_CHARS = 10_000  # a longer paragraph is split into chunks
CHUNK_CHARS = 1_000  # the minimum size of such a chunk
_FAST_PATH_CHARS = 600  # below this, `str.isprintable` is faster than the general case
_WRAP_WIDTHS = range(30, 133)  # the columns at which people and programs wrap prose
_LINE_BREAKS = ("\r\n", *"\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")
_BLANK_LINES = re.compile(r"\n\s*\n")
_WRAPPED_HYPHEN = re.compile(r"-\n(?<=\w-\n)(?!(?:and|or|to|und|oder|bzw\.?|sowie) )(?=\w)")
_SOFT_BREAK = "\xad\n"  # a line break inside a word
_LINE_END_HYPHEN = re.compile(r"-[ \t]*\n(?=[ \t]*\w)")
_BROKEN_WORD = re.compile(r"\b(?<!\w-)((?:\w++-)*+)(?<=\w-)[ \t]*\n[ \t]*(\w++)(?=(-\w)?)")
_WORD_OR_COMPOUND = re.compile(r"\w+(?:-\w+)*")
_MAX_COMPOUNDS_PER_BREAK = 3  # at the line ends of a text that is hyphenated
_ENGLISH_MARKERS = {"and", "for", "from", "of", "that", "the", "this", "which", "with"}
_MIN_ENGLISH_MARKERS = 3
_PREFIXES = ("bi", "co", "ex", "in", "multi", "neo", "non", "pre", "re", "semi", "un")
_CONJUNCTIONS = ("and", "or", "to", "und", "oder", "bzw", "sowie")  # after a suspended hyphen: pre- and post-war
# English words that far more often start or end a hyphenated compound than they are syllables of a longer word.
_COMPOUND_START = re.compile(
    "all|anti|best|better|cross|double|far|first|five|four|full|good|half|high|ill|large|left|long|low|middle|much|"
    "near|non|old|one|open|quasi|right|second|self|short|single|small|third|three|two|well|world|"
    "(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
)
_COMPOUND_END = re.compile(
    "based|born|called|century|class|driven|eyed|free|friendly|haired|income|known|level|looking|made|making|"
    "minded|old|oriented|owned|range|related|scale|shaped|sized|specific|speaking|style|term|time|wide|year"
)
_SPACE = re.compile(r"\s")
_FULL_STOP = re.compile(r"""[.!?]["”’')]?(?: |$)|[。！？।]""")
_SENTENCE_ENDS = tuple('.!?:"”»)。！？।')

_SUPERSCRIPT_EDGE = "\2"
_ORDINAL_SUFFIX = re.compile("st|nd|rd|th|d|e|er|re|[eè]me|ère|me|lle|[oºª]")  # as in 1st, 2e and Mme
_REMOVED_MARKUP = "\0"  # a placeholder, until the spaces around it are merged
# Tags are matched by name, so that `vector<int>` and `a < b` are preserved.
_INLINE_TAGS = (
    "a|abbr|b|bdi|big|cite|code|del|dfn|em|font|i|ins|kbd|mark|nowiki|q|s|samp|small|span|strike|strong|"
    "sub|sup|tt|u|var|wbr"
)
_NON_PROSE_TAGS = "ce|chem|gallery|hiero|imagemap|mapframe|maplink|math|ref|score|script|style|timeline"
_BLOCK_TAGS = (
    "blockquote|body|br|caption|categorytree|center|dd|details|div|dl|dt|figcaption|figure|h[1-6]|hr|html|"
    "iframe|img|includeonly|indicator|inputbox|li|noinclude|ol|onlyinclude|p|poem|pre|references|section|"
    f"source|summary|syntaxhighlight|table|tbody|td|templatestyles|th|thead|tr|ul|{_NON_PROSE_TAGS}"
)
_ATTRIBUTES = r"(?:\s+[\w:-]+\s*=[^<>]{0,2000})?"
_TAG = re.compile(rf"<[/\\]?(?:({_INLINE_TAGS})|{_BLOCK_TAGS}){_ATTRIBUTES}\s?/?\s?>", re.IGNORECASE)
_NON_PROSE = re.compile(rf"<({_NON_PROSE_TAGS}){_ATTRIBUTES}(?<!/)>[^<]*</\1>|<!--[^<]*?-->")
_TYPE_PARAMETER = re.compile(r"\w<[A-Z][a-z]*>")
_CELL_STYLE = r"(?:^|[!|]) ?(?:v?align|bgcolor|class|colspan|rowspan|scope|style|width) ?=[^|]{0,300}\|"
_ARTIFACT_RULES = [  # (a substring that is cheap to test for, the pattern, its replacement)
    ("_", r"(?a)\b(?:formula|codice)_\d+|__(?:NO|FORCE)?(?:TOC|EDITSECTION|INDEX)__", _REMOVED_MARKUP),
    ("::::", r"Section::::|BULLET::::-?", _REMOVED_MARKUP),
    ("[[", r"(?i)\[\[(?:Category|File|Image):[^\[\]]{0,500}\]\]?", _REMOVED_MARKUP),
    ("[[", r"\[\[(?=[^\W\d])(?:[^\[\]|]{1,300}\|)?([^\[\]|]{1,300})\]\]", r"\1"),  # a link; [[1, 2]] is a matrix
    ("|", _CELL_STYLE, _REMOVED_MARKUP),
    ("{", r"-\{(?:(?:\w\|)? ?zh(?:-\w+)?:([^;{}]*)(?:;[^{}]*)?|([^\0-\x7f]{0,30}))\}-", r"\1\2"),  # Chinese variants
]


def split_paragraphs(text: str, title: str | None = None, from_extractor: bool = False) -> list[str]:
    """Split `text` into non-empty, one-line paragraphs, dropping a first line that equals `title`.

    Blank lines separate paragraphs. Without any, each line is a paragraph, unless the lines are hard-wrapped.
    `from_extractor` also removes the artifacts that wiki extractors leave.
    """
    if len(text) < _FAST_PATH_CHARS and text.isprintable() and not from_extractor:  # one line, as most posts are
        return [text] if (text := text.strip()) and text != title else []
    text = replace_invalid_characters(text)
    for line_break in _LINE_BREAKS:
        if line_break[0] in text:
            text = text.replace(line_break, "\n")
    text = text.strip()
    if title:
        first_line, _, body = text.partition("\n")
        may_be_title = len(first_line) <= 8 * len(title)  # escaping can make the line longer than the title
        if may_be_title and title.strip() in (first_line.rstrip(), from_extractor and _strip_artifacts(first_line)):
            text = body.lstrip()
    if "\n" in text and not from_extractor:
        text = mark_hyphenation(text)
    blocks = _BLANK_LINES.split(text)
    paragraphs = []
    for block in map(str.strip, blocks):
        if "\n" not in block:
            paragraphs.append(block)
            continue
        lines = [line.strip() for line in block.split("\n")]
        # One stray blank line must not turn the rest of a line-per-paragraph text into one paragraph.
        if len(blocks) == 1 or len(block) > MAX_PARAGRAPH_CHARS:
            if _is_hard_wrapped(lines):
                paragraphs += _unwrap_paragraphs(lines, from_extractor)
            else:
                paragraphs += "\n".join(lines).replace(_SOFT_BREAK, "").split("\n") if "\xad" in block else lines
        else:
            paragraphs.append(_join_lines(lines, from_extractor))
    if from_extractor and _may_contain_artifacts(text):
        paragraphs = [_strip_artifacts(line) if _may_contain_artifacts(line) else line for line in paragraphs]
    if max(map(len, paragraphs)) > MAX_PARAGRAPH_CHARS:
        paragraphs = [chunk.strip() for paragraph in paragraphs for chunk in _split_long_paragraph(paragraph)]
    return list(filter(None, paragraphs))


def replace_invalid_characters(text: str) -> str:
    """Replace NUL and lone surrogates in `text` with U+FFFD, since SQLite and UTF-8 cannot store them."""
    try:
        if not text.isascii():
            text.encode("utf-16")  # the fastest test for a surrogate
        if "\0" not in text:
            return text
    except UnicodeEncodeError:
        pass
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def mark_superscript(text: str) -> str:
    """Return the superscript `text` between marks for `separate_superscripts`, unless it ends a word, as in 1st."""
    return text if _ORDINAL_SUFFIX.fullmatch(text.strip()) else f"{_SUPERSCRIPT_EDGE}{text}{_SUPERSCRIPT_EDGE}"


def separate_superscripts(text: str) -> str:
    """Remove the marks of `mark_superscript` from `text`, leaving a space where a word or number would be joined."""
    if _SUPERSCRIPT_EDGE not in text:
        return text
    return re.sub(rf"(?<=[^\s(\[{_SUPERSCRIPT_EDGE}]){_SUPERSCRIPT_EDGE}++(?=\w)", " ", text).replace(
        _SUPERSCRIPT_EDGE, ""
    )


def join_wrapped_lines(paragraphs: list[list[str]]) -> list[str]:
    """Return each of one text's `paragraphs`, given as its non-empty lines, as one line."""
    text = mark_hyphenation("\n\n".join(map("\n".join, paragraphs)))
    return [_join_lines(block.split("\n"), False) for block in text.split("\n\n")]


def mark_hyphenation(text: str) -> str:
    """Replace each line-end hyphen of `text` that only breaks a word with a soft hyphen. A compound's hyphen stays.

    The text's own spelling elsewhere decides, then the dictionary in English text, and then `_is_likely_compound`.
    Other words count as broken, unless most decided ones are compounds, as in text wrapped without hyphenation.
    """
    if not _LINE_END_HYPHEN.search(text := text.replace("\u2010\n", "-\n")):
        return text
    vocabulary = set(_WORD_OR_COMPOUND.findall(_BROKEN_WORD.sub(" ", text).lower()))
    vocabulary.update(*[word.split("-") for word in vocabulary if "-" in word])
    is_english = len(vocabulary & _ENGLISH_MARKERS) >= _MIN_ENGLISH_MARKERS
    vocabulary.update([word.removesuffix("s") for word in vocabulary])

    def classify_break(match: re.Match[str]) -> bool | None:
        """Return whether the hyphen of a _BROKEN_WORD `match` only breaks a word, or None without evidence."""
        before, right = match[1][:-1], match[2]
        left = before.rpartition("-")[2]
        if not (left + right).isalpha() or f"{before}-{right}".lower().removesuffix("s") in vocabulary:
            return False
        if (left + right).lower().removesuffix("s") in vocabulary:
            return True
        if "-" in before or match[3]:
            return False
        if is_english and not right.istitle():
            words, start, end = _load_english_words(), left.lower(), right.lower()
            are_words = (start in _PREFIXES or (len(start) > 2 and start in words)) and len(end) > 2 and end in words
            if start + end in words:
                return None if are_words else True  # non-violent and nonviolent are both spellings
            if are_words and left.islower():  # but Guildford is a name
                return False
        return False if _is_likely_compound(left, right, vocabulary) else None

    decisions = [classify_break(match) for match in _BROKEN_WORD.finditer(text)]
    default = decisions.count(False) <= max(_MAX_COMPOUNDS_PER_BREAK * decisions.count(True), decisions.count(None))
    is_broken = (default if decision is None else decision for decision in decisions)
    return _BROKEN_WORD.sub(lambda match: match[1][:-1] + _SOFT_BREAK + match[2] if next(is_broken) else match[0], text)


@cache
def _load_english_words() -> Container[str]:
    """Return the 160,000 lower-case English words of pyspellchecker."""
    from spellchecker import SpellChecker

    return frozenset(SpellChecker("en"))


def _is_likely_compound(left: str, right: str, vocabulary: set[str]) -> bool:
    """Return whether `left` and `right`, around a line-end hyphen, look like two words of a text with `vocabulary`."""
    if min(len(left), len(right)) < 2 or left.isupper() != right.isupper() or right.istitle():
        return True
    left, right = left.lower(), right.lower()
    are_words = min(len(left), len(right)) >= 3 and left in vocabulary and right in vocabulary
    return (
        are_words or right in _CONJUNCTIONS or bool(_COMPOUND_START.fullmatch(left) or _COMPOUND_END.fullmatch(right))
    )


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Return whether most `lines` break in mid-sentence, where the next word would reach a common right margin."""
    margin = sorted(map(len, lines))[len(lines) * 19 // 20]  # the 95th percentile, since a long URL may exceed it
    if margin not in _WRAP_WIDTHS:
        return False
    wrapped_count = sum(
        len(line) + 1 + len(next_line.partition(" ")[0]) > 0.85 * margin and not line.endswith(_SENTENCE_ENDS)
        for line, next_line in pairwise(lines)
    )
    # Headlines of equal length look wrapped too, but they nearly all start with a capital, or lack full stops.
    lines_per_sentence = 12 if lines[-1].endswith(_SENTENCE_ENDS) else 3
    has_sentences = sum(bool(_FULL_STOP.search(line)) for line in lines) * lines_per_sentence >= len(lines)
    capital_count = sum(line[:1].isupper() and not line.isupper() for line in lines[1:])
    return 2 * wrapped_count >= len(lines) - 1 and has_sentences and capital_count < max(0.8 * (len(lines) - 1), 2)


def _unwrap_paragraphs(lines: list[str], from_extractor: bool) -> Iterator[str]:
    """Join hard-wrapped `lines` into paragraphs, each ending at a short line that ends a sentence."""
    short_length = 0.6 * sorted(map(len, lines))[len(lines) // 2]
    start = 0
    for end, line in enumerate(lines, 1):
        if end == len(lines) or (len(line) < short_length and line.endswith(_SENTENCE_ENDS)):
            yield _join_lines(lines[start:end], from_extractor)
            start = end


def _join_lines(lines: list[str], from_extractor: bool) -> str:
    """Join `lines` with spaces, except inside a word or a compound, where extractor output never breaks."""
    if from_extractor:
        return " ".join(lines)
    return _WRAPPED_HYPHEN.sub("-", "\n".join(lines).replace(_SOFT_BREAK, "")).replace("\n", " ")


def _split_long_paragraph(paragraph: str) -> Iterator[str]:
    """Yield `paragraph` whole or, above MAX_PARAGRAPH_CHARS, in chunks that end at a sentence or else at a word."""
    start = 0
    while len(paragraph) > MAX_PARAGRAPH_CHARS and len(paragraph) - start > 2 * CHUNK_CHARS:
        low, high = start + CHUNK_CHARS, start + 2 * CHUNK_CHARS
        end = paragraph.find(". ", low, high) + 1 or paragraph.find("。", low, high) + 1
        if not end:
            space = _SPACE.search(paragraph, low, start + MAX_PARAGRAPH_CHARS)
            end = space.start() if space else high
        yield paragraph[start:end]
        start = end
    yield paragraph[start:]


def _may_contain_artifacts(text: str) -> bool:
    """Return whether `_strip_artifacts` could match anything in `text`, by substring tests that are much cheaper."""
    has_markup_char = "<" in text or "&" in text or "_" in text or "|" in text or "{" in text
    return has_markup_char or ("[" in text and "[[" in text) or (":" in text and "::::" in text)


def _strip_artifacts(paragraph: str) -> str:
    """Return the one-line `paragraph` without the tags, entities, links and placeholders of a wiki extractor."""
    text = strip_tags(unescape_entities(paragraph))
    for substring, pattern, replacement in _ARTIFACT_RULES:
        text = re.sub(pattern, replacement, text) if substring in text else text
    return " ".join(filter(None, map(str.strip, text.split(_REMOVED_MARKUP))))


def strip_tags(text: str) -> str:
    """Remove known inline tags from `text`, and replace block tags and non-prose elements with a NUL."""
    return _TAG.sub(_replace_tag, _NON_PROSE.sub(_REMOVED_MARKUP, text)) if "<" in text else text


def unescape_entities(text: str) -> str:
    """Decode the semicolon-terminated HTML entities in `text`, including those that were escaped repeatedly."""
    return ENTITY.sub(_replace_entity, text) if "&" in text else text


def _replace_entity(match: re.Match[str]) -> str:
    """Return the character for an ENTITY match, with whitespace as a space. An unknown entity stays as text."""
    name = match[1]
    if name not in html5 and not name.startswith("#"):
        return match[0].replace("amp;", "")
    character = html.unescape(f"&{name}")
    return " " if character.isspace() and character != "\xa0" else character


def _replace_tag(match: re.Match[str]) -> str:
    """Return "" for an inline _TAG match, a NUL for a block tag, and the match itself for a generic like `Box<S>`."""
    if match.start() and _TYPE_PARAMETER.fullmatch(match.string, match.start() - 1, match.end()):
        return match[0]
    return "" if match[1] else _REMOVED_MARKUP
