"""The sample sentences are model-written."""

import marshal
import os
import random
import subprocess
import sys

import pytest
from nltk.stem.snowball import SnowballStemmer

from sdrindex.errors import MissingExtraError, SettingsError
from sdrindex.text.languages import LANGUAGES, check_language, resolve_tokeniser_settings
from sdrindex.text.stemmer import get_stemmer
from sdrindex.text.tokeniser import Tokeniser

PROSE = {
    "english": "The river runs through the old town, and in spring it often floods the fields that lie "
    "below the church. People who live there have built their houses on the hill, because they do not "
    "want to lose them when the water comes. It was not always so, but they have learned from it.",
    "portuguese": "O rio passa pela cidade velha, e na primavera inunda os campos que ficam ao lado da "
    "igreja. As pessoas que vivem lá construíram as suas casas em uma colina, porque não querem ficar sem "
    "elas quando a água chega. Nem sempre foi assim, mas eles aprenderam muito com isso.",
    "norwegian": "Elva renner gjennom den gamle byen, og om våren flommer den ofte over jordene som ligger "
    "ved kirken. De som bor der har bygd husene sine på høyden, fordi de ikke vil miste dem når vannet "
    "kommer. Det var ikke alltid slik, men de har lært av det.",
    "german": "Der Fluss fließt durch die alte Stadt, und im Frühling überschwemmt er oft die Felder, die "
    "unter der Kirche liegen. Die Leute haben ihre Häuser auf dem Hügel gebaut, weil sie sie nicht "
    "verlieren wollen, wenn das Wasser kommt. Das war nicht immer so, aber sie haben daraus gelernt.",
    "french": "La rivière traverse la vieille ville, et au printemps elle inonde les champs qui sont près "
    "de l'église. Les gens ont bâti leurs maisons sur une colline, parce qu'ils ne veulent pas les perdre "
    "dans la crue. Ce ne fut pas toujours ainsi, mais ils ont appris avec le temps.",
    "russian": "Река течёт через старый город, и весной она часто заливает поля, которые лежат за "
    "церковью. Люди построили свои дома на холме, потому что не хотят потерять их, когда придёт вода. "
    "Так было не всегда, но они уже многому научились.",
    "chinese": "这条河流经老城，春天常常淹没教堂下面的田地。"
    "住在那里的人把房子建在山上，因为他们不想在洪水到来时失去家园。",
    "greek": "Το ποτάμι περνά μέσα από την παλιά πόλη και την άνοιξη συχνά πλημμυρίζει τα χωράφια κάτω από "
    "την εκκλησία. Οι άνθρωποι έχτισαν τα σπίτια τους στον λόφο.",
    "hindi": "नदी पुराने शहर से होकर बहती है और वसंत में अक्सर खेतों को डुबो देती है। वहाँ रहने वाले लोगों ने अपने घर "
    "पहाड़ी पर बनाए हैं, क्योंकि वे पानी आने पर उन्हें खोना नहीं चाहते। पहले ऐसा नहीं था, लेकिन अब सब सीख गए हैं।",
}
JAPANESE = (
    "川は古い町を流れていて、春になると教会の下の畑がよく水につかります。そこに住む人々は丘の上に家を建てました。"
)
THAI = "แม่น้ำไหลผ่านเมืองเก่าและในฤดูใบไม้ผลิมักจะท่วมทุ่งนาที่อยู่ใต้โบสถ์ ผู้คนสร้างบ้านบนเนินเขา " * 3


def make_settings(name, **changes):
    return resolve_tokeniser_settings(None, {"language": name, **changes})


@pytest.mark.parametrize("alias", ["portuguese", "Portuguese", " PT ", "por", "pt-BR", "pt_PT"])
def test_a_language_is_stored_under_one_name(alias):
    assert make_settings(alias) == make_settings("portuguese")
    assert make_settings(alias).language == "portuguese"


