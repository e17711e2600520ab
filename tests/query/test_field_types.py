"""Field types: spellings of dates and numbers, coercion in expressions, and `remove(where=...)`."""

import json
import operator
import random
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrindex import Index
from sdrindex.errors import FieldWarning, QueryError, SettingsError, redirect_notes
from sdrindex.query.filters import group_articles, select_article_ids
from sdrindex.readers.values import parse_date, parse_number

pytestmark = pytest.mark.filterwarnings("ignore::sdrindex.errors.FieldWarning")

COLUMNS = {
    "unix": [1672531200, "1709942400", 1711879200000, None],
    "slack": ["1672531200.000200", "1709942400.000300", "1711879200.1", ""],
    "tweeted": ["Sun Jan 01 00:00:00 +0000 2023", "Thu Feb 29 23:30:00 -0500 2024", "never", None],
    "us": ["12/01/2022", "03/15/2024", "3/4/2024 9:05 PM", None],
    "uk": ["12/01/2022", "15/03/2024", "3/4/2024 9:05", None],
    "unclear": ["12/01/2022", "03/04/2024", None, None],
    "compact": [20230101, 20240309, 20240331, None],
    "serial": [44927, 45360.5, 45382, None],
    "edited": [False, 1709942400, False, 1711879200],
    "year": ["1900", "1945", "2001", "unknown"],
    "user": [{"age": "9", "since": "1 May 2020"}, {"age": "18", "since": "2 Apr 2024"}, {"age": 40}, "nobody"],
    "author": ["1234567890123456789", "1234567890123456788", 1234567890123456790, None],
    "huge": [2**64 - 1, 2**64 - 2, str(2**64 - 3), 5],
    "code": [7, "A1", "A2", "B"],
    "views": [950, "1,250", "48,300", 12],
    "price": ["950,5", "1.250,5", "1 250,75", "1.300"],
    "dotted": ["950", "1.250", "48.300", None],
    "version": ["1.2.10", "1.3.11", "2.1.12", None],
    "value": [1, 2, 3, 4],
    "scores": [["9"], ["10", "x"], [], None],
    "flagged": [True, False, False, None],
}


def build_index(path, columns):
    index = Index(path)
    rows = enumerate(zip(*columns.values(), strict=True))
    index.add({"id": n, "text": f"Otters swim {n}.", **dict(zip(columns, row, strict=True))} for n, row in rows)
    return index


def select_rows(index, condition):
    """Return the zero-based rows that satisfy `condition`."""
    with index._snapshots.open_snapshot() as snapshot:
        try:
            return [article_id - 1 for article_id in select_article_ids(snapshot, condition).tolist()]
        except QueryError as error:
            if "no article matches" not in str(error):
                raise
            return []


def list_groups(index, by):
    with index._snapshots.open_snapshot() as snapshot:
        groups = group_articles(snapshot, by)
        return [groups.names[group_index] for group_index in groups.group_indices]


@pytest.fixture(scope="module")
def typed_index(tmp_path_factory):
    with build_index(tmp_path_factory.mktemp("types") / "x.db", COLUMNS) as index:
        yield index


