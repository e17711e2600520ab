import io
import json
import lzma
import zipfile

import pandas
import pyarrow
import pyarrow.parquet
import pytest

from sdrindex.errors import InputError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles

COLUMNS = {"text": ["Herons wade.", "Snow falls."], "year": [2020, 2021]}
EXPECTED_ROWS = [(["Herons wade."], '{"year":2020}'), (["Snow falls."], '{"year":2021}')]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "lists"])
def test_a_json_table_gives_an_article_for_each_row(read_dump, orient, indent):
    table = COLUMNS if orient == "lists" else json.loads(pandas.DataFrame(COLUMNS).to_json(orient=orient))
    articles = read_dump(json.dumps(table, indent=indent))
    assert [(article.paragraphs, article.meta) for article in articles] == EXPECTED_ROWS


def test_parallel_lists_in_json_lines_stay_one_article(read_dump):
    assert len(read_dump(f"{json.dumps(COLUMNS)}\n{json.dumps(COLUMNS | {'year': [1, 2]})}\n")) == 2
    assert len(read_dump(json.dumps({"text": ["Herons", "often", "wade"], "tags": ["N", "A", "V"]}))) == 1


def test_a_tab_separated_export_named_txt_is_a_table_but_a_transcript_is_not(read_dump):
    export = "Response ID\tWhat did you see?\nR1\tHerons wade.\nR2\tSnow falls.\n"
    with pytest.raises(InputError, match="fields seen: response id, what did you see"):
        read_dump(export, "a.txt")
    assert len(read_dump(export, "a.txt", text_fields=("What did you see?",))) == 2
    assert len(read_dump("Ann\tWhat did you see?\nBob\tHerons.\nAnn\tWhere?\n", "a.txt")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "WEBVTT\n\nNOTE no\n\n00:01.000 --> 00:02.000 align:start\n<v Ann>Oak &amp;\n\n"
        "00:02.000 --> 00:03.000\nOak &amp;\nash<00:02.500><c> burn</c>\n",
        "1\r\n00:00:01,000 --> 00:00:02,000\r\n<i>Oak</i> &\r\n\r\n2\r\n00:00:02,000 --> 00:00:03,000\r\nash burn",
    ],
)
def test_subtitles_give_their_words_once(read_dump, text):
    assert read_dump(text)[0].paragraphs == ["Oak & ash burn"]


def test_json_in_a_script_is_refused_with_its_cause(read_dump):
    with pytest.raises(InputError, match="JavaScript"):
        read_dump('var posts = [\n{"text": "Herons wade."}]', "a.js")


@pytest.mark.parametrize("options", [{"text_fields": ("a",)}, {"id_field": "a"}, {"title_field": "a"}, {"sheet": "a"}])
def test_an_option_that_cannot_apply_is_an_error(read_dump, tmp_path, options):
    with pytest.raises(InputError, match="cannot apply"):
        read_dump("Herons wade.", "a.txt", **options)
    (tmp_path / "b.txt").write_text("Snow falls.")
    with pytest.raises(InputError, match="cannot apply"):
        list(read_articles([tmp_path], ReadOptions(**options), ReadReport()))


def test_the_advice_for_a_file_without_text_in_a_directory_works(tmp_path):
    (tmp_path / "a.json").write_text('[{"name": "general"}]')
    (tmp_path / "b.json").write_text('[{"text": "Herons wade."}]')
    with pytest.raises(InputError, match=r"name\); pass skip_bad=True"):
        list(read_articles([tmp_path], ReadOptions(), ReadReport()))
    assert len(list(read_articles([tmp_path], ReadOptions(skip_bad=True), ReadReport()))) == 1


def test_xz_streams_may_be_padded(read_dump):
    content = lzma.compress(b'{"text": "Oak"}\n') + bytes(8) + lzma.compress(b'{"text": "Ash"}\n') + bytes(4)
    assert [article.paragraphs for article in read_dump(content)] == [["Oak"], ["Ash"]]


def test_a_zip_name_may_be_utf8_without_the_flag(read_dump):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("Caf__.txt", "Herons wade.")
    assert read_dump(file.getvalue().replace(b"Caf__", "Café".encode()))[0].title == "Café"


@pytest.mark.parametrize(("data_type", "value"), [(pyarrow.date32(), 2932897), (pyarrow.timestamp("s"), 253402300800)])
def test_a_year_past_9999_in_parquet_is_read(read_dump, data_type, value):
    table = pyarrow.table({"text": COLUMNS["text"], "day": pyarrow.array([0, value], data_type)})
    pyarrow.parquet.write_table(table, file := io.BytesIO())
    assert [json.loads(article.meta)["day"][:5] for article in read_dump(file.getvalue())] == ["1970-", "10000"]


def test_cirrus_search_pages_outside_the_main_namespace_are_left_out(read_dump):
    lines = [line for n in (0, 1) for line in ({"index": {"_id": str(n)}}, {"namespace": n, "text": f"Oak {n}"})]
    articles = read_dump("\n".join(map(json.dumps, lines)), report=(report := ReadReport()))
    assert ([article.key for article in articles], report.excluded_count_by_reason) == (["0"], {"other_namespace": 1})
