"""The results of the write commands and `verify`. Each item of `notes` is a sentence for the user."""

from dataclasses import dataclass, field


@dataclass
class RebuildReport:
    """The map id and the numbers of words affected by a fit or a rebuild."""

    map: str
    fitted: bool = False  # whether a map was fitted afresh or adopted, so that bits have new meanings
    recomputed: int = 0
    changed: int = 0  # words whose bits are new or different
    dropped: int = 0  # words that lost their fingerprint
    fingerprints: int = 0  # total in the index afterwards
    extended: bool = False  # whether the map was extended, so that bits keep their meanings
    new_clusters: int = 0
    reason: str | None = None  # the measured drift that called for the extension
    notes: list[str] = field(default_factory=list)


@dataclass
class IngestReport:
    """The counts of an ingest or a merge. Every record read is added, replaced, unchanged or left out."""

    read: int = 0  # records
    added: int = 0  # articles, as are the next three
    replaced: int = 0
    unchanged: int = 0
    removed: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # record count by reason
    skipped: int = 0  # parse errors, each of which lost a record or the rest of a file
    documents: int = 0  # paragraphs stored
    rebuild: RebuildReport | None = None
    notes: list[str] = field(default_factory=list)
    ignored_files: int = 0  # files, directories and archive members that were not read

    def count_left_out(self, reason: str, record_count: int) -> None:
        """Add `record_count` to `left_out[reason]`, creating no entry for zero."""
        if record_count:
            self.left_out[reason] = self.left_out.get(reason, 0) + record_count


@dataclass
class RemoveReport:
    """The articles that `remove` selected, and their total number of paragraphs."""

    articles: list[dict[str, object]]  # keys: id, collection, key, title, source
    documents: int
    notes: list[str] = field(default_factory=list)


@dataclass
class VerifyReport:
    """The numbers of rows that `verify` checked, and the inconsistencies that it detected."""

    documents: int = 0
    postings: int = 0
    fingerprints: int = 0  # recomputed and compared, which excludes stale words
    stale: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether `problems` is empty."""
        return not self.problems
