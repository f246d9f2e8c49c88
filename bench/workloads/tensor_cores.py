"""The examples' matrix products and attention, against cuBLAS and cuDNN."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from harness.checks import by_element
from harness.setting import ROOT, RUN
from harness.tensors import normal, normal_bf16
from harness.tools import time_in_tilerun
from harness.work import Sides, TimesItself, Work, example, workload
from peers.pytorch import attend, attention_peers, compiled_afresh
from torch import Tensor
from torch.nn.attention import SDPBackend

CHECK = by_element(2e-2)
SIZE = 4096
ATTENTION_SHAPE = 4, 16, 8192, 128

CANDIDATES = [(bn, bk) for bn in (256, 192, 128, 64) for bk in (64, 128)]

Versions = Callable[[Tensor, Tensor, Tensor], Sides]  # From a, b and c.


def with_defaults(a: Tensor, b: Tensor, c: Tensor) -> Sides:
    return {"defaults": partial(example("matmul"), a, b, c)}


def with_each_candidate(a: Tensor, b: Tensor, c: Tensor) -> Sides:
    kernel = partial(example("matmul"), a, b, c)
    return {f"128x{bn}x{bk}": partial(kernel, BN=bn, BK=bk) for bn, bk in CANDIDATES}


def as_for_sm_80(a: Tensor, b: Tensor, c: Tensor) -> Sides:
    """The Python package compiles only for the GPU at hand."""

    def run() -> tuple[float, Tensor]:
        inputs = {"a": a.float().cpu().numpy(), "b": b.float().cpu().numpy()}
        options = "-DT=bf16", "--arch=sm_80", f"--device={RUN.device}"
        microseconds, result = time_in_tilerun(ROOT / "examples/matmul.tile", inputs, "c", *options)
        return microseconds, c.copy_(torch.from_numpy(result))

    return {"defaults": TimesItself(run)}


def matmul(
    *sizes: int, versions: Versions = with_defaults, suffix: str = "", f32: bool = False
) -> None:
    @workload("tensor-cores", f"{'f32 ' * f32}matmul {'x'.join(map(str, sizes))}{suffix}")
    def make(small: bool) -> Work:
        m, n, k = (5, 24, 40) if small else sizes
        a, b = (normal(m, k), normal(k, n)) if f32 else (normal_bf16(m, k), normal_bf16(k, n))
        c = a.new_empty(m, n)
        return Work(
            tile=versions(a, b, c),
            reference=lambda: a.double() @ b.double(),
            peers={"cuBLAS": lambda: a @ b},
            check=CHECK,
            amount=2 * m * n * k,
            output=c,
        )


def attention(causal: bool) -> None:
    @workload(
        "tensor-cores", f"{'causal ' * causal}attention {'x'.join(map(str, ATTENTION_SHAPE))}"
    )
    def make(small: bool) -> Work:
        batch, heads, length, size = shape = (1, 2, 5, 16) if small else ATTENTION_SHAPE
        inputs = [normal_bf16(*shape) for _ in "qkv"]
        o = torch.empty_like(inputs[0])

        def by_head() -> Tensor:
            each = zip(*(x.double().flatten(0, 1) for x in inputs), strict=True)
            results = [attend(SDPBackend.MATH, *head, is_causal=causal) for head in each]
            return torch.stack(results).view_as(o)

        return Work(
            tile={"defaults": partial(example("attention"), *inputs, o, CAUSAL=causal)},
            reference=by_head,
            peers=attention_peers(*inputs, is_causal=causal),
            check=CHECK,
            amount=(2 if causal else 4) * batch * heads * length**2 * size,
            output=o,
        )


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias), approximate="tanh")


def linear(small: bool) -> Work:
    size = 24 if small else SIZE
    x, weight, bias = normal_bf16(size, size), normal_bf16(size, size), normal_bf16(size)
    y = torch.empty_like(x)
    return Work(
        tile={"defaults": partial(example("linear"), x, weight, bias, y)},
        reference=lambda: linear_gelu(x.double(), weight.double(), bias.double()),
        peers={
            "cuBLAS": lambda: torch._addmm_activation(bias, x, weight.t(), use_gelu=True),
            "torch.compile": partial(compiled_afresh(linear_gelu), x, weight, bias),
        },
        check=CHECK,
        amount=2 * size**3,
        output=y,
    )


def f8_matmul(small: bool) -> Work:
    size = 32 if small else SIZE
    a, b = (normal(size, size).to(torch.float8_e4m3fn) for _ in "ab")
    c, one = a.new_empty(size, size, dtype=torch.bfloat16), torch.ones((), device=a.device)
    return Work(
        tile={"defaults": partial(example("f8_matmul"), a, b, 1.0, c)},
        reference=lambda: F.linear(a.double(), b.double()),
        peers={"cuBLAS": lambda: torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.bfloat16)},
        check=CHECK,
        amount=2 * size**3,
        output=c,
    )


matmul(4096, 4096, 4096)
matmul(8192, 8192, 8192)
matmul(5000, 3000, 7000, versions=with_each_candidate)
matmul(128, 8192, 8192, versions=with_each_candidate)
attention(causal=False)
attention(causal=True)
workload("tensor-cores", f"linear with bias and GELU {SIZE}x{SIZE}x{SIZE}")(linear)
workload("tensor-cores", f"f8 matmul {SIZE}x{SIZE}x{SIZE}")(f8_matmul)
matmul(4096, 4096, 4096, versions=as_for_sm_80, suffix=", as for sm_80")
matmul(4095, 4095, 4095, suffix=", unaligned")
matmul(4096, 4096, 4096, f32=True, suffix=", without tensor cores")
