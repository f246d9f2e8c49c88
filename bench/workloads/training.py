"""Layers forward and then backward, through Tile's derived gradients."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from harness.checks import by_norm
from harness.tensors import labels, normal, normal_bf16
from harness.work import Side, Work, example, kernels, workload
from peers.pytorch import ATTENTION_BACKENDS, Formula, attend, compiled
from torch import Tensor

Formulas = Mapping[str, Formula]
k = kernels("training")


def work(
    tile: Formulas,
    plain: Formula,
    inputs: Sequence[Tensor],
    d_y: Tensor,
    peers: Formulas | None = None,
    tolerance: float = 2e-2,
) -> Work:
    def both_ways(forward: Formula) -> tuple[Tensor, ...]:
        y = forward(*inputs)
        return y.detach(), *torch.autograd.grad(y, [t for t in inputs if t.requires_grad], d_y)

    def steps(formulas: Formulas) -> dict[str, Side]:
        return {name: partial(both_ways, forward) for name, forward in formulas.items()}

    peers = peers or {"PyTorch": plain, "torch.compile": compiled(plain)}
    return Work(steps(tile), partial(both_ways, plain), steps(peers), by_norm(tolerance))


def leaf(*shape: int, scale: float = 1.0) -> Tensor:
    return normal_bf16(*shape, scale=scale).requires_grad_()


@workload("gradients", "train rmsnorm 16384x4096")
def rmsnorm(small: bool) -> Work:
    m, n = (3, 40) if small else (16384, 4096)
    inputs, d_y = (leaf(m, n), leaf(n)), normal_bf16(m, n)
    return work({"row": k.rmsnorm}, lambda x, w: F.rms_norm(x, (n,), w, 1e-6), inputs, d_y)


@workload("gradients", "train cross-entropy 1024x128256")
def cross_entropy(small: bool) -> Work:
    m, n = (3, 40) if small else (1024, 128256)
    return work(
        {"indexed label": k.cross_entropy, "masked label": k.cross_entropy_masked},
        lambda x, t: F.cross_entropy(x.float(), t, reduction="none"),
        (leaf(m, n), labels(m, n)),
        normal(m),
    )


@workload("gradients", "train linear+bias+GELU 8192x2048x8192")
def linear_gelu(small: bool) -> Work:
    m, d, n = (5, 24, 40) if small else (8192, 2048, 8192)
    return work(
        {
            "128x256x64": k.linear_gelu,
            "128x128x128": partial(k.linear_gelu, BN=128, BK=128),
            "unfused 128x128x128": lambda x, w, b: k.bias_gelu(k.linear(x, w, BN=128, BK=128), b),
        },
        lambda x, w, b: F.gelu(F.linear(x, w, b), approximate="tanh"),
        (leaf(m, d), leaf(n, d, scale=d**-0.5), leaf(n)),
        normal_bf16(m, n),
    )


@workload("gradients", "train causal attention 2x16x2048x128")
def attention(small: bool) -> Work:
    shape = (1, 2, 9, 16) if small else (2, 16, 2048, 128)
    derived = partial(kernels("training_attention").attention, CAUSAL=True)
    plain = partial(F.scaled_dot_product_attention, is_causal=True)
    return work(
        {
            "derived": derived,
            "derived 64x64": partial(derived, BM=64, BN=64),
            "example, derived": partial(example("attention"), CAUSAL=True),
        },
        plain,
        [leaf(*shape) for _ in range(3)],
        normal_bf16(*shape),
        {"cuDNN": partial(attend, ATTENTION_BACKENDS["cuDNN"], is_causal=True), "PyTorch": plain},
    )


@workload("gradients", "train linear recurrence f32 8x2048x1024")
def recurrence(small: bool) -> Work:
    shape = (2, 140, 5) if small else (8, 2048, 1024)
    steps = (shape[1] - 1).bit_length()

    def earlier(t: Tensor, distance: int, fill: float) -> Tensor:
        return F.pad(t[..., :-distance, :], (0, 0, distance, 0), value=fill)

    def scan(a: Tensor, x: Tensor) -> Tensor:
        """By doubling, along the axis before the last."""
        for i in range(steps):
            a, x = a * earlier(a, 1 << i, 1.0), a * earlier(x, 1 << i, 0.0) + x
        return x

    return work(
        {
            "step loop": k.recurrence,
            "chunked scan": k.recurrence_chunks,
            "whole scan": k.recurrence_whole,
        },
        scan,
        (normal(*shape).add(2).sigmoid().requires_grad_(), normal(*shape).requires_grad_()),
        normal(*shape),
        tolerance=1e-4,
    )


@workload("gradients", "train conv3x3 channels-last 32x128x64x64 to 128")
def conv(small: bool) -> Work:
    n, h, c = (2, 4, 8) if small else (32, 64, 128)

    def plain(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)

    return work(
        {"64x128x64": k.conv, "64x128x128": partial(k.conv, BK=128)},
        plain,
        (leaf(n, h, h, c), leaf(c, 3, 3, c, scale=0.03)),
        normal_bf16(n, h, h, c),
    )
