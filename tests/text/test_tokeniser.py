import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex.errors import SettingsError
from sdrindex.text.languages import resolve_tokeniser_settings
from sdrindex.text.tokeniser import BREAK, MAX_WORD_LENGTH, Tokeniser


def make_tokeniser(**changes):
    return Tokeniser(resolve_tokeniser_settings(None, changes))


def format_tokens(text, **changes):
    return " ".join(token or "|" for token in make_tokeniser(**changes).tokenise(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Apple APPLE Straße ΟΔΟΣ οδος", "apple apple strasse οδος οδος"),
        ("caf\xe9 cafe\u0301 CAFE\u0301 cafe", "café café café cafe"),
        ("ﬁsh Ｗｉｄｅ km² Java™ 1½", "fish wide km2 java 1 1 2"),
        ("don't don’t donʼt don´t O’Brien", "don't don't don't don't o'brien"),
        ("John's John’s dogs' 1990's 'quoted'", "john john dogs 1990 quoted"),
        ("I'm we've she'll they're he'd ma'am", "i we she they he ma'am"),
        ("well-known well‐known Bose–Einstein TCP/IP", "well known well known bose einstein tcp ip"),
        ("COVID-19 COVID‑19-related F-16s", "covid-19 covid-19 related f-16s"),
        ("X-ray e-mail's once-in-a-lifetime", "x-ray e-mail once in a lifetime"),
        ("1990-1995 19-year-old", "1990 1995 19 year old"),
        ("co\xadoperate zero\u200bwidth \ufeffjoin\u200ded e\xad\u0301", "cooperate zerowidth joined é"),
        ("no\xa0break thin\u2009space", "no break thin space"),
        ("हिन्दी भाषा। தமிழ்", "हिन्दी भाषा | தமிழ்"),
        ("كَتَبَ كتـــب שָׁלוֹם", "كتب كتب שלום"),
        ("за\u0301мок мои\u0306 ѓавол", "замок мой ѓавол"),
        ("İstanbul I\u0307zmir ISTANBUL", "istanbul izmir istanbul"),
        ("C++ C++'s C# F♯ C++11 a+b page#top", "c++ c++ c# f# c++ 11 a b page top"),
        ("B12 3D mp3", "b12 3d mp3"),
        ("U.S.-based U.S U.S.'s Ph.D e.g. so", "u.s. based u.s. u.s. ph.d. e.g. | so"),
        ("end.Next example.com", "end | next example | com"),
        ("AT&T's R&D Barnes&Noble", "at&t r&d barnes noble"),
        ("3.14 1,000 $5 50% -7 in 1990.", "3.14 1,000 5 50 7 in 1990 |"),
        ("new_york __init__", "new york init"),
        ("(Yes!) no... “so” a—b c - d «e» f。g", "yes | no | so | a | b c | d | e | f | g"),
        ("lone\ud800half nul\0byte 😀", "lone | half nul byte"),
        ("Slow.<br /><BR>Dull<p class='x y'>end</p>", "slow | dull | end |"),
        ('un<i>real</i> <a href="/x" rel="me">link</a> flu<sup>2</sup>', "unreal link flu 2"),
        ("one&lt;br /&gt;two<!-- note -->three", "one | two | three"),
        ("vector<int> a < b and c > d", "vector int a b and c d"),
        ("&gt; R&amp;D &amp; caf&eacute;&nbsp;don&#39;t &amp;#x200B; &amp;amp;", "r&d café don't"),
        ("Barnes&Noble; Smith&amp;Sons;", "barnes noble | smith sons |"),
        ("see https://t.co/aB3 or:HTTP://x.org/a?b=1&amp;c=2, ok", "see | or | ok"),
        ("[guide](https://x.org/Kiln_(oven))next www.x.org bit.ly/3x pic.twitter.com/a1", "guide | next |"),
        ("Node.js/React awww.so and/or", "node | js react awww | so and or"),
        ("go 1\ufe0f\u20e3 2\u20e3now ℹ\ufe0finfo Ⓜ\ufe0fetro 👍🏽ok ❤\ufe0fyou", "go now info etro ok you"),
        ("diabetes¹ obesity²,³ in 2019⁴ flu.¹²⁻¹⁴ ⁵Note gout²", "diabetes obesity in 2019 flu | note gout"),
        ("5km² m³ χ² Ca²⁺ H₂O", "5km2 m3 χ2 ca2 h2o"),
        ("ΔΡΌΜΟΣ δρόμος, σ", "δρόμος δρόμος | σ"),
        ('צה"ל צה״ל ח"כים צ\'יפס צ׳יפס ב"בית"', "צה״ל צה״ל ח״כים צ'יפס צ'יפס ב | בית |"),
    ],
)
def test_word_rules(text, expected):
    assert format_tokens(text) == expected


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("french", "L’homme qu'il jusqu'à aujourd'hui a-t-il", "l homme qu il jusqu à aujourd'hui a t il"),
        ("italian", "dell'arte un’altra l'Italia", "dell arte un altra l italia"),
        ("english", "d'Artagnan", "d'artagnan"),
        ("turkish", "IŞIK Irmak İzmir İstanbul'da", "ışık ırmak izmir istanbul"),
        ("russian", "Ёлка елка", "елка елка"),
        ("romanian", "ţară țară", "țară țară"),
        ("persian", "كتاب کتاب خريدم می\u200cروم ها\u200c ٤۴", "کتاب کتاب خریدم می\u200cروم ها ۴۴"),
        ("german", "Ärzt:innen Bürger*in jede_r innen", "ärzt:innen bürger*in jede_r innen"),
        ("german", "Leser/-innen Leser(innen) Autor(in)", "leser/innen leser/innen | autor/in |"),
        ("german", "Leser*innenbrief Ort:Indien", "leser*innenbrief ort | indien"),
        ("chinese", "看https://x.cn/a手机", "看 | 手机"),
        ("chinese", "我在北京用iPhone手机，2008年", "我 在 北京 用 iphone 手机 | 2008 年"),
    ],
)
def test_rules_of_one_language(language, text, expected):
    assert format_tokens(text, language=language) == expected


