"""Times Tile and its peers in one run, checks every result, and prints the scoreboard.

It also writes the tables and the chart of docs/performance.md, after each row. Rows that are not
run keep their earlier figures.

Parts A (memory-bound kernels), B (exchanges), C (device-wide algorithms), D (tensor cores), E and
E-products (gradients) and F (compile times) need a GPU, PyTorch, Triton, safetensors and nvcc.
Part F-python also needs the package tilec, and part F-cpp the program launch_time, which is built
with the tests. Part F-ptx needs only nvcc, and part cpu NumPy and g++. Tensors reach tilerun
through files of up to 2 GB in $TMPDIR.
"""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path

import record
from report import markdown, progress_line
from tile_runner import ROOT, TileRunner

# Imported only when asked for, so that the CPU's part runs without PyTorch. Each has `describe()`,
# which gives its Part, and `measure(rows, runner, with_peers)`, which yields each row when done.
MODULES = {
    "A": "memory_bound",
    "B": "exchanges",
    "C": "algorithms",
    "D": "tensor_cores",
    "E": "gradients",
    "E-products": "product_gradients",
    "F": "compile_times",
    "F-cpp": "cpp_launches",
    "F-ptx": "ptx_times",
    "F-python": "python_launches",
    "cpu": "on_cpu",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--part", choices=MODULES, action="append", help="may be repeated (default: all but cpu)")
    add("--only", metavar="NAME", action="append", help="only the rows whose name contains NAME")
    add("--alone", action="store_true", help="time and check Tile alone, and write no files")
    add("--bin", metavar="DIR", type=Path, default=ROOT / "build/bin", help="where tilerun is")
    add("--out", metavar="DIR", type=Path, default=ROOT / "docs", help="where the files go")
    add("--merge", metavar="FILE", type=Path, help=f"run nothing: take a {record.RECORD}'s rows")
    arguments = parser.parse_args()
    if not arguments.merge and not (arguments.bin / "tilerun").is_file():
        parser.error(f"{arguments.bin} has no tilerun: run ./dev build, or give --bin")
    return arguments


def measure(arguments: argparse.Namespace, runner: TileRunner) -> record.Parts:
    parts: record.Parts = {}
    start = time.monotonic()
    for name in arguments.part or [part for part in MODULES if part != "cpu"]:
        module = importlib.import_module(MODULES[name])
        part = module.describe()
        rows = [
            row for row in part.rows if any(word in row.name for word in arguments.only or [""])
        ]
        for row in module.measure(rows, runner, not arguments.alone):
            parts[name] = part
            print(f"[{time.monotonic() - start:3.0f} s]", progress_line(row), file=sys.stderr)
            if not arguments.alone:
                record.update(arguments.out, parts)
    return parts


def main() -> int:
    arguments = parse_arguments()
    if arguments.merge:
        record.update(arguments.out, record.read(arguments.merge))
        return 0
    with tempfile.TemporaryDirectory(prefix="tile-bench-") as folder:
        parts = measure(arguments, TileRunner(arguments.bin.resolve() / "tilerun", Path(folder)))
    if not parts:
        sys.exit("no row has such a name")
    print(markdown(list(parts.values())))
    return 1 if any(row.errors for part in parts.values() for row in part.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
