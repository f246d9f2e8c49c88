"""The memory-bound operations: Tile's example, PyTorch's formula and Triton's candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
import triton_kernels as kernels
from torch import Tensor
from triton import cdiv, next_power_of_2

Launch = Callable[[], object]


@dataclass(frozen=True)
class Operation:
    example: str
    inputs: tuple[str, ...]
    formula: Callable[..., Tensor]
    # From the inputs and the output, a launch for each configuration.
    candidates: Callable[..., list[Launch]]
    row_inputs: tuple[str, ...] = ()  # These have one element for each column.
    exact: bool = False


def weighted_sum(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return 0.5 * a + 0.3 * b + 0.2 * c


def weighted_sum_candidates(a: Tensor, b: Tensor, c: Tensor, y: Tensor) -> list[Launch]:
    n = len(a)
    return [
        partial(kernels.weighted_sum[(cdiv(n, block),)], a, b, c, y, n, block, num_warps=warps)
        for block, warps in [(512, 4), (1024, 4), (1024, 8), (4096, 8)]
    ]


def transpose(x: Tensor) -> Tensor:
    return x.t().contiguous()


def transpose_candidates(x: Tensor, y: Tensor) -> list[Launch]:
    m, n = x.shape
    launches: list[Launch] = []
    for bm, bn, warps in [(32, 32, 4), (64, 64, 4), (64, 64, 8), (128, 64, 8), (128, 128, 8)]:
        grid = (cdiv(m, bm), cdiv(n, bn))
        for rows_first in (True, False):
            kernel = kernels.transpose[grid if rows_first else grid[::-1]]
            launches.append(partial(kernel, x, y, m, n, bm, bn, rows_first, num_warps=warps))
    return launches


def stencil(x: Tensor) -> Tensor:
    p = F.pad(x, (1, 1, 1, 1))
    return 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])


def stencil_candidates(x: Tensor, y: Tensor) -> list[Launch]:
    m, n = x.shape
    return [
        partial(kernels.stencil[(cdiv(n, bn), cdiv(m, bm))], x, y, m, n, bm, bn, num_warps=warps)
        for bm, bn, warps in [(1, 1024, 4), (4, 256, 4), (8, 128, 4), (8, 256, 8)]
    ]


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def softmax_candidates(x: Tensor, y: Tensor) -> list[Launch]:
    m, n = x.shape
    block = next_power_of_2(n)
    whole_rows: list[Launch] = [
        partial(kernels.softmax[(m // rows,)], x, y, n, rows, block, num_warps=warps)
        for rows in ((1, 2, 4) if n <= 1024 else (1,))
        for warps in (1, 2, 4, 8, 16, 32)
        if 8 <= rows * block // (32 * warps) <= 64
    ]
    looped: list[Launch] = [
        partial(kernels.looped_softmax[(m,)], x, y, n, part, num_warps=warps)
        for part, warps in [(4096, 8), (8192, 16), (16384, 32), (32768, 32)]
        if n >= 32768
    ]
    return whole_rows + looped


def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


def layernorm_candidates(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> list[Launch]:
    m, n = x.shape
    return [
        partial(kernels.layernorm[(m,)], x, weight, bias, y, n, next_power_of_2(n), num_warps=warps)
        for warps in (2, 4, 8, 16)
    ]


MAP = Operation("weighted_sum.tile", ("a", "b", "c"), weighted_sum, weighted_sum_candidates)
TRANSPOSE = Operation("transpose.tile", ("x",), transpose, transpose_candidates, exact=True)
STENCIL = Operation("stencil.tile", ("x",), stencil, stencil_candidates)
SOFTMAX = Operation("softmax.tile", ("x",), softmax, softmax_candidates)
LAYERNORM = Operation("layernorm.tile", ("x",), layernorm, layernorm_candidates, ("weight", "bias"))
