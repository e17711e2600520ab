"""The process's memory limits, and control of glibc's heap. Other allocators return freed memory by themselves."""

import ctypes
import sys

if sys.platform != "win32":
    import resource  # at the top, since it could not be loaded once memory has run out

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # see mallopt(3)


def get_memory_limits() -> list[int]:
    """Return the finite soft limits on address space (`ulimit -v`) and data (`ulimit -d`), in bytes."""
    if sys.platform == "win32":
        return []
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def trim_heap() -> None:
    """Return freed heap memory to the operating system, so that one step's peak does not add to the next one's."""
    _call_libc("malloc_trim", ctypes.c_size_t(0))


def use_single_malloc_arena() -> None:
    """Make all threads share one malloc arena: each further arena retains up to 64 MB that `trim_heap` cannot free.

    This is permanent, so only the command line may call it, before it starts threads.
    """
    _call_libc("mallopt", _M_ARENA_MAX, 1)


def unmap_freed_arrays() -> None:
    """Give each allocation of 2 MB or more its own mapping, so that freeing it returns address space. Permanent."""
    _call_libc("mallopt", _M_MMAP_THRESHOLD, 2 << 20)


def _call_libc(name: str, *arguments: object) -> None:
    """Call the C library's function `name` on Linux, if it exists."""
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
