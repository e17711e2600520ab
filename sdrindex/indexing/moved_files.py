"""Matching moved or renamed files with their stored articles. docs/inputs.md states the rule."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath
from sqlite3 import Connection

from sdrindex.indexing.identity import ArticleBatch
from sdrindex.readers.article import Article
from sdrindex.store import articles
from sdrindex.store.articles import ArticleRow


def _is_source_missing(source: str) -> bool:
    """Return whether the file `source` no longer exists. An archive member exists as long as its archive does."""
    path = Path(source)
    return path.is_absolute() and not path.exists() and not any(map(Path.is_file, path.parents))


class MoveDetector:
    """Matches files whose paths (their keys) are new to a collection with stored articles whose files are missing.

    A match has the same text or, for an edited file, the same relative path in a directory known to have moved.
    """

    def __init__(self, collection: str) -> None:
        self._collection = collection
        self._rows_by_content: dict[tuple[str, str | None], list[ArticleRow]] = {}  # by (digest, basename or None)
        self._rows_by_path: dict[PurePath, ArticleRow] | None = None  # None until the stored files are loaded
        self._old_directory_by_new: dict[PurePath, PurePath] = {}
        self._missing_basenames: set[str] = set()
        self.is_missing = cache(_is_source_missing)
        self.old_keys: set[str] = set()  # the former paths of the matched files
        self.duplicate_keys: set[str] = set()  # new files with the name and text of a stored file that still exists

    def match_moved_files(self, connection: Connection, files: ArticleBatch) -> dict[str, ArticleRow]:
        """Return the stored row of each of the new `files` that was moved or renamed, by its new key."""
        if self._rows_by_path is None:
            self._rows_by_path = {}
            for row in articles.iter_whole_file_articles(connection, self._collection):
                for basename in (os.path.basename(row.key), None):
                    self._rows_by_content.setdefault((row.digest, basename), []).append(row)
                self._rows_by_path[PurePath(row.key)] = row
                if self.is_missing(row.key):
                    self._missing_basenames.add(os.path.basename(row.key))
        matches: dict[str, ArticleRow] = {}
        for require_same_name in (True, False):
            for article, digest in files:
                basename = os.path.basename(article.key) if require_same_name else None
                self._claim_row(matches, article.key, self._rows_by_content.get((digest, basename), ()))
        for article, digest in files:
            path, moves = PurePath(article.key), self._old_directory_by_new
            old_paths = (moves[parent] / path.relative_to(parent) for parent in path.parents if parent in moves)
            self._claim_row(matches, article.key, filter(None, map(self._rows_by_path.get, old_paths)))
            if article.key not in matches and (digest, path.name) in self._rows_by_content:
                self.duplicate_keys.add(article.key)
        return matches

    def may_have_moved(self, article: Article) -> bool:
        """Return whether the unmatched `article` is a file with the basename of a stored file that is missing."""
        return article.is_whole_file and os.path.basename(article.key) in self._missing_basenames

    def _claim_row(self, matches: dict[str, ArticleRow], key: str, candidates: Iterable[ArticleRow]) -> None:
        """Set an unset `matches[key]` to the first unclaimed candidate whose file is missing, and record the move."""
        claimable = (row for row in candidates if row.key not in self.old_keys and self.is_missing(row.key))
        if key not in matches and (row := next(claimable, None)):
            matches[key] = row
            self.old_keys.add(row.key)
            new_path, old_path = PurePath(key), PurePath(row.key)
            while new_path.name and new_path.name == old_path.name:
                new_path, old_path = new_path.parent, old_path.parent
                self._old_directory_by_new[new_path] = old_path
