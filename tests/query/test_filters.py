"""The `where`, `against` and `by` expressions, and field types."""

import pytest

from sdrindex import Index
from sdrindex.errors import QueryError
from sdrindex.query import fields, filters
from sdrindex.query.filters import group_articles, select_article_ids, select_comparison_sides

pytestmark = pytest.mark.filterwarnings("ignore::sdrindex.errors.FieldWarning")

FIELD_NAMES = [
    "year",
    "party",
    "Sub product",
    'it\'s "odd"',
    "created",
    "code",
    "source",
    "group",
    "price",
    "born",
    "unix",
]
ROWS = {
    "a": ["987", "Whig", "loan", 1, "2024-03-09", "007", "wire", "x", "3.50", "1900", 1709942400],
    "b": ["1945", "Whig", "card", 2, "2024-03-09T23:30:00-0500", "7", "wire", "y", "12.00", "unknown", 1710045000],
    "c": ["2001", "Tory", "card", 3, "2024-03-31 10:00:00 UTC", "10", "blog", "y", "100", "1950", 1711879200000],
    "d": ["", None, "", 4, "20240401T000000Z", "x1", "blog", "y", "n/a", "1999", None],
}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("selection") / "x.db") as index:
        index.add(
            {"id": key, "text": f"Otters swim {key}.", "tags": [key, "t"], **dict(zip(FIELD_NAMES, row, strict=True))}
            for key, row in ROWS.items()
        )
        with index._snapshots.open_snapshot() as snapshot:
            yield snapshot


def join_article_keys(snapshot, ids):
    key_by_id = dict(snapshot.connection.execute("SELECT id, key FROM articles"))
    return "".join(key_by_id[article_id] for article_id in ids)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("year >= 1945", "bc"),
        ("YEAR < 1945 -- early", "a"),
        ("year = '1945' AND party = 'Whig'", "b"),
        ("year = (SELECT max(year) FROM articles)", "c"),
        ("born >= 1945", "cd"),
        ("1945 <= born", "cd"),
        ("born > 1960 OR born = 'unknown'", "bd"),
        ("price BETWEEN 4 AND 50", "b"),
        ("code = '007'", "a"),
        ("code > 8", "c"),
        ("\"Sub product\" = 'card'", "bc"),
        ("[Sub product] = 'loan'", "a"),
        ('"it\'s ""odd""" > 2', "cd"),
        ("source = 'wire' AND _source = '<python>'", "ab"),
        ("key IN ('a', 'd') AND collection = 'default'", "ad"),
        ("json_extract(meta, '$.party') = 'Tory'", "c"),
        ("'b' IN (SELECT value FROM json_each(tags))", "b"),
        ("party IS NULL", "d"),
        ("party != 'year > 5'", "abc"),
        ("created = '2024-03-10'", "b"),
        ("created <= '2024-03-31'", "abc"),
        ("created > '2024-03'", "d"),
        ("created BETWEEN '2024-03-10T04:00Z' AND '2024-03-31T12:00:00+02:00'", "bc"),
        ("date(created) >= '2024-03-10'", "bcd"),
        ("unix >= '2024-03-10'", "bc"),
        ("strftime('%d', created) >= 10", "bc"),
        ("substr(trim(born, ')'), 1, 2) = 19", "acd"),
        ("json_extract(meta, '$.year') >= 1945", "bc"),
        ("party != 'trim(x) > 1'", "abc"),
        ("1", "abcd"),
    ],
)
def test_condition_selects_the_expected_articles(snapshot, condition, expected):
    assert join_article_keys(snapshot, select_article_ids(snapshot, condition)) == expected


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("party", {"Tory": "c", "Whig": "ab", None: "d"}),
        ("year / 10 * 10", {980: "a", 1940: "b", 2000: "c", None: "d"}),
        ("born / 100", {19: "acd", None: "b"}),
        ("Sub product", {"card": "bc", "loan": "a", None: "d"}),
        ("group", {"x": "a", "y": "bcd"}),
        ("code", {"007": "a", "10": "c", "7": "b", "x1": "d"}),
        ("day(created)", {"2024-03-09": "a", "2024-03-10": "b", "2024-03-31": "c", "2024-04-01": "d"}),
        ("month(created)", {"2024-03": "abc", "2024-04": "d"}),
        ("strftime('%Y-%m', created)", {"2024-03": "abc", "2024-04": "d"}),
        ("year(unix)", {2024: "abc", None: "d"}),
    ],
)
def test_groups_are_sorted_by_name(snapshot, by, expected):
    groups = group_articles(snapshot, by)
    members = [
        (name, join_article_keys(snapshot, groups.article_ids[groups.group_indices == n]))
        for n, name in enumerate(groups.names)
    ]
    assert members == list(expected.items())