@pytest.mark.parametrize(
    ("language", "forms", "other_word"),
    [
        ("korean", "서울 서울은 서울에서는 서울까지 서울입니다", "서"),
        ("korean", "사과 사과는 사과를 사과가", "사"),
        ("korean", "가을 가을에 가을이", "가"),
        ("korean", "고양이 고양이가 고양이들은", "고"),
        ("korean", "책 책을 책이", "책상"),
        ("greek", "ΘΑΛΑΣΣΑ θάλασσα", "θάλασσες"),
        ("german", "Lehrer Lehrer:innen Lehrer*in", "innen"),
        ("persian", "می\u200cروم میروم", "روم"),
    ],
)
def test_forms_of_one_word_share_a_stem(language, forms, other_word):
    tokeniser = make_tokeniser(language=language)
    [stem] = set(map(tokeniser.stem, tokeniser.tokenise(forms)))
    assert tokeniser.stem(other_word) != stem


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("english", "a<br>b &amp; http://t.co flu¹ ℹnfo", "a br b amp | http | t.co. flu1 info"),
        ("other", 'δρόμος צה"ל צ׳יפס', "δρόμοσ צה | ל צ יפס"),
        ("german", "Leser:innen Leser(in)", "leser | innen leser | in |"),
        ("persian", "كتاب می\u200cروم", "كتاب میروم"),
    ],
)
def test_version_1_gives_the_tokens_of_release_0_2(language, text, expected):
    tokeniser = Tokeniser(make_tokeniser(language=language).settings, version=1)
    assert " ".join(token or "|" for token in tokeniser.literal.tokenise(text)) == expected


@pytest.mark.parametrize("pretokenized", [False, True])
@pytest.mark.parametrize("letter", "xé")
def test_an_overlong_token_is_a_break(letter, pretokenized):
    longest = letter * MAX_WORD_LENGTH
    tokens = make_tokeniser(pretokenized=pretokenized).tokenise(f"{longest} {longest}{letter} end")
    assert tokens == [longest, BREAK, "end"]


def test_length_counts_after_folding():
    assert format_tokens("a " + "ß" * 40) == "a |"