@pytest.fixture
def writable_index(tmp_path):
    with build_index(tmp_path / "sdrindex.db", COLUMNS) as index:
        yield index


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2021-03-25 9:05", "2021-03-25 09:05:00"),
        ("2024/01/31", "2024-01-31"),
        ("2024-1-5", "2024-01-05"),
        ("31 Jan 2024", "2024-01-31"),
        ("31-Jan-24", "2024-01-31"),
        ("Wednesday, January 31st, 2024", "2024-01-31"),
        ("Jan 31, 2024 at 12:05 am", "2024-01-31 00:05:00"),
        ("1 May 2024 3pm", "2024-05-01 15:00:00"),
        ("March 2024", "2024-03"),
        ("03/2024", "2024-03"),
        ("31.01.24", "2024-01-31"),
        ("31.01.70", "1970-01-31"),
        ("31.01.2070", "2070-01-31"),
        ("31. 1. 2024", "2024-01-31"),
        ("2024年1月31日", "2024-01-31"),
        ("Wed, 31 Jan 2024 23:00:00 EST", "2024-02-01 04:00:00"),
        ("Wed Jan 31 2024 00:30:00 GMT+0100 (Central European Standard Time)", "2024-01-30 23:30:00"),
        ("2024-01-31 10:00:00.25 UTC", "2024-01-31 10:00:00.250000"),
        ("2024-01-31T9:00:00-05:00", "2024-01-31 14:00:00"),
        ("20240131100000", "2024-01-31 10:00:00"),
        *((text, None) for text in ("03/04/2024", "31/02/2024", "May", "May 5", "Mar-24", "10:30", "1.2.10", "5", "")),
        *((text, None) for text in ("2024-13", "2024/31/01", "1 Jan 2024 10:00 XYZ", "1 Jan 2024 25:00", "Mayor 1 2")),
    ],
)
def test_date_spelling_is_parsed(text, expected):
    assert parse_date(text) == expected


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("1,250", 1250, 1.25),
        ("1.250,5", None, 1250.5),
        ("1\u202f250,5", None, 1250.5),
        ("1'250.5", 1250.5, None),
        ("12,34,567", 1234567, None),
        ("0,125", None, 0.125),
        ("-$1,200.50", -1200.5, None),
        ("19.99-", -19.99, None),
        ("４．５", 4.5, None),
        ("(500)", -500, -500),
        ("12,5 %", None, 12.5),
        *((text, None, None) for text in ("1,2,3", "$", "-", "(5", "1e999", "nan", "1_000", "12 34", "")),
    ],
)
def test_number_spelling_is_parsed(text, with_point, with_comma):
    assert (parse_number(text), parse_number(text, True)) == (with_point, with_comma)


