"""Part B: blocked to striped, round after round in registers, against CUB."""

import ctypes
import shutil
import statistics
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gpu
import torch
from rows import Filter, Part, Row
from tile_runner import ROOT, TileRunner

BLOCKS = 2112
THREADS = 256
ROUNDS = 1024
ROW_GOAL = 0.98
WARP_MEAN_GOAL = 2.0
TYPES = {16: torch.int16, 32: torch.int32, 64: torch.int64}


@dataclass(frozen=True)
class Case:
    bits: int
    width: int  # The threads that exchange with each other.
    items: int

    @property
    def name(self) -> str:
        group = "block" if self.width == THREADS else "warp"
        return f"{group} exchange {self.bits}-bit {self.width}x{self.items}"


WARP_SHAPES = [(16, 4), (32, 2), (32, 4), (32, 7), (32, 8), (32, 16), (8, 8), (4, 4)]
WARP_CASES = [*(Case(32, *shape) for shape in WARP_SHAPES), Case(16, 32, 8), Case(64, 32, 4)]
BLOCK_CASES = [Case(32, 256, 4), Case(32, 256, 7), Case(32, 256, 16), Case(16, 256, 8)]


def build_cub(case: Case, folder: Path, capability: tuple[int, int]) -> ctypes.CDLL:
    library = folder / f"cub_{case.bits}_{case.width}_{case.items}.so"
    command = [
        shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc",
        *("-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC"),
        f"-arch=sm_{capability[0]}{capability[1]}",
        *(f"-DITEM=uint{case.bits}_t", f"-DWIDTH={case.width}", f"-DITEMS={case.items}"),
        *(str(ROOT / "bench/cub_exchange.cu"), "-o", str(library)),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return ctypes.CDLL(str(library))


def launch_cub(library: ctypes.CDLL, algorithm: int, x: torch.Tensor, y: torch.Tensor) -> None:
    pointers = (ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()))
    if error := library.launch(algorithm, *pointers, BLOCKS, ROUNDS):
        raise RuntimeError(f"CUDA error {error}")


def expected_result(case: Case, x: torch.Tensor) -> torch.Tensor:
    """Follows where each of one block's items goes, and what is added to it on the way."""
    places = torch.arange(THREADS * case.items)
    striped = places.view(-1, case.items, case.width).transpose(1, 2).flatten()
    threads = places // case.items
    added = torch.zeros_like(places)
    for _ in range(ROUNDS):
        places = places[striped]
        added = added[striped] + threads
    moved = x.flatten(1)[:, places.to(x.device)]
    return (moved + added.to(x.device)).to(x.dtype).view_as(x)


def measure(case: Case, row: Row, runner: TileRunner, cub: Future[ctypes.CDLL]) -> None:
    limits = torch.iinfo(TYPES[case.bits])
    shape = (BLOCKS, THREADS, case.items)
    x = torch.randint(limits.min // 2, limits.max // 2, shape, dtype=TYPES[case.bits]).cuda()
    expected = expected_result(case, x)
    with row.attempt("Tile"):
        options = ("-D", f"W={case.width}", f"rounds={ROUNDS}")
        seconds, result = gpu.run_tile(runner, ROOT / "bench/exchange.tile", {"x": x}, *options)
        gpu.check(result, expected, 0)
        row.tile_seconds = seconds
    with row.attempt("CUB"):
        for algorithm in range(cub.result().algorithm_count()):
            y = torch.zeros_like(x)
            seconds = gpu.median_seconds(partial(launch_cub, cub.result(), algorithm, x, y))
            gpu.check(y, expected, 0)
            row.add_peer(cub_name(cub.result()), seconds)


def cub_name(library: ctypes.CDLL) -> str:
    version = library.cub_version()
    return f"CUB {version // 100000}.{version // 100 % 1000}.{version % 100}"


def summarize(rows: list[Row]) -> str:
    ratios = [row.ratio for row in rows if row.name.startswith("warp") and row.ratio is not None]
    if len(ratios) < len(WARP_CASES):
        return ""
    mean = statistics.geometric_mean(ratios)
    return f"The geometric mean of the warp rows is {mean:.2f}; the goal is {WARP_MEAN_GOAL}."


def run(runner: TileRunner, is_wanted: Filter) -> Part:
    part = Part("Blocked to striped", "Gitems/s", f"{torch.cuda.get_device_name()}.")
    cases = [case for case in WARP_CASES + BLOCK_CASES if is_wanted(case.name)]
    capability = torch.cuda.get_device_capability()
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(build_cub, case, runner.folder, capability) for case in cases]
    for case, cub in zip(cases, builds, strict=True):
        row = Row(case.name, BLOCKS * THREADS * case.items * ROUNDS, ROW_GOAL)
        with row.attempt("setting up"):
            measure(case, row, runner, cub)
        row.log()
        part.rows.append(row)
    part.summary = summarize(part.rows)
    return part
