"""Time a first ingest with the b-tree writer, and with a sorted INSERT of the postings in its place.

    python -m benchmarks bulk_load DUMP [--runs 3]

Each run is a whole `sdrindex ingest` process. The two methods alternate, after one untimed run that compiles kernels.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.tools.measuring import measure_command

MIN_ROWS_BY_METHOD = {"b-tree writer": 1, "sorted INSERT": sys.maxsize}
LAUNCHER = """
import runpy, sys
from sdrindex.store import btree_writer
btree_writer.MIN_BULK_LOAD_ROWS = int(sys.argv.pop(1))
runpy.run_module("sdrindex", run_name="__main__")
"""


def measure_ingest(dump: str, min_bulk_load_rows: int) -> tuple[float, int]:
    """Return (wall seconds, file bytes) of ingesting `dump` into a new index."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "index.db")
        measurement = measure_command(sys.executable, "-c", LAUNCHER, min_bulk_load_rows, "ingest", dump, "--db", path)
        return measurement.wall_seconds, path.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dump")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    measure_ingest(args.dump, 1)
    runs = [[measure_ingest(args.dump, rows) for rows in MIN_ROWS_BY_METHOD.values()] for _ in range(args.runs)]
    medians = []
    for method, results in zip(MIN_ROWS_BY_METHOD, zip(*runs, strict=True), strict=True):
        seconds, file_bytes = zip(*results, strict=True)
        medians.append(statistics.median(seconds))
        print(f"{method}: {medians[-1]:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), {file_bytes[0] / 1e6:.1f} MB")
    print(f"the b-tree writer saves {1 - medians[0] / medians[1]:.0%} of the time")


if __name__ == "__main__":
    main()
