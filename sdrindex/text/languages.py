"""Language names, their stop lists and tokeniser settings, and the check that a source is in the chosen language."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any

from sdrindex.errors import SettingsError, format_parameter
from sdrindex.settings import TokeniserSettings
from sdrindex.text.stemmer import STEMMED_LANGUAGES, import_jieba
from sdrindex.text.tokeniser import ELIDED_WORDS, TOKENISER_VERSION, Tokeniser, compile_strip_pattern

# Each name with its ISO 639 codes.
_ISO_CODES = """
    afrikaans:af,afr albanian:sq,sqi amharic:am,amh arabic:ar,ara armenian:hy,hye azerbaijani:az,aze
    basque:eu,eus belarusian:be,bel bengali:bn,ben bosnian:bs,bos bulgarian:bg,bul burmese:my,mya
    catalan:ca,cat chinese:zh,zho,chi croatian:hr,hrv czech:cs,ces,cze danish:da,dan dutch:nl,nld,dut
    english:en,eng esperanto:eo,epo estonian:et,est finnish:fi,fin french:fr,fra,fre galician:gl,glg
    georgian:ka,kat german:de,deu,ger greek:el,ell,gre gujarati:gu,guj hebrew:he,heb hindi:hi,hin
    hungarian:hu,hun icelandic:is,isl indonesian:id,ind irish:ga,gle italian:it,ita japanese:ja,jpn
    kannada:kn,kan kazakh:kk,kaz khmer:km,khm korean:ko,kor lao:lo latin:la,lat latvian:lv,lav
    lithuanian:lt,lit macedonian:mk,mkd malay:ms,msa malayalam:ml,mal marathi:mr,mar mongolian:mn,mon
    nepali:ne,nep norwegian:no,nb,nn,nor,nob,nno persian:fa,fas,per polish:pl,pol portuguese:pt,por
    punjabi:pa,pan romanian:ro,ron,rum russian:ru,rus serbian:sr,srp slovak:sk,slk slovenian:sl,slv
    spanish:es,spa swahili:sw,swa swedish:sv,swe tagalog:tl,tgl tamil:ta,tam telugu:te,tel thai:th,tha
    tibetan:bo,bod turkish:tr,tur ukrainian:uk,ukr urdu:ur,urd uzbek:uz,uzb vietnamese:vi,vie welsh:cy,cym
    other:und,mul
