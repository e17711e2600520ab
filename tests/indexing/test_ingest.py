import bz2
import csv
import gzip
import json
import lzma
from xml.sax.saxutils import escape

import pytest

from sdrindex import Index
from sdrindex.errors import InputError, SettingsError

RUSSIAN = "Это очень старый город, и в нём есть всё, что нужно для жизни, но мы ещё не были там, где они живут. " * 4


def read_texts(index):
    return [text for (text,) in index.sql("SELECT text FROM documents ORDER BY article_id, position")]


def read_words(index):
    return {word for (word,) in index.sql("SELECT word FROM words")}


def test_postings_count_each_word_in_each_paragraph(new_index):
    new_index.add([{"id": 1, "text": "The cat saw a Cat.\n\nA dog saw the cat."}])
    postings = new_index.sql("SELECT doc_id, word, count FROM word_postings ORDER BY 1, 2")
    assert postings == [(1, "cat", 2), (1, "saw", 1), (2, "cat", 1), (2, "dog", 1), (2, "saw", 1)]


def test_ingest_is_idempotent(index, sample_corpus, sample_records):
    before = index.path.read_bytes()
    report = index.ingest(sample_corpus / "base.json", rebuild=True)
    index.close()
    assert (report.added, report.replaced, report.unchanged) == (0, 0, len(sample_records))
    assert index.path.read_bytes() == before


def test_a_revised_article_keeps_its_id_and_its_unchanged_paragraphs(new_index):
    new_index.add([{"id": 7, "title": "T", "text": "Alpha river.\n\nBeta river.\n\nGamma river."}])
    report = new_index.add([{"id": "7", "title": "T", "text": "Gamma river.\n\nDelta river.\n\nAlpha river."}])
    assert (report.replaced, report.documents) == (1, 1)
    assert new_index.sql("SELECT id, article_id FROM documents ORDER BY position") == [(3, 1), (4, 1), (1, 1)]
    assert read_words(new_index) == {"alpha", "gamma", "delta", "river"}
    assert new_index.verify().ok


def test_a_matching_url_lets_new_text_replace_the_old(new_index):
    new_index.add([{"id": 1, "text": "Old words.", "url": "https://example.org/t"}])
    new_index.add([{"id": 1, "text": "Fresh words.", "url": "https://example.org/t"}])
    assert read_texts(new_index) == ["Fresh words."]


@pytest.mark.parametrize("titles", [("A", "A"), ("A", "B"), ("", ""), (None, None)])
def test_unrelated_records_with_one_id_require_replace(new_index, titles):
    first, second = (
        {"id": 1, "title": title, "text": text} for title, text in zip(titles, ("One.", "Two."), strict=True)
    )
    new_index.add([first])
    with pytest.raises(InputError, match=r"another collection.*replace=True"):
        new_index.add([second])
    new_index.add([second], collection="other")
    assert read_texts(new_index) == ["One.", "Two."]
    new_index.add([second], replace=True)
    assert read_texts(new_index) == ["Two.", "Two."]


def test_a_rewritten_text_file_requires_replace(new_index, tmp_path):
    export = tmp_path / "export.txt"
    export.write_text("Yesterday it rained.")
    new_index.ingest(export)
    export.write_text("Tonight it snows.")
    with pytest.raises(InputError, match="replace=True"):
        new_index.ingest(export)
    assert new_index.ingest(export, replace=True).replaced == 1


def test_one_id_with_two_texts_in_one_file_is_rejected(new_index, write_dump):
    with pytest.raises(InputError, match=r"line 2.*id_field"):
        new_index.ingest(write_dump([{"id": 1, "text": "One."}, {"id": 1, "text": "Two."}]))


def test_a_change_of_metadata_makes_nothing_stale(index, sample_records):
    index.add([sample_records[0] | {"topic": "fruit"}])
    assert index.sql("SELECT json_extract(meta, '$.topic') FROM articles WHERE key = '1'") == [("fruit",)]
    assert index.status().stale == 0


def test_an_article_in_two_files_of_one_run_is_stored_once_and_the_later_text_wins(index, write_dump):
    repeated, old, revised = (
        {"id": key, "url": key, "text": text} for key, text in (("a", "Same."), ("b", "Old."), ("b", "Revised."))
    )
    report = index.ingest([write_dump([repeated, old], "1.json"), write_dump([repeated, revised], "2.json")])
    assert (report.added, report.replaced, report.unchanged) == (2, 1, 1)
    assert read_texts(index)[-2:] == ["Same.", "Revised."]
    assert index.verify().ok