def test_kinds_come_from_values(typed_index):
    names_by_kind = {}
    for summary in typed_index.fields():
        names_by_kind.setdefault(summary.kind, set()).add(summary.name)
    assert names_by_kind["date"] == {"unix", "slack", "tweeted", "us", "uk", "unclear", "compact", "edited"}
    assert names_by_kind["number"] == {"year", "views", "price", "dotted", "value", "flagged", "serial"}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("unix >= '2024'", [1, 2]),
        ("unix >= 2024", [1, 2]),
        ("unix != '2024-03'", [0]),
        ("unix = '2024-03'", [1, 2]),
        ("unix < date('2024-01-01')", [0]),
        ("unix < unixepoch('2024-03-10') - 60", [0, 1]),
        ("unix = 1709942400", [1]),
        ("unix > 1709942400 - 60", [1, 2]),
        ("edited = false", [0, 2]),
        ("coalesce(unix, 0) < 2024", [0, 3]),
        ("serial >= '2024'", [1, 2]),
        ("datetime(serial) = '2024-03-09 12:00'", [1]),
        ("unix > 5", [0, 1, 2]),
        ("unix IN ('2024-03-09', '2024', '2022')", [1, 2]),
        ("date(unix, 'unixepoch') = '2024-03-09'", [1]),
        ("strftime('%Y', slack) = '2024'", [1, 2]),
        ("slack > unix", [0, 1, 2]),
        ("coalesce(tweeted, unix, 0) < '2024-03-02'", [0, 1, 3]),
        ("tweeted = '2024-03-01'", [1]),
        ("tweeted IN ('never', '2023')", [0, 2]),
        ("tweeted LIKE 'Sun%'", [0]),
        ("us >= '01/01/2024'", [1, 2]),
        ("us < '03/05/2024'", [0, 2]),
        ("uk < '01/04/2024'", [0, 1]),
        ("us < uk", [2]),
        ("substr(unclear, 7) || '-' || substr(unclear, 4, 2) > '2023-01'", [1]),
        ("compact BETWEEN 20240301 AND '2024-03-30'", [1]),
        ("coalesce(year, 0) >= 1945", [1, 2]),
        ("CASE year WHEN 1945 THEN 1 WHEN 'unknown' THEN 1 END", [1, 3]),
        ("year IS NULL OR year = 'unknown'", [3]),
        ("number(year) IS NULL", [3]),
        ("year = (SELECT max(year) FROM articles)", [2]),
        ("year = (SELECT min(year) FROM (SELECT year FROM articles))", [0]),
        ("(year, value) > (1945, 1)", [1, 2]),
        ("user ->> 'age' >= 18", [1, 2]),
        ("number(meta -> 'user' ->> 'age') > 9 AND value < 9e999", [1, 2]),
        ("json_extract(meta, '$.user.since') >= '2024'", [1]),
        ("author = 1234567890123456789", [0]),
        ("author IN (1234567890123456790, '1234567890123456788')", [1, 2]),
        (f"huge IN ({2**64 - 2}, {2**64 - 3})", [1, 2]),
        ("code = 7 OR code LIKE 'A%'", [0, 1, 2]),
        ("code != 7", [1, 2, 3]),
        ("code = '7'", [0]),
        ("views > 500", [0, 1, 2]),
        ("views > '1,000'", [1, 2]),
        ("CAST(views AS INTEGER) = 1250", [1]),
        ("price BETWEEN 1250.6 AND 1300", [2, 3]),
        ("version >= '1.3'", [1, 2]),
        ("EXISTS (SELECT 1 FROM json_each(scores) WHERE value > 9)", [1]),
        ("flagged OR value = 4", [0, 3]),
    ],
)
def test_comparison_uses_the_field_type(typed_index, condition, expected):
    assert select_rows(typed_index, condition) == expected


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("month(uk)", ["2022-01", "2024-03", "2024-04", None]),
        ("unix", ["2023-01-01 00:00:00", "2024-03-09 00:00:00", "2024-03-31 10:00:00", None]),
        ("year(user ->> 'since')", [2020, 2024, None, None]),
        ("user ->> 'age'", [9, 18, 40, None]),
        ("year", [1900, 1945, 2001, "unknown"]),
        ("views / 1000", [0, 1, 48, 0]),
    ],
)
def test_grouping_uses_the_field_type(typed_index, by, expected):
    assert list_groups(typed_index, by) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        *((text, "BETWEEN") for text in ("1945 <= year <= 1960", "1945", "year = 1945 OR 1960", "'a'", "1945-1960")),
        ("year > 'soon'", "no number"),
        ("unix != '2024-13'", "no date"),
        ("unix > date('01/02/2024')", "no date"),
        ("unix > 2024-03-10", "quote a date"),
        ("unix > 2024/03/10", "quote a date"),
        ("unix > '01/02/2024'", "year first"),
        ("year(unclear) = 2024", r"fields\(day_first='unclear'\) or fields\(month_first='unclear'\)"),
        ("dotted > 500", "decimal_comma='dotted'"),
    ],
)
def test_ambiguous_condition_is_refused(typed_index, condition, message):
    with pytest.raises(QueryError, match=message):
        select_rows(typed_index, condition)


def test_unreadable_values_are_counted(typed_index):
    with pytest.warns(FieldWarning, match="3 values of code are left out, being no number, such as 'A1'") as caught:
        typed_index.concordance("otters", where="code > 5")
    assert caught[0].filename == __file__


def test_conventions_are_stored(writable_index, cli):
    assert "sdrindex fields --day-first unclear" in cli("trend", "otters", "--by", "month(unclear)", code=1).stderr
    cli("fields", "--day-first", "Unclear", "--decimal-comma", "dotted")
    assert list_groups(writable_index, "month(unclear) || ' ' || (dotted + 0)")[:2] == ["2022-01 950", "2024-04 1250"]
    writable_index.fields(month_first="unclear")
    assert list_groups(writable_index, "month(unclear)")[:2] == ["2022-12", "2024-03"]
    for arguments in ({"day_first": "absent"}, {"day_first": "us", "month_first": "us"}):
        with pytest.raises(QueryError):
            writable_index.fields(**arguments)


def test_remove_where_deletes_only_the_matches(writable_index, cli):
    dry_run = cli("remove", "--where", "tweeted < '2024'", "--dry-run", "--json")
    assert [article["key"] for article in json.loads(dry_run.stdout)["articles"]] == ["0"]
    assert "1 value of tweeted is left out" in dry_run.stderr
    assert len(writable_index.sql("SELECT key FROM articles")) == 4
    assert "removed: 1 article, 1 paragraph\n" in cli("remove", "--where", "tweeted < '2024'").stderr
    assert writable_index.remove(where="tweeted < '2024'").articles == []
    assert writable_index.remove([1, 2], where="value >= 3").articles[0]["key"] == "2"
    assert writable_index.sql("SELECT key FROM articles ORDER BY 1") == [("1",), ("3",)]
    assert not writable_index.verify().problems


