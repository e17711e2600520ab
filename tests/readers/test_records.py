import json
import subprocess
import sys
from collections import Counter

import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex.errors import InputError
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_python_records

RECORDS_WITH_EXCLUSION_REASON = [
    ({"text": "Herons wade."}, None),
    ({"title": "Herons wade.", "text": ""}, None),
    ({"title": "Herons wade.", "text": None}, None),
    ({"title": "Herons wade.", "text": "Herons wade."}, None),
    ({"title": "Herons", "selftext": "Herons\nHerons wade."}, None),
    ({"title": "Herons"}, "no_text_field"),
    ({"text": " "}, "empty"),
    ({"title": "Egret", "url": "https://a.example/wiki?curid=2", "text": ""}, "redirect"),
    ({"text": b"\xff"}, "bad"),
]


def encode_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(RECORDS_WITH_EXCLUSION_REASON)).map(
        lambda cases: [*cases, RECORDS_WITH_EXCLUSION_REASON[0]]
    )
)
def test_every_record_is_yielded_or_counted_as_excluded(cases):
    report, records = ReadReport(), [record | {"id": n} for n, (record, _) in enumerate(cases)]
    articles = list(read_python_records(records, ReadOptions(skip_bad=True), report))
    assert [(article.key, *article.paragraphs) for article in articles] == [
        (str(n), "Herons wade.") for n, (_, reason) in enumerate(cases) if not reason
    ]
    assert report.excluded_count_by_reason == Counter(reason for _, reason in cases if reason)
    assert report.record_count == len(cases)
    assert report.retained_keys == {str(n) for n, (_, reason) in enumerate(cases) if reason == "no_text_field"}


def test_the_key_of_a_record_without_an_id_is_that_of_the_first_release(read_dump):
    assert read_dump("text,votes\nHerons wade.,7\n")[0].key == "afea093b3748e7f7dfd6b72d562dbb6f"
    assert (
        read_dump(encode_json_lines({"body": "Herons wade.", "n": [1.5, {"a": None}]}))[0].key
        == "6213f5a5401b8090ec30ff9440c8505b"
    )


def test_nested_fields_can_be_named_and_leave_the_rest_in_meta(read_dump):
    record = {
        "about": {"ref": 4, "name": "Kiln", "year": 1900},
        "posts": [{"said": "It glows."}, {"said": "It cools."}],
    }
    [article] = read_dump(
        encode_json_lines(record), text_fields=("posts.said",), title_field="About.name", id_field="about.ref"
    )
    assert (article.key, article.title, article.paragraphs) == ("4", "Kiln", ["It glows.", "It cools."])
    assert json.loads(article.meta) == {"about": {"year": 1900}}
    with pytest.raises(InputError, match="fields seen: about, posts"):
        read_dump(encode_json_lines(record), text_fields=("about.nmae",))


@pytest.mark.parametrize("fields", [(), ("article_body",), ("article_body.html",), ("article_body.wikitext",)])
def test_a_wikimedia_enterprise_record_gives_its_prose_once(read_dump, fields):
    body = {"html": "<html><body><p>It <b>glows</b>.</p>", "wikitext": "{{Box}}\nIt '''glows'''."}
    [article] = read_dump(
        encode_json_lines({"name": "Kiln", "abstract": "It is.", "article_body": body}), text_fields=fields
    )
    assert (article.title, article.paragraphs) == ("Kiln", ["It glows."])


@pytest.mark.parametrize("count", [1, 3])
def test_every_line_is_read_alike(read_dump, count):
    turns = [{"role": "user", "content": "Do they?"}, {"role": "assistant", "content": "They do."}]
    chats = read_dump(encode_json_lines(*({"id": n, "messages": turns} for n in range(count))))
    assert [article.paragraphs for article in chats] == [["Do they?", "They do."]] * count
    pages = read_dump(
        encode_json_lines(
            *({"page": n, "hits": [{"id": n, "text": "A."}, {"id": n + 9, "text": "B."}]} for n in range(count))
        )
    )
    assert [article.paragraphs for article in pages] == [["A."], ["B."]] * count