def test_conflicting_ids_in_two_files_of_one_run_are_rejected(new_index, write_dump):
    files = [write_dump([{"id": 1, "text": text}], f"{text}json") for text in ("One.", "Two.")]
    with pytest.raises(InputError, match="another collection"):
        new_index.ingest(files)


def test_every_file_format_gives_the_same_documents_and_postings(tmp_path, sample_records, read_content):
    import pyarrow.parquet

    records = sample_records[:12]
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    single_newline_records = [
        record | {"text": record["text"].split("\n\n", 1)[1].replace("\n\n", "\n")} for record in records
    ]
    pages = "".join(
        f"<page><title>{record['title']}</title><ns>0</ns><id>{record['id']}</id>"
        f"<revision><text>{escape(record['text'])}</text></revision></page>"
        for record in records
    )
    data_by_format = {
        "lines": lines,
        "gzip": gzip.compress(lines),
        "bzip2": bz2.compress(lines),
        "xz": lzma.compress(lines),
        "single": "".join(json.dumps(record) + "\n" for record in single_newline_records).encode(),
        "array": json.dumps(records, indent=2).encode(),
        "doc": "".join(
            f'<doc id="{record["id"]}" title="{record["title"]}">\n{record["text"]}\n</doc>\n' for record in records
        ).encode(),
        "xml": f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">{pages}</mediawiki>'.encode(),
    }
    for name, data in data_by_format.items():
        (tmp_path / name).write_bytes(data)
    for name, delimiter in (("a.csv", ";"), ("a.tsv", "\t")):
        with (tmp_path / name).open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=delimiter).writerows([records[0], *(record.values() for record in records)])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "parquet")

    with Index(tmp_path / "python.db") as index:
        index.add(records)
        expected = read_content(index)
    assert expected["postings"]
    for name in [*data_by_format, "a.csv", "a.tsv", "parquet"]:
        with Index(tmp_path / f"{name}.db") as index:
            index.ingest(tmp_path / name)
            assert read_content(index) == expected, name


def test_text_files_give_the_same_postings_as_records(new_index, tmp_path, sample_records):
    body = sample_records[0]["text"].split("\n\n", 1)[1]
    new_index.add([body], collection="record")
    for name in ("a.txt", "a.md"):
        (tmp_path / name).write_text(body, encoding="utf-8")
        new_index.ingest(tmp_path / name, collection=name)
    query = """SELECT word, position, count FROM word_postings JOIN documents d ON d.id = doc_id
        WHERE collection = ? ORDER BY 1, 2"""
    assert new_index.sql(query, ["a.txt"]) == new_index.sql(query, ["a.md"]) == new_index.sql(query, ["record"]) != []


@pytest.mark.parametrize("fault", ["broken record", "truncated archive"])
def test_after_bad_input_is_fixed_a_second_run_completes_the_job(
    new_index, tmp_path, sample_corpus, small_batches, fault
):
    valid_data = (sample_corpus / "base.json").read_bytes()
    lines, path = valid_data.splitlines(keepends=True), tmp_path / "dump"
    corrupt_data = b"".join([*lines[:99], b'{"id": "x", "text": "cut\n', *lines[99:]])
    path.write_bytes(corrupt_data if fault == "broken record" else gzip.compress(valid_data)[:-9000])
    with pytest.raises(InputError, match=r"dump, line \d+"):
        new_index.ingest(path)
    assert new_index.verify().ok
    committed_count = new_index.status().articles
    path.write_bytes(valid_data)
    report = new_index.ingest(path)
    assert 0 < committed_count == report.unchanged == len(lines) - report.added


def test_skip_bad_counts_what_it_skips(new_index, tmp_path):
    (tmp_path / "dump").write_text('{"text": "One."}\n{"text": "Two."}\n{"text": \n{"text": "Three."}\n')
    report = new_index.ingest(tmp_path / "dump", skip_bad=True)
    assert (report.added, report.skipped) == (3, 1)
    assert "line 3" in report.notes[0]


