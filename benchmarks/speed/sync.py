"""Time `ingest --sync` of a re-dump against a full build, and `remove` of one article.

    python -m benchmarks sync DUMP... [--work DIRECTORY] [--verify]

In the re-dump 5% of the articles are edited, 1% new and 1% deleted. Both dumps are uncompressed JSON lines.
"""

import argparse
import json
import tempfile
from pathlib import Path

from tabulate import tabulate

from benchmarks.speed.scale import DUMPS, SDRINDEX
from benchmarks.tools.measuring import measure_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dumps", nargs="+")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--verify", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.work) as directory:
        old, new, db = (Path(directory, name) for name in ("old.json", "new.json", "index.db"))
        measure_command(*DUMPS, "redump", old, new, *args.dumps)
        runs = {
            "full build": measure_command(*SDRINDEX, "ingest", old, "--rebuild", "--db", db),
            "sync and rebuild": measure_command(*SDRINDEX, "ingest", new, "--sync", "--rebuild", "--json", "--db", db),
            "sync, nothing changed": measure_command(*SDRINDEX, "ingest", new, "--sync", "--rebuild", "--db", db),
        }
        first_rows = json.loads(
            measure_command(*SDRINDEX, "sql", "SELECT min(id) AS id FROM articles", "--json", "--db", db).output
        )
        runs["remove one article"] = measure_command(
            *SDRINDEX, "remove", "--article-id", first_rows[0]["id"], "--db", db
        )
        if args.verify:
            runs["verify"] = measure_command(*SDRINDEX, "verify", "--db", db)
    report = json.loads(runs["sync and rebuild"].output)
    print(", ".join(f"{report[name]:,} {name}" for name in ("unchanged", "replaced", "added", "removed")))
    build_seconds = runs["full build"].wall_seconds
    rows = [
        (name, run.wall_seconds, run.cpu_seconds, run.peak_bytes / 1e9, run.wall_seconds / build_seconds)
        for name, run in runs.items()
    ]
    print(tabulate(rows, ("", "s", "cpu s", "peak GB", "of a full build"), "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
