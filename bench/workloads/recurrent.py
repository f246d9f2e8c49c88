"""Recurrent layers, a chunk of tokens at a time."""

from functools import partial

import torch
import torch.nn.functional as F
from harness.tensors import normal_bf16, uniform
from harness.work import Work, kernels, workload
from peers import triton_kernels, triton_variants
from torch import Tensor


def recurrent(delta: bool, small: bool) -> Work:
    b, n, h, d = (1, 100, 2, 32) if small else (4, 4096, 16, 128)
    q, k = (F.normalize(normal_bf16(b, n, h, d).float(), dim=-1).bfloat16() for _ in range(2))
    v, g, beta = normal_bf16(b, n, h, d), -0.1 * uniform(b, h, n), uniform(b, h, n)
    if delta:
        tile = partial(kernels("recurrent").gated_delta, q, k, v, g, beta)
    else:
        tile = partial(kernels("recurrent").linear_attention, q, k, v, g)

    def reference() -> Tensor:
        state, out, fade = g.new_zeros(b, h, d, d), torch.empty_like(v), g.exp()
        for t in range(n):
            key, value = k[:, t, :, None].float(), v[:, t, :, None].float()
            state *= fade[:, :, t, None, None]
            if delta:
                value = beta[:, :, t, None, None] * (value - key @ state)
            state += key.mT * value
            out[:, t] = (q[:, t, :, None].float() @ state)[:, :, 0]
        return out

    def triton(BV: int, **options: int) -> Tensor:
        peer = triton_kernels("recurrent")
        o = solved = torch.empty_like(v)
        if delta:
            solved = v.new_empty(b, h, n, 64)
            peer.prepare[n // 64, h, b](k, g, beta, solved, n, h, d, 64, 5)
        peer.chunks[d // BV, h, b](q, k, v, g, solved, o, n, h, d, 64, BV, delta, **options)
        return o

    return Work(
        tile={
            "chunk 64, 64 values": tile,
            "chunk 64, 32 values": partial(tile, BV=32),
            "chunk 128, 64 values": partial(tile, C=128),
        },
        reference=reference,
        peers=triton_variants(
            triton, dict(BV=64, num_warps=4, num_stages=3), dict(BV=32, num_warps=4, num_stages=2)
        ),
    )


@workload("loops", "chunked gated linear attention 4 x 4096 x 16, head 128")
def linear_attention(small: bool) -> Work:
    return recurrent(False, small)


@workload("loops", "chunked gated delta rule 4 x 4096 x 16, head 128")
def gated_delta(small: bool) -> Work:
    return recurrent(True, small)
