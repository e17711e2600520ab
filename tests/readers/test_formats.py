import bz2
import csv
import gzip
import io
import json
import lzma
import textwrap
from compression import zstd
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sdrindex.errors import InputError
from sdrindex.readers.article import ReadReport
from sdrindex.readers.files import InputStream

ARTICLES = {
    'The "grey" heron & kin': [
        "The grey heron stands in shallow water for many minutes, and then strikes at a passing fish; "
        'fishermen call it "the old sentry" because it returns to the same stone every morning.',
        "It nests in tall trees, where a < b decides nothing, and a café owner in Tromsø feeds it daily.",
    ],
    "Печь": [
        "A kiln is heated slowly so that water can leave the clay before the glaze begins to melt, since "
        "steam that is trapped inside a pot will crack it.",
        "Гончар топит печь два дня.",
        "Potters judge the heat by its colour.",
    ],
}
SITE = "https://wiki.example/wiki"
DETERMINISTIC = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def build_records(text=lambda title, paragraphs: "\n\n".join([title, *paragraphs]), field="text"):
    return [
        {"id": str(n), "url": f"{SITE}?curid={n}", "title": title, field: text(title, paragraphs)}
        for n, (title, paragraphs) in enumerate(ARTICLES.items(), 1)
    ]


def encode_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def encode_table(rows, delimiter=",", above="", header=str):
    buffer = io.StringIO(newline="")
    writer = csv.writer(buffer, delimiter=delimiter)
    writer.writerows([map(header, rows[0]), [], *(row.values() for row in rows), [""] * len(rows[0])])
    return (above + buffer.getvalue()).encode()


def encode_doc_tags(rows):
    return "".join(
        f'<doc id="{row["id"]}" url="{row["url"]}" title="{escape(row["title"], {chr(34): "&quot;"})}">\n'
        f"{row['text']}\n\n</doc>\n"
        for row in rows
    ).encode()


def encode_parquet(rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer, row_group_size=1)
    return buffer.getvalue()


def build_mediawiki_export():
    pages = "".join(
        f"<page><title>{escape(row['title'])}</title><ns>0</ns><id>{row['id']}</id>"
        f"<revision><id>77</id><text>{escape(row['text'])}</text></revision></page>\n"
        for row in build_records(
            lambda _, paragraphs: "{{Stub}}\n" + "\n\n".join(paragraphs).replace("clay", "[[Soil|clay]]")
        )
    )
    return f"<mediawiki><siteinfo><base>{SITE}/Main</base></siteinfo>\n{pages}</mediawiki>"


def build_cirrus_dump():
    return encode_json_lines(line for row in build_records() for line in ({"index": {"_id": row.pop("id")}}, row))


FORMAT_CASES = {
    "wikiextractor 2": ("JSON lines", encode_json_lines(build_records())),
    "wikiextractor 3": (
        "JSON lines",
        encode_json_lines(build_records(lambda _, paragraphs: escape("\n".join(paragraphs)))),
    ),
    "BOM and CRLF": (
        "JSON lines",
        b"\xef\xbb\xbf\r\n" + encode_json_lines(build_records()).replace(b"\n", b"\r\n\r\n"),
    ),
    "body": ("JSON lines", encode_json_lines(build_records(field="Body"))),
    "list": ("JSON lines", encode_json_lines(build_records(lambda _, paragraphs: paragraphs, "content"))),
    "segment_wiki": (
        "JSON lines",
        encode_json_lines(
            build_records(lambda _, paragraphs: [f"\n'''{paragraph}'''\n" for paragraph in paragraphs], "section_texts")
        ),
    ),
    "CirrusSearch": ("JSON lines", build_cirrus_dump()),
    "wrapper": ("JSON lines", json.dumps({"count": 2, "articles": build_records()}).encode()),
    "array": ("JSON", json.dumps(build_records()).encode()),
    "pretty array": ("JSON", json.dumps(build_records(), indent=2, ensure_ascii=False).encode()),
    "pretty objects": ("JSON", "\n".join(json.dumps(row, indent=2) for row in build_records()).encode()),
    "doc": ("wikiextractor <doc>", encode_doc_tags(build_records())),
    "doc in a root": (
        "wikiextractor <doc>",
        b'<?xml version="1.0"?>\n<docs>\n' + encode_doc_tags(build_records()) + b"</docs>\n",
    ),
    "XML": ("MediaWiki XML", build_mediawiki_export().encode()),
    "UTF-16 XML": ("MediaWiki XML", build_mediawiki_export().encode("utf-16")),
    "Parquet": ("Parquet", encode_parquet([row | {"id": int(row["id"])} for row in build_records()])),
    "CSV": ("CSV or TSV", encode_table(build_records())),
    "TSV": ("CSV or TSV", encode_table(build_records(), "\t")),
    "spreadsheet": ("CSV or TSV", encode_table(build_records(), ";", "\ufeffBirds, kilns;;;\r\n;;;\r\n", str.upper)),
}
EXPECTED = [
    (str(n), title, f"{SITE}?curid={n}", paragraphs) for n, (title, paragraphs) in enumerate(ARTICLES.items(), 1)
]


