"""Reading and indexing text collections that have relevance judgements or labels."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sdrindex import Index


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the object on each non-blank line of the file at `path`."""
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def build_index(articles: Iterable[dict[str, Any]], path: Path) -> Index:
    """Index `articles` at `path` with default settings, reusing what an earlier run stored there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    index = Index(path)
    index.add(articles)
    index.rebuild_fingerprints()
    return index