@pytest.mark.parametrize(
    ("cells", "stored"),
    [
        (["3", "10", "", "NA", "-2", "many"], [3, 10, None, None, -2, "many"]),
        (["4.50", "12.00", "7"], [4.5, 12.0, 7]),
        (["4,5", "1,234", "1e-05"], [4.5, 1.234, 1e-05]),
        (["950,5", "1.251", "12", "1.250,5"], [950.5, 1251, 12, "1.250,5"]),
        (["950", "12", "1,250"], [950, 12, "1,250"]),
        (["1", "2", "9" * 20, "0.12345678901234567891"], [1, 2, "9" * 20, "0.12345678901234567891"]),
        (["3", "1.200"], None),
        (["007", "12"], None),
        (["1.9", "1.10"], None),
        (["+4412", "1e5", "1_000", "inf", "٣"], None),
        (["NA", "DE"], None),
    ],
)
def test_a_column_of_numbers_is_stored_as_numbers(read_dump, cells, stored):
    articles = read_dump("id;text;n\n" + "".join(f"{n};Herons wade.;{cell}\n" for n, cell in enumerate(cells)))
    assert [json.loads(article.meta)["n"] for article in articles] == (stored or cells)


@pytest.mark.parametrize("name", ["a.csv", "a"])
def test_columns_are_picked_by_number_where_there_is_no_header(read_dump, name):
    rows = "7,article,Herons wade.\n8,note,Kilns glow.\n"
    for header, field in [("", "column_2"), ("id,kind,review\n", "kind")]:
        articles = read_dump(header + rows, name, text_fields=("3",), id_field="1")
        assert [(article.key, *article.paragraphs) for article in articles] == [
            ("7", "Herons wade."),
            ("8", "Kilns glow."),
        ]
        assert json.loads(articles[1].meta) == {field: "note"}


@pytest.mark.parametrize("label", ["birds", "article", "text"])
def test_a_table_without_a_header_is_rejected_with_the_parameter_that_reads_it(read_dump, label):
    with pytest.raises(InputError, match="text_fields='2'"):
        read_dump(f"pots,Kilns glow.\n{label},Herons wade.\npots,Clay dries.\n", "a.csv")


@pytest.mark.parametrize("row_separator", ["", "\n"])
def test_quotation_marks_do_not_join_the_rows_of_an_unquoted_tsv(read_dump, row_separator):
    texts = ['"Best kiln', "It broke.", 'Fits 12"', '"Never closed', *["Plain."] * 30]
    articles = read_dump("id\ttext\n" + "".join(f"{n}\t{text}\n{row_separator}" for n, text in enumerate(texts)))
    assert [article.paragraphs[0] for article in articles] == texts


def test_a_data_frame_gives_the_articles_of_its_rows():
    frame = pandas.DataFrame({"id": [7, 8], "title": [None, "Kilns"], "text": ["Herons wade.", None], "n": [1.5, None]})
    for variant in (frame, frame.set_index("id")):
        assert [
            (article.key, article.title, *article.paragraphs, article.meta)
            for article in read_python_records(variant, ReadOptions())
        ] == [
            ("7", None, "Herons wade.", '{"n":1.5}'),
            ("8", "Kilns", "Kilns", '{"n":null}'),
        ]


def test_a_data_frames_lists_and_missing_times_are_plain_values():
    frame = pyarrow.table({"text": [["Herons wade.", "So."]], "at": pyarrow.array([None], pyarrow.timestamp("s"))})
    [article] = read_python_records(frame.to_pandas(), ReadOptions())
    assert (article.paragraphs, article.meta) == (["Herons wade.", "So."], '{"at":null}')


NO_PANDAS_SCRIPT = """
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ImportError(name)
sys.meta_path.insert(0, NoPandas())
from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles
print(*(article.meta for article in read_articles(sys.argv[1:], ReadOptions(), ReadReport())))
"""


def test_nanoseconds_are_read_alike_with_and_without_pandas(read_dump, tmp_path):
    time = pyarrow.array([1_000_000_001], pyarrow.timestamp("ns"))
    table = pyarrow.table({"text": ["Herons wade."], "at": time, "log": pyarrow.ListArray.from_arrays([0, 1], time)})
    pyarrow.parquet.write_table(table, tmp_path / "a")
    result = subprocess.run([sys.executable, "-c", NO_PANDAS_SCRIPT, tmp_path / "a"], capture_output=True, text=True)
    assert result.stdout.strip() == read_dump((tmp_path / "a").read_bytes())[0].meta
