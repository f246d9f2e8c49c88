"""Six more kernels for serving, against what PyTorch has for them."""

import itertools
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from harness.tensors import ints, labels, normal_bf16, uniform
from harness.work import Work, kernels, workload
from peers.pytorch import compiled, eager_and_compiled
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention


@workload("more-loops", "grouped product, 16384 ragged rows in 16, 4096x2048")
def grouped(small: bool) -> Work:
    counts = [5, 0, 9] if small else torch.randint(512, 1537, (16,)).tolist()
    n, k = (24, 40) if small else (4096, 2048)
    x, w = normal_bf16(sum(counts), k), normal_bf16(len(counts), n, k, scale=k**-0.5)
    ends = ints(list(itertools.accumulate(counts)))
    return Work(
        {"128x256x64": partial(kernels("serving_more").grouped, x, w, ends, max(counts))},
        lambda: torch.cat([rows @ each.T for rows, each in zip(x.split(counts), w, strict=True)]),
        {"_grouped_mm": lambda: torch._grouped_mm(x, w.mT, offs=ends)},
    )


@workload("more-loops", "block-sparse attention 32 x 8192, 16 of 64 blocks, head 128")
def sparse_attention(small: bool) -> Work:
    heads, blocks, kept, block, size = (2, 3, 2, 16, 16) if small else (32, 64, 16, 128, 128)
    q, k, v = (normal_bf16(heads, blocks * block, size) for _ in "qkv")
    order = uniform(heads, blocks, blocks).argsort().int()
    chosen = order[..., :kept].contiguous()

    def head(h: int) -> Tensor:
        keys, values = (x[h].view(blocks, block, size)[chosen[h]].flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q[h].view(blocks, block, size), keys, values)

    @cache
    def mask() -> Any:
        counts = torch.full((1, heads, blocks), kept, dtype=torch.int32, device=q.device)
        return BlockMask.from_kv_blocks(torch.zeros_like(counts), order[None], counts, order[None])

    flex = compiled(flex_attention)
    return Work(
        {
            "128x128": partial(
                kernels("serving_more").sparse_attention, q, k, v, chosen, BLOCK=block
            )
        },
        lambda: torch.stack([head(h) for h in range(heads)]),
        {"FlexAttention": lambda: flex(q[None], k[None], v[None], block_mask=mask())},
    )


@workload("more-loops", "W8A8 with scales 4096x14336x4096")
def w8a8(small: bool) -> Work:
    m, n, k = (20, 24, 48) if small else (4096, 14336, 4096)
    x, w = (normal_bf16(rows, k, scale=20).to(torch.int8) for rows in (m, n))
    x_scales, w_scales = uniform(m), uniform(n)

    def plain(x: Tensor, w: Tensor, x_scales: Tensor, w_scales: Tensor) -> Tensor:
        return (torch._int_mm(x, w.T) * (x_scales[:, None] * w_scales)).bfloat16()

    return Work(
        {"128x128x128": partial(kernels("serving_more").w8a8, x, w, x_scales, w_scales)},
        lambda: x.float() @ w.float().T * x_scales[:, None] * w_scales,
        eager_and_compiled(plain, x, w, x_scales, w_scales),
    )


@workload("more-loops", "conv1d of stride 2 + GELU, 16 x 3000 x 1280")
def strided_conv(small: bool) -> Work:
    batch, length, channels = (2, 9, 16) if small else (16, 3000, 1280)
    x = normal_bf16(batch, length, channels)
    w = normal_bf16(3, channels, channels, scale=channels**-0.5)
    filters = w.permute(2, 1, 0)[:, :, None].contiguous(memory_format=torch.channels_last)

    def plain(x: Tensor, filters: Tensor) -> Tensor:
        image = x[:, None].permute(0, 3, 1, 2)
        return F.gelu(F.conv2d(image, filters, stride=(1, 2), padding=(0, 1)))[:, :, 0].mT

    return Work(
        {"128x128x64": partial(kernels("serving_more").strided_conv, x, w)},
        lambda: plain(x.float(), filters.float()),
        eager_and_compiled(plain, x, filters),
    )


@workload("more-loops", "embedding bags, 16384 of ~64 rows of 128")
def embedding_bag(small: bool) -> Work:
    counts = [3, 0, 20] if small else torch.randint(1, 128, (16384,)).tolist()
    table = normal_bf16(*((9, 8) if small else (2**21, 128)))
    ids, starts = labels(sum(counts), len(table)).int(), ints([0, *itertools.accumulate(counts)])
    bags = partial(F.embedding_bag, ids, offsets=starts, mode="sum", include_last_offset=True)
    return Work(
        {
            "16 rows": partial(
                kernels("serving_more").embedding_bag, table, ids, starts, B=len(counts)
            )
        },
        lambda: bags(table.float()),
        {"PyTorch": partial(bags, table)},
    )


@workload("more-loops", "LoRA of rank 16, 64 x 256 tokens, 4096x4096")
def lora(small: bool) -> Work:
    batch, length, width = (3, 5, 24) if small else (64, 256, 4096)
    x, base = normal_bf16(batch, length, width), normal_bf16(batch, length, width)
    down, up = normal_bf16(8, 16, width, scale=width**-0.5), normal_bf16(8, width, 16)
    inputs = x, down, up, labels(batch, 8).int(), base

    def plain(x: Tensor, down: Tensor, up: Tensor, adapter: Tensor, base: Tensor) -> Tensor:
        return torch.baddbmm(base, x @ down[adapter].mT, up[adapter].mT)

    return Work(
        {"64x128x128": partial(kernels("serving_more").lora, *inputs)},
        lambda: plain(*inputs),
        eager_and_compiled(plain, *inputs),
    )