def test_a_misspelt_language_is_rejected_with_the_valid_choices():
    with pytest.raises(SettingsError, match=r"^language .*did you mean russian.*bulgarian.*other"):
        make_settings("rusian")


@pytest.mark.parametrize("name", sorted(set(SnowballStemmer.languages) - {"porter"}))
def test_every_snowball_language_has_stop_words_and_stems_anything(name):
    settings = make_settings(name)
    assert len(settings.stop_words) > 50
    assert all(get_stemmer(name)(word) for word in [*settings.stop_words, "a", "é", "ال", "я", "x'y", "中"])


def test_resolving_settings_is_idempotent():
    for name in LANGUAGES:
        settings = make_settings(name, pretokenized=name in "burmese japanese khmer lao thai tibetan")
        assert (
            resolve_tokeniser_settings(settings, {"language": name.upper(), "stop_words": settings.stop_words})
            == settings
        )


@pytest.mark.parametrize(
    ("name", "stopped", "kept"),
    [
        ("english", "The isn't can't I'm we've", "fire system bill interest won haven"),
        ("russian", "И ещё её", "человек время год"),
        ("spanish", "El más", "estados tiempo"),
        ("french", "L' qu' jusqu'", "avions homme"),
        ("romanian", "şi în", "mare oraș"),
        ("hungarian", "És ők", "cikk nagy"),
        ("arabic", "في إلى", "يوم مليون"),
        ("bulgarian", "на се", "година живот"),
        ("chinese", "的 了", "人 问题"),
    ],
)
def test_function_words_are_stopped_and_content_words_kept(name, stopped, kept):
    tokeniser = Tokeniser(make_settings(name))
    assert list(filter(tokeniser.is_word, tokeniser.tokenise(f"{stopped} {kept}"))) == kept.split()


def test_changing_the_language_replaces_the_default_stop_list():
    assert resolve_tokeniser_settings(make_settings("en"), {"language": "ru"}) == make_settings("ru")
    assert resolve_tokeniser_settings(make_settings("other"), {"language": "ru"}) == make_settings("ru")


@pytest.mark.parametrize("stop_words", [(), ("foo",)])
def test_changing_the_language_keeps_a_custom_stop_list(stop_words):
    assert (
        resolve_tokeniser_settings(make_settings("en", stop_words=stop_words), {"language": "ru"}).stop_words
        == stop_words
    )


def test_custom_stop_words_are_normalised_like_tokens():
    entries = ["The", "the", "Don’t", "CAFE\u0301", "running", "", "...", "New York"]
    settings = make_settings("en", stop_words=entries, tokens="stems", strip=["the"])
    assert settings.stop_words == ("café", "don't", "running", "the")


@pytest.mark.parametrize("pattern", ["(", "*a", "[a", r"\p{Nope}"])
def test_a_bad_strip_pattern_is_refused(pattern):
    with pytest.raises(SettingsError, match=r"^strip .* is not a regular expression"):
        resolve_tokeniser_settings(make_settings("en"), {"strip": [pattern]})


@pytest.mark.parametrize(
    ("name", "first_inflection", "second_inflection"),
    [
        ("english", "running", "runs"),
        ("russian", "книга", "книгами"),
        ("norwegian", "bilen", "biler"),
        ("portuguese", "meninas", "menino"),
        ("romanian", "cântați", "cântau"),
        ("hungarian", "kertből", "kertben"),
        ("arabic", "الكتاب", "بالكتاب"),
    ],
)
def test_inflections_share_a_stem(name, first_inflection, second_inflection):
    assert get_stemmer(name)(first_inflection) == get_stemmer(name)(second_inflection)


def test_an_arabic_stem_does_not_depend_on_the_words_before():
    words = ["الكتاب", "يكتبون", "والمدرسة", "فسيكتبها", "كتابهم", "بالقلم", "سيلعبون"]
    alone = [SnowballStemmer("arabic").stem(word) for word in words]
    assert [get_stemmer("arabic")(word) for word in words * 2] == alone * 2