"""
_LANGUAGE_BY_ALIAS = {
    alias: entry.partition(":")[0] for entry in _ISO_CODES.split() for alias in entry.replace(":", ",").split(",")
}
LANGUAGES = tuple(dict.fromkeys(_LANGUAGE_BY_ALIAS.values()))
_UNSEGMENTED_LANGUAGES = ("burmese", "japanese", "khmer", "lao", "thai", "tibetan")

# Languages with a list in function_words.toml.
_BUNDLED_LIST_LANGUAGES = (
    "danish", "dutch", "english", "french", "german", "italian",
    "norwegian", "portuguese", "russian", "spanish", "swedish", "turkish",
)  # fmt: skip
# The stop-words package lists frequent words, and its longer entries are often nouns and verbs.
_LIBRARY_LIST_LANGUAGES = ("arabic", "bulgarian", "chinese", "finnish", "hindi", "hungarian", "romanian")
_MAX_LIBRARY_WORD_LENGTH = 4
# Its lists for these have too many content words for a stop list, but suffice to detect the language.
_DETECTION_ONLY_LANGUAGES = ("catalan", "czech", "indonesian", "polish", "slovak", "ukrainian", "vietnamese")
_DETECTABLE_LANGUAGES = (*_BUNDLED_LIST_LANGUAGES, *_LIBRARY_LIST_LANGUAGES, *_DETECTION_ONLY_LANGUAGES)
# Corrections to both sources: words to remove, and words to add.
_CONTENT_WORDS = {
    "arabic": "اثر اجل احد اطار اكد امس اول ايار ايام باسم برس بن سنة شخصا صباح صفر عام عاما عدد عشر عشرة "
    "غدا قال قوة كلم لقاء مايو مساء واحد واكد وقال وقف يوم",
    "bulgarian": "бивш глас два две ден днес дни екип иска каза лош май мек нов нова нови пъти син смях три утре часа",
    "chinese": "人 好 小 打 拿 看 靠",
    "dutch": "wezen",
    "english": "ain don haven ma shan won",
    "finnish": "aika ajan apu asia avun hyvä jää koko kyse meni sata tule uusi yksi",
    "french": "aura auras avions",
    "german": "weg",
    "hindi": "घर दो कहा पूरा वर्ग",
    "hungarian": "cikk első jó nagy új",
    "italian": "faccia",
    "romanian": "azi bine fata mare mod nou noua",
    "russian": "два три хорошо",
    "spanish": "estado estados sentido sentidos",
    "swedish": "sitta",
}
_MISSING_WORDS = {
    "arabic": "أن إن أو إلى إذا أي أنه",  # spellings with a hamza
    "chinese": "於 為 與 後 對 並 從 這 個 們 當 該 還 來 給 讓 則 卻 雖 無 麼",  # traditional forms
    "english": "can't",
    "romanian": "și în să că după până când fără dacă între către",  # spellings with accents
}

LANGUAGE_CHECK_PARAGRAPHS = 2_000  # how many paragraphs of a source callers pass to `check_language`
_SAMPLE_PARAGRAPHS = 100
_SAMPLE_CHARACTERS = 12_000
_MIN_LETTERS = 100  # a shorter sample is not checked
_MIN_SCRIPT_SHARE = 0.7
_MIN_UNSPACED_SCRIPT_SHARE = 0.6  # lower, because whole clauses would become words
_SYLLABLE_WEIGHT = 3  # a Chinese, Japanese or Korean character carries about as much as three letters
# Prose has many distinct function words, which make up a large share of it. Names, code and invented words match a
# few of any language's by chance. A long function word has three letters or more.
_MIN_FUNCTION_WORD_SHARE = 0.12
_MIN_FUNCTION_WORDS = 7
_MIN_LONG_FUNCTION_WORDS = 3
# Finnish, Turkish and Polish use suffixes in place of many function words: more distinct ones offset a lower share.
_MIN_SUFFIXING_SHARE = 0.04
_MIN_SUFFIXING_LONG_WORDS = 10
_MIN_HIT_RATIO = 4  # occurrences of the other language's function words, per occurrence of the chosen language's

# A script is identified by the first word of its characters' Unicode names.
_HAN, _KANA = "CJK", ("HIRAGANA", "KATAKANA")
_UNSPACED_SCRIPT_LANGUAGES = {
    "THAI": "Thai",
    "LAO": "Lao",
    "KHMER": "Khmer",
    "MYANMAR": "Burmese",
    "TIBETAN": "Tibetan",
}
# The likeliest language of a script that is not named after it.
_SCRIPT_LANGUAGES = {"CYRILLIC": "russian", "DEVANAGARI": "hindi", "HANGUL": "korean"}
_EPONYMOUS_SCRIPTS = ("ARABIC", "ARMENIAN", "BENGALI", "GEORGIAN", "GREEK", "HEBREW", "TAMIL", "TELUGU")


def resolve_language(language: str) -> str:
    """Return the entry of LANGUAGES for `language`: a name in any case, an ISO 639 code, or a tag such as pt-BR."""
    alias = str(language).strip().lower().replace("_", "-").partition("-")[0]
    if alias in _LANGUAGE_BY_ALIAS:
        return _LANGUAGE_BY_ALIAS[alias]
    hint = "".join(f" (did you mean {name}?)" for name in get_close_matches(alias, LANGUAGES, 1, 0.75))
    choices = f"one of {', '.join(LANGUAGES)}, or an ISO code"
    raise SettingsError(f"{format_parameter('language')} cannot be {language!r}{hint}: use {choices}")


def resolve_tokeniser_settings(
    current: TokeniserSettings | None, changes: Mapping[str, Any], version: int = TOKENISER_VERSION
) -> TokeniserSettings:
    """Return `current` (or the defaults) with `changes` applied, validated, and its language and stop list resolved."""
    previous = current or TokeniserSettings()
    settings = replace(previous, **changes)
    settings = replace(settings, language=resolve_language(settings.language))
    for pattern in settings.strip:
        compile_strip_pattern(pattern)
    if settings == current and settings.stop_words is not None:
        return settings
    if settings.language == "chinese" and not settings.pretokenized:
        import_jieba()
    if settings.language in _UNSEGMENTED_LANGUAGES and not settings.pretokenized:
        raise SettingsError(
            f"there is no segmenter for {format_parameter('language', settings.language)}: "
            f"put spaces between the words, then add {format_parameter('pretokenized', True)}"
        )
    if settings.stop_words is None or (
        "stop_words" not in changes
        and settings.stop_words == get_default_stop_words(resolve_language(previous.language))
    ):
        return replace(settings, stop_words=get_default_stop_words(settings.language))
    return replace(settings, stop_words=normalise_stop_words(settings.stop_words, settings, version))


def convert_tokeniser(settings: TokeniserSettings, version: int = TOKENISER_VERSION) -> Tokeniser:
    """Return a tokeniser of `version` with `settings`, whose stop words another version may have spelt."""
    stop_words = normalise_stop_words(settings.stop_words or (), settings, version)
    return Tokeniser(replace(settings, stop_words=stop_words), version)


def normalise_stop_words(
    entries: Iterable[str], settings: TokeniserSettings, version: int = TOKENISER_VERSION
) -> tuple[str, ...]:
    """Return `entries` as sorted, distinct tokens under `settings`. An entry of several tokens is dropped."""
    tokeniser = Tokeniser(TokeniserSettings(settings.language, (), settings.pretokenized), version).literal
    return tuple(sorted({key for key in map(tokeniser.make_key, entries) if key and " " not in key}))


def get_default_stop_words(language: str) -> tuple[str, ...]:
    """Return the sorted stop list of `language`, which is empty if there is no reliable one."""
    return () if language in _DETECTION_ONLY_LANGUAGES else load_function_words(language)


@cache
def load_function_words(language: str) -> tuple[str, ...]:
    """Return the sorted short, frequent words that identify `language`; () if it has no list."""
    if language not in _DETECTABLE_LANGUAGES:
        return ()
    if language in _BUNDLED_LIST_LANGUAGES:
        words = _read_bundled_lists()[language].split()
    else:
        from stop_words import get_stop_words

        words = [word for word in get_stop_words(language) if len(word) <= _MAX_LIBRARY_WORD_LENGTH]
    words += f"{_MISSING_WORDS.get(language, '')} {ELIDED_WORDS.get(language, '')}".split()
    content_words = _CONTENT_WORDS.get(language, "").split()
    return tuple(word for word in normalise_stop_words(words, TokeniserSettings(language)) if word not in content_words)


@cache
def _read_bundled_lists() -> dict[str, str]:
    """Return the space-separated words of function_words.toml, by language."""
    import tomllib
    from importlib.resources import read_text

    return tomllib.loads(read_text("sdrindex.text", "function_words.toml", encoding="utf-8"))


def check_language(settings: TokeniserSettings, paragraphs: Sequence[str], source: str) -> None:
    """Raise SettingsError, naming `source`, if `paragraphs` are mostly in a language that `settings` do not suit."""
    if settings.pretokenized:
        return
    sample = _sample_text(paragraphs)
    script_counts = _count_scripts(sample)
    if script_counts.total() < _MIN_LETTERS:
        return
    [(script, letter_count)] = script_counts.most_common(1)
    share = letter_count / script_counts.total()
    if share >= _MIN_UNSPACED_SCRIPT_SHARE and (script == _HAN or script in _UNSPACED_SCRIPT_LANGUAGES):
        _check_unspaced_script(settings, sample, script, source)
        return
    if settings.language not in STEMMED_LANGUAGES and not settings.stop_words:
        return  # no setting is specific to a language

    expected_words = (*(settings.stop_words or ()), *load_function_words(settings.language))
    if language := _detect_other_language(_count_words(sample, settings), settings):
        problem, advice = f"looks like {language.title()}", format_parameter("language", language)
    elif share >= _MIN_SCRIPT_SHARE and script != "LATIN" and script not in _count_scripts(" ".join(expected_words)):
        language = script.lower() if script in _EPONYMOUS_SCRIPTS else _SCRIPT_LANGUAGES.get(script, "other")
        problem = f"is in {script.title()} script"
        advice = f"its own language, such as {format_parameter('language', language)}"
    else:
        return
    raise SettingsError(
        f"{source} {problem}, but the stop words and stems are {settings.language.title()}: "
        f"use {advice} (a mixture of languages needs {format_parameter('language', 'other')})"
    )


def _sample_text(paragraphs: Sequence[str]) -> str:
    """Join the middles of evenly spaced `paragraphs`, so that neither a preface nor a heading dominates the sample."""
    selected = paragraphs[:: len(paragraphs) // _SAMPLE_PARAGRAPHS + 1]
    length = _SAMPLE_CHARACTERS // max(1, len(selected))
    return " ".join(text[max(0, len(text) - length) // 2 :][:length] for text in selected)


def _count_scripts(text: str) -> Counter[str]:
    """Count the letters and vowel signs of `text` by script. Kana count as Han, because Japanese mixes the two."""
    script_counts: Counter[str] = Counter()
    for character, count in Counter(unicodedata.normalize("NFKC", text)).items():
        if unicodedata.category(character)[0] in "LM":
            script = unicodedata.name(character, "UNKNOWN").replace("-", " ").split()[0]
            script = _HAN if script in _KANA else script
            script_counts[script] += count * (_SYLLABLE_WEIGHT if script in (_HAN, "HANGUL") else 1)
    return script_counts


def _check_unspaced_script(settings: TokeniserSettings, sample: str, script: str, source: str) -> None:
    """Raise SettingsError unless `settings` segment `sample`, whose `script` has no spaces between words."""
    is_japanese = 10 * sum("\u3041" <= character <= "\u30fa" for character in sample) > len(sample)
    language = _UNSPACED_SCRIPT_LANGUAGES.get(script, "Japanese" if is_japanese else "Chinese")
    option, pretokenized = format_parameter("language", language.lower()), format_parameter("pretokenized", True)
    if language != "Chinese":
        raise SettingsError(
            f"{source} looks like {language}, for which there is no segmenter here: "
            f"put spaces between its words, then use {pretokenized} {option}"
        )
    if settings.language != "chinese":
        raise SettingsError(
            f"{source} looks like Chinese, which needs a segmenter: use {option} "
            f"(with {pretokenized} if spaces already separate its words)"
        )


def _count_words(sample: str, settings: TokeniserSettings) -> Counter[str]:
    """Count the unstemmed tokens of `sample` that start with a letter."""
    tokeniser = Tokeniser(settings).literal
    word_counts: Counter[str] = Counter()
    for chunk, count in Counter(sample.split()).items():
        for token in tokeniser.tokenise_chunk(chunk.strip(tokeniser.edge_punctuation)):
            if token[:1].isalpha():
                word_counts[token] += count
    return word_counts


def _detect_other_language(word_counts: Counter[str], settings: TokeniserSettings) -> str | None:
    """Return the language whose function words far outnumber those of `settings` in `word_counts`, if there is one."""

    def count_hits(words: set[str], min_length: int = 2) -> int:
        # Single letters are function words in half of all languages, and variables in the rest.
        return sum(word_counts[word] for word in words if len(word) >= min_length)

    expected = word_counts.keys() & (settings.stop_words or ())
    if count_hits(expected, min_length=3) >= _MIN_FUNCTION_WORD_SHARE * word_counts.total():
        return None
    expected |= word_counts.keys() & load_function_words(settings.language)
    matches = {language: word_counts.keys() & load_function_words(language) for language in _DETECTABLE_LANGUAGES}
    language = max(matches, key=lambda name: count_hits(matches[name]))
    foreign = matches[language] - expected
    if count_hits(foreign) <= _MIN_HIT_RATIO * count_hits(expected - matches[language]):
        return None
    share = count_hits(foreign) / word_counts.total()
    distinct_count, long_count = (sum(len(word) >= length for word in foreign) for length in (2, 3))
    if share >= _MIN_SUFFIXING_SHARE and long_count >= _MIN_SUFFIXING_LONG_WORDS:
        return language
    is_varied = distinct_count >= _MIN_FUNCTION_WORDS and long_count >= _MIN_LONG_FUNCTION_WORDS
    return language if is_varied and share >= _MIN_FUNCTION_WORD_SHARE else None
