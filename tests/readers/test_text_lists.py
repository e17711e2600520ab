import pytest

from sdrindex.errors import InputError
from sdrindex.readers.text_lists import read_labelled_examples, read_text_file, read_text_records, read_word_list

PAIRS = [("cats", "Lions hunt, at night."), ("cats", "Tigers swim."), ("money", "Banks lend.")]
FILES_BY_FORMAT = {
    "plain": {"e.csv": 'label,text\ncats,"Lions hunt, at night."\ncats,Tigers swim.\nmoney,Banks lend.\n'},
    "spreadsheet": {
        "e.csv": "\ufeffExamples;\r\n\r\nText;Category\r\nLions hunt, at night.;cats\r\n;\r\n"
        "Tigers swim.; ＣATS.\r\nBanks lend.;money\r\n"
    },
    "JSON lines": {"e.jsonl": "".join(f'{{"Label": "{label}", "text": "{text}"}}\n' for label, text in PAIRS)},
    "directories": {"e/README": "Notes.", **{f"e/{label}/{n}.txt": text for n, (label, text) in enumerate(PAIRS)}},
    "files": {"e/cats.txt": "Lions hunt, at night.\nTigers swim.\n", "e/money.txt": "Banks lend."},
}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode())
    return str(directory / next(iter(files)).split("/")[0])


@pytest.mark.parametrize("case", FILES_BY_FORMAT)
def test_every_format_yields_the_same_examples(tmp_path, case):
    assert read_labelled_examples(write_files(tmp_path, FILES_BY_FORMAT[case]), None, None, "utf-8") == PAIRS


def test_fields_can_be_named_and_labels_may_be_numbers(tmp_path):
    path = write_files(tmp_path, {"e.json": '[{"stars": 0, "review": "Bad."}, {"stars": 5, "review": "Good."}]'})
    assert read_labelled_examples(path, "Stars", "review", "utf-8") == [("0", "Bad."), ("5", "Good.")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("label,text\ncats,Lions hunt.\n,Banks lend.\n", "line 3: found no single label"),
        ("label,text\ncats,Lions hunt, at night.\n", "put quotes around cells that hold ','$"),
        ("cats,Lions hunt.\nmoney,Banks lend.\n", "text_field, or number"),
    ],
)
def test_an_invalid_table_is_rejected_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_labelled_examples(write_files(tmp_path, {"e.csv": content}), None, None, "utf-8")


def test_texts_are_lines_or_records(tmp_path):
    for files in ({"t.txt": "\ufeffOne, two\r\n\r\nThree\r\n"}, {"t.csv": 'id,text\n1,"One, two"\n2,Three\n'}):
        records = read_text_records(write_files(tmp_path, files), None, None, "utf-8", 100)
        assert [record.text for record in records] == ["One, two", "Three"]


def test_a_record_keeps_its_id_label_and_title_even_if_it_is_empty(tmp_path):
    path = write_files(tmp_path, {"t.csv": "id,title,text,label\na,Lions,They hunt.,cats\nb,,,money\n,,Three,\n"})
    expected = [("a", "cats", "Lions\n\nThey hunt."), ("b", "money", ""), ("4", None, "Three")]
    assert read_text_records(path, None, None, "utf-8", 100) == expected


def test_a_text_in_another_encoding_or_over_the_limit_is_rejected(tmp_path):
    path = tmp_path / "t.txt"
    path.write_bytes("Café noir".encode("cp1252"))
    assert read_text_file(str(path), "cp1252", 100) == "Café noir"
    with pytest.raises(InputError, match="encoding with encoding"):
        read_text_file(str(path), "utf-8", 100)
    with pytest.raises(InputError, match="limit of 5"):
        read_text_file(str(path), "cp1252", 5)


@pytest.mark.parametrize(
    "content",
    [
        "new york\nC#\n'tis\n",
        "\ufeff# my list\r\n\r\n new  york \r\nC# # a language\r\n'tis | as Snowball comments\r\nC#",
        "```text\nnew york\nC#\n'tis\n```\n",
        "new york, C#,'tis,\n",
        '"new york";"C#"\t"\'tis"',
        '["new york", "C#", "\'tis"]',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "list").write_bytes(content.encode())
    assert read_word_list(tmp_path / "list") == ["new york", "C#", "'tis"]


def test_a_spreadsheets_title_and_header_are_not_entries(tmp_path):
    for name, entries in (("list.csv", ["of", "the"]), ("list.txt", ["My list", "Word", "of", "the"])):
        (tmp_path / name).write_text("sep=;\nMy list;\n;\nWord;\nof;\nthe;\n")
        assert read_word_list(tmp_path / name) == entries


@pytest.mark.parametrize(
    ("name", "content"), [("list", "the\t90\nof\t70\nand\t50\n"), ("list.csv", "the,checked\nof,\nand,\n")]
)
def test_a_word_list_with_several_columns_is_rejected(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="one entry on each line"):
        read_word_list(tmp_path / name)


def test_a_comma_inside_a_number_does_not_split_it(tmp_path):
    (tmp_path / "list").write_text("20,000 leagues,heron")
    assert read_word_list(tmp_path / "list") == ["20,000 leagues", "heron"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_word_list_that_is_not_utf8_is_rejected(tmp_path, encoding):
    (tmp_path / "list").write_text("café\n", encoding)
    with pytest.raises(InputError, match="save the list as UTF-8"):
        read_word_list(tmp_path / "list")


def test_a_missing_word_list_is_reported(tmp_path):
    with pytest.raises(InputError, match="nowhere: cannot be read"):
        read_word_list(tmp_path / "nowhere")