@pytest.mark.parametrize(
    "unit", ["a.", "a'", "a-", "1,", "'s", "a&", "l'", "a.b/", "<a b=", "&amp;", "¹,", "\u0301", "中", "龘"]
)
def test_a_very_long_chunk_is_split(unit):
    language = "chinese" if unit in "中龘" else "french"
    tokens = make_tokeniser(language=language).tokenise("a " + unit * 20_000)
    assert tokens[0] == "a"
    assert max(map(len, tokens)) <= MAX_WORD_LENGTH


@pytest.mark.parametrize("query", ["New York", "new_york", " NEW-YORK. ", "“New\xa0York’s”"])
def test_a_phrase_has_one_key_however_it_is_typed(query):
    assert make_tokeniser().make_key(query) == "new york"


def test_pretokenized_keeps_tokens_and_case():
    text = "The bank_NOUN , -- Bank_VERB US new_york x. cafe\u0301 😀 ."
    assert format_tokens(text, pretokenized=True) == "the bank_NOUN | Bank_VERB US new_york x. café 😀 |"


def test_pretokenized_stop_words_are_not_words():
    tokeniser = make_tokeniser(pretokenized=True, stop_words=["the_DET", "of"])
    assert list(filter(tokeniser.is_word, tokeniser.tokenise("the_DET Of end_NOUN ; the"))) == ["end_NOUN", "the"]


def test_strip_drops_matches_and_keeps_their_neighbours_apart():
    assert format_tokens("Ad: one[12]two", strip=[r"^Ad:", r"\[\d+\]"]) == "one two"


def test_an_empty_strip_match_splits_no_word():
    assert format_tokens("word 12 more", strip=[r"\d*"]) == "word more"


def test_strip_does_not_apply_to_queries():
    assert make_tokeniser(strip=[r"^\w+"]).make_key("Apple") == "apple"


def test_a_backtracking_strip_pattern_times_out(monkeypatch):
    monkeypatch.setattr("sdrindex.text.tokeniser.STRIP_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(SettingsError, match=r"^strip .* took over"):
        make_tokeniser(strip=["(a|aa)+$"]).apply_strip_patterns("a" * 200 + "!")


def test_stems_leave_stop_words_and_never_become_one():
    assert format_tokens("Running dogs during cans", tokens="stems") == "run dog during cans"


def test_keys_offer_a_printed_stem_before_stemming_it_again():
    tokeniser = make_tokeniser(tokens="stems")
    assert tokeniser.make_key("agreed") == "agre"
    assert list(tokeniser.iter_candidate_keys("agre")) == ["agre", "agr"]


def test_keys_read_an_underscore_as_a_space_last_in_pretokenized_text():
    assert list(make_tokeniser(pretokenized=True).iter_candidate_keys("New_York")) == ["New_York", "New York"]


def test_make_key_imports_no_large_library():
    script = """
import sys
from sdrindex.text.tokeniser import Tokeniser
from sdrindex.settings import TokeniserSettings
assert Tokeniser(TokeniserSettings(stop_words=())).make_key("Caf\\xe9's") == "caf\\xe9"
chinese = Tokeniser(TokeniserSettings("chinese", ()))
assert next(chinese.iter_candidate_keys("\\u5317\\u4eac")) == "\\u5317\\u4eac"
print(*{"nltk", "jieba", "stop_words", "numba", "scipy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


FRAGMENTS = [*"aIsl1é İıßёаك中国 .,'’-_&+#\xad\u0301\u0307\u064eŉ™½", "qu", "ll", "++", "'s", "u.s"]
FRAGMENTS += [*'σςόצ"״׳\u200c¹²:*/(;', "abc", "innen", "<b>", "&amp;", "www."]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=25).map("".join)
fragment_texts = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)


@pytest.mark.parametrize(
    "changes",
    [{"language": name} for name in ("english", "french", "german", "persian", "turkish", "russian", "chinese")]
    + [{"pretokenized": True}],
    ids=str,
)
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(texts | fragment_texts)
def test_the_key_of_a_token_is_the_token(changes, text):
    tokeniser = make_tokeniser(**changes)
    for word in filter(None, tokeniser.tokenise(text)):
        assert tokeniser.make_key(word) == word
    assert tokeniser.make_key(tokeniser.make_key(text)) == tokeniser.make_key(text)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(texts)
def test_composed_and_decomposed_text_give_the_same_words(text):
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert make_tokeniser().make_key(composed) == make_tokeniser().make_key(decomposed)
