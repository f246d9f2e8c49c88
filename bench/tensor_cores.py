"""Part D: matrix products and attention, against cuBLAS and cuDNN."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import gpu
import torch
import torch.nn.functional as F
from rows import Part, Row
from tile_runner import ROOT, TileRunner
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

TOLERANCE = 2e-2
Formula = Callable[..., Tensor]


@dataclass(frozen=True)
class Case:
    name: str
    example: str
    output: str
    shapes: Mapping[str, tuple[int, ...]]
    operations: float
    reference: Formula  # In float64.
    peers: Mapping[str, Formula]
    goal: float | None
    options: tuple[str, ...] = ()
    dtype: torch.dtype = torch.bfloat16

    def random_inputs(self) -> dict[str, Tensor]:
        return {
            name: torch.randn(shape, device="cuda").to(self.dtype)
            for name, shape in self.shapes.items()
        }


def matmul(m: int, n: int, k: int, goal: float | None, *options: str, suffix: str = "") -> Case:
    shapes = {"a": (m, k), "b": (k, n)}
    name, peers = f"matmul {m}x{n}x{k}{suffix}", {"cuBLAS": torch.matmul}
    return Case(name, "matmul", "c", shapes, 2 * m * n * k, torch.matmul, peers, goal, options)


def f32_matmul(size: int) -> Case:
    case = matmul(size, size, size, None, suffix=", without tensor cores")
    return replace(case, name=f"f32 {case.name}", dtype=torch.float32)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias), approximate="tanh")


def fused_linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, x, weight.t(), use_gelu=True)


def linear(size: int) -> Case:
    shapes = {"x": (size, size), "weight": (size, size), "bias": (size,)}
    peers = {"cuBLAS": fused_linear_gelu, "torch.compile": torch.compile(linear_gelu)}
    name = f"linear with bias and GELU {size}x{size}x{size}"
    return Case(name, "linear", "y", shapes, 2 * size**3, linear_gelu, peers, 1.0)


def f8_matmul(size: int) -> Case:
    one = torch.ones((), device="cuda")

    def scaled(a: Tensor, b: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.bfloat16)

    return Case(
        f"f8 matmul {size}x{size}x{size}",
        "f8_matmul",
        "c",
        {"a": (size, size), "b": (size, size)},
        2 * size**3,
        F.linear,
        {"cuBLAS": scaled},
        None,
        ("scale=1",),
        torch.float8_e4m3fn,
    )


def attend(backend: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def attend_by_head(causal: bool, *inputs: Tensor) -> Tensor:
    heads = zip(*(tensor.flatten(0, 1) for tensor in inputs), strict=True)
    return torch.stack([attend(SDPBackend.MATH, causal, *head) for head in heads]).view_as(
        inputs[0]
    )


def attention(causal: bool, goal: float) -> Case:
    shape = batch, heads, length, size = 4, 16, 8192, 128
    return Case(
        f"{'causal ' * causal}attention {'x'.join(map(str, shape))}",
        "attention",
        "o",
        dict.fromkeys("qkv", shape),
        (2 if causal else 4) * batch * heads * length**2 * size,
        partial(attend_by_head, causal),
        {
            "cuDNN": partial(attend, SDPBackend.CUDNN_ATTENTION, causal),
            "FlashAttention-2": partial(attend, SDPBackend.FLASH_ATTENTION, causal),
        },
        goal,
        (f"-DCAUSAL={str(causal).lower()}",),
    )


def all_cases() -> dict[str, Case]:
    cases = [
        matmul(4096, 4096, 4096, 0.98),
        matmul(8192, 8192, 8192, 0.97),
        matmul(5000, 3000, 7000, 0.95, "--tune"),
        matmul(128, 8192, 8192, 0.97, "--tune"),
        attention(False, 0.97),
        attention(True, 0.95),
        linear(4096),
        f8_matmul(4096),
        matmul(4096, 4096, 4096, None, "--arch=sm_80", suffix=", as for sm_80"),
        matmul(4095, 4095, 4095, None, suffix=", unaligned"),
        f32_matmul(4096),
    ]
    return {case.name: case for case in cases}


def measure_row(case: Case, row: Row, runner: TileRunner, with_peers: bool) -> None:
    inputs = case.random_inputs()
    expected = case.reference(*(tensor.double() for tensor in inputs.values()))
    with row.attempt("Tile"):
        source = ROOT / f"examples/{case.example}.tile"
        seconds, result = gpu.run_tile(runner, source, inputs, *case.options, output=case.output)
        gpu.check(result, expected, TOLERANCE)
        row.tile_seconds = seconds
    for name, peer in case.peers.items() if with_peers else ():
        with row.attempt(name):
            gpu.check(peer(*inputs.values()), expected, TOLERANCE)
            row.add_peer(name, gpu.median_seconds(partial(peer, *inputs.values())))


def describe() -> Part:
    # A row's rate is in billions, so its work is in thousands of operations.
    rows = [Row(case.name, case.operations / 1e3, case.goal) for case in all_cases().values()]
    machine = (
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}. Rows that name no type are bf16."
    )
    return Part("Tensor cores", "TFLOP/s", machine, rows)


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    cases = all_cases()
    for row in rows:
        with row.attempt("setting up"):
            measure_row(cases[row.name], row, runner, with_peers)
            torch.cuda.empty_cache()
        yield row
