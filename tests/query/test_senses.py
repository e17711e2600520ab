"""A word's senses, and the sense of a text."""

import pytest

from sdrindex import Index
from sdrindex.errors import QueryError, UnknownWordError

TWO_MEANINGS = {
    "jaguar": ("lion", "car"),
    "organ": ("piano", "blood"),
    "bank": ("money", "river"),
    "mercury": ("planet", "metal"),
    "apple": ("pear", "computer"),
}


def collect_bits(groups):
    return sorted(bit for group in groups for bit in group.bits)


@pytest.mark.parametrize("word", TWO_MEANINGS)
def test_ambiguous_word_has_two_senses(sample, word):
    senses = sample.senses(word)
    assert len(senses) == 2
    assert collect_bits(senses) == sample.fingerprint(word).bits.tolist()
    assert senses[0].share >= senses[1].share and senses[0].share + senses[1].share == pytest.approx(1)

    def classify_meaning(query):
        return max(TWO_MEANINGS[word], key=lambda anchor: sample.similarity(anchor, query))

    meanings = [classify_meaning(" + ".join(neighbour.word for neighbour in sense.neighbours)) for sense in senses]
    assert set(meanings) == set(TWO_MEANINGS[word])
    for sense, expected in zip(senses, meanings, strict=True):
        assert sense.label and len(sense.paragraphs) == 2
        assert all(word in text.lower() and classify_meaning(text) == expected for _, _, text in sense.paragraphs)


@pytest.mark.parametrize("word", "violin lion planet river copper fruit computer engine piano tiger pear loan".split())  # noqa: SIM905
def test_unambiguous_word_has_one_sense(sample, word):
    (sense,) = sample.senses(word, topn=5)
    assert (sense.share, sense.neighbours) == (1, sample.similar(word, 5))


def test_subtracting_one_meaning_leaves_one(sample):
    assert len(sample.senses("jaguar - car - engine")) == 1


def test_senses_have_disjoint_neighbours_and_a_short_repr(sample):
    first, second = sample.senses("bank", topn=5)
    assert not {neighbour.word for neighbour in first.neighbours} & {neighbour.word for neighbour in second.neighbours}
    assert first.label in repr(first) and len(repr(first)) < 200


def test_sense_of_classifies_texts(sample):
    texts = ["The bank lends money at interest.", "Reeds grow on the banks of the river.", "A loan of money.", "Bank!"]
    money, river, *unknown = sample.sense_of("bank", iter(texts))
    senses = sample.senses("bank")
    assert unknown == [None, None] and money != river
    assert "river" in senses[river].paragraphs[0].text.lower()
    for sense_index, sense in enumerate(senses):
        assert sample.sense_of("bank", [paragraph.text for paragraph in sense.paragraphs]) == [sense_index, sense_index]
    assert sample.sense_of("bank", texts[0]) == [money]
    assert sample.sense_of("bank", []) == [] and sample.sense_of("bank", [""]) == [None]
    with pytest.raises(QueryError):
        sample.sense_of("bank", [3])


def test_where_restricts_senses_to_matching_articles(sample, sample_records):
    where = "subject = 'fruit'"
    records = [record for record in sample_records if record["subject"] == "fruit"]
    text = " ".join(record["text"] for record in records).lower()
    (sense,) = sample.senses("apple", where=where, paragraphs=20)
    assert {paragraph.title for paragraph in sense.paragraphs} <= {record["title"] for record in records}
    assert all(word in text for word in [*sense.label.split(", "), *(word for word, _, _ in sense.neighbours)])
    with pytest.raises(UnknownWordError, match="chosen articles"):
        sample.senses("violin", where=where)


@pytest.mark.parametrize(("word", "advice"), [("jagaur", "did you mean 'jaguar'"), ("Qzxqzxq", "check its spelling")])
def test_absent_word_raises_with_advice(sample, word, advice):
    for call in (sample.senses, lambda word: sample.sense_of(word, ["a text"])):
        with pytest.raises(UnknownWordError, match=f"does not occur.*{advice}"):
            call(word)


def test_ngram_senses_come_from_its_paragraphs(sample):
    assert all("of the river" in paragraph.text.lower() for paragraph in sample.senses("of the river")[0].paragraphs)
    with pytest.raises(UnknownWordError, match="does not occur"):
        sample.senses("violin planet")


def test_slim_export_and_expression_use_bits(sample, tmp_path):
    sample.export(tmp_path / "slim.db", format="slim")
    texts = ["The jaguar hunts its prey in the forest.", "The Jaguar is a sports car with a fast engine."]
    with Index(tmp_path / "slim.db") as slim:
        for index, query in ((slim, "jaguar"), (sample, "lion | car")):
            assert collect_bits(index.senses(query)) == index.fingerprint(query).bits.tolist()
            assert sorted(index.sense_of(query, texts)) == [0, 1]


def test_senses_are_independent_of_ingestion_order(sample, sample_records, tmp_path):
    with Index(tmp_path / "reversed.db") as other:
        other.fit(source=sample.path)
        other.add(sample_records[::-1], rebuild=True)
        results = [
            [(sense.label, sense.bits, sense.share) for sense in index.senses("organ")] for index in (sample, other)
        ]
    assert results[0] == results[1]
