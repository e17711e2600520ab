"""Time `ingest --scheduler --slim` on two workers and on one, and split each build into its parts.

    python -m benchmarks spread DUMP... --map INDEX [--words 400_000_000] [--corpus DIRECTORY] [--work DIRECTORY]

The text is generated from the dumps as for `scale`. Every run adopts the map of INDEX, so fitting one is not timed.
A run with N workers is confined to N cores, which the client shares. The client's part is its CPU time, or the
time in which no task runs, whichever is longer. Tasks are timed by Dask.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import dask
import distributed
import psutil
from tabulate import tabulate

from benchmarks.speed.scale import SDRINDEX, add_corpus_arguments, prepare_corpus
from benchmarks.tools.measuring import measure_command

WIKIPEDIA_WORDS, WIKIPEDIA_ARTICLES, WIKIPEDIA_WORKERS = 4_000_000_000, 7_000_000, 64
TASK_NAMES = ("build_shard", "count_contexts", "compute_fingerprints")
ALL_CORES = psutil.Process().cpu_affinity()
WORKER_ENVIRONMENT = {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def measure_build(files: list[Path], worker_count: int, args: argparse.Namespace) -> dict[str, float]:
    """Build an index of `files` on a new cluster of `worker_count` workers, and return the times of its parts."""
    for thread in psutil.Process().threads():  # the workers and the client inherit it
        os.sched_setaffinity(thread.id, ALL_CORES if args.all_cores else ALL_CORES[:worker_count])
    with tempfile.TemporaryDirectory(dir=args.work) as directory:
        db, work = Path(directory, "index.db"), Path(directory, "shards")
        work.mkdir()
        measure_command(*SDRINDEX, "fit", "--from", args.map, "--db", db if args.full else work / "map")
        options = ["--work", work, "--db", db, "--json", *(["--rebuild", "--keep-map"] if args.full else ["--slim"])]
        with (
            dask.config.set({"distributed.worker.profile.enabled": False}),  # as for `--scheduler local`
            distributed.LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=0,
                silence_logs="CRITICAL",
                local_directory=directory,
                env=WORKER_ENVIRONMENT,
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            with distributed.get_task_stream(client) as stream:
                scheduler_seconds = -time.process_time()
                command = "env", f"NUMBA_NUM_THREADS={worker_count}", *SDRINDEX, "ingest", *files
                run = measure_command(*command, "--scheduler", cluster.scheduler_address, *options)
                scheduler_seconds += time.process_time()
            usages = client.run(get_resource_usage).values()
    spans = {name: list_task_spans(stream.data, name) for name in TASK_NAMES}
    idle_seconds = run.wall_seconds - measure_union([span for name in TASK_NAMES for span in spans[name]])
    last_shard_stop = max(stop for _, stop in spans[TASK_NAMES[0]])
    later_starts = [start for name in TASK_NAMES[1:] for start, _ in spans[name]]
    return {
        "articles": json.loads(run.output)["added"],
        "build, s": run.wall_seconds,
        **{f"{name} tasks, s": sum(stop - start for start, stop in spans[name]) for name in TASK_NAMES},
        "workers, cpu s": sum(cpu_seconds for cpu_seconds, _ in usages),
        "client, cpu s": run.cpu_seconds,
        "scheduler and nannies, cpu s": scheduler_seconds,
        "no task running, s": idle_seconds,
        "of that, between the shards and the next tasks, s": min(later_starts) - last_shard_stop,
        "client's part, s": max(run.cpu_seconds, idle_seconds),
        "client, peak GB": run.peak_bytes / 1e9,
        "a worker, peak GB": max(peak_bytes for _, peak_bytes in usages) / 1e9,
    }


def get_resource_usage() -> tuple[float, int]:
    """Return this process's CPU seconds and its peak resident bytes."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return time.process_time(), 1024 * int(status["VmHWM"].split()[0])


def list_task_spans(records: list[dict], name: str) -> list[tuple[float, float]]:
    """Return the (start, stop) times of the tasks called `name` among the `records` of Dask's task stream."""
    phases = (phase for record in records if record["key"].startswith(name) for phase in record["startstops"])
    return [(phase["start"], phase["stop"]) for phase in phases if phase["action"] == "compute"]


def measure_union(spans: list[tuple[float, float]]) -> float:
    """Return the length of time that at least one of the (start, stop) `spans` covers."""
    total = covered_until = 0.0
    for start, stop in sorted(spans):
        total += max(stop - max(start, covered_until), 0)
        covered_until = max(covered_until, stop)
    return total


def print_wikipedia_estimate(parts: dict[str, float], word_count: int) -> None:
    """Print the `parts` of a slim build of `word_count` words, grown in proportion to English Wikipedia."""
    growth = WIKIPEDIA_WORDS / word_count
    article_seconds = parts["of that, between the shards and the next tasks, s"]
    seconds = {
        "tasks, by words": sum(parts[f"{name} tasks, s"] for name in TASK_NAMES) * growth / WIKIPEDIA_WORKERS,
        "client comparing articles, by articles": article_seconds * WIKIPEDIA_ARTICLES / parts["articles"],
        "client's other work, by words": (parts["client's part, s"] - article_seconds) * growth,
    }
    rows = [(name, value / 60) for name, value in [*seconds.items(), ("total", sum(seconds.values()))]]
    title = f"ESTIMATE for {WIKIPEDIA_WORDS:,} words in {WIKIPEDIA_ARTICLES:,} articles on {WIKIPEDIA_WORKERS} workers"
    print(f"\n{tabulate(rows, (title, 'minutes'), 'github', floatfmt='.1f')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_corpus_arguments(parser)
    parser.add_argument("--map", required=True)
    parser.add_argument("--words", type=int, default=400_000_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 1])
    parser.add_argument("--repeats", type=int, default=1, help="alternate the worker counts this many times")
    parser.add_argument("--full", action="store_true", help="build a full index, with --rebuild in place of --slim")
    parser.add_argument("--all-cores", action="store_true", help="do not confine N workers to N cores")
    args = parser.parse_args()
    runs: dict[int, list[dict[str, float]]] = {worker_count: [] for worker_count in args.workers}
    with tempfile.TemporaryDirectory(dir=args.work) as directory:
        corpus = prepare_corpus(args.corpus or Path(directory), args.words, args.dumps)
        for worker_count in args.workers * args.repeats:
            runs[worker_count].append(measure_build(corpus.files, worker_count, args))
            print(worker_count, json.dumps(runs[worker_count][-1]), file=sys.stderr, flush=True)
    medians = {n: {name: median(run[name] for run in runs[n]) for name in runs[n][0]} for n in runs}
    rows = [(name, *(medians[n][name] for n in runs)) for name in medians[args.workers[0]]]
    print(tabulate(rows, (f"{corpus.word_count:,} words; workers:", *map(str, runs)), "github", floatfmt=",.2f"))
    if 1 in runs:
        print(
            f"\nthe client's part of one worker's build: {medians[1]["client's part, s"] / medians[1]['build, s']:.1%}"
        )
        for worker_count in sorted(runs.keys() - {1}):
            ratios = [one["build, s"] / many["build, s"] for one, many in zip(runs[1], runs[worker_count], strict=True)]
            print(f"{worker_count} workers against one: {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    if not args.full:
        print_wikipedia_estimate(medians[max(runs)], corpus.word_count)


if __name__ == "__main__":
    main()
