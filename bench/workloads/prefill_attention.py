"""Causal attention over whole prompts: ragged, with narrow heads, and in a sliding window."""

import itertools
import math
from functools import cache, partial
from typing import Any

import torch
from harness.tensors import arange, cdiv, ints, normal_bf16
from harness.work import Side, Work, kernels, workload
from peers import triton_box, triton_kernels, triton_variants
from peers.pytorch import attention_peers, compiled
from torch import Tensor

LOG2E = 1 / math.log(2)


def plain_attention(q: Tensor, k: Tensor, v: Tensor, window: int = 0, cap: int = 0) -> Tensor:
    """Causal, on [H, L, D], a head at a time."""
    at = arange(q.shape[1]).int()
    hidden = at[:, None] < at
    if window:
        hidden |= at[:, None] >= at + window
    out, share = torch.empty_like(q), len(q) // len(k)
    for h in range(len(q)):
        scores = (q[h].float() / math.sqrt(q.shape[2])) @ k[h // share].float().T
        if cap:
            scores.div_(cap).tanh_().mul_(cap)
        out[h] = scores.masked_fill_(hidden, -math.inf).softmax(-1) @ v[h // share].float()
    return out


def triton_prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu: Tensor | None,
    longest: int,
    window: int,
    cap: int,
    BM: int,
    BN: int,
    **options: int,
) -> Tensor:
    """Ragged sequences start at the rows that `cu` lists."""
    h, g, d, o = q.shape[1], k.shape[1], q.shape[-1], torch.empty_like(q)
    ragged = cu is not None

    def box(x: Tensor, rows: int) -> Any:
        return triton_box(x.flatten(1) if ragged else x.view(-1, d), rows, d)

    grid = cdiv(longest, BM), h, len(q) if cu is None else len(cu) - 1
    tensors = box(q, BM), box(k, BN), box(v, BN), o, cu if ragged else o
    scales = LOG2E * (cap or 1 / math.sqrt(d)), 1 / (math.sqrt(d) * (cap or 1))
    triton_kernels("attention").prefill[grid](
        *tensors, longest, *scales, h, g, d, BM, BN, ragged, window, cap > 0, **options
    )
    return o


@workload("loops", "varlen causal prefill 16384 tokens in 9, GQA 32/8, head 128")
def varlen(small: bool) -> Work:
    lengths = [135, 9, 40] if small else [4001, 517, 2230, 3100, 130, 1024, 2950, 777, 1655]
    h, g, d = (2, 1, 32) if small else (32, 8, 128)
    starts, longest = [0, *itertools.accumulate(lengths)], max(lengths)
    q, k, v = (normal_bf16(starts[-1], heads, d) for heads in (h, g, g))
    cu = ints(starts)
    tile = partial(kernels("serving_attention").varlen, q, k, v, cu, longest, B=len(lengths))
    repeated = cache(lambda: [x.repeat_interleave(h // g, 1) for x in (k, v)])

    def sequence(start: int, end: int) -> Tensor:
        return plain_attention(*(x[start:end].transpose(0, 1) for x in (q, k, v))).transpose(0, 1)

    def flash() -> Tensor:
        return torch.ops.aten._flash_attention_forward(
            q, k, v, cu, cu, longest, longest, 0.0, True, False
        )[0]

    def cudnn(keys: Tensor, values: Tensor) -> Tensor:
        return torch.ops.aten._cudnn_attention_forward(
            q, keys, values, None, cu, cu, longest, longest, True, 0.0, True, False
        )[0]

    return Work(
        tile={
            "views 128x128": tile,
            "masks 128x128": partial(tile, VIEWS=False),
            "masks 128x128 reversed": partial(tile, VIEWS=False, REVERSE=True),
            "views 128x64": partial(tile, BN=64),
        },
        reference=lambda: torch.cat([sequence(*ends) for ends in itertools.pairwise(starts)]),
        peers={
            "FlashAttention-2": flash,
            "cuDNN/gqa": lambda: cudnn(k, v),
            "cuDNN/repeated kv": lambda: cudnn(*repeated()),
            **triton_variants(
                partial(triton_prefill, q, k, v, cu, longest, 0, 0),
                dict(BM=128, BN=128, num_warps=8, num_stages=2),
                dict(BM=64, BN=64, num_warps=4, num_stages=3),
            ),
        },
    )


@workload("loops", "causal attention 4 x 32/8 x 4096, head 64")
def head_64(small: bool) -> Work:
    b, h, g, n = (1, 2, 1, 140) if small else (4, 32, 8, 4096)
    q, k, v = (normal_bf16(b, heads, n, 64) for heads in (h, g, g))
    tile = partial(kernels("serving_attention").local_attention, q, k, v)
    return Work(
        tile={
            "128x128": tile,
            "192x128": partial(tile, BM=192),
            "128x256": partial(tile, BN=256),
            "64x128": partial(tile, BM=64),
        },
        reference=lambda: torch.stack([plain_attention(*x) for x in zip(q, k, v, strict=True)]),
        peers=attention_peers(q, k, v, is_causal=True, enable_gqa=True)
        | triton_variants(
            partial(triton_prefill, q, k, v, None, n, 0, 0),
            dict(BM=128, BN=64, num_warps=8, num_stages=3),
            dict(BM=64, BN=128, num_warps=4, num_stages=3),
        ),
    )


@workload("loops", "window 4096 + softcap 50, 16/8 x 8192, head 256")
def sliding_window(small: bool) -> Work:
    h, g, n, d, window = (2, 1, 200, 32, 50) if small else (16, 8, 8192, 256, 4096)
    q, k, v = normal_bf16(1, h, n, d, scale=3), normal_bf16(1, g, n, d), normal_bf16(1, g, n, d)
    tile = partial(kernels("serving_attention").local_attention, q, k, v, WINDOW=window, CAP=50)

    @cache
    def flex() -> Side:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        mask = create_block_mask(
            lambda b, h, i, j: (i >= j) & (i - j < window), None, None, n, n, device=q.device
        )
        capped = {"score_mod": lambda s, b, h, i, j: 50 * torch.tanh(s / 50)}
        return partial(
            compiled(flex_attention), q, k, v, block_mask=mask, enable_gqa=True, **capped
        )

    return Work(
        tile={
            "128x64": partial(tile, BN=64),
            "128x80": partial(tile, BN=80),
            "64x64": partial(tile, BM=64, BN=64),
        },
        reference=lambda: plain_attention(q[0], k[0], v[0], window, 50)[None],
        peers={
            "FlexAttention": lambda: flex()(),
            **triton_variants(
                partial(triton_prefill, q, k, v, None, n, window, 50),
                dict(BM=128, BN=64, num_warps=8, num_stages=2),
                dict(BM=128, BN=32, num_warps=8, num_stages=3),
            ),
        },
    )
