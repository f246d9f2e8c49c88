"""Blocked to striped, round after round in registers, against CUB."""

import ctypes
from functools import partial

import torch
from harness.checks import exactly
from harness.setting import RUN
from harness.work import Side, Work, kernels, workload
from peers import cub
from torch import Tensor

BLOCKS = 2112
THREADS = 256
ROUNDS = 1024
TYPES = {16: torch.int16, 32: torch.int32, 64: torch.int64}


def cub_peers(x: Tensor, y: Tensor, width: int, rounds: int) -> dict[str, Side]:
    blocks, _, items = x.shape
    options = f"-DITEM=uint{8 * x.itemsize}_t", f"-DWIDTH={width}", f"-DITEMS={items}"
    library = cub.build("cub_exchange.cu", *options)

    def launch(algorithm: int) -> Tensor:
        pointers = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr())
        cub.require_success(library.launch(algorithm, *pointers, blocks, rounds))
        return y

    algorithms = range(library.algorithm_count())
    return {f"{cub.name(library)}/{each}": partial(launch, each) for each in algorithms}


def expected_result(x: Tensor, width: int, rounds: int) -> Tensor:
    """Follows where each of one block's items goes, and what is added to it on the way."""
    items = x.shape[-1]
    places = torch.arange(THREADS * items)
    striped = places.view(-1, items, width).transpose(1, 2).flatten()
    threads = places // items
    added = torch.zeros_like(places)
    for _ in range(rounds):
        places = places[striped]
        added = added[striped] + threads
    moved = x.flatten(1)[:, places.to(x.device)]
    return (moved + added.to(x.device)).to(x.dtype).view_as(x)


def row(bits: int, width: int, items: int) -> None:
    """`width` threads exchange with each other."""
    group = "block" if width == THREADS else "warp"

    @workload("exchanges", f"{group} exchange {bits}-bit {width}x{items}")
    def make(small: bool) -> Work:
        blocks, rounds = (2, 3) if small else (BLOCKS, ROUNDS)
        limits, shape = torch.iinfo(TYPES[bits]), (blocks, THREADS, items)
        x = torch.randint(limits.min // 2, limits.max // 2, shape, dtype=TYPES[bits]).to(RUN.device)
        y = torch.empty_like(x)
        return Work(
            tile={"rounds": partial(kernels("exchange").exchange_rounds, x, y, rounds, W=width)},
            reference=lambda: expected_result(x, width, rounds),
            peers=cub_peers(x, y, width, rounds) if RUN.with_peers else {},
            check=exactly,
            amount=x.numel() * rounds,
            output=y,
        )


for width, items in [(16, 4), (32, 2), (32, 4), (32, 7), (32, 8), (32, 16), (8, 8), (4, 4)]:
    row(32, width, items)
row(16, 32, 8)
row(64, 32, 4)
row(32, 256, 4)
row(32, 256, 7)
row(32, 256, 16)
row(16, 256, 8)
