"""`fit --pretrained`: its sources, the map that stores the prior, and the corpus's right to overrule it."""

import json
import os
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from sdrindex import Index
from sdrindex.errors import InputError, SettingsError
from sdrindex.model.embedding import PROFILE_WEIGHTS, choose_profile_weights
from sdrindex.model.prior import hash_words

# The corpus tells subjects apart, but not the groups within one. Only the vectors know those.
SUBJECTS, GROUPS, GROUP_SIZE, DIMENSIONS = 8, 5, 6, 48
HUB_MODEL = os.environ.get("SDRINDEX_TEST_MODEL")
_rng = random.Random(0)
_NAMES = iter(dict.fromkeys("".join(_rng.choices("bcdfghjklmnpqrtvwxz", k=7)) for _ in range(1_000)))
WORDS = [[[next(_NAMES) for _ in range(GROUP_SIZE)] for _ in range(GROUPS)] for _ in range(SUBJECTS)]
SUBJECT_WORDS = [[word for group in groups for word in group] for groups in WORDS]
RENAMED, MISSING, LATE = WORDS[0][0][0], WORDS[1][0][0], "latecomer"


def make_articles():
    rng = random.Random(1)
    texts = (" ".join(rng.choices(SUBJECT_WORDS[number % SUBJECTS], k=25)) + "." for number in range(1_200))
    return [{"id": str(number), "text": text} for number, text in enumerate(texts)]


def make_vectors():
    """Return vectors in which RENAMED belongs to another subject, MISSING is absent, and LATE is extra."""
    rng, vectors = np.random.default_rng(0), {}
    for groups in WORDS:
        subject_vector = rng.normal(size=DIMENSIONS)
        for group in groups:
            group_vector = subject_vector + rng.normal(size=DIMENSIONS)
            vectors |= {word: group_vector + 0.4 * rng.normal(size=DIMENSIONS) for word in group}
    vectors[RENAMED], vectors[LATE] = vectors[WORDS[5][0][0]], vectors[WORDS[2][3][0]]
    return {word: vector.astype(np.float32) for word, vector in vectors.items() if word != MISSING}


def write_vectors(path, vectors, header=True, binary=False):
    rows = (
        word.encode() + b" " + (vector.tobytes() if binary else " ".join(map(str, vector)).encode())
        for word, vector in vectors.items()
    )
    path.write_bytes(b"\n".join([*[b"%d %d" % (len(vectors), DIMENSIONS)] * header, *rows]))
    return path


