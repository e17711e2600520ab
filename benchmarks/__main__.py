"""`python -m benchmarks` lists the benchmarks, and `python -m benchmarks NAME [ARGUMENTS]` runs one."""

import ast
import runpy
import sys
from pathlib import Path

GROUPS = ("peers", "speed", "quality", "robustness")


def find_benchmarks() -> dict[str, tuple[str, str]]:
    """Return (group, summary) by name for each module with a `main`. They are parsed, as imports may be missing."""
    benchmarks = {}
    for group in GROUPS:
        for path in sorted(Path(__file__).with_name(group).glob("*.py")):
            module = ast.parse(path.read_text(encoding="utf-8"))
            if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
                benchmarks[path.stem] = group, (ast.get_docstring(module) or "").partition("\n")[0]
    return benchmarks


if __name__ == "__main__":
    available = find_benchmarks()
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name in available:
        runpy.run_module(f"benchmarks.{available[name][0]}.{name}", run_name="__main__", alter_sys=True)
    else:
        print("usage: python -m benchmarks NAME [--help | ARGUMENTS]\n")
        print(*(f"{group:11}{benchmark:13}{summary}" for benchmark, (group, summary) in available.items()), sep="\n")
        sys.exit(0 if name in ("-h", "--help") else f"there is no benchmark {name!r}")
