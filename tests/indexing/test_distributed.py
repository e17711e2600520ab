"""`ingest --scheduler`, against a real scheduler and real worker processes on this machine."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from distributed import Client

from sdrindex import Index
from sdrindex.errors import InputError, NotReadyError, SettingsError, StorageError
from sdrindex.indexing.distributed import divide_local_memory

DASK = [sys.executable, "-m", "dask"]
BITS_QUERY = (
    "SELECT word, stem, count, doc_count, is_phrase, bits FROM words JOIN fingerprints ON word_id = id ORDER BY 1"
)
# Workers log each read. While ".fault" exists, reading "fatal" kills the worker once, and reading "slow" blocks.
# They log computing fingerprints too, in their own directory, where ".fault" makes that kill one of them.
PRELOAD = """
import contextlib, os, pathlib, signal, time
from sdrindex.model.methods import FingerprintMethod
from sdrindex.readers.corpus import CorpusReader

def read_file(self, path, *arguments, original=CorpusReader.read_file):
    name = os.path.basename(path)
    with open(pathlib.Path(path).with_name(".reads"), "a") as log:
        log.write(name + "\\n")
    fault_flag = pathlib.Path(path).with_name(".fault")
    if "fatal" in name and fault_flag.exists():
        fault_flag.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while "slow" in name and fault_flag.exists():
        time.sleep(0.05)
    return original(self, path, *arguments)

def compute_fingerprints(self, *arguments, original=FingerprintMethod.compute_fingerprints):
    with open(".reads", "a") as log:
        log.write("fingerprints\\n")
    with contextlib.suppress(FileNotFoundError):
        os.rename(".fault", ".killed")
        os.kill(os.getpid(), signal.SIGKILL)
    return original(self, *arguments)

def dask_setup(worker):
    FingerprintMethod.compute_fingerprints = compute_fingerprints
    CorpusReader.read_file = read_file
