"""Part F: from source to loaded machine code, with every cache empty."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import torch
import triton
from rows import Part, Row
from tile_runner import ROOT, TileRunner

RUNS = 3
HEAD = "zeros(1, 1, 256, 128)"
# For each example, its arguments and its goal.
CASES = {
    "softmax": (["x=zeros(16, 4096)"], 5.0),
    "matmul": (["a=zeros(256, 256)", "b=zeros(256, 256)"], 2.5),
    "attention": ([f"q={HEAD}", f"k={HEAD}", f"v={HEAD}"], 2.5),
}


def first_call_of_triton(name: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, str(ROOT / "bench/first_call.py"), name]
        settings = os.environ | {"TRITON_CACHE_DIR": cache}
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-500:])
    return float(done.stdout)


def describe() -> Part:
    rows = [Row(name, None, goal) for name, (_, goal) in CASES.items()]
    machine = f"{torch.cuda.get_device_name()}, Triton {triton.__version__}."
    return Part("From source to machine code", "ms", machine, rows)


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    for row in rows:
        with row.attempt("Tile"):
            source, arguments = ROOT / f"examples/{row.name}.tile", CASES[row.name][0]
            row.tile_seconds = statistics.median(
                runner.compile_seconds(source, "-DT=bf16", *arguments) for _ in range(RUNS)
            )
        if with_peers:
            with row.attempt("Triton"):
                row.add_peer("Triton", first_call_of_triton(row.name))
        yield row