@pytest.mark.parametrize("data", [None, "", '{"id": 1, "name": "x"}\n'])
def test_a_first_ingest_that_stores_nothing_leaves_no_index(new_index, tmp_path, data):
    if data is not None:
        (tmp_path / "dump").write_text(data)
    with pytest.raises(InputError, match="dump"):
        new_index.ingest(tmp_path / "dump")
    assert not new_index.path.exists()


def test_an_index_inside_the_input_directory_is_skipped(new_index, write_dump, tmp_path):
    write_dump([{"id": 1, "text": "One river."}])
    assert new_index.ingest(tmp_path).added == 1
    assert new_index.ingest(tmp_path).added == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"die", "q++", "rivers", "ref12"}),
        ({"language": "de"}, {"the", "q++", "rivers", "ref12"}),
        ({"stop_words": ["Rivers"]}, {"the", "die", "q++", "ref12"}),
        ({"pretokenized": True}, {"die", "Q++", "rivers", "ref12"}),
        ({"strip": [r"ref\d+"]}, {"die", "q++", "rivers"}),
        ({"tokens": "stems"}, {"die", "q++", "river", "ref12"}),
    ],
)
def test_tokeniser_options_persist_for_later_ingests(new_index, options, expected):
    new_index.add(["ref12"], **options)
    new_index.add(["The die Q++ rivers"])
    new_index.add(["rivers"], **options)
    assert read_words(new_index) == expected
    assert new_index.verify().ok


@pytest.mark.parametrize(
    "options", [{"language": "other"}, {"stop_words": ["apple"]}, {"pretokenized": True}, {"strip": ["x"]}]
)
def test_ingest_rejects_other_tokeniser_options_and_fit_applies_them(
    index, new_index, sample_records, read_content, options
):
    with pytest.raises(SettingsError, match=rf"fit\({next(iter(options))}="):
        index.add(["More text."], **options)
    before = read_content(index)
    index.fit(**options)
    assert read_content(index)["words"] != before["words"]
    assert index.verify().ok
    assert index.add(["Mehr Text."], **options).added == 1


def test_text_in_another_language_is_rejected_naming_the_option(new_index):
    with pytest.raises(SettingsError, match="language='russian'"):
        new_index.add([RUSSIAN])
    new_index.add([RUSSIAN], language="russian")
    assert "город" in read_words(new_index)


def test_a_dry_run_shows_every_file_of_a_directory_and_creates_nothing(new_index, write_dump, sample_records):
    directory = write_dump(sample_records, "in/a.json").parent
    (directory / "b.txt").write_text("A short note.")
    (directory / "c.csv").write_text("id,text\n1,A cell.\n")
    (directory / "d.txt").touch()
    rows = new_index.preview(directory, documents=2)
    assert [row["form"] for row in rows if row["text"]] == ["JSON lines", "JSON lines", "text", "CSV or TSV"]
    assert [path.name for path in directory.parent.iterdir()] == ["in"]


def test_a_dry_run_accepts_a_file_of_redirects_in_a_directory_as_ingest_does(new_index, write_dump, sample_records):
    write_dump([{"id": "r", "title": "Redirect", "url": "https://example.org/wiki?curid=1", "text": ""}], "in/a.json")
    directory = write_dump(sample_records[:2], "in/b.json").parent
    assert [bool(row["text"]) for row in new_index.preview(directory, documents=1)] == [False, True]
    assert new_index.ingest(directory).added == 2


def test_a_dry_run_makes_the_language_check_with_the_settings_of_the_index(new_index, write_dump):
    path = write_dump([{"text": RUSSIAN}])
    with pytest.raises(SettingsError, match="language='russian'"):
        new_index.preview(path)
    assert new_index.preview(path, language="russian")
    new_index.add(["город"], language="russian")
    assert new_index.preview(path)


def test_records_with_another_text_field_are_counted_and_the_option_is_named(new_index):
    report = new_index.add([{"text": "One fine day."}, {"summary": "Left out."}, {"text": ""}])
    assert report.added == 1
    assert "no text field: 1" in report.notes[0]
    assert "text_fields" in report.notes[0]


def test_fit_rejects_a_language_that_does_not_match_the_stored_text(index):
    with pytest.raises(SettingsError, match="language"):
        index.fit(language="russian")