def write_model2vec(path, vectors):
    """Save `vectors` as a WordPiece model, in which MISSING is built from pieces that lie in another subject."""
    from model2vec import StaticModel
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    piece_vector = vectors[WORDS[6][0][0]]
    vectors = {"[UNK]": piece_vector, **vectors, MISSING[:4]: piece_vector, f"##{MISSING[4:]}": piece_vector}
    tokenizer = Tokenizer(models.WordPiece({word: row for row, word in enumerate(vectors)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    StaticModel(np.stack(list(vectors.values())), tokenizer).save_pretrained(path)
    return path


def get_neighbours(index, word, count=5):
    return {neighbour.word for neighbour in index.similar(word, count)}


def compute_group_recall(index):
    """Return the share of words' five neighbours that are in their own group; 5 in 29 by chance."""
    groups = [group for groups in WORDS[2:5] for group in groups]
    return np.mean([len(get_neighbours(index, group[1]) & set(group)) / 5 for group in groups])


def read_disk_bytes(index):
    index.close()
    return b"".join(path.read_bytes() for path in index.path.parent.glob(f"*{index.path.name}*"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("plain") / "plain.db") as index:
        index.add(make_articles())
        index.fit()
        index.close()
        yield index


@pytest.fixture(scope="module")
def joined(plain, tmp_path_factory):
    directory = tmp_path_factory.mktemp("joined")
    plain.close()
    with Index(shutil.copy(plain.path, directory / "joined.db")) as index:
        index.fit(pretrained=write_vectors(directory / "source.vec", make_vectors()))
        (directory / "source.vec").unlink()  # nothing may read it again
        yield index


@pytest.fixture
def copy_index(tmp_path):
    copies = []

    def open_copy(source):
        source.close()
        copies.append(Index(shutil.copy(source.path, tmp_path / "copy.db")))
        return copies[-1]

    yield open_copy
    for index in copies:
        index.close()


def test_the_prior_adds_what_the_corpus_cannot_tell(plain, joined):
    assert compute_group_recall(plain) < 0.4 and compute_group_recall(joined) > 0.9
    assert joined.status().settings["pretrained"] == "source.vec" and plain.status().settings["pretrained"] is None


def test_a_sweep_uses_the_prior_only_where_a_fit_would(plain, joined, tmp_path):
    pairs = [
        f"{group[0]},{group[1]},1\n{group[0]},{groups[index - 1][1]},0\n"
        for groups in WORDS[2:]
        for index, group in enumerate(groups)
    ]
    (tmp_path / "pairs.csv").write_text("word1,word2,score\n" + "".join(pairs))

    def get_score(index, **options):  # with one resume file, whose points must not be confused
        records = index.sweep(tmp_path / "pairs.csv", {"seed": [0]}, resume_file=tmp_path / "resume", **options)
        return max(record["score"] for record in records)

    assert get_score(plain) == get_score(joined, preset="default", fresh=True) < 0.5 < get_score(joined)


def test_a_word_that_the_source_lacks_or_has_in_another_sense_follows_the_corpus(joined):
    assert get_neighbours(joined, RENAMED, 10) <= set(SUBJECT_WORDS[0])
    assert get_neighbours(joined, MISSING, 10) <= set(SUBJECT_WORDS[1])
    assert RENAMED not in get_neighbours(joined, WORDS[5][0][0], 10)


@pytest.mark.parametrize("kind", ["glove", "binary", "model2vec", "index"])
def test_every_kind_of_source(kind, plain, copy_index, tmp_path):
    vectors = {word.upper() if kind == "glove" else word: vector for word, vector in make_vectors().items()}
    if kind == "model2vec":
        source = write_model2vec(tmp_path / "model", vectors)
    elif kind == "index":
        groups = [group for groups in WORDS for group in groups]
        with Index(source := tmp_path / "other.db") as other:
            other.add(
                [" ".join(random.Random(seed).choices(groups[seed % 40], k=25)) for seed in range(800)], rebuild=True
            )
    else:
        source = write_vectors(tmp_path / "vectors", vectors, header=kind == "binary", binary=kind == "binary")
    index = copy_index(plain)
    index.fit(pretrained=source)
    assert compute_group_recall(index) > 0.75
    assert get_neighbours(index, MISSING) <= set(SUBJECT_WORDS[1])


def test_later_words_get_their_prior_and_updates_stay_exact(joined, copy_index, read_content, build_expected):
    index = copy_index(joined)
    unseen = index.fingerprint(LATE)
    assert not unseen.guessed and "pretrained vector" in unseen.notes[0]
    assert get_neighbours(index, LATE) <= set(WORDS[2][3])
    update = [{"id": f"u{start}", "text": " ".join([LATE, *SUBJECT_WORDS[2][start::5]])} for start in range(3)]
    index.add(update)
    index.rebuild_fingerprints(keep_map=True)
    assert not index.fingerprint(LATE).notes and get_neighbours(index, LATE) <= set(WORDS[2][3])
    assert read_content(index) == build_expected([*update, *make_articles()], index.path)


def test_an_extension_a_refit_and_a_purge_keep_the_prior_until_a_preset(joined, copy_index):
    index = copy_index(joined)
    for refit in (lambda: index.fit(extend=True), lambda: index.fit(seed=1), lambda: index.remove("0", purge=True)):
        refit()
        assert compute_group_recall(index) > 0.9
    with pytest.raises(SettingsError, match="give pretrained again"):
        index.fit(tokens="stems")
    assert index.status().settings["pretrained"] == "source.vec"
    index.fit(preset="default")
    assert index.status().settings["pretrained"] is None


@pytest.mark.parametrize("purge", [False, True])
def test_a_removed_name_leaves_no_trace_in_the_prior(purge, plain, copy_index, tmp_path, monkeypatch):
    vectors = make_vectors()
    monkeypatch.setattr("sdrindex.evaluation.pretrained.MAX_GENERAL_WORDS", len(vectors))
    vectors |= {"zqsecret": vectors[LATE], "zqabsent": vectors[LATE]}
    index, (secret_hash, absent_hash) = copy_index(plain), hash_words(["zqsecret", "zqabsent"])
    index.add([{"id": "s", "text": " zqsecret ".join(SUBJECT_WORDS[2])}])
    index.fit(pretrained=write_vectors(tmp_path / "source.vec", vectors))
    content = read_disk_bytes(index)
    assert secret_hash.tobytes() in content and absent_hash.tobytes() not in content
    index.remove("s", purge=purge)
    index.rebuild_fingerprints()
    content = read_disk_bytes(index)
    assert secret_hash.tobytes() not in content and b"zqsecret" not in content
    assert index.verify().ok


def test_shift_and_senses_do_not_see_the_prior(sample, copy_index, tmp_path):
    """Random vectors would change any result that used them."""
    rng = np.random.default_rng(0)
    vectors = {word: rng.normal(size=DIMENSIONS).astype(np.float32) for word in sample.words() if " " not in word}
    index = copy_index(sample)
    index.fit(pretrained=write_vectors(tmp_path / "random.vec", vectors))
    assert index.shift(where="id % 2 = 0") == sample.shift(where="id % 2 = 0") != []
    for word in ("jaguar", "bank", "apple"):
        shares, expected = ([sense.share for sense in each.senses(word)] for each in (index, sample))
        assert shares == pytest.approx(expected, abs=0.05)


def test_a_bad_source_is_refused_and_changes_nothing(plain, copy_index, tmp_path):
    index = copy_index(plain)
    foreign = write_vectors(tmp_path / "de.vec", {f"{word}chen": vector for word, vector in make_vectors().items()})
    (tmp_path / "empty").mkdir()
    source = write_vectors(tmp_path / "source.vec", make_vectors())
    for options, error, message in [
        ({"pretrained": foreign}, InputError, "only 0% .* another language"),
        ({"pretrained": "vectors/missing.vec"}, InputError, "does not exist"),
        ({"pretrained": "potion"}, InputError, "owner/model"),
        ({"pretrained": tmp_path / "empty"}, InputError, "as a Model2Vec model"),
        ({"pretrained": index.path}, InputError, "is being fitted"),
        ({"pretrained": source, "method": "counts"}, SettingsError, "needs method='profile'"),
        ({"pretrained": source, "dimensions": 1_000}, SettingsError, "at most 976"),
        ({"pretrained": source, "source": plain.path}, SettingsError, "leave the other options out"),
    ]:
        with pytest.raises(error, match=message):
            index.fit(**options)
    assert index.status().map == plain.status().map


def test_a_name_that_the_hub_lacks_and_no_network_get_clear_messages(plain, copy_index, cli, tmp_path):
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    path = copy_index(plain).path
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        env = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_ETAG_TIMEOUT": "10", "no_proxy": "*"}
        try:
            for offline, message in [("0", "check the name"), ("1", "the network")]:
                result = cli(
                    "fit", "--pretrained", "no/model", "--db", path, code=1, env=env | {"HF_HUB_OFFLINE": offline}
                )
                assert message in result.stderr and "no/model" in result.stderr
        finally:
            server.shutdown()


def test_only_the_first_fit_of_a_small_corpus_suggests_a_prior(new_index):
    [note] = new_index.add(make_articles()[:100], rebuild=True).rebuild.notes
    assert "pretrained='minishlab/" in note and not new_index.fit().notes


def test_spelling_weighs_less_in_a_small_corpus(plain):
    [(about,)] = plain.sql("SELECT data FROM _map_parts WHERE name = 'about'")
    assert json.loads(about)["recipe"]["spelling"] == 0 < choose_profile_weights(10_000_000)["spelling"]
    assert choose_profile_weights(40_000_000) == PROFILE_WEIGHTS


@pytest.mark.skipif(not HUB_MODEL, reason="downloads a model: set SDRINDEX_TEST_MODEL to its hub name")
def test_a_real_model(index):
    index.fit(pretrained=HUB_MODEL)
    assert get_neighbours(index, "automobile") & {"car", "cars"}
    assert get_neighbours(index, "cellist") & {"violin", "cello", "orchestra"}
    assert index.verify().ok
