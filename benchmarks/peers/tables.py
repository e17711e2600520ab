"""The results that the comparison saves, as Markdown tables."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

from benchmarks.peers.jobs import PEERS


def format_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return f"## {title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}\n\n" if rows else ""


def format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_build_table(results: dict[str, Any]) -> str:
    def sum_field(names: Sequence[str], field: str) -> float:
        return sum(results[name][field] for name in names)

    systems = {"sdrindex": ["ingest", "rebuild"], **{peer: ["tokenise", peer] for peer in PEERS}}
    systems = {system: names for system, names in systems.items() if results.keys() >= set(names)}
    rows = [
        [
            system,
            format_number(sum_field(names, "wall_seconds")),
            " + ".join(format_number(results[name]["wall_seconds"]) for name in names),
            format_number(sum_field(names, "cpu_seconds")),
            format_number(max(results[name]["peak_bytes"] for name in names) / 1e6),
            format_number(sum_field(names, "wall_seconds") / sum_field(systems["sdrindex"], "wall_seconds"))
            if "sdrindex" in systems
            else "",
        ]
        for system, names in systems.items()
    ]
    headers = ["system", "wall s", "reading + learning", "cpu s", "peak MB", "wall / ours"]
    return format_table("Full build", headers, rows)


def iter_comparisons(results: dict[str, Any]) -> Iterator[tuple[str, str, float, float]]:
    """Yield (job, baseline, sdrindex's value, the baseline's value) for each comparison in `results`."""
    seconds = {
        name: run["wall_seconds"] for name, run in results.items() if isinstance(run, dict) and "wall_seconds" in run
    }
    if "ingest" in seconds and "fts5" in seconds:
        yield "ingest alone, s", "SQLite FTS5", seconds["ingest"], seconds["fts5"]
    if "rebuild-one-core" in seconds and "rebuild" in seconds:
        yield "the first rebuild, s", "the same on one core", seconds["rebuild"], seconds["rebuild-one-core"]
    if "first-run" in seconds:
        yield "a small build and update, first run, s", "their second run", seconds["first-run"], seconds["second-run"]
    if timings := results.get("queries"):
        yield "similar, whole process, ms", "gensim by mmap", 1000 * timings[0], 1000 * timings[1]
    if "index-bytes" in results:
        text = json.loads(results["tokenise"]["output"])["text_bytes"]
        yield "file size, MB", "plain text", results["index-bytes"] / 1e6, text / 1e6


def format_quality_table(results: dict[str, Any], part: str) -> str:
    systems = [f"scores-{system}" for system in ("sdrindex", "grown", *PEERS)]
    scores = [row for name in systems if name in results for row in results[name][part] if not row["section"]]
    spaces = list(dict.fromkeys(row["vectors"] for row in scores))
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in scores:
        key = (row["task"], row["test_set"], row["metric"])
        cells.setdefault(key, {})[row["vectors"]] = f"{row['score']:.3f} ({row['coverage']:.0%})"
    rows = [[*key, *(by_space.get(space, "") for space in spaces)] for key, by_space in cells.items()]
    return format_table(f"Score (coverage), {part}", ["task", "test set", "metric", *spaces], rows)


def format_report(results: dict[str, Any]) -> str:
    rows = [
        [job, baseline, format_number(our_value), format_number(peer_value), format_number(peer_value / our_value)]
        for job, baseline, our_value, peer_value in iter_comparisons(results)
    ]
    text = format_build_table(results) + format_table(
        "Other jobs", ["job", "against", "ours", "theirs", "theirs / ours"], rows
    )
    return text + format_quality_table(results, "whole") + format_quality_table(results, "half 1")