def test_a_language_without_a_stemmer_keeps_its_words():
    assert get_stemmer("bulgarian")("книгите") == "книгите"


def test_chinese_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(MissingExtraError, match="chinese"):
        make_settings("zh")
    assert make_settings("zh", pretokenized=True).language == "chinese"


def test_the_segmenter_logs_nothing_and_ignores_a_cache_in_the_temp_directory(tmp_path):
    (tmp_path / "jieba.cache").write_bytes(marshal.dumps(({"我": 0, "我爱": 0, "我爱北": 0, "我爱北京": 9}, 9)))
    script = """
from sdrindex.text.stemmer import segment_chinese
print(len(segment_chinese("\\u6211\\u7231\\u5317\\u4eac")))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("3\n", "")


def test_a_language_with_no_segmenter_needs_pretokenized_text():
    with pytest.raises(SettingsError, match="pretokenized=True"):
        make_settings("ja")


@pytest.mark.parametrize("name", PROSE)
def test_prose_in_the_configured_language_is_accepted(name):
    check_language(make_settings(name), [PROSE[name]], "dump")


@pytest.mark.parametrize(
    ("configured", "actual"),
    [("english", name) for name in PROSE if name != "english"]
    + [("russian", "english"), ("spanish", "portuguese"), ("other", "chinese"), ("chinese", "russian")],
)
def test_prose_in_another_language_is_rejected_with_its_name(configured, actual):
    with pytest.raises(SettingsError, match=rf"^dump\.txt .*language='{actual}'"):
        check_language(make_settings(configured), [PROSE[actual]], "dump.txt")


@pytest.mark.parametrize("configured", ["english", "chinese", "other"])
@pytest.mark.parametrize("text", [JAPANESE, THAI], ids=["japanese", "thai"])
def test_an_unspaced_script_asks_for_pretokenized_text(configured, text):
    with pytest.raises(SettingsError, match="pretokenized=True"):
        check_language(make_settings(configured), [text], "dump")


def test_a_language_with_rare_function_words_is_detected_by_their_distinct_count():
    function_words = ["ama", "için", "gibi", "daha", "çok", "veya", "kadar", "çünkü", "bunu", "değil", "hiç", "nasıl"]
    paragraphs = [f"{'nehirlerden köylerimize taşıyorlar ' * 5} {word}" for word in function_words]
    with pytest.raises(SettingsError, match="language='turkish'"):
        check_language(make_settings("en"), paragraphs, "dump")


def generate_pseudowords(syllables):
    rng = random.Random(0)
    words = ("".join(rng.choice("bdklmnstv") + rng.choice("aeiou") for _ in range(syllables)) for _ in range(900))
    return [" ".join(words)]


@pytest.mark.parametrize(
    "paragraphs",
    [
        [],
        ["", "12 34"],
        ["Привет, мир", "你好"],
        [PROSE["english"], PROSE["french"], PROSE["english"]],
        [PROSE["english"], PROSE["russian"], PROSE["english"], PROSE["chinese"]],
        ["Rio de Janeiro", "La Paz", "Los Angeles", "Las Vegas", "El Paso", "Mar del Plata"] * 50,
        ["for (i = 0; i < n; i++) { a[i] = de(x, y, e, o); en = se + la; }"] * 50,
        generate_pseudowords(1),
        generate_pseudowords(2),
    ],
    ids=["none", "numbers", "notes", "quotation", "scripts", "names", "code", "syllables", "made-up"],
)
def test_english_settings_accept_what_is_not_foreign_prose(paragraphs):
    check_language(make_settings("en"), paragraphs, "dump")


def test_language_other_pretokenized_and_a_matching_stop_list_pass_the_check():
    check_language(make_settings("other"), [PROSE["russian"]], "dump")
    check_language(make_settings("en", pretokenized=True), [JAPANESE], "dump")
    check_language(make_settings("en", stop_words=make_settings("ru").stop_words), [PROSE["russian"]], "dump")
