"""Time the int8 matrix kernel against numkong: one product, `fit` and `rebuild-fingerprints --all`.

    python -m benchmarks int8_kernel INDEX [--repeats 3] [--work DIRECTORY]

The commands run on copies of INDEX. Each time is the best of the repeats, which alternate between the two kernels.
"""

import argparse
import runpy
import shutil
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numkong
import numpy as np
from tabulate import tabulate

from benchmarks.tools.measuring import measure_command

COMMANDS = (["fit"], ["rebuild-fingerprints", "--all"])
LAUNCHERS = (
    (sys.executable, "-m", "sdrindex"),
    (sys.executable, "-c", "from benchmarks.speed.int8_kernel import run_with_numkong; run_with_numkong()"),
)


class NumkongMatrix:
    """The interface of PackedMatrix, over numkong."""

    def __init__(self, rows):
        self._packed = numkong.dots_pack(rows)

    def multiply(self, vectors):
        return np.asarray(numkong.dots_packed(vectors, self._packed)).astype(np.float32)


def run_with_numkong() -> None:
    """Run the sdrindex command line in sys.argv, with NumkongMatrix in place of PackedMatrix."""
    from sdrindex.model import kernels

    kernels.PackedMatrix = NumkongMatrix
    runpy.run_module("sdrindex", run_name="__main__")


def time_products() -> list[float]:
    """Return the seconds that each kernel takes to score 240 profiles against 8,100 clusters in 496 dimensions."""
    from sdrindex.model.kernels import PackedMatrix

    random = np.random.default_rng(0)
    vectors, rows = (random.normal(0, 25, (count, 496)).clip(-127, 127).astype(np.int8) for count in (240, 8_100))
    products = [partial(matrix_class(rows).multiply, vectors) for matrix_class in (PackedMatrix, NumkongMatrix)]
    assert np.array_equal(*(multiply() for multiply in products))
    return [min(timeit.repeat(multiply, number=1, repeat=50)) for multiply in products]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path)
    args = parser.parse_args()
    seconds_by_task = {}
    with tempfile.TemporaryDirectory(dir=args.work) as directory:

        def time_command(*command: str) -> float:
            return measure_command(*command, "--db", shutil.copy(args.index, directory)).wall_seconds

        for command in COMMANDS:
            repeats = [[time_command(*launcher, *command) for launcher in LAUNCHERS] for _ in range(args.repeats)]
            seconds_by_task[" ".join(command)] = [min(seconds) for seconds in zip(*repeats, strict=True)]
    seconds_by_task["one product"] = time_products()
    rows = [(task, ours, theirs, 1 - ours / theirs) for task, (ours, theirs) in seconds_by_task.items()]
    print(tabulate(rows, ("", "kernel s", "numkong s", "saving"), "github", floatfmt=("", ".4g", ".4g", ".0%")))


if __name__ == "__main__":
    main()