def test_remove_where_keeps_articles_with_unreadable_values(writable_index):
    assert [article["key"] for article in writable_index.remove(where="coalesce(year, 0) < 1945").articles] == ["0"]


@pytest.mark.parametrize(
    "condition", ["", " ", "1", "1 = 1", "year", "value = 1 OR year", "unclear < '2024'", "x < 1", "unix > 202403"]
)
def test_remove_where_refuses_a_doubtful_condition(typed_index, condition):
    with pytest.raises((QueryError, SettingsError)):
        typed_index.remove(where=condition)
    assert len(typed_index.sql("SELECT key FROM articles")) == 4


DATE_FORMATTERS = [
    lambda moment: int(moment.timestamp()),
    lambda moment: int(moment.timestamp()) * 1000,
    lambda moment: f"{moment.timestamp():.6f}",
    lambda moment: moment.astimezone(timezone(timedelta(hours=-5))).isoformat(),
    lambda moment: moment.astimezone(timezone(timedelta(hours=9))).strftime("%a %b %d %H:%M:%S %z %Y"),
    lambda moment: moment.strftime("%d.%m.%Y %H:%M:%S"),
    lambda moment: f"{moment.month}/{moment.day}/{moment:%y %I:%M:%S %p}",
    lambda moment: moment.strftime("%d %B %Y, %H:%M:%S"),
]
NUMBER_FORMATTERS = [float, "{:.2f}".format, "{:,.2f}".format, lambda n: f"{n:_.2f}".translate({95: ".", 46: ","})]
OPERATORS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, "!=": operator.ne, ">": operator.gt}


def generate_condition(rng, moments, numbers, depth):
    """Return a random SQL condition, and its truth value for each row in three-valued logic: 0, 0.5 (null) or 1."""
    if depth:
        (sql_a, a), (sql_b, b) = (generate_condition(rng, moments, numbers, rng.randrange(depth)) for _ in range(2))
        keyword, combine = rng.choice([("AND", min), ("OR", max), ("AND NOT", lambda x, y: min(x, 1 - y))])
        return f"({sql_a}) {keyword} ({sql_b})", list(map(combine, a, b, strict=True))
    symbol, compare = rng.choice(list(OPERATORS.items()))
    if rng.random() < 0.5:
        precision, name = rng.choice([1, 2, 3, 6]), f"d{rng.randrange(len(DATE_FORMATTERS))}"
        pivot_moment = rng.choice(list(filter(None, moments)))
        keys = [moment and moment.timetuple()[:precision] for moment in moments]
        pivot = pivot_moment.timetuple()[:precision]
        literal = repr(pivot_moment.isoformat()[: {1: 4, 2: 7, 3: 10, 6: 19}[precision]])
    else:
        name, keys = f"n{rng.randrange(len(NUMBER_FORMATTERS))}", numbers
        literal = pivot = rng.choice(list(filter(None, numbers)))
    operand = rng.choice(["{}", '"{}"', "({})", "coalesce({}, NULL)", "meta ->> '{}'"]).format(name)
    if rng.random() < 0.5:
        return f"{literal} {symbol} {operand}", [0.5 if key is None else compare(pivot, key) for key in keys]
    return f"{operand} {symbol} {literal}", [0.5 if key is None else compare(key, pivot) for key in keys]


