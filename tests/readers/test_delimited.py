import csv

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from sdrindex.errors import InputError
from sdrindex.readers.formats.delimited import read_table

NAMES = ("word", "score")


@pytest.mark.parametrize(
    "content",
    [
        'word,score\nheron,"7,5"\nkiln,2\n',
        'Word, Score\rheron, "7,5"\rkiln, 2',
        "\ufeffWORD;SCORE\r\nheron;7,5\r\n;\r\n\r\nkiln;2\r\n",
        "Scores, by word\n\nword\tscore\nheron\t7,5\nkiln\t2\n",
        "```csv\nword;score\nheron;7,5\nkiln;2\n```\n",
        "sep=;\nScore;\nword;score\nheron;7,5\nkiln;2\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "t").write_bytes(content.encode())
    table = read_table(tmp_path / "t", NAMES)
    assert table.header == ["word", "score"]
    assert [row.cells for row in table.rows] == [["heron", "7,5"], ["kiln", "2"]]


def test_a_table_without_a_header_keeps_every_row_and_its_line(tmp_path):
    (tmp_path / "t").write_text("# a comment, with a comma\nheron;7,5\n\nkiln;2,5\n")
    table = read_table(tmp_path / "t", NAMES, comments=True)
    assert (table.header, table.rows) == (None, [(2, ["heron", "7,5"]), (4, ["kiln", "2,5"])])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'word,score\n"heron,1\n', "line 2: a quoted cell"), (b"word\ncaf\xe9\n", "line 2: the bytes")],
)
def test_an_invalid_table_reports_its_line(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t", NAMES)


CELL = st.text('ab ,;\t"\n', max_size=8).map(lambda text: f"x{text}".strip())


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(CELL, min_size=2, max_size=2), max_size=5), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path, rows, delimiter):
    # Such a cell may be the very bytes of two rows that were saved without quoting.
    assume(delimiter != "\t" or not any("\t" in cell and "\n" in cell for row in rows for cell in row))
    with open(tmp_path / "t", "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([NAMES, *rows])
    assert [row.cells for row in read_table(tmp_path / "t", NAMES).rows] == rows
