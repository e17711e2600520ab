"""Write an output file atomically: never over an index, and over anything but a previous output only if forced."""

import mmap
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from sdrindex.errors import StorageError, format_parameter
from sdrindex.store import slim
from sdrindex.store.database import write_atomically

_SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")  # of the files that SQLite keeps next to a database
_CREATOR = "sdrindex"
# The metadata that matplotlib writes into a plot, and its encoding in each file format.
PLOT_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": _CREATOR},
    "svg": {"Creator": _CREATOR, "Date": None},
    "pdf": {"Creator": _CREATOR},
}
_PLOT_SIGNATURES = (b"tEXtSoftware\0%b", b"<dc:title>%b</dc:title>", b"/Creator (%b)")


@contextmanager
def replace_atomically(
    path: str | os.PathLike[str], index_path: Path, is_previous_output: Callable[[IO[bytes]], bool], force: bool
) -> Iterator[Path]:
    """Yield an empty temporary file, and rename it to `path` if the block succeeds.

    Raise StorageError if `path` belongs to an index, such as that at `index_path`; or, unless `force`, if it is a
    non-empty file that fails `is_previous_output`.
    """
    name = os.fspath(path)
    try:
        target = _resolve_output_path(name, index_path)
        if not force and not _may_overwrite(target, is_previous_output):
            advice = f"give another name, or add {format_parameter('force', True)}"
            raise StorageError(f"{name} exists, and is not an earlier output of this kind: {advice}")
        with write_atomically(target) as temp_path:
            yield temp_path
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(f"cannot write {name} ({cause}): check its directory and the free space") from error


def is_plot_output(file: IO[bytes]) -> bool:
    """Return whether `file` is a PNG, SVG or PDF that was saved with PLOT_METADATA."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(signature % _CREATOR.encode()) >= 0 for signature in _PLOT_SIGNATURES)


def _may_overwrite(target: Path, is_previous_output: Callable[[IO[bytes]], bool]) -> bool:
    """Return whether `target` is missing or empty, or passes `is_previous_output` without raising."""
    if not target.exists() or not target.stat().st_size:
        return True
    try:
        with target.open("rb") as file:
            return is_previous_output(file)
    except Exception:  # each decoder raises different errors for a file in another format
        return False


def _resolve_output_path(name: str, index_path: Path) -> Path:
    """Return the real path of `name`. Raise StorageError for a directory, a device, an index or an open database."""
    path = Path(os.path.expanduser(name))
    if name.endswith(os.sep) or (path.exists() and not path.is_file()):
        raise StorageError(f"{name or '.'} is a directory or a device: give the name of a file")
    target = Path(os.path.realpath(path))
    index_files = [Path(f"{index_path}{suffix}") for suffix in ("", *_SIDECAR_SUFFIXES)]
    if target in index_files or (target.exists() and any(map(target.samefile, filter(Path.exists, index_files)))):
        raise StorageError(f"{name} is the index itself, or one of its files: give another name")
    database_path = Path(re.sub(f"({'|'.join(_SIDECAR_SUFFIXES)})$", "", str(target)))
    if any(file.is_file() and slim.is_full_index_file(file) for file in (target, database_path)):
        raise StorageError(f"{name} is another index, or one of its files: give another name, or delete it first")
    for suffix in ("-wal", "-journal"):  # SQLite would replay an old log into the new file
        if os.path.exists(f"{target}{suffix}"):
            raise StorageError(f"{name} is a database in use (it has a {suffix} file): give another name")
    return target
