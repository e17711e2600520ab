import pytest

from sdrindex.errors import InputError
from sdrindex.evaluation.reading import read_test_sets


def parse_test_set(tmp_path, text):
    (tmp_path / "set.txt").write_bytes(text.encode())
    [test_set] = read_test_sets(tmp_path / "set.txt")
    return test_set.task, test_set.items, test_set.labels


@pytest.mark.parametrize(
    "text",
    [
        "word1\tword2\tscore\nword\tcategory\t9.5\ncup\tcloud\t1\nsky\tcloud\t7.25\n",
        "word category 9.5\ncup  cloud 1\nsky cloud 7.25",
        "word category 9,5\ncup cloud 1\nsky cloud 7,25",
        "\ufeffMy pairs;;\r\n;;\r\nWord 1;Word 2;Score\r\nword;category;9,5\r\n\r\ncup;cloud;1\r\nsky;cloud;7,25\r\n",
        'Wort A,Wort B,Wert\nword,category,"9,5"\ncup,cloud,1\nsky,cloud,"7,25"\n',
        ",word1,word2,similarity\n0,word,category,9.5\n1,cup,cloud,1\n2,sky,cloud,7.25\n",
        "score,word2,word1\n9.5,category,word\n1,cloud,cup\n7.25,cloud,sky\n",
        "word1 word2 POS Lex SD\nword category N 9.5 2\ncup cloud N 1 2\nsky cloud N 7.25 2\n",
        "# ratings\nword\tcategory\t9.5\t9\t10\ncup\tcloud\t1\t1\nsky\tcloud\t7.25\t7\t8\n",
    ],
)
def test_similarity_layouts_give_the_same_set(tmp_path, text):
    pairs = [("word", "category"), ("cup", "cloud"), ("sky", "cloud")]
    assert parse_test_set(tmp_path, text) == ("similarity", pairs, [9.5, 1, 7.25])


@pytest.mark.parametrize(
    "text",
    [
        "section\ta\tb\tc\tanswer\nsize\tbig\tbigger\ttall\ttaller\nmany\tcat\tcats\tox\toxen\n",
        ": size\nbig bigger tall taller\n: many\ncat cats ox oxen\n",
        "size,big,bigger,tall,taller\nmany,cat,cats,ox,oxen\n",
        ",type,word1,word2,word3,target\n0,size,big,bigger,tall,taller\n1,many,cat,cats,ox,oxen\n",
    ],
)
def test_analogy_layouts_give_the_same_set(tmp_path, text):
    questions = [("big", "bigger", "tall", "taller"), ("cat", "cats", "ox", "oxen")]
    assert parse_test_set(tmp_path, text) == ("analogy", questions, ["size", "many"])


@pytest.mark.parametrize(
    "text",
    [
        "category\tword\nfruit\tpear\nFruit\tblood orange\nhand tool\tsaw\n",
        "Word;Category\npear;fruit\nblood orange;fruit\nsaw;hand tool\n",
        "category,word\nfruit,pear\nＦruit.,blood orange\nhand tool,saw\n",
        "pear,fruit\nblood orange,fruit\nsaw,hand tool\n",
        "Art,Wort\nfruit,pear\nfruit,blood orange\nhand tool,saw\n",
    ],
)
def test_category_layouts_give_the_same_set(tmp_path, text):
    words = [("pear",), ("blood orange",), ("saw",)]
    assert parse_test_set(tmp_path, text) == ("categories", words, ["fruit", "fruit", "hand tool"])


@pytest.mark.parametrize(
    ("name", "task", "size"),
    [
        ("wordsim353.tsv", "similarity", 353),
        ("simlex999.txt", "similarity", 999),
        ("questions-words.txt", "analogy", 19_544),
    ],
)
def test_gensims_files_are_read_whole(gensim, name, task, size):
    [test_set] = read_test_sets(gensim.datapath(name))
    assert (test_set.task, len(test_set.items)) == (task, size)


def test_a_directory_is_searched_and_only_unexpected_files_log_a_warning(tmp_path, caplog):
    files = {
        "sets/en/pairs.tsv": "a\tb\t1\nc\td\t2\n",
        "sets/de/pairs.csv": "x,y,1\nz,w,2\n",
        "sets/kinds.txt": "category word\nfruit pear\n",
        "sets/README.txt": "These are our sets\nThey have four words\n",
        "sets/texts/pairs.tsv": "id1\tid2\tscore\n0\t1\t0.3\n0\t2\t0.2\n",
        "sets/texts/texts.tsv": "id\ttext\n0\tSome text.\n1\tSome more text.\n",
        "sets/notes.txt": "Remember to add verbs\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    names = [test_set.name for test_set in read_test_sets(tmp_path / "sets")]
    assert names == ["sets/de/pairs.csv", "sets/en/pairs.tsv", "kinds"]
    assert ["notes.txt" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no test set"),
        ("One line of prose, and no more than that.\n", "holds no test set"),
        ("word1,word2,score\n", "no rows"),
        ("word1,word2,score\ncup,mug,high\n", "line 2: expected two words and a rating"),
        ("word1,word2,score\ncup,mug,9,5\n", "line 2: expected two words and a rating"),
        ("cup,mug,9,5\nsky,cup,1\nsea,sky,4,5\n", "line 1: 9,5 may be one number or two"),
        ("cup\tmug\t9\nsky\t\t1\nsea\tsky\t4\n", "line 2: expected two words"),
        ("cup\tmug\t9\nsky\tcup\tnan\nsea\tsky\t4\n", "line 2: expected two words"),
        (": s\nu v w x\nu v w\nx w v u\n", "line 3: expected four words"),
        ("section,b,c,answer\nsize,bigger,tall,taller\n", "line 1: the header lacks one"),
        pytest.param("category,word\n" + "a,b\n" * 20_001, "over 20,000 words", id="too many"),
    ],
)
def test_a_bad_file_is_named_with_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_test_set(tmp_path, text)


def test_a_first_row_that_may_be_malformed_data_is_skipped_with_a_warning(tmp_path, caplog):
    assert parse_test_set(tmp_path, "cup,mug,n/a\nsky,cup,1\nsea,sky,4\n")[2] == [1, 4]
    assert "line 1: taking 'cup mug n/a' for a header" in caplog.text


def test_a_missing_path_and_an_empty_directory_raise_input_errors(tmp_path):
    with pytest.raises(InputError, match="absent does not exist"):
        read_test_sets(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no test set"):
        read_test_sets(tmp_path)
