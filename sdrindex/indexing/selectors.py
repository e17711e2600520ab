"""The selectors of `remove`, and their resolution to article ids. A dry run needs only this module."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from sqlite3 import Connection

from xxhash import xxh3_64_hexdigest

from sdrindex.errors import QueryError, SettingsError, format_call, format_parameter
from sdrindex.indexing.reports import RemoveReport
from sdrindex.store import articles

_COLUMN_BY_PARAMETER = {"ids": "key", "article_ids": "id", "titles": "title", "sources": "source"}


@dataclass(frozen=True)
class ArticleSelectors:
    """Selects the articles that match any listed value, among those in `collection` that satisfy `where`.

    `evaluate_condition(connection, where)` returns the ids that satisfy it. It comes from query/, a sibling layer.
    """

    keys: list[str]
    article_ids: list[str]
    titles: list[str]
    sources: list[str]
    collection: str | None
    where: str | None
    evaluate_condition: Callable[[Connection, str], set[int]]

    def __post_init__(self) -> None:
        # An unset shell variable must not select the current directory, or widen the selection.
        for parameter, value in [*self.list_criteria(), ("collection", self.collection), ("where", self.where)]:
            if value == "" or (parameter == "where" and value and value.isspace()):
                raise SettingsError(f"{format_parameter(parameter)} is empty: give it a value, or omit it")

    def __bool__(self) -> bool:
        return bool(self.list_criteria() or self.collection or self.where)

    def list_criteria(self) -> list[tuple[str, str]]:
        """Return (parameter of `Index.remove`, value) for every selector except `collection`."""
        groups = zip(_COLUMN_BY_PARAMETER, (self.keys, self.article_ids, self.titles, self.sources), strict=True)
        return [(parameter, value) for parameter, values in groups for value in values]

    def compute_digest(self) -> str:
        """Return a hash of the selectors, which identifies a repeated command without storing a removed title."""
        values = (self.keys, self.article_ids, self.titles, self.sources, self.collection, *filter(None, [self.where]))
        return xxh3_64_hexdigest(ascii(values).encode())


def select_articles_to_remove(connection: Connection, selectors: ArticleSelectors) -> tuple[list[int], RemoveReport]:
    """Return the selected articles' ids and a report on them. Raise QueryError for an unmatched or ambiguous value."""
    criteria = {criterion: criterion for criterion in selectors.list_criteria()}  # normalised form -> as specified
    for path in selectors.sources:
        criteria["sources", os.path.abspath(path)] = criteria["sources", os.path.realpath(path)] = "sources", path
    prefixes = [(path.rstrip(os.sep) + os.sep, criteria[name, path]) for name, path in criteria if name == "sources"]

    collections_by_criterion: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    selected: dict[int, dict[str, object]] = {}
    hints: list[str] = []
    for row_id, collection, key, source, title in articles.iter_article_identifiers(connection):
        if selectors.collection not in (None, collection):
            continue
        values = zip(_COLUMN_BY_PARAMETER, (key, str(row_id), title or "", source), strict=True)
        matches = [criteria[pair] for pair in values if pair in criteria]
        matches += [criterion for prefix, criterion in prefixes if source.startswith(prefix)]
        for criterion in matches:
            collections_by_criterion[criterion].add(collection)
        if matches or not criteria:
            selected[row_id] = {"id": row_id, "collection": collection, "key": key, "title": title, "source": source}
        elif ("ids", str(row_id)) in criteria and not hints:
            hints.append(
                f"{format_parameter('ids')} is the dump's id (articles.key): "
                f"for the row with articles.id {row_id}, use {format_parameter('article_ids')}"
            )

    for parameter, value in selectors.list_criteria():
        collections, label = collections_by_criterion[parameter, value], f"{format_parameter(parameter)} {value!r}"
        if not collections:
            scope = f" in collection {selectors.collection!r}" if selectors.collection else ""
            advice = f"look at articles.{_COLUMN_BY_PARAMETER[parameter]} with {format_call('sql')}"
            advice = hints[0] if hints and parameter == "ids" else advice
            raise QueryError(f"no article{scope} matches {label}, so nothing was removed; {advice}")
        if parameter != "sources" and len(collections) > 1:
            names, option = ", ".join(sorted(collections)), format_parameter("collection")
            raise QueryError(f"{label} matches in several collections ({names}): name one with {option}")
    if selectors.collection and not selected:
        names = ", ".join(articles.count_articles_by_collection(connection)) or "none"
        raise QueryError(f"there is no collection {selectors.collection!r}: the index has {names}")
    if selectors.where:  # which may match nothing, as on most days of a retention job
        matching_ids = selectors.evaluate_condition(connection, selectors.where)
        selected = {row_id: article for row_id, article in selected.items() if row_id in matching_ids}
    article_ids = list(selected)
    document_count = len(articles.get_document_ids(connection, article_ids))
    return article_ids, RemoveReport(list(selected.values()), document_count, hints)
