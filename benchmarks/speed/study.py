"""Time the counting commands on a built index, in one process.

    python -m benchmarks study INDEX

`first` is a call on a newly opened index. `warm` is the median of later calls, each with another word or condition.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

from tabulate import tabulate

from sdrindex import Index

OCCURRENCE_COUNT = 10_000
CALL_COUNT = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index")
    path = parser.parse_args().index
    with Index(path) as index:
        query = "SELECT word FROM words WHERE NOT is_phrase ORDER BY abs(count - ?) LIMIT ?"
        words = [word for (word,) in index.sql(query, (OCCURRENCE_COUNT, CALL_COUNT))]
    jobs: dict[str, Callable[[Index, int], object]] = {
        f"concordance, a word of {OCCURRENCE_COUNT:,} occurrences": lambda index, n: index.concordance(words[n]),
        "  sorted": lambda index, n: index.concordance(words[n], sort="left"),
        "collocations": lambda index, n: index.collocations(words[n]),
        "trend": lambda index, n: index.trend(words[n], f"id % {20 + n}"),
        "distinctive, half against half": lambda index, n: index.distinctive(f"id / {n + 1} % 2"),
        'concordance "of the", every line': lambda index, _: index.concordance("of the"),
        'concordance "to be", every line': lambda index, _: index.concordance("to be"),
        'collocations "of the"': lambda index, _: index.collocations("of the"),
        'trend "of the"': lambda index, n: index.trend("of the", f"id % {20 + n}"),
    }
    rows = []
    for name, job in jobs.items():
        wall_times, cpu_times = [], []
        with Index(path) as index:
            for number in range(CALL_COUNT):
                wall, cpu = time.perf_counter(), time.process_time()
                job(index, number)
                wall_times.append(time.perf_counter() - wall)
                cpu_times.append(time.process_time() - cpu)
        rows.append((name, wall_times[0], median(wall_times[1:]), median(cpu_times[1:])))
    print(tabulate(rows, ("", "first s", "warm s", "warm cpu s"), "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
