"""The examples that should run at the speed of memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from harness.checks import by_element, exactly
from harness.setting import RUN
from harness.tensors import cdiv, normal
from harness.work import Work, example, workload
from peers import triton_kernels
from peers.pytorch import Formula, compiled_afresh
from torch import Tensor

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 1e-5, "bf16": 1e-2}
Launches = dict[str, Callable[[], object]]  # By configuration.


@dataclass(frozen=True)
class Operation:
    formula: Formula  # It has the example's name.
    launches: Callable[..., Launches]  # From Triton's kernels, the inputs and the output.
    inputs: int = 1
    row_inputs: int = 0  # These follow the others, and have one element for each column.


def next_power_of_2(n: int) -> int:
    return 1 << (n - 1).bit_length()


def weighted_sum(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return 0.5 * a + 0.3 * b + 0.2 * c


def weighted_sum_launches(kernels: Any, a: Tensor, b: Tensor, c: Tensor, y: Tensor) -> Launches:
    n = len(a)
    return {
        f"{block}, {warps} warps": partial(
            kernels.weighted_sum[(cdiv(n, block),)], a, b, c, y, n, block, num_warps=warps
        )
        for block, warps in [(512, 4), (1024, 4), (1024, 8), (4096, 8)]
    }


def transpose(x: Tensor) -> Tensor:
    return x.t().contiguous()


def transpose_launches(kernels: Any, x: Tensor, y: Tensor) -> Launches:
    m, n = x.shape
    launches: Launches = {}
    for bm, bn, warps in [(32, 32, 4), (64, 64, 4), (64, 64, 8), (128, 64, 8), (128, 128, 8)]:
        grid = (cdiv(m, bm), cdiv(n, bn))
        for rows_first in (True, False):
            kernel = kernels.transpose[grid if rows_first else grid[::-1]]
            label = f"{bm}x{bn}, {warps} warps, {'rows' if rows_first else 'columns'} first"
            launches[label] = partial(kernel, x, y, m, n, bm, bn, rows_first, num_warps=warps)
    return launches


def stencil(x: Tensor) -> Tensor:
    p = F.pad(x, (1, 1, 1, 1))
    return 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])


def stencil_launches(kernels: Any, x: Tensor, y: Tensor) -> Launches:
    m, n = x.shape
    return {
        f"{bm}x{bn}, {warps} warps": partial(
            kernels.stencil[(cdiv(n, bn), cdiv(m, bm))], x, y, m, n, bm, bn, num_warps=warps
        )
        for bm, bn, warps in [(1, 1024, 4), (4, 256, 4), (8, 128, 4), (8, 256, 8)]
    }


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def softmax_launches(kernels: Any, x: Tensor, y: Tensor) -> Launches:
    m, n = x.shape
    block = next_power_of_2(n)
    whole_rows: Launches = {
        f"{rows} rows, {warps} warps": partial(
            kernels.softmax[(m // rows,)], x, y, n, rows, block, num_warps=warps
        )
        for rows in ((1, 2, 4) if n <= 1024 else (1,))
        for warps in (1, 2, 4, 8, 16, 32)
        if 8 <= rows * block // (32 * warps) <= 64
    }
    looped: Launches = {
        f"loop of {part}, {warps} warps": partial(
            kernels.looped_softmax[(m,)], x, y, n, part, num_warps=warps
        )
        for part, warps in [(4096, 8), (8192, 16), (16384, 32), (32768, 32)]
        if n >= 32768
    }
    return whole_rows | looped


def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


def layernorm_launches(
    kernels: Any, x: Tensor, weight: Tensor, bias: Tensor, y: Tensor
) -> Launches:
    m, n = x.shape
    return {
        f"{warps} warps": partial(
            kernels.layernorm[(m,)], x, weight, bias, y, n, next_power_of_2(n), num_warps=warps
        )
        for warps in (2, 4, 8, 16)
    }


MAP = Operation(weighted_sum, weighted_sum_launches, inputs=3)
TRANSPOSE = Operation(transpose, transpose_launches)
STENCIL = Operation(stencil, stencil_launches)
SOFTMAX = Operation(softmax, softmax_launches)
LAYERNORM = Operation(layernorm, layernorm_launches, row_inputs=2)


def row(operation: Operation, element: str, *full_shape: int) -> None:
    formula, name = operation.formula, operation.formula.__name__

    @workload("memory", f"{name} {element} {'x'.join(map(str, full_shape))}")
    def make(small: bool) -> Work:
        shape = (3, 37)[-len(full_shape) :] if small else full_shape
        shapes = [shape] * operation.inputs + [shape[-1:]] * operation.row_inputs
        inputs = [normal(*each).to(TYPES[element]) for each in shapes]
        y = inputs[0].new_empty(shape[::-1] if operation is TRANSPOSE else shape)

        def into_y(launch: Callable[[], object]) -> Tensor:
            launch()
            return y

        launches = (
            operation.launches(triton_kernels("examples"), *inputs, y) if RUN.with_peers else {}
        )
        return Work(
            tile={"defaults": partial(example(name), *inputs, y)},
            reference=lambda: formula(*(x.double() for x in inputs)),
            peers={
                **{f"Triton/{label}": partial(into_y, each) for label, each in launches.items()},
                "PyTorch": partial(formula, *inputs),
                "torch.compile": partial(compiled_afresh(formula), *inputs),
            },
            check=exactly if operation is TRANSPOSE else by_element(TOLERANCES[element]),
            amount=(operation.inputs + 1) * y.nbytes,
            output=y,
        )


row(MAP, "f32", 2**27)
row(TRANSPOSE, "f32", 16384, 16384)
row(TRANSPOSE, "bf16", 16384, 16384)
row(TRANSPOSE, "f32", 10001, 9999)
row(STENCIL, "f32", 16384, 16384)
row(SOFTMAX, "bf16", 262144, 768)
row(SOFTMAX, "bf16", 32768, 4096)
row(SOFTMAX, "bf16", 32768, 5120)
row(SOFTMAX, "bf16", 4096, 32768)
row(SOFTMAX, "bf16", 4096, 50257)
row(SOFTMAX, "bf16", 1024, 131072)
row(LAYERNORM, "bf16", 32768, 4096)