def test_groups_respect_the_condition(snapshot):
    groups = group_articles(snapshot, "party", "year >= 1945")
    assert groups.get_group_indices(select_article_ids(snapshot, None)).tolist() == [-1, 1, 0, -1]


def test_second_side_defaults_to_the_complement(snapshot):
    sides = select_comparison_sides(snapshot, "party = 'Whig'")
    assert [join_article_keys(snapshot, side.article_ids) for side in sides] == ["ab", "cd"]
    assert (
        join_article_keys(snapshot, select_comparison_sides(snapshot, "party = 'Whig'", "year > 2000")[1].article_ids)
        == "c"
    )
    with pytest.raises(QueryError, match="every article"):
        select_comparison_sides(snapshot, "1")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("yaer > 1", r'no field yaer.*"Sub product".*year'),
        ("\"yaer\" != 'x'", "no field"),
        ("party = Whig", "did you mean .*party = 'Whig'"),
        ("party = Monarchist", "single quotes"),
        ("year > 3000", "no article matches"),
        ("created >= 2024-03-10", "quote a date"),
        ("party > 5", "not numbers"),
        ("party > '2024-01-01'", "not dates"),
        ("month(created) >= 3", "not a number"),
        pytest.param("trim(" * 20_000, "one SQL expression", id="unclosed"),
        (" ", "is empty"),
        ("1; DELETE FROM articles", "one SQL expression"),
        ("1); DELETE FROM articles; --", "one SQL expression"),
        ("0) OR (1", "one SQL expression"),
        ("1) /*", "one SQL expression"),
        ("1 THEN 1 END FROM articles UNION SELECT CASE WHEN 1", "one SQL expression"),
        ("max(year)", "one SQL expression"),
        ("year = ?", "one SQL expression"),
        ("year = '\0'", "one SQL expression"),
        ("year = '\udc80'", "one SQL expression"),
        ("(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n)", "only read"),
        ("length(zeroblob(900000000) || year)", "too long a value"),
        (f"(SELECT count(*) FROM {', '.join(['articles'] * 30)})", "takes too long"),
    ],
)
def test_invalid_condition_is_explained(snapshot, condition, message):
    with pytest.raises(QueryError, match=message):
        select_article_ids(snapshot, condition)


@pytest.mark.parametrize(
    ("by", "message"),
    [("party, year", "join two"), ("month(party)", "not dates"), ("month(year)", "no value"), ("x'00'", "needs")],
)
def test_invalid_grouping_is_explained(snapshot, by, message):
    with pytest.raises(QueryError, match=message):
        group_articles(snapshot, by)


def test_too_many_groups_are_rejected(snapshot, monkeypatch):
    monkeypatch.setattr(filters, "MAX_GROUPS", 3)
    with pytest.raises(QueryError, match="over 3 groups"):
        group_articles(snapshot, "key")


def test_fields_are_summarised(snapshot):
    summaries = {summary.name: summary for summary in fields.describe_fields(snapshot)}
    assert summaries["party"] == ("party", "text", 3, 2, ["Whig", "Tory"])
    assert [summaries[name].kind for name in ("year", "created", "code")] == ["number", "date", "text"]
