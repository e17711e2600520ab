"""Each record is one article, the same input again changes nothing, and only a revision replaces stored text."""

import json
import os
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing

import orjson
import pytest

from sdrindex import Index
from sdrindex.errors import InputError

TRY_WRITE_LOCK = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"


def make_posts(numbers, **fields):
    return [
        {"text": f"Post {number} is about the apple harvest.", "user": f"u{number}", **fields} for number in numbers
    ]


def get_counts(report):
    assert report.read == report.added + report.replaced + report.unchanged + sum(report.left_out.values())
    return report.added, report.replaced, report.unchanged


def read_records(index):
    rows = index.sql("SELECT text, meta FROM articles a JOIN documents ON article_id = a.id")
    return sort_records({"text": text, **json.loads(meta or "{}")} for text, meta in rows)


def sort_records(records):
    return sorted(records, key=lambda record: json.dumps(record, sort_keys=True))


@pytest.fixture(params=["same path", "new path", "python"])
def ingest_records(request, new_index, write_dump):
    """Return a function that stores `records` by one of three routes, and returns (added, replaced, unchanged)."""
    paths = []

    def ingest_records(records, **options):
        if request.param == "python":
            return get_counts(new_index.add(records, **options))
        paths.append(write_dump(records, f"{len(paths) if request.param == 'new path' else 0}.jsonl"))
        return get_counts(new_index.ingest(paths[-1], **options))

    return ingest_records


@pytest.mark.parametrize("batch_size", [20_000, 7])
def test_equal_records_are_separate_articles_and_are_added_once(ingest_records, monkeypatch, batch_size):
    monkeypatch.setattr("sdrindex.indexing.plan.MAX_BATCH_ARTICLES", batch_size)
    answers = [{"text": "Too expensive"}] * 30 + [{"text": "Too slow"}] * 3
    assert ingest_records(answers) == (33, 0, 0)
    assert ingest_records(answers) == (0, 0, 33)
    assert ingest_records(answers + answers[:2]) == (2, 0, 33)
    assert ingest_records(answers + answers[:3]) == (1, 0, 35)
    assert ingest_records(answers + answers[:2], sync=True) == (0, 0, 35)


def test_a_reexport_updates_fields_in_any_order(new_index, ingest_records):
    ingest_records([*make_posts(range(9), likes=0), *[{"text": "thanks", "likes": 0}] * 2])
    identities = new_index.sql("SELECT id, key FROM articles")
    records = [*make_posts(range(10), likes=1), *({"text": "thanks", "likes": likes} for likes in (0, 5, 6))][::-1]
    assert ingest_records(records) == (2, 10, 1)
    assert ingest_records(records) == (0, 0, 13)
    assert read_records(new_index) == sort_records(records)
    assert set(identities) < set(new_index.sql("SELECT id, key FROM articles"))


@pytest.mark.parametrize("shift", [5, 28])
def test_a_rolling_export_keeps_the_records_that_left_its_period(new_index, ingest_records, shift):
    old, new = ({"text": "thanks", "user": user, "likes": 0} for user in ("ann", "bob"))
    ingest_records([old, *make_posts(range(40), likes=0)])
    ingest_records([*make_posts(range(shift, shift + 40), likes=1), new])
    expected = [old, new, *make_posts(range(shift), likes=0), *make_posts(range(shift, shift + 40), likes=1)]
    assert read_records(new_index) == sort_records(expected)


@pytest.mark.parametrize("is_dated", [False, True])
def test_daily_inputs_with_equal_short_texts_are_separate(new_index, ingest_records, is_dated):
    days = [
        [
            record | ({"date": f"2024-03-0{day}"} if is_dated else {})
            for record in ({"text": "thanks"}, {"text": "ok"}, {"text": "yes"}, *make_posts([day]))
        ]
        for day in (1, 2, 3)
    ]
    assert [ingest_records(records) for records in days] == [(4, 0, 0)] * 3
    assert [ingest_records(records) for records in days] == [(0, 0, 4)] * 3
    assert read_records(new_index) == sort_records(record for records in days for record in records)


def test_survey_waves_with_the_same_answers_and_other_dates_are_separate(ingest_records):
    for date in ("2024-01-31", "2024-02-29"):
        answers = ["Too expensive for us", "Too slow to deliver", "No longer needed here"] * 5
        assert ingest_records([{"text": text, "date": date} for text in answers]) == (15, 0, 0)


