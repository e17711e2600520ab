"""Progress bars that share nothing with other processes."""

import os
import threading

from tqdm import tqdm


class ProgressBar(tqdm):  # type: ignore[misc]
    """tqdm with a per-process lock. Forks share the default one, so a worker killed holding it stalls the rest."""

    monitor_interval = 0  # its thread would stay for the life of the process


def _reset_lock() -> None:
    ProgressBar.set_lock(threading.RLock())


_reset_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
