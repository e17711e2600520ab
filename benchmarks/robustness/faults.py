"""Kill each writing command at random moments, or let its disk fill, and check what is left.

    python -m benchmarks faults BASE UPDATE [--kills 200] [--interrupts 50] [--full 50] [--seed 0] [--disk DIRECTORY]

BASE and UPDATE are two dumps. After each fault the index must pass `verify` and hold only whole articles, and
the same command must then give just what an undisturbed run gives, without storing any article twice.
A full disk is a limit on file size, or with `--disk` a small file system of its own that is really filled.
Commands run in forks of this process, so that faults hit their work and not Python's start.
"""

import argparse
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sdrindex import Index
from sdrindex.cli.main import run
from sdrindex.indexing import plan
from sdrindex.indexing.session import MemoryBudget

BATCH_COUNT = 8  # per dump, so that faults fall between commits too
MAX_FREE_DISK_BYTES = 2**30  # of the file system given as --disk

ParagraphsByKey = dict[str, tuple[str, ...]]


@dataclass
class IndexState:
    articles: ParagraphsByKey
    bits: list[tuple[str, bytes]]
    map: str | None


@dataclass
class FaultScenario:
    arguments: list[str]
    initial_path: Path | None  # the index before the command
    before: IndexState
    after: IndexState
    seconds: float
    file_bytes: int  # of the larger of the index before and after


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


def read_verified_state(path: Path | None) -> IndexState:
    if path is None or not path.exists():
        return IndexState({}, [], None)
    with Index(path) as index:
        report = index.verify()
        assert report.ok, report.problems
        articles: ParagraphsByKey = {}
        query = "SELECT key, text FROM articles a LEFT JOIN documents ON article_id = a.id ORDER BY key, position"
        for key, text in index.sql(query):
            articles[key] = (*articles.get(key, ()), text)
        bits = index.sql("SELECT word, bits FROM words JOIN fingerprints ON word_id = id ORDER BY word")
        return IndexState(articles, bits, index.status().map)


def run_forked_command(
    arguments: list[str], db: Path, timed_signal: tuple[int, float] | None = None, max_file_bytes: int = 0
) -> CommandResult:
    """Run the command line in a fork. `timed_signal` is (signal number, delay in seconds)."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        sys.stdout.flush()
        child_pid = os.fork()
        if child_pid == 0:
            os.dup2(stdout.fileno(), 1)
            os.dup2(stderr.fileno(), 2)
            if max_file_bytes:
                resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
            sys.argv = ["sdrindex", *arguments, "--db", str(db), "--json"]
            try:
                run()
            except SystemExit as system_exit:
                os._exit(int(system_exit.code or 0))
            except BaseException:
                traceback.print_exc()
            os._exit(70)
        if timed_signal:
            time.sleep(timed_signal[1])
            os.kill(child_pid, timed_signal[0])
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        return CommandResult(exit_code, stdout.read(), stderr.read())


def copy_index(initial_path: Path | None, directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    if initial_path:
        shutil.copy(initial_path, directory / "index.db")
    return directory / "index.db"


def build_scenarios(base: str, update: str, directory: Path) -> dict[str, FaultScenario]:
    built, stale, updated, pruned = (directory / f"{name}.db" for name in ("built", "stale", "grown", "pruned"))
    with Index(built) as index:
        index.ingest(base, rebuild=True)
        character_count = index.sql("SELECT sum(length(text)) FROM documents")[0][0]
    with Index(shutil.copy(built, stale)) as index:
        index.ingest(update)
    with Index(shutil.copy(stale, updated)) as index:
        index.rebuild_fingerprints()
    with Index(shutil.copy(built, pruned)) as index:
        index.remove(article_ids=[1, 2])
    with Index(drifted := directory / "drifted.db") as index:
        index.ingest(base, rebuild=True)
        index.ingest([base, update], collection="again")
    # A new dump of the base in which every fifth article lost its first paragraph, and every seventh is gone.
    with Index(built) as index:
        rows = index.sql("SELECT key, title, url, meta FROM articles")
    fields = {key: {"id": key, "title": title, "url": url} | json.loads(meta or "{}") for key, title, url, meta in rows}
    with (directory / "redump.json").open("w") as file:
        for number, (key, paragraphs) in enumerate(read_verified_state(built).articles.items()):
            if number % 7:
                print(json.dumps(fields[key] | {"text": "\n\n".join(paragraphs[number % 5 == 0 :])}), file=file)
    plan.MAX_BATCH_CHARACTERS = MemoryBudget.max_characters = character_count // BATCH_COUNT

    scenarios = {}
    for name, initial_path, arguments in (
        ("first ingest", None, ["ingest", base, "--rebuild"]),
        ("ingest", built, ["ingest", update]),
        ("sync", built, ["ingest", str(directory / "redump.json"), update, "--sync"]),
        ("rebuild", stale, ["rebuild-fingerprints"]),
        ("remove", updated, ["remove", "--source", update]),
        ("purge", updated, ["remove", "--source", update, "--purge"]),
        ("fit", stale, ["fit", "--seed", "1"]),
        ("rebuild that extends", drifted, ["rebuild-fingerprints"]),
        ("rebuild that prunes", pruned, ["rebuild-fingerprints"]),
        ("fit --from", stale, ["fit", "--from", str(built)]),
    ):
        db = copy_index(initial_path, directory / "trial")
        start_time = time.perf_counter()
        result = run_forked_command(arguments, db)
        seconds = time.perf_counter() - start_time
        assert result.exit_code == 0, result.stderr
        size = max(path.stat().st_size for path in (db, initial_path or db))
        scenarios[name] = FaultScenario(
            arguments, initial_path, read_verified_state(initial_path), read_verified_state(db), seconds, size
        )
    return scenarios


def inject_fault(fault: str, scenario: FaultScenario, db: Path, fraction: float, real_disk: bool) -> CommandResult:
    """Run the scenario's command, with `fault` after about `fraction` of its time or disk space."""
    if fault != "full disk":
        signal_number = signal.SIGKILL if fault == "kill" else signal.SIGINT
        return run_forked_command(
            scenario.arguments, db, timed_signal=(signal_number, 0.01 + fraction * scenario.seconds)
        )
    free_bytes = 4096 + int(fraction**2 * scenario.file_bytes)  # most commands write far less than the whole index
    if not real_disk:
        return run_forked_command(scenario.arguments, db, max_file_bytes=free_bytes)
    filler_path = db.with_name("filler")
    with filler_path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, max(1, shutil.disk_usage(db.parent).free - free_bytes))
    try:
        return run_forked_command(scenario.arguments, db)
    finally:
        filler_path.unlink()


