"""From source to PTX, as whole processes. It needs no GPU."""

import platform
import re
import statistics
import subprocess
import timeit
from pathlib import Path

from harness.setting import BENCH, NVCC, RUN
from results.rows import Row

RUNS = 11
ROWS = ["a warp exchange"]


def median_microseconds(command: list[str | Path], ptx: Path) -> float:
    def compile_once() -> None:
        subprocess.run([*command, "-o", ptx], check=True, capture_output=True)

    seconds = statistics.median(timeit.repeat(compile_once, number=1, repeat=RUNS))
    if ".entry" not in ptx.read_text(encoding="utf-8"):
        raise RuntimeError("the PTX has no kernel")
    return seconds * 1e6


def machine() -> str:
    version = subprocess.check_output([NVCC, "--version"], text=True)
    return f"{platform.machine()}, nvcc {re.findall(r'release ([0-9.]+)', version)[0]}"


def measure(row: Row) -> None:
    with row.attempt("Tile"):
        row.tile["one warp"] = median_microseconds(
            [RUN.tools / "tilec", BENCH / "host/one_exchange.tile", "--arch", "sm_90a"],
            RUN.folder / "tile.ptx",
        )
    if RUN.with_peers:
        with row.attempt("nvcc with CUB"):
            row.peers["nvcc with CUB"] = median_microseconds(
                [NVCC, BENCH / "host/one_exchange.cu", "-ptx", "-arch=sm_90a"],
                RUN.folder / "cub.ptx",
            )
