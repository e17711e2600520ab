import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex.text.encoder import encode_paragraphs
from sdrindex.text.languages import resolve_tokeniser_settings
from sdrindex.text.tokeniser import Tokeniser

ENGLISH = Tokeniser(resolve_tokeniser_settings(None, {}))
FRAGMENTS = [*"aIs1é中 \t\n\r\v\f\x1c\x85\xa0\0.,;:!?()[]\"'’-_&+#\xad\u0301", " the ", "U.S.", "dogs", "x" * 65]
FRAGMENTS += ["<br />", "<i>", "&amp;", "&#32;", "http://"]
paragraph_strategy = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join) | st.text(max_size=30)


def decode_documents(batch):
    bounds = zip(batch.offsets[:-1], batch.offsets[1:], strict=True)
    return [[batch.words[token] for token in batch.tokens[start:stop]] for start, stop in bounds]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"language": "french", "tokens": "stems"},
        {"language": "turkish", "stop_words": []},
        {"language": "arabic", "tokens": "stems"},
        {"language": "chinese"},
        {"language": "other", "strip": [r"\(.*?\)", r"\d*"]},
        {"pretokenized": True},
        {"pretokenized": True, "tokens": "stems", "strip": ["^a"]},
    ],
    ids=str,
)
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(paragraph_strategy, max_size=5))
def test_encode_gives_the_tokenisers_tokens(changes, texts):
    tokeniser = Tokeniser(resolve_tokeniser_settings(None, changes))
    batch = encode_paragraphs(texts, tokeniser)
    assert decode_documents(batch) == [tokeniser.tokenise(paragraph) for paragraph in texts]
    assert batch.words[: batch.reserved_count] == tokeniser.reserved_tokens
    assert len(set(batch.words)) == len(batch.words)


def test_the_hash_table_grows_for_many_distinct_words():
    words = [f"w{index}" for index in range(5_000)]
    assert decode_documents(encode_paragraphs([" ".join(words)], ENGLISH)) == [words]


def test_postings_count_words_but_not_stop_words_or_punctuation():
    batch = encode_paragraphs(["The cat, the Cat's dog.", "", "Of the!", "dog"], ENGLISH)
    offsets, documents, counts = batch.postings
    postings = {
        (word, int(documents[entry])): int(counts[entry])
        for index, word in enumerate(batch.words)
        for entry in range(offsets[index], offsets[index + 1])
    }
    assert postings == {("cat", 0): 2, ("dog", 0): 1, ("dog", 3): 1}


def test_a_documents_digest_does_not_depend_on_its_batch():
    together = encode_paragraphs(["one", "two"], ENGLISH).digests
    assert together[0] != together[1] == encode_paragraphs(["two"], ENGLISH).digests[0]