def check_recovery(scenario: FaultScenario, db: Path, faulted: CommandResult) -> None:
    assert faulted.exit_code in (0, 1, 130, -signal.SIGKILL, -signal.SIGINT), faulted.stderr
    assert "Traceback" not in faulted.stderr, faulted.stderr
    assert faulted.exit_code != 1 or faulted.stderr.startswith("error: "), faulted.stderr
    before, after, remaining = scenario.before, scenario.after, read_verified_state(db)
    for key in {*before.articles, *after.articles, *remaining.articles}:
        assert remaining.articles.get(key) in (before.articles.get(key), after.articles.get(key)), (
            f"article {key} is partially written"
        )
    assert (remaining.map, remaining.bits) in ((before.map, before.bits), (after.map, after.bits)), (
        "the fingerprints are partially written"
    )

    rerun = run_forked_command(scenario.arguments, db)
    if rerun.exit_code:  # only a removal that had run to its end has nothing left to match
        assert "no article" in rerun.stderr, rerun.stderr
        with Index(db) as index:
            assert not any("interrupted" in note for note in index.status().notes)
    elif scenario.arguments[0] == "ingest":
        report = json.loads(rerun.stdout)
        missing = sum(remaining.articles.get(key) != text for key, text in after.articles.items())
        assert report["added"] + report["replaced"] == missing, "committed articles were stored again"
    assert read_verified_state(db) == after, "the second run gave another index"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base")
    parser.add_argument("update")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--interrupts", type=int, default=50)
    parser.add_argument("--full", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--disk", type=Path)
    args = parser.parse_args()
    if args.disk and shutil.disk_usage(args.disk).free > MAX_FREE_DISK_BYTES:
        parser.error("--disk will be filled: give a file system of its own, of at most 1 GiB")

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    rng, counts = random.Random(args.seed), Counter[tuple[str, str]]()
    target_counts = {"kill": args.kills, "Ctrl-C": args.interrupts, "full disk": args.full}
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory(dir=args.disk) as disk:
        named_scenarios = list(build_scenarios(args.base, args.update, Path(directory)).items())
        for fault, target_count in target_counts.items():
            # A fault that comes too late to stop its command is checked too, but not counted.
            while (fault_count := counts[fault, "passed"] + counts[fault, "failed"]) < target_count:
                name, scenario = named_scenarios[fault_count % len(named_scenarios)]
                db, fraction = copy_index(scenario.initial_path, Path(disk) / "trial"), rng.random()
                faulted = inject_fault(fault, scenario, db, fraction, real_disk=bool(args.disk))
                try:
                    check_recovery(scenario, db, faulted)
                    counts[fault, "passed" if faulted.exit_code else "too late"] += 1
                except Exception as error:
                    counts[fault, "failed"] += 1
                    print(f"FAILED: {fault} at {fraction:.0%} of {name}: {error!r}", flush=True)
            summary = ", ".join(f"{counts[fault, outcome]} {outcome}" for outcome in ("passed", "failed", "too late"))
            print(f"{fault}: {summary}", flush=True)
    sys.exit(any(counts[fault, "failed"] for fault in target_counts))


if __name__ == "__main__":
    main()
