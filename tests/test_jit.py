"""Where kernels are cached, and when they are compiled again."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sdrindex import jit

SCRIPT = """
import numba
import numpy as np

settings = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES
from jit import LANES, jit_kernel

@jit_kernel
def add_lanes(values):
    return values.sum() + LANES

assert settings == (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES)
print(add_lanes(np.arange(4)), sum(add_lanes.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    """A directory with a copy of jit.py, and a script that prints a kernel's result and its number of cache hits."""
    directory = tmp_path / "package"
    directory.mkdir()
    shutil.copy(jit.__file__, directory)
    (directory / "script.py").write_text(SCRIPT)
    return directory


def run_script(package, home, numba_cache=""):
    variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": str(numba_cache)}
    return subprocess.check_output([sys.executable, package / "script.py"], env=os.environ | variables).split()


def test_a_kernel_is_cached_outside_the_package_until_the_shared_module_changes(package, tmp_path):
    home = tmp_path / "home"
    assert run_script(package, home) == [b"22", b"0"]
    assert run_script(package, home) == [b"22", b"1"]
    assert [home in path.parents and "sdrindex" in path.parts for path in tmp_path.rglob("*.nbi")] == [True]
    shared_module = package / "jit.py"
    shared_module.write_text(shared_module.read_text().replace("LANES = 16", "LANES = 100"))
    assert run_script(package, home) == [b"106", b"0"]


def test_numba_cache_dir_overrides_the_user_cache_directory(package, tmp_path):
    run_script(package, tmp_path / "home", tmp_path / "numba")
    assert [tmp_path / "numba" in path.parents for path in tmp_path.rglob("*.nbi")] == [True]


def test_a_kernel_runs_uncached_if_the_cache_directory_is_unwritable(package, tmp_path):
    home = tmp_path / "home"
    home.touch()  # a file in place of the directory stops even root, as permissions would not
    assert run_script(package, home) == [b"22", b"0"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_kernels_use_no_other_module_of_the_package_than_jit():
    """numba would not notice a change to such a module, and would load a stale kernel after an upgrade."""
    violations = []
    for path in Path(jit.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        imported_names = {
            alias.asname or alias.name
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sdrindex") and node.module != "sdrindex.jit"
            for alias in node.names
        } - {"jit"}
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
            if {"jit_kernel", "jit_inline", "llvm_intrinsic"} & set(map(ast.unparse, function.decorator_list)):
                names = {node.id for line in function.body for node in ast.walk(line) if isinstance(node, ast.Name)}
                parameters = {argument.arg for argument in function.args.args}
                violations += [(path.name, function.name, name) for name in (names - parameters) & imported_names]
    assert not violations
