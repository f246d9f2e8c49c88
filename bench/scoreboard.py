"""Times Tile and its peers in one run, checks every result, and prints the tables.

A run needs the package tilec, PyTorch, Triton, CuPy, nvcc and a GPU. With --cpu it needs only the
first two. docs/performance.md has the method, and what the single parts need.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness.setting import ROOT, RUN, Setting
from results import record
from results.comparison import comparison
from results.parts import PARTS, Kind
from results.rows import Row, read, write
from results.tables import failures, markdown, progress_line

# Each has ROWS, which are names, `machine()` and `measure(row)`. They and the workloads are
# imported only when asked for, so that whatever needs no PyTorch runs without it.
HOST_MODULES = {
    "compile": "host.compile_times",
    "cpp-launch": "host.cpp_launches",
    "ptx": "host.ptx_times",
    "python-launch": "host.python_launches",
    "cpu": "host.on_cpu",
}
MOST_JOBS = 12  # Each takes about a gigabyte of the GPU's memory for itself.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS)
    add = parser.add_argument_group("running").add_argument
    add("--part", choices=PARTS, action="append", help="may be repeated (default: all but cpu)")
    add("--only", metavar="NAME", action="append", help="only the rows whose name contains NAME")
    add("--alone", action="store_true", help="leave out the peers")
    add("--cpu", action="store_true", help="only check Tile's answers, at tiny sizes on the CPU")
    add("--rows", metavar="FILE", type=Path, help="for the rows (default: build/rows.jsonl)")
    add("--bin", metavar="DIR", type=Path, default=RUN.tools, help="where tilerun is")
    add("--jobs", metavar="N", type=int, default=jobs, help="how many processes compile at once")
    add("--seconds", type=float, default=300, help="the limit for each stage of processes")
    add = parser.add_argument_group("reporting, which runs nothing").add_argument
    add("--record", metavar="FILE", type=Path, nargs="+", help="put these rows in the docs")
    add("--docs", metavar="DIR", type=Path, default=ROOT / "docs", help="where --record writes")
    add("--compare", metavar=("BEFORE", "AFTER"), type=Path, nargs=2, help="print each row's gain")
    arguments = parser.parse_args()

    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if arguments.cpu and set(arguments.part or []) & set(HOST_MODULES):
        parser.error(f"--cpu is not for the parts {', '.join(HOST_MODULES)}")
    left_out = HOST_MODULES if arguments.cpu else ["cpu"]
    arguments.part = [
        part
        for part in PARTS
        if (part in arguments.part if arguments.part else part not in left_out)
    ]
    if not arguments.rows and not arguments.cpu:
        arguments.rows = ROOT / "build/rows.jsonl"
    return arguments


def is_chosen(name: str, arguments: argparse.Namespace) -> bool:
    return any(word in name for word in arguments.only or [""])


def measure_workloads(arguments: argparse.Namespace, order: list[str]) -> Iterator[Row]:
    """Rows come as they are done, so their names are also put in `order`."""
    import torch
    from harness.processes import measure
    from harness.work import all_workloads

    if not arguments.cpu and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU: --cpu checks the answers without one")
    workloads = all_workloads().values()
    chosen = [w for w in workloads if w.part in arguments.part and is_chosen(w.name, arguments)]
    order += [each.name for each in chosen]
    return measure(chosen, arguments.jobs, arguments.seconds)


def measure_all(arguments: argparse.Namespace, order: list[str]) -> Iterator[Row]:
    if any(PARTS[part].kind is not Kind.HOST for part in arguments.part):
        yield from measure_workloads(arguments, order)
    for part in filter(HOST_MODULES.__contains__, arguments.part):
        module = importlib.import_module(HOST_MODULES[part])
        for row in (Row(part, name) for name in module.ROWS if is_chosen(name, arguments)):
            with row.attempt("setting up"):
                row.machine = module.machine()
                module.measure(row)
            order.append(row.name)
            yield row


def run(arguments: argparse.Namespace) -> list[Row]:
    start = time.monotonic()
    rows: list[Row] = []
    order: list[str] = []
    for row in measure_all(arguments, order):
        print(f"[{time.monotonic() - start:3.0f} s]", progress_line(row), file=sys.stderr)
        rows = sorted([*rows, row], key=lambda row: order.index(row.name))
        if arguments.rows:  # Now, so that a run that is cut short leaves what it has.
            write(arguments.rows, rows)
    return rows


def summary(rows: list[Row], on_cpu: bool) -> str:
    if on_cpu:
        right = sum(not row.failures for row in rows)
        return "\n".join([*failures(rows), f"{right} of {len(rows)} rows are right."])
    rates = [row.cublas_tflops for row in rows if row.cublas_tflops]
    health = f"\ncuBLAS ran at {min(rates)} to {max(rates)} TFLOP/s." if rates else ""
    return markdown(rows) + health


def report(arguments: argparse.Namespace) -> None:
    try:
        if arguments.compare:
            print(comparison(*map(read, arguments.compare)), end="")
        if arguments.record:
            record.update(arguments.docs, [row for path in arguments.record for row in read(path)])
    except (OSError, ValueError) as error:
        sys.exit(str(error))


def main() -> int:
    arguments = parse_arguments()
    if arguments.record or arguments.compare:
        report(arguments)
        return 0
    with tempfile.TemporaryDirectory(prefix="tile-bench-") as folder:
        device, with_peers = ("cpu", False) if arguments.cpu else ("cuda", not arguments.alone)
        Setting(device, with_peers, arguments.bin.resolve(), Path(folder)).adopt()
        rows = run(arguments)
    if not rows:
        sys.exit("no row has such a name")
    print(summary(rows, arguments.cpu))
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