def summarise_articles(articles):
    return [(article.key, article.title, article.url, article.paragraphs) for article in articles]


@pytest.mark.parametrize("case", FORMAT_CASES)
def test_every_format_yields_the_same_articles_regardless_of_file_name(read_dump, case):
    format_name, content = FORMAT_CASES[case]
    report = ReadReport()
    articles = read_dump(content, "dump.txt", report)
    assert summarise_articles(articles) == EXPECTED
    assert all(article.has_title_field for article in articles)
    assert {name for article in articles for name in json.loads(article.meta or "{}")} <= {
        "revision_time",
        "revision_id",
    }
    assert list(report.format_by_source.values()) == [format_name]


@pytest.mark.parametrize("case", FORMAT_CASES)
def test_block_boundaries_do_not_affect_articles(read_dump, case, monkeypatch):
    content = FORMAT_CASES[case][1]
    lines = [article.line for article in read_dump(content)]
    iter_raw_blocks = InputStream.iter_raw_blocks

    def iter_small_blocks(stream):
        data = b"".join(iter_raw_blocks(stream))
        return (data[offset : offset + 7] for offset in range(0, len(data), 7))

    monkeypatch.setattr(InputStream, "iter_raw_blocks", iter_small_blocks)
    articles = read_dump(content)
    assert summarise_articles(articles) == EXPECTED
    assert [article.line for article in articles] == lines


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
@pytest.mark.parametrize("case", ["wikiextractor 2", "Parquet", "CSV"])
def test_archives_of_several_streams_are_read_whole(read_dump, compress, case):
    content = FORMAT_CASES[case][1]
    assert summarise_articles(read_dump(compress(content[:100]) + compress(content[100:]))) == EXPECTED


@pytest.mark.parametrize("case", ["wikiextractor 2", "pretty array", "doc", "CSV"])
def test_another_encoding_is_rejected_unless_specified(read_dump, case):
    content = FORMAT_CASES[case][1].decode().encode("utf-16")
    with pytest.raises(InputError, match="name the file's encoding"):
        read_dump(content)
    assert summarise_articles(read_dump(content, encoding="utf-16")) == EXPECTED


@pytest.mark.parametrize(("heading", "name"), [("{}", "{}.txt"), ("# {}", "notes.md"), ("# {}", "notes")])
def test_text_files_give_the_same_paragraphs(read_dump, tmp_path, heading, name):
    paragraphs = ARTICLES["Печь"]
    name = name.format("Печь")
    [article] = read_dump(
        "\n\n".join([heading.format("Печь"), *(textwrap.fill(paragraph, 60) for paragraph in paragraphs)]), name
    )
    assert summarise_articles([article]) == [(str(tmp_path / name), "Печь", None, paragraphs)]
    assert not article.has_title_field


def test_megabyte_records_are_read_completely_among_small_ones(read_dump):
    rows = [{"id": str(n), "text": "Herons wade.", "pad": "x" * size} for n, size in enumerate([3 << 20, 1, 5 << 20])]
    articles = read_dump(json.dumps(rows, indent=1))
    assert [(article.key, article.line, json.loads(article.meta)["pad"]) for article in articles] == [
        (row["id"], 2 + 5 * n, row["pad"]) for n, row in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("text", "title", "paragraphs"),
    [
        ("[![badge](b.svg)](https://a.example)\n\n# The *kiln*\n\nIt glows.", "The kiln", ["It glows."]),
        ("It glows.\n\n# Firing\n\n<https://a.example> ~~Old~~ way", "notes", ["It glows.", "Firing", "Old way"]),
        ("- wood\n  - oak\n\n> It glows.\n\n    A quotation.", "notes", ["wood", "oak", "It glows.", "A quotation."]),
    ],
)
def test_only_an_opening_heading_is_a_markdown_files_title(read_dump, text, title, paragraphs):
    [article] = read_dump(text, "notes.md")
    assert (article.title, article.paragraphs) == (title, paragraphs)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_markdown_is_reduced_to_prose(read_dump, line_end):
    text = (
        "---\ntitle: 'Kilns'\ndraft: true\n---\n## Firing\n"
        "A *hot* [kiln](https://a.example/x) and `snake_case`.\n"
        "![photo](k.png)\n\n- wood\n- [gas][1]\n\n```sh\nls\n\nplain words\n\nls\n```\n\n"
        "Plain one.\n\nPlain two.\n\n"
        "| fuel | heat |\n|---|---|\n| oak | high |\n\n[1]: https://b.example\n"
    )
    [article] = read_dump(text.replace("\n", line_end), "notes.md")
    assert article.title == "Kilns"
    assert article.paragraphs == [
        *("Firing", "A hot kiln and snake_case.", "wood", "gas"),
        *("Plain one.", "Plain two.", "fuel heat", "oak high"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "[1] A footnote opens this text.",
        '["Quoted" words] open this text.',
        "{{draft}} A template opens this text.",
        "Contents\n\nThe heron\n\nThe kiln",
        "It is good for mind, body, and soul.\nSo they say.\nNobody knows, really.",
        "Hello, world\nGoodbye, moon\nWelcome, sun\nFarewell, star",
        "PAR1 is a receptor.",
        "BZh is no archive.",
    ],
)
def test_prose_is_not_detected_as_another_format(read_dump, text):
    [article] = read_dump(text)
    assert " ".join(article.paragraphs).split() == text.split()