def test_a_reexport_of_repeated_answers_updates_fields(ingest_records):
    answers = ["Too expensive", "Too slow", "Not needed"] * 5
    ingest_records([{"text": text, "label": "new"} for text in answers])
    assert ingest_records([{"text": text, "label": "read"} for text in answers]) == (0, 15, 0)


def test_repeated_answers_whose_dates_are_spelt_differently_are_the_same_articles(ingest_records):
    ingest_records([{"text": "Too expensive", "date": f"2024-03-{day}"} for day in range(13, 19)])
    assert ingest_records([{"text": "Too expensive", "date": f"{day}/3/2024"} for day in range(13, 19)]) == (0, 6, 0)


def test_a_short_text_appended_to_one_file_is_not_that_of_another(new_index, write_dump):
    new_index.ingest([write_dump([*make_posts([0]), {"text": "ok"}], "mon"), write_dump(make_posts([1]), "tue")])
    assert get_counts(new_index.ingest(write_dump([*make_posts([1]), {"text": "ok"}], "tue"))) == (1, 0, 1)


def test_a_long_text_from_another_user_is_another_article(ingest_records):
    for user in ("ann", "bob"):
        assert ingest_records([*make_posts([0], user=user), *make_posts([user])]) == (2, 0, 0)


@pytest.mark.parametrize("sync", [False, True])
def test_overlapping_files_of_one_run_store_each_record_once(new_index, write_dump, sync):
    first, second = (write_dump([{"text": "ok"}, *make_posts(range(n, n + 4))], f"{n}.jsonl") for n in (0, 3))
    assert get_counts(new_index.ingest([first, f"{first.parent}/./{first.name}", second], sync=sync)) == (9, 0, 6)
    assert get_counts(new_index.ingest([first, second], sync=sync)) == (0, 0, 10)


def test_a_file_saved_in_another_format_adds_nothing(new_index, write_dump, tmp_path):
    new_index.ingest(write_dump([{"text": "Rain.", "n": 1.5, "ok": True, "note": None}, {"text": "Snow.", "n": 2}]))
    (tmp_path / "a.csv").write_text("OK;N;Text\n;2,0;Snow.\nTRUE;1,5;Rain.\n")
    assert get_counts(new_index.ingest(tmp_path / "a.csv")) == (0, 0, 2)


def test_a_record_without_an_id_is_replaced_when_read_with_other_options(new_index):
    new_index.add(["Herons <b>wade</b>."] * 2)
    assert get_counts(new_index.add(["Herons <b>wade</b>."] * 2, markup="html")) == (0, 2, 0)


def test_the_spelling_of_floats_by_orjson_changes_nothing(new_index, tmp_path, monkeypatch):
    records, dumps = [{"text": "Rain.", "p": 1e16}, {"id": [1e16], "text": "Snow.", "p": 1e16}], orjson.dumps
    new_index.add(records)
    monkeypatch.setattr(orjson, "dumps", lambda *args, **kwargs: dumps(*args, **kwargs).replace(b'":1e+16', b'":1e16'))
    assert get_counts(new_index.add(records)) == (0, 0, 2)
    with Index(tmp_path / "other.db") as other:
        other.add(records)
        assert other.sql("SELECT key FROM articles") == new_index.sql("SELECT key FROM articles")


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace("'", "’").replace("-", "–"),
    ],
)
def test_a_text_with_respelt_accents_spaces_or_quotes_is_the_same_article(new_index, ingest_records, respell):
    records = [{"text": f"It's café {number} - the best of them."} for number in (1, 2, 3, 4, 4)]
    respelt = [{"text": respell(record["text"])} for record in records]
    assert ingest_records(records) == (5, 0, 0)
    assert ingest_records(respelt) == (0, 5, 0) and read_records(new_index) == sort_records(respelt)
    assert ingest_records(respelt) == (0, 0, 5)
    assert ingest_records(records) == (0, 5, 0)
    assert ingest_records([respelt[0], *records]) == (1, 0, 5)
    assert ingest_records([respelt[0], *records]) == (0, 0, 6) and new_index.verify().ok


@pytest.mark.parametrize("spell_date", ["{} Mar 2024".format, "3/{}/24".format, lambda day: 45351 + day])
def test_repeated_answers_with_respelt_dates_are_the_same_articles(ingest_records, spell_date):
    answers = [(("Too expensive", "Too slow", "thanks")[day % 3], day) for day in range(1, 16)]
    ingest_records([{"text": text, "date": f"2024-03-{day:02}"} for text, day in answers])
    assert ingest_records([{"text": text, "date": spell_date(day)} for text, day in answers]) == (0, 15, 0)
    assert ingest_records([{"text": text, "date": spell_date(day + 15)} for text, day in answers]) == (15, 0, 0)


