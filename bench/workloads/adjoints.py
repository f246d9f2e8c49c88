"""The examples' backward passes alone, each on a graph that autograd retains."""

import math
from collections.abc import Mapping
from functools import cache, partial

import torch
import torch.nn.functional as F
from harness.checks import by_row
from harness.tensors import normal_bf16
from harness.work import Side, Work, example, kernels, workload
from peers.pytorch import ATTENTION_BACKENDS, Formula, attend, compiled_afresh
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

CHECK = by_row(1e-2, 0.2)  # The first rows of causal attention cancel to almost nothing.
ROWS, COLUMNS = 32768, 4096
SIZE = 4096
ATTENTION_SHAPE = 4, 16, 8192, 128
WINDOW, CAP = 1024, 50.0
Shape = tuple[int, ...]


def backward(formula: Formula, inputs: list[Tensor], seed: Tensor) -> Side:
    """The forward pass runs in the first call, which is never timed."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    forward = cache(lambda: formula(*leaves))
    return lambda: torch.autograd.grad(forward(), leaves, seed, retain_graph=True)


def exact(formula: Formula, inputs: list[Tensor], seed: Tensor, by_head: bool) -> list[Tensor]:
    """With `by_head`, float64 fits only for one index of the first two axes at a time."""

    def whole(*tensors: Tensor) -> list[Tensor]:
        *wide, wide_seed = (tensor.double() for tensor in tensors)
        return backward(formula, wide, wide_seed)()

    if not by_head:
        return whole(*inputs, seed)
    heads = map(whole, *(tensor.flatten(0, 1) for tensor in [*inputs, seed]))
    parts = zip(inputs, zip(*heads, strict=True), strict=True)
    return [torch.stack(gradients).view_as(tensor) for tensor, gradients in parts]


def work(
    kernel: Formula,
    formula: Formula,
    shapes: list[Shape],
    peers: Mapping[str, Formula],
    amount: float,
    by_head: bool = False,
) -> Work:
    inputs = [normal_bf16(*shape) for shape in shapes]
    seed = torch.randn_like(inputs[0])  # Each output has its first input's shape.
    return Work(
        tile={"defaults": backward(kernel, inputs, seed)},
        reference=lambda: exact(formula, inputs, seed, by_head),
        peers={name: backward(peer, inputs, seed) for name, peer in peers.items()},
        check=CHECK,
        amount=amount,
    )


def memory_bound(name: str, formula: Formula, shapes: list[Shape], tensors: int) -> Work:
    peers = {"PyTorch": formula, "torch.compile": compiled_afresh(formula)}
    return work(example(name), formula, shapes, peers, tensors * 2 * math.prod(shapes[0]))


@workload("adjoints", f"layernorm backward {ROWS}x{COLUMNS}")
def layernorm(small: bool) -> Work:
    def formula(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weight, bias)

    m, n = (3, 40) if small else (ROWS, COLUMNS)
    return memory_bound("layernorm", formula, [(m, n), (n,), (n,)], 3)


@workload("adjoints", f"softmax backward {ROWS}x{COLUMNS}")
def softmax(small: bool) -> Work:
    return memory_bound(
        "softmax", lambda x: x.softmax(-1), [(3, 40) if small else (ROWS, COLUMNS)], 3
    )


@workload("adjoints", f"geglu backward {ROWS * COLUMNS}")
def geglu(small: bool) -> Work:
    shape = (120 if small else ROWS * COLUMNS,)
    return memory_bound("geglu", lambda gate, up: F.gelu(gate) * up, [shape, shape], 5)


@workload("product-adjoints", f"matmul backward {SIZE}x{SIZE}x{SIZE}, derived")
def matmul(small: bool) -> Work:
    n = 24 if small else SIZE
    return work(example("matmul"), torch.matmul, [(n, n)] * 2, {"cuBLAS": torch.matmul}, 4 * n**3)


@workload("product-adjoints", f"linear backward {SIZE}x{SIZE}x{SIZE}, derived")
def linear(small: bool) -> Work:
    def formula(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(F.linear(x, weight, bias), approximate="tanh")

    n = 24 if small else SIZE
    return work(example("linear"), formula, [(n, n), (n, n), (n,)], {"cuBLAS": formula}, 4 * n**3)


def attention(causal: bool, small: bool) -> Work:
    batch, heads, length, size = shape = (1, 2, 9, 16) if small else ATTENTION_SHAPE
    return work(
        partial(example("attention"), CAUSAL=causal),
        partial(attend, SDPBackend.MATH, is_causal=causal),
        [shape] * 3,
        {
            name: partial(attend, each, is_causal=causal)
            for name, each in ATTENTION_BACKENDS.items()
        },
        (5 if causal else 10) * batch * heads * length**2 * size,
        by_head=True,
    )


SHAPE_TEXT = "x".join(map(str, ATTENTION_SHAPE))
for causal in False, True:
    title = f"{'causal ' * causal}attention backward {SHAPE_TEXT}, derived"
    workload("product-adjoints", title)(partial(attention, causal))


@workload("product-adjoints", f"attention backward {SHAPE_TEXT}, window and soft cap, derived")
def capped_window(small: bool) -> Work:
    batch, heads, length, size = shape = (1, 2, 9, 16) if small else ATTENTION_SHAPE
    window = 4 if small else WINDOW

    def cap(score: Tensor, *place: Tensor) -> Tensor:
        return CAP * torch.tanh(score / CAP)

    def sees(batch: Tensor | None, head: Tensor | None, row: Tensor, column: Tensor) -> Tensor:
        return (column <= row) & (column > row - window)

    def formula(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        places = torch.arange(length, device=q.device)
        scores = cap(q @ k.mT / math.sqrt(size))
        return (
            scores.masked_fill(~sees(None, None, places[:, None], places), -math.inf).softmax(-1)
            @ v
        )

    def flex(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = create_block_mask(sees, None, None, length, length, device=q.device)
        return compiled_afresh(flex_attention)(q, k, v, cap, mask)

    kernel = partial(kernels("training_window").attention, WINDOW=window, CAP=CAP)
    pairs = window * length - window * (window - 1) // 2
    return work(
        kernel,
        formula,
        [shape] * 3,
        {"FlexAttention": flex},
        10 * batch * heads * pairs * size,
        True,
    )
