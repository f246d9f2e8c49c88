"""The standard library's device-wide algorithms, against CUB's."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from harness.checks import exactly
from harness.setting import RUN
from harness.work import Side, Work, kernels, workload
from peers import cub
from torch import Tensor

POWERS = (28, 22, 16)
SIGN_BIT = -(2**31)
WORKSPACE_FACTOR = 1.1
WORKSPACE_SLACK = 2**20


def selected(x: Tensor) -> Tensor:
    kept = x[x >= 0]
    return torch.cat([kept, x.new_zeros(len(x) - len(kept)), x.new_tensor([len(kept)])])


def counted(x: Tensor) -> Tensor:
    return x.bincount(minlength=256).int()


def sorted_unsigned(x: Tensor) -> Tensor:
    return (x ^ SIGN_BIT).sort().values ^ SIGN_BIT


@dataclass(frozen=True)
class Algorithm:
    pipeline: str
    title: str
    expected: Callable[[Tensor], Tensor]
    output_shape: Callable[[int], list[int]]
    element: torch.dtype = torch.int32


ALGORITHMS = [
    Algorithm("sum", "sum i32", lambda x: x.sum().int(), lambda n: []),
    Algorithm("scan", "inclusive scan i32", lambda x: x.cumsum(0).int(), lambda n: [n]),
    Algorithm("select", "select i32, half kept", selected, lambda n: [n + 1]),
    Algorithm("histogram", "histogram u8", counted, lambda n: [256], torch.uint8),
    Algorithm("sort", "radix sort u32", sorted_unsigned, lambda n: [n]),
]


def cub_peer(pipeline: str, x: Tensor, y: Tensor) -> tuple[dict[str, Side], int]:
    """Also gives the bytes of its workspace, which is allocated here."""
    library, size = cub.build("cub_algorithms.cu"), ctypes.c_size_t()

    def launch(address: int) -> Tensor:
        workspace, source, target = map(ctypes.c_void_p, (address, x.data_ptr(), y.data_ptr()))
        function = getattr(library, f"cub_{pipeline}")
        cub.require_success(function(workspace, ctypes.byref(size), source, target, len(x)))
        return y

    launch(0)
    memory = x.new_empty(size.value, dtype=torch.uint8)
    return {cub.name(library): lambda: launch(memory.data_ptr())}, size.value


def workspace_bytes(tile: Side, of_cub: int) -> dict[str, int]:
    """Tile's call is given its output, so all that it allocates is workspace."""
    before = torch.cuda.memory_stats()["requested_bytes.all.allocated"]
    tile()
    of_tile = torch.cuda.memory_stats()["requested_bytes.all.allocated"] - before
    if of_tile > WORKSPACE_FACTOR * of_cub + WORKSPACE_SLACK:
        raise ValueError(f"Tile takes {of_tile} bytes, and CUB {of_cub}")
    return {"Tile": of_tile, "CUB": of_cub}


def make(algorithm: Algorithm, power: int, small: bool) -> Work:
    length, limits = 1000 if small else 2**power, torch.iinfo(algorithm.element)
    x = torch.randint(limits.min, limits.max + 1, (length,), device=RUN.device).to(
        algorithm.element
    )
    y = x.new_empty(algorithm.output_shape(length), dtype=torch.int32)
    tile = partial(kernels("algorithms")[algorithm.pipeline], x, y)
    peers, of_cub = cub_peer(algorithm.pipeline, x, y) if RUN.with_peers else ({}, 0)
    return Work(
        tile={"library": tile},
        reference=lambda: algorithm.expected(x),
        peers=peers,
        check=exactly,
        amount=length,
        output=y,
        workspace_bytes=partial(workspace_bytes, tile, of_cub),
    )


for power in POWERS:
    for each in ALGORITHMS:
        workload("algorithms", f"{each.title}, 2^{power}")(partial(make, each, power))
