import pytest

from sdrindex import parallel
from sdrindex.errors import SettingsError
from sdrindex.indexing.session import MemoryBudget, read_cgroup_limits
from sdrindex.text import tokeniser


@pytest.mark.parametrize(
    ("size", "expected"),
    [("800MB", 8e8), ("1.5 gb", 1.5e9), ("2G", 2e9), ("1GiB", 2**30), (10**9, 1e9), ("700000000", 7e8)],
)
def test_memory_sizes_are_parsed_with_decimal_and_binary_units(size, expected):
    assert MemoryBudget.from_size(size).total_bytes == expected


@pytest.mark.parametrize("size", ["lots", "", "-1GB", "800", "100MB", "1,5GB", "9" * 400])
def test_an_invalid_memory_size_is_rejected_before_any_write(new_index, size):
    with pytest.raises(SettingsError, match=r"^memory "):
        new_index.add(["Rain."], memory=size)
    assert not new_index.path.exists()


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Put the process, on a host of 64 cores, in cgroups that have the given {file: value}."""
    monkeypatch.setattr(parallel, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(parallel, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)

    def write_files(files):
        for name, value in {"membership": "4:memory:/unseen\n3:cpu,cpuacct:/a\n0::/a/b", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(value + "\n")
        parallel._read_cpu_quotas.cache_clear()

    yield write_files
    parallel._read_cpu_quotas.cache_clear()


def test_cgroup_limits_include_those_of_ancestors(write_cgroups):
    write_cgroups({"a/b/memory.max": "max", "a/memory.max": "1000", "memory/memory.limit_in_bytes": "2000"})
    assert read_cgroup_limits() == [1800, 900]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_cpu_quota_bounds_the_core_count(write_cgroups, files, expected):
    write_cgroups(files)
    assert parallel.get_core_count() == expected


@pytest.mark.parametrize("word", ["zqrare", None])
def test_a_library_that_stems_differently_is_noticed(index, monkeypatch, word):
    index.add(["A zqrare apple."])
    stem_word = tokeniser.get_stemmer("english")
    monkeypatch.setattr(
        tokeniser, "get_stemmer", lambda *_: lambda text: stem_word(text) + "x" * (word in (text, None))
    )
    if word:  # too rare for the sample, so only the new version prompts a full check
        monkeypatch.setattr("unicodedata.unidata_version", "99.0")
    with pytest.raises(SettingsError, match=r"verify\(repair=True\)"):
        index.add(["Rain."])
    assert index.verify(repair=True).ok and index.add(["Rain."]).added == 1


def test_a_library_upgrade_that_changes_no_token_needs_nothing(index, monkeypatch):
    monkeypatch.setattr("unicodedata.unidata_version", "99.0")
    assert index.add(["Rain."]).added == 1
