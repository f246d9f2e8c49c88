"""Part C: the standard library's device-wide algorithms, against CUB's."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import cub_peers
import gpu
import torch
from rows import Part, Row
from tile_runner import ROOT, TileRunner

POWERS = (28, 22, 16)  # Goals are for the first.
SIGN_BIT = -(2**31)
WORKSPACE_FACTOR = 1.1
WORKSPACE_SLACK = 2**20


def selected(x: torch.Tensor) -> torch.Tensor:
    kept = x[x >= 0]
    return torch.cat([kept, x.new_zeros(len(x) - len(kept)), x.new_tensor([len(kept)])])


@dataclass(frozen=True)
class Algorithm:
    pipeline: str
    title: str
    goal: float
    expected: Callable[[torch.Tensor], torch.Tensor]
    element: torch.dtype = torch.int32


ALGORITHMS = [
    Algorithm("sum", "sum i32", 0.99, lambda x: x.sum().int()),
    Algorithm("scan", "inclusive scan i32", 1.0, lambda x: x.cumsum(0).int()),
    Algorithm("select", "select i32, half kept", 1.0, selected),
    Algorithm("histogram", "histogram u8", 1.0, lambda x: x.bincount().int(), torch.uint8),
    Algorithm("sort", "radix sort u32", 0.9, lambda x: (x ^ SIGN_BIT).sort().values ^ SIGN_BIT),
]
CASES = {f"{each.title}, 2^{power}": (each, power) for power in POWERS for each in ALGORITHMS}


def random_input(algorithm: Algorithm, length: int) -> torch.Tensor:
    limits = torch.iinfo(algorithm.element)
    return torch.randint(limits.min, limits.max + 1, (length,), device="cuda").to(algorithm.element)


def time_cub(
    library: ctypes.CDLL, algorithm: Algorithm, x: torch.Tensor, expected: torch.Tensor
) -> tuple[float, int]:
    """Gives the median time and the bytes of workspace."""
    y = torch.zeros_like(expected)
    size = ctypes.c_size_t()

    def launch(address: int) -> None:
        workspace, source, target = map(ctypes.c_void_p, (address, x.data_ptr(), y.data_ptr()))
        function = getattr(library, f"cub_{algorithm.pipeline}")
        if error := function(workspace, ctypes.byref(size), source, target, len(x)):
            raise RuntimeError(f"CUDA error {error}")

    launch(0)
    memory = torch.empty(size.value, dtype=torch.uint8, device="cuda")
    seconds = gpu.median_seconds(lambda: launch(memory.data_ptr()))
    gpu.check(y, expected, 0)
    return seconds, size.value


def measure_row(row: Row, runner: TileRunner, library: ctypes.CDLL | None) -> None:
    algorithm, power = CASES[row.name]
    x = random_input(algorithm, 2**power)
    expected = algorithm.expected(x)
    with row.attempt("Tile"):
        source = ROOT / "bench/algorithms.tile"
        seconds, result = gpu.run_tile(runner, source, {"x": x}, "-k", algorithm.pipeline)
        gpu.check(result, expected, 0)
        row.tile_seconds = seconds
        row.workspace_bytes["Tile"] = runner.workspace_bytes[-1]
    if library is None:
        return
    with row.attempt("CUB"):
        seconds, row.workspace_bytes["CUB"] = time_cub(library, algorithm, x, expected)
        row.add_peer(cub_peers.name(library), seconds)
    with row.attempt("workspace"):
        sizes = row.workspace_bytes
        if sizes["Tile"] > WORKSPACE_FACTOR * sizes["CUB"] + WORKSPACE_SLACK:
            raise ValueError(f"it is too large: {sizes}")


def describe() -> Part:
    rows = [
        Row(name, 2**power, algorithm.goal if power == POWERS[0] else None)
        for name, (algorithm, power) in CASES.items()
    ]
    return Part("Device-wide algorithms", "Gitems/s", f"{torch.cuda.get_device_name()}.", rows)


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    build = partial(cub_peers.build, "cub_algorithms.cu", runner.folder / "cub_algorithms.so")
    library = build() if with_peers else None
    for row in rows:
        with row.attempt("setting up"):
            measure_row(row, runner, library)
        yield row
