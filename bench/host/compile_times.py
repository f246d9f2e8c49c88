"""From source to loaded machine code, with every cache empty."""

import os
import statistics
import sys
import tempfile

from harness.machine import gpu_and_libraries
from harness.setting import ROOT, RUN
from harness.tools import output_of, reported_microseconds
from results.rows import Row

RUNS = 3
HEAD = "zeros(1, 1, 256, 128)"
# For each example, its arguments.
ROWS = {
    "softmax": ["x=zeros(16, 4096)"],
    "matmul": ["a=zeros(4096, 4096)", "b=zeros(4096, 4096)"],
    "attention": [f"q={HEAD}", f"k={HEAD}", f"v={HEAD}"],
}


def compile_in_tile(name: str) -> float:
    arguments = ROOT / f"examples/{name}.tile", "--device", "cuda", "-DT=bf16", *ROWS[name]
    return reported_microseconds(r"compiled in ([0-9.]+) ms", *arguments, CUDA_CACHE_DISABLE="1")


def first_call_of_triton(name: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = sys.executable, "-m", "host.first_call", name
        search_path = os.pathsep.join(sys.path)
        return float(output_of(*command, TRITON_CACHE_DIR=cache, PYTHONPATH=search_path)) * 1e6


def machine() -> str:
    return gpu_and_libraries()


def measure(row: Row) -> None:
    with row.attempt("Tile"):
        row.tile["example"] = statistics.median(compile_in_tile(row.name) for _ in range(RUNS))
    if RUN.with_peers:
        with row.attempt("Triton"):
            row.peers["Triton"] = first_call_of_triton(row.name)
