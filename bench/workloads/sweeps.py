"""Two examples, with no tuning, at many shapes that nobody chose."""

import math
import random
from functools import partial

import torch
from harness.modules import compiled_module, launch
from harness.setting import ROOT
from harness.tensors import normal_bf16
from harness.work import Work, Yardstick, example, workload
from torch import Tensor

PRODUCTS = 200
ROW_LENGTHS = 60
SOFTMAX_ELEMENTS = 1 << 26


def product_shapes() -> list[tuple[int, int, int]]:
    """Each side is a multiple of 8, without which cuBLAS is several times slower."""
    source = random.Random(18)
    sides = (8 * round(2 ** source.uniform(4, 14) / 8) for _ in range(3 * PRODUCTS))
    return sorted(zip(sides, sides, sides, strict=True), key=math.prod)


def row_lengths() -> list[int]:
    """From 4 to 2^20 in equal ratios. Every other one from 32 on is moved to a multiple of 8."""
    lengths = (round(4 * 2 ** (18 * i / (ROW_LENGTHS - 1))) for i in range(ROW_LENGTHS))
    return [8 * round(n / 8) if i % 2 and n >= 32 else n for i, n in enumerate(lengths)]


def matmul(m: int, n: int, k: int, small: bool) -> Work:
    a, b = (
        (normal_bf16(3, 8), normal_bf16(8, 8)) if small else (normal_bf16(m, k), normal_bf16(k, n))
    )
    return Work(
        tile={"defaults": partial(example("matmul"), a, b)},
        reference=lambda: a @ b,
        peers={"cuBLAS": lambda: a @ b},
        amount=2 * m * n * k,
    )


def softmax(n: int, small: bool) -> Work:
    x = normal_bf16(2, min(n, 8)) if small else normal_bf16(SOFTMAX_ELEMENTS // n, n)
    y = torch.empty_like(x)

    def one_module() -> Tensor:
        launch(compiled_module(ROOT / "examples/softmax.tile", "-DT=bf16"), "softmax", x, y)
        return y

    ahead_of_time = {} if small else {"one module": one_module}
    return Work(
        tile={**ahead_of_time, "just in time": partial(example("softmax"), x, y)},
        reference=lambda: x.float().softmax(-1),
        peers={"a copy": Yardstick(lambda: y.copy_(x))},
        amount=n,
        output=y,
    )


for shape in product_shapes():
    workload("matmul-sweep", "matmul " + "x".join(map(str, shape)))(partial(matmul, *shape))
for length in row_lengths():
    workload("softmax-sweep", f"softmax of {length} columns")(partial(softmax, length))
