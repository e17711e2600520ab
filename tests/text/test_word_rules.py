"""The word rules as queries see them, in new indexes and in those of an earlier release."""

import lzma
from pathlib import Path

import pytest

from sdrindex import Index

POSTS = [
    "My #garden at dusk<br />by @rose_fan https://example.org/garden",
    'The <a href="/garden">garden</a> caf&eacute; &amp; R&amp;D, I&#39;ll say',
    "A #garden_party, page#garden and a garden¹",
]


def add_texts(index, texts, **settings):
    index.add([{"id": f"post{number}", "text": text} for number, text in enumerate(texts)], **settings)


def find_matches(index, query):
    return [line.match for line in index.concordance(query)]


def find_highlights(index, query):
    return sorted(hit.text[start:stop] for hit in index.search(query) for start, stop in hit.matches)


def test_words_are_located_in_text_with_markup(tmp_path):
    with Index(tmp_path / "posts.db") as index:
        add_texts(index, POSTS)
        assert find_matches(index, "garden") == ["garden"] * 5
        assert [line.left for line in index.concordance("#garden")] == ["My "]
        assert find_matches(index, "#garden") == ["#garden"]
        assert find_matches(index, "by @rose_fan") == ["by @rose_fan"]
        assert find_matches(index, "garden café") == ["garden</a> caf&eacute;"]
        assert find_matches(index, "R&D") == ["R&amp;D"]
        assert find_matches(index, "I'll") == ["I&#39;ll"]
        for query in ("@garden", "br", "amp", "href", "https", "garden1"):
            assert find_matches(index, query) == []


@pytest.mark.parametrize(
    ("language", "text", "query", "expected"),
    [
        ("greek", "Η ΘΑΛΑΣΣΑ και η θάλασσα", "θάλασσα", ["ΘΑΛΑΣΣΑ", "θάλασσα"]),
        ("greek", "Η ΘΑΛΑΣΣΑ και η θάλασσα", "ΘΑΛΑΣΣΑ", ["ΘΑΛΑΣΣΑ", "θάλασσα"]),
        ("greek", "πότε ή ποτέ", "ποτέ", ["ποτέ"]),
        ("greek", "φως και φωσφόρος", "φως*", ["φως", "φωσφόρος"]),
        ("persian", "كتاب و کتاب", "کتاب", ["كتاب", "کتاب"]),
        ("persian", "می\u200cروم و میروم", "میروم", ["می\u200cروم", "میروم"]),
        ("hebrew", 'דו"ח אחד, דו״ח שני', 'דו"ח', ['דו"ח', "דו״ח"]),
        ("german", "Leser:innen sitzen innen", "innen", ["innen"]),
        ("german", "Leser*innen und Leser", "Leser*innen", ["Leser*innen"]),
    ],
)
def test_a_word_is_found_in_each_spelling(tmp_path, language, text, query, expected):
    with Index(tmp_path / "words.db") as index:
        add_texts(index, [text], language=language)
        assert find_matches(index, query) == expected


def test_search_finds_a_korean_noun_under_its_particles(tmp_path):
    with Index(tmp_path / "korean.db") as index:
        add_texts(index, ["서울은 크다.", "나는 서울에서 산다.", "바다는 멀다."], language="korean")
        assert find_highlights(index, "서울") == ["서울에서", "서울은"]


def test_a_released_index_keeps_its_rules_until_it_is_extended(tmp_path):
    content = lzma.decompress((Path(__file__).parents[1] / "indexing/format2/profile.db.xz").read_bytes())
    for name in ("old.db", "shard.db"):
        (tmp_path / name).write_bytes(content)
    with Index(tmp_path / "shard.db") as shard:
        add_texts(shard, POSTS, collection="shard")
    with Index(tmp_path / "old.db") as index, Index(tmp_path / "new.db") as adopter:
        add_texts(index, POSTS, collection="posts")
        index.merge([tmp_path / "shard.db"])
        index.rebuild_fingerprints(keep_map=True)
        assert find_matches(index, "amp") == ["amp"] * 4
        assert index.verify().ok

        add_texts(adopter, POSTS)
        assert find_matches(adopter, "amp") == []
        adopter.fit(source=tmp_path / "old.db")
        assert find_matches(adopter, "amp") == ["amp"] * 2
        assert adopter.verify().ok

        assert index.fit(extend=True).extended
        index.merge([tmp_path / "new.db"])
        assert find_matches(index, "amp") == []
        assert find_highlights(index, "café") == ["caf&eacute;"] * 3
        assert index.verify().ok
