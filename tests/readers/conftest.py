import pytest

from sdrindex.readers.article import ReadOptions, ReadReport
from sdrindex.readers.corpus import read_articles


@pytest.fixture
def read_dump(tmp_path):
    """Return a function that saves `content` as the file `name` and returns its articles."""

    def read_dump(content, name="dump", report=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_articles([tmp_path / name], ReadOptions(**options), report or ReadReport()))

    return read_dump
