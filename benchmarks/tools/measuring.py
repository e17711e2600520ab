"""The wall time, processor time and peak memory of a command."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

SAMPLE_INTERVAL_SECONDS = 0.25
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    cpu_seconds: float  # worker processes included
    peak_bytes: int  # resident bytes, summed over the process and its workers
    exit_code: int
    output: str


def measure_command(*command: object, check: bool = True) -> Measurement:
    """Run `command` as a child process and return its resource usage. With `check`, exit with its stderr if it fails.

    Linux counts the caller's peak toward a child's, so call this from a small process.
    """
    arguments = [str(part) for part in command]
    rss_samples = [0]
    finished = threading.Event()

    def sample_rss(root: psutil.Process) -> None:
        while not finished.wait(SAMPLE_INTERVAL_SECONDS):
            with suppress(psutil.Error):  # a worker ended between the two calls
                rss_samples.append(sum(member.memory_info().rss for member in [root, *root.children(recursive=True)]))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as stderr:
        os.sync()  # or this command would wait for the writes of the one before
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=stderr)
        threading.Thread(target=sample_rss, args=[psutil.Process(process.pid)], daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start
        finished.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        stderr.seek(0)
        if check and process.returncode:
            sys.exit(f"{' '.join(arguments)} exited with {process.returncode}:\n{stderr.read()[-4000:]}")
        peak_bytes = max(*rss_samples, usage.ru_maxrss * MAXRSS_BYTES)
        return Measurement(wall_seconds, usage.ru_utime + usage.ru_stime, peak_bytes, process.returncode, output.read())
