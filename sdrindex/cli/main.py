"""The entry point, and the one place where errors become messages.

It imports no third-party library before the signal handlers are installed and the memory limit is checked.
"""

import errno
import gc
import io
import os
import signal
import sys

from sdrindex.cli.signals import ShutdownHandler
from sdrindex.errors import SdrindexError, SettingsError
from sdrindex.formatting import escape_unprintable
from sdrindex.memory import get_memory_limits, unmap_freed_arrays, use_single_malloc_arena

_GC_THRESHOLD = 200_000  # imports and batches of text allocate many objects, and no cycles
_SWITCH_INTERVAL_SECONDS = 0.0002  # a thread that returns from SQLite or a kernel would wait 5 ms for the GIL
_OUT_OF_MEMORY = "out of memory; what was committed is whole: free memory or raise the limit, and run the command again"

# Below these limits a native library hangs or aborts while it loads, instead of raising MemoryError.
_MIN_NUMPY_LIMIT_BYTES = 250_000_000
_MIN_LIMIT_BYTES = 800_000_000
_COMMANDS_THAT_LOAD_ONLY_NUMPY = {
    *("analogy", "changes", "compare", "explain", "fields", "fingerprint", "keywords", "odd-one-out", "search"),
    *("show", "similar", "slice", "sql", "status", "--help", "-h", "--version"),
}


def run() -> None:
    """Run the command in `sys.argv`. It owns the process, so only this function changes the interpreter's settings."""
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    use_single_malloc_arena()
    _configure_streams()
    shutdown = ShutdownHandler()
    try:
        try:
            shutdown.install()
            _apply_memory_limit(sys.argv[1] if len(sys.argv) > 1 else "--help")
            _apply_cpu_quota()
            from sdrindex.cli.app import app

            app(prog_name="sdrindex")
        finally:
            shutdown.finish_command()
            gc.freeze()  # or the exit would search every loaded library for cycles
            if isinstance(outcome := sys.exception(), SystemExit | None) and not (outcome and outcome.code):
                sys.stdout.flush()  # its error must not replace the command's own failure
    except BaseException as error:
        sys.exit(_report_error(error, was_signalled=shutdown.signal_number is not None))


def _apply_memory_limit(command: str) -> None:
    """Under `ulimit -v` or `-d`, refuse a limit too low for the libraries of `command`, and save address space."""
    if not (limits := get_memory_limits()):
        return
    min_bytes = _MIN_NUMPY_LIMIT_BYTES if command in _COMMANDS_THAT_LOAD_ONLY_NUMPY else _MIN_LIMIT_BYTES
    if min(limits) < min_bytes:
        raise SettingsError(
            f"out of memory: ulimit allows {min(limits) // 10**6} MB, and sdrindex {command} needs "
            f"{min_bytes // 10**6} MB to load its libraries: raise the limit"
        )
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each BLAS thread reserves address space as it loads
    unmap_freed_arrays()


def _apply_cpu_quota() -> None:
    """Keep BLAS and OpenMP, which start a thread for each of the host's cores, within a container's CPU quota."""
    from sdrindex.parallel import get_core_count

    if get_core_count() < (os.process_cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(get_core_count()))


def _report_error(error: BaseException, was_signalled: bool) -> int | str | None:
    """Print the message for `error` and return the exit code. An error that is a bug is raised again."""
    try:
        sys.stdout.flush()
    except OSError:  # Python would retry at exit, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, SystemExit) and not error.code:
        return 0
    # Libraries wrap KeyboardInterrupt in errors of their own.
    if was_signalled or isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    # typer turns a closed pipe into exit code 1, which would fail `sdrindex ... | head` under pipefail.
    if isinstance(error.__context__ if isinstance(error, SystemExit) else error, BrokenPipeError):
        return 0
    if isinstance(error, SystemExit):
        return error.code
    if (message := _format_error(error)) is None:
        raise error
    try:
        print(escape_unprintable(f"error: {message}"), file=sys.stderr, flush=True)
    except OSError:  # a failed flush at exit would change the exit code to 120
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    return 1


def _format_error(error: BaseException) -> str | None:
    """Return the one-line message for an `error` that the user can fix, and None for any other."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return _OUT_OF_MEMORY
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object[:80]!r} is not valid text in this locale: type it in a terminal set to UTF-8"
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if isinstance(error.filename, str) else ""
        return f"{prefix}{error.strerror or error}: check the path and the disk"
    return str(error) if isinstance(error, SdrindexError) else None


def _configure_streams() -> None:
    """Replace each closed standard stream by the null device, and write UTF-8 to files and pipes."""
    # In this order, each replacement also takes the file descriptor of its stream.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="replace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal keeps its encoding, and gets "?" for what it cannot show.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