def test_selections_equal_a_python_evaluation(tmp_path):
    rng, start = random.Random(0), datetime(2022, 6, 1, tzinfo=UTC)
    moments = [start + timedelta(seconds=rng.randrange(6 * 10**7)) if n % 9 else None for n in range(60)]
    numbers = [rng.randrange(-(10**5), 10**6) / 4 / rng.choice([1, 25]) if n % 7 else None for n in range(60)]
    numbers = [number and round(number, 2) for number in numbers]
    columns = {}
    for prefix, values, formatters in (("d", moments, DATE_FORMATTERS), ("n", numbers, NUMBER_FORMATTERS)):
        for n, format_value in enumerate(formatters):
            placeholders = [None, ""] if prefix == "d" else [None, "", "n/a"]
            columns[f"{prefix}{n}"] = [format_value(value) if value else rng.choice(placeholders) for value in values]
    with build_index(tmp_path / "x.db", columns) as index:
        for _ in range(300):
            condition, truth_values = generate_condition(rng, moments, numbers, rng.randrange(3))
            assert select_rows(index, condition) == [row for row, truth in enumerate(truth_values) if truth == 1], (
                condition
            )


def generate_sql(rng, operands, templates, depth):
    if not depth:
        return rng.choice(operands)
    template = rng.choice(templates)
    return template.format(*(generate_sql(rng, operands, templates, rng.randrange(depth)) for _ in range(3)))


NUMERIC_TEMPLATES = [
    *(
        f"{{}} {symbol} {{}}"
        for symbol in ["+", "-", "*", "/", "%", "&", "|", "<<", "<", ">=", "=", "!=", "IS", "AND", "OR"]
    ),
    *("({})", "- {}", "NOT {}", "{} IS NOT NULL", "{} NOT IN ({}, {})", "{} NOT BETWEEN {} AND {}", "abs({})"),
    *("coalesce({}, {})", "max({}, {})", "mod({}, {})", "iif({}, {}, {})", "nullif({}, {})", "CAST({} AS NUMERIC)"),
    *("CASE {} WHEN {} THEN {} END", "(SELECT sum({}) FROM articles)", "CAST({} AS INT)"),
]


def test_coercion_keeps_the_meaning_of_sql_on_plain_numbers(tmp_path):
    rng, columns = random.Random(0), {"a": [0, 1, 2, -7, 30, None], "b": [3, 1, 0, 2.5, None, 4]}
    compared_count = 0
    with build_index(tmp_path / "x.db", columns) as index, closing(sqlite3.connect(":memory:")) as reference:
        reference.execute("CREATE TABLE articles (a, b)")
        reference.executemany("INSERT INTO articles VALUES (?, ?)", zip(*columns.values(), strict=True))
        for _ in range(400):
            sql = generate_sql(rng, ["a", "b", "a", "b", "2", "1.5"], NUMERIC_TEMPLATES, 3)
            with suppress(QueryError):
                groups = list_groups(index, sql)
                assert groups == [value for (value,) in reference.execute(f"SELECT {sql} FROM articles")], sql
                compared_count += 1
    assert compared_count > 150


def test_random_expressions_raise_only_query_errors(typed_index):
    rng = random.Random(0)
    operands = [
        *COLUMNS,
        "meta",
        "NULL",
        "0",
        "2024",
        "9e999",
        "'2024-03'",
        "'x'",
        "''",
        "x'00'",
        "TRUE",
        "current_date",
    ]
    templates = [
        *NUMERIC_TEMPLATES,
        "{} || {}",
        "{} ->> {}",
        "{} -> 'a'",
        "{} LIKE {}",
        "year({})",
        "month({})",
        "({}, {})",
    ]
    templates += ["date({}, {})", "strftime('%Y', {})", "number({})", "{} COLLATE nocase", "{} IN ()", "date()"]
    templates += ["{} IN (SELECT value FROM json_each({}))", "(SELECT {} FROM articles ORDER BY {})", "trim({})"]
    with redirect_notes(lambda note: None):
        for _ in range(400):
            with suppress(QueryError):
                rng.choice([select_rows, list_groups])(typed_index, generate_sql(rng, operands, templates, 3))


FRAGMENTS = [
    *"0123456789-/.,:+ TZ()e$²٣年",
    "2024",
    "12",
    "31",
    "99999",
    "Jan",
    "May",
    "pm",
    "UTC",
    "GMT",
    "10:30",
    "\0",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join) | st.text() | st.floats() | st.integers())
def test_any_value_parses_to_a_canonical_form_or_none(value):
    for convention in (True, False):
        date = parse_date(value, convention)
        assert date is None or parse_date(date) == date
        assert isinstance(parse_number(value, convention), int | float | None)
