"""Part E-products: adjoints on the tensor cores."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from backward import Case, measure_cases, rows_of
from rows import Part, Row
from tensor_cores import attend
from tile_runner import TileRunner
from torch import Tensor
from torch.nn.attention import SDPBackend


def matmul(size: int) -> Case:
    inputs: dict[str, tuple[int, ...]] = dict.fromkeys("ab", (size, size))
    name = f"matmul backward {size}x{size}x{size}, derived"
    peers = {"cuBLAS": lambda: torch.matmul}
    return Case(name, "matmul", inputs, "c", 4 * size**3 / 1e3, None, torch.matmul, peers)


def linear(size: int) -> Case:
    def formula(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(F.linear(x, weight, bias), approximate="tanh")

    inputs = {"x": (size, size), "weight": (size, size), "bias": (size,)}
    name = f"linear backward {size}x{size}x{size}, derived"
    peers = {"cuBLAS": lambda: formula}
    return Case(name, "linear", inputs, "y", 4 * size**3 / 1e3, None, formula, peers)


def attention(causal: bool) -> Case:
    shape = batch, heads, length, size = 4, 16, 8192, 128
    return Case(
        f"{'causal ' * causal}attention backward {'x'.join(map(str, shape))}",
        "attention_training",
        dict.fromkeys("qkv", shape),
        "o",
        (5 if causal else 10) * batch * heads * length**2 * size / 1e3,
        None,
        partial(attend, SDPBackend.MATH, causal),
        {
            "cuDNN": lambda: partial(attend, SDPBackend.CUDNN_ATTENTION, causal),
            "FlashAttention-2": lambda: partial(attend, SDPBackend.FLASH_ATTENTION, causal),
        },
        (
            f"-DCAUSAL={str(causal).lower()}",
            f"d_log_sum=zeros({batch}, {heads}, {length})",
        ),
        by_head=True,
    )


# A row's rate is in billions, so its work is in thousands of operations.
CASES = [matmul(4096), linear(4096), attention(False), attention(True)]


def describe() -> Part:
    machine = (
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}. The elements are bf16."
    )
    return Part("Gradients on the tensor cores", "TFLOP/s", machine, rows_of(CASES))


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    return measure_cases(CASES, rows, runner, with_peers)
