"""Unicode folding, tokenisation and sentence splitting, for the corpus and for queries. See docs/words.md.

A chunk is a sequence of characters between ASCII whitespace. No token spans two chunks.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from sdrindex.errors import SettingsError, format_parameter
from sdrindex.settings import TokeniserSettings
from sdrindex.text.stemmer import GENDER_SUFFIX, get_stemmer, segment_chinese

if TYPE_CHECKING:
    import regex

# Increment it, in a release with a new index format, whenever the same text would give different tokens or stems.
# An index keeps the version of its map. Version 1 is version 2 without the steps under `_has_version_2_rules`.
TOKENISER_VERSION = 2
BREAK = ""  # the token for punctuation: a context for its neighbours and a boundary for phrases
MAX_WORD_LENGTH = 64
STRIP_TIMEOUT_SECONDS = 10  # for one pattern on one paragraph
DOTLESS_I_LANGUAGES = ("azerbaijani", "turkish")
# Clitics that lose their vowel before an apostrophe: l'homme, dell'arte.
ELIDED_WORDS = {
    "catalan": "d l m n s t",
    "french": "c d j l m n s t qu jusqu lorsqu puisqu quoiqu",
    "italian": "c d l m n s t v un all dall dell nell sull coll agl dagl degl negl sugl gl "
    "anch com cos dov nessun quell quest senz tutt",
}

_HAN = r"(?:(?=\p{L})\p{Han})+"
_NOT_PUNCTUATION = r"[^\p{P}\p{Cc}\p{Cf}$+<=>^`|~]"
_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"
_APOSTROPHE = "[’‘ʼ´′`]"
# NFKC would join these to their neighbours: Java™ into javatm, 1½ into 11⁄2.
_STANDALONE_SYMBOL = "[™℠¼-¾⅐-⅟]"
_OPTIONAL_MARK = r"""(?x)
        (?<=\p{Cyrillic})[\u0300\u0301]+                              # stress
      | (?<=i)\u0307+                                                 # the dot that İ leaves in lower case
      | [\u0640\u064b-\u0652\u0670]                                   # Arabic tatweel and short vowels
      | [\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7]           # Hebrew points
    """
_SPECIAL_CHARACTER = rf"[\p{{M}}\u0640\u2010♯]|{_INVISIBLE}|{_APOSTROPHE}|{_STANDALONE_SYMBOL}"
_LETTER_VARIANTS = {
    "hungarian": str.maketrans("õû", "őű"),  # the substitutes in Latin-1 text
    "romanian": str.maketrans("şţ", "șț"),
    "russian": str.maketrans("ё", "е"),
}
_PERSIAN_LETTERS = str.maketrans("كيى٠١٢٣٤٥٦٧٨٩", "کیی۰۱۲۳۴۵۶۷۸۹")  # from what an Arabic keyboard types
_NON_JOINER = "\u200c"
_FINAL_SIGMA = r"(?<=[ά-ώἀ-ῷ])σ\b"
# Gershayim precede an acronym's last letter and any suffix. A quotation mark may follow a one-letter preposition.
_GERSHAYIM = r'(?<=[א-ת])"(?=[א-ת]\b)|(?<=[א-ת])(?<!\b[והבכלמש]{1,2})"(?=[א-ת](?:ים|ית|ות|י)\b)'
_URL = r"""(?x)
        (?: (?<![A-Za-z]) (?i: [a-z]{2,10}:// | www\. | mailto: )
          | (?<![\w.-]) (?:[\w-]{1,63}+\.){1,5} (?:com|org|net|edu|gov|info|io|co|ly|be|me|gl|gg|tv|uk|de|fr|ru) /
        )
        (?: (?<=[/=]) [\p{Han}\p{Hangul}\u3041-\u30ff]++
          | [^\s<>"“”—()\[\]\p{Han}\p{Hangul}\u3000-\u30ff\uff00-\uffef]    # unspaced text may follow directly
          | \( [^\s()]*+ \)?
        )*+
    """
# NFKC would turn these into letters and digits of the adjacent word.
_EMOJI_OR_FOOTNOTE_MARK = r"""(?x)
        (?<= (?<!\p{L}) (?:\p{Latin}|\p{Greek}|[kcdmnµμ]m|[кс]?м|мм|ft|yd|mi) ) [²³] (*SKIP)(*FAIL)     # km², χ²
      | [²³⁴] [⁺⁻] (?![⁰¹²³⁴-⁹]) (*SKIP)(*FAIL)                                                       # Ca²⁺
      | [⁰¹²³⁴-⁹①-⑳]++ (?: [,˒⁻–-] [⁰¹²³⁴-⁹]++ )*+
      | [0-9#*] \ufe0f? \u20e3
      | [ℹⓂ㊗㊙\U0001f201-\U0001f251]
    """
_MAY_HAVE_EMOJI_OR_FOOTNOTE_MARK = re.compile("[⁰¹²³⁴-⁹①-⑳\u20e3ℹⓂ㊗㊙\U0001f201-\U0001f251]")
# Tags are matched by name, so that `vector<int>` and `a < b` are preserved. These names are part of the word rules.
_TAG = r"""(?xi)
        (?:<|&lt;) /? (?: (abbr|b|big|cite|code|del|em|font|i|ins|kbd|mark|s|small|strike|strong|sub|tt|u|wbr)
                        | (a|span|sup)
                        | article|aside|blockquote|body|br|button|caption|center|d[dlt]|details|div|figcaption|figure
                        | footer|h[1-6r]|head|header|html|iframe|img|input|li|link|main|meta|nav|o:p|[ou]l|p|pre
                        | script|section|source|style|summary|table|tbody|t[dhr]|thead|title|video )
        (?: \s++ [\w:-]++ \s*+ = (?:(?!&[lg]t;)[^<>]){0,2000}+ )? \s?/?\s? (?:>|&gt;)
      | <!-- [^<>]{0,2000}? -->
    """
# The semicolon is required: html.unescape alone turns `&notes=1` into `¬es=1`.
ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|[a-zA-Z][a-zA-Z0-9]{1,31};)")
# Folding drops both. The first extends the preceding grapheme, so a word's span covers an entity but not a tag.
ENTITY_PADDING, _TAG_PADDING = "\u034f", "\u200b"
_SENTENCE_BOUNDARY = r"""
    (?<! \b\p{{Lu}} | \b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|No|vs|e\.g|i\.e) )   # an initial or a title ends no sentence
    [.!?…।؟] ["'”’»)\]]{{0,3}} \s++ {upper}
    | [。！？] ["”」』）]{{0,3}} \s*+
    | \n [^\S\n]*+ \n \s*+
    | \n (?<! ^.{{40,132}} [\p{{L}}\p{{N}},] \r?\n ) \s*+ {upper}       # but not after a hard-wrapped line
    """


@cache
def _compile_lazily(pattern: str) -> regex.Pattern[str]:
    """Compile `pattern` on first use. A query for an ASCII word needs none, and `regex` takes 12 ms to import."""
    import regex

    return regex.compile(pattern)


def fold_text(text: str, language: str) -> str:
    """Return `text` in case-folded NFKC, without invisible characters and optional marks. It is idempotent."""
    if text.isascii() and language not in DOTLESS_I_LANGUAGES:
        return text.lower().replace("`", "'")
    # Dropping a mark or changing case can let other characters compose, so iterate to a fixed point.
    while (folded := _fold_once(text, language)) != text:
        text = folded
    return text


def _fold_once(text: str, language: str) -> str:
    """Apply one pass of the substitutions, normalisation and case folding of `fold_text`."""
    # By default `regex` releases the GIL for each word, and reacquiring it takes longer than the match.
    if _compile_lazily(_SPECIAL_CHARACTER).search(text, concurrent=False):
        for pattern, replacement in ((_INVISIBLE, ""), (_APOSTROPHE, "'"), (_STANDALONE_SYMBOL, r" \g<0> ")):
            text = _compile_lazily(pattern).sub(replacement, text)
        text = text.replace("™", "").replace("℠", "").replace("\u2010", "-").replace("♯", "#")
        text = _compile_lazily(_OPTIONAL_MARK).sub("", unicodedata.normalize("NFKC", text))
    text = unicodedata.normalize("NFKC", text)
    if language in DOTLESS_I_LANGUAGES:
        text = text.replace("I", "ı")
    text = unicodedata.normalize("NFKC", text.replace("İ", "i").casefold())
    return text.translate(_LETTER_VARIANTS[language]) if language in _LETTER_VARIANTS else text


def _mask_tag(match: re.Match[str]) -> str:
    """Return a mask as long as a _TAG match: invisible for a style, spaces for a link, and otherwise punctuation."""
    return (_TAG_PADDING if match[1] else " ") * len(match[0]) if match.lastindex else " ;".ljust(len(match[0]))


def _mask_entity(match: re.Match[str]) -> str:
    """Return the character of an ENTITY match, padded to its length. An unknown name stays as text."""
    import html  # here, because a query from the shell does not otherwise load it
    from html.entities import html5

    if match[1] in html5 or match[1].startswith("#"):
        return html.unescape(f"&{match[1]}").ljust(len(match[0]), ENTITY_PADDING)
    return "&".ljust(len(match[0]) - len(match[1]), ENTITY_PADDING) + match[1]


@cache
def _compile_token_pattern(language: str, has_version_2_rules: bool) -> regex.Pattern[str]:
    """Return the pattern of one token of folded text. Its groups, (abbreviation, word), are empty for punctuation."""
    import regex

    inside = r"[\p{L}\p{N}\p{M}]"
    part = rf"[\p{{L}}\p{{N}}]{inside}*+"
    letter = r"\p{L}\p{M}*+"
    short = rf"(?:{letter}){{1,2}}+(?!{inside})"
    # Turkish writes every ending of a name after an apostrophe: İstanbul'da.
    ending = rf"{inside}++" if language in DOTLESS_I_LANGUAGES else rf"(?:s|d|m|ll|re|ve)(?!{inside})"
    elided = "|".join(ELIDED_WORDS.get(language, "(?!)").split())
    joiners = _GERSHAYIM if has_version_2_rules else "(?!)"
    if has_version_2_rules and language == "german":
        joiners += rf"|(?={GENDER_SUFFIX})."
    elif has_version_2_rules and language == "persian":
        joiners += f"|{_NON_JOINER}"
    return regex.compile(
        rf"""
        (?: ( {short} (?:\.{short})++ ) (?:\.(?!$))?                  # u.s., ph.d.
          | ( (?:{elided}) (?='(?!{ending})\p{{L}})                   # l' in l'homme
            | {short} & {short}                                       # at&t
            | (?: (?<!-) \p{{L}}- (?=\p{{L}}{{2}}) )?                 # x- in x-ray
              {part}
              (?: (?: '(?!{ending})                                   # don't, o'brien
                    | (?<=\d) [.,] (?=\d)                             # 3.14, 1,000
                    | (?<=\p{{L}}) - (?=\d)                           # covid-19
                    | {joiners}
                  ) {part} )*+
              (?: (?<=\p{{L}}) (?: \+\+(?!\p{{L}}) | \#(?!{inside}) ) )?    # c++, c#
            )
        ) (?:'{ending})*+
        | [\p{{Terminal_Punctuation}}\p{{Ps}}\p{{Pe}}\p{{Pi}}\p{{Pf}}"¡¿—―•|] | -- | (?<!\S)[-–](?!\S)
        """,
        regex.VERBOSE,
    )


def compile_strip_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile one regular expression of the `strip` setting, or raise SettingsError if it is invalid."""
    import regex

    try:
        return regex.compile(pattern)
    except (regex.error, TypeError, ValueError, KeyError, RecursionError) as error:
        raise SettingsError(
            f"{format_parameter('strip')} {pattern!r} is not a regular expression ({error}): "
            "put a backslash before a character that should match itself"
        ) from error


class Tokeniser:
    """Splits text into tokens under an index's `settings`, whose `stop_words` must already be resolved."""

    def __init__(self, settings: TokeniserSettings, version: int = TOKENISER_VERSION) -> None:
        self.settings, self.version = settings, version
        self._has_version_2_rules = version >= 2 and not settings.pretokenized
        self.stop_words = frozenset(settings.stop_words or ())
        # ASCII punctuation that is always a BREAK at either end of a chunk.
        self.edge_punctuation = "" if settings.pretokenized else '.,;:!?()[]"'
        self._strip_patterns = [compile_strip_pattern(pattern) for pattern in settings.strip]
        self._has_ascii_fast_path = settings.language not in DOTLESS_I_LANGUAGES and not settings.pretokenized
        self._emits_stems = settings.tokens == "stems"
        self._segments_chinese = settings.language == "chinese"

    @property
    def reserved_tokens(self) -> list[str]:
        """BREAK and the stop words, which get no postings, in the order of their token ids."""
        return [BREAK, *(self.settings.stop_words or ())]

    @cached_property
    def stem(self) -> Callable[[str], str]:
        """The function from a word to its stem in this tokeniser's language."""
        return get_stemmer(self.settings.language, self._has_version_2_rules)

    @property
    def has_optional_marks(self) -> bool:
        """Whether a word's stem is its spelling without marks that writers may omit: Greek accents, the non-joiner."""
        return self._has_version_2_rules and self.settings.language in ("greek", "persian")

    @cached_property
    def literal(self) -> Tokeniser:
        """A tokeniser with the same folding and token rules, but no strip patterns, stemming or segmentation."""
        literal = Tokeniser(replace(self.settings, strip=(), tokens="words"), self.version)
        literal._segments_chinese = False
        return literal

    def is_word(self, token: str) -> bool:
        """Return whether `token` is neither BREAK nor a stop word, and so gets postings."""
        return token != BREAK and token not in self.stop_words

    def tokenise(self, text: str, *, strip: bool = True) -> list[str]:
        """Return the words, stop words and BREAKs of `text`, without leading or repeated BREAKs.

        `strip` applies the strip patterns first. `encode_paragraphs` is faster for many texts.
        """
        tokens: list[str] = []
        encoded = self.mask_markup(self.apply_strip_patterns(text) if strip else text).encode(errors="replace")
        for chunk in map(bytes.decode, encoded.split()):
            left_trimmed = chunk.lstrip(self.edge_punctuation)
            trimmed = left_trimmed.rstrip(self.edge_punctuation)
            leading, trailing = [BREAK] * (left_trimmed != chunk), [BREAK] * (trimmed != left_trimmed)
            for token in leading + self.tokenise_chunk(trimmed) + trailing:
                if token != BREAK or (tokens and tokens[-1] != BREAK):
                    tokens.append(token)
        return tokens

    def make_key(self, text: str) -> str:
        """Return the word or phrase `text` as the words table spells it: its tokens but BREAKs, joined by spaces."""
        # A strip pattern for the start of a paragraph would match every query.
        return " ".join(token for token in self.tokenise(text, strip=False) if token != BREAK)

    def iter_candidate_keys(self, text: str) -> Iterator[str]:
        """Yield the keys under which the words table may store the query `text`, in order of preference.

        The first needs neither nltk nor jieba, and matches a printed stem, which stemming again may shorten.
        """
        yield (literal_key := self.literal.make_key(text))
        if (key := self.make_key(text)) != literal_key:
            yield key
        if self.settings.pretokenized and "_" in text:
            yield self.make_key(text.replace("_", " "))

    def apply_strip_patterns(self, text: str) -> str:
        """Replace each match of the strip patterns in the paragraph `text` with a space."""
        for pattern in self._strip_patterns:
            try:
                # An empty match must not split a word.
                text = pattern.sub(lambda match: " " if match[0] else "", text, timeout=STRIP_TIMEOUT_SECONDS)
            except TimeoutError as error:
                raise SettingsError(
                    f"{format_parameter('strip')} {pattern.pattern!r} took over {STRIP_TIMEOUT_SECONDS} seconds "
                    "on one paragraph: write it without nested quantifiers"
                ) from error
        return text

    def mask_markup(self, text: str) -> str:
        """Return `text` with its HTML tags masked and its entities decoded. Every other character keeps its offset."""
        if not self._has_version_2_rules:
            return text
        has_entities = "&" in text and ";" in text
        if "<" in text or (has_entities and "&lt;" in text):
            text = re.sub(_TAG, _mask_tag, text)
        return ENTITY.sub(_mask_entity, text) if has_entities else text

    def fold_text(self, text: str) -> str:
        """Return `fold_text` of `text`, with one spelling for Hebrew's abbreviation marks and for Persian letters."""
        folded = fold_text(text, self.settings.language)
        if folded.isascii() or not self._has_version_2_rules:
            return folded
        folded = folded.replace("׳", "'").replace("״", '"')
        return folded.translate(_PERSIAN_LETTERS) if self.settings.language == "persian" else folded

    def normalise_spelling(self, text: str) -> str:
        """Return `fold_text` of `text`, with the final sigmas and Persian non-joiners that stored words have."""
        if text.isascii() or not self._has_version_2_rules:
            return self.fold_text(text)
        if self.settings.language == "persian":
            return _NON_JOINER.join(filter(None, map(self.fold_text, text.split(_NON_JOINER))))
        folded = self.fold_text(text)
        return re.sub(_FINAL_SIGMA, "ς", folded) if "σ" in folded else folded

    def tokenise_chunk(self, chunk: str) -> list[str]:
        """Return the tokens of `chunk`, a string without ASCII whitespace and stripped of `edge_punctuation`."""
        if self._has_ascii_fast_path and chunk.isascii() and chunk.isalnum():
            tokens = [chunk.lower() if len(chunk) <= MAX_WORD_LENGTH else BREAK]
        else:
            parts = self._split_pretokenized(chunk) if self.settings.pretokenized else self._split_by_rules(chunk)
            tokens = [token if len(token) <= MAX_WORD_LENGTH else BREAK for token in parts]
        if not self._emits_stems:
            return tokens
        # A word whose stem is a stop word (cans, wills) stays unstemmed, and so keeps its postings.
        return [stem if self.is_word(token) and self.is_word(stem := self.stem(token)) else token for token in tokens]

    def _split_by_rules(self, chunk: str) -> list[str]:
        """Fold `chunk`, segment any Chinese in it, and return the matches of the language's token pattern."""
        if self._has_version_2_rules:
            if "/" in chunk or "ww." in chunk or "WW." in chunk or "mailto:" in chunk:
                chunk = _compile_lazily(_URL).sub(" ; ", chunk, concurrent=False)
            if not chunk.isascii() and _MAY_HAVE_EMOJI_OR_FOOTNOTE_MARK.search(chunk):
                chunk = _compile_lazily(_EMOJI_OR_FOOTNOTE_MARK).sub(" ", chunk)
            if self.settings.language == "german":
                chunk = re.sub(r"(?<=\w)(?:/-|\(-?)(in(?:nen)?)(?:\)|$|(?=\W))", r"/\1", chunk)  # Lehrer(innen)
        folded = self.normalise_spelling(chunk)
        if self._segments_chinese:
            folded = _compile_lazily(_HAN).sub(lambda match: f" {' '.join(segment_chinese(match[0]))} ", folded)
        if folded.isalpha():
            return [folded]
        pattern = _compile_token_pattern(self.settings.language, self._has_version_2_rules)
        matches = pattern.findall(folded, concurrent=False)  # see `_fold_once`
        return [abbreviation + "." if abbreviation else word.replace('"', "״") for abbreviation, word in matches]

    def _split_pretokenized(self, chunk: str) -> Iterator[str]:
        """Yield the tokens of `chunk` in NFC, folding only the stop words and replacing punctuation with BREAK."""
        for token in unicodedata.normalize("NFC", chunk).split():
            if token in self.stop_words:
                yield token
            elif not token.isalnum() and not _compile_lazily(_NOT_PUNCTUATION).search(token):
                yield BREAK
            else:
                # "The" is a stop word; "US" and "WHO" are names.
                folded = token if len(token) > 1 and token.isupper() else fold_text(token, self.settings.language)
                yield folded if folded in self.stop_words else token


def find_sentence_starts(text: str) -> list[int]:
    """Return the offset of each sentence, from 0. If `text` has capitals, no sentence starts in lower case."""
    import regex

    pattern = _SENTENCE_BOUNDARY.format(upper="" if text.islower() else r"(?!\p{Ll})")
    boundaries = regex.finditer(pattern, text, regex.VERBOSE | regex.MULTILINE, pos=len(text) - len(text.lstrip()))
    return [0, *(boundary.end() for boundary in boundaries if boundary.end() < len(text))]


def split_at_offsets(text: str, starts: list[int]) -> list[str]:
    """Return the substrings of `text` from each of the ascending offsets `starts` to the next, or to the end."""
    return [text[start:stop] for start, stop in pairwise([*starts, len(text)])]
