"""Stemmers and the Chinese word segmenter. nltk and jieba are imported on first use.

The English stemmer (Porter2) is implemented here and matches nltk's stem for stem. Stems are stored, so they must
never change: Snowball's library has revised its rules, and importing nltk takes longer than adding an article.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from sdrindex.errors import import_extra

STEMMED_LANGUAGES = (
    "arabic", "danish", "dutch", "english", "finnish", "french", "german", "hungarian",
    "italian", "norwegian", "portuguese", "romanian", "russian", "spanish", "swedish",
)  # fmt: skip
_NLTK_LETTERS = {"hungarian": ("őű", "õû"), "romanian": ("șț", "şţ")}  # standard letters, and nltk's legacy ones
_SEGMENTER_CHUNK_LENGTH = 500  # characters per call: jieba's time is quadratic in the length of unknown text

# German Lehrer:innen, Bürger*inneninitiative, jede_r, in folded text.
GENDER_SUFFIX = r"(?<=[^\W\d_]{3})(?:[:*_/·](?:innen|in\b)|[:*_](?:e?[nr]|e)\b)"
# Korean particles, the plural marker and forms of the copula. Those in the first list also end many nouns of two
# syllables (국가, 결과, 회의), so they are removed only from longer words.
_AMBIGUOUS_PARTICLES = "가 과 와 의 도 만 로 들 나 랑 란 라는 라고 로서 로써 보다 였다"
_PARTICLES = (
    "은 는 이 을 를 에 에서 에게 에게서 께서 한테 으로 으로서 으로써 로부터 으로부터 부터 까지 처럼 마다 조차 "
    "이나 이랑 이란 이라는 이라고 이다 이며 이고 이었다 입니다 이에요 예요"
)
# Alternating particles, by the syllable that they follow. So 가을 and 사과 have no particle.
_PARTICLES_AFTER_CONSONANT, _PARTICLES_AFTER_VOWEL = ("은", "이", "을", "과"), ("가", "를", "와", "나", "랑", "란")
_MIN_STEM_LENGTHS = dict.fromkeys(_AMBIGUOUS_PARTICLES.split(), 2) | dict.fromkeys(_PARTICLES.split(), 1)

_EXCEPTIONAL_STEMS = {
    **{word: word for word in ("sky", "news", "howe", "atlas", "cosmos", "bias", "andes")},
    **{word + end: word for word in ("inning", "outing", "canning", "herring", "earring") for end in ("", "s")},
    **{word + end: word for word in ("proceed", "exceed", "succeed") for end in ("", "s", "ed", "ing")},
    "skis": "ski", "skies": "sky", "dying": "die", "lying": "lie", "tying": "tie", "idly": "idl",
    "gently": "gentl", "ugly": "ugli", "early": "earli", "only": "onli", "singly": "singl",
}  # fmt: skip
_APOSTROPHES = str.maketrans("’‘‛", "'''")
_CONSONANT_Y = re.compile("(^|[aeiouy])y")
_BEFORE_REGION = "[^aeiouy]*[aeiouy]+[^aeiouy]"
_REGIONS = re.compile(f"(?:(?:gener|commun|arsen|{_BEFORE_REGION})(?=(.*))(?:{_BEFORE_REGION}(.*))?)?", re.DOTALL)
_VOWEL = re.compile("[aeiouy]")
_SHORT_SYLLABLE = re.compile(r"(?:[^aeiouy][aeiouy][^aeiouywxY]|^[aeiouy][^aeiouy])\Z")
_DOUBLES = tuple(letter * 2 for letter in "bdfgmnprt")
# Steps 2 and 3 map a suffix to the last three arguments of `_replace_suffix`.
_STEP_2 = {
    "ization": (7, "ize", 0), "ational": (7, "ate", 1), "fulness": (4, "", 0), "ousness": (7, "ous", 0),
    "iveness": (7, "ive", 1), "tional": (2, "", 0), "biliti": (6, "ble", 0), "lessli": (2, "", 0),
    "entli": (2, "", 0), "ation": (5, "ate", 1), "alism": (5, "al", 0), "aliti": (5, "al", 0),
    "ousli": (5, "ous", 0), "iviti": (5, "ive", 1), "fulli": (2, "", 0), "enci": (1, "e", 0), "anci": (1, "e", 0),
    "abli": (1, "e", 0), "izer": (4, "ize", 0), "ator": (4, "ate", 1), "alli": (4, "al", 0), "bli": (3, "ble", 0),
    "ogi": (1, "", 0), "li": (2, "", 0),
}  # fmt: skip
_STEP_3 = {
    "ational": (7, "ate", 0), "tional": (2, "", 0), "alize": (3, "", 0), "icate": (5, "ic", 0),
    "iciti": (5, "ic", 0), "ative": (5, "", 0), "ical": (4, "ic", 0), "ness": (4, "", 0), "ful": (3, "", 0),
}  # fmt: skip
_STEP_4 = (
    "ement", "ance", "ence", "able", "ible", "ment", "ant", "ent", "ism",
    "ate", "iti", "ous", "ive", "ize", "ion", "al", "er", "ic",
)  # fmt: skip
_REQUIRED_PRECEDING_LETTERS = {"ogi": "l", "li": "cdeghkmnrt", "ion": "st"}
_VERB_SUFFIXES = ("eedly", "ingly", "edly", "eed", "ing", "ed")
_REWRITE_STEPS = ((tuple(_STEP_2), _STEP_2), (tuple(_STEP_3), _STEP_3))
_ALL_SUFFIXES = ("'", "s", "y", "e", "ll", *_VERB_SUFFIXES, *_STEP_2, *_STEP_3, *_STEP_4)


@cache
def get_stemmer(language: str, has_version_2_rules: bool = True) -> Callable[[str], str]:
    """Return a function from a word to its non-empty stem; the identity if `language` has no stemmer."""
    if has_version_2_rules:
        match language:
            case "german":
                stem_german = get_stemmer(language, False)
                return lambda word: stem_german(word if word.isalpha() else re.sub(GENDER_SUFFIX, "", word))
            case "greek":
                return _strip_greek_accents
            case "korean":
                return _strip_korean_particles
            case "persian":
                return lambda word: word.replace("\u200c", "")
    if language not in STEMMED_LANGUAGES:
        return str
    stem = stem_english if language == "english" else _load_nltk_stemmer(language)
    # Numbers, B12, C++ and U.S. have no suffix to remove.
    return lambda word: (stem(word) or word) if word[-1:].isalpha() else word


def _strip_greek_accents(word: str) -> str:
    """Return `word` without the accents, breathings and diaereses of its Greek letters, which capitals omit."""
    return unicodedata.normalize("NFC", re.sub("(?<=[α-ω])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", word)))


def _strip_korean_particles(word: str) -> str:
    """Remove particles from the end of `word` until none is left, so that a noun and its forms have one stem."""
    for length in range(min(4, len(word) - 1), 0, -1):
        stem, particle = word[:-length], word[-length:]
        if len(stem) < _MIN_STEM_LENGTHS.get(particle, len(word)):
            continue
        ends_in_vowel = len(unicodedata.normalize("NFD", stem[-1])) == 2
        excluded = _PARTICLES_AFTER_CONSONANT if ends_in_vowel else _PARTICLES_AFTER_VOWEL
        if particle not in excluded or not "가" <= stem[-1] <= "힣":
            return _strip_korean_particles(stem)
    return word


def _load_nltk_stemmer(language: str) -> Callable[[str], str]:
    from nltk.stem import snowball

    stemmer_class = getattr(snowball, f"{language.title()}Stemmer")
    if language == "arabic":
        return lambda word: stemmer_class().stem(word)  # ArabicStemmer keeps state from the previous word
    stem: Callable[[str], str] = stemmer_class().stem
    if language not in _NLTK_LETTERS:
        return stem
    standard, legacy = _NLTK_LETTERS[language]
    to_legacy, to_standard = str.maketrans(standard, legacy), str.maketrans(legacy, standard)
    return lambda word: stem(word.translate(to_legacy)).translate(to_standard)


def stem_english(word: str) -> str:
    """Return the lower-case Porter2 stem of `word`. `r1` and `r2` are the lengths of its regions R1 and R2."""
    word = word.lower()
    if len(word) <= 2 or word in _EXCEPTIONAL_STEMS:
        return _EXCEPTIONAL_STEMS.get(word, word)
    word = (word if word.isascii() else word.translate(_APOSTROPHES)).removeprefix("'")
    if not word.endswith(_ALL_SUFFIXES):
        return word
    if "y" in word:
        word = _CONSONANT_Y.sub(r"\1Y", word)
    regions = _REGIONS.match(word)
    assert regions
    r1, r2 = len(regions[1] or ""), len(regions[2] or "")
    if word[-1] in "'sd":
        word, r1, r2 = _replace_suffix(word, r1, r2, len(word) - len(_strip_plural(word)))
    if word.endswith(_VERB_SUFFIXES):
        word, r1, r2 = _strip_verb_suffix(word, r1, r2)
    if word.endswith(("y", "Y")) and len(word) > 2 and word[-2] not in "aeiouy":
        word = word[:-1] + "i"
    for suffixes, rules in _REWRITE_STEPS:
        if word.endswith(suffixes):
            suffix = _find_suffix_in_region(word, suffixes, min(r1, r2) if word.endswith("ative") else r1)
            word, r1, r2 = _replace_suffix(word, r1, r2, *rules[suffix]) if suffix else (word, r1, r2)
    if word.endswith(_STEP_4):
        word, r1, r2 = _replace_suffix(word, r1, r2, len(_find_suffix_in_region(word, _STEP_4, r2)))
    if (r2 and word.endswith(("e", "ll"))) or (
        r1 and word[-1] == "e" and len(word) > 3 and not _SHORT_SYLLABLE.search(word[-4:-1])
    ):
        word = word[:-1]
    return word.replace("Y", "y")


def _replace_suffix(word: str, r1: int, r2: int, length: int, ending: str = "", reset: int = 0) -> tuple[str, int, int]:
    """Replace the last `length` letters with `ending`, giving (word, r1, r2). An `r2` < `length` becomes `reset`."""
    change = len(ending) - length
    new_word = word[: len(word) - length] + ending
    return new_word, r1 + change if r1 >= length else 0, r2 + change if r2 >= length else reset


def _strip_plural(word: str) -> str:
    """Remove the possessive and plural suffixes of `word` (steps 0 and 1a)."""
    if "'" in word:
        word = word.removesuffix(next(filter(word.endswith, ("'s'", "'s", "'", ""))))
    if word.endswith(("sses", "ied", "ies")):
        return word[:-2] if len(word) > 4 or word.endswith("sses") else word[:-1]
    if word.endswith("s") and not word.endswith(("us", "ss")) and _VOWEL.search(word[:-2]):
        return word[:-1]
    return word


def _strip_verb_suffix(word: str, r1: int, r2: int) -> tuple[str, int, int]:
    """Remove -ed or -ing from `word` (step 1b), and return it with its new region lengths."""
    ending = next(filter(word.endswith, _VERB_SUFFIXES))
    if ending.startswith("eed"):
        return _replace_suffix(word, r1, r2, len(ending), "ee") if r1 >= len(ending) else (word, r1, r2)
    if not _VOWEL.search(word[: -len(ending)]):
        return word, r1, r2
    word, r1, r2 = _replace_suffix(word, r1, r2, len(ending))
    if word.endswith(("at", "bl", "iz")):
        return word + "e", r1 + 1, r2 + (len(word) > 4 or r1 > 1)
    if word.endswith(_DOUBLES):
        return _replace_suffix(word, r1, r2, 1)
    return (word + "e" if not r1 and _SHORT_SYLLABLE.search(word) else word), r1, r2


def _find_suffix_in_region(word: str, suffixes: tuple[str, ...], region_length: int) -> str:
    """Return the longest of `suffixes` that ends `word`; "" if it exceeds `region_length` or follows a wrong letter."""
    suffix = next(filter(word.endswith, suffixes))
    letters = _REQUIRED_PRECEDING_LETTERS.get(suffix)
    return suffix if len(suffix) <= region_length and (not letters or word[-len(suffix) - 1] in letters) else ""


def import_jieba() -> Any:
    """Return the jieba module, or raise MissingExtraError."""
    with warnings.catch_warnings(action="ignore"):  # about jieba's invalid escapes and its use of pkg_resources
        return import_extra("jieba", "chinese")


@cache
def _load_segmenter() -> Any:
    """Return an initialised `jieba.Tokenizer`, suppressing the debug messages of its start-up."""
    import logging  # here, because a query from the shell does not otherwise load it
    import tempfile

    def is_above_debug(record: logging.LogRecord) -> bool:
        return record.levelno > logging.DEBUG

    segmenter, logger = import_jieba().Tokenizer(), logging.getLogger("jieba")
    logger.addFilter(is_above_debug)
    try:
        # By default jieba would unmarshal any jieba.cache in the shared temporary directory.
        with tempfile.TemporaryDirectory() as segmenter.tmp_dir:
            segmenter.initialize()
    finally:
        logger.removeFilter(is_above_debug)
    return segmenter


def segment_chinese(text: str) -> list[str]:
    """Split `text`, a string of Han characters only, into words."""
    chunks = (text[start : start + _SEGMENTER_CHUNK_LENGTH] for start in range(0, len(text), _SEGMENTER_CHUNK_LENGTH))
    return [word for chunk in chunks for part in _load_segmenter().cut(chunk) for word in _segment_to_fixed_point(part)]


@lru_cache(maxsize=1 << 17)
def _segment_to_fixed_point(text: str) -> tuple[str, ...]:
    """Segment `text` recursively until every word stays whole when segmented alone, as it is in a query."""
    parts = _load_segmenter().lcut(text)
    return (text,) if len(parts) == 1 else tuple(word for part in parts for word in _segment_to_fixed_point(part))