@pytest.mark.parametrize(
    ("last_row", "left_out"),
    [("Total,,3.75", {"totals_row": 1}), ("Total,,2", {}), ("Total,ann,3.75", {}), ("Total loss,,3.75", {})],
)
def test_a_totals_row_is_no_record(new_index, tmp_path, last_row, left_out):
    (tmp_path / "a.csv").write_text(f"text,user,price\nToo slow,ann,1.25\nToo hot,bob,2.5\n{last_row}\n")
    report = new_index.ingest(tmp_path / "a.csv")
    assert (report.read, report.added, report.left_out) == (3, 3 - len(left_out), left_out)


def test_records_stored_once_by_format_2_are_unchanged_until_replace(new_index):
    records = [{"text": "Too expensive"}] * 3 + [{"text": "Too slow", "p": 1e-5}]
    new_index.add(records[2:])
    with closing(sqlite3.connect(new_index.path)) as connection, connection:
        connection.execute("UPDATE articles SET key = substr(key, 1, 32)")
    report = new_index.add(records)
    assert get_counts(report) == (0, 0, 4) and "replace=True" in report.notes[0]
    assert get_counts(new_index.add(records, replace=True)) == (2, 0, 2)


def test_merge_matches_the_bare_hashes_of_format_2_and_keeps_ids_like_them(new_index, sample_db, tmp_path):
    records = [{"text": "thanks"}, *make_posts(range(3))]
    with Index(tmp_path / "old.db") as shard:
        shard.fit(source=sample_db)
        shard.add([*records, {"id": "a" * 32, "text": "A record with its own id."}])
    with closing(sqlite3.connect(shard.path)) as connection, connection:
        connection.execute("UPDATE articles SET key = substr(key, 1, 32)")
    new_index.fit(source=sample_db)
    new_index.add(records[:3])
    assert get_counts(new_index.merge([shard.path])) == (2, 0, 3)
    assert get_counts(new_index.merge([shard.path])) == (0, 0, 5)
    assert new_index.sql("SELECT 1 FROM articles WHERE key = ?", ["a" * 32]) and new_index.verify().ok


def test_merge_matches_records_without_an_id_as_ingest_does(new_index, sample_db, tmp_path):
    days = [[{"text": "thanks"}] * 2 + make_posts(range(start, start + 4), likes=0) for start in (0, 4)]
    days.append([*days[0][:2], *make_posts(range(4), likes=1)])
    for number, records in enumerate(days):
        with Index(tmp_path / f"{number}.db") as shard:
            shard.fit(source=sample_db)
            shard.add(records)
    paths = [tmp_path / f"{number}.db" for number in range(2)]
    assert get_counts(new_index.merge(paths)) == (12, 0, 0)
    assert get_counts(new_index.merge(paths)) == (0, 0, 12)
    assert read_records(new_index) == sort_records(days[0] + days[1]) and new_index.verify().ok
    with Index(tmp_path / "slim.db") as slim:
        assert get_counts(slim.merge([paths[0], tmp_path / "2.db"], slim=True)) == (6, 4, 2)


@pytest.mark.parametrize("fields", [{"title": "#general"}, {"url": "https://example.org/general"}])
@pytest.mark.parametrize("count", [1, 3])
def test_a_shared_title_or_url_proves_no_revision(new_index, fields, count):
    new_index.add([{"id": n, "text": f"A long shared footer.\n\nMon {n}.", **fields} for n in range(3)])
    with pytest.raises(InputError, match="already has another text"):
        new_index.add([{"id": n, "text": f"A long shared footer.\n\nTue {n}.", **fields} for n in range(count)])


@pytest.mark.parametrize("spellings", [("{}", "{}.0"), ("{}.0", "{}"), ("{}", "{}.00")])
@pytest.mark.parametrize("one_run", [False, True])
def test_ids_saved_as_decimals_are_the_same_ids(new_index, tmp_path, spellings, one_run):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, spelling in zip(paths, spellings, strict=True):
        path.write_text("id,text\n" + "".join(f"{spelling.format(n)},Rain {n}.\n" for n in (1, 2)))
    for group in [paths] if one_run else paths:
        new_index.ingest(group)
    assert new_index.ingest(paths[1], sync=True).unchanged == 2
    assert new_index.sql("SELECT key FROM articles") == [(spellings[0].format(n),) for n in (1, 2)]


def test_one_file_may_have_both_spellings_as_ids(new_index):
    records = [{"id": key, "text": f"Section {key}."} for key in ("1", "1.0", "1.1", "1.10")]
    assert [get_counts(new_index.add(records)) for _ in range(2)] == [(4, 0, 0), (0, 0, 4)]


