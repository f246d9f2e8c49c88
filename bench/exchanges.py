"""Part B: blocked to striped, round after round in registers, against CUB."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cub_peers
import gpu
import torch
from rows import Part, Row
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
CASES = {case.name: case for case in WARP_CASES + BLOCK_CASES}


def build_cub(case: Case, folder: Path) -> ctypes.CDLL:
    library = folder / f"cub_{case.bits}_{case.width}_{case.items}.so"
    options = (f"-DITEM=uint{case.bits}_t", f"-DWIDTH={case.width}", f"-DITEMS={case.items}")
    return cub_peers.build("cub_exchange.cu", library, *options)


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


def measure_row(row: Row, runner: TileRunner, cub: Future[ctypes.CDLL] | None) -> None:
    case = CASES[row.name]
    limits = torch.iinfo(TYPES[case.bits])
    shape = (BLOCKS, THREADS, case.items)
    x = torch.randint(limits.min // 2, limits.max // 2, shape, dtype=TYPES[case.bits]).cuda()
    expected = expected_result(case, x)
    with row.attempt("Tile"):
        options = ("-D", f"W={case.width}", f"rounds={ROUNDS}")
        seconds, result = gpu.run_tile(runner, ROOT / "bench/exchange.tile", {"x": x}, *options)
        gpu.check(result, expected, 0)
        row.tile_seconds = seconds
    if cub is None:
        return
    with row.attempt("CUB"):
        for algorithm in range(cub.result().algorithm_count()):
            y = torch.zeros_like(x)
            seconds = gpu.median_seconds(partial(launch_cub, cub.result(), algorithm, x, y))
            gpu.check(y, expected, 0)
            row.add_peer(cub_peers.name(cub.result()), seconds)


def describe() -> Part:
    rows = [
        Row(name, BLOCKS * THREADS * case.items * ROUNDS, ROW_GOAL) for name, case in CASES.items()
    ]
    machine = f"{torch.cuda.get_device_name()}."
    return Part("Blocked to striped", "Gitems/s", machine, rows, {"warp": WARP_MEAN_GOAL})


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    build = partial(build_cub, folder=runner.folder)
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(build, CASES[row.name]) if with_peers else None for row in rows]
    for row, cub in zip(rows, builds, strict=True):
        with row.attempt("setting up"):
            measure_row(row, runner, cub)
        yield row
