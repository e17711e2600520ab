"""The context of a write command: its memory budget, connection, tokeniser and map."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from itertools import batched, islice
from sqlite3 import Connection
from typing import Any

import numpy as np

from sdrindex.errors import SettingsError, format_call, format_parameter
from sdrindex.jit import warm_up_jit
from sdrindex.memory import get_memory_limits
from sdrindex.model.map import FittedMap
from sdrindex.model.methods import FingerprintMethod, create_method
from sdrindex.parallel import limit_threads, list_cgroup_directories, run_in_background
from sdrindex.progress import ProgressBar
from sdrindex.settings import TokeniserSettings
from sdrindex.store import articles, maps, tokens, words
from sdrindex.store.compute_fingerprints import ComputedFingerprints, compute_from_index
from sdrindex.store.database import Database, get_state, set_state
from sdrindex.store.load_map import load_stored_map, load_tokeniser, load_tokeniser_settings
from sdrindex.text.encoder import TokenEncoder
from sdrindex.text.languages import resolve_tokeniser_settings
from sdrindex.text.tokeniser import Tokeniser

type _FingerprintSource = Callable[
    [Connection, FingerprintMethod, Iterable[words.WordList]], Iterator[ComputedFingerprints]
]

DEFAULT_MEMORY_BYTES = 1_200_000_000
MIN_MEMORY_BYTES = 500_000_000
_FIXED_BYTES = 450_000_000  # the interpreter, its libraries, a full-sized map and SQLite's cache
_BYTES_PER_TOKEN = 15
_CHARACTERS_PER_TOKEN = 5.5
_BYTES_PER_THREAD = 130_000_000
_RESERVED_ADDRESS_BYTES = 350_000_000  # address space that libraries reserve, and that `ulimit -v` counts
_LIBRARIES_KEY = "token_libraries"  # in `_state`: their versions when the stored tokens were last checked
_TOKEN_LIBRARIES = ("regex", "nltk", "jieba")
_COMMANDS_THAT_TOKENISE = ("ingest", "merge", "fit")
_TOKEN_CHECK_SAMPLE_SIZE = 50  # paragraphs
_TOKEN_CHECK_BATCH_SIZE = 50_000
_SIZE_PATTERN = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class MemoryBudget:
    """A write command's memory limit, and the batch sizes derived from it. No result depends on it."""

    total_bytes: int

    @classmethod
    def from_size(cls, memory: str | int | None) -> MemoryBudget:
        """Parse `memory`: bytes, or a size such as "800MB". None means the default, capped by `ulimit` and cgroups."""
        if memory is None:
            limits = [DEFAULT_MEMORY_BYTES, *(limit - _RESERVED_ADDRESS_BYTES for limit in get_memory_limits())]
            return cls(max(min(limits + read_cgroup_limits()), MIN_MEMORY_BYTES))
        parameter = format_parameter("memory")
        if not (match := _SIZE_PATTERN.fullmatch(str(memory))):
            raise SettingsError(f"{parameter} cannot be {memory!r}: give a size such as 800MB or 2GB")
        number, prefix, binary = match.groups("")
        total_bytes = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix.lower() or " "))
        if total_bytes < MIN_MEMORY_BYTES:
            raise SettingsError(f"{parameter} {memory} is too little: give at least {MIN_MEMORY_BYTES // 10**6}MB")
        return cls(total_bytes)

    @property
    def max_tokens(self) -> int:
        """The maximum number of tokens in one batch, capped because positions in a batch are 32-bit."""
        return min((self.total_bytes - _FIXED_BYTES) // _BYTES_PER_TOKEN, 1 << 30)

    @property
    def max_characters(self) -> int:
        """The approximate number of characters of text that yield `max_tokens` tokens."""
        return int(self.max_tokens * _CHARACTERS_PER_TOKEN)

    @property
    def max_threads(self) -> int:
        """The number of worker threads whose buffers fit in the budget, at least 1."""
        return max((self.total_bytes - _FIXED_BYTES) // _BYTES_PER_THREAD, 1)

    @property
    def cache_bytes(self) -> int:
        """The size of SQLite's page cache: a tenth of the budget above the fixed overhead."""
        return (self.total_bytes - _FIXED_BYTES) // 10


def read_cgroup_limits() -> list[int]:
    """Return 90% of each memory limit, in bytes, on this process's cgroups and their ancestors."""
    limits = []
    for directory in list_cgroup_directories("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the file is missing, or contains "max"
                limits.append(int((directory / name).read_text()) * 9 // 10)
    return limits


class WriteSession:
    """A connection with the index's tokeniser and fully loaded map. Only the creating thread uses the connection."""

    def __init__(
        self,
        database: Database,
        connection: Connection,
        show_progress: bool,
        budget: MemoryBudget | None = None,
        cached_method: FingerprintMethod | None = None,
    ) -> None:
        self.database, self.connection, self.show_progress = database, connection, show_progress
        self.budget = budget or MemoryBudget.from_size(None)
        # The occurrences from which a new word's co-occurrence counts are stored; None means the map's min_count.
        self.min_stored_count: float | None = None
        # A distributed ingest replaces this, to compute them on its workers.
        self.compute_fingerprints: _FingerprintSource = compute_from_index
        self.tokeniser = load_tokeniser(connection)
        self.load_map(cached_method)

    def load_map(self, cached_method: FingerprintMethod | None = None) -> None:
        """Set `method` to `cached_method` if that has the stored map's id; otherwise load the stored map whole."""
        map_ = load_stored_map(self.connection)
        self.method = cached_method if cached_method and map_ and cached_method.map.id == map_.id else None
        if map_ and not self.method:
            with run_in_background(warm_up_jit):
                for name in maps.get_map_array_names(self.connection):
                    map_[name]  # load it now: the map outlives this connection, and other threads read it
                self.method = create_method(map_)

    @property
    def map(self) -> FittedMap | None:
        """The index's map, or None before the first fit."""
        return self.method.map if self.method else None

    def check_settings_match(self, settings: TokeniserSettings, advice: str) -> None:
        """Raise SettingsError with `advice` if `settings` differ from the index's; `{}` in it becomes a `fit` call."""
        for name, value in vars(settings).items():
            if value != (stored := getattr(self.tokeniser.settings, name)):
                difference = f"{format_parameter(name)} {stored!r}, not {value!r}"
                difference = "another stop list" if name == "stop_words" else difference
                fit_call = format_call("fit", **{name: value if isinstance(value, bool) else ...})
                raise SettingsError(f"{self.database.name} was built with {difference}: {advice.format(fit_call)}")

    def configure_tokeniser(self, overrides: Mapping[str, Any]) -> None:
        """Apply the tokeniser settings `overrides` to a new index, or check that an existing index has them."""
        stored = load_tokeniser_settings(self.connection)
        if stored is None:
            self.tokeniser = Tokeniser(resolve_tokeniser_settings(None, overrides))
        elif overrides:
            advice = f"omit the option, use another {format_parameter('path')}, or change the whole index with {{}}"
            self.check_settings_match(resolve_tokeniser_settings(stored, overrides, self.tokeniser.version), advice)

    def check_token_libraries(self) -> dict[str, str]:
        """Raise SettingsError if the installed libraries give stored text other tokens or stems. Return their versions.

        All text is checked if a version differs from the recorded one, and otherwise a sample.
        """
        connection = self.connection
        versions = {name: found.version for name in _TOKEN_LIBRARIES for found in islice(distributions(name=name), 1)}
        versions["unicode"] = unicodedata.unidata_version
        id_limit = articles.get_next_id(connection, "documents")
        is_upgraded = get_state(connection, _LIBRARIES_KEY) not in (None, versions)
        doc_ids = range(1, id_limit, 1 if is_upgraded else id_limit // _TOKEN_CHECK_SAMPLE_SIZE + 1)
        for batch_ids in batched(doc_ids, _TOKEN_CHECK_BATCH_SIZE, strict=False):
            if not self._has_current_tokens(batch_ids):
                raise SettingsError(
                    f"the words or stems in {self.database.name} are not those that the installed Python, "
                    f"{', '.join(_TOKEN_LIBRARIES)} give: run {format_call('verify', repair=True)} on it first"
                )
        return versions

    def _has_current_tokens(self, doc_ids: Sequence[int]) -> bool:
        """Return whether those of `doc_ids` that exist have the tokens and stems that `tokeniser` gives their text."""
        if not (documents := articles.get_documents(self.connection, doc_ids)):
            return True
        encoder = TokenEncoder(self.tokeniser)
        encoder.add_paragraphs([document.text for document in documents])
        batch = encoder.build_batch()
        rows = words.get_rows_by_word(self.connection, batch.words[batch.reserved_count :])
        word_ids = np.concatenate([np.arange(batch.reserved_count), rows.ids])
        stored = tokens.load_token_ids(self.connection, np.array([document.doc_id for document in documents]))
        has_same_stems = rows.stems == [self.tokeniser.stem(word) for word in rows.words]
        return has_same_stems and np.array_equal(stored.indices, word_ids[batch.tokens])

    def create_progress_bar(self, title: str, total: int | None, unit: str) -> ProgressBar:
        """Return a bar that counts up to `total` of `unit`, shown only on a terminal and if progress is enabled."""
        disable = None if self.show_progress else True
        return ProgressBar(desc=title, total=total, unit=unit, unit_scale=True, leave=False, disable=disable)


@contextmanager
def open_write_session(
    database: Database, command: str, show_progress: bool, budget: MemoryBudget, create: bool = False
) -> Iterator[WriteSession]:
    """Yield a session that holds the writer lock of `database` for `command`. `create` allows a new index file."""
    with database.open_writer(command, create, budget.cache_bytes) as connection, limit_threads(budget.max_threads):
        session = WriteSession(database, connection, show_progress, budget, database.writer_cache)
        if command in _COMMANDS_THAT_TOKENISE:
            set_state(connection, _LIBRARIES_KEY, session.check_token_libraries())
        yield session
        database.writer_cache = session.method
