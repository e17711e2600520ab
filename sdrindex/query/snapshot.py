"""Read transactions on an index, with caches that are invalidated when the data behind them changes."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple, cast
from weakref import WeakSet

import numpy as np

from sdrindex.errors import NotReadyError, QueryError, format_call
from sdrindex.model.map import FittedMap
from sdrindex.store import fingerprints
from sdrindex.store.database import Database, get_versions
from sdrindex.store.load_map import load_stored_map, load_tokeniser
from sdrindex.store.profile_hashes import ProfileHashes, load_hashes
from sdrindex.store.words import WordRow, find_word_row
from sdrindex.text.tokeniser import Tokeniser

type CacheScope = Literal["map", "bits", "revision"]  # invalidated by, in turn: a fit, a rebuild, any write


class IndexVersion(NamedTuple):
    """The identifiers of an index's state."""

    map: str | None  # the map id; None before the first fit
    revision: str | None  # changes with every write


class SnapshotManager:
    """Opens snapshots of `database` on any thread, and holds the cache that they share."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.cache_by_name: dict[str, tuple[str | None, Any]] = {}
        self.lock_by_name: dict[str, threading.RLock] = {}  # so that loading one value delays no reader of another
        self._local = threading.local()
        _MANAGERS.add(self)

    @contextmanager
    def open_snapshot(self) -> Iterator[Snapshot]:
        """Yield a snapshot of the latest committed state. A nested call on one thread yields the outer snapshot."""
        outer = self.database.pinned_connection
        with self.database.require_unchanged(outer) if outer else self.database.pin_snapshot() as opened:
            connection = outer or opened
            assert connection
            try:
                if not outer:
                    self._local.snapshot = Snapshot(self, connection)
                yield self._local.snapshot
            finally:
                if not outer:
                    self._local.snapshot = None
                if self.database.has_changed_since_open(connection):
                    self.cache_by_name.clear()  # it may mix data from two states

    def get_connection(self) -> Connection:
        """Return the connection of the calling thread's open snapshot."""
        connection = self.database.pinned_connection
        assert connection, "a stored map can only be read inside a snapshot"
        return connection


def _reset_cache_locks() -> None:
    """Replace every manager's locks in a forked child, where a thread that held one no longer exists."""
    for manager in _MANAGERS:
        manager.lock_by_name = {}


_MANAGERS: WeakSet[SnapshotManager] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_cache_locks)


class Snapshot:
    """One consistent, read-only state of an index: its connection, map, tokeniser and cached values."""

    def __init__(self, manager: SnapshotManager, connection: Connection) -> None:
        self._manager, self.database, self.connection = manager, manager.database, connection
        self._versions = get_versions(connection)

    def get_cached[T](self, name: str, scope: CacheScope, compute: Callable[[], T]) -> T:
        """Return the value cached under `name`, calling `compute` if it is missing or `scope` has changed."""
        version, cache = self._versions[scope], self._manager.cache_by_name
        entry = cache.get(name)
        if entry is None or entry[0] != version:
            with self.get_lock(name):
                entry = cache.get(name)
                if entry is None or entry[0] != version:
                    entry = cache[name] = (version, compute())
        return cast(T, entry[1])

    def get_lock(self, name: str) -> threading.RLock:
        """Return the lock under which the value cached under `name` is computed, or extended."""
        return self._manager.lock_by_name.setdefault(name, threading.RLock())

    def find_word_row(self, word: str) -> WordRow | None:
        """Return the row of exactly `word`, or None. A row that exists is cached until the next write."""
        row_by_word: dict[str, WordRow] = self.get_cached("word rows", "revision", dict)
        if (row := row_by_word.get(word)) is None and (row := find_word_row(self.connection, word)):
            row_by_word[word] = row
        return row

    @property
    def version(self) -> IndexVersion:
        """The map id and the revision of this state."""
        return IndexVersion(self._versions["map"], self._versions["revision"])

    @property
    def has_map(self) -> bool:
        """Whether a map has been fitted."""
        return self._versions["map"] is not None

    @cached_property
    def map(self) -> FittedMap:
        """The fitted map, or NotReadyError. Its arrays load lazily, so read them only inside an open snapshot."""
        map_ = self.get_cached("map", "map", lambda: load_stored_map(self.connection, self._manager.get_connection))
        if map_ is None:
            rebuild = format_call("rebuild_fingerprints")
            raise NotReadyError(f"{self.database.name} has no fingerprints yet: run {rebuild}")
        return map_

    @cached_property
    def tokeniser(self) -> Tokeniser:
        """The tokeniser with the index's stored settings."""
        return self.get_cached("tokeniser", "revision", lambda: load_tokeniser(self.connection))


def select_newest_map(first: Snapshot, second: Snapshot) -> Snapshot | None:
    """Return the snapshot whose map is the other's map or descends from it, or None if neither does."""
    if first.map.id == second.map.id or second.map.id in first.map.ancestors:
        return first
    return second if first.map.id in second.map.ancestors else None


def get_word_slots(snapshot: Snapshot) -> ProfileHashes:
    """Return the words that have a fingerprint. A word's *slot* is its index here, and in every per-word array."""
    return snapshot.get_cached("slots", "bits", lambda: load_hashes(snapshot.connection))


def get_vocabulary(snapshot: Snapshot) -> fingerprints.FingerprintVocabulary:
    """Return the words that have a fingerprint, most frequent first, cached until the next write."""
    connection = snapshot.connection
    return snapshot.get_cached("vocabulary", "revision", lambda: fingerprints.load_fingerprint_vocabulary(connection))


def get_bit_counts(snapshot: Snapshot) -> np.ndarray | int:
    """Return the number of active bits per word slot, or one int if the map gives every word the same number."""
    if snapshot.map.has_fixed_bit_count:
        return snapshot.map.max_active_bits
    return snapshot.get_cached("bit counts", "bits", lambda: fingerprints.get_bit_counts(snapshot.connection)[1])


def check_result_count(count: int, noun: str, minimum: int = 1) -> None:
    """Raise QueryError if the requested `count` of results, named by the plural `noun`, is below `minimum`."""
    if count < minimum:
        raise QueryError(f"cannot list {count} {noun}: ask for {minimum} or more")
