"""A mapping whose size follows the input, and which therefore keeps only its newest entries in memory."""

import sqlite3
import weakref

_MAX_ENTRIES_IN_MEMORY = 250_000  # about 35 MB
_KEY_OFFSET = 1 << 63  # SQLite's integers are signed


class SpillingDict:
    """Maps unsigned 64-bit hashes to non-negative integers of any size. Older entries move to a temporary database."""

    def __init__(self) -> None:
        self._entries: dict[int, int] = {}
        self._connection: sqlite3.Connection | None = None

    def get(self, key: int) -> int | None:
        """Return the value of `key`, or None if it has none."""
        if (value := self._entries.get(key)) is not None or self._connection is None:
            return value
        row = self._connection.execute("SELECT value FROM entries WHERE key = ?", (key - _KEY_OFFSET,)).fetchone()
        return int.from_bytes(row[0]) if row else None

    def __contains__(self, key: int) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: int) -> int:
        if (value := self.get(key)) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: int, value: int) -> None:
        self._entries[key] = value
        if len(self._entries) >= _MAX_ENTRIES_IN_MEMORY:
            self._spill_entries()

    def _spill_entries(self) -> None:
        """Move the entries in memory to the database, which SQLite deletes when its connection closes."""
        if self._connection is None:
            self._connection = sqlite3.connect("", check_same_thread=False)  # any thread may finalise it
            weakref.finalize(self, self._connection.close)
            self._connection.executescript(
                "PRAGMA journal_mode = OFF; CREATE TABLE entries (key INTEGER PRIMARY KEY, value); BEGIN"
            )
        entries, self._entries = self._entries, {}
        rows = (
            (key - _KEY_OFFSET, entries[key].to_bytes(entries[key].bit_length() // 8 + 1)) for key in sorted(entries)
        )
        self._connection.executemany("REPLACE INTO entries VALUES (?, ?)", rows)
