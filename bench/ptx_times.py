"""Part F: from source to PTX, as whole processes. It needs no GPU."""

import platform
import re
import statistics
import subprocess
import timeit
from collections.abc import Iterator
from pathlib import Path

from rows import Part, Row
from tile_runner import NVCC, ROOT, TileRunner

RUNS = 11


def median_seconds(command: list[str | Path], ptx: Path) -> float:
    def compile_once() -> None:
        subprocess.run([*command, "-o", ptx], check=True, capture_output=True)

    seconds = statistics.median(timeit.repeat(compile_once, number=1, repeat=RUNS))
    if ".entry" not in ptx.read_text(encoding="utf-8"):
        raise RuntimeError("the PTX has no kernel")
    return seconds


def describe() -> Part:
    version = subprocess.check_output([NVCC, "--version"], text=True)
    release = re.findall(r"release ([0-9.]+)", version)[0]
    machine = f"{platform.machine()}, nvcc {release}."
    return Part("From source to PTX", "ms", machine, [Row("a warp exchange", None, 40.0)])


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    for row in rows:
        with row.attempt("Tile"):
            tilec = runner.tilerun.with_name("tilec")
            row.tile_seconds = median_seconds(
                [tilec, ROOT / "bench/one_exchange.tile", "--arch", "sm_90a"],
                runner.folder / "tile.ptx",
            )
        if with_peers:
            with row.attempt("nvcc with CUB"):
                seconds = median_seconds(
                    [NVCC, ROOT / "bench/one_exchange.cu", "-ptx", "-arch=sm_90a"],
                    runner.folder / "cub.ptx",
                )
                row.add_peer("nvcc with CUB", seconds)
        yield row