def test_a_record_without_an_id_has_one_key_in_every_format(read_dump):
    rows = [{"text": "Herons wade.", "source": "a"}, {"text": "Herons wade.", "source": "b"}]
    reordered = [dict(reversed(row.items())) for row in rows]
    contents = (
        encode_json_lines(rows),
        json.dumps(reordered),
        encode_table(rows, ";", header=str.title),
        encode_parquet(rows),
    )
    [keys] = {tuple(article.key for article in read_dump(content)) for content in contents}
    assert len(set(keys)) == 2


@pytest.mark.parametrize("encode", [encode_json_lines, encode_table, encode_parquet])
def test_named_fields_pick_text_title_and_id(read_dump, encode):
    content = encode([{"ref": "k9", "name": "Kiln", "lead": "It is hot.", "more": "It cools.", "text": "no"}])
    [article] = read_dump(content, text_fields=("More", "lead"), title_field="name", id_field="ref")
    assert summarise_articles([article]) == [("k9", "Kiln", None, ["It cools.", "It is hot."])]
    assert json.loads(article.meta) == {"text": "no"}


def test_a_cell_may_be_longer_than_the_csv_modules_default(read_dump):
    text = "heron " * 30_000
    [article] = read_dump(encode_table([{"id": "1", "text": text}]))
    assert " ".join(article.paragraphs) == text.strip()


def test_a_table_of_one_column_keeps_its_commas(read_dump):
    articles = read_dump("text\nHerons wade, and wait.\nKilns glow; pots, too.\n")
    assert [article.paragraphs for article in articles] == [["Herons wade, and wait."], ["Kilns glow; pots, too."]]


def test_quotes_in_an_unquoted_tsv_are_text(read_dump):
    articles = read_dump('id\ttext\n1\t"Wait," it said\n2\t"Never closed\n3\tplain\n')
    assert [article.paragraphs for article in articles] == [['"Wait," it said'], ['"Never closed'], ["plain"]]


def test_a_doc_title_may_contain_unescaped_quotes_and_brackets(read_dump):
    [article] = read_dump('<doc id="1" url="u" title="The "A > B" rule">\nThe "A > B" rule\n\nIt holds.\n</doc>')
    assert summarise_articles([article]) == [("1", 'The "A > B" rule', "u", ["It holds."])]


@pytest.mark.parametrize("template", ["{}\n", "[{}]"])
def test_nul_surrogates_and_nan_in_json_are_replaced(read_dump, template):
    [article] = read_dump(
        template.format(r'{"id": 1, "title": "a\ud800", "text": "b\u0000c\udc00", "x": NaN, "y": "\ud800"}')
    )
    assert summarise_articles([article]) == [("1", "a\ufffd", None, ["b\ufffdc\ufffd"])]
    assert json.loads(article.meta) == {"x": None, "y": "\ufffd"}


def test_a_huge_numeric_id_keeps_every_digit(read_dump):
    assert read_dump(encode_json_lines([{"id": 10**30 + 1, "text": "Herons wade."}]))[0].key == str(10**30 + 1)


def test_a_list_of_words_is_one_paragraph(read_dump):
    assert read_dump(encode_json_lines([{"text": ["herons", "wade", "slowly"]}]))[0].paragraphs == [
        "herons wade slowly"
    ]


WORDS = st.text("ab é字\",;\t'\\{}[]<>\n", max_size=40).map(lambda text: f"x{text}x".replace("<", "< "))


@DETERMINISTIC
@given(st.lists(WORDS, min_size=1, max_size=4))
def test_any_text_reads_the_same_in_every_format(read_dump, texts):
    rows = [{"id": str(n), "url": "u", "title": "T", "text": text} for n, text in enumerate(texts)]
    expected = summarise_articles(read_dump(encode_json_lines(rows)))
    assert len(expected) == len(rows)
    for content in (
        json.dumps(rows, indent=1),
        encode_doc_tags(rows),
        encode_parquet(rows),
        *(encode_table(rows, delimiter) for delimiter in ",;\t"),
    ):
        assert summarise_articles(read_dump(content)) == expected


@settings(DETERMINISTIC, max_examples=400)
@given(st.sampled_from([case for case in FORMAT_CASES if "XML" not in case]), st.data(), st.booleans())
def test_corruption_yields_articles_or_a_one_line_error(read_dump, case, data, skip_bad):
    content = FORMAT_CASES[case][1]
    offset = data.draw(st.integers(0, len(content)))
    damaged = content[:offset] + data.draw(st.binary(max_size=3)) + content[offset + data.draw(st.integers(0, 2000)) :]
    try:
        assert any(article.paragraphs for article in read_dump(damaged, skip_bad=skip_bad))
    except InputError as error:
        assert str(error).isprintable() and "dump" in str(error)
