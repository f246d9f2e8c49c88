"""Launches the kernels of simulation.cu, through CuPy."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from harness.setting import BENCH
from harness.tensors import cdiv
from harness.work import Side
from torch import Tensor

Grid = tuple[int, ...]


@cache
def module() -> Any:
    import cupy

    source = (BENCH / "peers/simulation.cu").read_text(encoding="utf-8")
    return cupy.RawModule(code=source, options=("--std=c++17",))


@cache
def function(name: str) -> Any:
    return module().get_function(name)


def plain(argument: Tensor | float) -> np.generic:
    if isinstance(argument, Tensor):
        return np.uint64(argument.data_ptr())
    return np.int32(argument) if isinstance(argument, int) else np.float32(argument)


def launch(
    name: str, threads: int, *arguments: Tensor | float, block: int = 256, grid: Grid | None = None
) -> None:
    function(name)(grid or (cdiv(threads, block),), (block,), tuple(map(plain, arguments)))


def into(
    like: Tensor,
    name: str,
    threads: int,
    arguments: Callable[[Tensor], tuple[Tensor | float, ...]],
    block: int = 256,
    grid: Grid | None = None,
) -> Side:
    """A peer that allocates its result, and puts it among its arguments."""

    def run() -> Tensor:
        result = torch.empty_like(like)
        launch(name, threads, *arguments(result), block=block, grid=grid)
        return result

    return run