@pytest.mark.parametrize("change", [{"label": "fraud"}, {"text": "Snow."}])
def test_a_repeated_id_is_rejected_unless_the_last_may_replace(new_index, change):
    first = {"text": "Rain.", "label": "billing"}
    records = [first | {"id": "t7"}, first | change | {"id": "t7"}]
    with pytest.raises(InputError, match="'t7' occurs twice"):
        new_index.add(records)
    assert [get_counts(new_index.add(records, replace=True)) for _ in range(2)] == [(1, 0, 0), (0, 0, 1)]
    assert read_records(new_index) == [first | change]
    assert get_counts(new_index.add([first | change | {"id": "t7", "label": "other"}])) == (0, 1, 0)


def test_sync_removes_an_emptied_text_but_not_a_missing_one(new_index):
    posts = [{"id": n, "title": f"Title {n}" if n else None, "selftext": f"Secret {n}."} for n in range(6)]
    new_index.add(posts)
    edits = [posts[0] | {"selftext": ""}, posts[1] | {"selftext": ""}, posts[2] | {"selftext": None}, {"id": "3.0"}]
    new_index.add(edits + posts[4:], sync=True)
    assert [record["text"] for record in read_records(new_index)] == [*(f"Secret {n}." for n in range(2, 6)), "Title 1"]


@pytest.mark.parametrize("options", [{}, {"sync": True}])
def test_the_newest_revision_of_a_wiki_page_wins(new_index, tmp_path, options):
    def write_pages(name, *revisions):
        pages = "".join(
            f"<page><title>P{page}</title><ns>0</ns><id>{page}</id><revision><id>{year}</id>"
            f"<timestamp>{year}-01-01T00:00:00Z</timestamp><text>Year {year}.</text></revision></page>"
            for page, year in revisions
        )
        (tmp_path / name).write_text(f"<mediawiki>{pages}</mediawiki>")
        return tmp_path / name

    paths = [write_pages("a.xml", (1, 2012), (1, 2010), (2, 2020), (1, 2011)), write_pages("b.xml", (2, 2019))]
    report = new_index.ingest(paths, **options)
    assert (get_counts(report), report.left_out) == ((2, 0, 0), {"superseded": 3})
    new_index.ingest(write_pages("c.xml", (1, 2013), (2, 2018)))
    assert [record["text"] for record in read_records(new_index)] == ["Year 2013.", "Year 2020."]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX locks")
def test_the_index_is_never_opened_as_input(new_index, write_dump, tmp_path):
    new_index.ingest(write_dump([{"text": "Rain."}]))
    links = tmp_path / "links"
    links.mkdir()
    with closing(sqlite3.connect(new_index.path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        for number, path in enumerate(sorted(tmp_path.glob("*new.db*"))):
            (links / f"symbolic{number}").symlink_to(path)
            os.link(path, links / f"hard{number}")
        paths = [tmp_path, *tmp_path.glob("*.*"), *links.iterdir(), links / ".." / "new.db"]
        assert {row["text"] for row in new_index.preview(paths, skip_bad=True)} == {"Rain."}
        result = subprocess.run([sys.executable, "-c", TRY_WRITE_LOCK, new_index.path], capture_output=True)
        assert b"database is locked" in result.stderr
        connection.execute("ROLLBACK")
        assert get_counts(new_index.ingest(paths))[:2] == (0, 0)
    with pytest.raises(InputError, match="the index itself"):
        new_index.ingest(new_index.path)


@pytest.mark.parametrize("content", [None, "", "[]", "id,text\n", '{"data": [], "count": 0}'])
def test_allow_empty_accepts_input_without_records(new_index, tmp_path, content):
    path = tmp_path / "day.csv"
    path.mkdir() if content is None else path.write_text(content)
    with pytest.raises(InputError):
        new_index.ingest(path)
    assert new_index.ingest(path, allow_empty=True, rebuild=True).read == 0


def test_allow_empty_hides_no_other_fault(cli, new_index, write_dump, tmp_path):
    for path in (tmp_path / "missing", write_dump([{"summary": "Some rain.", "tags": []}])):
        with pytest.raises(InputError):
            new_index.ingest(path, allow_empty=True)
    new_index.ingest(write_dump([{"text": "Rain."}]))
    with pytest.raises(InputError, match="force=True"):
        new_index.ingest(write_dump([]), allow_empty=True, sync=True)
    cli("ingest", write_dump([]), "--allow-empty")