"""


def wait_until(condition):
    while not condition():  # bounded by the suite's timeout
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def scheduler(cluster_directory):
    directory = cluster_directory
    (directory / "preload.py").write_text(PRELOAD)
    common_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "scheduler.json",
    ]
    commands = [
        ["scheduler", "--port", "0"],
        ["worker", "--nworkers", "2", "--nthreads", "1", "--preload", "preload.py"],
    ]
    processes = [
        subprocess.Popen([*DASK, *command, *common_options], cwd=directory, start_new_session=True)
        for command in commands
    ]
    try:
        with Client(scheduler_file=str(directory / "scheduler.json"), set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2)
            address = client.scheduler.address
        yield address
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def write_input_files(write_dump, sample_records):
    def write_files(*names):
        paths = [write_dump(sample_records[start :: len(names)], f"in/{name}.json") for start, name in enumerate(names)]
        return paths[0].parent

    return write_files


def read_worker_log(directory):
    return sorted((directory / ".reads").read_text().split())


def test_only_the_task_of_a_killed_worker_is_repeated(new_index, scheduler, write_input_files, sample, read_content):
    directory = write_input_files("a", "b", "fatal")
    (directory / ".fault").touch()
    new_index.fit(source=sample.path)
    report = new_index.ingest(directory, scheduler=scheduler, rebuild=True)
    assert report.read == report.added == sample.status().articles
    assert read_content(new_index) == read_content(sample) and new_index.verify().ok
    assert read_worker_log(directory) == ["a.json", "b.json", "fatal.json", "fatal.json"]
    assert not list(new_index.path.parent.glob(".*shards"))


def test_after_a_killed_client_the_same_command_finishes_without_redoing_shards(
    new_index, scheduler, write_input_files, sample, read_content, cli, tmp_path
):
    directory = write_input_files("a", "b", "slow")
    (directory / ".fault").touch()
    new_index.fit(source=sample.path)
    arguments = ["ingest", directory, "--scheduler", scheduler, "--rebuild", "--db", new_index.path]
    with subprocess.Popen([sys.executable, "-m", "sdrindex", *arguments]) as client:
        wait_until(lambda: list(tmp_path.glob(".*shards/*.db")) or client.poll() is not None)
        client.kill()
    finished_shards = list(tmp_path.glob(".*shards/*.db"))
    (directory / ".fault").unlink()
    cli(*arguments)
    assert finished_shards and [read_worker_log(directory).count(name) for name in ("a.json", "b.json")].count(
        1
    ) >= len(finished_shards)
    assert read_content(new_index) == read_content(sample)


def test_a_bad_record_is_named_by_file_and_line_or_skipped_and_counted(new_index, scheduler, write_input_files, sample):
    directory = write_input_files("a", "b")
    lines = (directory / "b.json").read_text().splitlines(keepends=True)
    (directory / "b.json").write_text("".join([*lines[:6], '{"text": \n', *lines[6:], lines[0]]))
    (directory / "empty.json").touch()
    new_index.fit(source=sample.path)
    with pytest.raises(InputError, match=r"b\.json, line 7"):
        new_index.ingest(directory, scheduler=scheduler)
    assert new_index.status().articles == 0
    report = new_index.ingest(directory, scheduler=scheduler, skip_bad=True)
    article_count = sample.status().articles
    assert (report.read, report.added, report.unchanged, report.left_out) == (
        article_count + 2,
        article_count,
        1,
        {"bad": 1},
    )


def test_a_worker_error_names_options_in_the_shell_and_parameters_in_python(
    new_index, scheduler, write_dump, sample, cli
):
    path = write_dump([{"id": 1, "text": "One."}, {"id": 1, "text": "Two."}], "in/conflict.json")
    new_index.fit(source=sample.path)
    assert "--id-field" in cli("ingest", path, "--scheduler", scheduler, "--db", new_index.path, code=1).stderr
    with pytest.raises(InputError, match="with id_field"):
        new_index.ingest(path, scheduler=scheduler)


def test_slim_keeps_the_shards_and_fits_a_map_on_a_sample(new_index, scheduler, write_input_files, sample, tmp_path):
    new_index.ingest(write_input_files("a", "b"), scheduler=scheduler, work=tmp_path / "shards", slim=True)
    assert new_index.is_slim and new_index.most_similar("apple") == sample.most_similar("apple")
    shards = [Index(path) for path in (tmp_path / "shards").glob("*.db")]
    assert sum(shard.status().articles for shard in shards) == sample.status().articles
    assert all(shard.search("apple") and shard.verify().ok for shard in shards)
    with pytest.raises(StorageError, match="force=True"):
        new_index.ingest(tmp_path / "in", scheduler=scheduler, work=tmp_path / "shards", slim=True)


def test_a_full_rebuild_computes_no_fingerprint_on_the_client(
    index, scheduler, write_dump, sample_records, update_records, read_content, build_expected, monkeypatch
):
    expected = build_expected(sample_records + update_records, index.path)
    paths = [write_dump(update_records[start::2], f"in/{start}.json") for start in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr("sdrindex.indexing.partitions._MIN_TASK_BYTES", 200_000)
        patch.delattr("sdrindex.model.methods.FingerprintMethod.compute_fingerprints")
        report = index.ingest(paths, scheduler=scheduler, rebuild=True, keep_map=True).rebuild
        assert report.changed and not report.fitted
    assert read_content(index) == expected and index.verify().ok


def test_slim_survives_a_lost_worker_and_resumes_after_its_fingerprint_tasks(
    new_index,
    scheduler,
    cluster_directory,
    write_input_files,
    write_dump,
    sample_records,
    sample,
    tmp_path,
    monkeypatch,
):
    directory, work = write_input_files("a", "b"), tmp_path / "work"
    write_dump(sample_records[:5], "in/repeats.json")
    work.mkdir()
    with Index(work / "map") as map_index:
        map_index.fit(source=sample.path)
    monkeypatch.setattr("sdrindex.indexing.partitions._MIN_TASK_BYTES", 400_000)

    def raise_interrupt(_path, chunks, *_):
        list(chunks)
        raise KeyboardInterrupt

    (cluster_directory / ".fault").touch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sdrindex.indexing.slim_merge._insert_slim_words", raise_interrupt)
        new_index.ingest(directory, scheduler=scheduler, work=work, slim=True)
    assert (cluster_directory / ".killed").exists() and not new_index.path.exists()
    assert len(list(work.glob("*.task"))) > 5
    logs = read_worker_log(directory), read_worker_log(cluster_directory)

    report = new_index.ingest(directory, scheduler=scheduler, work=work, slim=True)
    assert (report.unchanged, report.documents) == (5, sample.status().documents)
    assert new_index.sql(BITS_QUERY) == sample.sql(BITS_QUERY)
    assert (read_worker_log(directory), read_worker_log(cluster_directory)) == logs
    assert not [*work.glob("*.task"), *work.glob("*.map")]


def test_the_work_directory_keeps_only_current_shards(new_index, scheduler, write_dump, sample, tmp_path):
    new_index.fit(source=sample.path)
    work = tmp_path / "work"
    new_index.ingest(write_dump([{"id": 0, "text": "Other."}], "other.json"), scheduler=scheduler, work=work)
    (work / "0123456789abcdef.db").write_text("not a shard")
    for text in ("Withdrawn.", "The current text."):
        path = write_dump([{"id": text, "text": text}], "in/a.json")
        new_index.ingest(path.parent, scheduler=scheduler, work=work)
    content = b"".join(path.read_bytes() for path in work.iterdir())
    assert b"Withdrawn" not in content and all(text in content for text in (b"Other.", b"current text", b"not a shard"))


def test_a_cached_failed_lookup_does_not_hide_a_finished_shard(new_index, scheduler, write_dump, sample, monkeypatch):
    missing_paths, path_exists = set(), os.path.exists

    def exists_with_negative_cache(path):
        if str(path).endswith(".db") and "shards" in str(path) and not path_exists(path):
            missing_paths.add(str(path))
        return str(path) not in missing_paths and path_exists(path)

    monkeypatch.setattr("os.path.exists", exists_with_negative_cache)
    new_index.fit(source=sample.path)
    assert new_index.ingest(write_dump([{"text": "Rain."}]), scheduler=scheduler).added == 1


@pytest.mark.parametrize(("memory", "expected"), [("500MB", (1, 5e8)), ("2.4GB", (4, 5.25e8)), ("64300MB", (32, 2e9))])
def test_local_workers_share_the_memory_budget(monkeypatch, memory, expected):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert divide_local_memory(memory, task_count=32) == expected


def test_a_local_cluster_builds_a_new_index_from_the_shell(cli, write_input_files, tmp_path, sample, read_content):
    result = cli("ingest", write_input_files("a", "b"), "--scheduler", "local", "--rebuild", "--json")
    report = json.loads(result.stdout)
    assert report["added"] == sample.status().articles and report["rebuild"]["fitted"]
    assert "distributed" not in result.stderr
    with Index(tmp_path / "sdrindex.db") as index:
        assert read_content(index) == read_content(sample)  # so small a corpus is its own sample
        assert index.status().drift.growth == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scheduler": "local"}, NotReadyError, "rebuild=True"),
        ({"scheduler": "local", "sync": True}, SettingsError, "sync"),
        ({"scheduler": "local", "slim": True}, SettingsError, "with work"),
        ({"slim": True}, SettingsError, "scheduler"),
        ({"scheduler": "nonsense://127.0.0.1:1", "rebuild": True}, SettingsError, "dask scheduler"),
    ],
)
def test_invalid_options_are_rejected_and_create_no_index(new_index, write_input_files, options, error, message):
    with pytest.raises(error, match=message):
        new_index.ingest(write_input_files("a"), **options)
    assert not new_index.path.exists()
